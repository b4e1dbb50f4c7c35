//! `lapse offline`.

use std::thread;

use lapse_tests::{Launch, Outcome, Proxy, Server};

use crate::support::*;

fn start_without_proxy(settings: &str) -> (Server, Cli) {
    let server = Launch::plain().start();
    write(&mut server.client(), &keys_of(0..10, 1));
    let cli = Cli::new(&server.url(), settings);
    (server, cli)
}

#[test]
fn takes_ids_from_arguments_a_file_and_standard_input() {
    let (server, cli) = start_without_proxy(SETTINGS);
    assert_eq!(cli.run("0 77 0").success(), "0: 2 keys unlinked\n77: 0 keys unlinked\n");
    cli.file("ids.csv", "\u{feff}ad_id\r\n\"1\"\r\n\r\n 2 \r\n");
    cli.run("--file ids.csv").success();
    let json = Outcome::of(cli.command("--json").stdin(cli.file("piped", "3\n"))).success();
    assert_eq!(json, "{\"ad\":\"3\",\"keys\":2,\"state\":\"unlinked\"}\n");
    assert_same(&keys(&mut server.client()), &keys_of(4..10, 1));
    assert_eq!(server.client().must("DBSIZE"), 12);
}

#[test]
fn a_dry_run_lists_the_keys_and_writes_nothing() {
    let (server, cli) = start_without_proxy(&SETTINGS.replace("<date>", "*"));
    let mut redis = server.client();
    write(&mut redis, &named(&[b"xxx:1:a\nb\xff"]));
    let changes = redis.info_number("persistence", "rdb_changes_since_last_save");
    assert_eq!(cli.run("--dry-run 1 77").success(), "xxx:1\nxxx:1:20000101\nxxx:1:a\\nb\\xff\n");
    assert_eq!(redis.info_number("persistence", "rdb_changes_since_last_save"), changes);
}

#[test]
fn one_bad_id_stops_the_run_before_it_begins() {
    let (server, cli) = start_without_proxy(SETTINGS);
    assert!(cli.run("1 *").failure().contains("never patterns"));
    cli.file("ids.csv", "1\n2,3\n");
    assert!(cli.run("--file ids.csv").failure().contains("ids.csv:2: \"2,3\": more than one column"));
    assert_same(&keys(&mut server.client()), &keys_of(0..10, 1));
}

#[test]
fn a_refused_unlink_fails_the_run_and_names_the_cause() {
    let (primary, _) = start_without_proxy(SETTINGS);
    let replica = Launch::plain().start();
    replica.follow(&primary);
    assert!(Cli::new(&replica.url(), SETTINGS).run("1").failure().contains("READONLY"));
}

#[test]
fn the_grace_and_the_recheck_are_left_to_a_proxy() {
    let (server, cli) = start_without_proxy(&settings("grace = \"1h\"\nrecheck = \"1h\""));
    let mut redis = server.client();
    assert_eq!(cli.run("0 1").success(), "0: recorded\n1: recorded\n");
    cli.run("--now 2").success();
    assert_same(&keys(&mut redis), &keys_of((0..10).filter(|ad| *ad != 2), 1));
    write(&mut redis, &keys_of([2], 1));
    redis.must("XADD ad:events * ad 1 event online");
    let proxy = Proxy::start(&server.url(), &settings("grace = \"1ms\"\nrecheck = \"1ms\""));
    proxy.await_log(r#"offline job finished ad=0 source="command" keys=2"#);
    proxy.await_log(r#"offline recheck finished ad=2 source="command" keys=2"#);
    assert_same(&keys(&mut redis), &keys_of((3..10).chain([1]), 1));
}

#[test]
fn an_online_event_spares_the_rest_of_an_ad() {
    let (server, cli) = start_without_proxy(SETTINGS);
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..20, LONG_JOB_DAYS));
    let output = thread::scope(|scope| {
        let run = scope.spawn(|| cli.run("0 1 2 3 4 5 6 7 8 9").success());
        await_mid_job(&mut redis);
        redis.must("PUBLISH ad:online 0");
        redis.must("XADD ad:events * ad 1 event online");
        run.join().unwrap()
    });
    assert_eq!(output.matches("came online").count(), 2, "{output}");
    let left = &keys(&mut redis) - &keys_of(10..20, LONG_JOB_DAYS);
    assert!(left.is_subset(&keys_of(0..2, LONG_JOB_DAYS)));
    assert!([0, 1].iter().all(|ad| !left.is_disjoint(&keys_of([*ad], LONG_JOB_DAYS))));
}
