"""The models, built from `nn`, which is PyTorch's or ours: the two share their names."""

from collections.abc import Callable
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.datasets import CLASSES, CONTEXT, IMAGE, SEQUENCE, VOCABULARY, Model

WIDTH, HEADS = 88, 4  # of the GPT
HIDDEN = 76  # of the GRU and the LSTM
CHANNELS = [IMAGE[0], 22, 38, 54]
CNN_FEATURES = CHANNELS[-1] * (IMAGE[1] // 8) * (IMAGE[2] // 8)

Draw = Callable[..., NDArray[np.float32]]


def starting_weights(model: Model, seed: int = 0) -> Draw:
    """`draw(outputs, inputs, …)` gives the next layer's weights, so that all libraries start equal.

    Biases start at zero. Three draws give the rows of one draw that is three times as tall.
    """
    random = np.random.default_rng(seed)
    gain = 1 if isinstance(model, str) else 2  # He's variance for an MLP, and otherwise LeCun's
    return lambda *shape: random.normal(0, (gain / prod(shape[1:])) ** 0.5, shape).astype("f4")


def named_network(name: str, nn: Any, attention: Any, arange: Any) -> Any:
    """`attention()` makes causal self-attention, which each library spells in its own way."""

    class Recurrent(nn.Module):
        def __init__(self, layer: Any) -> None:
            super().__init__()
            self.reader = layer(SEQUENCE[1], HIDDEN, batch_first=True)
            self.head = nn.Linear(HIDDEN, CLASSES)

        def forward(self, x: Any) -> Any:
            return self.head(self.reader(x)[0][:, -1])

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.attention = attention()
            self.feed_forward = nn.Sequential(
                nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            )

        def forward(self, x: Any) -> Any:
            x = x + self.attention(self.norm1(x))
            return x + self.feed_forward(self.norm2(x))

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(VOCABULARY, WIDTH)
            self.positions = nn.Embedding(CONTEXT, WIDTH)
            self.blocks = nn.Sequential(Block(), Block())
            self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens: Any) -> Any:
            x = self.tokens(tokens) + self.positions(arange(tokens.shape[1]))
            return self.head(self.norm(self.blocks(x)))

    def cnn() -> Any:
        layers = []
        for n_in, n_out in pairwise(CHANNELS):
            layers += [nn.Conv2d(n_in, n_out, 3, padding=1, bias=False), nn.BatchNorm2d(n_out)]
            layers += [nn.ReLU(), nn.MaxPool2d(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(CNN_FEATURES, CLASSES))

    recurrent = {"gru": lambda: Recurrent(nn.GRU), "lstm": lambda: Recurrent(nn.LSTM)}
    return ({"gpt": GPT, "cnn": cnn} | recurrent)[name]()


def single_layer(name: str, nn: Any, shape: list[int]) -> tuple[Any, list[int]]:
    """One layer for an input of this shape, and the shape of its output."""
    if name == "conv":
        batch, channels, *image = shape
        return nn.Conv2d(channels, channels + 16, 3, padding=1), [batch, channels + 16, *image]
    if name == "gru":
        return nn.GRU(shape[-1], HIDDEN, batch_first=True), [*shape[:-1], HIDDEN]
    return {"layer-norm": nn.LayerNorm(shape[-1]), "gelu": nn.GELU()}[name], shape
