"""Tell a forward and a backward pass as a story, one sentence at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge, norm
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import counted, factor, number
from tinygrad_ann.analysis.recorded.vertices import Vertex

_WIDTH = 60
_MOST_LISTED = 4


class Moment(NamedTuple):
    """What happens next: the `boxes` get their values, or a gradient, which came along `edge`."""

    phase: Literal["forward", "backward"]
    sentence: str
    boxes: list[Box]
    edge: Edge | None = None


def narrate(diagram: Diagram) -> Iterator[Moment]:
    """The steps in the engine's own order: forward from the oldest box, back from the youngest."""
    given = [box for box in diagram.boxes if box.is_source]
    if given:
        values = _listed([_stated(box.node) if box.node else box.title for box in given])
        yield Moment("forward", f"We start from what is given: {values}.", given)
    for box in diagram.boxes:
        if not box.is_source:
            yield Moment("forward", _computed(box), [box])

    root = diagram.root.name
    if diagram.root.shape:
        start = f"The backward pass starts from the sum of {root}, so ∇{root} is all ones."
    else:
        start = f"The backward pass starts from ∂{root}/∂{root} = 1."
    yield Moment("backward", start, diagram.boxes[-1:])

    waiting = {box: box.senders for box in diagram.boxes}
    for box in reversed(diagram.boxes):
        for edge in box.inputs:
            if edge.live:
                waiting[edge.source].remove(edge)
                outcome = _outcome(edge, waiting[edge.source], root)
                yield Moment("backward", f"{_sent(edge)}{outcome}.", [edge.source], edge)

    leaves = [box.node for box in given if box.node and not box.is_constant]
    found = _listed([_gradient(leaf, root) for leaf in leaves])
    ending = "Every node has heard from all of its consumers, so the pass is over"
    yield Moment("backward", f"{ending}: {found}." if found else f"{ending}.", [])


def _computed(box: Box) -> str:
    formula = box.formula(_WIDTH)
    if box.node is None:
        return f"Run {box.title}, folded here into one box."
    if formula is None:
        return f"Run {box.title}, folded here into one box, to get {_stated(box.node)}."
    amount = f", of shape {box.node.shape}" if box.node.shape else f" = {number(box.node.value)}"
    return f"Compute {box.name} = {text(formula)}{amount}."


def _sent(edge: Edge) -> str:
    sender, receiver, result = edge.target.name, edge.source.name, edge.target.node
    if edge.local is not None and result is not None:
        slope = edge.derivative(_WIDTH)
        local = f", {text(slope)}," if slope and not isinstance(slope.atom, float) else ""
        product = f"{number(result.gradient)} × {factor(edge.local)} = {number(edge.contribution)}"
        return (
            f"{sender} multiplies its gradient by the local derivative{local} "
            f"and sends {product} to {receiver}"
        )
    if edge.node is not None and not edge.node.shape:
        return f"{sender} sends {number(edge.contribution)} to {receiver}"
    rule = edge.rule(_WIDTH) if edge.is_direct else None
    return f"{sender} sends {text(rule) if rule else 'a gradient'} to {receiver}"


def _outcome(edge: Edge, pending: list[Edge], root: str) -> str:
    box = edge.source
    if pending:
        others = list(dict.fromkeys(each.target.name for each in pending))
        if others == [edge.target.name]:
            reason = f"{edge.target.name} uses it more than once"
        else:
            reason = f"it also feeds {_listed(others)}"
        risk = "so its gradient is still incomplete"
        if not box.is_source:
            risk = "and going on now would pass back only part of its gradient"
        return f", which must wait: {reason}, {risk}"
    if box.node is None:
        return ""
    if len(box.senders) == 1:
        return f", which has no other use, so {_gradient(box.node, root)}"
    parts = f"its {counted(len(box.senders), 'contribution')}"
    if not box.node.shape and len(box.senders) <= _MOST_LISTED:
        first, *later = (each.contribution for each in box.senders)
        parts = " + ".join([number(first), *map(factor, later)])
    return f", whose wait is over: it adds up {parts} to get {_gradient(box.node, root)}"


def _stated(node: Vertex) -> str:
    return (
        f"{node.name} of shape {node.shape}"
        if node.shape
        else f"{node.name} = {number(node.value)}"
    )


def _gradient(node: Vertex, root: str) -> str:
    if node.shape:
        return f"‖∇{node.name}‖ = {number(norm(node.gradient), 3)}"
    return f"∂{root}/∂{node.name} = {number(node.gradient)}"


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_LISTED + 1:
        items = [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
