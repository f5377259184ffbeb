"""Shrink a diagram until it can be read: close modules, then leave out the middle."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Route, connect
from tinygrad_ann.analysis.diagrams.long_sums import LARGEST_TERMS, largest_terms
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import counted
from tinygrad_ann.analysis.formulas.terms import ELLIPSIS
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall, common_call, lineage
from tinygrad_ann.analysis.recorded.vertices import Vertex

_FIRST_STEPS, _LAST_STEPS = 2, 3  # what stays on show of a graph that is too long
_MOST_INPUTS = 12
_MOST_PARALLEL = 3
_LONGEST_REPEAT = 12  # boxes
_SMALL_MODULE = 6  # operations


class _Part(NamedTuple):
    boxes: list[Box]
    title: str
    details: str
    call: ModuleCall | None
    kind: str = ""
    repeats: int = 0


def shrink(diagram: Diagram, depth: int | None, max_boxes: int, tidy: bool = True) -> Diagram:
    """`diagram` with only `depth` levels of modules open, and about `max_boxes` boxes at most.

    With no `depth`, it closes as few modules as will do, and if `tidy`, any built-in layer whose
    steps mostly move numbers about.
    """
    if depth is not None and depth < 0:
        raise ValueError(f"depth counts the levels of modules to open, so it cannot be {depth}.")
    for calls in _ways_to_close(diagram, depth, tidy):
        parts = _modules(diagram, calls)
        chosen = _merged(diagram, parts)
        if parts and depth is None:
            kinds = Counter(part.kind for part in parts)
            listed = ", ".join(kind if n == 1 else f"{n} × {kind}" for kind, n in kinds.items())
            chosen.notes = [f"Folded into one box each: {listed}. Pass depth= to choose."]
        chosen = _without_small_terms(chosen, max(max_boxes // 5, LARGEST_TERMS + 2))
        if _fits(chosen, max_boxes):
            return chosen
    return _without_middle(chosen)


def _ways_to_close(diagram: Diagram, depth: int | None, tidy: bool) -> Iterator[set[ModuleCall]]:
    """Sets of calls to close, from the one that hides least to the one that hides most."""
    steps = Counter(
        call for box in diagram.boxes if not box.is_source for call in lineage(box.call)
    )
    levels: defaultdict[int, set[ModuleCall]] = defaultdict(set)
    for call in steps:
        levels[len(lineage(call.parent))].add(call)
    if depth is not None:
        yield levels[depth]
        return

    nodes = (node for box in diagram.boxes for node in box.members)
    moves = Counter(node.call for node in nodes if node.op and node.primitive.rearranges)
    dull = {call for call in steps if call.is_built_in and moves[call] > 1}
    dull -= set(lineage(diagram.trouble and diagram.trouble.node.call))
    closed = dull if tidy else set()
    yield closed
    for level in sorted(levels, reverse=True):
        if level or len(levels[0]) > 1:  # closing the whole model would leave nothing to see
            yield closed | {call for call in levels[level] if steps[call] > _SMALL_MODULE}
            yield closed | levels[level]


def _fits(diagram: Diagram, max_boxes: int) -> bool:
    """Whether there are few boxes, no long chain, and not many long edges, which tangle."""
    distance = diagram.distances()
    wire = sum(distance[edge.source] - distance[edge.target] for edge in diagram.edges)
    return max(len(diagram.boxes), 2 * max(distance.values()), wire / 6) <= max_boxes


def _modules(diagram: Diagram, calls: set[ModuleCall]) -> list[_Part]:
    """Each call's steps with its own parameters. A call that would hide `wrt` stays open."""
    wrt = diagram.box_of(diagram.wrt)
    if wrt is not None and not wrt.is_source:
        used_in = {call for edge in wrt.uses for call in lineage(edge.target.call)}
        calls = calls - used_in.intersection(lineage(wrt.call))
    inside: defaultdict[ModuleCall, list[Box]] = defaultdict(list)
    for box in diagram.boxes:
        outermost = next((call for call in lineage(box.call) if call in calls), None)
        if outermost and not (box is wrt and box.is_source):
            inside[outermost].append(box)
    return [
        _Part(boxes, call.title, call.details, call.parent, call.kind)
        for call, boxes in inside.items()
    ]


def _without_small_terms(diagram: Diagram, most_terms: int) -> Diagram:
    """Gather into one box the inputs that serve only the smaller terms of a very long sum."""
    parts, notes = [], []
    marked = _marked(diagram)
    for box in diagram.boxes:
        total = box.node
        if box.title or total is None or total.op != "long_sum" or len(total.inputs) <= most_terms:
            continue
        shown = largest_terms(total, LARGEST_TERMS)
        minor = {e for e in box.inputs if all(route[0].position not in shown for route in e.routes)}
        sources = dict.fromkeys(edge.source for edge in box.inputs if edge.source.is_source)
        hidden = [each for each in sources if minor.issuperset(each.uses) and each not in marked]
        note = f"{total.name} is a sum of {counted(len(total.inputs), 'term')}, folded into one box"
        if len(hidden) > 1:
            parts.append(_more_inputs(hidden))
            note += f". The inputs of its {LARGEST_TERMS} largest, and of its last, are drawn"
        notes.append(f"{note}.")
    if len(notes) > 2:
        notes = [f"{len(notes)} long sums are folded into one box each."]
    return replace(_merged(diagram, parts), notes=diagram.notes + notes) if notes else diagram


def _more_inputs(boxes: list[Box]) -> _Part:
    title = counted(sum(len(box.members) for box in boxes), "more input")
    return _Part(boxes, title, "", common_call(box.call for box in boxes))


def _marked(diagram: Diagram) -> set[Box | None]:
    return {diagram.box_of(diagram.wrt), diagram.box_of(diagram.trouble and diagram.trouble.node)}


def _operations(node: Vertex) -> int:
    return len(node.inputs) - 1 if node.op == "long_sum" else bool(node.op)


def _without_middle(diagram: Diagram) -> Diagram:
    steps = [box for box in diagram.boxes if not box.is_source]
    marked = _marked(diagram)
    kept = {*steps[:_FIRST_STEPS], *steps[-_LAST_STEPS:], *marked}

    # Steps that ran one after another can be merged without making a cycle.
    parts, hidden = [], []
    for is_kept, run in groupby(steps, kept.__contains__):
        if not is_kept and len(boxes := list(run)) > 1:
            parts.append(part := _stretch(boxes))
            kept.update(set(boxes) - set(part.boxes))
            hidden.append(f"{part.title} ({part.boxes[0].name} to {part.boxes[-1].name})")

    sources = [box for box in diagram.boxes if box.is_source and box not in marked]
    if len(sources) > _MOST_INPUTS:
        near = [box for box in sources if any(edge.target in kept for edge in box.uses)]
        kept.update(near[: _MOST_INPUTS // 2], near[-_MOST_INPUTS // 2 :])
        if len(others := [box for box in sources if box not in kept]) > 1:
            parts.append(_more_inputs(others))
            hidden.append(parts[-1].title)

    shrunk = _merged(diagram, parts)
    if hidden:
        note = f"Large graph: folded {' and '.join(hidden)}. Raise max_boxes to see more."
        shrunk.notes = [*diagram.notes, note]
    return shrunk


def _stretch(boxes: list[Box]) -> _Part:
    """One part for steps that ran in turn. If they repeat, it takes whole repeats, and says so."""
    shapes = [[(x.op, x.shape, _constants(x)) for x in box.members] for box in boxes]
    call = common_call(box.call for box in boxes)
    for period in range(1, min(len(boxes) // 2, _LONGEST_REPEAT) + 1):
        if shapes[period:] == shapes[:-period] and not any(box.title for box in boxes):
            repeats, rest = divmod(len(boxes), period)
            first = boxes[rest : rest + period]
            formulas = [f"{box.name} = {text(box.formula(30) or ELLIPSIS)}" for box in first]
            steps = formulas if period <= 2 else [formulas[0], "…", formulas[-1]]
            details = f"of steps like {', '.join(steps)}"
            return _Part(boxes[rest:], counted(repeats, "repeat"), details, call, repeats=repeats)
    operations = sum(_operations(node) for box in boxes for node in box.members)
    return _Part(boxes, counted(operations, "operation"), "", call)


def _constants(node: Vertex) -> list[bool]:
    return [x.is_literal for x in node.inputs]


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
        whole = Box(node, members, part.call, part.title, part.details, part.repeats)
        new.update(dict.fromkeys(inside, whole))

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
