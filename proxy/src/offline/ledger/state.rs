//! What is stored beside the journal: how far each config has got with it, and how far each stream is in it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Entry, StreamId};
use crate::config::Offline;

pub const COMMAND_SOURCE: &str = "command";

/// The same number for the same value, in every process and release.
pub fn fingerprint(value: &impl Serialize) -> u64 {
    static CRC: crc::Crc<u64> = crc::Crc::<u64>::new(&crc::CRC_64_XZ);
    CRC.checksum(to_json(value).as_bytes())
}

pub(super) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("plain data serializes")
}

pub fn channel_source(name: &str) -> String {
    format!("channel {name}")
}

pub fn stream_source(name: &str) -> String {
    format!("stream {name}")
}

/// What a stream's [`Mark`] is kept under.
pub fn mark_key(source: &str, id_name: &str) -> u64 {
    fingerprint(&(source, id_name))
}

/// Which events a config listens to and which keys it unlinks. Proxies share their work if their plans are equal.
///
/// A stored plan only ever identifies a config: keys are unlinked by the templates in a proxy's own file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    sources: BTreeSet<String>,
    id_name: String,
    /// A db and a template each.
    targets: BTreeSet<String>,
}

impl Plan {
    pub fn new(settings: &Offline, default_db: u32) -> Self {
        let channels = settings.channels().map(channel_source);
        let targets = |db| settings.unlink.iter().map(move |template| format!("{db} {}", template.pattern()));
        Self {
            sources: channels.chain(settings.stream.as_deref().map(stream_source)).collect(),
            id_name: settings.id_name.clone(),
            targets: settings.dbs_or(default_db).into_iter().flat_map(targets).collect(),
        }
    }

    /// The scope of what `lapse offline` records: it must cost no key that its dry run would not have listed.
    pub fn command_scope(&self) -> String {
        Vec::from_iter(self.targets.iter().map(String::as_str)).join("\n")
    }

    pub fn heeds(&self, entry: &Entry) -> bool {
        if entry.source == COMMAND_SOURCE {
            self.targets.iter().all(|target| entry.scope.split('\n').any(|each| each == target))
        } else {
            entry.scope == self.id_name && self.sources.contains(&entry.source)
        }
    }

    fn shares_events_with(&self, other: &Self) -> bool {
        self.id_name == other.id_name && !self.sources.is_disjoint(&other.sources)
    }

    /// Whether one looks like an edit of the other.
    pub fn is_kin_of(&self, other: &Self) -> bool {
        self.shares_events_with(other) && !self.targets.is_disjoint(&other.targets)
    }
}

/// The first journal entries that may still need work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Progress {
    /// Jobs before this have had their first run.
    pub unswept: StreamId,
    /// Jobs before this have had their recheck too.
    pub unfinished: StreamId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub worker: u64,
    pub until: u64,
}

/// Times are the server's, in Unix milliseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub plan: Plan,
    pub progress: Progress,
    pub lease: Option<Lease>,
    /// When a process with this plan last wrote here.
    pub seen: u64,
}

/// How far a source stream has been read. Later marks compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    /// Counts the times that the stream's ids went backwards.
    pub era: u64,
    pub id: StreamId,
    /// How many entries had ever been added up to `id`, where the server says.
    pub count: Option<u64>,
    /// The journal had reached this before any entry past `id` was added.
    pub after: StreamId,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The server's time.
    pub now: u64,
    /// The last entry that was dropped from the journal.
    pub trimmed: StreamId,
    pub records: BTreeMap<u64, Record>,
    pub marks: BTreeMap<u64, Mark>,
}

impl State {
    pub fn record_of(&self, plan: &Plan) -> Option<&Record> {
        self.records.get(&fingerprint(plan))
    }

    /// The first entry that a plan may still need: to run its job, or to judge an event that waits in its stream.
    pub fn first_needed_by(&self, Record { plan, progress, .. }: &Record) -> StreamId {
        let marks = plan.sources.iter().filter_map(|source| self.marks.get(&mark_key(source, &plan.id_name)));
        marks.map(|mark| mark.after.next()).fold(progress.unfinished, StreamId::min)
    }

    /// Where a plan with no record begins: at the work that its closest relative has left.
    pub fn inheritance(&self, plan: &Plan) -> Progress {
        let relatives = self.records.values().filter(|record| record.plan.shares_events_with(plan));
        let closest = relatives.max_by_key(|record| (record.plan.is_kin_of(plan), record.progress));
        closest.map(|record| record.progress).unwrap_or_default()
    }
}
