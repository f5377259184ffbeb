"""Draw any model layer by layer, with sizes, activations and parameter counts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import counted
from tinygrad_ann.analysis.networks.outline import Block, outline
from viz import theme
from viz.markup import cell, digraph, label, line, row, strings, table, text, text_width
from viz.picture import Picture

MOST_BOXES = 40
BAR = 70  # points, for the layer with the most parameters
SIZE = theme.NORMAL


def layers(
    model: nn.Module, input_shape: int | Sequence[int], *, depth: int | None = None
) -> Picture:
    """Draw `model`'s layers in the order in which they run, for one sample of `input_shape`.

    Modules nested more than `depth` deep are drawn as one box. By default it is as deep as fits.
    The model is left as it was.
    """
    if depth is not None and depth < 1:
        raise ValueError(f"depth must be at least 1, not {depth}.")
    whole, trainable = outline(model, input_shape)
    notes = []
    if depth is None:
        depth = 1
        while len(whole.leaves(depth + 1)) <= MOST_BOXES and depth < MOST_BOXES:
            depth += 1
        if any(block.parts for block in whole.leaves(depth)):
            notes.append("Inner layers are folded: pass depth= to open them.")
    boxes = whole.leaves(depth)
    hidden = boxes[MOST_BOXES - 10 : -9] if len(boxes) > MOST_BOXES and depth == 1 else []
    if hidden:
        total = sum(block.parameters for block in hidden)
        shapes = hidden[0].input_shape, hidden[-1].output_shape
        rest = Block("⋮", f"{len(hidden):,} more layers", "", *shapes, total)
        boxes = whole.parts = [*boxes[: MOST_BOXES - 10], rest, *boxes[-9:]]

    drawing = _Drawing(boxes)
    drawing.add(drawing.dot, whole, depth, is_outermost=True)
    if not drawing.connect(whole):
        notes.append("A dashed arrow gives only the order: viz.graph shows what happens between.")
    frozen = f", {trainable:,} trainable" if trainable != whole.parameters else ""
    heading = text(counted(whole.parameters, "parameter") + frozen, size=SIZE, bold=True)
    lines = [text(note, theme.MUTED) for note in ["Shapes are those of one sample.", *notes]]
    drawing.dot.attr(label=label(table(map(line, ["", heading, *lines]), cellpadding=2)))
    return Picture(drawing.dot.source)


def _title(block: Block) -> str:
    return " · ".join(filter(None, [block.description, block.activation]))


def _count(block: Block) -> str:
    return f"{block.parameters:,}{' frozen' * block.frozen}" if block.parameters else ""


class _Drawing:
    """A column of boxes of one width, so that their parts line up as in a table."""

    def __init__(self, boxes: list[Block]) -> None:
        self.dot = digraph("layers", ranksep=0.12, nodesep=0.1)
        self.boxes = boxes
        self.largest = max(block.parameters for block in boxes) or 1
        self.widths = [
            text_width([block.name for block in boxes]) * 0.9 + 8,
            text_width([_title(block) for block in boxes]) + 8,
            text_width([_count(block) for block in boxes], bold=True) + 8,
        ]
        # For each box, the blocks that enclose it, outermost first.
        self.enclosing: list[list[Block]] = []
        self.open: list[Block] = []

    def add(self, graph: Any, block: Block, depth: int, is_outermost: bool = False) -> None:
        """Draw `block` as a box, or as a frame around its parts."""
        key = len(self.enclosing)
        if not block.parts or depth == 0:
            self.enclosing.append([*self.open])
            self._box(graph, f"layer{key}", block)
            return
        self.open.append(block)
        name = "model" if is_outermost else f"cluster{key}_{depth}"
        with graph.subgraph(name=name) as frame:
            if not is_outermost:
                heading = text(block.name, bold=True) + text(
                    f"  {block.description.partition('(')[0]}", theme.MUTED
                )
                frame.attr(
                    label=label(heading), labeljust="l", labelloc="t", style="rounded,filled"
                )
                frame.attr(fillcolor=theme.PANEL, color=theme.PANEL_OUTLINE)
            for part in block.parts:
                self.add(frame, part, depth - 1)
        self.open.pop()

    def _box(self, graph: Any, key: str, block: Block) -> None:
        bar = ""
        if block.parameters:
            length = max(1, round(BAR * block.parameters / self.largest))
            filled = cell(bgcolor=theme.VALUE, width=length, height=9, fixedsize="true")
            bar = table([row(filled)], align="left", width=length, height=9, fixedsize="true")
        name, title, count = (round(width) for width in self.widths)
        cells = row(
            cell(text(block.name, theme.MUTED), align="left", width=name),
            cell(text(_title(block), size=SIZE), align="left", width=title),
            cell(text(_count(block), theme.VALUE, SIZE, bold=True), align="right", width=count),
            cell(width=8),
            cell(bar, width=BAR),
        )
        learns = block.parameters and not block.frozen
        look = strings(
            fillcolor=theme.VALUE_FILL if learns else theme.PAPER,
            color=theme.VALUE if learns else theme.OUTLINE,
            group="column",
        )
        graph.node(key, label(table([cells])), **look)

    def connect(self, whole: Block) -> bool:
        """Join the input, the boxes and the output. Say whether every arrow is a direct flow."""
        for end in ("input", "output"):
            look = strings(style="rounded,filled,dashed", fillcolor=theme.PANEL, group="column")
            self.dot.node(end, label(text(end, size=SIZE)), **look)
        keys = ["input", *(f"layer{i}" for i in range(len(self.boxes))), "output"]
        shapes = [whole.input_shape, *(block.output_shape for block in self.boxes)]
        all_direct = True
        for (tail, head), shape, (left, entered) in zip(
            pairwise(keys), shapes, pairwise([[], *self.enclosing, []])
        ):
            shared = sum(a is b for a, b in zip(left, entered))
            crossed = left[max(shared - 1, 0) :] + entered[shared:]
            direct = all(block.is_chain for block in crossed)
            all_direct = all_direct and direct
            size = text("  " + (" × ".join(map(str, shape or ())) or "1"), theme.VALUE, SIZE)
            look = strings(color=theme.INK, style="solid" if direct else "dashed")
            self.dot.edge(tail, head, label(size) if shape is not None else "", **look)
        return all_direct
