"""Turn a tape into the graph of a whole step: the forward pass, then the backward pass.

The backward pass is not written here. The engine's own is run on stand-ins for the tape's
tensors, and the operations that its rules perform are noted down.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tinygrad_ann.compiler.tape import Event, Run
from tinygrad_ann.engine.backward import backpropagate, contribution
from tinygrad_ann.engine.mode import Scope, using
from tinygrad_ann.engine.primitive import Primitive, constant, primitive
from tinygrad_ann.engine.random import generator, using_generator
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Operand, Value, as_constant, without_drift
from tinygrad_ann.ops.shapes import _astype
from tinygrad_ann.optim.clipping import clip_factor

_ASTYPE: Primitive = _astype.op  # type: ignore[attr-defined]


@dataclass(eq=False)
class Node:
    """A value in a program: an input, a constant, or `op` applied to earlier nodes."""

    sample: Value  # its value in the call that was recorded
    op: Primitive | None = None
    args: tuple[Node, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    position: int | None = None  # among the program's inputs, if it is one
    opaque: bool = False  # a user's operation or a random draw: run as it is, exactly once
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

    def needed(self, also: Iterable[Node] = ()) -> tuple[list[Node], list[Node]]:
        """The two passes without their dead code. Anything that may raise or draw is alive."""
        live = {self.loss, *self.leaves.values(), *self.outputs, *also}
        live.update(n for n in self.forward if n.opaque or (n.op and n.op.kind == "general"))
        for node in reversed(self.forward + self.backward):
            if node in live:
                live.update(node.args)
        return [n for n in self.forward if n in live], [n for n in self.backward if n in live]


@np.errstate(all="ignore")
def build(run: Run, loss_slot: int, escaped: Sequence[int], max_norm: float | None) -> Graph:
    """The graph of the tape that `run` has followed."""
    run.compute()
    builder = _Builder(run)
    with using(recording=False, tracer=builder), using_generator(np.random.default_rng(0)):
        for event, scope, _ in run.path:
            builder.replay(event, scope)
        forward, builder.nodes = builder.nodes, []
        node, loss = builder.node_of, builder.slots[loss_slot]

        grads: dict[Tensor, Operand] = {}
        seed = builder.stand_in(Node(np.ones(loss.shape, loss.dtype)[()]))
        for tensor, grad in backpropagate(loss, seed, differentiable=True):
            grads[tensor] = grad if isinstance(grad, Tensor) else builder.stand_in(Node(grad))
            if tensor.op is not None:
                builder.section = "backward " + node[tensor].section.removeprefix("forward ")
        leaves = {p: x for p, x in builder.inputs.items() if x in grads}
        indices = {p: run.parameters.get(run.owners[p]) for p in leaves}
        trained = {i: leaves[p] for p, i in indices.items() if i is not None}

        clip = None
        if max_norm is not None and trained:
            limit = builder.stand_in(Node(np.float64(max_norm), position=len(run.inputs)))
            clip = node[clip_factor([grads[x] for x in trained.values()], limit)]

    bystanders = [p for p, i in indices.items() if i is None]
    kept = [builder.slots[slot] for slot in escaped] + [grads[leaves[p]] for p in bystanders]
    carried = [
        (node[builder.inputs[run.tensors[buffer][0]]], node[builder.slots[slot]])
        for buffer, (_, _, slot) in run.assigned.items()
        if buffer in run.tensors
    ]
    return Graph(
        forward,
        builder.nodes,
        loss=node[loss],
        gradients={i: (node[x], node[grads[x]]) for i, x in trained.items()},
        leaves={node[x]: node[grads[x]] for x in leaves.values()},
        gradient_of={node[x]: node[grad] for x, grad in grads.items()},
        outputs=[node[x] for x in kept],
        bystanders=bystanders,
        carried=carried,
        clip=clip,
    )


class _Builder:
    """The tracer that notes operations down. Each of its Tensors stands for a Node."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.nodes: list[Node] = []
        self.node_of: dict[Tensor, Node] = {}
        self.inputs: dict[int, Tensor] = {}
        self.slots: list[Tensor] = []
        self.section = ""
        self._known: dict[Any, Node] = {}
        self._paths: dict[int, str] = {}

    def stand_in(self, node: Node) -> Tensor:
        tensor = constant(node.sample)
        self.node_of[tensor] = node
        return tensor

    def apply(self, op: Primitive, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        return self.stand_in(self._add(op, tuple(map(self._node, inputs)), options))

    def _node(self, x: Operand) -> Node:
        if isinstance(x, Tensor):
            return self.node_of.get(x) or Node(x._value)
        return Node(x if type(x) in PYTHON_NUMBERS else as_constant(x, keep=False))

    def assign(self, tensor: Tensor, value: Any) -> None:
        raise RuntimeError("A derivative rule must not assign to a tensor.")

    def _add(self, op: Primitive, args: tuple[Node, ...], options: dict[str, Any]) -> Node:
        """Add an operation of the library's, unless its result is at hand already."""
        known_as = (op, repr(options), *(_identity(arg) for arg in args))
        if known_as in self._known:
            return self._known[known_as]
        before = generator().bit_generator.state
        samples = [arg.sample for arg in args]
        result = op.evaluate(samples, options)
        node = Node(np.asarray(result)[()], op, args, options, section=self.section)
        node.opaque = generator().bit_generator.state != before
        if node.opaque or (simpler := _simplified(node)) is node:
            self.nodes.append(node)
        else:
            node = simpler
        narrow = node.sample if "dtype" in options else without_drift(node.sample, samples)
        if narrow is not node.sample:
            node = self._add(_ASTYPE, (node,), {"dtype": narrow.dtype})
        if not node.opaque:
            self._known[known_as] = node
        return node

    def replay(self, event: Event, scope: Scope) -> None:
        """Add an event of the forward pass, and a stand-in that the engine can differentiate."""
        op, options, _, *operands = event.key
        real = self.run.computed[event.slot]
        self.section = f"forward {self._describe(scope)}"
        inputs = tuple(self._operand(operand, event) for operand in operands)
        args = tuple(map(self._node, inputs))
        if op.built_in:
            node = self._add(op, args, options)
        else:
            node = self._add_opaque(op, args, options, real._value)
            rules = [partial(self._opaque_rule, node, i) for i in range(len(inputs))]
            op = replace(op, rules=tuple(rules), kind="general", variadic=False)
        tensor = self.stand_in(node)
        if real._live:
            seen = [arg.sample for arg in args]
            tensor._become(node.sample, op, inputs, seen, options, real._live)
        self.slots.append(tensor)

    def _operand(self, operand: Any, event: Event) -> Operand:
        if isinstance(operand, int):
            return self.slots[operand]
        position = operand[0]
        if position is None:
            return operand[1]
        if position not in self.inputs:
            value = self.run.inputs[position]
            if type(value) in PYTHON_NUMBERS and event.key[0].built_in:
                value = self._number_type(value, event)(value)
            tensor = self.inputs[position] = self.stand_in(Node(value, position=position))
            tensor._requires_grad = position in self.run.owners and operand[3]
        return self.inputs[position]

    def _number_type(self, number: float, event: Event) -> Any:
        """The precision that NumPy gives a Python number in this event."""
        if event.dtype.kind == "f" or (event.dtype.kind != "b" and type(number) is int):
            return event.dtype.type
        # A comparison, then, which happens in the precision of its other side.
        others = self.run.operands(event.key)
        floats = [x.dtype for x in others if hasattr(x, "dtype") and x.dtype.kind == "f"]
        return (floats[0] if floats else np.asarray(number).dtype).type

    def _add_opaque(
        self, op: Primitive, args: tuple[Node, ...], options: dict[str, Any], sample: Value
    ) -> Node:
        self.nodes.append(Node(sample, op, args, options, opaque=True, section=self.section))
        return self.nodes[-1]

    def _opaque_rule(self, node: Node, position: int, grad: Tensor, *_: Any, **__: Any) -> Tensor:
        """A user's rule may read any Python variable, so the program calls it on every step."""
        assert node.op is not None
        owner = constant(None)
        owner.op, owner._options = node.op, node.options
        rule: Any = primitive(
            f"{node.op}_rule",
            lambda g, output, *inputs: contribution(owner, position, g, output, inputs),
            *[None] * (2 + len(node.args)),
        )
        args = (self.node_of[grad], node, *node.args)
        sample = np.zeros_like(node.args[position].sample)[()]
        return self.stand_in(self._add_opaque(rule.op, args, {}, sample))

    def _describe(self, scope: Scope) -> str:
        """The module's place in the model, and its class."""
        if scope is None:
            return "outside the layers"
        outermost = scope
        while outermost[2] is not None:
            outermost = outermost[2]
        model = outermost[0]()
        if model is not None and id(model) not in self._paths:
            self._paths.update({id(module): path for path, module in model.named_modules()})
        path = self._paths.get(id(scope[0]()))
        return f"{path} ({scope[1]})" if path else scope[1]


def _identity(node: Node) -> Any:
    is_number = node.is_constant and not np.ndim(node.sample)
    return repr(node.sample) if is_number else node


def _simplified(node: Node) -> Node:
    """Fold constants, and drop what changes nothing."""
    assert node.op is not None
    if all(arg.is_constant for arg in node.args):
        return Node(node.sample)
    rest = list(node.args)
    if node.op.name in ("multiply", "divide", "power", "ignore_unused"):
        is_one = [arg.is_constant and bool(np.all(arg.sample == 1)) for arg in rest]
        if is_one[1] or (is_one[0] and node.op.name == "multiply"):
            del rest[is_one[1]]
    elif node.op.name not in ("copy", "detach", "astype", "reshape", "broadcast_to"):
        return node
    same = np.shape(rest[0].sample), np.result_type(rest[0].sample)
    return rest[0] if len(rest) == 1 and same == (node.sample.shape, node.sample.dtype) else node
