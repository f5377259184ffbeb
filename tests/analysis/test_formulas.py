"""Formulas come from the rules that really run, and say what those compute."""

import math
import re

import numpy as np
import pytest

import tinygrad_ann as tg
from support import finite_differences, leaf
from tinygrad_ann.analysis.diagrams.boxes import describe
from tinygrad_ann.analysis.diagrams.flows import Gradients
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import norm, number


def last_box(result):
    return describe(result.named("y")).boxes[-1]


def rule(edge, width=60):
    return text(Gradients(describe(leaf(1.0) * 2)).rule(edge, width))


def evaluate(formula, **names):
    """Read a formula as a person would, with Python's own rules of precedence."""
    digits = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
    code = re.sub(r"[⁻⁰¹²³⁴-⁹]+", lambda power: f"**({power[0].translate(digits)})", formula)
    code = re.sub(r"^(\w+) (\w+)$", r"\1(\2)", code)
    code = re.sub(r"(\d)([abyv(])", r"\1*\2", re.sub(r"√(\w)", r"√(\1)", code))
    for sign, meaning in {"−": "-", "·": "*", "^": "**", "√": "sqrt"}.items():
        code = code.replace(sign, meaning)
    return eval(code, vars(np) | {"sigmoid": tg.sigmoid}, names)


@pytest.mark.parametrize(
    "f",
    [
        lambda a, b: a - (b - a),
        lambda a, b: -(a + b) * -b,
        lambda a, b: a / (b * 3),
        lambda a, b: 1 / -a - 0,
        lambda a, b: (-a) ** 3,
        lambda a, b: (2 * a - 1) ** -2,
        lambda a, b: a**b,
        lambda a, b: a**0.5 * -2,
        lambda a, b: 2**a,
        lambda a, b: tg.sqrt(1 - a),
        lambda a, b: tg.exp(-a),
        lambda a, b: 3 * tg.log(a / 1),
        lambda a, b: tg.cos(2 * a),
        lambda a, b: tg.sigmoid(a),
        lambda a, b: tg.reciprocal(a),
        lambda a, b: tg.hypot(a, b),
        lambda a, b: tg.maximum(a, b),
    ],
)
def test_written_formulas_evaluate_to_the_value_and_its_derivatives(f):
    point = {"a": 0.3, "b": 0.8}
    result = f(*(leaf(value, name) for name, value in point.items()))
    diagram = describe(result.named("y"))
    values = {box.name: box.node.value for box in diagram.boxes}
    for box in diagram.boxes:
        if not box.is_source:
            assert evaluate(text(box.formula(50)), **values) == pytest.approx(box.node.value)
    for edge in diagram.edges:
        assert evaluate(text(edge.derivative(50)), **values) == pytest.approx(edge.local, rel=1e-3)
    expected = dict(zip(point, finite_differences(lambda x: f(*x), list(point.values()))))
    for box in diagram.boxes:
        if box.is_source:
            total = sum(edge.contribution for edge in box.uses)
            assert total == pytest.approx(expected[box.name], abs=1e-6)


def test_a_users_primitive_shows_its_own_rule_even_a_wrong_one():
    cube = tg.primitive("cube", lambda x: x**3, lambda g, y, x: g * (7 * x**2), kind="pointwise")
    box = last_box(cube(leaf(2.0, "x")))
    assert text(box.formula(50)) == "cube(x)"
    assert (text(box.inputs[0].derivative(50)), box.inputs[0].local) == ("7x²", 28)


def test_a_rule_that_only_works_on_arrays_keeps_its_numbers():
    erf = tg.primitive("erf", math.erf, lambda g, y, x: g * float.__abs__(x))
    [edge] = last_box(erf(leaf(-0.5, "x"))).inputs
    assert edge.derivative(50) is None
    assert edge.local == 0.5
    assert rule(edge) == "∇y back through erf"


def test_a_long_rule_is_shortened_to_fit():
    def long_rule(g, y, x):
        for _ in range(5):
            x = tg.sin(x) + 1
        return g * x

    [edge] = last_box(tg.primitive("wave", np.sin, long_rule)(leaf([1.0, 2.0], "x"))).inputs
    assert rule(edge, 24) == "∇y ⊙ (sin(… + 1) + 1)"


@pytest.mark.parametrize(
    ("f", "formula", "rules"),
    [
        (lambda a, v: a + v, "a + v", ["∇y", "∇y.sum(0)"]),
        (lambda a, v: a.T @ a, "aᵀ @ a", ["a @ ∇yᵀ", "a @ ∇y"]),
        (lambda a, v: a[1:, 0], "a[1:, 0]", ["∇y into zeros(2, 3)[1:, 0]"]),
        (
            lambda a, v: a.softmax(0),
            "softmax(a, axis=0)",
            ["y ⊙ (∇y − (∇y ⊙ y).sum(0, keepdims=True))"],
        ),
        (lambda a, v: (a**2).mean(), "mean(a²)", ["(∇y/6) · 2a"]),
    ],
)
def test_array_rules_read_as_in_a_textbook(f, formula, rules):
    box = last_box(f(leaf(np.ones((2, 3)), "a"), leaf(np.ones(3), "v")))
    assert text(box.formula(50)) == formula
    assert [rule(edge) for edge in box.inputs] == rules


def test_every_box_has_a_name_of_its_own():
    xs = [leaf(1.0, name) for name in ("w", "w", "w₁", "L", "x1", "x1", None)]
    names = [box.name for box in describe(tg.stack(xs).sum()).boxes]
    assert names == ["w₂", "w₃", "w₁", "L", "x1⁽¹⁾", "x1⁽²⁾", "w₄", "v", "L₁"]


def test_an_element_picked_twice_is_one_leaf():
    w = leaf([2.0, 5.0], "w")
    first, _ = describe(w[1] * w[-1]).boxes
    assert (first.name, first.node.gradient, len(first.uses)) == ("w[1]", 10, 2)


@pytest.mark.parametrize(
    ("value", "written"),
    [
        *[(-0.0, "0"), (-0.51200001, "−0.512"), (12345.6, "12346"), (1.5e-7, "1.5e−7")],
        *[(2e9, "2e9"), (-math.inf, "−∞"), (math.nan, "NaN"), (np.float32(0.1), "0.1")],
    ],
)
def test_numbers_are_short(value, written):
    assert number(value) == written


def test_norms_neither_overflow_nor_vanish():
    for scale in (1e-200, 1.0, 1e200):
        assert norm(np.array([3.0, 4.0]) * scale) / scale == pytest.approx(5)
    assert norm(np.empty(0)) == 0
