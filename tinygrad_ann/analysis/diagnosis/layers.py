"""Find layers that cannot learn well, because of their weights or of what they are fed.

The thresholds are strict on purpose: healthy networks have some idle units and uneven gradients.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tinygrad_ann.analysis.diagnosis.evidence import Evidence, WeightUse
from tinygrad_ann.analysis.diagnosis.findings import Finding
from tinygrad_ann.analysis.recorded.provenance import (
    before_rearranging,
    is_weight,
    live_inputs,
    op_name,
    rows_of_neurons,
)
from tinygrad_ann.engine.tensor import Tensor
from tinygrad_ann.engine.values import Value

LARGE_INPUT, SMALL_INPUT = 25, 1e-3
LARGE_TARGET = 1e3
FLAT_BEYOND = {"tanh": 2.0, "sigmoid": 4.0}  # where the slope is down to 7% of its peak
SATURATED_SHARE, DEAD_SHARE = 0.6, 0.9
FEW, MANY = 4, 32  # samples needed to judge a whole layer, and to judge single units
VANISHING, EXPLODING = 5e3, 1e3
STEEPEST_STEP = 30  # a bigger drop at one layer is a deliberate small gain, not a trend


def unscaled_inputs(evidence: Evidence) -> Iterator[Finding]:
    """A first layer is fed numbers far from 1 in size."""
    for uses, table in _first_layers(evidence):
        data = table.astype(float)
        if not data.size or not np.isfinite(data).all():
            continue
        sizes = np.abs(data)
        large = np.sqrt(np.mean(sizes**2)) > LARGE_INPUT or (
            len(sizes) >= FEW and np.median(sizes, axis=0).max() > LARGE_INPUT
        )
        small = 0 < sizes.max() < SMALL_INPUT and len(sizes) >= MANY
        if (large or small) and not evidence.has_learned(uses, margin=2):
            yield Finding(
                "unscaled_inputs",
                evidence.name(uses[0]),
                f"its inputs run from {data.min():.3g} to {data.max():.3g}, but initial weights "
                "and learning rates are made for inputs of about 1.",
                "Standardise each feature, (x - x.mean(0)) / x.std(0), or divide pixels by 255.",
            )
            return


def _first_layers(evidence: Evidence) -> Iterator[tuple[list[Tensor], Value]]:
    """Each layer that is applied to data: its nodes, and that data as (samples, features)."""
    uses: defaultdict[Tensor, list[WeightUse]] = defaultdict(list)
    for layer in evidence.layers.values():
        uses[layer.weight].append(layer)
    for layers in uses.values():
        first = layers[0]
        if not op_name(first.data):
            data = first.node.record.seen[1 - first.position]
            yield [layer.node for layer in layers], first.by_unit(data)
    for node in evidence.nodes:
        # An LSTM joins its data to its weights, and then is one operation.
        if op_name(node) == "concatenate" and any(map(_is_joined_weights, live_inputs(node))):
            for position, data in enumerate(node.record.seen):
                if position not in node.record.live and np.any(data):
                    yield [node], np.reshape(data, (-1, 1))


def _is_joined_weights(x: Tensor) -> bool:
    joined = before_rearranging(x)
    return op_name(joined) == "concatenate" and is_weight(joined.record.inputs[0])


def unscaled_targets(evidence: Evidence) -> Iterator[Finding]:
    """A network with hidden layers is asked for numbers far larger than those that it gives."""
    last_layers = {layer for node, layer in evidence.next_layer.items() if node in evidence.layers}
    for node in evidence.nodes if last_layers else ():
        if (
            op_name(node) not in ("squared_error", "huber", "subtract")
            or len(node.record.live) != 1
        ):
            continue
        position = node.record.live[0]
        if (
            evidence.layer_behind(before_rearranging(node.record.inputs[position]))
            not in last_layers
        ):
            continue
        outputs, targets = (
            node.record.seen[position],
            np.asarray(node.record.seen[1 - position], float),
        )
        if node in evidence.next_layer or not node.size:
            continue
        typical = np.median(np.abs(targets))
        if typical > LARGE_TARGET and np.median(np.abs(outputs)) < typical / 10:
            yield Finding(
                "unscaled_targets",
                evidence.name(node),
                f"the targets are typically {typical:.3g} in size, but initial weights and "
                "learning rates are made for outputs of about 1.",
                "Train on (y - y.mean(0)) / y.std(0), and scale the predictions back.",
            )
            return


def identical_units(evidence: Evidence) -> Iterator[Finding]:
    """All the units of a hidden layer have the same weights."""
    layers = {layer.weight: layer for layer in evidence.layers.values()}.values()
    copies = [layer.node for layer in layers if _has_identical_units(evidence, layer)]
    places = []
    if copies:
        units = evidence.layers[copies[0]].by_unit(copies[0].record.output).shape[1]
        places.append((_first_of(evidence, copies), units))
    for depth, row in enumerate(rows_of_neurons(evidence.nodes)[:-1], 1):
        distinct = {tuple(w.item() for w in [*neuron.weights, neuron.bias]) for neuron in row}
        if len(distinct) == 1 < len(row):
            places.append((f"the Neurons of hidden layer {depth}", len(row)))
    for where, units in places[:1]:
        yield Finding(
            "identical_units",
            where,
            f"all {units} units have the same weights, so they compute the same feature.",
            "Start the weights at random values, as the layers do by default, not at a constant.",
        )


def _has_identical_units(evidence: Evidence, layer: WeightUse) -> bool:
    node, following = layer.node, evidence.next_layer.get(layer.node)
    weights = node.record.seen[layer.position]
    if following is None or weights.ndim < 2 or not layer.weight.requires_grad:
        return False
    units_first = layer.is_convolution or layer.position == 0
    weights = weights.reshape(len(weights), -1).T if units_first else layer.by_unit(weights)
    if weights.shape[1] < 2 or not _columns_agree(weights):
        return False
    if not weights.any():
        # Zero is a sound start for a side branch, whose units get different gradients.
        passed_on = following.by_unit(following.node.record.seen[1 - following.position])
        return _columns_agree(passed_on) and _columns_agree(layer.by_unit(evidence.gradients[node]))
    # Parallel units with different biases can be a design, as in XOR solved by hand.
    biased = [x for x in evidence.consumers[node] if op_name(x) == "add" and x.shape == node.shape]
    if _columns_agree(layer.by_unit((biased or [node])[0].record.output)):
        return True
    return len(weights) > 1 and weights.shape[1] > 2 and not evidence.has_learned([node])


def _columns_agree(table: Value) -> bool:
    return bool(np.abs(table - table[:, :1]).max() <= 1e-5 * np.abs(table).max())


def _first_of(evidence: Evidence, nodes: list[Tensor]) -> str:
    others = len(nodes) - 1
    more = f", and {others} later layer{'s' * (others > 1)}" if others else ""
    return evidence.name(nodes[0]) + more


def _activations(evidence: Evidence, name: str) -> Iterator[tuple[list[Tensor], Value, int]]:
    """Each layer that ends in this activation: its nodes, their inputs by unit, and its samples."""
    groups: defaultdict[Tensor, list[tuple[WeightUse, Tensor]]] = defaultdict(list)
    for node in evidence.nodes:
        if op_name(node) == name and (layer := evidence.layer_behind(node.record.inputs[0])):
            groups[layer.weight].append((layer, node))
    for uses in groups.values():
        layer, nodes = uses[0][0], [node for _, node in uses]
        tables = [layer.by_unit(node.record.seen[0]) for node in nodes]
        if len({table.shape[1] for table in tables}) == 1:
            data = layer.node.record.seen[1 - layer.position]
            batch = data if layer.position else np.transpose(data)
            yield nodes, np.concatenate(tables), len(np.atleast_2d(batch))


def dead_units(evidence: Evidence) -> Iterator[Finding]:
    """Nearly all of a layer's ReLUs are off for every sample."""
    for nodes, inputs, samples in _activations(evidence, "relu"):
        is_unit = (
            nodes[0] in evidence.next_layer or nodes[0].record.scope
        )  # and not part of a hinge loss
        if not is_unit or not inputs.any():
            continue
        highest, units = inputs.max(0), inputs.shape[1]
        dead = highest <= 0
        far_below = highest < -5 * np.maximum(inputs.std(0), 1)
        # Half of a healthy layer may be off for a batch, and all of a narrow one for a sample.
        whole_layer = dead.all() and (samples >= FEW or units >= MANY)
        nearly_all = dead.mean() >= DEAD_SHARE and samples >= MANY and units >= 16
        driven_off = far_below.mean() >= 0.5 and samples >= FEW
        if whole_layer or ((nearly_all or driven_off) and not evidence.has_learned(nodes)):
            yield Finding(
                "dead_units",
                evidence.name(nodes[0]),
                f"{dead.sum()} of {units} units are off for every sample in the batch, so their "
                "weights get no gradient and they cannot recover.",
                "Start again with a lower learning rate and no large negative biases, or use "
                "leaky_relu.",
            )
            return


def saturated_units(evidence: Evidence) -> Iterator[Finding]:
    """Most of a layer's tanh or sigmoid units sit where the curve is flat."""
    for name, limit in FLAT_BEYOND.items():
        for nodes, inputs, samples in _activations(evidence, name):
            share = np.mean(np.abs(inputs) > limit)
            if share >= SATURATED_SHARE and samples >= FEW and not evidence.has_learned(nodes):
                yield Finding(
                    "saturated_units",
                    evidence.name(nodes[0]),
                    f"{share:.0%} of its inputs lie beyond ±{limit:g}, where {name} is flat and "
                    "lets almost no gradient through.",
                    "Scale the inputs, and start with weights of about 1/√n_in.",
                )
                return


def gradient_flow(evidence: Evidence) -> Iterator[Finding]:
    """The gradient shrinks or grows by orders of magnitude on its way back through the layers."""
    stages = _stages(evidence)
    norms = [max(_gradient_norm(evidence, node) for node in stage) for stage in stages]
    if not stages or not any(norms):
        return
    final = [node for node in evidence.layers if node not in evidence.next_layer]
    last = max(_gradient_norm(evidence, node) for node in final)
    drops = np.diff(np.log([norm for norm in norms if norm]))
    steepest = np.log(STEEPEST_STEP)
    if np.clip(drops, -steepest, steepest).sum() > np.log(VANISHING):
        kind, verb = "vanishing_gradients", "shrinks"
        fix = (
            "Use ReLU with weights of about √(2/n_in), fewer layers, residual connections or "
            "normalisation."
        )
    elif norms[0] > EXPLODING * last > 0:
        kind, verb = "exploding_gradients", "grows"
        fix = "Start with weights of about 1/√n_in, or give the optimiser a max_grad_norm."
    else:
        return
    if not evidence.has_learned(stages[0]):
        problem = f"the gradient {verb} from {last:.2g} at the last layer to {norms[0]:.2g} here."
        yield Finding(kind, evidence.name(stages[0][0]), problem, fix)


def _gradient_norm(evidence: Evidence, node: Tensor) -> float:
    return float(np.linalg.norm(np.asarray(evidence.gradients[node], float)))


def _stages(evidence: Evidence) -> list[list[Tensor]]:
    """The layers' nodes, grouped by how many layers precede the first use of their weight."""
    depths: dict[Tensor, int] = {}
    first_use: dict[Tensor, int] = {}
    stages = defaultdict(list)
    for node in evidence.nodes:
        depths[node] = max((depths[x] for x in live_inputs(node)), default=0)
        if layer := evidence.layers.get(node):
            stages[first_use.setdefault(layer.weight, depths[node])].append(node)
            depths[node] += 1
    return [stages[depth] for depth in sorted(stages)]
