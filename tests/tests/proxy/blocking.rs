//! Blocking commands, WATCH and WAIT.

use std::thread;

use lapse_tests::{Flavor, Launch, Reply, Server, Signal, eventually};

use crate::rig::*;

#[test]
fn a_blocked_client_holds_up_nobody_else() {
    let rig = Rig::plain("");
    let (mut waiter, mut reader, mut producer) = (rig.client(), rig.client(), rig.client());
    waiter.send_bytes(&script("ECHO before; BLPOP jobs 0; ECHO after"));
    reader.send("XREAD BLOCK 0 STREAMS events $");
    assert_eq!(waiter.read(), "before");
    rig.await_blocked(2);
    producer.batch("RPUSH jobs first; XADD events 1-1 a b");
    assert_eq!(waiter.read().texts(), ["jobs", "first"]);
    assert_eq!(waiter.read(), "after");
    assert_eq!(reader.read().items()[0].items()[0], "events");
}

#[test]
fn blocking_may_outlast_the_timeout() {
    let rig = Rig::plain("timeout = '2s'");
    assert_eq!(rig.client().run("BLPOP jobs 3"), Reply::Nil);
}

#[test]
fn a_client_that_leaves_while_blocked_takes_nothing() {
    let rig = Rig::plain("");
    let mut waiter = rig.client();
    waiter.send("BLPOP jobs 0");
    rig.await_blocked(1);
    drop(waiter);
    rig.await_blocked(0);
    assert_eq!(rig.client().batch("RPUSH jobs precious; LLEN jobs")[1], 1);
}

#[test]
fn a_blocked_client_can_be_unblocked_by_its_id() {
    let rig = Rig::plain("");
    let mut waiter = rig.client();
    let id = waiter.run("CLIENT ID").int();
    waiter.send("BLPOP jobs 0");
    rig.await_blocked(1);
    assert_eq!(rig.client().run(format!("CLIENT UNBLOCK {id} ERROR")), 1);
    assert_error(waiter.read(), "UNBLOCKED");
}

#[test]
fn watch_makes_racing_increments_exact() {
    on_both_paths(KEY_RULE, |rig| {
        rig.client().must("HSET ad:1 n 0");
        thread::scope(|scope| {
            for send in WHOLE_AND_STEPWISE.repeat(2) {
                let (mut client, mut done) = (rig.client(), 0);
                scope.spawn(move || {
                    while done < 25 {
                        let seen: i64 = send(&mut client, "WATCH ad:1; HGET ad:1 n")[1].text().parse().unwrap();
                        let replies = send(&mut client, &format!("MULTI; HSET ad:1 n {}; EXEC", seen + 1));
                        done += usize::from(replies[2] != Reply::Nil);
                    }
                });
            }
        });
        assert_eq!(rig.direct().run("HGET ad:1 n"), "100");
    });
}

fn replicated() -> (Rig, Server) {
    let (rig, replica) = (Rig::plain(""), Launch::plain().start());
    replica.follow(&rig.server);
    let mut direct = rig.direct();
    eventually("the replica acknowledges", || direct.batch("INCR warm; WAIT 1 100")[1] == 1);
    (rig, replica)
}

#[test]
fn wait_covers_the_clients_own_writes() {
    let (rig, replica) = replicated();
    replica.process.signal(Signal::STOP);
    let mut writer = rig.client();
    assert_eq!(writer.stepwise("SET a 1; WAIT 1 100")[1], 0);
    assert_eq!(writer.batch("SET a 2; WAIT 1 100")[1], 0);
    writer.send("WAIT 1 0");
    assert_eq!(rig.client().run("GET a"), "2");
    replica.process.signal(Signal::CONT);
    assert_eq!(writer.read(), 1);
}

#[test]
fn wait_on_a_fresh_connection_has_nothing_to_wait_for() {
    let (rig, replica) = replicated();
    replica.process.signal(Signal::STOP);
    rig.client().must("SET a 1");
    eventually("WAIT answers 1", || rig.client().run("WAIT 1 100") == 1);
}

#[test]
fn wait_still_covers_a_write_after_the_client_changed_connections() {
    let (rig, replica) = replicated();
    replica.process.signal(Signal::STOP);
    let answers = [
        "SELECT 1; DEL nothing",
        "WAIT 1 1; DEL nothing",
        "BLPOP nothing 0.002",
        "CLIENT SETNAME n; DEL nothing",
        "WATCH a; MULTI; GET a; EXEC",
        "RESET",
    ]
    .map(|between| (between, rig.client().stepwise(&format!("INCR a; {between}; WAIT 1 50")).pop().unwrap()));
    assert!(answers.iter().all(|(_, answer)| *answer == 0), "{answers:?}");
}

#[test]
fn waitaof_covers_the_clients_own_writes() {
    if Flavor::under_test() >= Flavor::Redis72 {
        let rig = Rig::start(Launch::plain().set("appendonly yes").set("appendfsync no"), "");
        let mut writer = rig.client();
        assert_eq!(writer.batch("SET a 1; WAITAOF 1 0 100")[1].ints(), [0, 0]);
        rig.direct().must("CONFIG SET appendfsync always");
        assert_eq!(writer.batch("SET a 2; WAITAOF 1 0 0")[1].ints(), [1, 0]);
    }
}

#[test]
fn wait_needs_the_right_of_the_present_user() {
    let rig = Rig::start(Launch::plain(), "");
    rig.direct().must("ACL SETUSER reader on >secret ~* +get");
    assert!(rig.client().batch("SET a 1; AUTH reader secret; WAIT 0 0")[2].error().starts_with("NOPERM"));
}
