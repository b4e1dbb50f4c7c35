//! Sentinel.

use lapse_tests::{Launch, Port, Proxy, SentinelGroup, eventually};

use crate::RULES;
use crate::writers::{assert_stored_with_ttls, write_during};

#[test]
fn a_killed_primary_is_replaced_with_one_sentinel_down() {
    let mut group = SentinelGroup::start(&Launch::with_module());
    let absent = Port::reserve();
    let proxy = Proxy::start(&group.url().replace("//", &format!("//127.0.0.1:{absent},")), RULES);
    let counters = write_during(&proxy, |_| {
        group.servers[0].process.kill();
        eventually("the replica takes over", || group.primary() == 1);
    });
    assert_stored_with_ttls(&proxy, &counters);
    assert!(counters.iter().any(|counter| !counter.errors.is_empty()));
}

#[test]
fn a_demoted_primary_is_left_though_it_still_answers() {
    let group = SentinelGroup::start(&Launch::with_module());
    let proxy = Proxy::start(&group.url(), RULES);
    let (mut client, mut subscriber) = (proxy.client(), proxy.client());
    client.must("SET before 1");
    subscriber.must("SUBSCRIBE news");
    group.servers[1].catch_up_with(&group.servers[0]);
    let failover = format!("SENTINEL FAILOVER {}", SentinelGroup::NAME);
    eventually("Sentinel starts a failover", || !group.sentinels[2].client().run(&failover).is_error());
    eventually("the proxy follows", || {
        proxy.http("GET", "/health").1.contains(&format!(":{} up", group.servers[1].port()))
    });

    assert_eq!(client.run("HSET ad:1 user 1"), 1);
    assert!(group.servers[1].client().run("HTTL ad:1 FIELDS 1 user").ints()[0] > 86_000);
    assert_eq!(client.run("GET before"), "1");
    assert!(subscriber.try_read().is_err(), "a subscriber is closed, so that it subscribes again");
}

#[test]
fn an_unknown_name_stops_the_start() {
    let group = SentinelGroup::start(&Launch::with_module());
    let log = Proxy::try_start(&format!("{}-typo", group.url()), RULES).err().unwrap();
    assert!(log.contains("No such master with that name"), "{log}");
}
