"""Plot the paths that optimisers take down a function of two numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_ann import Tensor, no_grad
from tinygrad_ann.engine.mode import using
from tinygrad_ann.engine.values import Array
from tinygrad_ann.optim import Optimizer
from viz import theme
from viz.plots.canvas import literal, numbers, panels, ramp, series, toned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RESOLUTION, LEVELS = 70, 14
MOST_STEPS = 100_000
Maker = Callable[[list[Tensor]], Optimizer]


def descent(
    f: Callable[[Tensor, Tensor], Any],
    start: Sequence[float],
    optimizers: Maker | Sequence[Maker] | Mapping[str, Maker],
    *,
    steps: int = 100,
    limits: Sequence[Sequence[float]] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the contours of `f(x, y)`, and the path of each optimiser from the point `start`.

    `optimizers` is a function such as `lambda p: optim.SGD(p, lr=0.1)`, a list of them, or a dict
    from names to them. `limits` is `((left, right), (bottom, top))`. By default it holds the paths,
    except those that diverge, which the legend marks.
    """
    origin = numbers(start).astype(float)
    if origin.shape != (2,) or not np.isfinite(origin).all():
        raise ValueError(f"start must be two finite numbers, not {start!r}.")
    if not 1 <= steps <= MOST_STEPS:
        raise ValueError(f"steps must be from 1 to {MOST_STEPS:,}, not {steps}.")
    named: list[tuple[str, Any]]
    if isinstance(optimizers, Mapping):
        named = list(optimizers.items())
    else:
        named = [
            ("", x) for x in (optimizers if isinstance(optimizers, Sequence) else [optimizers])
        ]
    if not named or not all(callable(make) for _, make in named):
        raise TypeError(
            "Each optimiser must be made for the point that it moves, so pass functions: "
            "lambda parameters: optim.SGD(parameters, lr=0.1)."
        )
    runs = [_run(f, origin, name, make, steps) for name, make in named]
    sound = np.concatenate([origin[None], *(path for _, path, diverged in runs if not diverged)])
    margin = 0.2 * np.maximum(np.ptp(sound, axis=0), np.ptp(sound, axis=0).max() / 2 or 5)
    low, high = np.transpose(limits) if limits else (sound.min(0) - margin, sound.max(0) + margin)

    figure, (ax,) = panels(ax, (6, 4.6))
    _contours(ax, f, *np.linspace(low, high, RESOLUTION).T)
    handles = []
    for index, (_, path, _) in enumerate(runs):
        colour, marker = series(index, ax), "o" if steps <= 200 else ""
        handles += ax.plot(*path.T, color=colour, marker=marker, markersize=2.5, linewidth=1.4)
        ax.plot(*path[-1], "o", color=colour, markeredgecolor=toned(theme.PAPER, ax), markersize=7)
    ax.plot(*origin, "s", color=toned(theme.INK, ax))
    names = [literal(name) + " (diverges)" * diverged for name, _, diverged in runs]
    ax.legend(handles, names, fontsize="small", edgecolor=toned(theme.OUTLINE, ax))
    ax.set(xlabel="x", ylabel="y", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return figure


def _height(f: Callable[..., Any], point: Array) -> float:
    with no_grad():
        return float(numbers(f(*map(Tensor, point))).item())


@np.errstate(all="ignore")
def _run(
    f: Callable[..., Any], origin: Array, name: str, make: Maker, steps: int
) -> tuple[str, Array, bool]:
    """The optimiser's name, its path, and whether it ends far above where it began."""
    point = [Tensor(value, requires_grad=True) for value in origin]
    optimizer, path = make(point), [origin]
    with using(recording=True):
        while len(path) <= steps and np.abs(path[-1]).max() < 1e30:
            optimizer.step(lambda: f(*point))
            path.append(np.array([x.item() for x in point]))
    first, last = _height(f, origin), _height(f, path[-1])
    diverged = len(path) <= steps or not last <= first + 10 * max(abs(first), 1)
    name = name or f"{type(optimizer).__name__}, lr = {optimizer.lr:g}"
    return name, np.array([each for each in path if np.abs(each).max() < 1e30]), diverged


@np.errstate(all="ignore")
def _contours(ax: Axes, f: Callable[..., Any], xs: Array, ys: Array) -> None:
    heights = np.ma.masked_invalid([[_height(f, np.array([x, y])) for x in xs] for y in ys])
    # Levels at quantiles, crowded toward the bottom, show a narrow valley as well as a bowl.
    shares = np.linspace(0, 1, LEVELS + 1) ** 2
    levels = np.unique(np.quantile(heights.compressed() if heights.count() else 0, shares))
    if len(levels) > 1:
        shades = ramp(toned(theme.PAPER, ax), toned(theme.PANEL_OUTLINE, ax))
        ax.contourf(xs, ys, heights, levels, colors=shades(np.linspace(0, 1, len(levels) - 1)))
        look: dict[str, Any] = {"linewidths": 0.5, "linestyles": "solid"}
        ax.contour(xs, ys, heights, levels[1:-1], colors=toned(theme.OUTLINE, ax), **look)
