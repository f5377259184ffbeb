"""Trace a NaN or an infinity, in the loss or in a gradient, to the operation that made it.

Only one that arrives counts: a mask of −∞, or a NaN on a branch not taken, harms nothing.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.analysis.recorded.provenance import (
    is_weight,
    op_name,
)
from tinygrad_ann.engine.backward import contribution
from tinygrad_ann.engine.infinities import Pass
from tinygrad_ann.engine.primitive import is_tensor, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

KIND = "non_finite"
TAKES_MASKS = ("softmax", "log_softmax", "logsumexp", "masked_softmax")
OVERFLOW = "Lower the learning rate, scale the inputs and targets, or clip the gradients."
FIXES = {
    "log": "Keep its input above 0. For the log of a softmax or a sigmoid, use tg.log_softmax, "
    "nn.cross_entropy or nn.binary_cross_entropy_with_logits.",
    "sqrt": "Keep its input above 0, as in sqrt(x + 1e-12), or use tg.norm for a length.",
    "divide": "Keep the divisor away from 0, as in a / (b + 1e-12).",
    "power": "Keep the base above 0 under a fractional or negative exponent.",
    "exp": "Use tg.softmax, tg.logsumexp, tg.sigmoid or tg.softplus, which cannot overflow, "
    "or lower the learning rate.",
}


def non_finite(evidence: Evidence) -> Iterator[Finding]:
    """The origin of a loss that is not finite, or else of a gradient that is not."""
    if not _is_finite(value_of(evidence.loss)):
        yield _origin_of_value(evidence, evidence.loss)
        return
    for leaf in evidence.nodes:
        if leaf.op is None and not _is_finite(evidence.gradients[leaf]):
            yield _origin_of_gradient(evidence, leaf)
            return


def _is_finite(value: Value) -> bool:
    return bool(np.isfinite(value).all())


def _word(value: Value) -> str:
    return "NaN" if np.isnan(value).any() else "infinity"


def _is_mask(node: Tensor, value: Value) -> bool:
    return op_name(node) in TAKES_MASKS and bool(np.all(value < np.inf))


def _spoiled_inputs(node: Tensor) -> list[int]:
    """The positions of the inputs that `node` inherited its trouble from."""
    spoiled = [
        i for i, x in enumerate(node.record.seen) if not (_is_finite(x) or _is_mask(node, x))
    ]
    if op_name(node) == "where":
        chosen = np.asarray(node.record.seen[0], bool)
        taken = {1: chosen, 2: ~chosen}
        return [
            i for i in spoiled if i and not _is_finite(np.where(taken[i], node.record.seen[i], 0))
        ]
    return spoiled


def _origin_of_value(evidence: Evidence, end: Tensor) -> Finding:
    trail = {end}
    first = end
    for node in reversed(evidence.nodes):
        if node in trail and node.op is not None:
            first = node
            trail.update(
                node.record.inputs[i] for i in _spoiled_inputs(node) if i in node.record.live
            )

    where = evidence.name(first)
    if first.op is None:
        return Finding(
            KIND, where, f"it holds {_word(value_of(first))}.", "Give it a finite value."
        )
    for position in _spoiled_inputs(first):
        x, seen = first.record.inputs[position], first.record.seen[position]
        count = f"{np.size(seen) - np.isfinite(seen).sum()} of {np.size(seen)} values"
        if is_weight(x):
            problem = f"it already held {_word(seen)} ({count}) before this pass."
            fix = f"An earlier step diverged, so start from fresh weights. {OVERFLOW}"
            return Finding(KIND, evidence.name(x), problem, fix)
        label = f"the input {x.name}" if is_tensor(x) and x.name else "the data that it was given"
        problem = f"{label}, of shape {np.shape(seen)}, holds {_word(seen)} ({count})."
        return Finding(KIND, where, problem, "Drop or fill those values: np.isfinite finds them.")

    if _is_mask(first, first.record.seen[0]) and not _is_finite(first.record.seen[0]):
        problem = (
            f"it made the first {_word(first.record.output)}, from inputs that are masked with −∞."
        )
        fix = "Leave at least one entry of each row unmasked, and keep masked ones out of the loss."
        return Finding(KIND, where, problem, fix)
    problem = f"it made the first {_word(first.record.output)}, from {_ranges(first)}."
    return Finding(KIND, where, problem, _fix(first))


def _origin_of_gradient(evidence: Evidence, leaf: Tensor) -> Finding:
    node = leaf
    while not _is_finite(evidence.gradients[node]):
        consumers = evidence.consumers[node]
        guilty = (other for other in consumers if _sends_non_finite(evidence, other, node))
        node = next(guilty, consumers[0])  # if each part is finite, their sum overflowed
    if _spoiled_inputs(node):
        return _origin_of_value(evidence, node)
    problem = (
        f"its value is finite, but its derivative is not, at {_ranges(node)}. That puts "
        f"{_word(evidence.gradients[leaf])} in the gradient of {evidence.name(leaf)}."
    )
    return Finding(KIND, evidence.name(node), problem, _fix(node))


def _sends_non_finite(evidence: Evidence, node: Tensor, x: Tensor) -> bool:
    gradient = evidence.gradients[node]
    if op_name(node) == "getitem":
        return not _is_finite(gradient)
    record, in_pass = node.record, Pass(evidence.loss, evidence.gradients[evidence.loss])
    return not all(
        _is_finite(contribution(node, position, gradient, record.output, record.seen, in_pass))
        for position in node.record.live
        if node.record.inputs[position] is x
    )


def _ranges(node: Tensor) -> str:
    spans = []
    for value in node.record.seen[:3]:
        if np.size(value):
            low, high = float(np.min(value)), float(np.max(value))
            spans.append(f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}")
    return f"inputs of {' and '.join(spans)}" if spans else "an empty input"


def _fix(node: Tensor) -> str:
    if not all(map(np.size, node.record.seen)):
        return "Check that the batch or the selection has at least one element."
    huge = any(np.max(np.abs(np.asarray(value, float))) > 1e15 for value in node.record.seen)
    return OVERFLOW if huge else FIXES.get(op_name(node), "Keep its inputs where it is finite.")
