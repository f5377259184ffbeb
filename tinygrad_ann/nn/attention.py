"""Let each position of a sequence gather information from the others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tinygrad_ann import ops
from tinygrad_ann.engine.composite import Composite
from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.random import generator
from tinygrad_ann.engine.values import Array, Operand, Shape
from tinygrad_ann.nn.arguments import as_operand, count, fraction, in_dtype, only_batch_first
from tinygrad_ann.nn.dense import Linear
from tinygrad_ann.nn.dropout import drop
from tinygrad_ann.nn.module import Module
from tinygrad_ann.ops.fused import masked_softmax


@pure
class MultiheadAttention(Module):
    """softmax(QKᵀ/√d)·V in each of `num_heads` heads of width d, joined and projected.

    Q, K and V come from the Linear layers `q_proj`, `k_proj` and `v_proj`, and `out_proj` mixes
    the heads. Keys and values may have their own widths, `kdim` and `vdim`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = True,
        dtype: Any = None,
    ) -> None:
        only_batch_first(batch_first)
        self.embed_dim = count("embed_dim", embed_dim)
        self.num_heads = count("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim={embed_dim} must be a multiple of num_heads={num_heads}.")
        self.dropout = fraction("dropout", dropout)
        widths = [embed_dim if width is None else width for width in (None, kdim, vdim, None)]
        projections = [Linear(width, embed_dim, bias, dtype=dtype) for width in widths]
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = projections
        for projection in projections[:3]:  # Glorot, for the three side by side
            bound = (6 / (projection.in_features + 3 * embed_dim)) ** 0.5
            projection.weight.data = generator().uniform(-bound, bound, projection.weight.shape)
        for projection in projections:
            if projection.bias is not None:
                projection.bias.data = 0

    def from_torch(self, state: dict[str, Array]) -> dict[str, Array]:
        """PyTorch joins the three input projections, or names them as in "q_proj_weight"."""
        for kind in ("weight", "bias"):
            if f"in_proj_{kind}" in state:
                thirds = np.array_split(state.pop(f"in_proj_{kind}"), 3)
                state |= {f"{which}_proj_{kind}": x for which, x in zip("qkv", thirds)}
        return {key.replace("_proj_", "_proj."): x for key, x in state.items()}

    def forward(
        self,
        query: Operand,
        key: Operand,
        value: Operand,
        key_padding_mask: Operand = None,
        need_weights: bool = True,
        attn_mask: Operand = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Operand, Operand]:
        """Return the output, (batch, queries, embed_dim), and the weights, (batch, queries, keys).

        In a boolean mask, True hides a key; a float mask is added to the scores. `attn_mask` is
        (queries, keys), or that for each sample's heads, (batch·num_heads, queries, keys).
        `key_padding_mask` is (batch, keys). `is_causal` hides the keys after each query. A query
        that may see no key gets weights of zero.
        """
        q, k, v = self.q_proj(query), self.k_proj(key), self.v_proj(value)
        if (
            q.ndim not in (2, 3)
            or k.shape != v.shape
            or q.shape[:-2] + k.shape[-2:] != k.shape
            or k.ndim < 2
        ):
            got = ", ".join(str(as_operand(x).shape) for x in (query, key, value))
            wanted = "shapes (batch, queries, _), (batch, keys, _), (batch, keys, _)"
            raise self._expected(wanted, got)
        batch, queries, keys, heads = q.shape[:-2], q.shape[-2], k.shape[-2], self.num_heads
        width = self.embed_dim // heads

        def by_head(x: Operand) -> Operand:
            return x.reshape(*x.shape[:-1], heads, width).swapaxes(-2, -3)

        # A row for each key, and a column for each query.
        scores = by_head(k) @ by_head(q * width**-0.5).swapaxes(-1, -2)
        if attn_mask is not None:
            shapes: dict[Shape, Shape] = {(queries, keys): (queries, keys)}
            shapes[math.prod(batch) * heads, queries, keys] = (*batch, heads, queries, keys)
            scores = self._masked(scores, attn_mask, "attn_mask", shapes)
        if key_padding_mask is not None:
            shapes = {(*batch, keys): (*batch, 1, 1, keys)}
            scores = self._masked(scores, key_padding_mask, "key_padding_mask", shapes)
        if is_causal:
            scores = ops.where(np.tri(keys, queries, -1, bool), -np.inf, scores)
        weights = _softmax_over_keys(scores)
        weights = drop(weights, self.dropout if self.training else 0)

        mixed = by_head(v).swapaxes(-1, -2) @ weights
        output = self.out_proj(mixed.reshape(*batch, self.embed_dim, queries).swapaxes(-1, -2))
        if not need_weights:
            return output, None
        weights = weights.swapaxes(-1, -2)
        return output, weights.mean(-3) if average_attn_weights else weights

    def _masked(
        self, scores: Operand, mask: Operand, name: str, shapes: dict[Shape, Shape]
    ) -> Operand:
        """`shapes` maps each shape that the mask may have to one that broadcasts over heads."""
        mask = as_operand(mask)
        if mask.shape not in shapes:
            raise self._expected(f"{name} of shape {' or '.join(map(str, shapes))}", mask.shape)
        if mask.dtype.kind not in "bf":
            fix = "True hides a key: if your 1s mark the keys to keep, pass mask == 0."
            raise self._expected(f"booleans or floats in {name}", mask.dtype, fix)
        mask = mask.reshape(shapes[mask.shape]).swapaxes(-1, -2)
        if mask.dtype.kind == "b":
            return ops.where(mask, -np.inf, scores)
        return scores + in_dtype(mask, scores.dtype)


def _side_by_side(scores: Operand) -> Operand:
    """All heads and samples side by side make a few long rows, which NumPy reduces far faster."""
    by_key = ops.moveaxis(scores, -2, 0)
    weights = masked_softmax(by_key.reshape(len(by_key), math.prod(by_key.shape[1:])), axis=0)
    return ops.moveaxis(weights.reshape(by_key.shape), 0, -2)


_softmax_over_keys = pure(Composite(lambda scores: masked_softmax(scores, axis=-2), _side_by_side))
