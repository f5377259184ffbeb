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
            seen = self.num_batches_tracked + 1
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
        sizes = np.atleast_1d(normalized_shape).tolist()
        self.normalized_shape = shape = tuple(count("normalized_shape", size) for size in sizes)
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
        rows = x.reshape(-1, math.prod(shape))
        mean = fused.average(rows, axes=(1,))
        variance = fused.variance_about(rows, mean, axes=(1,))
        y = fused.standardize(rows, mean, variance, axes=(1,), eps=self.eps).reshape(x.shape)
        if self.weight is None:
            return y
        return (
            y * self.weight if self.bias is None else fused.scale_shift(y, self.weight, self.bias)
        )
