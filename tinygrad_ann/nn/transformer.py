"""One block of a transformer: attention between positions, then a small network at each."""

from __future__ import annotations

from typing import Any

from tinygrad_ann.engine.purity import pure
from tinygrad_ann.engine.values import Operand
from tinygrad_ann.nn.activations import Activation, Identity, resolve
from tinygrad_ann.nn.arguments import in_dtype
from tinygrad_ann.nn.attention import MultiheadAttention
from tinygrad_ann.nn.dense import Linear
from tinygrad_ann.nn.dropout import Dropout
from tinygrad_ann.nn.module import Module
from tinygrad_ann.nn.normalization import LayerNorm


@pure
class TransformerEncoderLayer(Module):
    """x = norm1(x + attention(x)), then x = norm2(x + linear2(activation(linear1(x)))).

    With `norm_first`, each norm comes before its part, as in GPT: x + attention(norm1(x)). The
    input and the output are (batch, steps, d_model).
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        self.d_model, self.nhead, self.dim_feedforward = d_model, nhead, dim_feedforward
        self.activation, self.norm_first = resolve(activation) or Identity(), norm_first
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.dropout, self.dropout1, self.dropout2 = (Dropout(dropout) for _ in range(3))

    def forward(
        self,
        src: Operand,
        src_mask: Operand = None,
        src_key_padding_mask: Operand = None,
        is_causal: bool = False,
    ) -> Operand:
        """The masks and `is_causal` are as in `MultiheadAttention`."""

        def attend(x: Operand) -> Operand:
            masks = {"attn_mask": src_mask, "key_padding_mask": src_key_padding_mask}
            y, _ = self.self_attn(x, x, x, need_weights=False, is_causal=is_causal, **masks)
            return self.dropout1(y)

        def feed_forward(x: Operand) -> Operand:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = in_dtype(src, self.linear1.weight.dtype)
        for part, norm in (attend, self.norm1), (feed_forward, self.norm2):
            x = x + part(norm(x)) if self.norm_first else norm(x + part(x))
        return x
