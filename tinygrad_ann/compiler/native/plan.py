"""Compile a whole graph. The result holds no weights and no data, so like models can share it."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from operator import attrgetter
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
    """A graph's image, and the views through which that meets the outside.

    It includes the update by `optimizer`'s formula, if that is given.
    """

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph, optimizer: Optimizer | None, target: Target) -> None:
        most = MANY_CORES if multiplications(graph.nodes) > WORTH_MANY_CORES else FEW_CORES
        script = Script(target._replace(cores=min(target.cores, most)))
        trained = graph.trained if optimizer else {}
        nodes, inputs = graph.nodes, graph.inputs
        views = {at: _input_view(x, at in trained, at in graph.writes) for at, x in inputs.items()}
        self.inputs = {at: view for at, view in views.items() if at not in trained}

        lowering = Lowering(script, {inputs[at]: view for at, view in views.items()})
        uses = Counter([*graph.outputs, graph.clip, *(x for node in nodes for x in node.args)])
        for _, phase in groupby(nodes, attrgetter("phase")):
            script.begin_phase()
            lowering.lower(list(phase), uses)
        self.left_to_numpy = lowering.left_to_numpy
        positions = [None] * (len(graph.outputs) - len(graph.leaves)) + graph.leaves
        kept = [_kept(lowering.symbol(x), at in trained) for x, at in zip(graph.outputs, positions)]
        self.outputs = [None if at in trained else x for x, at in zip(kept, positions)]
        self.gradients = {trained[at]: x for x, at in zip(kept, positions) if at in trained}

        script.begin_phase()  # which alone makes lasting changes
        count = len(optimizer.constants(1, 1.0)) if optimizer else 0
        self.constants = new_view((len(trained), count), float, permanent=True)
        self.parameters: dict[int, list[Storage]] = {}  # by index: the weight, then its state
        for numbers, (at, i) in zip(Symbol(script, self.constants), trained.items()):
            assert optimizer is not None
            g: Any = Symbol(script, self.gradients[i])
            if graph.clip is not None:
                g = g * lowering.symbol(graph.clip).astype(g.dtype)
            self.parameters[i] = _update(
                optimizer.group_of(i), Symbol(script, views[at]), g, numbers
            )
        for at, index in graph.writes.items():  # for a next step that follows with no Python
            script.assign(views[at], kept[index])

        for view in filter(None, self.outputs):
            view.storage.external = view.size > LARGE_INPUT and not optimizer
        ports = [*views.values(), *kept, self.constants]
        state = [storage for storages in self.parameters.values() for storage in storages]
        stages = schedule(fuse(script.phases), script.target)
        self.image = Image(stages, [*state, *(view.storage for view in ports)])


def _input_view(node: Node, is_weight: bool, is_carried: bool) -> View:
    external = is_weight or (np.size(node.sample) > LARGE_INPUT and not is_carried)
    dtype = np.result_type(node.sample)
    return new_view(np.shape(node.sample), dtype, permanent=True, external=external)


def _kept(value: Symbol, is_gradient: bool) -> View:
    """`value` in memory of its own, which lasts to the end and which the update leaves alone."""
    view = value.place
    # A large gradient must lie as its weight does, or the whole update would crawl along it.
    is_awkward = is_gradient and value.size > LARGE_INPUT and not view.is_contiguous
    if view.storage.permanent or is_awkward or view.repeats or view.size != view.storage.size:
        view = value.copy().place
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
