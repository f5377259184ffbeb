"""Random formulas on random layouts, large enough to be shared between cores, equal eager code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_ann as tg


def any_axis(rng, x):
    return int(rng.integers(x.ndim))


def sliced(rng, x):
    cut = [slice(1, None), slice(None, None, -1), slice(None, None, 2), slice(None)][
        rng.integers(4)
    ]
    axis = any_axis(rng, x)
    return x[(slice(None),) * axis + (cut,)] if x.shape[axis] > 1 else x


def product(rng, x):
    columns = int(rng.choice([1, 5, 48, 100]))
    matrix = rng.normal(size=(columns, x.shape[-1])).astype(x.dtype) / x.shape[-1] ** 0.5
    return x @ (matrix.T if rng.random() < 0.5 else matrix.T.copy())


STEPS = [
    sliced,
    product,
    lambda rng, x: x.transpose(tuple(rng.permutation(x.ndim).tolist())),
    lambda rng, x: x.reshape(x.shape[1], x.shape[0], -1),
    lambda rng, x: x - x.mean(any_axis(rng, x), keepdims=True),
    lambda rng, x: x + x.max(any_axis(rng, x), keepdims=True) / 3,
    lambda rng, x: x / (1 + (x * x).mean()),
    lambda rng, x: tg.softmax(x, any_axis(rng, x)) * 3,
    lambda rng, x: tg.relu(x) * tg.tanh(x) + tg.where(x > 0, -x / 2, 0),
    lambda rng, x: tg.tanh(x) * rng.normal(size=x.shape[-1]).astype(x.dtype),
    lambda rng, x: tg.concatenate([x * 2, tg.sin(x)[:1]]),
    lambda rng, x: tg.stack([tg.cos(x[i]) for i in range(min(len(x), 5))], any_axis(rng, x)),
    lambda rng, x: x[:, rng.integers(x.shape[1], size=x.shape[1])],
    lambda rng, x: tg.pad(x, ((0, 1), (1, 0), (1, 2))),
    lambda rng, x: x + tg.tanh(x @ x.mT / x.shape[-1]) @ x / x.shape[1],
    lambda rng, x: tg.cumsum(x, any_axis(rng, x)) / 9,
]


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[pytest.mark.slow] * (i > 1)) for i in range(25)]
)
def test_values_and_gradients(seed, target):
    rng = np.random.default_rng([seed, target.cores])
    dtype, tolerance = (np.float32, 2e-4) if seed % 2 else (np.float64, 1e-10)
    shape = rng.permutation([rng.choice([1, 2, 3, 9]), rng.integers(1, 70), rng.integers(20, 140)])

    def formula(x):
        rng, earlier = np.random.default_rng([seed, target.cores]), [x]
        for choice in rng.integers(len(STEPS), size=9):
            x = STEPS[choice](rng, x)
            x = x + next((each for each in earlier if each.shape == x.shape), 0.5) / 2
            earlier.append(x)
        return tg.sin(x).sum()

    f = tg.value_and_grad(formula)
    compiled = tg.compile(f, backend="native")
    for _ in range(2):
        x = rng.normal(size=shape).astype(dtype)
        for actual, expected in zip(compiled(x), f(x), strict=True):
            scale = np.abs(expected).max() + (x.size**0.5 if expected.ndim == 0 else 0)
            assert_allclose(actual, expected, atol=tolerance * scale)
        assert compiled.fallback is None
