//! While writes are paused nothing is deleted; afterwards nothing builds on a due field.

use lapse_tests::{Client, Launch, Server, Signal, eventually};

use crate::support::*;

/// Pauses writes, during which `a` of the seeded hash `h` falls due.
fn pause_across_a_deadline(client: &mut Client, mut before_the_deadline: impl FnMut(&mut Client)) {
    ahead_of_deadline(|deadline| {
        client.must("CLIENT UNPAUSE");
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        client.must("CLIENT PAUSE 60000 WRITE");
        before_the_deadline(client);
    });
}

fn offset(server: &Server) -> i64 {
    server.client().info_number("replication", "master_repl_offset")
}

#[test]
fn a_pause_hides_due_fields_and_replicates_nothing() {
    let (primary, mut client) = start();
    let replica = replica_of(&primary);
    client.must("CONFIG SET repl-ping-replica-period 1000");
    let mut paused_at = 0;
    pause_across_a_deadline(&mut client, |_| paused_at = offset(&primary));
    assert_due_field_is_hidden_but_kept(&mut client);
    assert_eq!(offset(&primary), paused_at);

    client.must("CLIENT UNPAUSE");
    eventually("the timer resumes", || offset(&primary) > paused_at);
    replica.catch_up_with(&primary);
    assert_eq!(replica.client().run("HLEN h"), 1);
}

#[test]
fn a_write_held_by_a_pause_does_not_build_on_a_field_that_fell_due() {
    let (primary, mut client) = start_without_timer();
    let replica = replica_of(&primary);
    for write in ["HINCRBY h a 5", "HINCRBYFLOAT h a 5", "HSETNX h a 5", "LAPSE.HINCRBY h key:1000000 a 5"] {
        let mut writer = primary.client();
        pause_across_a_deadline(&mut client, |client| {
            writer = primary.client();
            writer.send(write);
            eventually("the write is held", || client.info_number("clients", "blocked_clients") == 1);
        });
        client.must("CLIENT UNPAUSE");
        writer.read();
        assert_eq!(client.run("HGET h a"), "5", "{write}");
        assert_eq!(client.deadline("h", "a"), NO_TTL, "{write}");
        replica.catch_up_with(&primary);
        Snapshot::of(&primary).assert_held_by(&replica);
    }
}

#[test]
fn a_read_queued_during_a_pause_finds_the_field_if_it_was_rewritten_meanwhile() {
    let (server, mut client) = start();
    pause_across_a_deadline(&mut client, |_| {});
    let mut reader = server.client();
    reader.must("MULTI");
    reader.must("HGET h a");
    client.must("CLIENT UNPAUSE");
    client.must("HSET h a 9");
    assert_eq!(reader.run("EXEC").items(), ["9"]);
}

#[test]
fn a_failover_that_waits_for_its_replica_deletes_nothing() {
    let (old, new) = ahead_of_deadline(|deadline| {
        let (old, mut client) = connect(&Launch::with_module());
        let new = replica_of(&old);
        new.process.signal(Signal::STOP);
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        client.must("FAILOVER");
        (old, new)
    });
    assert_due_field_is_hidden_but_kept(&mut old.client());
    new.process.signal(Signal::CONT);
    eventually("the new primary expires the field for both", || old.client().run("HLEN h") == 1);
    old.catch_up_with(&new);
    Snapshot::of(&new).assert_held_by(&old);
}
