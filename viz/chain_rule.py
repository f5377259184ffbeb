"""Draw the graph behind a tensor, with the chain rule written on it."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import graphviz

from tinygrad_ann import Tensor
from tinygrad_ann.analysis.diagrams.boxes import Box, Edge, describe
from tinygrad_ann.analysis.diagrams.folding import shrink
from tinygrad_ann.analysis.diagrams.paths import paths_to_wrt
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall, lineage
from viz import theme
from viz.arrangement import Arrangement
from viz.captions import caption
from viz.cards import Cards, edge_lines, heading, wire
from viz.markup import digraph, label, line, strings, table, text, width_of
from viz.picture import Picture

_MOST_PATHS = 5
_LARGE = 100  # boxes
_STRAIGHT = 100  # the weight of an edge that must not bend
_ACROSS = {"rankdir": "LR", "ranksep": 0.16, "nodesep": 0.2, "newrank": "true"}
_DOWN = {"ranksep": 0.2, "nodesep": 0.14, "newrank": "true"}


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
    `max_boxes` (60, or 500 if not `fold`) is shortened, and says so.
    """
    return Drawing(tensor, wrt, fold, depth, max_boxes).picture


class Drawing:
    """Writes the DOT of a graph. `keys` holds the id of each box and edge of its `diagram`."""

    def __init__(
        self,
        tensor: Tensor,
        wrt: Tensor | None,
        fold: bool,
        depth: int | None,
        max_boxes: int | None,
    ) -> None:
        whole = describe(tensor, wrt, fold)
        limit = (60 if fold else 500) if max_boxes is None else max_boxes
        self.diagram = diagram = shrink(whole, depth, limit, tidy=fold)
        self._plan = plan = Arrangement(diagram)
        self._highlighted = None if wrt is None else diagram.leading_to_wrt()
        self.keys: dict[Box | Edge, str] = {box: f"n{i}" for i, box in enumerate(plan.home)}
        self.keys |= {edge: f"e{i}" for i, edge in enumerate(diagram.edges)}

        live = [edge for edge in diagram.edges if edge.live]
        self._lines = {edge: edge_lines(edge, self._is_faded(edge)) for edge in live}
        self._widths = self._wire_widths() if plan.across else {}

        self._clusters: defaultdict[ModuleCall | None, Any] = defaultdict(graphviz.Digraph)
        self._links = graphviz.Digraph()
        self._add_boxes()
        for box in diagram.boxes:
            # Within a frame, Graphviz stacks inputs from the bottom up.
            for edge in box.inputs[:: -1 if plan.across and box.call else 1]:
                if edge not in plan.beside[box]:
                    (self._add_edge_across if plan.across else self._add_edge_down)(edge)
            self._add_side_inputs(box)

        paths = None if wrt is None else paths_to_wrt(whole, _MOST_PATHS)
        dot = digraph("chain_rule", **(_ACROSS if plan.across else _DOWN))
        dot.body += self._nested_clusters().body + self._links.body
        dot.attr(label=caption(diagram, paths, plan))
        # A very large PNG takes longer to compress than to lay out.
        dpi = theme.DPI if len(plan.home) <= _LARGE else theme.DPI // 2
        self.picture = Picture(dot.source, dpi=dpi)

    def _add_boxes(self) -> None:
        cards = Cards(self.diagram, tall=self._plan.across)
        homes = list(self._plan.home.items())
        if self._plan.across:  # within a frame, Graphviz stacks boxes from the bottom up
            homes = [each for each in homes if not each[1]] + [e for e in homes[::-1] if e[1]]
        for box, call in homes:
            key, original = self.keys[box], self._plan.echoes.get(box)
            attributes = cards.echo(original) if original else cards.card(box, key)
            names = {
                "id": key,
                "class": f"echo {self.keys[original]}" if original else f"box {key}",
            }
            if self._plan.keeps_order(box):
                attributes["ordering"] = "in"
            self._clusters[call].node(key, **strings(**attributes, **names))

    def _add_edge_across(self, edge: Edge) -> None:
        plan, tail = self._plan, self._plan.tail[edge]
        source, target = self.keys[tail], self.keys[edge.target]
        if not edge.live:
            self._links.edge(source, target, **self._style(edge, minlen=2))
            return
        # The heavier a stretch, the straighter it stays.
        outward = _STRAIGHT if edge in plan.spine else 10 if len(plan.uses[tail]) == 1 else 1
        inward = _STRAIGHT if edge in plan.spine else 10 if len(edge.target.inputs) == 1 else 2
        key = self._add_wire(edge)
        stretches = [(f"{key}:wire:e", target, inward)]
        if edge.target.call is None or edge.target.call in lineage(plan.home[tail]):
            stretches.append((source, f"{key}:wire:w", outward))
        else:  # a dot on the edge keeps a way open between the parameters of the module it enters
            gate = f"{key}_gate"
            look = self._style(edge, shape="point", width=0.01, penwidth=1)
            self._clusters[edge.target.call].node(gate, "", **look)
            stretches += [(gate, f"{key}:wire:w", _STRAIGHT), (source, gate, outward)]
        for start, end, weight in reversed(stretches):
            style = self._style(edge, weight=weight, dir="back" if start == source else "none")
            clips = strings(tailclip=start == source, headclip=end == target)
            self._links.edge(start, end, **style, **clips)

    def _add_edge_down(self, edge: Edge) -> None:
        style = self._style(edge, weight=_STRAIGHT if edge in self._plan.spine else 1)
        if edge.live:
            lines = [
                line(text("  ") + words + text("   "), align="left") for words in self._lines[edge]
            ]
            style |= {"dir": "back", "label": label(table(lines, cellpadding=2))}
        if edge in self._plan.skips:  # the titles of frames are on the left
            style |= {"tailport": "se", "headport": "ne"}
        self._links.edge(self.keys[self._plan.tail[edge]], self.keys[edge.target], **style)

    def _add_side_inputs(self, box: Box) -> None:
        """Put parameters level with the step that uses them: the first left, the second right."""
        level = graphviz.Digraph(graph_attr={"rank": "same"})
        for edge, is_left in zip(self._plan.beside[box], (True, False)):
            source, target = self.keys[self._plan.tail[edge]], self.keys[box]
            if edge.live:
                key = self._add_wire(edge)
                arrow = self._style(edge, dir="back" if is_left else "forward")
                stretches = [(source, key, arrow), (key, target, self._style(edge, dir="none"))]
            else:
                stretches = [(source, target, self._style(edge, minlen=3))]
            for outer, inner, style in stretches:
                level.edge(*((outer, inner) if is_left else (inner, outer)), **style)
        if level.body:
            self._clusters[box.call].subgraph(level)

    def _add_wire(self, edge: Edge) -> str:
        """Graphviz sets a label only roughly beside its edge, so this one is a node on the way."""
        key, style = self.keys[edge], self._style(edge)
        words = wire(self._lines[edge], style["color"], self._widths.get(edge, 78))
        self._clusters[edge.target.call].node(
            key, words, shape="plain", style="", id=key, **{"class": style["class"]}
        )
        return key

    def _wire_widths(self) -> dict[Edge, int]:
        """One width for each column, as edges stop short of a wire narrower than its column."""
        column = self.diagram.distances()
        widest: defaultdict[int, float] = defaultdict(float)
        for edge, lines in self._lines.items():
            widest[column[edge.target]] = max(widest[column[edge.target]], *map(width_of, lines))
        return {edge: round(widest[column[edge.target]]) + 6 for edge in self._lines}

    def _is_faded(self, edge: Edge) -> bool:
        return self._highlighted is not None and edge.source not in self._highlighted

    def _style(self, edge: Edge, **more: object) -> dict[str, str]:
        if edge.live:
            colour = theme.GRADIENT_FAINT if self._is_faded(edge) else theme.GRADIENT_LINE
            look = strings(color=colour, penwidth=2)
        else:
            look = strings(color=theme.OUTLINE, style="dashed", dir="none")
        return {"class": f"flow {self.keys[edge]}"} | look | strings(**more)

    def _nested_clusters(self) -> Any:
        calls = list(dict.fromkeys(call for key in self._clusters for call in lineage(key)))
        unframed = self._whole_model(calls)
        for number, call in reversed(list(enumerate(calls))):  # each before the one around it
            cluster, around = self._clusters[call], self._clusters[call.parent]
            if call is unframed:
                around.body += cluster.body
                continue
            frames = len(lineage(call)) - (unframed is not None)
            cluster.name = f"cluster_{number}"
            cluster.attr(
                label=label(self._heading(call)),
                style="rounded,filled",
                fillcolor=theme.PANEL if frames % 2 else theme.PAPER,
                color=theme.PANEL_OUTLINE,
                labeljust="l",
                labelloc="t",
                margin="10",
            )
            around.subgraph(cluster)
        return self._clusters[None]

    def _heading(self, call: ModuleCall) -> str:
        if self._plan.across or call in self._plan.wide or len(call.title + call.details) < 10:
            return heading(call.title, call.details)
        # The frame is narrow, and an edge comes down its middle.
        title = call.title.removeprefix(f"{call.parent.path}." if call.parent else "")
        lines = [heading(title, ""), text(call.details, theme.MUTED)]
        return table(line(words, align="left") for words in lines if words)

    def _whole_model(self, calls: list[ModuleCall]) -> ModuleCall | None:
        """The module that holds all of the others, if any. A frame round it would say nothing."""
        outermost = [call for call in calls if call.parent is None]
        holders = [box.call for box in self.diagram.boxes if box.title and box.node]
        holders += [call.parent for call in calls]
        return outermost[0] if len(outermost) == 1 and outermost[0] in holders else None
