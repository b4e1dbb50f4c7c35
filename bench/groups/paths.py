"""the proxy's other paths: MULTI, RESP3, TLS, a cluster, servers without the module"""

import ssl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ..load import frames, require_ttls, timing
from ..plan import Figures, Plan
from ..report import Peer, Row, Table
from ..resp import Connection, frame
from ..services import LAPSE, REDIS_7, REDIS_8, Server, Service, cluster, execute, free_port, lapse_proxy, rule

CLIENTS, DEPTH, WRITES_PER_TRANSACTION = 50, 32, 8
FIELD_RULE = rule("ad:*")


@dataclass(frozen=True)
class Route:
    title: str
    proxy: Service
    servers: tuple[Service, ...]
    protocol: int = 2
    in_transactions: bool = False
    tls: ssl.SSLContext | None = None
    field_ttls: bool = True


def self_signed(folder: Path) -> tuple[Path, Path]:
    certificate, key = folder / "cert.pem", folder / "key.pem"
    options = (
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=bench "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    )
    execute("openssl", *options.split(), "-out", certificate, "-keyout", key)
    return certificate, key


@contextmanager
def routes() -> Iterator[list[Route]]:
    """The first is the plain one."""
    with ExitStack() as stack:
        certificate, key = self_signed(Path(stack.enter_context(TemporaryDirectory())))
        trust, tls_port = ssl.create_default_context(cafile=certificate), free_port()
        tls_settings = (f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no")
        tls_server = stack.enter_context(LAPSE.start(f"tls-port {tls_port}", *tls_settings))
        listen_tls = f'{FIELD_RULE}[tls]\ncert = "{certificate}"\nkey = "{key}"\n'
        both_tls = f'{listen_tls}[upstream_tls]\nca = "{certificate}"\n'

        def through(title: str, settings: str, *servers: Service, url: str = "") -> Route:
            return Route(title, stack.enter_context(lapse_proxy(url or servers[0].url, settings)), servers)

        def fresh(side: Server = LAPSE) -> Service:
            return stack.enter_context(side.start())

        yield [
            through("plain", FIELD_RULE, fresh()),
            replace(through(f"MULTI of {WRITES_PER_TRANSACTION}", FIELD_RULE, fresh()), in_transactions=True),
            replace(through("RESP3", FIELD_RULE, fresh()), protocol=3),
            replace(through("TLS to clients", listen_tls, fresh()), tls=trust),
            replace(
                through("TLS on both sides", both_tls, tls_server, url=f"rediss://127.0.0.1:{tls_port}"), tls=trust
            ),
            through("a cluster of three", FIELD_RULE, *stack.enter_context(cluster(LAPSE, 3))),
            through("no module: `field_ttl` on Redis 8.8", FIELD_RULE, fresh(REDIS_8)),
            replace(through("no module: `key_ttl` on 7.0", rule("ad:*", "key_ttl"), fresh(REDIS_7)), field_ttls=False),
        ]


def burst(route: Route, client: int, value: bytes) -> tuple[bytes, int]:
    """What one client sends at a time, and the number of lines in the replies."""
    writes = [("HSET", f"ad:{client}:{number}", "user", value) for number in range(DEPTH)]
    if not route.in_transactions:
        return frames(writes), DEPTH
    groups = [writes[start : start + WRITES_PER_TRANSACTION] for start in range(0, DEPTH, WRITES_PER_TRANSACTION)]
    return b"".join(frame("MULTI") + frames(group) + frame("EXEC") for group in groups), 2 * (DEPTH + len(groups))


def measure(value: bytes, bursts: int, route: Route) -> Figures:
    with ExitStack() as stack:
        clients = {
            stack.enter_context(closing(Connection(route.proxy.port, route.tls))): burst(route, number, value)
            for number in range(CLIENTS)
        }
        for client in clients:
            client.call("HELLO", route.protocol)
        with timing(route.proxy) as proxy, timing(*route.servers) as servers:
            for _ in range(bursts):
                for client, (data, _) in clients.items():
                    client.socket.sendall(data)
                for client, (_, lines) in clients.items():
                    client.skip(lines)
    require_ttls(route.servers[0], "ad:*", route.field_ttls)
    writes = bursts * CLIENTS * DEPTH
    return {"proxy": proxy.cpu_us / writes, "server": servers.cpu_us / writes}


def run(plan: Plan) -> Iterator[Table]:
    with routes() as (plain, *others):
        for size, bursts in ((16, 100), (4096, 20)):
            results = plan.medians((plain, *others), partial(measure, b"v" * size, plan.size(bursts)))
            yield Table(
                f"Other paths through the proxy, with {size:,}-byte values",
                f"CPU per rewritten HSET, from {CLIENTS} clients at pipeline {DEPTH}. "
                "The plain path is RESP2 to one server with the module.",
                [
                    Row(f"{route.title}: {part}", results[route][part], "µs", Peer("plain", results[plain][part]))
                    for route in others
                    for part in ("proxy", "server")
                ],
            )
