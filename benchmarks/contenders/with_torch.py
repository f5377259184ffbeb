"""PyTorch at its best: fused Adam and attention, no DataLoader, denormals flushed."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import datasets, formulas, models, problems
from benchmarks.datasets import Model
from benchmarks.spec import Trial

torch.set_flush_denormal(True)


def ravel_tree(weights: dict[str, Tensor]) -> tuple[Tensor, Callable[[Tensor], Any]]:
    def unravel(vector: Tensor) -> dict[str, Tensor]:
        parts = vector.split([weight.numel() for weight in weights.values()])
        return {name: part.view_as(weights[name]) for name, part in zip(weights, parts)}

    return torch.cat([weight.ravel() for weight in weights.values()]), unravel


SHARED_NAMES = {
    "max": torch.amax,
    "var": lambda x, axis: torch.var(x, axis, correction=0),
    "sort": lambda x: torch.sort(x).values,
    "solve": torch.linalg.solve,
    "softplus": functional.softplus,
    "grad": torch.func.grad,
    "hessian": torch.func.hessian,
    "place": torch.from_numpy,
    "ravel_tree": ravel_tree,
    "network": lambda sizes: partial(formulas.tanh_network, torch),
}
xp = SimpleNamespace(**vars(torch) | SHARED_NAMES)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(models.WIDTH, 3 * models.WIDTH)
        self.out = nn.Linear(models.WIDTH, models.WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, models.HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


@torch.no_grad()
def initialised(network: nn.Module, draw: models.Draw) -> nn.Module:
    for name, parameter in network.named_parameters():
        if "bias" in name:
            parameter.zero_()
        elif parameter.ndim > 1:
            parameter.copy_(torch.from_numpy(draw(*parameter.shape)))
    return network


def build(model: Model, seed: int = 0, activation: Any = nn.ReLU) -> nn.Module:
    torch.manual_seed(seed)
    if isinstance(model, str):
        network = models.named_network(model, nn, Attention, torch.arange)
    else:
        layers = [layer for pair in pairwise(model) for layer in (nn.Linear(*pair), activation())]
        network = nn.Sequential(*layers[:-1])
    for module in network.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
    return initialised(network, models.starting_weights(model, seed))


def adam_step(loss: Callable[..., Tensor], network: nn.Module) -> Callable[..., Tensor]:
    optimizer = torch.optim.Adam(network.parameters(), fused=True)

    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        value = loss(*batch)
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def classifying(network: nn.Module) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda x, y: functional.cross_entropy(network(x).flatten(0, -2), y.flatten())


def train(
    model: Model,
    rows: int | str,
    batch_size: int,
    epochs: int = 1,
    seed: int = 0,
    channels_last: bool = False,
    compile: bool = False,
) -> Trial:
    x, y = map(torch.from_numpy, datasets.samples(model, rows))
    network = build(model, seed)
    if channels_last:
        network.to(memory_format=torch.channels_last)
        x = x.contiguous(memory_format=torch.channels_last)
    loss = classifying(network)
    step = adam_step(torch.compile(loss, dynamic=False) if compile else loss, network)

    def run() -> None:
        network.train()
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(batch_size):
                step(x[batch] if channels_last else x.index_select(0, batch), y[batch])

    @torch.no_grad()
    def check() -> float:
        x_test, y_test = datasets.held_out(model, rows)
        return problems.accuracy(network.eval()(torch.from_numpy(x_test)), y_test)

    return Trial(run, check)


def to_97(**case: Any) -> Trial:
    return problems.to_97(train(**case))


def steps(model: Model, batch_size: int, count: int) -> Trial:
    network, batches = build(model), datasets.batches(model, batch_size, count)
    tensors = [tuple(map(torch.from_numpy, batch)) for batch in batches]
    return problems.step_by_step(adam_step(classifying(network), network), tensors)


def equation(count: int) -> Trial:
    network = build(problems.EQUATION_NETWORK, activation=nn.Tanh)
    points = torch.from_numpy(problems.EQUATION_POINTS)
    x = points.clone().requires_grad_()

    def loss() -> Tensor:
        u = network(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return formulas.equation_loss(torch, u, curvature, points)

    return problems.step_by_step(adam_step(loss, network), [()] * count)


def transformed(kind: str) -> Trial:
    function, arguments = problems.transformed(kind, xp)
    return Trial(lambda: function(*arguments), lambda: problems.magnitude(function(*arguments)))


def predict(model: Model, rows: int) -> Trial:
    network, (x, _) = build(model).eval(), datasets.samples(model, rows)

    def run() -> Any:
        with torch.inference_mode():
            return network(torch.from_numpy(x)).numpy()

    return Trial(run, lambda: problems.magnitude(run()))


def layer(name: str, channels_last: bool = False, **case: Any) -> Trial:
    layout = torch.channels_last if channels_last and name == "conv" else torch.contiguous_format
    place = lambda values: torch.from_numpy(values).contiguous(memory_format=layout)
    xp = SimpleNamespace(
        nn=nn,
        initialised=lambda module, draw: initialised(module, draw).to(memory_format=layout),
        place=place,
        leaf=lambda values: place(values).requires_grad_(),
    )
    return problems.layer_trial(xp, name, **case)


def operations(family: str, shape: list[int]) -> Trial:
    x, c = map(torch.tensor, problems.operands(family, shape))
    x.requires_grad_()
    formula = formulas.FAMILIES[family]

    def run() -> None:
        x.grad = None
        formula(xp, x, c).sum().backward()

    return Trial(run, lambda: x.grad.abs().sum())
