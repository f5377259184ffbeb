"""Give every node that a reader will meet a short name of its own."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count

from tinygrad_ann.analysis.formulas.numerals import subscript, superscript
from tinygrad_ann.analysis.recorded.module_calls import ModuleCall
from tinygrad_ann.analysis.recorded.vertices import Vertex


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

    numbered = _by_layer(nodes)
    taken -= {node.name for node in numbered}
    for node, name in numbered.items():
        if name not in taken:
            node.name = name
            taken.add(name)
            unsettled.pop(node, None)
        else:
            unsettled[node] = node.name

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
        is_target = any(use.consumer.role == "loss" and use.position == 1 for use in node.uses)
        return "y" if is_target else "c"
    if not node.op:
        return "w"
    if node is root:
        return "out" if node.shape or node.call else "L"
    is_sum = node.op in ("add", "long_sum") or node.role in ("product", "convolution")
    return "z" if is_sum else "h" if node.role == "activation" else "v"


def _by_layer(nodes: list[Vertex]) -> dict[Vertex, str]:
    """Number the letters of each layer's parameters alike, so that W₃ stands beside b₃."""
    layers: defaultdict[ModuleCall, dict[str, Vertex]] = defaultdict(dict)
    times = Counter(node.name for node in nodes)
    repeated: set[str] = set()
    for node in nodes:
        is_parameter = node.internal and node.shape and node.gradient is not None and node.uses
        letter = node.name.rstrip(subscript("0123456789"))
        if is_parameter and len(letter) == 1 and (call := node.uses[0].consumer.call):
            layers[call].setdefault(letter, node)
            repeated.update(letter * (times[node.name] > 1))
    alike = enumerate((layer for layer in layers.values() if repeated.intersection(layer)), 1)
    return {x: _numbered(letter, n) for n, layer in alike for letter, x in layer.items()}


def _feeds_first_operation(constant: Vertex, nodes: list[Vertex]) -> bool:
    return not any(node.op for node in nodes[: nodes.index(constant)])


def _numbered(stem: str, number: int) -> str:
    if len(stem) == 1 or stem.isalpha():
        return stem + subscript(number)
    return f"{stem}⁽{superscript(number)}⁾"
