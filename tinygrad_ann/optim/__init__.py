"""Optimisers and learning-rate schedules."""

from tinygrad_ann.optim.first_order import SGD, Adam
from tinygrad_ann.optim.optimizer import Optimizer

__all__ = ["Optimizer", "SGD", "Adam"]
