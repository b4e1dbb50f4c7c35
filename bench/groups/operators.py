"""audit beside redis-cli --memkeys, sweep, undo, doctor and offline jobs"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from ..load import VALUE, frames, pour, timing
from ..plan import Figures, Plan, percentile, require
from ..report import Peer, Row, Table
from ..resp import Connection
from ..services import ARTIFACTS, LAPSE, Service, cluster, execute, lapse_proxy, rule
from ..shapes import Shape

DAYS, MANY_ADS = 9, 1000
SETTINGS = f"""{rule("ad:<ad>:<date>", "key_ttl")}{rule("ad:<ad>")}
[offline]
stream = "events"
unlink = ["ad:<ad>", "ad:<ad>:<date>"]
"""


def keys_of(ad: int) -> list[str]:
    return [f"ad:{ad}", *(f"ad:{ad}:{20220301 + day}" for day in range(DAYS))]


def seconds_of(*command: str) -> float:
    with timing() as spent:
        execute(*command)
    return spent.seconds


def lapse(server: Service, *arguments: str, settings: str = SETTINGS) -> float:
    config = server.folder / "lapse.toml"
    config.write_text(f'upstream = "{server.url}"\n{settings}')
    return seconds_of(str(ARTIFACTS / "lapse"), *arguments, "--config", str(config))


def sweep_and_undo(server: Service, connection: Connection) -> Figures:
    undo_file = str(server.folder / "sweep.undo")
    figures = {"sweep, dry run": lapse(server, "sweep")}
    figures["sweep --apply"] = lapse(server, "sweep", "--apply", "--undo-file", undo_file)
    require(connection.info("lapse", "lapse_fields") > 0, "the sweep attached no TTL")
    figures["undo"] = lapse(server, "undo", undo_file)
    require(connection.info("lapse", "lapse_fields") == 0, "the undo left TTLs")
    return figures


def wait_ms(connection: Connection) -> float:
    """What another client waits for a PING, asking about every millisecond."""
    time.sleep(0.001)
    asked = time.monotonic()
    connection.call("PING")
    return (time.monotonic() - asked) * 1000


def take_offline(server: Service, connection: Connection, ads: Sequence[int]) -> tuple[float, float]:
    """The seconds until their keys are gone, and the p99 of another client's wait meanwhile."""
    waits, left, give_up = [], list(ads), time.monotonic() + 120
    with timing() as spent:
        pour(server, frames(("XADD", "events", "*", "ad", ad) for ad in ads))
        while left:
            waits.append(wait_ms(connection))
            while left and not connection.call("EXISTS", *keys_of(left[-1])):
                left.pop()
            require(time.monotonic() < give_up, "the offline job did not finish")
    return spent.seconds, percentile(waits, 99)


def measure_many_keys(ads: int, data: bytes, _: None) -> Figures:
    with LAPSE.start() as server, server.connect() as connection:
        pour(server, data)
        figures = {
            "audit": lapse(server, "audit"),
            "memkeys": seconds_of(LAPSE.program("cli"), "-p", str(server.port), "--memkeys"),
            "doctor": lapse(server, "doctor"),
            **sweep_and_undo(server, connection),
        }
        with lapse_proxy(server.url, SETTINGS):
            figures["idle p99"] = percentile((wait_ms(connection) for _ in range(500)), 99)
            figures["one ad"], _p99 = take_offline(server, connection, [0])
            many = range(1, 1 + min(MANY_ADS, ads // 2))
            figures["many ads"], figures["p99"] = take_offline(server, connection, many)
        return figures


def measure_huge_hash(data: bytes, _: None) -> Figures:
    with LAPSE.start() as server, server.connect() as connection:
        pour(server, data)
        return sweep_and_undo(server, connection)


def measure_unlinking(data: bytes, shards: int) -> Figures:
    with ExitStack() as stack:
        nodes = stack.enter_context(cluster(LAPSE, shards)) if shards > 1 else [stack.enter_context(LAPSE.start())]
        with lapse_proxy(nodes[0].url, "") as proxy, proxy.connect() as connection:
            pour(proxy, data)
            arguments = ("sweep", "--apply", "--undo-file", str(nodes[0].folder / "sweep.undo"))
            seconds = lapse(nodes[0], *arguments, settings=rule("ad:<ad>:<date>", "keep"))
            require(connection.call("DBSIZE") == 0, "the sweep left keys")
        return {"seconds": seconds}


def unlinking(plan: Plan) -> Row:
    keys = plan.size(100_000)
    data = frames(("HSET", keys_of(ad)[1], "alice", VALUE, "bob", VALUE) for ad in range(keys))
    results = plan.medians((3, 1), partial(measure_unlinking, data))
    beside = Peer("one server", results[1]["seconds"])
    return Row(f"{keys:,} keys: sweep unlinks them all, in a cluster of three", results[3]["seconds"], "s", beside)


def run(plan: Plan) -> Iterator[Table]:
    rows = []
    for keys, audit_target in ((plan.size(20_000), None), (plan.size(300_000), 1 / 5)):
        ads = keys // (1 + DAYS)
        data = frames(("HSET", key, "alice", VALUE, "bob", VALUE) for ad in range(ads) for key in keys_of(ad))
        result = dict(plan.medians([None], partial(measure_many_keys, ads, data))[None])
        size, label = f"{keys:,} keys", "Time to audit the keyspace" if audit_target else ""
        memkeys, one_ad = Peer("redis-cli --memkeys", result.pop("memkeys")), Peer("one ad", result.pop("one ad"))
        many_ads = Row(f"{size}: {min(MANY_ADS, ads // 2):,} ads go offline", result.pop("many ads"), "s", one_ad)
        idle = Peer("idle", result.pop("idle p99"))
        wait = Row(f"{size}: another client's p99 wait meanwhile", result.pop("p99"), "ms", idle)
        rows.append(Row(f"{size}: audit", result.pop("audit"), "s", memkeys, audit_target, headline=label))
        rows += [*(Row(f"{size}: {name}", seconds, "s") for name, seconds in result.items()), many_ads, wait]

    fields = plan.size(500_000)
    huge = Shape(f"a hash of {fields:,} fields", fields, fields_per_hash=fields)
    figures = plan.medians([None], partial(measure_huge_hash, huge.plain_writes()))[None]
    yield Table(
        "Operator commands and offline jobs",
        f"Time from start to end, at the default pace. An ad has {1 + DAYS} hashes of two fields. "
        "`sweep --apply` includes its BGSAVE, and an offline job runs from XADD until the keys are gone.",
        [*rows, unlinking(plan), *(Row(f"{huge.title}: {name}", seconds, "s") for name, seconds in figures.items())],
    )
