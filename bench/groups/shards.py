"""transactions and requests with several keys, in a cluster"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ..load import VALUE, frames, pour, timing
from ..plan import Figures, Plan
from ..report import Peer, Row, Table
from ..resp import Word
from ..services import LAPSE, Service, cluster, lapse_proxy, rule

DEPTH = 32
Command = tuple[Word, ...]


@dataclass(frozen=True)
class Workload:
    title: str
    commands: Callable[[int], list[Command]]
    reply_lines: int
    keys: int = 1


def texts(number: int, count: int) -> list[str]:
    return [f"text:{number}:{nth}" for nth in range(count)]


def transaction(title: str, second: Callable[[int], Command]) -> Workload:
    def commands(number: int) -> list[Command]:
        return [("MULTI",), ("HSET", f"ad:{{{number}}}", "user", VALUE), second(number), ("EXEC",)]

    return Workload(title, commands, 6)


def mget(keys: int) -> Workload:
    return Workload(f"MGET of {keys}", lambda number: [("MGET", *texts(number, keys))], 1 + 2 * keys, keys)


WORKLOADS = (
    transaction("MULTI on one key", lambda number: ("HINCRBY", f"ad:{{{number}}}", "views", 1)),
    transaction("MULTI on two keys", lambda number: ("INCR", f"views:{{{number}}}")),
    Workload("DEL of 2", lambda number: [("DEL", f"gone:{number}", f"lost:{number}")], 1, 2),
    mget(5),
    mget(500),
)


def measure(workload: Workload, bursts: int, proxy: Service) -> Figures:
    data = frames(command for number in range(DEPTH) for command in workload.commands(number))
    with proxy.connect() as client, timing(proxy) as spent:
        for _ in range(bursts):
            client.socket.sendall(data)
            client.skip(DEPTH * workload.reply_lines)
    return {"time": spent.seconds * 1e6 / bursts / DEPTH, "proxy CPU": spent.cpu_us / bursts / DEPTH}


def run(plan: Plan) -> Iterator[Table]:
    rows = []
    with (
        LAPSE.start() as server,
        cluster(LAPSE, 3) as nodes,
        lapse_proxy(server.url, rule("ad:*")) as single,
        lapse_proxy(nodes[0].url, rule("ad:*")) as sharded,
    ):
        most = max(workload.keys for workload in WORKLOADS)
        for proxy in (single, sharded):
            pour(proxy, frames(("SET", key, VALUE) for number in range(DEPTH) for key in texts(number, most)))
        for workload in WORKLOADS:
            bursts = plan.size(10 + 2000 // workload.keys)
            results = plan.medians((single, sharded), partial(measure, workload, bursts))
            for name, value in results[sharded].items():
                rows.append(Row(f"{workload.title}: {name}", value, "µs", Peer("one server", results[single][name])))
    yield Table(
        "Several keys in a cluster",
        f"For each request or transaction, from one client that sends {DEPTH} at a time to a cluster of three. "
        "A node takes the keys of only one slot in a command, so MGET and DEL become about one command for each key.",
        rows,
    )
