"""Let a Tensor be used like an array: operators, indexing, and the operations as methods."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias

from tinygrad_ann import ops
from tinygrad_ann.engine.backward import backward
from tinygrad_ann.engine.conversions import Conversions
from tinygrad_ann.engine.fast_path import binary
from tinygrad_ann.engine.lending import settled
from tinygrad_ann.engine.mode import is_recording
from tinygrad_ann.engine.primitive import Operation, detach
from tinygrad_ann.engine.tensor import Tensor, is_tensor, value_of
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.ops import dispatch, pytorch_hints
from tinygrad_ann.ops.dispatch import as_operator
from tinygrad_ann.ops.indexing import getitem, plain_index

P = ParamSpec("P")
Binary: TypeAlias = "Callable[[Any, Operand], Tensor]"


def _method(operation: Callable[Concatenate[Any, P], Any]) -> Callable[Concatenate[Any, P], Tensor]:
    """An operation is its own method. This only tells type checkers that it returns a Tensor."""
    return operation


def _augmented(operation: Operation) -> Binary:
    operator = as_operator(operation)

    def method(self: Tensor, other: Operand) -> Any:
        if self.op is not None or not self.requires_grad:
            return operator(self, other)
        if is_recording():
            raise RuntimeError(
                "A leaf that requires a gradient cannot be changed in place while recording. To "
                "update it, write `p.data -= step`, or do so inside `with tg.no_grad():`. To "
                "compute with it, write `y = p - step`."
            )
        self.data = operation(self, other)
        return self

    return method


def _equality(operation: Operation) -> Callable[[Any, Any], Any]:
    operator = as_operator(operation)
    return lambda self, other: (
        NotImplemented if other is None or isinstance(other, str) else operator(self, other)
    )


class Methods(Conversions):
    """The array-like half of Tensor, which the end of this file adds to it."""

    backward = pytorch_hints.explains_keywords(backward)

    __add__ = binary(ops.add)
    __sub__ = binary(ops.subtract)
    __mul__ = binary(ops.multiply)
    __truediv__ = binary(ops.divide)
    __floordiv__ = as_operator(ops.floor_divide)
    __mod__ = as_operator(ops.remainder)
    __pow__ = binary(ops.power)
    __matmul__ = binary(ops.matmul)
    __neg__ = _method(ops.negative)
    __pos__ = _method(ops.positive)
    __abs__ = _method(ops.abs)
    __round__ = _method(ops.round)

    __radd__ = binary(ops.add, reflected=True)
    __rsub__ = binary(ops.subtract, reflected=True)
    __rmul__ = binary(ops.multiply, reflected=True)
    __rtruediv__ = binary(ops.divide, reflected=True)
    __rfloordiv__ = as_operator(ops.floor_divide, reflected=True)
    __rmod__ = as_operator(ops.remainder, reflected=True)
    __rpow__ = binary(ops.power, reflected=True)
    __rmatmul__ = binary(ops.matmul, reflected=True)

    __iadd__ = _augmented(ops.add)
    __isub__ = _augmented(ops.subtract)
    __imul__ = _augmented(ops.multiply)
    __itruediv__ = _augmented(ops.divide)
    __ifloordiv__ = _augmented(ops.floor_divide)
    __imod__ = _augmented(ops.remainder)
    __ipow__ = _augmented(ops.power)
    __imatmul__ = _augmented(ops.matmul)

    __lt__ = as_operator(ops.less)
    __le__ = as_operator(ops.less_equal)
    __gt__ = as_operator(ops.greater)
    __ge__ = as_operator(ops.greater_equal)
    __eq__ = _equality(ops.equal)
    __ne__ = _equality(ops.not_equal)
    __hash__ = object.__hash__
    __and__ = __rand__ = as_operator(ops.bitwise_and)
    __or__ = __ror__ = as_operator(ops.bitwise_or)
    __xor__ = __rxor__ = as_operator(ops.bitwise_xor)
    __invert__ = _method(ops.invert)

    __array_ufunc__ = dispatch.array_ufunc
    __array_function__ = dispatch.array_function
    __getitem__ = _method(getitem)

    abs = _method(ops.abs)
    sign = _method(ops.sign)
    exp = _method(ops.exp)
    expm1 = _method(ops.expm1)
    log = _method(ops.log)
    log1p = _method(ops.log1p)
    log2 = _method(ops.log2)
    log10 = _method(ops.log10)
    sqrt = _method(ops.sqrt)
    square = _method(ops.square)
    reciprocal = _method(ops.reciprocal)
    sin = _method(ops.sin)
    cos = _method(ops.cos)
    tan = _method(ops.tan)
    sinh = _method(ops.sinh)
    cosh = _method(ops.cosh)
    arcsin = _method(ops.arcsin)
    arccos = _method(ops.arccos)
    arctan = _method(ops.arctan)
    floor = _method(ops.floor)
    ceil = _method(ops.ceil)
    round = _method(ops.round)
    clip = _method(ops.clip)
    maximum = _method(ops.maximum)
    minimum = _method(ops.minimum)

    tanh = _method(ops.tanh)
    sigmoid = _method(ops.sigmoid)
    relu = _method(ops.relu)
    leaky_relu = _method(ops.leaky_relu)
    elu = _method(ops.elu)
    gelu = _method(ops.gelu)
    silu = _method(ops.silu)
    rbf = _method(ops.rbf)
    softplus = _method(ops.softplus)
    softmax = _method(ops.softmax)
    log_softmax = _method(ops.log_softmax)
    logsumexp = _method(ops.logsumexp)

    sum = _method(ops.sum)
    mean = _method(ops.mean)
    prod = _method(ops.prod)
    max = _method(ops.max)
    min = _method(ops.min)
    var = _method(ops.var)
    std = _method(ops.std)
    cumsum = _method(ops.cumsum)
    cumprod = _method(ops.cumprod)
    argmax = _method(ops.argmax)
    argmin = _method(ops.argmin)
    argsort = _method(ops.argsort)
    any = _method(ops.any)
    all = _method(ops.all)

    astype = _method(ops.astype)
    copy = conj = _method(ops.copy)
    real = property(ops.copy)
    ravel = _method(ops.ravel)
    flatten = _method(ops.flatten)
    squeeze = _method(ops.squeeze)
    swapaxes = _method(ops.swapaxes)
    take = _method(ops.take)
    diagonal = _method(ops.diagonal)
    trace = _method(ops.trace)
    dot = _method(ops.dot)

    def detach(self) -> Tensor:
        """The same value, cut off from the graph."""
        detached: Tensor = detach(self)
        return detached

    def named(self, name: str) -> Self:
        """Label this tensor for pictures and messages, and return it."""
        self.name: str | None = str(name)
        return self

    @property
    def inputs(self: Any) -> tuple[Tensor, ...]:
        """The tensors that `.op` was applied to, with plain numbers and arrays wrapped."""
        pairs = zip(settled(self).record.inputs, self.record.seen)
        return tuple(x if is_tensor(x) else Tensor(seen) for x, seen in pairs)

    def reshape(self, *shape: Any, order: str = "C") -> Tensor:
        """The same elements in another shape, given as a tuple or as separate lengths."""
        result: Tensor = ops.reshape(self, shape[0] if len(shape) == 1 else shape, order)
        return result

    def transpose(self, *axes: Any) -> Tensor:
        """Permute all of the axes, as NumPy does. To exchange two, use `swapaxes`."""
        if len(axes) == 2 and (self.ndim != 2 or axes[0] % 2 == 0):  # (0, 1) would do nothing
            raise ValueError(
                f"transpose lists the new order of all axes, as in NumPy. To exchange two axes, "
                f"as PyTorch's transpose does, write .swapaxes{axes}."
            )
        result: Tensor = ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)
        return result

    @pytorch_hints.explains_keywords
    def repeat(self, repeats: Any, *more: int, axis: int | None = None) -> Tensor:
        """Repeat each element, as NumPy does. To repeat the whole tensor, use `tg.tile`."""
        if more:
            raise TypeError(
                "repeat repeats each element, as in NumPy: write .repeat(n, axis=...). To repeat "
                f"the whole tensor, as PyTorch's repeat does, write tg.tile(t, {(repeats, *more)})."
            )
        result: Tensor = ops.repeat(self, repeats, axis)
        return result

    @pytorch_hints.explains_keywords
    def norm(self, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The Euclidean length, or the norm of order `ord` of each vector along `axis`."""
        if ord not in (None, "fro") and axis is None and self.ndim > 1:
            raise ValueError(
                f"On a matrix, .norm({ord}) could mean two things. For the norm of all elements, "
                f"as in PyTorch, write .ravel().norm({ord}); for NumPy's, tg.norm(t, {ord})."
            )
        result: Tensor = ops.norm(self, ord, axis, keepdims)
        return result

    @property
    def mT(self) -> Tensor:
        """The tensor with its last two axes exchanged: each matrix of a stack, transposed."""
        return self.swapaxes(-1, -2)

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        result: Tensor = ops.transpose(self)
        return result

    @property
    def ndim(self: Any) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self: Any) -> int:
        """The number of elements."""
        return pytorch_hints.Size(math.prod(self.shape))

    def __len__(self: Any) -> int:
        if not self.shape:
            raise TypeError("A tensor with no axes has no length, and cannot be iterated over.")
        return int(self.shape[0])

    def __iter__(self: Any) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(ops.any(self == value))

    def __divmod__(self, other: Operand) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __setitem__(self: Any, index: Any, value: Operand) -> None:
        needs_grad = self.requires_grad or (is_tensor(value) and value.requires_grad)
        if self.op is not None or (needs_grad and is_recording()):
            raise TypeError(
                "Item assignment cannot be differentiated. Build a new tensor with "
                "tg.where(mask, new, t), tg.stack or tg.concatenate. To set a weight, write "
                "`t.data[index] = value`."
            )
        if value_of(self).base is not None and not self._changed and self._keeper is None:
            raise TypeError(
                "This tensor is a slice or rearrangement of another, which writing to it would not "
                "change. Index the original once, as in `t[i, j] = value`, or write to a .copy()."
            )
        data = self.data if self.shape else self.numpy()
        data[plain_index(index)] = value_of(value)
        self.data = data


for _name, _member in (vars(Conversions) | vars(Methods)).items():
    if callable(_member) or isinstance(_member, property):
        setattr(Tensor, _name, _member)
for _name in pytorch_hints.ATTRIBUTES:
    setattr(Tensor, _name, pytorch_hints.Missing(_name))
Tensor.__pandas_priority__ = 5000  # type: ignore[attr-defined]  # leaves `series * t` to us
