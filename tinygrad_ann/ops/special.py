"""Derivatives for SciPy's ufuncs, so that `scipy.special.erf(t)` stays in the graph.

This file is loaded only when one of them meets a Tensor, by which time SciPy is loaded already.
"""

from __future__ import annotations

import math
from typing import Any

from scipy import special

from tinygrad_ann.engine.primitive import Operation, Rule, primitive
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.activations import sigmoid, softplus
from tinygrad_ann.ops.arithmetic import exp, log, negative, where
from tinygrad_ann.ops.elementary import log1p

ANSWERS: dict[Any, Operation] = {
    special.expit: sigmoid,
    special.log_expit: lambda x: -softplus(negative(x)),
}


def _define(name: str, *rules: Rule) -> Operation:
    ufunc = getattr(special, name)
    ANSWERS[ufunc] = primitive(name, ufunc, *rules)
    return ANSWERS[ufunc]


def _bell(x: Operand) -> Operand:
    return 2 / math.sqrt(math.pi) * exp(-x * x)


def _ratio(a: Operand, b: Operand) -> Operand:
    return a / where((a == 0) & (b == 0), 1, b)  # 0·log(b) is flat in b, even at 0


# Σₖ 1 / (x + k)ⁿ, which gives every derivative of digamma.
_zeta: Operation = primitive(
    "zeta",
    lambda x, n: special.zeta(n, x),
    lambda g, y, x, n: g * (-n * _zeta(x, n=n + 1)),
    kind="pointwise",
)
# The normal density over its distribution function, in a form that holds where both vanish.
_normal_ratio: Operation = primitive(
    "normal_ratio",
    lambda x: math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2)),
    lambda g, y, x: -g * y * (x + y),
    kind="pointwise",
)

digamma = _define("digamma", lambda g, y, x: g * _zeta(x, n=2))
gammaln = _define("gammaln", lambda g, y, x: g * digamma(x))
gamma = _define("gamma", lambda g, y, x: g * (y * digamma(x)))
betaln = _define(
    "betaln",
    lambda g, y, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, y, a, b: g * (digamma(b) - digamma(a + b)),
)
erf = _define("erf", lambda g, y, x: g * _bell(x))
erfc = _define("erfc", lambda g, y, x: -g * _bell(x))
erfinv = _define("erfinv", lambda g, y, x: g / _bell(y))
ndtr = _define("ndtr", lambda g, y, x: g * (exp(-x * x / 2) / math.sqrt(2 * math.pi)))
ndtri = _define("ndtri", lambda g, y, x: g * (exp(y * y / 2) * math.sqrt(2 * math.pi)))
log_ndtr = _define("log_ndtr", lambda g, y, x: g * _normal_ratio(x))
logit = _define("logit", lambda g, y, x: g / (x * (1 - x)))
xlogy = _define("xlogy", lambda g, y, a, b: g * log(b), lambda g, y, a, b: g * _ratio(a, b))
xlog1py = _define(
    "xlog1py", lambda g, y, a, b: g * log1p(b), lambda g, y, a, b: g * _ratio(a, 1 + b)
)
