"""Plot grids: a confusion matrix, and many small images such as digits or first-layer weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.values import Array
from viz import theme
from viz.plots.canvas import literal, numbers, panels, ramp, toned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CLASSES, MOST_WITH_COUNTS = 1000, 30


def confusion(
    true: Any, predicted: Any, *, classes: Sequence[Any] | None = None, ax: Axes | None = None
) -> Figure:
    """Count how often each true class (a row) was taken for each class (a column).

    Each argument holds labels, or a row of scores for each sample, as from `tg.predict`.
    `classes` names the classes 0, 1, 2 and so on. Right answers are blue, and mistakes red.
    """
    true, predicted = _by_sample(np.asarray(value_of(true)), np.asarray(value_of(predicted)))
    (truth, width), (guesses, other_width) = _labels(true, "true"), _labels(predicted, "predicted")
    if len(truth) != len(guesses) or not len(truth):
        raise ValueError(f"There are {len(truth)} true labels and {len(guesses)} predictions.")
    if (truth.dtype.kind == "U") != (guesses.dtype.kind == "U"):
        raise ValueError("One argument holds names and the other numbers: give both in one form.")
    known = np.arange(max(width, other_width, 0 if classes is None else len(classes)))
    labels = np.union1d(truth, guesses)
    if truth.dtype.kind != "U":
        labels = np.union1d(labels, known)
    if classes is not None and len(classes) != len(labels):
        raise ValueError(f"classes has {len(classes)} names, but there are {len(labels)} classes.")
    count = len(labels)
    if count > MOST_CLASSES:
        raise ValueError(f"{count:,} classes are too many to draw: the most is {MOST_CLASSES:,}.")
    counts = np.zeros((count, count), int)
    np.add.at(counts, (np.searchsorted(labels, truth), np.searchsorted(labels, guesses)), 1)

    side = float(np.clip(1.4 + 0.42 * count, 3.4, 12))
    figure, (ax,) = panels(ax, (side, side))
    # Mistakes have a scale of their own, or a good model's would all look white.
    right = np.eye(count, dtype=bool)
    shades = np.where(
        right, counts / max(counts[right].max(), 1), -0.6 * counts / counts[~right].max(initial=5)
    )
    ax.imshow(
        shades,
        ramp(toned(theme.ALARM, ax), toned(theme.PAPER, ax), toned(theme.VALUE, ax)),
        vmin=-1,
        vmax=1,
    )
    if count <= MOST_WITH_COUNTS:
        for (row, column), amount in np.ndenumerate(counts):
            colour = toned(theme.PAPER, ax) if shades[row, column] > 0.6 else toned(theme.INK, ax)
            if amount:
                ax.text(column, row, str(amount), color=colour, ha="center", va="center", size=9)
        names = [literal(name) for name in (labels if classes is None else classes)]
        slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(count), names, **(slanted if max(map(len, names)) > 3 else {}))
        ax.set_yticks(range(count), names)
    ax.set(xlabel="predicted", ylabel="true")
    hits = int(np.trace(counts))
    ax.set_title(
        f"{hits:,} of {len(truth):,} right ({hits / len(truth):.1%})", color=toned(theme.INK, ax)
    )
    return figure


def _by_sample(true: Array, predicted: Array) -> tuple[Array, Array]:
    """Count each step of a batch of sequences as a sample."""
    if predicted.ndim > 2 and predicted.size and true.shape == predicted.shape[:-1]:
        return true.ravel(), predicted.reshape(true.size, -1)
    return true, predicted


def _labels(labels: Array, what: str) -> tuple[Array, int]:
    """The labels, and the number of classes if they came as scores."""
    if labels.ndim not in (1, 2):
        raise ValueError(f"{what} must hold labels or rows of scores, not shape {labels.shape}.")
    if labels.size > len(labels):
        if np.isnan(numbers(labels)).any():
            raise ValueError(f"{what} holds NaN, which is no class: see tg.diagnose(loss, model).")
        return numbers(labels).argmax(1), labels.shape[1]
    labels = labels.ravel()
    if labels.dtype == object:
        labels = np.array(labels.tolist())  # finds the type of its contents
    if labels.dtype.kind not in "fiub":
        return labels.astype(str), 0
    if not np.isfinite(labels).all() or np.any(labels % 1):
        raise ValueError(
            f"{what} holds fractions, not labels. Cut a single output first: probabilities > 0.5, "
            "or logits > 0."
        )
    return labels.astype(int), 0


def images(
    pictures: Any,
    titles: Sequence[Any] | None = None,
    *,
    shape: tuple[int, ...] | None = None,
    columns: int | None = None,
    limit: int = 64,
    ax: Axes | None = None,
) -> Figure:
    """Show the first `limit` of a batch of images, or of a model's first-layer weights.

    Images are (n, h, w), (n, channels, h, w), or flat rows of a square or of `shape`. For weights,
    pass a model, a layer or its `.weight`. If there are negative numbers, they are orange.
    """
    tiles = _tiles(pictures, shape)
    total = len(tiles)
    if titles is not None and len(titles) != total:
        raise ValueError(f"There are {total} images but {len(titles)} titles.")
    if limit < 1 or (columns is not None and columns < 1):
        raise ValueError("limit and columns must be at least 1.")
    tiles = tiles[:limit].astype(float)
    count, height, width = tiles.shape[:3]
    columns = min(count, columns or (count if count <= 10 else math.ceil(math.sqrt(2 * count))))
    rows = math.ceil(count / columns)
    tall = min(height / width, 3)
    pitch_x, pitch_y = 1.1, tall + (0.1 if titles is None else 0.45)
    inches = 0.66 if count > 4 else 1.5
    size = columns * pitch_x * inches + 0.1, rows * pitch_y * inches + 0.4 * (total > count) + 0.1
    figure, (ax,) = panels(ax, size)

    finite = tiles[np.isfinite(tiles)]
    low, high = finite.min(initial=0), np.abs(finite).max(initial=0) or 1
    if tiles.ndim == 4:
        tiles = (tiles - low) / (finite.max(initial=0) - low or 1)
    colours = ramp(
        *[toned(theme.GRADIENT_LINE, ax)] * bool(low),
        toned(theme.PAPER, ax),
        toned(theme.VALUE, ax) if low else toned(theme.INK, ax),
    )
    colours = colours.with_extremes(bad=theme.ALARM)  # or a NaN would look like a zero
    names = [] if titles is None else list(value_of(titles))
    for index, tile in enumerate(tiles):
        left, top = index % columns * pitch_x, -(index // columns) * pitch_y
        right, bottom = left + 1, top - tall
        extent = left, right, bottom, top
        ax.imshow(tile, colours, vmin=-high if low else 0, vmax=high, extent=extent)
        ax.fill(
            [left, right, right, left],
            [top, top, bottom, bottom],
            fill=False,
            color=toned(theme.PANEL_OUTLINE, ax),
            linewidth=0.6,
        )
        if names:
            name = literal(names[index])
            points = np.clip(70 * inches / (0.6 * len(name) or 1), 5, 10)  # as large as fits
            ax.text(left + 0.5, top + 0.04, name, ha="center", va="bottom", size=points)
    ax.set_xlim(-0.05, columns * pitch_x - 0.05)
    ax.set_ylim(-(rows - 1) * pitch_y - tall - 0.05, pitch_y - tall - 0.05)
    ax.set_axis_off()
    if total > count:
        ax.set_title(f"the first {count:,} of {total:,}", color=toned(theme.MUTED, ax), size=10)
    return figure


def _tiles(pictures: Any, shape: tuple[int, ...] | None) -> Array:
    """The pictures as (n, h, w), or as (n, h, w, 3) if they are in colour."""
    if isinstance(pictures, nn.Module):
        weights = [each for each in pictures.parameters() if each.ndim > 1]
        if not weights:
            raise ValueError(f"{type(pictures).__name__} has no matrix or kernels to show.")
        pictures = weights[0]
    tiles = numbers(pictures)
    if isinstance(pictures, nn.Parameter) and tiles.ndim == 2:
        tiles = tiles.T  # a neuron's weights are a column
    elif tiles.ndim == 1 or (tiles.ndim == 2 and _is_one_image(tiles, shape)):
        tiles = tiles[None]
    if not 2 <= tiles.ndim <= 4 or not tiles.size:
        raise ValueError(f"Expected a batch of images, such as (n, 28, 28), not {tiles.shape}.")
    if tiles.ndim == 2:
        pixels = tiles.shape[1]
        shape = shape or (math.isqrt(pixels),) * 2
        if math.prod(shape) != pixels or len(shape) not in (2, 3):
            raise ValueError(
                f"Rows of {pixels} numbers do not make images of {shape}: pass shape=(h, w)."
            )
        tiles = tiles.reshape(-1, *shape)
    if tiles.ndim == 3:
        return tiles
    if tiles.shape[1] == 3:
        return tiles.transpose(0, 2, 3, 1)
    if tiles.shape[1] > 4 and tiles.shape[3] in (1, 3) and tiles.shape[2] != tiles.shape[3]:
        return tiles if tiles.shape[3] == 3 else tiles[..., 0]  # the channels come last
    return tiles.reshape(-1, *tiles.shape[2:])  # each channel by itself


def _is_one_image(array: Array, shape: tuple[int, ...] | None) -> bool:
    height, width = array.shape
    return array.shape == shape or (not shape and height == width != math.isqrt(width) ** 2)
