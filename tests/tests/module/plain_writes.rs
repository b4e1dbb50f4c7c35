//! HSET clears a deadline and HDEL drops it, however they arrive, and only if they run.

use lapse_tests::{Client, Flavor, Launch, Server, args, eventually};

use crate::support::*;

/// Each write, and the deadline of `b` once HSETNX has made sure that `b` exists.
const WRITES: [(&str, i64); 8] = [
    ("HSET h b 3", NO_TTL),
    ("hSeT h c 3 b 3", NO_TTL),
    ("HMSET h b 3", NO_TTL),
    ("HDEL h c b", NO_TTL),
    ("HSET h a b", FAR),
    ("HSETNX h b 3", FAR),
    ("HINCRBY h b 1", FAR),
    ("HINCRBYFLOAT h b 1", FAR),
];

/// Sends each write by `route`, and checks the primary, a replica and the AOF.
#[track_caller]
fn check_route(launch: Launch, mut route: impl FnMut(&Server, &mut Client, &str)) {
    let (server, mut client) = connect(&with_aof(launch));
    let replica = replica_of(&server);
    for (write, deadline) in WRITES {
        eprintln!("{write}");
        client.seed("h");
        route(&server, &mut client, write);
        client.must("HSETNX h b 4");
        assert_eq!(client.deadline("h", "b"), deadline);
        let state = Snapshot::of(&server);
        replica.catch_up_with(&server);
        state.assert_held_by(&replica);
        client.must("DEBUG LOADAOF");
        state.assert_held_by(&server);
    }
}

#[test]
fn directly() {
    check_route(Launch::with_module(), |_, client, write| drop(client.must(write)));
}

#[test]
fn as_an_inline_command_through_io_threads() {
    check_route(Launch::with_module().set("io-threads 2").set("io-threads-do-reads yes"), |_, client, write| {
        client.send_bytes(format!("{write}\r\n").as_bytes());
        client.read();
    });
}

#[test]
fn in_a_transaction() {
    check_route(Launch::with_module(), |_, client, write| drop(client.transaction(&["HSET other b 1", write])));
}

#[test]
fn in_a_script() {
    check_route(Launch::with_module(), |_, client, write| drop(client.scripted(write)));
}

#[test]
fn in_a_script_that_replicates_verbatim() {
    only_if!(host() == Flavor::Redis62);
    check_route(Launch::with_module().set("lua-replicate-commands no"), |_, client, write| {
        drop(client.scripted(write))
    });
}

#[test]
fn in_a_function() {
    only_if!(host() >= Flavor::Redis70);
    let library = "#!lua name=test\nredis.register_function('run', function(_, a) return redis.call(unpack(a)) end)";
    check_route(Launch::with_module(), |_, client, write| {
        assert_eq!(client.call(&["FUNCTION", "LOAD", "REPLACE", library]), "test");
        client.must(format!("FCALL run 0 {write}"));
    });
}

#[test]
fn held_by_a_pause() {
    check_route(Launch::with_module(), |server, client, write| {
        let mut operator = server.client();
        operator.must("CLIENT PAUSE 60000 WRITE");
        client.send(write);
        eventually("the write is held", || operator.info_number("clients", "blocked_clients") == 1);
        operator.must("CLIENT UNPAUSE");
        client.read();
    });
}

#[test]
fn queued_before_the_key_had_any_deadline() {
    check_route(Launch::with_module(), |server, client, write| {
        for line in ["FLUSHALL", "MULTI", write] {
            client.must(line);
        }
        server.client().seed("h");
        client.must("EXEC");
    });
}

#[test]
fn queued_in_another_db_than_it_runs_in() {
    check_route(Launch::with_module(), |_, client, write| {
        client.must("SELECT 1");
        client.transaction(&["SELECT 0", write]);
    });
}

#[test]
fn a_write_in_another_db_or_key_clears_nothing() {
    let (_server, mut client) = start();
    client.seed("h");
    client.transaction(&["HSET g b 3", "SELECT 1", "HSET h b 3", "HDEL h b", "SELECT 0"]);
    assert_eq!(client.deadline("h", "b"), FAR);
}

/// The server reuses the memory of a command that never ran, so a later write can be mistaken for it.
#[test]
fn a_write_that_never_ran_clears_nothing() {
    let (server, mut client) = start();
    client.seed("h");
    client.must("ACL SETUSER reader on nopass ~* +@read");
    let mut reader = server.client();
    reader.must("AUTH reader any");
    client.must("CONFIG SET requirepass secret");
    let mut stranger = server.client();
    for round in 0..50 {
        for line in ["MULTI", "HSET h b 3", "HDEL h b", "DISCARD"] {
            client.must(line);
        }
        client.must(format!("HSETNX h first{round} 1"));
        assert!(client.run("HSET h b 3 c").is_error());
        client.must(format!("HSETNX h second{round} 1"));
        assert!(reader.run("HSET h b 3").error().starts_with("NOPERM"));
        client.must(format!("HSETNX h third{round} 1"));
        assert!(stranger.run("HDEL h b").error().starts_with("NOAUTH"));
        client.must(format!("HSETEX h KEEPTTL FIELDS 1 fourth{round} 1"));
        assert_eq!(client.deadline("h", "b"), FAR, "round {round}");
    }
}

#[test]
fn writes_that_never_run_take_bounded_memory_and_cost_no_value() {
    const LIMIT: i64 = 136 << 20;
    let (server, mut client) = start();
    client.seed("h");
    let mut patient = server.client();
    patient.must("MULTI");
    patient.must("HSET h b 3");
    let before = client.info_number("memory", "used_memory");
    let held = |client: &mut Client| client.info_number("memory", "used_memory") - before;
    // Queued together, the commands lie at different addresses, and name 200 MB of fields.
    client.must("MULTI");
    for _ in 0..200 {
        client.call(&args!["HSET", "h", vec![0; 1 << 20], 1]);
    }
    client.must("DISCARD");
    assert!(held(&mut client) < LIMIT, "{} bytes are held", held(&mut client));
    patient.must("EXEC");
    assert_eq!(client.deadline("h", "b"), NO_TTL);
    eventually("it all comes back, now that no command waits", || held(&mut client) < 8 << 20);
}

#[test]
fn a_long_transaction_clears_exactly_the_fields_that_it_writes() {
    let (_server, mut client) = start();
    client.fill("h", 20_000, FAR);
    let writes = (0..10_000).map(|number| args!["HSET", "h", format!("field:{number}"), 2]);
    client.pipeline([args!["MULTI"]].into_iter().chain(writes).chain([args!["EXEC"]]));
    assert_eq!(client.run("HPEXPIRETIME h FIELDS 3 field:0 field:9999 field:10000").ints(), [NO_TTL, NO_TTL, FAR]);
    client.assert_tracks(10_000);
}
