"""Measure a workload: contenders take turns, each in its own process, over several rounds."""

import io
import json
import os
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.spec import Contender, Result, Results, Workload

ROOT = Path(__file__).parents[1]
SETTLE = 0.15  # seconds for the previous contender's threads to stop spinning
# These hold NumPy to an old kernel, and deny a checkout the bytecode that installed packages have.
UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def python(*arguments: str, environment: dict[str, str] | None = None) -> subprocess.Popen[str]:
    inherited = {name: value for name, value in os.environ.items() if name not in UNSET}
    # Without a safe path, the working directory would hide the source of an earlier commit.
    paths = {"PYTHONPATH": str(ROOT), "PYTHONSAFEPATH": "1"}
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=inherited | paths | (environment or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


@cache
def source_at(commit: str) -> TemporaryDirectory[str]:
    """The library as it was at `commit`, in a folder that lasts as long as this process."""
    command = ["git", "archive", "--format=zip", "-0", commit, "tinygrad_ann", "viz"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    folder = TemporaryDirectory()
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder.name)
    return folder


def environment_of(contender: Contender) -> dict[str, str]:
    if contender.commit is None:
        return contender.environment
    path = os.pathsep.join([source_at(contender.commit).name, str(ROOT)])
    return contender.environment | {"PYTHONPATH": path}


def start(contender: Contender) -> subprocess.Popen[str]:
    return python("-m", "benchmarks.worker", environment=environment_of(contender))


@contextmanager
def busy_core() -> Iterator[None]:
    with python("-c", "print(flush=True)\nwhile True: pass") as spinner:
        try:
            spinner.stdout.readline()
            yield
        finally:
            spinner.kill()


def ask(worker: subprocess.Popen[str], result: Result, action: str, **arguments: Any) -> None:
    """Add the worker's reply to `result`. Once a case has failed, nothing more is asked of it."""
    if result.error:
        return
    with suppress(BrokenPipeError):  # a worker that has died gives no reply, which is reported
        os.write(worker.stdin.fileno(), f"{json.dumps([action, arguments])}\n".encode())
    line = worker.stdout.readline()
    reply = json.loads(line) if line else {"error": f"exit status {worker.wait()}"}
    for name, value in reply.items():
        if isinstance(getattr(result, name), list):
            getattr(result, name).append(value)
        else:
            setattr(result, name, value)


def measure(workload: Workload) -> Results:
    results = {case: {name: Result() for name in workload.contenders} for case in workload.cases}

    def prepare(worker: subprocess.Popen[str], name: str, case: str, **more: Any) -> None:
        contender = workload.contenders[name]
        arguments = workload.cases[case] | contender.options | more
        task = {"module": contender.module, "task": workload.task, "arguments": arguments}
        ask(worker, results[case][name], "prepare", case=case, **task)

    def time_once(worker: subprocess.Popen[str], name: str, case: str) -> None:
        with busy_core() if workload.contenders[name].busy_core else nullcontext():
            ask(worker, results[case][name], "measure", case=case, repeat_for=workload.repeat_for)

    def check_all(workers: dict[str, subprocess.Popen[str]]) -> None:
        for name, worker in workers.items():
            for case, row in results.items():
                ask(worker, row[name], "check", case=case)

    def in_lasting_processes(workers: dict[str, subprocess.Popen[str]]) -> None:
        for name, worker in workers.items():
            for case, row in results.items():
                prepare(worker, name, case)
                ask(worker, row[name], "warm_up", case=case)
        if workload.check_after_warm_up:
            check_all(workers)
        for _ in range(workload.rounds):
            for name, worker in workers.items():
                time.sleep(SETTLE)
                for case in results:
                    time_once(worker, name, case)
        if not workload.check_after_warm_up:
            check_all(workers)

    def in_new_process(name: str, case: str, number: int) -> None:
        result, whole = results[case][name], workload.timed == "process"
        began = time.perf_counter()
        with start(workload.contenders[name]) as worker:
            # Luck decides how many epochs a whole process needs, so each round has its own seed.
            prepare(worker, name, case, **({"seed": number} if whole else {}))
            time_once(worker, name, case)
            ask(worker, result, "check", case=case)
        if whole and not result.error:
            result.seconds[-1] = time.perf_counter() - began

    if workload.timed == "steady":
        with ExitStack() as stack:
            contenders = workload.contenders.items()
            in_lasting_processes({name: stack.enter_context(start(c)) for name, c in contenders})
    else:
        for number in range(workload.rounds):
            for case in results:
                for name in workload.contenders:
                    in_new_process(name, case, number)
    return results
