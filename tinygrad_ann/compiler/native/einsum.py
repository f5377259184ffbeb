"""Write a sum of products in Einstein's notation as views, sums and matrix products."""

from __future__ import annotations

import math
from itertools import combinations
from typing import Any

import numpy as np


def einsum(subscripts: str, operands: list[Any]) -> Any:
    """`np.einsum`, for subscripts that have an output and no "..."."""
    inputs, _, output = subscripts.partition("->")
    lengths: dict[str, int] = {}
    dtype = np.result_type(*(x.dtype for x in operands))
    terms = []
    for term, x in zip(inputs.split(","), operands):
        # An axis of length 1 is dropped, as it may stand for any length. A repeat is a diagonal.
        kept = "".join(letter for letter, length in zip(term, x.shape) if length != 1)
        x = x.astype(dtype, copy=False).reshape([length for length in x.shape if length != 1])
        lengths |= zip(kept, x.shape)
        letters = "".join(dict.fromkeys(kept))
        if letters != kept:
            x = x.viewed(lambda blank, way=f"{kept}->{letters}": np.einsum(way, blank))
        terms.append((letters, x))

    def needed_without(*gone: int) -> set[str]:
        return set(output).union(*(term for i, (term, _) in enumerate(terms) if i not in gone))

    def size_after(pair: tuple[int, int]) -> int:
        letters = set(terms[pair[0]][0] + terms[pair[1]][0]) & needed_without(*pair)
        return math.prod(lengths[letter] for letter in letters)

    terms = [_summed(*term, needed_without(i)) for i, term in enumerate(terms)]
    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=size_after)
        terms[i] = _contracted(*terms[i], *terms[j], needed_without(i, j), lengths)
        del terms[j]
    ((letters, x),) = terms
    x = x.transpose([letters.index(letter) for letter in output if letter in letters])
    return x.reshape([lengths.get(letter, 1) for letter in output])


def _summed(letters: str, x: Any, needed: set[str]) -> tuple[str, Any]:
    axes = tuple(i for i, letter in enumerate(letters) if letter not in needed)
    return "".join(filter(needed.__contains__, letters)), x.sum(axes, x.dtype) if axes else x


def _contracted(
    left: str, a: Any, right: str, b: Any, needed: set[str], lengths: dict[str, int]
) -> tuple[str, Any]:
    stack = [letter for letter in left if letter in right and letter in needed]
    inner = [letter for letter in left if letter in right and letter not in needed]
    rows = [letter for letter in left if letter not in right]
    columns = [letter for letter in right if letter not in left]

    def matrices(letters: str, x: Any, down: list[str], across: list[str]) -> Any:
        x = x.transpose([letters.index(letter) for letter in stack + down + across])
        sides = [math.prod(lengths[letter] for letter in side) for side in (down, across)]
        return x.reshape(*x.shape[: len(stack)], *sides)

    product = matrices(left, a, rows, inner) @ matrices(right, b, inner, columns)
    letters = "".join(stack + rows + columns)
    return letters, product.reshape([lengths[letter] for letter in letters])
