"""Draw any model layer by layer, with sizes, activations and parameter counts."""

from __future__ import annotations

from collections.abc import Sequence

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import counted
from tinygrad_ann.analysis.networks.outline import Block, data_flow, outline
from viz import theme
from viz.graphs.bands import Link, Sketch, banded, measured
from viz.graphs.cards import heading
from viz.graphs.pinning import PLAIN, Canvas
from viz.graphs.rows import best_scene
from viz.markup import cell, digraph, label, line, row, strings, table, text, text_width
from viz.picture import Picture

MOST_BOXES = 40
BAR = 70  # points, for the layer with the most parameters
SIZE = theme.NORMAL


def layers(
    model: nn.Module, input_shape: int | Sequence[int], *, depth: int | None = None
) -> Picture:
    """Draw `model`'s layers and the arrows that the data takes, for one sample of `input_shape`.

    Modules nested more than `depth` deep are drawn as one box. By default it is as deep as fits.
    The model is left as it was.
    """
    if depth is not None and depth < 1:
        raise ValueError(f"depth must be at least 1, not {depth}.")
    whole, trainable = outline(model, input_shape)
    notes = ["Shapes are those of one sample."]
    if depth is None:
        depth = 1
        while len(whole.leaves(depth + 1)) <= MOST_BOXES and depth < MOST_BOXES:
            depth += 1
        if any(block.parts for block in whole.leaves(depth)):
            notes.append("Inner layers are folded: pass depth= to open them.")
    boxes = whole.leaves(depth)
    if len(boxes) > MOST_BOXES and depth == 1:
        boxes = whole.parts = [
            *boxes[: MOST_BOXES - 10],
            _rest(boxes[MOST_BOXES - 10 : -9]),
            *boxes[-9:],
        ]

    start, end = Block("input"), Block("output")
    arrows = data_flow(whole, boxes, start, end)
    if any(arrow.shape is None for arrow in arrows):
        notes.append("A dashed arrow gives only the order: the data leaves the graph there.")
    frozen = f", {trainable:,} trainable" if trainable != whole.parameters else ""
    total = text(counted(whole.parameters, "parameter") + frozen, size=SIZE, bold=True)
    lines = [total, *(text(note, theme.MUTED) for note in notes)]
    caption = strings(**PLAIN, label=label(table(map(line, lines), cellpadding=2)))

    junctions = list(dict.fromkeys(x.head for x in arrows if x.head not in [*boxes, end]))
    keys = {start: "input", end: "output"} | {box: f"layer{i}" for i, box in enumerate(boxes)}
    keys |= {junction: f"junction{i}" for i, junction in enumerate(junctions)}
    nodes = {keys[box]: attributes for box, attributes in zip(boxes, _boxes(boxes))}
    for block in (start, end, *junctions):
        look = strings(style="rounded,filled" + ",dashed" * bool(block.name), fillcolor=theme.PANEL)
        nodes[keys[block]] = look | {
            "label": label(text(block.name or block.activation, size=SIZE))
        }
    around = {x: _around(x, whole, boxes) for x in sorted(keys, key=lambda x: x.began)}
    for i, frame in enumerate(dict.fromkeys(frame for each in around.values() for frame in each)):
        keys[frame], title = f"title{i}", heading(frame.name, frame.description.partition("(")[0])
        nodes[keys[frame]] = strings(**PLAIN, label=label(title))
    frames = {keys[x]: tuple(keys[frame] for frame in each) for x, each in around.items()}
    links = []
    for i, (tail, head, shape) in enumerate(arrows):
        size = text(" × ".join(map(str, shape or ())) or "1", theme.VALUE, SIZE)
        labels = [f"shape{i}"] * (shape is not None)
        nodes |= {key: strings(**PLAIN, label=label(size)) for key in labels}
        is_next = list(frames).index(keys[head]) - list(frames).index(keys[tail]) == 1
        links.append(Link(f"e{i}", keys[tail], keys[head], labels, is_next))

    sizes = measured(nodes | {"caption": caption}, digraph("sizes"))
    sketch = Sketch(False, sizes, frames, links, {}, set())
    canvas = Canvas(best_scene(banded(sketch), sizes["caption"]), sketch)
    for key, attributes in nodes.items():
        canvas.node(key, attributes)
    for link in links:
        look = strings(color=theme.INK, dir="forward", style="solid" if link.labels else "dashed")
        canvas.edge(link.key, link.tail, link.head, look)
    return Picture(canvas.finished(caption, sizes["caption"]), "nop2")


def _rest(hidden: list[Block]) -> Block:
    rest = Block("⋮", f"{len(hidden):,} more layers", "", sum(x.parameters for x in hidden))
    rest.began, rest.ended = hidden[0].began, hidden[-1].ended
    rest.taken = [x for block in hidden for x in block.taken if x.born < rest.began]
    rest.given = [x for block in hidden for x in block.given]
    return rest


def _around(block: Block, whole: Block, boxes: list[Block]) -> list[Block]:
    """The open modules that were running when `block` was, outermost first."""
    for part in whole.parts:
        if part.began < block.began < part.ended and part not in boxes:
            return [part, *_around(block, part, boxes)]
    return []


def _boxes(blocks: list[Block]) -> list[dict[str, str]]:
    """Boxes of one width, so that their parts line up as in a table."""
    titles = [" · ".join(filter(None, [each.description, each.activation])) for each in blocks]
    counts = [f"{x.parameters:,}{' frozen' * x.frozen}" if x.parameters else "" for x in blocks]
    widths = [
        text_width([x.name for x in blocks]) * 0.9,
        text_width(titles),
        text_width(counts, True),
    ]
    first, second, third = (round(width) + 8 for width in widths)
    largest, boxes = max(block.parameters for block in blocks) or 1, []
    for block, title, count in zip(blocks, titles, counts):
        size = {
            "width": max(1, round(BAR * block.parameters / largest)),
            "height": 9,
            "fixedsize": "true",
        }
        bar = table([row(cell("", bgcolor=theme.VALUE, **size))], align="left", **size)
        cells = row(
            cell(text(block.name, theme.MUTED), align="left", width=first),
            cell(text(title, size=SIZE), align="left", width=second),
            cell(text(count, theme.VALUE, SIZE, bold=True), align="right", width=third),
            cell(width=8),
            cell(bar if count else "", width=BAR),
        )
        learns = block.parameters and not block.frozen
        fill, outline = (theme.VALUE_FILL, theme.VALUE) if learns else (theme.PAPER, theme.OUTLINE)
        boxes.append(strings(label=label(table([cells])), fillcolor=fill, color=outline))
    return boxes
