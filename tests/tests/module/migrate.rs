//! MIGRATE takes deadlines along, and nothing else.

use lapse_tests::{Client, Launch, Port, Reply, Server, args, eventually};

use crate::support::*;

fn migrate(client: &mut Client, target: &Server, options: &str) -> Reply {
    let head = args!["MIGRATE", "127.0.0.1", target.port(), "", 0, 30_000];
    client.call(&head.into_iter().chain(options.split(' ').map(|word| word.into())).collect::<Vec<_>>())
}

#[test]
fn deadlines_arrive_and_reach_the_replicas_and_aofs_of_both_sides() {
    let launch = with_aof(Launch::with_module());
    let ((mut source, mut client), mut target) = (connect(&launch), launch.start());
    let replicas = [replica_of(&source), replica_of(&target)];
    populate(&mut client);
    client.transaction(&["SELECT 9", "FLUSHDB", "SELECT 0", "EXPIRE h 100000"]);
    let state = Snapshot::of(&source);
    let keys = client.must("KEYS *").items().iter().map(|key| key.bytes().to_vec()).collect();
    assert_eq!(
        client.call(&[args!["MIGRATE", "127.0.0.1", target.port(), "", 0, 30_000, "KEYS", "missing"], keys].concat()),
        "OK"
    );
    assert!(target.client().run("TTL h").int() > 0);
    for (server, replica, state) in
        [(&mut source, &replicas[0], Snapshot::default()), (&mut target, &replicas[1], state)]
    {
        state.assert_held_by(server);
        replica.catch_up_with(server);
        state.assert_held_by(replica);
        server.restart();
        state.assert_held_by(server);
    }
}

#[test]
fn one_key_goes_between_dbs_and_expires_there() {
    let ((_source, mut client), (target, mut receiver)) = (start(), start());
    client.must("SELECT 2");
    receiver.must("SELECT 5");
    ahead_of_deadline(|deadline| {
        client.seed("h");
        client.must(format!("HPEXPIREAT h {deadline} FIELDS 1 a"));
        assert_eq!(client.run(format!("MIGRATE 127.0.0.1 {} h 5 30000 REPLACE", target.port())), "OK");
    });
    eventually("a expires", || receiver.run("HLEN h") == 1);
    assert_eq!(receiver.deadline("h", "b"), FAR);
}

#[test]
fn a_due_field_does_not_come_back_to_life() {
    let ((_source, mut client), (target, mut receiver)) = (start_without_timer(), start());
    client.seed("h");
    client.make_due("h", "a");
    assert_eq!(migrate(&mut client, &target, "KEYS h"), "OK");
    assert_eq!(receiver.run("HGETALL h").texts(), ["b", "2"]);
}

#[test]
fn copy_keeps_both_and_replace_drops_the_old_deadlines() {
    let ((source, mut client), (target, mut receiver)) = (start(), start());
    client.seed("h");
    client.must("HSET plain a 1");
    for key in ["h", "plain"] {
        receiver.must(format!("HSETEX {key} EX 1000 FIELDS 1 a 7"));
    }
    let state = Snapshot::of(&source);
    assert_eq!(migrate(&mut client, &target, "COPY REPLACE KEYS h plain"), "OK");
    state.assert_held_by(&source);
    state.assert_held_by(&target);
}

#[test]
fn a_refused_key_stays_as_it_was_on_both_sides() {
    let ((source, mut client), (target, mut receiver)) = (start(), start());
    client.seed("h");
    receiver.must("HSET h a 1 b 2");
    let before = [Snapshot::of(&source), Snapshot::of(&target)];
    assert!(migrate(&mut client, &target, "KEYS h").error().contains("BUSYKEY"));
    assert!(client.run(format!("MIGRATE 127.0.0.1 {} h 0 1000", Port::reserve())).error().starts_with("IOERR"));
    before[0].assert_held_by(&source);
    before[1].assert_held_by(&target);

    client.seed("accepted");
    assert!(migrate(&mut client, &target, "KEYS accepted h").error().contains("BUSYKEY"));
    before[0].assert_held_by(&source);
    assert_eq!([receiver.deadline("accepted", "b"), receiver.deadline("h", "b")], [FAR, NO_TTL]);
}

#[test]
fn it_works_with_a_password_and_in_a_transaction() {
    let ((_source, mut client), (target, mut receiver)) = (start(), start());
    receiver.must("CONFIG SET requirepass secret");
    for (key, credentials) in [("first", "AUTH secret"), ("second", "AUTH2 default secret")] {
        let line = format!("MIGRATE 127.0.0.1 {} {key} 0 30000 {credentials}", target.port());
        let replies = client.transaction(&[&format!("HSETEX {key} PXAT {FAR} FIELDS 1 a 1"), &line]);
        assert_eq!(replies.items()[1], "OK");
        assert_eq!(receiver.run(format!("HGETALL {key}")).texts(), ["a", "1"]);
        assert_eq!(receiver.deadline(key, "a"), FAR);
    }
}

#[test]
fn subscribers_hear_of_no_helper_key_or_field() {
    let ((source, mut client), (target, _)) = (start(), start());
    client.seed("h");
    let mut events = [Events::of(&source, "KA"), Events::of(&target, "KA")];
    assert_eq!(migrate(&mut client, &target, "KEYS h"), "OK");
    assert_eq!(events[0].payloads(), ["del"]);
    assert_eq!(events[1].payloads(), ["restore"]);
}

#[test]
fn a_target_without_the_module_gets_no_hash_that_would_lose_its_deadlines() {
    only_if!(module_owns_deadlines());
    let ((source, mut client), (target, mut receiver)) = (start(), connect(&Launch::plain()));
    client.must("HSET plain a 1");
    assert_eq!(migrate(&mut client, &target, "KEYS plain"), "OK");
    client.seed("h");
    let before = Snapshot::of(&source);
    assert!(migrate(&mut client, &target, "KEYS h").error().contains("module"));
    before.assert_held_by(&source);
    assert_eq!(receiver.run("KEYS *").texts(), ["plain"]);
}

#[test]
fn a_newer_target_with_the_module_makes_the_deadlines_native() {
    only_if!(successor().is_installed());
    let ((source, mut client), target) = (start(), Launch::of(successor()).module("").start());
    client.seed("h");
    let state = Snapshot::of(&source);
    assert_eq!(migrate(&mut client, &target, "KEYS h"), "OK");
    state.assert_held_by(&target);
}

#[test]
fn acls_still_bind_it() {
    let ((source, mut client), (target, mut receiver)) = (start(), start());
    client.seed("h");
    for rules in ["~* +@all -migrate", "~* +@all -@dangerous", "~other:* +@all"] {
        client.must(format!("ACL SETUSER tested reset on nopass {rules}"));
        let mut restricted = source.client();
        restricted.must("AUTH tested any");
        assert!(migrate(&mut restricted, &target, "KEYS h").error().starts_with("NOPERM"), "{rules}");
        let by_its_inner_name = format!("LAPSE.MIGRATE 127.0.0.1 {} h 0 30000", target.port());
        assert!(restricted.run(&by_its_inner_name).is_error(), "{rules}");
        assert!(restricted.scripted(&by_its_inner_name).is_error(), "{rules}");
    }
    assert_eq!(receiver.run("DBSIZE"), 0);
}

#[test]
fn a_target_user_needs_the_keys_that_carry_the_deadlines() {
    only_if!(module_owns_deadlines());
    let ((_source, mut client), (target, mut receiver)) = (start(), start());
    client.seed("h");
    receiver.must("ACL SETUSER mover on >secret ~h +@all");
    assert!(migrate(&mut client, &target, "AUTH2 mover secret KEYS h").error().contains("NOPERM"));
    assert_eq!((client.deadline("h", "b"), receiver.run("DBSIZE").int()), (FAR, 0));
    receiver.must("ACL SETUSER mover ~lapse-ttl:*");
    assert_eq!(migrate(&mut client, &target, "AUTH2 mover secret KEYS h"), "OK");
    assert_eq!(receiver.deadline("h", "b"), FAR);
}

#[test]
fn a_script_can_migrate_deadlines() {
    let ((_source, mut client), (target, mut receiver)) = (start(), start());
    client.must("HSETEX h EX 1000 FIELDS 1 a 1");
    let script = "return redis.call('MIGRATE', '127.0.0.1', ARGV[1], KEYS[1], 0, 30000)";
    assert_eq!(client.call(&args!["EVAL", script, 1, "h", target.port()]), "OK");
    assert!(receiver.run("HTTL h FIELDS 1 a").ints()[0] > 0);
}

/// On 6.2 a script's calls share one array of arguments, which the filter must not resize.
#[test]
fn a_script_that_restores_the_reserved_name_does_no_harm() {
    let (_server, mut client) = start();
    let script = "local keys = {}
        for i = 1, 2000 do keys[i] = 'k' .. i end
        redis.call('EXISTS', unpack(keys))
        redis.pcall('RESTORE', 'lapse-ttl:bdtb:x', 0, 'junk')
        return redis.call('EXISTS', unpack(keys))";
    assert!((0..200).all(|_| client.call(&args!["EVAL", script, 0]) == 0));
}
