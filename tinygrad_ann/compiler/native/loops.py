"""Write a group of pointwise statements as one loop nest, in Python for Numba."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding

from tinygrad_ann.compiler.native.fusion import Group, accesses, repeats
from tinygrad_ann.compiler.native.symbols import Buffer, Statement, Symbol
from tinygrad_ann.compiler.native.tasks import WORTH_SHARING, Task, address, kernel_source, shares
from tinygrad_ann.compiler.native.tiles import HAS_MASKS
from tinygrad_ann.compiler.python import OPERATORS
from tinygrad_ann.engine.values import CACHE_LINE

Axis: TypeAlias = tuple[int, tuple[int, ...]]

TYPES = {
    "bool": "boolean",
    **{name: name for name in ("float32", "float64")},
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_OPERATORS = {**OPERATORS, "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
# How each function is written, for those that compile to vector instructions.
_FORMS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _OPERATORS.items()},
    **{name: f"{name}({{0}}, {{1}})" for name in ("maximum", "minimum")},
    "copy": "{0}",
    "positive": "{0}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "absolute": "abs({0})",
    "sqrt": "np.sqrt({0})",
    "floor": "np.floor({0})",
    "isnan": "{0} != {0}",
    "isinf": "abs({0}) == np.inf",
    "isfinite": "abs({0}) < np.inf",
    "sign": "np.sign({0})",
    "invert": "~{0}",
    "logical_and": "boolean({0}) & boolean({1})",
    "logical_or": "boolean({0}) | boolean({1})",
    "logical_not": "not {0}",
    "where": "select({0}, {1}, {2})",
    "expect": "{0} != {1}",
}
_POWERS = {
    **{float(n): " * ".join(["{0}"] * n) for n in (1, 2, 3, 4)},
    0.5: "np.sqrt({0})",
    -0.5: "float32(1) / np.sqrt({0})",
    -1.0: "float32(1) / {0}",
    -2.0: "float32(1) / ({0} * {0})",
}
_VECTOR_MATHS = ("exp", "tanh", "log", "log1p")  # for float32
# These go one element at a time, so on a large array NumPy's own loops are faster.
_SCALAR_MATHS = (
    *("exp", "expm1", "log", "log1p", "log2", "log10", "power", "sin", "cos", "tan", "arctan"),
    *("sinh", "cosh", "tanh"),
)
LONGEST_SCALAR_LOOP = 4096
# The reductions that vectorise. LLVM has had a maximum that keeps NaN since its version 17.
_ANY_ORDER = ("add", "maximum") if binding.llvm_version_info >= (17,) else ("add",)


def _form(statement: Statement) -> str | None:
    function, dtype = statement.function, statement.dtypes[0]
    if function in _FORMS:
        return _FORMS[function]
    exponent = statement.args[-1] if function == "power" and dtype.kind == "f" else None
    if isinstance(exponent, np.floating) and exponent in _POWERS:
        return _POWERS[float(exponent)]
    if function in _VECTOR_MATHS and dtype == np.float32:
        return f"{function}({{0}})"
    if (
        function in _SCALAR_MATHS
        and dtype.kind == "f"
        and statement.out.size <= LONGEST_SCALAR_LOOP
    ):
        return f"np.{function}({', '.join(f'{{{i}}}' for i in range(len(statement.args)))})"
    return None


def accepts(statement: Statement) -> bool:
    """Whether a loop can compute this pointwise statement."""
    dtypes = (*statement.dtypes, *(symbol.dtype for symbol, _ in accesses(statement)))
    return all(dtype.name in TYPES for dtype in dtypes) and _form(statement) is not None


def _stored_as(symbol: Symbol) -> str:
    return "uint8" if symbol.dtype == bool else symbol.dtype.name


def _literal(value: Any) -> str:
    number = value.item()
    text = repr(number) if math.isfinite(number) else repr(number).replace("inf", "np.inf")
    return f"{TYPES[value.dtype.name]}({'np.nan' if number != number else text})"


def _axes(shape: Sequence[int], views: Sequence[Symbol]) -> list[Axis]:
    """The loops, outermost first, as (length, each view's step). Neighbours merge if they can."""
    axes = [(n, steps) for n, *steps in zip(shape, *(view.steps for view in views)) if n > 1]
    full = [i for i in range(len(views)) if all(steps[i] for _, steps in axes)]
    axes.sort(key=lambda axis: -sum(abs(axis[1][i]) for i in full or range(len(views))))
    merged: list[Axis] = []
    for length, steps in axes:
        if merged and merged[-1][1] == tuple(length * step for step in steps):
            length *= merged.pop()[0]
        merged.append((length, tuple(steps)))
    return merged or [(1, (0,) * len(views))]


def loop_task(group: Group, used_elsewhere: Container[Buffer]) -> Task:
    """The kernel for a group. Only what another group or the caller needs is stored."""
    statements = group.statements
    loaded: dict[Any, Symbol] = {}
    stored: dict[Any, Symbol] = {}
    written = set()
    for statement in statements:
        for symbol, writes in accesses(statement):
            if not writes and symbol.place not in written:
                loaded[symbol.place] = symbol
            elif writes:
                written.add(symbol.place)
                if symbol.buffer in used_elsewhere:
                    stored[symbol.place] = symbol
    views = loaded | stored
    names = {place: f"a{i}" for i, place in enumerate(views)}
    axes = _axes(statements[0].out.shape, list(views.values()))

    # One loop has its length in the table: the outermost that threads can share, if there is one.
    targets = [i for i, place in enumerate(views) if place in stored]
    free = [k for k, (_, steps) in enumerate(axes) if all(steps[i] for i in targets)]
    arrays = sum(any(view.steps) for view in views.values())
    work = group.size * (len(statements) / 3 + 4 * arrays) / 16 if free else 0
    split = free[0] if work >= WORTH_SHARING else 0
    length, steps = axes[split]
    tables: list[Any] = [
        [count, *(address(view, start * step) for view, step in zip(views.values(), steps))]
        for start, count in shares(length, work, unit=16 if split == len(axes) - 1 else 1)
    ]

    # Each view is read and written in the outermost loop that determines its element.
    before: list[list[str]] = [[] for _ in range(len(axes) + 1)]
    after: list[list[str]] = [[] for _ in range(len(axes) + 1)]
    for i, (place, name) in enumerate(names.items()):
        terms = {k: steps[i] for k, (_, steps) in enumerate(axes) if steps[i]}
        index = " + ".join(f"{step} * i{k}".removeprefix("1 * ") for k, step in terms.items())
        depth = max(terms, default=-1) + 1
        if place in loaded:
            before[depth].append(
                f"{name}_ = {name}[{index or 0}]{' != 0' * (views[place].dtype == bool)}"
            )
        if place in stored:
            after[depth].append(f"{name}[{index or 0}] = {name}_")
    before[0].append("failed = False")
    before[-1] += _body(statements, {place: f"{name}_" for place, name in names.items()})
    after[-1] += _hint(axes, split, targets)

    lines = list(before[0])
    for k, (length, _) in enumerate(axes):
        lines.append("    " * k + f"for i{k} in range({'n' if k == split else length}):")
        lines += ["    " * (k + 1) + line for line in before[k + 1]]
    for depth in reversed(range(len(axes) + 1)):
        lines += ["    " * depth + line for line in after[depth]]
    pointers = {names[place]: _stored_as(view) for place, view in views.items()}
    return Task(kernel_source(["n"], pointers, [*lines, "return failed"]), tables)


def _hint(axes: Sequence[Axis], split: int, targets: list[int]) -> list[str]:
    """Ask for vectors in the innermost loop, if it runs along memory."""
    length, steps = axes[-1]
    if any(step not in (0, 1) for step in steps) or (length < 5 and split != len(axes) - 1):
        return []
    sums = any(not steps[i] for i in targets)  # several totals hide the time that an addition takes
    return [f"vectorise({4 if sums and length >= 256 else 1}, {HAS_MASKS})"]


def _body(statements: Sequence[Statement], variables: dict[Any, str]) -> list[str]:
    lines = []
    for statement in statements:
        operands = []
        for x, dtype in zip(statement.args, statement.dtypes):
            if not isinstance(x, Symbol):
                operands.append(_literal(x))
            elif x.dtype == dtype:
                operands.append(variables[x.place])
            else:
                operands.append(f"{TYPES[dtype.name]}({variables[x.place]})")
        out, form = statement.out, _form(statement)
        assert form is not None
        if statement.function in _ANY_ORDER and out.dtype.kind == "f" and repeats(out):
            form = statement.function + "_in_any_order({0}, {1})"
        value = form.format(*operands)
        if statement.function == "expect":
            lines.append(f"failed |= {value}")
            continue
        if out.dtype.kind != "f" or out.dtype != statement.dtypes[-1]:
            value = f"{TYPES[out.dtype.name]}({value})"  # Numba would widen what NumPy does not
        lines.append(f"{variables.setdefault(out.place, f't{len(variables)}')} = {value}")
    return lines


def rows_task(statement: Statement) -> Task:
    """The kernel for `out = source[numbers]`, or for `out[numbers] += source`."""
    out, (source, numbers, *_) = statement.out, statement.args
    taking = statement.function == "take_rows"
    rows, width = source.shape if taking else out.shape
    copy = "out[{0} * i + j] = source[{0} * row + j]"
    add = "out[{0} * row + j] += source[{0} * i + j]"
    wide = width >= 256  # then threads share the columns, as the product that follows will
    fetch = [  # rows picked at random would otherwise arrive from memory one by one
        f"    for j in range(0, columns * (i + 4 < n), {CACHE_LINE // out.dtype.itemsize}):",
        f"        prefetch(shifted(source, {width} * numbers[i + 4] + j))",
    ]
    body = [
        "for i in range(n):",
        *(fetch if taking and wide else []),
        "    row = numbers[i] + rows * (numbers[i] < 0)",
        "    if row < 0 or row >= rows:",
        "        return True",
        f"    for j in range({'columns' if wide else width}):",
        "        " + (copy if taking else add).format(width),
        "return False",
    ]
    dtype = _stored_as(out)
    pointers = {"out": dtype, "source": dtype, "numbers": "int64"}
    tables = [
        [numbers.size, rows, count, address(out, start), address(source, start), address(numbers)]
        for start, count in shares(width, numbers.size * width * wide, unit=8)
    ]
    return Task(kernel_source(["n", "rows", "columns"], pointers, body), tables)
