"""Every loss gives PyTorch's values and gradients."""

import numpy as np
import pytest

from support import leaf
from tinygrad_ann import nn

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(2)
Z, NUMBERS = RNG.normal(size=(2, 9, 4)) * 3
P, FRACTIONS = RNG.uniform(size=(2, 9, 4))
SHARES = FRACTIONS / FRACTIONS.sum(1, keepdims=True)
LABELS = RNG.integers(4, size=9)
WEIGHT = RNG.uniform(0.2, 3, 4)

CASES = [
    ("mse_loss", Z, NUMBERS, {}),
    ("l1_loss", Z, NUMBERS, {}),
    ("huber_loss", Z, NUMBERS, {}),
    ("huber_loss", Z, NUMBERS, {"delta": 2.5}),
    ("hinge_loss", Z, LABELS, {}),
    *[
        ("cross_entropy", Z, target, weight | smoothing)
        for target in (LABELS, SHARES)
        for weight in ({}, {"weight": WEIGHT})
        for smoothing in ({}, {"label_smoothing": 0.2})
    ],
    ("cross_entropy", Z, LABELS, {"ignore_index": 1, "weight": WEIGHT, "label_smoothing": 0.2}),
    ("cross_entropy", Z, LABELS - 1, {"ignore_index": -1}),
    ("binary_cross_entropy", P, FRACTIONS, {}),
    ("binary_cross_entropy", P.round(), FRACTIONS.round(), {}),
    ("binary_cross_entropy", P, FRACTIONS, {"weight": SHARES}),
    ("binary_cross_entropy_with_logits", Z, FRACTIONS, {}),
    ("binary_cross_entropy_with_logits", Z, FRACTIONS, {"weight": SHARES, "pos_weight": WEIGHT}),
]


@pytest.mark.parametrize(("name", "prediction", "target", "options"), CASES)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_loss_matches_pytorch(name, prediction, target, options, reduction):
    import torch

    ours, theirs = leaf(prediction), torch.tensor(prediction, requires_grad=True)
    their_loss = getattr(torch.nn.functional, name.replace("hinge", "multi_margin"))
    their_options = {k: torch.tensor(v) if np.ndim(v) else v for k, v in options.items()}
    expected = their_loss(theirs, torch.tensor(target), reduction=reduction, **their_options)
    result = getattr(nn, name)(ours, target, reduction, **options)
    expected.sum().backward()
    result.sum().backward()
    np.testing.assert_allclose(result.numpy(), expected.detach(), rtol=1e-11, atol=1e-13)
    # PyTorch rounds its floor under p(1 − p) to float32.
    rtol = 1e-7 if abs(ours.grad).max() > 1e9 else 1e-11
    np.testing.assert_allclose(ours.grad, theirs.grad, rtol=rtol, atol=1e-13)
