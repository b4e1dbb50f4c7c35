//! Child processes and the ports they listen on.

use std::fs::{self, File, OpenOptions};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fmt, thread};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use crate::eventually_some;

/// A loopback port that no other test takes while this lives, so that its server can restart on it.
pub struct Port {
    pub number: u16,
    _reservation: File,
}

impl Port {
    pub fn reserve() -> Self {
        const CLUSTER_BUS_OFFSET: u16 = 10_000;
        let folder = env::temp_dir().join(format!("lapse-test-ports-{}", rustix::process::getuid().as_raw()));
        fs::create_dir_all(&folder).unwrap();
        loop {
            // Both ports lie below the range that the kernel hands to outgoing connections.
            let number = fastrand::u16(12_000..14_000);
            let reservation = File::create(folder.join(number.to_string())).unwrap();
            if reservation.try_lock().is_ok() && is_free(number) && is_free(number + CLUSTER_BUS_OFFSET) {
                return Self { number, _reservation: reservation };
            }
        }
    }
}

/// Binds without listening: a child that another thread forks meanwhile holds the socket until its exec, and would pass
/// for the server that is to listen there.
fn is_free(port: u16) -> bool {
    let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port)).is_ok()
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// A child that is killed on drop, and whose output is shown if the test fails.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its output appended to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let output = OpenOptions::new().create(true).append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")), log: log.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually_some("the process exits", || self.child.try_wait().unwrap())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kilobytes = status.split("VmRSS:").nth(1).and_then(|rest| rest.split_whitespace().next());
        kilobytes.unwrap().parse::<u64>().unwrap() * 1024
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}
