//! `LAPSE.HSET` and its relatives: the original write and its TTL in one step.

use lapse_tests::{Client, Launch, Reply, args, eventually, unix_ms};

use crate::support::*;

const HOUR: i64 = 3_600_000;

/// Each command, and what follows its TTL to write the field `f`.
const COMMANDS: [(&str, &str); 5] =
    [("HSET", "f 1"), ("HMSET", "f 1"), ("HSETNX", "f 1"), ("HINCRBY", "f 1"), ("HINCRBYFLOAT", "f 1.5")];

/// The TTLs of the key `h` and of its field `f` in hours, or [`NO_TTL`].
fn hours_left(client: &mut Client) -> (i64, i64) {
    let hours = |ms: i64| if ms < 0 { ms } else { (ms + HOUR / 2) / HOUR };
    (hours(client.must("PTTL h").int()), hours(client.must("HPTTL h FIELDS 1 f").ints()[0]))
}

#[test]
fn replies_and_values_are_those_of_the_original_command() {
    let ((_server, mut client), (_plain, mut plain)) = (start(), connect(&Launch::plain()));
    let state = [
        "FLUSHALL",
        "SET string x",
        "HSET h int 10 text abc float 1.5 max 9223372036854775807 huge 1e4932 padded 01 inf inf",
    ];
    let lines = [
        "HSET h new 1",
        "HSET h int 1 new 2 new 3",
        "HSET fresh a 1",
        "HSET string a 1",
        "HSET h a 1 b",
        "HMSET h int 1 new 2",
        "HMSET string a 1",
        "HMSET h a 1 b",
        "HSETNX h int 1",
        "HSETNX h new 1",
        "HSETNX string a 1",
        "HINCRBY h int -15",
        "HINCRBY h new 5",
        "HINCRBY h text 1",
        "HINCRBY h float 1",
        "HINCRBY h padded 1",
        "HINCRBY h max 1",
        "HINCRBY h int x",
        "HINCRBY h int +1",
        "HINCRBY fresh a 1.5",
        "HINCRBY string a 1",
        "HINCRBY string a x",
        "HINCRBYFLOAT h float 0.1",
        "HINCRBYFLOAT h int 5.0e3",
        "HINCRBYFLOAT h new -0",
        "HINCRBYFLOAT h new 0x10",
        "HINCRBYFLOAT h new 1e-20",
        "HINCRBYFLOAT h max 0.25",
        "HINCRBYFLOAT h text 1",
        "HINCRBYFLOAT h huge 1e4932",
        "HINCRBYFLOAT h inf 1",
        "HINCRBYFLOAT h int nan",
        "HINCRBYFLOAT h int inf",
        "HINCRBYFLOAT fresh a x",
        "HINCRBYFLOAT string a 1",
    ];
    for protocol in [2, 3] {
        for line in lines {
            let (command, rest) = line.split_once(' ').unwrap();
            let (key, rest) = rest.split_once(' ').unwrap();
            let outcome = |client: &mut Client, line: &str| {
                client.must(format!("HELLO {protocol}"));
                client.transaction(&state);
                client.run(line);
                let frame = bstr::BString::from(client.last_frame());
                (frame, client.run(format!("HMGET {key} a int new float max")), client.run("DBSIZE"))
            };
            let expected = outcome(&mut plain, line);
            for ttl in ["field:3600000", "key:3600000"] {
                let rewritten = format!("LAPSE.{command} {key} {ttl} {rest}");
                assert_eq!(outcome(&mut client, &rewritten), expected, "{rewritten}");
            }
        }
    }
}

#[test]
fn names_and_values_are_bytes() {
    let (_server, mut client) = start();
    for name in [&b""[..], b"\x00\xff\r\n"] {
        assert_eq!(client.call(&args!["LAPSE.HSET", name, "field:3600000,key:3600000", name, name]), 1);
        assert_eq!(client.call(&args!["HGET", name, name]).bytes(), name);
        assert!(client.call(&args!["HTTL", name, "FIELDS", 1, name]).ints()[0] > 0);
        assert!(client.call(&args!["TTL", name]).int() > 0);
    }
}

#[test]
fn a_new_field_and_key_get_what_the_terms_say() {
    let (_server, mut client) = start();
    let terms = [
        ("field:7200000", (NO_TTL, 2)),
        ("field-nx:7200000", (NO_TTL, 2)),
        ("key:7200000", (2, NO_TTL)),
        ("key-nx:7200000", (2, NO_TTL)),
        ("field:3600000,key:7200000", (2, 1)),
        ("key-nx:7200000,field-nx:3600000", (2, 1)),
    ];
    for (command, rest) in COMMANDS {
        for (ttl, expected) in terms {
            client.must("DEL h");
            client.must(format!("LAPSE.{command} h {ttl} {rest}"));
            assert_eq!(hours_left(&mut client), expected, "{command} {ttl}");
        }
    }
}

#[test]
fn an_existing_deadline_is_never_shortened_and_nx_leaves_it_alone() {
    let (_server, mut client) = start();
    for (command, rest) in COMMANDS.into_iter().filter(|(command, _)| *command != "HSETNX") {
        let unmentioned_field = if command.starts_with("HINCRBY") { 2 } else { NO_TTL };
        let terms = [
            ("field:3600000", (2, 2)),
            ("field:10800000", (2, 3)),
            ("field-nx:3600000", (2, 2)),
            ("field-nx:10800000", (2, 2)),
            ("key:3600000", (2, unmentioned_field)),
            ("key:10800000", (3, unmentioned_field)),
            ("key-nx:10800000", (2, unmentioned_field)),
            ("field:10800000,key-nx:3600000", (2, 3)),
        ];
        for (ttl, expected) in terms {
            client.transaction(&["DEL h", "HSETEX h EX 7200 FIELDS 1 f 1", "EXPIRE h 7200"]);
            client.must(format!("LAPSE.{command} h {ttl} {rest}"));
            assert_eq!(hours_left(&mut client), expected, "{command} {ttl}");
        }
    }
}

#[test]
fn each_field_of_one_write_is_judged_on_its_own() {
    let (_server, mut client) = start();
    for (term, extends) in [("field", true), ("field-nx", false)] {
        client.seed("h");
        client.must("HSET h untouched 1");
        client.must("HSETEX h EX 600 FIELDS 1 near 1");
        let near = client.deadline("h", "near");
        let earliest = unix_ms() + HOUR;
        assert_eq!(client.run(format!("LAPSE.HSET h {term}:{HOUR} a 5 b 5 near 5 new 5 b 6")), 1);
        let fresh = client.deadline("h", "new");
        // The server's clock is cached, so it may lag ours a little.
        assert!((earliest - 1000..=unix_ms() + HOUR).contains(&fresh), "{fresh}");
        let deadlines = client.run("HPEXPIRETIME h FIELDS 4 a b near untouched").ints();
        assert_eq!(deadlines, [fresh, FAR, if extends { fresh } else { near }, NO_TTL], "{term}");
    }
}

#[test]
fn a_due_field_starts_a_new_window() {
    let (_server, mut client) = start_without_timer();
    for (command, rest) in COMMANDS {
        client.must("HSET h f 100 other 1");
        client.make_due("h", "f");
        client.must(format!("LAPSE.{command} h field-nx:{HOUR} {rest}"));
        assert_eq!(client.run("HGET h f"), &rest["f ".len()..], "{command}");
        assert_eq!(hours_left(&mut client), (NO_TTL, 1), "{command}");
    }
}

#[test]
fn the_written_field_and_key_expire() {
    let (_server, mut client) = start();
    client.must("LAPSE.HSET by-field field:10 a 1");
    client.must("LAPSE.HINCRBY by-key key:10 a 1");
    eventually("both hashes are gone", || client.run("DBSIZE") == 0);
}

#[test]
fn the_original_event_fires_once_and_first() {
    let (server, mut client) = start();
    let mut events = Events::of(&server, "KA");
    for ((command, rest), event) in COMMANDS.into_iter().zip(["hset", "hset", "hset", "hincrby", "hincrbyfloat"]) {
        client.must(format!("LAPSE.{command} {command} field:{HOUR},key:{HOUR} {rest}"));
        let mut seen = events.payloads();
        assert_eq!(seen.remove(0), event);
        assert!(seen.iter().all(|other| other == "hexpire" || other == "expire"), "{command}: {seen:?}");
    }
}

#[test]
fn a_write_that_fails_or_writes_nothing_changes_nothing() {
    let (server, mut client) = connect(&with_aof(Launch::with_module()));
    client.transaction(&["SET string x", "HSET h f text"]);
    let ttl = format!("field:{HOUR},key:{HOUR}");
    let mut lines: Vec<_> =
        COMMANDS.iter().map(|(command, rest)| format!("LAPSE.{command} string {ttl} {rest}")).collect();
    lines.extend(["HINCRBY", "HINCRBYFLOAT"].map(|command| format!("LAPSE.{command} h {ttl} f 1")));
    lines.extend(["HINCRBY", "HINCRBYFLOAT"].map(|command| format!("LAPSE.{command} missing {ttl} f x")));
    lines.extend(["HSET", "HMSET"].map(|command| format!("LAPSE.{command} h {ttl} f 1 g")));
    let logged = client.info_number("persistence", "aof_current_size");
    let mut events = Events::of(&server, "KA");
    client.must("WATCH h string missing");
    for line in lines {
        assert!(client.run(&line).is_error(), "{line}");
    }
    assert_eq!(client.run(format!("LAPSE.HSETNX h {ttl} f 1")), 0);
    assert_eq!(events.payloads(), [""; 0]);
    assert_eq!(client.info_number("persistence", "aof_current_size"), logged);
    assert_eq!(client.transaction(&["TTL string", "DBSIZE"]).ints(), [NO_TTL, 2]);
    assert_eq!(hours_left(&mut client), (NO_TTL, NO_TTL));
}

#[test]
fn a_malformed_ttl_is_an_error_and_changes_nothing() {
    let (_server, mut client) = start();
    let malformed = [
        "",
        ",",
        "1000",
        "field",
        "field:",
        "field:0",
        "key:0",
        "field:-5",
        "field:1.5",
        "field:1s",
        "field: 5",
        "field:5,",
        ",key:5",
        "ttl:5",
        "field:5,field:5",
        "field:5,field-nx:5",
        "key-nx:5,key:5",
        "field:5,key:5,key:5",
        "field:70368744177663",
        "key:9223372036854775807",
        "field:99999999999999999999",
        "field:5\0",
        "field:5,key:x",
    ];
    for (command, _) in COMMANDS {
        for ttl in malformed {
            let reply = client.call(&[&format!("LAPSE.{command}"), "h", ttl, "f", "1"]);
            assert!(matches!(&reply, Reply::Error(text) if text.starts_with("ERR ")), "{command} {ttl:?}: {reply:?}");
        }
        assert!(client.run(format!("LAPSE.{command} h field:5 f")).error().contains("wrong number of arguments"));
    }
    assert_eq!(client.run("DBSIZE"), 0);
}

/// Every command with every kind of term, on new and existing fields, by every route.
fn write_in_every_way(client: &mut Client) -> Vec<String> {
    let mut keys = Vec::new();
    for (command, rest) in COMMANDS {
        for ttl in ["field:7200000", "field:1800000,key:7200000", "field-nx:7200000,key-nx:7200000", "key:7200000"] {
            for route in ["direct", "multi", "script"] {
                for existing in [false, true] {
                    let key = format!("{command}/{ttl}/{route}/{existing}");
                    if existing {
                        client.must(format!("HSETEX {key} EX 3600 FIELDS 2 f 1 g 1"));
                    }
                    let line = format!("LAPSE.{command} {key} {ttl} {rest}");
                    let reply = match route {
                        "direct" => client.run(&line),
                        "multi" => client.transaction(&[&line]).items()[0].clone(),
                        _ => client.scripted(&line),
                    };
                    assert!(!reply.is_error(), "{line}: {reply:?}");
                    keys.push(key);
                }
            }
        }
    }
    keys
}

fn key_hours(client: &mut Client, keys: &[String]) -> Vec<i64> {
    client.pipeline(keys.iter().map(|key| args!["TTL", key])).iter().map(|ttl| (ttl.int() + 1800) / 3600).collect()
}

#[test]
fn values_and_both_kinds_of_deadline_replicate_and_survive_the_aof() {
    let (mut server, mut client) = connect(&with_aof(Launch::with_module()));
    let replica = replica_of(&server);
    let keys = write_in_every_way(&mut client);
    let (state, hours) = (Snapshot::of(&server), key_hours(&mut client, &keys));
    replica.catch_up_with(&server);
    server.restart();
    for copy in [&server, &replica] {
        state.assert_held_by(copy);
        assert_eq!(key_hours(&mut copy.client(), &keys), hours);
    }
}

#[test]
fn they_replicate_as_commands_that_redis_8_knows() {
    only_if!(successor().is_installed());
    let (primary, replica) = with_native_replica(successor());
    let mut client = primary.client();
    let keys = write_in_every_way(&mut client);
    replica.catch_up_with(&primary);
    Snapshot::of(&primary).assert_held_by(&replica);
    assert_eq!(key_hours(&mut replica.client(), &keys), key_hours(&mut client, &keys));
}

#[test]
fn a_key_ttl_is_logged_as_a_point_in_time() {
    let (mut server, mut client) = connect(&with_aof(Launch::with_module()));
    client.must("LAPSE.HSET h key:100 a 1");
    server.process.kill();
    sleep_past(unix_ms() + 101);
    server.restart();
    assert_eq!(server.client().run("EXISTS h"), 0);
}
