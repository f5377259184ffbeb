"""A recorded graph as facts, with no drawing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinygrad_ann.analysis.explanations.derivation import Explanation
    from tinygrad_ann.engine.tensor import Tensor

__all__ = ["explain"]


def explain(loss: Tensor, wrt: Tensor) -> Explanation:
    """The chain rule for the gradient of `loss` with respect to `wrt`, with the numbers filled in.

    The result prints as text and shows as LaTeX in a notebook. It goes node by node, and then
    lists the largest paths. Its `.total` is the gradient. No `.grad` is read or changed.
    """
    from tinygrad_ann.analysis.explanations.derivation import (
        explanation_of,  # keeps the package quick to load
    )

    return explanation_of(loss, wrt)
