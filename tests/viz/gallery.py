"""The figures that courses use. Each function returns the arguments of `viz.graph`."""

import numpy as np

import tinygrad_ann as tg
from support import leaf
from tinygrad_ann import Tensor, nn

GALLERY = {}


def figure(build):
    def seeded():
        tg.manual_seed(0)
        return build(np.random.default_rng(0))

    GALLERY[build.__name__] = seeded
    return build


def tenths(rng, name, *shape):
    return leaf(rng.integers(-9, 10, shape) / 10, name)


@figure
def sum_times(_):
    x, y, z = leaf(-2.0, "x"), leaf(5.0, "y"), leaf(-4.0, "z")
    return {"tensor": ((x + y).named("q") * z).named("f")}


@figure
def sigmoid_gate_by_gate(_):
    w0, x0, w1, x1, w2 = map(leaf, [2.0, -1, -3, -2, -3], ["w₀", "x₀", "w₁", "x₁", "w₂"])
    return {"tensor": (1 / (tg.exp(-(w0 * x0 + w1 * x1 + w2)) + 1)).named("f"), "fold": False}


@figure
def shared_input(_):
    a, b = leaf(2.0, "a"), leaf(1.0, "b")
    return {"tensor": ((a + b).named("c") * (b + 1).named("d")).named("e"), "wrt": b}


@figure
def shared_input_forward(rng):
    return shared_input(rng) | {"mode": "forward"}


@figure
def evaluation_trace(_):
    x1, x2 = leaf(2.0, "x₁"), leaf(5.0, "x₂")
    return {"tensor": (tg.log(x1) + x1 * x2 - tg.sin(x2)).named("y"), "wrt": x1, "fold": False}


@figure
def evaluation_trace_forward(rng):
    return evaluation_trace(rng) | {"mode": "forward"}


@figure
def two_two_two_from_scalars(_):
    w = [leaf(x, f"w{i}") for x, i in zip([0.15, 0.2, 0.25, 0.3, 0.4, 0.45, 0.5, 0.55], "₁₂₃₄₅₆₇₈")]
    b1, b2 = leaf(0.35, "b₁"), leaf(0.6, "b₂")
    i1, i2 = Tensor(0.05, name="i₁"), Tensor(0.1, name="i₂")
    h1 = tg.sigmoid(w[0] * i1 + w[1] * i2 + b1).named("h₁")
    h2 = tg.sigmoid(w[2] * i1 + w[3] * i2 + b1).named("h₂")
    o1 = tg.sigmoid(w[4] * h1 + w[5] * h2 + b2).named("o₁")
    o2 = tg.sigmoid(w[6] * h1 + w[7] * h2 + b2).named("o₂")
    return {"tensor": ((0.01 - o1) ** 2 / 2 + (0.99 - o2) ** 2 / 2).named("E")}


@figure
def two_two_two_from_matrices(_):
    w1, w2 = leaf([[0.15, 0.2], [0.25, 0.3]], "W₁"), leaf([[0.4, 0.45], [0.5, 0.55]], "W₂")
    h = tg.sigmoid(w1 @ Tensor([0.05, 0.1], name="x") + leaf([0.35, 0.35], "b₁")).named("h")
    o = tg.sigmoid(w2 @ h + leaf([0.6, 0.6], "b₂")).named("o")
    return {"tensor": (((o - Tensor([0.01, 0.99], name="t")) ** 2).sum() / 2).named("E")}


@figure
def matrices_forward(rng):
    w = tenths(rng, "W", 2, 3)
    p = tg.softmax(tg.tanh(w @ tenths(rng, "x", 3)).named("h")).named("p")
    return {"tensor": (-tg.log(p[0])).named("L"), "wrt": w, "mode": "forward", "theme": "dark"}


@figure
def softmax_with_cross_entropy(_):
    e = tg.exp(leaf([[2.0, 1.0, 0.1], [0.5, 2.5, 0.3]], "z")).named("e")
    p = (e / e.sum(1, keepdims=True)).named("p")
    return {"tensor": (-tg.log(p[[0, 1], [0, 1]]).mean()).named("L")}


@figure
def batch_norm(rng):
    x = tenths(rng, "x", 3, 2)
    centred = (x - x.mean(0).named("μ")).named("c")
    normal = (centred / tg.sqrt((centred**2).mean(0).named("σ²") + 1e-5)).named("x̂")
    y = (leaf([1.0, 2.0], "γ") * normal + leaf([0.0, 0.5], "β")).named("y")
    return {"tensor": (y**3).sum().named("L"), "digits": 3}


@figure
def recurrent(rng):
    w, u, h = tenths(rng, "W", 2, 2), tenths(rng, "U", 2, 2), Tensor([0.1, 0.2], name="h₀")
    for t in "₁₂₃":
        h = tg.tanh(w @ h + u @ Tensor(rng.integers(3, size=2) * 1.0, name=f"x{t}")).named(f"h{t}")
    return {"tensor": h.sum().named("L")}


class Residual(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return tg.relu(x + self.second(tg.relu(self.first(x))))


MODELS = []  # a picture names the parts of a model only while that lives


@figure
def residual_block(rng):
    MODELS.append(nn.Sequential(nn.Linear(5, 8), Residual()))
    return {"tensor": MODELS[-1](rng.normal(size=(16, 5))).mean()}


@figure
def attention(rng):
    x = tenths(rng, "X", 3, 2)
    q, k, v = ((x @ tenths(rng, f"W_{name}", 2, 2)).named(name) for name in "QKV")
    return {"tensor": (tg.softmax(q @ k.T / 2).named("A") @ v).named("O").sum(), "digits": 2}


@figure
def convolution_by_hand(rng):
    x, k = tenths(rng, "X", 3, 3), tenths(rng, "K", 2, 2)
    outputs = [
        (x[i : i + 2, j : j + 2] * k).sum().named(f"y{i}{j}") for i in (0, 1) for j in (0, 1)
    ]
    return {"tensor": sum(y**2 for y in outputs).named("L")}


@figure
def convolution_from_scalars(rng):
    x, k = rng.integers(1, 5, (3, 3)), tenths(rng, "k", 2, 2)
    window = lambda i, j: sum(k[a, b] * float(x[i + a, j + b]) for a in (0, 1) for b in (0, 1))
    return {"tensor": sum(window(i, j).named(f"y{i}{j}") ** 2 for i in (0, 1) for j in (0, 1))}


@figure
def convolutional_network(rng):
    block = lambda *channels: (nn.Conv2d(*channels, 5), nn.ReLU(), nn.MaxPool2d(2))
    MODELS.append(nn.Sequential(*block(1, 6), *block(6, 16), nn.Flatten(), nn.Linear(256, 10)))
    return {"tensor": nn.cross_entropy(MODELS[-1](rng.normal(size=(8, 1, 28, 28))), np.arange(8))}


@figure
def perceptron(rng):
    MODELS.append(nn.MLP([784, 128, 64, 10]))
    return {"tensor": nn.cross_entropy(MODELS[-1](rng.normal(size=(32, 784))), np.arange(32) % 10)}


@figure
def one_neuron_of_a_layer(_):
    MODELS.append(nn.Layer(2, 4, "tanh"))
    return {"tensor": MODELS[-1].neuron(1)([0.5, -1.0])}


@figure
def forty_steps(_):
    w, h = leaf(0.8, "w"), leaf(1.0, "h₀")
    for _ in range(40):
        h = tg.tanh(w * h + 0.5)
    return {"tensor": h}


@figure
def every_operator(_):
    a, b = leaf(-3.0, "a"), leaf(2.0, "b")
    c, d = a + b, a * b + b**3
    c = c + (c + 1)
    c = c + (1 + c + (-a))
    d = d + (d * 2 + (b + a).relu())
    d = d + (3 * d + (b - a).relu())
    f = (c - d) ** 2
    return {"tensor": f / 2.0 + 10.0 / f}
