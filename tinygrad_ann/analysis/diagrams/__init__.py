"""A pass as boxes joined by edges, small enough to read."""
