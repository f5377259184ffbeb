"""The picture of a graph: what its boxes and arrows say, and where they go."""
