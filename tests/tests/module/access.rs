//! The commands as the rest of the server sees them: COMMAND, ACLs, client tracking and `maxmemory`.

use lapse_tests::{Client, Flavor, Launch, Reply, Server};

use crate::support::*;

const READS: [&str; 4] =
    ["HTTL h FIELDS 1 b", "HPTTL h FIELDS 1 b", "HEXPIRETIME h FIELDS 1 b", "HPEXPIRETIME h FIELDS 1 b"];
const WRITES: [&str; 8] = [
    "HSETEX h EX 100 FIELDS 1 b 3",
    "HGETEX h EX 100 FIELDS 1 b",
    "HGETDEL h FIELDS 1 b",
    "HEXPIRE h 100 FIELDS 1 b",
    "HPEXPIRE h 100000 FIELDS 1 b",
    "HEXPIREAT h 1 FIELDS 1 b",
    "HPEXPIREAT h 1 FIELDS 1 b",
    "HPERSIST h FIELDS 1 b",
];
const LAPSE_WRITES: [&str; 5] = [
    "LAPSE.HSET h field:100000 b 3",
    "LAPSE.HMSET h key:100000 b 3",
    "LAPSE.HSETNX h field:100000 c 3",
    "LAPSE.HINCRBY h field:100000 b 3",
    "LAPSE.HINCRBYFLOAT h field:100000 b 3",
];

fn writes() -> impl Iterator<Item = &'static str> {
    WRITES.into_iter().chain(LAPSE_WRITES)
}

fn name(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

fn command_info(client: &mut Client, line: &str) -> Vec<Reply> {
    client.must(format!("COMMAND INFO {}", name(line))).items()[0].items().to_vec()
}

fn user(server: &Server, rules: &str) -> Client {
    let mut client = server.client();
    client.must(format!("ACL SETUSER tested reset on nopass {rules}"));
    client.must("AUTH tested any");
    client
}

#[track_caller]
fn assert_denied(client: &mut Client, line: &str) {
    let reply = client.run(line);
    assert!(reply.is_error() && reply.error().starts_with("NOPERM"), "{line}: {reply:?}");
}

#[test]
fn command_getkeys_finds_the_key() {
    let (_server, mut client) = start();
    for line in writes().chain(READS) {
        assert_eq!(client.must(format!("COMMAND GETKEYS {line}")).texts(), ["h"], "{line}");
    }
}

#[test]
fn command_info_matches_redis_8() {
    only_if!(host() < Flavor::Redis88 && Flavor::Redis88.is_installed());
    let ((_server, mut client), (_reference, mut reference)) = (start(), connect(&Launch::of(Flavor::Redis88)));
    let is_added = |line: &&str| module_owns_deadlines() || ["HSETEX", "HGETEX", "HGETDEL"].contains(&name(line));
    for line in WRITES.into_iter().chain(READS).filter(is_added) {
        let (found, expected) = (command_info(&mut client, line), command_info(&mut reference, line));
        let flags: Vec<_> = found[2].texts().into_iter().filter(|flag| flag != "module").collect();
        assert_eq!(flags, expected[2].texts(), "flags of {line}");
        assert_eq!(found[3..6], expected[3..6], "key positions of {line}");
        if host() >= Flavor::Redis70 {
            assert_eq!(found[1], expected[1], "arity of {line}");
            let access = format!("COMMAND GETKEYSANDFLAGS {line}");
            assert_eq!(client.run(&access), reference.run(&access), "{access}");
        }
        if host() >= Flavor::Redis72 {
            assert_eq!(found[6], expected[6], "ACL categories of {line}");
        }
    }
}

#[test]
fn key_patterns_bind_every_command() {
    let (server, mut client) = start();
    client.seed("h");
    let before = Snapshot::of(&server);
    let mut outsider = user(&server, "~other:* +@all");
    for line in writes().chain(READS) {
        assert_denied(&mut outsider, line);
        assert!(outsider.scripted(line).is_error(), "{line} in a script");
    }
    before.assert_held_by(&server);
}

#[test]
fn read_and_write_patterns_are_told_apart() {
    // Valkey lets a reader run its own HGETEX.
    only_if!((Flavor::Redis70..=Flavor::Redis88).contains(&host()));
    let (server, mut client) = start();
    client.seed("h");
    let mut reader = user(&server, "%R~h +@all");
    writes().for_each(|line| assert_denied(&mut reader, line));
    READS.into_iter().for_each(|line| drop(reader.must(line)));
    let mut writer = user(&server, "%W~h +@all");
    let revealing = ["HGETEX h FIELDS 1 b", "HGETDEL h FIELDS 1 b", LAPSE_WRITES[3], LAPSE_WRITES[4]];
    READS.into_iter().chain(revealing).for_each(|line| assert_denied(&mut writer, line));
    LAPSE_WRITES[..3].iter().for_each(|line| drop(writer.must(line)));
}

#[test]
fn a_user_who_may_not_write_hashes_cannot_through_the_module() {
    let (server, mut client) = start();
    client.seed("h");
    let before = Snapshot::of(&server);
    for rules in ["~* +@read", "~* +@all -@write", "~* +@all -@hash"] {
        eprintln!("{rules}");
        let mut restricted = user(&server, rules);
        for line in writes() {
            assert_denied(&mut restricted, line);
            assert!(restricted.scripted(line).is_error(), "{line} in a script");
        }
    }
    before.assert_held_by(&server);
}

#[test]
fn a_user_who_may_not_read_hashes_cannot_through_the_module() {
    let (server, mut client) = start();
    client.seed("h");
    for rules in ["~* +@all -@read", "~* +@all -@hash"] {
        eprintln!("{rules}");
        let mut restricted = user(&server, rules);
        READS.into_iter().for_each(|line| assert_denied(&mut restricted, line));
    }
}

#[test]
fn the_hash_category_grants_the_commands_from_7_2_and_their_names_do_before() {
    let (server, mut client) = start();
    for line in writes().chain(READS) {
        client.seed("h");
        let mut by_category = user(&server, "~* +@hash");
        assert_eq!(by_category.run(line).is_error(), host() < Flavor::Redis72, "{line}");
        user(&server, &format!("~* +@hash +{}", name(line))).must(line);
    }
}

#[test]
fn a_lapse_write_needs_the_right_to_its_original() {
    let (server, mut client) = start();
    for line in LAPSE_WRITES {
        let original = &name(line)["LAPSE.".len()..];
        for rules in [format!("~* +{}", name(line)), format!("~* +@all -{original}")] {
            assert_denied(&mut user(&server, &rules), line);
        }
        assert_eq!(client.run("DBSIZE"), 0);
        user(&server, &format!("~* +{} +{original}", name(line))).must(line);
        client.must("DEL h");
    }
}

#[test]
fn hiding_a_due_field_needs_no_rights_and_grants_none() {
    let (server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(user(&server, "~h +hget").run("HGET h a"), Reply::Nil);
    client.make_due("h", "b");
    assert_denied(&mut user(&server, "~* +@all -hget"), "HGET h b");
    assert_eq!(client.run("ACL LOG").items().len(), 1);
}

/// A RESP3 connection that has `h` in its cache.
fn caching(server: &Server, read: &str) -> Client {
    let mut client = server.client();
    for line in ["HELLO 3", "CLIENT TRACKING ON", read] {
        client.must(line);
    }
    client
}

/// Runs `line` and says whether an invalidation of `h` came before or right after its reply.
fn is_invalidated(client: &mut Client, line: &str) -> bool {
    client.send(line);
    client.send("ECHO done");
    let replies: Vec<_> = std::iter::repeat_with(|| client.read()).take_while(|reply| *reply != "done").collect();
    replies.iter().any(|reply| matches!(reply, Reply::Push(parts) if parts[1].texts() == ["h"]))
}

#[test]
fn writes_invalidate_cached_reads_and_reads_do_not() {
    let (server, mut client) = start();
    for line in writes().chain(READS) {
        for read in ["HGET h b", READS[0]] {
            client.seed("h");
            let mut cache = caching(&server, read);
            client.must(line);
            assert_eq!(is_invalidated(&mut cache, "PING"), !READS.contains(&line), "{read}, then {line}");
        }
    }
}

#[test]
fn expiry_by_the_timer_invalidates_and_trips_watch() {
    let (server, mut client) = start();
    let (mut cache, mut watcher) = ahead_of_deadline(|deadline| {
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        let mut watcher = server.client();
        watcher.must("WATCH h");
        (caching(&server, "HGET h a"), watcher)
    });
    assert_eq!(cache.read().items()[1].texts(), ["h"]);
    assert_eq!(watcher.transaction(&["PING"]), Reply::Nil);
}

#[test]
fn the_client_whose_read_finds_a_due_field_is_invalidated_too() {
    only_if!(host() != Flavor::Valkey91);
    let (server, mut client) = start_without_timer();
    let (mut finder, mut bystander) = ahead_of_deadline(|deadline| {
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        (caching(&server, "HGETALL h"), caching(&server, "HGETALL h"))
    });
    assert!(is_invalidated(&mut finder, "HGET h a"));
    assert!(is_invalidated(&mut bystander, "PING"));
}

#[test]
fn a_full_server_refuses_new_values_but_still_expires_and_deletes() {
    let (_server, mut client) = start();
    client.seed("h");
    client.seed("doomed");
    client.must("CONFIG SET maxmemory 1");
    for line in LAPSE_WRITES.into_iter().chain([WRITES[0]]) {
        assert!(client.run(line).error().starts_with("OOM"), "{line}");
    }
    assert_eq!(client.run("HGETDEL h FIELDS 1 a").items(), ["1"]);
    // These servers count a deadline as new data.
    only_if!(![Flavor::Redis74, Flavor::Valkey91].contains(&host()));
    client.must("HPEXPIRE doomed 5 FIELDS 2 a b");
    lapse_tests::eventually("the hash expires", || client.run("DBSIZE") == 1);
}

#[test]
fn a_read_only_replica_refuses_the_writes() {
    let (primary, mut client) = start();
    client.seed("h");
    let replica = replica_of(&primary);
    let mut client = replica.client();
    for line in writes() {
        assert!(client.run(line).error().starts_with("READONLY"), "{line}");
    }
    READS.into_iter().for_each(|line| drop(client.must(line)));
}

#[test]
fn the_internal_command_is_not_for_clients() {
    let (_server, mut client) = start();
    assert!(client.run("LAPSE.INTERNAL").is_error());
    assert!(client.scripted("LAPSE.INTERNAL").is_error());
}

#[test]
fn a_change_of_rights_or_of_user_binds_at_once() {
    let (server, mut operator) = start();
    operator.must("ACL SETUSER reader on nopass ~* +@all -@write");
    let mut client = user(&server, "~* +@all");
    client.must(WRITES[0]);
    operator.transaction(&["ACL SETUSER tested -@write"]);
    assert_denied(&mut client, WRITES[0]);
    operator.must("ACL SETUSER tested +@all");
    client.must(WRITES[0]);
    client.must("AUTH reader any");
    assert_denied(&mut client, WRITES[0]);
}

#[test]
fn a_selector_for_some_keys_grants_nothing_on_others() {
    if Flavor::under_test() >= Flavor::Redis70 {
        let (server, mut admin) = start();
        admin.must("HSET h b 2");
        let mut client = server.client();
        admin.call(&["ACL", "SETUSER", "tested", "on", "nopass", "~*", "+@all", "-@write", "(~mine:* +hset)"]);
        client.must("AUTH tested any");
        writes().for_each(|line| assert_denied(&mut client, line));
        assert_eq!(client.run("HTTL h FIELDS 1 b").ints(), [-1]);
    }
}

#[test]
fn rights_hold_where_the_acl_command_is_renamed() {
    if Flavor::under_test() >= Flavor::Redis70 {
        let launch = Launch::with_module().set("rename-command ACL ''").set("user tested on nopass ~* +@all -@write");
        let (_server, mut client) = connect(&launch);
        client.must("HSETEX h FIELDS 1 b 2");
        client.must("AUTH tested any");
        writes().for_each(|line| assert_denied(&mut client, line));
    }
}
