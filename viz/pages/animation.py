"""Draw the frames of a training run as a GIF."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.engine.values import Array
from tinygrad_ann.extras import require
from viz import theme as colours
from viz.pages.maps import Maps, Plane
from viz.plots.canvas import literal, panels, series, toned
from viz.theme import Theme

_PACE, _LAST = 120, 1500  # milliseconds for which a frame is shown
_MOST_NAMED = 10  # layers in the legend


class Frame(NamedTuple):
    """A model after `time` steps or epochs: its `loss`, and the gradient `norms` of its layers."""

    time: int
    loss: float
    norms: dict[str, float]
    maps: Maps | None


def gif(frames: list[Frame], unit: str, plane: Plane | None, palette: Array, theme: Theme) -> bytes:
    """The curves with a moving mark, above the maps if there are any."""
    style = require("matplotlib.style", "plot")
    backend = require("matplotlib.backends.backend_agg", "plot")
    image = require("PIL.Image", "plot")
    paper = colours.palette(theme).get(colours.PAPER, colours.PAPER)
    ground = {"figure.facecolor": paper, "axes.facecolor": paper}
    with style.context(["default", *["dark_background"] * (theme == "dark"), ground]):
        figure, axes = panels(None, (4.2, 2.9), 4 if plane else 2, 2)
        canvas = backend.FigureCanvasAgg(figure)
        moving = _curves(axes[:2], frames, unit)
        if plane is not None:
            moving += _maps(axes[2:], frames[0], plane, palette)
        for artist in moving:
            artist.set_animated(True)
        canvas.draw()  # once, as all that is slow to draw stands still
        still, pictures = canvas.copy_from_bbox(figure.bbox), []
        for frame in frames:
            canvas.restore_region(still)
            for line in moving[:2]:
                line.set_xdata([frame.time] * 2)
            moving[2].set_text(f"{unit} {frame.time:,}: loss {frame.loss:.4g}")
            if frame.maps is not None:
                moving[3].set_data(palette[frame.maps.whole])
                moving[4].set_data(palette[_mosaic(frame.maps)])
            for artist in moving:
                figure.draw_artist(artist)
            pictures.append(np.array(canvas.buffer_rgba())[..., :3])
    # With one palette, the file holds only what changes from each frame to the next.
    shared = image.fromarray(np.vstack([pictures[0], pictures[-1]])).quantize(255)
    first, *rest = (image.fromarray(x).quantize(palette=shared, dither=0) for x in pictures)
    file, pace = io.BytesIO(), [_PACE] * (len(frames) - 1) + [_LAST]
    first.save(file, "GIF", save_all=True, append_images=rest, duration=pace, loop=0)
    return file.getvalue()


def _curves(axes: list[Any], frames: list[Frame], unit: str) -> list[Any]:
    times, (left, right) = [frame.time for frame in frames], axes
    losses = np.ma.masked_invalid([frame.loss for frame in frames])
    left.plot(times, losses, color=series(0, left))
    if losses.count() and 0 < losses.min() < losses.max() / 100:
        left.set_yscale("log")
    for index, name in enumerate(frames[0].norms):
        norms = [frame.norms.get(name, 0) or np.nan for frame in frames]
        right.plot(times, np.ma.masked_invalid(norms), color=series(index, right), linewidth=1.2)
    right.set(yscale="log", title="gradient norm of each layer")
    if 0 < len(right.lines) <= _MOST_NAMED:
        right.legend(right.lines, map(literal, frames[0].norms), fontsize="small")
    for ax in axes:
        ax.set_xlabel(unit)
        ax.locator_params("x", integer=True)
    marks = [ax.axvline(times[0], color=toned(colours.MUTED, ax), linewidth=1) for ax in axes]
    return [*marks, left.set_title("loss")]


def _maps(axes: list[Any], first: Frame, plane: Plane, palette: Array) -> list[Any]:
    assert first.maps is not None
    left, right = axes
    whole = left.imshow(palette[first.maps.whole], extent=(0, 1, 1, 0), aspect="auto")
    places, shades = plane.points()
    edge = toned(colours.INK, left)
    dots = left.scatter(*places.T, c=palette[shades] / 255, s=14, edgecolors=edge, linewidths=0.3)
    left.set_title(plane.title.lower())
    right.set_title("neurons: a row for each hidden layer" if first.maps.neurons else "")
    neurons = right.imshow(palette[_mosaic(first.maps)], interpolation="nearest")
    for ax in axes:
        ax.set_axis_off()
    return [whole, neurons, dots]


def _mosaic(maps: Maps) -> Array:
    """The neurons' maps in rows, on the last colour of the palette, which is the paper's."""
    pitch = max((layer.shape[-1] + 3 for layer in maps.neurons), default=0)
    shape = pitch * len(maps.neurons) + 1, pitch * max(map(len, maps.neurons), default=0) + 1
    mosaic = np.full(shape, -1)
    for row, layer in enumerate(maps.neurons):
        for column, each in enumerate(layer):
            mosaic[row * pitch :, column * pitch :][: len(each), : len(each)] = each
    return mosaic
