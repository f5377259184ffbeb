"""Derivatives flow through a diagram: gradients from the result, or tangents from one input.

Either way an edge multiplies what it is sent by a local derivative, and a box adds up what
arrives. So one picture and one derivation serve both modes.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import numpy as np

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge, Route
from tinygrad_ann.analysis.formulas.notation import abridged
from tinygrad_ann.analysis.formulas.rules import backward_rule, forward_rule
from tinygrad_ann.analysis.formulas.terms import Term, applied, marked, mention, words
from tinygrad_ann.analysis.recorded.provenance import USERS
from tinygrad_ann.analysis.recorded.vertices import Vertex
from tinygrad_ann.engine.values import Value

Direction: TypeAlias = Literal["reverse", "forward"]

DIRECT_TERM = "∂⁺ is the direct term alone. The other ways between the two add their own."
SILENCED = "By convention, 0 × ∞ is 0 here: the value is left out, or the function is level."


class Flow(ABC):
    """One pass of derivatives, which begins at `start` with ones."""

    mark: str  # ∇v is the gradient of v, and dv its tangent
    noun: str
    diagram: Diagram
    start: Vertex

    @abstractmethod
    def amount(self, node: Vertex) -> Value:
        """The derivative at `node`, or None if it is a constant."""

    @abstractmethod
    def arriving(self, box: Box) -> list[Edge]:
        """The edges whose parts add up to the derivative at `box`."""

    @abstractmethod
    def ends(self, edge: Edge) -> tuple[Vertex | None, Vertex | None]:
        """The value whose derivative `edge` is sent, and the one that it hands its part to."""

    @abstractmethod
    def part(self, edge: Edge) -> Value:
        """What `edge` hands on, or None if that happens inside a folded box."""

    @abstractmethod
    def fraction(self, node: Vertex) -> Term:
        """The derivative at `node`, written with ∂."""

    @abstractmethod
    def _traced(self, route: Route, incoming: Term, amount: Value) -> Term | None: ...

    def symbol(self, node: Vertex) -> Term:
        """The derivative at `node`, written with the `mark`."""
        return marked(self.mark, node)

    def total(self, wrt: Vertex) -> Value:
        """The derivative of the result by `wrt`."""
        return self.amount(wrt if self.start is self.diagram.root else self.diagram.root)

    def name(self, node: Vertex) -> Term:
        """The `symbol` for an array, and the `fraction` for a number."""
        return self.symbol(node) if node.shape else self.fraction(node)

    def rule(self, edge: Edge, width: int) -> Term | None:
        """The formula of the `part` of `edge`, if it is sent just one derivative."""
        sender = self.ends(edge)[0]
        if sender is None:
            return None
        if edge.is_direct:
            term = self._traced(edge.routes[0], self.symbol(sender), self.amount(sender))
            if shorter := term and abridged(term, width, gaps=1):
                return shorter
        steps = [use.consumer for use in edge.routes[0]]
        main = next((step for step in steps if step.kind != "linear"), steps[0])
        obstacle = words(edge.target.title or main.op.removeprefix(USERS))
        return applied("back" if self.mark == "∇" else "on", self.symbol(sender), obstacle)

    def conventions(self, edges: list[Edge]) -> list[str]:
        """What a reader has to know about the numbers and symbols on these edges."""
        scalars = [edge for edge in edges if edge.live and edge.local is not None]
        notes = [DIRECT_TERM] if any(edge.partial.op == "∂⁺" for edge in scalars) else []
        return notes + [SILENCED] * any(map(self.is_silenced, scalars))

    def is_silenced(self, edge: Edge) -> bool:
        """Whether `edge` hands on a number although multiplying out would give NaN."""
        sender, part = self.ends(edge)[0], self.part(edge)
        if sender is None or part is None or edge.local is None:
            return False
        return math.isnan(float(self.amount(sender)) * edge.local) and not math.isnan(part)


class Gradients(Flow):
    """Reverse mode."""

    mark, noun = "∇", "gradient"

    def __init__(self, diagram: Diagram) -> None:
        self.diagram, self.start = diagram, diagram.root

    def amount(self, node: Vertex) -> Value:
        return node.gradient

    def arriving(self, box: Box) -> list[Edge]:
        return box.senders

    def ends(self, edge: Edge) -> tuple[Vertex | None, Vertex | None]:
        return edge.target.node, edge.node

    def part(self, edge: Edge) -> Value:
        return None if edge.node is None else edge.contribution

    def fraction(self, node: Vertex) -> Term:
        return applied("∂", mention(self.start), mention(node))

    def _traced(self, route: Route, incoming: Term, amount: Value) -> Term | None:
        return backward_rule(route, incoming, amount)


class Tangents(Flow):
    """Forward mode: how fast each value moves, if every element of `start` moves at the rate 1."""

    mark, noun = "d", "tangent"

    def __init__(self, diagram: Diagram, start: Vertex) -> None:
        self.diagram, self.start = diagram, start
        self._moving = {start: np.ones_like(start.value)[()]}
        with np.errstate(all="ignore"):
            for node in diagram.nodes:
                parts = [self._pushed((use,)) for use in node.operands if use.live]
                if moving := [part for part in parts if part is not None]:
                    self._moving[node] = sum(moving)
        for edge in diagram.edges if diagram.trouble else ():  # 0 × ∞ may lie inside a formula
            if edge.live and edge.is_direct and edge.local is not None:
                edge.local = float(self._pushed(edge.routes[0], np.float64(1)))

    def _pushed(self, route: Route, tangent: Value = None) -> Value:
        tangent = self._moving.get(route[-1].source) if tangent is None else tangent
        for use in route[::-1] if tangent is not None else ():
            tangent = use.push(tangent)
        return tangent

    def amount(self, node: Vertex) -> Value:
        if node.gradient is None:
            return None
        return self._moving[node] if node in self._moving else np.zeros_like(node.value)[()]

    def arriving(self, box: Box) -> list[Edge]:
        is_closed = box.title or box.node is self.start
        return [] if is_closed else [edge for edge in box.inputs if edge.live]

    def ends(self, edge: Edge) -> tuple[Vertex | None, Vertex | None]:
        return edge.node, edge.target.node

    def part(self, edge: Edge) -> Value:
        result = edge.target.node
        if result is None or edge not in self.arriving(edge.target):
            return None
        parts = (part for part in map(self._pushed, edge.routes) if part is not None)
        with np.errstate(all="ignore"):
            return sum(parts, np.zeros_like(result.value)[()])

    def fraction(self, node: Vertex) -> Term:
        if self.start.shape:  # a derivative along a direction is no partial derivative
            return self.symbol(node)
        return applied("∂", mention(node), mention(self.start))

    def _traced(self, route: Route, incoming: Term, amount: Value) -> Term | None:
        return forward_rule(route, incoming, amount)


def flow_of(diagram: Diagram, mode: Direction) -> Flow:
    """The flow in this `mode`. Forward mode starts from `wrt`, or else from the only leaf."""
    if mode == "reverse":
        return Gradients(diagram)
    if mode != "forward":
        raise ValueError(f"mode must be 'reverse' or 'forward', not {mode!r}.")
    leaves = [node for node in diagram.nodes if not node.op and node.gradient is not None]
    if diagram.wrt is None and len(leaves) > 1:
        names = ", ".join(leaf.name for leaf in leaves[:5]) + ", …" * (len(leaves) > 5)
        raise ValueError(f"Forward mode follows one input at a time: pass wrt=, one of {names}.")
    return Tangents(diagram, diagram.wrt or leaves[0])
