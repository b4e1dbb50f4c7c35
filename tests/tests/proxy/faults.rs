//! A server that restarts, hangs, loads or turns connections away.

use std::collections::HashSet;
use std::io::Write;
use std::thread;
use std::time::Duration;

use lapse_tests::{Client, Launch, Port, Proxy, Reply, Signal, args, eventually};

use crate::rig::*;

const IMPATIENT: &str = "timeout = '2s'\n";

#[test]
fn a_frozen_server_gives_errors_and_no_late_reply_goes_astray() {
    let rig = Rig::plain(IMPATIENT);
    let (mut first, mut second) = (rig.warm_client(), rig.warm_client());
    first.must("MSET a apple b banana");
    rig.server.process.signal(Signal::STOP);
    first.send_bytes(&script("GET a; INCR n"));
    second.send("GET a");
    for reply in [first.read(), first.read(), second.read(), rig.client().run("GET a")] {
        assert_error(reply, "ERR lapse: ");
    }
    second.send("GET b");
    rig.server.process.signal(Signal::CONT);
    assert_eq!(second.read(), "banana");
    assert_eq!(first.run("GET b"), "banana");
    eventually("the write that timed out has run, once", || first.run("GET n") == "1");
}

#[test]
fn a_frozen_server_ends_blocked_and_subscribed_clients() {
    let rig = Rig::plain(IMPATIENT);
    let (mut blocked, mut subscriber) = (rig.client(), rig.client());
    subscriber.must("SUBSCRIBE news");
    blocked.send("BLPOP jobs 0");
    rig.await_blocked(1);
    rig.server.process.signal(Signal::STOP);
    assert!(blocked.try_run("PING").map_or(true, |reply| reply.is_error()));
    subscriber.assert_closed();
}

#[test]
fn a_script_that_outlasts_the_timeout_gets_an_error_and_can_be_killed() {
    let rig = Rig::start(Launch::plain().set("lua-time-limit 10"), IMPATIENT);
    let mut client = rig.client();
    assert_error(client.call(&args!["EVAL", "while true do end", 0]), "may or may not have run");
    assert_error(rig.client().run("GET k"), "BUSY");
    assert_eq!(rig.client().run("SCRIPT KILL"), "OK");
    eventually("the client is served again", || client.run("GET k") == Reply::Nil);
}

#[test]
fn clients_keep_their_identity_across_a_restart() {
    let mut rig = Rig::start(Launch::with_module().set("user app on >secret ~* +@all"), KEY_RULE);
    let mut client = rig.client();
    client.batch("HELLO 3 AUTH app secret; SELECT 4; HSET ad:1 a 1");
    rig.server.process.kill();
    eventually("the proxy names the cause", || client.run("HSET ad:1 a 1").error().contains("cannot connect"));
    rig.server.restart();
    assert_eq!(client.run("HSET ad:1 a 1"), 1);
    assert!(matches!(client.run("HGETALL ad:1"), Reply::Map(_)));
    assert_eq!(client.run("ACL WHOAMI"), "app");
    assert_ttl(rig.direct().batch("SELECT 4; PTTL ad:1")[1].int(), HOUR);
}

#[test]
fn a_client_whose_state_died_with_the_server_is_closed() {
    let mut rig = Rig::plain("");
    let states = ["WATCH k", "MULTI", "SUBSCRIBE news", "CLIENT SETNAME n", "CLIENT TRACKING ON", "MONITOR"];
    let clients = states.map(|state| {
        let mut client = rig.client();
        client.must(state);
        client
    });
    rig.server.restart();
    for mut client in clients {
        assert!(!client.last_replies().iter().any(Reply::is_error));
    }
}

#[test]
fn a_loading_server_says_so_itself() {
    let mut rig = Rig::start(Launch::with_module().set("rdbcompression no"), KEY_RULE);
    let (mut client, mut direct) = (rig.warm_client(), rig.direct());
    // A loading server attends to its clients once every 2 MiB.
    direct.pipeline((0..50).map(|number| args!["SETRANGE", number, 2 << 20, "x"]));
    direct.must("CONFIG SET key-load-delay 400000");
    direct.send("DEBUG RELOAD");
    eventually("the server is loading", || client.run("EXISTS 1").is_error());
    assert_error(client.run("HSET ad:1 a 1"), "LOADING");
    assert_error(rig.client().run("GET 1"), "LOADING");
    rig.server.restart();
    eventually("the client is served again", || client.run("HSET ad:1 a 1") == 1);
    assert_ttl(rig.key_ttl("ad:1"), HOUR);
}

#[test]
fn a_write_is_never_sent_twice_while_connections_are_cut() {
    on_both_paths(KEY_RULE, |rig| {
        let (mut killer, mut client) = (rig.direct(), rig.warm_client());
        let (mut acknowledged, mut failures, mut next) = (HashSet::new(), 0, 0);
        let cut = || {
            killer.must("CLIENT KILL TYPE normal");
            thread::sleep(Duration::from_millis(3));
        };
        amid(cut, || {
            eventually("enough writes have failed and succeeded", || {
                let fields = next..next + 50;
                next = fields.end;
                let writes: Vec<_> = fields.clone().map(|field| format!("HINCRBY ad:1 {field} 1")).collect();
                client.socket().write_all(&script(&writes.join(";"))).ok();
                for field in fields {
                    match client.try_read() {
                        Ok(Reply::Int(1)) => drop(acknowledged.insert(field.to_string())),
                        Ok(reply) => failures += usize::from(reply.error().starts_with("ERR lapse")),
                        Err(_) => {
                            (client, failures) = (rig.client(), failures + 1);
                            break;
                        }
                    }
                }
                failures >= 20 && acknowledged.len() >= 500
            });
        });
        let mut direct = rig.direct();
        assert!(direct.run("HVALS ad:1").items().iter().all(|value| *value == "1"));
        assert!(acknowledged.is_subset(&direct.run("HKEYS ad:1").texts().into_iter().collect()));
    });
}

/// Without the proxy, the connection would have ended there.
#[track_caller]
fn assert_ends_at_first_error(client: &mut Client, commands: &str, after_the_error: impl FnOnce()) {
    client.send_bytes(&script(&format!("{commands}; QUIT")));
    assert!(client.try_read().map_or(true, |reply| reply.is_error()));
    after_the_error();
    client.assert_closed();
}

#[test]
fn a_failed_select_does_not_let_the_pipeline_write_to_the_wrong_db() {
    let rig = Rig::plain(IMPATIENT);
    let mut client = rig.warm_client();
    client.must("SET precious 1");
    rig.server.process.signal(Signal::STOP);
    assert_ends_at_first_error(&mut client, "SELECT 1; DEL precious", || rig.server.process.signal(Signal::CONT));
    assert_eq!(rig.direct().run("EXISTS precious"), 1);
}

#[test]
fn a_failed_multi_or_watch_does_not_let_the_pipeline_run_unguarded() {
    let rig = Rig::plain("");
    let mut direct = rig.direct();
    let clients =
        ["MULTI; INCR n; DISCARD", "WATCH n; MULTI; INCR n; EXEC"].map(|commands| (commands, rig.warm_client()));
    direct.must("CONFIG SET maxclients 1");
    for (commands, mut client) in clients {
        assert_ends_at_first_error(&mut client, commands, || ());
    }
    assert_eq!(direct.run("EXISTS n"), 0);
}

#[test]
fn the_servers_idle_timeout_does_not_reach_a_client_that_shares() {
    let rig = Rig::start(Launch::plain().set("timeout 1"), "");
    let mut client = rig.warm_client();
    eventually("the server has closed the idle connections", || rig.proxy.metric("lapse_upstream_connections") <= 1.0);
    rig.direct().assert_closed();
    eventually("the client is served", || client.run("PING") == "PONG");
}

#[test]
fn the_proxy_does_not_start_without_its_server() {
    let port = Port::reserve();
    let log = Proxy::try_start(&format!("redis://127.0.0.1:{port}"), "").err().unwrap();
    assert_contains(&log, &format!("cannot connect to 127.0.0.1:{port}"));
}
