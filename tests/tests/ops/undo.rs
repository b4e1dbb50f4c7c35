use std::fs;

use lapse_tests::{Launch, args, eventually, unix_ms};
use serde_json::json;

use crate::support::{APPLY, DAY, Desk, FAR, KEEP_RULE, RULES, ads, assert_same, field_deadline, filling, snapshot};

#[test]
fn restores_everything_in_chunks_deadlines_included() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(ads(30).chain(filling("xxx:1", 60_000)).chain(filling("xxx:2", 3000)));
    client.pipeline((0..20).map(|n| args!["HSET", "xxx:3:20220315", n, vec![b'x'; 200_000]]));
    client
        .pipeline((0..60_000).step_by(7).map(|n| args!["HPEXPIREAT", "xxx:1", FAR - n, "FIELDS", 1, format!("f{n}")]));
    client.must(format!("PEXPIREAT xxx:1 {FAR}"));
    let (desk, before) = (Desk::new(&server.url(), RULES), snapshot([&server]));
    desk.write("ids", "1");
    // The limits that a save or a restore in one piece would exceed.
    client.must("CONFIG SET client-query-buffer-limit 1mb");
    client.call(&["CONFIG", "SET", "client-output-buffer-limit", "normal 3mb 0 0"]);
    desk.run(&format!("{APPLY} --offline-ids ids")).success();
    assert_eq!(client.must("EXISTS xxx:1 xxx:3:20220315"), 0);
    let report = desk.json("undo undo --pace 100");
    assert_eq!(report["restored"], json!({"keys": 32, "fields": 60_084}));
    assert_eq!(report["ttls_removed"], json!({"keys": 29, "fields": 3058}));
    assert_eq!(desk.json("undo undo --pace 100")["restored"], json!({"keys": 0, "fields": 0}));
    client.call(&["CONFIG", "SET", "client-output-buffer-limit", "normal 0 0 0"]);
    assert_same(&snapshot([&server]), &before);
}

#[test]
fn works_without_the_module() {
    let server = Launch::plain().start();
    let mut client = server.client();
    client.pipeline(ads(5));
    if server.launch.flavor.has_native_field_ttls() {
        client.must(format!("HPEXPIREAT xxx:1:20220315 {FAR} FIELDS 1 a"));
    }
    let (desk, before) = (Desk::new(&server.url(), KEEP_RULE), snapshot([&server]));
    desk.run(APPLY).success();
    assert_eq!(client.must("DBSIZE"), 10);
    desk.run("undo undo").success();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn newer_writes_win() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(ads(3));
    client.must(format!("HPEXPIREAT xxx:1:20220315 {FAR} FIELDS 2 a b"));
    let desk = Desk::new(&server.url(), RULES);
    desk.run(APPLY).success();
    client.must("HSET xxx:1:20220315 a newer");
    client.must("SET xxx:2:20220315 text");
    client.must("EXPIRE xxx:1:20900101 9999");
    client.must(format!("HPEXPIREAT xxx:1 {FAR} FIELDS 1 a"));
    client.must("HDEL xxx:2 a");
    client.must("EXPIRE xxx:1:20220315 9999");
    assert_eq!(desk.json("undo undo")["expiring"]["first"], json!([{"key": "xxx:1:20220315", "detail": "1 field"}]));
    assert_eq!(client.must("HMGET xxx:1:20220315 a b").texts(), ["newer", "2"]);
    assert_eq!(["a", "b"].map(|field| field_deadline(&mut client, "xxx:1:20220315", field)), [-1, FAR]);
    assert_eq!(client.must("GET xxx:2:20220315"), "text");
    assert!(client.must("TTL xxx:1:20900101").int() > 0 && client.must("TTL xxx:2:20900101") == -1);
    assert_eq!(["a", "b"].map(|field| field_deadline(&mut client, "xxx:1", field)), [FAR, -1]);
    assert_eq!(client.must("HKEYS xxx:2").texts(), ["b"]);
}

#[test]
fn names_what_expired_by_the_sweeps_ttls() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(filling("key:1", 1).chain(filling("fields:1", 2)));
    let rules = "[[rule]]\nmatch = 'key:*'\nkey_ttl = '50ms'\n[[rule]]\nmatch = 'fields:*'\nfield_ttl = '50ms'";
    let desk = Desk::new(&server.url(), rules);
    desk.run(APPLY).success();
    eventually("both expire", || client.must("DBSIZE") == 0);
    let outcome = desk.run("undo undo");
    assert!(outcome.stdout.contains("key:1: the key") && outcome.stdout.contains("fields:1: 2 fields"), "{outcome:?}");
    assert!(outcome.failure().contains("cannot be brought back"));
}

/// Written by Lapse 0.1.0 from Redis 6.2: never regenerate it. It holds a sweep with `--offline-ids`, then one
/// with `--persist 'kept:*'`, and some deadlines that have passed since.
#[test]
fn opens_a_file_of_version_1() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    for key in ["xxx:5", "xxx:5:20900101", "kept:1", "kept:2"] {
        client.must(format!("HSET {key} a 1"));
    }
    client.must("HPEXPIREAT xxx:5 3526896577881 FIELDS 1 a");
    client.must(format!("PEXPIREAT xxx:5:20900101 {}", FAR + 8 * DAY));
    let desk = Desk::new(&server.url(), "");
    desk.write("undo", include_bytes!("../../fixtures/ops/v1.undo"));
    assert!(desk.run("undo undo").failure().contains("--other-servers"));
    let report = desk.json("undo undo --other-servers");

    assert_eq!(client.must("HGETALL xxx:1").texts(), ["a", "1", "b", "2"]);
    assert_eq!(["a", "b"].map(|field| field_deadline(&mut client, "xxx:1", field)), [FAR, -1]);
    assert!((unix_ms() + client.must("PTTL xxx:1").int()).abs_diff(FAR) < 5000);
    assert_eq!(client.must("GET xxx:1:20220315"), "text");
    assert_eq!([client.must("PTTL xxx:5:20900101").int(), field_deadline(&mut client, "xxx:5", "a")], [-1, -1]);
    assert!(client.must("PTTL kept:1").int() > 0 && field_deadline(&mut client, "kept:1", "a") == FAR);

    assert_eq!((client.must("EXISTS xxx:1:20220316").int(), &report["expired"]["count"]), (0, &json!(2)));
    assert_eq!([client.must("PTTL kept:2").int(), field_deadline(&mut client, "kept:2", "a")], [-1, -1]);
    assert_eq!(report["left_without_ttl"], json!({"keys": 1, "fields": 1}));
}

#[test]
fn a_file_that_is_not_a_whole_undo_file_is_named_as_such() {
    let server = Launch::plain().start();
    server.client().pipeline(ads(3));
    let desk = Desk::new(&server.url(), KEEP_RULE);
    for (content, cause) in [("the operator's notes", "not an undo file"), ("lapse undo 2\n", "newer format")] {
        desk.write("undo", content);
        assert!(desk.run("undo undo").failure().contains(cause) && desk.run(APPLY).failure().contains(cause));
        assert_eq!(fs::read_to_string(desk.path("undo")).unwrap(), content);
    }
    assert!(desk.run("sweep --apply --undo-file no/such/folder").failure().contains("no/such/folder"));
    assert_eq!(server.client().must("DBSIZE"), 9);

    fs::remove_file(desk.path("undo")).unwrap();
    desk.run(APPLY).success();
    let mut damaged = fs::read(desk.path("undo")).unwrap();
    damaged[15] ^= 1;
    desk.write("undo", damaged);
    assert!(desk.run("undo undo").failure().contains("damaged at byte 13"));
    assert_eq!(server.client().must("DBSIZE"), 9);
}
