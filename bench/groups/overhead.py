"""what the module costs commands that use no TTL"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from ..load import KEY_RANGE, Traffic, frames, numbered, pour, timing
from ..paired import Paired
from ..plan import Figures, Plan
from ..report import Row, Table
from ..services import LAPSE, REDIS_7, Service

TARGETS = {"SET text:# value": 1.05, "GET text:#": 1.05, "HSET hash:# field value": 1.15, "HGET hash:# field": 1.15}
PLAIN, CONTROL = "no module", "no module either: the control"
UNUSED, IN_USE, FOLLOWING = "no TTLs at all", "other keys have TTLs", "following hash events"
ROUNDS_PER_START = 7


@contextmanager
def servers() -> Iterator[dict[str, Service]]:
    sides = {PLAIN: REDIS_7, CONTROL: REDIS_7, UNUSED: LAPSE, IN_USE: LAPSE, FOLLOWING: LAPSE}
    others = [numbered("other:", number) for number in range(KEY_RANGE)]
    with_ttls = frames(("HSETEX", key, "EX", 86_400, "FIELDS", 1, "field", 1) for key in others)
    without = frames(("HSET", key, "field", 1) for key in others)
    with ExitStack() as stack:
        started = {state: stack.enter_context(side.start()) for state, side in sides.items()}
        for state, server in started.items():
            pour(server, with_ttls if state in (IN_USE, FOLLOWING) else without)
        pour(started[FOLLOWING], frames([("HDEL", others[0], "field")]))
        yield started


def measure(traffic: Traffic, server: Service) -> Figures:
    with timing(server) as spent:
        traffic.send_to(server)
    return {"cpu": spent.cpu_us / traffic.requests}


def run(plan: Plan) -> Iterator[Table]:
    starts, results = plan.rounds * 4, {command: Paired() for command in TARGETS}
    for _ in range(starts):
        with servers() as sides:
            for command, paired in results.items():
                paired.take(ROUNDS_PER_START, sides, partial(measure, Traffic(command, plan.size(160_000))))
    rows = [
        Row(
            f"{command.split()[0]}, {state}",
            paired.median(state, "cpu"),
            "µs",
            paired.peer(PLAIN, state, "cpu"),
            None if state == CONTROL else TARGETS[command],
        )
        for command, paired in results.items()
        for state in (UNUSED, IN_USE, FOLLOWING, CONTROL)
    ]
    yield Table(
        "Commands that use no TTL",
        f"Server CPU per command on Redis 7.0, with 50 clients at pipeline 32, in {starts * ROUNDS_PER_START} paired "
        f"rounds on {starts} starts. The module follows hash events once a plain command has written to a hash with "
        "TTLs.",
        rows,
    )
