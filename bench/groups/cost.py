"""bytes and write CPU per field with a TTL"""

import itertools
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from .. import shapes
from ..load import pour
from ..plan import Figures, Plan
from ..report import Peer, Row, Table
from ..services import LAPSE, REDIS_7, REDIS_8, VALKEY, Server
from ..shapes import DAY_MS, Shape

OVERWRITES = 20


def deadlines(shape: Shape) -> Iterator[int]:
    """From tomorrow on: a millisecond apart, or anywhere in thirty days."""
    start, dice = shapes.unix_ms() + DAY_MS, random.Random(3)
    return (start + (dice.randrange(30 * DAY_MS) if shape.random_deadlines else n) for n in itertools.count())


def measure(shape: Shape, passes: Sequence[bytes], side: Server, settings: Sequence[str] = ()) -> Figures:
    """Memory at the end, and the CPU time of the last pass."""
    with side.start(*settings) as server, server.connect() as connection:
        empty = connection.used_memory()
        spent = [pour(server, writes) for writes in passes]
        time.sleep(0.2)
        return {"bytes": (connection.used_memory() - empty) / shape.fields, "cpu": spent[-1].cpu_us / shape.fields}


def ttl_bytes_target(shape: Shape) -> int | None:
    return None if shape.name_length != 12 else 40 if shape.fields_per_hash == 5 else 28


def growth_under_overwrites(plan: Plan) -> Row:
    shape = replace(shapes.standard(plan), fields=plan.size(100_000))
    times = deadlines(shape)
    passes = [shape.writes(times, nth) for nth in range(OVERWRITES)]
    early, late = (measure(shape, passes[:count], LAPSE)["bytes"] for count in (OVERWRITES // 4, OVERWRITES))
    return Row(f"all bytes per field, after {OVERWRITES} writes to each", late, "B", Peer("after 5", early), 1.02)


def write_variants(plan: Plan) -> Iterator[Row]:
    shape = shapes.standard(plan)
    writes = shape.writes(deadlines(shape))
    logged = plan.medians((LAPSE, REDIS_8), partial(measure, shape, [writes], settings=["appendonly yes"]))
    yield Row(f"{shape.title}, with an AOF", logged[LAPSE]["cpu"], "µs", Peer(REDIS_8.name, logged[REDIS_8]["cpu"]))

    data = {LAPSE: shape.writes_without_deadline(), REDIS_8: writes}
    floor = plan.medians(data, lambda side: measure(shape, [data[side]], side))
    beside = Peer(f"{REDIS_8.name}, with a TTL", floor[REDIS_8]["cpu"])
    yield Row(f"{shape.title}, setting no TTL: the floor", floor[LAPSE]["cpu"], "µs", beside)


def run(plan: Plan) -> Iterator[Table]:
    standard = shapes.standard(plan)
    memory, cpu = [], []
    for shape in (standard, *shapes.others(plan)):
        times = deadlines(shape)
        passes = [shape.writes(times, nth) for nth in range(shape.passes)]
        peers = (REDIS_8, VALKEY) if shape == standard else (REDIS_8,)
        results = plan.medians((LAPSE, *peers), partial(measure, shape, passes))
        plain = measure(shape, [shape.plain_writes()], REDIS_7)["bytes"]

        ours = results[LAPSE]
        memory.append(Row(shape.title, ours["bytes"] - plain, "B", at_most=ttl_bytes_target(shape)))
        for peer in peers:
            beside = Peer(peer.name, results[peer]["bytes"])
            memory.append(Row(f"{shape.title}, with the data", ours["bytes"], "B", beside))
            bound = 1 if peer == REDIS_8 else None
            label = "Server CPU per HSETEX" if bound and shape == standard else ""
            cpu.append(
                Row(shape.title, ours["cpu"], "µs", Peer(peer.name, results[peer]["cpu"]), bound, headline=label)
            )

    yield Table(
        "Memory per field",
        "What a TTL adds to `used_memory` over a plain HSET on Redis 7.0, and then the whole field beside the peers'. "
        "Names have 12 bytes unless stated, and values 16.",
        [*memory, growth_under_overwrites(plan)],
    )
    cpu += write_variants(plan)
    yield Table("Server CPU per HSETEX", "One field to a command, through `redis-cli --pipe`.", cpu)
