"""Run a convolution backwards, to make a large image from a small one, as a generator does."""

from __future__ import annotations

import math
from typing import Any

from tinygrad_ann import ops
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn import init
from tinygrad_ann.nn.arguments import count, in_dtype, per_axis
from tinygrad_ann.nn.convolution import Size, Sliding, checked_groups
from tinygrad_ann.ops.conv import Window, conv_transpose


@pure
class ConvTranspose(Sliding):
    """A transposed convolution along any number of `axes`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(kernel_size, stride, per_axis("padding", padding, self.axes, 0), dilation)
        self.in_channels = count("in_channels", in_channels)
        self.out_channels = count("out_channels", out_channels)
        self.groups = checked_groups(groups, in_channels, out_channels)
        self.output_padding = per_axis("output_padding", output_padding, self.axes, least=0)
        if any(extra >= stride for extra, stride in zip(self.output_padding, self.stride)):
            raise ValueError(f"output_padding={output_padding} must be less than stride={stride}.")
        shape = (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        fan = math.prod(shape[1:])
        self.weight = init.parameter(init.uniform(shape, fan), "K", dtype)
        self.bias = None
        if bias:
            self.bias = init.parameter(init.uniform((self.out_channels,), fan), "b", dtype)

    def forward(self, x: Operand) -> Operand:
        x = in_dtype(x, self.weight.dtype)
        self._check(x, self.in_channels)
        windows = [self._window(axis) for axis in range(self.axes)]
        leading, lengths = x.shape[: -self.axes - 1], x.shape[-self.axes :]
        sizes = [
            (n - 1) * window.stride + window.span - window.padded(0) + extra
            for n, window, extra in zip(lengths, windows, self.output_padding)
        ]
        if min(sizes) < 1:
            raise self._expected("an input that its padding does not cut away", x.shape)
        # A signal is an image that is one row high.
        down, across = [Window(1), *windows][-2:]
        images = x.reshape(math.prod(leading), self.in_channels, *(1, *lengths)[-2:])
        kernel = self.weight if self.axes == 2 else self.weight[:, :, None]
        shape = (len(images), kernel.shape[1], *(1, *sizes)[-2:])
        if self.groups == 1:
            y = conv_transpose(images, kernel, shape=shape, down=down, across=across)
        else:
            pairs = zip(ops.split(images, self.groups, 1), ops.split(kernel, self.groups))
            parts = [conv_transpose(*pair, shape=shape, down=down, across=across) for pair in pairs]
            y = ops.concatenate(parts, 1)
        y = y if self.bias is None else y + self.bias.reshape(-1, 1, 1)
        return y.reshape(*leading, self.out_channels, *sizes)


@pure
class ConvTranspose1d(ConvTranspose):
    """As `ConvTranspose2d`, for signals."""

    axes = 1


@pure
class ConvTranspose2d(ConvTranspose):
    """Each pixel adds a copy of the kernel, times its value, to the output, `stride` pixels apart.

    `weight` has shape (in, out / groups, height, width). `padding` is cut off each side, and
    `output_padding` is added to the far one.
    """

    axes = 2
