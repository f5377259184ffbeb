"""Decide what goes where in a graph, so that it stays straight and untangled."""

from __future__ import annotations

from collections import defaultdict

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall

_MOST_SHARED = 2  # with more shared leaves than this, their edges have to cross


class Arrangement:
    """A diagram that runs `across` the page, or else down it with parameters to either side.

    An input whose edges would tangle is repeated at each use: the repeats are the `echoes`, and
    `tail` gives the box that each edge is drawn from.
    """

    def __init__(self, diagram: Diagram, across: bool, compact: bool) -> None:
        boxes, self.across = diagram.boxes, across
        self.tail = {edge: edge.source for edge in diagram.edges}
        self.home: dict[Box, ModuleCall | None] = {box: box.call for box in boxes}
        self.echoes: dict[Box, Box] = {}
        for source in _tangling(diagram, _MOST_SHARED * (1 + compact)):
            self._repeat(source)

        self.uses: defaultdict[Box, list[Edge]] = defaultdict(list)
        for edge, tail in self.tail.items():
            self.uses[tail].append(edge)
        self.beside = {box: [] if self.across else self._side_inputs(box) for box in boxes}
        for box, edges in self.beside.items():
            self.home.update({self.tail[edge]: box.call for edge in edges})
        self.spine = self._longest_chain(boxes)

    def keeps_order(self, box: Box) -> bool:
        """Whether the inputs of `box` can stand in the order of its formula without crossing."""
        tails = [self.tail[edge] for edge in box.inputs]
        return self.across and all(use.target is box for tail in tails for use in self.uses[tail])

    def _repeat(self, source: Box) -> None:
        copies = {source.uses[0].target: source}
        for edge in source.uses:
            if edge.target not in copies:
                copies[edge.target] = Box(source.node, source.members)
                self.echoes[copies[edge.target]] = source
            self.tail[edge] = copies[edge.target]
        self.home.update({copy: target.call for target, copy in copies.items()})

    def _side_inputs(self, box: Box) -> list[Edge]:
        """Up to two of the inputs that only `box` uses. Its data, if any, comes from above."""
        edges = [e for e in box.inputs if e.source.is_source and len(self.uses[self.tail[e]]) == 1]
        if len(edges) == len(box.inputs):
            data = next((edge for edge in edges if not edge.source.members[0].internal), None)
            edges = [edge for edge in edges if edge is not data]
        return sorted(edges, key=lambda edge: not edge.live)[:2]

    def _longest_chain(self, boxes: list[Box]) -> set[Edge]:
        length: dict[Box, int] = {}
        for box in boxes:
            if box.is_source:  # a chain that starts at the data beats one from a weight
                length[box] = 0 if self.across or box.members[0].internal else len(boxes)
                continue
            length[box] = 1 + max((length[edge.source] for edge in box.inputs), default=0)
        chain, box = set(), boxes[-1]
        while edges := [edge for edge in box.inputs if edge not in self.beside[box]]:
            best = max((length[edge.source], edge.live) for edge in edges)
            ties = [edge for edge in edges if (length[edge.source], edge.live) == best]
            middle = ties[len(ties) // 2]
            if self.across and middle.source.is_source and len(edges) > 1:
                break  # the first step looks best halfway between its inputs
            chain.add(middle)
            box = middle.source
        return chain


def _tangling(diagram: Diagram, most_shared: int) -> list[Box]:
    shared = [
        box
        for box in diagram.boxes
        if box.is_source and not box.title and len({edge.target for edge in box.uses}) > 1
    ]
    weights = [box for box in shared if not box.is_constant]
    too_many = len(weights) > most_shared
    return [box for box in shared if box.is_constant or (too_many and box.node is not diagram.wrt)]
