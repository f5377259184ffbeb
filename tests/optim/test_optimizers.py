import math
from functools import partial

import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn, optim


def plain_sgd(w, gradients, lr, momentum=0, weight_decay=0, nesterov=False):
    v = 0
    for g in gradients:
        g += weight_decay * w
        v = momentum * v + g
        w -= lr * (g + momentum * v if nesterov else v)
    return w


def plain_adam(w, gradients, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, decoupled=False):
    (b1, b2), m, v = betas, 0, 0
    for t, g in enumerate(gradients, 1):
        if decoupled:
            w -= lr * weight_decay * w
        else:
            g += weight_decay * w
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        w -= lr * m / (1 - b1**t) / (math.sqrt(v / (1 - b2**t)) + eps)
    return w


def plain_rmsprop(w, gradients, lr, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0):
    square = v = 0
    for g in gradients:
        g += weight_decay * w
        square = alpha * square + (1 - alpha) * g * g
        v = momentum * v + g / (math.sqrt(square) + eps)
        w -= lr * v
    return w


CASES = [
    (optim.SGD, plain_sgd, {}),
    (optim.SGD, plain_sgd, {"momentum": 0.9}),
    (optim.SGD, plain_sgd, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.Adam, plain_adam, {}),
    (optim.Adam, plain_adam, {"betas": (0.0, 0.9), "eps": 0.1, "weight_decay": 0.1}),
    (optim.AdamW, partial(plain_adam, decoupled=True), {"weight_decay": 0.3}),
    (optim.RMSprop, plain_rmsprop, {}),
    (optim.RMSprop, plain_rmsprop, {"alpha": 0.9, "eps": 0.1, "momentum": 0.5, "weight_decay": 1}),
]
each_optimizer = pytest.mark.parametrize(("kind", "plain", "options"), CASES)


@each_optimizer
@pytest.mark.parametrize("skipping", [0, 0.3])
def test_steps_match_a_plain_loop(kind, plain, options, skipping):
    """Scalars, small and large arrays and two dtypes, some of which miss some steps."""
    rng = np.random.default_rng(0)
    shapes = [(), (3,), (150, 200), (), (2, 1, 4), (), (0, 2), (5,), (100, 160), (16000,), (900,)]
    starts = [rng.normal(size=shape) for shape in shapes]
    starts += [np.float32(0.5), np.float32([1, 2]), np.float32(-1), np.float32([[3]])]
    params, seen = [leaf(start) for start in starts], [[] for _ in starts]
    optimizer = kind(params, lr=np.float64(0.05), **options)
    for _ in range(20):
        optimizer.zero_grad()
        for p, gradients in zip(params, seen):
            if rng.random() >= skipping:
                p.grad = rng.normal(size=p.shape)
                gradients.append(np.ravel(p.grad).tolist())
        optimizer.step()

    assert optimizer.steps == list(map(len, seen))
    for p, start, gradients, state in zip(params, starts, seen, optimizer.state):
        for x in p, *state:
            assert (x.shape, x.dtype) == (np.shape(start), np.asarray(start).dtype)
        assert all(array.flags.c_contiguous for array in state)
        for i in range(0, p.size, 1 + p.size // 9):
            expected = plain(float(np.ravel(start)[i]), [g[i] for g in gradients], 0.05, **options)
            tolerance = 1e-12 if p.dtype == np.float64 else 1e-5
            assert p.numpy().flat[i] == pytest.approx(expected, abs=tolerance)


@each_optimizer
def test_a_step_leaves_the_gradients_and_the_recorded_graph_alone(kind, plain, options):
    a, b = leaf([1.0, 2.0]), leaf([[3.0], [4.0]])
    optimizer = kind([a, b], lr=0.1, **options)
    later = (a * a).sum()
    (a + b.T).sum().backward()  # both gradients are views of one array
    optimizer.step()
    assert a.grad.tolist() == b.grad.ravel().tolist() == [1, 1]
    assert a.numpy()[0] != 1
    optimizer.zero_grad()
    later.backward()
    assert a.grad.tolist() == [2, 4]


def test_a_large_parameter_is_updated_throughout():
    start, gradient = np.random.default_rng(0).normal(size=(2, 700, 801))
    w = leaf(np.asfortranarray(start))
    optimizer = optim.Adam([w], lr=0.5)
    (w.T * gradient.T).sum().backward()
    optimizer.step()
    optimizer.step()
    np.testing.assert_allclose(w.numpy(), start - gradient / (abs(gradient) + 1e-8), atol=1e-12)
    np.testing.assert_allclose(optimizer.state[0][0], 0.19 * gradient)


def test_a_decaying_weight_ends_at_zero_and_not_at_a_subnormal_number():
    w, small = leaf(np.float32([1e-30])), leaf(np.float32([1e-36]))
    optimizers = optim.SGD([w], lr=1, weight_decay=0.1), optim.SGD([small])
    w.grad = small.grad = 0
    for optimizer in optimizers * 400:
        optimizer.step()
    assert (w.item(), small.item()) == (0, np.float32(1e-36))


def test_weights_and_gradients_in_any_memory_order():
    start = np.arange(6.0).reshape(2, 3)
    a, b = leaf(np.asfortranarray(start)), leaf(start)
    ((a * start).sum() + (b.T * start.T).sum()).backward()
    optim.SGD([a, b], lr=0.5, momentum=0.9).step()
    assert a.numpy().tolist() == b.numpy().tolist() == (start / 2).tolist()


def test_weights_set_between_steps_are_used():
    a, b = leaf([1.0, 1.0]), leaf([1.0])
    optimizer = optim.SGD([a, b], lr=1)
    a.grad = b.grad = 1
    optimizer.step()
    a.data[0], b.data = 10, 20
    optimizer.step()
    assert (a.numpy().tolist(), b.numpy().tolist()) == ([9, -1], [19])


def test_a_parameter_listed_twice_is_updated_once():
    w = leaf(1.0)
    w.grad = 1
    optim.SGD([w, w], lr=0.1).step()
    assert w.item() == 0.9


def test_layers_in_lists_and_dicts_are_updated_once_each():
    model, shared = nn.Module(), nn.Linear(1, 1)
    model.layers, model.heads = [shared, nn.Linear(1, 1)], {"a": shared, "b": nn.Linear(1, 1)}
    optimizer = optim.SGD(iter(model.parameters()), lr=0.25)
    for p in model.parameters():
        p.data = p.grad = 1
    optimizer.step()
    assert [p.item() for p in optimizer.params] == [0.75] * 6


@each_optimizer
def test_frozen_and_unreached_parameters_do_not_even_decay(kind, plain, options):
    used, frozen, unreached = params = [leaf([1.0]) for _ in range(3)]
    optimizer = kind(params, lr=0.1, **options)
    (used * frozen).backward()
    frozen.requires_grad = False
    optimizer.step()
    assert used.item() < frozen.item() == unreached.item() == 1


@each_optimizer
def test_no_subnormal_number_is_left_in_the_state(kind, plain, options):
    params = [leaf(np.float32(x)) for x in (1, [1, 1], [1])]
    optimizer = kind(params, lr=1e-3, **options)
    for step in range(1501):
        for p in params:
            p.grad = 0 if step else 1e-3
        optimizer.step()
    for x in [p.numpy() for p in params] + [x for state in optimizer.state for x in state]:
        assert ((x == 0) | (abs(x) >= np.finfo(np.float32).tiny)).all()


@each_optimizer
def test_the_model_may_change_dtype_after_the_optimizer_is_made(kind, plain, options):
    model = nn.Linear(1, 1)
    model.weight.data = 1
    optimizer = kind(model.parameters(), lr=0.1, **options)
    for dtype in np.float32, np.float64, np.float32, np.float64:
        model.astype(dtype)
        model.weight.grad = model.bias.grad = 0.5
        optimizer.step()
        assert model.weight.dtype == optimizer.state[0][0].dtype == dtype
    assert model.weight.item() == pytest.approx(plain(1, [0.5] * 4, 0.1, **options), abs=1e-6)


@each_optimizer
def test_constants_work_on_arrays_of_steps_and_rates(kind, plain, options):
    optimizer = kind([leaf(1.0)], **options)
    together = np.broadcast_arrays(*optimizer.constants(np.array([1, 7]), np.array([0.1, 0.2])))
    alone = optimizer.constants(7, 0.2)
    assert {type(x) for x in alone} == {float}
    assert [x[1] for x in together] == pytest.approx(alone)


def test_changing_adams_betas_keeps_its_running_means():
    w = leaf(0.0)
    optimizer, expected, m, v = optim.Adam([w], lr=1), 0, 0, 0
    for t, (b1, b2, g) in enumerate([(0.9, 0.99, 1), (0.5, 0.99, -3), (0.7, 0.8, 2)], 1):
        optimizer.betas, w.grad = (b1, b2), g
        optimizer.step()
        m, v = b1 * m + (1 - b1) * g, b2 * v + (1 - b2) * g * g
        expected -= m / (1 - b1**t) / (math.sqrt(v / (1 - b2**t)) + 1e-8)
    assert w.item() == pytest.approx(expected, rel=1e-12)


def test_a_closure_supplies_fresh_gradients():
    w = leaf(3.0)
    w.grad = 100
    with tg.no_grad():
        loss = optim.SGD([w], lr=0.5).step(lambda: w * w)
    assert (loss.item(), w.item()) == (9, 0)


# Clipping


@pytest.mark.parametrize(("scale", "moved"), [(1, 1 / 13), (0.01, 0.01), (1e30, 1 / 13), (0, 0)])
@pytest.mark.parametrize("built_in", [True, False])
def test_clipping_limits_the_joint_norm(scale, moved, built_in):
    a, b, unreached = params = [leaf(np.float32(x)) for x in ([0, 0], 0, 0)]
    a.grad, b.grad = np.array([3, 4]) * scale, 12 * scale
    if not built_in:
        assert optim.clip_grad_norm_(iter([*params, a]), 1) == pytest.approx(13 * scale)
    optim.SGD(params, lr=1, max_grad_norm=1 if built_in else None).step()
    assert [*a.numpy(), b.item()] == pytest.approx([-3 * moved, -4 * moved, -12 * moved], rel=1e-5)
    assert (a.dtype, b.dtype, unreached.grad) == (np.float32, np.float32, None)


def test_the_clipping_factor_runs_on_tensors():
    factor = lambda a, b: optim.clipping.clip_factor([a, b], 2.0)
    assert factor(Tensor([3.0, 4.0]), Tensor(12.0)).item() == pytest.approx(2 / 13)
    assert tg.gradcheck(factor, np.array([3.0, 4.0]), 12.0)


def test_clipping_does_not_hide_nan():
    a, b = leaf(0.0), leaf(0.0)
    a.grad, b.grad = np.nan, 1
    assert math.isnan(optim.clip_grad_norm_([a, b], 1))
    optim.SGD([a, b], max_grad_norm=1).step()
    assert math.isnan(a.item())


def test_clipping_by_value():
    w = leaf([0, 0, 0])
    w.grad = [-5, 0.5, 5]
    optim.clip_grad_value_(w, 2)
    assert w.grad.tolist() == [-2, 0.5, 2]
    with pytest.raises(TypeError, match=r"model\.parameters\(\)"):
        optim.clip_grad_value_(nn.MLP([1, 2, 1]), 2)


# Optimisers that users write


class Averaging(optim.Optimizer):
    """Works out of place, in float64, and hands back one state as another."""

    state_names = ("last", "before")

    def update(self, w, g, last, before, lr):
        return w - np.float64(lr) * (g + last + before), g, last


class Normalised(optim.SGD):
    """Not pointwise, although its parent is."""

    def update(self, w, g, velocity, rate, *unused):
        return w + rate * g / np.linalg.norm(g), velocity


def test_an_update_may_return_new_state():
    w = leaf(np.float32([0]))
    optimizer = Averaging([w], lr=1)
    for w.grad in 1, 10, 100:
        optimizer.step()
    assert (w.item(), w.dtype) == (-(1 + 11 + 111), np.float32)


def test_an_update_that_is_not_pointwise_sees_one_parameter_at_a_time():
    a, b = leaf([0, 0]), leaf([0])
    a.grad, b.grad = [3, 4], 100
    Normalised([a, b], lr=1).step()
    assert [*a.numpy(), b.item()] == [-0.6, -0.8, -1]


@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda self, w, g, lr: w - g, TypeError, r"tuple \(w,\)"),
        (lambda self, w, g, lr: (w[:1],), ValueError, "shape"),
    ],
)
def test_a_faulty_update_is_explained(update, error, message):
    w = leaf([1, 2])
    w.grad = 1
    with pytest.raises(error, match=message):
        type("Faulty", (optim.Optimizer,), {"update": update})([w], lr=1).step()
    assert w.numpy().tolist() == [1, 2]


# Mistakes


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        (list, ValueError, "no parameters"),
        (lambda: nn.Linear(1, 1), TypeError, r"model\.parameters\(\)"),
        (lambda: nn.MLP([1, 2, 1]), TypeError, r"model\.parameters\(\)"),
        (lambda: nn.Linear(1, 1).parameters, TypeError, r"model\.parameters\(\)"),
        (lambda: nn.Linear(1, 1).named_parameters(), TypeError, "item 0 is a tuple"),
        (lambda: leaf([1, 2]), TypeError, "list of tensors"),
        (lambda: {leaf(1)}, TypeError, "not a set"),
        (lambda: [np.ones(2)], TypeError, "requires_grad=True"),
        (lambda: [leaf(1) * 2], ValueError, "result of multiply"),
        (lambda: [leaf(np.float16(1))], TypeError, "float32"),
    ],
)
def test_bad_parameters_are_refused(params, error, message):
    with pytest.raises(error, match=message):
        optim.Adam(params())


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (optim.SGD, "lr", -1),
        (optim.SGD, "lr", math.nan),
        (optim.SGD, "lr", math.inf),
        (optim.SGD, "lr", "1e-3"),
        (optim.SGD, "momentum", 1),
        (optim.SGD, "nesterov", True),
        (optim.SGD, "weight_decay", -0.1),
        (optim.SGD, "max_grad_norm", 0),
        (optim.Adam, "betas", 0.9),
        (optim.Adam, "betas", (0.9, 1)),
        (optim.AdamW, "eps", 0),
        (optim.RMSprop, "alpha", 1.5),
        (optim.LBFGS, "max_iter", 0),
        (optim.LBFGS, "history_size", 2.5),
        (optim.LBFGS, "line_search_fn", "armijo"),
    ],
)
def test_bad_hyperparameters_are_refused(kind, name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        kind([leaf(1.0)], **{name: value})


def test_a_bad_rate_is_refused_later_too():
    optimizer = optim.SGD([leaf(1.0)], lr=0.5)
    with pytest.raises(ValueError, match="lr must be at least 0"):
        optimizer.lr = -1
    assert repr(optimizer).startswith("SGD(lr=0.5, ")


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
@pytest.mark.parametrize("decay", [0, 0.1])
def test_the_quick_adam_equals_the_plain_one(kind, decay):
    arrays = np.random.default_rng(0).random((4, 50), np.float32)
    adam = kind([leaf(arrays[0])], weight_decay=decay)
    results = [f(adam, *arrays.copy(), *adam.constants(3, 0.1)) for f in adam.quick_update]
    np.testing.assert_array_equal(*results)
