"""Draw the graph behind a tensor, with the chain rule written on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, get_args

from tinygrad_ann import Tensor
from tinygrad_ann.analysis.diagrams.boxes import Box, Edge, describe
from tinygrad_ann.analysis.diagrams.flows import Direction, Flow, flow_of
from tinygrad_ann.analysis.diagrams.folding import shrink
from tinygrad_ann.analysis.diagrams.paths import Paths, paths_to_wrt
from tinygrad_ann.analysis.formulas.numerals import precision
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall, lineage
from viz import theme as colours
from viz.graphs.arrangement import Arrangement
from viz.graphs.bands import Link, Sketch, banded, measured
from viz.graphs.captions import caption
from viz.graphs.cards import Cards, Line, Show, heading
from viz.graphs.pinning import PLAIN, Canvas
from viz.graphs.rows import LEGIBLE, best_scene
from viz.markup import digraph, label, line, strings, table, two_tone
from viz.picture import Picture
from viz.theme import Theme

_MOST_PATHS = 5
_LARGE = 100  # boxes
_MARGIN = 4  # points above and below the text of a box


def graph(
    tensor: Tensor,
    wrt: Tensor | None = None,
    *,
    show: Show = "all",
    mode: Direction = "reverse",
    digits: int = 4,
    theme: Theme = "light",
    fold: bool = True,
    depth: int | None = None,
    max_boxes: int | None = None,
) -> Picture:
    """Draw how `tensor` was computed, and how its gradient flows back.

    It shows the pass that ran, before `backward()` or after, and changes no `.grad`. `wrt`
    highlights the paths to one tensor and adds them up. With `mode="forward"`, tangents flow from
    `wrt` instead. `show` is "all", "values" for the forward pass alone, or "blank" for a worksheet:
    the three have the same layout. Numbers have `digits` significant digits.

    Unnamed steps fold into formulas, unless `fold` is False. `depth` is how many levels of modules
    stay open. A graph of more than `max_boxes` (60, or 500 if not `fold`) is shortened.
    """
    if show not in get_args(Show):
        raise ValueError(f"show must be 'all', 'values' or 'blank', not {show!r}.")
    colours.palette(theme)
    with precision(digits):
        return best_drawing(tensor, wrt, mode, fold, depth, max_boxes).picture(show, theme)


def best_drawing(
    tensor: Tensor,
    wrt: Tensor | None,
    mode: Direction,
    fold: bool,
    depth: int | None,
    max_boxes: int | None,
) -> Drawing:
    """Numbers run across the page and arrays down it, unless another way is far more legible."""
    whole = describe(tensor, [] if wrt is None else [wrt], fold)
    limit = (60 if fold else 500) if max_boxes is None else max_boxes
    diagram = shrink(whole, depth, limit, tidy=fold)
    flow, paths = flow_of(diagram, mode), None
    if whole.wrt is not None:
        paths = paths_to_wrt(whole, _MOST_PATHS, flow_of(whole, mode).total(whole.wrt))
    across = 3 * sum(box.is_scalar for box in diagram.boxes) > 2 * len(diagram.boxes)
    best = Drawing(flow, paths, across)
    needed = 1.1 * best.scene.merit
    others = [(True, True), (False, True)] if across else [(True, False)]
    for is_across, compact in others if len(diagram.boxes) <= _LARGE else ():
        if (
            needed < LEGIBLE
            and (other := Drawing(flow, paths, is_across, compact)).scene.merit > needed
        ):
            best, needed = other, 1.05 * other.scene.merit
    return best


class Drawing:
    """One layout of a flow. `keys` holds the id of each box and edge, and `lines` their text."""

    def __init__(
        self, flow: Flow, paths: Paths | None, across: bool, compact: bool = False
    ) -> None:
        self.flow, self._paths, diagram = flow, paths, flow.diagram
        self._plan = plan = Arrangement(diagram, across, compact)
        self.keys: dict[Box | Edge, str] = {box: f"n{i}" for i, box in enumerate(plan.home)}
        self.keys |= {edge: f"e{i}" for i, edge in enumerate(diagram.edges)}
        self.lines: dict[str, list[Line]] = {}
        self._alignments: dict[str, dict[str, str]] = {}
        self._styles: dict[str, dict[str, object]] = {}

        cards = Cards(flow, tall=across and not compact)
        for box in plan.home:
            key, original = self.keys[box], plan.echoes.get(box)
            self.lines[key] = cards.statement(original) if original else cards.card(box)
            kind = f"echo {self.keys[original]}" if original else f"box {key}"
            self._styles[key] = cards.style(original or box) | {"class": kind}
        self._strong = diagram.leading_to_wrt() if diagram.wanted else set(diagram.boxes)
        links = {edge: self._link(edge, cards, compact) for edge in diagram.edges}
        frames = self._frames()

        nodes = {"caption": self._caption(caption(flow, paths, plan, "all"))}
        for key in self.lines:
            nodes[key] = self._node(key, lambda _, each: each.content)
            nodes[f"{key}_blank"] = self._node(key, lambda _, each: each.shown("blank"))
        sizes = measured(nodes, digraph("sizes"))
        for key in self.lines:
            (width, height), (blank_width, blank_height) = sizes[key], sizes[f"{key}_blank"]
            sizes[key] = max(width, blank_width), max(height, blank_height)

        beside = {self.keys[box]: [links.pop(e) for e in each] for box, each in plan.beside.items()}
        for key in (key for link in links.values() for key in link.labels if not across):
            self._alignments[key] = strings(align="left", width=int(sizes[key][0]))
        ordered = {self.keys[box] for box in diagram.boxes if plan.keeps_order(box)}
        self._sketch = Sketch(across, sizes, frames, list(links.values()), beside, ordered)
        self.scene = best_scene(banded(self._sketch), sizes["caption"])
        self.width = self.scene.size.real if across else self.scene.size.imag

    def _link(self, edge: Edge, cards: Cards, compact: bool) -> Link:
        key, labels = self.keys[edge], []
        lines = cards.edge(edge, edge.source not in self._strong, compact) if edge.live else []
        for name, part in ((f"{key}_above", lines[:1]), (f"{key}_below", lines[1:])):
            if part:
                labels.append(name)
                self.lines[name], self._styles[name] = part, PLAIN | {"class": f"flow {key}"}
        tail, head = self.keys[self._plan.tail[edge]], self.keys[edge.target]
        return Link(key, tail, head, labels, edge in self._plan.spine)

    def _frames(self) -> dict[str, tuple[str, ...]]:
        """The frames around each box, inputs first. It also writes their titles."""
        plan, boxes = self._plan, self.flow.diagram.boxes
        calls = list(dict.fromkeys(call for home in plan.home.values() for call in lineage(home)))
        outermost = [call for call in calls if call.parent is None]
        holders = [box.call for box in boxes if box.title and box.node]
        if len(outermost) == 1 and outermost[0] in [*holders, *(call.parent for call in calls)]:
            calls.remove(outermost[0])  # a frame round the whole model would say nothing
        keys: dict[ModuleCall, str] = {call: f"f{i}" for i, call in enumerate(calls)}
        for call, key in keys.items():
            self.lines[key] = [Line(heading(call.title, call.details), 16)]
            self._styles[key] = PLAIN | {"class": "title"}
        return {
            self.keys[box]: tuple(keys[call] for call in lineage(plan.home[box]) if call in keys)
            for box in [*plan.echoes, *boxes]
        }

    def _node(self, key: str, content: Callable[[str, Line], str], tinted: bool = True) -> Any:
        lines, style, rows = self.lines[key], dict(self._styles[key]), []
        for i, each in enumerate(lines):
            written = content(key, each)
            found_by = {"id": f"{key}-{each.role}-{i}", "title": "line"} if each.role else {}
            look = (found_by if written else {}) | self._alignments.get(key, {})
            rows.append(line(written, height=each.height, **look))
        upper = sum(each.height for each in lines if each.role in ("", "given", "value")) + _MARGIN
        whole = sum(each.height for each in lines) + 2 * _MARGIN
        if "fillcolor" in style and upper + _MARGIN < whole and tinted:
            style["fillcolor"] = two_tone(
                str(style["fillcolor"]), colours.GRADIENT_FILL, upper / whole
            )
        return strings(**style, label=label(table(rows or [line()])), id=key)

    def _caption(self, content: str) -> dict[str, str]:
        return strings(**PLAIN, label=label(content), labelloc="t", **{"class": "caption"})

    def picture(self, show: Show, theme: Theme) -> Picture:
        """The whole graph, or its values, or a worksheet."""
        ahead = {"dir": "forward", "color": colours.VALUE, "penwidth": 1.4}
        edges = self.flow.diagram.edges if show == "values" else []
        changes = {self.keys[edge]: ahead for edge in edges if edge.live}
        words = caption(self.flow, self._paths, self._plan, show)
        source = self.source(lambda _, each: each.shown(show), changes, words, show != "values")
        # A very large PNG takes longer to compress than to lay out.
        dpi = colours.DPI if len(self._plan.home) <= _LARGE else colours.DPI // 2
        return Picture(colours.recoloured(source, theme), "nop2", dpi)

    def source(
        self,
        content: Callable[[str, Line], str],
        changes: Mapping[str, Mapping[str, object]],
        words: str,
        tinted: bool = True,
        room: tuple[float, float] | None = None,
    ) -> str:
        """DOT with the `content` of each line, `changes` of style, and `words` in `room` below."""
        canvas = Canvas(self.scene, self._sketch)
        for key in self.lines:
            canvas.node(key, self._node(key, content, tinted) | strings(**changes.get(key, {})))
        for edge in self.flow.diagram.edges:
            key, look = self.keys[edge], strings(color=colours.OUTLINE, style="dashed", dir="none")
            if edge.live:
                is_strong = edge.source in self._strong
                colour = colours.GRADIENT_LINE if is_strong else colours.GRADIENT_FAINT
                direction = "back" if self.flow.mark == "∇" else "forward"
                look = strings(color=colour, penwidth=2, dir=direction)
            look |= {"class": f"flow {key}"} | strings(**changes.get(key, {}))
            canvas.edge(key, self.keys[self._plan.tail[edge]], self.keys[edge.target], look)
        return canvas.finished(self._caption(words), room or self._sketch.sizes["caption"])
