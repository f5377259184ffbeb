"""What stands under a graph: the sum over paths, notes, and the key."""

from __future__ import annotations

from itertools import zip_longest

from tinygrad_ann.analysis.diagrams.boxes import Diagram
from tinygrad_ann.analysis.diagrams.paths import Paths
from tinygrad_ann.analysis.explanations.derivation import path_terms
from tinygrad_ann.analysis.formulas import notation
from tinygrad_ann.analysis.formulas.numerals import counted, number, signed
from viz import theme
from viz.arrangement import Arrangement
from viz.cards import bar_range
from viz.markup import cell, label, line, row, table, text
from viz.theme import GRADIENT, MUTED, VALUE


def caption(diagram: Diagram, paths: Paths | None, plan: Arrangement) -> str:
    """The label of the whole graph."""
    rows = [line(height=12)]
    if paths is not None:
        rows += [line(_panel(diagram, paths), bgcolor=theme.PANEL, cellpadding=9), line(height=6)]
    if trouble := diagram.trouble:
        place = f"the {trouble.where} of {trouble.node.name}"
        rows.append(line(text(f"The first {trouble.what} is in {place}.", theme.ALARM, bold=True)))
    notes = list(diagram.notes)
    if diagram.root.shape:
        notes.append(f"{diagram.root.name} is an array: these are the gradients of its sum.")
    if any(not box.is_constant for box in plan.echoes):
        notes.append("A shared weight is repeated at each use. Its first box adds up the gradient.")
    rows += [line(text(note), height=22) for note in notes]
    if plan.across:
        rows.append(line(_key_to_numbers(), height=22))
    if not plan.across or any(box.node and box.node.shape for box in diagram.boxes):
        rows += [line(part, height=20) for part in _key_to_arrays(diagram)]
    return label(table(rows, cellpadding=1))


def _panel(diagram: Diagram, paths: Paths) -> str:
    assert diagram.wrt is not None
    root, wrt = diagram.root.name, diagram.wrt.name
    headline = text(f"{wrt} reaches {root} by {counted(paths.in_all, 'path')}.", bold=True)
    if not paths.largest:
        return headline + text(" Its gradient is the sum of what the strong arrows bring it.")

    summands = []
    for path in paths.largest:
        names, factors = map(notation.text, path_terms(path))
        summands.append((names, factors, path.product))
    if others := paths.in_all - len(summands):
        summands.append((counted(others, "other path"), "", paths.rest))
    sums = [
        [
            cell(text(names, MUTED), align="left"),
            cell(width=12),
            cell(text(factors), align="left"),
            cell(text("="), width=24),
            cell(text((signed if i else number)(product), GRADIENT), align="right"),
        ]
        for i, (names, factors, product) in enumerate(summands)
    ]
    total = text(number(diagram.wrt.gradient), GRADIENT, bold=True)
    sums.append(
        [
            cell(text(f"∂{root}/∂{wrt}", GRADIENT, bold=True), align="right", colspan=3),
            cell(text("=")),
            cell(total, align="right", border=1, sides="T", color=MUTED),
        ]
    )
    advice = ["Multiply along each path,", "then add the paths."]
    lines = [headline, *map(text, advice if paths.in_all > 1 else ["Multiply along it."])]
    rows = [
        row(cell(words or "", align="left"), cell(width=18), *cells)
        for words, cells in zip_longest(lines, sums)
    ]
    return table(rows, cellpadding=2)


def _key_to_numbers() -> str:
    return (
        text("values", VALUE, bold=True)
        + text(" flow right       ", MUTED)
        + text("gradients", GRADIENT, bold=True)
        + text(" flow left       on each arrow: ", MUTED)
        + text("upstream", GRADIENT)
        + text(" × local derivative")
        + text(" = contribution", GRADIENT, bold=True)
    )


def _key_to_arrays(diagram: Diagram) -> list[str]:
    low, high = map(number, bar_range(diagram))
    return [
        text("∇v", GRADIENT)
        + text(f" is ∂{diagram.root.name}/∂v and has the ", MUTED)
        + text("shape", VALUE)
        + text(" of v.     ", MUTED)
        + text("‖∇‖", GRADIENT, bold=True)
        + text(f" is its norm; the bar is a log scale from {low} to {high}.", MUTED),
        text("Each arrow turns the ", MUTED)
        + text("upstream gradient", GRADIENT)
        + text(" into a gradient for the box it points to.", MUTED),
    ]
