"""More exponentials and logarithms, and the trigonometric and hyperbolic functions."""

from __future__ import annotations

import math

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.arithmetic import exp, multiply, sqrt

expm1: Operation = primitive(
    "expm1", np.expm1, lambda g, y, x: g * exp(x), doc="eˣ − 1, accurate near 0."
)
log1p: Operation = primitive(
    "log1p", np.log1p, lambda g, y, x: g / (1 + x), doc="log(1 + x), accurate near 0."
)
exp2: Operation = primitive("exp2", np.exp2, lambda g, y, x: g * (y * math.log(2)), doc="2ˣ.")
log2: Operation = primitive(
    "log2", np.log2, lambda g, y, x: g / (x * math.log(2)), doc="The logarithm to base 2."
)
log10: Operation = primitive(
    "log10", np.log10, lambda g, y, x: g / (x * math.log(10)), doc="The logarithm to base 10."
)

sin: Operation = primitive("sin", np.sin, lambda g, y, x: g * np.cos(x), doc="The sine.")
cos: Operation = primitive("cos", np.cos, lambda g, y, x: -g * np.sin(x), doc="The cosine.")
tan: Operation = primitive("tan", np.tan, lambda g, y, x: g * (1 + y * y), doc="The tangent.")
arcsin: Operation = primitive(
    "arcsin", np.arcsin, lambda g, y, x: g / sqrt(1 - x * x), doc="The inverse sine."
)
arccos: Operation = primitive(
    "arccos", np.arccos, lambda g, y, x: -g / sqrt(1 - x * x), doc="The inverse cosine."
)
arctan: Operation = primitive(
    "arctan", np.arctan, lambda g, y, x: g / (1.0 + x * x), doc="The inverse tangent."
)

sinh: Operation = primitive("sinh", np.sinh, lambda g, y, x: g * cosh(x), doc="(eˣ − e⁻ˣ) / 2.")
cosh: Operation = primitive("cosh", np.cosh, lambda g, y, x: g * sinh(x), doc="(eˣ + e⁻ˣ) / 2.")
arcsinh: Operation = primitive(
    "arcsinh", np.arcsinh, lambda g, y, x: g / cosh(y), doc="The inverse of `sinh`."
)
arccosh: Operation = primitive(
    "arccosh", np.arccosh, lambda g, y, x: g / sinh(y), doc="The inverse of `cosh`."
)
arctanh: Operation = primitive(
    "arctanh", np.arctanh, lambda g, y, x: g / (1 - x * x), doc="The inverse of `tanh`."
)


# x / length, where a zero vector stays zero. That is a convention, so the slopes do not share it:
# they are infinite there, and no second derivative can be built on the convention by mistake.
over_length: Operation = primitive(
    "divide",
    lambda x, length: x / (length + (length == 0)),
    lambda g, y, x, length: g / length,
    lambda g, y, x, length: -g * y / length,
    kind="pointwise",
)


def _over_square(x: Operand, length: Operand) -> Operand:
    return over_length(over_length(x, length), length)  # length² might overflow


hypot: Operation = primitive(
    "hypot",
    np.hypot,
    lambda g, y, a, b: g * over_length(a, y),
    lambda g, y, a, b: g * over_length(b, y),
    doc="√(a² + b²). Its gradient at the origin is taken as 0.",
)
arctan2: Operation = primitive(
    "arctan2",
    np.arctan2,
    lambda g, y, a, b: g * _over_square(b, hypot(a, b)),
    lambda g, y, a, b: -g * _over_square(a, hypot(a, b)),
    doc="The angle of the point (b, a). Its gradient at the origin is taken as 0.",
)


def deg2rad(x: Operand) -> Operand:
    """Degrees as radians."""
    return multiply(x, math.pi / 180)


def rad2deg(x: Operand) -> Operand:
    """Radians as degrees."""
    return multiply(x, 180 / math.pi)


def polyval(p: Operand, x: Operand) -> Operand:
    """The polynomial with coefficients `p`, highest power first, at `x`."""
    total = multiply(x, 0)
    for coefficient in p:
        total = total * x + coefficient
    return total
