//! A client's connection to whichever proxy is up.

use std::io::{self, Write};
use std::thread::sleep;
use std::time::Duration;

use lapse_tests::{Client, Reply, encode, eventually_some};

use crate::tally;

/// A command that got no answer may still run this long afterwards, which is far longer than any pause.
pub const DOUBT: Duration = Duration::from_secs(10);

pub struct Connection {
    ports: [u16; 2],
    turn: usize,
    client: Option<Client>,
}

impl Connection {
    pub fn new(ports: [u16; 2], turn: usize) -> Self {
        Self { ports, turn, client: None }
    }

    /// Sends the lines as one pipeline. A reply is `None` if the connection broke before it came.
    pub fn pipeline(&mut self, lines: &[String]) -> Vec<Option<Reply>> {
        let mut replies = Vec::new();
        if let Err(error) = self.exchange(lines, &mut replies) {
            assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "a proxy neither answered nor closed the connection");
            tally::add("connections lost", 1);
            self.client = None;
        }
        if self.client.is_none() || replies.iter().flatten().any(Reply::is_error) {
            sleep(Duration::from_millis(100));
        }
        replies.resize(lines.len(), None);
        replies
    }

    /// Like [`Self::pipeline`], but inside MULTI. Unless EXEC succeeds, every reply is `None`.
    pub fn transaction(&mut self, lines: &[String]) -> Vec<Option<Reply>> {
        match self.pipeline(&[&["MULTI".into()], lines, &["EXEC".into()]].concat()).pop().flatten() {
            Some(Reply::Array(replies)) if replies.len() == lines.len() => replies.into_iter().map(Some).collect(),
            None | Some(Reply::Error(_)) => vec![None; lines.len()],
            Some(other) => panic!("EXEC of {lines:?} answered {other:?}"),
        }
    }

    fn exchange(&mut self, lines: &[String], replies: &mut Vec<Option<Reply>>) -> io::Result<()> {
        let client = self.client.get_or_insert_with(|| {
            eventually_some("a proxy accepts a connection", || {
                self.turn += 1;
                Client::try_connect(self.ports[self.turn % self.ports.len()]).ok()
            })
        });
        let frames = lines.iter().flat_map(|line| encode(&line.split(' ').collect::<Vec<_>>()));
        client.socket().write_all(&frames.collect::<Vec<_>>())?;
        for _ in lines {
            replies.push(Some(client.try_read()?));
        }
        // Or else every client would end up on the proxy that was killed less recently.
        if fastrand::u32(..200) == 0 {
            self.client = None;
        }
        Ok(())
    }
}
