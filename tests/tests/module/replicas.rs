//! Replicas hold the primary's deadlines, hide what is due, and delete nothing on their own.

use lapse_tests::{Client, Flavor, Launch, Port, Reply, Server, args, artifact, eventually};

use crate::support::*;

/// Points a server at a primary that is not there. It keeps its place in the stream, for a partial resync.
#[must_use]
fn cut_off(server: &Server) -> Port {
    let nobody = Port::reserve();
    server.client().must(format!("REPLICAOF 127.0.0.1 {nobody}"));
    nobody
}

fn full_syncs(primary: &Server) -> i64 {
    primary.client().info_number("stats", "sync_full")
}

#[test]
fn a_full_sync_replaces_the_deadlines_however_it_loads() {
    let (primary, mut client) = start();
    populate(&mut client);
    let state = Snapshot::of(&primary);
    for (diskless_sync, load) in [("no", "disabled"), ("yes", "disabled"), ("yes", "on-empty-db"), ("yes", "swapdb")] {
        eprintln!("repl-diskless-sync {diskless_sync}, repl-diskless-load {load}");
        client.must(format!("CONFIG SET repl-diskless-sync {diskless_sync}"));
        let (replica, mut stale) = connect(&Launch::with_module().set(format!("repl-diskless-load {load}")));
        if load != "on-empty-db" {
            stale.must(format!("HSETEX plain PXAT {FAR} FIELDS 1 a 1"));
            stale.seed("only-here");
        }
        replica.follow(&primary);
        state.assert_held_by(&replica);
        assert_eq!(replica.process.log().contains(" to parser"), load != "disabled");
    }
}

#[test]
fn where_replicas_have_the_module_a_write_with_one_deadline_is_one_command() {
    only_if!(module_owns_deadlines());
    let (primary, mut client) = connect(&Launch::plain().module("replicas-have-module yes"));
    let replica = replica_of(&primary);
    client.must(format!("HSETEX h PXAT {FAR} FIELDS 2 a 1 b 2"));
    client.must("LAPSE.HSET h field:100000000 c 3 d 4");
    client.must("LAPSE.HINCRBY h field:100000000 a 1");
    replica.catch_up_with(&primary);
    let calls = replica.client().info("commandstats");
    assert!(calls["cmdstat_hsetex"].starts_with("calls=3,") && !calls.contains_key("cmdstat_hpexpireat"), "{calls:?}");

    client.must("HSET h lasting 1");
    client.must("LAPSE.HSET h field:100000000 a 5 e 6");
    client.must("HSETEX h KEEPTTL FIELDS 2 b 7 lasting 8");
    replica.catch_up_with(&primary);
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_second_diskless_sync_from_an_empty_primary_leaves_no_deadline() {
    let ((full, mut client), (empty, mut plain)) = (start(), connect(&Launch::plain()));
    populate(&mut client);
    plain.must("HSET h b 1");
    let replica = Launch::with_module().set("repl-diskless-load swapdb").start();
    replica.follow(&full);
    replica.follow(&empty);
    Snapshot::of(&empty).assert_held_by(&replica);
}

/// With the same history on both sides, Redis 7 serves reads from the old data while it loads.
fn check_failed_diskless_load(shares_history: bool) {
    let settings = ["repl-diskless-sync yes", "rdbcompression no", "repl-backlog-size 16384"];
    let (mut primary, mut client) = connect(&settings.into_iter().fold(Launch::with_module(), Launch::set));
    let (replica, mut reader) = connect(&Launch::with_module().set("repl-diskless-load swapdb"));
    if shares_history {
        populate(&mut client);
        replica.follow(&primary);
    } else {
        populate(&mut reader);
    }
    let _nobody = cut_off(&replica);
    let before = Snapshot::of(&replica);
    client.must(format!("HSETEX h PXAT {} FIELDS 2 a 8 b 9", FAR + 77));
    // A loading server answers once every 2 MB. These take long enough for it to answer many times.
    client.pipeline((0..100).map(|number| args!["SET", number, vec![0; 500_000]]));
    client.must("CONFIG SET rdb-key-save-delay 100000");

    reader.must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    let is_loading = |reader: &mut Client| {
        let info = reader.info("persistence");
        ["loading", "async_loading"].iter().any(|name| info.get(*name).is_some_and(|flag| flag == "1"))
    };
    eventually("the replica loads", || is_loading(&mut reader));
    if shares_history && host() >= Flavor::Redis70 {
        assert_eq!(reader.run("HPEXPIRETIME h FIELDS 2 a b").ints(), [NO_TTL, FAR]);
    }
    // Without NOW, the primary would give the replica ten seconds to finish.
    client.send(if host() >= Flavor::Redis70 { "SHUTDOWN NOSAVE NOW" } else { "SHUTDOWN NOSAVE" });
    primary.process.wait();
    eventually("the load fails", || !is_loading(&mut reader));
    before.assert_held_by(&replica);

    reader.must("REPLICAOF NO ONE");
    reader.must("HPEXPIRE whole 5 FIELDS 2 a b");
    eventually("the old data still expires", || reader.run("EXISTS whole") == 0);
}

#[test]
fn a_failed_diskless_load_from_a_new_primary_keeps_the_old_deadlines() {
    check_failed_diskless_load(false);
}

#[test]
fn a_failed_diskless_load_from_the_same_primary_keeps_the_old_deadlines() {
    check_failed_diskless_load(true);
}

#[test]
fn a_diskless_load_from_the_same_primary_swaps_the_deadlines_in() {
    let (primary, mut client) = connect(&Launch::with_module().set("repl-backlog-size 16384"));
    let replica = Launch::with_module().set("repl-diskless-load swapdb").start();
    populate(&mut client);
    replica.follow(&primary);
    let _nobody = cut_off(&replica);
    client.transaction(&["HSET h b 3", "DEL whole", "HEXPIRE plain 100000 FIELDS 1 a"]);
    client.pipeline((0..50).map(|_| args!["SET", "overflow", "x".repeat(20_000)]));
    replica.follow(&primary);
    assert_eq!(full_syncs(&primary), 2);
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_partial_resync_brings_what_was_missed_even_after_the_deadline() {
    only_if!(module_owns_deadlines());
    let (primary, replica, _nobody) = ahead_of_deadline(|deadline| {
        let (primary, mut client) = start();
        let replica = replica_of(&primary);
        client.must(format!("HSETEX h PXAT {deadline} FIELDS 3 persisted 1 overwritten 1 expired 1"));
        replica.catch_up_with(&primary);
        let nobody = cut_off(&replica);
        client.transaction(&["HINCRBY h persisted 1", "HPERSIST h FIELDS 1 persisted", "HSET h overwritten 2"]);
        client.must(format!("HSETEX late PXAT {deadline} FIELDS 1 a 1"));
        client.transaction(&["HINCRBY late a 1", "HPERSIST late FIELDS 1 a"]);
        (primary, replica, nobody)
    });
    for read in ["HGET h persisted", "HGETALL h", "HLEN h"] {
        replica.client().must(read);
    }
    eventually("the primary expires a field", || primary.client().run("HLEN h") == 2);
    replica.follow(&primary);
    assert_eq!(full_syncs(&primary), 1);
    assert_eq!(replica.client().transaction(&["HGET h persisted", "HGET late a"]).texts(), ["2", "2"]);
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_restarted_replica_continues_from_its_own_rdb() {
    let (primary, mut client) = start();
    populate(&mut client);
    let mut replica = Launch::with_module().set(format!("replicaof 127.0.0.1 {}", primary.port())).start();
    client.seed("streamed");
    replica.catch_up_with(&primary);
    replica.client().send("SHUTDOWN SAVE");
    replica.process.wait();
    client.transaction(&["HSET h b 3", "HEXPIRE plain 100000 FIELDS 1 a"]);
    replica.restart();
    replica.catch_up_with(&primary);
    assert_eq!(full_syncs(&primary), 1);
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_promoted_replica_expires_and_the_demoted_primary_follows() {
    let (old, mut client) = start_without_timer();
    let new = replica_of(&old);
    populate(&mut client);
    let state = Snapshot::of(&old);
    client.must("HSETEX overdue PX 5 FIELDS 1 a 1");
    new.catch_up_with(&old);
    sleep_past(lapse_tests::unix_ms() + 5);

    let mut promoted = new.client();
    promoted.must("REPLICAOF NO ONE");
    eventually("the timer starts", || promoted.run("EXISTS overdue") == 0);
    state.assert_held_by(&new);
    old.follow(&new);
    promoted.must("HSET h b 3");
    old.catch_up_with(&new);
    Snapshot::of(&new).assert_held_by(&old);
}

#[test]
fn a_demoted_primary_stops_expiring() {
    only_if!(module_owns_deadlines());
    let (server, mut client) = start();
    let _nobody = ahead_of_deadline(|deadline| {
        client.must("REPLICAOF NO ONE");
        client.must(format!("HSETEX h PXAT {deadline} FIELDS 1 a 1"));
        cut_off(&server)
    });
    eventually("the field is long overdue", || client.stat("expiry_lag_ms") > 150 || client.run("DBSIZE") == 0);
    client.must("HGETALL h");
    assert_eq!(client.run("DBSIZE"), 1);
}

#[test]
fn a_replica_hides_a_due_field_from_reads_that_name_it() {
    let (primary, mut client) = start_without_timer();
    let replica = replica_of(&primary);
    client.seed("h");
    client.make_due("h", "a");
    replica.catch_up_with(&primary);
    let mut reader = replica.client();
    assert_due_field_is_hidden_but_kept(&mut reader);

    client.must("DEBUG SET-ACTIVE-EXPIRE 1");
    eventually("the primary deletes it", || client.run("HGET h a") == Reply::Nil && client.run("HLEN h") == 1);
    replica.catch_up_with(&primary);
    assert_eq!(reader.run("HLEN h"), 1);
}

#[test]
fn a_replica_hides_nothing_that_is_due_only_in_another_db() {
    let (primary, mut client) = start_without_timer();
    let replica = replica_of(&primary);
    client.seed("h");
    client.must("SELECT 1");
    client.seed("h");
    client.make_due("h", "a");
    replica.catch_up_with(&primary);
    assert_eq!(replica.client().run("HGET h a"), "1");
}

/// Such a replica would drop every transaction that holds a field-TTL command, values and all.
#[track_caller]
fn assert_has_every_value_or_reports_a_broken_link(replica: &Server, primary: &Server) {
    let mut client = primary.client();
    let attempts = |client: &mut Client| ["sync_full", "sync_partial_ok"].map(|name| client.info_number("stats", name));
    eventually("the replica connects", || attempts(&mut client) != [0, 0]);
    client.must("HSETEX h EX 1000 FIELDS 1 a 1");
    eventually("the replica has the value, or gave up on the RDB", || {
        let log = replica.process.log();
        log.contains("lapse-ttl") || replica.client().try_run("HGET h a").is_ok_and(|value| value == "1")
    });
}

#[test]
fn a_replica_without_the_module_cannot_sync_quietly() {
    let (primary, replica) = (Launch::with_module().start(), Launch::plain().start());
    replica.client().must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    assert_has_every_value_or_reports_a_broken_link(&replica, &primary);
}

#[test]
fn a_replica_without_the_module_cannot_resume_quietly_after_the_primary_restarts_with_it() {
    let (mut primary, replica) = (Launch::plain().start(), Launch::plain().start());
    replica.follow(&primary);
    primary.client().must("SET key value");
    replica.catch_up_with(&primary);
    primary.client().send("SHUTDOWN SAVE");
    primary.process.wait();
    primary.launch = Launch::with_module();
    primary.restart();
    assert_has_every_value_or_reports_a_broken_link(&replica, &primary);
}

#[test]
fn a_former_primary_without_the_module_cannot_resume_quietly_after_a_failover() {
    let (old, mut client) = connect(&Launch::plain());
    let new = replica_of(&old);
    client.must("SET key value");
    new.catch_up_with(&old);
    client.must("FAILOVER");
    eventually("the roles swap", || new.client().run("ROLE").items()[0] == "master");
    assert_has_every_value_or_reports_a_broken_link(&old, &new);
}

#[test]
fn loading_the_module_beside_attached_replicas_needs_the_operators_word() {
    only_if!(module_owns_deadlines());
    let ((primary, mut client), replica) = (connect(&Launch::plain()), Launch::plain().start());
    replica.follow(&primary);
    assert!(client.run(format!("MODULE LOAD {}", artifact("liblapse.so").display())).is_error());
    assert!(primary.process.log().contains("replicas-have-module"));
    assert_eq!(client.run("MODULE LIST"), Reply::Array(Vec::new()));
}

#[test]
fn writes_during_the_first_full_sync_reach_the_replica() {
    let (primary, mut client) = connect(&Launch::with_module().set("rdb-key-save-delay 20000"));
    populate(&mut client);
    let (replica, mut follower) = start();
    follower.must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    let mut number = 0;
    eventually("the sync ends", || {
        number += 1;
        client.must(format!("HSET large field:{number} 2"));
        client.must(format!("HSETEX during EX 100000 FIELDS 1 {number} 1"));
        follower.info("replication")["master_link_status"] == "up"
    });
    replica.catch_up_with(&primary);
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_replica_keeps_the_deadlines_of_a_key_that_only_seems_expired() {
    let (primary, replica, _nobody) = ahead_of_deadline(|deadline| {
        let (primary, mut client) = start();
        let replica = replica_of(&primary);
        client.seed("h");
        client.must(format!("PEXPIREAT h {deadline}"));
        replica.catch_up_with(&primary);
        let nobody = cut_off(&replica);
        client.must("PERSIST h");
        (primary, replica, nobody)
    });
    let mut reader = replica.client();
    assert_eq!(reader.deadline("h", "b"), NO_FIELD);
    assert_eq!(reader.run("HGET h b"), Reply::Nil);
    replica.follow(&primary);
    assert_eq!(full_syncs(&primary), 1);
    assert_eq!(reader.deadline("h", "b"), FAR);
}

#[test]
fn an_hset_on_a_writable_replica_clears_the_deadline() {
    let (primary, mut client) = start();
    client.seed("h");
    let replica = Launch::with_module().set("replica-read-only no").start();
    replica.follow(&primary);
    let mut writer = replica.client();
    client.must("HINCRBYFLOAT h b 0.5");
    replica.catch_up_with(&primary);
    assert_eq!(writer.deadline("h", "b"), FAR, "the primary's HINCRBYFLOAT arrives as an HSET too");
    writer.must("HSET h b 3");
    writer.must("REPLICAOF NO ONE");
    assert_eq!(writer.deadline("h", "b"), NO_TTL);
}
