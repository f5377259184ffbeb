"""Run Graphviz: the one inside pygraphviz, or else the `dot` on the PATH.

It runs in a process of its own, because it ignores Ctrl-C, and reports a label that it has dropped
only on stderr. Everything passes through files, so whatever else that process prints, as it does
under a debugger, can be taken neither for a picture nor for a complaint.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

TIME_LIMIT = 30  # seconds, for each drawing

_CANNOT_LOAD = 3
_WORKER = f"""
import io, json, os, sys
log, path, engine, format, *files = sys.argv[1:]
sys.path[:] = json.loads(path)
log = open(log, "w", encoding="utf-8")
try:
    from pygraphviz import AGraph
except ImportError as error:
    print(error, file=log, flush=True)
    sys.exit({_CANNOT_LOAD})
sys.stderr, ordinary = io.StringIO(), os.dup(2)  # from here, only Graphviz writes to the log
os.dup2(log.fileno(), 2)
try:
    for file in files:
        with open(file, encoding="utf-8") as source, open(file + "." + format, "wb") as result:
            result.write(AGraph(string=source.read()).draw(prog=engine, format=format))
except Exception as error:
    print(error, file=log, flush=True)
    sys.exit(1)
os.dup2(ordinary, 2)
"""


def run_graphviz(sources: Sequence[str], engine: str, format: str) -> list[bytes]:
    """What the layout program `engine` makes of each DOT source, in this `format`."""
    with TemporaryDirectory() as folder:
        log, names = Path(folder, "log"), [str(Path(folder, str(i))) for i in range(len(sources))]
        log.touch()
        for name, source in zip(names, sources):
            Path(name).write_text(source, encoding="utf-8")
        path = json.dumps([str(Path(entry).absolute()) for entry in sys.path])
        worker = [sys.executable, "-P", "-c", _WORKER, str(log), path, engine, format, *names]
        status = _run(worker, len(names)).returncode
        complaints = _complaints(log.read_bytes())
        if status == _CANNOT_LOAD:
            result = _run(
                [_dot(complaints), f"-K{engine}", f"-T{format}", "-O", *names], len(names)
            )
            status, complaints = result.returncode, _complaints(result.stderr)
        if status or complaints:
            cause = complaints or f"it stopped with status {status}"
            raise RuntimeError(f"Graphviz could not draw this picture: {cause}")
        return [Path(f"{name}.{format}").read_bytes() for name in names]


def _dot(failure: str) -> str:
    if dot := shutil.which("dot"):
        return dot
    raise RuntimeError(
        f"Drawing needs Graphviz, and pygraphviz did not load ({failure}). Install Graphviz so "
        "that `dot` is on the PATH: `apt install graphviz`, `brew install graphviz` or "
        "`winget install graphviz`."
    )


def _run(command: list[str], drawings: int) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"SOURCE_DATE_EPOCH": "0"}
    try:
        limit = TIME_LIMIT * drawings
        return subprocess.run(command, capture_output=True, timeout=limit, env=environment)
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"Graphviz did not finish within {TIME_LIMIT} seconds. Draw a smaller part of the "
            "graph, or lower max_boxes."
        ) from None


def _complaints(log: bytes) -> str:
    """What Graphviz wrote, apart from remarks on the machine's font configuration."""
    lines = log.decode(errors="replace").splitlines()
    return "\n".join(line for line in lines if line.strip() and not line.startswith("Fontconfig"))
