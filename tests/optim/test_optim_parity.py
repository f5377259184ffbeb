"""Twenty steps of each optimiser and schedule give PyTorch's weights."""

import numpy as np
import pytest

from support import leaf
from tinygrad_ann import optim

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(3)
X, Y = RNG.normal(size=(30, 4)), RNG.normal(size=30)
STARTS = [RNG.normal(size=shape) for shape in [(4, 5), (5,), (5,), ()]]


def trained(library, tensor, name, options, schedule=None, clip=None):
    w, b, v, c = params = [tensor(start) for start in STARTS]
    x, y = tensor(X).detach(), tensor(Y).detach()
    optimizer = getattr(library, name)(params, **options)
    scheduler = schedule and getattr(library.lr_scheduler, schedule[0])(optimizer, **schedule[1])

    def closure():
        optimizer.zero_grad()
        loss = (((x @ w + b).tanh() @ v + c - y) ** 2).mean() + 0.01 * (w * w).sum()
        loss.backward()
        if clip:
            clip(params, 0.5)
        return loss

    for _ in range(20 // options.get("max_iter", 1)):  # each L-BFGS iteration counts as a step
        optimizer.step(closure)
        if scheduler:
            scheduler.step()
    return np.concatenate([p.detach().numpy() for p in params], axis=None)


@pytest.fixture
def pytorch():
    import torch

    def run(*arguments, clipped=False):
        tensor = lambda x: torch.tensor(x, requires_grad=True)
        clip = torch.nn.utils.clip_grad_norm_ if clipped else None
        return trained(torch.optim, tensor, *arguments, clip=clip)

    return run


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-9)


WOLFE = {"line_search_fn": "strong_wolfe"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.5}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "momentum": 0.8, "weight_decay": 0.1}),
        ("LBFGS", {"lr": 0.1, "max_iter": 2, "max_eval": 5, "line_search_fn": None}),
        ("LBFGS", {"max_iter": 1, "max_eval": 25, **WOLFE}),
        ("LBFGS", {"lr": 30, "max_iter": 1, "max_eval": 25, "history_size": 5, **WOLFE}),
        ("LBFGS", {"lr": 0.001, "max_iter": 2, "max_eval": 25, **WOLFE}),
    ],
)
def test_optimizer_matches_pytorch(pytorch, name, options):
    assert_same(trained(optim, leaf, name, options), pytorch(name, options))


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
@pytest.mark.parametrize(
    "schedule",
    [
        ("StepLR", {"step_size": 6}),
        ("CosineAnnealingLR", {"T_max": 13, "eta_min": 0.001}),
        ("OneCycleLR", {"max_lr": 0.02, "total_steps": 20}),
        ("OneCycleLR", {"max_lr": 0.02, "total_steps": 23, "anneal_strategy": "linear"}),
    ],
)
def test_schedule_matches_pytorch(pytorch, name, schedule):
    arguments = name, {"lr": 0.02}, schedule
    assert_same(trained(optim, leaf, *arguments), pytorch(*arguments))


def test_clipping_matches_pytorch(pytorch):
    expected = pytorch("SGD", {"lr": 0.5}, clipped=True)
    assert_same(trained(optim, leaf, "SGD", {"lr": 0.5}, clip=optim.clip_grad_norm_), expected)
    assert_same(trained(optim, leaf, "SGD", {"lr": 0.5, "max_grad_norm": 0.5}), expected)
