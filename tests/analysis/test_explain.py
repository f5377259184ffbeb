import itertools
import math

import numpy as np
import pytest

import tinygrad_ann as tg
from support import finite_differences, leaf
from tinygrad_ann import nn


def neuron(name="w"):
    w, b = leaf(0.5, name), leaf(math.log(2) - 1, "b")
    z = ((w * 3).named("p") + (w * -1).named("q") + b).named("z")
    return ((z.tanh().named("a") - 1) ** 2).named("L"), w, z


def test_the_textbook_neuron_is_explained_node_by_node_and_path_by_path():
    loss, w, _ = neuron()
    explanation = tg.explain(loss, w)
    lines = [line.strip() for line in str(explanation).splitlines()]
    assert "∂L/∂a = 2(a−1) = −0.8" in lines
    assert "∂L/∂z = ∂L/∂a × ∂a/∂z = ∂L/∂a × (1−a²) = −0.8 × 0.64 = −0.512" in lines
    assert lines[-3:] == [
        "L → a → z → p → w = −0.8 × 0.64 × 1 × 3 = −1.536",
        "L → a → z → q → w = −0.8 × 0.64 × 1 × (−1) = 0.512",
        "∂L/∂w = −1.536 + 0.512 = −1.024",
    ]
    assert explanation.total == pytest.approx(-1.024)
    assert w.grad is None


def test_an_inner_node_or_the_result_itself_can_be_explained():
    loss, _, z = neuron()
    assert tg.explain(loss, z).total == pytest.approx(-0.512)
    assert tg.explain(loss, loss).total == 1


def test_only_the_largest_paths_are_listed_and_the_rest_are_summed():
    slopes = np.random.default_rng(0).normal(size=(5, 3))
    y = w = leaf(1.0, "w")
    for a, b, c in slopes:
        y = y * a + y * b + y * c
    products = sorted(map(math.prod, itertools.product(*slopes)), key=abs, reverse=True)
    explanation = tg.explain(y, w)
    paths = explanation.paths
    assert paths.in_all == 3**5
    assert [path.product for path in paths.largest] == pytest.approx(products[:6])
    assert paths.rest == pytest.approx(sum(products[6:]))
    assert explanation.total == pytest.approx(sum(products))
    assert "237 other paths" in str(explanation)


def test_astronomically_many_paths_stay_short():
    y = w = leaf(1.0, "w")
    for _ in range(3000):
        y = (y + y) * 0.5
    explanation = tg.explain(y, w)
    assert (explanation.paths.in_all, explanation.total) == (2**3000, 1)
    assert explanation.paths.rest == pytest.approx(1)
    assert len(str(explanation).splitlines()) < 100


def test_a_branch_not_taken_adds_nothing_even_with_an_infinite_slope():
    x = leaf(0.0, "x")
    explanation = tg.explain(tg.where(x > 0, x.sqrt(), 2 * x), x)
    assert [path.product for path in explanation.paths.largest] == [2, 0]
    assert explanation.total == 2


def test_arrays_are_explained_by_their_rules():
    x, y, start = np.random.default_rng(0).normal(size=(3, 5, 5))
    f = lambda weight: nn.mse_loss(tg.tanh(x @ weight), y)
    w = leaf(start, "W")
    explanation = tg.explain(f(w), w)
    assert "∇W = xᵀ @ (∇h ⊙ (1 − h²)) = an array of shape (5, 5)" in str(explanation)
    expected = finite_differences(lambda weight: f(tg.Tensor(weight)).item(), start)
    np.testing.assert_allclose(explanation.total, expected, atol=1e-8)


def test_a_notebook_gets_latex():
    loss, w, _ = neuron("w₁")
    latex = tg.explain(loss, w)._repr_latex_()
    assert latex.startswith(r"$$\begin{aligned}")
    assert r"\frac{\partial L}{\partial w_{1}} = -1.536 + 0.512 = -1.024" in latex
    assert r"\left(1 - {a}^{2}\right)" in latex


@pytest.mark.parametrize(
    ("name", "typeset"),
    [
        ("w\\", r"w\backslash "),
        ("a_b", r"a\_b"),
        ("a|{b", r"a{|}\{b"),
        ("$5%", r"\$\text{5}\%"),
        ("<b>&", r"{<}b{>}\&"),
    ],
)
def test_names_stay_text(name, typeset):
    loss, w, _ = neuron(name)
    explanation = tg.explain(loss, w)
    assert f"∂L/∂{name} = " in str(explanation)
    assert rf"{{\partial {typeset}}}" in explanation.latex()
    bare = explanation.latex().replace(r"\{", "")
    assert bare.count("{") == bare.count("}")


def test_a_tensor_that_plays_no_part_is_refused():
    loss, *_ = neuron()
    with pytest.raises(ValueError, match="does not depend on"):
        tg.explain(loss, leaf(1.0))
    with pytest.raises(TypeError, match=r"explain\(loss, w\)"):
        tg.explain(loss, None)


def test_latex_keeps_a_power_of_ten_together_and_an_exponent_bare():
    w = leaf(2.0, "w")
    latex = tg.explain((w**-2).named("v") / 3e7, w).latex()
    assert r"v = {w}^{-2}" in latex
    assert r"L = v / \left(3 \cdot 10^{7}\right)" in latex


def test_swapped_arguments_and_a_fresh_slice_are_explained():
    w = leaf([1.0, 2.0])
    loss = (w * w).sum()
    for arguments in [(w, loss), (loss, w[0])]:
        with pytest.raises(ValueError, match="made after the result"):
            tg.explain(*arguments)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("make", [np.array, leaf])
def test_a_dense_layer_on_sequences_reads_as_one_product(make, bias):
    values = np.random.default_rng(0).normal(size=(4, 5, 3))
    layer = nn.Linear(3, 2, bias=bias).astype(np.float64)
    output = layer(make(values))
    explanation = tg.explain((output**2).sum(), layer.weight)
    forward = str(explanation).partition("Backward")[0]
    assert "@ W" in forward
    assert "reshape" not in forward
    expected = np.einsum("bti,bto->io", values, 2 * output.numpy())
    np.testing.assert_allclose(explanation.total, expected)


@pytest.mark.parametrize(("dtype", "power"), [(np.float32, 30), (np.float64, 200)])
def test_the_norm_of_huge_numbers_does_not_overflow(dtype, power):
    w = tg.Tensor(np.array([3, 4, 0, 0, 0], dtype) * 10.0**power, requires_grad=True, name="w")
    first = str(tg.explain(w.sum(), w)).splitlines()[1]
    assert float(first.rpartition(" ")[2]) == pytest.approx(5 * 10.0**power)
