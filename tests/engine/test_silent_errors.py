"""Programs that could get a wrong derivative in silence get the right one, or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn, optim


def assign(layer, w):
    layer.weight.data = w


def assign_frozen(layer, w):
    layer.weight.requires_grad = False
    layer.weight.data = 2 * w


def wrap(layer, w):
    layer.weight = nn.Parameter(w)


@pytest.mark.parametrize("derivative", [tg.grad, tg.hessian, lambda f: lambda w: tg.vjp(f, w)])
@pytest.mark.parametrize("install", [assign, assign_frozen, wrap])
def test_a_variable_cannot_be_copied_into_a_weight(install, derivative):
    layer, w = nn.Linear(2, 1).astype(float), np.ones((2, 1))

    def loss(w, cut=False):
        install(layer, w.detach() if cut else w)
        return layer(np.ones((1, 2))).sum() + w.sum()

    with pytest.raises(TypeError, match=r"nn\.functional_call.*\.detach\(\)"):
        derivative(loss)(w)
    with tg.no_grad():
        assert_array_equal(tg.grad(loss)(w, cut=True), np.ones((2, 1)))


def test_what_does_not_depend_on_the_variable_may_be_assigned():
    source, target = leaf(3.0), leaf(0.0)

    def f(x):
        target.data = source * 2
        return x * target

    assert tg.grad(f)(1.0).item() == 6


def test_weights_that_are_passed_must_be_used_through_the_argument():
    model, x = nn.Linear(2, 1), np.ones((1, 2))
    ready = model(x).sum()
    for f in (
        lambda ps: model(x).sum(),
        lambda ps: model(x).sum() + (ps[0] ** 2).sum(),
        lambda ps: ready,
    ):
        with pytest.raises(ValueError, match=r"nn\.functional_call.*\.detach\(\)"):
            tg.grad(f)(model.parameters())
    w = leaf(3.0)
    assert tg.grad(lambda a, b: a * b)(w, w).item() == 3
    assert tg.grad(lambda a: a * w.detach())(w).item() == 3


@pytest.mark.parametrize("combine", [np.sum, np.mean, lambda ls: Tensor(ls).sum()])
def test_losses_become_an_array_only_once_their_weights_have_moved(combine):
    w = leaf(2.0)
    losses = [w * w, 3 * w]
    for loss in losses:
        loss.backward()
    with pytest.raises(TypeError, match="drop this tensor's gradient"):
        combine(losses)
    assert float(losses[0]) == 4
    optim.SGD([w], lr=0).step()
    assert combine(losses) in (10, 5)


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize("valid_passes", [1, 5])
def test_a_node_cannot_be_reused_after_its_weight_has_changed(shape, valid_passes):
    w = leaf(np.full(shape, 3.0))
    h = w * w
    for _ in range(valid_passes):
        (2 * h).sum().backward()
    optim.SGD([w], lr=0.01).step()
    w.grad = None
    with pytest.raises(RuntimeError, match="Recompute"):
        (2 * h).sum().backward()
    assert w.grad is None


def both_modes(f, x):
    with np.errstate(all="ignore"):
        return tg.grad(f)(x), tg.jvp(f, (x,), (np.ones_like(x),))[1]


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: tg.cos(tg.sqrt(x)), 0.0),
        (lambda x: tg.arccos(x) ** 2, 1.0),
        (lambda x: tg.sqrt(x) * tg.sqrt(x), 0.0),
        (lambda x: tg.exp(tg.log(x)), 0.0),
        (lambda x: 1 / (1 / x), 0.0),
        (lambda x: tg.cbrt(x) @ np.eye(2) @ tg.cbrt(x) ** 2, np.zeros(2)),
        (lambda x: tg.where(x < 1, tg.sqrt(x) ** 2, 0), 0.0),
    ],
)
def test_a_zero_from_arithmetic_hides_no_infinite_slope(f, x):
    assert not any(np.isfinite(slope).any() for slope in both_modes(f, x))


def test_a_slope_that_only_pauses_at_zero_hides_none_either():
    assert np.isnan(tg.grad(lambda x: tg.cbrt(x**3))(0.0))


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: tg.sqrt(x)[1], [0, 0.25]),
        (lambda x: tg.sqrt(x).max(), [0, 0.25]),
        (lambda x: (tg.sqrt(x) * [0, 1]).sum(), [0, 0.25]),
        (lambda x: tg.relu(tg.sqrt(x) - 1).sum(), [0, 0.25]),
        (lambda x: tg.sort(tg.sqrt(x).reshape(1, 2))[0, 1] * 2, [0, 0.5]),
        (lambda x: tg.where(x > 0, x * tg.log(x), 0).sum(), [0, 1 + np.log(4)]),
        (lambda x: (1 / (1 + tg.exp(1000 * (x - 3)))).sum(), [0, 0]),
    ],
)
def test_what_a_selection_left_out_contributes_nothing(f, expected):
    reverse, forward = both_modes(f, np.array([0.0, 4.0]))
    assert_allclose(reverse, expected)
    assert_allclose(forward, sum(expected))


@pytest.mark.parametrize(
    "kernel", [lambda r: np.exp(-r), lambda r: np.exp(-(r**2)), lambda r: (1 + r) * np.exp(-r)]
)
def test_a_kernel_of_pairwise_distances_has_its_gradient(kernel):
    points, scales = np.random.default_rng(0).normal(size=(4, 2)), np.array([1.0, 2.0])
    rows, columns = np.triu_indices(4, 1)

    def whole(x, scales):
        return kernel(np.sqrt((scales * (x[:, None] - x) ** 2).sum(-1))).sum()

    def off_diagonal(x, scales):
        return 2 * kernel(np.sqrt((scales * (x[rows] - x[columns]) ** 2).sum(-1))).sum()

    for i in (0, 1):
        assert_allclose(tg.grad(whole, i)(points, scales), tg.grad(off_diagonal, i)(points, scales))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: tg.norm(x) ** 2,
        lambda x: tg.hypot(x[0], x[1]) ** 2,
        lambda x: tg.std(x) ** 2,
        lambda x: tg.sqrt((x**2).sum()) ** 2,
        lambda x: tg.sqrt((x**4).sum()),
    ],
)
def test_no_hessian_is_built_on_the_convention_at_a_kink(f):
    assert not np.isfinite(np.diag(tg.hessian(f)(np.zeros(2)))).any()


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda v: ((tg.sort(v) - 1) ** 2).sum(), [0.0, 0.0, 0.0]),
        (lambda v: (tg.sort(v) ** 2).sum(), [2.0, 1.0, 2.0]),
        (lambda v: (abs(v) ** 2).sum(), [0.0, -1.0]),
        (lambda v: v.max() ** 2 + v.min() ** 2, [3.0, 3.0]),
        (lambda v: tg.maximum(v[0], v[1]) ** 2 + tg.minimum(v[0], v[1]) ** 2, [3.0, 3.0]),
    ],
)
def test_ties_do_not_blur_a_hessian(f, x):
    x, direction = np.array(x), np.arange(1.0, len(x) + 1)
    assert_allclose(tg.hessian(f)(x), 2 * np.eye(len(x)))
    assert_allclose(tg.jvp(tg.grad(f), (x,), (direction,))[1], 2 * direction)
    v = leaf(x)
    (tg.gradients(f(v), v) * direction).sum().backward()
    assert_allclose(v.grad, 2 * direction)


def test_ties_still_share_a_gradient_that_is_in_a_graph():
    v = leaf([4.0, 1.0, 4.0])
    assert tg.gradients(tg.sort(v)[-1] ** 2, v).tolist() == [4, 0, 4]
    assert tg.gradients(v.max(), v).tolist() == [0.5, 0, 0.5]


def test_a_gradient_still_depends_on_a_node_after_a_tie():
    v = leaf([2.0, 2.0])
    h = 3 * v.max()
    assert tg.gradients(tg.gradients(h**3, v), h).item() == 6 * 6 * 3


def test_integer_constants_do_not_wrap_in_a_rule():
    slope = tg.grad(lambda d: tg.arctan2(np.array([60000], np.int32), d).sum())
    assert_allclose(slope(np.array([80000.0])), [-6e-6])
    slope = tg.grad(lambda a: tg.arctan2(a, np.array([120], np.int8)).sum())
    assert_allclose(slope(np.array([160.0])), [120 / 200**2])


@pytest.mark.parametrize("scale", [1e20, 1e-25])
@pytest.mark.parametrize(
    ("f", "power"),
    [
        (lambda x: tg.arctan2(x[0, 0], x[0, 1]), -1),
        (lambda x: tg.hypot(x[0, 0], x[0, 1]), 0),
        (tg.norm, 0),
        (lambda x: tg.norm(x[0], 3), 0),
        (tg.std, 0),
        (tg.det, 1),
    ],
)
def test_no_rule_overflows_where_its_answer_does_not(f, power, scale):
    x = np.array([[3.0, 4.0], [1.0, 2.0]])
    with np.errstate(over="ignore"):  # the determinant itself does
        found = tg.grad(f)((x * scale).astype(np.float32))
    assert_allclose(found, tg.grad(f)(x) * scale**power, rtol=1e-5)
