"""What is written in the boxes of a graph, and on its edges."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

from tinygrad_ann.analysis.diagrams.boxes import Box, Edge
from tinygrad_ann.analysis.diagrams.flows import Flow
from tinygrad_ann.analysis.formulas import notation
from tinygrad_ann.analysis.formulas.numerals import (
    addends,
    as_grid,
    counted,
    factor,
    is_small,
    norm,
    number,
    signed,
)
from tinygrad_ann.engine.values import Array
from viz import theme
from viz.markup import cell, row, table, text, text_width
from viz.theme import GRADIENT, INK, LARGE, MUTED, NORMAL, VALUE

Show: TypeAlias = Literal["all", "values", "blank"]

_BAR_WIDTH = 56
_ENTRY_HEIGHT = 18
_MOST_SUMMANDS = 5
_FORMULA_WIDTH, _DERIVATIVE_WIDTH, _RULE_WIDTH = 50, 30, 58  # characters
GAP = text("______", theme.OUTLINE)  # for an answer to be written in


class Line(NamedTuple):
    """A line of a label. A worksheet has its `blank` form, and a walkthrough finds it by `role`.

    The roles are "" and "given" for what is known from the start, "value", and then for the
    derivative: "name", "part0", "part1" and so on, and "total".
    """

    content: str
    height: int
    role: str = ""
    blank: str = ""

    def shown(self, show: Show) -> str:
        """What stands on this line in a picture of this kind."""
        if show == "all" or self.role in ("", "given"):
            return self.content
        if show == "values":
            return self.content if self.role == "value" else ""
        return self.content if self.role == "name" else self.blank


class Cards:
    """Writes the boxes and edges of one flow. Boxes are `tall` if the graph runs across."""

    def __init__(self, flow: Flow, tall: bool) -> None:
        diagram = flow.diagram
        self._flow, self._tall, self._range = flow, tall, bar_range(flow)
        self._troubled = diagram.box_of(diagram.trouble and diagram.trouble.node)

    def style(self, box: Box) -> dict[str, object]:
        """The outline of `box`, and the fill of its upper part."""
        is_roomy = not (self._tall or box.is_constant or box.is_scalar)
        is_roomy = is_roomy and not (box.node and is_small(box.node.shape))
        look: dict[str, object] = {"width": (2.05 if box.is_source else 3.05) if is_roomy else 0.7}
        if box is self._troubled:
            return look | {"fillcolor": theme.ALARM_FILL, "color": theme.ALARM, "penwidth": 2.6}
        if box.is_constant:
            return look | {"fillcolor": theme.PANEL, "style": "rounded,filled,dashed"}
        if box.is_source:
            return look | {"fillcolor": theme.VALUE_FILL, "color": VALUE, "penwidth": 1.6}
        look["fillcolor"] = theme.INACTIVE if box.title else theme.PAPER
        return look | (
            {"color": INK, "penwidth": 2.2} if box.node is self._flow.diagram.root else {}
        )

    def card(self, box: Box) -> list[Line]:
        """The lines of `box`: its value, and then its derivative."""
        lines, node = [], box.node
        if box is self._troubled and (trouble := self._flow.diagram.trouble):
            warning = f"first {trouble.what}" + (" gradient" if trouble.where == "gradient" else "")
            lines.append(Line(text(warning, theme.ALARM, bold=True), 20))
        if box.repeats:
            lines += [Line(heading(box.title, ""), 22), Line(text(box.details, MUTED), 18)]
        elif box.title:
            lines.append(Line(heading(box.title, box.details), 22))
        # The scalar weights of a Neuron go by their names alone.
        if node and node.origin not in ("", node.name) and (node.shape or "[" in node.origin):
            lines.append(Line(text(node.origin, MUTED, theme.TINY), 16))
        return lines + self.statement(box) + self._derivative(box)

    def statement(self, box: Box) -> list[Line]:
        """The name and the formula, with the value or the shape."""
        node, role = box.node, "given" if box.is_source else "value"
        if node is None:
            names = list(dict.fromkeys(edge.node.name for edge in box.uses if edge.node))
            listed = ", ".join(names if len(names) <= 8 else [*names[:7], "…"])
            return [Line(text(f"gives {listed}", size=NORMAL), 20)] if names else []
        formula = box.formula(_FORMULA_WIDTH)
        name = text(node.name + (f" = {notation.text(formula)}" if formula else ""), size=NORMAL)
        if is_small(node.shape):
            shape = text(f"  {node.shape}", VALUE) if len(node.shape) > 2 else ""
            return [Line(name + shape, 20), _entries(node.value, VALUE, role)]
        if self._tall:
            value = text(str(node.shape), VALUE, NORMAL) if node.shape else ""
            value = value or text(number(node.value), VALUE, LARGE, bold=True)
            return [Line(name, 20), Line(value, 24, role, GAP)]
        name += text("  " if node.shape else " = ", size=NORMAL)
        value = text(str(node.shape or number(node.value)), VALUE, NORMAL, bold=not node.shape)
        return [Line(name + value, 22, role, name + GAP)]

    def _derivative(self, box: Box) -> list[Line]:
        flow, node, hidden = self._flow, box.node, self._hidden_leaves(box)
        if node is None or node.gradient is None:
            return hidden
        amount, edges = flow.amount(node), flow.arriving(box)
        name = notation.text(flow.name(node))
        if node.shape:
            note = f"sum of {len(edges)}" if len(edges) > 1 else "result" if hidden else ""
            if not is_small(node.shape):
                return [self._norm_bar(norm(amount), note), *hidden]
            title = text(name, GRADIENT) + text(note and f"  {note}", MUTED)
            return [Line(title, 20, "name"), _entries(amount, GRADIENT, "total"), *hidden]
        summands, total = self._summands(edges, amount)
        if self._tall or summands:
            result = Line(text(total, GRADIENT, LARGE, bold=True), 20, "total", GAP)
            return [Line(text(name, GRADIENT), 20, "name"), *summands, result]
        name = notation.text(flow.symbol(node))
        blank = text(f"{name} = ", GRADIENT, bold=True) + GAP
        return [Line(text(f"{name} = {total}", GRADIENT, bold=True), 22, "total", blank)]

    def _summands(self, edges: list[Edge], amount: float) -> tuple[list[Line], str]:
        if len(edges) < 2:
            return [], number(amount)
        parts = list(map(self._flow.part, edges))
        remarks = [""] * len(parts)
        if len(parts) > _MOST_SUMMANDS:
            rest = parts[_MOST_SUMMANDS - 1 :]
            parts[_MOST_SUMMANDS - 1 :] = [sum(rest)]
            remarks[_MOST_SUMMANDS - 1] = text(f" from {len(rest)} more", MUTED)
        *figures, total = addends(parts, amount)
        lines = []
        for i, (figure, remark) in enumerate(zip(figures, remarks)):
            content = text(signed(figure) if i else figure, GRADIENT) + remark
            lines.append(Line(content, 17, "total" if remark else f"part{i}", GAP))
        return lines, f"= {total}"

    def _hidden_leaves(self, box: Box) -> list[Line]:
        """The size of the gradient of the leaves that a folded box hides."""
        leaves = [node for node in box.members if not node.op and node.gradient is not None]
        if not (box.title and leaves and self._flow.mark == "∇"):
            return []
        size = math.hypot(*(norm(leaf.gradient) for leaf in leaves))
        return [self._norm_bar(size, "" if box.is_source else "parameters")]

    def _norm_bar(self, size: float, note: str) -> Line:
        low, high = self._range
        share = math.log(min(max(size, low), high) / low, high / low) if size > 0 else 0
        filled, name = round(share * _BAR_WIDTH), f"‖{self._flow.mark}‖ "
        pieces = [(filled, theme.GRADIENT_LINE), (_BAR_WIDTH - filled, theme.GRADIENT_FAINT)]
        bar = [cell(width=n, height=7, fixedsize="true", bgcolor=fill) for n, fill in pieces if n]
        track = table([row(*bar)], fixedsize="true", width=_BAR_WIDTH, height=7)
        cells = [
            cell(text(name + number(size, 3), GRADIENT, bold=True), align="right", width=84),
            cell(track, width=_BAR_WIDTH + 16),
            *([cell(text(note, MUTED), align="left", width=82)] if note else []),
        ]
        return Line(table([row(*cells)]), 22, "total", text(name, GRADIENT, bold=True) + GAP)

    def edge(self, edge: Edge, faded: bool, compact: bool) -> list[Line]:
        """The lines on a live edge: first its formula, then any numbers."""
        flow, (ink, accent) = self._flow, (MUTED, MUTED) if faded else (INK, GRADIENT)
        (sender, receiver), part = flow.ends(edge), flow.part(edge)
        bundle = counted(len(edge.routes), "use") if len(edge.routes) > 1 else ""
        if part is None or receiver is None:
            return [Line(text(bundle, MUTED), 17, "name")] if bundle else []
        result = text(f"= {number(part)}", accent, bold=True) if not receiver.shape else ""
        lines = [Line(result, 18, "total", text("= ", accent) + GAP)] if result else []
        if edge.local is None or sender is None:
            shares = len(flow.arriving(edge.source if flow.mark == "∇" else edge.target)) > 1
            if is_small(receiver.shape) and shares:
                lines = [_entries(part, accent, "total")]
            return [Line(self._rule(edge, ink, accent, bundle), 19, "total", GAP * 2), *lines]

        derivative = edge.derivative(_DERIVATIVE_WIDTH)
        local = notation.text(derivative) if derivative else number(edge.local)
        which = text(f"use {edge.ordinal}: " if edge.ordinal else "", MUTED)
        name = which + text(f"{notation.text(edge.partial)} = ", ink)
        product = text(number(flow.amount(sender)), accent)
        product += text(f" × {factor(number(edge.local))}" + " " * compact, ink)
        lines.insert(0, Line(product, 18, "total", GAP + text(" × ", ink) + GAP))
        if compact:
            lines = [Line(product + result, 18, "total", lines[0].blank + lines[1].blank)]
        if not edge.is_direct:
            lines.append(Line(text(edge.summary, MUTED), 17, "name"))
        return [Line(name + text(local, ink), 17, "total", name + GAP), *lines]

    def _rule(self, edge: Edge, ink: str, accent: str, bundle: str) -> str:
        rule, sender = self._flow.rule(edge, _RULE_WIDTH), self._flow.ends(edge)[0]
        if rule is None or sender is None:
            written = text(f"back through {edge.target.title}", ink, NORMAL)
        else:
            incoming = notation.text(self._flow.symbol(sender))
            pieces = [text(piece, ink, NORMAL) for piece in notation.text(rule).split(incoming)]
            written = text(incoming, accent, NORMAL).join(pieces)
        remark = bundle or (f"{edge.blocked:.0%} blocked" if edge.blocked >= 0.005 else "")
        return written + text(remark and f"   {remark}", MUTED, NORMAL)


def heading(title: str, details: str) -> str:
    """The name of a module or a folded part, followed by what it is."""
    return text(title, bold=True) + text(details and f"  {details}", MUTED)


def _entries(value: Array, colour: str, role: str) -> Line:
    """A small array in square brackets."""
    figures = [list(map(number, each)) for each in as_grid(value)]
    widths = [round(0.87 * max(text_width(list(each)), 22)) + 8 for each in zip(*figures)]
    height = _ENTRY_HEIGHT * len(figures) + 2
    left, right = (
        cell(rowspan=len(figures), width=4, border=1, sides=f"TB{side}", color=colour)
        for side in "LR"
    )

    def grid(rows: list[list[str]]) -> str:
        first, *others = ([cell(x, width=w) for x, w in zip(each, widths)] for each in rows)
        lines = [row(left, *first, right), *(row(*each) for each in others)]
        return table(lines, fixedsize="true", width=sum(widths) + 8, height=height)

    filled = grid([[text(figure, colour) for figure in each] for each in figures])
    blank = grid([[text("___", theme.OUTLINE)] * len(widths)] * len(figures))
    return Line(filled, height + 6, role, blank)


def bar_range(flow: Flow) -> tuple[float, float]:
    """The powers of ten at the ends of the bars: 0.001 to 10, or wider if the norms need it."""
    nodes = (box.node for box in flow.diagram.boxes if box.node and not box.is_constant)
    sizes = [size for x in nodes if x.shape and 1e-12 < (size := norm(flow.amount(x))) < 1e12]
    low, high = (math.log10(size) for size in (min([*sizes, 0.001]), max([*sizes, 10])))
    return 10.0 ** math.floor(low), 10.0 ** math.ceil(high)
