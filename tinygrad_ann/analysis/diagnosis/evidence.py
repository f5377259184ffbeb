"""Gather what `diagnose` reasons from: a graph's nodes, gradients, layers and their names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from tinygrad_ann.analysis.recorded.provenance import (
    before_rearranging,
    is_weight,
    live_inputs,
    module_of,
    op_name,
    role_of,
)
from tinygrad_ann.engine.backward import backpropagate
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.primitive import is_tensor, value_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Operand, Value
from tinygrad_ann.nn import Module
from tinygrad_ann.optim import Optimizer


@dataclass(frozen=True, eq=False)
class WeightUse:
    """One use of a weight, in a matrix product or a convolution."""

    node: Tensor
    weight: Tensor
    position: int  # of the weight among the node's inputs; the other of the first two is the data

    @property
    def data(self) -> Operand:
        """What the layer was applied to."""
        return self.node.record.inputs[1 - self.position]

    @property
    def is_convolution(self) -> bool:
        """Whether the units are channels."""
        return role_of(self.node) == "convolution"

    @property
    def widths(self) -> tuple[int, int]:
        """How many units it takes, and how many it gives."""
        record = self.node.record
        given, made = map(self.by_unit, (record.seen[1 - self.position], record.output))
        return given.shape[1], made.shape[1]

    def by_unit(self, value: Value) -> Value:
        """An array laid out like the layer's input or output, as (observations, units)."""
        value = np.atleast_2d(value if self.position else np.transpose(value))
        value = np.moveaxis(value, 1 if self.is_convolution else -1, -1)
        return value.reshape(-1, value.shape[-1])


def _keeps_last_axis(node: Tensor) -> bool:
    return node.shape[-1:] == np.shape(node.record.seen[0])[-1:]


def listed(names: list[str]) -> str:
    """The first few of these names."""
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


class Evidence:
    """The pass that computed `loss`. Nothing here writes to a tensor."""

    def __init__(
        self, loss: Tensor, model: Module | None, optimizer: Optimizer | None = None
    ) -> None:
        self.loss, self.model, self.optimizer = loss, model, optimizer
        self.nodes = ancestors([loss])
        self.gradients = dict(backpropagate(loss, np.ones(loss.shape, loss.dtype)[()]))
        self.consumers: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for node in self.nodes:
            for x in live_inputs(node):
                self.consumers[x].append(node)

    @cached_property
    def layers(self) -> dict[Tensor, WeightUse]:
        """The layer that each node is, if it is one, oldest first."""
        layers = {}
        for node in self.nodes:
            if role_of(node) in ("product", "convolution"):
                for position in (0, 1):  # the second wins, as data may require a gradient too
                    x = node.record.inputs[position]
                    if is_weight(x) and node.size and np.size(node.record.seen[position]):
                        layers[node] = WeightUse(node, before_rearranging(x), position)
        return layers

    def layer_behind(self, x: Operand) -> WeightUse | None:
        """The layer whose output is `x`, give or take added terms and normalisation."""
        terms = [x] if is_tensor(x) else []
        for term in terms:
            if term in self.layers:
                return self.layers[term]
            name = op_name(term)
            if name == "add" and len(term.record.live) == 2 and len(terms) < 8:
                terms += [part for part in live_inputs(term) if part.shape == x.shape]
            elif role_of(term) == "normalising" or (name == "reshape" and _keeps_last_axis(term)):
                terms += live_inputs(term)[:1]
        return None

    @cached_property
    def next_layer(self) -> dict[Tensor, WeightUse]:
        """For each node that leads into a layer, the nearest such layer."""
        found: dict[Tensor, WeightUse] = {}
        for node in reversed(self.nodes):
            if layer := self.layers.get(node) or found.get(node):
                found.update(dict.fromkeys(live_inputs(node), layer))
        return found

    def descendants(
        self, starts: Iterable[Tensor], through: Callable[[Tensor], bool] = lambda node: True
    ) -> Iterator[Tensor]:
        """`starts` and what is computed from them, nearest first, going only `through` some."""
        queue = list(starts)
        found = set(queue)
        for node in queue:
            yield node
            for consumer in self.consumers[node] if through(node) else ():
                if consumer not in found:
                    found.add(consumer)
                    queue.append(consumer)

    def has_learned(self, nodes: Iterable[Tensor], margin: float = 0.25) -> bool:
        """Whether the loss would be worse, by a `margin` of its size, if these nodes were zero.

        Trained networks have steep units and uneven gradients too. What tells them from stuck
        ones, whatever the loss and its scale, is that their layers are of some use.
        """
        loss = value_of(self.loss).item()
        without = self._replay({node: np.zeros_like(node.record.output) for node in nodes})
        return not without <= loss + margin * abs(loss)

    def _replay(self, changes: Mapping[Tensor, Value]) -> float:
        values = dict(changes)
        # A fused operation may also read a node that it sends no gradient to.
        read = {x for node in self.nodes for x in node.record.inputs if op_name(x)}
        for node in sorted(read | {self.loss}, key=attrgetter("born")):
            changed = [is_tensor(x) and x in values for x in node.record.inputs]
            if node.op and node not in values and any(changed):
                choices = zip(node.record.inputs, node.record.seen, changed)
                inputs = [values[x] if is_new else seen for x, seen, is_new in choices]
                try:
                    values[node] = node.op.evaluate(inputs, node.record.options)
                except ValueError:  # an operation refuses the zeros, so they are no improvement
                    return np.inf
        return float(np.sum(values[self.loss]))

    @cached_property
    def _paths(self) -> dict[int, str]:
        """The dotted path of each module and parameter, in the model or else in any that ran."""
        models = {id(self.model): self.model}
        for node in self.nodes if self.model is None else ():
            scope = node.record.scope
            while scope and scope[2]:
                scope = scope[2]
            if scope:
                models[id(scope[0]())] = scope[0]()
        return {
            id(member): path
            for model in models.values()
            if model is not None
            for path, member in model.named_members()
        }

    def name(self, x: Tensor) -> str:
        """What to call a tensor in a message, such as "relu in layers.0 (Layer)"."""
        if x.op is None:
            label = self._paths.get(id(x)) or x.name
            return label or f"the tensor of shape {x.shape}"
        label = f"{x.name} ({x.op})" if x.name else x.op.name
        if x.record.scope is not None:
            path, kind = self._paths.get(id(module_of(x))), x.record.scope[1]
            return f"{label} in {path} ({kind})" if path else f"{label} in {kind}"
        if x in self.layers:
            return f"{label} with {self.name(self.layers[x].weight)}"
        sources = [source for source in live_inputs(x) if source.name or source.record.scope]
        if sources and not x.name:
            return f"{label} after {self.name(sources[0])}"
        return label
