"""`tg.compile(f)`, with no optimiser, and `pure=True`."""

import gc
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, finite_differences, leaf
from tinygrad_ann import Tensor, nn, optim

X = np.array([0.5, -1.0, 2.0])
PURE = pytest.mark.parametrize("pure", [False, True])
Pair = namedtuple("Pair", "first second")


@PURE
def test_nests_of_arrays_and_numbers_go_in_and_out(backend, pure):
    def f(tree, scale, *, shift):
        total = tg.sin(tree["a"] * scale) + tree["b"][0] @ tree["b"][1]
        return {"pair": Pair(total + shift, total.sum()), "same": tree["a"], "label": "text"}

    compiled = tg.compile(f, backend=backend, pure=pure)
    for i in range(7):
        a, scale, shift = X * i, 1.5 + (i > 3), X[::-1] + i
        result = compiled({"a": a, "b": [X + i, X]}, scale, shift=shift)
        total = np.sin(a * scale) + (X + i) @ X
        assert (type(result["pair"].first), type(result["pair"].second)) == (np.ndarray, np.float64)
        assert_allclose(result["pair"].first, total + shift)
        assert_allclose(result["pair"].second, total.sum())
        assert_array_equal(result["same"], a)
        assert (result["label"], compiled.fallback) == ("text", None)
    assert "sin(" in compiled.source


@PURE
@pytest.mark.parametrize("size", [4, 200])
def test_results_are_the_callers_own(backend, pure, size):
    w = Tensor(np.ones((size, size)))
    compiled = tg.compile(lambda x: (x, x.T, y := x + w, +y, y[0], w), backend=backend, pure=pure)
    x = np.arange(size * size, dtype=float).reshape(size, size)
    results = [each for _ in range(4) for each in compiled(x)]
    for result, expected in zip(results, [x, x.T, x + 1, x + 1, x[0] + 1, w.numpy()] * 4):
        assert_array_equal(result, expected)
        result[...] = -7
    assert (x.min(), w.numpy().min()) == (0, 1)
    watcher = weakref.ref(x)
    del x, expected
    gc.collect()
    assert watcher() is None


DERIVATIVES = {
    "grad": lambda f: tg.grad(lambda x: f(x).sum()),
    "grad of grad": lambda f: tg.grad(lambda x: (tg.grad(lambda x: f(x).sum())(x) ** 2).sum()),
    "jvp": lambda f: lambda x: tg.jvp(f, (x,), (x * x,))[1],
    "vjp": lambda f: lambda x: tg.vjp(f, x)[1](x * x)[0],
    "jacobian": tg.jacobian,
    "hessian": lambda f: tg.hessian(lambda x: f(x).sum()),
    "vmap": lambda f: lambda x: tg.vmap(f)(x[:, None] * x),
    "vmap of grad": lambda f: lambda x: tg.vmap(tg.grad(lambda x: f(x).sum()))(x[:, None] * x),
    "grad of vmap": lambda f: tg.grad(lambda x: tg.vmap(f)(x[:, None] * x).sum()),
}


@PURE
@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_compile(name, backend, pure):
    matrix = np.arange(9.0).reshape(3, 3) / 9
    f = DERIVATIVES[name](lambda x: tg.tanh(matrix @ x) * tg.softmax(x) * x[0])
    compiled = tg.compile(f, backend=backend, pure=pure)
    for i in range(4):
        assert_allclose(compiled(X + i / 3), f(X + i / 3), atol=1e-12)
        assert compiled.fallback is None


@PURE
def test_a_second_derivative_in_a_loss_compiles(backend, pure):
    def program(compile):
        model = nn.MLP([1, 6, 1], "tanh").astype(float)

        def loss():
            t = leaf(np.linspace(0, 1, 5)[:, None])
            u = model(t)
            return ((tg.gradients(tg.gradients(u, t), t) + u) ** 2).mean()

        step = compile(loss, optim.SGD(model.parameters(), lr=0.1))
        step.pure = pure
        return [step() for _ in range(6)], *model.state_dict().values()

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_a_users_rule_is_differentiated_again(backend):
    cube = tg.primitive("cube", lambda x: x**3, lambda g, y, x: g * 3 * x * x, pure=True)
    compiled = tg.compile(
        tg.grad(lambda x: tg.grad(lambda x: cube(x).sum())(x).sum()), None, backend
    )
    for x in (X, X + 1):
        assert_allclose(compiled(x), 6 * x)


@pytest.mark.parametrize("batch", [lambda f: f, tg.vmap], ids=["alone", "vmap"])
def test_an_unselected_branch_stays_harmless(backend, batch):
    compiled = tg.compile(
        batch(tg.grad(lambda x: tg.where(x > 0, tg.sqrt(x), 0).sum())), None, backend
    )
    with np.errstate(invalid="ignore"):
        assert_allclose(compiled(np.array([4.0, 1.0])), [0.25, 0.5])
        assert compiled.fallback is None
        assert_allclose(compiled(np.array([4.0, -1.0])), [0.25, 0])
    assert "NaN" in compiled.fallback


@PURE
def test_no_gradient_is_lost(backend, pure):
    formula = lambda x, w: tg.tanh(x * w).cumsum()
    w = leaf(X / 2)
    compiled = tg.compile(lambda x: formula(x, w), backend=backend, pure=pure)
    by_w = finite_differences(lambda w: (formula(X, w) ** 2).sum(), X / 2)
    for _ in range(4):
        w.grad = None
        (compiled(X) ** 2).sum().backward()
        assert compiled.fallback is None
        assert_allclose(w.grad, by_w, atol=1e-8)
    second = lambda f: tg.gradients(tg.gradients(f(X).sum(), w).square().sum(), w).numpy()
    assert_allclose(second(compiled), second(lambda x: formula(x, w)))
    with tg.no_grad():
        assert type(compiled(X)) is np.ndarray
        assert_allclose(tg.jacobian(compiled)(X), tg.jacobian(formula)(X, X / 2))
        assert_allclose(
            tg.vmap(compiled)(np.stack([X, -X])), [formula(X, X / 2), formula(-X, X / 2)]
        )


def test_a_pure_function_is_skipped_but_follows_its_tensors(backend):
    scale, count, calls = Tensor(2.0), Tensor(0.0), []

    def f(x):
        calls.append(1)
        count.data = count + 1
        return x * scale

    compiled = tg.compile(f, backend=backend, pure=True)
    for i in range(20):
        scale.data = i
        assert_array_equal(compiled(X + i), (X + i) * i)
    assert (len(calls), count.item()) == (5, 20)  # calls 1, 2, 4, 8 and 16


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: x * n,
        lambda x, n: x * np.full(3, n),
        lambda x, n: x * Tensor(float(n)),
        lambda x, n: x * 2 if n else x + 2,
        lambda x, n: (x * 2, n),
    ],
)
def test_a_broken_promise_is_found(formula):
    state = [0]
    compiled = tg.compile(lambda x: formula(x, state[0]), backend="numpy", pure=True)
    for _ in range(5):
        compiled(X)
    state[0] = 1
    compiled(X), compiled(X)
    with pytest.raises(RuntimeError, match="pure=True, but on call 8"):
        compiled(X)


def test_a_pure_function_may_read_a_value_in_python():
    limit = Tensor(1.0)
    compiled = tg.compile(lambda x, n: x * limit.item() * int(n), backend="numpy", pure=True)
    for i in range(7):
        limit.data = i
        assert_array_equal(compiled(X, np.array(i + 1)), X * i * (i + 1))


def test_a_pure_step_draws_freezes_and_changes_its_settings(backend):
    def program(compile):
        layers = nn.Linear(3, 8), nn.Dropout(0.5), nn.BatchNorm1d(8)
        model = nn.Sequential(*layers).astype(float)
        optimizer = optim.SGD(model.parameters(), lr=0.1)
        step, losses = compile(lambda x: (model(x).tanh() - 0.5).square().mean(), optimizer), []
        step.pure = True
        for i in range(20):
            model[0].weight.requires_grad = i not in (5, 6, 7)
            optimizer.momentum, optimizer.lr = 0.5 * (i > 10), 0.1 / (1 + i)
            losses.append(step(np.sin(np.arange(12.0) * (i + 1)).reshape(4, 3)))
            model[0].bias.data[0] = i * (i % 3 == 0)
        return losses, *model.state_dict().values()

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_batch_sizes_that_keep_changing_get_few_programs(backend):
    programs, reasons = set(), set()

    def program(compile):
        w, rng = leaf(X), np.random.default_rng(0)
        step = compile(lambda x: (x @ w).tanh().mean(), optim.SGD([w], lr=0.1))
        for rows in rng.integers(10, 200, 300):
            step(rng.normal(size=(rows, 3)))
            programs.add(getattr(step, "program", None))
            reasons.add(getattr(step, "fallback", None))
        return (w.data,)

    assert_compiled_equals_eager(program, backend)
    assert 1 <= len(programs - {None}) <= 3
    assert all("new shapes" in reason for reason in reasons - {None})


def test_each_reason_is_the_true_one(backend):
    w = leaf(X)
    step = tg.compile(
        lambda x: tg.where(x > 0, (x * w * w).sqrt(), 1 / x).sum(), optim.SGD([w]), backend
    )
    with np.errstate(all="ignore"):
        for x, reason in [(1.0, "None"), (-1.0, "NaN"), (0.0, "loss is not finite")]:
            step(np.full(3, x))
            assert reason in str(step.fallback)


def test_threads_may_share_a_compiled_function():
    compiled = tg.compile(lambda x: (x @ x.T).sum(0), pure=True)
    arrays = [np.full((60, 70), float(i)) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for i, result in enumerate(pool.map(compiled, arrays)):
            assert_array_equal(result, 4200 * i * i)


@pytest.mark.parametrize("derivative", [tg.grad, tg.jacobian, tg.hessian])
def test_derivatives_stay_compiled_under_no_grad(backend, derivative):
    compiled = tg.compile(derivative(lambda x: tg.sin(x).sum()), backend=backend)
    with tg.no_grad():
        result = compiled(X)
    assert_allclose(result, np.diag(-np.sin(X)) if derivative is tg.hessian else np.cos(X))
    assert (type(result), compiled.fallback) == (np.ndarray, None)


def test_a_gradient_under_no_grad_inside_a_loss_is_an_array_as_in_eager_code(backend):
    w = leaf(X)

    def loss():
        with tg.no_grad():
            slope = tg.grad(lambda x: (x**2).sum())(w * 1)
        slope[0] = 0
        return (w * slope).sum()

    tg.compile(loss, optim.SGD([w], lr=0.25), backend)()
    assert_allclose(w.numpy(), X * [1, 0.5, 0.5])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [1, -1])
def test_one_element_may_have_a_constant_gradient_and_the_others_not(backend, dtype, order):
    def f(p):
        first, second = [lambda: (p[1:] ** 2).sum(), lambda: 5 * p[0]][::order]
        return first() + second()

    x = X.astype(dtype)
    for result, expected in [
        (tg.compile(tg.grad(f), backend=backend)(x), [5, -2, 4]),
        (tg.jvp(tg.grad(f), (x,), (x,))[1], [0, -2, 4]),
        (tg.hessian(f)(x), np.diag([0, 2, 2])),
    ]:
        assert_array_equal(result, np.array(expected, dtype), strict=True)
