//! One Redis or Valkey server in a folder of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{Client, Flavor, Port, Process, Reply, artifact, eventually, eventually_some};

/// How to start a server.
#[derive(Clone)]
pub struct Launch {
    pub flavor: Flavor,
    /// The module's arguments, if it is loaded.
    pub module: Option<String>,
    /// Lines of redis.conf.
    pub settings: Vec<String>,
    pub(crate) sentinel: bool,
}

impl Launch {
    /// The server under test, without the module.
    pub fn plain() -> Self {
        Self::of(Flavor::under_test())
    }

    /// The server under test, with the module.
    pub fn with_module() -> Self {
        Self::plain().module("")
    }

    pub fn of(flavor: Flavor) -> Self {
        Self { flavor, module: None, settings: Vec::new(), sentinel: false }
    }

    pub fn module(self, arguments: &str) -> Self {
        Self { module: Some(arguments.into()), ..self }
    }

    /// Adds a line of redis.conf.
    pub fn set(mut self, line: impl Into<String>) -> Self {
        self.settings.push(line.into());
        self
    }

    #[track_caller]
    pub fn start(&self) -> Server {
        self.try_start_in(TempDir::new().unwrap()).unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Starts on the files in `folder`. The error is the log of a server that refused to.
    pub fn try_start_in(&self, folder: TempDir) -> Result<Server, String> {
        let port = Port::reserve();
        let process = self.spawn(&port, folder.path());
        let mut server = Server { process, launch: self.clone(), port, folder };
        server.await_ready()?;
        Ok(server)
    }

    fn spawn(&self, port: &Port, folder: &Path) -> Process {
        let mut lines = vec![format!("port {port}"), "bind 127.0.0.1".into(), format!("dir {}", folder.display())];
        if !self.sentinel {
            lines.extend(["save \"\"".into(), "repl-diskless-sync-delay 0".into()]);
        }
        if !self.sentinel && self.flavor >= Flavor::Redis70 {
            lines.extend(["enable-debug-command yes".into(), "enable-module-command yes".into()]);
        }
        if let Some(arguments) = &self.module {
            lines.push(format!("loadmodule {} {arguments}", artifact("liblapse.so").display()));
        }
        lines.extend(self.settings.iter().cloned());
        let config = folder.join("redis.conf");
        fs::write(&config, lines.join("\n") + "\n").unwrap();
        let mut command = Command::new(self.flavor.program("server"));
        Process::spawn(command.arg(config).args(self.sentinel.then_some("--sentinel")), &folder.join("server.log"))
    }
}

pub struct Server {
    pub process: Process,
    /// What a restart uses: change it to come back as another release or with other settings.
    pub launch: Launch,
    port: Port,
    folder: TempDir,
}

impl Server {
    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port())
    }

    /// `kill -9` if it still runs, then a start on the same port and files.
    #[track_caller]
    pub fn restart(&mut self) {
        self.try_restart().unwrap_or_else(|log| panic!("the server did not restart:\n{log}"));
    }

    /// The error is the log of a server that refused to start.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.process.kill();
        self.process = self.launch.spawn(&self.port, self.folder.path());
        self.await_ready()
    }

    /// Makes this a replica of `primary` and waits for the sync.
    pub fn follow(&self, primary: &Server) {
        self.client().must(format!("REPLICAOF 127.0.0.1 {}", primary.port));
        self.catch_up_with(primary);
    }

    /// Waits until this replica has applied all that `primary` has done so far.
    pub fn catch_up_with(&self, primary: &Server) {
        let offset = primary.client().info_number("replication", "master_repl_offset");
        let mut client = self.client();
        eventually("the replica catches up", || {
            let info = client.info("replication");
            info.get("master_link_status").is_some_and(|status| status == "up")
                && info["master_port"] == primary.port.to_string()
                && info["master_repl_offset"].parse::<i64>().unwrap() >= offset
        });
    }

    fn await_ready(&mut self) -> Result<(), String> {
        eventually_some("the server answers", || {
            if self.process.has_exited() {
                return Some(Err(self.process.log()));
            }
            match Client::try_connect(self.port()).ok()?.try_run("PING").ok()? {
                Reply::Error(text) if text.starts_with("LOADING") => None,
                _ => Some(Ok(())),
            }
        })
    }
}
