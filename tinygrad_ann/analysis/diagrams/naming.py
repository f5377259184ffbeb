"""Give every node that a reader will meet a short name of its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count

from tinygrad_ann.analysis.formulas.numerals import subscript, superscript
from tinygrad_ann.analysis.recorded.vertices import Vertex

_SUMS = ("add", "long_sum", "linear", "matmul", "conv", "conv_with_bias")
_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "softplus", "sigmoid", "tanh", "rbf")


def name_all(nodes: list[Vertex]) -> None:
    """Name `nodes`, which end with the root. A name that only one of them has stays as it is."""
    given = Counter(node.name for node in nodes if node.name)
    taken = {name for name, times in given.items() if times == 1}
    unsettled = {node: node.name or _letter(node, nodes[-1]) for node in nodes}
    unsettled = {node: stem for node, stem in unsettled.items() if node.name not in taken}

    # Of the arrays with no name, the first is taken for the data, and the rest for masks and such.
    anonymous = [node for node, stem in unsettled.items() if stem == "c" and not node.name]
    for node in anonymous:
        node.internal = True
    if anonymous and _feeds_first_operation(anonymous[0], nodes):
        unsettled[anonymous[0]], anonymous[0].internal = "x", False

    wanted = Counter(unsettled.values())
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
    for node, stem in unsettled.items():
        name = stem if wanted[stem] == 1 else _numbered(stem, next(numbers[stem]))
        while name in taken:
            name = _numbered(stem, next(numbers[stem]))
        node.name = name
        taken.add(name)


def _letter(node: Vertex, root: Vertex) -> str:
    if node.origin:
        return node.origin.rpartition(".")[2] if node.origin[-1].isalpha() else node.origin
    if node.gradient is None:
        losses = ("entropy", "error", "loss", "huber", "hinge")
        is_target = any(word in use.consumer.op for use in node.uses for word in losses)
        return "y" if is_target else "c"
    if not node.op:
        return "w"
    if node is root:
        return "out" if node.shape or node.call else "L"
    return "z" if node.op in _SUMS else "h" if node.op in _ACTIVATIONS else "v"


def _feeds_first_operation(constant: Vertex, nodes: list[Vertex]) -> bool:
    return not any(node.op for node in nodes[: nodes.index(constant)])


def _numbered(stem: str, number: int) -> str:
    if len(stem) == 1 or stem.isalpha():
        return stem + subscript(number)
    return f"{stem}⁽{superscript(number)}⁾"
