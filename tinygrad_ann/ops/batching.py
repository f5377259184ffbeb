"""The ways in which an operation can be done for many rows at once, as `tg.vmap` needs.

An operation declares its way with `batches=`: a function from a `Batch` to the result, which has
the rows along its first axis. Without one, or if that gives None, the rows are done in a loop.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.primitive import Primitive
from tinygrad_ann.engine.values import Operand, Shape, shape_of


class Batch(NamedTuple):
    """A call of `op` for `size` rows. The inputs that are `batched` have these as a first axis."""

    op: Primitive
    inputs: list[Operand]
    batched: list[bool]
    options: dict[str, Any]
    size: int

    def shape(self, position: int) -> Shape:
        """The shape of an input, as one row has it."""
        return shape_of(self.inputs[position])[self.batched[position] :]

    def row(self, i: int) -> list[Operand]:
        """The inputs of one row."""
        return [x[i] if has_rows else x for x, has_rows in zip(self.inputs, self.batched)]

    def padded(self, position: int, ndim: int) -> Operand:
        """An input, such that its rows broadcast against rows that have `ndim` axes."""
        x = self.inputs[position]
        if not self.batched[position] or len(shape := x.shape[1:]) >= ndim:
            return x
        return x.reshape((self.size, *[1] * (ndim - len(shape)), *shape))

    def with_rows(self, position: int) -> Operand:
        """An input, repeated for each row if it is not batched."""
        x = self.inputs[position]
        return x if self.batched[position] else np.broadcast_to(x, (self.size, *shape_of(x)))

    def every_input(self) -> list[Operand]:
        """All of the inputs, each `with_rows`."""
        return list(map(self.with_rows, range(len(self.inputs))))

    def run(self, *inputs: Operand, **changed: Any) -> Operand:
        """The operation on these inputs, with some options changed."""
        return self.op.apply(*inputs, **self.options | changed)


def pointwise(call: Batch) -> Operand:
    """For inputs that broadcast against each other."""
    positions = range(len(call.inputs))
    ndim = max([len(call.shape(i)) for i in positions])
    return call.run(*[call.padded(i, ndim) for i in positions])


def leading(call: Batch) -> Operand:
    """For an operation that takes any leading axes as a stack, as `inv` does."""
    return call.run(*call.every_input())


def along_axes(call: Batch) -> Operand:
    """For an operation whose option `axis`, or `axes`, moves up by one."""
    key = "axis" if "axis" in call.options else "axes"
    axis, ndim = call.options[key], len(call.shape(0))
    if axis is None:
        axis = tuple(range(ndim))
    elif not ndim and not call.op.variadic:
        return None
    return call.run(*call.every_input(), **{key: _shifted(axis, ndim + call.op.variadic)})


def _shifted(axis: Any, ndim: int) -> Any:
    if isinstance(axis, tuple):
        return tuple([_shifted(each, ndim) for each in axis])
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis + (axis >= 0)


def along_one_axis(call: Batch) -> Operand:
    """The same for an operation to which an `axis` of None means its input flattened."""
    if call.options["axis"] is not None:
        return along_axes(call)
    result = call.run(call.inputs[0].reshape((call.size, -1)), axis=1)
    keeps = call.options.get("keepdims")
    return result.reshape((call.size, *[1] * len(call.shape(0)))) if keeps else result


def with_option(key: str, change: Callable[[Any, int], Any]) -> Callable[[Batch], Operand]:
    """For an operation that only needs `change(option, size)` in place of one option."""
    return lambda call: call.run(*call.inputs, **{key: change(call.options[key], call.size)})


def merged(*positions: int) -> Callable[[Batch], Operand]:
    """For a layer whose inputs at `positions`, result and option `shape` begin with a batch axis.

    The rows are joined to that axis. Its other inputs must be the same for all rows.
    """

    def rule(call: Batch) -> Operand:
        if any(has_rows for i, has_rows in enumerate(call.batched) if i not in positions):
            return None
        inputs, length = list(call.inputs), call.shape(positions[0])[0]
        for i in positions:
            inputs[i] = call.with_rows(i).reshape((call.size * length, *call.shape(i)[1:]))
        shape = call.options.get("shape")
        result = call.run(*inputs, **({"shape": (call.size * length, *shape[1:])} if shape else {}))
        return result.reshape((call.size, length, *result.shape[1:]))

    return rule


def of_labels(call: Batch) -> Operand:
    """For a loss of scores and labels, whose option `reduction` must keep the rows apart."""
    losses = call.run(*call.every_input(), reduction="none")
    reduction, own = call.options.get("reduction", "mean"), tuple(range(1, losses.ndim))
    if reduction == "none" or not own:
        return losses
    return losses.mean(own) if reduction == "mean" else losses.sum(own)


def product(call: Batch) -> Operand:
    """For `a @ b`. Where it can be, this is one large product and not a stack of small ones."""
    a, b = call.inputs[:2]
    left, right = call.shape(0), call.shape(1)
    if not left or not right:
        return None
    if not call.batched[1] and len(right) <= 2:
        return _joined(a, b)
    if not call.batched[0] and len(right) == 1 and len(left) <= 2:
        return _joined(b, a.T)
    ndim = max(len(left), len(right), 2)
    a = a[..., None, :] if len(left) == 1 else a
    b = b[..., None] if len(right) == 1 else b
    matrices = call._replace(inputs=[a, b])
    result = matrices.padded(0, ndim) @ matrices.padded(1, ndim)
    shape = (*result.shape[:-2], *left[-2:-1], *right[1:][-1:])
    return result if result.shape == shape else result.reshape(shape)


def _joined(a: Operand, b: Operand) -> Operand:
    if a.ndim == 2 or not a.size:
        return a @ b
    return (a.reshape((-1, a.shape[-1])) @ b).reshape((*a.shape[:-1], *b.shape[1:]))


def affine(call: Batch) -> Operand:
    """For `x @ weight + bias`."""
    x, weight, bias = call.inputs
    if call.batched == [True, False, False] and x.ndim == 2:
        return call.run(x, weight, bias)
    has_rows = any(call.batched[:2])
    result = product(call) if has_rows else x @ weight
    return None if result is None else result + call.padded(2, result.ndim - has_rows)


def kernel_gradients(call: Batch) -> Operand:
    """For a convolution's kernel gradient: each row's maps times its images' shifted copies."""
    (maps, images), down, across = call.every_input(), call.options["down"], call.options["across"]
    size, _, channels, height, width = images.shape
    padded = np.pad(
        images, (*[(0, 0)] * 3, (down.before, down.after), (across.before, across.after))
    )
    by_channel = padded.swapaxes(1, 2)
    taps = [by_channel[..., i, j] for i in down.taps(height) for j in across.taps(width)]
    patches = np.stack(taps, 2).reshape((size, channels * len(taps), -1))
    kernels = maps.swapaxes(1, 2).reshape((size, maps.shape[2], -1)) @ patches.mT
    return kernels.reshape((size, -1, channels, down.size, across.size))
