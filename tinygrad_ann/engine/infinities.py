"""Decide what 0 × ∞ means in the chain rule. This runs only once a NaN has turned up.

A pointwise rule multiplies a gradient by a slope. If one is 0 and the other is not finite, the
product is NaN, and it stays NaN: cos(√x) has slope −½ at 0, which no convention could find. There
are three exceptions, in which the product is 0.

1. The result does not use the element, because a selection left it out: where(x > 0, √x, 0).
2. The infinity is an overflow, and the result has levelled off: 1 / (1 + exp(1000)).
3. The zero is a slope, at the bottom of a valley or on a plain: √(x²) at 0, which is a kink like
   that of |x|, and √(relu(x)) below 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.mode import is_traced
from tinygrad_ann.engine.primitive import primitive
from tinygrad_ann.engine.tensor import Record, Tensor, value_of
from tinygrad_ann.engine.values import Operand, Value, has_nan, shape_of
from tinygrad_ann.ops.arithmetic import where
from tinygrad_ann.ops.indexing import Piece, assemble
from tinygrad_ann.ops.shapes import sum_to


class Undecided(ArithmeticError):
    """Code that was traced has met a NaN, and must be run again untraced to see what that means."""


def refuse_nan(x: Value) -> Value:
    """`x`, unless it holds a NaN."""
    if has_nan(np.asarray(x)):
        raise Undecided
    return x


# A tracer has no values to decide by. It gets this mark wherever a NaN would need a decision.
undecided = primitive(
    "undecided", lambda x: x, lambda g, y, x: g, kind="pointwise", quick=refuse_nan, passes_on=True
)
# At a kink the slope is a convention, so the NaN must come back in any higher derivative.
_at_kink = primitive(
    "at_kink",
    lambda part, kink: np.where(kink, 0, part),
    lambda g, y, part, kink: g,
    None,
    kind="pointwise",
)


class Pass:
    """A backward pass, as far as the decision needs to know it."""

    __slots__ = ("_used", "root", "seed")

    def __init__(self, root: Tensor, seed: Operand) -> None:
        self.root, self.seed = root, seed
        self._used: dict[Tensor, Value] | None = None

    def is_finite(self) -> bool:
        """Whether what is being differentiated has a finite value."""
        finite = np.isfinite(value_of(self.root))
        return bool(finite.all() or (finite | ~self.uses(self.root)).all())

    def uses(self, node: Tensor) -> Value:
        """For each element of `node`, whether the root depends on it."""
        if self._used is None:
            self._used = _used_elements(self.root, self.seed)
        return self._used[node]


def resolve(
    part: Operand, node: Tensor, position: int, grad: Operand, this_pass: Pass | None
) -> Operand:
    """`part`, which a pointwise `node` sends back to one input, with the exceptions applied.

    Without a pass to look at, each zero in `grad` is taken to come from a selection.
    """
    if part is None or shape_of(part) != shape_of(grad):
        return part  # the rule has done its own summing, or is wrong
    if is_traced():
        return undecided(part) if isinstance(part, Tensor) else part
    if not has_nan(values := np.asarray(value_of(part))):
        return part

    g, record = value_of(grad), node.record
    unused = np.isnan(values) & (g == 0)
    if unused.any():
        if this_pass is not None:
            overflowed = np.isinf(record.output) & (not _has_pole(record))
            unused &= ~this_pass.uses(node) | overflowed
        part = where(unused, 0, part)
    stopped = np.isnan(values) & ~np.isfinite(g)
    if stopped.any() and (_selects(record) or this_pass is None or this_pass.is_finite()):
        part = _at_kink(part, stopped & _is_level(record, position))
    return part


def resolve_tangent(part: Operand, node: Tensor, position: int, tangent: Operand) -> Operand:
    """The same in forward mode, where `part` is `tangent` times the slope."""
    if is_traced():
        return undecided(part) if isinstance(part, Tensor) else part
    if not has_nan(values := np.asarray(value_of(part))):
        return part
    zero, record = value_of(tangent) == 0, node.record
    zero = zero | (_slope(record, position, typical(record, np.random.default_rng(0))[1]) == 0)
    levelled = np.isinf(record.seen[position]) & np.isfinite(record.output)
    if levelled.any() and not any(_has_pole(x.record) for x in ancestors([node])):
        zero = zero | levelled
    return where(np.isnan(values) & zero, 0, part)


def _selects(record: Record) -> bool:
    return record.op is not None and record.op.selects


def _slope(record: Any, position: int, inputs: Sequence[Value]) -> Value:
    output = record.op.evaluate(inputs, record.options)
    return _sent(record, position, np.ones_like(output), output, inputs)


def _sent(record: Any, position: int, g: Value, output: Value, inputs: Sequence[Value]) -> Value:
    if record.op.variadic:
        return record.op.rules[0](g, output, inputs, position, **record.options)
    return record.op.rules[position](g, output, *inputs, **record.options)


def _is_level(record: Record, position: int) -> Value:
    """Where the slope is 0, and not just for a moment on the way up or down, as that of x³ is."""
    inputs = list(record.seen)
    x, signs = inputs[position], []
    for step in (-1e-3, 0, 1e-3):
        inputs[position] = x + step * np.maximum(abs(x), 1) if step else x
        signs.append(np.sign(_slope(record, position, inputs)))
    return (signs[1] == 0) & (_selects(record) | ~(signs[0] * signs[2] > 0))


def _has_pole(record: Record) -> bool:
    """Whether NumPy says that an infinite output is exact, as log 0 is, and not an overflow."""
    if record.op is None or record.op.kind != "pointwise" or not np.isinf(record.output).any():
        return False
    try:
        with np.errstate(all="ignore", divide="raise"):
            record.op.evaluate(record.seen, record.options)
    except FloatingPointError:
        return True
    return False


def _used_elements(root: Tensor, seed: Operand) -> dict[Tensor, Value]:
    """Go back through the graph with random numbers in place of its values.

    Arithmetic no longer happens to make zeros then. Those that remain come from selections and
    from constant factors, and would be there at any nearby point.
    """
    rng = np.random.default_rng(0)
    # With a tuple of seeds, the root stands for several outputs.
    starts = zip(root.record.inputs, seed) if isinstance(seed, tuple) else [(root, seed)]
    used: dict[Tensor, Value] = {}
    for start, each in starts:
        used[start] = used.get(start, False) | (value_of(each) != 0)

    for node in reversed(ancestors(list(used))):
        record: Any = node.record
        g = used[node] * _random(node, rng)
        output, inputs = typical(record, rng)
        for position in record.live:
            x, part = record.inputs[position], _sent(record, position, g, output, inputs)
            if type(part) is Piece:
                part = assemble([part], x.shape)
            reached = np.asarray(part != 0)
            if record.op.kind == "pointwise" and reached.shape == node.shape:
                reached = reached & used[node]
            used[x] = used.get(x, False) | (sum_to(reached, x.shape) > 0)
    return used


def typical(record: Record, rng: np.random.Generator) -> tuple[Value, Sequence[Value]]:
    """The output and the inputs, random where they vary, unless the operation selects by them."""
    if _selects(record) or not record.live:
        return record.output, record.seen
    inputs = list(record.seen)
    for position in record.live:
        inputs[position] = _random(inputs[position], rng)
    return _random(record.output, rng), inputs


def _random(like: Operand, rng: np.random.Generator) -> Value:
    return rng.uniform(0.25, 0.75, like.shape).astype(like.dtype)[()]
