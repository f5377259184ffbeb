"""Answer a question about the graph between some inputs and outputs: its Jacobian, say.

All that reads a graph for a derivative happens in one `Composite`. So a tracer can take it as a
single step, and need not have the graph at hand until it carries that step out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.calculus.mapping import vmap
from tinygrad_ann.calculus.sweeps import Nodes, pull_back, push_forward, span
from tinygrad_ann.calculus.ties import twins_behind
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.mode import is_recording, is_traced, using
from tinygrad_ann.engine.primitive import Operation, primitive
from tinygrad_ann.engine.tensor import Tensor, constant, value_of
from tinygrad_ann.engine.values import Operand, Shape
from tinygrad_ann.ops import batching

Question: TypeAlias = Literal["values", "backward", "forward", "jacobian", "gradients"]

MOST_ELEMENTS = 2**23  # in all the gradients of one block of a Jacobian's rows
FEW_ROWS = 3  # for which a loop is quicker than `vmap`


def answer(
    question: Question,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    seeds: Sequence[Operand] = (),
    weights: Sequence[Tensor] = (),
) -> list[Tensor]:
    """The outputs' values and then the derivatives; for "gradients", the derivatives alone.

    They require a gradient only if they depend on something else that does. Without `seeds`,
    "backward" starts from ones. The outputs must reach `weights` only through the inputs.
    """
    groups = inputs, outputs, [x if isinstance(x, Tensor) else Tensor(x) for x in seeds], weights
    tensors = [x for group in groups for x in group]
    return list(_ANSWER(*tensors, question=question, counts=tuple(map(len, groups))))


def _answer(*tensors: Tensor, question: Question, counts: tuple[int, ...]) -> tuple[Tensor, ...]:
    edges = pairwise(accumulate(counts, initial=0))
    xs, ys, given, weights = (tensors[start:stop] for start, stop in edges)
    if question == "gradients":
        return _gradients(xs, ys[0])
    within, others = span(xs, ys)
    if weights:
        _refuse_direct_use(weights, xs, ys, within)
    in_a_graph = is_recording() and bool(others)
    is_seeded = is_recording() and any(seed.requires_grad for seed in given)
    seeds = [x if is_seeded or is_traced() else value_of(x) for x in given]

    found: list[Operand] = []
    with using(recording=in_a_graph or is_seeded):
        if question == "jacobian":
            found = _jacobian(xs, ys, within, in_a_graph)
        elif question == "forward":
            found = _or_zeros(push_forward(zip(xs, seeds), ys, within, in_a_graph), ys)
        elif question != "values":
            seeds = seeds or [np.ones(y.shape, y.dtype)[()] for y in ys]
            found = _or_zeros(pull_back(zip(ys, seeds), xs, within, in_a_graph), xs)
    return *(y if in_a_graph else y.detach() for y in ys), *map(_as_tensor, found)


def _gradients(xs: Sequence[Tensor], y: Tensor) -> tuple[Tensor, ...]:
    twins = twins_behind(y, xs)
    ends, seed = [*xs, *twins], np.ones(y.shape, y.dtype)[()]
    found = _or_zeros(pull_back([(y, seed)], ends, span(ends, [y]).nodes, is_recording()), ends)
    for position, part in zip(twins.values(), found[len(xs) :]):
        found[position] = found[position] + part
    return tuple(
        g if g.requires_grad else _constant_in(g, x) for g, x in zip(map(_as_tensor, found), xs)
    )


def _as_tensor(x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else constant(x)


_ANSWER = Composite(_answer, _answer)
# A gradient that happens to be constant must still be in the graph, so that its own gradient is 0.
_constant_in: Operation = primitive(
    "constant",
    lambda value, x: value,
    None,
    lambda g, y, value, x: np.zeros(x.shape, x.dtype),
    batches=batching.leading,
)


def _refuse_direct_use(
    weights: Sequence[Tensor], xs: Sequence[Tensor], ys: Sequence[Tensor], within: Nodes
) -> None:
    since = xs[-1].born + 1 if len(within) > len(xs) else 0  # else the result may be an old one
    users = {x for x in ancestors(ys, since) if x.born >= since}.difference(xs)
    used = [x.record.inputs[i] for x in users for i in x.record.live]
    if not set(weights).isdisjoint((*used, *ys)):
        raise ValueError(
            "The function uses a tensor directly that it was also given to differentiate, and "
            "only uses of its argument would count. For a model's weights, write "
            "tg.gradients(loss, model.parameters()), or run the model by nn.functional_call. "
            "To hold the direct use constant, write .detach() there."
        )


def _or_zeros(derivatives: Sequence[Operand], likes: Sequence[Tensor]) -> list[Operand]:
    return [
        np.zeros(x.shape, x.dtype if x.dtype.kind == "f" else float)[()] if d is None else d
        for d, x in zip(derivatives, likes)
    ]


def _jacobian(
    xs: Sequence[Tensor], ys: Sequence[Tensor], within: Nodes, in_a_graph: bool
) -> list[Operand]:
    """For each output in turn, its derivative with respect to each input."""
    # A user's rule is sure to work on arrays, which only a loop can give it.
    is_ours = all(node.op is None or node.op.built_in for node in within)
    most = max(MOST_ELEMENTS // (1 + sum(node.size for node in within)), 1) if is_ours else 1

    def rows(y: Tensor) -> list[Operand]:
        return _for_each_unit(lambda g: pull_back([(y, g)], xs, within, in_a_graph), y, xs, most)

    def columns(x: Tensor) -> list[Operand]:
        return _for_each_unit(lambda t: push_forward([(x, t)], ys, within, in_a_graph), x, ys, most)

    # A row takes one sweep backward. A column takes one forward, which is some times dearer.
    if sum(y.size for y in ys) <= 8 * sum(x.size for x in xs):
        blocks = [block for y in ys for block in rows(y)]
    else:
        blocks = [ops.moveaxis(block, 0, -1) for row in zip(*map(columns, xs)) for block in row]
    wanted = ((y.shape + x.shape, x.dtype) for y in ys for x in xs)
    return [_fit(block, *how) for block, how in zip(blocks, wanted)]


def _fit(block: Operand, shape: Shape, dtype: Any) -> Operand:
    block = ops.reshape(block, shape)
    return block if block.dtype == dtype else ops.astype(block, dtype)


def _for_each_unit(
    sweep: Callable[[Operand], list[Operand]], start: Tensor, ends: Sequence[Tensor], most: int
) -> list[Operand]:
    """For each of `ends`, a stack of what `sweep` gives for a 1 in each element of `start`.

    At `most` so many are swept at once.
    """
    size, dtype, parts = start.size, start.dtype if start.dtype.kind == "f" else float, []
    for first in range(0, size, most):
        units = np.eye(min(most, size - first), size, first, dtype).reshape(-1, *start.shape)
        if len(units) > FEW_ROWS:
            parts.append(vmap(lambda unit: tuple(_or_zeros(sweep(unit), ends)))(constant(units)))
        else:
            parts += [[x[None] for x in _or_zeros(sweep(unit), ends)] for unit in units]
    if not parts:
        return [np.zeros((0, *end.shape)) for end in ends]
    return [each[0] if len(each) == 1 else ops.concatenate(each) for each in zip(*parts)]
