"""Decide which unnamed operations fold into the formula of the step that uses them."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from tinygrad_ann.analysis.formulas.notation import FORMS
from tinygrad_ann.analysis.formulas.numerals import number
from tinygrad_ann.analysis.recorded.vertices import Vertex, without

_ARITHMETIC = ("add", "subtract", "negative", "multiply")
_MOST_INPUTS = 5
_FORMULA_WIDTH = 34  # characters, roughly
_TERM_WIDTH = 14  # of each term of a long sum


@dataclass
class _Formula:
    result: Vertex
    width: int
    inputs: int  # how many of them are sent a gradient
    is_curved: bool  # whether it holds anything but sums, products and rearrangements


def results_of(nodes: list[Vertex], on_show: set[Vertex | None]) -> dict[Vertex, Vertex]:
    """For each node, the one whose formula it is part of, which may be itself.

    A formula stays short, and has at most one curved step, which works on a single input. So a
    neuron with no names still reads as a sum, an activation and a loss.
    """
    formulas: dict[Vertex, _Formula] = {}
    inside_curve: set[Vertex] = set()
    for node in reversed(nodes):
        is_curved = not _is_arithmetic(node) and node.kind != "linear"
        inputs = sum(x.gradient is not None for x in node.inputs)
        width = _width(node)
        formula = _Formula(node, width, inputs, is_curved)
        needs_a_box = node.op in ("", "long_sum") or node.name or node in on_show
        if len(node.uses) == 1 and not needs_a_box and not _is_broadcast_total(node):
            consumer = node.uses[0].consumer
            outer = formulas[consumer]
            fits = outer.width + width - 2 <= _FORMULA_WIDTH and node.call is consumer.call
            fits = fits and (inputs == 1 or outer.inputs + inputs - 1 <= _MOST_INPUTS)
            if consumer in inside_curve:
                fits = fits and inputs == 1 and not is_curved
            elif is_curved:
                fits = fits and outer.inputs == 1 and not outer.is_curved
            if consumer.op == "long_sum":  # it takes any number of terms, each with its own room
                if _is_arithmetic(node) and node.call is consumer.call:
                    spent = _FORMULA_WIDTH - _TERM_WIDTH
                    formula = _Formula(consumer, spent + width, inputs, is_curved=True)
            elif fits:
                formula = outer
                outer.width += width - 2
                outer.inputs += inputs - 1
                outer.is_curved |= is_curved
                is_curved = is_curved or consumer in inside_curve
        if is_curved:
            inside_curve.add(node)
        formulas[node] = formula
    return {node: formula.result for node, formula in formulas.items()}


def without_copies(nodes: list[Vertex], on_show: Container[Vertex]) -> list[Vertex]:
    """`nodes`, less those that only hand a value on, as a derivative's graph has many."""
    dropped = set()
    for node in nodes:
        if node.is_copy and not node.name and node not in on_show and node.operands[0].live:
            dropped.add(node)
            for use in node.uses:
                use.consumer.inputs[use.position] = node.inputs[0]
    for node in reversed(nodes[:-1]):  # and whatever only they needed
        if node.gradient is None and all(use.consumer in dropped for use in node.uses):
            dropped.add(node)
    return without(nodes, dropped) if dropped else nodes


def _is_broadcast_total(node: Vertex) -> bool:
    """As a softmax's divisor is. Inside another formula, its rule would be too long to show."""
    consumer = node.uses[0].consumer
    is_spread = consumer.kind == "pointwise" and consumer.shape != node.shape
    return "keepdims" in node.options and is_spread


def _is_arithmetic(node: Vertex) -> bool:
    is_scaling = node.op == "divide" and node.inputs[1].is_literal
    return node.op in _ARITHMETIC or node.role == "product" or is_scaling


def _width(node: Vertex) -> int:
    """Roughly how many characters one operation takes, with two for each name still to come."""
    operands = (number(x.value) if x.is_literal else x.name for x in node.inputs)
    is_short = node.op in FORMS or node.op in ("linear", "squared_error", "getitem")
    is_short |= node.op == "transpose" and len(node.shape) == 2
    width = sum(1 + (len(each) or 2) for each in operands)
    return max(4, width + (-1 if is_short else len(node.op) + 1))
