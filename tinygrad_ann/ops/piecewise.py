"""Functions of each element that treat some cases apart: NaN, infinity, or a limit at 0."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.arithmetic import maximum, minimum, where
from tinygrad_ann.ops.elementary import cos, polyval
from tinygrad_ann.ops.logic import isnan
from tinygrad_ann.ops.operands import as_operand
from tinygrad_ann.ops.shapes import side_by_side


def select(
    condlist: Sequence[Operand], choicelist: Sequence[Operand], default: Operand = 0
) -> Operand:
    """For each element, the choice whose condition is the first to hold, or else `default`."""
    if not 0 < len(condlist) == len(choicelist):
        raise ValueError(
            f"select needs one choice for each condition, and at least one, not "
            f"{len(choicelist)} for {len(condlist)}."
        )
    result, *choices = side_by_side(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


def fmax(a: Operand, b: Operand) -> Operand:
    """`maximum`, in which a number wins against NaN."""
    return maximum(where(isnan(a), b, a), where(isnan(b), a, b))


def fmin(a: Operand, b: Operand) -> Operand:
    """`minimum`, in which a number wins against NaN."""
    return minimum(where(isnan(a), b, a), where(isnan(b), a, b))


def nan_to_num(
    x: Operand, *, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Operand:
    """`x` with numbers in place of NaN and ±∞: 0 and the largest there are, unless given."""
    x = as_operand(x)
    if x.dtype.kind != "f":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    numbers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select([isnan(x), x == math.inf, x == -math.inf], numbers, x)


# The slope of sin(z)/z is z times this polynomial in z², to the last digit if |z| < 1.
_SINC_SERIES = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(10, 0, -1)]


def _sinc_rule(g: Operand, y: Operand, x: Operand) -> Operand:
    near = abs(x) < 0.3  # where cos(πx) − y would cancel
    z = math.pi * where(near, x, 0)
    series = math.pi * z * polyval(_SINC_SERIES, z * z)
    return g * where(near, series, (cos(math.pi * x) - y) / where(near, 1, x))


sinc: Operation = primitive(
    "sinc", np.sinc, _sinc_rule, kind="pointwise", doc="sin(πx) / πx, which is 1 and smooth at 0."
)
