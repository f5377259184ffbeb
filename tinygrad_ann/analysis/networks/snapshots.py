"""Measure a model at one moment of its training, without disturbing it."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tinygrad_ann import nn
from tinygrad_ann.analysis.formulas.numerals import norm
from tinygrad_ann.analysis.networks.dense import Model, evaluating
from tinygrad_ann.analysis.recorded.provenance import role_of
from tinygrad_ann.engine.backward import backpropagate
from tinygrad_ann.engine.graph import ancestors
from tinygrad_ann.engine.primitive import is_tensor
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Array
from tinygrad_ann.nn.losses.meaning import Meaning, watched


class Snapshot(NamedTuple):
    """The `loss`, the norm of its gradient for each layer, and the model's `outputs`.

    `meaning` is what the loss declares those to be, if it declares anything.
    """

    loss: float
    norms: dict[str, float]
    outputs: Array
    meaning: Meaning | None


@np.errstate(all="ignore")
def snapshot(model: nn.Module, x: Array, y: Array, loss: Model) -> Snapshot:
    """Measure on all of `x` at once, in evaluation mode. No `.grad` is read or changed."""
    with evaluating(model):
        outputs = model(Tensor(x))
        cost, calls = watched(loss, outputs, y)
    if not is_tensor(cost) or cost.size != 1:
        raise ValueError("loss(model(x), y) must give a Tensor that holds one number.")
    seed = np.ones(cost.shape, cost.dtype)[()]
    gradients = dict(backpropagate(cost, seed)) if cost.requires_grad else {}
    layers = defaultdict(list)
    owners = [path for path, _ in model.named_modules() if path]
    for path, parameter in model.named_parameters():
        owner = max((each for each in owners if path.startswith(f"{each}.")), key=len, default=path)
        layers[owner].append(norm(gradients.get(parameter, 0.0)))
    meaning = next((call.meaning for call in calls if call.prediction is outputs), None)
    norms = {owner: math.hypot(*sizes) for owner, sizes in layers.items()}
    return Snapshot(cost.item(), norms, outputs.numpy() if is_tensor(outputs) else outputs, meaning)


@np.errstate(all="ignore")
def responses(model: nn.Module, points: Array) -> list[Array]:
    """What each hidden dense layer hands on at these points, and then the outputs: a row each."""
    with evaluating(model):
        x = Tensor(points, requires_grad=True)
        outputs = model(x)
    products = [node for node in ancestors([outputs]) if role_of(node) == "product"]
    fed = {id(seen): seen for node in products[1:] if (seen := node.record.seen[0]).ndim == 2}
    hidden = [
        seen
        for seen in fed.values()
        if len(seen) == len(points) and not np.array_equal(seen, points)
    ]
    return [*hidden, outputs.numpy().reshape(len(points), -1)]
