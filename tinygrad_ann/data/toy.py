"""Small sets of points in the plane that no straight line can separate.

Each function returns `(x, y)`: float32 points of shape `(n, 2)` and integer labels. Random sets
come shuffled, so any slice is a fair sample. They follow `manual_seed` unless given a `seed`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tinygrad_ann.data.digits import Split
from tinygrad_ann.engine.random import generator
from tinygrad_ann.nn.arguments import count

Curve = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]


def xor() -> Split:
    """The four corners of the unit square, labelled 1 where the two coordinates differ."""
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    return corners, np.array([0, 1, 1, 0], np.int64)


def moons(n: int = 200, noise: float = 0.1, *, seed: int | None = None) -> Split:
    """Two interleaved half circles; `noise` is the standard deviation added to each point."""

    def curve(along: NDArray[Any], label: NDArray[Any]) -> Any:
        arc = np.exp(1j * np.pi * along)
        return np.where(label == 0, arc, 1 + 0.5j - arc)

    return _scatter(curve, n, 2, noise, seed)


def circles(n: int = 200, noise: float = 0.1, *, seed: int | None = None) -> Split:
    """A ring of radius 1 (label 0) around a ring of radius 0.5 (label 1)."""

    def curve(along: NDArray[Any], label: NDArray[Any]) -> Any:
        return np.where(label == 0, 1, 0.5) * np.exp(2j * np.pi * along)

    return _scatter(curve, n, 2, noise, seed)


def spiral(
    n: int = 300, noise: float = 0.02, *, classes: int = 3, seed: int | None = None
) -> Split:
    """One arm per class, each making a full turn on its way out to radius 1."""

    def curve(along: NDArray[Any], label: NDArray[Any]) -> Any:
        radius = 0.1 + 0.9 * along
        turns = along + label / classes
        return radius * np.exp(2j * np.pi * turns)

    return _scatter(curve, n, classes, noise, seed)


def _scatter(curve: Curve, n: int, classes: int, noise: float, seed: int | None) -> Split:
    """Spread points evenly over `curve(along, label)`, a complex x + iy for `along` in (0, 1)."""
    n, classes = count("n", n), count("classes", classes)
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise is a standard deviation, so must be 0 or more, not {noise!r}")
    random = generator() if seed is None else np.random.default_rng(seed)
    rank, labels = np.divmod(random.permutation(n), classes)
    points = curve((rank + 0.5) / np.bincount(labels)[labels], labels)
    x = np.column_stack([points.real, points.imag]) + random.normal(0, noise, (n, 2))
    return x.astype(np.float32), labels.astype(np.int64)
