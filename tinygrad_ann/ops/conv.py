"""Slide a window over images: convolution and pooling.

Images have shape (batch, channels, height, width). In memory, though, a convolution's result has
the batch as its innermost axis, so that every shifted slice of it is made of long runs.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.values import Array, Shape
from tinygrad_ann.ops import batching

STRIP = 2**20  # elements in the shifted copies of an image, from which it is taken in strips
MOST_STRIPS = 16


class Window(NamedTuple):
    """How a window moves along one axis. A *tap* is one position within the window."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: int = 0  # the padding at each end
    after: int = 0

    @property
    def span(self) -> int:
        """The distance that the window covers."""
        return (self.size - 1) * self.dilation + 1

    def padded(self, length: int) -> int:
        """The length of an axis with its padding."""
        return self.before + length + self.after

    def stops(self, length: int) -> int:
        """The number of places where the window fits along an axis: the output's length."""
        return (self.padded(length) - self.span) // self.stride + 1

    def taps(self, length: int) -> list[slice]:
        """For each tap, the elements of the padded axis that it meets."""
        reach = (self.stops(length) - 1) * self.stride + 1
        return [slice(i, i + reach, self.stride) for i in range(0, self.span, self.dilation)]

    def inside(self, length: int) -> slice:
        """The part of the padded axis that is not padding."""
        return slice(self.before, self.before + length)


# Convolution. Each row of the output is one matrix product: the kernels, flattened, times the
# patches of the image under that row. Arrays are arranged (height, channels, width, batch).


def _arranged(images: Array) -> Array:
    return images.transpose(2, 1, 3, 0)


def _as_images(arranged: Array) -> Array:
    return arranged.transpose(3, 1, 0, 2)


def _zeros(like: Array, *shape: int) -> Array:
    return np.zeros(shape, like.dtype, like=like)


def _bands(rows: Array, window: Window) -> Array:
    """At each stop of `window`, the matrices under it as one matrix. Undilated, this is a view."""
    spans = sliding_window_view(rows, window.span, axis=0)
    bands = spans[:: window.stride, :, :, :: window.dilation].transpose(0, 3, 1, 2)
    return bands.reshape(len(bands), window.size * rows.shape[1], rows.shape[2])


def _strips(height: int, elements: int) -> list[slice]:
    """The rows in a few runs, so that only a part of `elements` is in memory at a time."""
    length = -(-height // min(elements // STRIP + 1, MOST_STRIPS))
    return [slice(top, min(top + length, height)) for top in range(0, height, length)]


def _patches(x: Array, down: Window, across: Window) -> Iterator[tuple[slice, Array]]:
    """Per output row, a matrix with a patch in each column. Only sideways shifts are copied."""
    batch, channels, height, width = x.shape
    padded = _zeros(x, down.padded(height), channels, across.padded(width), batch)
    padded[down.inside(height), :, across.inside(width)] = _arranged(x)
    for strip in _strips(down.stops(height), x.size * across.size):
        under = padded[strip.start * down.stride : (strip.stop - 1) * down.stride + down.span]
        shifted = np.stack([under[:, :, tap] for tap in across.taps(width)], axis=2)
        rows = shifted.reshape(len(under), channels * across.size, across.stops(width) * batch)
        yield strip, _bands(rows, down)


def _convolve(x: Array, kernel: Array, bias: Array | None, down: Window, across: Window) -> Array:
    height, filters, width = down.stops(x.shape[2]), len(kernel), across.stops(x.shape[3])
    flat = kernel.transpose(0, 2, 1, 3).reshape(filters, -1)
    rows = np.empty((height, filters, width * len(x)), np.result_type(x, kernel), like=x)
    for strip, patches in _patches(x, down, across):
        part = np.matmul(flat, patches, out=rows[strip])
        if bias is not None:
            part += bias[:, None]
    return _as_images(rows.reshape(height, filters, width, len(x)))


def _kernel_gradient(g: Array, x: Array, down: Window, across: Window) -> Array:
    batch, filters, height, width = g.shape
    rows = np.ascontiguousarray(_arranged(g), like=g).reshape(height, filters, width * batch)
    parts = (
        np.add.reduce(patches @ rows[strip].mT) for strip, patches in _patches(x, down, across)
    )
    total: Array = reduce(np.add, parts)
    return total.reshape(down.size, -1, across.size, filters).transpose(3, 1, 0, 2).copy()


def _image_gradient(g: Array, kernel: Array, shape: Shape, down: Window, across: Window) -> Array:
    batch, channels, height, width = shape
    filters, columns = g.shape[1], g.shape[3] * batch
    # Downwards, this is a convolution of g, spaced out by the stride, with the kernel upside down.
    spaced = _zeros(g, down.padded(height) + down.span - 1, filters, g.shape[3], batch)
    spaced[down.span - 1 :: down.stride][: g.shape[2]] = _arranged(g)
    rows = spaced.reshape(len(spaced), filters, columns)
    bands = _bands(rows, down._replace(stride=1))[down.inside(height)]
    flipped = kernel[:, :, ::-1].transpose(3, 1, 2, 0).reshape(across.size * channels, -1)
    # Sideways, each shifted copy goes back to where it came from.
    dtype = np.result_type(g, kernel)
    padded = np.zeros((height, channels, across.padded(width), batch), dtype, like=g)
    for strip in _strips(height, padded.size * across.size):
        shifted = flipped @ bands[strip]
        shifted = shifted.reshape(len(shifted), across.size, channels, g.shape[3], batch)
        for i, tap in enumerate(across.taps(width)):
            padded[strip, :, tap] += shifted[:, i]
    return _as_images(padded[:, :, across.inside(width)])


# Each of these three is linear in both inputs, and has the other two as its derivatives.
conv: Operation = primitive(
    "conv",
    lambda x, kernel, **windows: _convolve(x, kernel, None, **windows),
    lambda g, y, x, kernel, **windows: conv_transpose(g, kernel, shape=x.shape, **windows),
    lambda g, y, x, kernel, **windows: correlate(g, x, **windows),
    role="convolution",
    batches=batching.merged(0),
)
conv_transpose: Operation = primitive(
    "conv_transpose",
    _image_gradient,
    lambda g, y, maps, kernel, shape, **windows: conv(g, kernel, **windows),
    lambda g, y, maps, kernel, shape, **windows: correlate(maps, g, **windows),
    role="convolution",
    batches=batching.merged(0),
)
correlate: Operation = primitive(
    "conv_correlate",
    _kernel_gradient,
    lambda g, y, maps, x, **windows: conv(x, g, **windows),
    lambda g, y, maps, x, **windows: conv_transpose(maps, g, shape=x.shape, **windows),
    role="convolution",
    batches=batching.kernel_gradients,
)
conv_with_bias: Operation = primitive(
    "conv_with_bias",
    _convolve,
    lambda g, y, x, kernel, bias, **windows: conv_transpose(g, kernel, shape=x.shape, **windows),
    lambda g, y, x, kernel, bias, **windows: correlate(g, x, **windows),
    lambda g, y, x, kernel, bias, **windows: g.sum((0, 2, 3)),
    role="convolution",
    batches=batching.merged(0),
)


# Pooling. What one tap meets, over all windows, is a strided slice in the shape of the output.


def _slices(shape: Shape, down: Window, across: Window) -> list[tuple[slice, ...]]:
    every = slice(None)
    return [(every, every, i, j) for i in down.taps(shape[2]) for j in across.taps(shape[3])]


def _canvas(like: Array, shape: Shape, fill: float, down: Window, across: Window) -> Array:
    """Room for padded images of `shape`, laid out in memory as `like` is."""
    return np.full_like(
        like, fill, shape=(*shape[:2], down.padded(shape[2]), across.padded(shape[3]))
    )


def _under_taps(x: Array, fill: float, down: Window, across: Window) -> list[Array]:
    padded = x
    if down.before or down.after or across.before or across.after:
        padded = _canvas(x, x.shape, fill, down, across)
        padded[:, :, down.inside(x.shape[2]), across.inside(x.shape[3])] = x
    return [padded[index] for index in _slices(x.shape, down, across)]


def _overlap_add(
    parts: Iterator[Array], like: Array, shape: Shape, down: Window, across: Window
) -> Array:
    """The transpose of `_under_taps`: images of `shape` with each part added under its tap."""
    padded = _canvas(like, shape, 0, down, across)
    overlapping = down.stride < down.span or across.stride < across.span
    for index, part in zip(_slices(shape, down, across), parts):
        padded[index] = padded[index] + part if overlapping else part
    return padded[:, :, down.inside(shape[2]), across.inside(shape[3])]


def _winners(x: Array, largest: Array, down: Window, across: Window) -> Iterator[Array]:
    """For each tap, the windows in which it is the first to hold the `largest` value."""
    undecided = np.ones_like(largest, bool)
    for values in _under_taps(x, -np.inf, down, across):
        wins = (values == largest) & undecided
        undecided ^= wins
        yield wins


def _to_winners(g: Array, x: Array, largest: Array, down: Window, across: Window) -> Array:
    alike = np.empty_like(largest, g.dtype)  # arrays that share a layout combine far faster
    alike[...] = g
    parts = (alike * wins for wins in _winners(x, largest, down, across))
    return _overlap_add(parts, alike, x.shape, down, across)


def _from_winners(g: Array, x: Array, largest: Array, down: Window, across: Window) -> Array:
    pairs = zip(_under_taps(g, 0, down, across), _winners(x, largest, down, across))
    return reduce(np.add, (values * wins for values, wins in pairs))


def _average(x: Array, down: Window, across: Window) -> Array:
    return reduce(np.add, _under_taps(x, 0, down, across)) / (down.size * across.size)


def _share_out(g: Array, shape: Shape, down: Window, across: Window) -> Array:
    taps = down.size * across.size
    return _overlap_add(iter([g / taps] * taps), g, shape, down, across)


max_pool: Operation = primitive(
    "max_pool",
    lambda x, **windows: reduce(np.maximum, _under_taps(x, -np.inf, **windows)),
    lambda g, y, x, **windows: max_unpool(g, x, y, **windows),
    selects=True,
    batches=batching.merged(0),
)
max_unpool: Operation = primitive(
    "max_unpool",
    _to_winners,
    lambda g, y, pooled, x, largest, **windows: max_select(g, x, largest, **windows),
    None,
    None,
    batches=batching.merged(0, 1, 2),
)
max_select: Operation = primitive(
    "max_select",
    _from_winners,
    lambda g, y, images, x, largest, **windows: max_unpool(g, x, largest, **windows),
    None,
    None,
    selects=True,
    batches=batching.merged(0, 1, 2),
)
avg_pool: Operation = primitive(
    "avg_pool",
    _average,
    lambda g, y, x, **windows: avg_unpool(g, shape=x.shape, **windows),
    kind="linear",
    batches=batching.merged(0),
)
avg_unpool: Operation = primitive(
    "avg_unpool",
    _share_out,
    lambda g, y, pooled, shape, **windows: avg_pool(g, **windows),
    kind="linear",
    batches=batching.merged(0),
)
