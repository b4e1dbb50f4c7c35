//! Moving up: on a server with field TTLs of its own, saved deadlines become native and the module can go.

use lapse_tests::{Cluster, Flavor, Launch, Server, args, eventually, unix_ms};

use crate::support::*;

/// The installed servers that can take over from the one under test.
fn destinations() -> impl Iterator<Item = Flavor> {
    Flavor::ALL
        .into_iter()
        .filter(|flavor| module_owns_deadlines() && flavor.has_native_field_ttls() && flavor.is_installed())
}

/// For tests that mostly wait, as a cluster node does for two seconds after each start.
fn for_each_destination_at_once(test: impl Fn(Flavor) + Copy + Send) {
    std::thread::scope(|scope| destinations().for_each(|flavor| drop(scope.spawn(move || test(flavor)))));
}

/// `server` holds `state`, and still does once it has saved and restarted without the module.
#[track_caller]
fn assert_native(state: &Snapshot, server: &mut Server) {
    eprintln!("on {}", server.launch.flavor.name());
    state.assert_held_by(server);
    let mut client = server.client();
    client.must("SAVE");
    if client.info_number("persistence", "aof_enabled") == 1 {
        client.rewrite_aof();
    }
    server.launch.module = None;
    server.restart();
    state.assert_held_by(server);
}

#[test]
fn by_an_rdb() {
    for flavor in destinations() {
        let (mut server, mut client) = start();
        populate(&mut client);
        let state = Snapshot::of(&server);
        client.must("SAVE");
        server.launch.flavor = flavor;
        server.restart();
        assert_native(&state, &mut server);
    }
}

#[test]
fn by_an_aof_whose_tail_changes_the_deadlines_of_its_preamble() {
    for flavor in destinations() {
        let (mut server, mut client) = connect(&with_aof(Launch::with_module()));
        populate(&mut client);
        client.rewrite_aof();
        client.transaction(&["HSET large field:1 2", "HPERSIST h FIELDS 1 b", "RENAME whole renamed"]);
        client.must("HINCRBYFLOAT large field:2 0.5");
        client.must("LAPSE.HSET new field:100000000,key:100000000 a 1");
        let state = Snapshot::of(&server);
        server.launch.flavor = flavor;
        server.restart();
        assert_native(&state, &mut server);
    }
}

#[test]
fn deadlines_that_pass_during_the_upgrade_take_only_their_own_fields() {
    for flavor in destinations() {
        let mut server = ahead_of_deadline(|deadline| {
            let (mut server, mut client) = connect(&with_aof(Launch::with_module()));
            client.must(format!("HSETEX h PXAT {deadline} FIELDS 3 expired 1 persisted 1 overwritten 1"));
            client.rewrite_aof();
            client.must(format!("HSETEX tail PXAT {deadline} FIELDS 3 expired 1 persisted 1 overwritten 1"));
            client.transaction(&["HPERSIST h FIELDS 1 persisted", "HSET h overwritten 2"]);
            client.transaction(&["HPERSIST tail FIELDS 1 persisted", "HSET tail overwritten 2"]);
            server.process.kill();
            server
        });
        server.launch.flavor = flavor;
        server.restart();
        for key in ["h", "tail"] {
            let deadlines = server.client().run(format!("HPEXPIRETIME {key} FIELDS 3 expired persisted overwritten"));
            assert_eq!(deadlines.ints(), [NO_FIELD, NO_TTL, NO_TTL], "{key} on {}", flavor.name());
        }
    }
}

#[test]
fn by_a_full_sync_and_a_promotion() {
    for flavor in destinations() {
        for load in ["disabled", "swapdb"] {
            eprintln!("repl-diskless-load {load}");
            let (primary, mut client) = start();
            populate(&mut client);
            let mut replica = Launch::of(flavor).module("").set(format!("repl-diskless-load {load}")).start();
            replica.follow(&primary);
            client.transaction(&[
                "HSET large field:1 2",
                "HINCRBYFLOAT large field:2 0.5",
                "HEXPIRE plain 100000 FIELDS 1 a",
            ]);
            replica.catch_up_with(&primary);
            replica.client().must("REPLICAOF NO ONE");
            assert_native(&Snapshot::of(&primary), &mut replica);
        }
    }
}

#[test]
fn by_a_replica_that_has_a_replica_of_its_own_without_the_module() {
    for flavor in destinations() {
        let (primary, mut client) = connect(&with_aof(Launch::with_module()));
        let (heir, spare) = (Launch::of(flavor).module("").start(), Launch::of(flavor).start());
        heir.follow(&primary);
        spare.follow(&heir);
        populate(&mut client);
        heir.catch_up_with(&primary);
        spare.catch_up_with(&heir);
        Snapshot::of(&primary).assert_held_by(&spare);
    }
}

#[test]
fn by_a_replica_that_is_sent_hsetex() {
    for flavor in destinations() {
        let (primary, mut client) = connect(&Launch::plain().module("replicas-have-module yes"));
        let replica = Launch::of(flavor).module("").start();
        replica.follow(&primary);
        populate(&mut client);
        replica.catch_up_with(&primary);
        Snapshot::of(&primary).assert_held_by(&replica);
    }
}

#[test]
fn by_restarting_a_cluster_node() {
    let upgrade = |flavor| {
        let mut cluster = Cluster::start(&with_aof(Launch::with_module()), 1, false);
        let node = &mut cluster.nodes[0];
        let mut client = node.client();
        ["h", "g", "changed"].into_iter().for_each(|key| client.seed(key));
        client.rewrite_aof();
        client.must("HSET changed b 3");
        let state = Snapshot::of(node);
        for module in [Some(String::new()), None] {
            (node.launch.flavor, node.launch.module) = (flavor, module);
            node.restart();
            eventually("the cluster is up", || !node.client().run("EXISTS h").is_error());
            state.assert_held_by(node);
            node.client().rewrite_aof();
        }
    };
    for_each_destination_at_once(upgrade);
}

/// The timer works through keys of many slots at once, and a newer replica files each key by its slot.
#[test]
fn by_a_cluster_replica() {
    let upgrade = |flavor| {
        let cluster = Cluster::start(&Launch::with_module(), 1, false);
        let (primary, replica) = (&cluster.nodes[0], Launch::of(flavor).module("").set("cluster-enabled yes").start());
        let (mut client, mut follower) = (primary.client(), replica.client());
        (0..20).for_each(|number| client.seed(&format!("h{number}")));
        follower.must(format!("CLUSTER MEET 127.0.0.1 {}", primary.port()));
        let replicate = format!("CLUSTER REPLICATE {}", Cluster::id_of(primary));
        eventually("the replica knows its primary", || !follower.run(&replicate).is_error());
        replica.catch_up_with(primary);
        follower.must("DEBUG SET-ACTIVE-EXPIRE 0");

        let deadline = unix_ms() + 50;
        client.pipeline((0..20).map(|number| args!["HPEXPIREAT", format!("h{number}"), deadline, "FIELDS", 1, "a"]));
        client.must("HINCRBYFLOAT h0 b 0.5");
        eventually("the timer is done", || client.stat("fields") == 20);
        replica.catch_up_with(primary);
        follower.must("READONLY");
        eventually("the replica serves", || !follower.run("EXISTS h0").is_error());
        assert_eq!(follower.pipeline((0..20).map(|number| args!["HLEN", format!("h{number}")])), [1; 20]);
        Snapshot::of(primary).assert_held_by(&replica);
    };
    for_each_destination_at_once(upgrade);
}
