"""See a long run of additions, such as a wide neuron's, as the one sum that it is meant to be."""

from __future__ import annotations

from collections.abc import Container

from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.terms import ELLIPSIS, Term, joined, mention
from tinygrad_ann.analysis.recorded.vertices import Use, Vertex, stand_in, without
from tinygrad_ann.engine.primitive import Operation, primitive

_FEWEST_TERMS = 4
LARGEST_TERMS = 5  # how many stand for a sum that is too long to show

long_sum: Operation = primitive(
    "long_sum", sum, lambda g, y, terms, position: g, kind="linear", variadic=True
)


def with_long_sums(nodes: list[Vertex], on_show: Container[Vertex | None]) -> list[Vertex]:
    """`nodes`, with the unnamed partial sums of numbers merged into their totals."""
    merged: set[Vertex] = set()
    for total in reversed(nodes):
        if total.op != "add" or total.shape or total in merged:
            continue
        terms, partial_sums = [], []
        unvisited = total.operands[::-1]
        while unvisited:
            use = unvisited.pop()
            x = use.source
            is_private = len(x.uses) == 1 and x.call is total.call and x not in on_show
            if x.op == "add" and not x.name and is_private:
                partial_sums.append(x)
                unvisited += x.operands[::-1]
            elif not (x.is_literal and x.value == 0):  # where Python's sum() starts
                terms.append(use)
        if len(terms) >= _FEWEST_TERMS:
            merged.update(partial_sums)
            _become_sum(total, terms)

    return without(nodes, merged)


def _become_sum(total: Vertex, terms: list[Use]) -> None:
    total.inputs = [use.source for use in terms]
    total.operands = [Use(total, position, use.live) for position, use in enumerate(terms)]
    total.tensor = stand_in(long_sum, total.value)
    total.seen = [x.value for x in total.inputs]


def largest_terms(total: Vertex, count: int) -> list[int]:
    """The positions of the `count` largest terms, and of the last, which tends to be a bias."""
    *others, last = range(len(total.inputs))
    others.sort(key=lambda position: -abs(total.inputs[position].value))
    return [*sorted(others[:count]), last]


def written_sum(total: Vertex, width: int) -> Term:
    """The formula of a long sum, with as many of its largest terms as fit in `width`."""
    for count in range(LARGEST_TERMS, 0, -1):
        *terms, last = (mention(total.inputs[i]) for i in largest_terms(total, count))
        gap = [ELLIPSIS] if len(terms) + 1 < len(total.inputs) else []
        formula = joined("add", [*terms, *gap, last])
        if len(text(formula)) <= width:
            break
    return formula
