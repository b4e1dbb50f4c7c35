use std::thread;

use lapse_tests::{Cluster, Launch, Proxy, SentinelGroup, args, eventually};
use serde_json::json;

use crate::support::{APPLY, DAY, Desk, FAR, KEEP_RULE, RULES, ads, assert_same, entry, filling, snapshot};

/// Each node takes the commands that are for it.
fn load(cluster: &Cluster, commands: impl Iterator<Item = Vec<Vec<u8>>>) {
    let commands: Vec<_> = commands.collect();
    cluster.primaries().for_each(|node| drop(node.client().pipeline(commands.clone())));
}

fn key_count(cluster: &Cluster) -> i64 {
    cluster.primaries().map(|node| node.client().must("DBSIZE").int()).sum()
}

#[test]
fn every_command_covers_every_shard() {
    let cluster = Cluster::start(&Launch::with_module(), 3, true);
    load(&cluster, ads(200).chain(filling("xxx:1:20220315", 20_000)));
    cluster.run(format!("HPEXPIREAT xxx:2:20220315 {FAR} FIELDS 1 a"));
    cluster.nodes[3..].iter().zip(&cluster.nodes).for_each(|(replica, primary)| replica.catch_up_with(primary));
    let (desk, before) = (Desk::new(&cluster.nodes[4].url(), RULES), snapshot(cluster.primaries()));
    let audit = desk.json("audit");
    assert_eq!(json!([audit["keys"], audit["shards"]]), json!([600, 3]));
    let doctor = desk.json("doctor");
    assert_eq!(entry(&doctor["findings"], "check", "module")["nodes"].as_array().unwrap().len(), 6);

    assert_eq!(desk.json("sweep --apply --undo-file undo")["backups"].as_array().unwrap().len(), 3);
    assert_eq!((key_count(&cluster), &desk.json("audit")["bytes_without_ttl"]), (400, &json!(0)));
    desk.run("undo undo").success();
    assert_same(&snapshot(cluster.primaries()), &before);
}

#[test]
fn eight_primaries_go_from_audit_to_offline_job() {
    let cluster = Cluster::start(&Launch::with_module(), 8, false);
    load(&cluster, ads(200));
    let (desk, before) = (Desk::new(&cluster.url(), RULES), snapshot(&cluster.nodes));
    let audit = desk.json("audit");
    assert_eq!(json!([audit["keys"], audit["shards"]]), json!([600, 8]));
    assert_eq!(desk.json("doctor")["nodes"].as_array().unwrap().len(), 8);
    assert_eq!(desk.json("sweep --apply --undo-file undo")["backups"].as_array().unwrap().len(), 8);
    assert_eq!((key_count(&cluster), &desk.json("audit")["bytes_without_ttl"]), (400, &json!(0)));
    desk.run("undo undo").success();
    assert_same(&snapshot(&cluster.nodes), &before);

    let proxy = Proxy::start(&cluster.url(), &format!("{RULES}channel = 'ad:offline'"));
    proxy.client().pipeline((0..100).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    eventually("the jobs finish", || proxy.metric("lapse_offline_jobs_finished") == 100.0);
    let left = cluster.nodes.iter().flat_map(|node| node.client().must("KEYS xxx:*").texts());
    let ads: Vec<usize> = left.map(|key| key.split(':').nth(1).unwrap().parse().unwrap()).collect();
    assert!(ads.len() == 300 && ads.iter().all(|ad| *ad >= 100), "{ads:?}");
}

#[test]
fn a_slot_that_is_half_migrated_is_swept_and_restored() {
    let cluster = Cluster::start(&Launch::with_module(), 2, false);
    let keys = [":20220315", ":20220316", ":20220317", ":20900101", ""].map(|date| format!("xxx:{{b}}{date}"));
    load(&cluster, keys.iter().flat_map(|key| filling(key, 3)));
    let (desk, before) = (Desk::new(&cluster.url(), RULES), snapshot(&cluster.nodes));
    let [(mut source, source_id), (mut target, target_id)] =
        [0, 1].map(|index| (cluster.nodes[index].client(), Cluster::id_of(&cluster.nodes[index])));
    let slot = source.must("CLUSTER KEYSLOT b").int();
    target.must(format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
    source.must(format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
    let mut migrate = |key| source.call(&args!["MIGRATE", "127.0.0.1", cluster.nodes[1].port(), key, 0, 60_000]);
    keys[1..].iter().for_each(|key| assert_eq!(migrate(key), "OK"));

    assert_eq!(desk.json("audit")["keys"], 5);
    desk.run(APPLY).success();
    assert_eq!((key_count(&cluster), &desk.json("audit")["bytes_without_ttl"]), (2, &json!(0)));
    // As if a migration had delayed it.
    assert_eq!(target.pipeline([args!["ASKING"], args!["PEXPIREAT", keys[3], FAR + 8 * DAY + 50]])[1], 1);
    desk.run("undo undo").success();
    for node in &cluster.nodes {
        node.client().must(format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
    }
    assert_eq!(snapshot(&cluster.nodes), before);
}

#[test]
fn a_sweep_and_its_undo_miss_nothing_while_slots_move() {
    let cluster = Cluster::start(&Launch::with_module(), 3, false);
    load(&cluster, ads(1000));
    let (desk, before) = (Desk::new(&cluster.url(), RULES), snapshot(&cluster.nodes));
    let while_resharding = |words: &str| {
        thread::scope(|scope| {
            let command = scope.spawn(|| desk.run(words));
            while !command.is_finished() {
                cluster.reshard(&cluster.nodes[0], &cluster.nodes[2], 40);
            }
            command.join().unwrap().success();
        });
    };
    while_resharding(APPLY);
    assert_eq!((key_count(&cluster), &desk.json("sweep")["changes"]), (2000, &json!([])));
    while_resharding("undo undo --pace 100");
    assert_same(&snapshot(&cluster.nodes), &before);
}

#[test]
fn a_sweep_through_sentinel_is_undone_after_a_failover() {
    let group = SentinelGroup::start(&Launch::plain());
    group.servers[0].client().pipeline(ads(10));
    let (desk, before) = (Desk::new(&group.url(), KEEP_RULE), snapshot([&group.servers[0]]));
    assert_eq!(desk.json("audit")["keys"], 30);
    assert_eq!(desk.json("doctor")["nodes"].as_array().unwrap().len(), 2);
    desk.run("sweep --apply --undo-file undo").success();
    group.servers[1].catch_up_with(&group.servers[0]);

    let failover = format!("SENTINEL FAILOVER {}", SentinelGroup::NAME);
    eventually("a failover starts", || !group.sentinels[0].client().run(&failover).is_error());
    let epoch =
        |reply: lapse_tests::Reply| reply.items().chunks(2).any(|pair| pair[0] == "config-epoch" && pair[1] != "0");
    let state = format!("SENTINEL MASTER {}", SentinelGroup::NAME);
    eventually("it ends", || group.primary() == 1 && epoch(group.sentinels[0].client().must(&state)));
    assert_eq!(desk.json("undo undo")["restored"]["keys"], 10);
    assert_eq!(snapshot([&group.servers[1]]), before);
}
