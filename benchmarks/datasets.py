"""The data that every contender shares. Nothing here imports a library that is being timed."""

import gzip
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Split = tuple[NDArray[Any], NDArray[Any]]
Model = list[int] | str  # an MLP's widths, or the name of another model

MNIST_FILES = Path(__file__).parents[1] / "tinygrad_ann/data/bundled"
VOCABULARY, CONTEXT = 83, 45
SEQUENCE = (47, 21)  # steps, features
IMAGE = (3, 24, 24)
CLASSES = 9


@cache
def mnist(split: str) -> Split:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        packed = (MNIST_FILES / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    pixels = read("images-idx3", 16).reshape(-1, 784)
    return np.divide(pixels, 255, dtype=np.float32), read("labels-idx1", 8).astype(np.int64)


def noisy_patterns(rows: int, classes: int, shape: tuple[int, ...], seed: int) -> Split:
    """A pattern for each class, in enough noise that no model gets every row right."""
    patterns = np.random.default_rng(0).normal(0, 3 / np.sqrt(np.prod(shape)), (classes, *shape))
    random = np.random.default_rng(seed)
    y = random.integers(0, classes, rows)
    return patterns.astype(np.float32)[y] + random.standard_normal((rows, *shape), np.float32), y


def stretched(rows: int, coarse: tuple[int, ...], shape: tuple[int, ...], seed: int) -> Split:
    """Noisy patterns of shape `coarse`, each element spread over a block, in fresh noise."""
    x, y = noisy_patterns(rows, CLASSES, coarse, seed)
    x = np.kron(x, np.ones(np.floor_divide(shape, coarse), np.float32))
    return x + np.random.default_rng([seed, 1]).standard_normal(x.shape, np.float32), y


def text(rows: int, seed: int) -> Split:
    """Tokens and their successors: each follows from the one before, seven times in ten."""
    random = np.random.default_rng(seed)
    tokens = random.integers(0, VOCABULARY, (rows, CONTEXT + 1))
    for t in range(CONTEXT):
        follows = random.random(rows) < 0.7
        tokens[follows, t + 1] = (5 * tokens[follows, t] + 1) % VOCABULARY
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()


def samples(model: Model, rows: int | str, seed: int = 1) -> Split:
    """`rows` samples that suit the model; or MNIST's, if `rows` is "mnist"."""
    if rows == "mnist":
        return mnist("train")
    if model == "gpt":
        return text(rows, seed)
    if model == "cnn":
        return stretched(rows, (3, 3, 3), IMAGE, seed)
    if model in ("gru", "lstm"):
        return stretched(rows, (1, SEQUENCE[1]), SEQUENCE, seed)
    return noisy_patterns(rows, model[-1], (model[0],), seed)


def held_out(model: Model, rows: int | str) -> Split:
    if rows == "mnist":
        return mnist("t10k")
    return samples(model, {"gpt": 100, "cnn": 500}.get(str(model), 2000), seed=2)


def batches(model: Model, batch_size: int, count: int) -> list[Split]:
    x, y = samples(model, batch_size * count)
    return list(zip(np.split(x, count), np.split(y, count)))
