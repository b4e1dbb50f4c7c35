//! Every shard is covered, also while slots move and primaries fail.

use std::thread;

use lapse_tests::{Cluster, Launch, Proxy, Server, args, eventually};

use crate::support::*;

fn start(with_replicas: bool, data: &Keys) -> (Cluster, Proxy) {
    let cluster = Cluster::start(&Launch::plain(), 3, with_replicas);
    for node in &cluster.nodes[..3] {
        // Each node takes its own, and answers MOVED to the rest.
        node.client().pipeline(data.iter().map(|key| args!["HSET", key, "user", 1]));
    }
    assert_same(&all_keys(&cluster), data);
    let proxy = Proxy::start(&cluster.url(), SETTINGS);
    (cluster, proxy)
}

fn all_keys(cluster: &Cluster) -> Keys {
    cluster.primaries().flat_map(|node| keys(&mut node.client())).collect()
}

fn slot_of(cluster: &Cluster, key: &str) -> i64 {
    cluster.run(format!("CLUSTER KEYSLOT {key}")).int()
}

/// The index of the primary that has `key`.
fn holder(cluster: &Cluster, key: &str) -> usize {
    (0..3).find(|index| cluster.nodes[*index].client().run(format!("EXISTS {key}")) == 1).unwrap()
}

/// Puts a slot in transit, and moves up to `count` of its keys.
fn migrate(slot: i64, from: &Server, to: &Server, count: usize) {
    to.client().must(format!("CLUSTER SETSLOT {slot} IMPORTING {}", Cluster::id_of(from)));
    let mut source = from.client();
    source.must(format!("CLUSTER SETSLOT {slot} MIGRATING {}", Cluster::id_of(to)));
    let names = source.must(format!("CLUSTER GETKEYSINSLOT {slot} {count}")).texts().join(" ");
    if !names.is_empty() {
        source.call(
            &[
                args!["MIGRATE", "127.0.0.1", to.port(), "", 0, 60_000, "KEYS"],
                names.split(' ').map(Vec::from).collect(),
            ]
            .concat(),
        );
    }
}

fn move_slot(slot: i64, from: &Server, to: &Server) {
    migrate(slot, from, to, 100_000);
    for node in [to, from] {
        node.client().must(format!("CLUSTER SETSLOT {slot} NODE {}", Cluster::id_of(to)));
    }
}

#[test]
fn events_from_any_node_cover_every_shard() {
    let (cluster, proxy) = start(false, &keys_of(0..10, 50));
    let second = Proxy::start(&cluster.nodes[2].url(), SETTINGS);
    for (ad, node) in cluster.nodes.iter().enumerate() {
        node.client().must(format!("PUBLISH ad:offline {ad}"));
    }
    cluster.run("XADD ad:events * ad 3");
    Cli::new(&cluster.url(), SETTINGS).run("4").success();
    await_count(&[&proxy, &second], "jobs_finished", 4);
    assert_same(&all_keys(&cluster), &keys_of(5..10, 50));
    assert_eq!(cluster.run(format!("XLEN {JOURNAL}")), 4);
}

#[test]
fn a_slot_that_is_half_moved_is_cleaned_on_both_sides() {
    let tagged = |ad| keys_of([ad], 50).into_iter().map(|key| [b"{t}", &key[..]].concat().into()).collect::<Keys>();
    let (cluster, _) = start(false, &(&tagged(0) | &tagged(1)));
    let from = holder(&cluster, "{t}xxx:0");
    migrate(slot_of(&cluster, "t"), &cluster.nodes[from], &cluster.nodes[(from + 1) % 3], 25);
    Cli::new(&cluster.url(), &SETTINGS.replace("xxx", "{t}xxx")).run("0").success();
    assert_same(&all_keys(&cluster), &tagged(1));
}

#[test]
fn no_key_slips_through_a_reshard() {
    let (cluster, proxy) = start(false, &keys_of(0..20, LONG_JOB_DAYS));
    thread::scope(|scope| {
        scope.spawn(|| {
            // The ledger and the stream move too.
            for key in [STATE, "ad:events"] {
                let from = holder(&cluster, key);
                move_slot(slot_of(&cluster, key), &cluster.nodes[from], &cluster.nodes[(from + 1) % 3]);
            }
            cluster.reshard(&cluster.nodes[0], &cluster.nodes[1], 1500);
        });
        for ad in 0..10 {
            cluster.run(format!("XADD ad:events * ad {ad}"));
        }
    });
    await_count(&[&proxy], "jobs_finished", 10);
    assert_same(&all_keys(&cluster), &keys_of(10..20, LONG_JOB_DAYS));
}

#[test]
fn keys_that_move_to_a_node_that_was_already_walked_are_found() {
    // One node has all the keys, so the others are through at once.
    let tagged = |ads| keys_of(ads, LONG_JOB_DAYS).into_iter().map(|key| [b"{t}", &key[..]].concat().into()).collect();
    let (cluster, proxy) = start(false, &tagged(0..10));
    drop(proxy);
    let proxy = Proxy::start(&cluster.url(), &SETTINGS.replace("xxx", "{t}xxx"));
    let (slot, from) = (slot_of(&cluster, "t"), holder(&cluster, "{t}xxx:0"));
    for ad in 0..9 {
        cluster.run(format!("XADD ad:events * ad {ad}"));
    }
    await_count(&[&proxy], "keys_unlinked", 100);
    move_slot(slot, &cluster.nodes[from], &cluster.nodes[(from + 1) % 3]);
    await_count(&[&proxy], "jobs_finished", 9);
    assert_same(&all_keys(&cluster), &tagged(9..10));
}

#[test]
fn a_job_survives_the_death_of_the_primary_that_holds_the_ledger() {
    let (mut cluster, proxy) = start(true, &keys_of(0..20, LONG_JOB_DAYS));
    let home = holder(&cluster, STATE);
    cluster.nodes[home + 3].catch_up_with(&cluster.nodes[home]);
    cluster.nodes[0].client().pipeline((0..10).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    await_count(&[&proxy], "keys_unlinked", 100);
    cluster.nodes[home].process.kill();
    let mut other = cluster.nodes[(home + 1) % 3].client();
    let subscribers =
        || cluster.primaries().map(|node| node.client().must("PUBSUB NUMSUB ad:offline").items()[1].int());
    eventually("the proxy listens on another node", || subscribers().sum::<i64>() > 0);
    other.must("PUBLISH ad:offline 10");
    await_count(&[&proxy], "jobs_finished", 11);
    await_pending(&proxy, 0);
    assert_same(&all_keys(&cluster), &keys_of(11..20, LONG_JOB_DAYS));
}
