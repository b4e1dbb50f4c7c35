use std::fs;
use std::os::unix::fs::PermissionsExt;

use lapse_tests::{Launch, Signal, args, eventually, unix_ms};
use serde_json::json;

use crate::support::{
    APPLY, DAY, Desk, FAR, KEEP_RULE, RULES, ads, assert_same, entry, field_deadline, filling, snapshot,
};

#[test]
fn a_dry_run_shows_what_apply_then_does() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(ads(20).chain(filling("xxx:3", 3000)).chain(filling("cap:1", 1)));
    client.must(format!("HPEXPIREAT xxx:1 {FAR} FIELDS 1 a"));
    let (desk, before) = (Desk::new(&server.url(), RULES), snapshot([&server]));
    let figures = |report: serde_json::Value| {
        let changes = report["changes"].as_array().unwrap().iter();
        assert!(changes.clone().all(|change| change["bytes"].as_u64() > Some(0)));
        json!(
            changes.map(|change| ["pattern", "action", "keys", "fields"].map(|name| &change[name])).collect::<Vec<_>>()
        )
    };
    let expected = json!([
        ["xxx:<ad>:<date>", "unlink", 20, 0],
        ["xxx:<ad>:<date>", "add_key_ttl", 20, 0],
        ["xxx:<ad>", "add_field_ttls", 20, 3039],
        ["cap:<user>", "add_key_ttl", 1, 0],
    ]);
    assert_eq!(figures(desk.json("sweep --undo-file undo")), expected);
    assert!(snapshot([&server]) == before && !desk.path("undo").exists());

    let began = unix_ms();
    assert_eq!(figures(desk.json(APPLY)), expected);
    assert_eq!(client.must("EXISTS xxx:1:20220315"), 0);
    assert!((unix_ms() + client.must("PTTL xxx:1:20900101").int()).abs_diff(FAR + 8 * DAY) < 5000);
    assert!((DAY - 60_000..DAY + 5000).contains(&client.must("PTTL cap:1").int()));
    assert!((began..unix_ms() + 5000).contains(&(field_deadline(&mut client, "xxx:3", "f2999") - 30 * DAY)));
    assert_eq!(field_deadline(&mut client, "xxx:1", "a"), FAR);
    assert_eq!(fs::metadata(desk.path("undo")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(desk.json(APPLY)["changes"], json!([]));
}

#[test]
fn leaves_alone_ttls_other_types_and_rules_that_do_not_enforce() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    for key in ["xxx:1:20220315", "xxx:vip:20220315", "seen:20220315", "xxx:1:20220230", "other"] {
        client.must(format!("HSET {key} a 1"));
    }
    client.must(format!("PEXPIREAT xxx:1:20220315 {FAR}"));
    client.must("MSET xxx:2:20220315 x cap:1 x xxx:2 x");
    let shields = "[[rule]]\nmatch = 'xxx:vip:*'\nmode = 'exempt'\n\
                   [[rule]]\nmatch = 'seen:<date>'\nkeep = '1d'\nmode = 'observe'";
    let before = snapshot([&server]);
    let report = Desk::new(&server.url(), &format!("{shields}{RULES}")).json(APPLY);
    assert_eq!(snapshot([&server]), before);
    assert_eq!(
        json!([report["not_hashes"], entry(&report["changes"], "action", "unlink")["observed"]]),
        json!([3, true])
    );
}

#[test]
fn a_strange_name_is_one_key() {
    let server = Launch::plain().start();
    let ids: [&[u8]; 5] = [b"a billing", b"\"quoted'", b"line\r\nbreak", b"\xff\x00", b"[0-9]?"];
    let keys = ids.map(|id| [b"xxx:", id, b":20220315"].concat());
    server.client().pipeline(keys.iter().map(|key| args!["HSET", key, b"\xfe\r\n", ""]));
    server.client().must("MSET billing 1 billing:20220315 1");
    let (desk, before) = (Desk::new(&server.url(), KEEP_RULE), snapshot([&server]));
    desk.run(APPLY).success();
    assert_eq!(Vec::from_iter(snapshot([&server]).into_keys()), ["billing", "billing:20220315"]);
    desk.run("undo undo").success();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn offline_ids_take_their_own_keys_of_any_type_and_no_others() {
    let server = Launch::plain().start();
    let mut client = server.client();
    for key in ["xxx:1001", "xxx:1001:20900101", "xxx:10010", "xxx:1001:budget", "xxx:100"] {
        client.must(format!("HSET {key} a 1"));
    }
    client.must("RPUSH xxx:1001:20900102 a b");
    client.must(format!("PEXPIREAT xxx:1001:20900102 {FAR}"));
    let desk = Desk::new(&server.url(), "[offline]\nunlink = ['xxx:<ad>', 'xxx:<ad>:<date>']");
    let (sweep, before) = (format!("{APPLY} --offline-ids ids"), snapshot([&server]));
    for bad in ["*", "1001:budget"] {
        desk.write("ids", format!("1001\n{bad}\n"));
        assert!(desk.run(&sweep).failure().contains("ids:2:"));
    }
    assert_eq!(snapshot([&server]), before);

    desk.write("ids", "\u{feff}1001 \r\n\r\n");
    desk.run(&sweep).success();
    assert_eq!(Vec::from_iter(snapshot([&server]).into_keys()), ["xxx:100", "xxx:10010", "xxx:1001:budget"]);
    desk.run("undo undo").success();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn a_key_that_cannot_be_saved_is_kept() {
    let server = Launch::plain().start();
    server.client().must("SETRANGE xxx:1 40000000 x");
    let desk = Desk::new(&server.url(), "[offline]\nunlink = ['xxx:<ad>']");
    desk.write("ids", "1");
    let outcome = desk.run(&format!("{APPLY} --offline-ids ids"));
    assert!(!outcome.succeeded && outcome.stdout.contains("xxx:1: it is not a hash, and too large to save"));
    assert_eq!(server.client().must("EXISTS xxx:1"), 1);
}

#[test]
fn sweeps_the_upstreams_db_and_names_the_others() {
    let server = Launch::plain().start();
    let mut client = server.client();
    client.pipeline(ads(1).chain([args!["SELECT", 2]]).chain(ads(1)));
    let desk = Desk::new(&server.url(), KEEP_RULE);
    assert_eq!(desk.json(APPLY)["unswept_dbs"], json!([2]));
    assert_eq!(client.must("DBSIZE"), 3);
    desk.run(&format!("{APPLY} --db 2")).success();
    assert_eq!(client.must("DBSIZE"), 2);
    desk.run("undo undo").success();
    assert_eq!([client.must("DBSIZE"), server.client().must("DBSIZE")], [3, 3]);
}

#[test]
fn a_rule_that_the_server_cannot_enforce_stops_it_before_any_change() {
    let server = Launch::plain().set("maxmemory-policy volatile-lru").start();
    server.client().pipeline(ads(1));
    assert!(Desk::new(&server.url(), KEEP_RULE).run(APPLY).failure().contains("allow_eviction"));
    assert_eq!(server.client().must("DBSIZE"), 3);
}

#[test]
fn a_refusal_is_a_failure_that_names_its_cause() {
    let (primary, replica) = (Launch::plain().start(), Launch::plain().start());
    primary.client().pipeline(ads(1));
    replica.follow(&primary);
    assert!(Desk::new(&replica.url(), KEEP_RULE).run(APPLY).failure().contains("READONLY"));

    let desk = Desk::new(&primary.url(), KEEP_RULE);
    for command in ["unlink", "multi", "watch", "exec", "hscan"] {
        primary.client().must(format!("ACL SETUSER default +@all -{command}"));
        assert!(desk.run(APPLY).failure().contains("NOPERM"), "{command}");
        assert_eq!(primary.client().must("DBSIZE"), 3, "{command}");
    }
}

#[test]
fn frees_a_server_that_is_out_of_memory() {
    let server = Launch::plain().start();
    let mut client = server.client();
    client.pipeline(ads(100));
    let (desk, before) = (Desk::new(&server.url(), KEEP_RULE), snapshot([&server]));
    client.must("CONFIG SET maxmemory 1");
    assert!(client.run("HSET x a 1").error().starts_with("OOM"));
    desk.run(APPLY).success();
    assert_eq!(client.must("DBSIZE"), 200);

    assert!(desk.run("undo undo").failure().contains("OOM"));
    client.must("CONFIG SET maxmemory 0");
    desk.run("undo undo").success();
    assert_eq!(snapshot([&server]), before);
}

#[test]
fn waits_for_a_replica_that_is_behind() {
    let (primary, replica) = (Launch::with_module().start(), Launch::with_module().start());
    primary.client().pipeline(filling("xxx:1", 100_000));
    replica.follow(&primary);
    replica.process.signal(Signal::STOP);
    let desk = Desk::new(&primary.url(), RULES);
    let mut sweep = desk.spawn("sweep --apply --no-backup --pace 10 --max-lag 100ms");
    eventually("the sweep waits", || sweep.log().contains("waiting for a replica"));
    assert!(!sweep.has_exited());
    replica.process.signal(Signal::CONT);
    sweep.signal(Signal::INT);
    assert!(!sweep.wait().success() && sweep.log().contains("did not finish"));

    desk.run(APPLY).success();
    replica.catch_up_with(&primary);
    assert_same(&snapshot([&replica]), &snapshot([&primary]));
    assert_eq!(desk.json("sweep")["changes"], json!([]));
}

#[test]
fn persist_removes_ttls_from_matching_hashes_and_can_be_undone() {
    let server = Launch::with_module().start();
    let mut client = server.client();
    client.pipeline(ads(3).chain([args!["SET", "xxx:text", 1]]));
    for key in ["xxx:0", "xxx:1", "xxx:1:20900101", "xxx:text"] {
        client.must(format!("PEXPIREAT {key} {FAR}"));
        client.run(format!("HPEXPIREAT {key} {} FIELDS 2 a b", FAR - 1));
    }
    let (desk, before) = (Desk::new(&server.url(), RULES), snapshot([&server]));
    assert_eq!(entry(&desk.json("sweep --persist xxx:<ad>")["changes"], "action", "remove_field_ttls")["fields"], 4);
    assert_eq!(snapshot([&server]), before);

    let persist = format!("{APPLY} --persist xxx:<ad>");
    desk.run(&persist).success();
    assert_eq!([client.must("PTTL xxx:1").int(), field_deadline(&mut client, "xxx:1", "a")], [-1, -1]);
    let after = snapshot([&server]);
    assert_eq!(before.iter().filter(|(key, content)| after[*key] != **content).count(), 2);
    desk.run("undo undo").success();
    assert_eq!(snapshot([&server]), before);

    desk.run(&persist).success();
    client.must("HSET xxx:1 a newer");
    desk.run("undo undo").success();
    assert_eq!(["a", "b"].map(|field| field_deadline(&mut client, "xxx:1", field)), [-1, FAR - 1]);
}
