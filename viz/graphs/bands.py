"""Sort boxes, labels and edges into bands, and let Graphviz place them side by side.

A picture runs *along* from the inputs to the result, band after band. Every edge has a slot of its
own in each band that it passes, and bends only between bands. So it can never cross a box.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import graphviz

from viz.markup import cell, label, row, strings, table
from viz.programs import run_graphviz

Frames: TypeAlias = tuple[str, ...]  # those around something, outermost first
Band: TypeAlias = tuple[int, int]  # the step, and the place within it

LABELS, BOXES = 0, 1000  # titles of frames lie between, one band for each depth
STRAIGHT = 1000  # the weight of an edge that must not bend, even to make a frame narrower
PADDING, TITLE = 10, 18  # points: inside a frame, and for a title above its contents
CLEARANCE = 3  # between an edge and its label


class Link(NamedTuple):
    """An edge, with the labels that stand above and below it."""

    key: str
    tail: str
    head: str
    labels: list[str]
    is_spine: bool = False


@dataclass
class Sketch:
    """What there is to place. `frames` has each box, inputs first, and `sizes` every key."""

    across: bool
    sizes: dict[str, tuple[float, float]]
    frames: dict[str, Frames]
    links: list[Link]
    beside: dict[str, list[Link]]  # inputs that stand level with a box: to its left, to its right
    ordered: set[str]  # the boxes whose inputs must stay in their order

    def extent(self, key: str) -> tuple[float, float]:
        """The size of something along the picture, and sideways."""
        width, height = self.sizes[key]
        return (width, height) if self.across else (height, width)

    def wire(self, link: Link) -> float:
        """The length of the edge of an input that stands beside its box."""
        return max((self.sizes[key][0] + 26 for key in link.labels), default=40)


@dataclass(eq=False)
class Slot:
    """Room in one band: `length` along it, and so much `before` and `after` its line, `at`."""

    key: str
    band: Band
    frames: Frames
    length: float = 0
    before: float = 0
    after: float = 0
    at: float = 0


@dataclass
class Bands:
    """The `slots` of each band, and for each link those that it passes, from tail to head."""

    sketch: Sketch
    slots: dict[Band, list[Slot]] = field(default_factory=lambda: defaultdict(list))
    ways: dict[str, list[Slot]] = field(default_factory=dict)
    spans: dict[str, tuple[Band, Band]] = field(default_factory=dict)  # of each frame

    def add(self, slot: Slot) -> Slot:
        """Put `slot` in its band."""
        self.slots[slot.band].append(slot)
        return slot


def measured(nodes: dict[str, dict[str, str]], blank: Any) -> dict[str, tuple[float, float]]:
    """The width and height that Graphviz gives each of these nodes, in the graph `blank`."""
    looks = {key: _look(attributes) for key, attributes in nodes.items()}
    examples = {look: key for key, look in looks.items()}  # many are alike, and one will do
    blank.attr(splines="none")  # or it looks for overlaps, in case there are edges to route
    for look, key in examples.items():
        blank.node(key, **dict(look), pos="0,0")
    found = _read(blank.source, "nop2")
    return {key: found[examples[look]][1:] for key, look in looks.items()}


def _look(attributes: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """A node's attributes, without the names and the colours, which take no room."""
    kept = attributes | {"label": re.sub(r' (id|title|color)="[^"]*"', "", attributes["label"])}
    return tuple(pair for pair in kept.items() if pair[0] not in ("id", "class", "fillcolor"))


def _read(source: str, engine: str) -> dict[str, tuple[float, float, float]]:
    [plain] = run_graphviz([source], engine, "plain")
    nodes = (line.split(maxsplit=6) for line in plain.decode().split("\n") if line[:5] == "node ")
    return {key: (72 * float(x), 72 * float(w), 72 * float(h)) for _, key, x, _, w, h, _ in nodes}


def banded(sketch: Sketch) -> Bands:
    """Give everything in `sketch` its band, and its place in that band."""
    bands = Bands(sketch)
    boxes = {key: bands.add(_box(sketch, key, step)) for key, step in _steps(sketch).items()}
    titles = {}
    for box in sorted(boxes.values(), key=lambda box: box.band):
        for depth, frame in enumerate(box.frames, 1):
            if frame not in bands.spans and not sketch.across:
                band, (length, width) = (box.band[0], depth), sketch.extent(frame)
                titles[bands.add(Slot(frame, band, box.frames[:depth], length, 0, width))] = box
                bands.spans[frame] = band, band
            bands.spans[frame] = bands.spans.get(frame, [box.band])[0], box.band

    order = sorted({*bands.slots, *((boxes[link.head].band[0], LABELS) for link in sketch.links)})
    index = {band: i for i, band in enumerate(order)}
    for link in sketch.links:
        tail, head = boxes[link.tail], boxes[link.head]
        between = order[index[tail.band] + 1 : index[head.band]]
        passes = [bands.add(_passage(bands, link, band, tail, head)) for band in between]
        bands.ways[link.key] = [tail, *passes, head]
    bands.slots = {band: bands.slots[band] for band in order}
    _place(
        bands, [(title, box, index[box.band] - index[title.band]) for title, box in titles.items()]
    )
    return bands


def _steps(sketch: Sketch) -> dict[str, int]:
    """Each box comes as late as its uses allow, but ahead of any frame that it feeds."""
    heads, tails, frames = defaultdict(list), defaultdict(list), sketch.frames
    for link in sketch.links:
        heads[link.tail].append(link.head)
        tails[link.head].append(link.tail)
    steps: dict[str, int] = {}
    starts: dict[str, int] = {}  # of each frame, as far as is known

    def settle(key: str) -> None:
        entered = [frame for x in heads[key] for frame in frames[x] if frame not in frames[key]]
        later = [*(steps[head] for head in heads[key]), *(starts[frame] for frame in entered)]
        steps[key] = min(later, default=1) - 1
        starts.update({x: min(starts.get(x, 0), steps[key]) for x in frames[key]})

    for key in (key for key in reversed(frames) if tails[key]):
        settle(key)
        for tail in tails[key]:  # a frame's own inputs come with it
            if frames[tail] and not tails[tail] and all(head in steps for head in heads[tail]):
                settle(tail)
    aside = {link.tail for links in sketch.beside.values() for link in links}
    for key in (key for key in frames if key not in steps and key not in aside):
        settle(key)
    return {key: steps[key] for key in frames if key not in aside}


def _box(sketch: Sketch, key: str, step: int) -> Slot:
    length, breadth = sketch.extent(key)
    reach = [breadth / 2, breadth / 2]
    for side, link in enumerate(sketch.beside.get(key, ())):
        reach[side] += (
            sketch.wire(link) + sketch.sizes[link.tail][0] + PADDING * (not sketch.frames[key])
        )
        heights = [2 * (sketch.sizes[each][1] + CLEARANCE) for each in link.labels]
        length = max(length, sketch.sizes[link.tail][1], *heights)
    return Slot(key, (step, BOXES), sketch.frames[key], length, *reach)


def _passage(bands: Bands, link: Link, band: Band, tail: Slot, head: Slot) -> Slot:
    """The slot of `link` in `band`. It enters and leaves frames only at their ends."""
    entered = tuple(frame for frame in head.frames if bands.spans[frame][0] <= band)
    not_left = tuple(frame for frame in tail.frames if band <= bands.spans[frame][1])
    slot = Slot("", band, max(entered, not_left, key=len))
    if link.labels and band == (head.band[0], LABELS):
        widths, heights = zip(*(bands.sketch.sizes[key] for key in link.labels))
        slot.key = link.key
        if bands.sketch.across:
            slot.length, slot.before, slot.after = max(widths), heights[0], sum(heights[1:])
        else:
            slot.length, slot.after = sum(heights), max(widths) + 2 * CLEARANCE
    return slot


def _place(bands: Bands, titles: list[tuple[Slot, Slot, int]]) -> None:
    """Graphviz orders each band for few crossings, keeps frames apart, and straightens edges."""
    sketch = bands.sketch
    slots = [slot for band in bands.slots.values() for slot in band]
    names = {slot: f"s{i}" for i, slot in enumerate(slots)}
    settings = strings(newrank="true", splines="none", nodesep=0.14, mclimit=4, nslimit=50)
    dot = graphviz.Digraph(graph_attr=settings, node_attr={"shape": "plain"})
    groups: dict[Frames, Any] = {(): dot}
    margin = strings(margin=PADDING + TITLE * sketch.across)
    for slot, name in names.items():
        for depth in range(1, len(slot.frames) + 1):
            if slot.frames[:depth] not in groups:
                cluster = graphviz.Digraph(f"cluster{len(groups)}", graph_attr=margin)
                groups[slot.frames[:depth]] = cluster
        shape = _spacer(_even(slot.before), _even(slot.after))
        is_ordered = slot.key in sketch.ordered or any(slot is box for _, box, _ in titles)
        groups[slot.frames].node(name, shape, ordering="in" if is_ordered else "")
    for frames in sorted(groups, key=len, reverse=True)[:-1]:
        groups[frames[:-1]].subgraph(groups[frames])

    for title, box, distance in titles:
        dot.edge(names[title], names[box], minlen=str(distance))
    fan_in, fan_out = defaultdict[str, int](int), defaultdict[str, int](int)
    for link in sketch.links:
        fan_in[link.head] += 1
        fan_out[link.tail] += 1
    for link in sketch.links:
        way = bands.ways[link.key]
        for a, b in pairwise(way):  # an edge bends where it parts from others, or joins them
            weight = 10 if a is way[0] and fan_out[link.tail] > 1 else 200
            weight = min(weight, 20) if b is way[-1] and fan_in[link.head] > 1 else weight
            dot.edge(
                f"{names[a]}:p", f"{names[b]}:p", weight=str(STRAIGHT if link.is_spine else weight)
            )
    found = _read(dot.source, "dot")
    for slot, name in names.items():
        slot.at = found[name][0] + (_even(slot.before) - _even(slot.after)) / 2


@lru_cache
def _spacer(before: int, after: int) -> str:
    """An empty label with so much room on either side of its port, p."""
    port = cell(width=2, height=2, port="p")
    return label(table([row(cell(width=before), port, cell(width=after))]))


def _even(points: float) -> int:
    """Graphviz works in whole points, so half of a width has to be one, or edges would jog."""
    return 2 * round(points / 2) + 2
