"""Each operation, on the awkward shapes that its recipe draws, compiles to its eager result."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from ops.test_operations import RECIPES, SEEDED, Draws

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, leaf
from tinygrad_ann import optim

# The primitives that have no kernel.
LEFT_TO_NUMPY = {
    *("argmax", "argmin", "argsort", "sort", "unsort", "cumsum", "cumprod"),
    *("cholesky", "cofactors", "det", "inv", "slogdet", "solve"),
    *("floor_divide", "remainder", "round"),
    *("eig_factors", "svd_factors", "q_factor", "solve_triangular", "nonsingular"),
    *("searchsorted", "convolve", "sinc"),
}


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RECIPES)
@settings(SEEDED, max_examples=4, phases=[Phase.generate])
@given(st.data())
def test_values_and_updates(name, backend, data):
    arrays, call = RECIPES[name](Draws(data))

    def program(compile):
        leaves, scale, values = [leaf(x) for x in arrays], leaf(0.5), []

        def loss():
            values.append(call(getattr(tg, name, None), *leaves))
            return tg.sin(values[-1] * scale).sum()

        step = compile(loss, optim.SGD([*leaves, scale], lr=1e-4))
        return [step(), step()], *(x.numpy() for x in leaves + values)

    with np.errstate(all="ignore"):
        step = assert_compiled_equals_eager(program, backend)
    if step.fallback is not None:
        assert "mask" in step.fallback or "not finite" in step.fallback
    else:
        assert step.program.backend == backend
        assert set(step.left_to_numpy) <= LEFT_TO_NUMPY


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RECIPES)
@settings(SEEDED, max_examples=2, phases=[Phase.generate])
@given(st.data())
def test_a_compiled_gradient_equals_the_eager_one(name, backend, data):
    arrays, call = RECIPES[name](Draws(data))
    total = lambda xs, scale: tg.sin(call(getattr(tg, name, None), *xs) * scale).sum()
    gradient = tg.grad(total, (0, 1))
    compiled, arguments = tg.compile(gradient, backend=backend), (tuple(arrays), np.array(0.5))
    with np.errstate(all="ignore"):
        (actual, by_scale), (expected, expected_by_scale) = (
            compiled(*arguments),
            gradient(*arguments),
        )
    for ours, wanted in zip((*actual, by_scale), (*expected, expected_by_scale), strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-9, atol=1e-9)
    assert compiled.fallback is None or "mask" in compiled.fallback
