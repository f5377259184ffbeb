"""Arithmetic, powers and logarithms, element by element.

In a rule, `g` is the gradient of the output `y`, and the remaining arguments are the inputs.
"""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand

add: Operation = primitive("add", np.add, lambda g, y, a, b: g, lambda g, y, a, b: g)
subtract: Operation = primitive(
    "subtract", np.subtract, lambda g, y, a, b: g, lambda g, y, a, b: -g
)
multiply: Operation = primitive(
    "multiply", np.multiply, lambda g, y, a, b: g * b, lambda g, y, a, b: g * a
)
divide: Operation = primitive(
    "divide", np.divide, lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b
)
negative: Operation = primitive("negative", np.negative, lambda g, y, x: -g)

exp: Operation = primitive("exp", np.exp, lambda g, y, x: g * y)
log: Operation = primitive("log", np.log, lambda g, y, x: g / x)
sqrt: Operation = primitive("sqrt", np.sqrt, lambda g, y, x: g / (2 * y))


def _power_by_base(g: Operand, y: Operand, x: Operand, p: Operand) -> Operand:
    # x⁰ is flat even at 0, where the textbook p·xᵖ⁻¹ would be 0·∞.
    if type(p) in PYTHON_NUMBERS:
        return g * (p * x ** (p - 1 if p else 0))
    return g * (p * x ** where((p == 0) & (x == 0), p, p - 1))


power: Operation = primitive(
    "power", np.power, _power_by_base, lambda g, y, x, p: g * (y * log(x + (x == 0)))
)

where: Operation = primitive(
    "where",
    np.where,
    None,
    lambda g, y, condition, a, b: where(condition, g, 0),
    lambda g, y, condition, a, b: where(condition, 0, g),
    kind="pointwise",
)
maximum: Operation = primitive(
    "maximum",
    np.maximum,
    lambda g, y, a, b: where(a == b, g / 2, g * (a > b)),
    lambda g, y, a, b: where(a == b, g / 2, g * (b > a)),
)
