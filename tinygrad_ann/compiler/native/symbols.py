"""Run NumPy code on arrays that note down what is done to them.

A `Symbol` wraps a real array, so NumPy itself works out every shape, dtype and stride. Taking a
view costs nothing. Anything that computes adds a `Statement`, and anything that cannot be noted
down raises, so that the operation is left to NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_ann.engine.values import Array, Shape


class Unsupported(TypeError):
    """There is no statement for this."""


@dataclass(eq=False)
class Buffer:
    """A stretch of memory. Unless it is `external`, it has a place in the program's workspace."""

    origin: int  # the address of its sample
    size: int  # in bytes
    permanent: bool = False  # whether it is written or read outside the statements
    external: bool = False
    contents: Array | None = None  # a constant's


@dataclass(eq=False)
class Statement:
    """`out = function(*args)`. The arguments are Symbols or NumPy scalars.

    `kind` is "pointwise" (all have the shape of `out`; a reduction is one whose `out` has a stride
    of 0 and is also its first argument), "product", "rows", or "host" for a call of Python.
    """

    kind: str
    function: Any
    out: Symbol
    args: tuple[Any, ...]
    dtypes: tuple[np.dtype[Any], ...] = ()  # to which the arguments are converted first


class Symbol(NDArrayOperatorsMixin):
    """A view of a buffer. A `weak` one stands for a Python number, and never widens an array."""

    def __init__(self, array: Array, buffer: Buffer, script: Script, weak: bool = False) -> None:
        self.array, self.buffer, self.script, self.weak = array, buffer, script, weak
        self.shape: Shape = array.shape
        self.dtype, self.ndim, self.size = array.dtype, array.ndim, array.size
        self.offset: int = array.ctypes.data - buffer.origin

    @property
    def strides(self) -> Shape:
        """In bytes, as NumPy has them."""
        return self.array.strides

    @property
    def steps(self) -> Shape:
        """The strides in elements, with 0 for an axis of length 1."""
        pairs = zip(self.strides, self.shape)
        return tuple(stride // self.dtype.itemsize * (length > 1) for stride, length in pairs)

    @property
    def place(self) -> tuple[Any, ...]:
        """Equal for Symbols that name the same elements in the same order."""
        return self.buffer, self.offset, self.shape, self.steps, self.dtype

    def viewed(self, view: Callable[[Array], Array]) -> Symbol:
        """`view` of this one. If NumPy cannot do that without a copy, a copy is noted down."""
        result = view(self.array)
        if np.may_share_memory(result, self.array):
            return Symbol(result, self.buffer, self.script)
        if not result.size or self.array.flags.c_contiguous:
            raise Unsupported("not a view")
        return self.copy().viewed(view)

    def __getitem__(self, index: Any) -> Symbol:
        index = index if isinstance(index, tuple) else (index,)
        if not all(x is None or x is ... or isinstance(x, (slice, int, np.integer)) for x in index):
            raise Unsupported("an advanced index")
        return self.viewed(lambda array: array[index if ... in index else (*index, ...)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.script.assign(self[index], value)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        """Take the branch that the sample takes, and check on every run that it is the same."""
        self.script.expect(self, bool(self.array))
        return bool(self.array)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise Unsupported("a Symbol has no value")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "reduce":
            return self.script.reduce(ufunc, *args, **options)
        if method != "__call__":
            raise Unsupported(method)
        return self.script.call(ufunc, *args, **options)

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function in _VIEWS:
            return args[0].viewed(lambda array: function(array, *args[1:], **options))
        if function in _METHODS:
            return getattr(args[0], function.__name__)(*args[1:], **options)
        if function in (np.shape, np.ndim, np.size, np.result_type):
            return function(*map(sample_of, args))
        if function in _FILLS:
            return self.script.filled(function, *args, **options)
        if function in (np.stack, np.concatenate):
            return self.script.join(function, *args, **options)
        if function is np.where:
            return self.script.where(*args)
        if function is np.ascontiguousarray:
            return args[0].contiguous()
        raise Unsupported(function.__name__)

    def reshape(self, *shape: Any) -> Symbol:
        return self.viewed(lambda array: array.reshape(*shape))

    def transpose(self, *axes: Any) -> Symbol:
        return self.viewed(lambda array: array.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> Symbol:
        return self.viewed(lambda array: array.swapaxes(first, second))

    def ravel(self, order: Any = "C") -> Symbol:
        return self.viewed(lambda array: array.ravel(order))

    def view(self, dtype: Any) -> Symbol:
        return self.viewed(lambda array: array.view(dtype))

    def broadcast_to(self, shape: Shape) -> Symbol:
        return self if shape == self.shape else self.viewed(lambda a: np.broadcast_to(a, shape))

    @property
    def T(self) -> Symbol:
        return self.transpose()

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True) -> Symbol:
        if not copy and self.dtype == dtype and not self.weak:
            return self
        return self.script.assign(self.script.new(np.empty_like(self.array, dtype, order)), self)

    def copy(self, order: Any = "C") -> Symbol:
        return self.astype(self.dtype, order)

    def contiguous(self) -> Symbol:
        return self if self.array.flags.c_contiguous else self.copy()

    def dot(self, other: Symbol) -> Any:
        if max(self.ndim, other.ndim) > 2:
            raise Unsupported("dot of more than two axes")
        return self @ other

    def sum(self, axis: Any = None, **options: Any) -> Symbol:
        return self.script.reduce(np.add, self, axis, **options)

    def max(self, axis: Any = None, **options: Any) -> Symbol:
        return self.script.reduce(np.maximum, self, axis, **options)

    def min(self, axis: Any = None, **options: Any) -> Symbol:
        return self.script.reduce(np.minimum, self, axis, **options)

    def any(self, axis: Any = None, **options: Any) -> Symbol:
        return self.script.reduce(np.logical_or, self, axis, **options)

    def all(self, axis: Any = None, **options: Any) -> Symbol:
        return self.script.reduce(np.logical_and, self, axis, **options)


_VIEWS = {np.reshape, np.transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.flip}
_VIEWS |= {np.broadcast_to, sliding_window_view}
_METHODS = {np.sum, np.max, np.min, np.any, np.all, np.dot}
_FILLS = {np.zeros, np.ones, np.full, np.empty}
_FILLS |= {np.zeros_like, np.ones_like, np.full_like, np.empty_like}


def sample_of(x: Any) -> Any:
    """What to hand NumPy in place of `x`."""
    if not isinstance(x, Symbol):
        return x
    return x.array.item() if x.weak else x.array


class Script:
    """The statements so far. Each method computes on the samples too, to keep them true."""

    def __init__(self, accepts: Callable[[Statement], bool], matmul: Callable[..., Symbol]) -> None:
        self.statements: list[Statement] = []
        self.phases = [self.statements]
        self._accepts, self._matmul = accepts, matmul

    def begin_phase(self) -> None:
        """See that all statements so far are run before any later one."""
        self.statements = []
        self.phases.append(self.statements)

    def new(self, sample: Any, weak: bool = False, **properties: Any) -> Symbol:
        """A Symbol for a new buffer, laid out like `sample`, which it takes over."""
        array = np.asarray(sample)
        return Symbol(array, Buffer(array.ctypes.data, array.nbytes, **properties), self, weak)

    def constant(self, value: Any) -> Symbol:
        """A buffer that holds `value` for good."""
        array = np.array(value, order="C")
        return self.new(array, permanent=True, contents=array.copy())

    def pointwise(self, function: str, out: Symbol, args: Sequence[Any], dtypes: Any) -> Symbol:
        """Note down `out = function(*args)`."""
        operands = []
        for x, dtype in zip(args, dtypes, strict=True):
            if not isinstance(x, Symbol) and not np.ndim(x):
                operands.append(dtype.type(x))
                continue
            symbol = (x if isinstance(x, Symbol) else self.constant(x)).broadcast_to(out.shape)
            if symbol.place != out.place and np.shares_memory(symbol.array, out.array):
                raise Unsupported("an operand overlaps the result")
            operands.append(symbol)
        statement = Statement("pointwise", function, out, tuple(operands), tuple(dtypes))
        if not out.size or not self._accepts(statement):
            raise Unsupported(function)
        self.statements.append(statement)
        return out

    def assign(self, out: Symbol, value: Any) -> Symbol:
        """`out[...] = value`."""
        if not isinstance(value, Symbol) or value.place != out.place:
            self.pointwise("copy", out, [value], [out.dtype])
            out.array[...] = sample_of(value)
        return out

    def expect(self, condition: Symbol, expected: bool) -> None:
        """Stop the program unless `condition` is as `expected`."""
        flag = self.new(np.zeros(condition.shape, bool))
        self.pointwise("expect", flag, [condition, expected], [flag.dtype] * 2)

    def call(self, ufunc: np.ufunc, *args: Any, out: tuple[Symbol] | None = None) -> Symbol:
        """`ufunc(*args, out=out)`."""
        if ufunc is np.matmul:
            product = self._matmul(
                *(x if isinstance(x, Symbol) else self.constant(x) for x in args)
            )
            return self.assign(out[0], product) if out else product
        samples = [sample_of(x) for x in args]
        types = [type(x) if type(x) in (int, float) else np.asarray(x).dtype for x in samples]
        dtypes = ufunc.resolve_dtypes((*types, None))[:-1]
        result = ufunc(*samples)
        weak = all(type(x) in (int, float) for x in samples)
        target = out[0] if out else self.new(result, weak)
        self.pointwise(ufunc.__name__, target, args, dtypes)
        target.array[...] = result
        return target

    def where(self, condition: Any, a: Any, b: Any) -> Symbol:
        """`np.where`."""
        out = self.new(np.where(*map(sample_of, (condition, a, b))))
        return self.pointwise("where", out, (condition, a, b), (np.dtype(bool), *[out.dtype] * 2))

    def reduce(
        self, ufunc: np.ufunc, x: Symbol, axis: Any = 0, keepdims: bool = False, **options: Any
    ) -> Symbol:
        """`ufunc.reduce`, as a statement that accumulates into a broadcast view."""
        if set(options) - {"initial", "dtype", "out"} or options.get("out") is not None:
            raise Unsupported("an option of reduce")
        axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
        result = np.asarray(ufunc.reduce(x.array, axes, keepdims=True, **options))
        total = self.new(result.copy("K"))
        self.assign(total, options.get("initial", _neutral(ufunc, total.dtype)))
        spread = total.broadcast_to(x.shape)
        self.pointwise(ufunc.__name__, spread, (spread, x), [total.dtype] * 2)
        total.array[...] = result
        return total if keepdims else total.viewed(lambda array: array.squeeze(axes))

    def filled(self, function: Any, *args: Any, **options: Any) -> Symbol:
        """`np.zeros`, `np.full_like` and their kin."""
        if any(isinstance(x, Symbol) for x in (*args[1:], *options.values())):
            raise Unsupported("a fill value that varies")
        out = self.new(function(*map(sample_of, args), **options))
        return out if "empty" in function.__name__ else self.assign(out, out.array.flat[0])

    def join(self, function: Any, parts: Sequence[Any], axis: int = 0) -> Symbol:
        """`np.stack` and `np.concatenate`."""
        out = self.new(np.ascontiguousarray(function([sample_of(x) for x in parts], axis)))
        before, start = (slice(None),) * (axis % out.ndim), 0
        for part in parts:
            length = 1 if function is np.stack else np.shape(part)[axis]
            out[*before, start if function is np.stack else slice(start, start + length)] = part
            start += length
        return out


def _neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """The value that a reduction starts from."""
    if ufunc.identity is not None:
        return ufunc.identity
    if ufunc not in (np.maximum, np.minimum):
        raise Unsupported(ufunc.__name__)
    low, high = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if ufunc is np.maximum else high
