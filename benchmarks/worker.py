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
    """Import the library, and build the data and the model. None of this is timed."""
    contender = importlib.import_module(f"benchmarks.contenders.{module}")
    trials[case] = getattr(contender, task)(**arguments)
    return {}


def warm_up(case: str) -> dict[str, Any]:
    start = perf_counter()
    trials[case].run()
    return {"first": perf_counter() - start}


def measure(case: str, repeat_for: float) -> dict[str, Any]:
    trial = trials[case]
    if repeat_for:
        trial.run()  # other cases have pushed this one out of the caches
    calls, start = 0, perf_counter()
    while True:
        trial.run()
        calls += 1
        if (elapsed := perf_counter() - start) >= repeat_for:
            return {"seconds": elapsed / calls / trial.steps} | trial.figures()


def check(case: str) -> dict[str, Any]:
    value = trials[case].check()
    return {"check": None if value is None else float(value)}


def main() -> None:
    replies, sys.stdout = sys.stdout, sys.stderr
    actions = {action.__name__: action for action in (prepare, warm_up, measure, check)}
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
