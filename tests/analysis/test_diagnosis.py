import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import data, nn, optim

X, Y = data.moons(64, seed=0)


@pytest.fixture(autouse=True, params=range(3))
def _seeded_and_quiet(request):
    tg.manual_seed(request.param)
    with np.errstate(all="ignore"):
        yield


def found(kind, loss, model=None):
    findings = tg.diagnose(loss, model)
    matches = [finding for finding in findings if finding.kind == kind]
    assert len(matches) == 1, findings
    return matches[0]


def classified(kind, model, x=X, y=Y):
    return found(kind, nn.cross_entropy(model(x), y), model)


@pytest.mark.parametrize(
    "loss",
    [
        lambda p: ((p - Y) ** 2).mean(),
        lambda p: abs(Y - p).sum() / len(Y),
        lambda p: ((p - tg.Tensor(Y)) ** 2).sum(axis=1).mean(),
        lambda p: ((p[:, 0] - Y[:, None]) ** 2).mean(),
        lambda p: -(Y * tg.log(p) + (1 - Y) * tg.log(1 - p)).mean(),
        lambda p: tg.relu(1 - Y * p).mean() + (p * p).mean(),
        lambda p: ((p - Y) * (p - Y)).mean() ** 0.5,
    ],
)
def test_a_column_broadcast_against_a_row(loss):
    model = nn.MLP([2, 8, 1], output="sigmoid")
    finding = found("broadcast", loss(model(X)), model)
    assert "(64, 1) and (64,) were broadcast to (64, 64)" in finding.problem


def test_softmax_twice():
    model = nn.Sequential(nn.MLP([2, 8, 3], output="softmax"), nn.Softmax())
    assert classified("double_softmax", model).where == "softmax in layers.0.layers.1 (Layer)"
    found("double_softmax", -tg.log_softmax(model[0](X))[np.arange(64), Y].mean())


def test_a_softmax_written_by_hand_and_then_the_one_in_the_loss():
    powers = tg.exp(nn.Linear(2, 3)(X))
    found(
        "double_softmax",
        nn.cross_entropy(powers / powers.sum(1, keepdims=True), Y, from_logits=True),
    )


def test_sigmoid_twice():
    model = nn.MLP([2, 8, 1], output="sigmoid")
    found("double_sigmoid", nn.binary_cross_entropy(tg.sigmoid(model(X)), Y))


@pytest.mark.parametrize("function", [tg.softmax, tg.log_softmax])
def test_softmax_over_the_batch(function):
    model = nn.MLP([2, 8, 3])
    penalty = (model[0].weight ** 2).sum()
    loss = -function(model(X), axis=0)[np.arange(64), Y].mean() + 0.1 * penalty
    assert "axis=-1" in found("softmax_axis", loss, model).fix


def test_softmax_over_the_batch_in_a_layer_written_by_hand():
    w, b = leaf(np.ones((2, 3))), leaf(np.zeros(3))
    found("softmax_axis", ((tg.softmax(X @ w + b, axis=0) - np.eye(3)[Y]) ** 2).mean())


def test_softmax_of_a_single_output():
    model = nn.MLP([2, 8, 1], output="softmax")
    assert "sigmoid" in found("softmax_axis", nn.mse_loss(model(X), Y)).fix


def test_parameters_behind_a_detach():
    model = nn.Sequential(nn.Layer(2, 8), lambda h: h.detach(), nn.Linear(8, 2))
    assert classified("unreached", model).where == "layers.0.weight, layers.0.bias"


def test_a_loss_without_a_graph():
    with tg.no_grad():
        classified("unreached", nn.MLP([2, 8, 2]))


@pytest.mark.parametrize(
    ("function", "culprit", "word"),
    [
        (lambda x: tg.log(x - 1), "log", "NaN"),
        (lambda x: tg.log(x * 0), "log", "infinity"),
        (lambda x: 1 / x, "divide", "infinity"),
        (lambda x: tg.exp(1000 * x) / tg.exp(1000 * x).sum(), "exp", "infinity"),
        (lambda x: tg.softmax(x - np.array([np.inf, 0])) / x, "divide", "NaN"),
        (lambda x: tg.softmax(x - np.inf), "softmax", "NaN"),
        (lambda x: tg.where(x > 1, tg.log(x - 1), 1 / x), "divide", "infinity"),
    ],
)
def test_the_operation_that_made_the_first_nan_or_infinity(function, culprit, word):
    finding = found("non_finite", (function(leaf([0.0, 2.0])) * 2 + 1).sum())
    assert finding.where == culprit
    assert f"made the first {word}" in finding.problem


def test_a_finite_loss_with_an_infinite_gradient():
    x = leaf([0.0, 4.0], "x")
    finding = found("non_finite", (tg.sqrt(x[::-1] * 2).named("root") + x).sum())
    assert finding.where == "root (sqrt)"
    assert "gradient of x" in finding.problem


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_missing_values_in_the_data(bad):
    x = X.copy()
    x[3, 1] = bad
    finding = classified("non_finite", nn.MLP([2, 8, 2], "tanh"), x)
    assert finding.where == "linear in layers.0 (Layer)"
    assert "1 of 128 values" in finding.problem


def test_weights_that_have_already_diverged():
    model = nn.MLP([2, 8, 2])
    model[1].weight.data[0, 0] = np.nan
    assert classified("non_finite", model).where == "layers.1.weight"


@pytest.mark.parametrize("dead", [32, 20])
def test_dead_units(dead):
    model = nn.MLP([2, 32, 32, 2])
    model[1].bias.data[:dead] = -30
    assert classified("dead_units", model).where == "relu in layers.1 (Layer)"


def test_dead_channels():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2))
    model[0].bias.data = -10
    x = np.random.default_rng(0).random((64, 1, 5, 5))
    assert "4 of 4 units" in classified("dead_units", model, x).problem


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_saturated_units(activation):
    model = nn.MLP([2, 32, 2], activation)
    model[0].weight.data *= 100
    model[1].weight.data *= 0.2
    assert classified("saturated_units", model).where == f"{activation} in layers.0 (Layer)"


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("constant", [0, 0.5])
def test_identical_units(activation, constant):
    model = nn.MLP([2, 8, 8, 2], activation)
    for parameter in model.parameters():
        parameter.data = constant
    assert classified("identical_units", model).where.startswith("linear in layers.0 (Layer)")


def test_units_are_still_identical_after_training():
    model = nn.MLP([2, 8, 2], "tanh")
    for parameter in model.parameters():
        parameter.data = 0.3
    tg.fit(model, X, Y, loss=nn.cross_entropy, optimizer=optim.SGD(model.parameters(), lr=0.1))
    classified("identical_units", model)


def test_identical_scalar_neurons():
    hidden, out = [nn.Neuron(2, "tanh") for _ in range(3)], nn.Neuron(3, None)
    for neuron in [*hidden, out]:
        for parameter in neuron.parameters():
            parameter.data = 0.5
    loss = sum((out([neuron(x) for neuron in hidden]) - y) ** 2 for x, y in zip(*data.xor()))
    assert "all 3 units" in found("identical_units", loss).problem


def test_vanishing_gradients():
    finding = classified("vanishing_gradients", nn.MLP([2, *[16] * 10, 2], "sigmoid"))
    assert finding.where == "linear in layers.0 (Layer)"


@pytest.mark.parametrize(("gain", "kind"), [(0.05, "vanishing"), (8, "exploding")])
def test_weights_of_the_wrong_size(gain, kind):
    model = nn.MLP([2, *[32] * 6, 2])
    for layer in model:
        layer.weight.data *= gain
    classified(f"{kind}_gradients", model)


def test_gradients_that_explode_through_time():
    w = leaf(np.random.default_rng(0).normal(size=(8, 8)))
    h = np.ones((4, 8))
    for _ in range(20):
        h = h @ w
    found("exploding_gradients", h.mean())


@pytest.mark.parametrize("scale", [255, [1, 1000], 1e-5])
def test_unscaled_inputs(scale):
    finding = classified("unscaled_inputs", nn.MLP([2, 16, 2]), X * scale)
    assert finding.where == "linear in layers.0 (Layer)"


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_unscaled_sequences(kind):
    outputs, _ = kind(2, 4)(255 * X.reshape(16, 4, 2))
    found("unscaled_inputs", nn.cross_entropy(outputs[:, -1], Y[:16]))


def test_dead_units_after_normalisation_in_a_sequence_model():
    model = nn.Sequential(nn.Linear(2, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    model[1].bias.data = -9
    classified("dead_units", model, X.reshape(16, 4, 2), Y.reshape(16, 4))


def test_fit_says_where_a_run_diverged():
    model = nn.MLP([2, 8, 1])
    optimizer = optim.SGD(model.parameters(), lr=1000)
    with pytest.raises(FloatingPointError, match="made the first infinity"):
        tg.fit(model, X, Y, loss=nn.mse_loss, optimizer=optimizer)


def test_it_says_the_same_before_backward_after_it_and_after_a_step_and_changes_nothing():
    model = nn.MLP([2, 8, 1])
    loss = ((model(X * 255) - Y) ** 2).mean()
    before = tg.diagnose(loss, model)
    assert [finding.kind for finding in before] == ["broadcast", "unscaled_inputs"]
    assert all(each.grad is None for each in [loss, *model.parameters()])
    loss.backward()
    gradients = [each.grad.copy() for each in model.parameters()]
    assert tg.diagnose(loss, model) == before
    optim.SGD(model.parameters(), lr=0.1).step()
    with tg.no_grad():
        assert tg.diagnose(loss, model) == before
    assert all(map(np.array_equal, gradients, [each.grad for each in model.parameters()]))


def test_findings_print_as_a_report():
    assert str(tg.diagnose(leaf(2.0) ** 2)) == "No mistakes found."
    report = str(tg.diagnose(tg.log(leaf(-1.0, "w"))))
    assert report.startswith("[non_finite] log after w: it made the first NaN, from inputs of -1.")
    assert "\n  Fix: " in report


def test_what_is_not_a_loss_is_refused():
    with pytest.raises(TypeError, match=r"without \.item"):
        tg.diagnose(0.5)
    with pytest.raises(ValueError, match=r"shape \(2,\)"):
        tg.diagnose(leaf([1.0, 2.0]))


def test_a_released_graph_says_to_recompute():
    model = nn.Linear(2, 2)
    old = nn.cross_entropy(model(X), Y)
    old.backward()
    optim.SGD(model.parameters(), lr=0.1).step()
    nn.cross_entropy(model(X), Y).backward()
    with pytest.raises(RuntimeError, match="Recompute"):
        tg.diagnose(old)


@pytest.mark.parametrize(
    "loss", [nn.mse_loss, nn.l1_loss, nn.huber_loss, lambda p, t: ((t - p[:, 0]) ** 2).mean()]
)
def test_unscaled_targets(loss):
    model, prices = nn.MLP([2, 16, 1]), 3e5 + 1e5 * X[:, 0]
    found("unscaled_targets", loss(model(X), prices), model)
    assert tg.diagnose(loss(model(X), (prices - prices.mean()) / prices.std()), model) == []
    assert tg.diagnose(loss(model(X) * 1e5 + 3e5, prices), model) == []
    assert tg.diagnose(loss(nn.Linear(2, 1)(X), prices)) == []


def test_an_optimiser_that_holds_other_parameters():
    old, model = nn.MLP([2, 8, 2]), nn.MLP([2, 8, 2])
    optimizer = optim.SGD(old.parameters(), lr=0.1)
    for given in (model, None):
        [finding] = tg.diagnose(nn.cross_entropy(model(X), Y), given, optimizer)
        assert finding.kind == "foreign_optimizer"
    old.layers[1] = nn.Linear(8, 2)  # a new head, after the optimiser was made
    [finding] = tg.diagnose(nn.cross_entropy(old(X), Y), old, optimizer)
    assert finding.where == "layers.1.weight, layers.1.bias"


@pytest.mark.parametrize("between", [[], [nn.Dropout(0.2)], [nn.Flatten()]])
def test_linear_layers_with_no_activation(between):
    model = nn.Sequential(nn.Linear(2, 8), *between, nn.Linear(8, 2))
    assert classified("missing_activation", model).where == "linear in layers.0 (Linear)"


def test_matrices_with_no_activation():
    a, b = (leaf(np.random.default_rng(0).normal(size=shape)) for shape in [(2, 4), (4, 2)])
    found("missing_activation", nn.cross_entropy((X @ a + leaf(np.zeros(4))) @ b, Y))


@pytest.mark.parametrize("output", ["sigmoid", "relu", "tanh"])
def test_an_activation_in_front_of_cross_entropy(output):
    model = nn.MLP([2, 8, 3], output=output)
    assert output in classified("bounded_logits", model).fix
    found("bounded_logits", -tg.log_softmax(model(X))[np.arange(64), Y].mean())


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda z: tg.log_softmax(z)[np.arange(64), Y].mean(),
        lambda z: (np.eye(2)[Y] * tg.log(tg.softmax(z) + 1e-9)).sum(),
        lambda z: tg.log((z.exp() / z.exp().sum(1, keepdims=True))[np.arange(64), Y]).mean(),
        lambda z: (Y * z[:, 0].sigmoid().log() + (1 - Y) * (1 - z[:, 0].sigmoid()).log()).mean(),
        lambda z: (-0.5 * (z[:, 0] - Y) ** 2).sum(),
    ],
)
def test_a_log_likelihood_without_its_minus_sign(likelihood):
    model = nn.MLP([2, 8, 2])
    found("missing_minus", likelihood(model(X)), model)
    assert tg.diagnose(-likelihood(model(X)), model) == []


@pytest.mark.parametrize(
    "normalise",
    [
        lambda c, **keep: c / c.sum(1, **keep),
        lambda c, **keep: c.exp() / c.exp().sum(-1, **keep),
        lambda c, **keep: c - c.max(1, **keep),
        lambda c, **keep: c / tg.sqrt((c * c).mean(1, **keep) + 1e-5),
    ],
)
def test_a_total_that_lost_keepdims_on_a_square_array(normalise):
    counts = leaf(np.arange(1.0, 10).reshape(3, 3))
    assert "keepdims=True" in found("lost_keepdims", (normalise(counts) ** 3).sum()).fix
    assert tg.diagnose((normalise(counts, keepdims=True) ** 3).sum()) == []


@pytest.mark.parametrize("make", [optim.SGD, optim.Adam])
def test_gradients_that_were_never_zeroed(make):
    model = nn.MLP([2, 8, 2])
    optimizer = make(model.parameters(), lr=0.01)
    for step in range(4):
        loss = nn.cross_entropy(model(X), Y)
        loss.backward()
        kinds = [finding.kind for finding in tg.diagnose(loss, model, optimizer)]
        optimizer.step()
        kinds += [finding.kind for finding in tg.diagnose(loss, model, optimizer)]
        assert kinds == ["never_zeroed"] * 2 * (step > 0)
