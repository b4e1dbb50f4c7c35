//! What the topics share.

mod events;
mod snapshot;

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use lapse_tests::{Client, Flavor, Launch, Reply, Server, args, artifact, eventually, unix_ms};

use tempfile::TempDir;

pub use events::Events;
pub use snapshot::Snapshot;

/// A deadline that no test lives to see: the year 3000, in Unix milliseconds.
pub const FAR: i64 = 32_503_680_000_000;
/// What HTTL and its relatives say about a field without a deadline, and about a missing one.
pub const NO_TTL: i64 = -1;
pub const NO_FIELD: i64 = -2;
pub const DUMP: &str = "dump.rdb";

/// Ends a test that does not apply to the server under test.
macro_rules! only_if {
    ($applies:expr) => {
        if !$applies {
            return eprintln!("does not apply to {}", $crate::support::host().name());
        }
    };
}

pub fn host() -> Flavor {
    Flavor::under_test()
}

/// Whether the module keeps the deadlines itself, since the server under test cannot.
pub fn module_owns_deadlines() -> bool {
    !host().has_native_field_ttls()
}

/// The server under test with the module, and a connection to it.
pub fn start() -> (Server, Client) {
    connect(&Launch::with_module())
}

pub fn connect(launch: &Launch) -> (Server, Client) {
    let server = launch.start();
    let client = server.client();
    (server, client)
}

/// Under the default `appendfsync`, a slow disk holds writes back, and `kill -9` would lose them.
pub fn with_aof(launch: Launch) -> Launch {
    launch.set("appendonly yes").set("appendfsync no")
}

/// A server on which a due field stays until a command finds it.
pub fn start_without_timer() -> (Server, Client) {
    let (server, mut client) = connect(&Launch::plain().module("active-expire no"));
    client.must("DEBUG SET-ACTIVE-EXPIRE 0");
    (server, client)
}

pub fn replica_of(primary: &Server) -> Server {
    let replica = Launch::with_module().start();
    replica.follow(primary);
    replica
}

/// A primary with the module and a replica without, which attached first and so never sees the module's RDB record.
pub fn with_native_replica(flavor: Flavor) -> (Server, Server) {
    let (mut primary, replica) = (Launch::plain().set("hz 500").start(), Launch::of(flavor).start());
    replica.follow(&primary);
    let arguments = "replicas-have-module yes";
    primary.client().must(format!("MODULE LOAD {} {arguments}", artifact("liblapse.so").display()));
    primary.launch.module = Some(arguments.into());
    (primary, replica)
}

/// What Redis 8.8 or Valkey 9.1 can take over from the server under test.
pub fn successor() -> Flavor {
    host().max(Flavor::Redis88)
}

pub fn sleep_past(deadline: i64) {
    while unix_ms() <= deadline {
        sleep(Duration::from_millis((deadline + 1 - unix_ms()).max(0) as u64));
    }
}

/// Runs `prepare` with a near deadline and returns once that has passed. If the machine was too busy for `prepare`
/// to end in time, it runs again with a later one, so it must start from scratch and not assert that it was in time.
pub fn ahead_of_deadline<T>(mut prepare: impl FnMut(i64) -> T) -> T {
    let mut margin = 200;
    loop {
        let deadline = unix_ms() + margin;
        let prepared = prepare(deadline);
        let late_by = unix_ms() - deadline;
        if late_by < 0 {
            sleep_past(deadline);
            return prepared;
        }
        margin = (margin + late_by) * 2;
    }
}

/// The tests' vocabulary on a connection.
pub trait Shorthand {
    /// Makes `key` the hash `a=1 b=2`, where only `b` has a deadline: [`FAR`].
    fn seed(&mut self, key: &str);
    /// Gives `field` a deadline and returns when it has passed.
    fn make_due(&mut self, key: &str, field: &str);
    /// Writes the fields `field:0` and up, all with `deadline`.
    fn fill(&mut self, key: &str, fields: usize, deadline: i64);
    fn deadline(&mut self, key: &str, field: &str) -> i64;
    /// Runs `lines` in MULTI and returns the reply to EXEC.
    fn transaction(&mut self, lines: &[&str]) -> Reply;
    /// Runs `line` from a script.
    fn scripted(&mut self, line: &str) -> Reply;
    /// A figure of `INFO lapse`.
    fn stat(&mut self, name: &str) -> i64;
    /// Finds stale deadlines, which no command shows until they delete something. Native TTLs cannot go stale.
    fn assert_tracks(&mut self, fields: usize);
    fn rewrite_aof(&mut self);
}

impl Shorthand for Client {
    #[track_caller]
    fn seed(&mut self, key: &str) {
        self.must(format!("DEL {key}"));
        self.must(format!("HSET {key} a 1 b 2"));
        assert_eq!(self.must(format!("HPEXPIREAT {key} {FAR} FIELDS 1 b")).ints(), [1]);
    }

    #[track_caller]
    fn make_due(&mut self, key: &str, field: &str) {
        self.must(format!("HPEXPIRE {key} 2 FIELDS 1 {field}"));
        sleep_past(unix_ms() + 2);
    }

    fn fill(&mut self, key: &str, fields: usize, deadline: i64) {
        const BATCH: usize = 500;
        let commands = (0..fields).step_by(BATCH).map(|first| {
            let batch = first..fields.min(first + BATCH);
            let mut command = args!["HSETEX", key, "PXAT", deadline, "FIELDS", batch.len()];
            command.extend(batch.flat_map(|number| args![format!("field:{number}"), "1"]));
            command
        });
        for reply in self.pipeline(commands) {
            assert_eq!(reply, 1);
        }
    }

    #[track_caller]
    fn deadline(&mut self, key: &str, field: &str) -> i64 {
        self.must(format!("HPEXPIRETIME {key} FIELDS 1 {field}")).ints()[0]
    }

    #[track_caller]
    fn transaction(&mut self, lines: &[&str]) -> Reply {
        self.must("MULTI");
        for line in lines {
            assert_eq!(self.run(line), "QUEUED", "{line}");
        }
        self.run("EXEC")
    }

    fn scripted(&mut self, line: &str) -> Reply {
        let words = ["EVAL", "return redis.pcall(unpack(ARGV))", "0"].into_iter().chain(line.split_whitespace());
        self.call(&words.collect::<Vec<_>>())
    }

    #[track_caller]
    fn stat(&mut self, name: &str) -> i64 {
        self.info_number("lapse", &format!("lapse_{name}"))
    }

    #[track_caller]
    fn assert_tracks(&mut self, fields: usize) {
        if module_owns_deadlines() {
            // After a load, the timer finds the hashes that the AOF went on to overwrite.
            eventually(&format!("the index holds {fields} deadlines"), || self.stat("fields") == fields as i64);
        }
    }

    fn rewrite_aof(&mut self) {
        self.must("BGREWRITEAOF");
        await_rewrite(self);
    }
}

pub fn await_rewrite(client: &mut Client) {
    eventually("the AOF is rewritten", || {
        let info = client.info("persistence");
        info["aof_rewrite_in_progress"] == "0" && info["aof_rewrite_scheduled"] == "0"
    });
    assert_eq!(client.info("persistence")["aof_last_bgrewrite_status"], "ok");
}

/// Data of every shape whose deadlines must travel: several dbs, both encodings, odd names.
pub fn populate(client: &mut Client) {
    for db in [9, 0] {
        client.must(format!("SELECT {db}"));
        client.seed("h");
        client.must(format!("HSETEX whole PXAT {} FIELDS 2 a 1 b 2", FAR + 1 + db));
    }
    client.must("HSET plain a 1");
    client.must("SET string x");
    client.fill("large", 600, FAR + 2);
    client.must("HPERSIST large FIELDS 1 field:7");
    let long = "n".repeat(300);
    for (offset, name) in (3..).zip([&b""[..], b"\x00\xff\r\n", b"12345", long.as_bytes()]) {
        assert_eq!(client.call(&args!["HSETEX", name, "PXAT", FAR + offset, "FIELDS", 1, name, name]), 1);
    }
}

/// Starts a server on a folder that holds these files. The error is the log of one that refused to.
pub fn start_on(launch: &Launch, files: &[(&str, &[u8])]) -> Result<Server, String> {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    launch.try_start_in(folder)
}

/// The RDB that `server` writes now.
pub fn dump_of(server: &Server) -> Vec<u8> {
    server.client().must("SAVE");
    fs::read(server.folder().join(DUMP)).unwrap()
}

/// For a server that may not delete, where `a` of the seeded hash `h` is due.
#[track_caller]
pub fn assert_due_field_is_hidden_but_kept(client: &mut Client) {
    assert_eq!(client.run("HGET h a"), Reply::Nil);
    assert_eq!(client.run("HMGET h a b").items(), [Reply::Nil, Reply::Bulk("2".into())]);
    assert_eq!([client.run("HEXISTS h a"), client.run("HSTRLEN h a")], [0, 0]);
    assert_eq!(client.run("HPEXPIRETIME h FIELDS 2 a b").ints(), [NO_FIELD, FAR]);
    // The documented limits: the module cannot edit a reply, nor an argument once the command is queued.
    assert_eq!(client.transaction(&["HEXISTS h a"]).ints(), [i64::from(module_owns_deadlines())]);
    let listed = if module_owns_deadlines() { &["a", "b"][..] } else { &["b"] };
    assert_eq!(client.run("HKEYS h").texts(), listed);
    assert_eq!(client.run("HLEN h"), 2);
}
