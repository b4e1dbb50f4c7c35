//! Fields go when they are due: by the timer, or by the first command that would see them.

use lapse_tests::{Launch, Reply, args, eventually, unix_ms};

use crate::support::*;

#[test]
fn the_timer_removes_due_fields_and_the_last_one_takes_the_key() {
    let (server, mut client) = start();
    client.must("SELECT 3");
    client.seed("h");
    client.seed("whole");
    let mut events = Events::of(&server, "KA");
    client.must("HPEXPIRE h 5 FIELDS 1 a");
    client.must("HPEXPIRE whole 50 FIELDS 2 a b");
    let mut seen = Vec::new();
    eventually("both hashes expire untouched", || {
        seen.extend(events.messages().into_iter().map(|(channel, event)| format!("{channel} {event}")));
        seen.len() >= 5
    });
    let of = |key: &str| {
        let channel = format!("__keyspace@3__:{key} ");
        seen.iter().filter_map(|line| line.strip_prefix(&channel)).collect::<Vec<_>>()
    };
    assert_eq!(of("h"), ["hexpire", "hexpired"]);
    assert_eq!(of("whole"), ["hexpire", "hexpired", "del"]);
    assert_eq!(client.run("KEYS *").texts(), ["h"]);
    assert_eq!(client.run("HGETALL h").texts(), ["b", "2"]);
    client.assert_tracks(1);
}

#[test]
fn the_timer_goes_in_deadline_order_and_is_never_early() {
    only_if!(module_owns_deadlines());
    let (server, mut client) = start();
    let mut ranks: Vec<i64> = (0..40).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut ranks);
    let mut events = ahead_of_deadline(|first| {
        client.must("FLUSHALL");
        client.pipeline(
            ranks.iter().map(|rank| args!["HSETEX", rank, "PXAT", first + 50 + rank * 10, "FIELDS", 1, "a", 1]),
        );
        (first + 50, Events::of(&server, "Eg"))
    });
    let mut gone = Vec::new();
    eventually("every hash is gone", || {
        gone.extend(events.1.payloads().iter().map(|key| key.to_string().parse::<i64>().unwrap()));
        assert!(gone.iter().all(|rank| events.0 + rank * 10 <= unix_ms()), "early: {gone:?}");
        gone.len() == ranks.len()
    });
    assert!(gone.is_sorted(), "{gone:?}");
}

#[test]
fn large_hashes_with_scattered_deadlines_lose_exactly_their_due_fields() {
    let (_server, mut client) = start();
    let (first, mut random) = (unix_ms() + 100, fastrand::Rng::with_seed(1));
    // One hash takes more than one turn, and one has every deadline due.
    let sizes = [("long", 50_000), ("short", 2000), ("all-due", 2000)];
    let stays = |key: &str, number: usize| key != "all-due" && number.is_multiple_of(10);
    for (key, fields) in sizes {
        client.must(format!("HSET {key} lasting 1"));
        client.pipeline((0..fields).map(|number| {
            let deadline = if stays(key, number) { FAR } else { first + random.i64(0..500) };
            args!["HSETEX", key, "PXAT", deadline, "FIELDS", 1, number, 1]
        }));
    }
    sleep_past(first + 500);
    client.assert_tracks(5200);
    for (key, fields) in sizes {
        let mut question = args!["HPEXPIRETIME", key, "FIELDS", fields + 1, "lasting"];
        question.extend((0..fields).flat_map(|number| args![number]));
        let expected = (0..fields).map(|number| if stays(key, number) { FAR } else { NO_FIELD });
        assert!(client.call(&question).ints().into_iter().eq([NO_TTL].into_iter().chain(expected)), "{key}");
        let left = (0..fields).filter(|&number| stays(key, number)).count() + 1;
        assert_eq!(client.run(format!("HKEYS {key}")).items().len(), left, "{key}");
    }
}

#[test]
fn an_earlier_deadline_wakes_the_timer_and_a_later_one_outlives_it() {
    let (_server, mut client) = start();
    client.seed("far");
    ahead_of_deadline(|deadline| {
        client.must(format!("HSETEX h PXAT {deadline} FIELDS 4 extended 1 persisted 1 rewritten 1 counted 1"));
        client.must(format!("HSETEX witness PXAT {} FIELDS 1 a 1", deadline + 20));
        client.must(format!("HPEXPIREAT h {FAR} FIELDS 1 extended"));
        client.must("HPERSIST h FIELDS 1 persisted");
        client.must("HSET h rewritten 2");
        client.must("HINCRBY h counted 1");
    });
    eventually("the witness expires", || client.run("DBSIZE") == 2);
    let deadlines = client.run("HPEXPIRETIME h FIELDS 4 extended persisted rewritten counted");
    assert_eq!(deadlines.ints(), [FAR, NO_TTL, NO_TTL, NO_FIELD]);
}

#[test]
fn no_hash_command_sees_a_due_field() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start_without_timer();
    client.must("SELECT 5");
    let lines = [
        "HGET h a",
        "hget h a",
        "HMGET h a b",
        "HEXISTS h a",
        "HSTRLEN h a",
        "HLEN h",
        "HGETALL h",
        "HKEYS h",
        "HVALS h",
        "HSCAN h 0",
        "HRANDFIELD h",
        "HRANDFIELD h -20 WITHVALUES",
        "HSET h a 5",
        "HMSET h a 5",
        "HSETNX h a 5",
        "HDEL h a",
        "HINCRBY h a 5",
        "HINCRBYFLOAT h a 5",
        "HPEXPIRETIME h FIELDS 2 a b",
        "HTTL h FIELDS 1 a",
        "HPERSIST h FIELDS 1 a",
        "HGETDEL h FIELDS 1 a",
        "HGETEX h PERSIST FIELDS 1 a",
        "HSETEX h FNX FIELDS 1 a 5",
        "LAPSE.HSET h key:100000 a 5",
        "LAPSE.HSETNX h key:100000 a 5",
        "LAPSE.HINCRBY h key:100000 a 5",
        "LAPSE.HINCRBYFLOAT h key:100000 a 5",
    ];
    for line in lines {
        client.seed("h");
        client.must("HDEL h a");
        let expected = (client.must(line), client.deadline("h", "a"));
        client.seed("h");
        client.make_due("h", "a");
        assert_eq!((client.run(line), client.deadline("h", "a")), expected, "{line}");
    }
}

#[test]
fn a_due_field_hides_nothing_in_another_db() {
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.must("SELECT 1");
    client.seed("h");
    client.make_due("h", "a");
    client.must("SELECT 0");
    assert_eq!(client.run("HGET h a"), "1");
    assert_eq!(client.deadline("h", "a"), NO_TTL);
}

#[test]
fn a_field_that_falls_due_between_queueing_and_exec_is_gone() {
    let (server, mut client) = start_without_timer();
    client.seed("h");
    for line in ["MULTI", "HGET h a", "HINCRBY h a 5"] {
        client.must(line);
    }
    server.client().make_due("h", "a");
    assert_eq!(client.run("EXEC").items(), [Reply::Nil, Reply::Int(5)]);
    assert_eq!(client.deadline("h", "a"), NO_TTL);
}

#[test]
fn time_stands_still_inside_a_transaction() {
    let (_server, mut client) = start();
    client.seed("h");
    let replies =
        client.transaction(&["HPEXPIRE h 2 FIELDS 1 a", "DEBUG SLEEP 0.02", "HGET h a", "HGETEX h PERSIST FIELDS 1 a"]);
    assert_eq!(replies.items()[2], "1");
    assert_eq!(replies.items()[3].items(), ["1"]);
    assert_eq!(client.deadline("h", "a"), NO_TTL);
}

#[test]
fn time_stands_still_inside_a_script() {
    let (_server, mut client) = start();
    client.seed("h");
    let script = "redis.call('HPEXPIRE', 'h', 2, 'FIELDS', 1, 'a')
        for i = 1, 5e6 do end
        return {redis.call('HGET', 'h', 'a'), redis.call('HPERSIST', 'h', 'FIELDS', 1, 'a')[1]}";
    assert_eq!(client.call(&["EVAL", script, "0"]).items(), [Reply::Bulk("1".into()), Reply::Int(1)]);
}

#[test]
fn other_clients_expire_nothing_under_a_busy_script() {
    let (server, mut client) = connect(&Launch::with_module().set("lua-time-limit 1"));
    let mut other = server.client();
    let script = "while redis.call('HGET', 'h', 'a') do end return 'vanished'";
    ahead_of_deadline(|deadline| {
        other.run("SCRIPT KILL");
        client = server.client();
        eventually("no script runs", || !client.run(format!("HSETEX h PXAT {deadline} FIELDS 1 a 1")).is_error());
        client.send_bytes(&lapse_tests::encode(&["EVAL", script, "0"]));
        eventually("the script is busy", || other.run("PING").is_error() || unix_ms() > deadline);
    });
    for _ in 0..20 {
        assert!(other.run("HGET h a").error().starts_with("BUSY"));
    }
    assert_eq!(other.run("SCRIPT KILL"), "OK");
    assert!(client.read().error().contains("killed"));
    eventually("the field expires afterwards", || client.run("DBSIZE") == 0);
}

#[test]
fn a_read_only_script_sees_no_due_field() {
    only_if!(host() >= lapse_tests::Flavor::Redis70);
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(client.call(&["EVAL_RO", "return redis.call('HGET', KEYS[1], 'a')", "1", "h"]), Reply::Nil);
}

#[test]
fn seconds_round_up() {
    only_if!(host() <= lapse_tests::Flavor::Redis88);
    let (_server, mut client) = start();
    client.seed("h");
    let replies = client.transaction(&["HPEXPIRE h 100001 FIELDS 1 a", "HTTL h FIELDS 1 a", "HPTTL h FIELDS 1 a"]);
    assert_eq!((replies.items()[1].ints(), replies.items()[2].ints()), (vec![101], vec![100_001]));
}

#[test]
fn info_counts_keys_fields_backlog_and_lag() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start_without_timer();
    let counts = |client: &mut lapse_tests::Client| {
        ["keys", "fields", "due_fields", "expired_fields"].map(|name| client.stat(name))
    };
    assert_eq!(counts(&mut client), [0, 0, 0, 0]);
    client.seed("h");
    client.fill("large", 1000, FAR);
    assert_eq!(counts(&mut client), [2, 1001, 0, 0]);
    assert_eq!(client.stat("expiry_lag_ms"), 0);
    assert!(client.stat("index_bytes") > 1000 * "field:0".len() as i64);
    client.make_due("h", "a");
    sleep_past(unix_ms() + 30);
    assert_eq!(counts(&mut client), [2, 1002, 1, 0]);
    assert!(client.stat("expiry_lag_ms") >= 30);
    client.must("HGET h a");
    assert_eq!(counts(&mut client), [2, 1001, 0, 1]);
    assert_eq!(client.stat("expiry_lag_ms"), 0);
}

#[test]
fn sort_patterns_see_no_due_field() {
    only_if!(host() != lapse_tests::Flavor::Redis74);
    let (_server, mut client) = start_without_timer();
    client.seed("h");
    client.must("RPUSH names h");
    client.make_due("h", "a");
    assert_eq!(client.run("SORT names BY nosort GET *->a").items(), [Reply::Nil]);
}

#[test]
fn hstat_counts_fields_and_deadlines_without_touching_the_key() {
    only_if!(module_owns_deadlines());
    let (_server, mut client) = start();
    client.seed("h");
    let payload = client.must("DUMP h");
    client.call(&args!["RESTORE", "idle", 0, payload.bytes(), "IDLETIME", 1000]);
    let counts = ["h", "idle", "missing"].map(|key| client.must(format!("LAPSE.HSTAT {key}")).ints());
    assert_eq!(counts, [[2, 1], [2, 0], [0, 0]]);
    assert!(client.run("OBJECT IDLETIME idle").int() >= 1000);
}

/// The module looks at a command before the server has accepted it, whatever state its client is in.
#[test]
fn any_kind_of_client_may_be_the_one_that_meets_a_due_field() {
    let (server, mut client) = start_without_timer();
    let replica = replica_of(&server);
    for state in ["CLIENT NO-TOUCH ON", "CLIENT NO-EVICT ON", "CLIENT TRACKING ON BCAST", "SUBSCRIBE news", "MULTI"] {
        for line in ["HGET h a", "HGETALL h", "SET h x", "HGET h", "HSET"] {
            client.seed("h");
            client.make_due("h", "a");
            replica.catch_up_with(&server);
            for mut odd in [replica.client(), server.client()] {
                odd.run(state);
                odd.run(line);
                assert!(!odd.run("PING").is_error(), "{state}, {line}");
            }
            assert_ne!(client.run("HGET h a"), "1", "{state}, {line}");
        }
    }
}
