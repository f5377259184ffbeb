"""Write numbers as a textbook does: a few digits, a real minus sign, subscripts."""

from __future__ import annotations

import math
from typing import SupportsFloat

_SUBSCRIPTS = str.maketrans("0123456789-", "₀₁₂₃₄₅₆₇₈₉₋")
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


def number(value: SupportsFloat, digits: int = 4) -> str:
    """`value` to `digits` significant digits, as in −0.512, 12345 or 1.5e−7."""
    x = float(value) + 0.0  # turns −0 into 0
    if math.isnan(x):
        return "NaN"
    mantissa, _, exponent = f"{x:.{digits}g}".replace("inf", "∞").partition("e")
    if exponent and 1 < abs(x) < 1e6:
        mantissa, exponent = f"{x:.0f}", ""
    return (f"{mantissa}e{int(exponent)}" if exponent else mantissa).replace("-", "−")


def signed(value: SupportsFloat, digits: int = 4) -> str:
    """`value` as a term of a sum, always with its sign."""
    text = number(value, digits)
    return text if text.startswith("−") else f"+{text}"


def factor(value: SupportsFloat, digits: int = 4) -> str:
    """`value` as it stands after an operator: in brackets if it is negative."""
    text = number(value, digits)
    return f"({text})" if text.startswith("−") else text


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
