"""Ask a recorded tensor what made it, and from what."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from tinygrad_ann.engine.primitive import Primitive, Role, is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn import Module, Neuron, Parameter

USERS = "user's "


def spelling(op: Primitive) -> str:
    """The name of `op`. A user's own is marked, so that it is never taken for one of ours."""
    return op.name if op.built_in else USERS + op.name


def op_name(x: Operand) -> str:
    """The `spelling` of the operation that made `x`, or "" for a leaf or a plain value."""
    return spelling(x.op) if is_tensor(x) and x.op else ""


def role_of(x: Operand) -> Role:
    """The part that the operation that made `x` plays in a network, if it declares one."""
    return x.op.role if is_tensor(x) and x.op else ""


def is_rearranged(x: Operand) -> bool:
    """Whether `x` was made by moving numbers about, without changing them."""
    return is_tensor(x) and x.op is not None and x.op.rearranges


def hands_on(op: Primitive, given: Value, result: Value) -> bool:
    """Whether `op` made `result` of its first input with no change that a reader would notice."""
    if not op.passes_on or np.shape(given) != np.shape(result):
        return False
    with np.errstate(all="ignore"):  # not so if it rounded, or silenced a NaN
        return given is result or np.allclose(result, given, 1e-6, 0, equal_nan=True)


def live_inputs(node: Tensor) -> list[Tensor]:
    """The inputs that `node` sends a gradient to."""
    return [node.record.inputs[position] for position in node.record.live]


def before_rearranging(x: Operand) -> Operand:
    """The tensor that the numbers in `x` were computed in."""
    while is_rearranged(x):
        x = x.record.inputs[0]
    return x


def is_weight(x: Operand) -> bool:
    """Whether `x` is a parameter, frozen or not, or a rearranged one."""
    source = before_rearranging(x)
    learned = is_tensor(source) and source.op is None and source.requires_grad
    return learned or isinstance(source, Parameter)


def module_of(node: Tensor) -> Module | None:
    """The innermost module that made `node`, if there was one and it still exists."""
    return node.record.scope[0]() if node.record.scope else None


def rows_of_neurons(nodes: list[Tensor]) -> list[list[Neuron]]:
    """The scalar Neurons that made `nodes`, grouped by how many others come before them."""
    depths: dict[Tensor, int] = {}
    rows: defaultdict[int, dict[Neuron, None]] = defaultdict(dict)
    for node in nodes:
        depths[node] = max((depths[x] for x in live_inputs(node)), default=0)
        neuron = module_of(node)
        if isinstance(neuron, Neuron) and any(x is neuron.bias for x in node.record.inputs):
            rows[depths[node]][neuron] = None
            depths[node] += 1
    return [list(rows[depth]) for depth in sorted(rows)]
