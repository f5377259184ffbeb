"""Plot the regions into which a classifier divides the plane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_ann import predict
from tinygrad_ann.analysis.networks.dense import read_network
from tinygrad_ann.engine.values import Array
from tinygrad_ann.training.grading import decision_cut
from viz import theme
from viz.plots.canvas import literal, numbers, panels, series, toned

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

RESOLUTION = 200
MARKERS = "os^Dv"
MOST_IN_LEGEND, LEGEND_COLUMNS = 12, 4


def decision_boundary(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    neurons: bool = False,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Shade the plane by predicted class, under the points `x`, of shape (n, 2), and labels `y`.

    `model` is a Module, a function of a batch, or a scikit-learn classifier. `neurons=True` adds
    the line on which each first-layer neuron's sum is 0. A single output is cut at `threshold`:
    by default 0.5 after a sigmoid or if the outputs are close to 0/1 labels, and otherwise 0.
    """
    points = numbers(x)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"x must have shape (n, 2), not {points.shape}: pick two features.")
    if not np.isfinite(points).all():
        raise ValueError("x holds NaN or infinity, which has no place on the plane.")
    labels = None if y is None else _labels(y, len(points))
    low, high = points.min(0).astype(float), points.max(0).astype(float)
    margin = np.where(high > low, 0.15 * (high - low), 1)
    entries = neurons + (0 if labels is None else len(np.unique(labels)))
    legend_rows = -(-entries // LEGEND_COLUMNS) if entries <= MOST_IN_LEGEND else 0
    low, high = low - margin, high + margin * [1, 1 + 0.5 * legend_rows]
    grid = np.meshgrid(*np.linspace(low, high, RESOLUTION).T)
    everywhere = np.stack(grid, -1).reshape(-1, 2)
    scores, classes = _scores(model, everywhere, x, labels, threshold)
    scores = scores.T.reshape(-1, RESOLUTION, RESOLUTION)

    figure, (ax,) = panels(ax, (5.4, 4.2))
    second, best = np.sort(scores, 0)[-2:]
    for index in np.unique(scores.argmax(0)):
        lead = scores[index] - np.where(scores[index] == best, second, best)
        if np.isfinite(lead).all():
            ax.contourf(*grid, lead, [0, lead.max() + 1], colors=[series(index, ax)], alpha=0.16)
            if lead.min() < 0 < lead.max():
                ax.contour(*grid, lead, [0], colors=toned(theme.INK, ax), linewidths=1.1)
    if neurons:
        _neuron_lines(ax, model, low, high)
    _points(ax, points, labels, classes)
    names = [literal(name) for name in getattr(x, "columns", ("x₁", "x₂"))]
    limits = np.transpose([low, high])
    ax.set(xlabel=names[0], ylabel=names[1], xlim=limits[0], ylim=limits[1])
    return figure


def _labels(y: Any, count: int) -> Array:
    labels = np.asarray(y)
    if labels.shape[:1] != (count,) or labels.ndim > 2:
        raise ValueError(f"y must have a label for each of the {count} points, not {labels.shape}.")
    return labels.argmax(1) if labels.size > count else labels.ravel()


def _scores(
    model: Any, everywhere: Array, x: Any, labels: Array | None, threshold: float | None
) -> tuple[Array, list[Any]]:
    """A column for each class, the largest of which wins, and the label of each column."""
    if hasattr(model, "predict_proba"):
        table = type(x)(everywhere, columns=x.columns) if hasattr(x, "columns") else everywhere
        return model.predict_proba(table), list(model.classes_)
    scores = predict(model, everywhere, batch_size=4096).reshape(len(everywhere), -1).astype(float)
    if not np.isfinite(scores).all():
        raise ValueError("The model's outputs hold NaN or infinity: see tg.diagnose(loss, model).")
    if scores.shape[1] == 1:
        cut = _cut(model, numbers(x), labels) if threshold is None else threshold
        scores = np.hstack([np.full_like(scores, cut), scores])
    present = [] if labels is None else np.unique(labels).tolist()
    numbered = list(range(scores.shape[1]))
    return scores, present if len(present) == len(numbered) else numbered


def _cut(model: Any, points: Array, labels: Array | None) -> float:
    classes = [] if labels is None else np.unique(labels).tolist()
    signs = classes == [-1, 1]
    known = labels if signs else labels == classes[1] if len(classes) == 2 else None
    return decision_cut(predict(model, points), known)


def _neuron_lines(ax: Axes, model: Any, low: Array, high: Array) -> None:
    network = getattr(model, "model_", model)  # an estimator keeps its network there
    # From the sums at three points, so that any scaling before the layer is included.
    at = [read_network(network, point).layers[0].sums for point in ([0, 0], [1, 0], [0, 1])]
    centre, reach = (low + high) / 2, np.linalg.norm(high - low)
    name = "neurons"
    for offset, normal in zip(at[0], np.transpose([at[1] - at[0], at[2] - at[0]])):
        if length := np.linalg.norm(normal):
            nearest = centre - (normal @ centre + offset) * normal / length**2
            along = reach * np.array([-normal[1], normal[0]]) / length
            ends = np.transpose([nearest - along, nearest + along])
            ax.plot(*ends, "--", color=toned(theme.MUTED, ax), linewidth=0.9, label=name)
            name = "_"  # one entry in the legend stands for them all


def _points(ax: Axes, points: Array, labels: Array | None, classes: list[Any]) -> None:
    look: dict[str, Any] = {
        "s": np.clip(4000 / len(points), 6, 70),
        "edgecolors": toned(theme.PAPER, ax),
        "linewidths": 0.4,
        "zorder": 3,
    }
    if labels is None:
        ax.scatter(*points.T, color=toned(theme.INK, ax), **look)
    present = [] if labels is None else np.unique(labels).tolist()
    if len(present) > 10 * MOST_IN_LEGEND:
        raise ValueError(f"y has {len(present)} different values: it must hold class labels.")
    order = classes + [each for each in present if each not in classes]
    handles, names = ax.get_legend_handles_labels()
    for each in present:
        index = order.index(each)
        marker = MARKERS[index % len(MARKERS)]
        chosen = points[labels == each]
        handles.append(ax.scatter(*chosen.T, color=series(index, ax), marker=marker, **look))
        names.append(f"class {each:g}" if isinstance(each, (int, float)) else literal(each))
    if 0 < len(handles) <= MOST_IN_LEGEND:
        ax.legend(
            handles,
            names,
            loc="upper center",  # in the room above the points, and clear of any title
            ncols=min(len(names), LEGEND_COLUMNS),
            fontsize="small",
            edgecolor=toned(theme.OUTLINE, ax),
            framealpha=1,
            borderaxespad=0.25,
            borderpad=0.25,
            handlelength=1.4,
            handletextpad=0.3,
            columnspacing=0.9,
        )
