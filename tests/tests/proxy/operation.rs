//! Signals, the admin endpoint and logs.

use lapse_tests::{Client, Flavor, Launch, Signal, args, eventually};
use serde_json::Value;

use crate::rig::*;

fn reload(rig: &Rig, settings: &str, outcome: &str) {
    let metric = format!("lapse_reloads_total{{outcome=\"{outcome}\"}}");
    let before = rig.proxy.metric(&metric);
    rig.proxy.reload(&format!("threads = 1\n{settings}"));
    eventually(&format!("the reload is {outcome}"), || rig.proxy.metric(&metric) > before);
}

#[test]
fn sighup_changes_the_rules_and_drops_no_connection() {
    on_both_paths(KEY_RULE, |rig| {
        let (mut writer, mut busy, mut subscriber, mut queuing) =
            (rig.client(), rig.client(), rig.client(), rig.client());
        subscriber.must("SUBSCRIBE news");
        queuing.stepwise("MULTI; HSET ad:queued a 1");
        let mut count = 0;
        let work = || {
            count += 1;
            assert_eq!(busy.run("HINCRBY ad:busy n 1"), count);
        };
        amid(work, || {
            reload(
                rig,
                &format!("[[rule]]\nmatch = 'new:*'\nkey_ttl = '3h'\n{}", KEY_RULE.replace("1h", "2h")),
                "applied",
            );
            writer.batch("HSET ad:1 a 1; HSET new:1 a 1");
            reload(rig, "", "applied");
            writer.must("HSET ad:2 a 1");
        });
        assert_ttl(rig.key_ttl("ad:1"), 2 * HOUR);
        assert_ttl(rig.key_ttl("new:1"), 3 * HOUR);
        assert_eq!(rig.key_ttl("ad:2"), NO_TTL);
        assert_eq!(queuing.run("EXEC").ints(), [1]);
        assert_eq!(writer.run("PUBLISH news still"), 1);
    });
}

#[test]
fn a_bad_file_keeps_the_old_rules() {
    let rig = Rig::plain(KEY_RULE);
    reload(&rig, &KEY_RULE.replace("1h", "soon"), "refused");
    rig.proxy.await_log("lapse.toml:7: key_ttl");
    if !Flavor::under_test().has_native_field_ttls() {
        reload(&rig, FIELD_RULE, "refused");
    }
    rig.client().must("HSET ad:1 a 1");
    assert_ttl(rig.key_ttl("ad:1"), HOUR);
}

#[test]
fn a_change_that_needs_a_restart_says_so() {
    let rig = Rig::plain("");
    reload(&rig, "[limits]\nmax_clients = 1", "applied");
    rig.proxy.await_log("need a restart");
    let _both_served = [rig.warm_client(), rig.warm_client()];
}

#[test]
fn sigterm_finishes_what_has_begun() {
    for launch in paths(KEY_RULE) {
        let mut rig = Rig::start(launch, &format!("timeout = '60s'\ndrain_timeout = '10m'\n{KEY_RULE}"));
        let [mut idle, mut writer, mut queuing, mut subscriber, mut blocked] = [(); 5].map(|()| rig.warm_client());
        queuing.stepwise("MULTI; HSET ad:2 a 1");
        subscriber.must("SUBSCRIBE news");
        blocked.send("BLPOP jobs 0");
        rig.await_blocked(1);
        rig.direct().must("CLIENT PAUSE 60000 WRITE");
        writer.send_bytes(&script("HSET ad:1 a 1; HLEN ad:1"));
        rig.await_blocked(2);

        rig.proxy.process.signal(Signal::TERM);
        for client in [&mut idle, &mut subscriber, &mut blocked] {
            client.assert_closed();
        }
        eventually("the proxy stops listening", || Client::try_connect(rig.proxy.port()).is_err());
        rig.direct().must("CLIENT UNPAUSE");
        assert_eq!(writer.last_replies(), [1, 1]);
        assert_eq!(queuing.run("EXEC").ints(), [1]);
        assert!(rig.proxy.process.wait().success());
        assert_ttl(rig.key_ttl("ad:1").min(rig.key_ttl("ad:2")), HOUR);
    }
}

#[test]
fn sigterm_answers_every_write_that_ran() {
    let mut rig = Rig::plain("drain_timeout = '10m'");
    let (mut client, mut answered) = (rig.warm_client(), 0);
    while let Ok(reply) = client.try_run("INCR n") {
        answered = reply.int();
        if answered == 100 {
            rig.proxy.process.signal(Signal::TERM);
        }
    }
    assert!(rig.proxy.process.wait().success());
    assert_eq!(rig.direct().run("INCRBY n 0"), answered);
}

#[test]
fn a_client_cannot_hold_up_the_drain_for_good() {
    let mut rig = Rig::plain("drain_timeout = '100ms'");
    let mut stubborn = rig.client();
    stubborn.must("MULTI");
    rig.proxy.process.signal(Signal::TERM);
    assert!(rig.proxy.process.wait().success());
    assert_contains(&rig.proxy.process.log(), "clients_cut_off=1");
}

#[test]
fn metrics_count_requests_latency_clients_and_rewrites() {
    on_both_paths(&format!("{KEY_RULE}[[rule]]\nmatch = 'odd\"\\\\:*'\nkey_ttl = '1h'"), |rig| {
        let mut client = rig.client();
        client.batch("HSET ad:1 a 1; GET k; SELECT 1; MULTI; HSET ad:2 a 1; EXEC; KEYS *");
        assert_eq!(rig.proxy.metric("lapse_requests_total"), 7.0);
        assert_eq!(rig.proxy.metric(r#"lapse_rewrites_total{rule="ad:<id>"}"#), 2.0);
        assert_eq!(rig.proxy.metric("lapse_clients "), 1.0);
        assert!(rig.proxy.metric("lapse_latency_seconds_count") >= 1.0);
        assert!(rig.proxy.metric("lapse_upstream_connections") >= 2.0);
        assert_contains(&rig.proxy.http("GET", "/metrics").1, r#"lapse_rewrites_total{rule="odd\"\\\\:*"} 0"#);
    });
}

#[test]
fn health_follows_the_server() {
    let mut rig = Rig::plain("");
    let node = format!("127.0.0.1:{}", rig.server.port());
    let await_state = |rig: &Rig, status, word, up| {
        eventually(&format!("the server is {word}"), || {
            rig.proxy.http("GET", "/health") == (status, format!("{node} {word}\n"))
                && rig.proxy.metric("lapse_upstream_up") == up
        });
    };
    await_state(&rig, 200, "up", 1.0);
    rig.server.process.signal(Signal::STOP);
    await_state(&rig, 503, "down", 0.0);
    rig.server.restart();
    await_state(&rig, 200, "up", 1.0);
}

#[test]
fn the_admin_endpoint_is_read_only() {
    let rig = Rig::plain("");
    assert_eq!(rig.proxy.http("HEAD", "/health").1, "");
    assert_eq!(rig.proxy.http("GET", "/config").0, 404);
    for method in ["POST", "PUT", "DELETE"] {
        assert_eq!(rig.proxy.http(method, "/metrics").0, 405);
    }
}

#[test]
fn a_key_cannot_forge_a_log_line_in_either_format() {
    for format in ["text", "json"] {
        let rig = Rig::start(Launch::with_module(), &format!("log_format = '{format}'\n{KEY_RULE}"));
        rig.client().call(&args!["PERSIST", b"ad:\"\nERROR forged\x1b[2J\xff"]);
        rig.proxy.await_log("the application manages a key");
        let log = rig.proxy.process.log();
        assert!(!log.contains("\nERROR") && !log.contains('\x1b'), "{log}");
        if format == "json" {
            let events: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
            assert!(events.iter().all(|event| event["timestamp"].is_string() && event["message"].is_string()), "{log}");
            assert!(events.iter().any(|event| event["level"] == "WARN" && event["rule"] == "ad:<id>"), "{log}");
        }
    }
}
