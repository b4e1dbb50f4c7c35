//! TLS toward clients and toward the server, with certificates that openssl makes for each test.

use std::fs::{self, File};
use std::process::Command;

use lapse_tests::{Flavor, Launch, Outcome, Port, Proxy, Server, args, encode};

use crate::rig::*;

/// Two authorities, `ca` and `rogue`, and what they have signed.
struct Certificates(Folder);

impl Certificates {
    fn issue() -> Option<Self> {
        available(succeeds(Command::new("openssl").arg("version")), "openssl is missing").then(|| {
            let certificates = Self(Folder::new());
            for (name, issuer) in [
                ("ca", None),
                ("rogue", None),
                ("server", Some("ca")),
                ("lapse", Some("ca")),
                ("impostor", Some("rogue")),
            ] {
                certificates.sign(name, issuer);
            }
            certificates
        })
    }

    fn sign(&self, name: &str, issuer: Option<&str>) {
        let mut line = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}");
        line += &format!(" -keyout {name}.key -out {name}.crt");
        if let Some(issuer) = issuer {
            line += &format!(" -CA {issuer}.crt -CAkey {issuer}.key -addext basicConstraints=critical,CA:FALSE");
            line += " -addext subjectAltName=IP:127.0.0.1,DNS:redis.test";
        }
        Outcome::of(Command::new("openssl").args(line.split(' ')).current_dir(self.0.path())).success();
    }

    /// `text` with each `@` replaced by the folder.
    fn at(&self, text: &str) -> String {
        text.replace('@', &format!("{}/", self.0.path().display()))
    }

    fn server(&self, launch: Launch, port: &Port) -> (Server, String) {
        let files = "tls-cert-file @server.crt\ntls-key-file @server.key\ntls-ca-cert-file @ca.crt";
        (launch.set(format!("tls-port {port}")).set(self.at(files)).start(), format!("rediss://127.0.0.1:{port}"))
    }

    fn cli(&self, proxy: &Proxy, arguments: &str) -> Command {
        let mut command = redis_cli();
        command.args(["--tls", "-p", &proxy.port().to_string()]).args(arguments.split(' ').map(|word| self.at(word)));
        command
    }
}

const LISTENER: &str = "[tls]\ncert = '@server.crt'\nkey = '@server.key'\n";
const UPSTREAM: &str = "[upstream_tls]\nca = '@ca.crt'\ncert = '@lapse.crt'\nkey = '@lapse.key'\n";

#[test]
fn both_sides_carry_rewrites_pipelines_and_large_values() {
    let (Some(certificates), port) = (Certificates::issue(), Port::reserve()) else { return };
    let (server, url) = certificates.server(Launch::with_module(), &port);
    let rig = Rig { proxy: Proxy::start(&url, &certificates.at(&[LISTENER, UPSTREAM, KEY_RULE].concat())), server };
    let large = "0123456789".repeat(300_000);
    let writes = (0..2000).map(|id| args!["HSET", format!("ad:{id}"), "a", 1]).chain([args!["SET", "large", large]]);
    let input = certificates.0.write("input", writes.flat_map(|write| encode(&write)).collect::<Vec<_>>());
    let mut pipe = certificates.cli(&rig.proxy, "--cacert @ca.crt --pipe");
    assert_contains(&printed(pipe.stdin(File::open(input).unwrap())), "errors: 0, replies: 2001");
    assert_ttl(rig.key_ttl("ad:1999"), HOUR);
    assert!(printed(&mut certificates.cli(&rig.proxy, "--cacert @ca.crt GET large")) == large);
}

#[test]
fn the_server_is_verified() {
    let (Some(certificates), port) = (Certificates::issue(), Port::reserve()) else { return };
    let (_server, url) = certificates.server(Launch::plain().set("tls-auth-clients no"), &port);
    let start = |section: &str| Proxy::try_start(&url, &certificates.at(section));
    for section in
        ["", "[upstream_tls]\nca = '@rogue.crt'", "[upstream_tls]\nca = '@ca.crt'\nserver_name = 'other.test'"]
    {
        assert_contains(&start(section).err().expect(section), "invalid peer certificate");
    }
    let proxy = start("[upstream_tls]\nca = '@ca.crt'\nserver_name = 'redis.test'").unwrap();
    assert_eq!(proxy.client().run("PING"), "PONG");
}

#[test]
fn clients_can_be_made_to_show_a_certificate() {
    let Some(certificates) = Certificates::issue() else { return };
    let rig = Rig::plain(&certificates.at(&format!("{LISTENER}client_ca = '@ca.crt'")));
    let _silent = rig.client();
    for identity in ["", "--cert @impostor.crt --key @impostor.key "] {
        printed(&mut certificates.cli(&rig.proxy, &format!("--cacert @ca.crt {identity}INCR n")));
    }
    let mut plain = rig.client();
    plain.send("INCR n");
    transcript(&plain);
    let mut trusted = certificates.cli(&rig.proxy, "--cacert @ca.crt --cert @lapse.crt --key @lapse.key INCR n");
    assert_eq!(printed(&mut trusted), "1");
}

#[test]
fn sighup_takes_a_renewed_certificate() {
    let Some(certificates) = Certificates::issue() else { return };
    let settings = certificates.at(LISTENER);
    let rig = Rig::plain(&settings);
    let ping = || printed(&mut certificates.cli(&rig.proxy, "--cacert @rogue.crt PING"));
    assert_ne!(ping(), "PONG");
    for kind in ["crt", "key"] {
        fs::copy(certificates.at(&format!("@impostor.{kind}")), certificates.at(&format!("@server.{kind}"))).unwrap();
    }
    rig.proxy.reload(&format!("threads = 1\n{settings}"));
    rig.proxy.await_log("reloaded");
    assert_eq!(ping(), "PONG");
}

#[test]
fn the_proxys_certificate_signs_no_client_in() {
    if Flavor::under_test() < Flavor::Redis88 {
        return;
    }
    let (Some(certificates), port) = (Certificates::issue(), Port::reserve()) else { return };
    let launch = Launch::plain().set("tls-auth-clients-user CN").set("user lapse on ~* +@all").set("requirepass pw");
    let (_server, url) = certificates.server(launch, &port);
    let proxy = Proxy::start(&url, &certificates.at(UPSTREAM));
    for opening in ["PING", "HELLO 3", "HELLO 3 SETNAME n", "SELECT 1"] {
        for reply in proxy.client().batch(&format!("{opening}; GET k; ACL WHOAMI")) {
            assert_error(reply, "NOAUTH");
        }
    }
    assert_eq!(proxy.client().batch("AUTH pw; ACL WHOAMI")[1], "default");
}
