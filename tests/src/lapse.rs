//! The built artifacts: the `lapse` binary, and the proxy as a running process.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::{Client, Port, Process, Signal, eventually};

/// A file of the build that these tests belong to, or of the one in `LAPSE_ARTIFACTS`.
pub fn artifact(name: &str) -> PathBuf {
    let own_build = || env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
    let path = env::var_os("LAPSE_ARTIFACTS").map_or_else(own_build, PathBuf::from).join(name);
    assert!(path.exists(), "{} is missing: run cargo build", path.display());
    path
}

pub fn lapse_command() -> Command {
    Command::new(artifact("lapse"))
}

/// Runs `lapse` to its end.
pub fn lapse(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
    Outcome::of(lapse_command().args(args))
}

#[derive(Debug)]
pub struct Outcome {
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { succeeded: output.status.success(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.succeeded, "failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The standard error of a run that must have failed.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(!self.succeeded, "succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// A running `lapse proxy` with its admin endpoint on.
pub struct Proxy {
    pub process: Process,
    upstream: String,
    port: Port,
    admin: Port,
    folder: TempDir,
}

impl Proxy {
    /// `settings` is the config file after `listen`, `admin` and `upstream`.
    #[track_caller]
    pub fn start(upstream: &str, settings: &str) -> Self {
        Self::try_start(upstream, settings).unwrap_or_else(|log| panic!("the proxy did not start:\n{log}"))
    }

    /// The error is the log of a proxy that refused to start.
    pub fn try_start(upstream: &str, settings: &str) -> Result<Self, String> {
        let (port, admin, folder) = (Port::reserve(), Port::reserve(), TempDir::new().unwrap());
        fs::write(folder.path().join(CONFIG), config(&port, &admin, upstream, settings)).unwrap();
        let mut proxy = Self { process: spawn(&folder), upstream: upstream.into(), port, admin, folder };
        proxy.await_ready()?;
        Ok(proxy)
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join(CONFIG)
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    /// `kill -9` if it still runs, then a start on the same ports.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.folder);
        self.await_ready().unwrap();
    }

    /// Rewrites the config file and sends SIGHUP, without waiting for the outcome.
    pub fn reload(&self, settings: &str) {
        fs::write(self.config_path(), config(&self.port, &self.admin, &self.upstream, settings)).unwrap();
        self.process.signal(Signal::HUP);
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the proxy logs {text:?}"), || self.process.log().contains(text));
    }

    /// The status code and body of a request to the admin endpoint.
    pub fn http(&self, method: &str, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.admin.number)).unwrap();
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The sum of the samples whose line in `/metrics` starts with `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let (_, body) = self.http("GET", "/metrics");
        let samples = body.lines().filter(|line| line.starts_with(prefix));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The admin endpoint opens last.
    fn await_ready(&mut self) -> Result<(), String> {
        let admin = ("127.0.0.1", self.admin.number);
        eventually("the proxy listens", || self.process.has_exited() || TcpStream::connect(admin).is_ok());
        if self.process.has_exited() { Err(self.process.log()) } else { Ok(()) }
    }
}

const CONFIG: &str = "lapse.toml";

fn config(port: &Port, admin: &Port, upstream: &str, settings: &str) -> String {
    format!("listen = \"127.0.0.1:{port}\"\nadmin = \"127.0.0.1:{admin}\"\nupstream = \"{upstream}\"\n{settings}\n")
}

fn spawn(folder: &TempDir) -> Process {
    let mut command = lapse_command();
    command.args(["proxy", "--config"]).arg(folder.path().join(CONFIG));
    Process::spawn(&mut command, &folder.path().join("proxy.log"))
}
