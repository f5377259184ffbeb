"""Make the figures that the plots draw on, in the house style and without pyplot.

pyplot keeps every figure until it is closed, and a notebook would show each one twice.
"""

from __future__ import annotations

import io
from functools import partial
from typing import TYPE_CHECKING, Any

from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.values import Array, as_array
from tinygrad_ann.extras import require
from viz import theme

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def panels(
    ax: Axes | None, size: tuple[float, float], count: int = 1, columns: int = 1
) -> tuple[Figure, list[Axes]]:
    """`ax` and its figure, or else a new figure with `count` panels of `size` inches each."""
    if ax is not None:
        figure: Any = ax.figure.figure  # the outer one, if `ax` is in a subfigure
        return figure, [ax]
    rows = -(-count // columns)
    inches = size[0] * columns, size[1] * rows
    figure = require("matplotlib.figure", "plot").Figure(inches, layout="constrained")
    # A notebook learns how to show a Figure only when pyplot first makes one.
    figure._repr_png_ = partial(_png, figure)
    axes = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.spines[:].set_color(outline := toned(theme.OUTLINE, each))
        each.tick_params(color=outline, labelcolor=toned(theme.MUTED, each), which="both")
    return figure, axes


def toned(colour: str, ax: Axes) -> str:
    """A colour of the theme, in the form that shows on the background of `ax`."""
    red, green, blue, opacity = require("matplotlib.colors", "plot").to_rgba(ax.get_facecolor())
    return theme.DARK.get(colour, colour) if opacity and red + green + blue < 1.5 else colour


def ramp(*colours: str) -> Colormap:
    """A colour map that runs evenly through `colours`."""
    maps = require("matplotlib.colors", "plot").LinearSegmentedColormap
    colour_map: Colormap = maps.from_list("ramp", colours)
    return colour_map


def series(index: int, ax: Axes) -> str:
    """The colour of a class or a curve."""
    return toned(theme.SERIES[index % len(theme.SERIES)], ax)


def literal(name: object) -> str:
    """A user's text, in a form that matplotlib does not read as a formula."""
    return str(name).replace("$", r"\$")


def numbers(data: Any) -> Array:
    """A Tensor, DataFrame, list or array, as an array."""
    return as_array(value_of(data))
