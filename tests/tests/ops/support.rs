//! An operator's folder, sample data, and snapshots to compare.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bstr::BString;
use lapse_tests::{Client, Outcome, Process, Reply, Server, args, lapse_command, unix_ms};
use serde_json::Value;
use tempfile::TempDir;

pub const KEEP_RULE: &str = "[[rule]]\nmatch = 'xxx:<ad>:<date>'\nkeep = '7d'\n";
pub const RULES: &str = "
[[rule]]
match = 'xxx:<ad>:<date>'
keep = '7d'
[[rule]]
match = 'xxx:<ad>'
field_ttl = '30d'
[[rule]]
match = 'cap:<user>'
key_ttl = '1d'
[offline]
unlink = ['xxx:<ad>', 'xxx:<ad>:<date>']
";
pub const APPLY: &str = "sweep --apply --no-backup --undo-file undo --pace 100";
/// The start of 2090, in Unix milliseconds.
pub const FAR: i64 = 3_786_912_000_000;
pub const DAY: i64 = 86_400_000;

/// A working directory with a config file.
pub struct Desk(TempDir);

impl Desk {
    pub fn new(url: &str, settings: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.configure(url, settings);
        desk
    }

    pub fn configure(&self, url: &str, settings: &str) {
        self.write("lapse.toml", format!("upstream = '{url}'\n{settings}"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = lapse_command();
        command.current_dir(self.0.path()).args(words.split(' ')).args(["--config", "lapse.toml"]);
        command
    }

    pub fn run(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.command(words))
    }

    pub fn spawn(&self, words: &str) -> Process {
        Process::spawn(&mut self.command(words), &self.path("log"))
    }

    /// The report of a run that must succeed.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json")).success()).unwrap()
    }
}

/// The one object in `list` that has `value` under `name`.
#[track_caller]
pub fn entry<'a>(list: &'a Value, name: &str, value: &str) -> &'a Value {
    let found: Vec<_> = list.as_array().unwrap().iter().filter(|each| each[name] == value).collect();
    assert_eq!(found.len(), 1, "{name} = {value} in {list:#}");
    found[0]
}

/// HSETs that give a hash the fields `f0`, `f1` and so on.
pub fn filling(key: &str, fields: usize) -> impl Iterator<Item = Vec<Vec<u8>>> {
    (0..fields).step_by(500).map(move |start| {
        let pairs = (start..fields.min(start + 500)).flat_map(|n| args![format!("f{n}"), n]);
        args!["HSET", key].into_iter().chain(pairs).collect()
    })
}

/// For each ad: a hash, a dated hash that is long past, and one dated in 2090.
pub fn ads(count: usize) -> impl Iterator<Item = Vec<Vec<u8>>> {
    let keys = (0..count).flat_map(|ad| ["", ":20220315", ":20900101"].map(|date| format!("xxx:{ad}{date}")));
    keys.map(|key| args!["HSET", key, "a", 1, "b", 2])
}

#[derive(Debug, PartialEq)]
pub struct Content {
    /// To the nearest ten seconds, since 6.2 tells only the time that is left.
    deadline: Option<i64>,
    /// Names, values and deadlines; for another type, its DUMP.
    fields: BTreeMap<BString, (BString, i64)>,
}

type Snapshot = BTreeMap<BString, Content>;

/// All of db 0 on these servers.
pub fn snapshot<'a>(servers: impl IntoIterator<Item = &'a Server>) -> Snapshot {
    let mut all = BTreeMap::new();
    for mut client in servers.into_iter().map(Server::client) {
        for key in client.must("KEYS *").items() {
            all.insert(key.bytes().into(), content(&mut client, key.bytes()));
        }
    }
    all
}

/// Like `assert_eq!`, for snapshots that are too large to print.
#[track_caller]
pub fn assert_same(actual: &Snapshot, expected: &Snapshot) {
    if let Some(key) = actual.keys().chain(expected.keys()).find(|key| actual.get(*key) != expected.get(*key)) {
        let [actual, expected] = [actual, expected].map(|snapshot| format!("{:?}", snapshot.get(key)));
        panic!("{key} is {actual:.300}, and should be {expected:.300}");
    }
}

fn content(client: &mut Client, key: &[u8]) -> Content {
    let left = client.call(&args!["PTTL", key]).int();
    let deadline = (left >= 0).then(|| (unix_ms() + left + 5000) / 10_000);
    let pairs = client.call(&args!["HGETALL", key]);
    if pairs.is_error() {
        return Content {
            deadline,
            fields: [("".into(), (client.call(&args!["DUMP", key]).bytes().into(), -1))].into(),
        };
    }
    let pairs = pairs.items().chunks(2);
    let names = pairs.clone().map(|pair| pair[0].bytes().to_vec());
    let asked: Vec<_> = args!["HPEXPIRETIME", key, "FIELDS", pairs.len()].into_iter().chain(names).collect();
    let deadlines = match client.call(&asked) {
        Reply::Error(_) => vec![-1; pairs.len()],
        reply => reply.ints(),
    };
    let fields = pairs.zip(deadlines).map(|(pair, at)| (pair[0].bytes().into(), (pair[1].bytes().into(), at)));
    Content { deadline, fields: fields.collect() }
}

#[track_caller]
pub fn field_deadline(client: &mut Client, key: &str, field: &str) -> i64 {
    client.must(format!("HPEXPIRETIME {key} FIELDS 1 {field}")).ints()[0]
}
