"""The data sets that the module is measured on."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .load import VALUE
from .plan import Plan

DAY_MS = 86_400_000


@dataclass(frozen=True)
class Shape:
    title: str
    fields: int
    fields_per_hash: int = 10_000
    name_length: int = 12
    random_deadlines: bool = False
    passes: int = 1
    """How often each field is written, each time in another order."""

    @property
    def hashes(self) -> int:
        return max(self.fields // self.fields_per_hash, 1)

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """Keys in turn, as many users' writes would reach them, and names that are random and distinct."""
        digits, hashes = self.name_length - 1, self.hashes
        users = random.Random(1).sample(range(10 ** min(digits, 18)), self.fields)
        return ((b"ad:%d" % (number % hashes), b"u%0*d" % (digits, user)) for number, user in enumerate(users))

    def plain_writes(self) -> bytes:
        return b"".join(HSET % (len(key), key, len(name), name) for key, name in self.entries())

    def writes_without_deadline(self) -> bytes:
        return b"".join(KEEPTTL % (len(key), key, len(name), name) for key, name in self.entries())

    def writes(self, deadlines: Iterator[int], nth: int = 0) -> bytes:
        entries = list(self.entries())
        if nth > 0:
            random.Random(nth).shuffle(entries)
        return b"".join(hsetex(key, name, next(deadlines)) for key, name in entries)


# Formatting a million commands word by word would take longer than running them.
LAST_WORDS = b"$%%d\r\n%%b\r\n$%d\r\n%b\r\n" % (len(VALUE), VALUE)
HSET = b"*4\r\n$4\r\nHSET\r\n$%d\r\n%b\r\n" + LAST_WORDS
KEEPTTL = b"*7\r\n$6\r\nHSETEX\r\n$%d\r\n%b\r\n$7\r\nKEEPTTL\r\n$6\r\nFIELDS\r\n$1\r\n1\r\n" + LAST_WORDS
HSETEX = b"*8\r\n$6\r\nHSETEX\r\n$%d\r\n%b\r\n$4\r\nPXAT\r\n$13\r\n%d\r\n$6\r\nFIELDS\r\n$1\r\n1\r\n" + LAST_WORDS


def hsetex(key: bytes, name: bytes, deadline: int) -> bytes:
    return HSETEX % (len(key), key, deadline, len(name), name)


def unix_ms() -> int:
    return time.time_ns() // 1_000_000


def standard(plan: Plan) -> Shape:
    return Shape("100 hashes", plan.size(1_000_000), plan.size(10_000))


def others(plan: Plan) -> list[Shape]:
    half = replace(standard(plan), fields=plan.size(500_000))
    return [
        replace(half, title="one huge hash", fields_per_hash=half.fields),
        replace(half, title="hashes of five", fields_per_hash=5),
        replace(half, title="7-byte names", name_length=7),
        replace(half, title="40-byte names", name_length=40),
        replace(half, title="random deadlines", random_deadlines=True),
        replace(half, title="overwritten", passes=2),
    ]
