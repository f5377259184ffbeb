"""Optimisers and learning-rate schedules."""

from tinygrad_ann.optim.optimizer import Optimizer

__all__ = ["Optimizer"]
