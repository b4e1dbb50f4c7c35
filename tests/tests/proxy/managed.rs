//! Servers without the module, and servers that gain or lose it. What both paths share is in `rules`.

use lapse_tests::{Flavor, Launch, Proxy, Reply, eventually};

use crate::rig::*;

#[test]
fn a_field_rule_is_an_error_at_start_where_the_server_has_no_field_ttls() {
    let server = Launch::plain().start();
    match Proxy::try_start(&server.url(), FIELD_RULE) {
        Ok(_) => assert!(Flavor::under_test().has_native_field_ttls()),
        Err(log) => {
            assert!(!Flavor::under_test().has_native_field_ttls(), "{log}");
            assert_contains(&log, "the rule for ad:<id> on line 5");
            assert_contains(&log, "load the Lapse module");
        }
    }
}

#[test]
fn blocking_expiry_is_warned_of_at_start() {
    for (launch, is_warned) in [
        (Launch::plain().set("lazyfree-lazy-expire no"), true),
        (Launch::plain().set("lazyfree-lazy-expire yes"), false),
        (Launch::with_module(), false),
    ] {
        let log = Rig::start(launch, KEY_RULE).proxy.process.log();
        assert_eq!(log.contains("CONFIG SET lazyfree-lazy-expire yes"), is_warned, "{log}");
    }
}

#[test]
fn a_server_that_hides_its_admin_commands_is_enough() {
    let hidden = ["CONFIG", "MODULE", "DEBUG", "CLIENT", "ACL", "EVAL", "EVALSHA"];
    let launch = hidden.iter().fold(Launch::plain(), |launch, name| launch.set(format!("rename-command {name} \"\"")));
    let rig = Rig::start(launch, KEY_RULE);
    assert_eq!(rig.client().run("HSET ad:1 a 1"), 1);
    assert_ttl(rig.key_ttl("ad:1"), HOUR);
}

#[test]
fn a_transaction_that_may_have_replaced_the_key_is_counted_as_unenforced() {
    let rig = Rig::plain(KEY_RULE);
    rig.client().batch("MULTI; HSET ad:1 a 1; EVAL return(1) 1 ad:1; EXEC");
    assert_eq!(rig.key_ttl("ad:1"), NO_TTL);
    assert_eq!(rig.proxy.metric(r#"lapse_unenforced_writes_total{reason="transaction""#), 1.0);
}

#[test]
fn a_transaction_that_changes_db_puts_no_ttl_on_a_namesake() {
    let rig = Rig::plain(KEY_RULE);
    rig.direct().batch("SELECT 1; SET ad:1 precious");
    rig.client().batch("MULTI; HSET ad:1 a 1; SELECT 1; EXEC");
    assert_eq!(rig.direct().batch("SELECT 1; PTTL ad:1")[1], NO_TTL);
}

#[test]
fn no_write_fails_or_lacks_its_ttl_when_the_server_comes_back_without_the_module() {
    for commands in ["HSET ad:1 a 1; HLEN ad:1", "MULTI; HSET ad:1 a 1; EXEC"] {
        for send in WHOLE_AND_STEPWISE {
            let mut rig = Rig::with_module(KEY_RULE);
            let mut client = rig.client();
            client.must("HSET ad:2 a 1");
            rig.server.launch.module = None;
            rig.server.restart();
            eventually("the server is reached", || client.run("PING") == "PONG");
            let replies = send(&mut client, commands);
            assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
            assert!(rig.key_ttl("ad:1") > 0, "{commands}");
        }
    }
}

#[test]
fn a_write_is_counted_as_unenforced_if_the_module_is_gone_and_the_server_will_not_say_so() {
    let mut rig = Rig::with_module(KEY_RULE);
    let mut client = rig.warm_client();
    rig.server.launch = Launch::plain().set(r#"rename-command COMMAND """#);
    rig.server.restart();
    eventually("a write succeeds", || !client.run("HSET ad:1 a 1").is_error());
    assert_eq!(rig.proxy.metric(r#"lapse_unenforced_writes_total{reason="server""#), 1.0);
    rig.proxy.await_log("no longer has the module");
}

#[test]
fn a_field_rule_is_counted_as_unenforced_until_the_module_is_back() {
    if Flavor::under_test().has_native_field_ttls() {
        return;
    }
    let mut rig = Rig::with_module(FIELD_RULE);
    let mut client = rig.warm_client();
    rig.server.launch.module = None;
    rig.server.restart();
    eventually("a write succeeds", || !client.run("HSET ad:1 a 1").is_error());
    assert_eq!(rig.proxy.metric(r#"lapse_unenforced_writes_total{reason="server""#), 1.0);
    rig.proxy.await_log("load the Lapse module");
    rig.server.launch = Launch::with_module();
    rig.server.restart();
    eventually("writes get their TTL", || !client.run("HSET ad:1 a 1").is_error() && rig.field_ttl("ad:1", "a") > 0);
}
