"""Outline any model as nested blocks, and follow the data from one block to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.notation import FORMS
from tinygrad_ann.analysis.networks.dense import activation_name, evaluating, function_name
from tinygrad_ann.analysis.recorded.provenance import is_rearranged, live_inputs, op_name, role_of
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Shape
from tinygrad_ann.nn.overview import BATCH

_MOST_JUNCTIONS = 40


@dataclass(eq=False)
class Block:
    """One call of a module, whose `parameters` include those of its `parts`.

    One with no description is a junction, where a `forward` brings the results of others together.
    """

    name: str
    description: str = ""
    activation: str = ""
    parameters: int = 0
    frozen: bool = False
    parts: list[Block] = field(default_factory=list)
    taken: list[Tensor] = field(default_factory=list)
    given: list[Tensor] = field(default_factory=list)
    began: int = 0  # on the clock of `Tensor.born`
    ended: int = 0

    def leaves(self, depth: float) -> list[Block]:
        """The blocks that have no parts, or that lie `depth` levels inside this one."""
        if not self.parts or depth <= 0:
            return [self]
        return [leaf for part in self.parts for leaf in part.leaves(depth - 1)]


class Arrow(NamedTuple):
    """Data of this `shape` goes from `tail` to `head`. With no shape, only the order is known."""

    tail: Block
    head: Block
    shape: Shape | None


def outline(model: nn.Module, input_shape: int | Sequence[int]) -> tuple[Block, int]:
    """The whole model as a block, and the number of its parameters that are trainable."""
    summary = nn.summary(model, input_shape)  # it counts a shared parameter once
    own = iter(row.parameters for row in summary.rows if row.depth)
    running = [Block("")]

    def watched(path: str, module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*inputs: Any, **options: Any) -> Any:
            block = _block(module, path)
            block.parameters = next(own, 0) if path else 0
            block.taken, block.began = list(_tensors([inputs, options])), Tensor(0).born
            running[-1].parts.append(block)
            running.append(block)
            output = _tracked(forward(*inputs, **options))
            running.pop()
            block.given, block.ended = list(_tensors(output)), Tensor(0).born
            running[-1].parameters += block.parameters
            return output

        return noting

    with evaluating(model), np.errstate(all="ignore"):
        for path, module in model.named_modules():
            vars(module)["forward"] = watched(path, module, module.forward)
        model(
            Tensor(np.zeros((BATCH, *np.atleast_1d(input_shape)), np.float32), requires_grad=True)
        )
    [whole] = running[0].parts
    whole.parameters = summary.total
    return whole, summary.trainable


def _tensors(x: Any) -> Iterator[Tensor]:
    if is_tensor(x):
        yield x
    for each in x.values() if isinstance(x, dict) else x if isinstance(x, (tuple, list)) else ():
        yield from _tensors(each)


def _tracked(x: Any) -> Any:
    """`x` with each tensor as a new one that is in the graph, though its module be frozen."""
    if type(x) in (tuple, list):
        return type(x)(map(_tracked, x))
    if not is_tensor(x) or x.dtype.kind != "f":
        return x
    return x.copy() if x.requires_grad else Tensor(x.numpy(), requires_grad=True)


def _block(module: nn.Module, path: str) -> Block:
    description, activation = module.constructor_call(), ""
    if isinstance(module, (nn.Layer, nn.Neuron)):
        sizes = (module.n_in, module.n_out) if isinstance(module, nn.Layer) else (module.n_in,)
        description = f"{type(module).__name__}({', '.join(map(str, sizes))})"
        activation = activation_name(module.activation) if module.activation is not None else ""
    parameters = module.parameters()
    frozen = bool(parameters) and not any(each.requires_grad for each in parameters)
    return Block(path, description, activation, frozen=frozen)


def data_flow(whole: Block, boxes: list[Block], start: Block, end: Block) -> list[Arrow]:
    """The arrows from `start` through `boxes` to `end`, and through any junctions between them."""
    start.given, end.taken, end.began = whole.taken, whole.given, whole.ended
    boxes = [start, *boxes, end]
    arrows, junctions = _arrows(boxes, with_junctions=True)
    if len(junctions) > _MOST_JUNCTIONS:
        arrows, junctions = _arrows(boxes, with_junctions=False)
    fed = {arrow.head for arrow in arrows}
    # Data that leaves the graph, as an index does, leaves no trail.
    return arrows + [Arrow(a, b, None) for a, b in pairwise(boxes) if b not in fed]


def _arrows(boxes: list[Block], with_junctions: bool) -> tuple[list[Arrow], list[Block]]:
    makers = {x: box for box in boxes for x in box.given}
    nodes = ancestors(x for box in boxes for x in box.taken if x.requires_grad)
    between = [
        x for x in nodes if x.op and not any(box.began < x.born < box.ended for box in boxes)
    ]
    uses = Counter(x for node in between for x in live_inputs(node))
    uses.update(x for box in boxes for x in box.taken)

    origins = {x: {box: x.shape} for x, box in makers.items()}
    sole = set(makers)  # tensors that stand for all that their one origin gives
    arrows: list[Arrow] = []
    junctions: list[Block] = []

    def sources(inputs: list[Tensor]) -> dict[Block, Shape]:
        return {box: shape for x in inputs for box, shape in origins.get(x, {}).items()}

    def join(head: Block, tails: dict[Block, Shape]) -> None:
        for tail, shape in tails.items():
            arrows.append(Arrow(tail, head, shape[1:] if shape[:1] == (BATCH,) else shape))

    for node in between:
        inputs = [x for x in live_inputs(node) if origins.get(x)]
        found = origins[node] = sources(inputs)
        is_gelu = function_name(node) == "gelu"
        is_private = all(x in sole and uses[x] == 1 + is_gelu for x in inputs[:1])
        if not found or is_rearranged(node) or op_name(node) == "normal_cdf":
            sole.update([node] * is_private)
            origins[node] = found if len(found) != 1 else dict.fromkeys(found, node.shape)
            continue
        [first, *others], name = found, _step_name(node)
        is_activation = is_gelu or role_of(node) == "activation"
        if not others and is_private and first in junctions:
            first.activation += f", {name}"
        elif not others and is_private and is_activation and first is not boxes[0]:
            first.activation = ", ".join(filter(None, [first.activation, name]))
        elif with_junctions:
            junctions.append(first := Block("", activation=name, began=node.born, ended=node.born))
            join(first, found)
        else:
            continue
        origins[node] = {first: node.shape}
        sole.add(node)
    for box in boxes:
        join(box, sources(box.taken))
    return arrows, junctions


def _step_name(node: Tensor) -> str:
    name = function_name(node)
    form = FORMS.get("×" if name == "multiply" else name)
    return form.text.strip("{}~ ") if form and len(form.needs) == 2 else activation_name(name)
