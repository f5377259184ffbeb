"""Pictures of graphs, networks and training."""

from viz.graphs.chain_rule import graph
from viz.layers import layers
from viz.network import network
from viz.pages.recorder import recorder
from viz.pages.walkthrough import walkthrough
from viz.plots.boundary import decision_boundary
from viz.plots.curves import activations, history
from viz.plots.descent import descent
from viz.plots.grids import confusion, images

__all__ = [
    "graph",
    "walkthrough",
    "network",
    "layers",
    "decision_boundary",
    "history",
    "recorder",
    "descent",
    "activations",
    "confusion",
    "images",
]
