use std::fs;

use lapse_tests::{Flavor, Launch, Server, args, eventually};
use serde_json::{Value, json};

use crate::support::{APPLY, Desk, KEEP_RULE, RULES, ads, entry};

fn findings(report: &Value, check: &str, level: &str) -> Vec<Value> {
    let all = report["findings"].as_array().unwrap().iter();
    all.filter(|finding| finding["check"] == check && finding["level"] == level).cloned().collect()
}

fn setting(server: &Server, name: &str) -> String {
    server.client().must(format!("CONFIG GET {name}")).texts().remove(1)
}

#[test]
fn a_nearly_empty_server_raises_no_alarm() {
    let server = Launch::plain().set("maxmemory 1gb").start();
    // The server measures it on its first tick.
    eventually("the ratio looks alarming", || {
        server.client().info("memory")["mem_fragmentation_ratio"].parse().is_ok_and(|ratio: f64| ratio > 2.0)
    });
    let desk = Desk::new(&server.url(), "");
    assert_eq!(entry(&desk.json("doctor --fix")["findings"], "check", "fragmentation")["level"], "ok");
    desk.run("doctor --strict").success();
}

#[test]
fn fix_changes_only_what_cannot_lose_data() {
    let launch = Launch::plain().set("lazyfree-lazy-expire no").set("hz 2");
    let server = launch.set("maxmemory-policy allkeys-lru").set("maxmemory-samples 2").set("maxmemory 8mb").start();
    server.client().pipeline((0..200).map(|n| args!["SET", n, vec![b'x'; 100_000]]));
    let desk = Desk::new(&server.url(), "");
    let report = desk.json("doctor");
    assert_eq!(findings(&report, "lazy freeing", "warning")[0]["fix"][0], "CONFIG SET lazyfree-lazy-expire yes");
    assert_eq!(findings(&report, "eviction", "warning").len(), 2);
    assert_eq!(setting(&server, "lazyfree-lazy-expire"), "no");

    assert_eq!(findings(&desk.json("doctor --fix"), "lazy freeing", "fixed").len(), 1);
    let settings = ["lazyfree-lazy-expire", "hz", "maxmemory-policy", "maxmemory-samples", "maxmemory"];
    assert_eq!(settings.map(|name| setting(&server, name)), ["yes", "10", "allkeys-lru", "2", "8388608"]);
    desk.run("doctor --strict").failure();
}

#[test]
fn knows_whether_the_build_can_defragment() {
    let server = Launch::plain().start();
    let mut client = server.client();
    client.pipeline((0..40_000).map(|n| args!["SET", n, vec![b'x'; 1000]]));
    client.pipeline((0..40_000).filter(|n| n % 4 != 0).map(|n| args!["DEL", n]));
    eventually("the server sees the holes", || client.info_number("memory", "allocator_frag_bytes") > 20 << 20);
    let report = Desk::new(&server.url(), "").json("doctor --fix");
    let finding = entry(&report["findings"], "check", "fragmentation");
    if setting(&server, "activedefrag") == "yes" {
        assert_eq!(finding["level"], "fixed");
        eventually("the memory comes back", || client.info_number("memory", "allocator_frag_bytes") < 16 << 20);
    } else {
        assert!(client.run("CONFIG SET activedefrag yes").is_error());
        assert!(finding["evidence"].as_str().unwrap().contains("this build cannot defragment"), "{finding}");
    }
}

#[test]
fn a_full_server_and_a_failed_save_are_problems() {
    let server = Launch::plain().set("maxmemory 1").start();
    fs::create_dir(server.folder().join("dump.rdb")).unwrap();
    let mut client = server.client();
    client.must("BGSAVE");
    eventually("the save fails", || client.info("persistence")["rdb_last_bgsave_status"] == "err");
    let report = Desk::new(&server.url(), "").json("doctor");
    assert_eq!(["headroom", "last save"].map(|check| findings(&report, check, "problem").len()), [1, 1]);
}

#[test]
fn the_fix_for_an_acl_that_blocks_rewrites_works() {
    for launch in [Launch::plain(), Launch::with_module()] {
        let server = launch.start();
        let mut client = server.client();
        client.must("ACL SETUSER app on nopass ~xxx:* +hset +hincrby");
        client.must("ACL SETUSER reader on nopass ~* +@read");
        client.must("ACL SETUSER former off nopass ~* +hset");
        let desk = Desk::new(&server.url(), KEEP_RULE);
        let report = desk.json("doctor");
        let fix = entry(&report["findings"], "check", "acl")["fix"][0].as_str().unwrap();
        let granted = match (&launch.module, launch.flavor) {
            (Some(_), _) => "+lapse.hincrby +lapse.hset",
            (None, Flavor::Redis62) => "+pexpire +pttl",
            (None, _) => "+pexpire",
        };
        assert_eq!(fix, format!("ACL SETUSER \"app\" {granted}"));
        client.must(fix.replace('"', ""));
        assert_eq!(entry(&desk.json("doctor")["findings"], "check", "acl")["level"], "ok");
    }
}

#[test]
fn finds_a_replica_without_the_module_and_fails_on_one_that_it_cannot_examine() {
    let (primary, replica) = (Launch::plain().start(), Launch::plain().start());
    replica.follow(&primary);
    let desk = Desk::new(&primary.url(), RULES);
    let missing = findings(&desk.json("doctor"), "module", "problem");
    let nodes = [&primary, &replica].map(|server| format!("127.0.0.1:{}", server.port()));
    let expected = (!primary.launch.flavor.has_native_field_ttls()).then(|| json!(nodes));
    assert_eq!(missing.first().map(|finding| finding["nodes"].clone()), expected);

    replica.client().must("CONFIG SET requirepass other");
    let outcome = desk.run("doctor");
    assert!(!outcome.succeeded && outcome.stdout.contains(&format!("connection on {}", nodes[1])), "{outcome:?}");
}

#[test]
fn finds_a_writer_that_bypasses_the_proxy() {
    let server = Launch::with_module().start();
    server.client().pipeline(ads(10));
    let desk = Desk::new(&server.url(), RULES);
    desk.run(APPLY).success();
    assert_eq!(findings(&desk.json("doctor"), "coverage", "ok").len(), 2);
    server.client().pipeline([args!["HSET", "xxx:3", "c", 1], args!["HSET", "cap:9", "a", 1]]);
    let evidence: Vec<_> =
        findings(&desk.json("doctor"), "coverage", "warning").iter().map(|each| each["evidence"].clone()).collect();
    assert_eq!(
        evidence,
        [
            "xxx:<ad>: no TTL on about 1 field in 10 matching keys, such as xxx:3",
            "cap:<user>: no TTL on 1 of 1 matching key, such as cap:9"
        ]
    );
}
