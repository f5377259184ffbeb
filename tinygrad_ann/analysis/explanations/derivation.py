"""Spell out the chain rule for one gradient, with the numbers filled in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge, describe, norm
from tinygrad_ann.analysis.diagrams.paths import Path, Paths, paths_to_wrt
from tinygrad_ann.analysis.formulas.notation import ELLIPSIS, latex, text
from tinygrad_ann.analysis.formulas.numerals import counted
from tinygrad_ann.analysis.formulas.terms import (
    Term,
    applied,
    joined,
    mention,
    nabla,
    numeral,
    symbol,
)
from tinygrad_ann.analysis.recorded.vertices import Vertex
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

# Formulas that are all equal, the first being what is explained. A lone one is only a remark.
Equation: TypeAlias = list[Term]

_MOST_PATHS = 6
_MOST_NODES = 16
_MOST_TERMS = 4
_MOST_FACTORS = 8
_WIDTH = 70


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """A derivation that prints as text, and shows as LaTeX in a notebook.

    `total` is the gradient, and `paths` holds the largest paths that make it up.
    """

    total: Value
    paths: Paths
    sections: list[tuple[str, list[Equation]]]

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([heading, *map(_as_text, equations)]) for heading, equations in self.sections
        )

    def latex(self) -> str:
        """The derivation as an `aligned` environment."""
        rows = []
        for heading, equations in self.sections:
            rows.append(rf"& {latex(symbol(heading))} \\[4pt]")
            for equation in equations:
                first, *others = _lines(equation, latex)
                rows.append(rf"& \quad {first} \\")
                rows += [rf"& \qquad = {other} \\" for other in others]
            rows[-1] += "[10pt]"
        return "\n".join([r"\begin{aligned}", *rows, r"\end{aligned}"])

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


def _as_text(equation: Equation) -> str:
    indent = " " * min(len(text(equation[0])), 12)
    return "  " + f"\n  {indent} = ".join(_lines(equation, text))


def _lines(equation: Equation, write: Callable[[Term], str]) -> list[str]:
    """The equation on one line if that is short, or else with a line for each step."""
    steps = list(map(write, equation))
    if sum(len(text(step)) + 3 for step in equation) <= _WIDTH or len(steps) <= 3:
        return [" = ".join(steps)]
    return [" = ".join(steps[:2]), *steps[2:-2], " = ".join(steps[-2:])]


def explanation_of(loss: Tensor, wrt: Tensor) -> Explanation:
    """Work out `explain`."""
    diagram = describe(loss, wrt)
    root, end = diagram.root, diagram.wrt
    if end is None:
        raise TypeError("explain needs the tensor whose gradient to explain: explain(loss, w).")
    on_paths = diagram.leading_to_wrt()
    boxes = [box for box in diagram.boxes if box in on_paths]
    paths = paths_to_wrt(diagram, _MOST_PATHS)
    writer = _Writer(diagram, scalars=bool(paths.largest))

    remark = f" (∇ is the gradient of the sum of {root.name})" if root.shape else ""
    sections = [
        (f"Forward, from {end.name} to {root.name}:", _some(boxes, writer.value)),
        (f"Backward, node by node{remark}:", _some(boxes[::-1], writer.gradient)),
    ]
    if paths.largest and end is not root:
        heading = f"{end.name} reaches {root.name} by {counted(paths.in_all, 'path')}. Multiply"
        heading += " along each, then add them:" if paths.in_all > 1 else " along it:"
        sections.append((heading, writer.sum_over(paths, end)))
    return Explanation(np.array(end.gradient)[()], paths, sections)


def _some(boxes: list[Box], equation: Callable[[Box], Equation]) -> list[Equation]:
    if len(boxes) <= _MOST_NODES:
        return list(map(equation, boxes))
    half = _MOST_NODES // 2
    gap = symbol(f"… {counted(len(boxes) - 2 * half, 'more node')} …")
    return [*map(equation, boxes[:half]), [gap], *map(equation, boxes[-half:])]


@dataclass
class _Writer:
    diagram: Diagram
    scalars: bool

    def value(self, box: Box) -> Equation:
        assert box.node is not None
        formula = box.formula(_WIDTH)
        return [mention(box.node), *filter(None, [formula]), _amount(box.node.value)]

    def gradient(self, box: Box) -> Equation:
        assert box.node is not None
        edges = box.senders
        steps = [self._name(box.node)]
        if edges and self.scalars:
            # One use of several, as in a·a, has no partial derivative of its own to name.
            if not any(edge.ordinal for edge in edges[:_MOST_TERMS]):
                steps.append(_sum(edges, self._by_name))
            steps += [_sum(edges, self._by_formula), _sum(edges, self._by_number)]
            if len(edges) > 1:
                steps.append(_sum(edges, lambda edge: numeral(edge.contribution)))
        elif edges:
            steps.append(_sum(edges, lambda edge: edge.rule(_WIDTH) or ELLIPSIS))
        steps.append(_amount(box.node.gradient))
        return list({text(step): step for step in steps}.values())

    def sum_over(self, paths: Paths, end: Vertex) -> list[Equation]:
        equations = [[*path_terms(path), numeral(path.product)] for path in paths.largest]
        products = [path.product for path in paths.largest]
        if others := paths.in_all - len(products):
            equations.append([symbol(counted(others, "other path")), numeral(paths.rest)])
            products.append(paths.rest)
        summands = [joined("+", list(map(numeral, products)))] if len(products) > 1 else []
        return [*equations, [self._name(end), *summands, numeral(end.gradient)]]

    def _name(self, node: Vertex) -> Term:
        return (
            applied("∂", mention(self.diagram.root), mention(node)) if self.scalars else nabla(node)
        )

    def _by_name(self, edge: Edge) -> Term:
        return self._times_upstream(edge, _partial(edge))

    def _by_formula(self, edge: Edge) -> Term:
        return self._times_upstream(edge, edge.derivative(_WIDTH // 2) or _partial(edge))

    def _times_upstream(self, edge: Edge, local: Term) -> Term:
        assert edge.target.node is not None
        if edge.target.node is self.diagram.root:
            return local
        return applied("×", self._name(edge.target.node), local)

    def _by_number(self, edge: Edge) -> Term:
        assert edge.target.node is not None
        if edge.target.node is self.diagram.root:
            return numeral(edge.local)
        return applied("×", numeral(edge.target.node.gradient), numeral(edge.local))


def path_terms(path: Path) -> tuple[Term, Term]:
    """A path's names, joined by arrows, and its factors, multiplied. Long ones lose the middle."""
    names, factors = list(map(symbol, path.names)), list(map(numeral, path.factors))
    if len(factors) > _MOST_FACTORS:
        names, factors = ([*each[:3], ELLIPSIS, *each[-3:]] for each in (names, factors))
    return joined("→", names), joined("×", factors or [numeral(1)])


def _partial(edge: Edge) -> Term:
    return applied("∂", symbol(edge.target.name), symbol(edge.source.name))


def _sum(edges: list[Edge], summand: Callable[[Edge], Term]) -> Term:
    summands = list(map(summand, edges[:_MOST_TERMS]))
    if len(edges) > _MOST_TERMS:
        summands.append(symbol(f"… {len(edges) - _MOST_TERMS:,} more"))
    return joined("+", summands)


def _amount(value: Value) -> Term:
    if not np.ndim(value):
        return numeral(value)
    return symbol(f"an array of shape {value.shape} and norm {text(numeral(norm(value)))}")
