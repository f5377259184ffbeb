"""Plot curves: how training went, and activation functions beside their derivatives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import tinygrad_ann as tg
from tinygrad_ann.nn.activations import resolve
from viz import theme
from viz.plots.canvas import literal, numbers, panels, series, toned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

USUAL_ACTIVATIONS = ("sigmoid", "tanh", "relu", "softplus", "rbf", "gelu")


def history(history: Any, *, ax: Axes | None = None) -> Figure:
    """Plot the losses in what `tg.fit` returned, or a list of losses, one for each step.

    Validation accuracy gets a second panel, unless `ax` is given. Losses that span more than a
    factor of 100 get a logarithmic axis.
    """
    from_fit = hasattr(history, "loss")
    curves = {"training": [numbers(loss).item() for loss in getattr(history, "loss", history)]}
    if from_fit and history.val_loss:
        curves["validation"] = history.val_loss
    if not curves["training"]:
        raise ValueError("This history is empty: there is no loss to plot yet.")
    accuracy = history.val_accuracy if from_fit and ax is None else []
    count = 2 if accuracy else 1
    figure, axes = panels(ax, (4.6, 3.4), count, count)
    ax = axes[0]

    for index, (name, curve) in enumerate(curves.items()):
        _curve(ax, curve, series(index, ax), name)
    losses = np.concatenate(list(curves.values()))
    losses = losses[np.isfinite(losses)]
    if losses.size and 0 < losses.min() < losses.max() / 100:
        ax.set_yscale("log")
    if from_fit and history.best_epoch is not None:
        ax.axvline(
            history.best_epoch + 1, color=toned(theme.MUTED, ax), linestyle=":", label="best epoch"
        )
    if len(curves) > 1:
        ax.legend(frameon=False)
    ax.set_ylabel("loss")
    if accuracy:
        _curve(axes[1], 100 * np.array(accuracy), series(1, ax), "validation")
        axes[1].set_ylabel("validation accuracy (%)")
    for each in axes:
        each.set_xlabel("epoch" if from_fit else "step")
        each.locator_params("x", integer=True, min_n_ticks=1)
        each.grid(color=toned(theme.INACTIVE, ax))
    return figure


def _curve(ax: Axes, values: Any, colour: str, name: str) -> None:
    marker = "o" if len(values) <= 30 else ""
    steps = np.arange(1, len(values) + 1)
    ax.plot(steps, values, color=colour, label=name, marker=marker, markersize=4)


def activations(
    functions: Any = USUAL_ACTIVATIONS,
    *,
    span: tuple[float, float] = (-4, 4),
    ax: Axes | None = None,
) -> Figure:
    """Plot activation functions over `span`, each with the derivative that autodiff gives.

    `functions` is a name or a function, a list of them, or a dict from titles to them. Each gets
    a panel, unless `ax` is given: then they share it.
    """
    if isinstance(functions, str) or callable(functions):
        functions = [functions]
    if isinstance(functions, Mapping):
        titled = list(functions.items())
    else:
        titled = [(_title(function), function) for function in functions]
    if not titled:
        raise ValueError("Give at least one activation, as a name or a function.")
    x = np.linspace(*span, 801)
    curves = [(literal(title), *_with_slope(function, x)) for title, function in titled]
    figure, axes = panels(ax, (2.9, 2.4), len(curves), min(len(curves), 3))

    shared = len(axes) < len(curves)
    handles, names = [], []
    for index, (title, values, slopes) in enumerate(curves):
        panel = axes[0 if shared else index]
        colours = (
            (series(index, panel),) * 2
            if shared
            else (toned(theme.VALUE, panel), toned(theme.GRADIENT_LINE, panel))
        )
        handles += panel.plot(x, values, color=colours[0], linewidth=2)
        handles += panel.plot(x, slopes, "--", color=colours[1], linewidth=1.6)
        names += [title, f"{title}′"] if shared else ["value", "derivative"]
        panel.grid(True, color=toned(theme.INACTIVE, panel))
        if not shared:
            panel.set_title(title, color=toned(theme.INK, panel))
    if ax is None:
        figure.legend(handles[:2], names[:2], loc="outside lower center", ncols=2, frameon=False)
    else:
        ax.legend(handles, names, frameon=False)
    return figure


def _title(function: Any) -> str:
    if function is None or isinstance(function, str):
        return function or "identity"
    return getattr(function, "__name__", type(function).__name__)


def _with_slope(activation: Any, x: Any) -> tuple[Any, Any]:
    function = resolve(activation) or (lambda v: v)
    values = numbers(function(tg.Tensor(x)))
    fewer = numbers(function(tg.Tensor(x[::2])))
    if values.shape != x.shape or not np.allclose(values[::2], fewer, equal_nan=True):
        raise ValueError(
            f"{_title(activation)} does not act on each number by itself, so it has no curve."
        )
    return values, numbers(tg.grad(lambda v: function(v).sum())(x))
