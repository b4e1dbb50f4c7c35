"""server CPU of each module command, on small and large hashes"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from ..load import frames, pour
from ..plan import Figures, Plan
from ..report import Peer, Row, Table
from ..resp import Word
from ..services import LAPSE, REDIS_7, REDIS_8, Server
from ..shapes import DAY_MS, Shape, unix_ms

# A step's label and command. KEY, NAMES, PAIRS and N stand for a batch's key, fields, fields with values, and count.
Script = Mapping[str, str]
ORIGINALS = ("HSETNX", "HSET", "HMSET", "HINCRBY", "HINCRBYFLOAT")
TAKE_ONE_FIELD = ("HSETNX", "HINCRBY", "HINCRBYFLOAT")


def field_ttl_script() -> Script:
    """In an order that gives each command real work: it moves, reads or removes a deadline that is there."""
    later_ms = unix_ms() + 9 * DAY_MS
    reads = ("HTTL", "HPTTL", "HEXPIRETIME", "HPEXPIRETIME")
    return {
        "HSETEX": "HSETEX KEY EX 10000 FIELDS N PAIRS",
        "HGETEX": "HGETEX KEY EX 20000 FIELDS N NAMES",
        "HEXPIRE": "HEXPIRE KEY 30000 FIELDS N NAMES",
        "HPEXPIRE": "HPEXPIRE KEY 40000000 FIELDS N NAMES",
        "HEXPIREAT": f"HEXPIREAT KEY {later_ms // 1000} FIELDS N NAMES",
        "HPEXPIREAT": f"HPEXPIREAT KEY {later_ms + DAY_MS} FIELDS N NAMES",
        **{name: f"{name} KEY FIELDS N NAMES" for name in reads},
        "HMGET": "HMGET KEY NAMES",
        "HPERSIST": "HPERSIST KEY FIELDS N NAMES",
        "HEXPIRE, first TTL": "HEXPIRE KEY 10000 FIELDS N NAMES",
        "HSET, clearing the TTL": "HSET KEY PAIRS",
        "HSETEX, overwriting": "HSETEX KEY EX 10000 FIELDS N PAIRS",
        "HGETDEL": "HGETDEL KEY FIELDS N NAMES",
    }


@dataclass(frozen=True)
class Batches:
    """Every field of a shape once, so many to a command."""

    shape: Shape
    size: int

    def encode(self, script: Script) -> dict[str, bytes]:
        entries = list(self.shape.entries())
        return {label: frames(self.commands(entries, line.split())) for label, line in script.items()}

    def commands(self, entries: Sequence[tuple[bytes, bytes]], words: Sequence[str]) -> Iterator[list[Word]]:
        size = 1 if words[0].removeprefix("LAPSE.") in TAKE_ONE_FIELD else self.size
        for start in range(0, len(entries), size):
            names = [name for _, name in entries[start : start + size]]
            pairs = [word for name in names for word in (name, b"1")]
            parts: dict[str, Sequence[Word]] = {"KEY": entries[start][:1], "N": [size], "NAMES": names, "PAIRS": pairs}
            yield [part for word in words for part in parts.get(word, [word])]


def measure(steps: Mapping[Server, Mapping[str, bytes]], fields: int, side: Server) -> Figures:
    with side.start() as server:
        return {label: pour(server, data).cpu_us / fields for label, data in steps[side].items()}


def compare(plan: Plan, batches: Batches, ours: Script, peer: Server, theirs: Script) -> list[Row]:
    encoded = batches.encode(ours)
    steps = {LAPSE: encoded, peer: encoded if theirs == ours else batches.encode(theirs)}
    results = plan.medians(steps, partial(measure, steps, batches.shape.fields))
    return [
        Row(label, results[LAPSE][label], "µs", Peer(f"{peer.name} {other}".removesuffix(f" {label}"), cpu))
        for label, (other, cpu) in zip(ours, results[peer].items(), strict=True)
    ]


def run(plan: Plan) -> Iterator[Table]:
    fields = plan.size(50_000)
    small = Batches(Shape("hashes of five", fields, fields_per_hash=5), size=1)
    large = Batches(Shape(f"a hash of {fields:,} fields", fields, fields_per_hash=fields), size=100)
    script = field_ttl_script()
    rewritten = {f"LAPSE.{name}": f"LAPSE.{name} KEY field:86400000 PAIRS" for name in ORIGINALS}
    plain = {name: f"{name} KEY PAIRS" for name in ORIGINALS}
    rewritten["LAPSE.HSTAT"], plain["HLEN"] = "LAPSE.HSTAT KEY", "HLEN KEY"
    for batches in (small, large):
        yield Table(
            f"Each command, on {batches.shape.title}",
            f"Server CPU per field, with {batches.size} to a command where it takes several. "
            "The `LAPSE.*` writes stand beside the plain ones, which set no TTL.",
            compare(plan, batches, script, REDIS_8, script) + compare(plan, batches, rewritten, REDIS_7, plain),
        )
