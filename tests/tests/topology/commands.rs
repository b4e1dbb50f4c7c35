//! A client that knows nothing of clusters sees one server.

use std::collections::BTreeSet;

use lapse_tests::{Client, Cluster, Flavor, Launch, Proxy, Reply, args, eventually};

use crate::{RULES, three_shards};

fn scan_all(client: &mut Client, options: &str) -> BTreeSet<String> {
    let (mut keys, mut cursor) = (BTreeSet::new(), "0".to_owned());
    loop {
        let reply = client.must(format!("SCAN {cursor} {options}"));
        keys.extend(reply.items()[1].texts());
        cursor = reply.items()[0].text();
        if cursor == "0" {
            return keys;
        }
    }
}

/// A command or a transaction, on keys of which some share a slot.
fn random_unit(random: &mut fastrand::Rng) -> Vec<Vec<Vec<u8>>> {
    let tags = [0; 4].map(|_| random.u8(..20));
    let [a, b, c] = [0, 1, 2].map(|nth| format!("k:{{{}}}", tags[nth]));
    let (ad, ads_neighbor) = (format!("ad:{{{}}}", tags[3]), format!("k:{{{}}}", tags[3]));
    let transaction = |first, second| vec![args!["MULTI"], first, second, args!["EXEC"]];
    let command = match random.u8(..18) {
        0 => args!["MGET", a, b, ad, a, c],
        1 => args!["MSET", a, 1, b, 2, a, 3],
        2 => args!["MGET", a],
        3 => args!["DEL", a, b, a],
        4 => args!["UNLINK", a, ad],
        5 => args!["EXISTS", a, b, a, ad],
        6 => args!["TOUCH", a, b, c],
        7 => args!["DBSIZE"],
        8 => args!["HSET", ad, a, b],
        9 => args!["HINCRBY", ad, a, 2],
        10 => args!["EVAL", "return redis.call('INCR', KEYS[1])", 1, a],
        11 => args!["GET", ad],
        12 => args!["ECHO", a],
        13 => args!["MGET", ad, ads_neighbor],
        14 => return transaction(args!["HSET", ad, a, 1], args!["HLEN", ad]),
        15 => return transaction(args!["HSET", ad, a, 1], args!["INCR", ads_neighbor]),
        16 => return transaction(args!["DEL", ad, ads_neighbor], args!["HINCRBY", ad, a, 1]),
        _ => args!["INCR", a],
    };
    vec![command]
}

#[test]
fn a_random_pipeline_gets_the_replies_of_a_single_server() {
    for (launch, protocol) in [(Launch::with_module(), 2), (Launch::with_module(), 3), (Launch::plain(), 2)] {
        let (cluster, single) = (Cluster::start(&launch, 3, false), Launch::plain().start());
        let proxy = Proxy::start(&cluster.url(), &RULES.replace("field_ttl", "key_ttl"));
        let mut clients = [proxy.client(), single.client()];
        clients.iter_mut().for_each(|client| drop(client.must(format!("HELLO {protocol}"))));
        let mut random = fastrand::Rng::with_seed(protocol);
        let commands: Vec<_> = (0..3000).flat_map(|_| random_unit(&mut random)).collect();
        let [through_proxy, direct] = clients.map(|mut client| client.pipeline(commands.clone()));
        for ((command, got), expected) in commands.iter().zip(through_proxy).zip(direct) {
            assert_eq!(got, expected, "{}", String::from_utf8_lossy(&command.join(&b' ')));
        }
        let mut client = proxy.client();
        let ads = client.run("KEYS ad:*").texts();
        assert!(!ads.is_empty() && ads.iter().all(|ad| client.run(format!("TTL {ad}")).int() > 86_000));
    }
}

#[test]
fn eight_shards_are_one_keyspace_from_any_seed() {
    let cluster = Cluster::start(&Launch::with_module(), 8, false);
    let proxy = Proxy::start(&cluster.nodes[5].url(), RULES);
    let mut client = proxy.client();
    let keys: BTreeSet<_> = (0..2000).map(|ad| format!("ad:{ad}")).collect();
    assert!(client.pipeline(keys.iter().map(|key| args!["HSET", key, "user", 1])).iter().all(|reply| *reply == 1));

    assert!(cluster.nodes.iter().all(|node| node.client().run("DBSIZE").int() > 100));
    let ttls = client.pipeline(keys.iter().map(|key| args!["HTTL", key, "FIELDS", 1, "user"]));
    assert!(ttls.iter().all(|ttl| ttl.ints()[0] > 86_000));
    assert_eq!(proxy.metric("lapse_redirects_total"), 0.0);
    assert_eq!(client.run("DBSIZE"), 2000);
    assert_eq!(scan_all(&mut client, "COUNT 50"), keys);
    assert_eq!(scan_all(&mut client, "MATCH ad:199? TYPE hash").len(), 10);
    assert_eq!(BTreeSet::from_iter(client.run("KEYS *").texts()), keys);
    assert!(keys.contains(&client.run("RANDOMKEY").text()));
    assert_eq!(client.run("SCAN nonsense").error(), "ERR invalid cursor");

    let script = client.call(&args!["SCRIPT", "LOAD", "return redis.call('HLEN', KEYS[1])"]).text();
    assert_eq!(client.run(format!("SCRIPT EXISTS {script} ffff")).ints(), [1, 0]);
    assert!(client.pipeline(keys.iter().map(|key| args!["EVALSHA", script, 1, key])).iter().all(|reply| *reply == 1));
    assert_eq!(client.run("FLUSHALL"), "OK");
    assert!(cluster.nodes.iter().all(|node| node.client().run("DBSIZE") == 0));
}

#[test]
fn keys_are_found_wherever_a_command_has_them() {
    let (_cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    for key in ["a", "b", "c"] {
        client.must(format!("XADD {key} 1-1 f v"));
        client.must(format!("ZADD {{{key}}}z 1 member"));
        assert_eq!(client.run(format!("OBJECT ENCODING {key}")), "stream");
        assert!(client.run(format!("MEMORY USAGE {key}")).int() > 0);
        assert_eq!(client.run(format!("XREAD COUNT 1 STREAMS {key} 0")).items()[0].items()[0], key);
        assert_eq!(client.run(format!("ZUNION 2 {{{key}}}z {{{key}}}y")).texts(), ["member"]);
        assert_eq!(client.run(format!("ZUNIONSTORE {{{key}}}y 1 {{{key}}}z")), 1);
    }
    // 6.2 does not say where XREAD and ZUNION have their keys.
    assert_eq!(proxy.metric("lapse_redirects_total") == 0.0, Flavor::under_test() >= Flavor::Redis70);
}

#[test]
fn blocking_commands_and_pubsub_work() {
    let (cluster, proxy) = three_shards(false, "");
    let (mut waiter, mut client) = (proxy.client(), proxy.client());
    waiter.send("BLPOP a 0");
    eventually("the client blocks", || cluster.nodes[2].client().info_number("clients", "blocked_clients") == 1);
    client.must("RPUSH a job");
    assert_eq!(waiter.read().texts(), ["a", "job"]);

    waiter.must("SUBSCRIBE news");
    assert_eq!(client.run("PUBLISH news first"), 1);
    assert_eq!(waiter.read().texts(), ["message", "news", "first"]);
    cluster.nodes[2].client().must("PUBLISH news second");
    assert_eq!(waiter.read().texts(), ["message", "news", "second"]);
    assert!(waiter.run("GET b").error().contains("in this context"));
    waiter.must("UNSUBSCRIBE");
    assert_eq!(waiter.run("GET a"), Reply::Nil);

    if Flavor::under_test() >= Flavor::Redis70 {
        waiter.must("SSUBSCRIBE a");
        assert_eq!(client.run("SPUBLISH a third"), 1);
        assert_eq!(waiter.read().texts(), ["smessage", "a", "third"]);
        assert!(waiter.run("SSUBSCRIBE b").error().contains("bound to another shard"));
    }
}

#[test]
fn what_cannot_work_says_why() {
    let (_cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    client.must("SET a 1");
    for command in ["RENAME a b", "MSETNX a 1 b 2", "SUNION a b", "EVAL return 2 a b"] {
        assert!(client.run(command).error().starts_with("CROSSSLOT"), "{command}");
    }
    for command in ["CONFIG SET maxmemory 1", "SHUTDOWN NOSAVE", "MONITOR", "CLUSTER RESET", "CLIENT TRACKING ON"] {
        assert!(client.run(command).error().contains("connect to that node directly"), "{command}");
    }
    assert!(client.run("SELECT 1").is_error());
    assert_eq!(client.run("GET a"), "1");
}

#[test]
fn a_cluster_aware_client_is_shown_only_the_proxy() {
    let (cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    let slots = client.must("CLUSTER SLOTS");
    let [range] = slots.items() else { panic!("{slots:?}") };
    assert_eq!((range.items()[0].int(), range.items()[1].int()), (0, 16_383));
    assert_eq!(range.items()[2].items()[1], i64::from(proxy.port()));
    for subcommand in ["NODES", "SHARDS"] {
        let shown = format!("{:?}", client.must(format!("CLUSTER {subcommand}")));
        assert!(shown.contains(&proxy.port().to_string()), "{shown}");
        assert!(cluster.nodes.iter().all(|node| !shown.contains(&node.port().to_string())), "{shown}");
    }
}

#[test]
fn a_redirect_that_a_script_makes_up_is_not_followed() {
    let (_cluster, proxy) = three_shards(false, "timeout = \"2s\"");
    let stranger = Launch::plain().start();
    let mut client = proxy.client();
    for error in [format!("MOVED 15495 127.0.0.1:{}", stranger.port()), "TRYAGAIN later".into()] {
        client.must("DEL a");
        let script = format!("redis.call('INCR', KEYS[1]); return {{err='{error}'}}");
        assert!(client.call(&args!["EVAL", script, 1, "a"]).is_error());
        assert_eq!(client.run("GET a"), "1", "{error}");
    }
    assert!(!stranger.client().info("commandstats").contains_key("cmdstat_eval"));
}

#[test]
fn every_shard_sees_the_client_as_its_own_user() {
    let cluster = Cluster::start(&Launch::with_module(), 3, false);
    for node in &cluster.nodes {
        let mut client = node.client();
        client.must("ACL SETUSER reader on >read ~* +get");
        client.must("CONFIG SET requirepass secret");
    }
    let proxy = Proxy::start(&cluster.url().replace("//", "//:secret@"), RULES);
    let mut client = proxy.client();
    for key in ["a", "b", "c"] {
        assert!(client.run(format!("GET {key}")).error().starts_with("NOAUTH"));
    }
    client.must("AUTH reader read");
    for key in ["a", "b", "c"] {
        assert_eq!(client.run(format!("GET {key}")), Reply::Nil);
        assert!(client.run(format!("HSET ad:{{{key}}} user 1")).error().starts_with("NOPERM"));
    }
}

#[test]
fn a_group_called_streams_is_not_taken_for_the_keyword() {
    let (_cluster, proxy) = three_shards(false, "");
    let mut client = proxy.client();
    client.must("XADD a 1-1 field value");
    client.must("XGROUP CREATE a streams 0");
    let replies =
        client.pipeline([args!["XREADGROUP", "GROUP", "streams", "b", "STREAMS", "a", ">"], args!["DEL", "a"]]);
    assert!(matches!(&replies[0], Reply::Array(streams) if streams.len() == 1), "{replies:?}");
}
