//! Module arguments, CONFIG SET, and the server settings that the module touches.

use lapse_tests::{Client, Flavor, Launch, artifact, eventually};

use crate::support::*;

fn setting(client: &mut Client, name: &str) -> String {
    client.must(format!("CONFIG GET {name}")).items()[1].text()
}

#[test]
fn lazy_freeing_of_expired_keys_is_turned_on_and_logged_unless_declined() {
    let launch = Launch::with_module().set("lazyfree-lazy-expire no");
    for (launch, turned_on) in [(launch.clone(), true), (launch.module("set-lazyfree no"), false)] {
        let (server, mut client) = connect(&launch);
        assert_eq!(setting(&mut client, "lazyfree-lazy-expire") == "yes", turned_on);
        assert_eq!(server.process.log().contains("lazyfree-lazy-expire"), turned_on);
    }
}

#[test]
fn a_bad_argument_stops_the_load_and_is_named() {
    let arguments = [
        "expire-slice-us 0",
        "expire-slice-us soon",
        "expire-busy-percent 100",
        "active-expire maybe",
        "notify-subkey-events X",
        "active-expire",
        "no-such-setting 1",
    ];
    for arguments in arguments {
        let log = start_on(&Launch::plain().module(arguments), &[])
            .err()
            .unwrap_or_else(|| panic!("{arguments} was accepted"));
        assert!(log.contains(arguments.split(' ').next().unwrap()), "{arguments}:\n{log}");
    }
}

#[test]
fn config_shows_the_arguments_and_changes_them() {
    only_if!(module_owns_deadlines() && host() >= Flavor::Redis70);
    let (mut server, mut client) = connect(&Launch::plain().module("ACTIVE-EXPIRE No expire-slice-us 500"));
    assert_eq!(setting(&mut client, "lapse.expire-slice-us"), "500");
    assert!(client.run("CONFIG SET lapse.expire-slice-us 1").is_error());
    client.must("CONFIG SET lapse.expire-busy-percent 50");
    assert_eq!(setting(&mut client, "lapse.expire-busy-percent"), "50");

    client.must("HSET h a 1");
    client.make_due("h", "a");
    eventually("the field is long overdue", || client.stat("expiry_lag_ms") > 50);
    client.must("CONFIG SET lapse.active-expire yes");
    eventually("the timer starts", || client.run("DBSIZE") == 0);

    server.launch = Launch::with_module().set("lapse.expire-slice-us 700");
    server.restart();
    assert_eq!(setting(&mut server.client(), "lapse.expire-slice-us"), "700");
}

#[test]
fn it_works_where_dangerous_commands_are_renamed_away() {
    let renames =
        ["CONFIG", "DEBUG", "FLUSHALL", "KEYS", "INFO"].map(|command| format!("rename-command {command} \"\""));
    let (_server, mut client) = connect(&renames.into_iter().fold(Launch::with_module(), Launch::set));
    client.must("HSETEX h PX 5 FIELDS 1 a 1");
    eventually("the field expires", || client.run("DBSIZE") == 0);
}

#[test]
fn it_loads_into_a_running_server_and_will_not_unload_with_the_deadlines() {
    let (_server, mut client) = connect(&Launch::plain());
    client.must("HSET h a 1 b 2");
    client.must(format!("MODULE LOAD {}", artifact("liblapse.so").display()));
    client.must(format!("HPEXPIREAT h {FAR} FIELDS 1 b"));
    client.make_due("h", "a");
    assert!(client.run("MODULE UNLOAD lapse").is_error());
    assert_eq!(client.run("HPEXPIRETIME h FIELDS 2 a b").ints(), [NO_FIELD, FAR]);
}
