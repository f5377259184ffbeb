import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import nn, optim
from tinygrad_ann.optim.line_search import Trial, strong_wolfe


def rosenbrock(x, y):
    return (1 - x) ** 2 + 100 * (y - x * x) ** 2


@pytest.mark.parametrize("options", [{"max_iter": 1}, {}, {"history_size": 3}])
def test_rosenbrock_is_solved_and_the_loss_never_rises(options):
    x, y = leaf(-1.2), leaf([1.0])
    optimizer = optim.LBFGS([x, y], **options)
    losses = [optimizer.step(lambda: rosenbrock(x, y)).item() for _ in range(60)]
    assert losses == sorted(losses, reverse=True)
    assert (x.item(), y.item()) == pytest.approx((1, 1), abs=1e-3)


def test_fixed_steps_match_dense_bfgs():
    rng = np.random.default_rng(0)
    root, start = rng.normal(size=(8, 5)), rng.normal(size=5)
    curvature = root.T @ root
    w = leaf(start)
    optimizer = optim.LBFGS([w], lr=0.5, max_iter=6, line_search_fn=None)
    optimizer.step(lambda: w @ curvature @ w / 2)

    x, moves = start, []
    for _ in range(6):
        gradient = curvature @ x
        if moves:
            change = curvature @ moves[-1]
            inverse = np.eye(5) * (moves[-1] @ change) / (change @ change)
        else:
            inverse = np.eye(5) / max(1, abs(gradient).sum())
        for move in moves:
            change = curvature @ move
            left = np.eye(5) - np.outer(move, change) / (move @ change)
            inverse = left @ inverse @ left.T + np.outer(move, move) / (move @ change)
        moves.append(-0.5 * inverse @ gradient)
        x = x + moves[-1]
    np.testing.assert_allclose(w.numpy(), x)


@pytest.mark.parametrize("length", [1e-6, 0.1, 1, 30, 1e4])
@pytest.mark.parametrize(
    "f",
    [
        lambda t: -t / (t * t + 2),
        lambda t: (t + 0.004) ** 5 - 2 * (t + 0.004) ** 4 - t,
        lambda t: tg.exp(t) - 50 * t,
        lambda t: -tg.log(3 - t) - 5 * t,
    ],
)
def test_the_line_search_meets_the_strong_wolfe_conditions(f, length):
    @np.errstate(all="ignore")
    def probe(length):
        return Trial(length, *map(float, tg.value_and_grad(f)(float(length))), None)

    start = probe(0)
    end = strong_wolfe(probe, start, length, resolution=1e-12, retries=50)
    assert end.loss <= start.loss + 1e-4 * end.length * start.slope
    assert abs(end.slope) <= 0.9 * abs(start.slope)


def test_a_step_into_nan_is_taken_back():
    w = leaf(0.5)
    optim.LBFGS([w], lr=5).step(lambda: 10 * w - tg.log(w))
    assert w.item() == pytest.approx(0.1, abs=1e-4)


def test_an_interrupted_step_leaves_the_last_accepted_weights():
    w = leaf([3.0, 4.0])

    def closure():
        if w.numpy()[0] != 3:
            raise KeyboardInterrupt
        return (w * w).sum()

    with pytest.raises(KeyboardInterrupt):
        optim.LBFGS([w]).step(closure)
    assert w.numpy().tolist() == [3, 4]


def test_a_closure_in_pytorchs_style_and_a_parameter_frozen_midway():
    x, y, unreached = leaf(np.float32(-1.2)), leaf(np.float32(1)), leaf([7.0])
    optimizer = optim.LBFGS([x, y, unreached], max_iter=8)

    def closure():
        optimizer.zero_grad()
        loss = rosenbrock(x, y)
        loss.backward()
        return loss

    optimizer.step(closure)
    x.requires_grad, frozen_at = False, x.item()
    optimizer.step(closure)
    assert (x.item(), unreached.item(), y.dtype) == (frozen_at, 7, np.float32)
    assert y.item() == pytest.approx(frozen_at**2, abs=1e-4)


def test_a_missing_or_faulty_closure_is_explained():
    optimizer = optim.LBFGS([leaf(1.0)])
    with pytest.raises(TypeError, match=r"step\(lambda"):
        optimizer.step()
    with pytest.raises(TypeError, match="must return the loss"):
        optimizer.step(lambda: None)
    optimizer.max_grad_norm = 1
    with pytest.raises(ValueError, match="true gradient"):
        optimizer.step(lambda: None)


# One neuron is a classical regression.

RNG = np.random.default_rng(1)
X = RNG.normal(size=(200, 3))
SCORES = X @ RNG.normal(size=(3, 3)) + RNG.normal(size=3) + RNG.gumbel(size=(200, 3))


def fitted_coefficients(n_out, activation, loss, y):
    layer = nn.Layer(3, n_out, activation).astype(np.float64)
    optimizer = optim.LBFGS(layer.parameters(), max_iter=200, tolerance_change=1e-15)
    optimizer.step(lambda: loss(layer(X), y))
    return np.vstack([layer.weight.numpy(), layer.bias.numpy()])


def logistic_regression(y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=1e12, tol=1e-10, max_iter=1000).fit(X, y)
    return np.vstack([model.coef_.T, model.intercept_])


def test_an_identity_neuron_is_linear_regression():
    expected = np.linalg.lstsq(np.c_[X, np.ones(200)], SCORES[:, :1])[0]
    found = fitted_coefficients(1, None, nn.mse_loss, SCORES[:, 0])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_sigmoid_neuron_is_logistic_regression():
    y = SCORES[:, 0] > SCORES[:, 1]
    found = fitted_coefficients(1, "sigmoid", nn.binary_cross_entropy, y)
    np.testing.assert_allclose(found, logistic_regression(y), atol=1e-4)


def test_a_softmax_layer_is_multinomial_logistic_regression():
    y = SCORES.argmax(1)
    found, expected = fitted_coefficients(3, "softmax", nn.cross_entropy, y), logistic_regression(y)
    np.testing.assert_allclose(found - found[:, :1], expected - expected[:, :1], atol=1e-4)


def test_a_small_loss_keeps_falling_while_its_gradient_is_above_the_tolerance():
    w = leaf([-1.2, 1.0])
    optimizer = optim.LBFGS([w], tolerance_grad=1e-14)
    for _ in range(100):
        optimizer.step(lambda: 1e-7 * (100 * (w[1] - w[0] ** 2) ** 2 + (1 - w[0]) ** 2))
    assert w.tolist() == pytest.approx([1, 1], abs=1e-5)
