//! One client's state, failure or slowness never reaches another.

use std::net::Shutdown;
use std::thread;

use lapse_tests::{Client, Launch, Reply, args, eventually};

use crate::rig::*;

#[test]
fn a_scripts_error_reaches_only_its_client() {
    let rig = Rig::plain("");
    let (mut failing, mut reader) = (rig.client(), rig.client());
    reader.must("SET k mine");
    amid(
        || assert_error(failing.run("EVAL return{err='x'} 0"), "x"),
        || (0..1000).for_each(|_| assert_eq!(reader.run("GET k"), "mine")),
    );
}

#[test]
fn a_crowd_of_clients_each_get_their_own_replies() {
    for launch in paths(KEY_RULE) {
        let server = launch.start();
        let proxy = lapse_tests::Proxy::start(&server.url(), &format!("threads = 3\n{KEY_RULE}"));
        thread::scope(|scope| {
            for name in 0..12 {
                let mut client = proxy.client();
                scope.spawn(move || count_in_every_way(&mut client, name));
            }
        });
    }
}

fn count_in_every_way(client: &mut Client, name: u64) {
    let mut random = fastrand::Rng::with_seed(name);
    client.batch(&format!("HELLO {}; SELECT {}", 2 + name % 2, name % 3));
    let step = format!("HINCRBY ad:{name} n 1");
    for count in 1..=80 {
        let (before, after) = [
            ("PING", "PING"),
            ("MULTI", "EXEC"),
            ("WATCH other", "UNWATCH"),
            ("KEYS none", "WAIT 0 0"),
            ("GET", "EVAL return{err='x'} 0"),
        ][random.usize(..5)];
        let send = WHOLE_AND_STEPWISE[random.usize(..2)];
        let replies = send(client, &format!("{before}; {step}; {after}; ECHO {name}-{count}"));
        assert_eq!(if before == "MULTI" { &replies[2].items()[0] } else { &replies[1] }, &count);
        assert_eq!(replies[3].text(), format!("{name}-{count}"));
    }
}

#[test]
fn what_a_departed_client_left_unfinished_is_forgotten() {
    let rig = Rig::plain("");
    let mut heir = rig.warm_client();
    for unfinished in [
        "MULTI; SET leaked 1",
        "WATCH k",
        "SELECT 1; WATCH k; UNWATCH",
        "HELLO 3; KEYS none",
        "SUBSCRIBE k",
        "CLIENT SETNAME gone",
        "CLIENT TRACKING ON",
        "MONITOR",
        "MULTI; SELECT 1; EXEC",
    ] {
        rig.client().stepwise(unfinished);
        eventually("the client is gone", || rig.proxy.metric("lapse_clients ") == 1.0);
        rig.direct().must("SET k here");
        let exec = heir.stepwise("MULTI; GET k; GET leaked; CLIENT GETNAME; EXEC").remove(4);
        assert_eq!(heir.last_frame(), b"*3\r\n$4\r\nhere\r\n$-1\r\n$-1\r\n", "after {unfinished}: {exec:?}");
    }
}

#[test]
fn half_a_request_holds_up_nobody() {
    let rig = Rig::plain("");
    let (mut slow, mut other) = (rig.warm_client(), rig.warm_client());
    slow.send_bytes(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100\r\nabc");
    assert_eq!(other.run("ECHO mine"), "mine");
    drop(slow);
    assert_eq!(other.batch("ECHO mine; EXISTS k")[1], 0);
}

#[test]
fn the_replies_of_a_client_that_left_go_to_nobody() {
    let rig = Rig::plain("");
    let (mut reader, abandoned) = (rig.client(), script(&["ECHO abandoned"; 300].join(";")));
    for _ in 0..100 {
        rig.client().send_bytes(&abandoned);
        assert_eq!(reader.run("ECHO mine"), "mine");
    }
}

#[test]
fn a_request_that_the_server_hangs_up_on_costs_only_its_client() {
    let rig = Rig::plain("");
    rig.direct().must("CONFIG SET proto-max-bulk-len 1mb");
    let mut bystander = rig.client();
    amid(
        || assert_eq!(bystander.batch("ECHO mine; KEYS none")[1], Reply::Array(vec![])),
        || {
            for _ in 0..30 {
                let mut culprit = rig.client();
                let outcome = culprit.try_call(&args!["SET", "k", vec![b'x'; (1 << 20) + 1]]);
                assert!(outcome.as_ref().map_or(true, Reply::is_error), "{outcome:?}");
                culprit.assert_closed();
            }
        },
    );
}

#[test]
fn a_blocked_client_that_a_demotion_dismisses_takes_its_connection_along() {
    let (rig, primary) = (Rig::plain(""), Launch::plain().start());
    let mut blocked = rig.client();
    blocked.send("BLPOP jobs 0");
    rig.await_blocked(1);
    rig.server.follow(&primary);
    assert_error(blocked.read(), "UNBLOCKED");
    blocked.assert_closed();
    assert_eq!(rig.client().run("CLIENT GETNAME"), Reply::Nil);
}

#[test]
fn a_scripts_error_is_not_taken_for_a_hangup() {
    let rig = Rig::plain("");
    let mut client = rig.client();
    client.must("CLIENT SETNAME own-connection");
    for error in ["DENIED over quota", "ERR Protocol error: bad payload"] {
        let large = format!("return redis.error_reply('{error}') --{}", "x".repeat(1 << 20));
        assert_error(client.call(&args!["EVAL", large, 0]), error);
    }
    assert_eq!(client.run("CLIENT GETNAME"), "own-connection");
}

#[test]
fn tracking_redirected_to_the_proxys_connections_reaches_no_other_client() {
    let rig = Rig::plain("");
    let mut victim = rig.client();
    victim.batch("HELLO 3; PING; KEYS none");
    let list = rig.direct().run("CLIENT LIST").text();
    let _trackers: Vec<_> = (list.lines().filter_map(|line| line.strip_prefix("id=")?.split(' ').next()))
        .map(|id| {
            let mut tracker = rig.client();
            tracker.run(format!("CLIENT TRACKING ON REDIRECT {id} BCAST"));
            tracker
        })
        .collect();
    for round in 0..50 {
        let replies = victim.stepwise(&format!("SET k {round}; GET k; KEYS k"));
        assert!(replies[0] == "OK" && replies[1] == &*round.to_string(), "{replies:?}");
        assert_eq!(replies[2].texts(), ["k"]);
    }
}

#[test]
fn a_departed_subscribers_messages_reach_no_other_client() {
    let rig = Rig::plain("");
    let (mut publisher, mut heir) = (rig.direct(), rig.client());
    amid(
        || drop(publisher.pipeline((0..20).map(|_| args!["PUBLISH", "private", "secret"]))),
        || {
            for _ in 0..300 {
                let mut subscriber = rig.client();
                subscriber.send_bytes(&script("SUBSCRIBE private; UNSUBSCRIBE"));
                subscriber.socket().shutdown(Shutdown::Write).unwrap();
                subscriber.last_replies();
                assert_eq!(heir.run("KEYS none"), Reply::Array(vec![]));
            }
        },
    );
}

#[test]
fn a_client_that_pops_and_leaves_closes_no_other_client() {
    let rig = Rig::plain("");
    let mut other = rig.client();
    amid(
        || assert_eq!(other.run("KEYS none"), Reply::Array(vec![])),
        || {
            for _ in 0..300 {
                let mut consumer = rig.client();
                consumer.send_bytes(&script("RPUSH jobs 1; BLPOP jobs 0"));
                consumer.socket().shutdown(Shutdown::Write).unwrap();
                consumer.last_replies();
            }
        },
    );
}

#[test]
fn the_upstream_connection_count_stays_flat() {
    const ROUNDS: i64 = 100;
    let rig = Rig::with_module(KEY_RULE);
    let mut direct = rig.direct();
    for visit in [
        "MULTI; HSET ad:1 a 1; EXEC",
        "WATCH k; MULTI; DISCARD",
        "SUBSCRIBE news; UNSUBSCRIBE",
        "RPUSH jobs 1; BLPOP jobs 0",
        "HELLO 3; SELECT 1; CLIENT SETINFO LIB-NAME mine; GET k",
    ] {
        let before = direct.info_number("stats", "total_connections_received");
        (0..ROUNDS).for_each(|_| drop(rig.client().stepwise(visit)));
        let opened = direct.info_number("stats", "total_connections_received") - before;
        assert!(opened < ROUNDS / 10, "{visit} opened {opened} connections");
    }
    for visit in ["SUBSCRIBE news", "MULTI", "CLIENT SETNAME n", "INCR k; WAIT 0 0"] {
        (0..ROUNDS).for_each(|_| drop(rig.client().stepwise(visit)));
    }
    eventually("departed clients' connections are closed", || direct.info_number("clients", "connected_clients") < 30);
}

#[test]
fn a_reader_waits_behind_a_paused_write_on_its_shared_connection() {
    let rig = Rig::plain("");
    let (mut writer, mut reader, mut named) = (rig.warm_client(), rig.warm_client(), rig.client());
    named.must("CLIENT SETNAME apart");
    rig.client().must("CLIENT PAUSE 60000 WRITE");
    writer.send("SET k written");
    rig.await_blocked(1);
    reader.send("GET k");
    assert_eq!(named.run("GET k"), Reply::Nil);
    rig.client().must("CLIENT UNPAUSE");
    assert_eq!(reader.read(), "written");
}
