"""Turn what users pass into the arrays that the engine computes with, without drifting types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
NESTS = frozenset((list, tuple))
CACHE_LINE = 64
_MUTABLE = frozenset((list, np.ndarray))
_USUAL = frozenset(map(np.dtype, (float, np.float32, int, bool)))
NUMPY = frozenset((np.ndarray, np.float64, np.float32))  # the usual types of a value
PLAIN = NUMPY | PYTHON_NUMBERS
_READY = (np.ndarray, np.generic, *PYTHON_NUMBERS)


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


def as_plain(inputs: Sequence[Any]) -> list[Value]:
    """Inputs with no Tensor among them, each as an array or a number."""
    return [x if isinstance(x, _READY) else as_array(x) for x in inputs]


def as_constant(data: Any, keep: bool) -> Value:
    """A plain input beside a Tensor: copied if the graph may `keep` it."""
    if isinstance(data, np.generic) and data.dtype.kind in "fiub":
        return data.item()  # NumPy lets a Python number take the other operand's precision
    return as_array(data, copy=keep or None)


def as_output(output: Any, inputs: Sequence[Value], options: dict[str, Any]) -> Value:
    """What a forward function returned, as a Tensor's value in the precision of its inputs."""
    if not isinstance(output, (np.ndarray, np.generic)) or output.dtype.kind not in "fiub":
        output = as_value(output)
    return output if "dtype" in options or len(inputs) == 1 else without_drift(output, inputs)


def floating(x: Value) -> Value:
    """`x` in floating point, for a forward function that integers would overflow or break."""
    return x if type(x) is float or (hasattr(x, "dtype") and x.dtype.kind == "f") else x * 1.0


def shape_of(x: Operand) -> Shape:
    """The shape of a Tensor, an array, a number or a nested list."""
    try:
        shape: Shape = x.shape
    except AttributeError:
        if type(x) in NESTS and x:  # NumPy would convert any Tensors in it
            return (len(x), *shape_of(x[0]))
        return () if type(x) in PYTHON_NUMBERS else np.shape(x)
    return shape


def fitted(data: Any, like: Value, what: str) -> Value:
    """A private copy of `data` in the shape and dtype of `like`. A single number fills it."""
    array = as_array(data)
    if array.ndim and array.shape != like.shape:
        raise ValueError(f"{what} must have the tensor's shape {like.shape}, not {array.shape}.")
    if array.dtype.kind == "f" and like.dtype.kind != "f":
        raise TypeError(f"{what} would lose its fractions in {like.dtype}: use .astype(float).")
    if array.ndim:
        return array.astype(like.dtype, order="C")
    return np.full(like.shape, array, like.dtype) if like.shape else like.dtype.type(array[()])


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
    if (size := value.size) > 512:
        value = value.ravel("K")  # or argmax would copy an array that is transposed
    return size > 0 and isnan(value.item(value.argmax()))  # argmax is quick, and stops at a NaN
