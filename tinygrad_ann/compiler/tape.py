"""Run a loss function without computing it, and notice whether it does what it did before.

The user's Python runs on every call, so nothing in it can go stale. Its operations are only
looked up on the tape, and return `Pending` tensors. Its numbers and arrays are collected as the
inputs of a program. If it asks for a value, everything pending is computed and it goes on eagerly.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

import numpy as np

from tinygrad_ann.compiler.obstacles import are_immutable, obstacle
from tinygrad_ann.engine.mode import MODE, Scope
from tinygrad_ann.engine.primitive import Primitive, as_seen, constant, is_tensor, primitive_of
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Shape, Value, as_constant
from tinygrad_ann.nn.module import Buffer
from tinygrad_ann.ops import power
from tinygrad_ann.ops.shapes import astype

# An exponent like these is part of the tape, not an input: x² is far cheaper than xᵖ.
FIXED_EXPONENTS = (2, 3, 4, 1, 0, 0.5, -0.5, -1, -2)
_NODE = ("op", "_inputs", "_seen", "_options", "_output", "_live", "_scope", "_born")
_USUAL_TYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.int64)))
_POWER = primitive_of(power)
_new = object.__new__


@dataclass(slots=True, eq=False)
class Event:
    """One operation on a tape. Tapes that begin alike share their first events.

    `key` is [op, options, recording, *operands]. An operand is the slot of an earlier event, or a
    tuple that starts with the position of an input (None for a fixed exponent) and describes it.
    """

    key: list[Any] = field(default_factory=list)
    slot: int = -1
    shape: Shape = ()
    dtype: Any = None
    requires_grad: bool = False
    successors: list[Event] = field(default_factory=list)
    programs: dict[Any, Any] = field(default_factory=dict)  # for tapes that end here

    def count_programs(self) -> int:
        """How many programs there are for the tapes through this event."""
        events = [self]
        for event in events:
            events += event.successors
        return sum(len(event.programs) for event in events)


class Pending(Tensor):
    """A tensor whose value has not been computed. It turns into a plain Tensor when it is."""

    __slots__ = ()
    # The slots must be Tensor's for that to work, so two of them go by other names.
    _event: Any = Tensor.__dict__["_output"]
    _run: Any = Tensor.__dict__["_scope"]

    @property
    def shape(self) -> Shape:
        """Known from the tape."""
        shape: Shape = self._event.shape
        return shape

    @property
    def dtype(self) -> Any:
        """Known from the tape."""
        return self._event.dtype

    @property
    def requires_grad(self) -> bool:
        """Known from the tape."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self._run.go_eager("it sets requires_grad on a computed tensor")
        self.requires_grad = wanted

    def __getattr__(self, name: str) -> Any:  # reached only for what has not been filled in
        if name not in Tensor.__slots__:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        self._run.go_eager("it needs a tensor's value (as .item(), `if`, printing or tg.grad do)")
        return getattr(self, name)


class Run:
    """One call of the loss function: the tracer that follows it along the tape."""

    def __init__(self, start: Event, parameters: Mapping[Tensor, int], may_branch: bool) -> None:
        self.at = start
        self.parameters = parameters  # each one's position in the optimiser
        self.may_branch = may_branch
        self.branched = False
        self.reason: str | None = None  # why this call went eager, if it did

        self.inputs: list[Value] = []
        self.tensors: dict[Tensor, tuple[Any, ...]] = {}  # the inputs that are Tensors
        self.owners: dict[int, Tensor] = {}  # and the same by position
        self.path: list[tuple[Event, Scope, ref[Tensor]]] = []
        self.computed: list[Tensor] = []  # real nodes for the start of the path, if ever needed
        self.assigned: dict[Tensor, tuple[type[Tensor], Value, int]] = {}  # type, old, slot

    # What the engine calls

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        """Take one step along the tape."""
        recording, scope, _ = MODE.get()
        if self.reason is None:
            key = [op, options, recording]
            for x in inputs:
                if type(x) is Pending and x._run is self:
                    key.append(x._event.slot)
                else:
                    key.append(self._input(x))
            if type(x) in PYTHON_NUMBERS and op is _POWER and x in FIXED_EXPONENTS:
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
        result = _new(Pending)
        result._event, result._run = event, self
        result._requires_grad = event.requires_grad
        result.op = op if event.requires_grad else None
        result.name = result._logits = None
        result._seen = ()
        self.path.append((event, scope, ref(result)))
        return result

    def assign(self, tensor: Tensor, value: Any) -> None:
        """Put off `buffer.data = value`. Until then the buffer is pending too."""
        kind = type(tensor)
        is_buffer = kind in (Tensor, Buffer) and not (tensor._requires_grad or tensor._lent)
        if (
            (is_buffer or tensor in self.assigned)
            and type(value) is Pending
            and _fits(value, tensor)
        ):
            value = astype(value.detach(), tensor.dtype)
            if type(value) is Pending:
                if tensor in self.assigned:
                    kind, old_value, _ = self.assigned[tensor]
                else:
                    old_value = tensor._value
                    del tensor._value
                self.assigned[tensor] = (kind, old_value, value._event.slot)
                tensor.__class__ = Pending
                tensor._event, tensor._run = value._event, self  # type: ignore[attr-defined]
                return
        if kind is Pending or type(value) is Pending or tensor in self.tensors:
            self.go_eager("it assigns to a tensor that the step is using")
        token = MODE.set((*MODE.get()[:2], None))
        try:
            tensor.data = value
        finally:
            MODE.reset(token)

    # Following the tape

    def _input(self, x: Operand) -> tuple[Any, ...]:
        """Add `x` to the inputs, and describe all that a program may assume about it."""
        position = len(self.inputs)
        if isinstance(x, Tensor):
            known = self.tensors.get(x)
            if known is not None and self.inputs[known[0]] is x._value:
                return known
            value = x._snapshot() if x._lent else x._value
            if known is not None:  # someone holds its .data, and may have written to it
                if np.array_equal(self.inputs[known[0]], value):
                    return known
                self.go_eager("it changes a tensor between two uses")
            elif x.op is not None:
                self.go_eager("it uses a graph that was recorded outside the step")
            known = (position, value.shape, value.dtype, x._requires_grad, self.parameters.get(x))
            self.inputs.append(value)
            self.tensors[x], self.owners[position] = known, x
            return known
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
        self.compute()
        real = self._real(key, scope)
        self.computed.append(real)
        event = Event(key, len(self.path), real.shape, real.dtype, real._requires_grad)
        self.at.successors.append(event)
        self.branched = True
        return event

    # Computing after all

    def compute(self) -> None:
        """Build the real graph of the path so far."""
        for event, scope, _ in self.path[len(self.computed) :]:
            self.computed.append(self._real(event.key, scope))

    def _real(self, key: list[Any], scope: Scope) -> Tensor:
        op, options, recording = key[:3]
        return _untraced(op, tuple(map(self._operand, key[3:])), options, recording, scope)

    def _operand(self, operand: Any) -> Operand:
        if isinstance(operand, int):
            return self.computed[operand]
        if operand[0] is None:
            return operand[1]
        value, tensor = self.inputs[operand[0]], self.owners.get(operand[0])
        if tensor is None:
            return value
        return constant(value) if tensor in self.assigned else as_seen(tensor, value)

    def go_eager(self, reason: str) -> None:
        """Compute whatever is pending, and leave the rest of this call to the engine."""
        if self.reason is None:
            self.reason = reason
            try:
                self.compute()
            finally:
                self._join_graph()

    def _join_graph(self) -> None:
        """Put the tensors that the user holds in the places of their real nodes."""
        held = [result() for _, _, result in self.path]
        self.deliver({slot: real._value for slot, real in enumerate(self.computed)})
        twins = {real: tensor for real, tensor in zip(self.computed, held) if tensor is not None}
        for real in self.computed:
            real._inputs = tuple(twins.get(x, x) if is_tensor(x) else x for x in real._inputs)
            if real in twins:
                for slot in (*_NODE, "_requires_grad"):
                    setattr(twins[real], slot, getattr(real, slot))

    def escaped(self) -> list[int]:
        """The slots whose values someone still wants."""
        held = [event.slot for event, _, result in self.path if result() is not None]
        return held + [slot for _, _, slot in self.assigned.values()]

    def deliver(self, values: Mapping[int, Value]) -> None:
        """Give the pending tensors their values. One that was never computed becomes NaN."""
        for event, _, result in self.path:
            tensor = result()
            if tensor is None:
                continue
            name, logits, value = tensor.name, tensor._logits, values.get(event.slot)
            tensor.__class__ = Tensor
            tensor._become(np.full(event.shape, np.nan) if value is None else value)
            tensor.name, tensor._logits = name, logits
        for tensor, (kind, old_value, slot) in self.assigned.items():
            tensor.__class__, tensor._output, tensor._scope = kind, None, None
            tensor._assign(values.get(slot, old_value))
        self.assigned = {}


def _untraced(
    op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any], recording: bool, scope: Scope
) -> Tensor:
    token = MODE.set((recording, scope, None))
    try:
        result: Tensor = op.apply(*inputs, **options)
        return result
    finally:
        MODE.reset(token)


def _fits(value: Tensor, buffer: Tensor) -> bool:
    return value.shape == buffer.shape and np.can_cast(value.dtype, buffer.dtype, "same_kind")
