"""the proxy's CPU per request beside twemproxy and HAProxy, and its memory"""

import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ..load import KEY_RANGE, VALUE, Traffic, frames, numbered, pour, require_ttls, timing
from ..plan import Figures, Plan, require
from ..report import Peer, Row, Table
from ..services import LAPSE, REDIS_7, Service, haproxy, lapse_proxy, rule, twemproxy

GET, HSET = "GET text:#", f"HSET ad:# u# {VALUE.decode()}"
ONE_RULE = rule("ad:*")
THOUSAND_RULES = "".join(rule(f"ad{number}:<id>:<date>") for number in range(999)) + ONE_RULE


@dataclass(frozen=True)
class Pair:
    name: str
    proxy: Service
    server: Service


@contextmanager
def pairs() -> Iterator[list[Pair]]:
    """Each proxy has a server of its own, with the same data."""
    with ExitStack() as stack:
        servers = [stack.enter_context(side.start()) for side in (LAPSE, LAPSE, REDIS_7, REDIS_7)]
        for server in servers:
            pour(server, frames(("SET", numbered("text:", number), VALUE * 4) for number in range(KEY_RANGE)))
            pour(server, frames(("HSET", "wide", f"u{number:011}", VALUE) for number in range(200)))
            pour(server, frames(("SET", f"large:{kib}", b"v" * (kib << 10)) for kib in (64, 1024)))
        starts = {
            "Lapse": lapse_proxy(servers[0].url, ONE_RULE),
            "1,000 rules": lapse_proxy(servers[1].url, THOUSAND_RULES),
            "twemproxy": twemproxy(servers[2]),
            "HAProxy": haproxy(servers[3]),
        }
        yield [Pair(name, stack.enter_context(starts[name]), each) for name, each in zip(starts, servers, strict=True)]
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
    # How three processes share the cores differs from round to round.
    many_rounds = replace(plan, rounds=plan.rounds * 3)
    alone = Traffic(GET, plan.size(10_000), clients=1, depth=1)
    pipelined_writes = Traffic(HSET, plan.size(400_000))
    workloads = {
        "GET, pipeline 32": (Traffic(GET, plan.size(800_000)), 1 / 6),
        "HSET, pipeline 32": (pipelined_writes, 0.4),
        "HSET, no pipeline": (Traffic(HSET, plan.size(60_000), depth=1), 0.85),
        "HGETALL of 200 fields": (Traffic("HGETALL wide", plan.size(15_000), clients=20, depth=1), 0.85),
        "GET of 64 KiB": (Traffic("GET large:64", plan.size(8000), clients=20, depth=1), 0.85),
        "GET of 1 MiB": (Traffic("GET large:1024", plan.size(1000), clients=20, depth=1), 0.85),
        "GET, one client": (alone, None),
    }
    cpu, other = [], []
    with pairs() as (lapse, many_rules, twem, tcp):
        for title, (traffic, bound) in workloads.items():
            sides = (lapse, twem, tcp, many_rules) if traffic == pipelined_writes else (lapse, twem, tcp)
            results = many_rounds.medians(sides, partial(measure, traffic))
            ours, theirs = results[lapse], results[twem]
            label = "" if traffic == alone else f"Proxy CPU: {title}"
            cpu.append(Row(title, ours["proxy"], "µs", Peer(twem.name, theirs["proxy"]), bound, headline=label))
            cpu.append(Row(title, ours["proxy"], "µs", Peer(tcp.name, results[tcp]["proxy"])))
            if traffic == alone:
                other.append(Row(f"{title}: requests", ours["rate"], "/s", Peer(twem.name, theirs["rate"]), at_least=1))
            if traffic == pipelined_writes:
                plain, one_rule = Peer("a plain HSET", theirs["server"]), Peer("one rule", ours["proxy"])
                label = "Server CPU per rewritten HSET"
                other.append(Row(f"{title}: server CPU", ours["server"], "µs", plain, 1.5, headline=label))
                other.append(Row(f"{title}: proxy CPU, 1,000 rules", results[many_rules]["proxy"], "µs", one_rule, 1.1))
    yield Table(
        "Proxy CPU per request",
        f"`redis-benchmark` with 50 clients (20 for large replies), in {many_rounds.rounds} rounds. "
        "Lapse rewrites every HSET, twemproxy only forwards it, and HAProxy relays TCP without reading it.",
        cpu,
    )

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
