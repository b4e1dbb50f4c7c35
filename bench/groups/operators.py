"""audit beside redis-cli --memkeys, sweep, undo, doctor and offline jobs"""

from collections.abc import Iterator, Sequence
from functools import partial

from ..load import VALUE, frames, pour, timing
from ..plan import Figures, Plan, require
from ..report import Peer, Row, Table
from ..resp import Connection
from ..services import ARTIFACTS, LAPSE, Service, execute, lapse_proxy, rule, wait_for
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


def lapse(server: Service, *arguments: str) -> float:
    config = server.folder / "lapse.toml"
    config.write_text(f'upstream = "{server.url}"\n{SETTINGS}')
    return seconds_of(str(ARTIFACTS / "lapse"), *arguments, "--config", str(config))


def sweep_and_undo(server: Service, connection: Connection) -> Figures:
    undo_file = str(server.folder / "sweep.undo")
    figures = {"sweep, dry run": lapse(server, "sweep")}
    figures["sweep --apply"] = lapse(server, "sweep", "--apply", "--undo-file", undo_file)
    require(connection.info("lapse", "lapse_fields") > 0, "the sweep attached no TTL")
    figures["undo"] = lapse(server, "undo", undo_file)
    require(connection.info("lapse", "lapse_fields") == 0, "the undo left TTLs")
    return figures


def take_offline(server: Service, connection: Connection, ads: Sequence[int]) -> float:
    def is_gone(ad: int) -> bool:
        return not connection.call("EXISTS", *keys_of(ad))

    with timing() as spent:
        pour(server, frames(("XADD", "events", "*", "ad", ad) for ad in ads))
        for ad in ads:
            wait_for(f"ad {ad} is gone", partial(is_gone, ad))
    return spent.seconds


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
            figures["one ad"] = take_offline(server, connection, [0])
            figures["many ads"] = take_offline(server, connection, range(1, 1 + min(MANY_ADS, ads // 2)))
        return figures


def measure_huge_hash(data: bytes, _: None) -> Figures:
    with LAPSE.start() as server, server.connect() as connection:
        pour(server, data)
        return sweep_and_undo(server, connection)


def run(plan: Plan) -> Iterator[Table]:
    rows = []
    for keys, audit_target in ((plan.size(20_000), None), (plan.size(300_000), 1 / 5)):
        ads = keys // (1 + DAYS)
        data = frames(("HSET", key, "alice", VALUE, "bob", VALUE) for ad in range(ads) for key in keys_of(ad))
        result = dict(plan.medians([None], partial(measure_many_keys, ads, data))[None])
        size, label = f"{keys:,} keys", "Time to audit the keyspace" if audit_target else ""
        memkeys, one_ad = Peer("redis-cli --memkeys", result.pop("memkeys")), Peer("one ad", result.pop("one ad"))
        many_ads = Row(f"{size}: {min(MANY_ADS, ads // 2):,} ads go offline", result.pop("many ads"), "s", one_ad)
        rows.append(Row(f"{size}: audit", result.pop("audit"), "s", memkeys, audit_target, headline=label))
        rows += [*(Row(f"{size}: {name}", seconds, "s") for name, seconds in result.items()), many_ads]

    fields = plan.size(500_000)
    huge = Shape(f"a hash of {fields:,} fields", fields, fields_per_hash=fields)
    figures = plan.medians([None], partial(measure_huge_hash, huge.plain_writes()))[None]
    yield Table(
        "Operator commands and offline jobs",
        f"Time from start to end, at the default pace. An ad has {1 + DAYS} hashes of two fields. "
        "`sweep --apply` includes its BGSAVE, and an offline job runs from XADD until the keys are gone.",
        [*rows, *(Row(f"{huge.title}: {name}", seconds, "s") for name, seconds in figures.items())],
    )
