//! Looks at users' keys and hashes, on any server and any topology.

mod clock;
mod fields;
mod keys;
mod lag;
mod store;

use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;

pub use clock::Clock;
pub use fields::{FieldCount, HashWalk, count_fields, field_deadlines, on_fields, read_chunks};
pub use keys::{BATCH_BYTES, Key, batches, inspect};
pub use lag::{LagGuard, replicas};
pub use store::{Features, Store, info};

use crate::config::parse_duration;
use crate::resp::{Command, Reply, ReplyExt};

/// Unix time in milliseconds.
pub type Deadline = i64;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Bytes,
    pub value: Bytes,
    pub deadline: Option<Deadline>,
}

/// How hard a command that writes may press the servers.
#[derive(clap::Args)]
pub struct Pacing {
    /// The share of each server's time to take
    #[arg(long, value_name = "PERCENT", default_value_t = 50, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub pace: u8,
    /// Wait while a replica is further behind than this
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    pub max_lag: Duration,
}

/// Runs commands in one round trip.
pub trait Pipe {
    /// Fails on any error reply that [`check`] does.
    async fn run(&mut self, commands: &[Command]) -> Result<Vec<Reply>>;
}

/// Fails on the first error reply, unless it only says that a key is not what it was a moment ago.
pub fn check(commands: &[Command], replies: &[Reply]) -> Result<()> {
    for (command, reply) in commands.iter().zip(replies) {
        let Some(text) = reply.error() else { continue };
        // Where only some nodes have field TTLs, the others have no deadlines to tell of.
        let has_no_deadlines = command.name() == "HPEXPIRETIME" && text.starts_with("ERR unknown command");
        if !(has_no_deadlines || text.starts_with("WRONGTYPE") || text.starts_with("BUSYKEY")) {
            bail!("the server refused {}: {text}", command.name());
        }
    }
    Ok(())
}
