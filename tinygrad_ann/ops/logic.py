"""Comparisons and mask logic. They have no derivative, so their results are constants."""

from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive


def _without_derivative(ufunc: Any, doc: str) -> Operation:
    return primitive(ufunc.__name__, ufunc, *[None] * ufunc.nin, doc=doc)


equal: Operation = _without_derivative(np.equal, "a == b.")
not_equal: Operation = _without_derivative(np.not_equal, "a != b.")
less: Operation = _without_derivative(np.less, "a < b.")
less_equal: Operation = _without_derivative(np.less_equal, "a <= b.")
greater: Operation = _without_derivative(np.greater, "a > b.")
greater_equal: Operation = _without_derivative(np.greater_equal, "a >= b.")

isnan: Operation = _without_derivative(np.isnan, "Whether x is NaN.")
isinf: Operation = _without_derivative(np.isinf, "Whether x is infinite.")
isfinite: Operation = _without_derivative(np.isfinite, "Whether x is neither NaN nor infinite.")

logical_and: Operation = _without_derivative(np.logical_and, "Whether both hold.")
logical_or: Operation = _without_derivative(np.logical_or, "Whether either holds.")
logical_xor: Operation = _without_derivative(np.logical_xor, "Whether exactly one holds.")
logical_not: Operation = _without_derivative(np.logical_not, "Whether x does not hold.")

bitwise_and: Operation = _without_derivative(np.bitwise_and, "a & b, for masks and integers.")
bitwise_or: Operation = _without_derivative(np.bitwise_or, "a | b, for masks and integers.")
bitwise_xor: Operation = _without_derivative(np.bitwise_xor, "a ^ b, for masks and integers.")
invert: Operation = _without_derivative(np.invert, "~x, for masks and integers.")
