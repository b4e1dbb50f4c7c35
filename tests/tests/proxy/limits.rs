//! Large requests, large replies and many clients, up to the limits and past them.

use std::io::{Read, Write};
use std::time::Duration;

use lapse_tests::{Client, Launch, Reply, Signal, args, encode, eventually};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::rig::*;

const MB: usize = 1 << 20;

#[track_caller]
fn await_memory_back(rig: &Rig) {
    eventually("the proxy has given its memory back", || rig.proxy.process.resident_bytes() < 64 * MB as u64);
}

#[track_caller]
fn await_dropped(rig: &Rig, reason: &str) {
    let metric = format!("lapse_clients_dropped_total{{reason=\"{reason}\"}}");
    eventually(&format!("a client is dropped for {reason}"), || rig.proxy.metric(&metric) >= 1.0);
}

/// Reads `expected` again and again, without keeping it.
#[track_caller]
fn read_repeated(client: &Client, expected: &[u8], count: usize) {
    let mut piece = vec![0; expected.len()];
    for _ in 0..count {
        client.socket().read_exact(&mut piece).unwrap();
        assert!(piece == expected, "the reply is damaged");
    }
}

#[test]
fn a_value_of_512_mb_passes_both_ways() {
    let rig = Rig::plain("timeout = '60s'");
    let (mut client, mut megabyte) = (rig.client(), vec![0; MB]);
    fastrand::Rng::with_seed(1).fill(&mut megabyte);
    client.send_bytes(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$536870912\r\n");
    (0..512).for_each(|_| client.send_bytes(&megabyte));
    client.send_bytes(b"\r\nGET k\r\nDEL k\r\n");
    read_repeated(&client, b"+OK\r\n$536870912\r\n", 1);
    read_repeated(&client, &megabyte, 512);
    read_repeated(&client, b"\r\n:1\r\n", 1);
    await_memory_back(&rig);
}

#[test]
fn a_million_elements_pass_both_ways() {
    let rig = Rig::plain("timeout = '60s'");
    let mut client = rig.client();
    let elements = b"$3\r\nabc\r\n".repeat(1000);
    client.send_bytes(b"*1000002\r\n$5\r\nRPUSH\r\n$1\r\nk\r\n");
    (0..1000).for_each(|_| client.send_bytes(&elements));
    client.send("LRANGE k 0 -1");
    read_repeated(&client, b":1000000\r\n*1000000\r\n", 1);
    read_repeated(&client, &elements, 1000);
}

#[test]
fn a_write_of_very_many_fields_gets_all_its_ttls() {
    on_both_paths(FIELD_RULE, |rig| {
        let pairs = (0..50_000).flat_map(|field| args![field, "value"]);
        assert_eq!(rig.client().call(&args!["HSET", "ad:1"].into_iter().chain(pairs).collect::<Vec<_>>()), 50_000);
        assert_ttl(rig.field_ttl("ad:1", "0").min(rig.field_ttl("ad:1", "49999")), HOUR);
    });
}

#[test]
fn ten_thousand_clients_hold_and_the_next_is_turned_away() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if !available(maximum.is_none_or(|files| files > 12_000), "the hard limit on open files is below 12,000") {
        return;
    }
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let rig = Rig::with_module(&format!("timeout = '60s'\n{KEY_RULE}"));
    let mut clients: Vec<_> = (0..10_000).map(|_| rig.client()).collect();
    clients.iter_mut().enumerate().for_each(|(number, client)| client.send(format!("HINCRBY ad:{number} n {number}")));
    clients.iter_mut().zip(0..).for_each(|(client, number)| assert_eq!(client.read(), number));
    assert!(rig.direct().info_number("clients", "connected_clients") < 50);
    assert_error(rig.client().read(), "ERR max number of clients reached");
    await_dropped(&rig, "max_clients");
    clients.pop();
    eventually("the freed seat is taken", || rig.client().try_run("PING").is_ok_and(|reply| reply == "PONG"));
}

#[test]
fn a_huge_pipeline_may_be_sent_before_any_reply_is_read() {
    const COUNT: usize = 50_000;
    let rig = Rig::plain("timeout = '60s'");
    let (mut client, payload) = (rig.client(), [b'x'; 4096]);
    let request = encode(&args!["ECHO", payload]);
    (0..COUNT).for_each(|_| client.send_bytes(&request));
    assert_eq!(rig.client().run("ECHO mine"), "mine");
    read_repeated(&client, &[b"$4096\r\n", &payload[..], b"\r\n"].concat(), COUNT);
    await_memory_back(&rig);
}

#[test]
fn a_client_that_writes_faster_than_the_server_reads_is_held_back() {
    let rig = Rig::plain("timeout = '60s'");
    let (mut client, mut other) = (rig.warm_client(), rig.warm_client());
    let request = encode(&args!["SET", "k", [b'x'; 10_000]]);
    rig.server.process.signal(Signal::STOP);
    client.socket().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let sent = (0..20_000).take_while(|_| client.socket().write_all(&request).is_ok()).count();
    assert!(sent < 20_000, "the proxy took 200 MB that the server did not");
    await_memory_back(&rig);
    other.send("ECHO mine");
    rig.server.process.signal(Signal::CONT);
    assert_eq!(other.read(), "mine");
    (0..sent).for_each(|_| assert_eq!(client.read(), "OK"));
}

#[test]
fn a_client_that_never_reads_is_closed_at_the_reply_limit() {
    let rig = Rig::plain("[limits]\nreply_buffer = '8MiB'");
    let (deaf, mut other) = (rig.client(), rig.warm_client());
    let request = encode(&args!["ECHO", [b'x'; 10_000]]);
    assert!((0..20_000).any(|_| deaf.socket().write_all(&request).is_err()));
    await_dropped(&rig, "reply_buffer");
    rig.proxy.await_log("reply_buffer");
    assert_eq!(other.run("ECHO mine"), "mine");
}

#[test]
fn one_reply_past_the_limit_costs_only_its_client() {
    let rig = Rig::plain("[limits]\nreply_buffer = '1MiB'");
    let mut other = rig.client();
    other.must("SETRANGE k 20000000 x");
    amid(
        || assert_eq!(other.run("ECHO mine"), "mine"),
        || {
            for before in ["PING", "CLIENT SETNAME apart"] {
                let mut greedy = rig.client();
                greedy.must(before);
                greedy.send("GET k");
                assert_error(greedy.last_replies().remove(0), "limits.reply_buffer");
            }
        },
    );
    await_dropped(&rig, "reply_buffer");
}

#[test]
fn a_subscriber_that_never_reads_is_closed_at_its_limit() {
    let rig = Rig::plain("[limits]\nsubscriber_buffer = '1MiB'");
    let (mut deaf, mut publisher) = (rig.client(), rig.client());
    deaf.must("SUBSCRIBE news");
    assert!((0..2000).any(|_| publisher.call(&args!["PUBLISH", "news", [b'x'; 100_000]]) == 0));
    await_dropped(&rig, "subscriber_buffer");
}

#[test]
fn requests_past_the_limits_are_refused() {
    let rig = Rig::plain("[limits]\nmax_bulk = '1MiB'\nrequest_buffer = '4MiB'");
    assert_eq!(rig.client().call(&args!["SET", "k", vec![b'x'; MB]]), "OK");
    let mut client = rig.client();
    client.send_bytes(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$1048577\r\n");
    assert_error(client.last_replies().remove(0), "invalid bulk length");
    assert!(rig.client().try_call(&[args!["DEL"], vec![vec![b'x'; MB]; 6]].concat()).is_err());
    await_dropped(&rig, "request_buffer");
}

#[test]
fn an_endless_transaction_is_closed_at_the_request_limit() {
    let rig = Rig::plain("[limits]\nrequest_buffer = '4MiB'");
    let mut client = rig.client();
    client.stepwise("MULTI; GET");
    assert!((0..1000).any(|_| client.try_call(&args!["SET", "k", [b'x'; 100_000]]).is_err()));
    await_dropped(&rig, "request_buffer");
}

#[test]
fn a_client_without_a_password_may_send_only_small_requests() {
    let server = Launch::plain().set("requirepass pw").start();
    let proxy = lapse_tests::Proxy::start(&server.url().replace("//", "//:pw@"), "");
    for (header, what) in [("*11\r\n", "multibulk"), ("*1\r\n$16385\r\n", "bulk")] {
        let mut client = proxy.client();
        client.send_bytes(header.as_bytes());
        assert_eq!(client.last_replies(), [Reply::Error(format!("ERR Protocol error: unauthenticated {what} length"))]);
    }
    let mut client = proxy.client();
    assert_eq!(client.batch("AUTH pw; EXISTS 1 2 3 4 5 6 7 8 9 10 11")[1], 0);
}

#[test]
fn a_deeply_nested_reply_passes() {
    let rig = Rig::plain("");
    let nest = encode(&args!["EVAL", "local t = {} for i = 1, 5000 do t = {t} end return t", 0]);
    let [direct, proxied] = [rig.direct(), rig.client()].map(|mut client| {
        client.send_bytes(&[&nest[..], b"QUIT\r\n"].concat());
        transcript(&client)
    });
    assert!(proxied == direct && direct.len() > 4000);
}
