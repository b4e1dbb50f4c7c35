//! Other clients act between a sweep's look at a key and its change.

use std::sync::mpsc;

use lapse_tests::{Flavor, Launch, Signal, unix_ms};

use crate::support::{APPLY, Desk, FAR, KEEP_RULE, RULES, ads, assert_same, field_deadline, filling, snapshot};
use crate::tap;

#[test]
fn a_write_between_the_save_and_the_unlink_is_not_lost() {
    let server = Launch::plain().start();
    server.client().pipeline(ads(3));
    let url = tap::once_before("UNLINK", &server, &["HSET xxx:1:20220315 a new c late", "HDEL xxx:1:20220315 b"]);
    let desk = Desk::new(&url, KEEP_RULE);
    desk.run(APPLY).success();
    assert_eq!(server.client().must("DBSIZE"), 6);
    desk.run("undo undo").success();
    assert_eq!(server.client().must("HGETALL xxx:1:20220315").texts(), ["a", "new", "c", "late"]);
}

#[test]
fn nor_is_it_on_a_server_that_is_out_of_memory() {
    let server = Launch::plain().set("maxmemory 1").start();
    // From 7.4 on, a full server still queues an UNLINK.
    let last_step = if server.launch.flavor < Flavor::Redis74 { "DUMP" } else { "UNLINK" };
    let room = "CONFIG SET maxmemory 0";
    for line in [room, "HSET xxx:1:20220315 a old b old", "CONFIG SET maxmemory 1"] {
        server.client().must(line);
    }
    let desk = Desk::new(&tap::once_before(last_step, &server, &[room, "HSET xxx:1:20220315 a new"]), KEEP_RULE);
    desk.run(APPLY).success();
    assert_eq!(server.client().must("DBSIZE"), 0);
    desk.run("undo undo").success();
    assert_eq!(server.client().must("HMGET xxx:1:20220315 a b").texts(), ["new", "old"]);
}

#[test]
fn a_key_that_is_always_being_written_is_kept_and_named() {
    let server = Launch::plain().start();
    server.client().pipeline(ads(3));
    let url = tap::before("UNLINK", &server, |client| drop(client.must("HINCRBY xxx:1:20220315 a 1")));
    let desk = Desk::new(&url, KEEP_RULE);
    let outcome = desk.run(APPLY);
    assert!(!outcome.succeeded && outcome.stdout.contains("xxx:1:20220315: it kept changing"), "{outcome:?}");
    assert_eq!(server.client().must("KEYS *:20220315").texts(), ["xxx:1:20220315"]);

    server.client().must("DEL xxx:1:20220315");
    assert_eq!(desk.json("undo undo")["restored"]["keys"], 2);
}

#[test]
fn a_key_that_gains_a_ttl_or_another_type_meanwhile_keeps_it() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    for (word, key) in [("WATCH", "xxx:<n>:20220315"), ("PEXPIREAT", "cap:<n>")] {
        let [timed, retyped] = ["1", "2"].map(|n| key.replace("<n>", n));
        client.pipeline(filling(&timed, 1).chain(filling(&retyped, 1)));
        let url = tap::once_before(word, &server, &[&format!("PEXPIREAT {timed} {FAR}"), &format!("SET {retyped} x")]);
        Desk::new(&url, RULES).run(APPLY).success();
        assert!((unix_ms() + client.must(format!("PTTL {timed}")).int()).abs_diff(FAR) < 5000, "{word}");
        assert_eq!(client.must(format!("PTTL {retyped}")), -1, "{word}");
    }
    client.must("HSET xxx:1 a 1");
    let url = tap::once_before("HPEXPIREAT", &server, &[&format!("HPEXPIREAT xxx:1 {FAR} FIELDS 1 a")]);
    let desk = Desk::new(&url, RULES);
    desk.run(APPLY).success();
    desk.run("undo undo").success();
    assert_eq!(field_deadline(&mut client, "xxx:1", "a"), FAR);
}

#[test]
fn an_unlink_refused_midway_is_a_failure_that_names_its_cause() {
    let (server, new_primary) = (Launch::plain().start(), Launch::plain().set("requirepass closed").start());
    server.client().pipeline(ads(3));
    let url = tap::once_before("UNLINK", &server, &[&format!("REPLICAOF 127.0.0.1 {}", new_primary.port())]);
    assert!(Desk::new(&url, KEEP_RULE).run(APPLY).failure().contains("refused UNLINK: READONLY"));
}

#[test]
fn a_sweep_killed_at_any_step_can_be_undone_or_run_again() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(ads(150).chain(filling("xxx:1", 20_000)).chain(filling("xxx:1:20220315", 20_000)));
    client.must(format!("HPEXPIREAT xxx:1:20220315 {FAR} FIELDS 2 f1 f19999"));
    let before = snapshot([&server]);
    for (word, nth, runs_again) in
        [("HSCAN", 12, false), ("EXEC", 2, false), ("HPEXPIREAT", 4, false), ("MULTI", 2, true)]
    {
        let ((reached, has_reached), (killed, was_killed), mut seen) = (mpsc::channel(), mpsc::channel::<()>(), 0);
        let url = tap::before(word, &server, move |_| {
            seen += 1;
            if seen == nth {
                reached.send(()).unwrap();
                was_killed.recv().unwrap_err();
            }
        });
        let desk = Desk::new(&url, RULES);
        let mut sweep = desk.spawn(APPLY);
        has_reached.recv_timeout(std::time::Duration::from_secs(60)).unwrap();
        assert!(desk.run("undo undo").failure().contains("still using it"));
        sweep.signal(Signal::KILL);
        sweep.wait();
        drop(killed);
        lapse_tests::eventually("the relay is drained", || client.info_number("clients", "connected_clients") == 1);
        if runs_again {
            desk.run(APPLY).success();
            assert_eq!(client.must("DBSIZE"), 300);
        }
        assert_eq!(desk.json("undo undo")["sweep_finished"], runs_again);
        assert_same(&snapshot([&server]), &before);
    }
}

#[test]
fn persist_saves_the_ttl_that_it_removes_and_spares_another_type() {
    let server = Launch::plain().start();
    let mut client = server.client();
    for key in ["cap:extended", "cap:retyped"] {
        client.must(format!("HSET {key} a 1"));
        client.must(format!("EXPIRE {key} 1000"));
    }
    let meanwhile = [&format!("PEXPIREAT cap:extended {FAR}"), "SET cap:retyped x EX 1000"];
    let desk = Desk::new(&tap::once_before("PERSIST", &server, &meanwhile), "");
    desk.run(&format!("{APPLY} --persist cap:*")).success();
    assert!(client.must("TTL cap:extended") == -1 && client.must("TTL cap:retyped").int() > 0);
    desk.run("undo undo").success();
    assert!((unix_ms() + client.must("PTTL cap:extended").int()).abs_diff(FAR) < 5000);
}

#[test]
fn undo_leaves_a_ttl_that_a_key_gains_while_it_is_restored() {
    let server = Launch::of(Flavor::under_test().max(Flavor::Redis70)).start();
    let mut client = server.client();
    client.must("HSET xxx:1 a 1");
    client.must("EXPIRE xxx:1 1000");
    let url = tap::once_before("PEXPIREAT", &server, &["HSET xxx:1 b newer", &format!("PEXPIREAT xxx:1 {FAR}")]);
    let desk = Desk::new(&url, "[offline]\nunlink = ['xxx:<ad>']");
    desk.write("ids", "1");
    desk.run(&format!("{APPLY} --offline-ids ids")).success();
    desk.run("undo undo").success();
    assert_eq!([client.must("HLEN xxx:1").int(), client.must("PEXPIRETIME xxx:1").int()], [2, FAR]);
}
