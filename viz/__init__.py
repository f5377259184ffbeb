"""Pictures of graphs, networks and training."""
