//! Slots that move, and primaries that fail.

use lapse_tests::{Cluster, Launch, Proxy, Reply, Server, Signal, args, eventually};

use crate::writers::{Counter, assert_stored_with_ttls, write_during};
use crate::{Migration, RULES, three_shards};

#[track_caller]
fn assert_flawless(counters: &[Counter]) {
    for counter in counters {
        assert_eq!((&counter.errors, counter.value), (&Vec::new(), counter.sent), "{}", counter.key);
    }
}

fn is_primary(node: &Server) -> bool {
    node.client().must("ROLE").items()[0] == "master"
}

#[test]
fn a_key_in_a_migrating_slot_is_asked_for_and_the_map_stays() {
    let (cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    client.must("MSET {a}moved 1 {a}stayed 2 b elsewhere");
    let migration = Migration::begin("a", &cluster.nodes[2], &cluster.nodes[0]);
    migration.carry("{a}moved");
    assert_eq!(client.run("GET {a}moved"), "1");
    let redirects = proxy.metric("lapse_redirects_total");
    assert_eq!(client.run("GET {a}stayed"), "2");
    assert_eq!(proxy.metric("lapse_redirects_total"), redirects, "the slot still maps to its old owner");
    assert_eq!(client.run("HSET ad:{a} user 1"), 1);
    assert!(client.run("HTTL ad:{a} FIELDS 1 user").ints()[0] > 86_000);
    assert_eq!(client.run("HSET ad:{a} user 2"), 0);
    assert_eq!(proxy.metric("lapse_rewrites_total"), 2.0, "a write that is redirected counts once");

    // With its keys on both nodes this cannot run yet, and the write behind it must not go first.
    client.send_bytes(b"MGET {a}moved b {a}stayed\r\nSET {a}stayed 3\r\n");
    let redirects = proxy.metric("lapse_redirects_total");
    eventually("the proxy retries", || proxy.metric("lapse_redirects_total") > redirects + 2.0);
    migration.carry("{a}stayed");
    migration.finish();
    assert_eq!(client.read().texts(), ["1", "elsewhere", "2"]);
    assert_eq!(client.read(), "OK");
}

#[test]
fn a_read_does_not_see_an_older_value_than_the_one_before_it() {
    let (cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    client.must("MSET {a}moved 1 {a}stayed old");
    let migration = Migration::begin("a", &cluster.nodes[2], &cluster.nodes[0]);
    migration.carry("{a}moved");
    client.send_bytes(b"MGET {a}moved {a}stayed\r\nGET {a}stayed\r\n");
    eventually("the proxy retries", || proxy.metric("lapse_redirects_total") > 2.0);
    proxy.client().must("SET {a}stayed new");
    migration.carry("{a}stayed");
    migration.finish();
    assert_eq!(client.read().texts(), ["1", "new"]);
    assert_eq!(client.read(), "new");
}

#[test]
fn a_blocked_client_follows_its_slot() {
    let (cluster, proxy) = three_shards(false, "");
    let mut waiter = proxy.client();
    let is_blocked_on = |node: &Server| node.client().info_number("clients", "blocked_clients") == 1;
    waiter.send("BLPOP a 0");
    eventually("the client blocks", || is_blocked_on(&cluster.nodes[2]));
    Migration::begin("a", &cluster.nodes[2], &cluster.nodes[0]).finish();
    eventually("the client blocks on the new owner", || is_blocked_on(&cluster.nodes[0]));
    proxy.client().must("RPUSH a job");
    assert_eq!(waiter.read().texts(), ["a", "job"]);
}

fn reshard_under_load(launch: &Launch, rules: &str) -> (Cluster, Proxy, Vec<Counter>) {
    let mut cluster = Cluster::start(launch, 3, true);
    let proxy = Proxy::start(&cluster.url(), rules);
    let newcomer = launch.clone().set("cluster-enabled yes").start();
    cluster
        .nodes
        .iter()
        .for_each(|node| drop(newcomer.client().must(format!("CLUSTER MEET 127.0.0.1 {}", node.port()))));
    cluster.nodes.push(newcomer);
    for node in &cluster.nodes {
        eventually("the new node has joined", || {
            let nodes = node.client().must("CLUSTER NODES").text();
            nodes.matches("master").count() == 4 && node.client().must("CLUSTER INFO").text().contains("state:ok")
        });
    }
    let counters = write_during(&proxy, |_| cluster.reshard(&cluster.nodes[0], &cluster.nodes[6], 600));
    assert!(cluster.nodes[6].client().run("DBSIZE").int() > 0 && proxy.metric("lapse_redirects_total") > 0.0);
    assert_flawless(&counters);
    assert_eq!(proxy.metric("lapse_unenforced_writes_total"), 0.0);
    (cluster, proxy, counters)
}

#[test]
fn a_reshard_to_a_new_node_costs_no_error_write_or_deadline() {
    let (_cluster, proxy, counters) = reshard_under_load(&Launch::with_module(), RULES);
    assert_stored_with_ttls(&proxy, &counters);
}

#[test]
fn a_reshard_without_the_module_costs_nothing_either() {
    let (_cluster, proxy, counters) = reshard_under_load(&Launch::plain(), &RULES.replace("field_ttl", "key_ttl"));
    let ttls = proxy.client().pipeline(counters.iter().map(|counter| args!["TTL", counter.key]));
    assert!(ttls.iter().all(|ttl| ttl.int() > 86_000));
}

#[test]
fn a_killed_primary_is_replaced_though_it_was_the_seed() {
    let (mut cluster, proxy) = three_shards(true, "");
    let counters = write_during(&proxy, |_| {
        cluster.nodes[0].process.kill();
        eventually("the replica takes over", || is_primary(&cluster.nodes[3]));
    });
    assert_stored_with_ttls(&proxy, &counters);
    let errors: Vec<_> = counters.iter().flat_map(|counter| &counter.errors).collect();
    assert!(!errors.is_empty());
    let expected = ["ERR lapse: ", "CLUSTERDOWN", "EXECABORT"];
    assert!(errors.iter().all(|error| expected.iter().any(|start| error.starts_with(start))), "{errors:?}");
    assert!(proxy.http("GET", "/health").1.contains(&format!(":{} up", cluster.nodes[3].port())));
}

#[test]
fn eight_shards_survive_a_reshard_and_a_failover() {
    let mut cluster = Cluster::start(&Launch::with_module(), 8, true);
    let proxy = Proxy::start(&cluster.url(), RULES);
    let counters = write_during(&proxy, |_| cluster.reshard(&cluster.nodes[2], &cluster.nodes[7], 300));
    assert!(proxy.metric("lapse_redirects_total") > 0.0);
    assert_flawless(&counters);
    assert_stored_with_ttls(&proxy, &counters);

    proxy.client().must("FLUSHALL");
    cluster.nodes[15].catch_up_with(&cluster.nodes[7]);
    let counters = write_during(&proxy, |_| {
        cluster.nodes[7].process.kill();
        eventually("the replica takes over", || is_primary(&cluster.nodes[15]));
    });
    assert_stored_with_ttls(&proxy, &counters);
}

#[test]
fn a_frozen_primary_is_replaced_and_its_late_replies_go_nowhere() {
    let (cluster, proxy) = three_shards(true, "timeout = \"2s\"");
    let counters = write_during(&proxy, |progress| {
        cluster.nodes[0].process.signal(Signal::STOP);
        eventually("the replica takes over", || is_primary(&cluster.nodes[3]));
        progress.await_clean_rounds();
        cluster.nodes[0].process.signal(Signal::CONT);
        eventually("the old primary steps down", || !is_primary(&cluster.nodes[0]));
    });
    assert_stored_with_ttls(&proxy, &counters);
    assert!(counters.iter().flat_map(|counter| &counter.errors).any(|error| error.contains("no answer in 2s")));
}

#[test]
fn a_planned_failover_costs_no_error_and_no_write() {
    let (cluster, proxy) = three_shards(true, "");
    let counters = write_during(&proxy, |progress| {
        cluster.nodes[3].client().must("CLUSTER FAILOVER");
        eventually("the old primary steps down", || !is_primary(&cluster.nodes[0]));
        progress.await_clean_rounds();
        cluster.nodes[0].process.signal(Signal::KILL);
    });
    assert_stored_with_ttls(&proxy, &counters);
    assert_flawless(&counters);
}

#[test]
fn wait_covers_every_shard_that_the_client_wrote_to() {
    let (cluster, proxy) = three_shards(true, "");
    let mut client = proxy.client();
    client.must("MSET a 1 b 1");
    assert_eq!(client.run("WAIT 1 0"), 1);
    cluster.nodes[5].process.signal(Signal::STOP);
    assert_eq!(client.pipeline([args!["SET", "a", 2], args!["SET", "b", 2], args!["WAIT", 1, 100]])[2], Reply::Int(0));
}
