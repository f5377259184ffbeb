"""`vmap` gives what a loop does, by itself, with derivatives, and through the compiler."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn

X = np.random.default_rng(0).normal(size=(5, 3, 4))
W = np.random.default_rng(1).normal(size=4)


def looped(f, *args):
    return np.stack([np.asarray(f(*row)) for row in zip(*args)])


def loss(w, x):
    return tg.sum(tg.tanh(x @ w) ** 2) + tg.sum(w**3)


def test_axes_may_be_anywhere_and_nested():
    f = lambda p, c: {"sum": p["a"] + p["b"], "rest": (c, None, 2.0)}
    out = {"sum": -1, "rest": (None, 0, 0)}
    result = tg.vmap(f, ({"a": 1, "b": None}, None), out)({"a": X, "b": W}, "text")
    assert_array_equal(result["sum"], np.moveaxis(X + W, 1, -1))
    assert result["rest"][:2] == ("text", None)
    assert result["rest"][2].tolist() == [2, 2, 2]
    assert_array_equal(tg.vmap(lambda a, by: a * by)([1, 2], by=[3, 4]), [3, 8])


def test_it_nests():
    outer = tg.vmap(tg.vmap(lambda a, b: a @ b, (None, 0)), (0, None))
    assert_allclose(outer(X[0], X[1]), X[0] @ X[1].T)
    closed = tg.vmap(lambda a: tg.vmap(lambda b: tg.grad(lambda c: a * b * c * c)(1.0))(W))(W)
    assert_allclose(closed, 2 * np.outer(W, W))


def test_plain_values_give_plain_values_and_graphs_stay_whole():
    assert type(tg.vmap(tg.sin)(X)) is np.ndarray
    assert type(tg.vmap(tg.sin)(Tensor(X))) is Tensor
    w = leaf(W)
    tg.vmap(lambda x: x @ w)(X).sum().backward()
    assert_allclose(w.grad, X.sum((0, 1)))
    with tg.no_grad():
        assert type(tg.vmap(tg.grad(lambda x: loss(w, x)))(X)) is np.ndarray


DERIVATIVES = {
    "grad": tg.grad,
    "jacobian": tg.jacobian,
    "hessian": tg.hessian,
    "jvp": lambda f: lambda w, x: tg.jvp(lambda w: f(w, x), (w,), (W,))[1],
    "vjp": lambda f: lambda w, x: tg.vjp(lambda w: f(w, x), w)[1](2.0)[0],
    "jvp of grad": lambda f: lambda w, x: tg.jvp(lambda w: tg.grad(f)(w, x), (w,), (W,))[1],
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_it_composes_with_each_derivative_in_either_order(name):
    derivative = DERIVATIVES[name]
    expected = looped(lambda x: derivative(loss)(W, x), X)
    inside = tg.vmap(derivative(loss), (None, 0))
    around = derivative(lambda w, x: tg.vmap(loss, (None, 0))(w, x).sum())
    for f, answer in (inside, expected), (around, expected.sum(0)):
        assert_allclose(f(W, X), answer)
        compiled = tg.compile(f, backend="numpy")
        for _ in range(2):
            assert_allclose(compiled(W, X), answer)
        assert compiled.fallback is None


def test_per_sample_gradients_can_be_differentiated():
    def size(w):
        return tg.sum(tg.vmap(tg.grad(loss), (None, 0))(w, X) ** 2)

    assert tg.gradcheck(size, W)


def test_gradients_of_a_graph_made_inside_or_outside():
    w = leaf(W)
    inside = tg.vmap(lambda x: tg.gradients(loss(w, x), w))(X)
    assert_allclose(inside.numpy(), looped(lambda x: tg.grad(loss)(W, x), X))
    _, pullback = tg.vjp(lambda w: X[0] @ w, W)
    assert_allclose(tg.vmap(pullback)(np.eye(3))[0], X[0])


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i],
        lambda x, i: x[i[0], 1:],
        lambda x, i: x[i, i],
        lambda x, i: x[:, i],
        lambda x, i: x[i, None, -1],
        lambda x, i: x[..., i] + x[0, i],
        lambda x, i: x[X[0] > 0] * i[0],
    ],
)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_indices_may_be_batched(pick, axes):
    indices = np.random.default_rng(0).integers(-3, 3, (5, 2))
    args = [whole if axis == 0 else whole[0] for whole, axis in zip((X, indices), axes)]
    rows = [x if axis == 0 else itertools.repeat(x) for x, axis in zip(args, axes)]
    for f in pick, tg.grad(lambda x, i: tg.sin(pick(x, i)).sum()):
        assert_allclose(tg.vmap(f, axes)(*map(Tensor, args)).numpy(), looped(f, *rows))


def test_a_users_operation_is_looped_over():
    spectrum = tg.primitive("spectrum", lambda x: np.abs(np.fft.fft(x.ravel())), None)
    cubes = tg.primitive("cubes", lambda x: np.sum(x**3), lambda g, y, x: 3 * g * x**2)
    assert_allclose(tg.vmap(spectrum)(X), looped(spectrum, X))
    assert_allclose(tg.vmap(tg.grad(cubes))(X), 3 * X**2)


@pytest.mark.parametrize("batched", [False, True])
def test_draws_differ_between_rows(batched):
    dropout, ones = nn.Dropout(0.5), np.ones(200)
    f = lambda row: dropout(row if batched else ones)
    rows = tg.vmap(tg.vmap(f))(np.ones((2, 2, 200))).reshape(4, -1)
    assert len(np.unique(rows, axis=0)) == 4


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.Linear(5, 3)), (4,)),
        (lambda: nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.MaxPool2d(3), nn.Flatten()), (2, 6, 5)),
        (lambda: nn.Sequential(nn.Conv2d(2, 3, 2), nn.AvgPool2d(2), nn.Flatten()), (2, 3, 3)),
        (lambda: nn.Sequential(nn.Embedding(3, 2), nn.Flatten()), None),
    ],
)
def test_a_models_gradient_for_each_sample(make, shape):
    model, rng = make().astype(float), np.random.default_rng(0)
    x = rng.normal(size=(4, *shape)) if shape else rng.integers(0, 3, (4, 2))

    def gradient(x, label):
        total = nn.cross_entropy(model(x[None]), label[None])
        return tg.ravel_tree(tg.gradients(total, model.parameters()))[0]

    labels = np.array([0, 2, 1, 1])
    expected = [gradient(*row).numpy() for row in zip(x, labels)]
    assert_allclose(tg.vmap(gradient)(x, labels).numpy(), expected, atol=1e-12)


@np.errstate(invalid="ignore")
def test_edges_are_as_in_a_loop():
    masked = tg.grad(lambda x: tg.where(x > 0, tg.sqrt(x), 0))
    assert_array_equal(tg.vmap(masked)(np.array([-1.0, 0, 4])), [0, 0, 0.25])
    assert_array_equal(tg.vmap(tg.grad(tg.grad(lambda x: abs(x) ** 2)))(np.arange(2.0)), [2, 2])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"tg\.where"),
        (lambda x: x[x > 0], r"tg\.where"),
        (lambda x: x.numpy(), "another value in each row"),
        (lambda x: nn.BatchNorm1d(4)(x), r"\.eval\(\)"),
        (lambda x: x + np.ones(3), r"\(3, 4\) and \(3,\)"),
        (lambda x: x.sum(-3), "out of bounds"),
    ],
)
def test_mistakes_inside_are_explained(f, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.vmap(f)(X)


@pytest.mark.parametrize(
    ("axes", "message"),
    [(0, r"\[5, 4\]"), ((0,), "2 item"), ((0, 1), "axis 1 of shape"), (None, "none")],
)
def test_arguments_that_do_not_fit_are_explained(axes, message):
    with pytest.raises(ValueError, match=message):
        tg.vmap(tg.add, axes)(X, W)


def test_a_value_that_no_row_affects_may_be_read():
    f = lambda x, w: x * 2 if tg.sum(w) > 0 else x
    assert_array_equal(tg.vmap(f, (0, None))(X, Tensor([1.0])).numpy(), 2 * X)


def test_a_jacobian_is_the_same_in_small_blocks(monkeypatch):
    monkeypatch.setattr("tinygrad_ann.calculus.questions.MOST_ELEMENTS", 400)
    x = np.linspace(0, 1, 23)
    assert_allclose(tg.jacobian(lambda x: tg.sin(x) * x[0] ** 0)(x), np.diag(np.cos(x)))


def test_aux_is_handed_back_beside_the_derivative():
    f = lambda x: (tg.sum(x**3), {"twice": 2 * x, "note": "text"})
    gradient, aux = tg.grad(f, has_aux=True)(W)
    assert_allclose(gradient, 3 * W**2)
    assert (type(aux["twice"]), aux["note"]) == (np.ndarray, "text")
    (value, _), _ = tg.value_and_grad(f, has_aux=True)(W)
    assert value == pytest.approx(np.sum(W**3))
    hessian, aux = tg.hessian(f, has_aux=True)(W)
    assert_allclose(hessian, np.diag(6 * W))
    for each in aux, tg.vjp(f, W, has_aux=True)[2], tg.jvp(f, (W,), (W,), has_aux=True)[2]:
        assert_array_equal(each["twice"], 2 * W)
    assert_array_equal(tg.vmap(tg.grad(lambda x: (x, x * x), has_aux=True))(W)[1], W * W)
    with pytest.raises(TypeError, match="pair"):
        tg.grad(tg.sum, has_aux=True)(W)


def test_a_tree_is_ravelled_and_put_back():
    tree = {"a": np.ones((2, 2), np.float32), "b": (3.0, [4.0, 5.0])}
    vector, unravel = tg.ravel_tree(tree)
    assert vector.tolist() == [1, 1, 1, 1, 3, 4, 5]
    back = unravel(2 * vector)
    assert_array_equal(back["a"], 2 * tree["a"], strict=True)
    assert (back["b"][0], back["b"][1].tolist()) == (6, [8, 10])
    assert tg.grad(lambda v: unravel(v)["b"][1].sum())(vector).tolist() == [0] * 5 + [1, 1]
    with pytest.raises(ValueError, match=r"\(7,\)"):
        unravel(vector[1:])


def test_results_are_the_callers_own():
    a, b, c = tg.vmap(lambda x: (x, x, x[:]))(X)
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations((X, a, b, c), 2)))


LAYERS = {
    "lstm": lambda: (m := nn.LSTM(4, 2), lambda x: m(x)[0]),
    "gru": lambda: (m := nn.GRU(4, 2), lambda x: m(x)[0]),
    "attention": lambda: (m := nn.MultiheadAttention(4, 2), lambda x: m(x, x, x)[0]),
    "batch norm": lambda: (m := nn.BatchNorm1d(4).eval(), lambda x: m(x[0])),
    "probabilities": lambda: (
        m := nn.Linear(4, 1),
        lambda x: nn.binary_cross_entropy(m(x[0]).sigmoid().squeeze(-1), [0, 1, 1]),
    ),
    "softmax": lambda: (
        m := nn.Linear(4, 2),
        lambda x: nn.cross_entropy(m(x).softmax(), [[0, 1, 1]]),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_batch_over_samples_and_over_weights(name):
    model, forward = LAYERS[name]()
    holder = nn.Sequential(model).astype(float)
    holder.forward = forward
    vector, unravel = tg.ravel_tree(holder.state_dict())
    slope = tg.grad(lambda v, x: nn.functional_call(holder, unravel(v), x[None]).tanh().sum())
    vectors = np.stack([vector, 0.5 * vector])
    assert_allclose(tg.vmap(slope)(vectors, X[:2]), looped(slope, vectors, X), atol=1e-12)
    shared = tg.vmap(slope, (None, 0))(vector, X[:2])
    assert_allclose(shared, looped(slope, [vector] * 2, X), atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("square", [lambda v: abs(v) ** 2, lambda v: tg.sort(v) ** 2])
def test_ties_do_not_blur_a_compiled_hessian(square, backend):
    hessian = tg.compile(tg.hessian(lambda v: square(v).sum()), backend=backend)
    for v in W, np.zeros(4), W:
        assert_allclose(hessian(v), 2 * np.eye(4))
        assert (hessian.fallback is None) == v.any()
