//! Lapse's own keys: their format, their size, and several configs sharing them.

use lapse_tests::{Client, Launch, Proxy, eventually, unix_ms};

use crate::support::*;

/// Runs a file of commands, each a JSON array on a line.
fn load(redis: &mut Client, commands: &str) {
    for line in commands.lines() {
        assert!(!redis.call(&serde_json::from_str::<Vec<String>>(line).unwrap()).is_error(), "{line}");
    }
}

/// In the fixture, ad 0 is finished, 1 awaits its recheck, 2 and 3 are pending from the channel and the stream, 4 came
/// back, 5 and 6 are a command's job and recheck, and 7 is in the stream past the mark.
#[test]
fn format_1_opens_and_is_trimmed_once_it_is_done() {
    let server = Launch::plain().start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..10, 1));
    load(&mut redis, include_str!("../../fixtures/offline/format-1.jsonl"));
    let proxy = Proxy::start(&server.url(), &settings("recheck = \"1ms\""));
    await_count(&[&proxy], "jobs_finished", 10);
    await_pending(&proxy, 0);
    assert_same(&keys(&mut redis), &keys_of([0, 4, 8, 9], 1));
    eventually("only the new entry is left", || redis.must(format!("XLEN {JOURNAL}")) == 1);
    let fields = redis.must(format!("HKEYS {STATE}")).texts();
    assert_eq!(fields.iter().filter(|field| field.starts_with("plan:")).count(), 1, "{fields:?}");
    assert!([JOURNAL, STATE].iter().all(|key| redis.must(format!("TTL {key}")) == -1));
}

#[test]
fn a_newer_format_is_refused() {
    let server = Launch::plain().start();
    server.client().must(format!("HSET {STATE} version 2"));
    assert!(Proxy::try_start(&server.url(), SETTINGS).err().unwrap().contains("from a newer Lapse"));
}

#[test]
fn each_config_acts_on_its_own_events_with_its_own_templates() {
    let (server, mut redis, ads) = start(SETTINGS);
    let reports = Proxy::start(&server.url(), &SETTINGS.replace("xxx", "report"));
    let users = Proxy::start(&server.url(), "[offline]\nchannel = \"user:gone\"\nunlink = [\"user:<ad>\"]");
    write(&mut redis, &named(&[b"report:0", b"report:1", b"report:2", b"report:3", b"user:0", b"user:2"]));
    redis.must("PUBLISH ad:offline 0");
    announce(&mut redis, 1..2);
    redis.must("PUBLISH user:gone 2");
    Cli::new(&server.url(), &SETTINGS.replace("xxx", "report").replace("[offline]", "[offline]\ngrace = \"1ms\""))
        .run("3")
        .success();
    await_count(&[&ads, &reports, &users], "jobs_finished", 6);
    settle(&mut redis, &ads);
    assert_same(&keys(&mut redis), &(&keys_of(2..10, 3) | &named(&[b"report:2", b"user:0"])));
}

#[test]
fn an_edited_config_takes_over_pending_work_and_repeats_none() {
    let (server, mut redis, proxy) = start(SETTINGS);
    announce(&mut redis, 0..1);
    settle(&mut redis, &proxy);
    drop(proxy);
    write(&mut redis, &keys_of([0], 3));
    let proxy = Proxy::start(&server.url(), &settings("grace = \"1h\""));
    announce(&mut redis, 1..2);
    await_pending(&proxy, 1);
    proxy.reload(&SETTINGS.replace(r#""xxx:<ad>", "#, ""));
    proxy.await_log("reloaded");
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &(&keys_of((2..10).chain([0]), 3) | &keys_of([1], 0)));
}

/// The stream is switched on again after a time without it, whose events have left the journal.
#[test]
fn an_old_event_is_refused_once_the_records_that_could_overtake_it_are_gone() {
    let (_server, mut redis, mut proxy) = start(SETTINGS);
    proxy.process.kill();
    announce(&mut redis, 0..1);
    redis.must(format!("HSET {STATE} trimmed [{},0]", unix_ms() - 1000));
    proxy.restart();
    settle(&mut redis, &proxy);
    proxy.await_log("too old to tell whether the ad has come back");
    assert_same(&keys(&mut redis), &keys_of(0..10, 3));
}
