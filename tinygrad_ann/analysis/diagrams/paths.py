"""Follow the paths from a result back to one input. Their products add up to its gradient."""

from __future__ import annotations

import math
from typing import NamedTuple

from tinygrad_ann.analysis.diagrams.boxes import Box, Diagram, Edge
from tinygrad_ann.engine.values import Value


class Path(NamedTuple):
    """The `names` along one path, the local derivatives between them, and their `product`."""

    names: list[str]
    factors: list[float]
    product: float


class Paths(NamedTuple):
    """How many paths there are in all, the `largest` ones, and the sum over the `rest`.

    Only paths through single numbers have products. With arrays on the way, none is listed.
    """

    in_all: int
    largest: list[Path]
    rest: float


class _Trail(NamedTuple):
    product: float
    edge: Edge | None = None
    before: _Trail | None = None


def paths_to_wrt(diagram: Diagram, most: int, total: Value) -> Paths:
    """Count the paths of an unshrunk diagram, and list the `most` largest, in linear time."""
    on_paths = diagram.leading_to_wrt()
    root, *boxes = (box for box in reversed(diagram.boxes) if box in on_paths)
    counts = {root: 1}
    for box in boxes:
        counts[box] = sum(counts[edge.target] for edge in box.senders)
    end = boxes[-1] if boxes else root
    if not all(box.is_scalar for box in on_paths):
        return Paths(counts[end], [], math.nan)

    def times(upstream: float, edge: Edge) -> float:
        """If the engine has found a `total` in spite of some 0 × ∞, it took that for 0."""
        assert edge.local is not None
        product = upstream * edge.local
        return 0.0 if math.isnan(product) and not math.isnan(total) else product

    # The largest paths to a box continue the largest paths to its consumers.
    trails: dict[Box, list[_Trail]] = {root: [_Trail(1.0)]}
    rest = {root: 0.0}
    for box in boxes:
        longer = [
            _Trail(times(trail.product, edge), edge, trail)
            for edge in box.senders
            for trail in trails[edge.target]
        ]
        longer.sort(
            key=lambda trail: -math.inf if math.isnan(trail.product) else -abs(trail.product)
        )
        trails[box] = longer[:most]
        rest[box] = sum(trail.product for trail in longer[most:])
        unlisted = (edge for edge in box.senders if counts[edge.target] > most)
        rest[box] += sum(times(rest[edge.target], edge) for edge in unlisted)
    return Paths(counts[end], [_path(trail, root) for trail in trails[end]], rest[end])


def _path(end: _Trail, root: Box) -> Path:
    names, factors = [], []
    trail: _Trail | None = end
    while trail is not None and trail.edge is not None:
        names.append(trail.edge.source.name)
        factors.append(math.nan if trail.edge.local is None else trail.edge.local)
        trail = trail.before
    return Path([root.name, *names[::-1]], factors[::-1], end.product)
