"""Hand a step back if a gradient is NaN: it may be a 0 × ∞ that the eager engine can decide."""

from __future__ import annotations

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import primitive, primitive_of
from tinygrad_ann.engine.values import Value, has_nan
from tinygrad_ann.ops.reductions import _sum
from tinygrad_ann.ops.shapes import _reshape, _transpose, spread

# A NaN in any element of any input of these shows in the output.
SPREAD_NAN = frozenset(
    map(
        primitive_of,
        (
            *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.matmul),
            *(_sum, _reshape, _transpose, spread),
        ),
    )
)


class Undecided(ArithmeticError):
    """A program met a NaN in its backward pass, and has changed nothing."""


def _definition(gradient: Value) -> Value:
    if np.any(gradient != gradient):
        raise Undecided
    return gradient


def refuse_nan(gradient: Value) -> Value:
    """`gradient`, unless it holds a NaN."""
    if has_nan(np.asarray(gradient)):
        raise Undecided
    return gradient


NO_NAN = primitive_of(primitive("no_nan", _definition, None, kind="pointwise", quick=refuse_nan))
