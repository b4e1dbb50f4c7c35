//! Field names in events, as in Redis 8.8's subkey notifications.

use bstr::{BString, ByteSlice};
use lapse_tests::{Flavor, Launch, Server, args, eventually};

use crate::support::*;

/// The subkey messages about deadlines that a fixed series of commands and expiries causes.
fn messages(server: &Server, flags: &str) -> Vec<(BString, BString)> {
    let mut events = Events::of(server, flags);
    let mut client = server.client();
    client.must("SELECT 2");
    for (key, field) in [(&b"h"[..], &b"a"[..]), (b"", b""), (b"k|\xff", b"1:x,\n\x00"), (b"line\nbreak", b"a")] {
        client.call(&args!["HSET", key, field, 1, "b", 2]);
        client.call(&args!["HEXPIRE", key, 1000, "FIELDS", 4, field, "missing", "b", field]);
        client.call(&args!["HPERSIST", key, "FIELDS", 2, "missing", field]);
        client.call(&args!["HEXPIRE", key, 1000, "NX", "FIELDS", 2, "b", field]);
        client.call(&args!["HGETEX", key, "PERSIST", "FIELDS", 2, "b", "b"]);
        client.call(&args!["HGETEX", key, "EX", 1000, "FIELDS", 2, "missing", "b"]);
        client.call(&args!["HDEL", key, "b"]);
        client.call(&args!["HSETEX", key, "PX", 5, "FIELDS", 1, field, 1]);
        eventually("the field expires", || client.run("DBSIZE") == 0);
    }
    let is_about_deadlines = |text: &BString| text.contains_str("hexpire") || text.contains_str("hpersist");
    events
        .messages()
        .into_iter()
        .filter(|(channel, payload)| is_about_deadlines(channel) || is_about_deadlines(payload))
        .collect()
}

#[test]
fn each_channel_carries_what_redis_8_8_sends() {
    only_if!(module_owns_deadlines() && Flavor::Redis88.is_installed());
    let reference = Launch::of(Flavor::Redis88).set("hz 500").start();
    for channels in ["S", "T", "I", "V", "STIV"] {
        let subject = Launch::plain().module(&format!("notify-subkey-events {channels}")).start();
        let expected = messages(&reference, &format!("KEh{channels}"));
        assert!(expected.iter().any(|(channel, _)| channel.starts_with(b"__subkey")));
        assert_eq!(messages(&subject, "KEh"), expected, "{channels}");
    }
}

#[test]
fn they_are_off_by_default() {
    let seen = messages(&Launch::with_module().set("hz 500").start(), "KEA");
    assert!(!seen.is_empty() && seen.iter().all(|(channel, _)| channel.starts_with(b"__key")), "{seen:?}");
}

/// The fields that `hexpired` messages on `__subkeyevent` name, sorted.
fn expired_fields(events: &mut Events) -> Vec<String> {
    let messages = events.messages().into_iter().filter(|(channel, _)| channel == "__subkeyevent@0__:hexpired");
    let lists: Vec<_> = messages.map(|(_, payload)| payload.to_string()).collect();
    let entries = lists.iter().flat_map(|list| list.split_once('|').unwrap().1.split(','));
    let mut fields: Vec<_> = entries.map(|entry| entry.split_once(':').unwrap().1.to_owned()).collect();
    fields.sort();
    fields
}

#[test]
fn every_field_is_named_once_whether_its_hash_goes_whole_or_not() {
    only_if!(module_owns_deadlines());
    let (server, mut client) = connect(&Launch::plain().module("notify-subkey-events T"));
    for whole in [true, false] {
        let mut events = ahead_of_deadline(|deadline| {
            client.must("DEL h");
            client.must(if whole { "PING" } else { "HSET h stays 1" });
            client.fill("h", 3000, deadline);
            Events::of(&server, "h")
        });
        eventually("the fields expire", || client.stat("fields") == 0);
        let mut expected: Vec<_> = (0..3000).map(|number| format!("field:{number}")).collect();
        expected.sort();
        assert_eq!(expired_fields(&mut events), expected);
    }
}

#[test]
fn a_field_that_a_read_finds_due_is_named_too() {
    only_if!(module_owns_deadlines());
    let (server, mut client) = connect(&Launch::plain().module("notify-subkey-events T active-expire no"));
    client.seed("h");
    client.make_due("h", "a");
    let mut events = Events::of(&server, "h");
    client.must("HGET h a");
    assert_eq!(expired_fields(&mut events), ["a"]);
}
