"""Describe where elements lie, without holding any. NumPy works the strides out, on blanks."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.values import Array, Shape


@dataclass(eq=False, slots=True)
class Storage:
    """A stretch of memory. Unless it is `external`, the program provides it."""

    dtype: np.dtype[Any]
    size: int  # in elements
    permanent: bool = False  # whether it is written or read outside the statements
    external: bool = False
    contents: Array | None = None  # a constant's
    within: View | None = None  # the part of another storage that it turned out to be


class View(NamedTuple):
    """Some elements of a storage. Steps are strides in elements, and 0 for an axis of length 1."""

    storage: Storage
    offset: int
    shape: Shape
    steps: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of its elements."""
        return self.storage.dtype

    @property
    def size(self) -> int:
        """The number of elements, counting repeats."""
        return math.prod(self.shape)

    @property
    def repeats(self) -> bool:
        """Whether it meets an element more than once, as the total of a reduction does."""
        return any(length > 1 and not step for length, step in zip(self.shape, self.steps))

    @property
    def order(self) -> list[int]:
        """Its axes, from the outermost in memory to the innermost."""
        moving = [axis for axis, step in enumerate(self.steps) if step]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.steps[axis])))
        return [next(ranked) if step else axis for axis, step in enumerate(self.steps)]

    @property
    def is_contiguous(self) -> bool:
        """As NumPy's C order."""
        return self.steps == _packed(self.shape)

    def cut(self, axis: int, start: int, length: int) -> View:
        """A range along one axis."""
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return View(self.storage, self.offset + start * self.steps[axis], shape, self.steps)

    def broadcast_to(self, shape: Shape) -> View:
        """Repeated along new axes, and along those of length 1."""
        if shape == self.shape:
            return self
        extra = len(shape) - len(self.shape)
        steps = (0,) * extra + self.steps[max(-extra, 0) :]
        return View(self.storage, self.offset, shape, steps)

    def through(self, function: Callable[[Array], Array]) -> View:
        """The view that a NumPy function, which must not copy, takes of this one."""
        blank = self._blank()
        result = function(blank)
        moved = result.__array_interface__["data"][0] - blank.__array_interface__["data"][0]
        steps = tuple(step * (length > 1) for step, length in zip(result.strides, result.shape))
        return View(self.storage, self.offset + moved, result.shape, steps)

    def reshaped(self, shape: Shape) -> View | None:
        """The same elements in another shape, unless that takes a copy."""
        if self.is_contiguous:
            return View(self.storage, self.offset, shape, _packed(shape))
        try:
            return self.through(lambda blank: blank.reshape(shape, copy=False))
        except ValueError:
            return None

    def overlaps(self, other: View) -> bool:
        """Whether they share an element."""
        if self.storage is not other.storage:
            return False
        (low, high), (other_low, other_high) = _reach(*self[2:]), _reach(*other[2:])
        if (
            self.offset + high < other.offset + other_low
            or other.offset + other_high < self.offset + low
        ):
            return False
        return self.offset == other.offset or np.shares_memory(self._blank(), other._blank())

    def over(self, memory: Any, start: int = 0) -> Array:
        """The real array, if the storage lies in `memory` from the byte `start` on."""
        size = self.dtype.itemsize
        strides = [step * size for step in self.steps]
        offset = start + self.offset * size if self.size else 0  # an empty one may lie anywhere
        return np.ndarray(self.shape, self.dtype, memory, offset, strides)

    def _blank(self) -> Array:
        """An array with a byte for each element."""
        memory = _untouched(self.storage.size.bit_length())
        return np.ndarray(self.shape, np.uint8, memory, self.offset if self.size else 0, self.steps)


def new_view(shape: Shape, dtype: Any, order: Sequence[int] | None = None, **facts: Any) -> View:
    """All of a new storage, with its axes in `order`."""
    storage = Storage(np.dtype(dtype), math.prod(shape), **facts)
    return View(storage, 0, shape, _packed(shape, tuple(order or ())))


@lru_cache(maxsize=1024)
def _packed(shape: Shape, order: Shape = ()) -> Shape:
    steps, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        steps[axis] = step * (shape[axis] > 1)
        step *= shape[axis]
    return tuple(steps)


@lru_cache(maxsize=1024)
def _reach(shape: Shape, steps: Shape) -> tuple[int, int]:
    """How far before and after its first element a view extends."""
    spans = [(length - 1) * step for length, step in zip(shape, steps)]
    return sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)


@lru_cache(maxsize=64)
def _untouched(bits: int) -> mmap.mmap:
    """Addresses that take up no memory, as nothing is ever written there."""
    return mmap.mmap(-1, 1 << bits)
