"""Refuse bad values from inside the graph, so that the check also runs compiled or batched."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.mode import is_traced
from tinygrad_ann.engine.primitive import Operation, Refusal, primitive
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops import batching


def _refuse_if(x: Value, bad: Value, why: str) -> Value:
    if np.any(bad):
        raise Refusal(why)
    return x


# `unless(x, bad, why=...)` is x, or an error if anything is bad.
unless: Operation = primitive(
    "unless", _refuse_if, lambda g, y, x, bad, why: g, None, batches=batching.leading
)


def _refuse_use(g: Operand, y: Operand, x: Operand, loose: Operand, why: str) -> Operand:
    # Under a tracer a NaN is undecided, and eager code will take over
    return unless(g, loose & (abs(g) > 0 if is_traced() else g != 0), why=why)


_guarded: Operation = primitive(
    "guarded",
    lambda x, loose, why: x,
    _refuse_use,
    None,
    passes_on=True,
    batches=batching.pointwise,
)
_steep: Operation = primitive(
    "steep",
    lambda x, loose: x,
    lambda g, y, x, loose: g / ~loose,
    None,
    kind="pointwise",
    passes_on=True,
)


def no_derivative_at(x: Operand, loose: Operand, why: str) -> Operand:
    """`x`, whose `loose` elements have no derivative: to use one in a derivative is an error.

    A gradient of 0 does not show that an element is unused. So these get an infinite slope, and
    the backward pass lets that 0 × ∞ be 0 only if a selection left the element out.
    """
    return _steep(_guarded(x, loose, why=why), loose)
