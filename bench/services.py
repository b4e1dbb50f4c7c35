"""Servers and proxies on loopback ports, each alive for the length of a `with` block."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from .plan import BrokenRun, require
from .resp import Connection

ARTIFACTS = Path(os.environ.get("LAPSE_ARTIFACTS", "target/release")).resolve()
FETCHED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "lapse/servers")


@dataclass(frozen=True)
class Service:
    pid: int
    port: int
    folder: Path

    @property
    def url(self) -> str:
        return f"redis://127.0.0.1:{self.port}"

    def connect(self) -> AbstractContextManager[Connection]:
        return closing(Connection(self.port))

    def cpu_us(self) -> float:
        """User and system time so far, of all threads."""
        return time.clock_gettime_ns(~self.pid << 3 | 2) / 1000  # what clock_getcpuclockid(3) returns on Linux

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@dataclass(frozen=True)
class Server:
    """A release of Redis or Valkey, on its default settings but for saving."""

    name: str
    release: str
    has_module: bool = False

    def program(self, suffix: str) -> str:
        name = f"{self.release.partition('-')[0]}-{suffix}"
        fetched = FETCHED / self.release / "bin" / name
        return str(fetched) if fetched.exists() else name

    def start(self, *settings: str) -> AbstractContextManager[Service]:
        port = free_port()
        module = [f'loadmodule "{ARTIFACTS}/liblapse.so"'] if self.has_module else []
        config = "\n".join([f"port {port}", "bind 127.0.0.1", 'save ""', *module, *settings])
        return running([self.program("server")], config, port, answers_ping)


LAPSE = Server("Lapse", "redis-7.0", has_module=True)
REDIS_7 = Server("Redis 7.0", "redis-7.0")
REDIS_8 = Server("Redis 8.8", "redis-8.8")
VALKEY = Server("Valkey 9.1", "valkey-9.1")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(what: str, condition: Callable[[], bool], interval: float = 0.01) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        require(time.monotonic() < deadline, f"gave up waiting until {what}")
        time.sleep(interval)


def execute(*command: str | int | Path, stdin: bytes = b"") -> str:
    """Runs a program to its end, and returns what it printed."""
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, check=False, timeout=900)
    output = (done.stdout + done.stderr).decode(errors="replace")
    require(done.returncode == 0, f"{command[0]} failed: {output[-400:]}")
    return output


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers_ping(port: int) -> bool:
    try:
        with closing(Connection(port)) as connection:
            return bool(connection.call("PING"))
    except (OSError, BrokenRun):
        return False


@contextmanager
def running(command: Sequence[str], config: str, port: int, ready: Callable[[int], bool]) -> Iterator[Service]:
    """The command gets the path of a file with `config` as its last argument."""
    with TemporaryDirectory(prefix="lapse-bench-") as name, open(f"{name}/log", "w") as log:
        folder = Path(name)
        (folder / "config").write_text(config + "\n")
        with subprocess.Popen([*command, folder / "config"], cwd=folder, stdout=log, stderr=log) as process:
            try:
                wait_for(f"{command[0]} starts", lambda: process.poll() is not None or ready(port))
                require(process.poll() is None, f"{command[0]} did not start: {(folder / 'log').read_text()[-400:]}")
                yield Service(process.pid, port, folder)
            finally:
                process.kill()


@contextmanager
def cluster(server: Server, primaries: int) -> Iterator[list[Service]]:
    with ExitStack() as stack:
        starts = (server.start("cluster-enabled yes", f"cluster-port {free_port()}") for _ in range(primaries))
        nodes = [stack.enter_context(start) for start in starts]
        addresses = [f"127.0.0.1:{node.port}" for node in nodes]
        execute(server.program("cli"), "--cluster", "create", *addresses, "--cluster-yes")
        connections = [stack.enter_context(node.connect()) for node in nodes]
        wait_for("the cluster forms", lambda: all(b"state:ok" in each.call("CLUSTER", "INFO") for each in connections))
        yield nodes


def lapse_proxy(upstream: str, settings: str) -> AbstractContextManager[Service]:
    port = free_port()
    config = f'listen = "127.0.0.1:{port}"\nupstream = "{upstream}"\n{settings}'
    return running([str(ARTIFACTS / "lapse"), "proxy", "--config"], config, port, accepts)


def rule(pattern: str, setting: str = "field_ttl") -> str:
    return f'[[rule]]\nmatch = "{pattern}"\n{setting} = "1d"\n'


def twemproxy(upstream: Service) -> AbstractContextManager[Service]:
    port = free_port()
    lines = ["bench:", f"listen: 127.0.0.1:{port}", "redis: true", "servers:", f"  - 127.0.0.1:{upstream.port}:1"]
    command = ["nutcracker", "--stats-addr=127.0.0.1", f"--stats-port={free_port()}", "--conf-file"]
    return running(command, "\n  ".join(lines), port, answers_ping)


def haproxy(upstream: Service) -> AbstractContextManager[Service]:
    port = free_port()
    config = f"""
global
    nbthread 1
    maxconn 1000
listen bench
    mode tcp
    bind 127.0.0.1:{port}
    timeout connect 10s
    timeout client 5m
    timeout server 5m
    server redis 127.0.0.1:{upstream.port}"""
    return running(["haproxy", "-db", "-f"], config, port, answers_ping)
