"""Find mistakes in how a computation is put together, whatever its weights are."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.analysis.recorded.provenance import (
    before_rearranging,
    is_weight,
    live_inputs,
    op_name,
)
from tinygrad_ann.engine.tensor import Tensor

SOFTMAXES = ("softmax", "log_softmax")
TOTALS = ("sum", "mean", "norm")


def accidental_broadcast(evidence: Evidence) -> Iterator[Finding]:
    """A column of predictions met a row of targets, or the reverse, and the table was summed.

    Pairwise distances and outer products broadcast in the same way, but on purpose: they add the
    axis themselves, or both sides are learned, or they go on to use the table as a table.
    """
    crossings = {node: pair for node in evidence.nodes if (pair := _column_and_row(node))}
    if any(set(pair) <= set(node.record.live) for node, pair in crossings.items()):
        return
    suspects = [node for node, pair in crossings.items() if _is_prediction(node, *pair)]
    tables = set(evidence.descendants(suspects))
    for node in suspects:
        if _is_only_summed(evidence, node, tables):
            column, row = (np.shape(node.record.seen[position]) for position in crossings[node])
            problem = (
                f"shapes {column} and {row} were broadcast to {node.shape}, so every prediction "
                "is paired with every target, not just its own."
            )
            fix = (
                f"Give both the same shape, with .reshape{column} on the second, or use a loss "
                "such as nn.mse_loss, which aligns them."
            )
            yield Finding("broadcast", evidence.name(node), problem, fix)
            return


def _is_pointwise(node: Tensor) -> bool:
    return node.op is not None and node.op.kind == "pointwise"


def _column_and_row(node: Tensor) -> tuple[int, int] | None:
    shapes = [np.shape(value) for value in node.record.seen] if _is_pointwise(node) else []
    for row, shape in enumerate(shapes):
        if np.prod(shape) > 1 and (*shape, 1) in shapes and node.shape not in shapes:
            return shapes.index((*shape, 1)), row
    return None


def _is_prediction(node: Tensor, column: int, row: int) -> bool:
    if column not in node.record.live and row not in node.record.live:
        return False
    x = node.record.inputs[column if column in node.record.live else row]
    if is_weight(x):
        return False
    while _is_pointwise(x):
        x = max(live_inputs(x), key=lambda source: source.size)
    added_axis = op_name(x) in ("getitem", "reshape") and x.record.inputs[0].ndim < x.ndim
    return not added_axis


def _is_only_summed(evidence: Evidence, table: Tensor, tables: set[Tensor]) -> bool:
    for node in evidence.descendants([table], through=lambda node: node.size > 1):
        for consumer in evidence.consumers[node] if node.size > 1 else ():
            if op_name(consumer) not in TOTALS:
                if not _is_pointwise(consumer) or consumer.shape != table.shape:
                    return False
                for position, seen in enumerate(consumer.record.seen):
                    ours = (
                        position in consumer.record.live
                        and consumer.record.inputs[position] in tables
                    )
                    if np.shape(seen) == table.shape and not ours and seen.dtype != bool:
                        return False
    return True


def squashed_twice(evidence: Evidence) -> Iterator[Finding]:
    """Probabilities were passed to something that expects logits."""
    for node in evidence.nodes:
        if node.op is None:
            continue
        name, source = op_name(node), before_rearranging(node.record.inputs[0])
        by_hand = op_name(source) == "divide" and op_name(source.record.inputs[0]) == "exp"
        function = "softmax" if by_hand else op_name(source)
        if function == "softmax" and name in (*SOFTMAXES, "cross_entropy"):
            totals = node.record.seen[0].sum(node.record.options.get("axis", -1))
            twice = np.allclose(totals, 1, atol=1e-3)
        else:
            squashes = ("sigmoid", "binary_cross_entropy_with_logits")
            twice = function == "sigmoid" and name in squashes
        if twice:
            problem = (
                f"its result goes through a second {function}, in {name}. Probabilities lie "
                "between 0 and 1, so as logits they can never make a confident prediction."
            )
            fix = f"Remove one {function}: pass the raw scores on."
            yield Finding(f"double_{function}", evidence.name(source), problem, fix)
            return


def softmax_axis(evidence: Evidence) -> Iterator[Finding]:
    """A model's last layer was normalised along an axis that does not hold the classes."""
    for node in evidence.nodes:
        if op_name(node) not in SOFTMAXES or node.ndim < 2:
            continue
        layer = evidence.layer_behind(node.record.inputs[0])
        if layer is None or layer.position == 0:  # in W @ x, the classes do lie along axis 0
            continue
        axis, classes = node.record.options["axis"], layer.by_unit(node.record.output).shape[1]
        if axis in (0, -node.ndim) and classes > 1:
            problem = (
                f"it runs over axis 0 of {node.shape}, the batch, so the samples compete with "
                "each other and no sample's probabilities add up to 1."
            )
            fix = f"Use axis={1 if layer.is_convolution else -1}, the axis of the classes."
        elif axis in (-1, node.ndim - 1) and classes == node.shape[-1] == 1:
            problem = f"it runs over a single score, in {node.shape}, so it always gives 1."
            fix = "Use a sigmoid for one output, or give the layer one output for each class."
        else:
            continue
        if not _is_attention(evidence, node):
            yield Finding("softmax_axis", evidence.name(node), problem, fix)
            return


def _is_attention(evidence: Evidence, softmax: Tensor) -> bool:
    """Whether the probabilities go on to weigh something else that is learned."""
    if softmax in evidence.next_layer:
        return True
    later = set(evidence.descendants([softmax], through=lambda node: node.size > 1))
    return any(
        x not in later and x.size > 1 for node in later - {softmax} for x in live_inputs(node)
    )


def unreached(evidence: Evidence) -> Iterator[Finding]:
    """Parameters of the model that are not frozen, and yet can get no gradient."""
    parameters = evidence.model.named_parameters() if evidence.model is not None else []
    names = [name for name, x in parameters if x.requires_grad and x not in evidence.gradients]
    if names:
        more = f" and {len(names) - 6} more" if len(names) > 6 else ""
        them = "them" if len(names) > 1 else "it"
        yield Finding(
            "unreached",
            ", ".join(names[:6]) + more,
            f"the loss does not depend on {them}, so training cannot change {them}.",
            f"Use {them} in forward, and look for a .detach(), .data, .numpy(), no_grad or "
            f"argmax on the way to the loss. To freeze {them}, set requires_grad = False.",
        )
