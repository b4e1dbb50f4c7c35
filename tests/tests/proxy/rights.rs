//! Each client acts as its own user, with no more rights and no fewer.

use lapse_tests::{Client, Flavor, Launch, Outcome, Port, Proxy, Reply, eventually};

use crate::rig::*;

/// The default user has a password, and the proxy knows it.
fn guarded(launch: Launch, settings: &str) -> (Rig, Client) {
    let server = launch.set("requirepass master-key").start();
    let proxy = Proxy::start(&server.url().replace("//", "//:master-key@"), &format!("threads = 1\n{settings}"));
    let mut admin = server.client();
    admin.must("AUTH master-key");
    (Rig { proxy, server }, admin)
}

/// Gives the user `app` exactly these rights, and signs in as it.
fn app(rig: &Rig, rights: &str) -> Client {
    rig.direct().must(format!("ACL SETUSER app reset on >secret {rights}"));
    let mut client = rig.client();
    client.must("AUTH app secret");
    client
}

#[test]
fn the_proxys_password_is_never_lent() {
    let (rig, mut admin) = guarded(Launch::with_module(), KEY_RULE);
    let mut member = rig.client();
    member.batch("AUTH master-key; SET k 1; KEYS *; HSET ad:1 a 1");
    let attempts = [
        "PING",
        "GET k",
        "HSET ad:2 a 1",
        "MULTI",
        "SUBSCRIBE news",
        "MONITOR",
        "SELECT 0",
        "HELLO 3",
        "CLIENT ID",
        "BLPOP k 0",
        "SYNC",
    ];
    for opening in ["PING", "AUTH wrong", "HELLO 3 SETNAME n", "HELLO 3 AUTH default wrong", "AUTH master-key; RESET"] {
        let mut stranger = rig.client();
        stranger.batch(opening);
        for attempt in attempts {
            assert_error(stranger.run(attempt), "NOAUTH");
        }
        assert_eq!(stranger.batch("AUTH master-key; GET k")[1], "1");
    }
    assert_eq!(admin.run("EXISTS ad:2"), 0);
}

#[test]
fn the_db_in_the_upstream_url_is_not_the_clients() {
    let server = Launch::plain().start();
    Proxy::start(&format!("{}/3", server.url()), "").client().must("SET k 1");
    assert_eq!(server.client().run("GET k"), "1");
}

#[test]
fn users_keep_apart() {
    let (rig, mut admin) = guarded(Launch::plain(), "");
    admin.must("ACL SETUSER reader on >r ~public:* +get");
    let (mut reader, mut master) = (rig.client(), rig.client());
    for _ in 0..3 {
        assert_eq!(master.batch("AUTH master-key; MSET private 1 public:1 2; GET private")[2], "1");
        assert_eq!(reader.batch("AUTH reader r; GET public:1")[1], "2");
        assert_error(reader.run("AUTH default wrong"), "WRONGPASS");
        for denied in ["GET private", "SET public:1 3", "KEYS *", "SELECT 1", "MULTI"] {
            assert_error(reader.run(denied), "NOPERM");
        }
        assert_error(rig.client().run("GET public:1"), "NOAUTH");
    }
}

#[test]
fn a_revoked_password_stops_working() {
    let rig = Rig::plain("");
    let mut earlier = app(&rig, "~* +@all");
    earlier.batch("GET k; KEYS *");
    rig.direct().must("ACL SETUSER app resetpass >rotated");
    assert_error(rig.client().run("AUTH app secret"), "WRONGPASS");
    assert_error(rig.client().run("HELLO 3 AUTH app secret"), "WRONGPASS");
    assert_eq!(rig.client().batch("AUTH app rotated; ACL WHOAMI")[1], "app");
    // As in Redis its connection lives on, but only until it needs another.
    assert_eq!(earlier.run("GET k"), Reply::Nil);
    earlier.send("SELECT 1");
    assert_error(earlier.last_replies().remove(0), "WRONGPASS");
}

#[test]
fn a_wrong_password_is_answered_on_every_kind_of_connection() {
    let rig = Rig::plain("");
    app(&rig, "~* +@all");
    for before in ["PING", "AUTH app secret; SELECT 1", "CLIENT SETNAME n", "CLIENT SETINFO LIB-NAME mine; WATCH k"] {
        for attempt in ["AUTH app wrong", "HELLO 3 AUTH app wrong", "HELLO 3 AUTH app wrong SETNAME n"] {
            let mut client = rig.client();
            client.stepwise(before);
            assert_error(client.run(attempt), "WRONGPASS");
            assert_eq!(client.run("ECHO mine"), "mine");
        }
    }
    let greeting = "CLIENT SETINFO LIB-NAME mine; HELLO 3 AUTH app wrong SETNAME n";
    assert_error(rig.client().stepwise(greeting).remove(1), "WRONGPASS");
}

#[test]
fn a_deleted_user_is_cut_off() {
    let rig = Rig::plain("");
    let mut client = app(&rig, "~* +@all");
    client.must("SET k 1");
    rig.direct().must("ACL DELUSER app");
    eventually("the client is closed", || client.try_run("GET k").inspect(|reply| assert!(reply.is_error())).is_err());
}

#[test]
fn a_new_password_shuts_out_new_clients_at_once() {
    let rig = Rig::plain("");
    let mut earlier = rig.warm_client();
    earlier.must("KEYS *");
    rig.direct().must("CONFIG SET requirepass pw");
    assert!(rig.client().batch("GET k; KEYS *").iter().all(|reply| reply.error().starts_with("NOAUTH")));
    assert_eq!(earlier.run("GET k"), Reply::Nil);
}

#[test]
fn before_a_password_every_command_gets_noauth() {
    let (rig, _) = guarded(Launch::plain(), "");
    for command in ["NEVERHEARDOF", "GET", "EXEC"] {
        assert!(rig.client().run(command).error().starts_with("NOAUTH"));
    }
}

#[test]
fn a_user_who_may_not_attach_ttls_keeps_a_working_hset_until_the_logged_fix() {
    for settings in [KEY_RULE, FIELD_RULE] {
        on_both_paths(settings, |rig| {
            let mut client = app(rig, "~* +hset +multi +exec +discard");
            assert_eq!(client.run("HSET ad:1 a 1"), 1);
            assert_eq!(client.batch("MULTI; HSET ad:1 b 1; EXEC")[2].ints(), [1]);
            assert_eq!(client.stepwise("MULTI; HSET ad:1 c 1; EXEC")[2].ints(), [1]);
            assert_eq!(rig.proxy.metric(r#"lapse_unenforced_writes_total{reason="acl""#), 3.0);

            let log = rig.proxy.process.log();
            assert_eq!(log.matches("fix: ACL").count(), 1, "{log}");
            let fix = log.split("fix: ACL SETUSER app ").nth(1).unwrap().split_whitespace();
            let grants: Vec<_> = fix.take_while(|word| word.starts_with('+')).collect();
            rig.direct().must(format!("ACL SETUSER app {}", grants.join(" ")));
            eventually("writes get their TTL", || {
                client.must("HSET ad:2 a 1");
                (if settings == KEY_RULE { rig.key_ttl("ad:2") } else { rig.field_ttl("ad:2", "a") }) > 0
            });
        });
    }
}

#[test]
fn each_write_works_for_a_user_who_may_run_nothing_else() {
    on_both_paths(KEY_RULE, |rig| {
        for (number, write) in ["hset", "hmset", "hsetnx", "hincrby", "hincrbyfloat"].into_iter().enumerate() {
            let mut client = app(rig, &format!("~* +{write}"));
            client.must(format!("{write} ad:{number} a 1"));
            assert_eq!(rig.direct().run(format!("HGETALL ad:{number}")).texts(), ["a", "1"]);
            assert_eq!(rig.proxy.metric("lapse_unenforced_writes_total"), number as f64 + 1.0, "{write}");
        }
    });
}

#[test]
fn a_user_who_inherits_a_db_keeps_a_working_hset() {
    on_both_paths(KEY_RULE, |rig| {
        app(rig, "~* +hset");
        assert_eq!(rig.client().stepwise("SELECT 1; AUTH app secret; HSET ad:1 a 1")[2], 1);
    });
}

#[test]
fn a_rewrite_never_stands_in_for_a_denied_write() {
    let rig = Rig::with_module(KEY_RULE);
    for rights in ["~* +@all -hset", "~* +@all -@write", "~other:* +@all", "~* +lapse.hset"] {
        let (mut proxied, mut direct) = (app(&rig, rights), rig.direct());
        direct.must("AUTH app secret");
        for commands in ["HSET ad:1 a 1", "HSET ad:1 a 1; HLEN ad:1", "MULTI; HSET ad:1 a 1; EXEC"] {
            for send in WHOLE_AND_STEPWISE {
                assert_eq!(send(&mut proxied, commands), send(&mut direct, commands), "{rights}");
            }
        }
    }
    assert_eq!(rig.direct().run("DBSIZE"), 0);
}

#[test]
fn a_right_to_write_one_key_does_not_spread_to_another() {
    let rig = Rig::with_module(KEY_RULE);
    let mut grants = vec!["~ad:1 +@all"];
    grants.extend((Flavor::under_test() >= Flavor::Redis70).then_some("~* +@all -hset (~ad:1 +hset)"));
    for rights in grants {
        let mut client = app(&rig, rights);
        client.must("HSET ad:1 a 1");
        assert_error(client.run("HSET ad:2 a 1"), "NOPERM");
    }
}

#[test]
fn a_revoked_write_stops_at_once() {
    let rig = Rig::with_module(KEY_RULE);
    let mut client = app(&rig, "~* +@all");
    client.must("HSET ad:1 a 1");
    rig.direct().must("ACL SETUSER app -hset");
    assert_error(client.run("HSET ad:1 b 1"), "NOPERM");
}

#[test]
fn a_revoked_rewrite_falls_back_to_the_plain_write() {
    let rig = Rig::with_module(KEY_RULE);
    for (user, commands) in ["HSET ad:1 a 1", "MULTI; HSET ad:1 a 1; EXEC"].into_iter().enumerate() {
        let (mut client, mut admin) = (rig.client(), rig.direct());
        admin.must(format!("ACL SETUSER {user} on >secret ~* +@all"));
        client.batch(&format!("AUTH {user} secret; HSET ad:2 a 1"));
        admin.batch(&format!("ACL SETUSER {user} -lapse.hset; DEL ad:1"));
        let replies = client.batch(commands);
        assert!(!replies.iter().any(Reply::is_error), "{replies:?}");
        assert_eq!(admin.run("HLEN ad:1"), 1);
    }
}

#[test]
fn a_refused_write_in_a_pipeline_is_repeated_only_where_its_order_cannot_show() {
    let rig = Rig::with_module(KEY_RULE);
    // The write, what follows it, and whether that could tell if the write ran second.
    let cases = [
        ("MULTI; HSET ad:1 a 1; EXPIRE ad:1 60; EXEC", "SET other 60", false),
        ("MULTI; HSET ad:1 a 1; EXPIRE ad:1 60; EXEC", "HLEN ad:1", true),
        ("MULTI; HSET ad:1 a 1; SORT ids BY nosort GET s:*; EXEC", "SET s:1 new", true),
        ("HSET ad:1 a 1", "SORT ids BY nosort GET ad:*->a", true),
    ];
    for (user, (write, next, could_tell)) in cases.into_iter().enumerate() {
        let (mut client, mut admin) = (rig.client(), rig.direct());
        admin.must(format!("ACL SETUSER {user} on >secret allkeys +@all"));
        client.batch(&format!("AUTH {user} secret; HSET ad:2 a 1"));
        admin.batch(&format!("ACL SETUSER {user} -lapse.hset; FLUSHALL; RPUSH ids 1"));
        let pipeline = format!("ECHO a; {write}; {next}; ECHO z");
        let replies = client.batch(&pipeline);
        let has_run = admin.run("EXISTS ad:1") == 1;
        assert_eq!(replies.iter().any(Reply::is_error), !has_run, "{pipeline}: {replies:?}");
        assert!(has_run || could_tell, "{pipeline}: {replies:?}");
        assert_eq!([replies[0].clone(), replies[replies.len() - 1].clone()], ["a", "z"]);
        // On a slow machine the proxy has learned of the change by now, and then the write runs in its place.
        if has_run {
            admin.batch("FLUSHALL; RPUSH ids 1");
            assert_eq!(replies, admin.batch(&pipeline), "{pipeline}");
        }
    }
}

#[test]
fn a_revoked_rewrite_aborts_at_most_one_stepwise_transaction() {
    let rig = Rig::with_module(KEY_RULE);
    let mut client = app(&rig, "~* +@all");
    client.must("HSET ad:1 a 1");
    rig.direct().must("ACL SETUSER app -lapse.hset");
    let [_, second] = [(); 2].map(|()| client.stepwise("MULTI; HINCRBY ad:1 n 0; HSET ad:1 a 2; EXEC"));
    assert_eq!(second[3].ints(), [0, 0]);
}

#[test]
fn a_denied_discard_or_exec_leaves_no_other_client_in_a_transaction() {
    let rig = Rig::with_module(KEY_RULE);
    for (rights, end) in [("~* +@all -discard", "DISCARD"), ("~* +@all -exec", "EXEC"), ("~* +@all -multi", "EXEC")] {
        let (mut first, mut second) = (app(&rig, rights), app(&rig, rights));
        assert!(first.batch(&format!("MULTI; HSET ad:1 a 1; {end}"))[2].is_error());
        assert_eq!(second.batch("ECHO mine; KEYS none"), [Reply::Bulk("mine".into()), Reply::Array(vec![])]);
    }
}

#[test]
fn the_password_may_come_from_the_environment_or_a_file() {
    let (server, folder, port) = (Launch::plain().set("requirepass s3cr3t").start(), Folder::new(), Port::reserve());
    folder.write("password", "s3cr3t\r\n");
    for source in ["password_env = 'REDIS_PASSWORD'", "password_file = 'password'"] {
        let config = format!("listen = '127.0.0.1:{port}'\nupstream = '{}'\n{source}", server.url());
        let _proxy = folder.serve(folder.lapse("proxy", config).env("REDIS_PASSWORD", "s3cr3t"));
        assert_error(Client::connect(port.number).run("PING"), "NOAUTH");
    }
}

#[test]
fn no_secret_reaches_the_log_or_the_admin_endpoint() {
    let (mut rig, mut admin) = guarded(Launch::with_module(), &format!("log_level = 'trace'\n{KEY_RULE}"));
    admin.must("ACL SETUSER app on >app-key ~* +hset");
    let mut client = rig.client();
    client.batch("AUTH wrong-key; HELLO 3 AUTH app app-key; HSET ad:1 a value-key");
    rig.proxy.reload("password = 'misplaced-key'");
    rig.proxy.await_log("keeping the old config");
    rig.server.launch.settings.push("requirepass changed".into());
    rig.server.restart();
    rig.proxy.await_log("does not answer");
    client.try_run("HSET ad:1 a 1").ok();

    let mut check = lapse_tests::lapse_command();
    rig.proxy.reload("");
    let refused = Outcome::of(check.args(["check", "--connect", "--config"]).arg(rig.proxy.config_path())).failure();
    assert_contains(&refused, "WRONGPASS");
    for text in
        [rig.proxy.process.log(), rig.proxy.http("GET", "/metrics").1, rig.proxy.http("GET", "/health").1, refused]
    {
        assert!(!text.contains("-key"), "{text}");
    }
}
