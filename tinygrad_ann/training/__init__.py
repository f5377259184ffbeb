"""Fit a model, predict with it, and save it."""

from tinygrad_ann.training.evaluation import accuracy, predict
from tinygrad_ann.training.loop import fit
from tinygrad_ann.training.saving import load, save

__all__ = ["fit", "predict", "accuracy", "save", "load"]
