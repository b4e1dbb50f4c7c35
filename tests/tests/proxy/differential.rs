//! Seeded random conversations, held with a server once directly and once through the proxy.
//!
//! `LAPSE_CONVERSATIONS` sets how many each test holds on each path.

use std::io::Write;
use std::time::Duration;
use std::{env, thread};

use bstr::{BString, ByteSlice};
use fastrand::Rng;
use lapse_tests::{Client, Flavor, Launch, encode, eventually};

use crate::rig::{Rig, transcript};

const LENGTH: usize = 60;

/// Nothing here reads a TTL, or the order of a covered hash, which native field TTLs change.
const DATA: &[&str] = &[
    "HSET {key} {field} {value}",
    "HSET {key} {field} {value} {field} {value}",
    "hset {key} {field} {value} {field}",
    "HMSET {key} {field} {value}",
    "HSETNX {key} {field} {value}",
    "HINCRBY {key} {field} {value}",
    "HIncrByFloat {key} {field} {value}",
    "HINCRBY {key} {field}",
    "HGET {key} {field}",
    "HMGET {key} a b",
    "HDEL {key} {field}",
    "HLEN {key}",
    "DEL {key}",
    "TYPE {key}",
    "SET {key} {value}",
    "GET {key}",
    "RENAME {key} {key}",
    "HSET map {field} {value}",
    "HGETALL map",
    "ZADD scores {value} {field}",
    "ZRANGE scores 0 -1 WITHSCORES",
    "SADD numbers 3 1 2",
    "SMEMBERS numbers",
    "RPUSH list {value}",
    "LPOP list 2",
    "DBSIZE",
    "PING",
    "ECHO {value}",
    "EVAL return{1,{ARGV[1],false},{ok='fine'}} 0 {value}",
    "EVAL return{err='NOPERM'} 0",
    "EVAL return(redis.call('hlen',KEYS[1])) 1 {key}",
];
const TRANSACTIONS: &[&str] = &["MULTI", "MULTI", "EXEC", "EXEC", "EXEC", "DISCARD", "WATCH {key}", "UNWATCH"];
/// No wrong password: since 7.2, Redis leaves that unanswered while earlier replies are unsent.
const CONNECTION: &[&str] = &[
    "SELECT 0",
    "SELECT 1",
    "SELECT {value}",
    "HELLO 2",
    "HELLO 3",
    "HELLO 4",
    "HELLO 3 AUTH app secret",
    "HELLO 2 SETNAME greeted",
    "AUTH app secret",
    "AUTH {value}",
    "ACL WHOAMI",
    "RESET",
    "CLIENT SETNAME {value}",
    "CLIENT GETNAME",
    "CLIENT SETINFO LIB-NAME tester",
    "NEVERHEARDOF {value}",
    "RPUSH queue x; BLPOP queue 0.002",
    "BLPOP empty 0.002",
    "WAIT 0 0",
    "WAIT {replicas} 1",
    "SCRIPT EXISTS 0",
    "KEYS m?p",
];
const USERS: &[&str] = &["AUTH narrow secret", "AUTH legacy secret", "AUTH app secret", "RESET"];
/// Outside transactions, where Redis itself would break the framing of EXEC's reply.
const SILENCE: &[&str] = &[
    "DISCARD; CLIENT REPLY OFF",
    "DISCARD; CLIENT REPLY ON",
    "DISCARD; CLIENT REPLY ON",
    "DISCARD; CLIENT REPLY SKIP",
];
/// One name in each family, since a server leaves several in no fixed order.
const PUBSUB: &[&str] = &[
    "SUBSCRIBE news",
    "SUBSCRIBE news news",
    "SUBSCRIBE",
    "UNSUBSCRIBE",
    "UNSUBSCRIBE other news",
    "PSUBSCRIBE n*",
    "PUNSUBSCRIBE",
    "SSUBSCRIBE shard",
    "SUNSUBSCRIBE",
    "PUBLISH news {value}",
    "PUBLISH news {value}",
    "HELLO 2",
    "HELLO 3",
    "RESET",
];

#[test]
fn data_and_transactions() {
    compare(&[DATA, DATA, DATA, TRANSACTIONS]);
}

#[test]
fn connection_state() {
    compare(&[DATA, DATA, TRANSACTIONS, CONNECTION, CONNECTION]);
}

#[test]
fn users_with_few_rights() {
    compare(&[DATA, DATA, DATA, DATA, DATA, TRANSACTIONS, CONNECTION, USERS]);
}

#[test]
fn silenced_replies() {
    compare(&[DATA, DATA, DATA, TRANSACTIONS, CONNECTION, SILENCE]);
}

#[test]
fn subscriptions() {
    compare(&[DATA, DATA, TRANSACTIONS, PUBSUB, PUBSUB, PUBSUB]);
}

#[test]
fn subscriptions_with_silenced_replies() {
    // Early releases of 6.2 also silence confirmations, which the proxy never does.
    if Flavor::under_test() >= Flavor::Redis70 {
        compare(&[DATA, PUBSUB, PUBSUB, SILENCE]);
    }
}

fn compare(topics: &[&[&str]]) {
    let conversations = env::var("LAPSE_CONVERSATIONS").map_or(40, |count| count.parse().unwrap());
    for launch in [Launch::with_module(), Launch::plain()] {
        let rig = start(launch);
        for seed in 0..conversations {
            let mut random = Rng::with_seed(seed);
            let mut request = || {
                let topic = random.choice(topics).unwrap();
                request(random.choice(*topic).unwrap(), &mut random)
            };
            let mut requests: Vec<_> = (0..LENGTH).map(|_| request()).collect();
            let Some(mut report) = difference(&rig, &requests, seed, Duration::from_secs(30)) else { continue };
            // Shrinks the failure. A hang among these attempts is not waited out.
            for index in (0..LENGTH).rev() {
                let fewer = [&requests[..index], &requests[index + 1..]].concat();
                if let Some(smaller) = difference(&rig, &fewer, seed, Duration::from_millis(500)) {
                    (requests, report) = (fewer, smaller);
                }
            }
            panic!("seed {seed}, module {}: {requests:#?}\n{report}", rig.has_module());
        }
        assert!(rig.proxy.metric("lapse_rewrites_total") > 0.0);
    }
}

fn request(template: &str, random: &mut Rng) -> BString {
    const VALUES: [&[u8]; 9] =
        [b"1", b"2", b"-7", b"0.5", b"9223372036854775807", b"", b"two words", b"\xff\0\r\n+OK\r\n", b"message"];
    let mut bytes = Vec::new();
    for line in template.split(';') {
        let words: Vec<&[u8]> = (line.split_whitespace())
            .map(|word| match word {
                "{key}" => random.choice(["ad:1", "ad:2", "cap:1", "day:20220315", "free"]).unwrap().as_bytes(),
                "{field}" => random.choice(["a", "b", ""]).unwrap().as_bytes(),
                "{value}" => random.choice(VALUES).unwrap(),
                // No huge count: older servers overflow it, and then break a CLIENT REPLY SKIP if the timing is right.
                "{replicas}" => random.choice(["1", "2", "-7", "0.5", ""]).unwrap().as_bytes(),
                word => word.as_bytes(),
            })
            .collect();
        bytes.extend(if random.u8(..8) == 0 { inline(&words) } else { encode(&words) });
    }
    bytes.into()
}

fn inline(words: &[&[u8]]) -> Vec<u8> {
    let quoted: Vec<_> = words.iter().map(|word| format!("\"{}\"", word.escape_ascii())).collect();
    (quoted.join(" ") + "\r\n").into_bytes()
}

fn start(launch: Launch) -> Rig {
    let has_field_ttls = launch.module.is_some() || Flavor::under_test().has_native_field_ttls();
    let lifetime = if has_field_ttls { "field_ttl" } else { "key_ttl" };
    let rules = format!(
        "[[rule]]\nmatch = 'ad:<id>'\n{lifetime} = '1h'\n\
         [[rule]]\nmatch = 'cap:<id>'\n{lifetime} = '1h'\nwindow = 'fixed'\njitter = '1m'\n\
         [[rule]]\nmatch = 'day:<date>'\nkeep = '7d'\n"
    );
    // A blocked client times out only on a tick.
    let rig = Rig::start(launch.set("hz 500"), &rules);
    let mut admin = rig.direct();
    admin.must("ACL SETUSER app on >secret ~* &* +@all");
    admin.must("ACL SETUSER narrow on >secret ~ad:* ~map +@all -hmset -pexpire -select -unwatch");
    admin.must("ACL SETUSER legacy on >secret ~* +hset +hincrby +hget +wait +multi +exec +auth +hello +reset");
    rig
}

fn difference(rig: &Rig, requests: &[BString], seed: u64, patience: Duration) -> Option<String> {
    // A server may stay open after a QUIT whose reply is silenced.
    let bytes = [&bstr::concat(requests)[..], b"RESET\r\nQUIT\r\n"].concat();
    let on_clean_server = |client: Client| {
        let mut admin = rig.direct();
        admin.must("FLUSHALL");
        eventually("the last conversation's subscriptions are gone", || admin.run("PUBLISH news probe") == 0);
        client.socket().set_read_timeout(Some(patience)).unwrap();
        client
    };
    let mut direct = on_clean_server(rig.direct());
    direct.send_bytes(&bytes);
    let expected = masked(transcript(&direct));
    let actual = masked(in_pieces(on_clean_server(rig.client()), &bytes, seed));
    (expected != actual).then(|| format!("direct:  {expected:?}\nproxied: {actual:?}"))
}

fn in_pieces(client: Client, mut bytes: &[u8], seed: u64) -> Vec<u8> {
    let (mut random, longest) = (Rng::with_seed(seed), [24, 100, 400, 1600, usize::MAX][seed as usize % 5]);
    while let Some(piece) = bytes.split_off(..random.usize(1..=longest).min(bytes.len()).max(1)) {
        if client.socket().write_all(piece).is_err() {
            break;
        }
        // Lets the proxy read this piece alone.
        thread::sleep(Duration::from_micros(20));
    }
    transcript(&client)
}

/// Without the connection's id in HELLO's reply.
fn masked(transcript: Vec<u8>) -> BString {
    const ID: &str = "$2\r\nid\r\n:";
    let pieces = transcript.split_str(ID).map(|piece| piece.trim_start_with(|each| each.is_ascii_digit()));
    bstr::join(ID, pieces).into()
}
