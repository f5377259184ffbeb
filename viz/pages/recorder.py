"""Record a training run as it goes, and replay it as a web page or a GIF."""

from __future__ import annotations

import base64
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import number, printable
from tinygrad_ann.analysis.networks.snapshots import snapshot
from tinygrad_ann.engine.values import Array
from tinygrad_ann.training.history import History
from viz import theme as colours
from viz.pages.animation import Frame, gif
from viz.pages.maps import Plane, palette
from viz.pages.page import framed, page
from viz.picture import write
from viz.plots.canvas import numbers
from viz.theme import Theme

_TITLE = "Training over time"
MOST_FRAMES = 100


def recorder(
    model: nn.Module,
    x: Any,
    y: Any,
    loss: Callable[..., Any],
    *,
    threshold: float | None = None,
    theme: Theme = "light",
) -> Recorder:
    """A callback for `tg.fit`, or to call after each step of your own loop, that records the run.

    It measures `loss(model(x), y)` and each layer's gradient norm, and if `x` has two columns, the
    decision boundary and what each neuron responds to. It changes nothing in the run, and keeps at
    most 100 evenly spaced frames. A single output is cut where the loss says, or at `threshold`.
    """
    return Recorder(model, x, y, loss, threshold, theme)


class Recorder:
    """A recording of a run. Call it to add a step. It shows itself in a notebook."""

    def __init__(
        self,
        model: nn.Module,
        x: Any,
        y: Any,
        loss: Callable[..., Any],
        threshold: float | None,
        theme: Theme,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"recorder needs an nn.Module, not a {type(model).__name__}.")
        self._model, self._loss, self._theme, self._swaps = (
            model,
            loss,
            theme,
            colours.palette(theme),
        )
        self._x, self._y = np.array(numbers(x)), np.array(numbers(y))
        if not self._x.ndim or self._x.shape[:1] != self._y.shape[:1] or not len(self._x):
            raise ValueError(
                f"x and y need a row for each sample, unlike {self._x.shape} and {self._y.shape}."
            )
        first = snapshot(model, self._x, self._y, loss)
        is_plane = (
            self._x.shape[1:] == (2,) and np.ndim(first.outputs) <= 2 and np.isfinite(self._x).all()
        )
        self._plane = Plane(self._x, self._y, first, threshold) if is_plane else None
        self._unit, self._time, self._calls, self._stride = "step", 0, 0, 1
        self._latest = self._frame()
        self._frames = [self._latest]

    def __call__(self, history: History | None = None) -> None:
        """Note that one more epoch of `fit`, or one more step, has been taken."""
        self._calls += 1
        self._time += 1
        if history is not None and self._unit != "epoch":
            self._unit = "epoch"
            if self._calls == 1 < len(history.loss):  # resumed, so frame 0 was of other weights
                self._time, self._calls, self._frames = len(history.loss), 0, []
        if self._calls % self._stride == 0:
            self._latest = self._frame()
            self._frames.append(self._latest)
        elif history is not None:  # by the time of saving, `fit` may have gone back to its best
            self._latest = self._frame()
        if len(self._frames) >= MOST_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def _frame(self) -> Frame:
        now = snapshot(self._model, self._x, self._y, self._loss)
        maps = None if self._plane is None else self._plane.maps(self._model, now)
        return Frame(self._time, now.loss, now.norms, maps)

    @property
    def frames(self) -> list[Frame]:
        """The frames so far, each with its `time`, its `loss`, and `norms` by layer."""
        if self._frames[-1].time == self._time:
            return list(self._frames)
        return [*self._frames, self._latest if self._latest.time == self._time else self._frame()]

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write an .html page or, with matplotlib, a .gif, and return its path."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".htm", ".gif"):
            raise ValueError(f"A recording is saved as .html or .gif, unlike {Path(path).name!r}.")
        if suffix == ".gif":
            return write(
                path, gif(self.frames, self._unit, self._plane, self._palette(), self._theme)
            )
        return write(path, self.html.encode())

    def _series(self) -> list[str]:
        return [self._swaps.get(each, each) for each in colours.SERIES]

    def _palette(self) -> Array:
        return palette(self._swaps.get(colours.PAPER, colours.PAPER), self._series())

    @property
    def html(self) -> str:
        """The text of the page."""
        frames = self.frames
        layers = list(dict.fromkeys(name for frame in frames for name in frame.norms))
        data = {
            "steps": [_as_data(frame, layers, self._unit) for frame in frames],
            "unit": self._unit,
            "layers": list(map(printable, layers)),
            "colours": self._series(),
            "palette": self._palette().tolist(),
        }
        if self._plane is not None:
            places, shades = self._plane.points()
            data["points"] = [[*place, int(shade)] for place, shade in zip(places.round(4), shades)]
            data["plane"] = self._plane.title
        return page("recorder", _TITLE, self._theme, data)

    def _repr_html_(self) -> str:
        return framed(self.html, _TITLE, 640)


def _as_data(frame: Frame, layers: list[str], unit: str) -> dict[str, Any]:
    figures = [frame.loss, *(frame.norms.get(name, 0.0) for name in layers)]
    loss, *norms = (float(f"{x:.5g}") if math.isfinite(x) else None for x in figures)
    sentence = f"{unit.title()} {frame.time:,}: the loss is {number(frame.loss)}."
    data: dict[str, Any] = {"sentence": sentence, "time": frame.time, "loss": loss, "norms": norms}
    if maps := frame.maps:
        data["whole"] = _encoded(maps.whole)
        data["neurons"] = [list(map(_encoded, layer)) for layer in maps.neurons]
        data["titles"] = maps.titles()
    return data


def _encoded(picture: Array) -> str:
    return base64.b64encode(picture.tobytes()).decode()
