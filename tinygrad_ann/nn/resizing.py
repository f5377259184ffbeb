"""Make images or signals larger, or average them down to a given size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Array, Operand
from tinygrad_ann.nn.arguments import as_floats, count, per_axis
from tinygrad_ann.nn.module import Module

_AXES = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,)}


def _mixed(x: Operand, shares: Array, axis: int) -> Operand:
    """New elements along `axis`, which is −1 or −2: each row of `shares` makes one from the old."""
    shares = shares.astype(x.dtype)
    return x @ shares.T if axis == -1 else shares @ x


@pure
class Upsample(Module):
    """Resizes the axes after the channels, to `size` or by `scale_factor`.

    `mode` is "nearest", "linear" for signals or "bilinear" for images. With `align_corners` the
    centres of the corner pixels stay where they are, and otherwise their outer edges do.
    """

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise ValueError("Upsample needs either size or scale_factor, as in scale_factor=2.")
        if mode not in _AXES:
            raise ValueError(f"mode must be one of {list(_AXES)}, not {mode!r}.")
        if mode == "nearest" and align_corners is not None:
            raise ValueError("align_corners is for the modes 'linear' and 'bilinear'.")
        if not all(0 < each < np.inf for each in np.ravel(size or scale_factor or 0)):
            raise ValueError(f"Upsample needs sizes above 0, not {size or scale_factor}.")
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, x: Operand) -> Operand:
        x = as_floats(x)
        axes = x.ndim - 2
        given: Any = self.size or self.scale_factor
        if axes not in _AXES[self.mode] or np.shape(given) not in [(), (axes,)]:
            wanted = f"(batch, channels, …), with axes that suit {self.mode!r} and {given}"
            raise self._expected(wanted, x.shape)
        for axis, each in zip(range(-axes, 0), np.broadcast_to(np.array(given), axes).tolist()):
            old = x.shape[axis]
            new = count("The new size", each if self.size else int(old * each))
            x = self._along(x, axis, new, step=old / new if self.size else 1 / each)
        return x

    def _along(self, x: Operand, axis: int, new: int, step: float) -> Operand:
        old, places = x.shape[axis], np.arange(new)
        if self.mode == "nearest":
            sources = np.minimum(places.astype(np.float32) * np.float32(step), old - 1).astype(int)
            if new % old or not np.array_equal(sources, places // (new // old)):
                return ops.take(x, sources, axis)
            return ops.stack([x] * (new // old), x.ndim + axis + 1).reshape(
                *x.shape[:axis], new, *x.shape[x.ndim + axis + 1 :]
            )
        if self.align_corners:
            centres = np.linspace(0, old - 1, new)
        else:
            centres = np.clip((places + 0.5) * step - 0.5, 0, old - 1)
        return _mixed(x, np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0), axis)


@pure
class AdaptiveAvgPool2d(Module):
    """Averages images of any size down to `output_size`. None keeps the length of an axis."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        sizes = output_size if isinstance(output_size, Sequence) else (output_size,) * 2
        per_axis("output_size", [1 if size is None else size for size in sizes], 2)
        self.output_size = tuple(sizes)

    def forward(self, x: Operand) -> Operand:
        x = as_floats(x)
        if x.ndim not in (3, 4):
            raise self._expected("shape (batch, channels, height, width)", x.shape)
        if self.output_size == (1, 1):
            return ops.mean(x, (-2, -1), keepdims=True)
        for axis, size in zip((-2, -1), self.output_size):
            old = x.shape[axis]
            edges = np.arange((size or old) + 1)[:, None] * old / (size or old)
            # A window takes every element that it touches.
            inside = (np.arange(old) + 1 > edges[:-1]) & (np.arange(old) < edges[1:])
            x = _mixed(x, inside / inside.sum(1, keepdims=True), axis)
        return x
