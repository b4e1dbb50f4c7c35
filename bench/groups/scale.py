"""ten million fields beside one million: writes, expiry, save and load"""

import time
from collections.abc import Iterator
from functools import partial

from .. import expiry, shapes
from ..expiry import DueTogether
from ..load import pour, timing
from ..plan import Figures, Plan, require
from ..report import Peer, Row, Table
from ..services import LAPSE, Service

COPIES = 10
SETTINGS = ("enable-debug-command yes", "slowlog-log-slower-than 100", "slowlog-max-len 100000")


def write(server: Service, writes: DueTogether, copies: int, deadline: int) -> float:
    """Each copy goes to the same hashes, with another first letter in its names. Returns the CPU time."""
    data = writes.due_at(deadline)
    return sum(pour(server, data.replace(b"$12\r\nu", b"$12\r\n%c" % (65 + copy))).cpu_us for copy in range(copies))


def measure(writes: DueTogether, seconds_per_copy: list[float], copies: int) -> Figures:
    fields = writes.shape.fields * copies
    with LAPSE.start(*SETTINGS) as server, server.connect() as connection:
        # With the timer off, saving and loading need not beat the deadline.
        set_timer = partial(connection.call, "CONFIG", "SET", "lapse.active-expire")
        set_timer("no")
        expiry.add_lasting_fields(server, writes.shape)
        empty = connection.used_memory()
        deadline = expiry.deadline_in(seconds_per_copy[-1] * copies * 1.8)
        with timing() as writing:
            write_cpu = write(server, writes, copies, deadline)
        seconds_per_copy.append(writing.seconds / copies)
        require(shapes.unix_ms() < deadline, "writing outlasted the deadline: the machine is too busy")
        slowest = max(
            (entry[2] for entry in connection.call("SLOWLOG", "GET", -1) if entry[3][0] == b"HSETEX"), default=0
        )
        full = connection.used_memory()

        with timing(server) as saving:
            connection.call("SAVE")

        time.sleep(max(deadline - shapes.unix_ms(), 0) / 1000)
        set_timer("yes")
        reclaim = expiry.watch_reclaim(server, connection, empty, full)
        time.sleep(0.2 + reclaim["seconds"] / 2)
        expiry.require_only_lasting_fields(connection, writes.shape, lasting=True)

        set_timer("no")
        with timing(server) as loading:
            connection.call("DEBUG", "RELOAD", "NOSAVE")
        require(connection.info("lapse", "lapse_fields") == fields, "deadlines are missing after the load")

    costs = {"write": write_cpu, "expiry": reclaim["cpu"], "save": saving.cpu_us, "load": loading.cpu_us}
    return {name: cpu / fields for name, cpu in costs.items()} | {"slowest": slowest / 1000, "wait": reclaim["longest"]}


def run(plan: Plan) -> Iterator[Table]:
    writes = DueTogether.of(shapes.standard(plan))
    fields = writes.shape.fields
    with LAPSE.start() as server, timing() as trial:
        write(server, writes, 1, expiry.deadline_in(3600))
    small, large = plan.medians((1, COPIES), partial(measure, writes, [trial.seconds])).values()
    rows = [
        Row(f"{name}, CPU per field", large[name], "µs", Peer(f"{fields:,} fields", small[name]), 1.5)
        for name in ("write", "expiry", "save", "load")
    ]
    yield Table(
        f"{fields * COPIES:,} fields",
        "In the same 100 mixed hashes. The pauses include the server's own, and any from sharing the machine.",
        [
            *rows,
            Row("slowest write, by SLOWLOG", large["slowest"], "ms", at_most=10),
            Row("longest wait during expiry", large["wait"], "ms", at_most=10),
        ],
    )
