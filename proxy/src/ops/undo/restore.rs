//! Brings back unlinked keys. A hash comes back field by field, around whatever has been written to it since.

use std::collections::HashMap;

use anyhow::Result;
use bytes::Bytes;

use super::report::Report;
use crate::ops::data::{Deadline, Features, Field, Pipe, Store, on_fields};
use crate::ops::journal::Record;
use crate::ops::output::counted;
use crate::resp::{Command, Reply, ReplyExt};

#[derive(Default)]
pub struct Restorer {
    /// Hashes of which some chunks are still to come.
    unfinished: HashMap<Bytes, Progress>,
}

#[derive(Default)]
struct Progress {
    restored: u64,
    expired: u64,
    /// Whether the key was written again, and has a TTL that ends before the one that was saved.
    expires_sooner: bool,
}

struct Chunk<'r> {
    key: &'r Bytes,
    deadline: Option<Deadline>,
    /// In the file's order, so the last to be undone.
    is_first: bool,
    live: Vec<&'r Field>,
    expired: u64,
}

impl Restorer {
    pub async fn restore(&mut self, store: &mut Store, records: &[Record], report: &mut Report) -> Result<()> {
        restore_dumps(store, records, report).await?;
        let (features, now) = (store.features, store.clock.earliest());
        let chunks: Vec<_> = records.iter().filter_map(|record| Chunk::of(record, now)).collect();
        let commands: Vec<_> = chunks.iter().flat_map(|chunk| chunk.commands(features)).collect();
        let (mut replies, mut expiries) = (store.run(&commands).await?.into_iter(), Vec::new());
        for chunk in chunks {
            let current = replies.next().expect("every command has its reply");
            let mut progress = self.unfinished.remove(chunk.key).unwrap_or_default();
            progress.expired += chunk.expired;
            let current_deadline = features.read_deadline(&current, &store.clock)?;
            progress.expires_sooner |= current_deadline.is_some_and(|it| chunk.deadline.is_none_or(|saved| it < saved));
            for (field, reply) in chunk.live.iter().zip(replies.by_ref()) {
                if reply != Reply::Integer(1) {
                    report.left_as_is.fields += 1;
                    continue;
                }
                progress.restored += 1;
                report.restored.fields += 1;
                match field.deadline {
                    Some(_) if !features.field_ttls => report.field_ttls_dropped += 1,
                    Some(deadline) if !features.hsetex => expiries.push(on_fields(
                        Command::new("HPEXPIREAT").key(chunk.key).arg(deadline).arg("NX"),
                        [&field.name],
                    )),
                    _ => {}
                }
            }
            // A key that was written again has a life of its own.
            if let Some(deadline) = chunk.deadline.filter(|_| current == Reply::Integer(-2) && !chunk.live.is_empty()) {
                expiries.push(features.expire_if_lasting(chunk.key, deadline));
            }
            if chunk.is_first {
                progress.conclude(chunk.key, report);
            } else {
                self.unfinished.insert(chunk.key.clone(), progress);
            }
        }
        store.run(&expiries).await.map(drop)
    }
}

impl Progress {
    fn conclude(self, key: &[u8], report: &mut Report) {
        if self.expired > 0 {
            report.expired.add(key, counted(self.expired, "field"));
        }
        if self.restored > 0 && self.expires_sooner {
            report.expiring.add(key, counted(self.restored, "field"));
        }
        report.restored.keys += u64::from(self.restored > 0);
        report.left_as_is.keys += u64::from(self.restored + self.expired == 0);
    }
}

impl<'r> Chunk<'r> {
    fn of(record: &'r Record, now: Deadline) -> Option<Self> {
        let Record::Hash { key, deadline, is_first, fields, .. } = record else { return None };
        let is_live = |field: &&Field| deadline.iter().chain(&field.deadline).all(|deadline| *deadline > now);
        let live: Vec<_> = fields.iter().filter(is_live).collect();
        Some(Self { key, deadline: *deadline, is_first: *is_first, expired: (fields.len() - live.len()) as u64, live })
    }

    /// Asks for the key's deadline, then makes for each live field a write that answers 1 unless the field exists.
    fn commands(&self, features: Features) -> impl Iterator<Item = Command> {
        let write = move |field: &&Field| match field.deadline.filter(|_| features.hsetex) {
            Some(deadline) => {
                let command = Command::new("HSETEX").key(self.key).args(["FNX", "PXAT"]).arg(deadline);
                on_fields(command, [&field.name]).arg(&field.value)
            }
            None => Command::new("HSETNX").key(self.key).arg(&field.name).arg(&field.value),
        };
        [features.ask_deadline(self.key)].into_iter().chain(self.live.iter().map(write))
    }
}

async fn restore_dumps(store: &mut Store, records: &[Record], report: &mut Report) -> Result<()> {
    let mut commands = Vec::new();
    for record in records {
        let Record::Dump { key, deadline, payload, .. } = record else { continue };
        if deadline.is_some_and(|deadline| deadline <= store.clock.earliest()) {
            report.expired.add(key, "the key");
        } else {
            commands.push(Command::new("RESTORE").key(key).arg(deadline.unwrap_or(0)).arg(payload).arg("ABSTTL"));
        }
    }
    for reply in store.run(&commands).await? {
        let tally = if reply.error().is_some() { &mut report.left_as_is } else { &mut report.restored };
        tally.keys += 1;
    }
    Ok(())
}
