"""Arithmetic, powers and choices, element by element.

In a rule, `g` is the gradient of the output `y`, and the remaining arguments are the inputs.
"""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand
from tinygrad_ann.ops import faster_numpy

add: Operation = primitive("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g, doc="a + b.")
subtract: Operation = primitive(
    "subtract", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g, doc="a − b."
)
multiply: Operation = primitive(
    "multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a, doc="a × b."
)
divide: Operation = primitive(
    "divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b, doc="a / b."
)
negative: Operation = primitive("negative", np.negative, lambda g, y, x: -g, doc="−x.")
positive: Operation = primitive(
    "positive", np.positive, lambda g, y, x: g, passes_on=True, doc="+x."
)

# Powers

exp: Operation = primitive("exp", np.exp, lambda g, y, x: g * y, doc="eˣ.")
log: Operation = primitive(
    "log", np.log, lambda g, y, x: g / x, doc="The natural logarithm. Its slope at 0 is infinite."
)
sqrt: Operation = primitive(
    "sqrt",
    np.sqrt,
    lambda g, y, x: g / (2.0 * y),
    doc="The square root. Its slope at 0 is infinite.",
)
cbrt: Operation = primitive(
    "cbrt",
    np.cbrt,
    lambda g, y, x: g / (3 * y**2),
    doc="The cube root. Its slope at 0 is infinite.",
)
square: Operation = primitive("square", np.square, lambda g, y, x: g * (2 * x), doc="x².")
reciprocal: Operation = primitive(
    "reciprocal", np.reciprocal, lambda g, y, x: -g * y * y, doc="1 / x."
)


def _power_by_base(g: Operand, y: Operand, x: Operand, p: Operand) -> Operand:
    # x⁰ is flat even at 0, where the textbook p·xᵖ⁻¹ would be 0·∞.
    if type(p) in PYTHON_NUMBERS:
        return g * (2 * x if p == 2 else p * x ** (p - 1 if p else 0))
    return g * (p * x ** where((p == 0) & (x == 0), p, p - 1.0))


power: Operation = primitive(
    "power",
    np.power,
    _power_by_base,
    lambda g, y, x, p: g * (y * log(x + (x == 0) * 1.0)),
    doc="xᵖ. x⁰ has slope 0 in x everywhere, and 0ᵖ has slope 0 in p.",
)

# Choices

where: Operation = primitive(
    "where",
    np.where,
    None,
    lambda g, y, condition, a, b: where(condition, g, 0),
    lambda g, y, condition, a, b: where(condition, 0, g),
    kind="pointwise",
    quick=faster_numpy.select,
    selects=True,
    doc="`a` where the condition holds, else `b`. The other branch gets 0, even if it is NaN.",
)


def _if_larger(g: Operand, a: Operand, b: Operand) -> Operand:
    """All of `g` where `a` is the larger, and half of it at a tie."""
    return where(a == b, g / 2, g * (a > b))


maximum: Operation = primitive(
    "maximum",
    np.maximum,
    lambda g, y, a, b: _if_larger(g, a, b),
    lambda g, y, a, b: _if_larger(g, b, a),
    selects=True,
    doc="The larger of a and b. At a tie, each gets half of the gradient.",
)
minimum: Operation = primitive(
    "minimum",
    np.minimum,
    lambda g, y, a, b: _if_larger(g, b, a),
    lambda g, y, a, b: _if_larger(g, a, b),
    selects=True,
    doc="The smaller of a and b. At a tie, each gets half of the gradient.",
)


def _halved_at(tie: Operand, g: Operand) -> Operand:
    return where(tie, g / 2, g)


_clip: Operation = primitive(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, y, x, low, high: _halved_at((x == low) | (x == high), g * (y == x)),
    lambda g, y, x, low, high: _halved_at(y == x, g * ((y == low) & (low < high))),
    lambda g, y, x, low, high: _halved_at(y == x, g * (y == high)),
    kind="pointwise",
    selects=True,
)


def clip(x: Operand, min: Operand = None, max: Operand = None) -> Operand:
    """Limit `x` to a range. Exactly on a limit, `x` and the limit share the gradient equally."""
    if min is None:
        return positive(x) if max is None else minimum(x, max)
    return maximum(x, min) if max is None else _clip(x, min, max)


abs: Operation = primitive(
    "abs", np.abs, lambda g, y, x: g * np.sign(x), doc="|x|. Its slope at 0 is taken as 0."
)

# Steps


def _flat(g: Operand, y: Operand, *inputs: Operand, **options: int) -> Operand:
    return g * 0


sign: Operation = primitive("sign", np.sign, _flat, doc="−1, 0 or 1. Its slope is 0, even at 0.")
floor: Operation = primitive("floor", np.floor, _flat, doc="Round down. The slope is always 0.")
ceil: Operation = primitive("ceil", np.ceil, _flat, doc="Round up. The slope is always 0.")
trunc: Operation = primitive("trunc", np.trunc, _flat, doc="Round toward 0. The slope is always 0.")
floor_divide: Operation = primitive(
    "floor_divide", np.floor_divide, _flat, _flat, doc="a // b. Both slopes are always 0."
)
remainder: Operation = primitive(
    "remainder",
    np.remainder,
    lambda g, y, a, b: g,
    lambda g, y, a, b: -g * (a // b),
    doc="a % b. The slope in a is 1, even at a jump.",
)
_round: Operation = primitive("round", np.round, _flat, kind="pointwise")


def round(x: Operand, decimals: int = 0) -> Operand:
    """Round to the nearest, and halves to even. The slope is always 0."""
    return _round(x, decimals=decimals)
