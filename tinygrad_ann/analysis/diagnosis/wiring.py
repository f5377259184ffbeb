"""Find mistakes in how a computation is put together, whatever its weights are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence, listed
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.analysis.recorded.provenance import (
    before_rearranging,
    is_rearranged,
    is_weight,
    live_inputs,
    op_name,
)
from tinygrad_ann.engine.tensor import Tensor

SOFTMAXES = ("softmax", "log_softmax")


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


def _is_reduction(node: Tensor) -> bool:
    return "keepdims" in node.record.options


def _adds_up(reduction: Tensor) -> bool:
    """A maximum or a logsumexp of each row uses the table as a table."""
    return reduction.op is not None and (
        reduction.op.kind == "linear" or op_name(reduction) == "norm"
    )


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
    added_axis = is_rearranged(x) and x.record.inputs[0].ndim < x.ndim
    return not added_axis


def _is_only_summed(evidence: Evidence, table: Tensor, tables: set[Tensor]) -> bool:
    for node in evidence.descendants([table], through=lambda node: node.size > 1):
        for consumer in evidence.consumers[node] if node.size > 1 else ():
            if not _is_reduction(consumer) or not _adds_up(consumer):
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


def lost_keepdims(evidence: Evidence) -> Iterator[Finding]:
    """Each row's total was broadcast back along the columns, which only a square array allows."""
    for total in filter(_is_reduction, evidence.nodes):
        table, axis = total.record.inputs[0], total.record.options.get("axis")
        if total.size < 2 or axis is None or total.ndim == table.ndim:
            continue
        axes = sorted(np.atleast_1d(axis) % table.ndim)
        if axes == list(range(len(axes))):  # broadcasting puts leading axes back by itself
            continue
        totals = list(evidence.descendants([total], partial(_keeps_to, total)))
        if any(is_rearranged(x) and x.ndim > total.ndim for x in totals):
            continue  # it is used with its axis too, as in D⁻¹ A D⁻¹, so this is meant
        for node in (x for x in totals if _is_pointwise(x) and x.shape == table.shape):
            if any(_origins(x) & _origins(table) for x in live_inputs(node)):
                problem = (
                    f"it meets {table.shape} with its own {op_name(total)} over axis {axis}, of "
                    f"shape {total.shape}. That lines up with the last axes, so entries get the "
                    "wrong totals. Only equal lengths keep this from being an error."
                )
                fix = f"Pass keepdims=True to {op_name(total)}."
                yield Finding("lost_keepdims", evidence.name(node), problem, fix)
                return


def _keeps_to(total: Tensor, node: Tensor) -> bool:
    return node is total or (_is_pointwise(node) and node.shape == total.shape)


def _origins(x: Tensor) -> set[Tensor]:
    """`x`, and the nearest tensors of which it is an elementwise function."""
    found = [x]
    for node in found:
        if _is_pointwise(node) and len(found) < 8:
            found += [source for source in live_inputs(node) if source.shape == x.shape]
    return set(found)


def missing_activation(evidence: Evidence) -> Iterator[Finding]:
    """One dense layer feeds another, and only that one, with nothing curved in between."""
    for second in evidence.layers.values():
        x = second.data
        while op_name(x) and x not in evidence.layers and len(evidence.consumers[x]) == 1:
            data = [each for each in live_inputs(x) if not is_weight(each)]
            is_affine = is_rearranged(x) or op_name(x) in ("add", "multiply")  # a bias, or dropout
            if not is_affine or len(data) != 1:
                break
            x = data[0]
        first = evidence.layers.get(x) if op_name(x) else None
        if not first or first.is_convolution or second.is_convolution:
            continue
        sizes = [*first.widths, *second.widths]
        is_bottleneck = sizes[1] < min(sizes[0], sizes[3])  # which limits the rank, as in LoRA
        # A projection in front of a recurrence, say, serves to change the width.
        is_one_term = any(
            sum(not is_weight(each) for each in live_inputs(user)) > 1
            for user in evidence.descendants([second.node], partial(_is_view_of, second.node))
            if user is not second.node
        )
        is_chain = len(evidence.consumers[x]) == 1 and sizes[1] == sizes[2]
        is_learned = first.weight.requires_grad and second.weight.requires_grad
        if is_chain and is_learned and not (is_bottleneck or is_one_term):
            problem = (
                f"it feeds {evidence.name(second.node)} with no activation in between, so the two "
                "can learn no more than one linear layer could."
            )
            fix = "Put an activation, such as tg.relu or nn.ReLU(), between them."
            yield Finding("missing_activation", evidence.name(x), problem, fix)
            return


def _is_view_of(start: Tensor, node: Tensor) -> bool:
    return node is start or is_rearranged(node)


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
        them = "them" if len(names) > 1 else "it"
        yield Finding(
            "unreached",
            listed(names),
            f"the loss does not depend on {them}, so training cannot change {them}.",
            f"Use {them} in forward, and look for a .detach(), .data, .numpy(), no_grad or "
            f"argmax on the way to the loss. To freeze {them}, set requires_grad = False.",
        )
