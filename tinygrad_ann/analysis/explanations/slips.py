"""Find the usual slip that turns the right gradient into a claimed one, by making each in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations, islice

import numpy as np

from tinygrad_ann.analysis.diagrams.boxes import Diagram
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import number
from tinygrad_ann.analysis.formulas.terms import mention
from tinygrad_ann.analysis.recorded.vertices import Use, Vertex
from tinygrad_ann.engine.values import Array, Value

_MOST_USES = 60  # in which to look for a slip, the nearest first


@dataclass
class Working:
    """The stretch of a backward pass that ends at `node` and starts from the `given` gradients."""

    diagram: Diagram
    node: Vertex
    given: Mapping[Vertex, Value]

    def __post_init__(self) -> None:
        found, self.uses = {self.node}, [use for use in self.node.uses if use.live]
        for use in self.uses:
            if use.consumer not in found and use.consumer not in self.given:
                self.uses += [each for each in use.consumer.uses if each.live]
            found.add(use.consumer)
        self.nodes = [x for x in reversed(self.diagram.nodes) if x in found]

    def gradient(self, slip: Use | None = None, instead: Callable[..., Value] = abs) -> Value:
        """The gradient of `node`, if the rule at `slip` is replaced by `instead`."""
        found = {}
        for x in self.nodes:
            if x in self.given and x is not self.node:
                found[x] = self.given[x]
            elif x is self.diagram.root:
                found[x] = x.gradient
            else:
                uses = (use for use in x.uses if use.live)
                parts = (
                    (instead if use == slip else use.send)(found[use.consumer]) for use in uses
                )
                found[x] = sum(parts, np.zeros_like(x.value)[()])
        return found[self.node]


def recognised(
    working: Working, claim: Array, agree: Callable[[Value, Value], bool]
) -> tuple[str, str] | None:
    """The kind of slip that gives `claim`, and what to say about it."""
    right = np.asarray(working.gradient())
    for kind, remark, written, expected in _of_the_whole(claim, right, working):
        if agree(written, expected):
            return kind, remark
    if claim.shape != right.shape:
        return "shape", f"It has shape {claim.shape}, but must have its value's, {right.shape}."
    scaled = _factor(claim, right, working, agree)
    for use in working.uses[:_MOST_USES]:
        for kind, remark, instead in _of_one_rule(use, working):
            if agree(claim, working.gradient(use, instead)):
                return (kind == "upstream" and scaled) or (kind, remark)  # a mean's 1/n, say
    return scaled


def _of_the_whole(
    claim: Array, right: Array, working: Working
) -> Iterator[tuple[str, str, Value, Value]]:
    """Each slip, with two arrays that agree if it was made."""
    yield "sign", "The sign is wrong.", claim, -right
    if right.ndim > 1:
        yield "transpose", "It is transposed.", claim, right.swapaxes(-1, -2)
    for count in range(1, claim.ndim + 1) if claim.size > right.size else ():
        for axes in islice(combinations(range(claim.ndim), count), _MOST_USES):
            if (summed := claim.sum(axes)).size == right.size:
                where = "the batch" if axes == (0,) else f"axis {', '.join(map(str, axes))}"
                remark = f"The sum over {where} is missing: {working.node.name} is used many times."
                yield "sum", remark, summed.reshape(right.shape), right


def _of_one_rule(use: Use, working: Working) -> Iterator[tuple[str, str, Callable[..., Value]]]:
    """Each slip that this rule invites, with the rule as it then is."""
    node, source = use.consumer, use.source
    box = working.diagram.box_of(node)
    assert box is not None
    if sum(each.live for each in source.uses) > 1:
        path = f"{source.name} also feeds {box.name}"
        if sum(each.consumer in box.members for each in source.uses) > 1:
            path = f"{box.name} uses {source.name} more than once"
        yield "path", f"A path is forgotten: {path}, and contributions add.", lambda g: 0
    yield "sign", f"A sign is wrong in the step back from {box.name}.", lambda g: -use.send(g)
    for position, other in enumerate(node.inputs if node.role == "product" else ()):
        if position != use.position and len(other.shape) == 2 and len(set(other.shape)) == 1:
            operands = [node.value, *node.seen]
            operands[1 + position] = other.value.T
            remark = f"{text(mention(other))} is the wrong way round: look at its transpose."
            yield "transpose", remark, partial(use.send, operands=operands)
    if node.kind == "pointwise" and node.shape == source.shape:
        yield "local", f"The local derivative of {box.name} is left out.", lambda g: g
    remark = f"The gradient that arrives at {box.name} is left out: multiply by it."
    yield "upstream", remark, lambda g: use.send(np.ones_like(g)[()])
    if node.shape[1:] and node.shape[0] > 1 and len(source.shape) < len(node.shape):
        for row in (0, -1):
            one = np.zeros(node.shape, node.value.dtype)
            one[row] = 1
            remark = "The sum over the batch is missing: this is the gradient of one sample."
            yield "sum", remark, partial(lambda mask, g: use.send(g * mask), one)


def _factor(
    claim: Array, right: Array, working: Working, agree: Callable[[Value, Value], bool]
) -> tuple[str, str] | None:
    ratio = float(np.sum(claim * right) / np.sum(right * right, dtype=float))
    if not 0 < abs(ratio) < np.inf:
        return None
    times = max(abs(ratio), 1 / abs(ratio))
    lengths = {n for x in working.nodes for n in (*x.shape, np.size(x.value))}
    # One number is a multiple of any other, so only a factor with a meaning counts there.
    factors: list[float] = [round(times), times]
    for n in factors if np.count_nonzero(right) > 1 else {2, *lengths}.intersection(factors[:1]):
        if n != 1 and agree(claim, np.sign(ratio) * right * (n if abs(ratio) > 1 else 1 / n)):
            remark = f"It is {number(n)} times too {'large' if abs(ratio) > 1 else 'small'}"
            remark += ", and the sign is wrong." if ratio < 0 else "."
            if n in lengths:
                remark += f" A mean divides by its {n} terms, and a sum does not."
            return "factor", remark
    return None
