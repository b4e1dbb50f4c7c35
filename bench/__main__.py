"""The command line."""

import argparse
import os
import platform
import signal
import sys
import time
from pathlib import Path

from . import chart
from .groups import churn, commands, cost, operators, overhead, paths, reclaim, relay, scale, shards
from .plan import BrokenRun, Plan
from .report import Row

GROUPS = {
    group.__name__.rpartition(".")[2]: group
    for group in (reclaim, churn, cost, overhead, scale, relay, commands, paths, shards, operators)
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measures Lapse beside its peers, and prints Markdown tables.",
        epilog="groups:\n" + "\n".join(f"  {name:11}{group.__doc__}" for name, group in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="default: all of them")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="each figure is a median of N (default: 3)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the data: a smoke test, not a measurement")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the headline ratios, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group is called {', '.join(sorted(unknown))}; there are {', '.join(GROUPS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.chart and not arguments.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {arguments.chart.parent}")
    return arguments


def describe_machine() -> str:
    models = (line.partition(":")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    processor = next(models, platform.machine()).strip()
    return f"{os.cpu_count()} cores of {processor}, Linux {platform.release()}, load average {os.getloadavg()[0]:.1f}"


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    plan = Plan(arguments.rounds, arguments.quick)
    sizes = ", at a tenth of the usual sizes" if plan.quick else ""
    print(f"Medians of {plan.rounds} interleaved rounds{sizes}, on {describe_machine()}.\n", flush=True)

    rows: list[Row] = []
    broken = False
    for name in arguments.groups or GROUPS:
        began = time.monotonic()
        try:
            for table in GROUPS[name].run(plan):
                print(table.markdown(), flush=True)
                rows += table.rows
        except (BrokenRun, OSError) as cause:
            print(f"error: {name}: {cause}", file=sys.stderr)
            broken = True
        print(f"== {name}: {time.monotonic() - began:.0f} s", file=sys.stderr)

    verdicts = [row.met for row in rows if row.met is not None]
    print(f"{sum(verdicts)} of {len(verdicts)} targets are met.")
    if arguments.chart:
        arguments.chart.write_text(chart.draw([row for row in rows if row.headline]), encoding="utf-8")
    return int(broken)


if __name__ == "__main__":
    sys.exit(main())
