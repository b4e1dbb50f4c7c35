//! What a server sends unasked: messages, invalidations and MONITOR's lines.

use lapse_tests::{Reply, args};

use crate::rig::*;

#[test]
fn messages_arrive_whole_and_in_order() {
    let rig = Rig::plain("");
    let mut subscribers = [2, 3].map(|version| {
        let mut client = rig.client();
        client.batch(&format!("HELLO {version}; SUBSCRIBE news"));
        client
    });
    rig.client().pipeline((0..3000).map(|number| args!["PUBLISH", "news", number]));
    for subscriber in &mut subscribers {
        for number in 0..3000 {
            assert_eq!(subscriber.read().texts(), ["message", "news", &number.to_string()]);
        }
    }
}

#[test]
fn a_resp3_subscriber_goes_on_working_among_its_messages() {
    on_both_paths(KEY_RULE, |rig| {
        let (mut client, mut publisher) = (rig.client(), rig.direct());
        client.batch("HELLO 3; SUBSCRIBE news");
        let mut messages = 0;
        for number in 1..=200 {
            publisher.send(format!("PUBLISH news {number}"));
            client.send("HINCRBY ad:1 n 1");
            let mut frame = client.read();
            while let Reply::Push(message) = frame {
                messages += 1;
                assert_eq!(message[2].text(), messages.to_string());
                frame = client.read();
            }
            assert_eq!(frame, number);
        }
        assert!(messages > 0);
        assert_ttl(rig.key_ttl("ad:1"), HOUR);
    });
}

#[test]
fn a_subscriber_that_goes_back_to_resp2_is_held_to_its_commands() {
    let rig = Rig::with_module(KEY_RULE);
    let commands = "HELLO 3; SUBSCRIBE news; HELLO 2; HSET ad:1 a 1; SELECT 1; MULTI";
    assert_eq!(rig.client().stepwise(commands)[3..], rig.direct().stepwise(commands)[3..]);
}

#[test]
fn a_subscriber_may_stay_idle_past_the_timeout() {
    let rig = Rig::plain("timeout = '2s'");
    let mut subscriber = rig.client();
    subscriber.must("SUBSCRIBE news");
    assert_eq!(rig.direct().batch("BLPOP nothing 3; PUBLISH news late")[1], 1);
    assert_eq!(subscriber.read().items()[2], "late");
}

#[test]
fn tracking_invalidates_only_for_the_client_that_read() {
    on_both_paths(KEY_RULE, |rig| {
        let (mut caching, mut other) = (rig.client(), rig.client());
        caching.batch("HELLO 3; CLIENT TRACKING ON; HGET ad:1 a");
        assert_eq!(other.batch("HELLO 3; HGET ad:1 a; HSET ad:1 a 1; ECHO mine")[3], "mine");
        let push = caching.read();
        assert_eq!((push.items()[0].text(), push.items()[1].texts()), ("invalidate".into(), vec!["ad:1".into()]));
    });
}

#[test]
fn tracking_redirects_to_a_resp2_subscriber() {
    let rig = Rig::plain("");
    let (mut listener, mut caching) = (rig.client(), rig.client());
    let id = listener.batch("CLIENT ID; SUBSCRIBE __redis__:invalidate")[0].int();
    caching.batch(&format!("CLIENT TRACKING ON REDIRECT {id} OPTIN; GET ignored; CLIENT CACHING YES; GET cached"));
    rig.client().batch("SET ignored 1; SET cached 1");
    assert_eq!(listener.read().items()[2].texts(), ["cached"]);
}

#[test]
fn monitor_shows_the_commands_that_the_server_gets() {
    on_both_paths(KEY_RULE, |rig| {
        let mut monitor = rig.client();
        assert_eq!(monitor.run("MONITOR"), "OK");
        rig.client().stepwise("HSET ad:1 a 1; ECHO end");
        let mut lines = String::new();
        while !lines.contains(r#""ECHO" "end""#) {
            lines += &monitor.read().text();
        }
        assert_contains(&lines, if rig.has_module() { r#""LAPSE.HSET" "ad:1" "key:"# } else { r#""PEXPIRE" "ad:1""# });
        assert!(!lines.contains("EVAL"), "{lines}");
        monitor.send("RESET");
        while monitor.read() != "RESET" {}
        assert_eq!(monitor.batch("HLEN ad:1; HLEN ad:1"), [1, 1]);
    });
}

#[test]
fn a_second_monitor_is_ignored() {
    let rig = Rig::plain("");
    let mut monitor = rig.client();
    monitor.send_bytes(&script("MONITOR; MONITOR; PING"));
    monitor.must("PING");
    assert!((0..50).any(|_| monitor.read() == "PONG"));
}

#[test]
fn after_a_subscription_inside_a_transaction_writes_are_counted_as_unenforced() {
    let rig = Rig::with_module(KEY_RULE);
    let mut client = rig.client();
    client.stepwise("MULTI; SUBSCRIBE news; EXEC; UNSUBSCRIBE");
    assert_eq!(client.run("HSET ad:1 a 1"), 1);
    assert_eq!(rig.key_ttl("ad:1"), NO_TTL);
    assert_eq!(rig.proxy.metric(r#"lapse_unenforced_writes_total{reason="connection""#), 1.0);
}
