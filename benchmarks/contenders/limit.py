"""The machine's limit: an epoch's multiplications, at the rate of one large matrix product."""

from itertools import pairwise

import numpy as np

from benchmarks.spec import Trial

SIDE = 1536


def train(model: list[int], rows: int | str, batch_size: int, epochs: int = 1) -> Trial:
    weights = [n_in * n_out for n_in, n_out in pairwise(model)]
    # A layer has a forward product and two gradients, except that the data needs no gradient.
    work = epochs * (60_000 if rows == "mnist" else rows) * (3 * sum(weights) - weights[0])
    a, b, out = np.ones((3, SIDE, SIDE), np.float32)
    return Trial(lambda: np.matmul(a, b, out=out), lambda: None, steps=SIDE**3 / work)
