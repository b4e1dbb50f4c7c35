//! Real client libraries, which `scripts/clients` installs. Their programs are in `tests/clients`.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use lapse_tests::{Launch, Outcome, args, encode, eventually};

use crate::rig::*;

#[derive(Clone, Copy, Debug)]
enum Library {
    RedisPy,
    Ioredis,
    Phpredis,
}

impl Library {
    fn is_installed(self) -> bool {
        let probe = match self {
            Self::RedisPy => ["-c", "import redis"],
            Self::Ioredis => ["-e", "require('ioredis')"],
            Self::Phpredis => ["--ri", "redis"],
        };
        available(succeeds(self.interpreter().args(probe)), &format!("{self:?} is missing: run scripts/clients"))
    }

    #[track_caller]
    fn run(self, program: &str, port: u16, arguments: &[&str]) -> String {
        let program = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients").join(program);
        Outcome::of(self.interpreter().arg(program).arg(port.to_string()).args(arguments)).success()
    }

    fn interpreter(self) -> Command {
        let cache =
            env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap().join(".cache"), PathBuf::from);
        let folder = cache.join("lapse/clients");
        let mut command = Command::new(match self {
            Self::RedisPy => folder.join("venv/bin/python"),
            Self::Ioredis => "node".into(),
            Self::Phpredis => "php".into(),
        });
        command.env("NODE_PATH", folder.join("node_modules"));
        command
    }
}

/// A tour prints what its library returned, and must print the same with and without the proxy.
fn take_tour(library: Library, program: &str, protocols: &[&str]) {
    if !library.is_installed() {
        return;
    }
    for launch in paths(KEY_RULE) {
        let rig = Rig::start(launch.set("user app on >secret ~* &* +@all"), KEY_RULE);
        let mut admin = rig.direct();
        admin.must("SELECT 2");
        for protocol in protocols {
            let [direct, proxied] = [rig.server.port(), rig.proxy.port()].map(|port| {
                admin.must("FLUSHALL");
                library.run(program, port, &[protocol])
            });
            assert_eq!(proxied, direct);
            assert_contains(&proxied, "goodbye");
            for key in ["ad:plain", "ad:pipelined", "ad:queued", "ad:watched"] {
                assert_ttl(admin.run(format!("PTTL {key}")).int(), HOUR);
            }
        }
    }
}

#[test]
fn redis_py() {
    take_tour(Library::RedisPy, "tour.py", &["2", "3"]);
}

#[test]
fn ioredis() {
    take_tour(Library::Ioredis, "tour.js", &["2", "3"]);
}

#[test]
fn phpredis() {
    take_tour(Library::Phpredis, "tour.php", &["2"]);
}

#[test]
fn redis_py_connections_share_the_proxys() {
    if Library::RedisPy.is_installed() {
        let rig = Rig::plain("");
        let seen_by_server: u32 = Library::RedisPy.run("crowd.py", rig.proxy.port(), &["50"]).trim().parse().unwrap();
        assert!(seen_by_server < 10, "50 clients took {seen_by_server} connections");
    }
}

#[test]
fn an_unchanged_ad_server_gains_ttls_that_expire_and_its_ads_go_offline() {
    if !Library::RedisPy.is_installed() {
        return;
    }
    let settings = |field_ttl: &str| {
        format!(
            "threads = 1\n\
             [[rule]]\nmatch = 'xxx:<ad>:<date>'\nkey_ttl = '1d'\n\
             [[rule]]\nmatch = 'xxx:<ad>'\nfield_ttl = '{field_ttl}'\n\
             [offline]\nchannel = 'ad:offline'\nunlink = ['xxx:<ad>', 'xxx:<ad>:<date>']"
        )
    };
    let server = Launch::with_module().start();
    let rig = Rig { proxy: lapse_tests::Proxy::start(&server.url(), &settings("30d")), server };
    let ad_server = |arguments: &[&str]| Library::RedisPy.run("ad_server.py", rig.proxy.port(), arguments);
    let mut direct = rig.direct();
    direct.must("SET xxx:1001:budget 500");

    assert_eq!(ad_server(&["show", "1001", "ann"]), "[1, 1]\n");
    assert_eq!(ad_server(&["show", "10010", "ann"]), "[1, 1]\n");
    assert_ttl(rig.field_ttl("xxx:1001", "ann"), 30 * 24 * HOUR);
    assert_ttl(rig.key_ttl("xxx:1001:20220315"), 24 * HOUR);

    rig.proxy.reload(&settings("50ms"));
    rig.proxy.await_log("reloaded");
    assert_eq!(ad_server(&["show", "10010", "bob"]), "[1, 1]\n");
    eventually("the field expires", || direct.run("HKEYS xxx:10010").texts() == ["ann"]);

    eventually("the proxy listens for events", || direct.run("PUBSUB NUMSUB ad:offline").items()[1] == 1);
    ad_server(&["retire", "1001"]);
    eventually("the ad's keys are gone", || direct.run("EXISTS xxx:1001 xxx:1001:20220315") == 0);
    assert_eq!(direct.run("EXISTS xxx:10010 xxx:10010:20220315 xxx:1001:budget"), 3);
}

#[test]
fn redis_cli_runs_commands_scans_pipes_and_dumps() {
    on_both_paths(KEY_RULE, |rig| {
        let folder = Folder::new();
        let cli = |arguments: &str, input: &[u8]| {
            let mut command = redis_cli();
            command.args(["-p", &rig.proxy.port().to_string()]).args(arguments.split_whitespace());
            printed(command.current_dir(folder.path()).stdin(File::open(folder.write("input", input)).unwrap()))
        };
        assert_eq!(cli("-3 HSET ad:one a 1", b""), "1");
        assert_eq!(cli("", b"MULTI\nHSET ad:typed a 1\nEXEC\n"), "OK\nQUEUED\n1");
        let mut writes: Vec<_> =
            (0..10_000).flat_map(|id| encode(&args!["HSET", format!("ad:{id}"), "a", id])).collect();
        writes.extend(b"HSET ad:inline a 1\r\n");
        assert_contains(&cli("--pipe", &writes), "errors: 0, replies: 10001");
        assert_eq!(cli("--scan --pattern ad:*", b"").lines().collect::<std::collections::HashSet<_>>().len(), 10_003);
        assert_contains(&rig.direct().info("keyspace")["db0"], "keys=10003,expires=10003");
        assert_contains(&cli("--rdb dump.rdb", b""), "Transfer finished with success");
    });
}
