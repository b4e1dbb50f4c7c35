//! Bytes on their way to and from a socket.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::net::Stream;

const CHUNK: usize = 64 * 1024;

/// Joins small pieces into few writes, and passes large ones on without a copy.
pub struct Outbox {
    chunks: VecDeque<Bytes>,
    tail: BytesMut,
    length: usize,
    /// How much of its buffer an empty outbox keeps.
    spare: usize,
    /// TLS may hold bytes back until it is flushed.
    unflushed: bool,
}

impl Outbox {
    /// For a socket that is mostly idle, and one of thousands.
    pub fn frugal() -> Self {
        Self { chunks: VecDeque::new(), tail: BytesMut::new(), length: 0, spare: 512, unflushed: false }
    }

    pub fn busy() -> Self {
        Self { spare: 4 * CHUNK, ..Self::frugal() }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn push(&mut self, bytes: Bytes) {
        // A piece that waits alone is most likely written alone.
        let is_large = bytes.len() >= CHUNK / 2 || self.length == 0 && bytes.len() > self.spare;
        self.length += bytes.len();
        if !self.tail.is_empty() && (is_large || self.tail.len() >= 2 * CHUNK) {
            self.chunks.push_back(std::mem::take(&mut self.tail).freeze());
        }
        if is_large { self.chunks.push_back(bytes) } else { self.tail.extend_from_slice(&bytes) }
    }

    /// Ready once everything is written.
    pub fn poll_flush(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.length > 0 {
            let front = self.chunks.front().map_or(&self.tail[..], |chunk| chunk);
            let written = ready!(Pin::new(&mut *stream).poll_write(cx, front))?;
            (self.length, self.unflushed) = (self.length - written, true);
            match (written == front.len(), self.chunks.front_mut()) {
                _ if written == 0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                (true, Some(_)) => drop(self.chunks.pop_front()),
                (false, Some(chunk)) => chunk.advance(written),
                (true, None) if self.tail.capacity() <= self.spare => self.tail.clear(),
                (true, None) => self.tail = BytesMut::new(),
                (false, None) => self.chunks.push_back(std::mem::take(&mut self.tail).freeze().slice(written..)),
            }
        }
        if self.unflushed {
            ready!(Pin::new(stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }
}

/// Reads once into the thread's buffer, so that an idle socket needs none of its own. Empty bytes mean the end.
pub fn poll_read<T>(
    stream: &mut Stream,
    cx: &mut Context<'_>,
    consume: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 2 * CHUNK]));
    SCRATCH.with_borrow_mut(|scratch| {
        let mut buffer = ReadBuf::new(scratch);
        Pin::new(stream).poll_read(cx, &mut buffer).map_ok(|()| consume(buffer.filled()))
    })
}
