"""Compile a whole step. The result holds no weights and no data, so like models can share it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinygrad_ann.compiler.graph import Graph, Node
from tinygrad_ann.compiler.native.fusion import fuse
from tinygrad_ann.compiler.native.lowering import Lowering
from tinygrad_ann.compiler.native.machine import Image
from tinygrad_ann.compiler.native.schedule import schedule
from tinygrad_ann.compiler.native.script import Script
from tinygrad_ann.compiler.native.symbols import Symbol
from tinygrad_ann.compiler.native.target import Target
from tinygrad_ann.compiler.native.views import Storage, View, new_view
from tinygrad_ann.compiler.worth import multiplications
from tinygrad_ann.optim.optimizer import Optimizer, flush

# An input of more elements than this is read where it lies. A smaller one is quicker to copy.
LARGE_INPUT = 2**13
# A step is shared between a few cores, or between many if it has this many multiplications.
FEW_CORES, MANY_CORES, WORTH_MANY_CORES = 4, 16, 2**29


class Plan:
    """A step's image, and the views through which that meets the outside.

    It includes the update by `optimizer`'s formula, if that is given.
    """

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph, optimizer: Optimizer | None, target: Target) -> None:
        clip = [graph.clip] if optimizer and graph.clip else []
        forward, backward = graph.needed(clip)
        most = MANY_CORES if multiplications(forward + backward) > WORTH_MANY_CORES else FEW_CORES
        script = Script(target._replace(cores=min(target.cores, most)))

        trained = {w: i for i, (w, _) in graph.gradients.items()} if optimizer else {}
        carried = dict(graph.carried)
        wanted = [graph.loss, *graph.outputs, *graph.leaves.values(), *clip]
        used = [*wanted, *trained, *carried, *(x for node in forward + backward for x in node.args)]
        views = {
            node: _input_view(node, is_weight=node in trained, is_carried=node in carried)
            for node in dict.fromkeys(used)
            if node.position is not None
        }
        self.inputs: dict[Any, View] = {x.position: v for x, v in views.items() if x not in trained}

        lowering = Lowering(script, views)
        lowering.lower(forward, used)
        is_finite: Any = np.isfinite(lowering.symbol(graph.loss))
        script.stop_if((~is_finite).place)
        script.begin_phase()
        lowering.lower(backward, wanted)
        self.left_to_numpy = lowering.left_to_numpy
        self.results = [_kept(lowering.symbol(node)) for node in (graph.loss, *graph.outputs)]
        self.gradients = {
            i: _kept(lowering.symbol(gradient), as_weight=True)
            for i, (_, gradient) in graph.gradients.items()
        }

        script.begin_phase()  # which alone makes lasting changes
        for before, after in carried.items():
            script.assign(views[before], self.results[1 + graph.outputs.index(after)])
        count = len(optimizer.constants(1, 1.0)) if optimizer else 0
        self.constants = new_view((len(trained), count), float, permanent=True)
        self.parameters: dict[int, list[Storage]] = {}  # by index: the weight, then its state
        for numbers, (node, i) in zip(Symbol(script, self.constants), trained.items()):
            assert optimizer is not None
            g: Any = Symbol(script, self.gradients[i])
            if clip:
                g = g * lowering.symbol(clip[0]).astype(g.dtype)
            self.parameters[i] = _update(optimizer, lowering.symbol(node), g, numbers)

        ports = [*views.values(), *self.results, *self.gradients.values(), self.constants]
        state = [storage for storages in self.parameters.values() for storage in storages]
        stages = schedule(fuse(script.phases), script.target)
        self.image = Image(stages, [*state, *(view.storage for view in ports)])


def _input_view(node: Node, is_weight: bool, is_carried: bool) -> View:
    external = is_weight or (np.size(node.sample) > LARGE_INPUT and not is_carried)
    dtype = np.result_type(node.sample)
    return new_view(np.shape(node.sample), dtype, permanent=True, external=external)


def _kept(value: Symbol, as_weight: bool = False) -> View:
    """`value` in memory that lasts to the end of the step, and which the update leaves alone."""
    # A large gradient must lie as its weight does, or the whole update would crawl along it.
    is_awkward = as_weight and value.size > LARGE_INPUT and not value.place.is_contiguous
    view = (value.copy() if value.place.storage.permanent or is_awkward else value).place
    view.storage.permanent = True
    return view


def _update(optimizer: Optimizer, w: Symbol, g: Symbol, numbers: Symbol) -> list[Storage]:
    """Note down one weight's update, in place, and return its storage and its state's."""
    script = w.script
    state: list[Any] = [
        Symbol(script, new_view(w.shape, w.dtype, permanent=True, external=True))
        for _ in optimizer.state_names
    ]
    constants = [Symbol(script, number.place, weak=True) for number in numbers]
    start = len(script.statements)
    new_w, *new_state = optimizer.update(w, g, *state, *constants)
    for old, new in zip(state, new_state):
        old[...] = new
    written = {statement.out for statement in script.statements[start:]}
    w[...] = flush(new_w, [array for array in state if array.place in written])
    return [x.place.storage for x in (w, *state)]
