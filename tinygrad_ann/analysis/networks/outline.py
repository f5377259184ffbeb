"""Outline any model as nested blocks, each with its output shape, activation and parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.analysis.networks.dense import activation_name, evaluating, function_name
from tinygrad_ann.analysis.recorded.provenance import (
    live_inputs,
    module_of,
)
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Shape
from tinygrad_ann.nn.activations import NAMES
from tinygrad_ann.nn.overview import BATCH


@dataclass
class Block:
    """One call of a module. Its `parameters` include those of its `parts`."""

    name: str
    description: str
    activation: str
    input_shape: Shape | None
    output_shape: Shape | None
    parameters: int
    frozen: bool = False
    is_chain: bool = False  # whether its parts feed each other in turn, with nothing in between
    parts: list[Block] = field(default_factory=list)

    def leaves(self, depth: float) -> list[Block]:
        """The blocks that have no parts, or that lie `depth` levels inside this one."""
        if not self.parts or depth <= 0:
            return [self]
        return [leaf for part in self.parts for leaf in part.leaves(depth - 1)]


def outline(model: nn.Module, input_shape: int | Sequence[int]) -> tuple[Block, int]:
    """The whole model as a block, and the number of its parameters that are trainable."""
    summary = nn.summary(model, input_shape)
    shape = tuple(np.atleast_1d(input_shape).tolist())
    whole = _block(
        model, "", shape, None if summary.rows[0].depth else summary.rows[0].output_shape
    )
    applied = _activations_in_forward(model, shape)
    open_blocks = [whole]
    for row in summary.rows:
        if row.depth:
            del open_blocks[row.depth :]
            block = _block(row.module, row.path, row.input_shape, row.output_shape)
            if calls := applied.get(id(row.module)):
                block.activation = ", ".join(filter(None, [block.activation, calls.pop(0)]))
            open_blocks[-1].parts.append(block)
            open_blocks.append(block)
            for each in open_blocks:
                each.parameters += row.parameters
    whole.parameters = summary.total
    return whole, summary.trainable


def _activations_in_forward(model: nn.Module, shape: Shape) -> dict[int, list[str]]:
    """For each call of each module, the activation that its caller applies to the result, or ""."""
    has_frozen = not all(each.requires_grad for each in model.parameters())  # they record nothing
    with evaluating(model):
        x = Tensor(np.zeros((BATCH, *shape), np.float32), requires_grad=has_frozen)
        result = model(x)
    results = result if isinstance(result, (tuple, list)) else [result]
    calls: dict[int, dict[int, str]] = defaultdict(dict)
    for node in ancestors(filter(is_tensor, results)):
        calls[id(module_of(node))].setdefault(id(node.record.scope), "")
        for source in live_inputs(node) if function_name(node) in NAMES else ():
            if source.record.scope and source.record.scope[2] is node.record.scope:
                calls[id(module_of(source))][id(source.record.scope)] = activation_name(
                    function_name(node)
                )
    return {module: list(names.values()) for module, names in calls.items()}


def _block(module: nn.Module, path: str, given: Shape | None, made: Shape | None) -> Block:
    description, activation = module.constructor_call(), ""
    if isinstance(module, (nn.Layer, nn.Neuron)):
        sizes = (module.n_in, module.n_out) if isinstance(module, nn.Layer) else (module.n_in,)
        description = f"{type(module).__name__}({', '.join(map(str, sizes))})"
        activation = activation_name(module.activation) if module.activation is not None else ""
    parameters = module.parameters()
    frozen = bool(parameters) and not any(each.requires_grad for each in parameters)
    is_chain = isinstance(module, nn.Sequential) and all(
        isinstance(part, nn.Module) for part in module
    )
    return Block(path, description, activation, given, made, 0, frozen, is_chain)
