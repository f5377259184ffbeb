"""Say what went wrong in an operation or a backward pass, and what to write instead."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tinygrad_ann.engine.values import Operand, Value, shape_of

if TYPE_CHECKING:
    from tinygrad_ann.engine.primitive import Primitive
    from tinygrad_ann.engine.tensor import Tensor


class Refusal(ValueError):
    """An error from a `forward` that says all there is to say, and needs no shapes added."""


def wrong_count(op: Primitive, inputs: Sequence[Operand]) -> TypeError:
    """The error for a call with too many inputs, or too few."""
    return TypeError(
        f"{op} takes {len(op.rules)} input(s), one for each rule, but got {len(inputs)}. "
        "Options are passed by keyword."
    )


def add_shapes(error: ValueError, op: Primitive, values: Sequence[Value]) -> None:
    """Make an error of NumPy's name the operation and the shapes that it was given."""
    if not isinstance(error, Refusal):
        shapes = " and ".join(str(np.shape(value)) for value in values[:8])
        error.args = (f"{op} failed on shape {shapes}: {error}", *error.args[1:])


def cannot_start_from(root: Tensor) -> Exception:
    """The error for a tensor on which `backward()` makes no sense."""
    if not root.requires_grad:
        return RuntimeError(
            "This tensor has no graph to go back through: it was computed under no_grad, or "
            "from tensors that were not made with requires_grad=True, or only through "
            "operations that have no gradient, such as argmax and comparisons."
        )
    return ValueError(
        f"backward() needs a single number, not shape {root.shape}. Reduce it first, as in "
        ".sum().backward(), or pass the gradient of the result: .backward(gradient)."
    )


def released(node: Tensor) -> RuntimeError:
    """The error for a node that is used again after the weights behind it have moved on."""
    what = repr(node.name) if node.name else f"this {node.op}"
    return RuntimeError(
        f"The graph behind {what} was released: it went through backward(), and then a parameter "
        "that it depends on changed. Recompute it from the current parameters, or use .detach() "
        "to carry only its value into the next step."
    )


def require_broadcast(
    op: Primitive, position: int, part: Operand, output: Operand, inputs: Sequence[Operand]
) -> None:
    """Refuse a rule's result that lacks its input's shape, unless broadcasting explains that."""
    if part is None:
        raise TypeError(f"The rule of {op} for input {position} returned None, not a gradient.")
    shape = shape_of(part)
    if shape != output.shape or not (op.kind == "pointwise" or _broadcast(inputs, output)):
        raise ValueError(
            f"The rule of {op} for input {position} returned shape {shape}, "
            f"but that input has shape {inputs[position].shape}."
        )


def _broadcast(inputs: Sequence[Operand], output: Operand) -> bool:
    try:
        return bool(np.broadcast_shapes(*map(shape_of, inputs)) == output.shape)
    except ValueError:
        return False
