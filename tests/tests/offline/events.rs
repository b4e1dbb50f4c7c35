//! Which keys an event takes, by each source.

use lapse_tests::{Launch, Proxy, Reply, args, eventually};

use crate::support::*;

#[test]
fn each_source_unlinks_its_ad_and_logs_the_job() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    redis.must("PUBLISH ad:offline 0");
    proxy.client().must("PUBLISH ad:offline 1");
    redis.must(r#"PUBLISH ad:offline {"ad":2,"why":"budget"}"#);
    redis.must("XADD ad:events * why budget ad 3");
    await_count(&[&proxy], "jobs_finished", 4);
    assert_same(&keys(&mut redis), &keys_of(4..10, 3));
    proxy.await_log(r#"offline job finished ad=1 source="channel ad:offline" keys=4"#);
    proxy.await_log(r#"offline job finished ad=3 source="stream ad:events" keys=4"#);
    assert_eq!(proxy.metric("lapse_offline_keys_unlinked_total"), 16.0);
    assert_eq!(redis.must("XPENDING ad:events lapse:ad").items()[0], 0);
    let commands = redis.info("commandstats");
    assert!(["del", "eval", "evalsha"].iter().all(|name| !commands.contains_key(&format!("cmdstat_{name}"))));
}

#[test]
fn only_a_full_match_with_exactly_that_id_goes() {
    let (_server, mut redis, proxy) = start(&SETTINGS.replace(r#""]"#, r#"", "tag:<ad>:*"]"#));
    let staying = named(&[
        b"xxx:10010",
        b"xxx:100",
        b"xxx:10010:20220315",
        b"xxx:1001:budget",
        b"xxx:1001:20220230",
        b"xxx:1001:20220315:x",
        b"axxx:1001",
        b"billing",
        b"xxx:a1:20220315",
    ]);
    let going = named(&[
        b"xxx:1001",
        b"xxx:1001:20220315",
        b"tag:1001:a billing",
        b"tag:1001:\"'\r\n\xff",
        b"xxx:a[0-9]:20220315",
        b"xxx:?",
        b"xxx:\\\x1b\xff:20220315",
    ]);
    write(&mut redis, &(&staying | &going));
    for (ad, finished) in [&b"1001"[..], b"a[0-9]", b"?", b"\\\x1b\xff"].into_iter().zip(1..) {
        redis.call(&[&b"PUBLISH"[..], b"ad:offline", ad]);
        await_count(&[&proxy], "jobs_finished", finished);
    }
    assert_same(&keys(&mut redis), &(&staying | &keys_of(0..10, 3)));
    proxy.await_log(r"ad=\\\x1b\xff ");
}

#[test]
fn a_malformed_event_is_logged_and_counted_and_blocks_nothing() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    for bad in ["*", "", "1:20000101", "{", &"9".repeat(600)] {
        redis.call(&["PUBLISH", "ad:offline", bad]);
        redis.call(&["XADD", "ad:events", "*", "ad", &bad.replace('{', " 1")]);
    }
    for fields in ["id 1", "ad 1 ad 2", "ad 1 event paused", "ad 0"] {
        redis.must(format!("XADD ad:events * {fields}"));
    }
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of(1..10, 3));
    assert_eq!(proxy.metric("lapse_offline_refused_total"), 13.0);
    proxy.await_log("ids are never patterns");
    assert_eq!(redis.must("XPENDING ad:events lapse:ad").items()[0], 0);
}

#[test]
fn the_stream_catches_up_after_downtime_but_replays_no_history() {
    let server = Launch::plain().start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..1001, 1));
    announce(&mut redis, 1000..1001);
    let mut proxy = Proxy::start(&server.url(), SETTINGS);
    proxy.process.kill();
    announce(&mut redis, 0..1000);
    // As if a proxy had died between reading these and recording them.
    redis.must("XREADGROUP GROUP lapse:ad lapse COUNT 300 STREAMS ad:events >");
    proxy.restart();
    await_count(&[&proxy], "jobs_finished", 1000);
    assert_same(&keys(&mut redis), &keys_of([1000], 1));
    assert_eq!(proxy.metric("lapse_offline_passes_total"), 1.0);
    assert_eq!(redis.must("XPENDING ad:events lapse:ad").items()[0], 0);
    assert_eq!(redis.must("XINFO CONSUMERS ad:events lapse:ad").items().len(), 1);
}

#[test]
fn a_stream_that_is_deleted_and_written_again_is_followed() {
    let (_server, mut redis, proxy) = start(SETTINGS);
    announce(&mut redis, 0..1);
    settle(&mut redis, &proxy);
    redis.pipeline([args!["DEL", "ad:events"], args!["XADD", "ad:events", "*", "ad", 1]]);
    await_count(&[&proxy], "keys_unlinked", 8);
    assert_same(&keys(&mut redis), &keys_of(2..10, 3));
}

#[test]
fn only_the_configured_dbs_are_cleaned() {
    for (url_db, dbs, cleaned) in [("/2", "", &[2][..]), ("", "dbs = [1, 3]", &[1, 3])] {
        let server = Launch::plain().start();
        let mut redis = server.client();
        for db in 0..4 {
            redis.must(format!("SELECT {db}"));
            write(&mut redis, &keys_of(0..2, 3));
        }
        let proxy = Proxy::start(&format!("{}{url_db}", server.url()), &settings(dbs));
        redis.must("PUBLISH ad:offline 0");
        await_count(&[&proxy], "jobs_finished", 1);
        for db in 0..4 {
            redis.must(format!("SELECT {db}"));
            assert_same(&keys(&mut redis), &keys_of(cleaned.contains(&db).into()..2, 3));
        }
    }
}

#[test]
fn no_template_takes_the_stream_or_the_ledger() {
    let (_server, mut redis, proxy) = start(&SETTINGS.replace(r#""]"#, r#"", "ad:<ad>", "lapse:*:<ad>"]"#));
    write(&mut redis, &named(&[b"lapse:x:state"]));
    for ad in ["events", "state", "journal"] {
        redis.must(format!("XADD ad:events * ad {ad}"));
    }
    await_count(&[&proxy], "jobs_finished", 3);
    assert_eq!((proxy.metric("lapse_offline_keys_unlinked_total"), redis.must("XLEN ad:events").int()), (1.0, 3));
}

#[test]
fn a_recheck_takes_writes_that_straggled_in() {
    let (_server, mut redis, mut proxy) = start(&settings("recheck = \"1h\""));
    announce(&mut redis, 0..2);
    await_count(&[&proxy], "jobs_finished", 2);
    eventually("the first run is recorded", || {
        !redis.must(format!("HVALS {STATE}")).texts().concat().contains("until")
    });
    write(&mut redis, &keys_of(0..2, 1));
    redis.must("XADD ad:events * ad 1 event online");
    await_pending(&proxy, 1);
    proxy.reload(&settings("recheck = \"1ms\""));
    proxy.restart();
    proxy.await_log(r#"offline recheck finished ad=0 source="stream ad:events" keys=2"#);
    assert_same(&keys(&mut redis), &(&keys_of([1], 1) | &keys_of(2..10, 3)));
}

#[test]
fn what_would_fail_later_stops_the_start() {
    for (acl, more, cause) in [
        ("-unlink", "", "UNLINK"),
        ("-scan", "", "SCAN"),
        ("-xadd", "", "XADD"),
        ("-xgroup", "", "XGROUP"),
        ("resetchannels &lapse:*", "", "SUBSCRIBE"),
        ("", "dbs = [99]", "out of range"),
    ] {
        let server = Launch::plain().set(format!("user lapse on >secret ~* &* +@all {acl}")).start();
        let log = Proxy::try_start(&server.url().replace("//", "//lapse:secret@"), &settings(more)).err().unwrap();
        assert!(log.contains("cannot serve [offline]") && log.contains(cause), "{log}");
    }
}

#[test]
fn the_documented_acl_is_enough() {
    let docs = include_str!("../../../docs/offline.md");
    let acl = docs.split("ACL SETUSER ").nth(1).unwrap().split("```").next().unwrap();
    let server = Launch::plain().start();
    let mut redis = server.client();
    redis.must(format!("ACL SETUSER {}", acl.replace("ad:offline:events", "ad:events")));
    write(&mut redis, &keys_of(0..3, 3));
    let url = server.url().replace("//", "//lapse:PASSWORD@");
    let proxy = Proxy::start(&url, SETTINGS);
    announce(&mut redis, 0..1);
    Cli::new(&url, SETTINGS).run("--dry-run 1").success();
    Cli::new(&url, SETTINGS).run("1").success();
    settle(&mut redis, &proxy);
    assert_same(&keys(&mut redis), &keys_of([2], 3));
    assert_eq!(redis.must("ACL LOG"), Reply::Array(Vec::new()));
}

#[test]
fn an_ad_written_through_the_proxy_takes_its_field_ttls_along() {
    let server = Launch::with_module().start();
    let proxy = Proxy::start(&server.url(), &format!("[[rule]]\nmatch = 'xxx:*'\nfield_ttl = '30d'\n{SETTINGS}"));
    let (mut redis, mut application) = (server.client(), proxy.client());
    write(&mut application, &keys_of(0..4, 3));
    application.must("PUBLISH ad:offline 0");
    application.must("XADD ad:events * ad 1");
    await_count(&[&proxy], "jobs_finished", 2);
    assert_same(&keys(&mut redis), &keys_of(2..4, 3));
    redis.must("HSET xxx:0 user again");
    assert_eq!(redis.must("HTTL xxx:0 FIELDS 1 user").ints(), [-1]);
    assert!(redis.must("HTTL xxx:2 FIELDS 1 user").ints()[0] > 0);
}

#[test]
fn the_online_channel_cancels_whatever_the_event_is_called() {
    let (_server, mut redis, proxy) = start(&settings("grace = '1h'"));
    redis.must("PUBLISH ad:offline 1");
    await_pending(&proxy, 1);
    redis.must(r#"PUBLISH ad:online {"ad":1,"event":"resumed"}"#);
    await_count(&[&proxy], "jobs_cancelled", 1);
}
