"""Give each token or category a vector that is learned."""

from __future__ import annotations

from typing import Any

from tinygrad_ann import ops
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn import init
from tinygrad_ann.nn.arguments import as_operand, count
from tinygrad_ann.nn.module import Module
from tinygrad_ann.ops.fused import row_numbers


@pure
class Embedding(Module):
    """`weight[indices]`: a row of `embedding_dim` numbers for each index.

    The row `padding_idx` starts at zero and gets no gradient.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings = count("num_embeddings", num_embeddings)
        self.embedding_dim = count("embedding_dim", embedding_dim)
        table = generator().normal(size=(num_embeddings, embedding_dim))
        self.padding_idx = None
        if padding_idx is not None:
            if count("padding_idx", padding_idx, -num_embeddings) >= num_embeddings:
                raise ValueError(f"padding_idx must be below {num_embeddings}, not {padding_idx}.")
            self.padding_idx = int(padding_idx % num_embeddings)
            table[padding_idx] = 0
        self.weight = init.parameter(table, "E", dtype)

    def forward(self, indices: Operand) -> Operand:
        try:
            rows = row_numbers(as_operand(indices), rows=self.weight.shape[0])
        except IndexError as error:
            wanted = f"whole numbers from 0 to {self.weight.shape[0] - 1}"
            fix = "Number the tokens from 0, and make num_embeddings larger than the last."
            raise self._expected(wanted, str(error), fix) from None
        vectors = self.weight[rows]
        if self.padding_idx is None:
            return vectors
        return ops.where((rows == self.padding_idx)[..., None], vectors.detach(), vectors)
