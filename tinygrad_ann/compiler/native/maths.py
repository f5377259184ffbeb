"""Functions that vectorise, where the C library's would go one element at a time.

`exp`, `log` and `tanh` are for float32, and are right to within a few units in the last place.
"""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numpy import float32, int32

from tinygrad_ann.compiler.native.intrinsics import bits_of, from_bits, multiply_add, select

inlined: Any = numba.njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)

# ln 2 in two parts, the first so short that its multiples are exact.
LN2_HIGH = float32(355 / 512)
LN2_LOW = float32(math.log(2) - 355 / 512)
EXP_SERIES = tuple(float32(1 / math.factorial(n)) for n in range(7, 1, -1))
LOG_SERIES = tuple(float32(2 / n) for n in (9, 7, 5, 3))


@inlined
def maximum(a: Any, b: Any) -> Any:
    """As in NumPy, NaN wins."""
    return select((a > b) | (a != a), a, b)


@inlined
def minimum(a: Any, b: Any) -> Any:
    """As in NumPy, NaN wins."""
    return select((a < b) | (a != a), a, b)


@inlined
def _polynomial(coefficients: Any, x: Any) -> Any:
    total = float32(0)
    for coefficient in coefficients:
        total = multiply_add(total, x, coefficient)
    return total


@inlined
def _reduced(x: Any) -> tuple[Any, Any]:
    """n and eʳ − 1, where x = n·ln 2 + r and r is small."""
    n = np.rint(x * float32(1 / math.log(2)))
    r = multiply_add(n, -LN2_LOW, multiply_add(n, -LN2_HIGH, x))
    return int32(select(x == x, n, float32(0))), multiply_add(r * r, _polynomial(EXP_SERIES, r), r)


@inlined
def _power_of_two(n: Any) -> Any:
    return from_bits(int32((n + 127) << 23))


@inlined
def exp(x: Any) -> Any:
    """eˣ. What would be subnormal, and so slow, is 0."""
    n, rest = _reduced(minimum(maximum(x, float32(-87)), float32(89)))
    result = (rest + float32(1)) * _power_of_two(n >> 1) * _power_of_two(n - (n >> 1))
    return select(x < float32(-87), float32(0), result)


@inlined
def tanh(x: Any) -> Any:
    """From e²ˣ − 1, which keeps its accuracy near 0."""
    n, rest = _reduced(minimum(abs(x), float32(10)) * float32(2))
    scale = _power_of_two(n)
    excess = multiply_add(rest, scale, scale - float32(1))
    return np.copysign(excess / (excess + float32(2)), x)


@inlined
def log(x: Any) -> Any:
    """With x = 2ⁿ·m and s = (m − 1)/(m + 1), it is n·ln 2 + 2(s + s³/3 + s⁵/5 + …)."""
    is_tiny = x < float32(2**-126)
    bits = bits_of(select(is_tiny, x * float32(2**24), x))
    exponent = int32(bits - bits_of(float32(0.5**0.5))) >> 23
    m = from_bits(int32(bits - (exponent << 23)))
    n = float32(int32(exponent)) - select(is_tiny, float32(24), float32(0))
    s = (m - float32(1)) / (m + float32(1))
    series = multiply_add(s * s * s, _polynomial(LOG_SERIES, s * s), s + s)
    result = multiply_add(n, LN2_HIGH, multiply_add(n, LN2_LOW, series))
    edge = select(x == 0, float32(-np.inf), select(x > 0, x, float32(np.nan)))
    return select((x > 0) & (x < np.inf), result, edge)


@inlined
def log1p(x: Any) -> Any:
    """log(1 + x), corrected for the rounding of that sum."""
    total = x + float32(1)
    return select((total == 1) | (x == np.inf), x, log(total) * (x / (total - float32(1))))
