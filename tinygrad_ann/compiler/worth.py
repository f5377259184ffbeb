"""Count a step's work, to tell how long a run must be for compiling to pay.

The rates are those of a laptop, and fixed: what is decided from them never depends on timing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tinygrad_ann.compiler.graph import Graph, Node

# In seconds.
EAGER_STEP, EAGER_OPERATION, EAGER_BYTE, EAGER_MULTIPLICATION = 50e-6, 3e-6, 0.15e-9, 25e-12
EAGER_UPDATE = 2e-9  # of one weight
COMPILING, COMPILING_OPERATION = 0.2, 0.2e-3
MOST_LOST = 0.7  # if the run ends with the epoch that was compiled


def multiplications(nodes: Iterable[Node]) -> float:
    """Roughly how many there are in products: for matrices, √(mk · kn · mn) is m·k·n."""
    products = (node for node in nodes if node.op and node.op.role in ("product", "convolution"))
    sizes = ([np.size(x.sample) for x in (node, *node.args[:2])] for node in products)
    return sum(math.sqrt(math.prod(each)) for each in sizes)


def steps_to_repay(graph: Graph, steps_per_epoch: int) -> int | None:
    """After how many steps eager code has cost half of what compiling does. None if too risky."""
    nodes = graph.nodes
    eager = (
        EAGER_STEP
        + EAGER_OPERATION * len(nodes)
        + EAGER_BYTE * sum(node.sample.nbytes for node in nodes)
        + EAGER_MULTIPLICATION * multiplications(nodes)
        + EAGER_UPDATE * sum(np.size(graph.inputs[at].sample) for at in graph.trained)
    )
    compiling = COMPILING + COMPILING_OPERATION * len(nodes)
    saved = steps_per_epoch * eager / 2
    return math.ceil(compiling / 2 / eager) if compiling - saved <= MOST_LOST else None


def most_operations(steps_per_epoch: int) -> float:
    """The size beyond which a graph is sure to get None above, and need not be looked at."""
    loss_each = COMPILING_OPERATION - steps_per_epoch * 2 * EAGER_OPERATION
    return 2 * MOST_LOST / loss_each if loss_each > 0 else math.inf
