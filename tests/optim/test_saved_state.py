import copy
import pickle
from functools import partial

import numpy as np
import pytest

from support import leaf
from tinygrad_ann import optim

step_schedule = partial(optim.StepLR, step_size=3, gamma=0.7)
cosine = partial(optim.CosineAnnealingLR, T_max=30)
one_cycle = partial(optim.OneCycleLR, max_lr=0.05, total_steps=30)
SETUPS = [
    (partial(optim.SGD, momentum=0.9, nesterov=True, max_grad_norm=2), one_cycle),
    (partial(optim.Adam, weight_decay=0.1), one_cycle),
    (partial(optim.AdamW, betas=(0.8, 0.9)), cosine),
    (partial(optim.RMSprop, momentum=0.5), step_schedule),
    (partial(optim.LBFGS, max_iter=1, history_size=4), cosine),
]
each_setup = pytest.mark.parametrize(("make_optimizer", "make_schedule"), SETUPS)


def parameters():
    return [leaf(np.float32(x)) for x in (1, [2, 3], -1, [[0.5], [-2]])]


def train(schedule, steps):
    a, b, c, d = schedule.optimizer.params
    for _ in range(steps):
        schedule.optimizer.step(lambda: ((a * b - c * d - 9) ** 4).mean() + (b * b).sum())
        schedule.step()
    return [p.numpy() for p in (a, b, c, d)]


@each_setup
@pytest.mark.parametrize("pause", [0, 7])
def test_a_resumed_run_is_exactly_the_unbroken_one(make_optimizer, make_schedule, pause):
    first = make_schedule(make_optimizer(parameters(), lr=0.02))
    weights = train(first, pause)
    saved = first.optimizer.state_dict(), first.state_dict()
    expected = train(first, 20)

    second = make_schedule(type(first.optimizer)([leaf(w) for w in weights], lr=5))
    for owner, state in zip((second.optimizer, second), saved):
        assert all(isinstance(x, (int, float, np.ndarray)) for x in state.values())
        owner.load_state_dict({key: np.array(x) for key, x in state.items()})
    np.testing.assert_equal(train(second, 20), expected)


@each_setup
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_on_exactly_and_independently(make_optimizer, make_schedule, clone):
    original = make_schedule(make_optimizer(parameters(), lr=0.02))
    train(original, 5)
    twin = clone(clone(original))
    np.testing.assert_equal(train(twin, 15), train(original, 15))
    np.testing.assert_equal(twin.optimizer.state_dict(), original.optimizer.state_dict())


@each_setup
def test_a_state_with_any_one_fault_changes_nothing(make_optimizer, make_schedule):
    source, schedule = (make_schedule(make_optimizer(parameters(), lr=lr)) for lr in (0.01, 0.02))
    train(source, 3)
    for owner, good in (schedule.optimizer, source.optimizer), (schedule, source):
        state, before = good.state_dict(), (schedule.optimizer.state_dict(), schedule.state_dict())
        faulty = [state | {"extra": 1}]
        for key, value in state.items():
            faulty.append({k: v for k, v in state.items() if k != key})
            faulty += [state | {key: np.ones(9)}, state | {key: np.full(np.shape(value), "x")}]
            if key in ("lr", "base_lr", "steps", "betas", "eps", "momentum", "max_iter"):
                faulty.append(state | {key: np.full(np.shape(value), -1)})
        for bad in faulty:
            with pytest.raises(ValueError):
                owner.load_state_dict(bad)
        np.testing.assert_equal((schedule.optimizer.state_dict(), schedule.state_dict()), before)


def test_errors_say_what_does_not_fit():
    adam = optim.Adam([leaf([1, 2])])
    with pytest.raises(ValueError, match="saved by AdamW"):
        adam.load_state_dict(optim.AdamW([leaf([1, 2])]).state_dict())
    with pytest.raises(ValueError, match=r"v\.0 has shape \(3,\), not \(2,\)"):
        adam.load_state_dict(optim.Adam([leaf([1, 2, 3])]).state_dict())
    with pytest.raises(ValueError, match="later release"):
        adam.load_state_dict(adam.state_dict() | {"version.Adam": 3})
    with pytest.raises(TypeError, match="state_dict"):
        adam.load_state_dict("adam.safetensors")


SHARED = {"lr": 0.5, "max_grad_norm": np.inf, "steps": [2], "weight_decay": 0.0}
ADAM = {"betas": [0.5, 0.75], "eps": 1e-8, "m.0": 2.5, "v.0": 4.75}


@pytest.mark.parametrize(
    ("kind", "options", "state"),
    [
        (optim.SGD, {"momentum": 0.5}, {"momentum": 0.5, "nesterov": False, "velocity.0": 5.0}),
        (optim.Adam, {"betas": (0.5, 0.75)}, ADAM),
        (optim.AdamW, {"betas": (0.5, 0.75), "weight_decay": 0}, ADAM),
        (
            optim.RMSprop,
            {"alpha": 0.75},
            {"alpha": 0.75, "eps": 1e-8, "momentum": 0.0, "mean_square.0": 4.75, "velocity.0": 0},
        ),
    ],
)
def test_the_saved_layout_keeps_its_meaning(kind, options, state):
    """Checkpoints hold these keys and values: changing one needs a new layout version."""
    w = leaf(0.0)
    optimizer = kind([w], lr=0.5, **options)
    for w.grad in 2, 4:
        optimizer.step()
    version = {f"version.{kind.__name__}": 2 if state is ADAM else 1}
    np.testing.assert_equal(optimizer.state_dict(), version | SHARED | state)
    assert step_schedule(optimizer).state_dict() == {
        "version.StepLR": 1,
        "steps": 0,
        "base_lr": 0.5,
    }


@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_the_sums_of_version_1_become_m_and_v(kind):
    """Gradients of 2 and then 4 left the sums 0.5·2 + 4 and 0.75·4 + 16."""
    sums = {"betas": [0.5, 0.75], "eps": 1e-8, "gradient_sum.0": 5.0, "square_sum.0": 19.0}
    adam = kind([leaf(0.0)])
    adam.load_state_dict({f"version.{kind.__name__}": 1} | SHARED | sums)
    np.testing.assert_equal(adam.state_dict(), {f"version.{kind.__name__}": 2} | SHARED | ADAM)


def test_setting_betas_leaves_m_and_v_alone():
    w = leaf(0.0)
    adam = optim.Adam([w], betas=(0.5, 0.75))
    w.grad = 2
    adam.step()
    adam.betas = 0.9, 0.99
    assert adam.state == [(1, 1)]
