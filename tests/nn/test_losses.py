import math
from functools import partial

import numpy as np
import pytest

import tinygrad_ann as tg
from support import finite_differences, gradients_of, leaf
from tinygrad_ann import Tensor, nn

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(5, 3)) * 2
NUMBERS = RNG.normal(size=(5, 3))
LABELS = np.array([2, 0, 1, 1, 2])
FRACTIONS = RNG.uniform(0.05, 0.95, (5, 3))
SHARES = FRACTIONS / FRACTIONS.sum(1, keepdims=True)
SIGNS = np.sign(NUMBERS)
WEIGHT = np.array([0.5, 2.0, 1.5])
PROBABILITIES = 1 / (1 + np.exp(-Z))


def huber(p, t, delta):
    return (p - t) ** 2 / 2 if abs(p - t) < delta else delta * (abs(p - t) - delta / 2)


def log_loss(p, t, pos_weight=1.0):
    return -pos_weight * t * math.log(p) - (1 - t) * math.log(1 - p)


def logistic_loss(z, t, pos_weight=1.0):
    return log_loss(1 / (1 + math.exp(-z)), t, pos_weight)


def entropy(row, shares):
    total = sum(map(math.exp, row))
    return -sum(share * math.log(math.exp(z) / total) for z, share in zip(row, shares))


def margins(row, label):
    return sum(max(0, 1 + z - row[label]) for j, z in enumerate(row) if j != label) / len(row)


def by_element(formula, *arrays):
    return lambda p: np.vectorize(formula, otypes=[float])(p, *arrays)


def by_row(formula, targets):
    return lambda p: np.array([formula(row, target) for row, target in zip(p, targets)])


ONE_HOT = np.eye(3)[LABELS]
bce, bce_logits = nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits
# The loss, a prediction, a target, and each sample's loss by a plain loop.
CASES = {
    "mse": (nn.mse_loss, Z, NUMBERS, by_element(lambda p, t: (p - t) ** 2, NUMBERS)),
    "l1": (nn.l1_loss, Z, NUMBERS, by_element(lambda p, t: abs(p - t), NUMBERS)),
    "huber": (partial(nn.huber_loss, delta=1.5), Z, NUMBERS, by_element(huber, NUMBERS, 1.5)),
    "hinge": (nn.hinge_loss, Z, SIGNS, by_element(lambda p, t: max(0, 1 - p * t), SIGNS)),
    "hinge 0/1": (nn.hinge_loss, Z, SIGNS > 0, by_element(lambda p, t: max(0, 1 - p * t), SIGNS)),
    "hinge classes": (nn.hinge_loss, Z, LABELS, by_row(margins, LABELS)),
    "labels": (nn.cross_entropy, Z, LABELS, by_row(entropy, ONE_HOT)),
    "shares": (nn.cross_entropy, Z, SHARES, by_row(entropy, SHARES)),
    "smoothed": (
        partial(nn.cross_entropy, label_smoothing=0.3),
        Z,
        LABELS,
        by_row(entropy, 0.7 * ONE_HOT + 0.1),
    ),
    "weighted shares": (
        partial(nn.cross_entropy, weight=WEIGHT),
        Z,
        SHARES,
        by_row(entropy, SHARES * WEIGHT),
    ),
    "binary": (bce, PROBABILITIES, FRACTIONS, by_element(log_loss, FRACTIONS)),
    "logits": (bce_logits, Z, FRACTIONS, by_element(logistic_loss, FRACTIONS)),
    "pos_weight": (
        partial(bce_logits, pos_weight=WEIGHT),
        Z,
        FRACTIONS,
        by_element(logistic_loss, FRACTIONS, WEIGHT),
    ),
    "binary weight": (
        partial(bce, weight=SHARES, pos_weight=3),
        PROBABILITIES,
        FRACTIONS,
        by_element(lambda p, t, w: w * log_loss(p, t, 3), FRACTIONS, SHARES),
    ),
}
each_loss = pytest.mark.parametrize(("loss", "p", "t", "plain"), CASES.values(), ids=CASES)
REDUCE = {"mean": np.mean, "sum": np.sum, "none": np.asarray}


@each_loss
@pytest.mark.parametrize("reduction", REDUCE)
def test_value_and_gradient_match_a_plain_loop(loss, p, t, plain, reduction):
    expected = REDUCE[reduction](plain(p))
    upstream = np.random.default_rng(1).normal(size=expected.shape)
    x = leaf(p)
    result = loss(x, t, reduction)
    result.backward(upstream)
    assert result.shape == expected.shape
    np.testing.assert_allclose(result.numpy(), expected)
    slope = finite_differences(lambda p: (REDUCE[reduction](plain(p)) * upstream).sum(), p)
    np.testing.assert_allclose(x.grad, slope, rtol=1e-5, atol=1e-7)


@each_loss
def test_second_derivatives(loss, p, t, plain):
    assert tg.gradcheck(lambda p: loss(p, t), p, order=2)


@each_loss
def test_plain_arrays_and_lists_give_a_plain_number(loss, p, t, plain):
    for result in loss(p, t), loss(p.tolist(), t.tolist()):
        assert isinstance(result, np.float64)
        assert result == pytest.approx(plain(p).mean())


@each_loss
@pytest.mark.parametrize("wrap", [np.asarray, Tensor])
def test_float32_stays_float32(loss, p, t, plain, wrap):
    x = leaf(p.astype(np.float32))
    result = loss(x, wrap(t))
    result.backward()
    assert result.dtype == x.grad.dtype == loss(x.numpy(), t).dtype == np.float32
    assert result.item() == pytest.approx(plain(p).mean(), rel=1e-4)


@each_loss
def test_nan_in_a_prediction_propagates(loss, p, t, plain):
    p = p.copy()
    p[1, 1] = np.nan
    assert np.isnan(loss(leaf(p), t).item())


@each_loss
def test_bad_reduction_and_empty_batch_are_refused(loss, p, t, plain):
    with pytest.raises(ValueError, match="'mean', 'sum' or 'none', not 'average'"):
        loss(p, t, "average")
    with pytest.raises(ValueError, match="empty"):
        loss(p[:0], t[:0])


@pytest.mark.parametrize("name", ["mse", "l1", "huber", "shares", "binary", "logits", "pos_weight"])
def test_a_target_can_be_learned_too(name):
    loss, p, t, _ = CASES[name]
    assert tg.gradcheck(loss, p, t, order=2)


ELEMENTWISE = [nn.mse_loss, nn.l1_loss, nn.huber_loss, nn.hinge_loss, bce, bce_logits]


@pytest.mark.parametrize("loss", ELEMENTWISE)
def test_a_column_is_aligned_with_a_vector_and_nothing_broadcasts(loss):
    p, t = np.array([0.2, 0.9, 0.4]), np.array([0, 1, 1])
    expected = loss(p, t)
    assert loss(leaf(p[:, None]), t).item() == pytest.approx(expected)
    assert loss(leaf(p), t[:, None]).item() == pytest.approx(expected)
    for one, target in (0.9, 1), ([0.9], 1), (0.9, [1]), (0.9, np.float32(1)), (0.9, Tensor(1)):
        assert loss(leaf(one), target).item() == pytest.approx(loss(p, t, "none")[1])
    with pytest.raises(ValueError, match=r"\(3, 1\).*\(1, 3\)"):
        loss(leaf(p[:, None]), t[None])


def test_squared_error_does_not_broadcast():
    assert nn.mse_loss(leaf([[1], [2], [3]]), [1, 2, 3]).item() == 0
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(3,\)"):
        nn.mse_loss(leaf(np.ones((3, 2))), [1, 2, 3])
    with pytest.raises(ValueError, match=r"\(3,\).*\(\)"):
        nn.mse_loss(leaf([1, 2, 3]), 0)


def test_unsigned_integers_do_not_wrap_round():
    assert nn.l1_loss(np.uint8([1]), np.uint8([3])) == 2


def test_a_list_of_scalar_tensors_keeps_its_graph():
    a, b = leaf(1.0), leaf(5.0)
    nn.mse_loss([[a], [b]], [0, 2]).backward()
    assert (a.grad, b.grad) == (1, 3)


def test_missing_targets_can_be_masked_out():
    target = np.array([1.0, np.nan])
    masked = lambda p: tg.where(~np.isnan(target), nn.mse_loss(p, target, "none"), 0)
    assert gradients_of(masked, [3.0, 3.0])[0].tolist() == [4, 0]


# Cross-entropy


def test_cross_entropy_is_one_node_over_logits_and_labels():
    z = leaf(Z)
    loss = nn.cross_entropy(z, Tensor(LABELS, name="y"))
    assert loss.op.name == "cross_entropy"
    assert loss.inputs[0] is z
    assert (loss.inputs[1].name, loss.inputs[1].op) == ("y", None)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.tolist(),
        tuple(LABELS),
        LABELS.astype(np.uint8),
        LABELS.astype(np.uint64),
        LABELS.astype(">i4"),
        LABELS.astype(np.float32),
        LABELS[:, None],
        np.repeat(LABELS, 2)[::2],
        np.broadcast_to(LABELS, (2, 5))[0],
        Tensor(LABELS),
        Tensor(LABELS[:, None].astype(float)),
        ONE_HOT.astype(bool),
    ],
)
def test_labels_as_users_have_them(labels):
    (gradient,) = gradients_of(lambda z: nn.cross_entropy(z, labels), Z)
    np.testing.assert_allclose(gradient, (np.exp(Z) / np.exp(Z).sum(1)[:, None] - ONE_HOT) / 5)


def test_labels_from_pandas_and_boolean_labels():
    import pandas as pd

    expected = nn.cross_entropy(Z, LABELS)
    for labels in pd.Series(LABELS), pd.DataFrame(LABELS), pd.get_dummies(LABELS):
        assert nn.cross_entropy(Z, labels) == pytest.approx(expected)
    assert nn.cross_entropy(Z[:2, :2], [True, False]) == nn.cross_entropy(Z[:2, :2], [1, 0])


def test_named_classes_get_a_recipe():
    with pytest.raises(TypeError, match=r"np\.unique"):
        nn.cross_entropy(Z, list("abcab"))


def test_changing_the_labels_after_the_forward_pass_changes_nothing():
    z, labels = leaf(Z), LABELS.copy()
    loss = nn.cross_entropy(z, labels)
    labels[:] = 0
    loss.backward()
    assert (z.grad.argmin(1) == LABELS).all()


def test_sequences_have_a_label_at_each_position():
    z, labels = np.stack([Z, -Z]), np.stack([LABELS, LABELS[::-1]])
    expected = by_row(entropy, np.eye(3)[labels.ravel()])(z.reshape(10, 3))
    np.testing.assert_allclose(nn.cross_entropy(z, labels, "none"), expected.reshape(2, 5))
    assert tg.gradcheck(lambda z: nn.cross_entropy(z, labels), z)


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.hinge_loss])
@pytest.mark.parametrize("label", [3, -1, -100, 0.5, math.nan, math.inf, 2**40])
def test_a_label_out_of_range_is_named(loss, label):
    with pytest.raises(ValueError, match=f"label {label} .* 3 classes"):
        loss(leaf(np.zeros((2, 3))), [0, label])
    with pytest.raises(ValueError, match=f"label {label} .* 3 classes"):
        loss(leaf(np.zeros(3)), label)


@pytest.mark.parametrize("target", [1, [0, 1]])
def test_cross_entropy_of_huge_logits(target):
    z = leaf([1000, -1000])
    loss = nn.cross_entropy(z, target)
    loss.backward()
    assert (loss.item(), z.grad.tolist()) == (2000, [1, -1])


@pytest.mark.parametrize("target", [0, [1, 0, 0]])
def test_a_class_masked_with_minus_infinity(target):
    z = leaf([0, -np.inf, 0])
    loss = nn.cross_entropy(z, target)
    loss.backward()
    assert (loss.item(), z.grad.tolist()) == (math.log(2), [-0.5, 0, 0.5])


def test_hessian_of_cross_entropy():
    hessian = tg.hessian(lambda z: nn.cross_entropy(z, 0))(np.zeros(2))
    np.testing.assert_allclose(hessian, [[0.25, -0.25], [-0.25, 0.25]])


@pytest.mark.parametrize("axis", [-1, 1, (1,)])
def test_cross_entropy_of_a_softmax_is_that_of_its_logits(axis):
    z = Z * 500
    through_softmax = lambda z: nn.cross_entropy(tg.softmax(z, axis), LABELS)
    direct = lambda z: nn.cross_entropy(z, LABELS)
    assert through_softmax(leaf(z)).item() == direct(z)
    np.testing.assert_array_equal(gradients_of(through_softmax, z), gradients_of(direct, z))
    with tg.no_grad():
        assert through_softmax(leaf(z)).item() == direct(z)


def test_class_weights_give_a_weighted_mean():
    each = by_row(entropy, ONE_HOT)(Z)
    weighted = partial(nn.cross_entropy, target=LABELS, weight=WEIGHT.tolist())
    assert weighted(Z) == pytest.approx(np.average(each, weights=WEIGHT[LABELS]))
    np.testing.assert_allclose(weighted(Z, reduction="none"), each * WEIGHT[LABELS])
    assert tg.gradcheck(weighted, Z, order=2)


@pytest.mark.parametrize("ignored", [-100, 0])
def test_ignored_rows_do_not_count(ignored):
    loss = partial(nn.cross_entropy, ignore_index=ignored, label_smoothing=0.1)
    labels, kept = np.array([2, ignored, 1, ignored, 2]), [0, 2, 4]
    assert loss(Z, labels) == pytest.approx(
        nn.cross_entropy(Z[kept], labels[kept], label_smoothing=0.1)
    )
    assert not gradients_of(lambda z: loss(z, labels), Z)[0][[1, 3]].any()
    assert loss(Z, [ignored] * 5) == 0


@pytest.mark.parametrize("wrap", [int, np.uint8, Tensor])
def test_every_option_works_on_a_single_row(wrap):
    loss = partial(nn.cross_entropy, weight=WEIGHT, label_smoothing=0.3, ignore_index=0)
    for z in Z[0], leaf(Z[0]):
        expected = entropy(Z[0], WEIGHT * [0.1, 0.8, 0.1]) / WEIGHT[1]
        assert loss(z, wrap(1)).item() == pytest.approx(expected)
        assert loss(z, wrap(0)).item() == 0


@pytest.mark.parametrize("reduction", REDUCE)
def test_many_classes_and_narrow_labels(reduction):
    z, labels = np.random.default_rng(4).normal(size=(3, 300)), np.uint8([255, 0, 43])
    expected = by_row(entropy, np.eye(300)[labels])(z)
    np.testing.assert_allclose(nn.cross_entropy(z, labels, reduction), REDUCE[reduction](expected))
    assert (gradients_of(lambda z: nn.cross_entropy(z, labels), z)[0].argmin(1) == labels).all()


# Binary cross-entropy


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "loss",
    [
        bce_logits,
        lambda z, t: bce(tg.sigmoid(z), t),
        lambda z, t: bce_logits(tg.sigmoid(z), t),
        lambda z, t: bce(tg.softmax(tg.stack([z, 0 * z])), [t, 1 - t]),
    ],
)
@pytest.mark.parametrize(
    ("logit", "target", "value", "slope"),
    [(0, 1, math.log(2), -0.5), (-200, 1, 200, -1), (200, 0, 200, 1), (1000, 1, 0, 0)],
)
def test_binary_cross_entropy_is_exact_at_zero_and_far_out(
    loss, dtype, logit, target, value, slope
):
    z = leaf(dtype(logit))
    result = loss(z, target)
    result.backward()
    assert (result.item(), z.grad) == pytest.approx((value, slope))


@pytest.mark.parametrize("axis", [0, 1, None])
def test_binary_cross_entropy_of_a_softmax(axis):
    loss = lambda z: bce(tg.softmax(z, axis), ONE_HOT)
    assert loss(leaf(Z)).item() == pytest.approx(
        by_element(log_loss, ONE_HOT)(tg.softmax(Z, axis)).mean()
    )
    assert tg.gradcheck(loss, Z, order=2)


def test_probabilities_of_exactly_zero_and_one_stay_finite():
    p = leaf(np.float32([0, 1, 0, 1]))
    losses = bce(p, [0, 1, 1, 0], "none")
    losses.sum().backward()
    assert losses.numpy().tolist() == [0, 0, 100, 100]
    np.testing.assert_allclose(p.grad, [0, 0, -1e12, 1e12], rtol=1e-6)


def test_a_weight_for_each_sample_lines_up_with_a_column():
    z, t, weight = Z[:, :1], LABELS == 1, FRACTIONS[:, 0]
    assert bce_logits(z, t, weight=weight) == pytest.approx(
        (by_element(logistic_loss, t * 1.0)(z[:, 0]) * weight).mean()
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.cross_entropy(Z, LABELS[:4]), r"\(5, 3\).*\(4,\)"),
        (lambda: nn.cross_entropy(Z[:, :1], LABELS), "binary_cross_entropy_with_logits"),
        (lambda: nn.cross_entropy(Z[:, 0], LABELS), "sum to 1"),
        (lambda: nn.cross_entropy(Z, FRACTIONS), "sum to 1"),
        (lambda: nn.cross_entropy(Z, SHARES, ignore_index=0), "needs labels"),
        (lambda: nn.cross_entropy(Z, LABELS, weight=[1, 2]), r"\(3,\), not \(2,\)"),
        (lambda: nn.cross_entropy(Z, LABELS, weight=[1, -2, 1]), "one is -2"),
        (lambda: nn.cross_entropy(Z, LABELS, label_smoothing=1.5), "label_smoothing"),
        (lambda: nn.cross_entropy(Z, LABELS, ignore_index=2**40), "ignore_index"),
        (lambda: nn.huber_loss(Z, Z, delta=0), "delta"),
        (lambda: nn.hinge_loss(Z[:, 0], LABELS), "one is 2"),
        (lambda: nn.hinge_loss(0.5, 2), "one is 2"),
        (lambda: bce(Z, FRACTIONS), "binary_cross_entropy_with_logits"),
        (lambda: bce(leaf(0.5), 2), "one is 2"),
        (lambda: bce(tg.softmax(leaf(Z[:, :1])), LABELS == 1), "use sigmoid"),
        (lambda: bce_logits(Z, SIGNS), "one is -1"),
        (lambda: bce_logits(Z, FRACTIONS, weight=np.ones(5)), r"\(5,\).*\(5, 3\)"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


# Penalties


@pytest.mark.parametrize(
    ("penalty", "value", "slope"), [(nn.l1_penalty, 7, [-1, 0, 1]), (nn.l2_penalty, 25, [-6, 0, 8])]
)
def test_penalties_charge_a_model_for_its_weights_but_not_its_biases(penalty, value, slope):
    model = nn.Linear(1, 3)
    model.weight.data, model.bias.data = [[-3, 0, 4]], 1
    charge = penalty(model)
    charge.backward()
    assert (charge.item(), charge.dtype) == (value, np.float32)
    assert (model.weight.grad.tolist(), model.bias.grad) == ([slope], None)
    assert penalty(model.parameters()).item() == value + 3
    assert penalty([model.weight, model.weight]).item() == penalty(model.weight).item() == value
    assert tg.gradcheck(lambda a, b: penalty([a, b]), Z, 0.7, order=2)
    with pytest.raises(TypeError, match=r"without \.data"):
        penalty([model.weight.data])
    with pytest.raises(ValueError, match="no weights"):
        penalty([])


def test_a_refused_value_is_explained_without_internal_names():
    for p in Tensor([1.5]), Tensor([1.5], requires_grad=True):
        with pytest.raises(ValueError, match=r"^binary_cross_entropy needs predicted"):
            nn.binary_cross_entropy(p, [1.0])
