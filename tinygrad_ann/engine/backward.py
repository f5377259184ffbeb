"""Backpropagation: apply the chain rule to a recorded graph.

A node's gradient is the sum of what its consumers send it, so it must wait for all of them.
Every consumer is younger than its inputs: visiting the youngest node first is all it takes.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import float64, ndarray

from tinygrad_ann.engine import release
from tinygrad_ann.engine.mode import MODE
from tinygrad_ann.engine.primitive import (
    Operation,
    as_seen,
    inputs_as_seen,
    primitive,
    shape_of,
    value_of,
)
from tinygrad_ann.engine.values import Operand, Value, fitted, has_nan
from tinygrad_ann.ops.indexing import Piece, assemble
from tinygrad_ann.ops.shapes import astype, sum_to

if TYPE_CHECKING:
    from tinygrad_ann.engine.tensor import Tensor


# A rule may divide by zero on a branch that the result does not use, which deserves no warning.
@np.errstate(all="ignore")
def backward(root: Tensor, gradient: Any = None) -> None:
    """Store the gradient of `root` in `.grad`, throughout its graph."""
    seed = _seed(root, gradient)
    release.outdated_graphs(sparing=root)
    leaves, heavy = [], [root]
    for tensor, grad in backpropagate(root, seed):
        if tensor.op is None:
            leaves.append((tensor, grad))
        else:
            tensor._grad, tensor._grad_shared = grad, True
            if type(grad) is ndarray or type(tensor._seen[0]) is ndarray:
                heavy.append(tensor)
    for leaf, grad in leaves:  # last of all, so that a pass that fails adds nothing
        if leaf._requires_grad:
            leaf._grad = grad if leaf._grad is None else leaf._grad + grad
            leaf._grad_shared = True
    root._was_root = root.op is not None
    release.watch(heavy)


def backpropagate(
    root: Tensor,
    seed: Operand,
    within: Container[Tensor] | None = None,
    differentiable: bool = False,
) -> Iterator[tuple[Tensor, Operand]]:
    """Yield each tensor behind `root` with its finished gradient, given the root's, `seed`.

    Only tensors `within` are visited, if that is given. If `differentiable`, the rules are handed
    Tensors instead of arrays, so the backward pass is itself recorded.
    """
    sums: dict[Tensor, Operand] = {root: seed}
    pieces: dict[Tensor, list[Piece]] = {}  # from indexing: kept small until all have arrived
    waiting = {-root._born: root}
    youngest_first = [-root._born]

    while youngest_first:
        node = waiting.pop(heappop(youngest_first))
        grad = sums.pop(node, None)
        if pieces and node in pieces:
            assembled = assemble(pieces.pop(node), node.shape)
            grad = assembled if grad is None else grad + assembled
        if not node._live and node.op is not None:
            raise release.error(node)
        yield node, grad

        output, inputs = node._output, node._seen
        if differentiable and node._live:
            output, inputs = as_seen(node, output), inputs_as_seen(node)
        for position in node._live:
            x = node._inputs[position]
            if within is not None and x not in within:
                continue
            part = contribution(node, position, grad, output, inputs)
            if type(part) is Piece:
                pieces.setdefault(x, []).append(part)
            elif x in sums:
                sums[x] = sums.pop(x) + part  # NumPy adds in place if nobody else holds the sum
                continue
            else:
                sums[x] = part
            if (age := -x._born) not in waiting:
                waiting[age] = x
                heappush(youngest_first, age)


def contribution(
    node: Tensor, position: int, grad: Operand, output: Operand, inputs: Sequence[Operand]
) -> Operand:
    """What `node`, whose gradient is `grad`, sends to one input: in that input's shape and dtype.

    Indexing answers with a `Piece`, which `assemble` turns into an array.
    """
    op: Any = node.op
    if op.variadic:
        part = op.rules[0](grad, output, inputs, position, **node._options)
    elif len(inputs) == 2 and not node._options:  # spelt out, the commonest call is much quicker
        part = op.rules[position](grad, output, inputs[0], inputs[1])
    elif len(inputs) == 1 and not node._options:
        part = op.rules[0](grad, output, inputs[0])
    else:
        part = op.rules[position](grad, output, *inputs, **node._options)

    x = inputs[position]
    if type(part) is type(x) is float64 and part == part:
        return part  # a scalar that is not NaN needs none of what follows
    if type(part) is ndarray and part.shape == x.shape and part.dtype is x.dtype:
        if part is grad or op.kind != "pointwise" or not has_nan(part):
            return part  # nor does an array that fits
    elif type(part) is Piece:
        return part
    elif part is None:
        raise TypeError(f"The rule of {op} for input {position} returned None, not a gradient.")

    shape = shape_of(part)
    if op.kind == "pointwise" and part is not grad and shape == grad.shape and _may_be_nan(part):
        part = ignore_unused(part, grad)
    if shape != x.shape:
        if shape != output.shape or not (op.kind == "pointwise" or _broadcast(inputs, output)):
            raise ValueError(
                f"The rule of {op} for input {position} returned shape {shape}, "
                f"but that input has shape {x.shape}."
            )
        part = sum_to(part, x.shape)  # an input that was broadcast was used many times
    return part if getattr(part, "dtype", None) is x.dtype else astype(part, x.dtype)


def _zero_if_unused(part: Value, grad: Value) -> Value:
    return np.where((part != part) & ((grad == 0) | (abs(grad) == np.inf)), 0, part)


# 0 × ∞ is NaN, which would let a branch that the result does not use poison all the rest.
ignore_unused: Operation = primitive(
    "ignore_unused",
    _zero_if_unused,
    lambda g, y, part, grad: g * (part == part),
    None,
    kind="pointwise",
    passes_on=True,
)


def _may_be_nan(part: Operand) -> bool:
    if MODE.get()[2] is not None:
        return True  # a traced program must hold for any values
    return has_nan(np.asarray(value_of(part)))


def _broadcast(inputs: Sequence[Operand], output: Operand) -> bool:
    try:
        return bool(np.broadcast_shapes(*map(shape_of, inputs)) == output.shape)
    except ValueError:
        return False


def _seed(root: Tensor, gradient: Any) -> Operand:
    if not root._requires_grad:
        raise RuntimeError(
            "This tensor has no graph to go back through: it was computed under no_grad, or "
            "from tensors that were not made with requires_grad=True."
        )
    if gradient is not None:
        return fitted(value_of(gradient), root._value, "The gradient passed to backward()")
    if not root._value.ndim:
        return root._value.dtype.type(1)
    if root.size != 1:
        raise ValueError(
            f"backward() needs a single number, not shape {root.shape}. Reduce it first, as in "
            ".sum().backward(), or pass the gradient of the result: .backward(gradient)."
        )
    return np.ones(root.shape, root.dtype)
