"""Optimisers, learning-rate schedules and gradient clipping."""

from tinygrad_ann.optim.clipping import clip_grad_norm_, clip_grad_value_
from tinygrad_ann.optim.first_order import SGD, Adam, AdamW, RMSprop
from tinygrad_ann.optim.lbfgs import LBFGS
from tinygrad_ann.optim.lr_scheduler import (
    CosineAnnealingLR,
    LambdaLR,
    LinearLR,
    OneCycleLR,
    Schedule,
    SequentialLR,
    StepLR,
)
from tinygrad_ann.optim.optimizer import Optimizer
from tinygrad_ann.optim.settings import Setting

__all__ = [
    "Optimizer",
    "Setting",
    "SGD",
    "Adam",
    "AdamW",
    "RMSprop",
    "LBFGS",
    "Schedule",
    "StepLR",
    "CosineAnnealingLR",
    "OneCycleLR",
    "LambdaLR",
    "LinearLR",
    "SequentialLR",
    "clip_grad_norm_",
    "clip_grad_value_",
]
