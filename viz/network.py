"""Draw a fully connected network neuron by neuron, with its weights, activations and gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tinygrad_ann.analysis.formulas.numerals import number
from tinygrad_ann.analysis.networks.dense import read_network
from tinygrad_ann.engine.primitive import value_of
from viz import theme
from viz.markup import cell, digraph, label, line, row, strings, table, text, text_width, two_tone
from viz.network_columns import Column, Entry, Unit, columns_of, remarks
from viz.picture import Picture

MOST_NEURONS = 32
# Lengths are in points. Every position is computed, and pinned.
ROW, GAP, MARGIN, WIRES, TITLE = 21, 12, 12, 88, 48
SIZE = theme.NORMAL


def network(
    model: Callable[..., Any],
    x: Any = None,
    *,
    y: Any = None,
    loss: Callable[..., Any] | None = None,
    output: int | None = None,
    max_neurons: int = 5,
) -> Picture:
    """Draw the neurons and weights of a chain of dense layers, or of rows of `nn.Neuron`s.

    With `x`, one sample, it adds the activations, and the gradients of one `output`: the largest,
    unless you give its index. With that sample's target `y` and a `loss`, they are the gradients of
    the loss, as in training. A layer wider than `max_neurons` shows the neurons that matter most.
    The model runs in evaluation mode, and is left as it was.
    """
    if not 2 <= max_neurons <= MOST_NEURONS:
        raise ValueError(f"max_neurons must be from 2 to {MOST_NEURONS}, not {max_neurons}.")
    facts = read_network(model, x, output, y, loss)
    has_sample = x is not None
    columns = columns_of(facts, has_sample, max_neurons)
    notes = remarks(facts, columns) if has_sample else []
    if facts.loss is not None:
        target = np.ravel(value_of(y))
        written = ", ".join([*map(number, target[:10]), *"…" * (target.size > 10)])
        step = "A step of gradient descent takes the learning rate × grad from each weight."
        notes.insert(
            0, (f"The loss is L = {number(facts.loss)}", f" for the target {written}. {step}")
        )
    caption = _caption(columns, notes, has_sample)
    dot = digraph("network", layout="neato", inputscale=72, splines="false", label=caption)

    grids = [_Grid.of(column) for column in columns]
    height = max(grid.height for grid in grids)
    above = TITLE + 18 * any(column.subtitle for column in columns)
    lefts = np.cumsum([0] + [grid.width + WIRES for grid in grids])
    for column, grid, left in zip(columns, grids, lefts):
        _panel(dot, column, left + grid.width / 2, grid.width, height, above)
    for column, grid, left in zip(columns, grids, lefts):
        _neurons(dot, column, grid, left + MARGIN)
    _wires(dot, columns)
    return Picture(dot.source, "neato")


@dataclass(frozen=True)
class _Grid:
    """The lengths in one column: a table of weights, an arrow, then a circle, for each neuron."""

    cells: list[float]
    arrow: float
    circle: float
    stacked: bool  # whether a circle needs separate lines for its name and its value
    heights: list[float]  # of each neuron's centre, or of the dots that stand for the rest
    width: float
    height: float

    @staticmethod
    def of(column: Column) -> _Grid:
        units = column.shown
        entries = [entry for unit in units for entry in unit.entries if entry]
        cells = [
            text_width([entry.name for entry in entries]) + 16,
            max(34, text_width([entry.value for entry in entries], bold=True) + 12),
            max(40, text_width([entry.gradient for entry in entries], bold=True) + 14),
        ][: 0 if not entries else 3 if entries[0].gradient else 2]
        outputs = [unit.output for unit in units]
        stacked = text_width([f"{each.name} = {each.value}" for each in outputs]) > 66
        lines = [part for each in outputs for part in (each.value, f"∇ {each.gradient}")]
        circle = max(88 if stacked else 72, text_width(lines, bold=True) + 22)
        if not outputs[0].value:
            circle = max(48, text_width([each.name for each in outputs]) + 18)
        sums = [
            part for unit in units for part in (unit.sum if stacked else [" = ".join(unit.sum)])
        ]
        arrow = max(36, text_width(sums, bold=True) + 14)
        pitch = max(circle + 2 * GAP, ROW * len(units[0].entries) + GAP)
        steps = np.array([pitch if unit else 2 * GAP for unit in column.units])
        heights = steps.sum() / 2 - steps.cumsum() + steps / 2
        width = 2 * MARGIN + circle + (sum(cells) + arrow if cells else 0)
        widest_title = text_width([column.title, column.subtitle], bold=True) + MARGIN
        if cells:
            arrow += max(0, widest_title - width)
        width = max(width, widest_title)
        return _Grid(cells, arrow, circle, stacked, list(heights), width, steps.sum())


def _place(dot: Any, name: str, x: float, y: float, content: str, **attributes: object) -> None:
    style = {"shape": "plain", "style": ""} | attributes
    dot.node(name, label(content), **strings(pos=f"{x:.1f},{y:.1f}!", **style))


def _panel(dot: Any, column: Column, x: float, width: float, height: float, above: float) -> None:
    heading = [line(text(column.title, size=SIZE, bold=True), height=24, valign="bottom")]
    if column.subtitle:
        heading.append(line(text(column.subtitle, theme.MUTED), height=18))
    _place(
        dot,
        f"panel{column.index}",
        x,
        (above - MARGIN / 2) / 2,
        table(heading),
        shape="box",
        style="rounded,filled",
        width=width / 72,
        height=(height + above + MARGIN / 2) / 72,
        labelloc="t",
        fillcolor=theme.PANEL,
        color=theme.PANEL_OUTLINE,
    )


def _neurons(dot: Any, column: Column, grid: _Grid, left: float) -> None:
    table_width = sum(grid.cells)
    inner = grid.width - 2 * MARGIN
    centre = left + (inner - grid.circle / 2 if grid.cells else inner / 2)
    for place, (unit, y) in enumerate(zip(column.units, grid.heights)):
        if unit is None:
            dots = text("⋮", theme.MUTED, SIZE, bold=True)
            _place(dot, f"rest{column.index}_{place}", centre, y, dots)
            if grid.cells:
                _place(dot, f"rest_w{column.index}_{place}", left + table_width / 2, y, dots)
            continue
        key = f"{column.index}_{unit.index}"
        _circle(dot, f"a{key}", centre, y, unit, grid)
        if not grid.cells:
            continue
        _place(dot, f"w{key}", left + table_width / 2, y, _weights(unit, grid))
        dot.edge(f"w{key}", f"a{key}", color=theme.INK)
        middle = left + table_width + grid.arrow / 2
        if unit.sum and grid.stacked:
            name, value = text(unit.sum[0], size=SIZE), text(unit.sum[1], theme.VALUE, SIZE, True)
            _place(
                dot, f"z{key}", middle, y, table([line(name, height=26), line(value, height=26)])
            )
        elif unit.sum:
            _place(dot, f"z{key}", middle, y + 12, _equals(*unit.sum))
        if unit is column.shown[0] and len(grid.cells) == 3:
            top = y + ROW * len(unit.entries) / 2 + 11
            right = left + table_width
            _place(dot, f"hv{key}", right - grid.cells[2] - 20, top, text("value", theme.VALUE))
            _place(dot, f"hg{key}", right - 18, top, text("grad", theme.GRADIENT))


def _equals(name: str, value: str) -> str:
    return text(f"{name} = ", size=SIZE) + text(value, theme.VALUE, SIZE, bold=True)


def _gradient(content: str, is_zero: bool) -> str:
    return text(content, theme.MUTED if is_zero else theme.GRADIENT, SIZE, bold=not is_zero)


def _circle(dot: Any, key: str, x: float, y: float, unit: Unit, grid: _Grid) -> None:
    name, value, gradient = unit.output.name, unit.output.value, unit.output.gradient
    top = theme.INACTIVE if unit.off else theme.PAPER
    nabla = _gradient(f"∇ {gradient}", gradient == "0")
    if not value:
        rows, fill = [line(text(name, size=SIZE))], top
    elif grid.stacked:
        rows = [
            line(text(name, size=SIZE), height=18),
            line(text(value, theme.VALUE, SIZE, bold=True), height=20),
            line(nabla, height=24),
        ]
        fill = two_tone(top, theme.GRADIENT_FILL, 0.58)
    else:
        rows = [
            line(_equals(name, value), height=28, valign="bottom"),
            line(nabla, height=26, valign="bottom"),
        ]
        fill = two_tone(top, theme.GRADIENT_FILL, 0.55)
    _place(
        dot,
        key,
        x,
        y,
        table(rows),
        shape="circle",
        fixedsize="shape",
        width=grid.circle / 72,
        fillcolor=fill,
        style="filled,dashed" if unit.off else "filled",
        color=theme.MUTED if unit.off else theme.INK,
        penwidth=2.4 if unit.chosen else 1.3,
    )


def _weights(unit: Unit, grid: _Grid) -> str:
    fills = (theme.VALUE_FILL, theme.VALUE_FILL, theme.GRADIENT_FILL)
    rows = []
    for place, entry in enumerate(unit.entries):
        contents = [text("   ⋮", theme.MUTED), "", ""]
        if entry is not None:
            contents = [
                text(f" {entry.name}", size=SIZE),
                text(f"{entry.value} ", theme.VALUE, SIZE, bold=True),
                _gradient(f"{entry.gradient} ", entry.gradient == "0"),
            ]
        extras = ({"align": "left", "port": f"i{place}"}, {"align": "right"}, {"align": "right"})
        cells = (
            cell(content, bgcolor=fill, width=round(width), height=ROW, **extra)
            for content, fill, width, extra in zip(contents, fills, grid.cells, extras)
        )
        rows.append(row(*cells))
    return table(rows, border=1, cellborder=0, color=theme.VALUE, cellpadding=1)


def _wires(dot: Any, columns: list[Column]) -> None:
    wires: list[tuple[str, str, Entry]] = [
        (f"a{before.index}_{source.index}:e", f"w{column.index}_{unit.index}:i{place}:w", entry)
        for before, column in pairwise(columns)
        for unit in column.shown
        for place, (source, entry) in enumerate(zip(before.units, unit.entries))
        if source and entry
    ]
    sizes = np.nan_to_num([abs(entry.number) for _, _, entry in wires], posinf=0)
    for (tail, head, entry), size in zip(wires, sizes):
        if entry.number == 0:
            look = strings(color=theme.MUTED, style="dotted", penwidth=1.2)
        else:
            thickness = 0.6 + 2.2 * size / (sizes.max() or 1)
            style = "dashed" if entry.number < 0 else "solid"
            look = strings(color=theme.VALUE, style=style, penwidth=f"{thickness:.2f}")
        dot.edge(tail, head, dir="none", **look)


def _caption(columns: list[Column], notes: list[tuple[str, str]], has_sample: bool) -> str:
    rows = [line(height=8)]
    if notes:
        lines = (
            line(text(head, size=SIZE, bold=True) + text(rest, size=SIZE), align="left")
            for head, rest in notes
        )
        rows += [line(table(lines, cellpadding=2), bgcolor=theme.PANEL, cellpadding=7)]
    key = text("weight:  solid > 0,  dashed < 0,  dotted = 0,  thicker = larger", theme.MUTED, SIZE)
    if has_sample:
        chosen = next((unit.output.name for unit in columns[-1].shown if unit.chosen), "L")
        gradient = text(f"      ∇ gradient of {chosen}       ", theme.GRADIENT, SIZE, bold=True)
        key = text("value", theme.VALUE, SIZE, bold=True) + gradient + key
    rows += [line(height=5), line(key)]
    if has_sample and any(None in column.units for column in columns[:-1]):
        rule = "A wide layer shows the neurons with the largest value × gradient."
        rows.append(line(text(rule, theme.MUTED, SIZE)))
    return label(table(rows, cellpadding=1))
