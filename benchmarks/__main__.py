"""Run benchmarks and print Markdown tables."""

import argparse
import sys
import time
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from benchmarks import harness, report
from benchmarks.workloads import WORKLOADS


def select(items: dict[str, Any], patterns: Collection[str]) -> dict[str, Any]:
    return {
        name: item for name, item in items.items() if any(fnmatchcase(name, p) for p in patterns)
    }


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--only", nargs="+", default=["*"], help="contenders; * is a wildcard")
    parser.add_argument("--case", nargs="+", default=["*"], help="cases; * is a wildcard")
    parser.add_argument(
        "--judge", metavar="CONTENDER", help="run only what this contender's floors need"
    )
    parser.add_argument("--rounds", type=int, help="timed rounds, in place of each workload's own")
    parser.add_argument("--list", action="store_true", help="show contenders and cases, and stop")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}: choose from {', '.join(WORKLOADS)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")

    chosen = {}
    for name in options.names or WORKLOADS:
        workload = WORKLOADS[name]
        contenders = select(workload.contenders, options.only)
        if options.judge:
            contenders = select(contenders, workload.needed_to_judge(options.judge))
        cases, rounds = select(workload.cases, options.case), options.rounds or workload.rounds
        if contenders and cases:
            chosen[name] = replace(workload, contenders=contenders, cases=cases, rounds=rounds)
    if not chosen:
        parser.error("nothing matches --only, --judge and --case: --list shows their names")
    if options.list:
        for name, workload in chosen.items():
            print(f"{name}\n  contenders: {', '.join(workload.contenders)}")
            if any(workload.cases):
                print(f"  cases: {', '.join(workload.cases)}")
        return 0

    print(harness.python("-m", "benchmarks.machine").communicate()[0], flush=True)
    failed = False
    for name, workload in chosen.items():
        began = time.perf_counter()
        results = harness.measure(workload)
        print(report.section(name, workload, results))
        print(f"Measured in {time.perf_counter() - began:.0f} s.\n", flush=True)
        failed |= any(result.error for row in results.values() for result in row.values())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
