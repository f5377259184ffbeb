"""Run NumPy code on arrays that have no values, and note down what is done to them.

Taking a view of a `Symbol` costs nothing, and anything that computes adds to its script. What
cannot be noted down raises `Unsupported`, so that the operation is left to NumPy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial, partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import sliding_window_view

from tinygrad_ann.compiler.native import products
from tinygrad_ann.compiler.native.einsum import einsum
from tinygrad_ann.compiler.native.kernels.values import BOOL, DType
from tinygrad_ann.compiler.native.script import Script, Unsupported
from tinygrad_ann.compiler.native.views import View, new_view
from tinygrad_ann.engine.values import Array, Shape


class Symbol(NDArrayOperatorsMixin):
    """A view in a script. A `weak` one stands for a Python number, and never widens an array."""

    def __init__(self, script: Script, view: View, weak: bool = False) -> None:
        self.script, self.place, self.weak = script, view, weak and view.dtype.kind in "fi"
        self.shape, self.dtype = view.shape, view.storage.dtype
        self.ndim, self.size = len(view.shape), math.prod(view.shape)

    @classmethod
    def of(cls, script: Script, x: Any) -> Symbol:
        """`x`, as a constant if it is not a Symbol already."""
        return x if isinstance(x, Symbol) else cls(script, script.constant(x))

    def _of(self, view: View) -> Symbol:
        return Symbol(self.script, view)

    # It has no values

    def __bool__(self) -> bool:
        """A branch on values is taken to be the rare case. A run that meets it stops."""
        self.script.stop_if(self.place)
        return False

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported("it needs the values themselves")

    __float__ = __int__ = __index__ = __array__

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise Unsupported(f"no kernel does .{name}")
        raise AttributeError(name)

    # Views

    def viewed(self, function: Callable[[Array], Array]) -> Symbol:
        """What a NumPy function that makes a view makes of this."""
        return self._of(self.place.through(function))

    def __getitem__(self, index: Any) -> Symbol:
        index = index if isinstance(index, tuple) else (index,)
        if not all(
            x is None or x is ... or type(x) in (slice, int) or isinstance(x, np.integer)
            for x in index
        ):
            raise Unsupported("it indexes with an array")
        return self.viewed(lambda blank: blank[index if ... in index else (*index, ...)])

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Symbol]:
        return (self[i] for i in range(len(self)))

    def reshape(self, *lengths: Any) -> Symbol:
        """A view if it can be, and otherwise a copy."""
        shape = np.empty(self.size, "V0").reshape(*lengths).shape
        view = self.place.reshaped(shape)
        return self.copy().reshape(shape) if view is None else self._of(view)

    def ravel(self, order: str = "C") -> Symbol:
        return (self.transpose(self.place.order) if order == "K" else self).reshape(-1)

    def transpose(self, *axes: Any) -> Symbol:
        return self.viewed(lambda blank: blank.transpose(*axes))

    def swapaxes(self, first: int, second: int) -> Symbol:
        return self.viewed(lambda blank: blank.swapaxes(first, second))

    def moved(self, source: Any, destination: Any) -> Symbol:
        """`np.moveaxis`."""
        return self.viewed(lambda blank: np.moveaxis(blank, source, destination))

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))

    # Computing

    def __setitem__(self, index: Any, value: Any) -> None:
        self.script.assign(self[index].place, _unwrapped(value))

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Symbol:
        if not copy and self.dtype == dtype:
            return self._of(self.place)
        axes = self.place.order if order == "K" else None
        return self._of(self.script.copy(self.place, np.dtype(dtype), axes))

    def copy(self, order: str = "C") -> Symbol:
        return self.astype(self.dtype, order)

    def contiguous(self) -> Symbol:
        return self if self.place.is_contiguous else self.copy()

    def dot(self, other: Any) -> Any:
        if not (1 <= self.ndim <= 2 and 1 <= other.ndim <= 2):
            raise Unsupported("no kernel does .dot of these shapes")
        return self @ other

    def reduce(
        self,
        ufunc: np.ufunc,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        **more: Any,
    ) -> Symbol:
        """`ufunc.reduce`."""
        if set(more) - {"initial"}:
            raise Unsupported(f"no kernel reduces with {set(more)}")
        every = axis is None or not self.ndim
        axes = tuple(range(self.ndim)) if every else normalize_axis_tuple(axis, self.ndim)
        dtype = ufunc.reduce(np.zeros(1, self.dtype), dtype=dtype).dtype
        total: Any = self._of(self.script.reduce(ufunc.__name__, self.place, axes, dtype))
        total = ufunc(total, dtype.type(more["initial"])) if more else total
        result: Symbol = total if keepdims else total.viewed(lambda blank: blank.squeeze(axes))
        return result

    sum, prod = partialmethod(reduce, np.add), partialmethod(reduce, np.multiply)
    max, min = partialmethod(reduce, np.maximum), partialmethod(reduce, np.minimum)
    any, all = partialmethod(reduce, np.logical_or), partialmethod(reduce, np.logical_and)

    def mean(self, axis: Any = None, keepdims: bool = False) -> Any:
        total = self.sum(axis, self.dtype if self.dtype.kind == "f" else float, keepdims)
        return total / (self.size // total.size)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "reduce":
            return self.reduce(ufunc, **{"axis": 0, **options})
        (out,) = options.pop("out", [None])
        if method != "__call__" or options or isinstance(out, np.ndarray) or ufunc.nout > 1:
            raise Unsupported(f"no kernel does this use of {ufunc.__name__}")
        *dtypes, dtype = _resolved(ufunc, *map(_kind_of, args))
        # In place means nothing for a number, which NumPy would replace.
        target = out.place if out is not None and out.ndim else None
        if ufunc is np.matmul:
            product = _matmul(
                *(Symbol.of(self.script, x).astype(dtype, copy=False) for x in args)
            ).place
            return self._of(product if target is None else self.script.assign(target, product))
        operands = list(map(_unwrapped, args))
        result = self.script.compute(ufunc.__name__, operands, dtypes, target or dtype)
        return Symbol(self.script, result, weak=all(isinstance(_kind_of(x), type) for x in args))

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if function in _VIEWS:
            return args[0].viewed(lambda blank: function(blank, *args[1:], **options))
        if function in _METHODS:
            return getattr(Symbol.of(self.script, args[0]), function.__name__)(*args[1:], **options)
        if function in _FUNCTIONS:
            return _FUNCTIONS[function](self, *args, **options)
        raise Unsupported(f"no kernel does np.{function.__name__}")


def _unwrapped(x: Any) -> Any:
    return x.place if isinstance(x, Symbol) else x


def _kind_of(x: Any) -> Any:
    """The dtype, or the Python type of a number that takes its precision from others."""
    if isinstance(x, Symbol):
        return {"f": float, "i": int}[x.dtype.kind] if x.weak else x.dtype
    return type(x) if type(x) in (int, float) else np.asarray(x).dtype


@lru_cache(maxsize=None, typed=True)
def _resolved(ufunc: np.ufunc, *kinds: Any) -> tuple[DType, ...]:
    return ufunc.resolve_dtypes((*kinds, None))


def _common_dtype(*operands: Any) -> DType:
    blanks = (
        (_kind_of(x)() if x.weak else x.dtype) if isinstance(x, Symbol) else x for x in operands
    )
    return np.result_type(*blanks)


def _matmul(a: Symbol, b: Symbol) -> Symbol:
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    (m, k), n = left.shape[-2:], right.shape[-1]
    if k == 1:
        product = left * right
    elif (
        m == 1 or n == 1 or a.dtype.kind != "f" or not (a.size and b.size)
    ):  # a tile would be mostly empty
        product = (left[..., None] * right[..., None, :, :]).sum(-2, a.dtype)
    else:
        product = Symbol(a.script, products.matmul(a.script, left.place, right.place))
    vectors = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    result: Symbol = product.viewed(lambda blank: blank.squeeze(vectors)) if vectors else product
    return result


# NumPy's functions. Each is first given some Symbol of the script.


def _where(some: Symbol, condition: Any, a: Any, b: Any) -> Symbol:
    dtype, operands = _common_dtype(a, b), list(map(_unwrapped, (condition, a, b)))
    return Symbol(some.script, some.script.compute("where", operands, (BOOL, dtype, dtype), dtype))


def _full(some: Symbol, shape: Any, value: Any, dtype: Any = None, order: Any = None) -> Symbol:
    lengths: Shape = tuple(np.ravel(shape).astype(int).tolist())
    dtype = dtype or (float if value is None else _common_dtype(value))
    out = Symbol(some.script, new_view(lengths, dtype, order if isinstance(order, list) else None))
    if value is not None:
        out[...] = value
    return out


def _full_like(
    some: Symbol, like: Symbol, value: Any, dtype: Any = None, shape: Any = None
) -> Symbol:
    shape = like.shape if shape is None else shape
    order = like.place.order if len(shape) == like.ndim else None
    return _full(some, shape, value, dtype or like.dtype, order)


def _filled(value: Any, some: Symbol, shape: Any, dtype: Any = None) -> Symbol:
    return _full(some, shape, value, dtype or float)


def _filled_like(value: Any, some: Symbol, like: Symbol, *args: Any, **options: Any) -> Symbol:
    return _full_like(some, like, value, *args, **options)


def _concatenate(some: Symbol, parts: Sequence[Any], axis: int = 0) -> Symbol:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    order = Symbol.of(some.script, parts[0]).place.order
    out, start = new_view(tuple(shape), _common_dtype(*parts), order), 0
    for part in parts:
        length = part.shape[axis]
        place = out.cut(axis % len(shape), start, length).through(lambda blank: blank)
        some.script.assign(place, _unwrapped(part))
        start += length
    return Symbol(some.script, out)


def _stack(some: Symbol, parts: Sequence[Any], axis: int = 0) -> Symbol:
    out = _full(
        some,
        np.insert(np.shape(parts[0]), axis % (np.ndim(parts[0]) + 1), len(parts)),
        None,
        _common_dtype(*parts),
    )
    for i, part in enumerate(parts):
        out[(slice(None),) * (axis % out.ndim) + (i,)] = part
    return out


def _round(_: Symbol, x: Any, decimals: int = 0) -> Any:
    if decimals or x.dtype.kind != "f":
        raise Unsupported("no kernel rounds to decimals")
    return np.rint(x)


_VIEWS = {np.transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.diagonal}
_VIEWS |= {np.broadcast_to, sliding_window_view}
_METHODS = {np.sum, np.prod, np.mean, np.max, np.min, np.any, np.all, np.dot, np.ravel}
_FILLINGS = {np.empty: None, np.zeros: 0, np.ones: 1}
_FILLINGS_LIKE: dict[Any, Any] = {np.empty_like: None, np.zeros_like: 0, np.ones_like: 1}
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_filled, value) for function, value in _FILLINGS.items()},
    **{function: partial(_filled_like, value) for function, value in _FILLINGS_LIKE.items()},
    np.full: _full,
    np.full_like: _full_like,
    np.shape: lambda _, x: x.shape,
    np.ndim: lambda _, x: x.ndim,
    np.size: lambda _, x: x.size,
    np.result_type: lambda _, *operands: _common_dtype(*operands),
    np.reshape: lambda _, x, shape: x.reshape(shape),
    np.copy: lambda _, x: x.copy("K"),
    np.ascontiguousarray: lambda _, x: x.contiguous(),
    np.clip: lambda _, x, low, high: np.minimum(np.maximum(x, low), high),
    np.vdot: lambda _, a, b: (a * b).sum(),
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.round: _round,
    np.einsum: lambda some, subscripts, *xs, **_: einsum(
        subscripts, [Symbol.of(some.script, x) for x in xs]
    ),
}
