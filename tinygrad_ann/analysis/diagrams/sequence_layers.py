"""Show a dense layer on a batch of sequences as the x @ W + b that it is.

For speed, it runs as reshape(reshape(x) @ W + b), with every step of every sequence as a row.
"""

from __future__ import annotations

from collections.abc import Container

from tinygrad_ann.analysis.recorded.vertices import Use, Vertex, without


def with_whole_sequences(nodes: list[Vertex], on_show: Container[Vertex]) -> list[Vertex]:
    """`nodes`, with each such product taking the place of the two reshapes around it."""

    def is_hidden(node: Vertex) -> bool:
        return len(node.uses) == 1 and not node.name and node not in on_show

    dropped = set()
    for result in nodes:
        if result.op != "reshape" or len(result.shape) < 3:
            continue
        product = result.inputs[0]
        if product.role != "product" or not is_hidden(product):
            continue
        rows = product.inputs[0]
        if len(rows.shape) != 2 or product.shape[1:] != result.shape[-1:] or not is_hidden(rows):
            continue
        shape = result.shape[:-1] + rows.shape[1:]
        if rows.op == "reshape" and rows.inputs[0].shape == shape:
            data = rows.inputs[0]
            dropped.add(rows)
        elif rows.gradient is None and result.call and result.call.is_built_in:
            # The reshape of a constant is not recorded.
            data = rows
            data.value = data.value.reshape(shape)
        else:
            continue
        dropped.add(product)
        result.tensor, result.inputs = product.tensor, [data, *product.inputs[1:]]
        result.seen = [data.value, *product.seen[1:]]
        result.operands = [Use(result, use.position, use.live) for use in product.operands]
    return without(nodes, dropped) if dropped else nodes
