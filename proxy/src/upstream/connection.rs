//! A RESP2 connection for Lapse's own commands.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{UpstreamError, within};
use crate::net::{Address, Stream};
use crate::resp::{self, Command, Reply, ReplyExt, ReplyScanner};

const CHUNK: usize = 64 * 1024;

/// After a [`UpstreamError::Lost`], or a call that was cancelled, replies no longer line up: drop the connection.
pub struct Connection {
    /// How long the server may stay silent while it owes a reply.
    pub timeout: Duration,
    address: Address,
    stream: Stream,
    received: BytesMut,
    scanner: ReplyScanner,
}

impl Connection {
    pub(super) fn new(address: Address, stream: Stream, timeout: Duration) -> Self {
        Self { timeout, address, stream, received: BytesMut::new(), scanner: ReplyScanner::default() }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Runs one command. An error reply is an error.
    pub async fn ask(&mut self, command: Command) -> Result<Reply, UpstreamError> {
        self.send([&command]).await?;
        let reply = self.receive().await?;
        match reply.error() {
            Some(text) => Err(UpstreamError::refused(&self.address, &command, text)),
            None => Ok(reply),
        }
    }

    /// Runs commands in one round trip. Error replies are among the replies.
    pub async fn pipeline(
        &mut self,
        commands: impl IntoIterator<Item = &Command>,
    ) -> Result<Vec<Reply>, UpstreamError> {
        let count = self.send(commands).await?;
        let mut replies = Vec::with_capacity(count);
        while replies.len() < count {
            replies.push(self.receive().await?);
        }
        Ok(replies)
    }

    /// Sends commands without waiting for their replies, and returns how many there were.
    pub async fn send(&mut self, commands: impl IntoIterator<Item = &Command>) -> Result<usize, UpstreamError> {
        let mut encoded = BytesMut::new();
        let count = commands.into_iter().map(|command| command.encode(&mut encoded)).count();
        for chunk in encoded.chunks(CHUNK) {
            within(self.timeout, self.stream.write_all(chunk)).await.map_err(|cause| self.lost(cause))?;
        }
        within(self.timeout, self.stream.flush()).await.map_err(|cause| self.lost(cause))?;
        Ok(count)
    }

    /// The next reply or message. Cancelling this loses nothing.
    pub async fn receive(&mut self) -> Result<Reply, UpstreamError> {
        let reply = self.receive_frame().await.and_then(|frame| resp::decode(&frame).map_err(io::Error::other));
        reply.map_err(|cause| self.lost(cause))
    }

    /// Gives up the socket after `prelude`, which may switch it to RESP3.
    pub(super) async fn hand_over(mut self, prelude: &[Command]) -> Result<Stream, UpstreamError> {
        self.send(prelude).await?;
        for command in prelude {
            if let [b'-', text @ ..] = &self.receive_frame().await.map_err(|cause| self.lost(cause))?[..] {
                return Err(UpstreamError::refused(
                    &self.address,
                    command,
                    &String::from_utf8_lossy(text.trim_ascii_end()),
                ));
            }
        }
        Ok(self.stream)
    }

    async fn receive_frame(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(length) = self.scanner.frame_length(&self.received).map_err(io::Error::other)? {
                return Ok(self.received.split_to(length).freeze());
            }
            self.received.reserve(CHUNK);
            if within(self.timeout, self.stream.read_buf(&mut self.received)).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed it"));
            }
        }
    }

    fn lost(&self, cause: io::Error) -> UpstreamError {
        UpstreamError::Lost { address: self.address.clone(), cause }
    }
}
