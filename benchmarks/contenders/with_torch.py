"""PyTorch at its best: fused Adam, no DataLoader, denormals flushed."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from benchmarks import formulas, problems
from benchmarks.spec import Trial

torch.set_flush_denormal(True)

NUMPY_NAMES = {
    "max": torch.amax,
    "var": lambda x, axis: torch.var(x, axis, correction=0),
    "sort": lambda x: torch.sort(x).values,
    "solve": torch.linalg.solve,
}
xp = SimpleNamespace(**vars(torch) | NUMPY_NAMES)


def dense_network(sizes: list[int], seed: int) -> nn.Module:
    layers = []
    for weight, bias in problems.dense_weights(sizes, seed):
        layer = nn.Linear(*weight.shape)
        layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
        layers += [layer, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def train(
    model: list[int] | str,
    data: str,
    batch_size: int,
    rows: int | None = None,
    epochs: int = 1,
    per_step: bool = False,
    seed: int = 0,
    channels_last: bool = False,
) -> Trial:
    training, (x_test, y_test) = problems.training_data(data, rows)
    x, y = map(torch.from_numpy, training)
    torch.manual_seed(seed)
    named = isinstance(model, str)
    network = problems.network(model, nn, batch_first=True) if named else dense_network(model, seed)
    if channels_last:
        network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    loss = nn.functional.cross_entropy
    if model[-1] == 1:
        loss, y = nn.functional.binary_cross_entropy_with_logits, y[:, None].float()

    def run() -> None:
        network.train()
        for _ in range(epochs):
            for batch in torch.randperm(len(x)).split(batch_size):
                optimizer.zero_grad()
                loss(network(x.index_select(0, batch)), y.index_select(0, batch)).backward()
                optimizer.step()

    @torch.no_grad()
    def check() -> float:
        return problems.accuracy(network.eval()(torch.from_numpy(x_test)).numpy(), y_test)

    return Trial(run, check, problems.steps_timed(len(x), batch_size, epochs, per_step))


def operations(family: str, shape: list[int]) -> Trial:
    x, c = map(torch.tensor, problems.operands(family, shape))
    x.requires_grad_()
    formula = formulas.FAMILIES[family]

    def run() -> None:
        x.grad = None
        formula(xp, x, c).sum().backward()

    return Trial(run, lambda: x.grad.abs().sum())


def custom_loss() -> Trial:
    values, arrays = problems.regression()
    weights = [torch.tensor(value, requires_grad=True) for value in values]
    batches = [(torch.tensor(x), torch.tensor(y)) for x, y in arrays]
    optimizer = torch.optim.Adam(weights, fused=True)

    def loss(x: Any, y: Any) -> torch.Tensor:
        return formulas.robust_loss(torch, weights, x, y)

    def run() -> None:
        for x, y in batches:
            optimizer.zero_grad()
            loss(x, y).backward()
            optimizer.step()

    return Trial(run, lambda: loss(*batches[0]).item(), steps=len(batches))
