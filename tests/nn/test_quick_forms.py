"""Each quicker form in the layers equals its definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_ann import nn
from tinygrad_ann.nn import attention
from tinygrad_ann.nn.losses import picking
from tinygrad_ann.ops import fused

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("offset", [0, 0.9, 1e4, 1e20])
def test_variance(offset):
    x = (RNG.normal(size=(5, 300)) * max(1, offset / 100) + offset).astype(np.float32)
    op, mean = fused.variance_about.op, x.mean(1, keepdims=True)
    assert_allclose(op.quick(x, mean, (1,)), op.forward(x, mean, (1,)), rtol=1e-5)


@pytest.mark.parametrize("axes", [(), (2,), (0, 1), (0, 2), (0, 1, 2)])
def test_total_product(axes):
    a, b = RNG.normal(size=(2, 4, 5, 6))
    expected = (a * b).sum(axes, keepdims=True)
    assert_allclose(fused.total_product(a, b, axes=axes), expected, strict=True)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_states(kind, bias):
    layer = kind(3, 4, bias=bias, dtype=float)
    inputs = RNG.normal(size=(2, 5, 3)), RNG.normal(size=(len(layer.state_names), 2, 4))
    forms = layer._states.apply, layer._states.definition
    assert_allclose(*(form(*inputs, *layer.parameters()).numpy() for form in forms))


def test_attention_weights():
    scores, softmax = RNG.normal(size=(2, 3, 4, 5)), attention._softmax_over_keys
    assert_allclose(softmax.apply(scores), softmax.definition(scores))


@pytest.mark.parametrize("rows", [(), (5,), (2, 3)])
def test_nll_and_its_gradient(rows):
    log_p, labels = -RNG.random((*rows, 4)), RNG.integers(4, size=rows)
    table, g = np.eye(4)[labels], RNG.normal(size=rows)
    for form in picking.nll.op.quick, picking.nll.op.forward:
        assert_allclose(form(log_p, labels, "none"), -(table * log_p).sum(-1))
    for form in picking._at_labels.op.quick, picking._at_labels.op.forward:
        assert_allclose(form(g, labels, 4), table * g[..., None])
