"""Backpropagation: apply the chain rule to a recorded graph.

A node's gradient is the sum of what its consumers send it, so it must wait for all of them.
Every consumer is younger than its inputs: visiting the youngest node first is all it takes, with
no topological sort. `backpropagate` is that walk, `contribution` calls one rule, and `backward`
stores the results.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np
from numpy import float64, ndarray

from tinygrad_ann.engine import infinities, mistakes, release
from tinygrad_ann.engine.infinities import Pass
from tinygrad_ann.engine.primitive import as_seen, inputs_as_seen
from tinygrad_ann.engine.tensor import Tensor, value_of
from tinygrad_ann.engine.values import Operand, fitted, has_nan, shape_of
from tinygrad_ann.ops.indexing import Piece, assemble
from tinygrad_ann.ops.shapes import astype, sum_to


# A rule may divide by zero on a branch that the result does not use, which deserves no warning.
@np.errstate(all="ignore")
def backward(root: Any, gradient: Any = None) -> None:
    """Fill in `.grad` for every tensor that this one was computed from.

    Leaves add to the gradient that they already have. A tensor with several elements needs
    `gradient`, the gradient of the final result with respect to it.
    """
    value = value_of(root)
    if not root._requires_grad or (gradient is None and value.size != 1):
        raise mistakes.cannot_start_from(root)
    if gradient is None:
        seed = value**0  # ∂root/∂root is 1, in the root's shape and dtype
    else:
        seed = fitted(value_of(gradient), value, "The gradient passed to backward()")

    gradients = dict(backpropagate(root, seed))
    release.review(root, gradients)  # frees the graphs of earlier steps, and refuses to reuse them
    for tensor, grad in gradients.items():  # last of all, so that a pass that fails changes nothing
        if tensor._grad is not None and tensor._op is None:
            grad = tensor._grad + grad
        if tensor._requires_grad:  # unless it has been frozen since the forward pass
            tensor._grad, tensor._owns_grad = grad, False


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
    this_pass = Pass(root, seed)  # looked at only if a NaN turns up
    sums: dict[Tensor, Operand] = {root: seed}  # what each node has been sent so far
    pieces: dict[Tensor, list[Piece]] = {}  # `x[i]` sends only (i, gradient), not a whole array
    waiting = {-root._born: root}  # the nodes that have been sent something, by age: that is −born
    youngest_first = [-root._born]  # those ages as a heap, which pops the smallest

    while youngest_first:
        node = waiting.pop(heappop(youngest_first))
        grad = sums.pop(node, None)
        if pieces and node in pieces:
            assembled = assemble(pieces.pop(node), node.shape)
            grad = assembled if grad is None else grad + assembled
        if not node._live and node._op is not None:  # release.py has cut it from its inputs
            raise mistakes.released(node)
        yield node, grad

        output, seen = node._output, node._seen
        if differentiable and node._live:
            output, seen = as_seen(node, output), inputs_as_seen(node)
        for position in node._live:
            x = node._inputs[position]
            if within is not None and x not in within:
                continue
            part = contribution(node, position, grad, output, seen, this_pass)
            if type(part) is Piece:
                pieces.setdefault(x, []).append(part)
            elif x in sums:
                sums[x] = sums.pop(x) + part  # once popped, NumPy may reuse the old sum's memory
                continue  # `x` is waiting already
            else:
                sums[x] = part
            if (age := -x._born) not in waiting:
                waiting[age] = x
                heappush(youngest_first, age)


def contribution(
    node: Tensor,
    position: int,
    grad: Operand,
    output: Operand,
    inputs: Sequence[Operand],
    this_pass: Pass | None = None,
) -> Operand:
    """What `node`, whose gradient is `grad`, sends to one input: in that input's shape and dtype.

    Indexing answers with a `Piece`, which `assemble` turns into an array.
    """
    # The chain rule. All four branches call the input's rule: `rule(grad, output, *inputs)`.
    op, options = node._op, node._options
    if op.variadic:
        part = op.rules[0](grad, output, inputs, position, **options)
    elif options or len(inputs) > 2:
        part = op.rules[position](grad, output, *inputs, **options)
    elif len(inputs) == 2:  # Python makes the call faster without * and **
        part = op.rules[position](grad, output, inputs[0], inputs[1])
    else:
        part = op.rules[0](grad, output, inputs[0])

    # Usually that is the answer: it has the input's shape and dtype, and no new NaN.
    x = inputs[position]
    if type(part) is type(x) is float64 and part == part:  # only NaN differs from itself
        return part
    may_be_nan = op.kind == "pointwise" and part is not grad  # it is `grad` times a slope
    if type(part) is ndarray and part.shape == x.shape and part.dtype is x.dtype:
        if not (may_be_nan and has_nan(part)):
            return part
    elif type(part) is Piece:
        return part

    # Otherwise mend it here, so that no rule has to.
    if may_be_nan:
        part = infinities.resolve(part, node, position, grad, this_pass)  # some 0 × ∞ are 0
    if part is None or shape_of(part) != x.shape:
        mistakes.require_broadcast(op, position, part, output, inputs)
        part = sum_to(part, x.shape)  # an input that was broadcast was used many times
    return part if getattr(part, "dtype", None) is x.dtype else astype(part, x.dtype)
