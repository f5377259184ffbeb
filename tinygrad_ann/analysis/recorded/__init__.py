"""The pass that made a tensor, read from the engine's graph."""
