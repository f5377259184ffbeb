"""Apply the chain rule between chosen tensors of a graph, in either direction.

`pull_back` carries gradients from outputs to inputs, and `push_forward` carries tangents from
inputs to outputs. Both use the same rules, and neither touches any `.grad`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.calculus.ties import one_sided, unless_tied, with_value
from tinygrad_ann.engine import mistakes
from tinygrad_ann.engine.backward import backpropagate, contribution
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.infinities import resolve_tangent, typical
from tinygrad_ann.engine.mode import is_traced, using
from tinygrad_ann.engine.primitive import (
    Operation,
    as_seen,
    inputs_as_seen,
    primitive,
    primitive_of,
)
from tinygrad_ann.engine.tensor import Record, Tensor, from_record, value_of
from tinygrad_ann.engine.values import Operand, shape_of
from tinygrad_ann.ops.indexing import Piece, getitem, join

Nodes: TypeAlias = dict[Tensor, None]  # an ordered set: the inputs, then the rest, oldest first
Seeds: TypeAlias = Iterable[tuple[Operand, Operand]]  # where a sweep starts, and with what
Direction: TypeAlias = Callable[[Seeds, Sequence[Operand], Nodes, bool], list[Operand]]


class Span(NamedTuple):
    """The part of a graph that leads from some inputs to some outputs."""

    nodes: Nodes  # the inputs, and whatever both depends on them and goes into the outputs
    others: list[Tensor]  # whatever else requires a gradient and goes into the outputs


def span(inputs: Sequence[Tensor], outputs: Iterable[Operand]) -> Span:
    """Find what lies between. Nothing older than the inputs can, so the search stops there."""
    oldest = min((x.born for x in inputs), default=0)
    roots = [y for y in outputs if isinstance(y, Tensor) and y.requires_grad]
    nodes: Nodes = dict.fromkeys(inputs)
    others = []
    for node in ancestors(roots, since=oldest):
        if node.born >= oldest and node.op is not None:
            _, sources, _, _, _, live, _ = node.record
            if not live:
                raise mistakes.released(node)
            if any(sources[position] in nodes for position in live):
                nodes[node] = None
        elif node.requires_grad and node not in nodes:
            others.append(node)
    return Span(nodes, others)


def variable(x: Operand) -> Tensor:
    """A new node with the value of `x`, to differentiate with respect to.

    Every derivative gets nodes of its own, which is what keeps nested derivatives apart.
    """
    if callable(x):
        raise TypeError(
            f"A derivative is taken with respect to numbers, not a {type(x).__name__}. For a "
            "model's weights, use loss.backward() or tg.gradients(loss, model.parameters())."
        )
    node: Tensor = _VARIABLE(x if isinstance(x, Tensor) else Tensor(x))
    return node


def _new_node(x: Tensor) -> Tensor:
    if x.requires_grad:
        return x.copy()
    source = x.detach() if x.dtype.kind == "f" else x.astype(np.float64)
    source.requires_grad = True
    node = source.copy()
    source.requires_grad = False  # so no enclosing derivative takes it for somebody's weight
    return node


_VARIABLE = Composite(_new_node, _new_node)
# Several outputs become one root. Its gradient is the list of theirs, which it hands out.
_bundle: Operation = primitive(
    "bundle",
    lambda outputs: np.float64(0),
    lambda gradients, y, outputs, position: gradients[position],
    variadic=True,
)


def _sweep(
    direction: Direction, seeds: Seeds, ends: Sequence[Operand], within: Nodes, differentiable: bool
) -> list[Operand]:
    """Ties share the values of a sweep, but take sides in its graph, if it has one."""
    if not differentiable:
        return direction(seeds, ends, within, is_traced())
    if is_traced():
        return unless_tied(direction(seeds, ends, within, True), within)
    twins = one_sided(within)
    if not twins:
        return direction(seeds, ends, within, True)
    seeds = list(seeds)
    values = direction([(start, value_of(seed)) for start, seed in seeds], ends, within, False)

    def twin(x: Operand) -> Operand:
        return twins.get(x, x) if isinstance(x, Tensor) else x

    seeds = [(twin(start), seed) for start, seed in seeds]
    graphs = direction(seeds, list(map(twin, ends)), dict.fromkeys(map(twin, within)), True)
    return list(map(with_value, graphs, values))


def pull_back(
    gradients: Seeds, inputs: Sequence[Tensor], within: Nodes, differentiable: bool
) -> list[Operand]:
    """Given pairs of an output and its gradient, find each input's, or None if it is not used."""
    return _sweep(_backward, gradients, inputs, within, differentiable)


def push_forward(
    tangents: Seeds, outputs: Sequence[Operand], within: Nodes, differentiable: bool
) -> list[Operand]:
    """Given pairs of an input and its tangent, find each output's, or None if it does not move."""
    return _sweep(_forward, tangents, outputs, within, differentiable)


@np.errstate(all="ignore")
def _backward(
    gradients: Seeds, inputs: Sequence[Tensor], within: Nodes, differentiable: bool
) -> list[Operand]:
    pairs = [(y, g) for y, g in gradients if isinstance(y, Tensor) and y in within]
    if not pairs:
        return [None] * len(inputs)
    root, seed = pairs[0]
    if len(pairs) > 1:
        outputs, seed = zip(*pairs)
        live = range(len(outputs))
        root = from_record(Record(primitive_of(_bundle), outputs, outputs, {}, np.float64(0), live))
    found: dict[Tensor, Operand] = dict.fromkeys(inputs)
    for node, grad in backpropagate(root, seed, within, differentiable):
        if node in found:
            found[node] = grad
    return [found[x] for x in inputs]


@np.errstate(all="ignore")
def _forward(
    tangents: Seeds, outputs: Sequence[Operand], within: Nodes, differentiable: bool
) -> list[Operand]:
    found = dict(tangents)
    for node in within:
        _, sources, inputs, _, output, live, _ = node.record
        moving = {i: found[sources[i]] for i in live if sources[i] in found}
        if not moving or node in found:
            continue
        if differentiable:
            output, inputs = as_seen(node, output), inputs_as_seen(node)
        tangent = _tangent(node, moving, output, inputs)
        found[node] = tangent if tangent.dtype == node.dtype else ops.astype(tangent, node.dtype)
    return [found.get(y) if isinstance(y, Tensor) else None for y in outputs]


def _tangent(
    node: Tensor, moving: dict[int, Operand], output: Operand, inputs: Sequence[Operand]
) -> Operand:
    """How fast `node` moves, if the inputs at the positions in `moving` move at those rates."""
    op: Any = node.op
    options = node.record.options
    if op.kind == "pointwise" and not op.variadic:
        # A pointwise rule multiplies by the slope, and that is the same in either direction.
        parts = []
        for position, tangent in moving.items():
            if tangent.shape != node.shape:
                tangent = ops.broadcast_to(tangent, node.shape)
            part = op.rules[position](tangent, output, *inputs, **options)
            if shape_of(part) != node.shape:
                raise ValueError(
                    f"The rule of {op} for input {position} returned shape {shape_of(part)}, but "
                    f"a pointwise rule keeps the shape of g, {node.shape}."
                )
            parts.append(
                part if part is tangent else resolve_tangent(part, node, position, tangent)
            )
        return sum(parts[1:], parts[0])
    if op.kind == "linear" and len(moving) == len(inputs):
        return op.apply(*moving.values(), **options)  # a linear map is its own derivative
    tangent = _by_transposing(node, moving, output, inputs)
    if op.kind == "linear" or is_traced():
        return tangent
    infinite = {i: ~np.isfinite(value_of(t)) for i, t in moving.items()}
    if any(map(np.count_nonzero, infinite.values())):  # an input that is 0 must not hide these
        marks = {i: mask.astype(moving[i].dtype) for i, mask in infinite.items()}
        reached = _by_transposing(node, marks, *typical(node.record, np.random.default_rng(0)))
        tangent = ops.where((reached != 0) & np.isfinite(value_of(tangent)), np.nan, tangent)
    return tangent


def _by_transposing(
    node: Tensor, moving: dict[int, Operand], output: Operand, inputs: Sequence[Operand]
) -> Operand:
    """A rule computes Jᵀg, which is linear in g. Pulling a tangent back through it gives J·t."""
    pairs = []
    with using(recording=True):
        g = variable(np.ones(node.shape, node.dtype))
        for position, tangent in moving.items():
            part = contribution(node, position, g, output, inputs)
            if type(part) is Piece:
                part, tangent = part.values, getitem(tangent, join(part.key, iter(part.arrays)))
            pairs.append((part, tangent))
    between = span([g], [part for part, _ in pairs])
    (tangent,) = _backward(pairs, [g], between.nodes, isinstance(output, Tensor))
    return np.zeros(node.shape, node.dtype) if tangent is None else tangent
