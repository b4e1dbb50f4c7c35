//! The stream of events, read through a consumer group.
//!
//! Order matters, so a proxy never skips what the group handed to another, who may be slow or dead: it reads those
//! entries too, and the [`Mark`] in the ledger lets each be recorded once. All proxies go by one consumer name, so none
//! leaves a consumer behind. The stream is the application's, and Lapse never trims it.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;

use super::{Inbox, message, refuse};
use crate::offline::journal::Heard;
use crate::offline::ledger::{Entry, Event, Label, Mark, PAGE, State, StreamId, accepted, mark_key, stream_source};
use crate::offline::metrics::METRICS;
use crate::resp::{Command, Reply, ReplyExt, UnexpectedReply};
use crate::upstream::{Fleet, UpstreamError};

const CONSUMER: &str = "lapse";
/// Reading pauses while this many events wait to be recorded.
const READ_AHEAD: usize = 100_000;

pub struct Stream {
    name: String,
    id_name: String,
    group: String,
    /// How far the stream has been read into the inbox.
    mark: Option<Mark>,
    owes_acks: bool,
}

/// What XINFO says of the stream and of our group.
struct Outline {
    first: Option<StreamId>,
    last: StreamId,
    length: u64,
    /// Unknown before Redis 7.
    ever_added: Option<u64>,
    delivered: StreamId,
    has_pending: bool,
}

impl Stream {
    pub fn new(name: &str, id_name: &str) -> Self {
        let group = format!("lapse:{id_name}");
        Self { name: name.into(), id_name: id_name.into(), group, mark: None, owes_acks: false }
    }

    pub fn key(&self) -> u64 {
        mark_key(&stream_source(&self.name), &self.id_name)
    }

    pub fn mark(&self) -> Option<Mark> {
        self.mark
    }

    /// Reads what was added before this call, which must come after the journal reached `journal_end`.
    /// Returns false if the inbox filled up first.
    pub async fn drain(
        &mut self,
        fleet: &mut Fleet,
        state: &State,
        inbox: &mut Inbox,
        journal_end: StreamId,
    ) -> Result<bool, UpstreamError> {
        let outline = self.outline(fleet).await?;
        self.owes_acks |= outline.has_pending;
        let mut mark = match self.mark.max(state.marks.get(&self.key()).copied()) {
            None => Mark { id: self.acknowledged(fleet, &outline).await?, after: state.trimmed, ..Mark::default() },
            // The stream was replaced, or a failover lost its end.
            Some(mark) if mark.id > outline.last => {
                Mark { era: mark.era + 1, id: outline.delivered.min(outline.last), count: None, ..mark }
            }
            Some(mark) => mark,
        };
        self.mark = Some(mark);
        self.notice_gap(&mut mark, &outline, inbox);
        let (mut delivered, mut past_outline) = (outline.delivered, 0);
        while mark.id.min(delivered) < outline.last {
            if inbox.len() >= READ_AHEAD {
                return Ok(false);
            }
            let handed = self.read_group(fleet).await?;
            let handed = StreamId::entries(&handed)?;
            let handed_to_others = handed.first().map_or(outline.last, |(id, _)| id.previous());
            while mark.id < handed_to_others {
                let page = read_range(fleet, &self.name, mark.id, handed_to_others).await?;
                let page = StreamId::entries(&page)?;
                past_outline += self.hear(&page, &mut mark, outline.last, inbox);
                if page.len() < PAGE {
                    break;
                } else if inbox.len() >= READ_AHEAD {
                    return Ok(false);
                }
            }
            past_outline += self.hear(&handed, &mut mark, outline.last, inbox);
            let Some((id, _)) = handed.last() else { break };
            delivered = *id;
        }
        let count = outline.ever_added.map(|count| count + past_outline);
        self.mark = Some(Mark { id: mark.id.max(outline.last), count, after: journal_end, ..mark });
        Ok(true)
    }

    /// Acknowledges the entries that the ledger has, whoever they were handed to.
    pub async fn acknowledge(&mut self, fleet: &mut Fleet, state: &State) -> Result<(), UpstreamError> {
        let Some(recorded) = state.marks.get(&self.key()) else { return Ok(()) };
        while self.owes_acks {
            let ids = self.pending(fleet, recorded.id).await?;
            if !ids.is_empty() {
                let command = Command::new("XACK").key(&self.name).arg(&self.group);
                ask(fleet, &self.name, command.args(ids.iter().map(StreamId::to_string))).await?;
            }
            self.owes_acks = ids.len() == PAGE;
        }
        Ok(())
    }

    /// Takes the entries that are past `mark`, and returns how many of them are past `bound` too.
    fn hear(&mut self, entries: &[(StreamId, &Reply)], mark: &mut Mark, bound: StreamId, inbox: &mut Inbox) -> u64 {
        let new = &entries[entries.partition_point(|(id, _)| *id <= mark.id)..];
        for &(id, fields) in new {
            *mark = Mark { id, count: mark.count.map(|count| count + 1), ..*mark };
            match message::from_fields(fields, &self.id_name) {
                Ok((event, ad)) => inbox.push_back(self.heard(event, ad, *mark)),
                Err(cause) => refuse(&stream_source(&self.name), id.to_string().as_bytes(), cause),
            }
        }
        self.mark = Some(*mark);
        new.iter().filter(|(id, _)| *id > bound).count() as u64
    }

    fn notice_gap(&mut self, mark: &mut Mark, outline: &Outline, inbox: &mut Inbox) {
        let Some((read, added)) = mark.count.zip(outline.ever_added) else { return };
        let removed = added.saturating_sub(outline.length);
        if removed > read && outline.last > mark.id && outline.first.is_none_or(|first| first > mark.id) {
            let (source, entries) = (stream_source(&self.name), removed - read);
            METRICS.lost.inc_by(entries);
            tracing::error!(source, entries, "events were trimmed from the stream before they were read");
            mark.count = Some(removed);
            self.mark = Some(*mark);
            inbox.push_back(self.heard(Event::Gap, Bytes::new(), *mark));
        }
    }

    fn heard(&self, event: Event, ad: Bytes, mark: Mark) -> Heard {
        let label = Label { series: self.key().wrapping_add(mark.era), index: mark.id };
        let entry = Entry { event, ad, source: stream_source(&self.name), scope: self.id_name.clone(), label };
        Heard::new(entry, mark.after, Some(mark))
    }

    /// Creates the group if it is missing, at the stream's end: history is not replayed.
    async fn outline(&self, fleet: &mut Fleet) -> Result<Outline, UpstreamError> {
        let questions = ["GROUPS", "STREAM"].map(|what| Command::new("XINFO").arg(what).key(&self.name));
        loop {
            let replies = fleet.route(&questions).await?;
            if !replies.iter().filter_map(Reply::error).any(|text| text.contains("no such key")) {
                accepted(fleet.topology().primary_of(self.name.as_bytes()), &questions[0], &replies[0])?;
                let is_ours = |group: &&Reply| group.field("name").and_then(Reply::text).is_ok_and(|n| n == self.group);
                if let Some(group) = replies[0].items()?.iter().find(is_ours) {
                    return Ok(Outline::read(&replies[1], group)?);
                }
            }
            let create = Command::new("XGROUP").arg("CREATE").key(&self.name).args([&self.group, "$", "MKSTREAM"]);
            match ask(fleet, &self.name, create).await {
                Err(UpstreamError::Refused { text, .. }) if text.starts_with("BUSYGROUP") => {}
                outcome => _ = outcome?,
            }
        }
    }

    /// Where to go on from when the ledger does not say.
    async fn acknowledged(&self, fleet: &mut Fleet, outline: &Outline) -> Result<StreamId, UpstreamError> {
        let first_pending = self.pending(fleet, StreamId::MAX).await?.first().map(|id| id.previous());
        Ok(first_pending.unwrap_or(StreamId::MAX).min(outline.delivered).min(outline.last))
    }

    async fn pending(&self, fleet: &mut Fleet, last: StreamId) -> Result<Vec<StreamId>, UpstreamError> {
        let command = Command::new("XPENDING").key(&self.name).args([&self.group, "-", &last.to_string()]).arg(PAGE);
        let reply = ask(fleet, &self.name, command).await?;
        let ids = reply.items()?.iter().map(|item| item.items()?.first().unwrap_or(&Reply::Null).text()?.parse());
        Ok(ids.collect::<Result<_, _>>()?)
    }

    async fn read_group(&mut self, fleet: &mut Fleet) -> Result<Reply, UpstreamError> {
        self.owes_acks = true;
        let command = Command::new("XREADGROUP").args(["GROUP", &self.group, CONSUMER, "COUNT"]).arg(PAGE);
        Ok(entries_read(&ask(fleet, &self.name, command.arg("STREAMS").key(&self.name).arg(">")).await?))
    }
}

impl Outline {
    fn read(stream: &Reply, group: &Reply) -> Result<Self, UnexpectedReply> {
        let first = stream.field("first-entry")?.items().ok().and_then(<[_]>::first);
        Ok(Self {
            first: first.map(|id| id.text()?.parse()).transpose()?,
            last: stream.field("last-generated-id")?.text()?.parse()?,
            length: stream.field("length")?.int()? as u64,
            ever_added: stream.field("entries-added").and_then(Reply::int).ok().map(|count| count as u64),
            delivered: group.field("last-delivered-id")?.text()?.parse()?,
            has_pending: group.field("pending")?.int()? > 0,
        })
    }
}

/// A page of the entries past `after`, up to `last`.
pub async fn read_range(
    fleet: &mut Fleet,
    stream: &str,
    after: StreamId,
    last: StreamId,
) -> Result<Reply, UpstreamError> {
    let bounds = [after.next(), last].map(|id| id.to_string());
    ask(fleet, stream, Command::new("XRANGE").key(stream).args(bounds).arg("COUNT").arg(PAGE)).await
}

/// Calls `ring` when the stream grows. This only saves waiting for the next regular look, so errors are not its concern.
pub async fn await_entries(mut fleet: Fleet, stream: &str, ring: impl Fn()) -> Infallible {
    let block = (fleet.upstream().timeout / 2).as_millis().clamp(1, 5000) as u64;
    let mut last = None;
    loop {
        let from = last.map_or("$".into(), |id: StreamId| id.to_string());
        let command = Command::new("XREAD").arg("COUNT").arg(PAGE).arg("BLOCK").arg(block);
        let read = ask(&mut fleet, stream, command.arg("STREAMS").key(stream).arg(from)).await;
        last = read.as_ref().ok().and_then(|read| Some(StreamId::entries(&entries_read(read)).ok()?.last()?.0));
        if last.is_some() {
            ring();
        } else if read.is_err() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            fleet.refresh().await.ok();
        }
    }
}

/// The entries in XREAD's or XREADGROUP's reply for one stream.
fn entries_read(reply: &Reply) -> Reply {
    let entries = reply.items().ok().and_then(|streams| streams.first()?.items().ok()?.get(1));
    entries.cloned().unwrap_or(Reply::Array(Vec::new()))
}

async fn ask(fleet: &mut Fleet, stream: &str, command: Command) -> Result<Reply, UpstreamError> {
    let reply = fleet.route(std::slice::from_ref(&command)).await?.remove(0);
    accepted(fleet.topology().primary_of(stream.as_bytes()), &command, &reply).map(|()| reply)
}
