"""What `fit` and `accuracy` report is the figure of the whole set, however it was batched."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import tinygrad_ann as tg
from tinygrad_ann import data, nn, optim

bce, bce_logits = nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits


def still(model, x, y, loss, **options):
    """One epoch that moves no weight, validated on the training set."""
    sgd = optim.SGD([*model.parameters()], lr=0)
    options = {"epochs": 1, "validation": (x, y), "compile": False} | options
    return tg.fit(model, x, y, loss=loss, optimizer=sgd, **options)


def ending_in(function):
    line = nn.Linear(1, 1, dtype=float)
    line.weight.data, line.bias.data = 1, 0
    return nn.Sequential(line, function)


Z = np.array([[-3.0], [-0.2], [0.1], [0.4], [2], [-1]])
YES = (Z[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("function", "loss"),
    [
        (lambda z: 1 / (1 + np.exp(-z)), bce),
        (lambda z: tg.sigmoid(z).squeeze(-1), bce),
        (lambda z: (tg.tanh(z) + 1) / 2, lambda p, t: bce(p, t)),
        (tg.sigmoid, bce_logits),
        (lambda z: z, bce_logits),
        (lambda z: z / 10, nn.hinge_loss),
        (lambda z: z, lambda z, t: bce(tg.sigmoid(z), t)),
    ],
)
def test_a_perfect_classifier_is_reported_as_perfect(function, loss):
    model = ending_in(function)
    assert still(model, Z, YES, loss, batch_size=1).val_accuracy == [1]
    for p in model.parameters():
        p.requires_grad = False
    assert tg.accuracy(model, Z, YES, batch_size=2) == 1


def test_in_fit_the_loss_says_what_the_output_means():
    model = ending_in(lambda z: tg.sigmoid(z) * 1)  # as logits, these all say yes
    assert still(model, Z, YES, bce_logits).val_accuracy == [0.5]


@pytest.mark.parametrize("labels", [lambda y: y, lambda y: 2 * y - 1])
def test_xor_fitted_by_squared_error(labels):
    tg.manual_seed(0)
    x, y = data.xor()
    model = nn.MLP([2, 8, 1], "tanh")
    tg.fit(model, x, labels(y), loss=nn.mse_loss, optimizer=optim.LBFGS(model.parameters()))
    assert tg.accuracy(model, x, labels(y)) == 1


def test_outputs_that_overshoot_0_and_1_are_cut_at_a_half():
    outputs = [[-0.3], [0.3], [0.45], [0.6], [1.4]]
    assert tg.accuracy(lambda x: x, outputs, [0, 0, 0, 1, 1]) == 1


@pytest.mark.parametrize(("function", "cut"), [(lambda z: z + 9, 9), (lambda z: z * 5 - 40, -40)])
def test_outputs_that_fit_neither_cut_need_a_threshold(function, cut):
    with pytest.raises(ValueError, match="threshold="):
        tg.accuracy(function, Z, YES)
    assert tg.accuracy(function, Z, YES, threshold=cut) == 1


RNG = np.random.default_rng(0)
X = RNG.normal(size=(26, 4, 3))
CLASSES = np.sort(RNG.integers(3, size=(26, 4)), 0)
PADDED = np.where(np.arange(4) * 6 < np.arange(26)[:, None] - 4, CLASSES, -100)
FLAGS = (RNG.random((26, 4, 3)) < 0.3).astype(float)
ce = nn.cross_entropy
CASES = [
    *((loss, FLAGS) for loss in (nn.mse_loss, nn.l1_loss, partial(nn.huber_loss, delta=0.3))),
    (nn.hinge_loss, FLAGS),
    (nn.hinge_loss, CLASSES),
    (partial(bce_logits, pos_weight=[1, 2, 5], weight=[3, 1, 1]), FLAGS),
    (lambda z, t, **more: bce(tg.sigmoid(z), t, pos_weight=2, **more), FLAGS),
    (ce, CLASSES),
    (partial(ce, weight=[1, 9, 3]), CLASSES),
    (partial(ce, weight=[1, 9, 3]), np.eye(3)[CLASSES]),
    (partial(ce, ignore_index=-100), PADDED),
    (partial(ce, ignore_index=-100, weight=tg.Tensor([0, 9, 3]), label_smoothing=0.2), PADDED),
    (lambda z, t, **more: ce(z.reshape(-1, 3), t.reshape(-1), ignore_index=-100, **more), PADDED),
]


@pytest.mark.parametrize(("loss", "y"), CASES)
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_each_figure_is_that_of_the_whole_set(loss, y, reduction):
    tg.manual_seed(0)
    model, loss = nn.Linear(3, 3, dtype=float), partial(loss, reduction=reduction)
    z = X @ model.weight.numpy() + model.bias.numpy()
    if y is FLAGS:
        right = (z > 0) == y
    else:
        labels = y.argmax(-1) if y.ndim == 3 else y
        right = (z.argmax(-1) == labels)[labels != -100]
    for size, shuffle in (1, False), (3, False), (5, True), (26, True):
        history = still(model, X, y, loss, batch_size=size, shuffle=shuffle)
        assert history.loss + history.val_loss == pytest.approx([loss(z, y).item()] * 2)
        regression = any(loss.func is each for each, _ in CASES[:2]) or "delta" in loss.keywords
        assert history.val_accuracy == ([] if regression else [right.mean()])


@pytest.mark.parametrize("compile", ["numpy", "native"])
@pytest.mark.parametrize("loss", [each for each, _ in CASES[-2:]])
def test_compiled_figures_are_those_of_the_whole_set_too(loss, compile):
    model = nn.Linear(3, 3, dtype=float)
    history = still(model, X, PADDED, loss, batch_size=13, compile=compile, epochs=2)
    assert history.loss == pytest.approx([loss(model(X), PADDED).item()] * 2)


def test_labels_that_a_transform_hides_do_not_count():
    def hide(x, y, rng):
        return x, np.where(x[..., 0] > 0, y, -100)

    model, loss = nn.Linear(3, 3, dtype=float), partial(ce, ignore_index=-100)
    history = still(model, X, CLASSES, loss, batch_size=2, transform=hide)
    assert history.loss[0] == pytest.approx(loss(model(X), hide(X, CLASSES, None)[1]).item())


def test_accuracy_leaves_out_padding_when_told():
    expected = (X.argmax(-1) == PADDED)[PADDED != -100].mean()
    assert tg.accuracy(lambda x: x, X, PADDED, 3, ignore_index=-100) == expected


TABLE = pd.DataFrame(X[:, 0], columns=list("abc"))


@pytest.mark.parametrize("table", [TABLE, pd.DataFrame(X[:, 0])])
def test_columns_in_another_order_are_refused(table, tmp_path):
    model, loaded, y = nn.Linear(3, 3), nn.Linear(3, 3), CLASSES[:, 0]
    tg.fit(model, table, y, loss=ce, epochs=1)
    tg.save(tmp_path / "model", model)
    tg.load(tmp_path / "model", loaded)
    for each in model, loaded:
        uses = [each, partial(tg.predict, each), partial(tg.accuracy, each, y=y)]
        for use in [*uses, partial(tg.fit, each, y=y, loss=ce)]:
            with pytest.raises(ValueError, match="has the column .* fitted on"):
                use(table[table.columns[::-1]])
        assert (tg.predict(each, table) == tg.predict(model, table.to_numpy())).all()


def test_other_columns_are_refused_until_the_model_is_fitted_on_them():
    model, y = nn.Linear(3, 3), pd.get_dummies(CLASSES[:, 0])
    renamed = TABLE.rename(columns={"c": "d"})
    tg.fit(model, TABLE, y, loss=ce, epochs=1)
    with pytest.raises(ValueError, match="column 'd'"):
        tg.predict(model, renamed)
    with pytest.raises(ValueError, match="y has the column '2'"):
        tg.accuracy(model, TABLE, y[[2, 1, 0]])
    tg.fit(model, renamed, y, loss=ce, epochs=1)
    assert tg.predict(model, renamed).shape == (26, 3)
