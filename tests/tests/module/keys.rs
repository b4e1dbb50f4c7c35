//! Deadlines follow their key, and end with it.

use lapse_tests::{Client, Launch, args, eventually};

use crate::support::*;

/// Recreates `h` with a command that clears no deadline, so that a stale one would show.
#[track_caller]
fn assert_h_starts_afresh(client: &mut Client, after: &str) {
    client.assert_tracks(0);
    client.must("DEL h");
    client.must("HINCRBY h b 1");
    assert_eq!(client.deadline("h", "b"), NO_TTL, "after {after}");
}

#[test]
fn a_deleted_or_overwritten_key_leaves_no_deadline() {
    let (_server, mut client) = start();
    let lines = [
        "DEL h",
        "UNLINK other h",
        "HDEL h a b",
        "HGETDEL h FIELDS 2 a b",
        "EXPIRE h -1",
        "PEXPIREAT h 1",
        "FLUSHDB",
        "FLUSHDB ASYNC",
        "FLUSHALL",
        "FLUSHALL ASYNC",
        "SET h x",
        "SET h x KEEPTTL",
        "SETEX h 100 x",
        "PSETEX h 100000 x",
        "MSET other x h x",
        "BITOP NOT h string",
        "BITOP AND h missing",
        "SUNIONSTORE h set",
        "SINTERSTORE h missing",
        "SDIFFSTORE h set",
        "ZUNIONSTORE h 1 set",
        "ZINTERSTORE h 1 set",
        "ZDIFFSTORE h 1 set",
        "ZRANGESTORE h geo 0 -1",
        "SORT set STORE h",
        "SORT missing STORE h",
        "GEORADIUS geo 0 0 10 km STORE h",
        "GEOSEARCHSTORE h geo FROMLONLAT 0 0 BYRADIUS 10 km",
        "RENAME string h",
        "RENAME plain h",
        "COPY string h REPLACE",
        "COPY plain h REPLACE",
    ];
    for line in lines {
        eprintln!("{line}");
        client.transaction(&["SET string x", "SADD set 1", "GEOADD geo 0 0 here", "HSET plain b 1"]);
        client.seed("h");
        client.must(line);
        assert_h_starts_afresh(&mut client, line);
    }
}

#[test]
fn a_key_restored_over_a_hash_has_none_of_its_deadlines() {
    let (_server, mut client) = start();
    client.must("HSET plain b 1");
    let payload = client.must("DUMP plain");
    client.seed("h");
    assert_eq!(client.call(&args!["RESTORE", "h", 0, payload.bytes(), "REPLACE"]), "OK");
    assert_eq!(client.deadline("h", "b"), NO_TTL);
    client.seed("h");
    assert_eq!(client.call(&args!["RESTORE", "h", 1, payload.bytes(), "REPLACE", "ABSTTL"]), "OK");
    assert_h_starts_afresh(&mut client, "a RESTORE that had already expired");
}

#[test]
fn a_key_that_expires_leaves_no_deadline() {
    let (_server, mut client) = start();
    client.seed("h");
    client.must("PEXPIRE h 1");
    eventually("the key expires untouched", || client.run("DBSIZE") == 0);
    assert_h_starts_afresh(&mut client, "active expiry");

    client.must("DEBUG SET-ACTIVE-EXPIRE 0");
    for write in ["HINCRBY h b 1", "HSETEX h KEEPTTL FIELDS 1 b 1", "LAPSE.HINCRBY h key:100000 b 1"] {
        client.seed("h");
        client.must("PEXPIRE h 1");
        sleep_past(lapse_tests::unix_ms() + 2);
        client.must(write);
        assert_eq!(client.run("HGETALL h").texts(), ["b", "1"], "{write}");
        assert_eq!(client.deadline("h", "b"), NO_TTL, "{write}");
    }
}

#[test]
fn the_timer_copes_with_a_key_that_is_past_its_own_ttl() {
    let (_server, mut client) = start();
    client.must("DEBUG SET-ACTIVE-EXPIRE 0");
    client.seed("h");
    client.transaction(&["HPEXPIRE h 20 FIELDS 1 a", "PEXPIRE h 5"]);
    sleep_past(lapse_tests::unix_ms() + 50);
    assert_eq!(client.run("EXISTS h"), 0);
    assert_h_starts_afresh(&mut client, "both expiries");
}

#[test]
fn an_evicted_key_leaves_no_deadline() {
    let (_server, mut client) = connect(&Launch::with_module().set("maxmemory-policy allkeys-random"));
    client.seed("h");
    client.must("CONFIG SET maxmemory 1");
    eventually("the key is evicted", || client.run("DBSIZE") == 0);
    client.must("CONFIG SET maxmemory 0");
    assert_h_starts_afresh(&mut client, "eviction");
}

#[test]
fn deadlines_go_where_the_key_goes() {
    let (server, mut client) = start();
    let journeys: [(&str, &[(u32, &str)]); 11] = [
        ("RENAME h g", &[(0, "g")]),
        ("RENAME h h", &[(0, "h")]),
        ("RENAMENX h g", &[(0, "g")]),
        ("RENAMENX h taken", &[(0, "h")]),
        ("MOVE h 2", &[(2, "h")]),
        ("COPY h g", &[(0, "g"), (0, "h")]),
        ("COPY h taken", &[(0, "h")]),
        ("COPY h taken REPLACE", &[(0, "h"), (0, "taken")]),
        ("COPY h h DB 2", &[(0, "h"), (2, "h")]),
        ("SWAPDB 0 2", &[(2, "h")]),
        ("SWAPDB 0 0", &[(0, "h")]),
    ];
    for (line, places) in journeys {
        client.must("FLUSHALL");
        client.must("HSET taken b 1");
        client.seed("h");
        client.must(line);
        assert!(client.must("CLIENT INFO").text().contains(" db=0 "), "{line} changed the client's db");
        let state = Snapshot::of(&server);
        let with_deadline = state.0.iter().filter(|(_, content)| content.deadline == FAR);
        let found: Vec<_> = with_deadline.map(|(place, _)| (place.db, str::from_utf8(&place.key).unwrap())).collect();
        assert_eq!(found, places, "{line}");
        client.assert_tracks(places.len());
    }
}

#[test]
fn a_copy_expires_on_its_own() {
    let (_server, mut client) = start();
    client.seed("h");
    client.transaction(&["HPEXPIRE h 20 FIELDS 2 a b", "COPY h g", "HPERSIST h FIELDS 2 a b"]);
    eventually("the copy expires", || client.run("DBSIZE") == 1);
    assert_eq!(client.run("HLEN h"), 2);
}

#[test]
fn a_swapped_db_expires_its_own_fields_only() {
    let (_server, mut client) = start();
    client.seed("h");
    client.must("SELECT 1");
    client.seed("h");
    client.transaction(&["HPEXPIRE h 20 FIELDS 2 a b", "SWAPDB 0 1"]);
    eventually("db 0 empties", || !client.info("keyspace").contains_key("db0"));
    assert_eq!(client.run("HLEN h"), 2);
}

#[test]
fn flushdb_spares_the_other_dbs() {
    let (_server, mut client) = start();
    client.seed("h");
    client.must("SELECT 1");
    client.seed("h");
    client.transaction(&["FLUSHDB", "SELECT 0"]);
    assert_eq!(client.deadline("h", "b"), FAR);
    client.assert_tracks(1);
}

#[test]
fn a_merging_reload_takes_the_saved_deadlines() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    client.seed("h");
    client.must("SAVE");
    client.seed("unsaved");
    client.must("DEBUG RELOAD NOSAVE NOFLUSH MERGE");
    assert_eq!(client.run("HPEXPIRETIME h FIELDS 2 a b").ints(), [NO_TTL, FAR]);
    assert_eq!(client.run("HLEN unsaved"), 2);
}
