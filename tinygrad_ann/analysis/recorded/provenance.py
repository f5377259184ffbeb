"""Ask a recorded tensor what made it, and from what."""

from __future__ import annotations

from collections import defaultdict

from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn import Module, Neuron, Parameter

# Operations that move numbers about without changing them.
REARRANGING = {"reshape", "transpose", "astype", "identity", "copy", "getitem"}


def op_name(x: Operand) -> str:
    """The name of the operation that made `x`, or "" for a leaf or a plain value."""
    return x.op.name if is_tensor(x) and x.op else ""


def live_inputs(node: Tensor) -> list[Tensor]:
    """The inputs that `node` sends a gradient to."""
    return [node._inputs[position] for position in node._live]


def before_rearranging(x: Operand) -> Operand:
    """The tensor that the numbers in `x` were computed in."""
    while op_name(x) in REARRANGING:
        x = x._inputs[0]
    return x


def is_weight(x: Operand) -> bool:
    """Whether `x` is a parameter, frozen or not, or a rearranged one."""
    source = before_rearranging(x)
    learned = is_tensor(source) and source.op is None and source.requires_grad
    return learned or isinstance(source, Parameter)


def module_of(node: Tensor) -> Module | None:
    """The innermost module that made `node`, if there was one and it still exists."""
    return node._scope[0]() if node._scope else None


def rows_of_neurons(nodes: list[Tensor]) -> list[list[Neuron]]:
    """The scalar Neurons that made `nodes`, grouped by how many others come before them."""
    depths: dict[Tensor, int] = {}
    rows: defaultdict[int, dict[Neuron, None]] = defaultdict(dict)
    for node in nodes:
        depths[node] = max((depths[x] for x in live_inputs(node)), default=0)
        neuron = module_of(node)
        if isinstance(neuron, Neuron) and any(x is neuron.bias for x in node._inputs):
            rows[depths[node]][neuron] = None
            depths[node] += 1
    return [list(rows[depth]) for depth in sorted(rows)]
