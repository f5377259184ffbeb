"""Compile a training step: a loss, its backward pass, and the optimiser's update."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from tinygrad_ann.compiler.backends import Backend
from tinygrad_ann.compiler.capture import Capture, StandIn, stand_in
from tinygrad_ann.compiler.checks import finite
from tinygrad_ann.compiler.compiled import MOST_PROGRAMS, NEEDS_A_LOOK, Compiled, Judge, Shelf
from tinygrad_ann.compiler.graph import Graph, Node
from tinygrad_ann.compiler.shortcut import Arguments, Shortcut
from tinygrad_ann.compiler.tape import Run
from tinygrad_ann.compiler.weights import Weights
from tinygrad_ann.engine.access import gradient_of, peek, set_gradient
from tinygrad_ann.engine.backward import backpropagate
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array, Value
from tinygrad_ann.optim import Optimizer
from tinygrad_ann.optim.clipping import clip_factor

if TYPE_CHECKING:
    from tinygrad_ann.compiler.native.repeating import Repeater

# The steps of one optimiser share their programs.
_shelves: WeakKeyDictionary[Optimizer, dict[str, Shelf]] = WeakKeyDictionary()


class Step(Compiled):
    """What `compile` returns with an optimiser. Call it with a batch to update the weights."""

    def __init__(
        self,
        loss_fn: Callable[..., Tensor],
        optimizer: Optimizer,
        backend: Backend | None = None,
        pure: bool = False,
        judge: Judge | None = None,
    ) -> None:
        super().__init__(loss_fn, backend, pure, judge)
        self.optimizer = optimizer
        self._parameters = {p: i for i, p in enumerate(optimizer.params)}
        shelves = _shelves.setdefault(optimizer, {})
        if (
            self.backend not in shelves
            or shelves[self.backend].start.count_programs() > MOST_PROGRAMS
        ):
            is_fused = self.backend == "native" and not optimizer.reevaluates
            shelves[self.backend] = Shelf(weights=Weights(optimizer) if is_fused else None)
        self._shelf = shelves[self.backend]

    def __call__(self, *batch: Any, **keywords: Any) -> float:
        """Compute the loss of `batch`, update the weights once, and return that loss."""
        loss = self.advance(batch, keywords, patient=True)
        if self.fallback or not (self.program and self.program.updates):
            self.optimizer.zero_grad()
        return float(loss.item())

    def advance(
        self,
        batch: Sequence[Any],
        keywords: dict[str, Any],
        patient: bool,
        only_if_finite: bool = False,
    ) -> Tensor:
        """A call, which leaves in `.grad` whatever passed through there, and returns a Tensor."""
        optimizer, arguments = self.optimizer, Arguments(batch, keywords, False, self.pure)
        if optimizer.reevaluates:
            return optimizer.descend(lambda: self._loss(arguments, patient))
        loss = self._loss(arguments, patient)
        if self.fallback:
            return optimizer.descend(lambda: loss, only_if_finite)
        if not (self.program and self.program.updates):
            optimizer.step()
        return loss

    def _loss(self, arguments: Arguments, patient: bool) -> Tensor:
        self.optimizer.zero_grad()
        loss = self._evaluate(arguments, patient)
        if not isinstance(loss, Tensor):
            raise TypeError(
                f"The loss function must return a Tensor, not a {type(loss).__name__}: compute it "
                "with Tensor operations, without .item() or .numpy()."
            )
        if self.fallback == NEEDS_A_LOOK and not math.isfinite(loss.item()):
            self.fallback = "the loss is not finite"
        return loss

    def repeater(self, example: Array) -> Repeater | None:
        """What takes a step for each row of an array, unless the one for `example` needs Python.

        That skips the function, which therefore has to be pure. Looking at it changes nothing.
        """
        arguments, random = Arguments((example,), {}, True, True), generator().bit_generator
        before = random.state
        self.optimizer.zero_grad()
        run, loss = self._follow(arguments)
        slots = self._slots(run, loss)
        program = None if run.reason else self._program_for(run, slots)
        shortcut = program and Shortcut(run, program, self._variant(), slots, arguments, loss)
        run.deliver({})
        random.state, self.fallback = before, run.reason
        if not shortcut or not shortcut.program.updates or run.looked:
            return None
        from tinygrad_ann.compiler.native.repeating import Repeater

        return Repeater.of(shortcut)

    def _variant(self) -> Hashable:
        weights = self._shelf.weights
        return weights and (weights.formula(), self.optimizer.max_grad_norm is None)

    def _check(self, run: Run, result: Any) -> None:
        event, weights = run.event_of(result), self._shelf.weights
        if event is None or not event.requires_grad or math.prod(event.shape) != 1:
            run.go_eager("its result is not a single number computed from the weights")
        elif weights is not None and run.reason is None and not weights.reclaim():
            run.go_eager("it uses a weight's .data, through which the weight can change")
        elif self._judge and any(
            run.path[at][0].requires_grad for at in self._slots(run, result)[1:]
        ):
            run.go_eager("it keeps a tensor that is part of the graph: keep its .detach() instead")

    def _slots(self, run: Run, result: Any) -> list[int]:
        if run.reason:
            return []
        slots, loss = run.escaped(), peek(result)[0].slot
        slots.remove(loss)
        return [loss, *slots]

    def _graph(self, captured: Capture, slots: Sequence[int]) -> Graph:
        """The tape's values, and then the gradient of each input that gets one."""
        loss, gradients = captured.slots[slots[0]], dict[int, StandIn]()
        checks = [finite(loss).node]
        captured.phase += 1
        seed = stand_in(np.ones(loss.shape, loss.dtype))
        for tensor, gradient in backpropagate(loss, seed, differentiable=True):
            node = stand_in(tensor).node
            captured.gradient_of[node] = stand_in(gradient).node
            if tensor.op is not None:
                captured.section = "backward " + node.section.partition(" ")[2]
            elif node.position is not None and tensor is captured.inputs[node.position]:
                gradients[node.position] = stand_in(gradient)

        leaves, owners = sorted(gradients), captured.run.owners
        trained = {
            at: self._parameters[owners[at]] for at in leaves if owners[at] in self._parameters
        }
        clip = None
        weights = self._shelf.weights
        if weights and weights.formula() and self.optimizer.max_grad_norm is not None and trained:
            limit = StandIn(np.float64(1), Node(np.float64(1), position=len(captured.inputs)))
            captured.inputs.append(limit)
            clip = clip_factor([gradients[at] for at in trained], limit).node
        outputs = [*(captured.slots[slot] for slot in slots), *map(gradients.get, leaves)]
        needed = [*checks, *(captured.inputs[at].node for at in trained), *([clip] if clip else [])]
        graph = captured.leading_to(outputs, needed)
        graph.leaves, graph.trained, graph.clip = leaves, trained, clip
        return graph

    def _accept(self, owners: dict[int, Tensor], values: list[Value]) -> None:
        """A gradient that the program has not used up goes to its leaf."""
        assert self.program is not None
        for position, gradient in zip(self.program.graph.leaves[::-1], values[::-1]):
            if gradient is not None:
                so_far = gradient_of(owners[position])
                set_gradient(owners[position], gradient if so_far is None else so_far + gradient)
