use std::fs;
use std::process::Stdio;

use lapse_tests::{Flavor, Launch, Outcome, Server, args, eventually, lapse_command};
use serde_json::json;

use crate::support::{Desk, FAR, KEEP_RULE, ads, entry, filling};

fn sample(launch: &Launch) -> Server {
    let server = launch.start();
    let mut client = server.client();
    client.pipeline(ads(50).chain(filling("xxx:7", 5000)));
    client.pipeline((0..20).map(|n| args!["SET", format!("session:{n}"), "x", "EX", 9999]));
    client.must("HSET xxx:settings currency EUR");
    client.must("EXPIRE xxx:1:20900101 9999");
    server
}

#[test]
fn infers_patterns_and_their_figures() {
    let server = sample(&Launch::with_module());
    server.client().must(format!("HPEXPIREAT xxx:1 {FAR} FIELDS 1 a"));
    let report = Desk::new(&server.url(), KEEP_RULE).json("audit");
    assert_eq!((&report["keys"], report["patterns"].as_array().unwrap().len()), (&json!(171), 4));

    let dated = entry(&report["patterns"], "pattern", "xxx:<id>:<date>");
    let figures = ["keys", "keys_without_ttl", "fields", "fields_without_ttl", "oldest_date"].map(|name| &dated[name]);
    assert_eq!(json!(figures), json!([100, 99, 200, 198, "2022-03-15"]));
    assert_eq!(dated["rule"], json!({"match": "xxx:<ad>:<date>", "line": 3, "mode": "enforce"}));

    let per_ad = &report["patterns"][0];
    assert_eq!(
        json!([per_ad["pattern"], per_ad["fields_without_ttl"], per_ad["rule"]]),
        json!(["xxx:<id>", 5099, null])
    );
    let biggest = server.client().must("MEMORY USAGE xxx:7").int();
    assert_eq!(per_ad["biggest"][0]["key"], "xxx:7");
    assert!(per_ad["biggest"][0]["bytes"].as_i64().unwrap().abs_diff(biggest) < biggest as u64 / 4);
    assert_eq!(entry(&report["patterns"], "type", "string")["bytes_without_ttl"], 0);
}

#[test]
fn suggested_rules_are_accepted_change_nothing_and_spare_bystanders() {
    for launch in [Launch::plain(), Launch::with_module()] {
        let server = sample(&launch);
        server.client().call(&args!["HSET", "odd \"'<*\\:1", "a", 1]);
        let desk = Desk::new(&server.url(), "");
        let rules = desk.json("audit")["suggested_rules"].as_str().unwrap().to_owned();
        assert!(desk.run("audit").success().contains("[[rule]]\nmatch = \"xxx:<id>:<date>\""));
        assert_eq!(rules.matches("mode = \"observe\"").count(), 3, "{rules}");

        desk.configure(&server.url(), &rules.replace("mode = \"observe\"", ""));
        desk.run("check --connect").success();
        assert!(desk.run("explain xxx:settings").success().contains("exempt"));
        assert_eq!(desk.json("audit")["suggested_rules"], "");
    }
}

#[test]
fn audit_doctor_and_a_dry_run_write_nothing_and_leave_idle_times_alone() {
    let field_rule = "[[rule]]\nmatch = 'xxx:<ad>'\nfield_ttl = '1d'\nmode = 'observe'";
    for launch in [Launch::plain(), Launch::with_module()] {
        let server = sample(&launch);
        let mut client = server.client();
        let keys = client.must("KEYS *").texts();
        let mut least_idle = || {
            let idle = client.pipeline(keys.iter().map(|key| args!["OBJECT", "IDLETIME", key]));
            idle.iter().map(|seconds| seconds.int()).min().unwrap()
        };
        eventually("the keys are idle", || least_idle() >= 2);
        let changes = || server.client().info_number("persistence", "rdb_changes_since_last_save");
        let (before, desk) = (changes(), Desk::new(&server.url(), &format!("{KEEP_RULE}{field_rule}")));
        for command in ["audit", "doctor", "sweep"] {
            let floor = least_idle();
            desk.run(command).success();
            assert!(least_idle() >= floor, "{command}");
        }
        assert_eq!(changes(), before);
    }
}

#[test]
fn says_when_it_cannot_count_fields() {
    let server = sample(&Launch::plain());
    let report = Desk::new(&server.url(), "").json("audit");
    let is_counted = server.launch.flavor >= Flavor::Redis72;
    assert_eq!(report["patterns"][0]["fields"], if is_counted { json!(5100) } else { json!(null) });
    assert_eq!(report["notes"].to_string().contains("not counted"), !is_counted);
}

#[test]
fn keys_stay_text_on_the_terminal_and_in_the_page() {
    let server = Launch::plain().start();
    for key in [&b"<script>alert(1)</script>:1"[..], b"a\" onclick=\"x:1", b"b:\x1b[2J\n\xff", b""] {
        server.client().call(&args!["HSET", key, "a", 1]);
    }
    let desk = Desk::new(&server.url(), "");
    let text = desk.run("audit --html page.html").success();
    assert!(text.contains(r"b:\x1b[2J\n\xff") && !text.contains('\x1b'), "{text}");
    let page = fs::read_to_string(desk.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert(1)") && !page.contains("<script") && !page.contains("onclick=\""));
    assert_eq!(page.matches("<a href=\"#row").count(), 4);
}

#[test]
fn covers_every_db_unless_told_which() {
    let server = Launch::plain().start();
    let desk = Desk::new(&server.url(), "");
    assert!(desk.run("audit --html page.html").success().starts_with("0 keys"));
    server.client().pipeline([args!["SET", "a", 1], args!["SELECT", 3], args!["MSET", "b:1", 1, "b:2", 1]]);
    assert_eq!(entry(&desk.json("audit")["patterns"], "pattern", "b:<id>")["db"], 3);
    assert_eq!(desk.json("audit --db 0")["keys"], 1);
    assert_eq!(Desk::new(&format!("{}/3", server.url()), "").json("audit")["keys"], 2);
}

#[test]
fn a_url_takes_its_password_from_the_environment() {
    let server = Launch::plain().set("requirepass sesame").start();
    for command in ["audit", "doctor"] {
        let run = |password| {
            Outcome::of(lapse_command().args([command, "--url", &server.url()]).env("LAPSE_PASSWORD", password))
        };
        assert!(!run("sesame").success().contains("sesame"));
        assert!(run("").failure().contains("NOAUTH"));
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let server = sample(&Launch::plain());
    let desk = Desk::new(&server.url(), KEEP_RULE);
    for command in ["audit", "doctor --json", "sweep --apply --undo-file undo", "undo undo"] {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let status =
            desk.command(command).stdout(closed.try_clone().unwrap()).stderr(closed).stdin(Stdio::null()).status();
        assert!(status.unwrap().success(), "{command}");
    }
}

#[test]
fn a_refused_command_gives_a_partial_report_and_a_failure() {
    let server = sample(&Launch::plain());
    server.client().must("ACL SETUSER default -memory");
    let outcome = Desk::new(&server.url(), "").run("audit");
    assert!(outcome.stdout.contains("did not finish"));
    assert!(outcome.failure().contains("refused MEMORY: NOPERM"));
}
