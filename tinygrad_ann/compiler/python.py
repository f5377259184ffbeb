"""Write a graph as straight-line NumPy: the program that you would derive by hand."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.compiler.checks import CHECKS
from tinygrad_ann.compiler.graph import Graph, Node
from tinygrad_ann.engine.infinities import Undecided
from tinygrad_ann.engine.primitive import primitive_of
from tinygrad_ann.engine.values import PYTHON_NUMBERS, Value
from tinygrad_ann.ops.linalg import _linear
from tinygrad_ann.ops.shapes import _transpose

INFIX = {
    primitive_of(operation): sign
    for operation, sign in {
        ops.add: "+",
        ops.subtract: "-",
        ops.multiply: "*",
        ops.divide: "/",
        ops.power: "**",
        ops.matmul: "@",
        ops.less: "<",
        ops.less_equal: "<=",
        ops.greater: ">",
        ops.greater_equal: ">=",
        ops.equal: "==",
        ops.not_equal: "!=",
    }.items()
}
_NEGATIVE, _LINEAR, _TRANSPOSE = map(primitive_of, (ops.negative, _linear, _transpose))
LONGEST_INLINE = 60


class PythonProgram:
    """Call it with the tape's inputs to get the graph's outputs, or None if a check fails."""

    backend, updates = "numpy", False

    def __init__(self, graph: Graph) -> None:
        writer = _Writer(graph)
        self.graph, source = graph, writer.source()
        self.left_to_numpy: dict[str, str] = {}
        self._inputs: list[Any] = [(node.position, _converter(node)) for node in writer.inputs]
        namespace = {**writer.namespace, "np": np}
        exec(source, namespace)
        self._function: Any = namespace[writer.name]

    @np.errstate(all="ignore")
    def __call__(self, inputs: list[Value]) -> list[Value] | None:
        inputs = [*inputs, 1.0]  # any limit for clipping: the optimiser does its own
        arguments = [convert(inputs[i]) if convert else inputs[i] for i, convert in self._inputs]
        try:
            outputs: list[Value] = self._function(*arguments)
        except Undecided:
            return None
        return outputs

    def show_gradients(self) -> None:
        """They are in `.grad` already."""


def source_of(graph: Graph) -> str:
    """The text of the program."""
    return _Writer(graph).source()


def plain_call(node: Node) -> Callable[..., Value]:
    """A function of plain values that computes `node`, and holds no reference to it."""
    assert node.op is not None
    op, options, shape, dtype = node.op, node.options, node.sample.shape, node.sample.dtype

    def call(*values: Value) -> Value:
        result = op.quick([*values], **options) if op.variadic else op.quick(*values, **options)
        if np.shape(result) != shape:
            raise ValueError(
                f"{op} returned shape {np.shape(result)}, and {shape} before. An operation whose "
                "shape depends on its inputs' values cannot be compiled: run this step eagerly."
            )
        return np.array(result, dtype)[()]

    return call


def _converter(node: Node) -> Any:
    """What gives a Python number the precision that it has in the graph."""
    return type(node.sample) if isinstance(node.sample, np.generic) else None


class _Writer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.name = "step" if graph.leaves else "function"
        nodes = graph.nodes
        self.results = graph.outputs
        self.users: dict[Node, list[Node]] = defaultdict(list)
        for node in nodes:
            for arg in node.args:
                self.users[arg].append(node)
        self.inputs = list(graph.inputs.values())
        self.namespace: dict[str, Any] = {}
        self.notes: list[str] = []
        self.counts: Counter[str] = Counter()
        self.names: dict[Node, str] = {}  # the variables
        self.inlined: dict[Node, str] = {}
        self.unwritten = Counter(arg for node in nodes for arg in node.args) + Counter(self.results)

        # Every name is made up here, so no text of the user's can become code.
        for node in self.inputs:
            ndim = np.ndim(node.sample)
            letters = "pbw" if node.position in graph.leaves else "cxx"
            self.names[node] = self._fresh(letters[min(ndim, 2)])
        if graph.leaves and not graph.outputs[0].is_constant:
            self.names.setdefault(graph.outputs[0], "loss")
        for node in nodes:
            if (
                node not in self.names
                and node.section.startswith("forward")
                and node.op not in CHECKS
            ):
                self.names[node] = self._fresh(_letter(node))
        for node, gradient in graph.gradient_of.items():
            if gradient.op is not None and node in self.names:
                self.names.setdefault(gradient, f"d_{self.names[node]}")

    def _fresh(self, stem: str) -> str:
        self.counts[stem] += 1
        return f"{stem}{self.counts[stem]}"

    def _bind(self, stem: str, value: Any) -> str:
        name = self._fresh(stem)
        self.namespace[name] = value
        return name

    def source(self) -> str:
        heading = "The loss and its gradients. d_x is the gradient of the loss with respect to x."
        lines = [
            f'"""{heading if self.graph.leaves else "One call."}"""',
            *self._statements(self.graph.nodes),
        ]
        # The caller gets arrays of its own, and no views.
        outputs = self.graph.outputs
        are_own = [_is_new_array(x) and x not in outputs[:i] for i, x in enumerate(outputs)]
        texts = [
            self._text(x) if own or not np.ndim(x.sample) else f"{self._tight(x)}.copy()"
            for x, own in zip(outputs, are_own)
        ]
        lines += ["", f"return [{', '.join(texts)}]"]
        lines[1:1] = self.notes
        arguments = ", ".join(self.names[node] for node in self.inputs)
        body = "".join(f"    {line}\n" if line else "\n" for line in lines)
        return f"def {self.name}({arguments}):\n{body}"

    def _statements(self, nodes: list[Node]) -> list[str]:
        lines, section = [], None
        for node in nodes:
            expression = self._expression(node)
            once = self.unwritten[node] == 1 and not node.opaque
            if node not in self.names and once and len(expression) <= LONGEST_INLINE:
                self.inlined[node] = expression
                continue
            if node.section != section:
                section = node.section
                lines += ["", "# " + repr(section.replace(" ", ": ", 1))[1:-1]]
            self._mark_written(node)
            if node.op in CHECKS:
                lines.append(expression)
                continue
            name = self.names.get(node) or self.names.setdefault(node, self._fresh("t"))
            lines.append(f"{name} = {self._in_place(node) or expression}  # {node.sample.shape}")
        return lines

    def _mark_written(self, node: Node) -> None:
        for arg in node.args:
            self.unwritten[arg] -= 1
            if arg in self.inlined:
                self._mark_written(arg)

    def _in_place(self, node: Node) -> str | None:
        """Write over an operand's memory, if nothing will look at it again."""
        ufunc = node.op and node.op.forward
        if (
            node.opaque
            or not isinstance(ufunc, np.ufunc)
            or ufunc.signature
            or not node.sample.ndim
        ):
            return None
        for arg in node.args:
            if arg in self.names and not self.unwritten[arg] and _is_new_array(arg):
                fits = (arg.sample.shape, arg.sample.dtype) == (
                    node.sample.shape,
                    node.sample.dtype,
                )
                if fits and all(map(_is_new_array, self.users[arg])):  # no view of it lives on
                    operands = ", ".join(map(self._text, node.args))
                    return f"np.{ufunc.__name__}({operands}, out={self.names[arg]})"
        return None

    def _text(self, node: Node) -> str:
        if node.is_constant and node not in self.names:
            if type(node.sample) in PYTHON_NUMBERS:
                return self._literal(node.sample)
            name = self.names[node] = self._bind("constant", node.sample)
            values = np.unique(node.sample)
            what = f"{values[0]!s}, in" if len(values) == 1 else "an array of"
            self.notes.append(f"# {name} is {what} shape {node.sample.shape}")
        return self.names.get(node) or self.inlined[node]

    def _tight(self, node: Node) -> str:
        text = self._text(node)
        is_infix = node in self.inlined and (node.op in INFIX or node.op is _LINEAR)
        return f"({text})" if is_infix or text.startswith("-") else text

    def _literal(self, value: Any) -> str:
        if isinstance(value, np.dtype):
            return f"np.dtype({value.name!r})"
        if type(value) is tuple:
            return f"({', '.join(map(self._literal, value))}{',' * (len(value) == 1)})"
        if value is None or (type(value) in PYTHON_NUMBERS and math.isfinite(value)):
            return repr(value)
        return self._bind("option", value)

    def _expression(self, node: Node) -> str:
        assert node.op is not None
        op, texts = node.op, [self._text(arg) for arg in node.args]
        if node.opaque:
            # A user's operation keeps its name only if that is a plain word, and with a number.
            is_word = re.fullmatch("[a-z_]{1,30}", op.name)
            name = self._bind(f"{op.name}_" if is_word else "operation_", plain_call(node))
            return f"{name}({', '.join(texts)})"
        if op in INFIX:
            return f" {INFIX[op]} ".join(map(self._tight, node.args))
        if op is _NEGATIVE:
            return f"-{self._tight(node.args[0])}"
        if op is _LINEAR:
            x, weight, bias = map(self._tight, node.args)
            return f"{x} @ {weight} + {bias}"
        if op is _TRANSPOSE and node.options["axes"] == (1, 0):
            return f"{self._tight(node.args[0])}.T"
        name, forward = op.name, op.quick
        if not name.isidentifier() or self.namespace.setdefault(name, forward) is not forward:
            name = self._bind("call", forward)
        arguments = [f"[{', '.join(texts)}]"] if op.variadic else texts
        arguments += [f"{key}={self._literal(value)}" for key, value in node.options.items()]
        return f"{name}({', '.join(arguments)})"


def _letter(node: Node) -> str:
    """By custom, z is a layer's weighted sum and h what its activation makes of that."""
    assert node.op is not None
    if node.op is _LINEAR or node.op.role == "convolution":
        return "z"
    return "h" if node.op.role == "activation" else "t"


def _is_new_array(node: Node) -> bool:
    if node.op is None or node.opaque:
        return False
    return isinstance(node.op.forward, np.ufunc) or node.op is _LINEAR
