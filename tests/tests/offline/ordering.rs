//! Ads come back: the latest event wins.

use lapse_tests::{Flavor, Launch, Proxy, Signal, args, eventually};

use crate::support::*;

#[test]
fn a_backlog_is_read_to_its_end_before_anything_goes() {
    let (_server, mut redis, mut proxy) = start(SETTINGS);
    proxy.process.kill();
    announce(&mut redis, 0..3000);
    for fields in ["ad 1 event online", "ad 2 event online", "ad 2 event offline"] {
        redis.must(format!("XADD ad:events * {fields}"));
    }
    proxy.restart();
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of([1], 3));
}

#[test]
fn a_redelivered_entry_undoes_no_later_online_event() {
    let (_server, mut redis, mut proxy) = start(SETTINGS);
    announce(&mut redis, 0..2);
    settle(&mut redis, &proxy);
    redis.must("PUBLISH ad:online 0");
    settle(&mut redis, &proxy);
    write(&mut redis, &keys_of(0..2, 3));
    proxy.process.kill();
    redis.must("XGROUP SETID ad:events lapse:ad 0");
    proxy.restart();
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(0..10, 3));
}

#[test]
fn an_online_event_from_any_source_cancels_the_grace() {
    let (_server, mut redis, proxy) = start(&settings("grace = \"1h\""));
    redis.pipeline((0..2).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    announce(&mut redis, 2..5);
    await_pending(&proxy, 5);
    eventually("pending work ages", || proxy.metric("lapse_offline_oldest_pending_seconds") > 0.0);
    for ad in [0, 2] {
        redis.must(format!("PUBLISH ad:online {ad}"));
        redis.must(format!("XADD ad:events * ad {} event online", ad + 1));
    }
    await_pending(&proxy, 1);
    assert_same(&keys(&mut redis), &keys_of(0..10, 3));
    proxy.reload(&settings("grace = \"1s\""));
    proxy.await_log("reloaded");
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of((0..10).filter(|ad| *ad != 4), 3));
}

#[test]
fn an_ad_that_came_back_can_go_again_by_another_source() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    redis.must("PUBLISH ad:online 0");
    redis.must("XADD ad:events * ad 1 event online");
    settle(&mut redis, &proxy);
    announce(&mut redis, 0..1);
    redis.must("PUBLISH ad:offline 1");
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(2..10, 3));
}

#[test]
fn an_online_event_stops_a_pass_for_its_ad_alone() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    write(&mut redis, &keys_of(0..20, LONG_JOB_DAYS));
    announce(&mut redis, 0..10);
    await_mid_job(&mut redis);
    redis.must("PUBLISH ad:online 0");
    redis.must("XADD ad:events * ad 1 event online");
    await_count(&[&proxy], "jobs_cancelled", 2);
    // A batch that was checked before these events may still be on its way; the next key counted is not from it.
    await_count(&[&proxy], "keys_unlinked", proxy.metric("lapse_offline_keys_unlinked") as usize + 1);
    write(&mut redis, &keys_of(0..2, LONG_JOB_DAYS));
    await_count(&[&proxy], "jobs_finished", 8);
    assert_same(&keys(&mut redis), &keys_of((0..2).chain(10..20), LONG_JOB_DAYS));
}

#[test]
fn a_slow_proxys_copy_is_recognized() {
    let (server, mut redis, quick) = start(SETTINGS);
    let slow = Proxy::start(&server.url(), SETTINGS);
    slow.process.signal(Signal::STOP);
    redis.pipeline((0..2).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    settle(&mut redis, &quick);
    redis.must("XADD ad:events * ad 0 event online");
    settle(&mut redis, &quick);
    write(&mut redis, &keys_of(0..2, 3));
    drop(quick);
    slow.process.signal(Signal::CONT);
    settle(&mut redis, &slow);
    assert_same(&keys(&mut redis), &keys_of(0..10, 3));
}

#[test]
fn what_only_a_slow_proxy_heard_counts_unless_it_was_overtaken() {
    let (server, mut redis, slow) = start(SETTINGS);
    slow.process.signal(Signal::STOP);
    redis.pipeline((0..2).map(|ad| args!["PUBLISH", "ad:offline", ad]));
    let quick = Proxy::start(&server.url(), SETTINGS);
    redis.must("XADD ad:events * ad 1 event online");
    settle(&mut redis, &quick);
    slow.process.signal(Signal::CONT);
    slow.await_log("passed over: the ad is online again ad=1");
    settle(&mut redis, &slow);
    assert_same(&keys(&mut redis), &keys_of(1..10, 3));
}

#[test]
fn trimmed_events_cancel_the_jobs_that_they_may_have_cancelled() {
    // Older servers do not say that entries were trimmed.
    if !Flavor::Redis70.is_installed() {
        return;
    }
    let server = Launch::of(Flavor::under_test().max(Flavor::Redis70)).start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..3, 3));
    let mut proxy = Proxy::start(&server.url(), &settings("grace = \"1h\""));
    for (ad, pending) in [(7, 1), (0, 2)] {
        redis.must(format!("XADD ad:events MAXLEN 1 * ad {ad}"));
        await_pending(&proxy, pending);
    }
    proxy.process.signal(Signal::STOP);
    redis.must("XADD ad:events MAXLEN 1 * ad 0 event online");
    redis.must("XADD ad:events MAXLEN 1 * ad 1");
    proxy.reload(SETTINGS);
    proxy.restart();
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of([0, 2], 3));
    assert_eq!(proxy.metric("lapse_offline_lost_total"), 1.0);
    proxy.await_log("a lost event may have brought the ad back ad=0");
}
