"""Adam's formula again, for real arrays: the same numbers, from one new array in place of eight."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array


@pure
def adam(optimizer: Any, w: Array, g: Array, *state_and_constants: Any) -> tuple[Array, ...]:
    """`Adam.update`."""
    m, v, rate, beta1, rest1, beta2, rest2, eps, decay = state_and_constants
    w, g = optimizer.decayed(w, g, decay)
    work = rest1 * g
    m *= beta1
    m += work
    np.multiply(rest2, g, out=work)
    work *= g
    v *= beta2
    v += work
    np.sqrt(v, out=work)
    work += eps
    np.divide(m, work, out=work)
    work *= rate
    return np.subtract(w, work, out=work), m, v
