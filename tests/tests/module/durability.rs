//! Deadlines are the same after a restart, whatever the server comes back from.

use lapse_tests::{Client, Launch, Server, eventually};

use crate::support::*;

fn start_with_aof() -> (Server, Client) {
    connect(&with_aof(Launch::with_module()))
}

/// `kill -9`, and a start on what is on disk.
#[track_caller]
fn assert_survives_a_crash(server: &mut Server) {
    let before = Snapshot::of(server);
    assert!(before.deadline_count() > 0);
    server.restart();
    before.assert_held_by(server);
}

fn change_some_deadlines(client: &mut Client) {
    client.transaction(&["HSET large field:1 2", "HDEL large field:2", "HINCRBYFLOAT large field:3 0.5"]);
    client.transaction(&["RENAME whole renamed", "COPY h copied DB 4", "SWAPDB 9 8"]);
    client.must("HEXPIRE large 100000 FIELDS 1 field:4");
}

#[test]
fn an_rdb_from_save_bgsave_or_shutdown() {
    for save in ["SAVE", "BGSAVE", "SHUTDOWN SAVE"] {
        let (mut server, mut client) = start();
        populate(&mut client);
        let before = Snapshot::of(&server);
        if client.try_run(save).is_ok() {
            eventually("the save ends", || client.info_number("persistence", "rdb_changes_since_last_save") == 0);
        } else {
            server.process.wait();
        }
        server.restart();
        before.assert_held_by(&server);
    }
}

#[test]
fn a_background_save_holds_the_deadlines_of_the_moment_it_began() {
    let (mut server, mut client) = connect(&Launch::with_module().set("rdb-key-save-delay 5000"));
    populate(&mut client);
    let before = Snapshot::of(&server);
    client.must("BGSAVE");
    change_some_deadlines(&mut client);
    eventually("the save ends", || client.info_number("persistence", "rdb_bgsave_in_progress") == 0);
    server.restart();
    before.assert_held_by(&server);
}

#[test]
fn an_aof_before_during_and_after_a_rewrite() {
    let (mut server, mut client) = start_with_aof();
    populate(&mut client);
    assert_survives_a_crash(&mut server);

    server.client().rewrite_aof();
    assert_survives_a_crash(&mut server);

    let mut client = server.client();
    client.must("CONFIG SET rdb-key-save-delay 5000");
    client.must("BGREWRITEAOF");
    change_some_deadlines(&mut client);
    await_rewrite(&mut client);
    client.must("HSET large field:5 2");
    assert_survives_a_crash(&mut server);
}

#[test]
fn an_aof_without_the_rdb_preamble_is_never_written() {
    let (mut server, mut client) = connect(&with_aof(Launch::with_module()).set("aof-use-rdb-preamble no"));
    assert_eq!(server.process.log().contains("aof-use-rdb-preamble"), module_owns_deadlines());
    populate(&mut client);
    client.rewrite_aof();
    assert_survives_a_crash(&mut server);

    let mut client = server.client();
    for line in [
        "CONFIG SET aof-use-rdb-preamble no",
        "config set AOF-USE-RDB-PREAMBLE NO",
        "CONFIG SET hz 10 aof-use-rdb-preamble no",
    ] {
        assert_eq!(client.run(line).is_error(), module_owns_deadlines(), "{line}");
    }
    client.rewrite_aof();
    assert_survives_a_crash(&mut server);
}

#[test]
fn fields_that_fell_due_during_downtime_expire_after_it() {
    let (mut server, mut client) = start();
    client.seed("h");
    ahead_of_deadline(|deadline| {
        server.restart();
        let mut client = server.client();
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        client.must(format!("HSETEX whole PXAT {deadline} FIELDS 1 a 1"));
        client.must("SAVE");
        server.process.kill();
    });
    server.restart();
    let mut client = server.client();
    eventually("the timer catches up", || client.run("DBSIZE") == 1);
    assert_eq!(client.run("HGETALL h").texts(), ["b", "2"]);
}

/// A replay must not expire anything on the way: later commands saw these fields alive.
fn check_replay_after_downtime(deadlines_are_in_the_preamble: bool) {
    let mut server = ahead_of_deadline(|deadline| {
        let (mut server, mut client) = start_with_aof();
        let fields = "persisted 1 extended 1 overwritten 1 counted 1 floated 1 kept 1 guarded 1";
        client.must(format!("HSETEX h PXAT {deadline} FIELDS 7 {fields}"));
        client.must(format!("HSETEX alone PXAT {deadline} FIELDS 1 a 1"));
        if deadlines_are_in_the_preamble {
            client.rewrite_aof();
        }
        for line in
            ["HINCRBY h persisted 1", "HPERSIST h FIELDS 1 persisted", "HSET h overwritten 2", "HINCRBY h counted 1"]
        {
            client.must(line);
        }
        for line in ["HINCRBYFLOAT h floated 1", "HSETEX h KEEPTTL FIELDS 1 kept 2", "HSETEX h FXX FIELDS 1 guarded 2"]
        {
            client.must(line);
        }
        client.must(format!("HPEXPIREAT h {FAR} GT FIELDS 1 extended"));
        for line in ["RENAME alone renamed", "HPERSIST renamed FIELDS 1 a"] {
            client.run(line);
        }
        server.process.kill();
        server
    });
    server.restart();
    let mut client = server.client();
    let fields = "persisted extended overwritten guarded counted floated kept";
    let deadlines = client.run(format!("HPEXPIRETIME h FIELDS 7 {fields}")).ints();
    assert_eq!(deadlines, [NO_TTL, FAR, NO_TTL, NO_TTL, NO_FIELD, NO_FIELD, NO_FIELD]);
    assert_eq!(client.run("HMGET h persisted extended overwritten guarded").texts(), ["2", "1", "2", "2"]);
    assert_eq!(client.run("HGET renamed a"), "1");
}

#[test]
fn an_aof_replays_as_it_happened_though_deadlines_have_passed() {
    only_if!(module_owns_deadlines());
    check_replay_after_downtime(false);
}

#[test]
fn an_aof_tail_rescues_fields_whose_deadline_in_the_preamble_has_passed() {
    only_if!(module_owns_deadlines());
    check_replay_after_downtime(true);
}

#[test]
fn an_expiry_is_logged_so_that_a_later_write_starts_afresh_in_the_replay_too() {
    let (mut server, mut client) = start_with_aof();
    client.seed("h");
    client.must("HSETEX whole PX 5 FIELDS 1 a 7");
    client.make_due("h", "a");
    eventually("the timer removes a hash", || client.run("DBSIZE") == 1);
    client.transaction(&["HINCRBY h a 5", "HINCRBY whole a 5"]);
    assert_survives_a_crash(&mut server);
    assert_eq!(server.client().transaction(&["HGET h a", "HGET whole a"]).texts(), ["5", "5"]);
}

/// A crash can cut the AOF anywhere. A new value must never be left with the deadline of the old one.
#[test]
fn no_prefix_of_the_aof_gives_a_new_value_the_old_deadline() {
    let (mut server, mut client) = start_with_aof();
    client.seed("h");
    let aof = ["appendonly.aof", "appendonlydir/appendonly.aof.1.incr.aof"].map(|name| server.folder().join(name));
    let aof = aof.iter().find(|path| path.exists()).unwrap();
    let seeded = std::fs::read(aof).unwrap().len();
    client.must("HSET h b 3");
    client.seed("g");
    client.transaction(&["HSET g b 3"]);
    let whole = std::fs::read(aof).unwrap();
    for end in (seeded..whole.len()).filter(|&at| whole[at] == b'*') {
        server.process.kill();
        std::fs::write(aof, &whole[..end]).unwrap();
        server.restart();
        let mut client = server.client();
        for key in ["h", "g"] {
            assert!(
                client.run(format!("HGET {key} b")) != "3" || client.deadline(key, "b") == NO_TTL,
                "{key}, cut at {end}"
            );
        }
    }
}

#[test]
fn writes_during_the_first_rewrite_of_an_aof_that_was_just_turned_on() {
    let (mut server, mut client) =
        connect(&Launch::with_module().set("appendfsync no").set("rdb-key-save-delay 20000"));
    populate(&mut client);
    client.must("CONFIG SET appendonly yes");
    change_some_deadlines(&mut client);
    client.must("LAPSE.HSET new field:100000000 a 1");
    await_rewrite(&mut client);
    server.launch.settings.push("appendonly yes".into());
    assert_survives_a_crash(&mut server);
}

#[test]
fn the_aof_of_a_replica() {
    let (primary, mut client) = start();
    populate(&mut client);
    let mut replica = with_aof(Launch::with_module()).set("rdb-key-save-delay 10000").start();
    replica.follow(&primary);
    change_some_deadlines(&mut client);
    replica.catch_up_with(&primary);
    await_rewrite(&mut replica.client());
    client.transaction(&["HSET large field:5 2", "HINCRBYFLOAT large field:6 0.5", "COPY h second"]);
    replica.catch_up_with(&primary);
    replica.restart();
    Snapshot::of(&primary).assert_held_by(&replica);
}

#[test]
fn a_changed_deadline_counts_towards_the_next_automatic_save() {
    let (_server, mut client) = start();
    client.seed("h");
    for line in
        ["HEXPIRE h 100 FIELDS 1 a", "HPERSIST h FIELDS 1 a", "HGETDEL h FIELDS 1 a", "LAPSE.HSET h key:100000 a 1"]
    {
        client.must("SAVE");
        client.must(line);
        assert!(client.info_number("persistence", "rdb_changes_since_last_save") > 0, "{line}");
    }
}
