"""Run a tape on stand-ins, and note down every operation that is performed.

No derivative is written here. Stand-ins have a real graph, so the engine's own sweeps run on them,
and the operations that the rules perform are noted down like any others.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.compiler.checks import CHECKS, with_checks
from tinygrad_ann.compiler.graph import Graph, Node
from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.engine.backward import contribution
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.infinities import refuse_nan, undecided
from tinygrad_ann.engine.mode import Scope, is_recording, using
from tinygrad_ann.engine.primitive import Primitive, primitive, primitive_of
from tinygrad_ann.engine.tensor import LEAF, Fields, Record, Tensor, from_record, value_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Value, as_constant, without_drift
from tinygrad_ann.ops.shapes import _astype, _reshape, spread

_ASTYPE, _UNDECIDED, _MULTIPLY = map(primitive_of, (_astype, undecided, ops.multiply))
_SAME_WITH_ONE = frozenset(map(primitive_of, (ops.multiply, ops.divide, ops.power)))
_SAME_IN_SAME_SHAPE = frozenset(map(primitive_of, (_reshape, spread)))
LARGE = 2**18  # elements, from which a stand-in does without its value if it can


class CannotCapture(Exception):
    """There will be no graph. The message says why."""


class TooLarge(CannotCapture):
    """The graph has more operations than were allowed."""


def capture(run: Run, finish: Callable[[Capture], Graph], ending: Hashable, most: float) -> Graph:
    """The graph of the tape that `run` followed, and of whatever `finish` then does.

    Like models share it, and so its machine code. `ending` stands for `finish` in that.
    """
    names: dict[int, str] = {}
    sections = [_describe(scope, names) for _, scope, _ in run.path]
    keys = [event.key for event, _, _ in run.path]
    shelf: list[Graph] = []
    is_ours = all(op.built_in for op, *_ in keys)
    if is_ours:  # a user's operation would be kept alive, with all that it holds
        shelf = _shelf(
            *((op, repr(options), *rest) for op, options, *rest in keys), *sections, ending
        )
    if not shelf:
        run.forget_samples()
        try:
            shelf.append(Capture(run, most, sparing=is_ours).graph(sections, finish))
        except ValueError:  # such as that a blank matrix is singular
            shelf.append(Capture(run, most, sparing=False).graph(sections, finish))
    if len(shelf[0].nodes) > most:
        raise TooLarge
    return shelf[0]


@lru_cache(maxsize=16)
def _shelf(*signature: Hashable) -> list[Graph]:
    return []


class StandIn(Tensor):
    """Stands for a node. It has a value only so that NumPy can work out shapes and types."""

    __slots__ = ("node",)

    def __init__(self, value: Value, node: Node, record: Fields = LEAF) -> None:
        self._become(value, record)
        self.node = node


def stand_in(x: Operand) -> StandIn:
    """`x`, as a constant if it is not a node already."""
    if type(x) is StandIn:
        return x
    value = np.asarray(value_of(x))[()]
    return StandIn(value, Node(value))


def _blank(value: Value) -> Value:
    """Something of the same shape and type that takes up no memory."""
    if type(value) is not np.ndarray:
        return value
    return np.ndarray(value.shape, value.dtype, bytes(16), 0, (0,) * value.ndim)


class Capture:
    """The tracer that notes operations down. If `sparing`, large values are left blank."""

    def __init__(self, run: Run, most: float, sparing: bool) -> None:
        self.run, self.most, self.sparing = run, most, sparing
        self.slots: list[Any] = []  # the result of each event
        self.section, self.phase = "", 0
        self.gradient_of: dict[Node, Node] = {}
        self.inputs = [StandIn(x, Node(_blank(x), position=i)) for i, x in enumerate(run.inputs)]
        for position, _, _, requires_grad, _ in run.tensors.values():
            self.inputs[position].requires_grad = requires_grad
        self._nodes: list[Node] = []
        self._known: dict[Any, Node] = {}
        self._doubtful: set[Node] = set()  # where the engine would look into a NaN
        self._may_raise: list[Node] = []

    @np.errstate(all="ignore")
    def graph(self, sections: Sequence[str], finish: Callable[[Capture], Graph]) -> Graph:
        """Go through the tape, and then `finish`."""
        with using(recording=False, tracer=self):
            for (event, _, _), section in zip(self.run.path, sections):
                is_sweep = bool(event.parts)
                self.section = f"{'backward' if is_sweep else 'forward'} {section}"
                self.phase += is_sweep
                self._replay(event)
                self.phase += is_sweep
            return finish(self)

    def leading_to(self, outputs: Iterable[Operand], also: Iterable[Node] = ()) -> Graph:
        """The graph that has these outputs. What may raise an error stays, and so do `also`."""
        results = [stand_in(x).node for x in outputs]
        live = {*results, *also, *self._may_raise}
        for node in reversed(self._nodes):
            if node in live:
                live.update(node.args)
        nodes = with_checks([node for node in self._nodes if node in live], self._doubtful & live)
        inputs = {i: x.node for i, x in enumerate(self.inputs) if x.node in live}
        return Graph(nodes, inputs, results, self.gradient_of)

    def _replay(self, event: Event) -> None:
        op, options, recording = event.key[:3]
        inputs = event.operands(self.slots, self.inputs)
        for i, x in enumerate(inputs):
            if type(x) is StandIn and type(x.node.sample) in PYTHON_NUMBERS and op.built_in:
                x.node.sample = _number_type(x.node.sample, event, inputs)(x.node.sample)
                inputs[i] = StandIn(x.node.sample, x.node)
        with using(recording=recording):
            self.slots.append(self.apply(op, tuple(inputs), options))
        if type(op) is Primitive and (op.kind == "general" or not op.built_in):
            self._may_raise.append(self.slots[-1].node)

    # What the engine calls

    def apply(self, op: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Note an operation down."""
        if type(op) is Composite:
            return op.definition(*inputs, **options)
        if not op.pure:
            raise CannotCapture(f"a rule uses {op}, which is not declared pure")
        args = tuple([x.node if type(x) is StandIn else Node(_plain(x)) for x in inputs])
        seen = [value_of(x) if type(x) is StandIn else arg.sample for x, arg in zip(inputs, args)]
        value = seen[0] if op in CHECKS else np.asarray(op.evaluate(seen, options))[()]
        if op is _UNDECIDED:
            self._doubtful.add(args[0])
        node = self._add(op, args, options, value)
        narrow = value if "dtype" in options else without_drift(value, seen)
        if narrow is not value:
            node = self._add(_ASTYPE, (node,), {"dtype": narrow.dtype}, narrow)
        if self.sparing and narrow.size >= LARGE and not node.is_constant:
            narrow = _blank(narrow)

        sent = (i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad)
        live = [i for i in sent if op.variadic or op.rules[i]] if is_recording() else []
        if not op.built_in:
            rules = [partial(self._users_rule, op, options, i) for i in range(len(inputs))]
            op = replace(op, rules=tuple(rules), kind="general", variadic=False)
        record = Record(op, inputs, seen, options, narrow, live) if live else LEAF
        return StandIn(narrow, node, record)

    def assign(self, tensor: Tensor, value: Any) -> None:
        """Only a user's rule could do this."""
        raise CannotCapture("a rule assigns to a tensor")

    def look(self, tensor: Tensor) -> None:
        """Only a user's rule could do this."""
        raise CannotCapture("a rule that is being differentiated needs a tensor's value")

    def _add(
        self, op: Primitive, args: tuple[Node, ...], options: dict[str, Any], value: Value
    ) -> Node:
        """Add an operation, unless its result is at hand already."""
        if all(arg.is_constant for arg in args):
            return Node(value)
        known_as = (op, (options and repr(options)) or None, *map(_identity, args))
        if known_as not in self._known:
            node = Node(
                _blank(value), op, args, options, None, not op.built_in, self.section, self.phase
            )
            if (simpler := _simplified(node)) is node:
                self._nodes.append(node)
                if len(self._nodes) > self.most:
                    raise TooLarge
            self._known[known_as] = simpler
        return self._known[known_as]

    def _users_rule(
        self, op: Primitive, options: dict[str, Any], position: int, /, *operands: Operand, **_: Any
    ) -> Operand:
        """It may use any library, so it gets real arrays unless it is to be differentiated."""
        rule = partial(_apply_rule, op, options, position)
        if is_recording():
            return rule(*operands)
        unruled = [None] * len(operands)
        call = primitive(f"{op}_rule", rule, *unruled, built_in=False)
        zeros = np.zeros_like(stand_in(operands[2 + position]).node.sample)[()]
        args = tuple(stand_in(x).node for x in operands)
        if all(arg.is_constant for arg in args):
            return call(*operands)
        return StandIn(zeros, self._add(primitive_of(call), args, {}, zeros))


def _apply_rule(
    op: Primitive, options: dict[str, Any], position: int, g: Value, output: Value, *inputs: Value
) -> Value:
    owner = from_record(Record(replace(op, kind="general"), inputs, inputs, options, output))
    part = contribution(owner, position, g, output, inputs)
    if op.kind != "pointwise":
        return part
    return undecided(part) if isinstance(part, Tensor) else refuse_nan(part)


def _plain(x: Operand) -> Value:
    if isinstance(x, Tensor):
        return value_of(x)
    return x if type(x) in PYTHON_NUMBERS else as_constant(x, keep=False)


def _number_type(number: float, event: Event, operands: Sequence[Operand]) -> Any:
    """The precision that NumPy gives a Python number in this event."""
    kind = "b" if event.parts else event.dtype.kind
    if kind == "f" or (kind != "b" and type(number) is int):
        return event.dtype.type
    # A comparison, then, which happens in the precision of its other side.
    dtypes = [getattr(value_of(x), "dtype", None) for x in operands]
    floats = [dtype for dtype in dtypes if dtype is not None and dtype.kind == "f"]
    return (floats[0] if floats else np.asarray(number).dtype).type


def _describe(scope: Scope, paths: dict[int, str]) -> str:
    """The module's place in the model, and its class. `paths` remembers the places."""
    if scope is None:
        return "outside the layers"
    outermost = scope
    while outermost[2] is not None:
        outermost = outermost[2]
    model = outermost[0]()
    if model is not None and id(model) not in paths:
        paths.update({id(module): path for path, module in model.named_modules()})
    path = paths.get(id(scope[0]()))
    return f"{path} ({scope[1]})" if path else scope[1]


def _identity(node: Node) -> Any:
    is_number = node.is_constant and not np.ndim(node.sample)
    return repr(node.sample) if is_number else node


def _simplified(node: Node) -> Node:
    """Drop what changes nothing."""
    assert node.op is not None
    rest = list(node.args)
    if node.op in _SAME_WITH_ONE:
        is_one = [arg.is_constant and bool(np.all(arg.sample == 1)) for arg in rest]
        if is_one[1] or (is_one[0] and node.op is _MULTIPLY):
            del rest[is_one[1]]
    elif node.opaque or not (node.op.passes_on or node.op in _SAME_IN_SAME_SHAPE):
        return node
    same = np.shape(rest[0].sample), np.result_type(rest[0].sample)
    return rest[0] if len(rest) == 1 and same == (node.sample.shape, node.sample.dtype) else node
