//! The entries of the journal, as they are stored.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::resp::{Command, Reply, ReplyExt, UnexpectedReply};

/// A place in a Redis stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64, pub u64);

impl StreamId {
    pub const MAX: Self = Self(u64::MAX, u64::MAX);

    /// When the server added the entry, if the server chose the id.
    pub fn millis(self) -> u64 {
        self.0
    }

    pub fn next(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |sequence| Self(self.0, sequence))
    }

    pub fn previous(self) -> Self {
        self.1.checked_sub(1).map_or(Self(self.0.saturating_sub(1), u64::MAX), |sequence| Self(self.0, sequence))
    }

    /// The id and the fields of each entry in a reply such as XRANGE's.
    pub fn entries(reply: &Reply) -> Result<Vec<(Self, &Reply)>, UnexpectedReply> {
        let entries = reply.items()?.iter().map(|entry| match entry.items()? {
            [id, fields] => Ok((id.text()?.parse()?, fields)),
            _ => Err(UnexpectedReply::Type("a stream entry")),
        });
        entries.collect()
    }
}

impl FromStr for StreamId {
    type Err = UnexpectedReply;

    fn from_str(text: &str) -> Result<Self, UnexpectedReply> {
        let parse = || text.split_once('-').and_then(|(ms, sequence)| ms.parse().ok().zip(sequence.parse().ok()));
        parse().map(|(ms, sequence)| Self(ms, sequence)).ok_or(UnexpectedReply::Type("a stream id"))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Offline,
    Online,
    /// `lapse offline` has unlinked the ad's keys itself, and leaves the recheck to the proxies.
    Recheck,
    /// The source lost events, any of which may have been an online one. It names no ad.
    Gap,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Offline => "offline",
            Self::Online => "online",
            Self::Recheck => "recheck",
            Self::Gap => "gap",
        }
    }

    pub fn starts_job(self) -> bool {
        matches!(self, Self::Offline | Self::Recheck)
    }
}

/// Names an event the same way in every proxy that hears it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// A series of events whose order is known: a stream, a stretch of the channels, or one command.
    pub series: u64,
    pub index: StreamId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub event: Event,
    pub ad: Bytes,
    /// `channel NAME`, `stream NAME` or `command`.
    pub source: String,
    /// With the source, says which configs the entry is meant for: see [`super::Plan::heeds`].
    pub scope: String,
    pub label: Label,
}

impl Entry {
    pub(super) fn add_to(&self, command: Command) -> Command {
        let Label { series, index } = self.label;
        let command = command.args(["event", self.event.name(), "source", &self.source, "scope", &self.scope]);
        command.arg("ad").arg(&self.ad).arg("series").arg(series).arg("index").arg(index.to_string())
    }

    pub(super) fn read(fields: &Reply) -> Option<Self> {
        let text = |name| fields.field(name).and_then(Reply::text).ok();
        let events = [Event::Offline, Event::Online, Event::Recheck, Event::Gap];
        Some(Self {
            event: events.into_iter().find(|event| Some(event.name()) == text("event"))?,
            // A copy, so that it does not keep the whole reply alive.
            ad: Bytes::copy_from_slice(fields.field("ad").and_then(Reply::bytes).ok()?),
            source: text("source")?.into(),
            scope: text("scope")?.into(),
            label: Label { series: text("series")?.parse().ok()?, index: text("index")?.parse().ok()? },
        })
    }
}

#[cfg(test)]
impl Entry {
    pub fn example(event: Event, ad: &str, series: u64, index: u64) -> Self {
        let (ad, label) = (Bytes::copy_from_slice(ad.as_bytes()), Label { series, index: StreamId(0, index) });
        Self { event, ad, source: "channel c".into(), scope: "ad".into(), label }
    }
}
