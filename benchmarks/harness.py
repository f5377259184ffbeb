"""Measure a workload: contenders take turns, each in its own process, over several rounds."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from benchmarks.spec import Contender, Result, Results, Script, Workload

SETTLE = 0.15  # seconds for the previous contender's threads to stop spinning
# These hold NumPy to an old kernel, and deny a checkout the bytecode that installed packages have.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def python(*arguments: str, environment: dict[str, str] | None = None) -> subprocess.Popen[str]:
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[1],
        env=inherited | (environment or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@contextmanager
def busy_core() -> Iterator[None]:
    with python("-c", "print(flush=True)\nwhile True: pass") as spinner:
        try:
            spinner.stdout.readline()
            yield
        finally:
            spinner.kill()


def run_script(script: Script, number: int) -> dict[str, Any]:
    start = time.perf_counter()
    with python("-c", script.source, str(number)) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if status:
        return {"error": f"exit status {os.waitstatus_to_exitcode(status)}"}
    return {"seconds": seconds, "memory": usage.ru_maxrss * RSS_UNIT} | json.loads(printed or "{}")


def ask(worker: subprocess.Popen[str], action: str, **arguments: Any) -> dict[str, Any]:
    if worker.poll() is None:
        print(json.dumps([action, arguments]), file=worker.stdin, flush=True)
        if reply := worker.stdout.readline():
            return json.loads(reply)
    return {"error": f"exit status {worker.wait()}"}


def record(result: Result, reply: dict[str, Any]) -> None:
    result.error = reply.get("error")
    result.check = reply.get("check", result.check)
    if "seconds" in reply and result.first is None:
        result.first = reply["seconds"]
    elif "seconds" in reply:
        result.seconds.append(reply["seconds"])
        if "memory" in reply:
            result.memory.append(reply["memory"])
        if "epochs" in reply:
            result.epochs.append(reply["epochs"])


def measure(workload: Workload, rounds: int) -> Results:
    """Run a warm-up and `rounds` rounds. A contender that fails a case sits out the rest of it."""
    results = {case: {name: Result() for name in workload.contenders} for case in workload.cases}

    def unfailed(name: str) -> list[tuple[str, Result]]:
        return [(case, row[name]) for case, row in results.items() if not row[name].error]

    def turn(name: str, case: str, number: int) -> dict[str, Any]:
        contender = workload.contenders[name]
        if isinstance(contender, Script):
            return run_script(contender, number)
        if number == 0:
            task = {"module": contender.module, "task": workload.task}
            arguments = workload.cases[case] | contender.options
            return ask(workers[name], "prepare", case=case, arguments=arguments, **task)
        with busy_core() if contender.busy_core else nullcontext():
            return ask(workers[name], "measure", case=case, repeat_for=workload.repeat_for)

    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(python("-m", "benchmarks.worker", environment=c.environment))
            for name, c in workload.contenders.items()
            if isinstance(c, Contender)
        }
        for number in range(rounds + 1):
            for name in workload.contenders:
                time.sleep(SETTLE)
                for case, result in unfailed(name):
                    record(result, turn(name, case, number))
        for name, worker in workers.items():
            for case, result in unfailed(name):
                record(result, ask(worker, "check", case=case))
    return results
