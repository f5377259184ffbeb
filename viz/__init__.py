"""Pictures of graphs, networks and training."""

from viz.chain_rule import graph
from viz.layers import layers
from viz.network import network
from viz.plots.boundary import decision_boundary
from viz.plots.curves import activations, history
from viz.plots.grids import confusion, images
from viz.steps import walkthrough

__all__ = [
    "graph",
    "walkthrough",
    "network",
    "layers",
    "decision_boundary",
    "history",
    "activations",
    "confusion",
    "images",
]
