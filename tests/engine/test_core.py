"""The core is what runs, and whatever stands in for it gives the same."""

import ast
import graphlib
import itertools
import operator
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "tinygrad_ann"


@pytest.mark.parametrize(
    ("sign", "operation"),
    [
        (operator.add, tg.add),
        (operator.sub, tg.subtract),
        (operator.mul, tg.multiply),
        (operator.truediv, tg.divide),
        (operator.pow, tg.power),
        (operator.matmul, tg.matmul),
    ],
)
def test_the_fast_path_records_what_the_operation_does(sign, operation):
    values = [np.float64(1.5), np.float32(2), np.full((2, 2), 0.5), np.ones((2, 2), np.float32)]
    operands = [*map(leaf, values), *map(Tensor, values), Tensor([[1, 2], [3, 4]]), 2, 0.5, True]
    if sign is operator.matmul:
        operands = [x for x in operands if np.ndim(x)]
    for a, b in itertools.product(operands, repeat=2):
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            fast, plain = sign(a, b), operation(a, b)
            assert_array_equal(fast.numpy(), plain.numpy(), strict=True)
            assert (fast.op, list(fast.record.live)) == (plain.op, list(plain.record.live))
            for field in "inputs", "seen":
                pair = getattr(fast.record, field), getattr(plain.record, field)
                assert all(itertools.starmap(operator.is_, zip(*pair, strict=True)))


def lines_run(program):
    ran = set()

    def trace(frame, event, _):
        ran.add((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
    try:
        exec(program, {})
    finally:
        sys.settrace(None)
    return ran


def test_the_manual_quotes_code_that_its_example_runs():
    page = (ROOT / "docs" / "internals.md").read_text(encoding="utf-8")
    ran = lines_run(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    quotes = re.findall(r"```py\n# (\S+)\n(.*?)```", page, re.DOTALL)
    assert len(quotes) >= 4
    for file, quote in quotes:
        path = PACKAGE / file
        source = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        running = (line.strip() for number, line in source if (str(path), number) in ran)
        for line in map(str.strip, quote.splitlines()):
            assert line in ("...", "", "else:") or line in running, f"{file} does not run: {line}"


def test_no_modules_of_the_engine_import_each_other_in_a_ring():
    files = [path for folder in ("engine", "ops") for path in (PACKAGE / folder).glob("*.py")]
    names = {f"tinygrad_ann.{path.parent.name}.{path.stem}": path for path in files}
    imports = {name: set() for name in names}
    for name, path in names.items():
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ImportFrom):
                imports[name] |= {node.module, *(f"{node.module}.{x.name}" for x in node.names)}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("tinygrad_ann.engine.tensor") < order.index("tinygrad_ann.ops.arithmetic")


def test_importing_the_package_leaves_the_allocator_alone():
    program = """
import sys
symbols = []
sys.addaudithook(lambda event, args: event == "ctypes.dlsym" and symbols.append(args[1]))
import tinygrad_ann
assert "mallopt" not in symbols
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
