"""What is written in the boxes of a graph, and on its edges."""

from __future__ import annotations

import math
from typing import NamedTuple

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge, norm
from tinygrad_ann.analysis.formulas import notation
from tinygrad_ann.analysis.formulas.numerals import counted, factor, number, signed
from tinygrad_ann.analysis.formulas.terms import nabla
from viz import theme
from viz.markup import cell, label, line, row, table, text, two_tone
from viz.theme import GRADIENT, INK, LARGE, MUTED, NORMAL, VALUE

_BAR_WIDTH = 56
_MOST_SUMMANDS = 5
_FORMULA_WIDTH, _DERIVATIVE_WIDTH, _RULE_WIDTH = 50, 30, 46  # characters
_MARGIN = 4  # points above and below the text of a box


class _Row(NamedTuple):
    content: str
    height: int
    role: str = ""  # lets a walkthrough find the row, to hide it until its time has come


class Cards:
    """Writes the boxes of one diagram. They are `tall` if the graph runs from left to right."""

    def __init__(self, diagram: Diagram, tall: bool) -> None:
        self._diagram, self._tall = diagram, tall
        self._range = bar_range(diagram)
        self._troubled = diagram.box_of(diagram.trouble and diagram.trouble.node)

    def card(self, box: Box, key: str) -> dict[str, object]:
        """The label and the style of `box`, whose id is `key`."""
        top, bottom = self._value_rows(box), self._gradient_rows(box)
        rows = [
            line(content, height=height, **({"id": f"{key}-{role}", "title": role} if role else {}))
            for content, height, role in top + bottom
        ]
        fill, style = self._style(box)
        if bottom:
            upper, lower = (sum(each.height for each in part) + _MARGIN for part in (top, bottom))
            fill = two_tone(fill, theme.GRADIENT_FILL, upper / (upper + lower))
        width = 0.7 if self._tall else 0 if box.is_constant else 2.05 if box.is_source else 3.05
        return {"label": label(table(rows)), "fillcolor": fill, "width": width} | style

    def echo(self, box: Box) -> dict[str, object]:
        """The label and the style of a repeat of `box`, which leaves out the gradient."""
        rows = [line(content, height=height) for content, height, _ in self._statement(box)]
        fill, style = self._style(box)
        width = 0.7 if self._tall else 0
        return {"label": label(table(rows)), "fillcolor": fill, "width": width} | style

    def _style(self, box: Box) -> tuple[str, dict[str, object]]:
        if box is self._troubled:
            return theme.ALARM_FILL, {"color": theme.ALARM, "penwidth": 2.6}
        if box.is_constant:
            return theme.PANEL, {"style": "rounded,filled,dashed"}
        if box.is_source:
            return theme.VALUE_FILL, {"color": VALUE, "penwidth": 1.6}
        fill = theme.INACTIVE if box.title else theme.PAPER
        return fill, {"color": INK, "penwidth": 2.2} if box.node is self._diagram.root else {}

    def _value_rows(self, box: Box) -> list[_Row]:
        rows = []
        if box is self._troubled and (trouble := self._diagram.trouble):
            warning = f"first {trouble.what}" + (" gradient" if trouble.where == "gradient" else "")
            rows.append(_Row(text(warning, theme.ALARM, bold=True), 20))
        if box.title:
            rows.append(_Row(heading(box.title, box.details), 22))
        node = box.node
        # The scalar weights of a Neuron go by their names alone.
        if node and node.origin not in ("", node.name) and (node.shape or "[" in node.origin):
            rows.append(_Row(text(node.origin, MUTED, theme.TINY), 16))
        return rows + self._statement(box)

    def _statement(self, box: Box) -> list[_Row]:
        """The name and the formula, with the value or the shape."""
        node = box.node
        if node is None:
            names = list(dict.fromkeys(edge.node.name for edge in box.uses if edge.node))
            listed = ", ".join(names if len(names) <= 4 else [*names[:3], "…"])
            is_worth_saying = names and not box.is_source
            return [_Row(text(f"gives {listed}", size=NORMAL), 20)] if is_worth_saying else []
        formula = box.formula(_FORMULA_WIDTH)
        name = text(node.name + (f" = {notation.text(formula)}" if formula else ""), size=NORMAL)
        if node.shape:
            shape = text(str(node.shape), VALUE, NORMAL)
            if self._tall:
                return [_Row(name, 20), _Row(shape, 24, "value")]
            return [_Row(_beside(name, shape), 22, "value")]
        if self._tall:
            value = text(number(node.value), VALUE, LARGE, bold=True)
            return [_Row(name, 20), _Row(value, 24, "value")]
        value = text(" = ", size=NORMAL) + text(number(node.value), VALUE, NORMAL, bold=True)
        return [_Row(name + value, 22, "value")]

    def _gradient_rows(self, box: Box) -> list[_Row]:
        node = box.node
        if node is None or node.gradient is None:
            return self._parameter_rows(box)
        if node.shape:
            parts = len(box.senders)
            note = f"sum of {parts}" if parts > 1 else "result" if self._parameter_rows(box) else ""
            bar = _Row(_norm_bar(norm(node.gradient), self._range, note), 22, "gradient")
            return [bar, *self._parameter_rows(box)]
        summands = _summands(box.senders)
        total = ("= " if summands else "") + number(node.gradient)
        if self._tall or summands:
            name = _Row(text(f"∂{self._diagram.root.name}/∂{node.name}", GRADIENT), 20)
            return [name, *summands, _Row(text(total, GRADIENT, LARGE, bold=True), 20, "gradient")]
        return [_Row(text(f"∇{node.name} = {total}", GRADIENT, bold=True), 22, "gradient")]

    def _parameter_rows(self, box: Box) -> list[_Row]:
        """The size of the gradient of the leaves that a folded box hides."""
        leaves = [node for node in box.members if not node.op and node.gradient is not None]
        if not (box.title and leaves):
            return []
        size = math.hypot(*(norm(leaf.gradient) for leaf in leaves))
        note = "" if box.is_source else "parameters"
        return [_Row(_norm_bar(size, self._range, note), 22, "gradient-hidden")]


def heading(title: str, details: str) -> str:
    """The name of a module or a folded part, followed by what it is."""
    return text(title, bold=True) + text(details and f"  {details}", MUTED)


def _beside(name: str, shape: str) -> str:
    return name + text("  ", size=NORMAL) + shape


def _summands(edges: list[Edge]) -> list[_Row]:
    if len(edges) < 2:
        return []
    listed = edges if len(edges) <= _MOST_SUMMANDS else edges[: _MOST_SUMMANDS - 1]
    rows = [
        _Row(text((signed if i else number)(edge.contribution), GRADIENT), 17, f"part{i}")
        for i, edge in enumerate(listed)
    ]
    if others := edges[len(listed) :]:
        total = text(signed(sum(edge.contribution for edge in others)), GRADIENT)
        rows.append(_Row(total + text(f" from {len(others)} more", MUTED), 17, "gradient-rest"))
    return rows


def bar_range(diagram: Diagram) -> tuple[float, float]:
    """The powers of ten at the ends of the bars: 0.001 to 10, or wider if the gradients need it."""
    nodes = (box.node for box in diagram.boxes if box.node and not box.is_constant)
    sizes = [size for node in nodes if node.shape and 1e-12 < (size := norm(node.gradient)) < 1e12]
    low, high = (math.log10(size) for size in (min([*sizes, 0.001]), max([*sizes, 10])))
    return 10.0 ** math.floor(low), 10.0 ** math.ceil(high)


def _norm_bar(size: float, ends: tuple[float, float], note: str) -> str:
    low, high = ends
    share = math.log(min(max(size, low), high) / low, high / low) if size > 0 else 0
    filled = round(share * _BAR_WIDTH)
    pieces = [(filled, theme.GRADIENT_LINE), (_BAR_WIDTH - filled, theme.GRADIENT_FAINT)]
    bar = [cell(width=n, height=7, fixedsize="true", bgcolor=fill) for n, fill in pieces if n]
    cells = [
        cell(text(f"‖∇‖ {number(size, 3)}", GRADIENT, bold=True), align="right", width=84),
        cell(
            table([row(*bar)], fixedsize="true", width=_BAR_WIDTH, height=7), width=_BAR_WIDTH + 16
        ),
    ]
    return table(
        [row(*cells, *([cell(text(note, MUTED), align="left", width=82)] if note else []))]
    )


def edge_lines(edge: Edge, faded: bool) -> list[str]:
    """The lines of text on a live edge: first its formula, then any numbers."""
    ink, accent = (MUTED, MUTED) if faded else (INK, GRADIENT)
    node, result = edge.node, edge.target.node
    bundle = f"{counted(len(edge.routes), 'use')}" if len(edge.routes) > 1 else ""
    if node is None:
        return [text(bundle, MUTED)]
    if node.shape or (result is not None and result.shape):
        return [_rule(edge, ink, accent) + _remark(bundle, edge), *_amount(edge, accent)]
    if result is None or edge.local is None:
        return [text(bundle or "1 use", MUTED), *_amount(edge, accent)]

    derivative = edge.derivative(_DERIVATIVE_WIDTH)
    local = notation.text(derivative) if derivative else number(edge.local)
    which = f"use {edge.ordinal}" if edge.ordinal else bundle
    return [
        text(which and f"{which}: ", MUTED) + text(f"∂{result.name}/∂{node.name} = {local}", ink),
        text(number(result.gradient), accent) + text(f" × {factor(edge.local)}", ink),
        *_amount(edge, accent),
    ]


def _amount(edge: Edge, colour: str) -> list[str]:
    if edge.node is None or edge.node.shape:
        return []
    return [text(f"= {number(edge.contribution)}", colour, bold=True)]


def _rule(edge: Edge, ink: str, accent: str) -> str:
    rule, result = edge.rule(_RULE_WIDTH), edge.target.node
    if rule is None or result is None:
        return text(f"back through {edge.target.title}", ink, NORMAL)
    upstream = notation.text(nabla(result))
    pieces = [text(piece, ink, NORMAL) for piece in notation.text(rule).split(upstream)]
    return text(upstream, accent, NORMAL).join(pieces)


def _remark(bundle: str, edge: Edge) -> str:
    remark = bundle or (f"{edge.blocked:.0%} blocked" if edge.blocked >= 0.005 else "")
    return text(remark and f"   {remark}", MUTED, NORMAL)


def wire(lines: list[str], colour: str, width: int) -> str:
    """A stretch of edge, with its first line of text above it and the others below."""
    above, *below = lines
    half = max(24, 21 * len(below))
    rows = [
        line(above, height=half, width=width, valign="bottom"),
        line(port="wire", bgcolor=colour, height=2, cellpadding=0),
        *(line(content, height=half // len(below)) for content in below),
    ]
    return label(table(rows if below else [*rows, line(height=half)], cellpadding=2))
