"""Layers for images, (batch, channels, height, width), and signals, (batch, channels, length)."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Operation
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn import init
from tinygrad_ann.nn.arguments import as_floats, as_operand, count, in_dtype, per_axis
from tinygrad_ann.nn.module import Module
from tinygrad_ann.ops.conv import Window, avg_pool, conv, conv_with_bias, max_pool

Size: TypeAlias = int | tuple[int, ...]


@pure
class Sliding(Module):
    """What convolution and pooling share: a window that moves along the last `axes` axes."""

    axes: int

    def __init__(
        self, kernel_size: Size, stride: Size, padding: Size | str, dilation: Size
    ) -> None:
        self.kernel_size = per_axis("kernel_size", kernel_size, self.axes)
        self.stride = per_axis("stride", stride, self.axes)
        self.dilation = per_axis("dilation", dilation, self.axes)
        self.padding: tuple[int, ...] | str
        if not isinstance(padding, str):
            self.padding = per_axis("padding", padding, self.axes, least=0)
        elif padding not in ("same", "valid"):
            raise ValueError(f"padding must be a number, 'same' or 'valid', not {padding!r}.")
        elif padding == "same" and max(self.stride) > 1:
            raise ValueError("padding='same' needs stride=1: give the padding as a number instead.")
        else:
            self.padding = padding

    def _window(self, axis: int) -> Window:
        size, dilation = self.kernel_size[axis], self.dilation[axis]
        if isinstance(self.padding, str):
            total = (size - 1) * dilation if self.padding == "same" else 0
        else:
            total = 2 * self.padding[axis]
        return Window(size, self.stride[axis], dilation, total // 2, total - total // 2)

    def _check(self, x: Operand, channels: int | None = None) -> None:
        if x.ndim - self.axes in (1, 2) and channels in (None, x.shape[-self.axes - 1]):
            return
        lengths = "length" if self.axes == 1 else "height, width"
        fix = "Channels come straight after the batch axis: reshape or transpose the input."
        raise self._expected(f"shape (batch, {channels or 'channels'}, {lengths})", x.shape, fix)

    def _slide(self, operation: Operation, x: Operand, *weights: Operand) -> Operand:
        """Apply an operation on batches of images. A signal is an image that is one row high."""
        windows = [self._window(axis) for axis in range(self.axes)]
        leading, lengths = x.shape[: -self.axes], x.shape[-self.axes :]
        if any(window.stops(n) < 1 for window, n in zip(windows, lengths)):
            least = "×".join(str(max(w.span - w.padded(0), 1)) for w in windows)
            fix = "Use padding, a smaller kernel, or less pooling before it."
            raise self._expected(f"an input of size {least} or more", x.shape, fix)
        if x.ndim == 4:
            return operation(x, *weights, down=windows[0], across=windows[1])
        down, across = [Window(1), *windows][-2:]
        images = ops.reshape(x, (*(1, *leading)[-2:], *(1, *lengths)[-2:]))
        y = operation(images, *weights, down=down, across=across)
        return ops.reshape(y, y.shape[2 - len(leading) : 2] + y.shape[-self.axes :])


def checked_groups(groups: int, in_channels: int, out_channels: int) -> int:
    """`groups`, if it divides both numbers of channels."""
    groups = count("groups", groups)
    if in_channels % groups or out_channels % groups:
        raise ValueError(f"groups={groups} must divide both {in_channels} and {out_channels}.")
    return groups


def _grouped(x: Operand, kernel: Operand, groups: int, down: Window, across: Window) -> Operand:
    """For each group, a product of its kernels and its channels' patches."""
    batch, _, height, width = x.shape
    for axis, window in (2, down), (3, across):
        margins = [
            (*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in (window.before, window.after)
        ]
        parts = np.zeros(margins[0], x.dtype), x, np.zeros(margins[1], x.dtype)
        x = ops.concatenate([part for part in parts if part.shape[axis]], axis)
    taps = [x[:, :, i, j] for i in down.taps(height) for j in across.taps(width)]
    pixels, flat = taps[0].shape[2:], kernel.reshape(groups, len(kernel) // groups, -1)
    patches = ops.stack(taps, 2).reshape(batch, groups, flat.shape[2], math.prod(pixels))
    return (flat @ patches).reshape(batch, len(kernel), *pixels)


@pure
class Conv(Sliding):
    """A convolution along any number of `axes`."""

    groups = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)
        self.in_channels = count("in_channels", in_channels)
        self.out_channels = count("out_channels", out_channels)
        self.groups = checked_groups(groups, in_channels, out_channels)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        fan_in = math.prod(shape[1:])
        self.weight = init.parameter(init.uniform(shape, fan_in), "K", dtype)
        self.bias = init.parameter(init.uniform(shape[:1], fan_in), "b", dtype) if bias else None

    def forward(self, x: Operand) -> Operand:
        x = in_dtype(x, self.weight.dtype)
        self._check(x, self.in_channels)
        kernel = self.weight if self.axes == 2 else self.weight[:, :, np.newaxis]
        if self.groups > 1:
            y = self._slide(partial(_grouped, groups=self.groups), x, kernel)
            return y if self.bias is None else y + self.bias.reshape(-1, *[1] * self.axes)
        if self.bias is None:
            return self._slide(conv, x, kernel)
        return self._slide(conv_with_bias, x, kernel, self.bias)


@pure
class Conv1d(Conv):
    """y[n, o, i] = bias[o] + Σ weight[o, c, k] · x[n, c, i·stride + k·dilation], over c and k.

    `padding` is a number of zeros for each end, or "same" to keep the length.
    """

    axes = 1


@pure
class Conv2d(Conv):
    """Slides `out_channels` kernels over images. `weight` has shape (out, in, height, width).

    Each size is one number or (vertical, horizontal). `padding` may be "same", to keep the size.
    `groups` cuts the channels into that many sets, and each kernel sees only its own.
    """

    axes = 2


@pure
class Pool(Sliding):
    """Reduces each window to one number, channel by channel."""

    def __init__(
        self, kernel_size: Size, stride: Size | None, padding: Size, dilation: Size
    ) -> None:
        margins = per_axis("padding", padding, self.axes, least=0)
        super().__init__(kernel_size, kernel_size if stride is None else stride, margins, dilation)
        if any(2 * margin > size for margin, size in zip(margins, self.kernel_size)):
            raise ValueError(
                f"padding={padding} must be at most half of kernel_size={kernel_size}."
            )

    def _pool(self, operation: Operation, reduction: Operation, x: Operand) -> Operand:
        x = as_floats(x)
        self._check(x)
        windows = [self._window(axis) for axis in range(self.axes)]
        if all(w == Window(n, w.stride) for w, n in zip(windows, x.shape[-self.axes :])):
            # One window covers everything, and going through it tap by tap would be slow.
            return reduction(x, axis=tuple(range(x.ndim - self.axes, x.ndim)), keepdims=True)
        return self._slide(operation, x)


@pure
class MaxPool(Pool):
    """Max pooling along any number of `axes`."""

    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)

    def forward(self, x: Operand) -> Operand:
        return self._pool(max_pool, ops.max, x)


@pure
class AvgPool(Pool):
    """Average pooling along any number of `axes`."""

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__(kernel_size, stride, padding, 1)

    def forward(self, x: Operand) -> Operand:
        return self._pool(avg_pool, ops.mean, x)


@pure
class MaxPool1d(MaxPool):
    """The largest value in each window of a signal. `stride` defaults to `kernel_size`."""

    axes = 1


@pure
class MaxPool2d(MaxPool):
    """The largest value in each window of an image. `stride` defaults to `kernel_size`."""

    axes = 2


@pure
class AvgPool1d(AvgPool):
    """The mean of each window of a signal. `stride` defaults to `kernel_size`."""

    axes = 1


@pure
class AvgPool2d(AvgPool):
    """The mean of each window of an image. Padding counts as zeros."""

    axes = 2


@pure
class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`: by default, all but the batch axis."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Operand) -> Operand:
        x = as_operand(x)
        shape = x.shape
        first, last = (i + len(shape) if i < 0 else i for i in (self.start_dim, self.end_dim))
        if not 0 <= first <= last < len(shape):
            wanted = f"an input with axes {self.start_dim} to {self.end_dim}"
            raise self._expected(wanted, shape, "A single sample needs a batch axis: x[None].")
        merged = math.prod(shape[first : last + 1])
        return ops.reshape(x, (*shape[:first], merged, *shape[last + 1 :]))
