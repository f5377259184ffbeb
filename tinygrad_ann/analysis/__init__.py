"""A recorded graph as facts, with no drawing.

Each function imports its workings when it is first called, which keeps the package quick to load.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tinygrad_ann.analysis.explanations.derivation import Explanation
    from tinygrad_ann.analysis.explanations.marking import Marks
    from tinygrad_ann.engine.tensor import Tensor

__all__ = ["explain", "check_backward"]


def explain(
    loss: Tensor,
    wrt: Tensor | Sequence[Tensor],
    *,
    mode: Literal["reverse", "forward"] = "reverse",
    digits: int = 4,
    fold: bool = True,
) -> Explanation:
    """The chain rule for the derivative of `loss` by `wrt`, with the numbers filled in.

    `wrt` is a tensor or a list of them. The result prints as text and shows as LaTeX in a notebook.
    It goes node by node, and then lists the largest paths. Its `.total` is the derivative, and its
    `.table()` the evaluation trace. The options are those of `viz.graph`. No `.grad` is read or
    changed.
    """
    from tinygrad_ann.analysis.explanations.derivation import explanation_of

    return explanation_of(loss, wrt, mode, digits, fold)


def check_backward(
    loss: Tensor, claims: Mapping[Tensor, Any], *, rtol: float = 1e-3, atol: float = 0.0
) -> Marks:
    """Mark gradients that were worked out by hand: `claims` maps tensors to their gradients.

    The report says which are right, which are new mistakes, and which are right steps from a wrong
    gradient further up. It names the usual slips, and shows the right rule. `rtol` allows for
    numbers rounded to four digits; for two decimals, pass `atol=0.005`. No `.grad` is read or
    changed.
    """
    from tinygrad_ann.analysis.explanations.marking import marks_for

    return marks_for(loss, claims, rtol, atol)
