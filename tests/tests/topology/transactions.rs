//! MULTI and WATCH in a cluster.

use std::thread;

use lapse_tests::{Client, Reply, args, eventually};

use crate::{Migration, three_shards};

/// Sends each command only after the last reply, and returns the reply to EXEC.
fn step_by_step(client: &mut Client, commands: &[&str]) -> Reply {
    assert_eq!(client.run("MULTI"), "OK");
    commands.iter().for_each(|command| assert_eq!(client.run(command), "QUEUED"));
    client.run("EXEC")
}

#[test]
fn a_transaction_on_one_slot_runs_however_it_arrives() {
    let (_cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    let commands = [args!["MULTI"], args!["PING"], args!["HSET", "ad:{a}", "x", 1], args!["INCR", "a"], args!["EXEC"]];
    assert_eq!(client.pipeline(commands)[4].items()[1..], [1, 1]);
    assert_eq!(step_by_step(&mut client, &["PING", "HSET ad:{a} y 1", "INCR a"]).items()[1..], [1, 2]);
    assert!(client.run("HTTL ad:{a} FIELDS 2 x y").ints().iter().all(|ttl| *ttl > 86_000));
    assert_eq!(step_by_step(&mut client, &[]), Reply::Array(Vec::new()));

    for command in ["MULTI", "INCR a", "DISCARD"] {
        client.must(command);
    }
    assert_eq!(client.run("GET a"), "2");
    assert_eq!(client.run("EXEC").error(), "ERR EXEC without MULTI");
}

#[test]
fn a_transaction_across_shards_runs_nothing_and_says_why() {
    let (_cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    assert!(step_by_step(&mut client, &["SET a 1", "SET b 1"]).error().contains("CROSSSLOT"));
    let replies = client.pipeline([args!["MULTI"], args!["SET", "a", 1], args!["SET", "b", 1], args!["EXEC"]]);
    assert!(replies[3].error().contains("CROSSSLOT"), "{replies:?}");
    assert!(step_by_step(&mut client, &["SET a 1", "GET"]).error().contains("wrong number of arguments"));

    let replies = client.pipeline([args!["MULTI"], args!["SET", "a", 1], args!["DBSIZE"], args!["EXEC"]]);
    assert!(replies[2].error().contains("in a cluster") && replies[3].error().starts_with("EXECABORT"), "{replies:?}");
    assert_eq!(client.run("DBSIZE"), 0);
}

#[test]
fn watch_guards_a_transaction() {
    let (_cluster, proxy) = three_shards(false, "");
    let (mut client, mut rival) = (proxy.client(), proxy.client());
    client.must("WATCH a");
    client.must("SET b elsewhere");
    assert_eq!(step_by_step(&mut client, &["INCR a"]).ints(), [1]);

    client.must("WATCH a");
    rival.must("SET a 10");
    assert_eq!(step_by_step(&mut client, &["INCR a"]), Reply::Nil);

    client.must("WATCH a");
    assert!(client.run("WATCH b").error().contains("bound to another shard"));
    assert!(step_by_step(&mut client, &["INCR c"]).error().contains("CROSSSLOT"));
    rival.must("SET a 20");
    assert_eq!(step_by_step(&mut client, &["INCR a"]).ints(), [21], "the failed EXEC ended the WATCH");
}

#[test]
fn a_transaction_follows_its_key_unless_that_was_watched() {
    let (cluster, proxy) = three_shards(false, "");
    let (mut client, mut watcher) = (proxy.client(), proxy.client());
    client.must("SET a 1");
    watcher.must("WATCH a");
    let migration = Migration::begin("a", &cluster.nodes[2], &cluster.nodes[0]);
    migration.carry("a");
    assert_eq!(step_by_step(&mut client, &["INCR a", "INCR a"]).ints(), [2, 3]);
    assert_eq!(step_by_step(&mut watcher, &["INCR a"]), Reply::Nil);

    migration.finish();
    watcher.must("WATCH a");
    assert_eq!(step_by_step(&mut watcher, &["INCR a"]).ints(), [4]);
}

#[test]
fn nothing_on_its_slot_overtakes_a_transaction_that_is_put_off() {
    let (cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    client.must("MSET {a}moved 10 {a}stayed 20");
    let migration = Migration::begin("a", &cluster.nodes[2], &cluster.nodes[0]);
    migration.carry("{a}moved");
    let transaction =
        |first: &str, second: &str| [args!["MULTI"], args!["INCR", first], args!["INCR", second], args!["EXEC"]];
    let executed = |replies: Vec<Reply>| Vec::from_iter(replies.chunks(4).flat_map(|replies| replies[3].ints()));
    let on_one_key_each = ["{a}moved", "{a}stayed", "{a}moved"].map(|key| transaction(key, key));
    assert_eq!(executed(client.pipeline(on_one_key_each.concat())), [11, 12, 21, 22, 13, 14]);

    let pipeline =
        [transaction("{b}1", "{b}2"), transaction("{a}moved", "{a}stayed"), transaction("{a}stayed", "{a}stayed")];
    let redirects = proxy.metric("lapse_redirects_total");
    thread::scope(|scope| {
        let replies = scope.spawn(|| client.pipeline(pipeline.concat()));
        eventually("the proxy retries", || proxy.metric("lapse_redirects_total") > redirects + 2.0);
        migration.carry("{a}stayed");
        migration.finish();
        assert_eq!(executed(replies.join().unwrap()), [1, 1, 15, 23, 24, 25]);
    });
}
