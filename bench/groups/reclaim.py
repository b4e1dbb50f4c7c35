"""time, stalls and memory when a million fields fall due at once"""

import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from .. import expiry, shapes
from ..expiry import DueTogether
from ..load import frames, pour
from ..plan import BrokenRun, Figures, Plan
from ..report import Peer, Row, Table
from ..services import LAPSE, REDIS_7, REDIS_8, VALKEY, Server
from ..shapes import Shape, unix_ms

TIME_TARGETS = {VALKEY: 1 / 2, REDIS_8: 1 / 10}


def measure(writes: DueTogether, mixed: bool, leads: dict[Server, float], side: Server) -> Figures:
    """`leads` learns how far ahead each server's deadline must be for the loading to end before it."""
    shape = writes.shape
    for _ in range(4):
        with side.start() as server, server.connect() as connection:
            if mixed:
                expiry.add_lasting_fields(server, shape)
            empty = connection.used_memory()
            began, deadline = time.monotonic(), expiry.deadline_in(leads[side])
            for nth in range(shape.passes):
                pour(server, writes.due_at(deadline + (shape.passes - 1 - nth) * shapes.DAY_MS, nth))
            full = connection.used_memory()
            leads[side] = (time.monotonic() - began) * 1.3 + 0.2
            if (early := deadline - unix_ms()) < 20:
                leads[side] *= 1.5
                continue
            time.sleep(early / 1000)
            figures = expiry.watch_reclaim(server, connection, empty, full)
            if side != LAPSE:
                return figures
            time.sleep(0.2 + figures["seconds"] / 2)
            back = (full - connection.used_memory()) / (full - empty) * 100
            expiry.require_only_lasting_fields(connection, shape, mixed)
            return {**figures, "back": back}
    raise BrokenRun(f"loading {side.name} kept outlasting the deadline: the machine is too busy")


def deletions(shape: Shape) -> bytes:
    """HDELs of 80% of the fields, 128 at a time, with the hashes and each one's fields in no particular order."""
    hashes, dice = defaultdict(list), random.Random(4)
    for key, name in shape.entries():
        hashes[key].append(name)
    chosen = {
        key: dice.sample(hashes[key], len(hashes[key])) for key in dice.sample(list(hashes), shape.hashes * 4 // 5)
    }
    return frames(
        ("HDEL", key, *names[start : start + 128])
        for key, names in chosen.items()
        for start in range(0, len(names), 128)
    )


def beside_hdel(plan: Plan, writes: DueTogether) -> Row:
    shape, leads = writes.shape, {LAPSE: first_lead(writes.shape)}
    plain_writes, hdels = shape.plain_writes(), deletions(shape)

    def measure_side(side: Server) -> Figures:
        if side == LAPSE:
            return measure(writes, True, leads, side)
        with side.start() as server:
            expiry.add_lasting_fields(server, shape)
            pour(server, plain_writes)
            return {"cpu": pour(server, hdels).cpu_us}

    results = plan.medians((LAPSE, REDIS_7), measure_side)
    beside = Peer("HDEL with no module", results[REDIS_7]["cpu"] / 1e6)
    return Row(f"{shape.title}, mixed: server CPU", results[LAPSE]["cpu"] / 1e6, "s", beside)


def first_lead(shape: Shape) -> float:
    return 0.3 + shape.fields * shape.passes * 3e-6


def compare(plan: Plan, writes: DueTogether, mixed: bool, peers: Sequence[Server], headline: bool) -> Iterator[Row]:
    shape, kind, sides = writes.shape, "mixed" if mixed else "whole", (LAPSE, *peers)
    leads = dict.fromkeys(sides, first_lead(shape))
    results = plan.medians(sides, partial(measure, writes, mixed, leads))

    def row(name: str, words: str, unit: str, peer: Server, bound: float | None, label: str) -> Row:
        beside = Peer(peer.name, results[peer][name])
        label = label if headline and bound else ""
        return Row(f"{shape.title}, {kind}: {words}", results[LAPSE][name], unit, beside, bound, headline=label)

    for peer in peers:
        yield row("seconds", "time", "s", peer, TIME_TARGETS[peer], f"Time to reclaim due fields, {kind} hashes")
    for name, words, bound in (("p99", "p99 wait", 1 / 10), ("longest", "longest wait", 1 / 3)):
        label = f"Other clients' {words} meanwhile" if mixed else ""
        for peer in peers:
            yield row(name, words, "ms", peer, bound if peer == VALKEY else None, label)
    yield Row(f"{shape.title}, {kind}: memory back", results[LAPSE]["back"], "%", at_least=95)


def run(plan: Plan) -> Iterator[Table]:
    writes = DueTogether.of(shapes.standard(plan))
    rows = [row for mixed in (True, False) for row in compare(plan, writes, mixed, (VALKEY, REDIS_8), headline=True)]
    yield Table(
        "Reclaiming due fields",
        f"{writes.shape.fields:,} fields fall due at once, and nobody reads them. The time is until 80% of their "
        "memory is back, or all that the server gives back if that is less; the waits are those of a client that asks "
        "every millisecond. A mixed hash also has a field with no TTL, so it cannot be dropped whole. "
        "The HDELs delete as many fields, 128 to a command and hash by hash.",
        [*rows, beside_hdel(plan, writes)],
    )
    others = shapes.others(plan)
    yield Table(
        "Reclaiming other shapes",
        f"The same with {others[0].fields:,} fields, beside the faster peer. "
        f"Random deadlines are spread over {expiry.SPREAD_MS} ms.",
        [row for shape in others for row in compare(plan, DueTogether.of(shape), True, (VALKEY,), headline=False)],
    )
