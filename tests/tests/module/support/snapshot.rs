//! All that a server holds, for comparing with another server or another time.

use std::collections::BTreeMap;

use bstr::BString;
use lapse_tests::{Server, args};

use super::{NO_TTL, Shorthand};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub db: u32,
    pub key: BString,
    /// None for a key that is not a hash, whose value is its type.
    pub field: Option<BString>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Content {
    pub value: BString,
    pub deadline: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot(pub BTreeMap<Place, Content>);

impl Snapshot {
    pub fn of(server: &Server) -> Self {
        let mut client = server.client();
        // Lets a cluster replica answer; other servers refuse it.
        client.run("READONLY");
        let mut contents = BTreeMap::new();
        for db in client.info("keyspace").keys().map(|name| name["db".len()..].parse().unwrap()) {
            client.must(format!("SELECT {db}"));
            for key in client.must("KEYS *").items().iter().map(|key| key.bytes()) {
                let place = |field: Option<&[u8]>| Place { db, key: key.into(), field: field.map(BString::from) };
                let kind = client.call(&args!["TYPE", key]);
                if kind == "none" {
                    // Its fields were due, and the timer got there first.
                    continue;
                } else if kind != "hash" {
                    contents.insert(place(None), Content { value: kind.bytes().into(), deadline: NO_TTL });
                    continue;
                }
                let all = client.call(&args!["HGETALL", key]);
                let pairs = || all.items().chunks(2).map(|pair| (pair[0].bytes(), pair[1].bytes()));
                let deadlines =
                    client.pipeline(pairs().map(|(field, _)| args!["HPEXPIRETIME", key, "FIELDS", 1, field]));
                for ((field, value), reply) in pairs().zip(deadlines) {
                    // A server without field TTLs does not know the command.
                    let is_unknown = reply.is_error() && reply.error().contains("unknown command");
                    let deadline = if is_unknown { NO_TTL } else { reply.ints()[0] };
                    contents.insert(place(Some(field)), Content { value: value.into(), deadline });
                }
            }
        }
        Self(contents)
    }

    pub fn deadline_count(&self) -> usize {
        self.0.values().filter(|content| content.deadline > 0).count()
    }

    pub fn without_deadlines(mut self) -> Self {
        self.0.values_mut().for_each(|content| content.deadline = NO_TTL);
        self
    }

    /// The first place that `other` fills differently, where `same` judges deadlines.
    pub fn difference(&self, other: &Self, same: impl Fn(i64, i64) -> bool) -> Option<String> {
        self.0.keys().chain(other.0.keys()).find_map(|place| match (self.0.get(place), other.0.get(place)) {
            (Some(ours), Some(theirs)) if ours.value == theirs.value && same(ours.deadline, theirs.deadline) => None,
            (ours, theirs) => Some(format!("at {place:?}: expected {ours:?}, found {theirs:?}")),
        })
    }

    #[track_caller]
    pub fn assert_equals(&self, other: &Self) {
        assert_eq!(self.difference(other, |ours, theirs| ours == theirs), None);
    }

    /// `server` holds exactly this, with no stale deadline beside it.
    #[track_caller]
    pub fn assert_held_by(&self, server: &Server) {
        self.assert_equals(&Self::of(server));
        if server.launch.module.is_some() && !server.launch.flavor.has_native_field_ttls() {
            server.client().assert_tracks(self.deadline_count());
        }
    }
}
