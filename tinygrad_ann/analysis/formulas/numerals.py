"""Write numbers as a textbook does: a few digits, a real minus sign, subscripts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal
from numbers import Integral
from typing import SupportsFloat

import numpy as np

from tinygrad_ann.engine.values import Array, Shape, Value

_DIGITS = ContextVar("digits", default=4)
_SMALL = 4  # the most rows and columns of an array whose entries are written out
_SUBSCRIPTS = str.maketrans("0123456789-", "₀₁₂₃₄₅₆₇₈₉₋")
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


@contextmanager
def precision(digits: int) -> Iterator[None]:
    """Write numbers to `digits` significant digits, for the length of a `with` block."""
    if not isinstance(digits, Integral) or not 1 <= digits <= 17:
        raise ValueError(f"digits must be a whole number from 1 to 17, not {digits!r}.")
    token = _DIGITS.set(digits)
    try:
        yield
    finally:
        _DIGITS.reset(token)


def number(value: SupportsFloat, digits: int | None = None) -> str:
    """`value` to a few significant digits, as in −0.512, 12345 or 1.5e−7."""
    x = float(value) + 0.0  # turns −0 into 0
    if math.isnan(x):
        return "NaN"
    mantissa, _, exponent = f"{x:.{digits or _DIGITS.get()}g}".replace("inf", "∞").partition("e")
    if exponent and 1 < abs(x) < 1e6:
        mantissa, exponent = f"{x:.0f}", ""
    return (f"{mantissa}e{int(exponent)}" if exponent else mantissa).replace("-", "−")


def addends(parts: Sequence[SupportsFloat], total: SupportsFloat) -> list[str]:
    """The `parts` of a sum and then its `total`, rounded at one place so that they add up."""
    values = [float(value) for value in (*parts, total)]
    if not all(map(math.isfinite, values)) or not any(values):
        return list(map(number, values))
    exact = list(map(Decimal, values))
    largest = max(x.adjusted() for x in exact if x)
    # Where the parts cancel, the total gets up to three more places to show what is left.
    leading = max(exact[-1].adjusted(), largest - 3) if exact[-1] else largest
    first = leading + 1 - _DIGITS.get()
    first = min(first, 0) if largest < 6 else first  # as `number` writes whole numbers out
    for place in range(first, first - 3, -1):
        units = [round(x.scaleb(-place)) for x in exact]
        if not (missing := units[-1] - sum(units[:-1])):
            break
    else:  # the largest part, where it matters least, takes up the rounding of the others
        units[int(np.argmax(np.abs(values[:-1])))] += missing
    return [number(Decimal(n).scaleb(place), len(str(abs(n)))) for n in units]


def signed(written: str) -> str:
    """A number as a term of a sum, always with its sign."""
    return written if written.startswith("−") else f"+{written}"


def factor(written: str) -> str:
    """A number as it stands after an operator: in brackets if it is negative."""
    return f"({written})" if written.startswith("−") else written


def is_small(shape: Shape) -> bool:
    """Whether an array of this shape is one vector or matrix whose entries are worth writing."""
    is_flat = math.prod(shape[:-2]) == 1
    return bool(shape) and is_flat and all(0 < length <= _SMALL for length in shape)


def as_grid(value: Array) -> Array:
    """The rows of a small array."""
    return value.reshape(-1, value.shape[-1])


def norm(value: Value) -> float:
    """The length of an array, without overflowing on the way."""
    flat = np.ravel(value)
    if flat.dtype == np.float32:  # its squares fit in float64, so it needs no scaled copy
        return float(np.sqrt(np.einsum("i,i", flat, flat, dtype=np.float64)))
    largest = float(np.max(np.abs(value), initial=0))
    if not 0 < largest < np.inf:
        return largest
    return largest * float(np.linalg.norm(flat.astype(np.float64) / largest))


def printable(raw: str) -> str:
    """`raw` with the characters that XML forbids, or that would break a line, spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in raw)


def subscript(index: int | str) -> str:
    """The digits of `index`, lowered: ₁₂."""
    return str(index).translate(_SUBSCRIPTS)


def superscript(power: int | str) -> str:
    """The digits of `power`, raised: ¹²."""
    return str(power).translate(_SUPERSCRIPTS)


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 path" and "1,024 paths"."""
    figure = f"{count:,}" if count < 10**15 else f"about 10{superscript(round(math.log10(count)))}"
    return f"{figure} {noun}{'' if count == 1 else 's'}"
