import math
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def forward(f):
    return lambda x: tg.jvp(f, (x,), (1.0,))[1]


def pulled(f):
    return lambda x: tg.vjp(f, x)[1](1.0)[0]


MODES = [tg.grad, forward, pulled, tg.jacobian]


@pytest.mark.parametrize("outer", MODES)
@pytest.mark.parametrize("inner", MODES)
def test_nested_derivatives_are_not_confused(outer, inner):
    results = [
        outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0),
        outer(lambda x: inner(lambda y: x * y)(1.0))(2.0),
        outer(lambda x: inner(lambda y: x * y)(x))(2.0),
        outer(lambda x: inner(lambda y: x * y * y)(0.5))(2.0),
    ]
    assert results == [1, 1, 1, 1]
    assert {type(result) for result in results} == {np.float64}


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_nest_to_any_order(mode):
    f = lambda x: np.exp(2 * x) + np.sin(x)
    for order in range(1, 6):
        f = mode(f)
        expected = 2**order * math.exp(0.6) + math.sin(0.3 + order * math.pi / 2)
        assert f(0.3) == pytest.approx(expected)


def test_textbook_hessians():
    hessian = tg.hessian(lambda z: nn.cross_entropy(z, 0))(np.zeros(2))
    assert_allclose(hessian, [[0.25, -0.25], [-0.25, 0.25]])
    assert_array_equal(tg.hessian(rosenbrock)([1, 1]), [[802, -400], [-400, 200]])
    x = np.linspace(-1, 2, 30)
    assert_allclose(tg.hessian(rosenbrock)(x), optimize.rosen_hess(x))


def test_scipy_minimizes_with_our_derivatives_as_written():
    found = optimize.minimize(
        rosenbrock,
        [-1.2, 1, 0],
        method="trust-exact",
        jac=tg.grad(rosenbrock),
        hess=tg.hessian(rosenbrock),
    )
    assert_allclose(found.x, 1, atol=1e-4)
    found = optimize.minimize(tg.value_and_grad(rosenbrock), [-1.2, 1], jac=True)
    assert_allclose(found.x, 1, atol=1e-4)


def newton(loss, w, steps):
    for _ in range(steps):
        hessian = tg.hessian(loss)(w).reshape(w.size, w.size)
        w = w - np.linalg.lstsq(hessian, tg.grad(loss)(w).ravel(), 1e-10)[0].reshape(w.shape)
    return w


def test_xor_needs_a_product_term_to_be_fitted_by_least_squares():
    x1, x2, y = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0]])
    linear, product = np.column_stack([x1, x2, np.ones(4)]), np.column_stack([x1, x2, x1 * x2])
    assert_allclose(linear @ newton(lambda w: nn.mse_loss(linear @ w, y), np.zeros(3), 1), 0.5)
    assert_allclose(newton(lambda w: nn.mse_loss(product @ w, y), np.zeros(3), 1), [1, 1, -2])


def test_one_neuron_is_linear_logistic_or_multinomial_regression():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(200, 2)), np.ones(200)])
    scores = x @ rng.normal(size=(3, 3)) + rng.gumbel(size=(200, 3))
    labels = scores.argmax(1)
    logistic = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-12, max_iter=1000)

    w = newton(lambda w: nn.mse_loss(x @ w, scores[:, 0]), np.zeros(3), 1)
    assert_allclose(w, np.linalg.lstsq(x, scores[:, 0])[0])
    w = newton(lambda w: nn.binary_cross_entropy(tg.sigmoid(x @ w), labels == 0), np.zeros(3), 10)
    assert_allclose(w, logistic.fit(x, labels == 0).coef_[0], atol=1e-5)
    w = newton(lambda w: nn.cross_entropy(tg.softmax(x @ w), labels), np.zeros((3, 3)), 10)
    expected = logistic.fit(x, labels).coef_.T
    assert_allclose(w - w[:, :1], expected - expected[:, :1], atol=1e-5)


def test_arguments_may_be_nested():
    Layer = namedtuple("Layer", "weight bias")
    params = {"layers": [Layer(np.ones((2, 2)), 1)], "scale": (2.0, [1.0, 3.0]), "unused": []}

    def f(x, params, power):
        ((weight, bias),), (scale, mix) = params["layers"], params["scale"]
        return scale * ((x @ weight + bias) ** power @ mix)

    gradient = tg.grad(f, 1)(np.array([1.0, 2.0]), params, power=1)
    assert_array_equal(gradient["layers"][0].weight, [[2, 6], [4, 12]])
    assert gradient["layers"][0].bias == 8
    assert gradient["scale"][0] == 16
    assert_array_equal(gradient["scale"][1], [8, 8])
    assert gradient["unused"] == []


def test_argnums_picks_arguments_in_its_own_order():
    f = lambda a, b, c: a * b**2
    assert tg.grad(f, (1, 0, -1))(2.0, 3.0, 4.0) == (12, 9, 0)
    assert tg.hessian(f, (0, 1))(2.0, 3.0, 4.0) == ((0, 6), (6, 4))
    x = leaf(3.0)
    assert [g.item() for g in tg.grad(f, (0, 1))(x, x, x)] == [9, 18]


def test_results_may_be_nested():
    f = lambda p: {"same": p["x"], "both": (p["x"] * p["y"], 7.0), "again": p["x"]}
    point = {"x": 2.0, "y": 5.0}
    value, tangent = tg.jvp(f, (point,), ({"y": 10.0, "x": 1.0},))
    assert value == {"same": 2, "both": (10, 7), "again": 2}
    assert tangent == {"same": 1, "both": (25, 0), "again": 1}
    pullback = tg.vjp(f, point)[1]
    assert pullback({"same": 1.0, "both": (10.0, 3.0), "again": 100.0}) == ({"x": 151, "y": 20},)
    assert tg.jacobian(f)(point)["both"] == ({"x": 5, "y": 2}, {"x": 0, "y": 0})


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (40, 5), (0,)])
def test_a_jacobian_has_the_shape_of_the_result_then_the_argument(shape):
    rng = np.random.default_rng(0)
    a, x = rng.normal(size=(*shape, 2, 2)), rng.normal(size=(2, 2))
    f = lambda x: np.sin(np.tensordot(a, x))
    expected = np.cos(np.tensordot(a, x))[..., None, None] * a
    assert_allclose(tg.jacobian(f)(x), expected, strict=True)
    assert tg.jacobian(f)(x.astype(np.float32)).dtype == np.float32
    if a.size:
        assert tg.gradcheck(tg.jacobian(f), x)


def test_plain_results_are_writable_and_share_no_memory():
    x = np.ones(5000)
    value, (a, b) = tg.value_and_grad(lambda a, b: (a + b).sum(), (0, 1))(x, x)
    a += 1
    assert (value, a[0], b[0], x[0]) == (10000, 2, 1, 1)


def test_the_function_may_rebind_its_argument():
    def f(x):
        x *= 3
        return x.sum()

    x = np.ones(2)
    assert tg.grad(f)(x).tolist() == [3, 3]
    assert x.tolist() == [1, 1]


def test_results_stay_in_the_graph_of_a_weight_that_was_used():
    w = leaf(3.0)
    slope = tg.grad(lambda x: w * x**2)(2.0)
    assert w.grad is None
    (slope**2).backward()
    assert w.grad == 2 * 12 * 4


def test_a_tensor_argument_gives_a_tensor():
    x = leaf(2.0)
    tg.grad(lambda x: x**3)(x).backward()
    assert x.grad == 12
    constant = tg.grad(lambda x: x**3)(Tensor(2))
    assert (constant.item(), constant.requires_grad) == (12, False)


def test_a_cotangent_or_tangent_may_require_a_gradient():
    v = leaf([1.0, 1.0])
    f, x = lambda x: np.cumprod(x**2), np.array([1.0, 2.0])
    tg.vjp(f, x)[1](v)[0].sum().backward()
    assert v.grad.tolist() == [2, 12]
    assert tg.gradients(tg.jvp(f, (x,), (v,))[1], v).tolist() == [10, 4]


def test_under_no_grad_the_outermost_result_is_plain():
    w = leaf(3.0)
    with tg.no_grad():
        second = tg.grad(tg.grad(lambda x: w * x**3))(leaf(2.0))
    assert (type(second), second) == (np.float64, 36)


def test_gradients_of_a_recorded_graph_are_differentiable():
    x, w, unused = leaf([1.0, 2.0]), leaf(3.0), leaf([0.0])
    hidden = w * x
    by_x, by_hidden, by_unused = tg.gradients(hidden**2, [x, hidden, unused])
    assert (by_x.tolist(), by_hidden.tolist(), by_unused.tolist()) == ([18, 36], [6, 12], [0])
    assert x.grad is w.grad is hidden.grad is None
    by_x.sum().backward()
    assert w.grad == 4 * 3 * 3


def test_gradients_of_a_constant_gradient_are_zero():
    x = leaf([1.0, 2.0])
    assert tg.gradients(tg.gradients(3 * x, x), x).tolist() == [0, 0]


def test_gradients_refuses_what_would_silently_be_zero():
    x = leaf([1.0, 2.0])
    y = x**2
    with pytest.raises(RuntimeError, match=r"gradients\(y, x\)\[:, 0\]"):
        tg.gradients(y, x[0])
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        tg.gradients(y, Tensor(1.0))
    with pytest.raises(RuntimeError, match="no_grad"):
        tg.gradients(y.detach(), x)
    old = y.sum()
    old.backward()
    x.data -= 1
    x.sum().backward()
    with pytest.raises(RuntimeError, match="released"):
        tg.gradients(old * 2, x)


@pytest.mark.parametrize(
    "loss",
    [
        lambda w, x: tg.grad(lambda x: (w * x**2).sum())(x).sum(),
        lambda w, x: tg.grad(lambda h: (h**3).sum())(w * x).sum(),
        lambda w, x: tg.jvp(lambda h: (h**3).sum(), (w * x,), (x,))[1],
        lambda w, x: (w * tg.grad(lambda h: (h**3).sum())(x)).sum(),
        lambda w, x: tg.gradients(((w * x) ** 3).sum(), w).sum(),
    ],
)
def test_a_derivative_inside_a_compiled_step_equals_the_eager_one(loss):
    eager, compiled = leaf([1.0, 2.0]), leaf([1.0, 2.0])
    step = tg.compile(lambda x: loss(compiled, x), tg.optim.SGD([compiled], lr=0.01), "numpy")
    for x in np.random.default_rng(0).uniform(size=(4, 2)):
        step(x)
        eager.data -= 0.01 * tg.gradients(loss(eager, x), eager).numpy()
    assert_allclose(compiled.data, eager.data)


def test_a_long_chain_needs_no_recursion():
    def f(x):
        for _ in range(5000):
            x = x + 1
        return x * x

    assert tg.grad(tg.grad(f))(0.0) == 2
    assert tg.jvp(f, (0.0,), (1.0,))[1] == 10000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tg.grad(np.sin)(np.ones(3)), r"one number, not shape \(3,\).*tg\.jacobian"),
        (lambda: tg.grad(lambda x: (x, x))(1.0), "not 2 arrays"),
        (lambda: tg.grad(lambda x: None)(1.0), "returned None"),
        (lambda: tg.grad(lambda x: x)(x=1.0), "by keyword"),
        (lambda: tg.grad(np.sin, (0, -1))(1.0), "twice"),
        (lambda: tg.grad(math.sin)(1.0), "math module"),
        (lambda: tg.grad(np.sin)(1j), "Complex"),
        (lambda: tg.jvp(np.sin, np.ones(2), np.ones(2)), r"jvp\(f, \(x,\), \(v,\)\)"),
        (lambda: tg.jvp(np.sin, (np.ones(2),), (1.0,)), r"shape \(\), where \(2,\)"),
        (lambda: tg.jvp(np.add, (1.0, 2.0), (1.0,)), "length 2.*length 1"),
        (lambda: tg.vjp(lambda x: {"y": x}, 1.0)[1]({"z": 1.0}), r"\['y'\].*\['z'\]"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("kind", ["pointwise", "general"])
def test_a_users_primitive_works_in_every_mode(kind):
    cube = tg.primitive("cube", lambda x: x**3, lambda g, y, x: g * 3 * x**2, kind=kind)
    for outer in MODES:
        for inner in MODES:
            assert outer(inner(cube))(2.0) == 12


def test_a_users_linear_primitive_works_in_forward_mode():
    twice = tg.primitive(
        "twice", lambda x: np.tile(x, 2), lambda g, y, x: g.reshape(2, -1).sum(0), kind="linear"
    )
    assert tg.jvp(twice, ([1.0, 2.0],), ([3.0, 4.0],))[1].tolist() == [3, 4, 3, 4]


@pytest.mark.parametrize("kind", ["pointwise", "general"])
@pytest.mark.parametrize("rule", [lambda g, y, x: g.sum(), lambda g, y, x: g * np.ones((2, 3))])
def test_a_rule_of_the_wrong_shape_is_reported(rule, kind):
    wrong, x = tg.primitive("wrong", np.sin, rule, kind=kind), np.ones(3)
    with pytest.raises(ValueError, match="rule of wrong for input 0 returned shape"):
        tg.jacobian(wrong)(x)
    with pytest.raises(ValueError, match="rule of wrong for input 0 returned shape"):
        tg.jvp(wrong, (x,), (x,))


@pytest.mark.parametrize(
    "derivative", [tg.grad, tg.value_and_grad, tg.jacobian, tg.hessian, tg.vjp]
)
def test_a_result_in_place_of_a_function_is_refused_at_once(derivative):
    w = leaf(2.0)
    with pytest.raises(TypeError, match=r"tg\.gradients"):
        derivative(w * w, w)


def test_a_model_in_place_of_its_weights_is_told_the_fix():
    with pytest.raises(TypeError, match=r"model\.parameters"):
        tg.grad(lambda model: model([1.0]).sum())(nn.Linear(1, 1))
