//! A client's socket, with its buffers and their limits.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;

use super::Hangup;
use crate::config::Limits;
use crate::net::Stream;
use crate::relay::wire::{self, Outbox};
use crate::resp::RequestBuffer;

/// A client with this much waiting is left unread, which pushes back on it through TCP.
const READ_AHEAD: usize = 64 * 1024;

#[derive(Clone, Copy)]
pub struct Peer {
    /// `None` on a Unix socket.
    pub address: Option<SocketAddr>,
    /// The address that the client connected to.
    pub proxy: SocketAddr,
}

pub struct Socket {
    pub peer: Peer,
    pub requests: RequestBuffer,
    /// The client has sent all that it will.
    pub has_ended: bool,
    stream: Stream,
    outbox: Outbox,
    /// Replies can no longer be written. Requests that have arrived still run, as they would in Redis.
    is_deaf: bool,
    limits: Limits,
}

impl Socket {
    pub fn new(stream: Stream, peer: Peer, limits: Limits) -> Self {
        Self {
            peer,
            requests: RequestBuffer::default(),
            has_ended: false,
            stream,
            outbox: Outbox::frugal(),
            is_deaf: false,
            limits,
        }
    }

    /// Replies pile up rather than stop the reading: many clients send a whole pipeline before they read.
    pub fn write(&mut self, bytes: Bytes) -> Result<(), Hangup> {
        self.write_within(bytes, self.limits.reply_buffer, "reply_buffer")
    }

    pub fn write_message(&mut self, bytes: Bytes) -> Result<(), Hangup> {
        self.write_within(bytes, self.limits.subscriber_buffer, "subscriber_buffer")
    }

    /// A client that has not given its password gets little memory.
    pub fn write_to_stranger(&mut self, bytes: Bytes) -> Result<(), Hangup> {
        self.write_within(bytes, 1 << 20, "unauthenticated_buffer")
    }

    fn write_within(&mut self, bytes: Bytes, limit: usize, setting: &'static str) -> Result<(), Hangup> {
        if self.outbox.len() + bytes.len() > limit {
            return Err(Hangup::OverLimit(setting));
        }
        if !self.is_deaf {
            self.outbox.push(bytes);
        }
        Ok(())
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.outbox.poll_flush(&mut self.stream, cx).map(|outcome| {
            if outcome.is_err() {
                (self.is_deaf, self.outbox) = (true, Outbox::frugal());
            }
        })
    }

    /// Reads once, if there is room or the caller `insists`. Returns whether anything came, the end included.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, insists: bool) -> Result<bool, Hangup> {
        if self.has_ended || !insists && self.requests.len() >= READ_AHEAD {
            return Ok(false);
        }
        let read = wire::poll_read(&mut self.stream, cx, |bytes| {
            self.requests.extend(bytes);
            bytes.is_empty()
        });
        let Poll::Ready(is_end) = read else { return Ok(false) };
        self.has_ended = is_end.unwrap_or(true);
        if self.requests.len() > self.limits.request_buffer {
            Err(Hangup::OverLimit("request_buffer"))
        } else {
            Ok(true)
        }
    }

    /// Awaits `work`, and meanwhile sends the replies that are ready.
    pub async fn flushing<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            let _ = self.poll_flush(cx);
            work.as_mut().poll(cx)
        })
        .await
    }

    pub async fn close(&mut self, last_words: Bytes) {
        self.outbox.push(last_words);
        poll_fn(|cx| self.poll_flush(cx)).await;
        tokio::time::timeout(Duration::from_secs(1), self.stream.shutdown()).await.ok();
    }
}
