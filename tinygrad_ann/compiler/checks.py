"""Hand a call back to the eager engine: a NaN gradient may be a 0 × ∞ that it can decide."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.compiler.graph import Node
from tinygrad_ann.engine.infinities import Undecided, refuse_nan
from tinygrad_ann.engine.primitive import primitive, primitive_of
from tinygrad_ann.engine.values import Value
from tinygrad_ann.ops.reductions import _sum
from tinygrad_ann.ops.shapes import _reshape, _transpose, spread

# A NaN in any element of any input of these shows in the output.
SPREAD_NAN = frozenset(
    map(
        primitive_of,
        (
            *(ops.add, ops.subtract, ops.multiply, ops.divide, ops.negative, ops.matmul),
            *(_sum, _reshape, _transpose, spread),
        ),
    )
)


def _definition(gradient: Value) -> Value:
    if np.any(gradient != gradient):
        raise Undecided
    return gradient


def _finite(loss: Value) -> Value:
    if (~np.isfinite(loss)).any():
        raise Undecided
    return loss


def _finite_quickly(loss: Value) -> Value:
    return loss if math.isfinite(loss.item()) else _finite(loss)


NO_NAN = primitive_of(primitive("no_nan", _definition, None, kind="pointwise", quick=refuse_nan))
finite = primitive("finite", _finite, None, kind="pointwise", quick=_finite_quickly)
CHECKS = (NO_NAN, primitive_of(finite))


def with_checks(nodes: list[Node], doubtful: set[Node]) -> list[Node]:
    """`nodes`, with a check for NaN wherever it is cheapest to see one in a doubtful node."""
    witness: dict[Node, Node] = {}  # the smallest later node to which a NaN is sure to spread
    for node in reversed(nodes):
        if node not in witness or node.sample.size < witness[node].sample.size:
            witness[node] = node
        for arg in node.args if node.op in SPREAD_NAN and node.sample.size else ():
            if arg not in witness or witness[node].sample.size < witness[arg].sample.size:
                witness[arg] = witness[node]
    watched, checked = {witness.get(node) for node in doubtful}, []
    for node in nodes:
        checked.append(node)
        if node in watched:
            checked.append(replace(node, op=NO_NAN, args=(node,), options={}, opaque=False))
    return checked
