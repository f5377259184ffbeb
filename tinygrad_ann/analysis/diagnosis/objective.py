"""Find a loss that asks for something other than what was meant."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.analysis.recorded.provenance import before_rearranging, live_inputs, op_name
from tinygrad_ann.engine.tensor import Tensor

RANGES = {"sigmoid": "lie between 0 and 1", "tanh": "lie between −1 and 1", "relu": "stop at 0"}


def bounded_logits(evidence: Evidence) -> Iterator[Finding]:
    """A model's last activation stands in front of a loss that wants the raw scores."""
    for node in evidence.nodes:
        name = op_name(node)
        ends_in_log = name == "softmax" and any(map(_is_logarithm, evidence.consumers[node]))
        if name in ("cross_entropy", "log_softmax") or ends_in_log:
            source = before_rearranging(node.record.inputs[0])
            if op_name(source) in RANGES and evidence.layer_behind(source.record.inputs[0]):
                problem = (
                    f"its results {RANGES[op_name(source)]}, and then go into {name} as logits, "
                    "which must be free to take any value."
                )
                fix = f"Remove this {op_name(source)}: the last layer needs no activation."
                yield Finding("bounded_logits", evidence.name(source), problem, fix)
                return


def missing_minus(evidence: Evidence) -> Iterator[Finding]:
    """The loss is a log-likelihood: it falls as the right answers become less likely.

    A reward that is negative for some samples, an entropy and a GAN's log(1 − D) are not.
    """
    terms = {node: sign for node in evidence.nodes if (sign := _fit(node))}
    slopes = [np.asarray(sign * evidence.gradients[node]) for node, sign in terms.items()]
    if not slopes or any((each < 0).any() for each in slopes):
        return
    for node, slope in zip(terms, slopes):
        counted, by_sample = slope[slope > 0], np.atleast_1d(slope).sum(-1)
        is_even = counted.size and (
            _are_equal(counted) or (slope.ndim > 1 and _are_equal(by_sample))
        )
        is_weighed = any(
            op_name(user) == "multiply" and len(live_inputs(user)) > 1
            for user in evidence.descendants([node], lambda x: x.size > 1)
        )
        if is_even and not is_weighed:
            problem = "the loss rises as the fit improves, so training will make the model worse."
            fix = "Minimise the negative log-likelihood: put a minus sign in front of the loss."
            yield Finding("missing_minus", evidence.name(node), problem, fix)
            return


def _fit(node: Tensor) -> int:
    """1 for the log of a probability, −1 for the squared errors of a batch, and else 0."""
    name, seen = op_name(node), node.record.seen
    if name == "log_softmax":
        return 1
    source: Any = before_rearranging(node.record.inputs[0]) if name else None
    if _is_logarithm(node):
        if op_name(source) == "add" and len(live := live_inputs(source)) == 1:  # p + 1e-12
            source = before_rearranging(live[0])
        source = source.record.inputs[0] if op_name(source) == "clip" else source
        by_hand = op_name(source) == "divide" and np.all((seen[0] >= 0) & (seen[0] <= 1))
        return int(op_name(source) in ("softmax", "sigmoid") or by_hand)
    is_square = name == "square" or (name == "power" and np.all(seen[1] == 2))
    is_error = op_name(source) == "subtract" and len(live_inputs(source)) == 1
    return -int(is_square and is_error and node.size > 1 and bool(op_name(live_inputs(source)[0])))


def _is_logarithm(node: Tensor) -> bool:
    return op_name(node) in ("log", "log_probability")


def _are_equal(values: np.ndarray) -> bool:
    return bool(np.ptp(values) <= 1e-4 * values.max())
