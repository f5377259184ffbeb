"""Run a function without computing it, and notice whether it does what it did before.

The user's Python runs on every call, so nothing in it can go stale. Its operations are only
looked up on the tape, and return tensors that are promised. Its numbers and arrays become the
inputs of a program. If it asks for a value, the promises are kept and it goes on eagerly.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

import numpy as np

from tinygrad_ann.compiler.obstacles import are_immutable, obstacle
from tinygrad_ann.compiler.weights import Home
from tinygrad_ann.engine.access import entrust, fulfil, peek, promise, snapshot, take_over
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.graph import VARIABLES
from tinygrad_ann.engine.mode import MODE, Scope, using
from tinygrad_ann.engine.primitive import Primitive, as_seen, identity, primitive_of
from tinygrad_ann.engine.tensor import LEAF, Fields, Record, Tensor, constant, value_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Shape, Value, as_constant
from tinygrad_ann.ops import power
from tinygrad_ann.ops.shapes import astype

# An exponent like these is part of the tape, not an input: x² is far cheaper than xᵖ.
FIXED_EXPONENTS = (2, 3, 4, 1, 0, 0.5, -0.5, -1, -2)
_USUAL_TYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.int64)))
_POWER = primitive_of(power)


def _part(parts: Sequence[Tensor], index: int) -> Operand:
    return identity(parts[index])  # a node of its own, whatever else it is


_PART = Composite(_part, _part)
_NOBODY: Any = type(None)  # as a reference to a tensor that is dead


@dataclass(slots=True, eq=False)
class Event:
    """One operation on a tape. Tapes that begin alike share their first events.

    `key` is [op, options, recording, *operands]. An operand is the slot of an earlier event, or a
    tuple that starts with the position of an input (None for a fixed exponent) and describes it.
    A promised tensor holds its event in place of a value.
    """

    key: list[Any] = field(default_factory=list)
    slot: int = -1
    shape: Shape = ()
    dtype: Any = None
    record: Fields = LEAF  # its operation, if it requires a gradient
    rearranges: bool = False  # a tensor that requires a gradient
    parts: list[Event] = field(default_factory=list)  # if it gives several tensors, as a sweep does
    successors: list[Event] = field(default_factory=list)
    programs: dict[Any, Any] = field(default_factory=dict)  # for tapes that end here

    @property
    def requires_grad(self) -> bool:
        """Whether its result does."""
        return self.record is not LEAF

    def operands(self, results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        """Its own inputs, given the earlier events' `results` and the tape's `inputs`."""
        return [
            results[x] if isinstance(x, int) else x[1] if x[0] is None else inputs[x[0]]
            for x in self.key[3:]
        ]

    def computed(self, results: Sequence[Any], inputs: Sequence[Any], scope: Scope) -> Any:
        """Its result, from the eager engine."""
        op, options, recording = self.key[:3]
        return _untraced(op, self.operands(results, inputs), options, recording, scope)

    def count_programs(self) -> int:
        """How many programs there are for the tapes through this event."""
        events = [self]
        for event in events:
            events += event.successors
        return sum(len(event.programs) for event in events)


class Run:
    """One call of the function: the tracer that follows it along the tape.

    It is also the keeper of the tensors that it has promised, and of the buffers assigned to.
    """

    def __init__(self, start: Event, parameters: Mapping[Tensor, int], may_branch: bool) -> None:
        self.at = start
        self.parameters = parameters  # each one's position in the optimiser
        self.may_branch = may_branch
        self.branched = False
        self.began_under_no_grad = not MODE.get()[0]
        self.reason: str | None = None  # why this call went eager, if it did

        self.inputs: list[Value] = []
        self.tensors: dict[Tensor, tuple[Any, ...]] = {}  # the inputs that are Tensors
        self.owners: dict[int, Tensor] = {}  # and the same by position
        self.path: list[tuple[Event, Scope, ref[Tensor]]] = []
        self.assigned: dict[Tensor, int] = {}  # for each buffer, the slot of its next value
        self.is_sealed = False  # once it is, a program may have changed the inputs
        self.looked = False  # whether Python has read the value of some tensor
        self.forget_samples()

    # What the engine calls

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Take one step along the tape."""
        recording, scope, _ = MODE.get()
        if self.reason is None:
            key = [op, options, recording]
            for x in inputs:
                if not isinstance(x, Tensor):
                    key.append(self._plain_input(x))
                    continue
                value, keeper, requires_grad = peek(x)
                if keeper is self:
                    key.append(value.slot if type(value) is Event else self.assigned[x])
                else:
                    key.append(self._input(x, value, keeper, requires_grad))
            if op is _POWER and type(x) in PYTHON_NUMBERS and x in FIXED_EXPONENTS:
                key[-1] = (None, x, type(x))
        if self.reason is None:
            comparable = op.built_in or are_immutable(options)
            for event in self.at.successors:
                if comparable and event.key == key:
                    break
            else:
                event = self._branch(key, inputs, scope)
        if self.reason is not None:
            return _untraced(op, inputs, options, recording, scope)

        self.at = event
        if event.parts:
            self.path.append((event, scope, _NOBODY))
            results = tuple([promise(part, part.record, self) for part in event.parts])
            self.path += [(part, scope, ref(x)) for part, x in zip(event.parts, results)]
            return results
        record = event.record
        if event.rearranges:  # a loss may look back through it, for the logits
            record = (op, inputs, inputs, options, event, (0,), scope)
        result = promise(event, record, self)
        self.path.append((event, scope, ref(result)))
        return result

    def assign(self, tensor: Tensor, value: Any) -> None:
        """Put off `buffer.data = value`. Whatever interrupts the step, the old value is there."""
        old, keeper, requires_grad = peek(tensor)
        is_buffer = not requires_grad and keeper in (None, self) and type(old) is not Event
        is_cut = VARIABLES.get() and getattr(value, "requires_grad", False)  # which is an error
        if is_buffer and self.event_of(value) and _fits(value, tensor) and not is_cut:
            converted = astype(value.detach(), tensor.dtype)
            if event := self.event_of(converted):
                self.assigned[tensor] = event.slot
                entrust(tensor, self)
                return
        if keeper is self or self.event_of(value) or tensor in self.tensors:
            self.go_eager("it assigns to a tensor that the step is using")
        with using(tracer=None):
            tensor.data = value

    def look(self, tensor: Tensor) -> None:
        """Python is about to read a value."""
        self.looked = True

    def __call__(self, tensor: Tensor) -> None:
        """Somebody is about to look at the value of a tensor in this run's keeping."""
        if not self.is_sealed:
            self.go_eager("it needs a tensor's value (as .item(), `if` and printing do)")
        if peek(tensor)[1] is self:
            _give_up(tensor)

    # Following the tape

    def event_of(self, x: Operand) -> Event | None:
        """The event whose result `x` is, if it is still promised."""
        value, keeper, _ = peek(x) if isinstance(x, Tensor) else (None, None, False)
        return value if keeper is self and type(value) is Event else None

    def promised(self, x: Any) -> Any:
        """`x`, as the result of an event if it is a Tensor."""
        return identity(x) if isinstance(x, Tensor) and not (self.reason or self.event_of(x)) else x

    def _input(self, x: Tensor, value: Value, keeper: Any, requires_grad: bool) -> tuple[Any, ...]:
        """Add `x` to the inputs, and describe all that a program may assume about it."""
        known = self.tensors.get(x)
        if known is not None and self.inputs[known[0]] is value:
            return known
        if type(keeper) is not Home:  # whose tenant is a leaf, which no user can write to
            if keeper is not None:
                value, requires_grad = snapshot(x), x.requires_grad
            if requires_grad and x.op is not None:
                self.go_eager("it uses a graph that was recorded outside the step")
        if known is not None:  # someone holds its .data, and may have written to it
            if np.array_equal(self.inputs[known[0]], value):
                return known
            self.go_eager("it changes a tensor between two uses")
        position = len(self.inputs)
        known = (position, value.shape, value.dtype, requires_grad, self.parameters.get(x))
        self.inputs.append(value)
        self.tensors[x], self.owners[position] = known, x
        return known

    def _plain_input(self, x: Operand) -> tuple[Any, ...]:
        position = len(self.inputs)
        if type(x) not in PYTHON_NUMBERS:
            is_plain = type(x) is np.ndarray and x.dtype in _USUAL_TYPES
            x = x.copy() if is_plain else as_constant(x, keep=True)
        self.inputs.append(x)
        return (position, x.shape, x.dtype) if type(x) is np.ndarray else (position, type(x))

    def _branch(self, key: list[Any], inputs: tuple[Any, ...], scope: Scope) -> Event:
        """Add a new event to the tape. To learn its shape, it has to be computed."""
        too_many = (
            None if self.may_branch else "it has taken too many paths, or met too many shapes"
        )
        if reason := obstacle(key[0], inputs, key[1]) or too_many:
            self.go_eager(reason)
            return self.at
        results, samples = self._results, self._samples
        samples += [
            _sample(self.owners.get(i), self.inputs[i])
            for i in range(len(samples), len(self.inputs))
        ]
        for earlier, where, _ in self.path[len(results) :]:
            results.append(earlier.computed(results, samples, where))
        event = self._learn(Event(key, len(results)), scope)
        for index in range(len(results[-1]) if type(results[-1]) is tuple else 0):
            part = Event([_PART, {"index": index}, True, event.slot], len(results))
            event.parts.append(self._learn(part, scope))
        self.at.successors.append(event)
        self.branched = True
        return event

    def _learn(self, event: Event, scope: Scope) -> Event:
        real = event.computed(self._results, self._samples, scope)
        self._results.append(real)
        if isinstance(real, Tensor):
            event.shape, event.dtype = real.shape, real.dtype
            event.record = Record(real.op) if real.requires_grad else LEAF
            event.rearranges = (
                real.op is not None and real.op is event.key[0] and real.op.rearranges
            )
        return event

    def forget_samples(self) -> None:
        """Free what was computed to learn shapes."""
        self._samples: list[Operand] = []  # for the inputs
        self._results: list[Any] = []  # and for the start of the path

    # Computing after all

    def go_eager(self, reason: str) -> None:
        """Build the graph of the path so far, and leave the rest of this call to the engine."""
        if self.reason is not None:
            return
        self.reason, nodes = reason, list[Any]()
        self.forget_samples()
        try:
            inputs = list(self.inputs)
            for at, tensor in self.owners.items():
                inputs[at] = (
                    constant(inputs[at]) if tensor in self.assigned else as_seen(tensor, inputs[at])
                )
            for event, scope, result in self.path:
                node = event.computed(nodes, inputs, scope)
                if (promised := result()) is not None:
                    fulfil(promised, value_of(node), node.record)
                nodes.append(node if promised is None else promised)
        finally:
            self.path = self.path[len(nodes) :]
            self.deliver(dict(enumerate(map(value_of, nodes))))

    def escaped(self) -> list[int]:
        """The slots whose values someone still wants."""
        held = [event.slot for event, _, result in self.path if result() is not None]
        return [*held, *self.assigned.values()]

    def deliver(self, values: Mapping[int, Value], records: Mapping[int, Fields] = {}) -> None:
        """Give the promised tensors and the buffers their values, as far as there are any."""
        for event, _, result in self.path:
            if (tensor := result()) is not None:
                if event.slot in values:
                    fulfil(tensor, values[event.slot], records.get(event.slot, LEAF))
                else:
                    _give_up(tensor)
        for tensor, slot in self.assigned.items():
            if slot in values:
                take_over(tensor, values[slot])
            else:
                _give_up(tensor)
        self.assigned = {}


def _give_up(tensor: Tensor) -> None:
    """A buffer keeps its old value, and a result that was never computed becomes NaN."""
    value = peek(tensor)[0]
    if type(value) is Event:
        fulfil(tensor, np.full(value.shape, np.nan))
    elif isinstance(peek(tensor)[1], Run):
        entrust(tensor, None)


def _sample(tensor: Tensor | None, value: Value) -> Operand:
    """An input. Only shapes are wanted, so a weight need not be disturbed at home."""
    if tensor is None:
        return value
    sample = constant(value)
    sample.requires_grad = tensor.requires_grad
    return sample


def _untraced(
    op: Primitive, inputs: Sequence[Any], options: dict[str, Any], recording: bool, scope: Scope
) -> Any:
    token = MODE.set((recording, scope, None))
    try:
        return op.apply(*inputs, **options)
    finally:
        MODE.reset(token)


def _fits(value: Tensor, buffer: Tensor) -> bool:
    return value.shape == buffer.shape and np.can_cast(value.dtype, buffer.dtype, "same_kind")
