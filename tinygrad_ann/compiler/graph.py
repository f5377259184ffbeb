"""Turn a tape into the graph of a whole step: the forward pass, then the backward pass.

The backward pass is not written here. The engine's own is run on stand-ins for the tape's
tensors, and the operations that its rules perform are noted down.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.compiler.nans import NO_NAN, SPREAD_NAN, refuse_nan
from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.engine.backward import backpropagate, contribution
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.infinities import undecided
from tinygrad_ann.engine.mode import Scope, is_recording, using
from tinygrad_ann.engine.primitive import Primitive, primitive, primitive_of
from tinygrad_ann.engine.tensor import LEAF, Fields, Record, Tensor, from_record, value_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Value, as_constant, without_drift
from tinygrad_ann.ops.shapes import _astype, _reshape, spread
from tinygrad_ann.optim.clipping import clip_factor

_ASTYPE, _UNDECIDED, _MULTIPLY = map(primitive_of, (_astype, undecided, ops.multiply))
_SAME_WITH_ONE = frozenset(map(primitive_of, (ops.multiply, ops.divide, ops.power)))
_SAME_IN_SAME_SHAPE = frozenset(map(primitive_of, (_reshape, spread)))


@dataclass(eq=False)
class Node:
    """A value in a program: an input, a constant, or `op` applied to earlier nodes."""

    sample: Value  # a constant's value; for the others, only its shape and type count
    op: Primitive | None = None
    args: tuple[Node, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    position: int | None = None  # among the program's inputs, if it is one
    opaque: bool = False  # a user's operation: run as it is, exactly once
    section: str = ""  # the pass and the layer that it belongs to

    @property
    def is_constant(self) -> bool:
        """Whether its value is the same on every call."""
        return self.op is None and self.position is None


@dataclass
class Graph:
    """One step. The optimiser's update is left to the back end."""

    forward: list[Node]  # in the order in which they are computed
    backward: list[Node]
    loss: Node
    gradients: dict[int, tuple[Node, Node]]  # the optimiser's index: (parameter, gradient)
    leaves: dict[Node, Node]  # every input that gets a gradient, with that gradient
    gradient_of: dict[Node, Node]  # and the same for all nodes, to name things by
    outputs: list[Node]  # the values that escape, then the gradients of the `bystanders`
    bystanders: list[int]  # positions of inputs that need a gradient but are not being optimised
    carried: list[tuple[Node, Node]]  # buffers: (value in this step, value in the next)
    clip: Node | None  # the factor for the gradients; its limit is the last input
    plans: dict[Any, Any] = field(default_factory=dict)  # what the native back end has made of it

    def needed(self, also: Iterable[Node] = ()) -> tuple[list[Node], list[Node]]:
        """The two passes without their dead code. Anything that may raise is alive."""
        live = {self.loss, *self.leaves.values(), *self.outputs, *also}
        live.update(n for n in self.forward if n.opaque or (n.op and n.op.kind == "general"))
        live.update(n for n in self.backward if n.op is NO_NAN)
        for node in reversed(self.forward + self.backward):
            if node in live:
                live.update(node.args)
        return [n for n in self.forward if n in live], [n for n in self.backward if n in live]


class TooLarge(Exception):
    """The graph has more operations than were allowed."""


def graph_of(
    run: Run, loss_slot: int, escaped: Sequence[int], clips: bool, most: float = math.inf
) -> Graph:
    """The graph of the tape that `run` has followed. Like models share it, and its machine code."""
    names: dict[int, str] = {}
    sections = [_describe(scope, names) for _, scope, _ in run.path]
    keys = [event.key for event, _, _ in run.path]
    carried = [(run.tensors[x][0], slot) for x, slot in run.assigned.items() if x in run.tensors]
    shelf: list[Graph] = []
    if all(op.built_in for op, *_ in keys):  # a user's would be kept alive, with all that it holds
        events = ((op, repr(options), *rest) for op, options, *rest in keys)
        shelf = _shelf(*events, *sections, loss_slot, *escaped, *carried, clips)
    if not shelf:
        run.computed = []  # its memory is needed
        shelf.append(_build(run, sections, loss_slot, escaped, carried, clips, most))
    if len(shelf[0].forward) + len(shelf[0].backward) > most:
        raise TooLarge
    return shelf[0]


@lru_cache(maxsize=16)
def _shelf(*signature: Any) -> list[Graph]:
    return []


@np.errstate(all="ignore")
def _build(
    run: Run,
    sections: Sequence[str],
    loss_slot: int,
    escaped: Sequence[int],
    carried: Sequence[tuple[int, int]],
    clips: bool,
    most: float,
) -> Graph:
    builder = _Builder(run, most)
    with using(recording=False, tracer=builder):
        for (event, _, _), section in zip(run.path, sections):
            builder.section = f"forward {section}"
            builder.replay(event)
        forward, builder.nodes = builder.nodes, []
        slots, inputs = [x.node for x in builder.slots], builder.inputs
        loss = builder.slots[loss_slot]

        gradient_of: dict[Node, Node] = {}
        of_inputs: dict[int, _StandIn] = {}
        seed = builder.stand_in(np.ones(loss.shape, loss.dtype)[()])
        for tensor, grad in backpropagate(loss, seed, differentiable=True):
            node, grad = builder.stand_in(tensor).node, builder.stand_in(grad)
            gradient_of[node] = grad.node
            if tensor.op is not None:
                builder.section = "backward " + node.section.removeprefix("forward ")
            elif node.position is not None:
                of_inputs[node.position] = grad
        indices = {p: run.parameters.get(run.owners[p]) for p in sorted(of_inputs)}
        trained = {i: p for p, i in indices.items() if i is not None}

        clip = None
        if clips and trained:
            limit = _StandIn(np.float64(1), Node(np.float64(1), position=len(run.inputs)))
            clip = clip_factor([of_inputs[p] for p in trained.values()], limit).node

    bystanders = [p for p, i in indices.items() if i is None]
    return Graph(
        forward,
        _with_checks(builder.nodes, builder.doubtful),
        loss=loss.node,
        gradients={i: (inputs[p].node, of_inputs[p].node) for i, p in trained.items()},
        leaves={inputs[p].node: of_inputs[p].node for p in indices},
        gradient_of=gradient_of,
        outputs=[slots[slot] for slot in escaped] + [of_inputs[p].node for p in bystanders],
        bystanders=bystanders,
        carried=[(inputs[position].node, slots[slot]) for position, slot in carried],
        clip=clip,
    )


def _with_checks(backward: list[Node], doubtful: set[Node]) -> list[Node]:
    """`backward`, with a check for NaN wherever it is cheapest to see one in a doubtful node."""
    witness: dict[Node, Node] = {}  # the smallest later node to which a NaN is sure to spread
    for node in reversed(backward):
        if node not in witness or node.sample.size < witness[node].sample.size:
            witness[node] = node
        for arg in node.args if node.op in SPREAD_NAN and node.sample.size else ():
            if arg not in witness or witness[node].sample.size < witness[arg].sample.size:
                witness[arg] = witness[node]
    watched, nodes = {witness.get(node) for node in doubtful}, []
    for node in backward:
        nodes.append(node)
        if node in watched:
            nodes.append(Node(node.sample, NO_NAN, (node,), section=node.section))
    return nodes


class _StandIn(Tensor):
    """Stands for a node, and holds its value for only as long as the engine would."""

    __slots__ = ("node",)

    def __init__(self, value: Value, node: Node, record: Fields = LEAF) -> None:
        self._become(value, record)
        self.node = node


def _blank(value: Value) -> Value:
    """Something of the same shape and type that takes up no memory."""
    if type(value) is not np.ndarray:
        return value
    return np.ndarray(value.shape, value.dtype, bytes(16), 0, (0,) * value.ndim)


class _Builder:
    """The tracer that notes operations down."""

    def __init__(self, run: Run, most: float) -> None:
        self.run, self.most = run, most
        self.nodes: list[Node] = []
        self.inputs: dict[int, _StandIn] = {}
        self.slots: list[_StandIn] = []
        self.doubtful: set[Node] = set()  # where the engine would look into a NaN
        self.section = ""
        self._known: dict[Any, Node] = {}

    def stand_in(self, x: Operand) -> _StandIn:
        """`x`, as a constant if it is not a node already."""
        if type(x) is _StandIn:
            return x
        value = np.asarray(value_of(x))[()]
        return _StandIn(value, Node(value))

    def apply(self, op: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> _StandIn:
        if type(op) is Composite:
            return self.stand_in(op.definition(*inputs, **options))
        args = tuple([x.node if type(x) is _StandIn else Node(_plain(x)) for x in inputs])
        seen = [value_of(x) if type(x) is _StandIn else arg.sample for x, arg in zip(inputs, args)]
        value = np.asarray(op.evaluate(seen, options))[()]
        if op is _UNDECIDED:
            self.doubtful.add(args[0])
        if op.built_in:
            node = self._add(op, args, options, value)
        else:
            node = self._add_opaque(op, args, options, value)
        narrow = value if "dtype" in options else without_drift(value, seen)
        if narrow is not value:
            node = self._add(_ASTYPE, (node,), {"dtype": narrow.dtype}, narrow)

        sent = (i for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad)
        live = [i for i in sent if op.variadic or op.rules[i]] if is_recording() else []
        if not op.built_in:
            rules = [partial(self._opaque_rule, op, options, i) for i in range(len(inputs))]
            op = replace(op, rules=tuple(rules), kind="general", variadic=False)
        record = Record(op, inputs, seen, options, narrow, live) if live else LEAF
        return _StandIn(narrow, node, record)

    def assign(self, tensor: Tensor, value: Any) -> None:
        raise RuntimeError("A derivative rule must not assign to a tensor.")

    def _add(
        self, op: Primitive, args: tuple[Node, ...], options: dict[str, Any], value: Value
    ) -> Node:
        """Add an operation of the library's, unless its result is at hand already."""
        if all(arg.is_constant for arg in args):
            return Node(value)
        known_as = (op, (options and repr(options)) or None, *map(_identity, args))
        if known_as not in self._known:
            node = Node(_blank(value), op, args, options, section=self.section)
            if (simpler := _simplified(node)) is node:
                self.nodes.append(node)
                self.most -= 1
                if self.most < 0:
                    raise TooLarge
            self._known[known_as] = simpler
        return self._known[known_as]

    def replay(self, event: Event) -> None:
        """Add an event of the forward pass."""
        op, options, recording, *operands = event.key
        inputs = [self._operand(operand) for operand in operands]
        for i, x in enumerate(inputs):
            if type(x) is _StandIn and type(x.node.sample) in PYTHON_NUMBERS and op.built_in:
                x.node.sample = _number_type(x.node.sample, event, inputs)(x.node.sample)
                inputs[i] = _StandIn(x.node.sample, x.node)
        with using(recording=recording):
            self.slots.append(self.apply(op, tuple(inputs), options))

    def _operand(self, operand: Any) -> Operand:
        if isinstance(operand, int):
            return self.slots[operand]
        position = operand[0]
        if position is None:
            return operand[1]
        if position not in self.inputs:
            value = self.run.inputs[position]
            self.inputs[position] = _StandIn(value, Node(_blank(value), position=position))
            if position in self.run.owners:
                self.inputs[position].requires_grad = operand[3]
        return self.inputs[position]

    def _add_opaque(
        self, op: Primitive, args: tuple[Node, ...], options: dict[str, Any], value: Value
    ) -> Node:
        self.nodes.append(Node(_blank(value), op, args, options, opaque=True, section=self.section))
        return self.nodes[-1]

    def _opaque_rule(
        self, op: Primitive, options: dict[str, Any], position: int, /, *operands: Operand, **_: Any
    ) -> Tensor:
        """A user's rule may use any library, so the program calls it on real arrays."""
        rule: Any = primitive(
            f"{op}_rule",
            partial(_apply_rule, op, options, position),
            *[None] * len(operands),
        )
        args = tuple(self.stand_in(x).node for x in operands)
        zeros = np.zeros_like(args[2 + position].sample)[()]
        return _StandIn(zeros, self._add_opaque(rule.op, args, {}, zeros))


def _apply_rule(
    op: Primitive, options: dict[str, Any], position: int, g: Value, output: Value, *inputs: Value
) -> Value:
    owner = from_record(Record(replace(op, kind="general"), inputs, inputs, options, output))
    part = contribution(owner, position, g, output, inputs)
    return refuse_nan(part) if op.kind == "pointwise" else part


def _plain(x: Operand) -> Value:
    if isinstance(x, Tensor):
        return value_of(x)
    return x if type(x) in PYTHON_NUMBERS else as_constant(x, keep=False)


def _number_type(number: float, event: Event, operands: Sequence[Operand]) -> Any:
    """The precision that NumPy gives a Python number in this event."""
    if event.dtype.kind == "f" or (event.dtype.kind != "b" and type(number) is int):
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
    elif not node.op.passes_on and node.op not in _SAME_IN_SAME_SHAPE:
        return node
    same = np.shape(rest[0].sample), np.result_type(rest[0].sample)
    return rest[0] if len(rest) == 1 and same == (node.sample.shape, node.sample.dtype) else node
