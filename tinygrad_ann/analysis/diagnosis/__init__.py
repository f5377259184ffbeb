"""Name the mistakes that a recorded graph shows, each with where it is and how to fix it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.nn.module import Module
from tinygrad_ann.optim import Optimizer

if TYPE_CHECKING:
    from tinygrad_ann.analysis.diagnosis.findings import Findings

__all__ = ["diagnose"]


def diagnose(
    loss: Tensor, model: Module | None = None, optimizer: Optimizer | None = None
) -> Findings:
    """List the mistakes in the pass that computed `loss`. The list is empty if it is healthy.

    Each finding has a `kind`, `where` it is, the `problem` and the `fix`. With `model`, parameters
    that the loss does not reach are found too. With `optimizer`, so are a mix-up of models and
    gradients that were never zeroed. It works before or after `backward()`, and changes nothing.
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
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be an Optimizer or None, not {type(optimizer).__name__}.")

    from tinygrad_ann.analysis.diagnosis.checks import run_checks  # keeps the package quick to load

    return run_checks(loss, model, optimizer)
