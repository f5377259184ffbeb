"""Name the mistakes that a recorded graph shows, each with where it is and how to fix it."""

from __future__ import annotations

import numpy as np

from tinygrad_ann.analysis import diagnosis_layers as layers
from tinygrad_ann.analysis import diagnosis_wiring as wiring
from tinygrad_ann.analysis.diagnosis_evidence import Evidence, Finding
from tinygrad_ann.analysis.diagnosis_non_finite import non_finite
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.nn.module import Module

__all__ = ["diagnose"]

# Causes come before their symptoms.
CAUSES = (
    wiring.accidental_broadcast,
    wiring.squashed_twice,
    wiring.softmax_axis,
    wiring.unreached,
    layers.unscaled_inputs,
)
SYMPTOMS = (layers.identical_units, layers.dead_units, layers.saturated_units, layers.gradient_flow)
NO_GRAPH = Finding(
    "unreached",
    "the loss",
    "it has no graph, so no parameter can get a gradient.",
    "Compute it outside no_grad, from tensors that have requires_grad=True, without .detach(), "
    ".data, .item() or .numpy() on the way.",
)


class Findings(list[Finding]):
    """A list of findings that prints as a report."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No mistakes found."


def diagnose(loss: Tensor, model: Module | None = None) -> Findings:
    """List the mistakes in the pass that computed `loss`. The list is empty if it is healthy.

    Each finding has a `kind`, `where` it is, the `problem` and the `fix`. With `model`, parameters
    that the loss does not reach are found too. It works before or after `backward()`, and changes
    nothing.
    """
    if not isinstance(loss, Tensor):
        raise TypeError(
            f"diagnose needs the loss as a Tensor, which holds the graph, not {type(loss).__name__}"
            ": call diagnose(loss, model), without .item()."
        )
    if loss.size != 1:
        raise ValueError(f"diagnose needs one number, not shape {loss.shape}: pass loss.mean().")
    if model is not None and not isinstance(model, Module):
        raise TypeError(f"model must be an nn.Module or None, not {type(model).__name__}.")
    if not loss.requires_grad:
        return Findings([NO_GRAPH])

    with np.errstate(all="ignore"):
        evidence = Evidence(loss, model)
        findings = Findings(non_finite(evidence))
        for check in CAUSES if findings else CAUSES + SYMPTOMS:  # NaN makes statistics meaningless
            findings.extend(check(evidence))
    return findings
