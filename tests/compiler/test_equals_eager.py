"""Random models, optimisers and shapes train as they do eagerly."""

import numpy as np
import pytest

import tinygrad_ann as tg
from support import assert_compiled_equals_eager, leaf
from tinygrad_ann import Tensor, nn, optim
from tinygrad_ann.compiler.native import script

ACTIVATIONS = [tg.relu, tg.tanh, tg.sigmoid, tg.softplus, tg.gelu, tg.silu, tg.elu, tg.rbf, tg.sin]
OPTIMISERS = [
    lambda p, **o: optim.SGD(p, 0.02, **o),
    lambda p, **o: optim.SGD(p, 0.02, momentum=0.9, nesterov=True, weight_decay=0.01, **o),
    lambda p, **o: optim.Adam(p, 0.01, eps=1e-3, weight_decay=0.01, **o),
    lambda p, **o: optim.AdamW(p, 0.01, eps=1e-3, **o),
    lambda p, **o: optim.RMSprop(p, 0.002, eps=1e-3, momentum=0.5, **o),
]


class Function(nn.Module):
    def __init__(self, f, *parts):
        self.f, self.parts = f, parts

    def forward(self, x):
        return self.f(x, *self.parts)


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_front(rng, batch, width):
    """Layers that make `width` features, and a function that draws their input."""
    n, length = int(rng.integers(1, 9)), int(rng.integers(2, 6))
    normal = lambda *shape: lambda: rng.normal(size=(batch, *shape))
    kind = rng.integers(6)
    if kind == 0:
        conv = nn.Conv2d(2, n, 3, stride=int(rng.integers(1, 3)), padding=1)
        pool = pick(rng, [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.MaxPool2d(3, 2, 1)])
        average = Function(lambda x: x.mean((2, 3)))
        return [conv, nn.BatchNorm2d(n), pool, average, nn.Linear(n, width)], normal(2, 7, 8)
    if kind == 1:
        recurrent = pick(rng, [nn.RNN, nn.LSTM, nn.GRU])(n, width)
        return [Function(lambda x, rnn: rnn(x)[0][:, -1], recurrent)], normal(length, n)
    if kind == 2:
        attend = lambda x, attention: (x + attention(x, x, x, is_causal=True)[0]).max(1)
        layers = [nn.Embedding(11, 2 * n), Function(attend, nn.MultiheadAttention(2 * n, 2))]
        return [*layers, nn.Linear(2 * n, width)], lambda: rng.integers(11, size=(batch, length))
    sparse = lambda: normal(40 * n)() * (rng.random((batch, 40 * n)) < 0.2)
    return [nn.Linear(40 * n, width)], pick(rng, [sparse, normal(40 * n)])


def random_program(seed, dtype):
    def program(compile):
        rng = np.random.default_rng(seed)
        batch, width, outputs = (int(rng.integers(3, top)) for top in (70, 140, 12))
        layers, draw_x = random_front(rng, batch, width)
        for _ in range(rng.integers(3)):
            layers.append(Function(pick(rng, ACTIVATIONS)))
            residual = Function(lambda x, inner: x + inner(x), nn.Linear(width, width))
            extras = [nn.Dropout(0.3), nn.LayerNorm(width), nn.BatchNorm1d(width), residual]
            layers.append(pick(rng, extras))
        model = nn.Sequential(*layers, nn.Linear(width, outputs)).astype(dtype)
        labels = lambda: rng.integers(outputs, size=batch)
        fractions = lambda: rng.random((batch, outputs))
        smoothed = lambda z, y: nn.cross_entropy(z, y, label_smoothing=0.1)
        loss, draw_y = pick(
            rng,
            [
                *((f, labels) for f in (nn.cross_entropy, smoothed, nn.hinge_loss)),
                *((f, fractions) for f in (nn.mse_loss, nn.huber_loss, nn.l1_loss)),
                (lambda z, y: nn.binary_cross_entropy(z.sigmoid(), y), fractions),
            ],
        )
        optimizer = pick(rng, OPTIMISERS)(model.parameters(), max_grad_norm=pick(rng, [None, 0.5]))
        wrap = pick(rng, [np.asarray, Tensor])
        step = compile(lambda x, y: loss(model(x), y), optimizer)
        losses = [step(wrap(draw_x()), wrap(draw_y())) for _ in range(4)]
        assert all(p.dtype == dtype for p in model.parameters())
        return losses, *model.state_dict().values()

    return program


def seeds(quick, total):
    return [pytest.param(i, marks=[pytest.mark.slow] * (i >= quick)) for i in range(total)]


def check(seed, backend):
    dtype, tolerance = (np.float32, 3e-4) if seed % 2 else (np.float64, 1e-9)
    step = assert_compiled_equals_eager(random_program(seed, dtype), backend, tolerance)
    assert (step.fallback, step.program.backend, step.left_to_numpy) == (None, backend, {})


@pytest.mark.parametrize("seed", seeds(40, 100))
def test_random_models_with_numpy(seed):
    check(seed, "numpy")


@pytest.mark.parametrize("seed", seeds(2, 24))
def test_random_models_in_machine_code(seed, target):
    check(seed, "native")


def test_a_network_of_scalar_neurons(backend):
    def program(compile):
        first, second = nn.Neuron(2, "tanh"), nn.Neuron(1, None)
        parameters = first.parameters() + second.parameters()
        step = compile(lambda x: (second([first(x)]) - 1) ** 2, optim.Adam(parameters))
        return [step([0.5, i / 3]) for i in range(4)], [p.data for p in parameters]

    assert assert_compiled_equals_eager(program, backend).fallback is None


def test_operations_that_are_left_to_numpy(backend):
    def program(compile):
        a = leaf(np.eye(3) * 2 + np.arange(9).reshape(3, 3) / 20)
        loss = lambda b: (
            tg.sort(tg.solve(a, b)).cumsum().sum() + tg.einsum("ij,ji", a, tg.arcsinh(a))
        )
        step = compile(loss, optim.Adam([a]))
        return [step(np.arange(3.0) + i) for i in range(4)], a.data

    step = assert_compiled_equals_eager(program, backend)
    assert step.fallback is None
    if backend == "native":
        assert {"solve", "sort", "cumsum"} <= set(step.left_to_numpy)
        assert not {"einsum", "arcsinh"} & set(step.left_to_numpy)
        assert "np.solve" in step.left_to_numpy["solve"]


@pytest.mark.parametrize("error", [TypeError, ValueError, AttributeError, IndexError])
def test_a_bug_in_lowering_raises(error, monkeypatch):
    def broken(*_):
        raise error("a bug")

    monkeypatch.setattr(script.Script, "reduce", broken)
    w = leaf(np.ones((11, 13)))
    with pytest.raises(error, match="a bug"):
        tg.compile(lambda: w.max(0).sum(), optim.SGD([w]), "native")()


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_long_sequence_shared_between_cores(kind, target):
    def program(compile):
        layer = kind(5, 40, bidirectional=kind is nn.RNN).astype(float)
        x = np.random.default_rng(0).normal(size=(37, 9, 5))
        step = compile(lambda x: layer(x)[0].square().mean(), optim.SGD(layer.parameters(), 0.5))
        return [step(x) for _ in range(3)], *layer.state_dict().values()

    assert assert_compiled_equals_eager(program, "native").fallback is None
