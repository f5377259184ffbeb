"""Neurons, layers and losses."""

from tinygrad_ann.nn.dense import Linear
from tinygrad_ann.nn.module import Buffer, Module, Parameter

__all__ = ["Buffer", "Linear", "Module", "Parameter"]
