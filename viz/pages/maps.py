"""Paint what a model of two inputs does across the plane, as small pictures in one palette."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.analysis.networks.snapshots import Snapshot, responses
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.losses.meaning import Meaning
from tinygrad_ann.training.grading import decision_cut
from viz import theme

SIDE, EVERY = 96, 4  # points along the plane's side, and how many of them make one for a neuron
MOST_LAYERS, MOST_NEURONS, MOST_POINTS = 4, 12, 500
SHADES = 16  # of each colour of `theme.SERIES`, from none of it to all


class Maps(NamedTuple):
    """Indices into the `palette`: the whole model's, and for each hidden layer its neurons'."""

    whole: Array
    neurons: list[Array]
    widths: list[int]

    def titles(self) -> list[str]:
        """What each row of neurons is."""
        return [
            f"Hidden layer {depth}"
            + (f": the first {len(maps)} of {width:,}" * (len(maps) < width))
            for depth, (maps, width) in enumerate(zip(self.neurons, self.widths), 1)
        ]


def palette(paper: str, colours: list[str]) -> Array:
    """Rows of red, green and blue: the shades of each colour in turn, and lastly the paper."""
    ground, *inks = (np.array(list(bytes.fromhex(each[1:])), float) for each in [paper, *colours])
    shares = np.linspace(0, 1, SHADES)[:, None]
    return np.vstack([*(ground + shares * (ink - ground) for ink in inks), ground]).astype(np.uint8)


def _painted(colour: Array, strength: Array) -> Array:
    shade = np.round(np.clip(np.nan_to_num(strength, posinf=0), 0, 1) * (SHADES - 1))
    return np.asarray(colour % len(theme.SERIES) * SHADES + shade, np.uint8)


class Plane:
    """The part of the plane around the points `x`, with their targets `y`."""

    def __init__(self, x: Array, y: Array, first: Snapshot, threshold: float | None) -> None:
        low, high = x.min(0).astype(float), x.max(0).astype(float)
        margin = np.where(high > low, 0.15 * (high - low), 1)
        self.low, self.high = low - margin, high + margin
        self._x, self._y, self._threshold = x, y.reshape(len(y), -1), threshold
        fits_labels = Meaning(
            classifies=set(np.unique(y)) <= {-1, 0, 1} or y.size < first.outputs.size
        )
        declared = first.meaning if first.meaning and first.meaning.classifies else None
        self._meaning = declared or fits_labels
        self.classifies = self._meaning.classifies or threshold is not None
        self.title = "Decision boundary" if self.classifies else "Prediction, and the targets"

    def points(self) -> tuple[Array, Array]:
        """Some of the points, from 0 to 1 with y downwards, and the colour of each."""
        rows = np.unique(np.linspace(0, len(self._x) - 1, MOST_POINTS).astype(int))
        places = (self._x[rows] - self.low) / (self.high - self.low) * [1, -1] + [0, 1]
        y = self._y[rows]
        if not self.classifies:
            return places, self._numbers(y[:, 0])
        labels = y.argmax(1) if y.shape[1] > 1 else np.round(np.maximum(y[:, 0], 0))
        return places, _painted(labels.astype(int), np.ones(len(rows)))

    def _numbers(self, values: Array) -> Array:
        """Blue below the middle of the targets' range, and orange above it."""
        low, high = self._y[:, 0].min(), self._y[:, 0].max()
        offsets = (values - (low + high) / 2) / ((high - low) / 2 or 1)
        return _painted(offsets > 0, abs(offsets))

    @np.errstate(all="ignore")
    def maps(self, model: nn.Module, now: Snapshot) -> Maps:
        """The predicted class, paler near a boundary, and the output of each neuron."""
        centres = (np.arange(SIDE)[:, None] + 0.5) / SIDE * (self.high - self.low) + self.low
        grid = np.stack(np.meshgrid(centres[:, 0], centres[::-1, 1]), -1).reshape(-1, 2)
        *hidden, scores = responses(model, grid.astype(np.result_type(self._x, np.float32)))
        neurons = []
        for layer in hidden[:MOST_LAYERS]:
            each = layer.T[:MOST_NEURONS].reshape(-1, SIDE, SIDE)[:, 1::EVERY, 1::EVERY]
            neurons.append(_painted(each > 0, abs(each) / abs(each).max((1, 2), keepdims=True)))
        if not self.classifies:
            whole = self._numbers(scores[:, 0])
        else:
            if scores.shape[1] == 1:
                scores = np.hstack([np.full_like(scores, self._cut(now)), scores])
            second, best = np.sort(scores, 1).T[-2:]
            lead = (best - second) / np.median(best - second)
            whole = _painted(scores.argmax(1), 0.12 + 0.26 * np.tanh(2 * lead))
        return Maps(whole.reshape(SIDE, SIDE), neurons, [x.shape[1] for x in hidden[:MOST_LAYERS]])

    def _cut(self, now: Snapshot) -> float:
        stated = self._meaning.cut if self._threshold is None else self._threshold
        if stated is None and now.meaning is not None:  # a loss on numbers aims at the labels
            return float(self._y.min() + self._y.max()) / 2
        return decision_cut(now.outputs, self._y) if stated is None else stated
