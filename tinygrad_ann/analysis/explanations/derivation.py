"""Spell out the chain rule for a derivative, with the numbers filled in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import TypeAlias

import numpy as np

from tinygrad_ann.analysis.diagrams.boxes import Box, Edge, describe
from tinygrad_ann.analysis.diagrams.flows import Direction, Flow, flow_of
from tinygrad_ann.analysis.diagrams.paths import Path, Paths, paths_to_wrt
from tinygrad_ann.analysis.explanations.tables import Table
from tinygrad_ann.analysis.formulas.latex import latex
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import counted, is_small, norm, number, precision
from tinygrad_ann.analysis.formulas.terms import (
    ELLIPSIS,
    Term,
    added_up,
    applied,
    joined,
    mention,
    numeral,
    words,
)
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

# Formulas that are all equal, the first being what is explained. A lone one is only a remark.
Equation: TypeAlias = list[Term]
Section: TypeAlias = tuple[str, list[Equation]]

_MOST_PATHS = 6
_MOST_NODES = 16
_MOST_TERMS = 4
_MOST_FACTORS = 8
_WIDTH = 70


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A derivation that prints as text, and shows as LaTeX in a notebook.

    `total` is the derivative, and `paths` holds the largest paths that make it up. For a list of
    inputs, each is a list.
    """

    total: Value
    paths: Paths | list[Paths]
    sections: list[Section]
    _flows: list[Flow]
    _digits: int

    def __repr__(self) -> str:
        with precision(self._digits):
            return "\n\n".join(
                "\n".join([heading, *map(as_text, equations)])
                for heading, equations in self.sections
            )

    def latex(self) -> str:
        """The derivation as an `aligned` environment, which needs the package amsmath."""
        rows = []
        with precision(self._digits):
            for heading, equations in self.sections:
                rows.append(rf"& {latex(words(heading))} \\" + "[4pt]" * bool(equations))
                for equation in equations:
                    first, *others = _lines(equation, latex)
                    rows.append(rf"& \quad {first} \\")
                    rows += [rf"& \qquad = {other} \\" for other in others]
                rows[-1] += "[10pt]"
        return "\n".join([r"\begin{aligned}", *rows, r"\end{aligned}"])

    def table(self) -> Table:
        """The evaluation trace: a row for each value, with its formula, rule and derivatives."""
        with precision(self._digits):
            return _trace(self._flows, self._digits)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


def as_text(equation: Equation) -> str:
    """An equation, indented, on as many lines as it needs."""
    indent = " " * min(len(text(equation[0])), 12)
    lines = f"\n  {indent} = ".join(_lines(equation, text)).split("\n")
    return "\n".join(map(_with_rows, ["  " + lines[0], *lines[1:]]))


def _with_rows(line: str) -> str:
    """A line that ends in a matrix, with each row of that under the one before."""
    before, sign, matrix = line.rpartition("= [[")
    if not sign or not matrix.endswith("]]"):
        return line
    return before + sign + matrix.replace("], [", "],\n" + " " * (len(before) + 3) + "[")


def _lines(equation: Equation, write: Callable[[Term], str]) -> list[str]:
    """The equation on one line if that is short, or else with a line for each step."""
    steps = list(map(write, equation))
    if sum(len(text(step)) + 3 for step in equation) <= _WIDTH or len(steps) <= 3:
        return [" = ".join(steps)]
    return [" = ".join(steps[:2]), *steps[2:-2], " = ".join(steps[-2:])]


def explanation_of(
    loss: Tensor, wrt: Tensor | Sequence[Tensor], mode: Direction, digits: int, fold: bool
) -> Explanation:
    """Work out `explain`."""
    is_list = isinstance(wrt, (list, tuple))
    wanted = list(wrt) if isinstance(wrt, (list, tuple)) else [wrt]
    if wrt is None or not wanted:
        raise TypeError("explain needs the tensor whose gradient to explain: explain(loss, w).")
    with precision(digits):
        diagram = describe(loss, wanted, fold)  # type: ignore[arg-type]
        singles = [replace(diagram, wanted=[end]) for end in diagram.wanted]
        flows = [flow_of(each, mode) for each in (singles if mode == "forward" else [diagram])]
        totals = [np.array(flow.total(end))[()] for flow, end in zip(cycle(flows), diagram.wanted)]
        paths = [paths_to_wrt(each, _MOST_PATHS, total) for each, total in zip(singles, totals)]
        scalars = all(each.largest for each in paths)

        root, on_paths = diagram.root, diagram.leading_to_wrt()
        boxes = [box for box in diagram.boxes if box in on_paths]
        inputs = ", ".join(end.name for end in diagram.wanted)
        sections = [(f"Forward, from {inputs} to {root.name}:", _some(boxes, _value))]
        if others := _other_values(_ends(boxes), on_paths):
            sections.append(("where", others))
        sections += [_node_by_node(flow, scalars) for flow in flows]
        for end, found, total in zip(diagram.wanted, paths, totals):
            if found.largest and end is not root:
                heading = f"{end.name} reaches {root.name} by {counted(found.in_all, 'path')}. "
                heading += "Multiply along " + (
                    "each, then add them:" if found.in_all > 1 else "it:"
                )
                sections.append(
                    (
                        heading,
                        _sum_over(
                            flows[0], found, applied("∂", mention(root), mention(end)), total
                        ),
                    )
                )
        edges = [edge for box in _ends(boxes) for edge in box.uses[:_MOST_TERMS]] if scalars else []
        sections += [(note, []) for note in flows[0].conventions(edges)]
    if is_list:
        return Explanation(totals, paths, sections, flows, digits)
    return Explanation(totals[0], paths[0], sections, flows, digits)


def _node_by_node(flow: Flow, scalars: bool) -> Section:
    start, on_paths = flow.start, flow.diagram.leading_to_wrt()
    boxes = [box for box in flow.diagram.boxes if box in on_paths]
    if flow.mark == "∇":
        remark = f" (∇ is the gradient of the sum of {start.name})" if start.shape else ""
        heading, boxes = f"Backward, node by node{remark}:", boxes[::-1]
    else:
        moving = f"every element of {start.name}" if start.shape else start.name
        heading = f"Tangents, node by node, as {moving} moves at the rate 1:"

    def equation(box: Box) -> Equation:
        edges = [edge for edge in flow.arriving(box) if edge.source in on_paths]
        return chain_rule(flow, box, edges, scalars)

    return heading, _some(boxes, equation)


def _ends(boxes: list[Box]) -> list[Box]:
    half = _MOST_NODES // 2
    return boxes if len(boxes) <= _MOST_NODES else boxes[:half] + boxes[-half:]


def _some(boxes: list[Box], equation: Callable[[Box], Equation]) -> list[Equation]:
    equations = list(map(equation, _ends(boxes)))
    if more := len(boxes) - len(equations):
        equations.insert(_MOST_NODES // 2, [words(f"… {counted(more, 'more node')} …")])
    return equations


def _value(box: Box) -> Equation:
    assert box.node is not None
    return [mention(box.node), *filter(None, [box.formula(_WIDTH)]), amount(box.node.value)]


def _other_values(shown: list[Box], on_paths: set[Box]) -> list[Equation]:
    """What the formulas use from off the paths: with formulas of their own, if they are few."""
    used = list(dict.fromkeys(x.source for box in shown for x in box.inputs))
    direct = [box for box in used if box not in on_paths]
    behind = list(direct)
    for box in behind:
        behind += dict.fromkeys(x.source for x in box.inputs if x.source not in behind)
        if len(behind) > _MOST_NODES:
            return _some(direct, lambda box: [(steps := _value(box))[0], steps[-1]])
    return list(map(_value, behind))


def chain_rule(flow: Flow, box: Box, edges: list[Edge], scalars: bool) -> Equation:
    """The derivative at `box`, from what these `edges` bring: in names, formulas and numbers."""
    assert box.node is not None

    def times(edge: Edge, incoming: Callable[[Value], Term], local: Term) -> Term:
        sender = flow.ends(edge)[0]
        return local if sender is flow.start else applied("×", incoming(sender), local)

    total = flow.amount(box.node)
    steps, result = [(flow.fraction if scalars else flow.symbol)(box.node)], amount(total)
    if edges and scalars:
        if not any(edge.ordinal for edge in edges[:_MOST_TERMS]):  # a·a has two of one name
            steps.append(_sum(edges, lambda e: times(e, flow.fraction, e.partial)))
        slopes = {e: e.derivative(_WIDTH // 2) or e.partial for e in edges[:_MOST_TERMS]}
        steps.append(_sum(edges, lambda e: times(e, flow.fraction, slopes[e])))
        figure = lambda sender: numeral(flow.amount(sender))
        if len(edges) == 1 or any(flow.ends(edge)[0] is not flow.start for edge in edges):
            steps.append(_sum(edges, lambda e: times(e, figure, numeral(e.local))))
        if len(edges) > 1:
            parts = list(map(flow.part, edges))
            parts[_MOST_TERMS:] = [sum(parts[_MOST_TERMS:])] if parts[_MOST_TERMS:] else []
            figures, result = added_up(parts, total)
            steps.append(figures)
    elif edges:
        steps.append(_rule(flow, edges))
    return list({text(step): step for step in [*steps, result]}.values())


def _rule(flow: Flow, edges: list[Edge]) -> Term:
    return _sum(edges, lambda edge: flow.rule(edge, _WIDTH) or ELLIPSIS)


def _sum_over(flow: Flow, paths: Paths, name: Term, total: Value) -> list[Equation]:
    equations = [
        [*path_terms(path, flow), *[numeral(path.product)] * (len(path.factors) > 1)]
        for path in paths.largest
    ]
    products = [path.product for path in paths.largest]
    if others := paths.in_all - len(products):
        equations.append([words(counted(others, "other path")), numeral(paths.rest)])
        products.append(paths.rest)
    return [*equations, [name, *(added_up(products, total) if products[1:] else [numeral(total)])]]


def path_terms(path: Path, flow: Flow) -> tuple[Term, Term]:
    """A path's names, joined by arrows, and its factors, multiplied. Long ones lose the middle."""
    names, factors = list(map(words, path.names)), list(map(numeral, path.factors))
    if flow.mark != "∇":  # in the order in which they are multiplied
        names, factors = names[::-1], factors[::-1]
    if len(factors) > _MOST_FACTORS:
        names, factors = ([*each[:3], ELLIPSIS, *each[-3:]] for each in (names, factors))
    return joined("→", names), joined("×", factors or [numeral(1)])


def _sum(edges: list[Edge], summand: Callable[[Edge], Term]) -> Term:
    summands = list(map(summand, edges[:_MOST_TERMS]))
    if len(edges) > _MOST_TERMS:
        summands.append(words(f"… {len(edges) - _MOST_TERMS:,} more"))
    return joined("+", summands)


def amount(value: Value) -> Term:
    """A number, the entries of a small array, or else the shape and the norm."""
    if not np.ndim(value) or is_small(value.shape):
        return numeral(value)
    return words(f"an array of shape {value.shape} and norm {number(norm(value))}")


def _trace(flows: list[Flow], digits: int) -> Table:
    first, v = flows[0], words("v")
    if first.mark == "∇":
        columns = [applied("∂", mention(first.start), v)]
    else:
        starts = (flow.start for flow in flows)
        columns = [
            words(f"dv, as {x.name} moves") if x.shape else applied("∂", v, mention(x))
            for x in starts
        ]
    rows = [[v, words("value"), words(f"{first.noun} rule"), *columns]]
    for box in first.diagram.boxes:
        assert box.node is not None
        *statement, value = _value(box)
        rule, derivatives = words(""), [words("")] * len(flows)
        if not box.is_constant:
            derivatives = [amount(flow.amount(box.node)) for flow in flows]
        if edges := max((flow.arriving(box) for flow in flows), key=len):
            rule = applied("=", first.symbol(box.node), _rule(first, edges))
        rows.append([joined("=", statement), value, rule, *derivatives])
    return Table(rows, digits)
