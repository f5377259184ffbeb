"""What is printed computes what is shown, for every operation. And its LaTeX compiles."""

import ast
import gc
import re
import subprocess
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ops.test_operations import RECIPES, SEEDED, Draws

import tinygrad_ann as tg
from support import finite_differences, leaf
from tinygrad_ann import nn, ops
from tinygrad_ann.analysis.diagrams.boxes import describe
from tinygrad_ann.analysis.diagrams.flows import Gradients, Tangents
from tinygrad_ann.analysis.formulas.latex import latex
from tinygrad_ann.analysis.formulas.notation import text
from tinygrad_ann.analysis.formulas.numerals import precision
from tinygrad_ann.analysis.formulas.rules import backward_rule, forward_rule
from tinygrad_ann.analysis.formulas.terms import definition
from tinygrad_ann.engine.primitive import Primitive
from tinygrad_ann.ops.conv import Window

SIGNS = {"−": "-", "·": "*", "⊙": "*", "^": "**", "√": "ROOT**", "ᵀ": ".mT", "∞": "inf"}
SIGNS |= {"NaN": "nan", " = ": " == ", "≠": "!=", "≤": "<=", "≥": ">=", "∇": "grad_"}
PLAIN = str.maketrans("₀₁₂₃₄₅₆₇₈₉⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "01234567890123456789-")


class Root:
    def __pow__(self, x):
        return np.sqrt(x)


class Zeros:
    """`values into zeros(shape)[index]`, with >> for "into"."""

    __array_ufunc__ = None

    def __init__(self, *shape):
        self.array = np.zeros(shape)

    def __getitem__(self, index):
        self.index = index
        return self

    def __rrshift__(self, values):
        np.add.at(self.array, self.index, values)
        return self.array


class AsArrays(ast.NodeTransformer):
    """A list of numbers is an array, a number has an array's methods, and a vector has no ᵀ."""

    def wrapped(self, function, node):
        return ast.Call(ast.Name(function, ast.Load()), [node], [])

    def visit_List(self, node):
        is_numbers = not any(isinstance(each, ast.Name) for each in ast.walk(node))
        return self.wrapped("asarray", node) if is_numbers else self.generic_visit(node)

    def visit_Attribute(self, node):
        node.value = self.wrapped("asarray", self.visit(node.value))
        return self.wrapped("flipped", node.value) if node.attr == "mT" else node


def either(public, private, *args, **keywords):
    """Keywords that the public function does not take can only mean the operation behind it."""
    try:
        return public(*args, **keywords)
    except TypeError:
        return private(*args, **keywords)


@cache
def functions():
    """A name means what it does in NumPy, or else in `tg`, or else it is a private operation."""
    ours = (x for x in gc.get_objects() if type(x) is Primitive and x.built_in)
    private = {
        x.name: x.apply for x in ours if "compiler" not in str(getattr(x.forward, "__module__", ""))
    }
    found = private | {name: getattr(ops, name) for name in ops.__all__}
    found |= {name: vars(m)[name] for m in (np.linalg, np) for name in found if name in vars(m)}
    found |= {name: partial(either, found[name], private[name]) for name in private}
    flipped = lambda x: x.mT if x.ndim > 1 else x
    notation = {"ROOT": Root(), "zeros": Zeros, "flipped": flipped, "asarray": np.asarray}
    return found | notation | {"inf": np.inf, "nan": np.nan, "Window": Window}


def evaluate(formula, values):
    """Read `formula` with nothing but its text, and Python's own rules of precedence."""
    for element in [name for name in values if "[" in name]:  # as a[0] is, if a is never whole
        values = values | {(name := re.sub(r"\W", "_", element)): values[element]}
        formula = formula.replace(element, name)
    code = re.sub(r"^([a-z]+) (\w+)(?<!ᵀ)$", r"\1(\2)", formula).replace(" into ", " >> ")
    code = re.sub(r"(?<=[\w)\]|]) (?=[\w(∇\[])", "[:, None] * ", code)  # an outer product
    code = re.sub(r"[⁻⁰¹²³⁴-⁹]+", lambda power: f"**({power[0]})", code)
    code = re.sub(r"(?<![\w)\]|])\|+", lambda bars: "abs(" * len(bars[0]), code).replace("|", ")")
    for sign, meaning in SIGNS.items():
        code = code.replace(sign, meaning)
    code = re.sub(r"(?<![\w.])(\d[\d.]*+(?:e-?\d+)?+)(?=[a-zA-Z(])", r"\1*", code).translate(PLAIN)
    tree = ast.fix_missing_locations(AsArrays().visit(ast.parse(code, mode="eval")))
    names = {name.translate(PLAIN): value for name, value in values.items()}
    with np.errstate(all="ignore"):
        return eval(compile(tree, formula, "eval"), functions() | names)


def claims(result, fold):
    """Each formula and rule behind `result`, with the values of its names and what it must give."""
    weights = np.random.default_rng(0).uniform(1, 2, result.shape)
    diagram = describe((result.named("r") * weights).sum(), fold=fold)
    shown = [box.node for box in diagram.boxes]
    back = Gradients(diagram)
    forth = Tangents(diagram, next(x for x in shown if not x.op and x.gradient is not None))
    values = {x.name: x.value for x in shown}
    values |= {f"grad_{x.name}": x.gradient for x in shown}
    values |= {f"d{x.name}": forth.amount(x) for x in shown}
    for box in diagram.boxes:
        if not box.is_source:
            yield definition(box.node), values, box.node.value
    for edge in (edge for edge in diagram.edges if edge.live):
        [route], target, source = edge.routes, edge.target.node, edge.node
        yield backward_rule(route, back.symbol(target), target.gradient), values, back.part(edge)
        if rule := forward_rule(route, forth.symbol(source), forth.amount(source)):
            yield rule, values, forth.part(edge)


def assert_computes(result, fold):
    with precision(17):
        for term, values, expected in claims(result, fold):
            if "…" not in (formula := text(term)):  # which stands for a large constant
                found = evaluate(formula, values)
                assert np.shape(found) == np.shape(expected), formula
                np.testing.assert_allclose(found, expected, 1e-9, 1e-11, err_msg=formula)


def result_of(name, data):
    arrays, call = RECIPES[name](Draws(data))
    result = call(getattr(ops, name), *map(leaf, arrays, "abpqst"))
    result = result[-1] if isinstance(result, tuple) else result
    return result if getattr(result, "requires_grad", False) else None


def holds_for(name, examples):
    @settings(SEEDED, max_examples=examples, phases=[Phase.generate])
    @given(st.data())
    def check(data):
        if (result := result_of(name, data)) is not None:
            assert_computes(result, fold=data.draw(st.booleans()))

    check()


@pytest.mark.parametrize("name", ["sum", "softmax", "matmul", "divide", "norm", "take", "einsum"])
def test_the_commonest_operations_print_what_they_compute(name):
    holds_for(name, examples=5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ops.__all__)
def test_every_operation_does(name):
    holds_for(name, examples=25)


def numbers(*shape):
    return leaf(np.random.default_rng(0).normal(size=shape), "a")


def through(layer, *shape):
    result = layer.astype(np.float64)(numbers(*shape))
    return result[0] if isinstance(result, tuple) else result


OTHERS = {
    "rows of a square": lambda: (c := numbers(3, 3).exp()) / c.sum(1, keepdims=True),
    "indices": lambda: numbers(3, 4)[[0, 0, 2], 1:] + numbers(2, 3)[-1, None, ::-1],
    "a zero vector": lambda: tg.norm(leaf([[0.0, 0], [3, 4]], "a"), axis=1),
    "mask": lambda: (a := numbers(3, 4))[a > 0],
    "matrix and vector": lambda: tg.tanh(numbers(2, 3) @ leaf([1.0, 2, 3], "b")),
    "a slope": lambda: tg.jvp(lambda x: x * x.sin(), [numbers(2)], [np.ones(2)])[1],
    "convolution": lambda: through(nn.Conv2d(2, 3, 2, stride=2, padding=1), 1, 2, 4, 4),
    "pooling": lambda: through(nn.Sequential(nn.MaxPool2d(2), nn.AvgPool2d(2)), 1, 1, 4, 4),
    "sequences": lambda: through(nn.Linear(3, 2), 2, 2, 3),
    "batch norm": lambda: through(nn.BatchNorm1d(2), 3, 2),
    "layer norm": lambda: through(nn.LayerNorm(3), 2, 3),
    "cross-entropy": lambda: nn.cross_entropy(numbers(2, 3), [0, 2]),
    "probabilities": lambda: nn.cross_entropy(numbers(2, 3).softmax(), [0, 2]),
    "binary": lambda: nn.binary_cross_entropy(numbers(3).sigmoid(), [0, 1, 1]),
    "logistic": lambda: nn.binary_cross_entropy_with_logits(numbers(3), [0, 1, 1]),
    "regression": lambda: nn.mse_loss(numbers(3), [0, 1, 2]) + nn.huber_loss(numbers(2), [0, 3]),
}


@pytest.mark.parametrize("fold", [True, False])
@pytest.mark.parametrize("name", OTHERS)
def test_so_do_layers_losses_and_indexing(name, fold):
    tg.manual_seed(0)
    assert_computes(OTHERS[name](), fold)


def test_an_operation_with_no_notation_is_written_as_its_call_whatever_its_name():
    rule = lambda g, y, x, by, axis: g * by
    own = tg.primitive("sum", lambda x, by, axis: x * by, rule)
    box = describe(own(numbers(2), by=3, axis=None)).boxes[-1]
    assert text(box.formula(50)) == "sum(a, by=3, axis=None)"


@pytest.mark.parametrize("f", [tg.softmax, tg.log_softmax, tg.inv, lambda x: x.max(1) @ x])
def test_tangents_match_finite_differences(f):
    x, scalar = numbers(3, 3), lambda x: tg.sin(f(x * x)).sum()
    slope = finite_differences(scalar, x.numpy()).sum()
    assert tg.explain(scalar(x), x, mode="forward").total == pytest.approx(slope, rel=1e-5)


NAMES = [
    "γ",
    "σ²",
    "ŷ",
    "x̂",
    "w′",
    "Δθ₁₂",
    "x₁⁽²⁾",
    "dy/dx",
    "é",
    "[0]",
    "*",
    "w\\",
    "a^b~",
    "%&#$_{",
]


@pytest.mark.slow
def test_the_latex_compiles(tmp_path):
    sources = []

    def collect(result):
        sources.extend(latex(term) for term, _, _ in claims(result, fold=True))

    for name in ops.__all__:

        @settings(SEEDED, max_examples=3, phases=[Phase.generate])
        @given(st.just(name), st.data())
        def draw(name, data):
            if (result := result_of(name, data)) is not None:
                collect(result)

        draw()
    for build in OTHERS.values():
        collect(build())
    for name in NAMES:
        for x in (leaf(1e-7, name), leaf([[1.0, -2], [np.inf, 3e9]], name), leaf(np.ones(9), name)):
            with np.errstate(all="ignore"):
                loss = (x + tg.tanh(x / 2) ** 2 * x).sum()
            for explanation in (tg.explain(loss, x), tg.explain(loss, [x], mode="forward")):
                sources += [explanation.latex(), explanation.table().latex()]
    body = "\n".join(rf"\[{source}\]" + "\n" for source in dict.fromkeys(sources))
    document = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}"
    (tmp_path / "all.tex").write_text(document + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode(errors="replace")
    assert "Output written on all.pdf" in log, log[-1500:]
