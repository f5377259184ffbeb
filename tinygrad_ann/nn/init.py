"""Draw the weights that a layer starts from."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.values import Array, Shape
from tinygrad_ann.nn.module import Parameter


def floating(dtype: Any) -> np.dtype[Any]:
    """The type of a layer's weights, where None means float32."""
    chosen: np.dtype[Any] = np.dtype(np.float32 if dtype is None else dtype)
    if chosen.kind != "f":
        raise TypeError(f"Weights must be floating-point numbers, not {chosen}.")
    return chosen


def parameter(values: Any, name: str, dtype: Any) -> Parameter:
    """A named Parameter of the floating-point `dtype`."""
    return Parameter(values, name=name, dtype=floating(dtype))


def uniform(shape: Shape, fan_in: int) -> Array:
    """Values within ±1/√fan_in: the start for a layer that does not know its activation."""
    return generator().uniform(-(fan_in**-0.5), fan_in**-0.5, shape)


def suited_to(rectifier: bool, n_in: int, n_out: int) -> Array:
    """Normal weights whose spread keeps signals about the same size from layer to layer.

    A rectifier discards half of its input, so the variance is 2/n_in (He). For anything else it
    is 2/(n_in + n_out) (Glorot), a compromise between the forward and the backward pass.
    """
    fans = n_in if rectifier else n_in + n_out
    return generator().normal(0, (2 / fans) ** 0.5, (n_in, n_out))
