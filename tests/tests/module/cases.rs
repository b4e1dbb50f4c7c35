//! Results that other implementations got wrong. Each starts from `a=1 b=2`, with a deadline on `b`.

use lapse_tests::{Flavor, Launch, eventually};

use crate::support::*;

#[test]
fn the_condition_comes_before_a_past_deadline() {
    let (_server, mut client) = start();
    client.seed("h");
    assert_eq!(client.run("HEXPIREAT h 1 GT FIELDS 1 b").ints(), [0]);
    assert_eq!(client.deadline("h", "b"), FAR);
}

#[test]
fn a_write_with_a_past_deadline_leaves_no_empty_key() {
    let (_server, mut client) = start();
    assert_eq!(client.run("HSETEX n EXAT 1 FIELDS 1 a 1"), 1);
    assert_eq!(client.run("DBSIZE"), 0);
}

#[test]
fn hincrbyfloat_keeps_the_deadline_on_a_replica_and_through_the_aof() {
    let (mut server, mut client) = connect(&with_aof(Launch::with_module()));
    let replica = replica_of(&server);
    client.seed("h");
    assert_eq!(client.run("HINCRBYFLOAT h b 1.5"), "3.5");
    assert_eq!(client.deadline("h", "b"), FAR);
    let state = Snapshot::of(&server);
    replica.catch_up_with(&server);
    state.assert_held_by(&replica);
    server.restart();
    state.assert_held_by(&server);
}

#[test]
fn hincrby_starts_over_on_a_due_field() {
    let (server, mut client) = start_without_timer();
    let replica = replica_of(&server);
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(client.run("HINCRBY h a 5"), 5);
    replica.catch_up_with(&server);
    for mut client in [client, replica.client()] {
        assert_eq!(client.run("HGET h a"), "5");
        assert_eq!(client.deadline("h", "a"), NO_TTL);
    }
}

#[test]
fn fxx_fails_on_a_due_field_and_reports_its_expiry() {
    only_if!(host() != Flavor::Valkey91);
    let (server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    let mut events = Events::of(&server, "KA");
    assert_eq!(client.run("HSETEX h FXX FIELDS 1 a 9"), 0);
    assert_eq!(events.payloads(), ["hexpired"]);
}

#[test]
fn a_deadline_follows_rename_and_move() {
    let (_server, mut client) = start();
    client.seed("h");
    client.transaction(&["HPEXPIRE h 100 FIELDS 1 a", "RENAME h g", "MOVE g 1"]);
    client.must("SELECT 1");
    eventually("a expires in its new place", || client.run("HLEN g") == 1);
    assert_eq!(client.deadline("g", "b"), FAR);
}

#[test]
fn a_malformed_hgetdel_deletes_nothing() {
    only_if!(host() != Flavor::Valkey91);
    let (_server, mut client) = start();
    client.seed("h");
    assert!(client.run("HGETDEL h FOO 1 a").is_error());
    assert_eq!(client.run("HGET h a"), "1");
}

/// Redis 7.4 and 8.8 revive it.
#[test]
fn hexpire_does_not_revive_a_due_field() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(client.run("HEXPIRE h 100 FIELDS 1 a").ints(), [NO_FIELD]);
    assert_eq!(client.run("HEXISTS h a"), 0);
}

/// Redis 8.8 loses the write.
#[test]
fn keepttl_does_not_keep_a_deadline_that_has_passed() {
    only_if!(host() < Flavor::Redis88);
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(client.run("HSETEX h KEEPTTL FIELDS 1 a 9"), 1);
    assert_eq!(client.run("HGET h a"), "9");
    assert_eq!(client.deadline("h", "a"), NO_TTL);
}
