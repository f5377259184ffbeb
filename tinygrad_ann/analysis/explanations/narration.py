"""Tell what happens in a forward and a backward pass, one sentence at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge
from tinygrad_ann.analysis.diagrams.flows import SILENCED, Gradients
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import addends, counted, factor, is_small, norm, number
from tinygrad_ann.analysis.formulas.terms import numeral
from tinygrad_ann.analysis.recorded.vertices import Vertex

_WIDTH = 60
_MOST_LISTED = 4


class Moment(NamedTuple):
    """What happens next: the `boxes` get their values, or a gradient, which came along `edge`."""

    phase: Literal["forward", "backward"]
    sentence: str
    boxes: list[Box]
    edge: Edge | None
    spoken_of: list[Box]


def narrate(diagram: Diagram) -> Iterator[Moment]:
    """The steps in the engine's own order: forward from the oldest box, back from the youngest."""
    given = [box for box in diagram.boxes if box.is_source]
    if given:
        values = _listed(
            [_stated(box.node, brief=True) if box.node else box.title for box in given]
        )
        yield Moment(
            "forward", f"We start from what is given: {values}.", given, None, _named(given)
        )
    for box in diagram.boxes:
        if not box.is_source:
            yield Moment("forward", _computed(box), [box], None, [box])

    flow, root = Gradients(diagram), diagram.root
    start = f"The backward pass starts from {_gradient(root, flow)}."
    if root.shape:
        ones = f"{text(flow.symbol(root))} is all ones"
        start = f"The backward pass starts from the sum of {root.name}, so {ones}."
    yield Moment("backward", start, diagram.boxes[-1:], None, diagram.boxes[-1:])

    waiting = {box: box.senders for box in diagram.boxes}
    for box in reversed(diagram.boxes):
        for edge in box.inputs:
            if edge.live:
                waiting[edge.source].remove(edge)
                sentence = f"{_sent(edge, flow)}{_outcome(edge, waiting[edge.source], flow)}."
                convention = f" {SILENCED}" if flow.is_silenced(edge) else ""
                spoken = [edge.source, edge.target]
                yield Moment("backward", sentence + convention, [edge.source], edge, spoken)

    leaves = [box for box in given if box.node and not box.is_constant]
    found = _listed([_gradient(leaf.node, flow, brief=True) for leaf in leaves if leaf.node])
    ending = "Every node has heard from all of its consumers, so the pass is over"
    yield Moment(
        "backward", f"{ending}: {found}." if found else f"{ending}.", [], None, _named(leaves)
    )


def _computed(box: Box) -> str:
    formula = box.formula(_WIDTH)
    if box.node is None or formula is None:
        what = f"{box.title} {box.details}" if box.repeats else box.title
        result = f", to get {_stated(box.node)}" if box.node else ""
        return f"Run {what}, folded here into one box{result}."
    return f"Compute {_stated(box.node, f'{box.name} = {text(formula)}')}."


def _sent(edge: Edge, flow: Gradients) -> str:
    sender, receiver, result = edge.target.name, edge.source.name, edge.target.node
    if edge.local is not None and result is not None:
        slope = edge.derivative(_WIDTH)
        local = f", {text(slope)}," if slope and not isinstance(slope.atom, float) else ""
        what = f"the local derivative{local}"
        if not edge.is_direct:
            what = f"{text(edge.partial)}, which is {edge.summary},"
        product = f"{number(result.gradient)} × {factor(number(edge.local))}"
        return (
            f"{sender} multiplies its gradient by {what} "
            f"and sends {product} = {number(edge.contribution)} to {receiver}"
        )
    if edge.node is not None and not edge.node.shape:
        return f"{sender} sends {number(edge.contribution)} to {receiver}"
    rule = flow.rule(edge, _WIDTH) if edge.is_direct else None
    return f"{sender} sends {text(rule) if rule else 'a gradient'} to {receiver}"


def _outcome(edge: Edge, pending: list[Edge], flow: Gradients) -> str:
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
        return f", which has no other use, so {_gradient(box.node, flow)}"
    parts = f"its {counted(sum(len(each.routes) for each in box.senders), 'contribution')}"
    result = _gradient(box.node, flow)
    if not box.node.shape and len(box.senders) <= _MOST_LISTED:
        *figures, total = addends([each.contribution for each in box.senders], box.node.gradient)
        parts = " + ".join([figures[0], *map(factor, figures[1:])])
        result = f"{text(flow.fraction(box.node))} = {total}"
    return f", whose wait is over: it adds up {parts} to get {result}"


def _stated(node: Vertex, subject: str = "", brief: bool = False) -> str:
    if node.shape and (brief or not is_small(node.shape)):
        return (
            f"{subject}, of shape {node.shape}" if subject else f"{node.name} of shape {node.shape}"
        )
    return f"{subject or node.name} = {text(numeral(node.value))}"


def _gradient(node: Vertex, flow: Gradients, brief: bool = False) -> str:
    name = text(flow.name(node))
    if node.shape and (brief or not is_small(node.shape)):
        return f"‖{name}‖ = {number(norm(node.gradient), 3)}"
    return f"{name} = {text(numeral(node.gradient))}"


def _named(boxes: list[Box]) -> list[Box]:
    """Those that `_listed` names."""
    return boxes if len(boxes) <= _MOST_LISTED + 1 else boxes[:_MOST_LISTED]


def _listed(items: list[str]) -> str:
    if len(items) > _MOST_LISTED + 1:
        items = [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
