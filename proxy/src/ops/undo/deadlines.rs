//! Removes the TTLs that a sweep added, and puts back those that it removed.

use anyhow::Result;
use bytes::Bytes;

use super::report::Report;
use crate::ops::data::{Deadline, Pipe, Store, field_deadlines, on_fields};
use crate::ops::journal::{PersistedField, Record, checksum};
use crate::ops::output::counted;
use crate::resp::{Command, Reply, ReplyExt};

/// MIGRATE carries the time that is left, so a key's deadline shifts by its transit and by the difference of two clocks.
const MIGRATION_DRIFT: Deadline = 10_000;

pub async fn of_keys(store: &mut Store, records: &[Record], report: &mut Report) -> Result<()> {
    let changes: Vec<_> = records.iter().filter_map(key_change).collect();
    let (features, clock) = (store.features, store.clock);
    let look = |(key, ..): &(&Bytes, _, _)| [Command::new("TYPE").key(key), features.ask_deadline(key)];
    let drift = if store.fleet.topology().is_cluster() { MIGRATION_DRIFT } else { 0 };
    let asked = clock.earliest();
    let replies = store.run(&changes.iter().flat_map(look).collect::<Vec<_>>()).await?;
    let mut commands = Vec::new();
    for ((key, recorded, was_added), [kind, current]) in changes.into_iter().zip(replies.as_chunks().0) {
        let (kind, current, now) = (kind.bytes()?, features.read_deadline(current, &clock)?, clock.latest());
        // 6.2 tells only the time that is left, as of some moment in the round trip.
        let slack = if features.expire_conditions { 0 } else { now - asked };
        match (was_added, current) {
            (true, Some(current)) if (recorded - drift..=recorded + drift + slack).contains(&current) => {
                commands.push(Command::new("PERSIST").key(key));
                report.ttls_removed.keys += 1;
            }
            (true, _) if kind == "none" && recorded <= now => report.lost.add(key, "the key"),
            (false, None) if kind == "hash" && recorded <= now => report.left_without_ttl.keys += 1,
            (false, None) if kind == "hash" => {
                commands.push(features.expire_if_lasting(key, recorded));
                report.ttls_put_back.keys += 1;
            }
            _ => report.left_as_is.keys += 1,
        }
    }
    store.run(&commands).await.map(drop)
}

/// The key, the deadline, and whether the sweep added it.
fn key_change(record: &Record) -> Option<(&Bytes, Deadline, bool)> {
    match record {
        Record::KeyExpiring { key, deadline } => Some((key, *deadline, true)),
        Record::KeyPersisted { key, deadline } => Some((key, *deadline, false)),
        _ => None,
    }
}

pub async fn of_fields(store: &mut Store, records: &[Record], report: &mut Report) -> Result<()> {
    let (asked, questions): (Vec<_>, Vec<_>) = records.iter().filter_map(|each| Some((each, question(each)?))).unzip();
    let (replies, mut commands) = (store.run(&questions).await?, Vec::new());
    for (record, reply) in asked.into_iter().zip(&replies) {
        let now = store.clock.latest();
        match record {
            Record::FieldsExpiring { key, deadline, names } => {
                let current: Vec<_> = names.iter().zip(field_deadlines(reply)).collect();
                let having = |wanted| current.iter().filter(move |(_, each)| *each == wanted).map(|(name, _)| *name);
                let ours = having(*deadline).count();
                let lost = if *deadline <= now { having(-2).count() } else { 0 };
                commands.extend((ours > 0).then(|| on_fields(Command::new("HPERSIST").key(key), having(*deadline))));
                report.ttls_removed.fields += ours as u64;
                report.left_as_is.fields += (names.len() - ours - lost) as u64;
                if lost > 0 {
                    report.lost.add(key, counted(lost as u64, "field"));
                }
            }
            Record::FieldsPersisted { key, fields } => {
                for (field, value) in fields.iter().zip(reply.items().unwrap_or_default()) {
                    commands.extend(put_back(key, field, value, now, report));
                }
            }
            _ => {}
        }
    }
    for (command, reply) in commands.iter().zip(store.run(&commands).await?) {
        if command.name() == "HPEXPIREAT" {
            let is_set = matches!(reply.items(), Ok([Reply::Integer(1)]));
            let tally = if is_set { &mut report.ttls_put_back } else { &mut report.left_as_is };
            tally.fields += 1;
        }
    }
    Ok(())
}

/// What shows whether the record's fields were written since.
fn question(record: &Record) -> Option<Command> {
    match record {
        Record::FieldsExpiring { key, names, .. } => Some(on_fields(Command::new("HPEXPIRETIME").key(key), names)),
        Record::FieldsPersisted { key, fields } => {
            Some(Command::new("HMGET").key(key).args(fields.iter().map(|field| &field.name)))
        }
        _ => None,
    }
}

fn put_back(key: &[u8], field: &PersistedField, value: &Reply, now: Deadline, report: &mut Report) -> Option<Command> {
    if !value.bytes().is_ok_and(|value| checksum(value) == field.checksum) {
        report.left_as_is.fields += 1;
    } else if field.deadline <= now {
        report.left_without_ttl.fields += 1;
    } else {
        return Some(on_fields(Command::new("HPEXPIREAT").key(key).arg(field.deadline).arg("NX"), [&field.name]));
    }
    None
}
