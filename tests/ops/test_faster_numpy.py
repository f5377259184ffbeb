import inspect
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_ann as tg
from tinygrad_ann import nn
from tinygrad_ann.engine.values import has_nan
from tinygrad_ann.ops import faster_numpy

FLOATS = [np.float32, np.float64]
FAMILIES = {getattr(tg, name).__module__ for name in tg.ops.__all__} | {"tinygrad_ann.ops.indexing"}


def normal(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_select_gives_the_same_bits_as_where(dtype):
    a, b = normal(2, 60, 50, dtype=dtype)
    a[0, :4] = b[1, :4] = np.nan, np.inf, -np.inf, -0.0
    mask = normal(60, 50, seed=1) > 0
    others = b, 0, -0.0, 1, -np.inf, True, b[0], np.float64(2), b.astype(np.float16), b.T.copy().T
    for other in others:
        for arguments in (mask, a, other), (mask, other, a), (mask[None], a, other):
            expected, actual = np.where(*arguments), faster_numpy.select(*arguments)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(3, 4), (300,), (40, 7), (5, 6, 7), (3000, 100), (2, 2000)])
def test_total_equals_the_sum_over_any_axes(shape):
    for x in normal(*shape), normal(*shape).T:
        leading = tuple(range(x.ndim - 1))
        for axes in None, 0, -1, x.ndim - 1, (x.ndim - 1,), leading:
            expected = x.sum(axes, keepdims=True)
            assert_allclose(faster_numpy.total(x, axes), expected, atol=1e-10, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spread", [1, 39.9, 40.1, 500])
def test_softmax_and_cross_entropy_are_accurate_for_logits_of_any_spread(dtype, spread):
    z = (spread * np.linspace(-1, 1, 10) * np.array([[1], [-1], [0.5]] * 5)).astype(dtype)
    labels = np.resize([0, 9], len(z))
    log_p = z - np.logaddexp.reduce(z.astype(np.longdouble), 1, keepdims=True)
    close = {"rtol": 100 * np.finfo(dtype).eps, "atol": np.finfo(dtype).eps}
    assert_allclose(tg.softmax(z), np.exp(log_p), **close)
    losses = nn.cross_entropy(z, labels, "none")
    assert_allclose(losses, -log_p[np.arange(len(z)), labels], **close)
    assert losses.min() >= 0


@pytest.mark.parametrize("dtype", [np.float16, *FLOATS])
def test_a_nan_is_found_wherever_it_is(dtype):
    x = normal(10, 30, dtype=dtype)
    x[0, :2] = np.inf, -np.inf
    assert not has_nan(x)
    assert not has_nan(x[:0])
    for index in np.ndindex(x.shape):
        spoilt = x.copy()
        spoilt[index] = np.nan
        assert has_nan(spoilt.T)


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "elu", "softplus"])
def test_an_activation_is_the_same_on_a_large_array_as_on_its_rows(name):
    function, x = getattr(tg, name), normal(100, 50)
    x[0, :3] = 0, np.inf, -np.inf
    assert_array_equal(function(x), [function(row) for row in x])
    slope = tg.grad(lambda x: function(x).sum())
    assert_array_equal(slope(x[1:]), [slope(row) for row in x[1:]])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(3, 4), (600, 10), (40, 200)])
def test_each_quick_form_equals_its_definition(shape, dtype):
    x = tg.Tensor(normal(*shape, dtype=dtype), requires_grad=True)
    rows = np.arange(2 * len(x)) % 3
    results = [
        *(f(x * size) for f in (tg.softmax, tg.log_softmax, tg.logsumexp) for size in (1, 99)),
        *(f(x) for f in (tg.relu, tg.leaky_relu, tg.elu, tg.softplus, tg.std, tg.norm)),
        *(tg.norm(x * size, axis=1) for size in (0, 1e-25, 1)),
        *(tg.where(x > 0, x, 0), tg.linear(x, x.T, x[:, 0]), tg.broadcast_to(x[0], shape)),
        *(tg.stack([x, x], axis) for axis in (0, 1)),
        *(tg.gradients(x[index] ** 2, x) for index in (rows, x > 0, (rows, rows), (..., rows))),
    ]
    for result in results:
        op, _, seen, options, output, *_ = result.record
        assert op.quick is not op.forward
        plain = op.evaluate(seen, options)
        assert_allclose(output, plain, rtol=2e-5, atol=1e-5 * np.abs(plain).max(), strict=True)
    defined = (vars(module).values() for name, module in sys.modules.items() if name in FAMILIES)
    ops = {f.op for values in defined for f in values if inspect.isfunction(f) and hasattr(f, "op")}
    assert {op for op in ops if op.quick is not op.forward} == {result.op for result in results}
