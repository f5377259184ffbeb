"""Copy the pass that made a tensor into plain nodes, each with its value and its gradient.

The values are those that the operations saw, whatever has been assigned since. The gradients come
from a backward pass of our own, so no `.grad` is read or changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tinygrad_ann.analysis.recorded.module_calls import ModuleCall, Scopes
from tinygrad_ann.analysis.recorded.provenance import hands_on, op_name
from tinygrad_ann.calculus import jvp
from tinygrad_ann.engine.access import from_record
from tinygrad_ann.engine.backward import backpropagate, contribution
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.infinities import Pass, resolve_tangent
from tinygrad_ann.engine.mode import no_grad
from tinygrad_ann.engine.primitive import Operation, Primitive, primitive, primitive_of, value_of
from tinygrad_ann.engine.tensor import Record, Tensor
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.nn.module import Buffer, Parameter
from tinygrad_ann.ops.indexing import Piece, assemble

# Stands between a tensor and its consumer if the tensor was assigned to between two uses.
changed: Operation = primitive("changed", lambda x: x, lambda g, y, x: g, kind="pointwise")


@dataclass(eq=False, repr=False)
class Vertex:
    """An operation's result, a leaf, or a constant, which has no gradient."""

    value: Value
    gradient: Value = None
    name: str = ""
    origin: str = ""  # where a model keeps it, such as "layers.0.weight"
    internal: bool = False  # whether it is a module's own, as opposed to an input
    tensor: Tensor | None = None  # for an operation, the tensor that recorded it
    in_pass: Pass | None = None  # which decides what 0 × ∞ is
    call: ModuleCall | None = None
    inputs: list[Vertex] = field(default_factory=list)
    seen: Sequence[Value] = ()  # their values
    operands: list[Use] = field(default_factory=list)  # its own uses of those inputs
    uses: list[Use] = field(default_factory=list)  # others' uses of it

    @property
    def op(self) -> str:
        """The name of the operation, or "" for a leaf or a constant."""
        return op_name(self.tensor)

    @property
    def primitive(self) -> Primitive:
        """The operation itself."""
        assert self.tensor is not None
        assert self.tensor.op is not None
        return self.tensor.op

    @property
    def kind(self) -> str:
        """Whether the operation is "pointwise", "linear" or "general"."""
        return self.op and self.primitive.kind

    @property
    def role(self) -> str:
        """The part that the operation plays in a network, if it declares one."""
        return self.op and self.primitive.role

    @property
    def is_copy(self) -> bool:
        """Whether it is its first input over again."""
        return bool(self.op) and hands_on(self.primitive, self.seen[0], self.value)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords that the operation was called with."""
        return {} if self.tensor is None else self.tensor.record.options

    @property
    def shape(self) -> Shape:
        """The shape of the value."""
        return getattr(self.value, "shape", ())

    @property
    def is_literal(self) -> bool:
        """Whether this is a constant that a formula can write as a number."""
        return self.gradient is None and not self.name and not self.shape


class Use(NamedTuple):
    """One input of one operation. A `live` one is sent a gradient."""

    consumer: Vertex
    position: int
    live: bool

    @property
    def source(self) -> Vertex:
        """The node that is used."""
        return self.consumer.inputs[self.position]

    def send(self, gradient: Operand, operands: Sequence[Operand] | None = None) -> Operand:
        """What the consumer's rule makes of `gradient`, given its output and then its inputs."""
        node = self.consumer
        output, inputs = (operands[0], operands[1:]) if operands else (node.value, node.seen)
        assert node.tensor is not None
        with np.errstate(all="ignore"):
            part = contribution(node.tensor, self.position, gradient, output, inputs, node.in_pass)
            return assemble([part], self.source.shape) if type(part) is Piece else part

    def push(self, tangent: Value) -> Value:
        """How fast the consumer moves if this input alone moves, at the rate `tangent`."""
        node, at = self.consumer, self.position
        if node.kind == "pointwise" and not node.primitive.variadic:
            # A slope is the same in either direction, though the convention for 0 × ∞ is not.
            rule: Any = node.primitive.rules[at]
            tangent = np.broadcast_to(tangent, node.shape)[()]
            with np.errstate(all="ignore"):
                part = rule(tangent, node.value, *node.seen, **node.options)
                return resolve_tangent(part, node.tensor, at, tangent)  # type: ignore[arg-type]
        if not node.shape and not self.source.shape:
            return self.send(tangent)

        def operation(x: Tensor) -> Operand:
            return node.primitive.apply(*node.seen[:at], x, *node.seen[at + 1 :], **node.options)

        with np.errstate(all="ignore"), no_grad():
            return jvp(operation, [node.seen[at]], [tangent])[1]


class Recording:
    """The `nodes` behind `root`, inputs before their consumers, and those of the `wanted` tensors.

    A root with several elements counts as their sum. A leaf array that is only ever read one
    element at a time, as by `layer.neuron(j)`, is replaced by those elements.
    """

    def __init__(self, root: Tensor, wanted: Sequence[Tensor] = ()) -> None:
        _check(root, wanted)
        seed = np.ones(root.shape, root.dtype)[()]
        with np.errstate(all="ignore"):
            self._gradients = dict(backpropagate(root, seed))
        tensors, self._pass = ancestors([root]), Pass(root, seed)
        for wrt in (x for x in wanted if x not in self._gradients):
            fix = "It must have requires_grad=True, and be used outside no_grad."
            if wrt.born > root.born:
                fix = "It was made after the result: pass the result first, then w, not a new w[0]."
            raise ValueError(
                f"{root.name or 'The result'} does not depend on {wrt.name or 'wrt'} through any "
                f"gradient. {fix}"
            )
        self.nodes: list[Vertex] = []
        self._known: dict[int, list[Vertex]] = {}  # each operand, with every value that it has had
        self._elements: dict[tuple[Tensor, tuple[int, ...]], list[Vertex]] = {}
        split = _read_by_element(tensors, whole={root, *wanted})
        self._scopes = Scopes(tensors, split)
        for tensor in tensors:
            if tensor.op is not None:
                is_element = 0 in tensor.record.live and tensor.record.inputs[0] in split
                (self._add_element if is_element else self._add_operation)(tensor)
        self.root = self._node(root, root.record.output if root.op else value_of(root))
        self.wanted = [self._known[id(x)][0] for x in wanted]

    def _add_operation(self, tensor: Tensor) -> None:
        record = tensor.record
        node = Vertex(record.output, self._gradients[tensor], _name(tensor), tensor=tensor)
        node.call = self._scopes.call(tensor)
        node.inputs = list(map(self._node, record.inputs, record.seen))
        node.seen, node.in_pass = record.seen, self._pass
        live = set(record.live)
        for position, source in enumerate(node.inputs):
            use = Use(node, position, position in live)
            node.operands.append(use)
            source.uses.append(use)
            if use.live and source.op == "changed":
                source.gradient = source.gradient + use.send(node.gradient)
                source.call = source.uses[0].consumer.call
        self._known[id(tensor)] = [node]
        self.nodes.append(node)

    def _add_element(self, tensor: Tensor) -> None:
        array = tensor.record.inputs[0]
        index = tuple(int(i) % n for i, n in zip(tensor.record.options["key"], array.shape))
        versions = self._known[id(tensor)] = self._elements.setdefault((array, index), [])
        if not versions:
            node = self._leaf(array, tensor.record.output)
            node.gradient = self._gradients[array][index]
            node.name = _name(tensor) or f"{node.name or 'w'}{list(index)}"
            node.origin = node.origin and f"{node.origin}{list(index)}"
            versions.append(node)
            self.nodes.append(node)

    def _node(self, x: Operand, seen: Value) -> Vertex:
        """The node for the operand `x`, as it was when it held `seen`."""
        if not isinstance(x, Tensor) and not getattr(seen, "ndim", 0):
            return Vertex(seen)
        versions = self._known.setdefault(id(x), [])
        for node in versions[-1:] + versions[:1]:
            if node.value is seen or np.array_equal(node.value, seen, equal_nan=True):
                return node
        is_new = not versions or versions[0].gradient is None
        node = self._leaf(x, seen) if is_new else _reassigned(versions[0], seen)
        versions.append(node)
        self.nodes.append(node)
        return node

    def _leaf(self, x: Operand, seen: Value) -> Vertex:
        if not isinstance(x, Tensor):
            return Vertex(seen)
        origin = self._scopes.path(x)
        internal = bool(origin) or isinstance(x, (Parameter, Buffer))
        return Vertex(seen, self._gradients.get(x), _name(x), origin, internal)


def _check(root: Tensor, wanted: Sequence[Tensor]) -> None:
    for what, x in [("a result", root), *(("wrt", x) for x in wanted)]:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"Expected a Tensor as {what}, but got {type(x).__name__}. Pass the tensor "
                "itself, such as a loss or a weight, and not its name, .data or .item()."
            )
    if not root.requires_grad:
        raise RuntimeError(
            "This tensor has no graph: it was computed under no_grad, or from tensors that were "
            "not made with requires_grad=True."
        )


def _name(tensor: Tensor) -> str:
    return "" if tensor.name is None else str(tensor.name)


def without(nodes: list[Vertex], dropped: set[Vertex]) -> list[Vertex]:
    """The other `nodes`, with their `uses` found afresh. None may still use a `dropped` one."""
    kept = [node for node in nodes if node not in dropped]
    for node in kept:
        node.uses = []
    for use in (use for node in kept for use in node.operands):
        use.source.uses.append(use)
    return kept


def stand_in(operation: Operation, value: Value) -> Tensor:
    """A tensor that records `operation` for a node that the engine itself never made."""
    return from_record(Record(primitive_of(operation), (), (value,), {}, value, (), None))


def _reassigned(original: Vertex, value: Value) -> Vertex:
    name = original.name and f"{original.name}′"
    node = Vertex(value, np.zeros_like(value)[()], name, tensor=stand_in(changed, value))
    node.inputs, node.seen = [original], [value]
    node.operands.append(Use(node, 0, True))
    original.uses += node.operands
    return node


def _read_by_element(tensors: list[Tensor], whole: set[Tensor]) -> set[Tensor]:
    """The leaves whose every use picks out one number. Those in `whole` must stay as they are."""
    leaves = {tensor for tensor in tensors if tensor.op is None and tensor.shape} - whole
    for tensor in tensors if leaves else ():
        key = tensor.record.options.get("key", ()) if op_name(tensor) == "getitem" else [None]
        picks_one = not tensor.shape and all(isinstance(i, (int, np.integer)) for i in key)
        if not picks_one or tensor in whole:
            leaves.difference_update(
                tensor.record.inputs[position] for position in tensor.record.live
            )
    return leaves
