//! Connections that stay ours from WATCH to EXEC.

use std::collections::HashMap;
use std::iter;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::net::Address;
use crate::ops::data::{Pipe, check};
use crate::resp::{Command, Reply, ReplyExt};
use crate::upstream::{Connection, Fleet, Redirect};

/// The keys are not, or not all, on the node that was asked. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[error("its slot kept moving")]
pub struct Redirected(pub Redirect);

pub struct Lane {
    connection: Connection,
    /// Whether the node is still importing the slot.
    pub is_asking: bool,
}

impl Lane {
    /// Sends `prelude` and then `rest`, which is queued in a transaction that the prelude opens. Error replies other
    /// than redirects are among the replies.
    pub async fn exchange(&mut self, prelude: &[Command], rest: &[Command]) -> Result<Vec<Reply>> {
        let (asking, step) = (Command::new("ASKING"), 1 + usize::from(self.is_asking));
        let sent = prelude.iter().flat_map(|command| iter::repeat_n(&asking, step - 1).chain([command]));
        let mut replies = self.connection.pipeline(sent.chain(rest)).await?;
        let queued = replies.split_off(prelude.len() * step);
        let replies: Vec<_> = replies.into_iter().skip(step - 1).step_by(step).chain(queued).collect();
        let redirect = |reply: &Reply| Redirect::parse(reply.error()?.as_bytes(), self.connection.address());
        match replies.iter().find_map(redirect) {
            Some(redirect) => Err(Redirected(redirect).into()),
            None => Ok(replies),
        }
    }
}

impl Pipe for Lane {
    async fn run(&mut self, commands: &[Command]) -> Result<Vec<Reply>> {
        let replies = self.exchange(commands, &[]).await?;
        check(commands, &replies)?;
        Ok(replies)
    }
}

#[derive(Default)]
pub struct Pool(HashMap<Address, Vec<(Connection, Instant)>>);

impl Pool {
    pub async fn take(&mut self, fleet: &Fleet, address: &Address) -> Result<Lane> {
        // A server with `timeout` set closes idle connections.
        const MAX_IDLE: Duration = Duration::from_secs(1);
        let idle = self.0.entry(address.clone()).or_default();
        idle.retain(|(_, since)| since.elapsed() < MAX_IDLE);
        let connection = match idle.pop() {
            Some((connection, _)) => connection,
            None => fleet.upstream().connect(address, fleet.db()).await?,
        };
        Ok(Lane { connection, is_asking: false })
    }

    pub fn give_back(&mut self, Lane { connection, .. }: Lane) {
        self.0.entry(connection.address().clone()).or_default().push((connection, Instant::now()));
    }
}
