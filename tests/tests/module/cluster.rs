//! Deadlines in a Redis Cluster: resharding, failover, and slots that are lost or on their way in.

use lapse_tests::{Cluster, Launch, Server, eventually};

use crate::support::*;

/// A hash tag in slot 1, which belongs to the first node.
const TAG: &str = "{Qi}";

/// What the primaries hold together, once each one's replica is known to hold the same.
fn state_of(pairs: &[(&Server, &Server)]) -> Snapshot {
    let mut whole = Snapshot::default();
    for (primary, replica) in pairs {
        let state = Snapshot::of(primary);
        primary.client().assert_tracks(state.deadline_count());
        replica.catch_up_with(primary);
        state.assert_held_by(replica);
        whole.0.extend(state.0);
    }
    whole
}

#[test]
fn deadlines_survive_a_reshard_and_a_failover() {
    let mut cluster = Cluster::start(&Launch::with_module().set("cluster-node-timeout 5000"), 3, true);
    for number in 0..600 {
        cluster.run(format!("HSETEX ad:{number} PXAT {} FIELDS 2 a 1 b 2", FAR + number));
        cluster.run(format!("HSET ad:{number} b 3"));
    }
    let mut client = cluster.nodes[0].client();
    client.fill(&format!("{TAG}large"), 5000, FAR);
    (0..25).for_each(|number| client.seed(&format!("{TAG}{number}")));
    let nodes = &cluster.nodes;
    let pairs = [(&nodes[0], &nodes[3]), (&nodes[1], &nodes[4]), (&nodes[2], &nodes[5])];
    let before = state_of(&pairs);
    assert_eq!(before.deadline_count(), 5625);

    cluster.reshard(&nodes[0], &nodes[1], 200);
    assert_eq!(nodes[1].client().run(format!("EXISTS {TAG}large")), 1);
    before.assert_equals(&state_of(&pairs));

    let shard = Snapshot::of(&nodes[1]);
    cluster.nodes[1].process.kill();
    let mut heir = cluster.nodes[4].client();
    heir.must("CLUSTER FAILOVER TAKEOVER");
    eventually("the replica takes over", || !heir.run(format!("HPERSIST {TAG}0 FIELDS 1 a")).is_error());
    shard.assert_held_by(&cluster.nodes[4]);
    // The timer of Redis 8.8 takes its time to come round to a given slot.
    only_if!(module_owns_deadlines());
    heir.must(format!("HPEXPIRE {TAG}0 5 FIELDS 2 a b"));
    eventually("its timer runs", || heir.run(format!("EXISTS {TAG}0")) == 0);
}

#[test]
fn a_lost_slot_leaves_no_deadline_behind() {
    let cluster = Cluster::start(&Launch::with_module(), 2, false);
    let (key, nodes) = (format!("{TAG}h"), &cluster.nodes);
    nodes[0].client().seed(&key);
    // Takes the slot without its keys, which the loser then drops.
    let seize = |winner: &Server, loser: &Server| {
        let mut client = winner.client();
        client.must(format!("CLUSTER SETSLOT 1 IMPORTING {}", Cluster::id_of(loser)));
        client.must(format!("CLUSTER SETSLOT 1 NODE {}", Cluster::id_of(winner)));
        eventually("the loser gives up the slot", || loser.client().run(format!("EXISTS {key}")).is_error());
    };
    seize(&nodes[1], &nodes[0]);
    let mut client = nodes[0].client();
    assert_eq!(client.run("DBSIZE"), 0);
    eventually("the loser forgets the deadlines", || client.stat("fields") == 0);

    seize(&nodes[0], &nodes[1]);
    client.must(format!("HINCRBY {key} b 1"));
    assert_eq!(client.deadline(&key, "b"), NO_TTL);
}

#[test]
fn fields_expire_on_both_sides_of_a_slot_in_transit() {
    let cluster = Cluster::start(&Launch::with_module(), 2, false);
    let nodes = &cluster.nodes;
    let (mut source, mut target) = (nodes[0].client(), nodes[1].client());
    let (moved, left) = (format!("{TAG}moved"), format!("{TAG}left"));
    source.seed(&moved);
    source.seed(&left);
    target.must(format!("CLUSTER SETSLOT 1 IMPORTING {}", Cluster::id_of(&nodes[0])));
    source.must(format!("CLUSTER SETSLOT 1 MIGRATING {}", Cluster::id_of(&nodes[1])));
    source.must(format!("MIGRATE 127.0.0.1 {} {moved} 0 30000", nodes[1].port()));
    assert!(source.run(format!("HTTL {moved} FIELDS 1 b")).error().starts_with("ASK 1 "));

    let mut asking = |line: String| {
        target.must("ASKING");
        target.must(line)
    };
    assert_eq!(asking(format!("HPEXPIRETIME {moved} FIELDS 2 a b")).ints(), [NO_TTL, FAR]);
    assert_eq!(asking(format!("LAPSE.HINCRBY {moved} field:5,key:1000000 a 1")), 2);
    assert_eq!(asking(format!("LAPSE.HINCRBYFLOAT {moved} field:5 c 1.5")), "1.5");
    assert_eq!(asking(format!("LAPSE.HSET {moved} field:5 d 1")), 1);
    assert_eq!(asking(format!("HSETEX {moved} PX 5 FIELDS 1 e 1")), 1);
    assert_eq!(asking(format!("HGETEX {moved} PX 5 FIELDS 1 b")).items(), ["2"]);
    source.must(format!("HPEXPIRE {left} 5 FIELDS 2 a b"));
    eventually("both hashes expire untouched", || source.run("DBSIZE") == 0 && target.run("DBSIZE") == 0);
}
