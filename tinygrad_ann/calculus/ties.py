"""Keep higher derivatives right where elements tie.

Tied elements share a gradient equally. Sharing a second time, in the derivative of that gradient,
would be wrong: Σ sort(v)² is Σ v², whatever ties. So the graph of a derivative is built from twins
of the nodes, in which each tie is broken one way, as it would be at a point just beside this one.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.primitive import Primitive, Rule, primitive, primitive_of
from tinygrad_ann.engine.tensor import Record, Tensor, from_record, value_of
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.ops.reductions import _max, _min
from tinygrad_ann.ops.sorting import _sort

# Each of these gives inputs that are in the same order but have no ties, or None if none have.


def _off_zero(record: Record) -> list[Value] | None:
    (x,) = record.seen
    return None if np.all(x) else [x + (x == 0)]


def _first_wins(record: Record) -> list[Value] | None:
    a, b = record.seen
    return [np.where(a >= b, 1.0, -1.0), 0.0] if np.any(a == b) else None


def _ranks(record: Record) -> list[Value] | None:
    (x,) = record.seen
    flat = np.ravel(x)
    if len(np.unique(flat)) == flat.size or np.isnan(flat).any():
        return None
    return [flat.argsort(kind="stable").argsort().reshape(x.shape).astype(float)]


_UNTIE: dict[Primitive | None, Callable[[Record], list[Value] | None]] = {
    primitive_of(ops.abs): _off_zero,
    **dict.fromkeys(map(primitive_of, (ops.maximum, ops.minimum)), _first_wins),
    **dict.fromkeys(map(primitive_of, (_max, _min, _sort)), _ranks),
}


def _rule_at(rule: Rule, point: list[Value], g: Operand, *_: Operand, **options: Any) -> Operand:
    return rule(g, *point, **options)


def one_sided(nodes: Collection[Tensor]) -> dict[Tensor, Tensor]:
    """A twin for each of `nodes`, which come oldest first, that has a tie or depends on one."""
    twins: dict[Tensor, Tensor] = {}
    for node in nodes:
        if not twins and node.op not in _UNTIE:
            continue
        record: Any = node.record
        op = record.op
        is_inner = any(record.inputs[i] in nodes for i in record.live)
        if is_inner and op in _UNTIE and (untied := _UNTIE[op](record)):
            point = [op.evaluate(untied, record.options), *untied]
            op = replace(op, rules=tuple(partial(_rule_at, rule, point) for rule in op.rules))
        if op is not record.op or any(record.inputs[i] in twins for i in record.live):
            inputs = [twins.get(x, x) if isinstance(x, Tensor) else x for x in record.inputs]
            twins[node] = from_record(record._replace(op=op, inputs=tuple(inputs)))
    return twins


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
