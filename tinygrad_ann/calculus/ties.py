"""Keep higher derivatives right where elements tie.

Tied elements share a gradient equally. Sharing a second time, in the derivative of that gradient,
would be wrong: Σ sort(v)² is Σ v², whatever ties. So the graph of a derivative is built from twins
of the nodes, in which each tie is broken one way, as it would be at a point just beside this one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.infinities import undecided
from tinygrad_ann.engine.primitive import Primitive, Rule, inputs_as_seen, primitive, primitive_of
from tinygrad_ann.engine.tensor import Tensor, from_record, value_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.reductions import Axis, _max, _min, aligned
from tinygrad_ann.ops.sorting import _sort


class _Ties(NamedTuple):
    """How to find an operation's ties, and inputs that are in the same order but have none."""

    found: Callable[..., Operand]  # from the output, the inputs and the options
    broken: Callable[..., list[Value]]  # from the inputs


def _shares_extreme(y: Operand, x: Operand, axis: Axis, keepdims: bool) -> Operand:
    return ops.sum(x == aligned(y, x, axis), axis) > 1


def _ranks(x: Value) -> list[Value]:
    return [np.ravel(x).argsort(kind="stable").argsort().reshape(x.shape).astype(float)]


_OF_TWO = _Ties(lambda y, a, b: a == b, lambda a, b: [np.where(a >= b, 1.0, -1.0), 0.0])
_TIES: dict[Primitive | None, _Ties] = {
    primitive_of(ops.abs): _Ties(lambda y, x: x == 0, lambda x: [x + (x == 0)]),
    primitive_of(ops.maximum): _OF_TWO,
    primitive_of(ops.minimum): _OF_TWO,
    primitive_of(_max): _Ties(_shares_extreme, _ranks),
    primitive_of(_min): _Ties(_shares_extreme, _ranks),
    primitive_of(_sort): _Ties(lambda y, x, axis: ops.diff(y, axis=axis) == 0, _ranks),
}


def _is_inner(node: Tensor, nodes: Collection[Tensor]) -> bool:
    record = node.record
    return any(record.inputs[i] in nodes for i in record.live)


def unless_tied(results: list[Operand], nodes: Collection[Tensor]) -> list[Operand]:
    """For a tracer, which cannot look for ties: `results`, which are undecided if there are any."""
    found = [
        ops.any(_TIES[node.op].found(node, *inputs_as_seen(node), **node.record.options))
        for node in nodes
        if node.op in _TIES and _is_inner(node, nodes)
    ]
    if not found:
        return results
    # A factor is part of the results' derivatives too, so a compiler cannot drop it as unused.
    one = undecided(ops.where(reduce(ops.logical_or, found), np.nan, 1.0))
    return [x if x is None else x * ops.astype(one, x.dtype) for x in results]


def _rule_at(rule: Rule, point: list[Value], g: Operand, *_: Operand, **options: Any) -> Operand:
    return rule(g, *point, **options)


@np.errstate(invalid="ignore")
def one_sided(nodes: Collection[Tensor]) -> dict[Tensor, Tensor]:
    """A twin for each of `nodes`, which come oldest first, that has a tie or depends on one."""
    twins: dict[Tensor, Tensor] = {}
    for node in nodes:
        if not twins and node.op not in _TIES:
            continue
        record: Any = node.record
        op, ties = record.op, _TIES.get(node.op) if _is_inner(node, nodes) else None
        if ties and np.any(ties.found(record.output, *record.seen, **record.options)):
            untied = ties.broken(*record.seen)
            point = [op.evaluate(untied, record.options), *untied]
            op = replace(op, rules=tuple(partial(_rule_at, rule, point) for rule in op.rules))
        if op is not record.op or any(record.inputs[i] in twins for i in record.live):
            inputs = [twins.get(x, x) if isinstance(x, Tensor) else x for x in record.inputs]
            twins[node] = from_record(record._replace(op=op, inputs=tuple(inputs)))
    return twins


def twins_behind(y: Tensor, xs: Sequence[Tensor]) -> dict[Tensor, int]:
    """The twins that stand for some of `xs` in the graph of `y`, each with that one's position."""
    # A twin's record is a copy of its original's, and holds the very same `seen`.
    positions = {id(x.record.seen): i for i, x in enumerate(xs) if x.op is not None}
    oldest = min((x.born for x in xs), default=0)
    behind = ancestors([y], since=oldest) if positions else []
    marks = ((node, positions.get(id(node.record.seen))) for node in behind if node.born > oldest)
    return {node: i for node, i in marks if i is not None and node is not xs[i]}


_shared = primitive(
    "shared_among_ties",
    lambda graph, value: value,
    lambda g, y, graph, value: g,
    None,
    kind="pointwise",
)


def with_value(graph: Operand, value: Value) -> Operand:
    """`value`, with the derivatives of `graph`."""
    return graph if np.array_equal(value_of(graph), value) else _shared(graph, np.asarray(value))
