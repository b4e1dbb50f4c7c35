//! Proxies and servers that die, refuse or fill up.

use lapse_tests::{Client, Launch, Proxy, SentinelGroup, Server, args, eventually};

use crate::support::*;

/// Starts the long job by the channel, which nothing would send again, and returns in the middle of it.
fn begin_long_job(redis: &mut Client) {
    redis.pipeline((0..10).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    await_mid_job(redis);
}

#[track_caller]
fn assert_unfinished(redis: &mut Client) {
    assert!(redis.must("DBSIZE").int() > 10 * LONG_JOB_DAYS as i64 + 100, "the job ended before the fault");
}

fn with_long_job_data(launch: &Launch) -> (Server, Client) {
    let server = launch.start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..20, LONG_JOB_DAYS));
    (server, redis)
}

#[test]
fn a_job_survives_kill_9_of_its_proxy() {
    let (server, mut redis) = with_long_job_data(&Launch::plain());
    let mut proxy = Proxy::start(&server.url(), SETTINGS);
    begin_long_job(&mut redis);
    proxy.process.kill();
    assert_unfinished(&mut redis);
    proxy.restart();
    await_count(&[&proxy], "jobs_finished", 10);
    assert_same(&keys(&mut redis), &keys_of(10..20, LONG_JOB_DAYS));
}

#[test]
fn two_proxies_do_a_job_once_and_one_picks_up_the_others() {
    let (server, mut redis) = with_long_job_data(&Launch::plain());
    let mut proxies = [(); 2].map(|()| Proxy::start(&server.url(), SETTINGS));
    begin_long_job(&mut redis);
    proxies.sort_by_key(|proxy| proxy.metric("lapse_offline_keys_unlinked") > 0.0);
    let [idle, mut working] = proxies;
    working.process.kill();
    assert_unfinished(&mut redis);
    assert_eq!(redis.must(format!("XLEN {JOURNAL}")), 10);
    await_count(&[&idle], "jobs_finished", 10);
    assert_same(&keys(&mut redis), &keys_of(10..20, LONG_JOB_DAYS));
}

#[test]
fn a_job_survives_a_restart_of_the_server() {
    let (mut server, mut redis) = with_long_job_data(&Launch::plain().set("appendonly yes"));
    let proxy = Proxy::start(&server.url(), SETTINGS);
    begin_long_job(&mut redis);
    assert_unfinished(&mut redis);
    server.restart();
    let mut redis = server.client();
    await_count(&[&proxy], "jobs_finished", 10);
    redis.must("PUBLISH ad:offline 10");
    announce(&mut redis, 11..12);
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(12..20, LONG_JOB_DAYS));
}

#[test]
fn a_job_survives_a_restart_from_a_dump_that_never_knew_of_it() {
    let (mut server, mut redis) = with_long_job_data(&Launch::plain());
    redis.must("SAVE");
    let proxy = Proxy::start(&server.url(), SETTINGS);
    begin_long_job(&mut redis);
    server.restart();
    await_count(&[&proxy], "jobs_finished", 10);
    assert_same(&keys(&mut server.client()), &keys_of(10..20, LONG_JOB_DAYS));
}

#[test]
fn an_online_event_survives_a_restart_from_a_dump_that_has_only_the_offline_one() {
    let (mut server, mut redis, proxy) = start(&settings("grace = \"1h\""));
    announce(&mut redis, 0..2);
    await_pending(&proxy, 2);
    redis.must("SAVE");
    redis.must("PUBLISH ad:online 1");
    await_pending(&proxy, 1);
    server.restart();
    let mut redis = server.client();
    eventually("the online event is restored", || redis.must(format!("XLEN {JOURNAL}")) == 3);
    proxy.reload(SETTINGS);
    proxy.await_log("reloaded");
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(1..10, 3));
}

#[test]
fn keys_that_are_restored_after_their_job_finished_stay() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    announce(&mut redis, 0..2);
    settle(&mut redis, &proxy);
    redis.must("FLUSHALL");
    write(&mut redis, &keys_of(0..10, 3));
    announce(&mut redis, 0..1);
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(1..10, 3));
}

#[test]
fn a_refused_key_holds_up_only_its_own_ad() {
    let server = Launch::plain().set("user lapse on >secret ~lapse:* ~ad:* ~xxx:[^0]* &* +@all").start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..3, 3));
    let proxy = Proxy::start(&server.url().replace("//", "//lapse:secret@"), SETTINGS);
    announce(&mut redis, 0..2);
    await_count(&[&proxy], "jobs_finished", 1);
    proxy.await_log("NOPERM");
    await_pending(&proxy, 1);
    assert_same(&keys(&mut redis), &keys_of([0, 2], 3));
    redis.must("ACL SETUSER lapse ~xxx:0*");
    await_pending(&proxy, 0);
    assert_same(&keys(&mut redis), &keys_of([2], 3));
}

#[test]
fn a_full_server_is_still_cleaned() {
    let (server, mut redis, mut proxy) = start(SETTINGS);
    redis.must("CONFIG SET maxmemory 1");
    let events = [("offline", 0), ("offline", 9), ("online", 9)];
    let publish = events.map(|(channel, ad)| args!["PUBLISH", format!("ad:{channel}"), ad]);
    redis.pipeline(publish);
    await_count(&[&proxy], "jobs_finished", 1);
    // Redis 8 takes no new subscriber while it is full.
    Cli::new(&server.url(), &SETTINGS.replace("\nchannel", "\n#").replace("online_channel", "#")).run("1").success();
    assert_same(&keys(&mut redis), &keys_of(2..10, 3));
    redis.must("CONFIG SET maxmemory 0");
    settle(&mut redis, &proxy);
    redis.must("CONFIG SET maxmemory 1");
    proxy.restart();
    redis.must("CONFIG SET maxmemory 0");
    await_count(&[&proxy], "up", 1);
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(2..10, 3));
}

#[test]
fn a_job_follows_a_sentinel_failover() {
    let group = SentinelGroup::start(&Launch::plain());
    let mut redis = group.servers[0].client();
    write(&mut redis, &keys_of(0..20, LONG_JOB_DAYS));
    group.servers[1].catch_up_with(&group.servers[0]);
    let proxy = Proxy::start(&group.url(), SETTINGS);
    begin_long_job(&mut redis);
    fail_over(&group);
    let mut redis = group.servers[1].client();
    announce(&mut redis, 10..11);
    eventually("the proxy subscribes there", || redis.must("PUBLISH ad:offline 11") == 1);
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(12..20, LONG_JOB_DAYS));
}

#[test]
fn a_job_that_a_replica_never_saw_runs_again_when_it_is_promoted() {
    let group = SentinelGroup::start(&Launch::plain());
    let mut old = group.servers[0].client();
    write(&mut old, &keys_of(0..2, 3));
    let proxy = Proxy::start(&group.url(), SETTINGS);
    group.servers[1].catch_up_with(&group.servers[0]);
    old.must("ACL SETUSER default -psync -sync");
    old.must("CLIENT KILL TYPE replica");
    old.must("PUBLISH ad:offline 0");
    await_count(&[&proxy], "jobs_finished", 1);
    fail_over(&group);
    await_count(&[&proxy], "jobs_finished", 2);
    assert_same(&keys(&mut group.servers[1].client()), &keys_of([1], 3));
}

fn fail_over(group: &SentinelGroup) {
    let failover = format!("SENTINEL FAILOVER {}", SentinelGroup::NAME);
    eventually("the failover begins", || !group.sentinels[0].client().run(&failover).is_error());
    eventually("the replica is promoted", || group.primary() == 1);
}
