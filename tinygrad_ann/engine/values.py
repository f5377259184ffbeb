"""Turn what users pass into the arrays that the engine computes with, without drifting types."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterable
from math import isnan
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A NumPy array, or a NumPy scalar where there are no axes: scalars are several times faster.
Value: TypeAlias = Any
# A Tensor, an array or a number. An operation returns a Tensor if it is given one.
Operand: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]

PYTHON_NUMBERS = frozenset((float, int, bool))
CACHE_LINE = 64
_MUTABLE = frozenset((list, np.ndarray))
_USUAL = frozenset(map(np.dtype, (float, np.float32, int, bool)))

# glibc hands freed memory back to the system, and faulting it in again can take half of a training
# step. Ask it to reuse blocks of up to 32 MB, and to keep up to 256 MB that are free.
if sys.platform == "linux" and (_mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
    _mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD
    _mallopt(-1, 256 << 20)  # M_TRIM_THRESHOLD


def as_array(data: Any, dtype: Any = None, copy: bool | None = None) -> Array:
    """`data` as an array of real numbers, or an error that says why it is not one."""
    if type(data) is np.ndarray and data.dtype in _USUAL:
        return np.array(data, dtype or data.dtype.type, copy=copy)
    if hasattr(data, "_mask") and np.any(data._mask):
        raise TypeError("A masked array would lose its mask: fill it first, with .filled(value).")
    array = np.asarray(data)
    if array.dtype.kind == "O" and hasattr(data, "dtypes"):  # a DataFrame with mixed columns
        array = np.array(array.tolist())
    if array.dtype.kind == "c":
        raise TypeError("Complex numbers are not supported: pass .real and .imag separately.")
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"Expected real numbers, but got a {type(data).__name__} of dtype {array.dtype}. "
            "If it holds numbers, convert it first: np.asarray(data, dtype=float)."
        )
    return np.array(array, dtype or array.dtype.type, copy=copy)


def as_value(data: Any, dtype: Any = None) -> Value:
    """A private copy of `data`."""
    array = as_array(data, dtype, copy=True)
    return array if array.ndim else array[()]


def as_constant(data: Any, keep: bool) -> Value:
    """A plain input beside a Tensor: copied if the graph will `keep` it."""
    if isinstance(data, np.generic) and data.dtype.kind in "fiub":
        return data.item()  # NumPy lets a Python number take the other operand's precision
    return as_array(data, copy=keep or None)


def fitted(data: Any, like: Value, what: str) -> Value:
    """A private copy of `data` in the shape and dtype of `like`. A single number fills it."""
    array = as_array(data)
    if array.ndim and array.shape != like.shape:
        raise ValueError(f"{what} must have the tensor's shape {like.shape}, not {array.shape}.")
    if array.dtype.kind == "f" and like.dtype.kind != "f":
        raise TypeError(f"{what} would lose its fractions in {like.dtype}: use .astype(float).")
    if array.ndim:
        return array.astype(like.dtype, order="C")
    return np.full(like.shape, array, like.dtype) if like.ndim else like.dtype.type(array[()])


def without_drift(output: Value, inputs: Iterable[Value]) -> Value:
    """Undo NumPy's widening of float32 to float64 beside an integer array."""
    widest = 0
    if output.dtype.kind == "f":
        for x in inputs:
            if type(x) not in PYTHON_NUMBERS and x.dtype.kind == "f" and x.itemsize > widest:
                widest = x.itemsize
    return output.astype(f"f{widest}") if 0 < widest < output.itemsize else output


def frozen(options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with a copy of any that its caller could change before the backward pass."""
    for option in options.values():
        if type(option) in _MUTABLE:
            return {key: x.copy() if type(x) in _MUTABLE else x for key, x in options.items()}
    return options


def aligned_zeros(shape: int | Shape, dtype: Any) -> Array:
    """Zeros that start on a cache line, which makes a pass over them a fifth faster."""
    memory = bytearray(int(np.prod(shape)) * np.dtype(dtype).itemsize + CACHE_LINE)
    start = -np.frombuffer(memory, np.uint8).ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


def has_nan(value: Value) -> bool:
    """Whether any element is NaN."""
    flat = value.ravel("K")
    return flat.size > 0 and isnan(flat.item(flat.argmax()))  # argmax is quick, and stops at a NaN
