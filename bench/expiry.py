"""Watching a server reclaim fields that fall due together and that nobody reads."""

import itertools
import random
import time
from dataclasses import dataclass

from .load import frames, pour, timing
from .plan import Figures, percentile, require
from .resp import Connection
from .services import Service
from .shapes import Shape, unix_ms

# Encoded deadlines start with this, and take the place of the leading digits of real ones when they are sent.
STAND_IN = 99_999_999_999
SPREAD_MS = 100
STANDSTILL_S = 2


@dataclass(frozen=True)
class DueTogether:
    """A shape's writes, encoded once, with deadlines that are chosen later."""

    shape: Shape
    passes: tuple[bytes, ...]

    @classmethod
    def of(cls, shape: Shape) -> "DueTogether":
        dice, spread = random.Random(2), SPREAD_MS if shape.random_deadlines else 1
        deadlines = (STAND_IN * SPREAD_MS + dice.randrange(spread) for _ in itertools.count())
        return cls(shape, tuple(shape.writes(deadlines, nth) for nth in range(shape.passes)))

    def due_at(self, deadline: int, nth: int = 0) -> bytes:
        return self.passes[nth].replace(b"$13\r\n%d" % STAND_IN, b"$13\r\n%d" % (deadline // SPREAD_MS))


def deadline_in(seconds: float) -> int:
    return (unix_ms() + int(seconds * 1000)) // SPREAD_MS * SPREAD_MS + SPREAD_MS


def add_lasting_fields(server: Service, shape: Shape) -> None:
    """A hash with a field that has no TTL cannot be dropped whole."""
    pour(server, frames(("HSET", f"ad:{number}", "lasting", 1) for number in range(shape.hashes)))


def watch_reclaim(server: Service, connection: Connection, empty: int, full: int) -> Figures:
    """From now until 80% of the memory is back, or no more comes: servers keep some in tables that do not shrink."""
    waits: list[float] = []
    began = progressed = time.monotonic()
    least, asked_until_then = full, 0
    with timing(server) as spent:
        while least - empty > (full - empty) / 5 and time.monotonic() - progressed < STANDSTILL_S:
            time.sleep(0.001)
            asked = time.monotonic()
            used = connection.used_memory()
            waits.append((time.monotonic() - asked) * 1000)
            if used < least - (full - empty) / 1000:
                least, progressed, asked_until_then = used, time.monotonic(), len(waits)
    require(asked_until_then > 0, "no memory came back after the deadline")
    del waits[asked_until_then:]
    return {"seconds": progressed - began, "cpu": spent.cpu_us, "p99": percentile(waits, 99), "longest": max(waits)}


def require_only_lasting_fields(connection: Connection, shape: Shape, lasting: bool) -> None:
    lengths = {connection.call("HLEN", f"ad:{number}") for number in range(min(shape.hashes, 100))}
    require(lengths == {int(lasting)}, f"{shape.title}: after the deadline, hashes have {lengths} fields")
