"""tinygrad_ann's networks, through its public names. Release 0.1.0 runs the eager ones too."""

import tracemalloc
import warnings
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

import tinygrad_ann as tg
from benchmarks import datasets, formulas, models, problems
from benchmarks.datasets import Model
from benchmarks.spec import Trial
from tinygrad_ann import Tensor, nn, optim


class Attention(nn.Module):
    def __init__(self) -> None:
        self.heads = nn.MultiheadAttention(models.WIDTH, models.HEADS)

    def forward(self, x: Tensor) -> Tensor:
        return self.heads(x, x, x, need_weights=False, is_causal=True)[0]


def initialised(network: nn.Module, draw: models.Draw) -> nn.Module:
    tables = {id(m.weight) for _, m in network.named_modules() if isinstance(m, nn.Embedding)}
    for name, parameter in network.named_parameters():
        if "bias" in name:
            parameter.data = 0
        elif parameter.ndim == 2 and id(parameter) not in tables:  # stored as (inputs, outputs)
            parameter.data = draw(*parameter.shape[::-1]).T.copy()
        elif parameter.ndim > 1:
            parameter.data = draw(*parameter.shape)
    return network


def build(model: Model, seed: int = 0) -> nn.Module:
    tg.manual_seed(seed)
    named = isinstance(model, str)
    network = models.named_network(model, nn, Attention, np.arange) if named else nn.MLP(model)
    return initialised(network, models.starting_weights(model, seed))


def train(
    model: Model, rows: int | str, seed: int = 0, exact: bool = False, **options: Any
) -> Trial:
    """`fit`, given `options`. With `exact`, the result is the weights and not the accuracy."""
    x, y = datasets.samples(model, rows)
    network = build(model, seed)
    optimizer = optim.Adam(network.parameters())
    options = {"loss": nn.cross_entropy, "epochs": 1, "progress": False} | options

    def check() -> float:
        if exact:
            return problems.magnitude(network.state_dict())
        x_test, y_test = datasets.held_out(model, rows)
        return problems.accuracy(tg.predict(network, x_test), y_test)

    return Trial(lambda: tg.fit(network, x, y, optimizer=optimizer, **options), check)


def to_97(**case: Any) -> Trial:
    return problems.to_97(train(**case))


def stepping(
    loss: Callable[..., Tensor],
    network: nn.Module,
    batches: list[Any],
    compile: bool = True,
    **options: Any,
) -> Trial:
    optimizer = optim.Adam(network.parameters())

    def eager_step(*batch: Any) -> Tensor:
        optimizer.zero_grad()
        value = loss(*batch)
        value.backward()
        optimizer.step()
        return value

    if not compile:
        return problems.step_by_step(eager_step, batches)

    @cache  # so that `tg.compile`, and whatever it imports, is part of the first run
    def compiled() -> tuple[Any, Trial]:
        step = tg.compile(loss, optimizer, **options)
        return step, problems.step_by_step(step, batches)

    def run() -> None:
        step, trial = compiled()
        trial.run()
        require_compiled(step)

    return Trial(run, lambda: compiled()[1].check(), len(batches))


def require_compiled(function: Any) -> None:
    if function.fallback is not None:
        raise RuntimeError(f"not compiled: {function.fallback}")


def steps(model: Model, batch_size: int, count: int, **options: Any) -> Trial:
    network, batches = build(model), datasets.batches(model, batch_size, count)
    return stepping(lambda x, y: nn.cross_entropy(network(x), y), network, batches, **options)


def equation(count: int, **options: Any) -> Trial:
    network = nn.MLP(problems.EQUATION_NETWORK, "tanh")
    network.load_state_dict(problems.dense_weights(problems.EQUATION_NETWORK))

    def loss() -> Tensor:
        x = Tensor(problems.EQUATION_POINTS, requires_grad=True)
        u = network(x)
        curvature = tg.gradients(tg.gradients(u, x), x)
        return formulas.equation_loss(tg, u, curvature, problems.EQUATION_POINTS)

    return stepping(loss, network, [()] * count, **options)


def transformed(kind: str, compile: bool = True, **options: Any) -> Trial:
    def network(sizes: list[int]) -> Callable[..., Tensor]:
        model = nn.MLP(sizes, "tanh")
        return lambda weights, x: nn.functional_call(model, weights, x)

    xp = SimpleNamespace(**vars(tg) | {"place": np.asarray, "network": network})
    function, arguments = problems.transformed(kind, xp)
    if compile:
        function = tg.compile(function, **options)

    def check() -> float:
        if compile:
            require_compiled(function)
        return problems.magnitude(function(*arguments))

    return Trial(lambda: function(*arguments), check)


def predict(model: Model, rows: int, warm_up: bool = True) -> Trial:
    """`predict` compiles once it has been used enough, which `warm_up` sees to."""
    network, (x, _) = build(model), datasets.samples(model, rows)
    for _ in range(max(1500 // rows, 5) if warm_up else 0):
        tg.predict(network, x)

    def run() -> Any:  # a slice is a new model, with the same layers
        return tg.predict(network if warm_up else network[:], x)

    return Trial(run, lambda: problems.magnitude(run()))


def predict_memory(rows: int) -> Trial:
    """The most memory that `predict` holds at once, apart from its result."""
    network, x = build([784, 128, 64, 10]), np.ones((rows, 784), np.float32)

    def figures() -> dict[str, float]:
        tracemalloc.start()
        result = tg.predict(network, x)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return {"memory": peak - result.nbytes}

    return Trial(lambda: tg.predict(network, x), lambda: None, figures=figures)


def layer(**case: Any) -> Trial:
    leaf = partial(Tensor, requires_grad=True)
    xp = SimpleNamespace(nn=nn, initialised=initialised, place=np.asarray, leaf=leaf)
    return problems.layer_trial(xp, **case)


def estimator(model: list[int], rows: int | str, epochs: int, **options: Any) -> Trial:
    from tinygrad_ann.estimators import MLPClassifier

    return problems.estimator_trial(MLPClassifier(**options), model, rows, epochs)


def search(model: list[int], rows: int, **options: Any) -> Trial:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import GridSearchCV

    from tinygrad_ann.estimators import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y = datasets.samples(model, rows)
    classifier = MLPClassifier(max_iter=30, random_state=0, **options)
    grid = GridSearchCV(
        classifier, {"alpha": [1e-4, 1e-2]}, cv=3, n_jobs=-1, refit=False, error_score="raise"
    )
    return Trial(lambda: grid.fit(x, y), lambda: grid.best_score_)
