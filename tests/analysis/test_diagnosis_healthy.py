"""A false alarm is a bug: each program here is sound, and must draw no finding."""

from functools import cache

import numpy as np
import pytest

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import data, nn, optim

PROGRAMS = {}


def program(build):
    """`build(rng)` returns a model, and a function that computes a fresh loss."""
    PROGRAMS[build.__name__] = build
    return build


class Parts(nn.Module):
    def __init__(self, **parts):
        vars(self).update(parts)


@cache
def digits():
    return data.mnist()[1]


def on_digits(model, rng, size, shape=(784,)):
    x, y = digits()

    def loss():
        rows = rng.integers(len(x), size=size)
        return nn.cross_entropy(model(x[rows].reshape(size, *shape)), y[rows])

    return model, loss


def on_moons(model, rng, size=64):
    x, y = data.moons(200, seed=int(rng.integers(1000)))

    def loss():
        rows = rng.integers(len(x), size=size)
        return nn.cross_entropy(model(x[rows]), y[rows])

    return model, loss


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


@program
def mnist_mlp(rng):
    return on_digits(nn.MLP([784, 64, 32, 10]), rng, 64)


@program
def mnist_one_sample(rng):
    return on_digits(nn.MLP([784, 32, 16, 10]), rng, 1)


@program
def mnist_tanh_with_softmax_output(rng):
    return on_digits(nn.MLP([784, 32, 10], "tanh", output="softmax"), rng, 32)


@program
def mnist_sigmoid_small_batch(rng):
    return on_digits(nn.MLP([784, 30, 30, 10], "sigmoid"), rng, 4)


@program
def mnist_convolutions(rng):
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 10), nn.LogSoftmax()),
    )
    return on_digits(model, rng, 32, (1, 28, 28))


@program
def narrow_net_on_two_samples(rng):
    return on_moons(nn.MLP([2, 4, 4, 2]), rng, 2)


@program
def deep_relu_net(rng):
    return on_moons(nn.MLP([2, *[32] * 12, 2]), rng)


@program
def five_linear_layers(rng):
    hidden = [part for _ in range(3) for part in (nn.Linear(32, 32), nn.ReLU())]
    return on_moons(nn.Sequential(nn.Linear(2, 32), nn.ReLU(), *hidden, nn.Linear(32, 2)), rng)


@program
def batch_norm_and_dropout(rng):
    block = lambda n: (nn.Linear(n, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Dropout(0.2))
    return on_moons(nn.Sequential(*block(2), *block(24), *block(24), nn.Linear(24, 2)), rng)


class Residual(nn.Module):
    def __init__(self, width, gain):
        self.inner = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )
        for parameter in self.inner[-1].parameters():
            parameter.data *= gain

    def forward(self, x):
        return x + self.inner(x)


@program
def deep_residual_net(rng):
    blocks = (Residual(16, 1) for _ in range(20))
    return on_moons(nn.Sequential(nn.Linear(2, 16), *blocks, nn.Linear(16, 2)), rng)


@program
def residual_branches_and_head_that_start_at_zero(rng):
    model = nn.Sequential(nn.Linear(2, 16), Residual(16, 0), Residual(16, 1e-6), nn.Linear(16, 2))
    model[-1].weight.data = 0
    return on_moons(model, rng)


@program
def frozen_first_layer(rng):
    model = nn.MLP([2, 16, 16, 2])
    for parameter in model[0].parameters():
        parameter.requires_grad = False
    return on_moons(model, rng)


@program
def logistic_regression_from_zero(rng):
    x, y = data.moons(50, seed=0)
    model = nn.Layer(2, 1, "sigmoid")
    model.weight.data = 0
    return model, lambda: nn.binary_cross_entropy(model(x), y)


@program
def softmax_regression_from_zero(rng):
    model = nn.Layer(784, 10, None)
    model.weight.data = 0
    return on_digits(model, rng, 2)


@program
def xor_to_convergence(rng):
    x, y = data.xor()
    model = nn.MLP([2, 4, 1], "tanh", output="sigmoid")
    return model, lambda: nn.binary_cross_entropy(model(x), y)


@program
def scalar_neurons(rng):
    model = Parts(hidden=[nn.Neuron(2, "tanh") for _ in range(3)], out=nn.Neuron(3, None))
    run = lambda x: model.out([neuron(x) for neuron in model.hidden])
    return model, lambda: sum((run(x) - y) ** 2 for x, y in zip(*data.xor()))


@program
def regression_by_hand_on_large_targets(rng):
    x = floats(rng, 40, 1)
    model = nn.MLP([1, 16, 1], "tanh")
    return model, lambda: ((model(x) - 500 * np.sin(x)) ** 2).mean()


@program
def hinge_loss_by_hand(rng):
    x = floats(rng, 40, 3)
    y = np.sign(x[:, 0])
    model = nn.Linear(3, 1)
    return model, lambda: tg.relu(1 - y * model(x + 3 * y[:, None])[:, 0]).mean()


@program
def samples_in_columns(rng):
    x, y = floats(rng, 4, 30), np.eye(3)[rng.integers(3, size=30)].T
    model = Parts(a=leaf(floats(rng, 8, 4) / 2), b=leaf(floats(rng, 3, 8) / 3))
    return model, lambda: -(y * tg.log(tg.softmax(model.b @ tg.tanh(model.a @ x), 0))).mean()


@program
def pairwise_distances(rng):
    x, model = floats(rng, 12, 5), nn.Linear(5, 2)
    wanted = ((x[:, None] - x) ** 2).sum(-1)

    def loss():
        z = model(x)
        squares = (z * z).sum(1)
        return ((squares[:, None] + squares - 2 * z @ z.T - wanted) ** 2).mean()

    return model, loss


@program
def distances_to_fixed_points(rng):
    x, fixed, model = floats(rng, 12, 5), floats(rng, 12, 2), nn.Linear(5, 2)

    def loss():
        z = model(x)
        return ((z * z).sum(1, keepdims=True) + (fixed**2).sum(1) - 2 * z @ fixed.T).mean()

    return model, loss


@program
def pairwise_ranking(rng):
    x, model = floats(rng, 10, 3), nn.Linear(3, 1)
    return model, lambda: tg.softplus(model(x) - model(-x).reshape(-1)).mean()


@program
def outer_products(rng):
    model = Parts(u=leaf(floats(rng, 6)), v=leaf(floats(rng, 6)))
    table, fixed = floats(rng, 6, 6), floats(rng, 6)
    fitted = lambda: ((model.u[:, None] * model.v - table) ** 2).mean()
    return model, fitted if rng.integers(2) else lambda: (
        (tg.tanh(model.u + model.v)[:, None] * fixed) ** 2
    ).sum()


@program
def mixture_density(rng):
    x, model = floats(rng, 5, 1), Parts(means=leaf(floats(rng, 5)))
    return model, lambda: -tg.logsumexp(-((x - 2 * model.means) ** 2), axis=1).mean()


@program
def attention_by_hand_with_infinite_mask(rng):
    x, y = floats(rng, 8, 8), rng.integers(3, size=8)
    model = Parts(**{name: nn.Linear(8, 8) for name in "qkv"}, head=nn.Linear(8, 3))
    mask = np.triu(np.full((8, 8), -np.inf, np.float32), 1)

    def loss():
        weights = tg.softmax(model.q(x) @ model.k(x).T / 8**0.5 + mask)
        return nn.cross_entropy(model.head(weights @ model.v(x)), y)

    return model, loss


@program
def attention_pooling_over_axis_zero(rng):
    x, model = floats(rng, 9, 4), Parts(score=nn.Linear(4, 4), value=nn.Linear(4, 4))
    return model, lambda: ((tg.softmax(model.score(x), 0) * model.value(x)).sum(0) ** 2).sum()


@program
def contrastive_loss_both_ways(rng):
    a, b = floats(rng, 8, 5), floats(rng, 8, 5)
    model = Parts(left=nn.Linear(5, 4), right=nn.Linear(5, 4))

    def loss():
        scores = model.left(a) @ model.right(b).T
        return -((tg.log_softmax(scores, 0) + tg.log_softmax(scores, 1)) * np.eye(8)).mean()

    return model, loss


@program
def transformer_with_small_weights(rng):
    tokens = rng.integers(200, size=(4, 7))
    model = Parts(
        embed=nn.Embedding(200, 16),
        blocks=[(nn.MultiheadAttention(16, 2), Residual(16, 1)) for _ in range(3)],
        head=nn.Linear(16, 200),
    )
    for weight in (each for each in model.parameters() if each.ndim == 2):
        weight.data = 0.02 * floats(rng, *weight.shape)

    def loss():
        h = model.embed(tokens[:, :-1])
        for attend, block in model.blocks:
            h = block(h + attend(h, h, h, is_causal=True)[0])
        return nn.cross_entropy(model.head(h), tokens[:, 1:])

    return model, loss


@program
def embeddings_of_large_integers(rng):
    tokens, y = rng.integers(1000, size=(32, 3)), rng.integers(5, size=32)
    model = nn.Sequential(nn.Embedding(1000, 6), nn.Flatten(), nn.MLP([18, 24, 5], "tanh"))
    return model, lambda: nn.cross_entropy(model(tokens), y)


def recurrent(kind, rng):
    x = floats(rng, 8, 25, 3)
    model = Parts(cell=kind(3, 8, num_layers=2), head=nn.Linear(8, 1))
    return model, lambda: nn.mse_loss(model.head(model.cell(x)[0][:, -1]), x[:, -2, 0])


@program
def lstm(rng):
    return recurrent(nn.LSTM, rng)


@program
def gru(rng):
    return recurrent(nn.GRU, rng)


@program
def plain_rnn(rng):
    return recurrent(nn.RNN, rng)


@program
def autoencoder_with_sigmoid_pixels(rng):
    x, model = digits()[0][:32], nn.MLP([784, 16, 784], output="sigmoid")
    return model, lambda: nn.mse_loss(model(x), x)


@program
def differential_equation(rng):
    model = nn.MLP([1, 12, 12, 12, 1], "tanh")

    def loss():
        t = leaf(np.linspace(0, 2, 16, dtype=np.float32)[:, None])
        u = model(t)
        return ((tg.gradients(u, t) + u) ** 2).mean() + ((u[0] - 1) ** 2).sum()

    return model, loss


@program
def linear_bottleneck(rng):
    x, model = floats(rng, 40, 8), nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 8))
    return model, lambda: nn.mse_loss(model(x), x)


@program
def projection_in_front_of_a_recurrence(rng):
    x, model = floats(rng, 32, 4, 2), Parts(wide=nn.Linear(2, 8), cell=nn.RNN(8, 8))
    return model, lambda: nn.mse_loss(model.cell(model.wide(x))[0][:, -1, :2], x[:, 0])


@program
def policy_gradient_with_an_entropy_bonus(rng):
    x, model = floats(rng, 32, 3), nn.MLP([3, 8, 4])
    actions, rewards = rng.integers(4, size=32), -rng.uniform(1, 2, 32)

    def loss():
        log_p = tg.log_softmax(model(x))
        entropy = -(tg.exp(log_p) * log_p).sum(1).mean()
        return -(rewards * log_p[np.arange(32), actions]).mean() - 0.1 * entropy

    return model, loss


@program
def minimax_generator(rng):
    x, model, critic = floats(rng, 32, 3), nn.MLP([3, 8, 2]), floats(rng, 2)
    return model, lambda: tg.log(1 - tg.sigmoid(-((model(x) - critic) ** 2).sum(1))).mean()


@program
def square_arrays_normalised_on_purpose(rng):
    model = Parts(scores=leaf(floats(rng, 4, 4)))

    def loss():
        a = tg.exp(model.scores)
        degree = tg.sqrt(a.sum(1))
        tables = a / a.sum(0), a / a.sum(1, keepdims=True), a / degree / degree[:, None]
        return sum((table**2).mean() for table in tables)

    return model, loss


def train_and_diagnose(name, seed, steps):
    tg.manual_seed(seed)
    model, compute = PROGRAMS[name](np.random.default_rng(seed))
    is_small = sum(each.size for each in model.parameters()) < 100
    optimizer = optim.Adam(model.parameters(), lr=0.1 if is_small else 0.005)
    for step in range(steps + 1):
        loss = compute()
        if step < 3 or step % (steps // 4) == 0:
            assert tg.diagnose(loss, model, optimizer) == [], f"seed {seed}, step {step}"
        optimizer.zero_grad()
        loss.backward()
        if step < 3:
            assert tg.diagnose(loss, model, optimizer) == [], f"seed {seed}, step {step}"
        optimizer.step()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_healthy_program_draws_no_finding(name):
    train_and_diagnose(name, seed=0, steps=20)


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_nor_does_it_from_other_starts_or_after_long_training(name):
    for seed in range(1, 11):
        train_and_diagnose(name, seed, steps=200 if seed < 3 else 4)


def test_accumulating_batches_clipping_and_training_a_part_are_left_alone():
    tg.manual_seed(0)
    (x, y), model, other = data.moons(64, seed=0), nn.MLP([2, 8, 2]), nn.Linear(2, 2)
    for parameters in (model[1].parameters(), [*other.parameters(), *model.parameters()]):
        optimizer = optim.SGD(parameters, lr=0.1, max_grad_norm=0.01)
        for _ in range(3):
            model.zero_grad()
            for rows in np.split(np.arange(64), 2):
                loss = nn.cross_entropy(model(x[rows]), y[rows])
                loss.backward()
                assert tg.diagnose(loss, model, optimizer) == []
            optimizer.step()
            assert tg.diagnose(loss, model, optimizer) == []


def test_a_network_of_steep_units_that_works_is_not_called_saturated():
    x, y = data.xor()
    model = nn.MLP([2, 2, 1], "tanh")
    model[0].weight.data, model[0].bias.data = [[20, 20], [20, 20]], [-10, -30]
    model[1].weight.data, model[1].bias.data = [[0.5], [-0.5]], 0
    assert tg.diagnose(nn.mse_loss(model(x), y), model) == []


def test_a_fitted_regression_on_large_inputs_is_left_alone():
    x = np.random.default_rng(0).uniform(50, 250, (40, 2))
    w = leaf([3.0, -1.0])
    assert tg.diagnose(((x @ w - x @ [3.01, -1]) ** 2).mean()) == []


def test_a_layer_is_seen_to_be_useful_through_a_fused_lstm():
    tg.manual_seed(0)
    x = floats(np.random.default_rng(0), 16, 3, 2)
    model = Parts(steep=nn.Layer(2, 8, "tanh"), cell=nn.LSTM(8, 4))
    model.steep.weight.data *= 100
    output = model.cell(model.steep(x))[0]
    assert tg.diagnose(nn.mse_loss(output, output.numpy() + 0.01), model) == []


def test_nan_on_a_branch_not_taken_is_harmless():
    x = leaf([-1.0, 0.0, 9.0])
    with np.errstate(invalid="ignore"):
        loss = tg.where(x > 0, tg.sqrt(x), 0).sum()
    assert tg.diagnose(loss) == []
