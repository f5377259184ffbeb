"""Choose which neurons of a network to show, and write out their names and numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinygrad_ann.analysis.formulas.numerals import number, subscript, superscript
from tinygrad_ann.analysis.networks.dense import Network, Numbers

MOST_REMARKS = 4


@dataclass(frozen=True)
class Entry:
    """A named number, with its value and gradient as text. Those not known are empty."""

    name: str
    number: float = 0.0
    value: str = ""
    gradient: str = ""


@dataclass(frozen=True)
class Unit:
    """A neuron or an input. Among its weights and bias, None stands for the weights left out."""

    index: int
    output: Entry
    entries: list[Entry | None] = field(default_factory=list)
    sum: tuple[str, ...] = ()  # the name and value of the weighted sum
    off: bool = False
    chosen: bool = False


@dataclass(frozen=True)
class Column:
    """The inputs, or one layer. Among its units, None stands for those left out."""

    index: int
    title: str
    subtitle: str
    units: list[Unit | None]

    @property
    def shown(self) -> list[Unit]:
        """The units that are drawn."""
        return [unit for unit in self.units if unit is not None]


def columns_of(network: Network, has_sample: bool, most: int) -> list[Column]:
    """The input column, then a column for each layer, with at most `most` units in each."""

    def entry(name: str, numbers: Numbers, index: Any, is_parameter: bool = False) -> Entry:
        value = float(numbers.value[index])
        return Entry(
            name,
            value,
            _brief(value) if has_sample or is_parameter else "",
            _brief(numbers.gradient[index]) if has_sample else "",
        )

    def pick(numbers: Numbers, is_output: bool = False) -> list[int]:
        width = len(numbers.value)
        if width <= most:
            return list(range(width))
        if not has_sample:
            return [*range(most - 2), width - 1] if most > 2 else [0]
        with np.errstate(all="ignore"):
            merit = numbers.value.copy() if is_output else np.abs(numbers.value * numbers.gradient)
        if is_output and network.loss is not None:  # the answer given, and the one that is wanted
            merit = np.abs(numbers.gradient)
        if is_output:
            merit[network.chosen] = np.inf
        return sorted(np.argsort(-merit, kind="stable")[: most - 1].tolist())

    def column(index: int, title: str, units: list[Unit], width: int) -> Column:
        if len(units) == width:
            return Column(index, title, "", [*units])
        place = len(units) if has_sample or len(units) == 1 else -1
        return Column(
            index, title, f"{len(units)} of {width:,}", [*units[:place], None, *units[place:]]
        )

    inputs = [
        Unit(i, entry(f"x{subscript(i + 1)}", network.inputs, i)) for i in pick(network.inputs)
    ]
    columns = [column(0, "Input", inputs, len(network.inputs.value))]
    for depth, layer in enumerate(network.layers, 1):
        is_output = depth == len(network.layers)
        n_in, n_out = layer.weights.value.shape
        mark = "ᵒ" if is_output else f"⁽{superscript(depth)}⁾" if len(network.layers) > 2 else ""
        units = []
        for j in pick(layer.outputs, is_output):
            # Outputs count from 0, as class labels do.
            own = subscript(j + 1) if not is_output else subscript(j) if n_out > 1 else ""
            whose = mark + own if max(n_in, n_out) <= 9 else ""  # long indices would run together
            entries = [
                None
                if source is None
                else entry(
                    f"w{whose}{subscript(source.index + 1)}", layer.weights, (source.index, j), True
                )
                for source in columns[-1].units
            ]
            if layer.biases is not None:
                entries.append(entry(f"b{whose}", layer.biases, j, True))
            total, name = (
                (f"T{own}", f"ŷ{own}") if is_output else (f"z{mark}{own}", f"A{mark}{own}")
            )
            units.append(
                Unit(
                    j,
                    entry(name, layer.outputs, j),
                    entries,
                    (total, _brief(layer.sums[j])) if has_sample else (),
                    off=has_sample and bool(layer.off[j]),
                    chosen=has_sample
                    and is_output
                    and j == network.chosen
                    and network.loss is None,
                )
            )
        hidden = f"Hidden layer {depth}" if mark else "Hidden layer"
        title = " · ".join(filter(None, ["Output" if is_output else hidden, layer.activation]))
        columns.append(column(depth, title, units, n_out))
    return columns


def _brief(value: float) -> str:
    """About three decimals, or as many as it takes to show that a number is not 0."""
    return number(value, 3 if abs(value) >= 0.1 else 2 if abs(value) >= 0.01 else 1)


def remarks(network: Network, columns: list[Column]) -> list[tuple[str, str]]:
    """Why some gradients are 0: each remark is a heading and the rest of its sentence."""
    notes = []
    for depth, (layer, column) in enumerate(zip(network.layers, columns[1:]), 1):
        off = int(layer.off.sum())
        names = [unit for unit in column.shown if unit.off]
        if off == len(names) == 1:
            sign = "<" if layer.sums[names[0].index] < 0 else "="
            why = "Its gradient stops at the ReLU, so its incoming weights get 0."
            notes.append(
                (f"{names[0].output.name} is off", f" ({names[0].sum[0]} {sign} 0). {why}")
            )
        elif off:
            where = column.title.partition(" · ")[0].lower()
            heading = f"{off:,} of {len(layer.sums):,} neurons {'are' if off > 1 else 'is'} off"
            notes.append((heading, f" in {where}. The ReLU stops their gradients."))
        if depth < len(network.layers):
            outgoing = network.layers[depth].weights.value
            weights = "weight is" if outgoing.shape[1] == 1 else "weights are"
            notes += [
                (
                    f"{unit.output.name} is on",
                    f", but its outgoing {weights} 0, so no gradient reaches it.",
                )
                for unit in column.shown
                if not unit.off and not outgoing[unit.index].any()
            ]
    return notes[:MOST_REMARKS]
