//! Lapse's two keys in Redis: the journal, a stream of events, and the state, a hash.
//!
//! Neither has a TTL, so no `volatile-*` policy evicts them. They change only in transactions that watch both.

mod entry;
mod state;

use serde::de::DeserializeOwned;

pub use entry::{Entry, Event, Label, StreamId};
use state::to_json;
pub use state::{
    COMMAND_SOURCE, Lease, Mark, Plan, Progress, Record, State, channel_source, fingerprint, mark_key, stream_source,
};

use crate::net::Address;
use crate::resp::{Command, Reply, ReplyExt, UnexpectedReply};
use crate::upstream::{Connection, Fleet, UpstreamError};

pub const PREFIX: &str = "lapse:{offline}:";
const JOURNAL: &str = "lapse:{offline}:journal";
const STATE: &str = "lapse:{offline}:state";
const VERSION: &str = "1";

/// How many entries one command or transaction handles, which bounds the server's stall.
pub const PAGE: usize = 256;

/// Whether `key` is one that Lapse keeps for itself.
pub fn is_own_key(key: &[u8]) -> bool {
    key.starts_with(PREFIX.as_bytes())
}

pub enum Change {
    Append(Entry),
    /// Drops the journal up to and including this entry.
    Trim(StreamId),
    SetRecord(Record),
    ForgetRecord(u64),
    SetMark(u64, Mark),
}

#[derive(PartialEq)]
pub enum Commit {
    Done,
    /// Another proxy wrote since the last read.
    Conflict,
    /// The server is at `maxmemory`.
    NoMemory,
}

/// Has a connection to itself, because WATCH lives on one. After an error, drop it.
pub struct Ledger(Connection);

impl Ledger {
    pub fn home(fleet: &Fleet) -> &Address {
        fleet.topology().primary_of(JOURNAL.as_bytes())
    }

    pub async fn connect(fleet: &Fleet) -> Result<Self, UpstreamError> {
        fleet.upstream().connect(Self::home(fleet), fleet.db()).await.map(Self)
    }

    /// Queues each kind of write and discards it, so that an ACL or a read-only server shows before the first event.
    pub async fn rehearse(&mut self) -> Result<(), UpstreamError> {
        let writes = [
            Command::new("XADD").args([JOURNAL, "*", "event", "none"]),
            Command::new("XTRIM").args([JOURNAL, "MINID", "0"]),
            Command::new("HSET").args([STATE, "version", VERSION]),
            Command::new("HDEL").args([STATE, "none"]),
            Command::new("UNLINK").arg(format!("{PREFIX}none")),
        ];
        // Not in the pipeline: if it were refused, the writes would really run.
        self.0.ask(Command::new("MULTI")).await?;
        let replies = self.0.pipeline(&writes).await?;
        self.0.ask(Command::new("DISCARD")).await?;
        if is_out_of_memory(&replies) { Ok(()) } else { self.check(&writes, &replies) }
    }

    /// The state, and a page of the journal that starts at `from`. The next commit depends on neither changing.
    pub async fn read(&mut self, from: StreamId) -> Result<(State, Vec<(StreamId, Entry)>), UpstreamError> {
        let commands = [
            Command::new("UNWATCH"),
            Command::new("WATCH").args([JOURNAL, STATE]),
            Command::new("XRANGE").args([JOURNAL, &from.to_string(), "+", "COUNT"]).arg(PAGE),
            // After the entries, so that `trimmed` explains any that are missing.
            Command::new("HGETALL").arg(STATE),
            Command::new("TIME"),
        ];
        let replies = self.0.pipeline(&commands).await?;
        self.check(&commands, &replies)?;
        let state = read_state(&replies[3], &replies[4])?;
        let entries = StreamId::entries(&replies[2])?.into_iter().map(|(position, fields)| {
            Ok((position, Entry::read(fields).ok_or_else(|| damaged(JOURNAL, &position.to_string()))?))
        });
        Ok((state, entries.collect::<Result<_, UnexpectedReply>>()?))
    }

    pub async fn commit(&mut self, changes: &[Change]) -> Result<Commit, UpstreamError> {
        let set = |field: &str, value: String| Command::new("HSET").args([STATE, field, &value]);
        let mut commands = vec![Command::new("MULTI"), set("version", VERSION.into())];
        for change in changes {
            match change {
                Change::Append(entry) => commands.push(entry.add_to(Command::new("XADD").args([JOURNAL, "*"]))),
                Change::Trim(last) => commands.extend([
                    Command::new("XTRIM").args([JOURNAL, "MINID", &last.next().to_string()]),
                    set("trimmed", to_json(last)),
                ]),
                Change::SetRecord(record) => {
                    commands.push(set(&format!("plan:{}", fingerprint(&record.plan)), to_json(record)));
                }
                Change::ForgetRecord(key) => commands.push(Command::new("HDEL").args([STATE, &format!("plan:{key}")])),
                Change::SetMark(key, mark) => commands.push(set(&format!("stream:{key}"), to_json(mark))),
            }
        }
        commands.push(Command::new("EXEC"));
        let replies = self.0.pipeline(&commands).await?;
        if is_out_of_memory(&replies) {
            return Ok(Commit::NoMemory);
        }
        self.check(&commands, &replies)?;
        match replies.last() {
            Some(Reply::Array(results)) => self.check(&commands[1..], results).map(|()| Commit::Done),
            _ => Ok(Commit::Conflict),
        }
    }

    fn check(&self, commands: &[Command], replies: &[Reply]) -> Result<(), UpstreamError> {
        commands.iter().zip(replies).try_for_each(|(command, reply)| accepted(self.0.address(), command, reply))
    }
}

/// Turns an error reply among a pipeline's into an error that names the node and the command.
pub fn accepted(address: &Address, command: &Command, reply: &Reply) -> Result<(), UpstreamError> {
    reply.error().map_or(Ok(()), |text| Err(UpstreamError::refused(address, command, text)))
}

fn is_out_of_memory(replies: &[Reply]) -> bool {
    replies.iter().filter_map(Reply::error).any(says_out_of_memory)
}

pub fn says_out_of_memory(error: &str) -> bool {
    // EXEC wraps it in EXECABORT.
    error.contains("OOM command not allowed")
}

fn read_state(hash: &Reply, time: &Reply) -> Result<State, UnexpectedReply> {
    fn parse<T: DeserializeOwned>(field: &str, json: &str) -> Result<T, UnexpectedReply> {
        serde_json::from_str(json).map_err(|_| damaged(STATE, field))
    }
    if let Some(version) = hash.field("version").and_then(Reply::text).ok().filter(|version| *version != VERSION) {
        let cause = format!("{STATE} has format {version:?}, from a newer Lapse; this one reads format {VERSION}");
        return Err(UnexpectedReply::Error(cause));
    }
    let [seconds, micros] = time.items()? else { return Err(UnexpectedReply::Type("a time")) };
    let now = parse::<u64>("time", seconds.text()?)? * 1000 + parse::<u64>("time", micros.text()?)? / 1000;
    let mut state = State { now, ..State::default() };
    for pair in hash.items()?.chunks_exact(2) {
        let (field, json) = (pair[0].text()?, pair[1].text()?);
        match field.split_once(':').unwrap_or((field, "")) {
            ("trimmed", _) => state.trimmed = parse(field, json)?,
            ("plan", key) => _ = state.records.insert(parse(field, key)?, parse(field, json)?),
            ("stream", key) => _ = state.marks.insert(parse(field, key)?, parse(field, json)?),
            _ => {}
        }
    }
    Ok(state)
}

fn damaged(key: &str, part: &str) -> UnexpectedReply {
    UnexpectedReply::Error(format!("{part:?} in {key} is not as Lapse wrote it"))
}
