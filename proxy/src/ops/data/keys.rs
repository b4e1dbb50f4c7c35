//! A key's type, size and deadline. None of these commands changes its idle time.

use std::iter;

use anyhow::Result;
use bytes::Bytes;

use super::{Clock, Deadline, Features, Pipe, Store};
use crate::resp::{Command, Reply, ReplyExt};

/// About how much of a server's memory one round trip may read.
pub const BATCH_BYTES: u64 = 128 << 10;
const BATCH_KEYS: usize = 1024;

#[derive(Clone)]
pub struct Key {
    pub name: Bytes,
    /// As TYPE says it.
    pub kind: Bytes,
    /// The server's estimate.
    pub bytes: u64,
    pub deadline: Option<Deadline>,
}

impl Key {
    pub fn is_hash(&self) -> bool {
        self.kind == "hash"
    }
}

/// Those of the named keys that exist.
pub async fn inspect(store: &mut Store, names: impl IntoIterator<Item = Bytes>) -> Result<Vec<Key>> {
    let names: Vec<_> = names.into_iter().collect();
    let questions = |name: &Bytes| {
        let usage = Command::new("MEMORY").arg("USAGE").key(name);
        [Command::new("TYPE").key(name), store.features.ask_deadline(name), usage]
    };
    let commands: Vec<_> = names.iter().flat_map(questions).collect();
    let replies = store.run(&commands).await?;
    let mut keys = Vec::with_capacity(names.len());
    for (name, [kind, deadline, usage]) in names.into_iter().zip(replies.as_chunks().0) {
        let (kind, deadline) = (kind.bytes()?.clone(), store.features.read_deadline(deadline, &store.clock)?);
        if let (true, Reply::Integer(bytes)) = (kind != "none", usage) {
            keys.push(Key { name, kind, bytes: *bytes as u64, deadline });
        }
    }
    Ok(keys)
}

impl Features {
    pub fn ask_deadline(&self, key: &[u8]) -> Command {
        Command::new(if self.expire_conditions { "PEXPIRETIME" } else { "PTTL" }).key(key)
    }

    /// Gives `key` a deadline unless it has one. 6.2 cannot make that exception.
    pub fn expire_if_lasting(&self, key: &[u8], deadline: Deadline) -> Command {
        Command::new("PEXPIREAT").key(key).arg(deadline).args(self.expire_conditions.then_some("NX"))
    }

    /// Reads the reply to [`Self::ask_deadline`]. On 6.2 the result is a little late, and never early.
    pub fn read_deadline(&self, reply: &Reply, clock: &Clock) -> Result<Option<Deadline>> {
        let millis = reply.int()?;
        Ok((millis >= 0).then(|| if self.expire_conditions { millis } else { millis.saturating_add(clock.latest()) }))
    }
}

/// Runs of `items` whose keys are small enough to read together. A large key is alone in its run.
pub fn batches<T>(mut items: &[T], key: impl Fn(&T) -> &Key) -> impl Iterator<Item = &[T]> {
    iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = items.iter().take(BATCH_KEYS).take_while(|item| {
            bytes += key(item).bytes;
            bytes <= BATCH_BYTES
        });
        items.split_off(..fitting.count().max(1))
    })
}
