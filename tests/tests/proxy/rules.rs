//! What rules do to writes. Each case runs with the module, and without it where the server can enforce the rule.

use jiff::{Timestamp, ToSpan, tz};
use lapse_tests::{Launch, Proxy, Reply, args, eventually, unix_ms};

use crate::rig::*;

const WRITES: [&str; 5] = ["HSET", "HMSET", "HSETNX", "HINCRBY", "HINCRBYFLOAT"];

/// The two lifetimes that count from writes, so that a case can be written once for both.
#[derive(Clone, Copy, Debug)]
enum Subject {
    Key,
    Field,
}

impl Subject {
    fn rule(self) -> &'static str {
        match self {
            Self::Key => KEY_RULE,
            Self::Field => FIELD_RULE,
        }
    }

    /// Of the key, or of its field `a`.
    #[track_caller]
    fn ttl(self, rig: &Rig, key: &str) -> i64 {
        match self {
            Self::Key => rig.key_ttl(key),
            Self::Field => rig.field_ttl(key, "a"),
        }
    }

    fn expire(self, key: &str, millis: i64) -> String {
        match self {
            Self::Key => format!("PEXPIRE {key} {millis}"),
            Self::Field => format!("HPEXPIRE {key} {millis} FIELDS 1 a"),
        }
    }
}

fn for_keys_and_fields(more_settings: &str, case: impl Fn(&Rig, Subject)) {
    for subject in [Subject::Key, Subject::Field] {
        eprintln!("{subject:?}");
        on_both_paths(&format!("{}{more_settings}", subject.rule()), |rig| case(rig, subject));
    }
}

#[test]
fn every_hash_write_gets_a_ttl_and_its_own_reply() {
    for_keys_and_fields("", |rig, subject| {
        let mut client = rig.client();
        for write in WRITES {
            assert_eq!(client.run(format!("{write} ad:{write} a 2")), client.run(format!("{write} free:{write} a 2")));
            assert_ttl(subject.ttl(rig, &format!("ad:{write}")), HOUR);
            assert_eq!(subject.ttl(rig, &format!("free:{write}")), NO_TTL);
        }
        assert_eq!(rig.proxy.metric(r#"lapse_rewrites_total{rule="ad:<id>"}"#), 5.0);
        assert!(!rig.direct().info("commandstats").keys().any(|command| command.contains("eval")));
    });
}

#[test]
fn writes_in_pipelines_transactions_inline_and_in_other_dbs_are_covered() {
    for_keys_and_fields("", |rig, subject| {
        let mut client = rig.client();
        assert!(
            client
                .pipeline((0..1000).map(|id| args!["HSET", format!("ad:{id}"), "a", 1]))
                .iter()
                .all(|reply| *reply == 1)
        );
        let exec = client.batch("MULTI; HSET ad:whole a 1 b 2; HMSET ad:whole b 3; HLEN ad:whole; EXEC").remove(4);
        assert_eq!(exec.items(), [Reply::Int(2), Reply::Status("OK".into()), Reply::Int(2)]);
        client.stepwise("WATCH ad:split; MULTI; HSET ad:split a 1; EXEC");
        client.batch("SELECT 1; HSET ad:elsewhere a 1; MOVE ad:elsewhere 0; SELECT 0");
        client.send_bytes(b"hset ad:inline a 1\r\nCLIENT REPLY SKIP\r\nHSET ad:silent a 1\r\nPING\r\n");
        assert_eq!([client.read(), client.read()], [Reply::Int(1), Reply::Status("PONG".into())]);
        for id in ["0", "999", "whole", "split", "elsewhere", "inline", "silent"] {
            assert_ttl(subject.ttl(rig, &format!("ad:{id}")), HOUR);
        }
    });
}

#[test]
fn pipelined_transactions_keep_their_order_and_their_ttls() {
    on_both_paths(KEY_RULE, |rig| {
        let transaction = |n| format!("MULTI; HINCRBY ad:{n} a {n}; INCR count; EXEC; GET count");
        let replies = rig.client().batch(&(1..=400).map(transaction).collect::<Vec<_>>().join("; "));
        for (n, [.., exec, count]) in (1..).zip(replies.as_chunks::<5>().0) {
            assert_eq!(exec.ints(), [n, n]);
            assert_eq!(*count, n.to_string().as_str());
            assert_ttl(rig.key_ttl(&format!("ad:{n}")), HOUR);
        }
        assert_eq!(rig.proxy.metric("lapse_rewrites_total"), 400.0);
    });
}

#[test]
fn what_has_a_ttl_expires() {
    for lifetime in ["key_ttl", "field_ttl"] {
        on_both_paths(&format!("[[rule]]\nmatch = 'ad:<id>'\n{lifetime} = '50ms'"), |rig| {
            let mut client = rig.client();
            client.batch("HSET ad:1 a 1 b 2; HSET free a 1");
            eventually("the hash is gone", || client.run("DBSIZE") == 1);
        });
    }
}

#[test]
fn only_the_written_fields_get_a_ttl() {
    on_both_paths(FIELD_RULE, |rig| {
        rig.direct().must("HSET ad:1 old 1 value 1");
        rig.client().must("HSET ad:1 a value b old");
        assert_ttl(rig.field_ttl("ad:1", "b"), HOUR);
        assert_eq!([rig.field_ttl("ad:1", "old"), rig.field_ttl("ad:1", "value"), rig.key_ttl("ad:1")], [NO_TTL; 3]);
    });
}

#[test]
fn a_rule_may_have_both_lifetimes() {
    on_both_paths(&format!("{FIELD_RULE}key_ttl = '2h'"), |rig| {
        rig.client().must("HSET ad:1 a 1");
        assert_ttl(rig.field_ttl("ad:1", "a"), HOUR);
        assert_ttl(rig.key_ttl("ad:1"), 2 * HOUR);
    });
}

#[test]
fn a_sliding_window_extends_and_never_shortens() {
    for_keys_and_fields("", |rig, subject| {
        for write in ["HSET", "HMSET", "HINCRBY", "HINCRBYFLOAT"] {
            for (before, after) in [(HOUR / 2, HOUR), (5 * HOUR, 5 * HOUR)] {
                rig.direct().batch(&format!("HSET ad:1 a 1; {}", subject.expire("ad:1", before)));
                rig.client().must(format!("{write} ad:1 a 2"));
                assert_ttl(subject.ttl(rig, "ad:1"), after);
            }
        }
    });
}

#[test]
fn a_fixed_window_counts_from_the_first_write() {
    for_keys_and_fields("window = 'fixed'", |rig, subject| {
        for write in WRITES {
            let (mut client, key) = (rig.client(), format!("ad:{write}"));
            client.must(format!("{write} {key} a 1"));
            assert_ttl(subject.ttl(rig, &key), HOUR);
            for existing in [HOUR / 2, 5 * HOUR] {
                client.must(subject.expire(&key, existing));
                client.batch(&format!("{write} {key} a 2; {write} {key} a 3"));
                assert_ttl(subject.ttl(rig, &key), existing);
            }
        }
    });
}

#[test]
fn a_recreated_field_or_key_starts_a_new_window() {
    for_keys_and_fields("window = 'fixed'", |rig, subject| {
        for removal in ["DEL ad:1", "HDEL ad:1 a"] {
            for (first, last) in [("HSET ad:2 a 1", "PING"), ("MULTI", "EXEC")] {
                for send in WHOLE_AND_STEPWISE {
                    rig.direct().batch(&format!("HSET ad:1 a 1; {}", subject.expire("ad:1", HOUR / 2)));
                    send(&mut rig.client(), &format!("{first}; {removal}; HSET ad:1 a 2; {last}"));
                    assert_ttl(subject.ttl(rig, "ad:1"), HOUR);
                }
            }
        }
    });
}

#[test]
fn a_longer_ttl_from_the_same_pipeline_or_transaction_is_not_shortened() {
    for_keys_and_fields("", |rig, subject| {
        for (first, last) in [("HSET ad:2 a 1", "PING"), ("MULTI", "EXEC")] {
            for send in WHOLE_AND_STEPWISE {
                rig.direct().batch("DEL ad:1; HSET ad:1 a 1");
                send(
                    &mut rig.client(),
                    &format!("{first}; {}; HSET ad:1 a 2; {last}", subject.expire("ad:1", 5 * HOUR)),
                );
                let left = subject.ttl(rig, "ad:1");
                assert!(left == NO_TTL || left > 4 * HOUR, "after {first}, the TTL is {left} ms");
            }
        }
    });
}

#[test]
fn a_transaction_that_deletes_one_field_respects_the_deadline_of_another() {
    on_both_paths(FIELD_RULE, |rig| {
        rig.direct().batch("HSET ad:1 a 1 b 1; HEXPIRE ad:1 18000 FIELDS 1 a");
        rig.client().batch("MULTI; HDEL ad:1 b; HSET ad:1 a 2; EXEC");
        assert_ttl(rig.field_ttl("ad:1", "a"), 5 * HOUR);
    });
}

#[test]
fn the_applications_own_ttl_has_the_last_word() {
    for_keys_and_fields("", |rig, subject| {
        for (first, last) in [("PING", "PING"), ("MULTI", "EXEC")] {
            for send in WHOLE_AND_STEPWISE {
                let own = subject.expire("ad:1", HOUR / 2);
                send(&mut rig.client(), &format!("DEL ad:1; {first}; HSET ad:1 a 1; {own}; {last}"));
                assert_ttl(subject.ttl(rig, "ad:1"), HOUR / 2);
            }
        }
    });
}

#[test]
fn the_applications_own_hsetex_passes_untouched() {
    let rig = Rig::with_module(FIELD_RULE);
    rig.client().batch("HSETEX ad:1 EX 600 FIELDS 1 a 1; HSETEX ad:1 FIELDS 1 b 1");
    assert_ttl(rig.field_ttl("ad:1", "a"), 600_000);
    assert_eq!(rig.field_ttl("ad:1", "b"), NO_TTL);
}

#[test]
fn a_write_that_fails_attaches_nothing() {
    for_keys_and_fields("", |rig, subject| {
        rig.direct().batch("SET ad:string x; HSET ad:hash a word");
        let failures = "HSET ad:string a 1; HINCRBY ad:hash a 1; HINCRBYFLOAT ad:hash a 1; HSETNX ad:hash a 1";
        for commands in
            [failures.into(), format!("MULTI; {failures}; EXEC"), "MULTI; HSET ad:hash a 1; GET; EXEC".into()]
        {
            for send in WHOLE_AND_STEPWISE {
                assert_eq!(send(&mut rig.client(), &commands), send(&mut rig.direct(), &commands));
            }
        }
        rig.client().stepwise("MULTI; HSET ad:hash a 1; DISCARD; WATCH k; SET k 1; MULTI; HSET ad:hash a 1; EXEC");
        assert_eq!([rig.key_ttl("ad:string"), subject.ttl(rig, "ad:hash")], [NO_TTL; 2]);
    });
}

#[test]
fn a_full_or_read_only_server_refuses_in_its_own_words() {
    on_both_paths(KEY_RULE, |rig| {
        for setting in ["min-replicas-to-write 1", "maxmemory 1"] {
            rig.direct().must(format!("CONFIG SET {setting}"));
            let refusal = rig.direct().run("HSET ad:1 a 1");
            assert_error(rig.client().run("HSET ad:1 a 1"), refusal.error());
        }
    });
}

#[test]
fn a_ttl_never_lands_on_what_replaced_the_hash() {
    on_both_paths(KEY_RULE, |rig| {
        for replacement in ["SET ad:1 x", "DEL ad:1; RPUSH ad:1 x", "SET k x; RENAME k ad:1", "MSET k x ad:1 x"] {
            for (first, last) in [("PING", "PING"), ("MULTI", "EXEC")] {
                for send in WHOLE_AND_STEPWISE {
                    send(&mut rig.client(), &format!("DEL ad:1; {first}; HSET ad:1 a 1; {replacement}; {last}"));
                    assert_eq!(rig.key_ttl("ad:1"), NO_TTL, "{first}; {replacement}");
                }
            }
        }
    });
}

#[test]
fn a_transaction_that_indexes_its_hash_still_gets_the_ttl() {
    for_keys_and_fields("", |rig, subject| {
        for index in
            ["SADD ads ad:1", "ZADD recent 1 ad:1", "LPUSH queue ad:1", "PUBLISH changed ad:1", "SET last ad:1"]
        {
            for send in WHOLE_AND_STEPWISE {
                send(&mut rig.client(), &format!("DEL ad:1; MULTI; HSET ad:1 a 1; {index}; EXEC"));
                assert_ttl(subject.ttl(rig, "ad:1"), HOUR);
            }
        }
    });
}

#[test]
fn keep_counts_from_the_end_of_the_keys_date() {
    let rules = "[[rule]]\nmatch = 'utc:<date>'\nkeep = '7d'\n\
                 [[rule]]\nmatch = 'east:<date:%Y-%m-%d>'\nkeep = '7d'\ntimezone = 'Asia/Shanghai'\nmin_ttl = '2h'";
    on_both_paths(rules, |rig| {
        let today = tz::Offset::UTC.to_datetime(Timestamp::now()).date();
        let deadline = tz::Offset::UTC.to_timestamp((today + 8.days()).into()).unwrap().as_millisecond();
        let (utc, east) = (format!("utc:{}", today.to_string().replace('-', "")), format!("east:{today}"));
        rig.direct().batch("HSET utc:20991231 a 1; EXPIRE utc:20991231 600");
        for key in [&utc, &east, "utc:20220315", "east:2022-03-15", "utc:20991231", "utc:20220230"] {
            rig.client().must(format!("HSET {key} a 1"));
        }
        // The deadline travels as a duration, so it moves by the time that the write took.
        assert_ttl(rig.key_ttl(&utc), deadline - unix_ms() + 60_000);
        assert_ttl(rig.key_ttl(&east), deadline - unix_ms() + 60_000 - 8 * HOUR);
        assert_ttl(rig.key_ttl("utc:20220315"), HOUR);
        assert_ttl(rig.key_ttl("east:2022-03-15"), 2 * HOUR);
        assert_ttl(rig.key_ttl("utc:20991231"), 600_000);
        assert_eq!(rig.key_ttl("utc:20220230"), NO_TTL);
    });
}

#[test]
fn jitter_spreads_deadlines_and_only_extends() {
    for_keys_and_fields("jitter = '10h'", |rig, subject| {
        rig.client().pipeline((0..60).map(|id| args!["HSET", format!("ad:{id}"), "a", 1]));
        let mut ttls: Vec<_> = (0..60).map(|id| subject.ttl(rig, &format!("ad:{id}"))).collect();
        ttls.sort_unstable();
        assert!(
            (HOUR - 120_000..6 * HOUR).contains(&ttls[0]) && (6 * HOUR..=11 * HOUR).contains(&ttls[59]),
            "{ttls:?}"
        );
    });
}

#[test]
fn the_first_matching_rule_wins_and_keys_are_bytes() {
    let rules =
        format!("[[rule]]\nmatch = 'ad:vip'\nmode = 'exempt'\n{KEY_RULE}[[rule]]\nmatch = 'ad:*'\nkey_ttl = '2h'");
    on_both_paths(&rules, |rig| {
        let mut client = rig.client();
        let mut ttl_after_write =
            |key: &[u8]| client.pipeline([args!["HSET", key, "a", 1], args!["PTTL", key]])[1].int();
        assert_ttl(ttl_after_write(b"ad:\xff\r\n 1"), HOUR);
        assert_ttl(ttl_after_write(b"ad:1:budget"), 2 * HOUR);
        assert_eq!([&b"ad:vip"[..], b"bad:1", b"AD:1", b""].map(ttl_after_write), [NO_TTL; 4]);
    });
}

#[test]
fn observe_mode_counts_and_changes_nothing_even_where_it_could_not_enforce() {
    for launch in [Launch::with_module(), Launch::plain().set("maxmemory-policy volatile-lru")] {
        let rig = Rig::start(launch, &format!("{FIELD_RULE}key_ttl = '1h'\nmode = 'observe'"));
        rig.client().batch("HSET ad:1 a 1; MULTI; HINCRBY ad:1 a 1; EXEC; HSET free a 1");
        assert_eq!(rig.proxy.metric(r#"lapse_observed_writes_total{rule="ad:<id>"}"#), 2.0);
        let commands = rig.direct().info("commandstats");
        assert!(!commands.keys().any(|name| name.contains("lapse") || name.contains("expire")), "{commands:?}");
    }
}

#[test]
fn an_application_that_manages_a_matched_key_is_counted_and_logged() {
    for mode in ["enforce", "observe"] {
        on_both_paths(&format!("{KEY_RULE}mode = '{mode}'"), |rig| {
            let commands =
                "HSET ad:1 a 1; EXPIRE ad:1 600; PERSIST ad:1; RENAME ad:1 free; RENAME free ad:2; PERSIST other";
            assert!(!rig.client().batch(commands).iter().any(Reply::is_error));
            assert_eq!(rig.key_ttl("ad:2"), NO_TTL);
            assert_eq!(rig.proxy.process.log().matches("the application manages a key").count(), 1);
            assert_eq!(rig.proxy.metric("lapse_application_managed_total"), 4.0);
        });
    }
}

#[test]
fn key_rules_need_consent_under_a_volatile_eviction_policy() {
    for launch in paths(KEY_RULE) {
        let server = launch.set("maxmemory-policy volatile-lru").start();
        for rule in [KEY_RULE, "[[rule]]\nmatch = 'ad:<date>'\nkeep = '1d'\n"] {
            assert_contains(&Proxy::try_start(&server.url(), rule).err().unwrap(), "allow_eviction = true");
        }
        let rig = Rig { proxy: Proxy::start(&server.url(), &format!("{KEY_RULE}allow_eviction = true")), server };
        rig.client().must("HSET ad:1 a 1");
        assert_ttl(rig.key_ttl("ad:1"), HOUR);
    }
}

#[test]
fn a_policy_that_turns_volatile_suspends_key_rules() {
    on_both_paths(KEY_RULE, |rig| {
        rig.direct().must("CONFIG SET maxmemory-policy volatile-ttl");
        eventually("writes get no TTL", || rig.client().batch("DEL ad:1; HSET ad:1 a 1; PTTL ad:1")[2] == NO_TTL);
        rig.proxy.await_log("allow_eviction = true");
    });
}

#[test]
fn writes_inside_scripts_get_no_ttl() {
    for_keys_and_fields("", |rig, subject| {
        assert_eq!(rig.client().run("EVAL return(redis.call('hset',KEYS[1],'a',1)) 1 ad:1"), 1);
        assert_eq!(subject.ttl(rig, "ad:1"), NO_TTL);
    });
}
