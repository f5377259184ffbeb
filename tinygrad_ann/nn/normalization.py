"""Rescale activations to mean 0 and variance 1, across a batch or within each sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn import init
from tinygrad_ann.nn.arguments import as_floats, count, fraction, in_dtype
from tinygrad_ann.nn.module import Buffer, Module
from tinygrad_ann.ops import fused


@pure
class BatchNorm(Module):
    """Batch normalisation of axis 1, for inputs with any of the `layouts`."""

    layouts: dict[int, str]  # by number of axes

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_features = count("num_features", num_features)
        self.eps = fraction("eps", eps)
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats
        ones = np.ones(num_features, init.floating(dtype))
        self.weight = init.parameter(ones, "γ", dtype) if affine else None
        self.bias = init.parameter(0 * ones, "β", dtype) if affine else None
        if track_running_stats:
            self.running_mean = Buffer(0 * ones, name="μ")
            self.running_var = Buffer(ones, name="σ²")
            self.num_batches_tracked = Buffer(0)

    def forward(self, x: Operand) -> Operand:
        kept = self.running_mean if self.track_running_stats else self.weight
        x = as_floats(x) if kept is None else in_dtype(x, kept.dtype)
        if x.ndim not in self.layouts or x.shape[1] != self.num_features:
            wanted = " or ".join(each.format(self.num_features) for each in self.layouts.values())
            raise self._expected(f"shape {wanted}", x.shape)

        def along_channels(vector: Operand) -> Operand:
            return vector if x.ndim == 2 else vector.reshape(-1, *[1] * (x.ndim - 2))

        if self.training or not self.track_running_stats:
            y = self._by_batch_statistics(x)
        else:
            mean, variance = along_channels(self.running_mean), along_channels(self.running_var)
            y = (x - mean) * (variance + self.eps) ** -0.5
        if self.weight is None:
            return y
        return fused.scale_shift(y, along_channels(self.weight), along_channels(self.bias))

    def _by_batch_statistics(self, x: Operand) -> Operand:
        axes, n = (0, *range(2, x.ndim)), x.size // self.num_features
        if n < 2:
            fix = "Call model.eval() to predict, or train on larger batches."
            raise self._expected("more than one value per feature while training", x.shape, fix)
        mean = fused.average(x, axes=axes)
        variance = fused.variance_about(x, mean, axes=axes)
        if self.track_running_stats:
            seen = self.num_batches_tracked.detach() + 1
            self.num_batches_tracked.data = seen
            momentum = 1 / seen if self.momentum is None else self.momentum
            for running, latest, factor in [
                (self.running_mean, mean, 1),
                (self.running_var, variance, n / (n - 1)),  # the unbiased estimate
            ]:
                running.data = fused.running_average(running, latest, momentum, factor=factor)
        return fused.standardize(x, mean, variance, axes=axes, eps=self.eps)


@pure
class BatchNorm1d(BatchNorm):
    """(x − mean) / √(variance + eps) · weight + bias, for each feature across the batch.

    Training uses the batch's own statistics, and moves `running_mean` and `running_var` towards
    them by `momentum` (None weighs all batches equally). After `.eval()` it uses those instead.
    """

    layouts = {2: "(batch, {})", 3: "(batch, {}, length)"}  # noqa: RUF012


@pure
class BatchNorm2d(BatchNorm):
    """As `BatchNorm1d`, for each channel of images, across the batch and all pixels."""

    layouts = {4: "(batch, {}, height, width)"}  # noqa: RUF012


@pure
class LayerNorm(Module):
    """(x − mean) / √(variance + eps) · weight + bias, over the last axes of each sample."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _checked_shape(normalized_shape)
        self.eps = fraction("eps", eps)
        self.elementwise_affine = elementwise_affine
        self.weight = self.bias = None
        if elementwise_affine:
            self.weight = init.parameter(np.ones(shape), "γ", dtype)
            self.bias = init.parameter(np.zeros(shape), "β", dtype) if bias else None

    def forward(self, x: Operand) -> Operand:
        x = as_floats(x) if self.weight is None else in_dtype(x, self.weight.dtype)
        shape = self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise self._expected(f"shape (…, {', '.join(map(str, shape))})", x.shape)
        y = _by_rows(x, math.prod(shape), self.eps)
        if self.weight is None:
            return y
        return (
            y * self.weight if self.bias is None else fused.scale_shift(y, self.weight, self.bias)
        )


@pure
class GroupNorm(Module):
    """As `LayerNorm`, over each of `num_groups` sets of channels, with all their pixels.

    The input is (batch, channels, …), and each channel has its own weight and bias.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_groups = count("num_groups", num_groups)
        self.num_channels = count("num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}.")
        self.eps, self.affine = fraction("eps", eps), affine
        self.weight = init.parameter(np.ones(self.num_channels), "γ", dtype) if affine else None
        self.bias = init.parameter(np.zeros(self.num_channels), "β", dtype) if affine else None

    def forward(self, x: Operand) -> Operand:
        x = as_floats(x) if self.weight is None else in_dtype(x, self.weight.dtype)
        if x.shape[1:2] != (self.num_channels,):
            raise self._expected(f"shape (batch, {self.num_channels}, …)", x.shape)
        y = _by_rows(x, math.prod(x.shape[1:]) // self.num_groups, self.eps)
        if self.weight is None or self.bias is None:
            return y
        along_channels = (-1, *[1] * (x.ndim - 2))
        return fused.scale_shift(y, *(p.reshape(along_channels) for p in (self.weight, self.bias)))


@pure
class RMSNorm(Module):
    """x / √(mean(x²) + eps) · weight, over the last axes. `eps` defaults to that of the dtype."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape = shape = _checked_shape(normalized_shape)
        self.eps = None if eps is None else fraction("eps", eps)
        self.elementwise_affine = elementwise_affine
        self.weight = init.parameter(np.ones(shape), "γ", dtype) if elementwise_affine else None

    def forward(self, x: Operand) -> Operand:
        x = as_floats(x) if self.weight is None else in_dtype(x, self.weight.dtype)
        shape = self.normalized_shape
        if x.shape[-len(shape) :] != shape:
            raise self._expected(f"shape (…, {', '.join(map(str, shape))})", x.shape)
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        y = x * ((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) ** -0.5
        return y if self.weight is None else y * self.weight


def _checked_shape(sizes: Any) -> tuple[int, ...]:
    return tuple(count("normalized_shape", size) for size in np.atleast_1d(sizes).tolist())


def _by_rows(x: Operand, length: int, eps: float) -> Operand:
    """`x` with each run of `length` elements brought to mean 0 and variance 1."""
    rows = x.reshape(-1, length)
    mean = fused.average(rows, axes=(1,))
    variance = fused.variance_about(rows, mean, axes=(1,))
    return fused.standardize(rows, mean, variance, axes=(1,), eps=eps).reshape(x.shape)
