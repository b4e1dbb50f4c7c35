//! Unix sockets, and who may connect.

use std::process::Command;

use lapse_tests::{Flavor, Launch, Outcome, Process, Server, artifact};

use crate::rig::*;

fn server_on_socket(launch: Launch, folder: &Folder) -> (Server, String) {
    let server = launch.set(format!("unixsocket {}/redis.sock", folder.path().display())).start();
    (server, format!("upstream = '{}'\n", folder.socket_url("redis.sock")))
}

#[test]
fn unix_sockets_work_on_both_sides_and_after_a_crash() {
    let folder = Folder::new();
    let (server, upstream) = server_on_socket(Launch::with_module(), &folder);
    let config = format!("listen = '{}'\n{upstream}{KEY_RULE}", folder.socket_url("lapse.sock"));
    for count in ["1", "2"] {
        let _proxy = folder.serve(&mut folder.lapse("proxy", &config));
        assert_contains(&Outcome::of(&mut folder.lapse("proxy", &config)).failure(), "cannot listen on unix://");
        let mut cli = redis_cli();
        assert_eq!(
            printed(cli.arg("-s").arg(folder.path().join("lapse.sock")).args(["HINCRBY", "ad:1", "n", "1"])),
            count
        );
    }
    assert_ttl(server.client().run("PTTL ad:1").int(), HOUR);
}

#[test]
fn a_file_that_is_no_socket_is_left_alone() {
    let (server, folder) = (Launch::plain().start(), Folder::new());
    let file = folder.write("precious", "data");
    let config = format!("listen = '{}'\nupstream = '{}'", folder.socket_url("precious"), server.url());
    assert_contains(&Outcome::of(&mut folder.lapse("proxy", config)).failure(), "cannot listen");
    assert_eq!(std::fs::read(file).unwrap(), b"data");
}

/// Not loopback, and known only inside an [`Island`].
const OUTER_ADDRESS: &str = "192.0.2.1";

/// A proxy in a network namespace of its own, which reaches its server by a Unix socket.
struct Island {
    proxy: Process,
    server: Server,
    _folder: Folder,
}

impl Island {
    fn start(settings: &str) -> Option<Self> {
        let isolated = |program: &str| {
            let set_up = format!("ip link set lo up && ip address add {OUTER_ADDRESS}/32 dev lo && exec \"$0\" \"$@\"");
            let mut command = Command::new("unshare");
            command.args(["--map-root-user", "--net", "sh", "-c", &format!("PATH=$PATH:/usr/sbin; {set_up}"), program]);
            command
        };
        available(succeeds(&mut isolated("true")), "unshare and ip cannot make a network namespace").then(|| {
            let folder = Folder::new();
            let (server, upstream) = server_on_socket(Launch::plain(), &folder);
            let config = folder.write("lapse.toml", format!("{upstream}{settings}"));
            let proxy =
                folder.serve(isolated(artifact("lapse").to_str().unwrap()).args(["proxy", "--config"]).arg(config));
            Self { proxy, server, _folder: folder }
        })
    }

    fn cli(&self, host: &str, arguments: &str) -> String {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.proxy.id().to_string(), "--user", "--net", "--preserve-credentials"]);
        command.arg(Flavor::under_test().program("cli")).args(["-h", host, "-p", "6380"]);
        printed(command.args(arguments.split(' ')))
    }
}

#[test]
fn by_default_only_loopback_is_listened_on() {
    let Some(island) = Island::start("") else { return };
    assert_eq!(island.cli("127.0.0.1", "PING"), "PONG");
    assert_contains(&island.cli(OUTER_ADDRESS, "PING"), "Connection refused");
}

#[test]
fn a_server_without_a_password_is_not_opened_to_the_network() {
    let Some(island) = Island::start("listen = '0.0.0.0:6380'") else { return };
    let mut direct = island.server.client();
    assert_contains(&island.cli(OUTER_ADDRESS, "INCR n"), "DENIED");
    assert_contains(&island.proxy.log(), "protected_mode");
    assert_eq!(island.cli("127.0.0.1", "INCR n"), "1");

    direct.must("CONFIG SET requirepass pw");
    assert_contains(&island.cli(OUTER_ADDRESS, "INCR n"), "NOAUTH");
    assert_eq!(island.cli(OUTER_ADDRESS, "--no-auth-warning -a pw INCR n"), "2");

    direct.must("ACL SETUSER default nopass");
    assert_contains(&island.cli(OUTER_ADDRESS, "INCR n"), "DENIED");
}

#[test]
fn protected_mode_can_be_turned_off() {
    let Some(island) = Island::start("listen = '0.0.0.0:6380'\nprotected_mode = false") else { return };
    assert_eq!(island.cli(OUTER_ADDRESS, "PING"), "PONG");
}
