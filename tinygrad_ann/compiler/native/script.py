"""Note down a computation as statements on views: pointwise ones, reductions and products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tinygrad_ann.compiler.native.kernels.maths import OF_ANYTHING, OF_FLOATS, POWERS, neutral
from tinygrad_ann.compiler.native.kernels.values import BOOL, FLOAT32, FLOAT64, TYPES, DType
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.views import View, new_view
from tinygrad_ann.engine.values import Shape

LONGEST_FLOAT32_SUM = 4096  # a longer one gathers in float64, or it would lose its small terms
_REDUCTIONS = ("add", "multiply", "maximum", "minimum", "logical_and", "logical_or")


class Unsupported(Exception):
    """There is no statement for this, so NumPy will have to do it."""


@dataclass(eq=False, slots=True)
class Statement:
    """`out = function(*args)`. The arguments are views or NumPy scalars.

    In a "pointwise" statement all have the shape of `out`. So they do in a "reduce", whose `out`
    repeats along the axes that are reduced. "numpy" calls a Python function.
    """

    kind: Literal["pointwise", "reduce", "product", "rows", "numpy"]
    function: Any
    out: View
    args: tuple[Any, ...]
    dtypes: tuple[DType, ...] = ()  # to which the arguments are converted first

    @property
    def reads(self) -> list[View]:
        """The arguments that lie in memory."""
        return [x for x in self.args if type(x) is View]


class Script:
    """The statements so far, in phases. No loop takes statements from two phases."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.statements: list[Statement] = []
        self.phases = [self.statements]
        self.factors: dict[View, View] = {}  # the inputs that products have met, as best read

    def begin_phase(self) -> None:
        """Start a new phase."""
        self.statements = []
        self.phases.append(self.statements)

    def constant(self, value: Any) -> View:
        """A view that holds `value` for good. What a broadcast repeats is held once."""
        array = np.asarray(value)
        if not array.size:
            return new_view(array.shape, array.dtype, permanent=True)
        once = np.array(
            array[tuple(slice(None if step else 1) for step in array.strides)], order="C"
        )
        view = new_view(once.shape, once.dtype, permanent=True, contents=once)
        return view.broadcast_to(array.shape)

    def compute(
        self, function: str, args: Sequence[Any], dtypes: Sequence[DType], out: View | DType
    ) -> View:
        """`function(*args)`, into `out`, or into a new view if that is only a dtype."""
        operands: list[Any] = [
            x if type(x) is View else self.constant(x) if np.ndim(x) else _scalar(x, dtype)
            for x, dtype in zip(args, dtypes, strict=True)
        ]
        views = [x for x in operands if type(x) is View]
        if not isinstance(out, View):
            shapes = {x.shape for x in views}
            shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
            out = new_view(shape, out, _order_of(views, shape))
        operands = [x.broadcast_to(out.shape) if type(x) is View else x for x in operands]
        if any(type(x) is View and x != out and x.overlaps(out) for x in operands):
            raise Unsupported("an operand overlaps the result")
        if function == "power" and type(operands[1]) is not View:
            fixed = f"x**{float(args[1])!r}".removesuffix(".0")
            if fixed in POWERS:
                function, operands, dtypes = fixed, operands[:1], dtypes[:1]
        if function not in OF_ANYTHING and not (function in OF_FLOATS and dtypes[0].kind == "f"):
            raise Unsupported(f"no kernel computes {function} of {dtypes[0]}")
        if function != "where" and len(set(dtypes)) > 1:
            raise Unsupported(f"no kernel computes {function} of {dtypes[0]} and {dtypes[1]}")
        self._add(Statement("pointwise", function, out, tuple(operands), tuple(dtypes)))
        return out

    def assign(self, out: View, value: Any) -> View:
        """`out[...] = value`."""
        if type(value) is View and value == out:
            return out
        return self.compute("copy", [value], [out.dtype], out)

    def copy(self, x: View, dtype: Any = None, order: Sequence[int] | None = None) -> View:
        """`x` in a storage of its own."""
        return self.assign(new_view(x.shape, dtype or x.dtype, order), x)

    def stop_if(self, condition: View) -> None:
        """End the run, which has changed nothing yet, if `condition` holds anywhere."""
        nothing = new_view(condition.shape, BOOL)
        self._add(Statement("pointwise", "stop_if", nothing, (condition,), (BOOL,)))

    def reduce(self, function: str, x: View, axes: Shape, dtype: DType) -> View:
        """`ufunc.reduce`, which keeps the `axes`."""
        if function not in _REDUCTIONS:
            raise Unsupported(f"no kernel reduces by {function}")
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
        if shape == x.shape:
            return self.copy(x, dtype, x.order)
        if not x.size:
            return self.assign(new_view(shape, dtype), neutral(function, dtype))
        is_long = function == "add" and x.size > LONGEST_FLOAT32_SUM * math.prod(shape)
        total = new_view(shape, FLOAT64 if is_long and dtype == FLOAT32 else dtype, x.order)
        self._add(Statement("reduce", function, total.broadcast_to(x.shape), (x,), (total.dtype,)))
        return total if total.dtype == dtype else self.copy(total, dtype, total.order)

    def _add(self, statement: Statement) -> None:
        for dtype in (*statement.dtypes, statement.out.dtype, *(x.dtype for x in statement.reads)):
            if dtype not in TYPES:
                raise Unsupported(f"kernels have no {dtype}")
        if statement.out.size:
            self.statements.append(statement)


def _scalar(number: Any, dtype: DType) -> Any:
    if (
        dtype.kind in "iu"
        and type(number) is int
        and not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    ):
        raise Unsupported(f"{number} is beyond {dtype}")
    return dtype.type(number)


def _order_of(operands: Sequence[View], shape: Shape) -> list[int] | None:
    """As in NumPy, a result lies in memory as its largest operand does."""
    if len(shape) < 2 or not operands:
        return None
    full = [x.broadcast_to(shape) for x in operands]
    return min(full, key=lambda x: x.steps.count(0)).order
