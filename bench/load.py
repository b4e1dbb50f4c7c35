"""Sending load, and timing what it costs."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .plan import require
from .resp import Word, frame
from .services import REDIS_7, Service, execute

VALUE = b"v" * 16
KEY_RANGE = 1000


@dataclass
class Spent:
    cpu_us: float = 0
    seconds: float = 0


@contextmanager
def timing(*services: Service) -> Iterator[Spent]:
    """Once the block ends: how long it took, and the CPU time of these services together."""
    spent = Spent()
    cpu_before, began = sum(service.cpu_us() for service in services), time.monotonic()
    yield spent
    spent.seconds = time.monotonic() - began
    spent.cpu_us = sum(service.cpu_us() for service in services) - cpu_before


def frames(commands: Iterable[Iterable[Word]]) -> bytes:
    return b"".join(frame(*command) for command in commands)


def pour(server: Service, data: bytes) -> Spent:
    """Sends encoded commands as fast as the server takes them. An error reply breaks the run."""
    with timing(server) as spent:
        execute(REDIS_7.program("cli"), "-p", server.port, "--pipe", stdin=data)
    return spent


@dataclass(frozen=True)
class Traffic:
    """A run of redis-benchmark. Each `#` in the command becomes one of KEY_RANGE numbers, as `numbered` spells it."""

    command: str
    requests: int
    clients: int = 50
    depth: int = 32

    def send_to(self, service: Service) -> None:
        shape = ("-n", self.requests, "-c", self.clients, "-P", self.depth, "-r", KEY_RANGE)
        words = self.command.replace("#", "__rand_int__").split()
        execute(REDIS_7.program("benchmark"), "-q", "-p", service.port, *shape, *words)


def numbered(prefix: str, number: int) -> str:
    return f"{prefix}{number:012}"


def require_ttls(server: Service, pattern: str, on_fields: bool = True) -> None:
    """A proxy that only forwarded the writes would look fast."""
    with server.connect() as connection:
        keys = connection.call("KEYS", pattern)
        require(bool(keys), f"no key matches {pattern}")
        for key in keys[:20]:
            fields = connection.call("HKEYS", key)
            question = ("HTTL", key, "FIELDS", len(fields), *fields) if on_fields else ("TTL", key)
            answer = connection.call(*question)
            require(min(answer if on_fields else [answer]) > 0, f"{key!r} was written without a TTL")
