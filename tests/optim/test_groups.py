"""Parameter groups behave as separate optimisers would, everywhere."""

import copy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import nn, optim


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop])
def test_groups_equal_an_optimiser_for_each(kind):
    a, b, c, d = (leaf([1.0, -2]) for _ in range(4))
    joint = kind([{"params": [a], "lr": 0.3}, {"params": b, "weight_decay": 0.5}], lr=0.1)
    joint, (a, b) = copy.deepcopy((joint, (a, b)))
    apart = kind([c], lr=0.3), kind([d], lr=0.1, weight_decay=0.5)
    for _ in range(3):
        joint.step(lambda: (a**4 + b**4).sum())
        for optimizer, p in zip(apart, (c, d)):
            optimizer.step(lambda p=p: (p**4).sum())
    assert_equal([a.numpy(), b.numpy()], [c.numpy(), d.numpy()])


def test_settings_are_set_by_group_or_for_all_if_they_agree():
    a, b = leaf(0.0), leaf(0.0)
    sgd = optim.SGD([{"params": [a]}, {"params": [b], "lr": 2, "name": "head"}], lr=1)
    with pytest.raises(ValueError, match="differ in lr"):
        sgd.lr = 3
    sgd.momentum = 0.5
    for group in sgd.param_groups:
        group["lr"] *= 10
    sgd.step(lambda: a + b)
    assert (a.item(), b.item(), sgd.lr, sgd.param_groups[1]["momentum"]) == (-10, -20, 10, 0.5)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda a: [{"params": [a], "wieght_decay": 1}], "not 'wieght_decay'"),
        (lambda a: [{"params": [a]}, {"params": [a]}], "both group 0 and group 1"),
        (lambda a: [{"params": [a], "lr": -1}], "lr must be"),
        (lambda a: [{"params": []}], "no parameters"),
        (lambda a: [{"lr": 1}, a], "Write each group"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises((ValueError, TypeError), match=message):
        optim.Adam(groups(leaf(0.0)))


def warmed_up(library, optimizer):
    parts = library.LinearLR(optimizer, 0.1, total_iters=3), library.CosineAnnealingLR(optimizer, 9)
    return library.SequentialLR(optimizer, parts, [3])


SCHEDULES = [
    warmed_up,
    lambda library, o: library.LambdaLR(o, [lambda n: 0.9**n, lambda n: 1 / (n + 1)]),
    lambda library, o: library.CosineAnnealingLR(o, 12, eta_min=0.01),
    lambda library, o: library.OneCycleLR(o, [0.1, 0.2], total_steps=30),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make", SCHEDULES)
def test_schedules_set_each_group_as_pytorchs_do(make):
    import torch

    def rates(adam, library, parameter):
        optimizer = adam([{"params": [parameter()]}, {"params": [parameter()], "lr": 0.5}], 0.1)
        schedule = make(library, optimizer)
        for _ in range(12):
            yield [(group["lr"], *group["betas"]) for group in optimizer.param_groups]
            schedule.step()

    theirs = rates(torch.optim.Adam, torch.optim.lr_scheduler, partial(torch.zeros, 1))
    assert_allclose(list(rates(optim.Adam, optim, partial(leaf, 0.0))), list(theirs))


def test_a_warm_up_and_then_a_cosine():
    schedule = warmed_up(optim, optim.SGD([leaf(0.0)], lr=2))
    assert_allclose([schedule.rate(n) for n in (0, 1, 3, 6, 12)], [0.2, 0.8, 2, 1.5, 0], atol=1e-12)


@pytest.mark.parametrize("make", SCHEDULES)
def test_groups_resume_and_compile(make, tmp_path):
    x = np.random.default_rng(0).normal(size=(12, 3))

    def run(epochs, decay=0.3, compile=False, **options):
        tg.manual_seed(0)
        model = nn.MLP([3, 4, 3], dtype=float)
        first, last = (layer.parameters() for layer in model)
        groups = [{"params": first}, {"params": last, "lr": 0.05, "weight_decay": decay}]
        schedule = make(optim, optim.AdamW(groups, 0.01, weight_decay=0))
        options |= {"epochs": epochs, "batch_size": 4, "compile": compile}
        tg.fit(model, x, x, loss=nn.mse_loss, schedule=schedule, **options)
        return np.concatenate([p.numpy() for p in model.parameters()], None)

    run(2, checkpoint=tmp_path / "run")
    assert_equal(run(5, checkpoint=tmp_path / "run"), run(5))
    assert_allclose(run(5, compile=True), run(5))
    with pytest.raises(ValueError, match=r"group1\.weight_decay was 0\.3"):
        run(5, 0.2, checkpoint=tmp_path / "run")
