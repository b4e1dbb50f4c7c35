//! The replica holds what the primary does, deadlines included.

use std::collections::BTreeSet;

use lapse_tests::{Server, args, unix_ms};

use crate::keyspace::Family;
use crate::rig::Rig;
use crate::tally;

const NO_DEADLINE: i64 = -1;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stored {
    key: String,
    field: String,
    value: String,
    deadline: i64,
}

pub fn check(rig: &Rig) {
    rig.freeze();
    let servers = [rig.primary(), rig.replica()];
    let digests = servers.map(|server| server.client().must("DEBUG DIGEST"));
    let mut fields = servers.map(fields_of);
    rig.thaw();

    // A field that fell due meanwhile may have been hidden on one side only.
    let now = unix_ms();
    for side in &mut fields {
        side.retain(|stored| stored.deadline == NO_DEADLINE || stored.deadline > now);
    }
    let [primary, replica] = &fields;
    let only = |one: &BTreeSet<_>, other| format!("{:?}", one.difference(other).take(5).collect::<Vec<_>>());
    assert!(
        primary == replica,
        "only the primary has {}, only the replica {}",
        only(primary, replica),
        only(replica, primary)
    );
    assert_eq!(digests[0], digests[1], "the replica's data differs from the primary's");
    tally::add("comparisons of replica and primary", 1);
    tally::add("deadlines and values compared", primary.len() as u64);
}

fn fields_of(server: &Server) -> BTreeSet<Stored> {
    let mut client = server.client();
    let families = Family::ALL.into_iter().filter(|&family| family != Family::SlidingKeys);
    let keys: Vec<_> = families.flat_map(|family| client.must(format!("KEYS {}:*", family.prefix())).texts()).collect();
    let mut fields = Vec::new();
    for (key, hash) in keys.iter().zip(client.pipeline(keys.iter().map(|key| args!["HGETALL", key]))) {
        fields.extend(hash.items().chunks(2).map(|pair| (key, pair[0].text(), pair[1].text())));
    }
    let deadlines =
        client.pipeline(fields.iter().map(|(key, field, _)| args!["HPEXPIRETIME", key, "FIELDS", 1, field]));
    let stored = fields.into_iter().zip(deadlines);
    stored
        .map(|((key, field, value), reply)| Stored { key: key.clone(), field, value, deadline: reply.ints()[0] })
        .collect()
}
