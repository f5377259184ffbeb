"""Draw the graph behind a tensor, with the chain rule written on it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from tinygrad_ann import Tensor
from tinygrad_ann.analysis.diagram import Box, Diagram, Edge, describe
from tinygrad_ann.analysis.folding import shrink
from tinygrad_ann.analysis.paths import Paths, paths_to_wrt
from tinygrad_ann.analysis.scopes import Call, lineage
from viz import theme
from viz.captions import caption
from viz.cards import Cards, edge_lines, heading, wire
from viz.markup import digraph, label, line, strings, table
from viz.picture import Picture

_MOST_PATHS = 5


def graph(
    tensor: Tensor,
    wrt: Tensor | None = None,
    *,
    fold: bool = True,
    depth: int | None = None,
    max_boxes: int | None = None,
) -> Picture:
    """Draw how `tensor` was computed, and how its gradient flows back.

    It shows the pass that ran, before `backward()` or after, and changes no `.grad`. `wrt`
    highlights the paths to one tensor and adds them up. Unnamed steps fold into formulas, unless
    `fold` is False. `depth` is how many levels of modules stay open. A graph of more than
    `max_boxes` (60, or 300 if not `fold`) is shortened, and says so.
    """
    return Drawing(tensor, wrt, fold, depth, max_boxes).picture()


class Drawing:
    """Arranges a diagram: left to right if it is mostly numbers, and downwards if arrays."""

    def __init__(
        self,
        tensor: Tensor,
        wrt: Tensor | None,
        fold: bool,
        depth: int | None,
        max_boxes: int | None,
    ) -> None:
        whole = describe(tensor, wrt, fold)
        self._paths: Paths | None = None if wrt is None else paths_to_wrt(whole, _MOST_PATHS)
        limit = (60 if fold else 300) if max_boxes is None else max_boxes
        self.diagram: Diagram = shrink(whole, depth, limit)
        boxes = self.diagram.boxes
        self.keys: dict[Box | Edge, str] = {box: f"n{i}" for i, box in enumerate(boxes)}
        self.keys |= {edge: f"e{i}" for i, edge in enumerate(self.diagram.edges)}

        self._across = 3 * sum(box.is_scalar for box in boxes) > 2 * len(boxes)
        self._highlighted = None if wrt is None else self.diagram.leading_to_wrt()
        self._cards = Cards(self.diagram, tall=self._across)
        self._beside = {box: [] if self._across else _side_inputs(box) for box in boxes}

    def picture(self) -> Picture:
        """The finished drawing."""
        if self._across:
            self._dot = digraph("chain_rule", rankdir="LR", ranksep=0.16, nodesep=0.2)
        else:
            self._dot = digraph("chain_rule", ranksep=0.2, nodesep=0.14, newrank="true")
        self._clusters: defaultdict[Call | None, Any] = defaultdict(digraph_part)
        beside = {edge for edges in self._beside.values() for edge in edges}
        homes = {edge.source: edge.target.call for edge in beside}
        spine = _spine(self.diagram, beside)

        for box in self.diagram.boxes:
            key = self.keys[box]
            attributes = self._cards.attributes(box, key) | {"class": "box", "id": key}
            if box in spine:
                attributes["group"] = "spine"
            self._clusters[homes.get(box, box.call)].node(key, **strings(**attributes))
        for box in self.diagram.boxes:
            for edge in box.inputs:
                if edge not in beside:
                    self._add_edge(edge, is_spine=box in spine and edge.source in spine)
            self._add_side_inputs(box)

        links, self._dot.body = self._dot.body, []
        self._nest_clusters()
        self._dot.body += links
        self._dot.attr(label=caption(self.diagram, self._paths, self._across))
        return Picture(self._dot.source)

    def _add_edge(self, edge: Edge, is_spine: bool) -> None:
        source, target, style = self.keys[edge.source], self.keys[edge.target], self._style(edge)
        if not edge.live:
            self._dot.edge(source, target, minlen="2" if self._across else "1", **style)
        elif self._across:
            key = self._add_wire(edge, "spine" if is_spine else "")
            self._dot.edge(source, f"{key}:wire:w", dir="back", headclip="false", **style)
            style["id"] += "b"
            self._dot.edge(
                f"{key}:wire:e", target, dir="none", tailclip="false", weight="2", **style
            )
        else:
            lines = [line(content, align="left") for content in self._lines(edge)]
            words = label(table(lines, cellpadding=1, cellspacing=4))
            self._dot.edge(source, target, words, dir="back", **style)

    def _add_side_inputs(self, box: Box) -> None:
        """Put up to two parameters level with the step that uses them: one left, one right."""
        if not self._beside[box]:
            return
        level = digraph_part()
        level.attr(rank="same")
        for edge, is_left in zip(self._beside[box], (True, False)):
            stops = [edge.source, *([edge] if edge.live else []), box]
            keys = [self.keys[stop] for stop in stops]
            if edge.live:
                self._add_wire(edge, "")
            for i in range(len(keys) - 1):
                style = self._style(edge)
                style["id"] += "b" * i
                if edge.live:
                    style["dir"] = "none" if i else "back" if is_left else "forward"
                else:
                    style["minlen"] = "3"
                level.edge(*(keys[i : i + 2] if is_left else (keys[i + 1], keys[i])), **style)
        self._clusters[box.call].subgraph(level)

    def _add_wire(self, edge: Edge, group: str) -> str:
        """Graphviz sets a label only roughly beside its edge, so this one is a node on the way."""
        key, style = self.keys[edge], self._style(edge)
        words = wire(self._lines(edge), style["color"], int(style["penwidth"]))
        self._clusters[edge.target.call].node(
            key, words, shape="plain", style="", group=group, id=key, **{"class": style["class"]}
        )
        return key

    def _lines(self, edge: Edge) -> list[str]:
        return edge_lines(edge, self._is_faded(edge))

    def _is_faded(self, edge: Edge) -> bool:
        return self._highlighted is not None and edge.source not in self._highlighted

    def _style(self, edge: Edge) -> dict[str, str]:
        key = self.keys[edge]
        names = {"id": f"{key}a", "class": f"flow {key}"}
        if not edge.live:
            return names | strings(color=theme.OUTLINE, style="dashed", dir="none", penwidth=1)
        colour = theme.GRADIENT_FAINT if self._is_faded(edge) else theme.GRADIENT_LINE
        return names | strings(color=colour, penwidth=2)

    def _nest_clusters(self) -> None:
        calls = list(dict.fromkeys(call for key in self._clusters for call in lineage(key)))
        outermost = [call for call in calls if call.parent is None]
        for number, call in reversed(list(enumerate(calls))):  # each before the one around it
            cluster, around = self._clusters[call], self._clusters[call.parent]
            if outermost == [call] and self._holds_modules(call, calls):
                around.body += cluster.body  # a frame round the whole model would say nothing
                continue
            cluster.name = f"cluster_{number}"
            is_nested = call.parent is not None and outermost != [call.parent]
            cluster.attr(
                label=label(heading(call.title, call.details)),
                style="rounded,filled",
                fillcolor=theme.PAPER if is_nested and len(lineage(call)) % 2 else theme.PANEL,
                color=theme.PANEL_OUTLINE,
                labeljust="l",
                labelloc="t",
                margin="10",
            )
            around.subgraph(cluster)
        self._dot.body += self._clusters[None].body

    def _holds_modules(self, call: Call, calls: list[Call]) -> bool:
        closed = (box.call for box in self.diagram.boxes if box.title and box.details)
        return call in closed or any(other.parent is call for other in calls)


def digraph_part() -> Any:
    import graphviz

    return graphviz.Digraph()


def _side_inputs(box: Box) -> list[Edge]:
    """The edges from sources that nothing else uses, apart from the one that feeds `box` data."""
    edges = [edge for edge in box.inputs if edge.source.is_source and len(edge.source.uses) == 1]
    if len(edges) == len(box.inputs):
        data = next((edge for edge in edges if not edge.source.members[0].internal), None)
        edges = [edge for edge in edges if edge is not data]
    return sorted(edges, key=lambda edge: not edge.live)[:2]


def _spine(diagram: Diagram, beside: set[Edge]) -> set[Box]:
    """The longest chain of boxes, which is kept straight."""
    length: dict[Box, int] = {}
    for box in diagram.boxes:
        length[box] = 1 + max((length[edge.source] for edge in box.inputs), default=0)
    box = diagram.boxes[-1]
    spine = {box}
    while sources := [edge.source for edge in box.inputs if edge not in beside]:
        longest = max(length[source] for source in sources)
        ties = [source for source in sources if length[source] == longest]
        box = ties[len(ties) // 2]
        spine.add(box)
    return spine
