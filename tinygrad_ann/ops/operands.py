"""Give whatever a composition is passed the attributes and operators of an array."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops.shapes import astype, copy


def as_operand(x: Operand) -> Operand:
    """`x` as a Tensor if it is one or holds one, and otherwise as an array."""
    return x if is_tensor(x) or type(x) is np.ndarray else copy(x)


def as_floats(x: Operand) -> Operand:
    """The same, with integers as float64."""
    x = as_operand(x)
    return x if x.dtype.kind == "f" else astype(x, float)
