"""Sums of products in Einstein's notation. The gradient of one is another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any

import numpy as np

from tinygrad_ann.engine.primitive import Operation, primitive, shape_of
from tinygrad_ann.engine.values import Operand, Shape, Value
from tinygrad_ann.ops import batching
from tinygrad_ann.ops.shapes import astype, sum_to


def _unused_letters(subscripts: str) -> Iterator[str]:
    return (letter for letter in ascii_letters if letter not in subscripts)


def _terms(subscripts: str) -> tuple[list[str], str]:
    inputs, _, output = subscripts.partition("->")
    return inputs.split(","), output


def _lengths(terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The length that each letter stands for. As ever, length 1 broadcasts."""
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        for letter, n in zip(term, shape):
            if lengths.get(letter, 1) == 1:
                lengths[letter] = n
    return lengths


@lru_cache(maxsize=512)
def _spelled_out(subscripts: str, ndims: tuple[int, ...]) -> str:
    """The same subscripts with an explicit output, and with letters in place of each "..."."""
    terms, output = _terms(subscripts.replace(" ", ""))
    hidden = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims)]
    fit = [n == 0 or (n > 0 and "..." in term) for term, n in zip(terms, hidden)]
    if len(terms) != len(ndims) or not all(fit):
        raise ValueError(f"einsum's {subscripts!r} does not fit operands with {ndims} axes.")
    if "->" not in subscripts:
        once = [letter for letter in sorted(ascii_letters) if subscripts.count(letter) == 1]
        output = "..." + "".join(once)
    elif any(hidden) and "..." not in output:
        raise ValueError(f"einsum's {subscripts!r} needs '...' in its output too.")
    batch = "".join(_unused_letters(subscripts))[: max(hidden)]
    terms = [term.replace("...", batch[len(batch) - n :]) for term, n in zip(terms, hidden)]
    return f"{','.join(terms)}->{output.replace('...', batch)}"


@lru_cache(maxsize=512)
def _worth_planning(subscripts: str, shapes: tuple[Shape, ...]) -> bool:
    """Planning hands the work to BLAS, which pays for large sums that use elements many times."""
    terms, output = _terms(subscripts)
    lengths = _lengths(terms, shapes)
    work = math.prod(lengths.values())
    reuses_elements = work > max(map(math.prod, shapes))
    return reuses_elements and len(lengths) > len(output) and work > 50_000


def _einsum_forward(inputs: Sequence[Value], subscripts: str, optimize: bool | str | None) -> Value:
    if optimize is None:
        optimize = _worth_planning(subscripts, tuple(map(shape_of, inputs)))
    return np.einsum(subscripts, *inputs, optimize=optimize)


@lru_cache(maxsize=512)
def _transposed(
    subscripts: str, shapes: tuple[Shape, ...], position: int
) -> tuple[str, list[Shape]]:
    """The subscripts of one input's gradient, and the shapes of the constants that they add.

    The input and the output change places: for "ij,jk->ik", the first gradient is "ik,jk->ij".
    `shapes` has the output's in place of the input's, which comes last.
    """
    terms, output = _terms(subscripts)
    own, terms[position] = terms[position], output
    lengths, fresh = _lengths(terms, shapes), _unused_letters(subscripts)
    target, constants = "", list[Shape]()
    for letter, n in zip(own, shapes[-1]):
        if letter in target:  # a repeated letter picked a diagonal: multiply by the identity
            target += next(fresh)
            terms.append(letter + target[-1])
            constants.append((n, n))
            continue
        target += letter
        if letter not in lengths or lengths[letter] == 1 != n:  # summed here alone: spread by ones
            terms.append(letter)
            constants.append((n,))
    return f"{','.join(terms)}->{target}", constants


def _is_float(x: Operand) -> bool:
    return not hasattr(x, "dtype") or x.dtype.kind == "f"


def _einsum_rule(
    g: Operand, y: Operand, inputs: Sequence[Operand], position: int, subscripts: str, **_: object
) -> Operand:
    # The products may be planned in another order now, in which two integer factors would wrap.
    operands = [x if _is_float(x) else astype(x, g.dtype) for x in inputs]
    x, operands[position] = inputs[position], g
    subscripts, constants = _transposed(subscripts, (*map(shape_of, operands), x.shape), position)
    for n, *square in constants:
        operands.append(np.eye(n, dtype=x.dtype) if square else np.ones(n, x.dtype))
    return sum_to(_einsum(*operands, subscripts=subscripts, optimize=None), x.shape)


def _einsum_rows(call: batching.Batch) -> Operand:
    terms, output = _terms(call.options["subscripts"])
    row = next(_unused_letters(call.options["subscripts"]))
    terms = [row * has_rows + term for term, has_rows in zip(terms, call.batched)]
    return call.run(*call.inputs, subscripts=f"{','.join(terms)}->{row}{output}")


_einsum: Operation = primitive(
    "einsum", _einsum_forward, _einsum_rule, variadic=True, batches=_einsum_rows
)


def _as_letters(*arguments: Any) -> tuple[str, tuple[Operand, ...]]:
    """The subscripts and operands for einsum(a, [0, 1], b, [1, 2], [0, 2])."""
    letters: dict[Any, str] = {...: "...", **dict(enumerate(sorted(ascii_letters)))}
    pairs = len(arguments) // 2 * 2
    try:
        terms = ",".join("".join(letters[i] for i in term) for term in arguments[1::2])
        output = "".join("->" + "".join(letters[i] for i in term) for term in arguments[pairs:])
    except (KeyError, TypeError):
        raise TypeError(
            'einsum needs its subscripts first, as in "ij,jk->ik", or after each operand as a list '
            "of numbers from 0 to 51."
        ) from None
    return terms + output, arguments[:pairs:2]


def einsum(subscripts: Any, *operands: Operand, optimize: bool | str | None = None) -> Operand:
    """Multiply, and sum over the letters that the output lacks: "ij,jk->ik" is `matmul`.

    So is `einsum(a, [0, 1], b, [1, 2], [0, 2])`. Unless `optimize` says otherwise, the order of the
    products is planned if they are large.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _as_letters(subscripts, *operands)
    spelled_out = _spelled_out(subscripts, tuple([len(shape_of(x)) for x in operands]))
    return _einsum(*operands, subscripts=spelled_out, optimize=optimize)
