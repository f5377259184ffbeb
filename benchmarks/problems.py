"""The data and the models that every contender shares."""

import warnings
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import formulas
from benchmarks.spec import Trial
from tinygrad_ann import data

Split = tuple[NDArray[Any], NDArray[Any]]
VOCABULARY = 1000


@cache
def dataset(name: str) -> tuple[Split, Split]:
    """A training and a test set."""
    if name == "mnist":
        return data.mnist()
    if name == "moons":
        return data.moons(2048, seed=0), data.moons(2048, seed=1)
    if name == "dense":
        (x, y), (x_test, y_test) = dataset("mnist")
        mean, scale = x.mean(), x.std()
        return ((x - mean) / scale, y), ((x_test - mean) / scale, y_test)
    if name == "images":
        return tuple((x.reshape(-1, 1, 28, 28), y) for x, y in dataset("mnist"))

    # Ten classes that any of the models can tell apart within a few hundred steps.
    random = np.random.default_rng(0)
    y = random.integers(0, 10, 4200)
    if name == "sequences":
        signal = random.normal(size=(10, 1, 32))[y]
        x = (signal + random.normal(size=(len(y), 28, 32))).astype(np.float32)
    else:
        length = {"sentences": 32, "fields": 8}[name]
        x = random.choice(range(0, VOCABULARY, 50), (len(y), length)) + y[:, None]
    return (x[:3200], y[:3200]), (x[3200:], y[3200:])


def training_data(name: str, rows: int | None) -> tuple[Split, Split]:
    (x, y), test = dataset(name)
    return (x[:rows], y[:rows]), test


def steps_timed(rows: int, batch_size: int, epochs: int, per_step: bool) -> int:
    return epochs * -(-rows // batch_size) if per_step else epochs


def accuracy(logits: NDArray[Any], y: NDArray[Any]) -> float:
    predicted = logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(axis=1)
    return float(np.mean(predicted == y))


def train_to_97(trial: Trial) -> dict[str, Any]:
    """Train an epoch at a time, testing after each."""
    for epoch in range(1, 21):
        trial.run()
        if (reached := trial.check()) >= 0.97:
            return {"check": reached, "epochs": epoch}
    raise RuntimeError(f"only {reached:.2%} after 20 epochs")


def dense_weights(sizes: list[int], seed: int = 0) -> list[Split]:
    """He-initialised (weight, bias) pairs, so that no peer needs more epochs for a poor start."""
    random = np.random.default_rng(seed)
    return [
        (random.normal(0, (2 / n_in) ** 0.5, (n_in, n_out)).astype("f4"), np.zeros(n_out, "f4"))
        for n_in, n_out in pairwise(sizes)
    ]


def operands(family: str, shape: list[int]) -> Split:
    x, constant = np.random.default_rng(0).normal(size=(2, *shape))
    if family == "linalg":
        x += len(x) * np.eye(len(x))  # well conditioned
    return x, constant


def derivative_trial(xp: Any, library: Any, kind: str) -> Trial:
    """A 100 × 100 Hessian or Jacobian, by `library`'s function of that name."""
    random = np.random.default_rng(0)
    x, weight = random.normal(size=100), random.normal(0, 0.1, (100, 100))
    if kind == "hessian":
        derivative = library.hessian(lambda x: formulas.rosenbrock(xp, x))
    else:
        derivative = library.jacobian(lambda x: formulas.two_layers(xp, x, weight))
    return Trial(lambda: derivative(x), lambda: np.abs(derivative(x)).sum())


def regression() -> tuple[list[NDArray[Any]], list[Split]]:
    """Starting weights and 500 batches for `formulas.robust_loss`."""
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.3, shape).astype("f4") for shape in [(8, 16), (16,), (16,)]]
    x = random.normal(size=(500, 16, 8)).astype("f4")
    return weights, list(zip(x, np.sin(x[..., 0]) + x[..., 1]))


def scalar_trial(make_neuron: Callable[[list[float], bool], Any], cleared: float | None) -> Trial:
    """A 2-16-16-1 network on 20 points; `make_neuron` returns a neuron and its parameters."""
    x, y = data.moons(20, seed=0)
    points, targets = x.tolist(), y.astype(float).tolist()
    layers, parameters = [], []
    for weight, _ in dense_weights([2, 16, 16, 1]):
        hidden = weight.shape[1] > 1
        built = [make_neuron([*column, 0.1], hidden) for column in weight.T.tolist()]
        layers.append([neuron for neuron, _ in built])
        parameters += [parameter for _, own in built for parameter in own]

    def run() -> None:
        for parameter in parameters:
            parameter.grad = cleared
        formulas.scalar_loss(layers, points, targets).backward()

    return Trial(run, lambda: sum(abs(float(parameter.grad)) for parameter in parameters))


def estimator_trial(classifier: Any, **options: Any) -> Trial:
    """Fit a new scikit-learn style classifier for two epochs of MNIST."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.simplefilter("ignore", ConvergenceWarning)
    (x, y), test = dataset("mnist")
    model = classifier(max_iter=2, random_state=0, **options)
    return Trial(lambda: model.fit(x, y), lambda: model.score(*test))


def network(name: str, nn: Any, **sequence_options: Any) -> Any:
    """Build a model from `nn`, which is PyTorch's or ours: the two share their names."""

    class Recurrent(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(32, 64, **sequence_options)
            self.head = nn.Linear(64, 10)

        def forward(self, x: Any) -> Any:
            return self.head(self.lstm(x)[0][:, -1])

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = nn.Embedding(VOCABULARY, 64)
            self.attention = nn.MultiheadAttention(64, 4, **sequence_options)
            self.feed_forward = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64))
            self.norm1, self.norm2 = nn.LayerNorm(64), nn.LayerNorm(64)
            self.head = nn.Linear(64, 10)

        def forward(self, tokens: Any) -> Any:
            x = self.embedding(tokens)
            x = self.norm1(x + self.attention(x, x, x, need_weights=False)[0])
            x = self.norm2(x + self.feed_forward(x))
            return self.head(x.mean(axis=1))

    def lenet() -> Any:
        return nn.Sequential(
            *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
        )

    def embedding() -> Any:
        return nn.Sequential(
            *(nn.Embedding(VOCABULARY, 16), nn.Flatten()),
            *(nn.Linear(8 * 16, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10)),
        )

    builders = {
        "lenet": lenet,
        "lstm": Recurrent,
        "transformer": Transformer,
        "embedding": embedding,
    }
    return builders[name]()
