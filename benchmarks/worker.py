"""Run one contender in its own process, answering one line of JSON with another."""

import importlib
import json
import sys
import traceback
from time import perf_counter
from typing import Any

from benchmarks.spec import Trial

trials: dict[str, Trial] = {}


def prepare(case: str, module: str, task: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Import, build and call once: the warm-up, and the cost of a first call."""
    start = perf_counter()
    contender = importlib.import_module(f"benchmarks.contenders.{module}")
    trials[case] = getattr(contender, task)(**arguments)
    trials[case].run()
    return {"seconds": perf_counter() - start}


def measure(case: str, repeat_for: float) -> dict[str, Any]:
    run = trials[case].run
    if repeat_for:
        run()  # other cases have pushed this one out of the caches
    calls, start = 0, perf_counter()
    while True:
        run()
        calls += 1
        if (elapsed := perf_counter() - start) >= repeat_for:
            return {"seconds": elapsed / calls / trials[case].steps}


def check(case: str) -> dict[str, Any]:
    value = trials[case].check()
    return {"check": None if value is None else float(value)}


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    actions = {action.__name__: action for action in (prepare, measure, check)}
    for line in sys.stdin:
        action, arguments = json.loads(line)
        try:
            reply = actions[action](**arguments)
        except Exception as error:
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
