"""the proxy's CPU per request beside twemproxy and HAProxy, and its memory"""

import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from ..load import KEY_RANGE, VALUE, Traffic, frames, numbered, pour, require_ttls, timing
from ..paired import Paired
from ..plan import Figures, Plan, require
from ..report import Row, Table
from ..services import LAPSE, REDIS_7, Service, haproxy, lapse_proxy, rule, twemproxy

GET, HSET = "GET text:#", f"HSET ad:# u# {VALUE.decode()}"
ONE_RULE = rule("ad:*")
THOUSAND_RULES = "".join(rule(f"ad{number}:<id>:<date>") for number in range(999)) + ONE_RULE
OURS, MANY_RULES, TWEMPROXY, HAPROXY = "Lapse", "1,000 rules", "twemproxy", "HAProxy"
WRITES, ALONE = "HSET, pipeline 32", "GET, one client"
ROUNDS_PER_START = 4


@dataclass(frozen=True)
class Pair:
    proxy: Service
    server: Service


@contextmanager
def pairs() -> Iterator[dict[str, Pair]]:
    """Each proxy has a server of its own, with the same data."""
    with ExitStack() as stack:
        servers = [stack.enter_context(side.start()) for side in (LAPSE, LAPSE, REDIS_7, REDIS_7)]
        for server in servers:
            pour(server, frames(("SET", numbered("text:", number), VALUE * 4) for number in range(KEY_RANGE)))
            pour(server, frames(("HSET", "wide", f"u{number:011}", VALUE) for number in range(200)))
            pour(server, frames(("SET", f"large:{kib}", b"v" * (kib << 10)) for kib in (64, 1024)))
        starts = {
            OURS: lapse_proxy(servers[0].url, ONE_RULE),
            MANY_RULES: lapse_proxy(servers[1].url, THOUSAND_RULES),
            TWEMPROXY: twemproxy(servers[2]),
            HAPROXY: haproxy(servers[3]),
        }
        yield {name: Pair(stack.enter_context(starts[name]), each) for name, each in zip(starts, servers, strict=True)}
        for server in servers[:2]:
            require_ttls(server, "ad:*")


def measure(traffic: Traffic, pair: Pair) -> Figures:
    with timing(pair.proxy) as proxy, timing(pair.server) as server:
        traffic.send_to(pair.proxy)
    requests = traffic.requests
    return {"proxy": proxy.cpu_us / requests, "server": server.cpu_us / requests, "rate": requests / proxy.seconds}


def idle_clients(count: int, _: None) -> Figures:
    with LAPSE.start() as server, lapse_proxy(server.url, ONE_RULE) as proxy, ExitStack() as clients:
        for number in range(count):
            clients.enter_context(proxy.connect()).call("HSET", "ad:1", number, VALUE)
        return {"resident": proxy.resident_bytes() / 1e6}


def run(plan: Plan) -> Iterator[Table]:
    workloads = {
        "GET, pipeline 32": (Traffic(GET, plan.size(400_000)), 1 / 6),
        WRITES: (Traffic(HSET, plan.size(200_000)), 0.4),
        "HSET, no pipeline": (Traffic(HSET, plan.size(30_000), depth=1), 0.85),
        "HGETALL of 200 fields": (Traffic("HGETALL wide", plan.size(6000), clients=20, depth=1), 0.85),
        "GET of 64 KiB": (Traffic("GET large:64", plan.size(4000), clients=20, depth=1), 0.85),
        "GET of 1 MiB": (Traffic("GET large:1024", plan.size(400), clients=20, depth=1), 0.85),
        ALONE: (Traffic(GET, plan.size(3000), clients=1, depth=1), None),
    }
    starts, results = plan.rounds * 3, {title: Paired() for title in workloads}
    for _ in range(starts):
        with pairs() as started:
            for title, (traffic, _bound) in workloads.items():
                sides = {name: pair for name, pair in started.items() if name != MANY_RULES or title == WRITES}
                results[title].take(ROUNDS_PER_START, sides, partial(measure, traffic))

    cpu = []
    for title, (_, bound) in workloads.items():
        label = f"Proxy CPU: {title}" if bound else ""
        ours = results[title].median(OURS, "proxy")
        cpu.append(Row(title, ours, "µs", results[title].peer(TWEMPROXY, OURS, "proxy"), bound, headline=label))
        cpu.append(Row(title, ours, "µs", results[title].peer(HAPROXY, OURS, "proxy")))
    yield Table(
        "Proxy CPU per request",
        f"`redis-benchmark` with 50 clients (20 for large replies), in {starts * ROUNDS_PER_START} paired rounds on "
        f"{starts} starts. Lapse rewrites every HSET, twemproxy only forwards it, and HAProxy relays TCP without "
        "reading it.",
        cpu,
    )

    writes, alone = results[WRITES], results[ALONE]
    plain = writes.peer(TWEMPROXY, OURS, "server")._replace(name="a plain HSET")
    one_rule = writes.peer(OURS, MANY_RULES, "proxy")._replace(name="one rule")
    label = "Server CPU per rewritten HSET"
    other = [
        Row(f"{WRITES}: server CPU", writes.median(OURS, "server"), "µs", plain, 1.5, headline=label),
        Row(f"{WRITES}: proxy CPU, {MANY_RULES}", writes.median(MANY_RULES, "proxy"), "µs", one_rule, 1.1),
        Row(f"{ALONE}: requests", alone.median(OURS, "rate"), "/s", alone.peer(TWEMPROXY, OURS, "rate"), at_least=1),
    ]
    count, (_, allowed) = plan.size(10_000), resource.getrlimit(resource.RLIMIT_NOFILE)
    require(allowed > count + 100, f"{count:,} clients need a higher `ulimit -Hn` than {allowed}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, allowed))
    resident = plan.medians([None], partial(idle_clients, count))[None]["resident"]
    other.append(Row(f"{count:,} idle clients: resident memory", resident, "MB", at_most=50))
    yield Table(
        "The proxy's other costs",
        "From the same runs. Of the 1,000 rules, the last one matches. Each idle client has made one write.",
        other,
    )
