"""The normal distribution, for `gelu`. NumPy has no error function, so it is fitted here."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Value, floating
from tinygrad_ann.ops.arithmetic import exp

_SCALE = 5.0  # u = (|x| − 5) / (|x| + 5) squeezes every x into [−1, 1]
_FARTHEST = 37.0  # beyond this, the tail is too small for float64


@cache
def _tail_polynomial(degree: int) -> list[float]:
    """P, highest power first, such that the tail beyond |x| is P(u)·exp(−x²/2) / (|x| + 5)."""

    def smooth_part(u: float) -> float:
        x = _SCALE * (1 + u) / (1 - u)
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) * (x + _SCALE)

    domain = [-1, (_FARTHEST - _SCALE) / (_FARTHEST + _SCALE)]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(smooth_part), degree, domain)
    return [float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1]]


@np.errstate(over="ignore")
def _cdf(x: Value) -> Value:
    x = floating(x)
    nearness = 1 / (np.abs(x) + _SCALE)
    u = 1 - 2 * _SCALE * nearness
    highest, *others = _tail_polynomial(20 if u.dtype.itemsize > 4 else 9)
    tail = highest * u
    for coefficient in others[:-1]:
        tail += coefficient
        tail *= u
    tail += others[-1]
    tail *= nearness
    tail *= np.exp(-0.5 * x * x)
    return tail + (x > 0) * (1 - 2 * tail)


normal_cdf: Operation = primitive(
    "normal_cdf",
    _cdf,
    lambda g, y, x: g * (exp(-0.5 * x * x) / math.sqrt(2 * math.pi)),
    kind="pointwise",
)
