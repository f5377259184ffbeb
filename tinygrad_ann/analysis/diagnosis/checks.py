"""Run every check on a loss, in the order in which the findings are best read."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.analysis.diagnosis import layers, objective, updates, wiring
from tinygrad_ann.analysis.diagnosis.evidence import Evidence
from tinygrad_ann.analysis.diagnosis.findings import Finding, Findings
from tinygrad_ann.analysis.diagnosis.non_finite import non_finite
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.nn.module import Module
from tinygrad_ann.optim import Optimizer

# Causes come before their symptoms.
CAUSES = (
    wiring.accidental_broadcast,
    wiring.lost_keepdims,
    wiring.squashed_twice,
    objective.bounded_logits,
    objective.missing_minus,
    wiring.softmax_axis,
    wiring.unreached,
    wiring.missing_activation,
    updates.foreign_optimizer,
    updates.never_zeroed,
    layers.unscaled_inputs,
    layers.unscaled_targets,
)
SYMPTOMS = (layers.identical_units, layers.dead_units, layers.saturated_units, layers.gradient_flow)
NO_GRAPH = Finding(
    "unreached",
    "the loss",
    "it has no graph, so no parameter can get a gradient.",
    "Compute it outside no_grad, from tensors that have requires_grad=True, without .detach(), "
    ".data, .item() or .numpy() on the way.",
)


def run_checks(loss: Tensor, model: Module | None, optimizer: Optimizer | None) -> Findings:
    """Everything that is wrong with the pass that computed `loss`."""
    if not loss.requires_grad:
        return Findings([NO_GRAPH])

    with np.errstate(all="ignore"):
        evidence = Evidence(loss, model, optimizer)
        findings = Findings(non_finite(evidence))
        for check in CAUSES if findings else CAUSES + SYMPTOMS:  # NaN makes statistics meaningless
            findings.extend(check(evidence))
    return findings
