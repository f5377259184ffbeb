import itertools
import math
import re
from decimal import Decimal

import numpy as np
import pytest

import tinygrad_ann as tg
from support import finite_differences, leaf
from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import addends, precision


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


def test_a_direct_term_has_a_symbol_of_its_own():
    x = leaf(1.0, "x")
    written = str(tg.explain((x + tg.tanh(x / 2).named("t")).named("y"), x))
    assert "∂y/∂x = ∂y/∂t × ∂t/∂x + ∂⁺y/∂x" in written
    assert "∂⁺ is the direct term" in written
    assert "∂⁺" not in str(tg.explain(*neuron()[:2]))


@pytest.mark.parametrize(
    "f",
    [
        lambda w: tg.sqrt((w * 0).named("p")) + w,
        lambda w: tg.sqrt(w * 0) + w,
        lambda w: tg.where(w > 5, tg.sqrt((w - 1).named("p")).named("q"), w),
        lambda w: tg.cos(tg.sqrt((w - 1).named("p")).named("q")) + w,
    ],
)
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_zero_times_infinity_has_one_account(f, mode):
    w = leaf(1.0, "w")
    explanation = tg.explain(f(w), w, mode=mode)
    expected = tg.grad(f)(1.0) if mode == "reverse" else tg.jvp(f, [1.0], [1.0])[1]
    np.testing.assert_equal(explanation.total, expected)
    for line in str(explanation).splitlines():
        assert "NaN" not in line or line.endswith("NaN") or not np.isfinite(expected), line
    if np.isfinite(expected):
        assert "NaN" not in str(explanation)
        assert "∞" not in str(explanation) or "By convention" in str(explanation)


def test_names_and_sums_read_as_a_person_would_write_them():
    a, b = leaf(2.0, "a"), leaf(3.0, "b")
    assert "L = a+b = 5" in str(tg.explain(sum([a, b]), a))
    assert "∂(dy/dx)/∂(dy/dx) = 1" in str(tg.explain((a * b).named("dy/dx"), a))
    slope = tg.jvp(lambda x: x * x.sin(), [a], [1.0])[1]
    functions = re.findall(r"[a-z_]{3,}(?=[ (])", str(tg.explain(slope, a)).partition("Back")[0])
    assert set(functions) == {"from", "sin", "cos"}


@pytest.mark.parametrize("digits", [1, 2, 4, 7])
def test_a_printed_sum_adds_up(digits):
    rng = np.random.default_rng(0)
    read = lambda written: Decimal(written.replace("−", "-"))
    scaled = lambda n: rng.normal(size=n) * 10.0 ** rng.integers(-3, 3, n) * 100 ** rng.normal()
    for parts in [[-1.5067, 0.5022], [1, -1], [1e9, 1], *map(scaled, rng.integers(2, 6, 300))]:
        with precision(digits):
            *figures, total = map(read, addends(parts, sum(parts)))
        assert sum(figures) == total
        slack = max(*map(abs, parts), abs(sum(parts))) * 10.0 ** (1 - digits)
        assert list(map(float, [*figures, total])) == pytest.approx([*parts, sum(parts)], abs=slack)
    w = leaf(1.0, "w")
    assert "−1.5067 + 0.5022 = −1.0045" in str(tg.explain(w * -1.5067 + w * 0.5022, w))


def test_small_arrays_show_their_entries_and_an_outer_product():
    w, h = leaf([[1.0, 2], [3, 4]], "W"), tg.Tensor([5.0, 7], name="h")
    explanation = tg.explain(((w @ h).named("z") * np.array([1.0, -2])).sum(), w)
    assert "∇W = ∇z hᵀ = [[5, 7],\n                [−10, −14]]" in str(explanation)
    assert r"\begin{bmatrix}5 & 7 \\ -10 & -14\end{bmatrix}" in explanation.latex()


def classic():
    x1, x2 = leaf(2.0, "x₁"), leaf(5.0, "x₂")
    return (tg.log(x1) + x1 * x2 - tg.sin(x2)).named("y"), [x1, x2]


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_either_mode_gives_the_derivative_by_each_of_several_inputs(mode):
    explanation = tg.explain(*classic(), mode=mode, fold=False)
    assert explanation.total == pytest.approx([1 / 2 + 5, 2 - math.cos(5)])
    assert [paths.in_all for paths in explanation.paths] == [2, 2]
    table = explanation.table()
    rows = {row[0]: row[1:] for line in str(table).splitlines() if (row := re.split("  +", line))}
    if mode == "forward":
        assert rows["v₁ = log(x₁)"] == ["0.6931", "dv₁ = dx₁/x₁", "0.5", "0"]
        assert rows["y = z−v₃"][-2:] == ["5.5", "1.716"]
    else:
        assert rows["x₁"] == ["2", "∇x₁ = ∇v₁/x₁ + ∇v₂·x₂", "5.5"]
    assert "| y = z−v₃ | 11.65 |" in table.markdown()
    assert table.latex().count(r"\\") == len(rows) - 1


def test_digits_and_bad_options():
    y, (x1, _) = classic()
    assert "= 11.652071" in str(tg.explain(y, x1, digits=8).table()).replace("  ", "= ")
    with pytest.raises(ValueError, match="digits"):
        tg.explain(y, x1, digits=0)
    with pytest.raises(ValueError, match="'reverse' or 'forward'"):
        tg.explain(y, x1, mode="backward")


def test_a_name_stays_text_in_markdown():
    w = leaf(1.0, "<b>|*[x](y)")
    assert "| &#60;b>&#124;&#42;[x&#93;(y) | 1 |" in tg.explain(w * 2, w).table().markdown()


def test_a_name_from_off_the_paths_is_defined():
    a, b = leaf(-4.0, "a"), leaf(2.0, "b")
    written = str(tg.explain(a * b + b**3, a))
    assert "L = a·b+v = 0\n\nwhere\n  b = 2\n  v = b³ = 8" in written
    for _ in range(30):
        b = tg.sin(b)
    assert f"where\n  v₃₀ = {b.item():.4g}\n" in str(tg.explain(a * b, a))
