//! Large jobs come in small pieces, and give their memory back. Everything here is counted, not timed.

use std::fs;
use std::path::{Path, PathBuf};

use lapse_tests::{Client, Launch, Server, args, encode, eventually, unix_ms};

use crate::support::*;

const MANY: usize = 200_000;

fn used_memory(client: &mut Client) -> i64 {
    client.info_number("memory", "used_memory")
}

/// Fills `h` with [`MANY`] fields beside one that stays, and returns when they are all due and writes are paused.
fn build_a_backlog(client: &mut Client) {
    ahead_of_deadline(|deadline| {
        client.must("CLIENT UNPAUSE");
        client.transaction(&["DEL h", "HSET h stays 1"]);
        client.fill("h", MANY, deadline);
        client.must("CLIENT PAUSE 60000 WRITE");
    });
}

#[test]
fn a_command_on_one_field_does_not_pay_for_a_backlog() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start_without_timer();
    build_a_backlog(&mut client);
    client.must("CLIENT UNPAUSE");
    let lines = [
        "HGET h field:1",
        "HGET h stays",
        "HEXISTS h field:2",
        "HMGET h field:3 field:4",
        "HSET h field:5 1",
        "HDEL h field:6",
        "HINCRBY h field:7 1",
        "HSETEX h EX 100 FIELDS 1 field:8 1",
        "HTTL h FIELDS 1 field:9",
        "HGETDEL h FIELDS 1 field:10",
        "LAPSE.HSET h field:100000 field:11 1",
        "HLEN h",
        "GET other",
        "EXPIRE h 1000",
    ];
    for line in lines {
        let before = client.stat("expired_fields");
        client.must(line);
        client.transaction(&[line]);
        client.scripted(line);
        let reaped = client.stat("expired_fields") - before;
        assert!(reaped <= if line == "HLEN h" { 3 * 2048 } else { 2 }, "{line} reaped {reaped} fields");
    }
    assert!(client.stat("due_fields") > MANY as i64 * 9 / 10);
    assert_eq!(client.run("HKEYS h").items().len(), 5);
}

#[test]
fn the_timer_lets_clients_in_between_its_slices() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = connect(&Launch::with_module().set("hz 500"));
    build_a_backlog(&mut client);
    // The server paces these samples itself, one per short block, however late this process reads them.
    const SAMPLES: usize = 500;
    let sample = [encode(&["BLPOP", "nothing", "0.002"]), encode(&["INFO", "lapse"])].concat();
    client.send_bytes(&[encode(&["CLIENT", "UNPAUSE"]), sample.repeat(SAMPLES)].concat());
    client.read();
    let mut left = MANY;
    for _ in 0..SAMPLES {
        client.read();
        let info = client.read().text();
        let now_left = info.lines().find_map(|line| line.strip_prefix("lapse_fields:")).unwrap().parse().unwrap();
        assert!(left - now_left < MANY / 4, "{} fields went in one piece", left - now_left);
        left = now_left;
    }
    assert!(left < MANY, "the timer never ran");
    eventually("the backlog is gone", || client.stat("fields") == 0);
    assert_eq!(client.run("HKEYS h").texts(), ["stays"]);
}

/// How often the thread with this folder in /proc has gone to sleep, and so how often it had work.
fn wakeups(thread: &Path) -> u64 {
    let status = fs::read_to_string(thread.join("status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap().trim().parse().unwrap()
}

fn main_thread(server: &Server) -> PathBuf {
    format!("/proc/{}", server.process.id()).into()
}

fn freeing_wakeups(server: &Server) -> u64 {
    let mut threads = fs::read_dir(main_thread(server).join("task")).unwrap().map(|entry| entry.unwrap().path());
    let is_freeing = |thread: &PathBuf| fs::read(thread.join("comm")).is_ok_and(|name| name == b"lapse_free\n");
    threads.find(is_freeing).map_or(0, |thread| wakeups(&thread))
}

#[test]
fn the_index_of_a_huge_hash_is_freed_on_another_thread() {
    only_if!(module_owns_deadlines() && cfg!(target_os = "linux"));
    let (server, mut client) = start();
    for line in ["UNLINK h", "DEL h", "RENAME small h", "SET h x", "PEXPIRE h 1", "FLUSHDB", "FLUSHALL"] {
        client.transaction(&["DEL h", "HSET small a 1"]);
        client.fill("h", 10_000, FAR);
        let before = freeing_wakeups(&server);
        client.must(line);
        eventually(&format!("the thread works after {line}"), || freeing_wakeups(&server) > before);
    }
}

#[test]
fn the_timer_sleeps_while_nothing_is_due() {
    only_if!(cfg!(target_os = "linux"));
    let (server, mut client) = connect(&Launch::with_module().set("hz 1"));
    client.fill("h", 1000, FAR);
    let (began, before) = (unix_ms(), wakeups(&main_thread(&server)));
    sleep_past(began + 500);
    let per_second = (wakeups(&main_thread(&server)) - before) * 1000 / (unix_ms() - began) as u64;
    assert!(per_second <= 30, "{per_second} wake-ups a second");
}

#[test]
fn the_index_counts_in_used_memory_and_is_given_back() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    let names = |first: usize| (first..first + 500).map(|number| format!("field:{number}").into_bytes());
    let for_all =
        |head: Vec<Vec<u8>>| (0..MANY).step_by(500).map(move |first| [head.clone(), names(first).collect()].concat());
    client.fill("h", MANY, FAR);
    let (with_deadlines, index) = (used_memory(&mut client), client.stat("index_bytes"));
    client.pipeline(for_all(args!["HPERSIST", "h", "FIELDS", 500]).skip(1));
    eventually("the index shrinks with its fields", || client.stat("index_bytes") < index / 10);
    eventually("the server sees that memory come back", || with_deadlines - used_memory(&mut client) > index * 7 / 10);
}

#[test]
fn endless_overwrites_do_not_grow_the_index() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    client.fill("h", 10_000, FAR);
    let at_first = client.stat("index_bytes");
    for round in 1..=30 {
        client.fill("h", 10_000, FAR + round * 1000);
    }
    assert!(client.stat("index_bytes") < at_first * 3, "from {at_first} to {}", client.stat("index_bytes"));
}

#[test]
fn memory_comes_back_however_a_huge_hash_goes() {
    let (_server, mut client) = start();
    let empty = used_memory(&mut client);
    for line in ["UNLINK h", "RENAME small h", "FLUSHALL ASYNC", "PEXPIRE h 1"] {
        client.must("HSET small a 1");
        client.fill("h", MANY / 2, FAR);
        let full = used_memory(&mut client);
        client.must(line);
        eventually(&format!("memory is back after {line}"), || used_memory(&mut client) - empty < (full - empty) / 10);
        client.assert_tracks(0);
    }
}

#[test]
fn a_huge_hash_that_reaches_its_key_ttl_is_freed_in_the_background() {
    let (_server, mut client) = start();
    client.fill("h", 10_000, FAR);
    client.must("PEXPIRE h 1");
    eventually("another thread frees it", || client.info_number("memory", "lazyfreed_objects") > 0);
}

#[test]
fn a_hash_whose_fields_are_all_due_is_freed_in_the_background() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    ahead_of_deadline(|deadline| {
        client.must("DEL h");
        client.fill("h", 10_000, deadline);
    });
    eventually("another thread frees it", || client.info_number("memory", "lazyfreed_objects") > 0);
    assert_eq!(client.run("DBSIZE"), 0);
}

#[test]
fn dead_fields_go_before_live_data_is_evicted_or_writes_are_refused() {
    only_if!(module_owns_deadlines());
    for policy in ["noeviction", "allkeys-random"] {
        let stingy = Launch::plain().module("expire-slice-us 50 expire-busy-percent 1");
        let (_server, mut client) = connect(&stingy.set(format!("maxmemory-policy {policy}")));
        build_a_backlog(&mut client);
        let limit = used_memory(&mut client) + (1 << 20);
        client.must(format!("CONFIG SET maxmemory {limit}"));
        let writes = (0..20_000).map(|number| args!["SET", number, "x".repeat(100)]);
        let replies = client.pipeline([args!["CLIENT", "UNPAUSE"]].into_iter().chain(writes));
        assert_eq!(replies.iter().filter(|reply| reply.is_error()).count(), 0, "{policy}");
        assert_eq!(client.info_number("stats", "evicted_keys"), 0, "{policy}");
    }
}

#[test]
fn one_command_takes_a_hundred_thousand_fields() {
    const COUNT: usize = 100_000;
    let (primary, mut client) = start();
    let replica = replica_of(&primary);
    let fields: Vec<_> = (0..COUNT).map(|number| number.to_string().into_bytes()).collect();
    let pairs = fields.iter().flat_map(|field| [field.clone(), field.clone()]).collect();
    assert_eq!(client.call(&[args!["HSETEX", "h", "PXAT", FAR, "FIELDS", COUNT], pairs].concat()), 1);
    replica.catch_up_with(&primary);
    let deadlines = replica.client().call(&[args!["HPEXPIRETIME", "h", "FIELDS", COUNT], fields.clone()].concat());
    assert!(deadlines.ints() == vec![FAR; COUNT]);
    let values = client.call(&[args!["HGETDEL", "h", "FIELDS", COUNT], fields.clone()].concat());
    assert!(values.items().iter().map(|value| value.bytes()).eq(&fields));
    assert_eq!(client.run("DBSIZE"), 0);
}
