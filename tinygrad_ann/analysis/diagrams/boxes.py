"""Describe a graph as boxes joined by edges, with every number and formula that goes on them.

A box is one named value. Unnamed operations that are used once fold into its formula, so an edge
may stand for a route through several rules.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinygrad_ann.analysis.diagrams.inlining import results_of, without_copies
from tinygrad_ann.analysis.diagrams.long_sums import with_long_sums, written_sum
from tinygrad_ann.analysis.diagrams.naming import name_all
from tinygrad_ann.analysis.diagrams.sequence_layers import with_whole_sequences
from tinygrad_ann.analysis.formulas import terms
from tinygrad_ann.analysis.formulas.notation import abridged, pruned
from tinygrad_ann.analysis.formulas.rules import backward_rule
from tinygrad_ann.analysis.formulas.terms import Term, applied, symbol
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall, common_call
from tinygrad_ann.analysis.recorded.vertices import Recording, Use, Vertex
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

# The way from a box's value back to one of its inputs.
Route = tuple[Use, ...]


@dataclass(eq=False, repr=False)
class Box:
    """A value with the `members` that compute it, or, if it has a `title`, a folded part.

    `node` is the value that the box shows. A folded part with several results has none.
    """

    node: Vertex | None
    members: list[Vertex]
    call: ModuleCall | None = None
    title: str = ""
    details: str = ""
    repeats: int = 0  # of one stretch, if that is what it hides
    inputs: list[Edge] = field(default_factory=list)
    uses: list[Edge] = field(default_factory=list)

    @property
    def name(self) -> str:
        """What to call the box in a sentence."""
        return self.node.name if self.node else self.title

    @property
    def is_source(self) -> bool:
        """Whether it is given, as a leaf or a constant is, and not computed."""
        return not self.members[-1].op

    @property
    def is_constant(self) -> bool:
        """Whether no gradient reaches it."""
        return all(member.gradient is None for member in self.members)

    @property
    def is_scalar(self) -> bool:
        """Whether what it shows, or hides, is single numbers."""
        return not (self.node or self.members[-1]).shape

    @property
    def senders(self) -> list[Edge]:
        """The edges along which its gradient arrives."""
        return [edge for edge in self.uses if edge.live]

    def formula(self, width: int) -> Term | None:
        """How the value is computed, in about `width` characters."""
        if self.node is None or self.title or self.is_source:
            return None
        if self.node.op == "long_sum":
            return written_sum(self.node, width)
        term = terms.definition(self.node)
        return abridged(term, width, gaps=len(self.members)) or pruned(term, 1)


@dataclass(eq=False, repr=False)
class Edge:
    """The value of `source` flows to `target`, and a gradient flows back if the edge is `live`.

    An edge has one route, unless it joins a folded part or stands for many alike.
    """

    source: Box
    target: Box
    routes: list[Route]

    @property
    def live(self) -> bool:
        """Whether a gradient flows along it."""
        return self.routes[0][-1].live

    @property
    def is_direct(self) -> bool:
        """Whether it is a single use, in a formula that is on show."""
        return len(self.routes) == 1 and not self.target.title

    @property
    def ordinal(self) -> int:
        """Which use of its source it is, from 1, if the target has several, as a·a has. Else 0."""
        twins = [edge for edge in self.target.inputs if edge.live and edge.node is self.node]
        return twins.index(self) + 1 if len(twins) > 1 and self.is_direct else 0

    @property
    def summary(self) -> str:
        """What `local` is made of, if the edge is not direct."""
        if len(self.routes) > 1:
            return f"a sum over {len(self.routes):,} uses"
        if self.target.repeats and not self.source.is_source:
            return f"a product over {self.target.title}"
        return "the chain rule over the folded steps"

    @cached_property
    def partial(self) -> Term:
        """The symbol for `local`: ∂⁺ if the source reaches the target by other ways as well."""
        behind = [edge.source for edge in self.target.inputs if edge.live and edge is not self]
        found = set(behind)
        while behind and self.source not in found and len(self.source.uses) > 1:
            new = {edge.source for edge in behind.pop().inputs if edge.live} - found
            found |= new
            behind += new
        names = symbol(self.target.name), symbol((self.node or self.source).name)
        return applied("∂⁺" if self.source in found else "∂", *names)

    @cached_property
    def node(self) -> Vertex | None:
        """The value that it carries, unless it carries several."""
        first, *others = (route[-1].source for route in self.routes)
        return first if all(other is first for other in others) else None

    @cached_property
    def contribution(self) -> Value:
        """What it adds to the gradient of its `node`."""
        with np.errstate(all="ignore"):
            return sum(route[-1].send(route[-1].consumer.gradient) for route in self.routes)

    @cached_property
    def local(self) -> float | None:
        """The derivative of the target with respect to the `node`, if both are single numbers."""
        result = self.target.node
        if result is None or self.node is None or result.shape or self.node.shape:
            return None
        if self.is_direct:
            slope = result.value.dtype.type(1)
            for use in self.routes[0]:
                slope = use.send(slope)
            return float(slope)
        upstream = float(result.gradient)
        return float(self.contribution) / upstream if 0 < abs(upstream) < np.inf else None

    def derivative(self, width: int) -> Term | None:
        """The formula of `local`, if there is one that fits in `width` characters."""
        if not self.is_direct or self.local is None:
            return None
        one = self.routes[0][0].consumer.value.dtype.type(1)
        term = backward_rule(self.routes[0], terms.numeral(1), one)
        return term and abridged(term, width, gaps=0)

    @property
    def blocked(self) -> float:
        """The share of an elementwise gradient that a slope of zero stops."""
        route = self.routes[0]
        result = route[0].consumer
        elementwise = all(use.consumer.kind == "pointwise" for use in route)
        if not (self.is_direct and elementwise and route[-1].source.shape == result.shape):
            return 0.0
        slope = np.ones_like(result.value)
        for use in route:
            slope = use.send(slope)
        return float(np.mean(slope == 0)) if np.size(slope) else 0.0


class Trouble(NamedTuple):
    """The first NaN or infinity (`what`), which is in the "value" or the "gradient" of `node`."""

    node: Vertex
    where: str
    what: str


@dataclass(eq=False, repr=False)
class Diagram:
    """`boxes` with inputs before their consumers, and `notes` on what was folded away."""

    boxes: list[Box]
    nodes: list[Vertex]
    wanted: list[Vertex]  # those whose derivatives were asked for
    trouble: Trouble | None
    notes: list[str] = field(default_factory=list)

    @property
    def root(self) -> Vertex:
        """The result."""
        return self.nodes[-1]

    @property
    def wrt(self) -> Vertex | None:
        """The first of the `wanted`."""
        return self.wanted[0] if self.wanted else None

    @property
    def edges(self) -> list[Edge]:
        """Every edge, in the order of the forward pass."""
        return [edge for box in self.boxes for edge in box.inputs]

    def distances(self) -> dict[Box, int]:
        """For each box, the number of edges on the longest way from it to the root."""
        distance: dict[Box, int] = {}
        for box in reversed(self.boxes):
            distance[box] = max((distance[edge.target] + 1 for edge in box.uses), default=0)
        return distance

    def box_of(self, node: Vertex | None) -> Box | None:
        """The box that shows or hides `node`."""
        return next((box for box in self.boxes if node in box.members), None)

    def leading_to_wrt(self) -> set[Box]:
        """The boxes on the paths between the root and the `wanted`."""
        found = set(filter(None, map(self.box_of, self.wanted)))
        for box in self.boxes:
            if any(edge.live and edge.source in found for edge in box.inputs):
                found.add(box)
        return found


def describe(root: Tensor, wanted: Sequence[Tensor] = (), fold: bool = True) -> Diagram:
    """The diagram of the pass that made `root`. Unless `fold`, each operation has its own box."""
    recording = Recording(root, wanted)
    nodes = [node for node in recording.nodes if not node.is_literal]
    asked_for = {recording.root, *recording.wanted}
    if fold:
        nodes = with_whole_sequences(without_copies(nodes, asked_for), recording.wanted)
    trouble = _first_trouble(nodes)
    on_show = {*asked_for, trouble and trouble.node}
    if fold:
        nodes = with_long_sums(nodes, on_show)
    results = results_of(nodes, on_show if fold else set(nodes))

    shown = [node for node in nodes if results[node] is node]
    name_all(shown)
    boxes = {node: Box(node, [], node.call) for node in shown}
    for node in nodes:
        boxes[results[node]].members.append(node)
    for node, box in boxes.items():
        for route in _routes(node, boxes):
            connect(boxes[route[-1].source], box, [route])
    for node, box in boxes.items():
        if node.internal:
            box.call = common_call(edge.target.call for edge in box.uses)
    return Diagram(list(boxes.values()), nodes, recording.wanted, trouble)


def connect(source: Box, target: Box, routes: list[Route]) -> None:
    """Add an edge."""
    edge = Edge(source, target, routes)
    source.uses.append(edge)
    target.inputs.append(edge)


def _routes(node: Vertex, shown: dict[Vertex, Box]) -> list[Route]:
    """The route to each input of the formula of `node`, as it reads from left to right."""
    routes: list[Route] = []
    for use in node.operands:
        if use.source in shown:
            routes.append((use,))
        else:
            routes += [(use, *rest) for rest in _routes(use.source, shown)]
    return routes


def _first_trouble(nodes: list[Vertex]) -> Trouble | None:
    gradients = (node for node in reversed(nodes) if node.gradient is not None)
    bad_gradient = next((node for node in gradients if not _is_finite(node.gradient)), None)
    is_harmless = bad_gradient is None and _is_finite(nodes[-1].value)
    for node in nodes:
        if not _is_finite(node.value):
            # An infinity that was put there on purpose, and did no harm, is a mask.
            was_given = not node.op or not all(_is_finite(x.value) for x in node.inputs)
            if not (was_given and is_harmless and _what(node.value) == "infinity"):
                return Trouble(node, "value", _what(node.value))
    if bad_gradient is None:
        return None
    return Trouble(bad_gradient, "gradient", _what(bad_gradient.gradient))


def _is_finite(value: Value) -> bool:
    return bool(np.isfinite(value).all() if type(value) is np.ndarray else abs(value) < np.inf)


def _what(value: Value) -> str:
    return "NaN" if np.isnan(value).any() else "infinity"
