//! What docs/commands.md lists as different from Redis 8, where no other topic shows it on the way.

use lapse_tests::{Flavor, Launch, Reply, args, unix_ms};

use crate::support::*;

#[test]
fn dump_carries_deadlines_only_where_they_are_native() {
    let (_server, mut client) = start();
    client.seed("h");
    let payload = client.must("DUMP h");
    assert_eq!(client.call(&args!["RESTORE", "g", 0, payload.bytes()]), "OK");
    assert_eq!(client.run("HLEN g"), 2);
    assert_eq!(client.deadline("g", "b"), if module_owns_deadlines() { NO_TTL } else { FAR });
}

#[test]
fn too_few_arguments_abort_a_transaction_where_the_server_knows_the_arity() {
    let (_server, mut client) = start();
    client.must("MULTI");
    let queued = client.run("HSETEX h FIELDS 1 a");
    let executed = client.run("EXEC");
    let refusal = if host() == Flavor::Redis62 { &executed.items()[0] } else { &queued };
    assert_eq!(refusal.error(), "ERR wrong number of arguments for 'hsetex' command");
    assert_eq!(executed.is_error(), host() != Flavor::Redis62);
}

#[test]
fn an_hset_under_another_name_costs_the_hash_its_deadlines_rather_than_a_value() {
    let (_server, mut client) = connect(&Launch::with_module().set("rename-command HMSET PUT"));
    client.seed("h");
    client.must(format!("HPEXPIREAT h {FAR} FIELDS 1 a"));
    client.must("PUT h b 3");
    let bystander = if module_owns_deadlines() { NO_TTL } else { FAR };
    assert_eq!(client.run("HPEXPIRETIME h FIELDS 2 a b").ints(), [bystander, NO_TTL]);
}

#[test]
fn the_load_is_refused_where_a_command_that_replicas_need_is_renamed() {
    only_if!(module_owns_deadlines());
    let log = start_on(&Launch::with_module().set("rename-command HDEL \"\""), &[]).err().unwrap();
    assert!(log.to_uppercase().contains("HDEL"), "{log}");
}

#[test]
fn keepttl_announces_the_kept_deadline_on_redis_7_4() {
    let (server, mut client) = start();
    client.seed("h");
    let mut events = Events::of(&server, "KA");
    client.must("HSETEX h KEEPTTL FIELDS 1 b 3");
    assert_eq!(events.payloads(), if host() == Flavor::Redis74 { &["hset", "hexpire"][..] } else { &["hset"] });
}

#[test]
fn a_scripts_copy_from_one_of_two_like_hashes_gets_no_deadlines() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    client.seed("h");
    client.transaction(&["SELECT 1", "HSET h a 1 b 2", "SELECT 0"]);
    assert_eq!(client.run("COPY h direct DB 2"), 1);
    assert_eq!(client.scripted("COPY h scripted DB 2"), 1);
    client.must("SELECT 2");
    assert_eq!([client.deadline("direct", "b"), client.deadline("scripted", "b")], [FAR, NO_TTL]);
    assert_eq!(client.stat("dropped_deadlines"), 1);
}

#[test]
fn the_key_of_an_all_due_hash_exists_until_something_deletes_its_fields() {
    only_if!(host() <= Flavor::Redis88);
    let (_server, mut client) = start_without_timer();
    client.must("HSET h a 1");
    client.make_due("h", "a");
    assert_eq!(client.run("EXISTS h"), 1);
    client.must("HGET h a");
    assert_eq!(client.run("EXISTS h"), 0);
}

#[test]
fn memory_usage_and_the_encoding_are_those_of_a_plain_hash() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    client.must("HSET g a 1 b 2");
    client.seed("h");
    for question in ["MEMORY USAGE", "OBJECT ENCODING"] {
        assert_eq!(client.must(format!("{question} h")), client.must(format!("{question} g")));
    }
}

/// As with that server's own EXPIRE, since a replay runs the script again.
#[test]
fn a_relative_ttl_in_a_verbatim_script_starts_again_in_a_replay() {
    only_if!(host() == Flavor::Redis62);
    let (mut server, mut client) = connect(&with_aof(Launch::with_module()).set("lua-replicate-commands no"));
    assert_eq!(client.scripted("HSETEX h EX 1000 FIELDS 1 relative 1"), 1);
    assert_eq!(client.scripted(&format!("HSETEX h PXAT {FAR} FIELDS 1 absolute 1")), 1);
    let at_first = client.deadline("h", "relative");
    sleep_past(unix_ms());
    server.restart();
    assert!(server.client().deadline("h", "relative") > at_first);
    assert_eq!(server.client().deadline("h", "absolute"), FAR);
}

/// Redis 7.2 would crash if the module looked up a key for such a client.
#[test]
fn a_no_touch_client_of_redis_7_2_can_build_on_a_due_field() {
    only_if!(host() >= Flavor::Redis72);
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    client.must("CLIENT NO-TOUCH ON");
    assert_eq!(client.run("HGET h a"), Reply::Nil);
    assert_eq!(client.run("HINCRBY h a 5"), if host() == Flavor::Redis72 { 6 } else { 5 });
}
