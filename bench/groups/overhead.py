"""what the module costs commands that use no TTL"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..load import KEY_RANGE, Traffic, frames, numbered, pour, timing
from ..plan import Figures, Plan
from ..report import Peer, Row, Table
from ..services import LAPSE, REDIS_7, Service

TARGETS = {"SET text:# value": 1.05, "GET text:#": 1.05, "HSET hash:# field value": 1.15, "HGET hash:# field": 1.15}


def measure(traffic: Traffic, server: Service) -> Figures:
    with timing(server) as spent:
        traffic.send_to(server)
    return {"cpu": spent.cpu_us / traffic.requests}


def run(plan: Plan) -> Iterator[Table]:
    # Differences of a few percent show best in many short rounds.
    plan = replace(plan, rounds=plan.rounds * 7)
    rows = []
    with REDIS_7.start() as plain, LAPSE.start() as unused, LAPSE.start() as in_use, LAPSE.start() as following:
        states = {unused: "no TTLs at all", in_use: "other keys have TTLs", following: "following hash events"}
        others = [numbered("other:", number) for number in range(KEY_RANGE)]
        for server in (in_use, following):
            pour(server, frames(("HSETEX", key, "EX", 86_400, "FIELDS", 1, "field", 1) for key in others))
        for server in (plain, unused):
            pour(server, frames(("HSET", key, "field", 1) for key in others))
        pour(following, frames([("HDEL", others[0], "field")]))
        for command, bound in TARGETS.items():
            results = plan.medians((plain, *states), partial(measure, Traffic(command, plan.size(320_000))))
            beside = Peer("no module", results[plain]["cpu"])
            for server, state in states.items():
                rows.append(Row(f"{command.split()[0]}, {state}", results[server]["cpu"], "µs", beside, bound))
    yield Table(
        "Commands that use no TTL",
        f"Server CPU per command on Redis 7.0, with 50 clients at pipeline 32, in {plan.rounds} rounds. "
        "The module follows hash events once a plain command has written to a hash with TTLs.",
        rows,
    )
