"""NumPy's functions on vectors, in float32 and float64, right to a few units in the last place."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any

import numpy as np

from tinygrad_ann.compiler.native.kernels.builder import Variable
from tinygrad_ann.compiler.native.kernels.values import BOOL, FLOAT32, FLOAT64, DType, Register

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687553")


def maximum(a: Register, other: Any) -> Register:
    """As in NumPy, NaN wins."""
    a, b = a.alongside(other)
    return (b != b).choose(b, (a < b).choose(b, a))


def minimum(a: Register, other: Any) -> Register:
    """As in NumPy, NaN wins."""
    a, b = a.alongside(other)
    return (b != b).choose(b, (a > b).choose(b, a))


def _by_precision(x: Register, single: int, double: int) -> int:
    return single if x.dtype == FLOAT32 else double


def _integers(x: Register) -> DType:
    return np.dtype(f"i{x.dtype.itemsize}")


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Lowest power first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total.times_plus(x, coefficient)
    return total


@cache
def _in_pieces(constant: Fraction, bits: int, count: int) -> list[float]:
    """Terms that add up to `constant`. All but the last are so short that multiples are exact."""
    if count == 1:
        return [float(constant)]
    unit = Fraction(2) ** (math.frexp(constant)[1] - bits)
    first = round(constant / unit) * unit
    return [float(first), *_in_pieces(constant - first, bits, count - 1)]


def _reduced(x: Register, period: Fraction, pieces: int) -> tuple[Register, Register]:
    """The whole number n, and the small r, for which x = n·period + r."""
    # Adding this leaves no room for a fraction, and puts n in the lowest bits.
    rounder = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    shifted = x.times_plus(float(1 / period), rounder)
    n = shifted - rounder
    for piece in _in_pieces(period, _by_precision(x, 11, 30), pieces):
        x = n.times_plus(-piece, x)
    return shifted.bits_as(_integers(x)) - rounder.bits_as(_integers(x)), x


def _power_of_two(n: Register, dtype: DType) -> Register:
    limits = np.finfo(dtype)
    return ((n + (limits.maxexp - 1)) << limits.nmant).bits_as(dtype)


def _exp_parts(x: Register) -> tuple[Register, Register]:
    """n and eʳ − 1, where eˣ = 2ⁿ·eʳ."""
    n, r = _reduced(x, LN2, 2)
    series = [1 / math.factorial(i) for i in range(2, _by_precision(x, 8, 14))]
    return n, (r * r).times_plus(_polynomial(r, series), r)


def exp(x: Register) -> Register:
    """eˣ. 2ⁿ comes in two factors, as it may itself be just out of range."""
    vanishes = x < -_by_precision(x, 104, 746)  # a product that underflows would be slow
    n, rest = _exp_parts(minimum(vanishes.choose(0, x), _by_precision(x, 89, 710)))
    first, second = _power_of_two(n >> 1, x.dtype), _power_of_two(n - (n >> 1), x.dtype)
    return vanishes.choose(0, rest.times_plus(first, first) * second)


def _moderate_expm1(x: Register) -> Register:
    n, rest = _exp_parts(x)
    scale = _power_of_two(n, x.dtype)
    return rest.times_plus(scale, scale - 1)


def expm1(x: Register) -> Register:
    """eˣ − 1, accurate near 0."""
    return (abs(x) < 40).choose(_moderate_expm1(x), exp(x) - 1)


def tanh(x: Register) -> Register:
    """(e²ˣ − 1) / (e²ˣ + 1)."""
    excess = _moderate_expm1(minimum(abs(x), 20) * 2)
    return (excess / (excess + 2)).through("copysign", x)


def log(x: Register) -> Register:
    """With x = 2ⁿ·m and s = (m − 1)/(m + 1), it is n·ln 2 + 2(s + s³/3 + s⁵/5 + …)."""
    limits, integers = np.finfo(x.dtype), _integers(x)
    is_tiny = x < limits.tiny
    bits = is_tiny.choose(x * 2.0**60, x).bits_as(integers)
    exponent = (bits - x.like(0.5**0.5).bits_as(integers)) >> limits.nmant
    m = (bits - (exponent << limits.nmant)).bits_as(x.dtype)
    n = exponent.astype(np.dtype(np.int32)).astype(x.dtype) - is_tiny.choose(x.like(60), 0)
    s = (m - 1) / (m + 1)
    series = _polynomial(s * s, [2 / i for i in range(3, _by_precision(x, 11, 23), 2)])
    high, low = _in_pieces(LN2, _by_precision(x, 11, 30), 2)
    result = n.times_plus(high, n.times_plus(low, (s * s * s).times_plus(series, s + s)))
    edge = (x == 0).choose(-math.inf, (x > 0).choose(x, math.nan))
    return ((x > 0) & (x < math.inf)).choose(result, edge)


def log1p(x: Register) -> Register:
    """log(1 + x), corrected for the rounding of that sum."""
    total: Register = x + 1
    return ((total == 1) | (x == math.inf)).choose(x, log(total) * (x / (total - 1)))


def _sine(name: str, quarter_turns: int, x: Register) -> Register:
    """sin(x + quarter_turns·π/2), from the series for sine and cosine near 0."""
    n, r = _reduced(x, HALF_PI, 4)
    n += quarter_turns
    terms = [(-1) ** (i // 2) / math.factorial(i) for i in range(_by_precision(x, 11, 19))]
    sine = (r * r * r).times_plus(_polynomial(r * r, terms[3::2]), r)
    near = ((n & 1) == 0).choose(sine, _polynomial(r * r, terms[::2]))
    result: Variable = x.kernel.variable(((n & 2) == 0).choose(near, -near))
    is_far: Register = abs(x) > _by_precision(
        x, 10**4, 10**7
    )  # where `_reduced` is no longer exact
    with x.kernel.when(is_far.as_bits() != 0):
        result.value = is_far.choose(_from_c(name, x), result.value)
    return result.value


def _from_c(name: str, *arguments: Register) -> Register:
    """The C library's function, one lane at a time."""
    vectors = [x.astype(FLOAT64) for x in arguments[0].alongside(*arguments[1:])]
    k, results = vectors[0].kernel, vectors[0]
    for lane in range(results.lanes):
        numbers = [str(x.shuffled([lane])) for x in vectors]
        number = k.external(name, FLOAT64, 1, ["double"] * len(numbers), numbers)
        is_here = k.lane_numbers(results.lanes) == lane if results.lanes > 1 else None
        results = number if is_here is None else is_here.choose(number, results)
    return results.astype(arguments[0].dtype)


def _inverse_root(x: Register) -> Register:
    # Unlike a square root, a power takes −∞ for ∞ and −0 for 0.
    return x.like(1) / (x == -math.inf).choose(math.inf, x + 0.0).through("sqrt")


# A power with one of these fixed exponents is the function of that name.
POWERS: dict[str, Callable[..., Register]] = {
    "x**1": lambda x: x,
    "x**2": lambda x: x * x,
    "x**3": lambda x: x * x * x,
    "x**4": lambda x: (x * x) * (x * x),
    "x**0.5": lambda x: x.through("sqrt"),
    "x**-0.5": _inverse_root,
    "x**-1": lambda x: x.like(1) / x,
    "x**-2": lambda x: (x.like(1) / x) * (x.like(1) / x),
}
_C_NAMES = {
    name: name for name in ("tan", "sinh", "cosh", "cbrt", "hypot", "exp2", "log2", "log10")
}
_C_NAMES |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2")}
_C_NAMES |= {f"arc{name}": f"a{name}" for name in ("sinh", "cosh", "tanh")} | {"power": "pow"}

# By the name of NumPy's ufunc, for operands that are floats,
OF_FLOATS: dict[str, Callable[..., Register]] = {
    **{name: partial(_from_c, in_c) for name, in_c in _C_NAMES.items()},
    **{
        name: operator.methodcaller("through", name)
        for name in ("sqrt", "floor", "ceil", "trunc", "rint")
    },
    **{function.__name__: function for function in (exp, expm1, log, log1p, tanh)},
    **POWERS,
    "sin": partial(_sine, "sin", 0),
    "cos": partial(_sine, "cos", 1),
    "divide": operator.truediv,
    "reciprocal": POWERS["x**-1"],
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logaddexp": lambda a, b: maximum(a, b) + log1p(exp((a == b).choose(0, -abs(a - b)))),
}
# and for any that NumPy accepts.
OF_ANYTHING: dict[str, Callable[..., Register]] = {
    "copy": lambda x: x,
    "positive": lambda x: x,
    "negative": operator.neg,
    "absolute": abs,
    "square": POWERS["x**2"],
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, abs(x))),
    "add": lambda a, b: a | b if a.dtype == BOOL else a + b,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": maximum,
    "minimum": minimum,
    "where": Register.choose,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "invert": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "right_shift": lambda a, b: a >> (b & (8 * a.dtype.itemsize - 1)),
    "logical_not": lambda x: ~x.astype(BOOL),
    "logical_and": lambda a, b: a.astype(BOOL) & b.astype(BOOL),
    "logical_or": lambda a, b: a.astype(BOOL) | b.astype(BOOL),
    "logical_xor": lambda a, b: a.astype(BOOL) ^ b.astype(BOOL),
}
FUNCTIONS = OF_FLOATS | OF_ANYTHING


def neutral(function: str, dtype: DType) -> Any:
    """What a reduction by `function` starts from."""
    if function not in ("maximum", "minimum"):
        return getattr(np, function).identity
    if dtype.kind == "f":
        return math.inf if function == "minimum" else -math.inf
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if function == "minimum" else low
