"""memory and lateness under 100,000 writes a second with 5 s TTLs"""

import bisect
import time
from collections.abc import Iterator
from functools import partial

from ..plan import Figures, Plan, percentile
from ..report import Peer, Row, Table
from ..services import LAPSE, Server
from ..shapes import hsetex, unix_ms

TTL_MS, SECONDS, BATCHES_PER_SECOND, HASHES = 5000, 13, 200, 100
BATCHES = SECONDS * BATCHES_PER_SECOND
DEADLINE, BATCH_NUMBER = 9_999_999_999_999, b"@@@@@@"


def measure(batch_size: int, side: Server) -> Figures:
    names = (b"u%b%05d" % (BATCH_NUMBER, number) for number in range(batch_size))
    template = b"".join(hsetex(b"ad:%d" % (number % HASHES), name, DEADLINE) for number, name in enumerate(names))
    deadlines, times, expired, memory = [], [], [], []
    with side.start() as server, server.connect() as connection:
        began = time.monotonic()
        for batch in range(BATCHES):
            time.sleep(max(began + batch / BATCHES_PER_SECOND - time.monotonic(), 0))
            deadlines.append(unix_ms() + TTL_MS)
            data = template.replace(BATCH_NUMBER, b"%06d" % batch).replace(b"%d" % DEADLINE, b"%d" % deadlines[-1])
            connection.socket.sendall(data)
            connection.skip(batch_size)
            expired.append(connection.info("lapse", "lapse_expired_fields"))
            times.append(unix_ms())
            memory.append(connection.used_memory() / 1e6)
        rate = BATCHES * batch_size / (time.monotonic() - began)

    def lateness(batch: int) -> int:
        """Fields go in deadline order, so a batch is gone once as many have expired as it and those before it hold."""
        sample = bisect.bisect_left(expired, (batch + 1) * batch_size)
        return times[min(sample, BATCHES - 1)] - deadlines[batch]

    due = [batch for batch, deadline in enumerate(deadlines) if deadline < times[-1] - 1000]
    window = 2 * BATCHES_PER_SECOND
    settled = (TTL_MS // 1000 + 1) * BATCHES_PER_SECOND
    return {
        "rate": rate,
        "lateness": percentile(map(lateness, due), 99),
        "early": max(memory[settled : settled + window]),
        "late": max(memory[-window:]),
    }


def run(plan: Plan) -> Iterator[Table]:
    rate = plan.size(100_000)
    result = plan.medians([LAPSE], partial(measure, rate // BATCHES_PER_SECOND))[LAPSE]
    yield Table(
        "Steady churn",
        f"{rate:,} new fields a second with 5 s TTLs, in {HASHES} hashes, for {SECONDS} s. "
        f"The count of expired fields is read every {1000 // BATCHES_PER_SECOND} ms, "
        "which adds up to that much lateness.",
        [
            Row("writes kept up", result["rate"], "a second", at_least=rate * 0.99),
            Row("99% of fields are gone within", result["lateness"], "ms", at_most=50),
            Row("peak memory in the last 2 s", result["late"], "MB", Peer("from 6 to 8 s", result["early"]), 1.05),
        ],
    )
