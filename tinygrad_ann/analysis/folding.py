"""Shrink a diagram until it can be read: close modules, then leave out the middle."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tinygrad_ann.analysis.diagram import Box, Diagram, Route, connect
from tinygrad_ann.analysis.numerals import counted
from tinygrad_ann.analysis.scopes import Call, common_call, lineage

_FIRST_STEPS, _LAST_STEPS = 2, 3  # what stays on show of a graph that is too long
_MOST_INPUTS = 12
_MOST_PARALLEL = 3
_SMALL_MODULE = 6  # operations


class _Part(NamedTuple):
    boxes: list[Box]
    title: str
    details: str
    call: Call | None


def shrink(diagram: Diagram, depth: int | None, max_boxes: int) -> Diagram:
    """`diagram` with only `depth` levels of modules open, and with `max_boxes` boxes at most."""
    if depth is not None and depth < 0:
        raise ValueError(f"depth counts the levels of modules to open, so it cannot be {depth}.")
    chosen = _merged(diagram, [] if depth is None else _modules(diagram, depth))
    if _fits(chosen, max_boxes):
        return chosen

    steps = [box for box in diagram.boxes if not box.is_source]
    levels = max(len(lineage(box.call)) for box in steps)
    # Closing the only outermost module would leave nothing to see.
    outermost = {calls[0] for box in steps if (calls := lineage(box.call))}
    shallowest = 1 if len(outermost) == 1 else 0
    for level in reversed(range(shallowest, levels) if depth is None else range(0)):
        for larger_than in (_SMALL_MODULE, 0):
            if parts := _modules(diagram, level, larger_than):
                chosen = _merged(diagram, parts)
                note = f"Large graph: folded {counted(len(parts), 'module')} into one box each."
                chosen.notes = [f"{note} Raise max_boxes to see more."]
                if _fits(chosen, max_boxes):
                    return chosen
    return _without_middle(chosen)


def _fits(diagram: Diagram, max_boxes: int) -> bool:
    """Whether there are few boxes, no long chain, and not many long edges, which tangle."""
    distance: dict[Box, int] = {}
    for box in reversed(diagram.boxes):
        distance[box] = max((distance[edge.target] + 1 for edge in box.uses), default=0)
    wire = sum(distance[edge.source] - distance[edge.target] for edge in diagram.edges)
    return max(len(diagram.boxes), 2 * max(distance.values()), wire / 6) <= max_boxes


def _modules(diagram: Diagram, depth: int, larger_than: int = 0) -> list[_Part]:
    """The calls that are `depth` levels down, each with its steps and its own parameters."""
    inside: defaultdict[Call, list[Box]] = defaultdict(list)
    for box in diagram.boxes:
        if len(calls := lineage(box.call)) > depth and not (
            box.is_source and _is_wrt(diagram, box)
        ):
            inside[calls[depth]].append(box)
    return [
        _Part(boxes, call.title, call.details, call.parent)
        for call, boxes in inside.items()
        if sum(not box.is_source for box in boxes) > larger_than
        and not any(_is_wrt(diagram, box) for box in boxes[:-1])
    ]


def _is_wrt(diagram: Diagram, box: Box) -> bool:
    return diagram.wrt is not None and box.node is diagram.wrt


def _without_middle(diagram: Diagram) -> Diagram:
    steps = [box for box in diagram.boxes if not box.is_source]
    marked = {diagram.box_of(diagram.wrt), diagram.box_of(diagram.trouble and diagram.trouble.node)}
    kept = {*steps[:_FIRST_STEPS], *steps[-_LAST_STEPS:], *marked}

    # Steps that ran one after another can be merged without making a cycle.
    parts, hidden = [], []
    for is_kept, run in groupby(steps, kept.__contains__):
        if not is_kept and len(boxes := list(run)) > 1:
            operations = sum(bool(node.op) for box in boxes for node in box.members)
            call = common_call(box.call for box in boxes)
            parts.append(_Part(boxes, counted(operations, "operation"), "", call))
            hidden.append(f"{parts[-1].title} ({boxes[0].name} to {boxes[-1].name})")

    sources = [box for box in diagram.boxes if box.is_source and box not in marked]
    if len(sources) > _MOST_INPUTS:
        near = [box for box in sources if any(edge.target in kept for edge in box.uses)]
        kept.update(near[: _MOST_INPUTS // 2], near[-_MOST_INPUTS // 2 :])
        if len(others := [box for box in sources if box not in kept]) > 1:
            call = common_call(box.call for box in others)
            parts.append(_Part(others, counted(len(others), "more input"), "", call))
            hidden.append(parts[-1].title)

    shrunk = _merged(diagram, parts)
    if hidden:
        note = f"Large graph: folded {' and '.join(hidden)}. Raise max_boxes to see more."
        shrunk.notes = [note]
    return shrunk


def _merged(diagram: Diagram, parts: list[_Part]) -> Diagram:
    """A copy of `diagram` with one box for each part, and one edge for each bundle of edges."""
    new = {box: replace(box, inputs=[], uses=[]) for box in diagram.boxes}
    for part in parts:
        inside = set(part.boxes)
        results = [
            box
            for box in part.boxes
            if not box.uses or any(edge.target not in inside for edge in box.uses)
        ]
        members = [node for box in part.boxes for node in box.members]
        node = results[0].node if len(results) == 1 else None
        new.update(dict.fromkeys(inside, Box(node, members, part.call, part.title, part.details)))

    bundles: defaultdict[tuple[Box, Box, bool], list[Route]] = defaultdict(list)
    for edge in diagram.edges:
        if new[edge.source] is not new[edge.target]:
            bundles[new[edge.source], new[edge.target], edge.live] += edge.routes
    for (source, target, live), routes in bundles.items():
        if live and not target.title and len(routes) <= _MOST_PARALLEL:
            for route in routes:
                connect(source, target, [route])
        else:
            connect(source, target, routes)

    # A part of steps takes the place of its last one, and a part of inputs that of its first.
    places = {new[box]: place for place, box in enumerate(diagram.boxes)}
    places |= {box: -1 for box in places if box.title and box.is_source}
    return replace(diagram, boxes=sorted(places, key=places.__getitem__))
