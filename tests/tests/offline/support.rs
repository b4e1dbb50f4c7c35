//! The example config, and ad data to run it on.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::process::Command;

use bstr::BString;
use lapse_tests::{Client, Launch, Outcome, Proxy, Server, args, eventually, lapse_command};
use tempfile::TempDir;

pub const SETTINGS: &str = r#"
[offline]
channel = "ad:offline"
online_channel = "ad:online"
stream = "ad:events"
unlink = ["xxx:<ad>", "xxx:<ad>:<date>"]
"#;

pub const JOURNAL: &str = "lapse:{offline}:journal";
pub const STATE: &str = "lapse:{offline}:state";

pub type Keys = BTreeSet<BString>;

/// The example config with more lines in `[offline]`.
pub fn settings(more: &str) -> String {
    format!("{SETTINGS}{more}\n")
}

/// A server with the keys of ads 0 to 9, a connection to it, and a proxy.
pub fn start(settings: &str) -> (Server, Client, Proxy) {
    let server = Launch::plain().start();
    let mut redis = server.client();
    write(&mut redis, &keys_of(0..10, 3));
    let proxy = Proxy::start(&server.url(), settings);
    (server, redis, proxy)
}

/// Each ad's own key, and a dated one for each of `days` days.
pub fn keys_of(ads: impl IntoIterator<Item = usize>, days: usize) -> Keys {
    let suffix = |day: usize| format!(":{}{:02}{:02}", 2000 + day / 336, 1 + day / 28 % 12, 1 + day % 28);
    let suffixes: Vec<_> = (0..days).map(suffix).chain([String::new()]).collect();
    ads.into_iter().flat_map(|ad| suffixes.iter().map(move |suffix| format!("xxx:{ad}{suffix}").into())).collect()
}

pub fn named(names: &[&[u8]]) -> Keys {
    names.iter().map(|name| BString::from(*name)).collect()
}

pub fn write(redis: &mut Client, keys: &Keys) {
    assert!(redis.pipeline(keys.iter().map(|key| args!["HSET", key, "user", 1])).iter().all(|reply| !reply.is_error()));
}

/// The keys that are neither Lapse's nor the stream of events.
pub fn keys(redis: &mut Client) -> Keys {
    let all = redis.must("KEYS *");
    let names = all.items().iter().map(|key| BString::from(key.bytes()));
    names.filter(|key| ![JOURNAL, STATE, "ad:events"].contains(&&*key.to_string())).collect()
}

#[track_caller]
pub fn assert_same(actual: &Keys, expected: &Keys) {
    let some = |ours: &Keys, theirs| ours.difference(theirs).take(10).cloned().collect::<Vec<_>>();
    assert!(actual == expected, "left over: {:?}, missing: {:?}", some(actual, expected), some(expected, actual));
}

pub fn announce(redis: &mut Client, ads: Range<usize>) {
    redis.pipeline(ads.map(|ad| args!["XADD", "ad:events", "*", "ad", ad]));
}

/// Waits until the proxy has dealt with all that was sent so far, by sending an ad that has no keys after it.
#[track_caller]
pub fn settle(redis: &mut Client, proxy: &Proxy) {
    let ad = format!("probe{}", fastrand::u64(..));
    redis.must(format!("PUBLISH ad:offline {ad}"));
    eventually("the probe is recorded", || format!("{:?}", redis.must(format!("XRANGE {JOURNAL} - +"))).contains(&ad));
    let end = redis.must(format!("XREVRANGE {JOURNAL} + - COUNT 1")).items()[0].items()[0].text();
    let (millis, sequence) = end.split_once('-').unwrap();
    let end: (u64, u64) = (millis.parse().unwrap(), sequence.parse().unwrap());
    eventually("a plan is past the probe", || {
        let records = redis.must(format!("HVALS {STATE}")).texts();
        let records = records.iter().map(|text| serde_json::from_str::<serde_json::Value>(text).unwrap());
        let mut reached =
            records.filter_map(|record| serde_json::from_value(record["progress"]["unfinished"].clone()).ok());
        reached.any(|position: (u64, u64)| position > end)
    });
    await_pending(proxy, 0);
}

#[track_caller]
pub fn await_pending(proxy: &Proxy, jobs: usize) {
    eventually(&format!("{jobs} jobs are pending"), || proxy.metric("lapse_offline_pending") == jobs as f64);
}

#[track_caller]
pub fn await_count(proxies: &[&Proxy], counter: &str, count: usize) {
    let total = || proxies.iter().map(|proxy| proxy.metric(&format!("lapse_offline_{counter}"))).sum::<f64>();
    eventually(&format!("{counter} reaches {count}"), || total() >= count as f64);
}

/// A job long enough to interrupt: ads 0 to 9 with this many days each, among as many keys of ads 10 to 19.
pub const LONG_JOB_DAYS: usize = 2000;

/// Returns once a pass has unlinked some of the long job's dated keys.
pub fn await_mid_job(redis: &mut Client) {
    let full = 20 * LONG_JOB_DAYS as i64;
    eventually("the pass is under way", || redis.must("DBSIZE").int() < full - 100);
}

/// `lapse offline` with a config file of its own.
pub struct Cli(TempDir);

impl Cli {
    pub fn new(upstream: &str, settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("lapse.toml"), format!("upstream = \"{upstream}\"\n{settings}")).unwrap();
        Self(folder)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = lapse_command();
        command.current_dir(self.0.path()).args(["offline", "--config", "lapse.toml"]).args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.command(words))
    }

    /// Writes a file in the command's working directory, and opens it.
    pub fn file(&self, name: &str, text: &str) -> fs::File {
        fs::write(self.0.path().join(name), text).unwrap();
        fs::File::open(self.0.path().join(name)).unwrap()
    }
}
