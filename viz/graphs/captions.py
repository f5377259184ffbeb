"""What stands under a graph: the sum over paths, notes, and the key."""

from __future__ import annotations

from itertools import zip_longest

from tinygrad_ann.analysis.diagrams.flows import Flow
from tinygrad_ann.analysis.diagrams.paths import Paths
from tinygrad_ann.analysis.explanations.derivation import path_terms
from tinygrad_ann.analysis.formulas import notation
from tinygrad_ann.analysis.formulas.numerals import addends, counted, is_small, number, signed
from viz import theme
from viz.graphs.arrangement import Arrangement
from viz.graphs.cards import Show, bar_range
from viz.markup import cell, line, row, table, text
from viz.theme import GRADIENT, MUTED, VALUE


def caption(flow: Flow, paths: Paths | None, plan: Arrangement, show: Show) -> str:
    """The table that stands under a graph."""
    diagram, start, rows = flow.diagram, flow.start, []
    if paths is not None and show == "all":
        rows += [line(_panel(flow, paths), bgcolor=theme.PANEL, cellpadding=9), line(height=6)]
    if (trouble := diagram.trouble) and show == "all":
        place = f"the {trouble.where} of {trouble.node.name}"
        rows.append(line(text(f"The first {trouble.what} is in {place}.", theme.ALARM, bold=True)))
    notes = list(diagram.notes)
    if show != "values":
        if start.shape and flow.mark == "∇":
            notes.append(f"{start.name} is an array: these are the gradients of its sum.")
        if any(not box.is_constant for box in plan.echoes):
            total = " Its first box adds up the gradient." * (flow.mark == "∇")
            notes.append(f"A shared weight is repeated at each use.{total}")
        notes += flow.conventions(diagram.edges)
    rows += [line(text(note), height=22) for note in notes]

    forth, back = ("right", "left") if plan.across else ("down", "up")
    key = [text("values", VALUE, bold=True) + text(f" flow {forth}", MUTED)]
    if show != "values":
        has_numbers = any(edge.live and edge.local is not None for edge in diagram.edges)
        has_arrays = any(box.node and box.node.shape for box in diagram.boxes)
        key = [key[0] + _key_to_numbers(flow, back if flow.mark == "∇" else forth)] * has_numbers
        key += _key_to_arrays(flow) if has_arrays else []
    return table([line(height=4), *rows, *(line(part, height=21) for part in key)], cellpadding=1)


def _panel(flow: Flow, paths: Paths) -> str:
    diagram = flow.diagram
    assert diagram.wrt is not None
    last = diagram.wrt if flow.mark == "∇" else diagram.root
    root, wrt = diagram.root.name, diagram.wrt.name
    headline = text(f"{wrt} reaches {root} by {counted(paths.in_all, 'path')}.", bold=True)
    if not paths.largest:
        return headline + text(
            f" The {flow.noun} of {last.name} is what the strong arrows bring it."
        )

    summands = []
    for path in paths.largest:
        names, factors = map(notation.text, path_terms(path, flow))
        summands.append((names, factors, path.product))
    if others := paths.in_all - len(summands):
        summands.append((counted(others, "other path"), "", paths.rest))
    *figures, total = addends([product for *_, product in summands], flow.amount(last))
    sums = [
        [
            cell(text(names, MUTED), align="left"),
            cell(width=12),
            cell(text(factors), align="left"),
            cell(text("="), width=24),
            cell(text(signed(figure) if i else figure, GRADIENT), align="right"),
        ]
        for i, ((names, factors, _), figure) in enumerate(zip(summands, figures))
    ]
    name = notation.text(flow.fraction(last))
    sums.append(
        [
            cell(text(name, GRADIENT, bold=True), align="right", colspan=3),
            cell(text("=")),
            cell(text(total, GRADIENT, bold=True), align="right", border=1, sides="T", color=MUTED),
        ]
    )
    advice = ["Multiply along each path,", "then add the paths."]
    lines = [headline, *map(text, advice if paths.in_all > 1 else ["Multiply along it."])]
    rows = [
        row(cell(words or "", align="left"), cell(width=18), *cells)
        for words, cells in zip_longest(lines, sums)
    ]
    return table(rows, cellpadding=2)


def _key_to_numbers(flow: Flow, direction: str) -> str:
    return (
        text(f"       {flow.noun}s", GRADIENT, bold=True)
        + text(f" flow {direction}       on each arrow: ", MUTED)
        + text("upstream" if flow.mark == "∇" else "tangent", GRADIENT)
        + text(" × local derivative")
        + text(" = contribution", GRADIENT, bold=True)
    )


def _key_to_arrays(flow: Flow) -> list[str]:
    start, mark = flow.start, flow.mark
    meaning = f" is ∂{start.name}/∂v"
    if mark != "∇":
        moving = f"every element of {start.name}" if start.shape else start.name
        meaning = f" is how fast v moves if {moving} moves at the rate 1,"
    first = text(f"{mark}v", GRADIENT) + text(f"{meaning} and has the ", MUTED)
    first += text("shape", VALUE) + text(" of v.", MUTED)
    nodes = (box.node for box in flow.diagram.boxes if not box.is_constant)
    if any(node is None or (node.shape and not is_small(node.shape)) for node in nodes):
        low, high = map(number, bar_range(flow))
        first += text(f"     ‖{mark}‖", GRADIENT, bold=True)
        first += text(f" is its norm; the bar is a log scale from {low} to {high}.", MUTED)
    second = text("Each arrow turns the ", MUTED)
    second += text("upstream gradient" if mark == "∇" else "tangent of an input", GRADIENT)
    return [first, second + text(f" into a {flow.noun} for the box it points to.", MUTED)]
