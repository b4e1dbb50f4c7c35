//! A server with a proxy in front, and what the topics share.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, thread};

use lapse_tests::{
    Client, Flavor, Launch, Outcome, Process, Proxy, Reply, Server, encode, eventually, eventually_some, lapse_command,
};
use tempfile::TempDir;

pub const HOUR: i64 = 3_600_000;
pub const NO_TTL: i64 = -1;
pub const KEY_RULE: &str = "[[rule]]\nmatch = 'ad:<id>'\nkey_ttl = '1h'\n";
pub const FIELD_RULE: &str = "[[rule]]\nmatch = 'ad:<id>'\nfield_ttl = '1h'\n";

pub struct Rig {
    pub proxy: Proxy,
    pub server: Server,
}

impl Rig {
    /// The proxy gets one thread, so that its clients are sure to share connections.
    #[track_caller]
    pub fn start(launch: Launch, settings: &str) -> Self {
        let server = launch.start();
        Self { proxy: Proxy::start(&server.url(), &format!("threads = 1\n{settings}")), server }
    }

    #[track_caller]
    pub fn plain(settings: &str) -> Self {
        Self::start(Launch::plain(), settings)
    }

    #[track_caller]
    pub fn with_module(settings: &str) -> Self {
        Self::start(Launch::with_module(), settings)
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.proxy.client()
    }

    /// A client that has been served once.
    #[track_caller]
    pub fn warm_client(&self) -> Client {
        let mut client = self.client();
        client.must("PING");
        client
    }

    #[track_caller]
    pub fn direct(&self) -> Client {
        self.server.client()
    }

    pub fn has_module(&self) -> bool {
        self.server.launch.module.is_some()
    }

    #[track_caller]
    pub fn key_ttl(&self, key: &str) -> i64 {
        self.direct().run(format!("PTTL {key}")).int()
    }

    #[track_caller]
    pub fn field_ttl(&self, key: &str, field: &str) -> i64 {
        self.direct().run(format!("HPTTL {key} FIELDS 1 {field}")).ints()[0]
    }

    #[track_caller]
    pub fn await_blocked(&self, count: i64) {
        let mut direct = self.direct();
        eventually(&format!("{count} clients are blocked"), || {
            direct.info_number("clients", "blocked_clients") == count
        });
    }
}

/// The ways to enforce `settings` on the server under test: with the module, and without it if the server can.
pub fn paths(settings: &str) -> Vec<Launch> {
    let is_possible = !settings.contains("field_ttl") || Flavor::under_test().has_native_field_ttls();
    [Launch::with_module()].into_iter().chain(is_possible.then(Launch::plain)).collect()
}

pub fn on_both_paths(settings: &str, case: impl Fn(&Rig)) {
    for launch in paths(settings) {
        eprintln!("{} the module", if launch.module.is_some() { "with" } else { "without" });
        case(&Rig::start(launch, settings));
    }
}

/// Asserts that a TTL was `expected` when this test set it.
#[track_caller]
pub fn assert_ttl(left: i64, expected: i64) {
    const SLOWEST_TEST: i64 = 120_000;
    assert!((expected - SLOWEST_TEST..=expected).contains(&left), "the TTL is {left} ms, not about {expected}");
}

#[track_caller]
pub fn assert_error(reply: Reply, text: &str) {
    assert!(reply.error().contains(text), "{reply:?} lacks {text:?}");
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Commands written as words and set apart by `;`, encoded.
pub fn script(commands: &str) -> Vec<u8> {
    commands.split(';').flat_map(|line| encode(&line.split_whitespace().collect::<Vec<_>>())).collect()
}

pub trait ClientExt {
    /// Sends a [`script`] in one write, and reads a reply for each command.
    fn batch(&mut self, commands: &str) -> Vec<Reply>;
    /// Sends each command of a [`script`] after the reply to the one before.
    fn stepwise(&mut self, commands: &str) -> Vec<Reply>;
    /// The replies that come before the connection closes.
    fn last_replies(&mut self) -> Vec<Reply>;

    /// Waits for the connection to close, with no reply before that.
    #[track_caller]
    fn assert_closed(&mut self) {
        assert_eq!(self.last_replies(), Vec::<Reply>::new());
    }
}

impl ClientExt for Client {
    #[track_caller]
    fn batch(&mut self, commands: &str) -> Vec<Reply> {
        self.send_bytes(&script(commands));
        commands.split(';').map(|_| self.read()).collect()
    }

    #[track_caller]
    fn stepwise(&mut self, commands: &str) -> Vec<Reply> {
        commands.split(';').map(|line| self.run(line)).collect()
    }

    #[track_caller]
    fn last_replies(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        loop {
            match self.try_read() {
                Ok(reply) => replies.push(reply),
                Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("still open after {replies:?}"),
                Err(_) => return replies,
            }
        }
    }
}

/// A transaction takes one way through the proxy if it arrives whole, and another if it does not.
pub const WHOLE_AND_STEPWISE: [fn(&mut Client, &str) -> Vec<Reply>; 2] = [Client::batch, Client::stepwise];

/// All that comes on a connection from which nothing has been read yet.
#[track_caller]
pub fn transcript(client: &Client) -> Vec<u8> {
    let mut bytes = Vec::new();
    if client.socket().read_to_end(&mut bytes).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
        bytes.extend(b"(still open)");
    }
    bytes
}

/// Repeats `noise` on another thread for as long as `case` runs.
pub fn amid(mut noise: impl FnMut() + Send, case: impl FnOnce()) {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let _finish = Finish(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                noise();
            }
        });
        case();
    });
}

/// For a test that needs something installed: false means skip, which CI does not allow.
pub fn available(is_there: bool, complaint: &str) -> bool {
    if !is_there {
        assert!(env::var_os("CI").is_none(), "{complaint}");
        eprintln!("skipped: {complaint}");
    }
    is_there
}

pub fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

pub fn redis_cli() -> Command {
    Command::new(Flavor::under_test().program("cli"))
}

/// Both streams, since redis-cli's releases differ in where they report errors.
pub fn printed(command: &mut Command) -> String {
    let Outcome { stdout, stderr, .. } = Outcome::of(command);
    (stdout + &stderr).trim().to_owned()
}

/// A folder for a config file that a test writes in full, and for the files beside it.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// The URL of a Unix socket in this folder.
    pub fn socket_url(&self, name: &str) -> String {
        format!("unix://{}", self.path().join(name).display())
    }

    pub fn lapse(&self, subcommand: &str, config: impl AsRef<[u8]>) -> Command {
        let mut command = lapse_command();
        command.args([subcommand, "--config"]).arg(self.write("lapse.toml", config));
        command
    }

    /// Runs a command that ends up as `lapse proxy`, and waits until that is ready.
    #[track_caller]
    pub fn serve(&self, command: &mut Command) -> Process {
        let mut process = Process::spawn(command, &self.write("proxy.log", ""));
        let is_ready = eventually_some("the proxy is ready", || {
            if process.has_exited() { Some(false) } else { process.log().contains(" ready").then_some(true) }
        });
        assert!(is_ready, "the proxy did not start");
        process
    }
}
