"""Mark a backward pass that was done by hand, as a teacher would: a mistake counts only once."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from tinygrad_ann.analysis.diagrams.boxes import Diagram, describe
from tinygrad_ann.analysis.diagrams.flows import Gradients
from tinygrad_ann.analysis.explanations.derivation import amount, as_text, chain_rule
from tinygrad_ann.analysis.explanations.slips import Working, recognised
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.recorded.vertices import Vertex
from tinygrad_ann.engine.primitive import value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value, as_array

_MOST_STEPS = 4  # of the right working, for one mistake


@dataclass(frozen=True, eq=False, repr=False)
class Mark:
    """The `verdict` on one claim: "right", "wrong", or "follows" from a wrong one further up.

    `slip` is "sign", "transpose", "sum", "factor", "path", "local", "upstream", "shape" or "".
    """

    verdict: Literal["right", "wrong", "follows"]
    slip: str
    comment: str

    def __repr__(self) -> str:
        return f"{self.verdict:<8}{self.comment}".replace("\n", "\n" + " " * 8)


class Marks(dict[Tensor, Mark]):
    """A `Mark` for each tensor, in the order of the backward pass. It prints as a report."""

    @property
    def first_wrong(self) -> Tensor | None:
        """The tensor at which the backward pass first goes wrong, or None if all is right."""
        return next((x for x, mark in self.items() if mark.verdict != "right"), None)

    def __repr__(self) -> str:
        verdicts = [mark.verdict for mark in self.values()]
        summary = f"{verdicts.count('right')} of {len(verdicts)} right."
        if wrong := verdicts.count("wrong"):
            summary += f" {wrong} mistake{'s' * (wrong > 1)}"
            summary += f", carried into {n} more." if (n := verdicts.count("follows")) else "."
        return "\n".join([*map(repr, self.values()), summary])


@np.errstate(all="ignore")
def marks_for(loss: Tensor, claims: Mapping[Tensor, Any], rtol: float, atol: float) -> Marks:
    """Work out `check_backward`."""
    if not isinstance(claims, Mapping) or not claims:
        raise TypeError("check_backward needs a dict from tensors to their claimed gradients.")
    diagram = describe(loss, list(claims))
    flow, places = Gradients(diagram), {node: i for i, node in enumerate(diagram.nodes)}
    marks = Marks()
    given: dict[Vertex, Value] = {}  # what the student went on from
    mistaken: set[Vertex] = set()
    for node, tensor in sorted(zip(diagram.wanted, claims), key=lambda pair: -places[pair[0]]):
        name = text(flow.name(node))
        claim = _numbers(claims[tensor], name, node)
        agree = partial(_agree, rtol=rtol, atol=atol + _rounding(node))
        truths = {x: x.gradient for x in given}
        theirs, ours = Working(diagram, node, given), Working(diagram, node, truths)
        behind = [x for x in theirs.nodes if x in mistaken and x is not node]
        if agree(claim, node.gradient):
            marks[tensor] = Mark("right", "", name)
        elif behind and agree(claim, theirs.gradient()):
            source = text(flow.name(behind[-1]))
            marks[tensor] = Mark("follows", "", f"{name}: the step is right, but {source} is not.")
        else:
            found = recognised(theirs, claim, agree) or (behind and recognised(ours, claim, agree))
            slip, remark = found or ("", _difference(claim, node.gradient))
            steps = "\n".join(_right_working(diagram, ours))
            marks[tensor] = Mark("wrong", slip, f"{name}: {remark} It should be:\n{steps}")
        is_right = marks[tensor].verdict == "right"
        fits = claim.shape == node.shape
        given[node] = claim.astype(node.value.dtype)[()] if fits and not is_right else node.gradient
        mistaken.update([] if is_right else [node])
    return marks


def _numbers(claim: Any, name: str, node: Vertex) -> Array:
    if claim is None or isinstance(claim, str):
        raise TypeError(f"The claim for {name} is {claim!r}: give numbers, or leave it out.")
    array = as_array(value_of(claim)).astype(float)
    # A vector may be written as a row or as a column.
    is_vector = sum(n > 1 for n in array.shape) <= 1 and sum(n > 1 for n in node.shape) <= 1
    return array.reshape(node.shape) if is_vector and array.size == np.size(node.value) else array


def _rounding(node: Vertex) -> float:
    """How far from 0 a gradient may come out, if what arrives cancels."""
    arriving = sum(np.abs(use.consumer.gradient).sum() for use in node.uses if use.live)
    return float(8 * np.finfo(node.value.dtype).eps * np.nan_to_num(arriving, posinf=0))


def _agree(claim: Value, right: Value, rtol: float, atol: float) -> bool:
    if np.shape(claim) != np.shape(right):
        return False
    # A small entry is often the difference of large ones, and so has their rounding.
    largest = np.max(np.abs(right), where=np.isfinite(right), initial=0)
    return np.allclose(claim, right, rtol, atol + rtol * largest / 10, equal_nan=True)


def _difference(claim: Array, right: Value) -> str:
    if not claim.ndim:
        return f"It is not {text(amount(claim))}."
    worst = np.unravel_index(np.argmax(np.abs(claim - right)), claim.shape)
    theirs, ours = (text(amount(x[worst])) for x in (claim, right))
    return f"Entry {list(map(int, worst))} is {ours}, not {theirs}."


def _right_working(diagram: Diagram, working: Working) -> list[str]:
    """The steps from the nearest claims down to this one, after the formulas that they undo."""
    own = {x for x in working.nodes if x not in working.given and x is not diagram.root}
    boxes = [box for box in diagram.boxes if box.node in own or box.node is working.node]
    lines = []
    for box in boxes[:_MOST_STEPS][::-1]:
        scalars = all(edge.local is not None for edge in box.senders)
        lines.append(as_text(chain_rule(Gradients(diagram), box, box.senders, scalars)))
    users = dict.fromkeys(edge.target for box in boxes[:_MOST_STEPS] for edge in box.senders)
    formulas = [f"{box.name} = {text(f)}" for box in users if (f := box.formula(60))]
    return [*lines, *([f"  where {', '.join(formulas[: 2 * _MOST_STEPS])}"] if formulas else [])]
