"""Find an optimiser that steps the wrong parameters, or steps by the wrong gradients."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence, listed
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.engine.access import gradient_of


def foreign_optimizer(evidence: Evidence) -> Iterator[Finding]:
    """The optimiser holds parameters that this loss never meets, in place of some that it does.

    Holding only a part of the model, or more than this loss trains, can be meant.
    """
    if evidence.optimizer is None:
        return
    held = set(evidence.optimizer.params)
    own = set(evidence.model.parameters()) if evidence.model is not None else set()
    strangers = [x for x in held - own if x.requires_grad and x not in evidence.gradients]
    left_out = [
        x for x in evidence.nodes if x.op is None and x not in held and (x in own or not own)
    ]
    if strangers and left_out and (own or held.isdisjoint(evidence.gradients)):
        yield Finding(
            "foreign_optimizer",
            listed(list(map(evidence.name, left_out))),
            f"the optimiser holds {len(strangers)} parameter{'s' * (len(strangers) > 1)} that the "
            "loss does not depend on, and not these, which will never change.",
            "Make the optimiser from this model's parameters, once the model is complete.",
        )


def never_zeroed(evidence: Evidence) -> Iterator[Finding]:
    """A `.grad` is this pass's gradient plus one that a step has already used.

    Adding up the gradients of several batches before one step is sound, and does not match.
    """
    recent = evidence.optimizer.recent_gradients if evidence.optimizer is not None else ()
    for parameter, used in recent:
        stored, own = gradient_of(parameter), evidence.gradients.get(parameter)
        if stored is None or own is None or gradient_of(evidence.loss) is None:
            continue
        stored, own = (np.ravel(each)[: len(used)] for each in (stored, own))
        rounding = 64 * np.finfo(stored.dtype).eps * np.abs([stored, own]).max(initial=0)
        carried = stored - own
        if np.abs(carried).max(initial=0) > 4 * rounding and np.allclose(
            carried, used, 0, rounding
        ):
            yield Finding(
                "never_zeroed",
                evidence.name(parameter),
                "its .grad still holds the gradient of the step before, so every step goes by the "
                "sum of all gradients so far.",
                "Call optimizer.zero_grad() before each backward().",
            )
            return
