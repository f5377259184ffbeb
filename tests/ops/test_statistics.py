"""Statistics, ranks and sampled functions on the inputs that random recipes never draw."""

import math
import warnings

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import tinygrad_ann as tg
from support import gradients_of, leaf

AWKWARD = np.array([[1, nan, 3, 3], [nan, nan, nan, nan], [2, 5, -1, 0], [nan, 4, nan, nan]])


@pytest.mark.parametrize(
    "name", ["nansum", "nanprod", "nanmean", "nanmax", "nanmin", "nanvar", "nanstd", "nanmedian"]
)
def test_a_line_of_nothing_but_nan_is_as_in_numpy_and_spoils_no_gradient(name):
    f = lambda x: getattr(np, name)(x, axis=1)
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(f(leaf(AWKWARD)).numpy(), f(AWKWARD), atol=1e-15)
        (gradient,) = gradients_of(lambda x: f(x)[[0, 2, 3]], AWKWARD)
    assert np.isfinite(gradient).all()
    assert not gradient[np.isnan(AWKWARD)].any()
    assert_allclose(getattr(tg, name)([[1, 2], [4, 8]], 1), f([[1, 2], [4, 8]]))


@pytest.mark.parametrize(
    ("f", "x", "value", "gradient"),
    [
        (lambda x: np.quantile(x, 0.5), [1, inf, 2], 2, [0, 0, 1]),
        (lambda x: np.quantile(x, 0.5), [1, nan, 2], nan, [0, 0, 0]),
        (lambda x: np.percentile(x, 100), [3, 1, 3], 3, [0.5, 0, 0.5]),
        (lambda q: np.quantile([0, 1, 5], q), 1, 5, 8),
        (lambda x: np.nanstd(x), [0.1, 0.1, nan, 0.1], 0, [0, 0, 0, 0]),
        (lambda x: np.fmax(x, [nan, 2, 2]), [1, nan, 2], [1, 2, 2], [1, 0, 0.5]),
        (lambda x: np.fmin([nan, 2, 3], x), [1, nan, 2], [1, 2, 2], [1, 0, 1]),
        (
            lambda x: np.nan_to_num(x, posinf=9, neginf=-9),
            [nan, inf, -inf, 2],
            [0, 9, -9, 2],
            [0, 0, 0, 1],
        ),
        (lambda x: np.select([x > 0], [np.sqrt(abs(x))], -x), [0, 4], [0, 2], [-1, 0.25]),
        (
            lambda x: np.interp(x, [0, 1, 2], [0, 1, 5]),
            [-inf, 0, 1, 2, 3],
            [0, 0, 1, 5, 5],
            [0, 1, 4, 4, 0],
        ),
        (lambda x: np.interp(x, [0, 1, 1], [0, 1, 5]), [0.5, 1], [0.5, 5], [1, 0]),
        (lambda x: tg.topk(x, 2).values, [1, 4, 1], [4, 1], [0.5, 1, 0.5]),
        (lambda x: np.linspace(0.1, x, 4)[-1], 0.3, 0.3, 1),
    ],
)
def test_edges(f, x, value, gradient):
    assert_allclose(f(leaf(x)).numpy(), value, rtol=0)
    assert_allclose(gradients_of(f, x)[0], gradient)


def test_topk_lists_the_first_of_equal_elements_first():
    x = [1, 4, nan, 1, 4, nan, -inf, 1]
    for k in range(len(x) + 1):
        assert tg.topk(x, k).indices.tolist() == [2, 5, 1, 4, 0, 3, 7, 6][:k]
        assert tg.topk(x, k, largest=False).indices.tolist() == [6, 0, 3, 7, 1, 4, 2, 5][:k]


def test_a_tie_beside_nan_is_shared_only_once():
    squares = lambda x: (np.nanquantile(x, [0, 1]) ** 2).sum()
    assert_allclose(tg.hessian(squares)(np.array([1, nan, 1])), np.diag([2, 0, 2]))


def test_sinc_is_smooth_at_zero():
    slope = tg.grad(np.sinc)
    assert slope(0.0) == 0
    assert_allclose(slope(1e-9), -(math.pi**2) / 3 * 1e-9, 1e-14)
    assert_allclose(slope(0.3 - 1e-16), slope(0.3), 1e-14)
    assert_allclose(tg.grad(slope)(0.0), -(math.pi**2) / 3)


def test_numbers_do_not_widen_float32():
    x = leaf(np.float32([1, 2, 4]))
    results = [
        *(np.insert(x, 1, 0.5), np.diff(x, prepend=0.5), np.block([x, 0.5]), np.fmax(x, 0.5)),
        *(np.linspace(0.5, x[0]), np.gradient(x, 0.5), np.convolve(x, 0.5), np.nan_to_num(x)),
        *(np.select([x > 1], [x], 0.5), np.percentile(x, [10, 50]), np.interp(x, [0, 9], [1, 2])),
        *(np.interp(1.5, [0, 1, 2], x), np.trapezoid(x, [0, 1, 3]), np.meshgrid(x, 0.5)[1] * x),
    ]
    assert [y.dtype for y in results] == [np.float32] * len(results)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.quantile(x, 50), "between 0 and 1"),
        (lambda x: np.quantile(x, 0.5, method="hazen"), "linear, lower"),
        (lambda x: np.quantile(x[:0], 0.5), "no elements"),
        (lambda x: tg.topk(x, 4), "4 of 3"),
        (lambda x: np.partition(x, 3), "place 3"),
        (lambda x: np.insert(x, 4, 0), "from -3 to 3"),
        (lambda x: np.block([[x], x]), "equally deep"),
        (lambda x: np.select([x > 0], [x, x]), "one choice for each"),
        (lambda x: np.interp(x, [0, 1], x), "one length"),
        (lambda x: np.gradient(x, [0, 1]), "coordinate for each"),
        (lambda x: np.cov(x, aweights=[1, -1, 1]), "negative"),
        (lambda x: np.ravel(x, "K"), "'C' or 'F'"),
    ],
)
def test_bad_input_is_named(f, message):
    with pytest.raises(ValueError, match=message):
        f(leaf([1, 2, 4]))


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("axis", [0, 1])
def test_topk_of_a_large_array_shares_the_gradient_among_all_ties(axis, largest):
    rng, weights = np.random.default_rng(0), np.array([1.0, 10, 100])
    lines = lambda x: x if axis else x.T
    best = lambda x: tg.topk(lines(x), 3, axis, largest)
    slope = tg.grad(lambda x: (lines(best(x).values) * weights).sum())
    compiled = tg.compile(slope, backend="numpy")
    for levels in 10**9, 40, 1:
        x = rng.integers(levels, size=(30, 80)).astype(float)
        order = np.argsort(-x if largest else x, kind="stable")[:, :3]
        tied = x[..., None] == np.take_along_axis(x, order, 1)[:, None]
        expected = tied / tied.sum(1, keepdims=True) @ weights
        assert lines(best(leaf(x)).indices).tolist() == order.tolist()
        for gradient in slope(x), compiled(x), tg.vmap(slope)(x[None])[0]:
            assert_allclose(gradient, expected)
    assert compiled.fallback is None


def test_topk_of_a_large_array_puts_nan_above_all():
    x = np.arange(3000.0)
    x[[7, 9]] = nan
    assert tg.topk(x, 1).indices.tolist() == [7]
    assert tg.topk(x, 3).indices.tolist() == [7, 9, 2999]
    assert tg.topk(np.where(x < 1, x, nan), 2, largest=False).indices.tolist() == [0, 1]
