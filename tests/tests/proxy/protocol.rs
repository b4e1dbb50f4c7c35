//! The wire protocol, and the commands that concern the connection itself.

use std::net::Shutdown;

use bstr::BString;
use lapse_tests::{Flavor, Launch, Reply, args, eventually};

use crate::rig::*;

#[track_caller]
fn assert_same_as_direct(rig: &Rig, requests: &[u8]) {
    let [direct, proxied] = [rig.direct(), rig.client()].map(|mut client| {
        client.send_bytes(requests);
        BString::from(transcript(&client))
    });
    assert_eq!(proxied, direct, "{:?}", BString::from(&requests[..requests.len().min(80)]));
}

#[test]
fn inline_commands_and_quit() {
    let rig = Rig::plain("");
    for requests in [
        "PING\r\nQUIT\r\n",
        "ping\nquit\nping\n",
        "\r\n\n  \r\n*0\r\n*-1\r\nQUIT now\r\n",
        "ECHO 'it\\'s'\r\nECHO \"\\x41\\n\"\r\nECHO a\"b c\"\r\n\tECHO\t''\r\nQUIT\r\n",
        "MULTI\r\nPING\r\nQUIT\r\nEXEC\r\n",
        "SUBSCRIBE news\r\nPING\r\nGET k\r\nQUIT\r\n",
    ] {
        assert_same_as_direct(&rig, requests.as_bytes());
    }
}

#[test]
fn protocol_errors_come_after_earlier_replies_and_close_the_connection() {
    let rig = Rig::plain("");
    let mut bystander = rig.warm_client();
    let too_long = "1".repeat(64 * 1024 + 1);
    for fault in [
        "*x\r\n",
        "*01\r\n",
        "*99999999999\r\n",
        "*1\r\n+PING\r\n",
        "*1\r\n$-1\r\n",
        "*1\r\n$536870913\r\n",
        "*2\r\n$3\r\nGET\r\n$ 1\r\n",
        "ECHO \"open\r\n",
        &too_long,
        &format!("*{too_long}"),
    ] {
        assert_same_as_direct(&rig, format!("ECHO before\r\n{fault}").as_bytes());
        assert_eq!(bystander.run("ECHO mine"), "mine");
    }
}

#[test]
fn what_only_some_servers_tolerate_is_a_protocol_error() {
    let rig = Rig::plain("");
    for request in ["*1\r\n$4\r\nPINGxx", "ECHO 'a'b\r\n", &format!("*1\r\n${}", "1".repeat(64 * 1024))] {
        let mut client = rig.client();
        client.send_bytes(request.as_bytes());
        assert_error(client.last_replies().remove(0), "Protocol error");
    }
}

#[test]
fn a_web_page_cannot_post_commands() {
    let rig = Rig::plain("");
    let mut browser = rig.client();
    browser.send_bytes(b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET planted 1\r\n");
    browser.assert_closed();
    assert_eq!(rig.direct().run("EXISTS planted"), 0);
}

#[test]
fn every_reply_type_passes_as_the_server_spelled_it() {
    let rig = Rig::plain("");
    for kind in "string integer double bignum null array set map attrib push verbatim true false".split(' ') {
        // A push in RESP2 crashes 6.2.
        for version in if kind == "push" { 3..=3 } else { 2..=3 } {
            let requests = format!("CLIENT REPLY SKIP; HELLO {version}; DEBUG PROTOCOL {kind}; ECHO after; QUIT");
            assert_same_as_direct(&rig, &script(&requests));
        }
    }
}

#[test]
fn requests_may_arrive_a_byte_at_a_time() {
    on_both_paths(KEY_RULE, |rig| {
        let mut client = rig.client();
        for byte in script("MULTI; HSET ad:1 a 1; EXEC; HSET ad:2 a 1; QUIT") {
            client.send_bytes(&[byte]);
            rig.direct().must("PING");
        }
        assert_eq!(transcript(&client), b"+OK\r\n+QUEUED\r\n*1\r\n:1\r\n:1\r\n+OK\r\n");
        assert_ttl(rig.key_ttl("ad:1").min(rig.key_ttl("ad:2")), HOUR);
    });
}

#[test]
fn a_current_clients_greeting_works_in_one_write() {
    let rig = Rig::plain("");
    let mut direct = rig.direct();
    direct.must("CONFIG SET requirepass pw");
    let mut client = rig.client();
    let replies =
        client.batch("HELLO 3 AUTH default pw; SELECT 2; CLIENT SETINFO LIB-NAME mine; HSET h a 1; HGETALL h");
    assert!(matches!((&replies[0], &replies[4]), (Reply::Map(_), Reply::Map(_))), "{replies:?}");
    assert_eq!(direct.batch("SELECT 2; HLEN h")[1], 1);
    if Flavor::under_test() >= Flavor::Redis72 {
        assert_contains(&client.run("CLIENT INFO").text(), "lib-name=mine");
    }
}

#[test]
fn a_client_that_stops_writing_still_gets_its_replies() {
    on_both_paths(KEY_RULE, |rig| {
        let mut client = rig.client();
        client.send_bytes(&script("SELECT 1; SELECT 0; HSET ad:1 a 1; KEYS *; CLIENT SETNAME n; HLEN ad:1"));
        client.socket().shutdown(Shutdown::Write).unwrap();
        assert_eq!(transcript(&client), b"+OK\r\n+OK\r\n:1\r\n*1\r\n$4\r\nad:1\r\n+OK\r\n:1\r\n");
    });
}

#[test]
fn writes_that_were_sent_before_a_close_run_and_get_their_ttl() {
    on_both_paths(KEY_RULE, |rig| {
        rig.client().send_bytes(&script("HSET ad:1 a 1; HSET ad:2 a 1"));
        eventually("both have a TTL", || rig.key_ttl("ad:1") > 0 && rig.key_ttl("ad:2") > 0);
    });
}

#[test]
fn a_pipeline_keeps_its_order_across_connections() {
    on_both_paths(KEY_RULE, |rig| {
        let large = vec![b'x'; 300_000];
        let round = [
            args!["HSET", "ad:1", "a", large],
            args!["DEL", "ad:1"],
            args!["HSET", "ad:1", "a", 1],
            args!["FLUSHDB"],
            args!["RPUSH", "list", 1],
            args!["BLPOP", "list", 0],
            args!["DBSIZE"],
        ];
        let replies = rig.client().pipeline(round.iter().cycle().take(20 * round.len()).cloned());
        for replies in replies.chunks(round.len()) {
            assert!(replies[..3].iter().all(|reply| *reply == 1) && replies[6] == 0, "{replies:?}");
        }
    });
}

#[test]
fn the_client_family_speaks_of_the_client_itself() {
    let rig = Rig::plain("");
    let (mut named, mut other) = (rig.client(), rig.client());
    named.must("CLIENT SETNAME billing");
    let id = named.run("CLIENT ID").int();
    assert_eq!(other.run("CLIENT GETNAME"), Reply::Nil);
    assert_eq!(
        named.batch("SELECT 3; CLIENT GETNAME; CLIENT ID")[1..],
        [Reply::Bulk("billing".into()), Reply::Int(id)]
    );
    assert_contains(&other.run("CLIENT LIST").text(), "name=billing");
    assert_eq!(other.run(format!("CLIENT KILL ID {id}")), 1);
    named.assert_closed();
    assert_eq!(other.run("PING"), "PONG");
}

#[test]
fn hello_and_reset_do_not_keep_to_one_connection_id() {
    let rig = Rig::plain("");
    let mut client = rig.client();
    let greeted = client.run("HELLO 3").items()[7].int();
    let own = client.run("CLIENT ID").int();
    assert_ne!(greeted, own);
    assert_eq!(client.run("HELLO 3").items()[7], own);
    assert_ne!(client.batch("RESET; CLIENT ID")[1], own);
}

#[test]
fn scripts_and_functions() {
    let rig = Rig::plain("");
    let (mut author, mut user) = (rig.client(), rig.client());
    let digest = author.call(&args!["SCRIPT", "LOAD", "return redis.call('incr', KEYS[1])"]).text();
    assert_eq!(user.run(format!("EVALSHA {digest} 1 n")), 1);
    author.must("SCRIPT FLUSH");
    assert_error(user.run(format!("EVALSHA {digest} 1 n")), "NOSCRIPT");
    if Flavor::under_test() >= Flavor::Redis70 {
        let library = "#!lua name=lib\nredis.register_function('twice', function(_, args) return 2 * args[1] end)";
        assert_eq!(author.call(&args!["FUNCTION", "LOAD", library]), "lib");
        assert_eq!(user.run("FCALL twice 0 21"), 42);
    }
}

#[test]
fn a_command_that_the_proxy_has_never_heard_of_keeps_its_effect_to_its_client() {
    let rig = Rig::start(Launch::plain().set("rename-command SELECT HOP"), "");
    let (mut hopper, mut other) = (rig.client(), rig.client());
    assert_eq!(hopper.batch("HOP 5; SET k hopped; GET k")[2], "hopped");
    assert_eq!(other.run("GET k"), Reply::Nil);
}

#[test]
fn a_replica_can_follow_through_the_proxy() {
    let (rig, replica) = (Rig::plain(""), Launch::plain().start());
    rig.client().must("SET before 1");
    replica.client().must(format!("REPLICAOF 127.0.0.1 {}", rig.proxy.port()));
    eventually("the dump arrives", || replica.client().run("GET before") == "1");
    rig.client().must("SET after 2");
    eventually("the stream arrives", || replica.client().run("GET after") == "2");
}
