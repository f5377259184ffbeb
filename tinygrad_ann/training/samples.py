"""Take data as users have it, check it once, and hand it out a batch at a time."""

from __future__ import annotations

import copy
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_ann.data.tables import table_as_array
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.nn.columns import require_columns

_BLOCK_ELEMENTS = 2**17  # small enough to stay in the processor's cache
_WORTH_COPYING = 2**28  # bytes
_WORTH_A_THREAD = 2**24  # bytes


class Samples:
    """Finite numbers with one row per sample. An array is used where it lies.

    `name` is what messages call it.
    """

    def __init__(self, data: Any, name: str) -> None:
        self.name = name
        self.sparse = hasattr(data, "tocsr")
        self.values: Any = data.tocsr() if self.sparse else _numbers(value_of(data), name)
        self.shape: tuple[int, ...] = self.values.shape
        self.columns = list(data.columns) if hasattr(data, "columns") else None
        if not self.shape:
            raise ValueError(f"{name} must have one row per sample, but is a single number.")
        if 0 in self.shape:
            raise ValueError(f"{name} is empty: its shape is {self.shape}.")
        # take() beats indexing, but would copy the whole of a strided array for every batch.
        self.packed = not self.sparse and self.values.flags.c_contiguous
        if self.values.dtype.kind == "f":
            self._refuse_non_finite()

    def __len__(self) -> int:
        return self.shape[0]

    def ready_for_shuffling(self) -> None:
        """Turn a table that lies column by column, as a DataFrame does, into rows if it is small.

        Gathering its scattered rows even once takes several times as long as this copy.
        """
        by_column = not (self.sparse or self.packed) and self.values.flags.f_contiguous
        if by_column and self.values.nbytes <= _WORTH_COPYING:
            self.values, self.packed = np.ascontiguousarray(self.values), True

    def require_columns_of(self, other: Samples) -> None:
        """Refuse a table that a model trained on `other` would misread, as it goes by position."""
        wanted = None if other.columns is None else list(map(str, other.columns))
        require_columns(self, wanted, self.name, other.name)

    def part(self, rows: Array) -> Samples:
        """Some of the rows, which need no second check."""
        part = copy.copy(self)
        part.values = self.values[rows]
        part.shape = part.values.shape
        part.packed = not self.sparse and part.values.flags.c_contiguous
        return part

    def take(self, rows: Array) -> Array:
        """A new array that holds these rows."""
        return self._dense(self.values.take(rows, 0) if self.packed else self.values[rows])

    def blocks(self, size: int | None = None) -> Iterator[Array]:
        """The rows in order, `size` at a time, for reading only."""
        size = size or max(1, _BLOCK_ELEMENTS // math.prod(self.shape[1:]))
        for start in range(0, len(self), size):
            yield self._dense(self.values[start : start + size])

    def fingerprint(self) -> str:
        """A line of text that tells these numbers from others."""
        return f"{self.values.dtype} of shape {self.shape} with checksum {checksum(self.blocks())}"

    def _dense(self, part: Any) -> Array:
        dense: Array = part.toarray() if self.sparse else part
        return dense

    def _refuse_non_finite(self) -> None:
        if _has_finite_sum(self.values.data if self.sparse else self.values):
            return
        start = 0
        for block in self.blocks():
            if not np.isfinite(block).all():
                row, *rest = np.argwhere(~np.isfinite(block))[0].tolist()
                what = "NaN" if np.isnan(block[row, *rest]) else "infinite"
                column = f", in the column {self.columns[rest[0]]!r}" if self.columns else ""
                raise ValueError(
                    f"{self.name}{[start + row, *rest]} is {what}{column}. "
                    "Drop the rows with missing or infinite values, or fill them in."
                )
            start += len(block)


def _has_finite_sum(values: Array) -> bool:
    """The quickest proof that all are finite: one pass, which two cores share if it is long."""

    def total(part: Array) -> float:
        return float(np.einsum(part, range(part.ndim), []))

    if values.nbytes < _WORTH_A_THREAD:
        return math.isfinite(total(values))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        first, second = np.array_split(values.T if values.flags.f_contiguous else values, 2)
        other = pool.submit(total, first)
        return math.isfinite(total(second) + other.result())


def checksum(arrays: Iterable[Array]) -> str:
    """Eight characters that tell these arrays' bytes from others."""
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return f"{total:08x}"


def as_samples(data: Any, name: str) -> Samples:
    """`data`, checked unless it has been already."""
    return data if isinstance(data, Samples) else Samples(data, name)


def labelled(x: Any, y: Any, prefix: str = "") -> tuple[Samples, Samples]:
    """Inputs and their targets, checked against each other."""
    inputs, targets = as_samples(x, f"{prefix}x"), as_samples(y, f"{prefix}y")
    if len(inputs) != len(targets):
        raise ValueError(
            f"{prefix}x has {len(inputs)} rows but {prefix}y has {len(targets)}: "
            "they must have the same length, one row per sample."
        )
    return inputs, targets


def _numbers(data: Any, name: str) -> Array:
    if isinstance(data, np.ndarray) and data.dtype.kind in "fiub":
        return as_array(data)
    if data is None or callable(data) or isinstance(data, Iterator | Mapping):
        fixes = {
            "x": "Pass all the samples, after the model: they are cut into batches for you.",
            "y": "A model that reconstructs its input takes x as y too.",
        }
        raise TypeError(
            f"{name} must be an array with one row per sample, not {type(data).__name__}. "
            + fixes[name[-1].lower()]
        )
    try:
        if hasattr(data, "iloc"):
            return table_as_array(data)
        array = np.asarray(data)
        return as_array(array.astype(float) if array.dtype == object else array)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold only numbers, in rows of one length ({error}). Encode text first, "
            "as in np.unique(labels, return_inverse=True) or pd.get_dummies, and pad ragged rows."
        ) from None
