"""A probability keeps its gradient, is never squashed twice, and counts only for its value."""

import copy
import gc
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn
from tinygrad_ann.nn.losses import binary, classes

bce, bce_logits = nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits


def logistic(z):
    return 1 / (1 + np.exp(-np.asarray(z, float)))


@pytest.mark.parametrize(("z", "t"), [([0.5, -1], [1, 0]), ([25, -30, 3], [0, 1, 0.25])])
@pytest.mark.parametrize("made_a_leaf", [False, True])
def test_a_probability_gets_its_gradient(z, t, made_a_leaf):
    logits = Tensor(np.float64(z), requires_grad=not made_a_leaf)
    p = tg.sigmoid(logits)
    p.requires_grad = True
    bce(p, t).backward()
    values = p.numpy()
    assert_allclose(p.grad, (values - t) / (values * (1 - values)) / len(t))
    if not made_a_leaf:
        assert_allclose(logits.grad, (logistic(z) - t) / len(t))


def test_the_probability_is_the_input_of_the_loss():
    p = tg.sigmoid(leaf(0.5))
    assert bce(p, 1).inputs[0] is p


def test_a_softmax_gets_its_gradient():
    s = tg.softmax(leaf([[1, 2, 0.5], [0, 3, 1]]))
    nn.cross_entropy(s, [0, 2]).backward()
    assert_allclose(s.grad, -np.eye(3)[[0, 2]] / s.numpy() / 2)


@pytest.mark.parametrize("z", [[0.5, -1], [-1000, 1000]])
def test_writing_to_a_probability_counts(z):
    p, s = tg.sigmoid(leaf(z)), tg.softmax(leaf([z]))
    p.data[:] = 0.9, 1e-40
    s.data[:] = 1e-200, 1
    assert bce(p, [1, 1], "sum").item() == pytest.approx(-np.log(0.9e-40))
    assert nn.cross_entropy(s, [0]).item() == pytest.approx(200 * np.log(10))


def test_changing_the_logits_afterwards_changes_nothing():
    z = leaf(-1000.0)
    p = tg.sigmoid(z)
    z.data = 3
    loss = bce(p, 1)
    loss.backward()
    assert (loss.item(), z.grad) == (1000, -1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("moved", [lambda p: p, lambda p: p.reshape(1, -1).T[::-1][::-1, 0]])
def test_the_loss_is_exact_all_the_way_into_saturation(dtype, moved):
    z = leaf(dtype([-1000, -95, -60, -20, 0, 7, 12, 16, 17, 30, 36, 40, 1000]))
    t = z.numpy() < 0
    losses = bce(moved(tg.sigmoid(z)), t, "none")
    losses.sum().backward()
    assert_allclose(losses.numpy(), np.logaddexp(0, abs(z.numpy())), rtol=2e-5)
    assert_allclose(z.grad, np.where(t, -1, 1) * logistic(abs(z.numpy())), rtol=2e-5)


@pytest.mark.parametrize("z", [[[9.0, 0, 0]], [[1.0, 2], [0.5, -3]]])
def test_there_is_never_a_second_softmax_in_silence(z):
    labels = [0] * len(z)
    s, right = tg.softmax(leaf(z)), nn.cross_entropy(z, labels)
    assert nn.cross_entropy(s, labels).item() == pytest.approx(right)
    for target in labels, np.eye(s.shape[1])[labels]:
        for same in s[:], s.detach(), s.numpy(), s.numpy().tolist(), s.astype(np.float32):
            with pytest.raises(ValueError, match="from_logits="):
                nn.cross_entropy(same, target)
            loss = nn.cross_entropy(same, target, from_logits=False)
            assert loss.item() == pytest.approx(right, rel=1e-3)
    with pytest.raises(ValueError, match="from_logits="):
        tg.grad(lambda p: nn.cross_entropy(p, labels))(s.numpy())


def test_from_logits_settles_it():
    typed = [[0.7, 0.2, 0.1]]
    assert nn.cross_entropy(typed, [0], from_logits=False) == pytest.approx(-np.log(0.7))
    expected = np.log(np.exp(typed).sum()) - 0.7
    assert nn.cross_entropy(typed, [0], from_logits=True) == pytest.approx(expected)
    assert nn.cross_entropy([[1, 0]], [0]) == pytest.approx(np.log(1 + np.exp(-1)))
    with pytest.raises(ValueError, match="sum to 1"):
        nn.cross_entropy([[2, -1, 3]], [0], from_logits=False)
    with pytest.raises(ValueError, match="last axis"):
        nn.cross_entropy(tg.softmax(leaf(np.eye(2)), 0), [0, 1])
    with pytest.raises(ValueError, match="through a sigmoid"):
        bce_logits(tg.sigmoid(leaf([[1.0]]))[:, 0], [1])


def test_the_logits_go_when_the_probabilities_do():
    z = leaf([1.0])
    p, watched = tg.sigmoid(z), weakref.ref(z)
    gc.disable()
    del z, p
    gc.enable()
    assert watched() is None


@pytest.mark.parametrize("spread", [1, 500])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_the_quick_cross_entropy_equals_the_plain_one(spread, reduction):
    rng = np.random.default_rng(0)
    z, labels = rng.normal(size=(7, 9, 5)) * spread, rng.integers(5, size=(7, 9))
    op = classes._cross_entropy.op
    assert_allclose(op.quick(z, labels, reduction), op.forward(z, labels, reduction), atol=1e-12)


@pytest.mark.parametrize("p", [[0.2, 1e-30, 0.999], [0, 1, 0.5]])
def test_the_quick_log_loss_equals_the_plain_one(p):
    op, arguments = binary._log_loss.op, np.array([p, [1, 0.3, 0]])
    assert_allclose(op.quick(*arguments), op.forward(*arguments), rtol=0)


LABELS = np.array([2, 0, 1, 1])
ONE_HOT = np.eye(3)[LABELS]
LOSSES = [
    *((loss, ONE_HOT) for loss in (nn.mse_loss, nn.l1_loss, nn.huber_loss, nn.hinge_loss, bce)),
    (nn.hinge_loss, LABELS),
    (partial(bce, pos_weight=3), ONE_HOT),
    (bce_logits, ONE_HOT),
    (nn.cross_entropy, LABELS),
    (nn.cross_entropy, 0.7 * ONE_HOT + 0.1),
    (partial(nn.cross_entropy, weight=[1, 2, 3], label_smoothing=0.1, ignore_index=0), LABELS),
    (partial(nn.cross_entropy, from_logits=False), LABELS),
    (partial(nn.cross_entropy, from_logits=True), LABELS),
]
IN_THE_GRAPH = [lambda p: p, lambda p: p[:], lambda p: p.reshape(-1).reshape(4, 3), lambda p: p * 1]
CUT_OFF = [Tensor.detach, Tensor.numpy, lambda p: copy.deepcopy(p.detach())]


@pytest.mark.parametrize(("loss", "target"), LOSSES)
@pytest.mark.parametrize("ending", [lambda z: z, tg.sigmoid, tg.softmax, tg.log_softmax])
def test_a_loss_depends_only_on_the_values_of_its_arguments_or_raises(loss, target, ending):
    if loss is bce_logits and ending in (tg.sigmoid, tg.softmax):
        return  # it spares them a second sigmoid, and no value could tell them from logits
    for seed in range(3):
        start = np.random.default_rng(seed).normal(size=(4, 3)) * (1 + seed)
        values, gradients = [], []

        def attempt(prediction, z=None):
            try:
                result = loss(prediction, target)
            except ValueError:
                return
            values.append(result.item())  # noqa: B023
            if z is not None:
                result.backward()
                gradients.append([z.grad, prediction.grad])  # noqa: B023

        for change in IN_THE_GRAPH:
            z = leaf(start)
            attempt(change(ending(z)), z)
            attempt(change(ending(Tensor(start))))
            with tg.no_grad():
                attempt(change(ending(z)))
        for change in CUT_OFF:
            attempt(change(ending(leaf(start))))
        for results in values, gradients:
            for result in results[1:]:
                assert_allclose(result, results[0], rtol=1e-9, atol=1e-12)
        assert values or ending is not tg.softmax


@pytest.mark.parametrize("backend", ["numpy", pytest.param("native", marks=pytest.mark.slow)])
def test_a_compiled_step_finds_the_logits_too(backend):
    z, scores = leaf([[-1000.0], [0]]), leaf([[-1000.0, 0]])
    loss = lambda: bce(tg.sigmoid(z)[:, 0], [1, 1]) + nn.cross_entropy(tg.softmax(scores), [0])
    step = tg.compile(loss, tg.optim.SGD([z, scores], lr=0), backend)
    assert_allclose([step(), step()], 1500 + np.log(2) / 2)
    assert step.fallback is None
    wrong = lambda: bce_logits(tg.sigmoid(z)[:, 0], [1, 1])
    with pytest.raises(ValueError, match="through a sigmoid"):
        tg.compile(wrong, tg.optim.SGD([z]), backend)()
