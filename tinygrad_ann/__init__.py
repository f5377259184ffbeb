"""A reverse-mode autodiff engine on NumPy, with neural networks built on it."""

# First, because it ties Tensor and the operations together.
from tinygrad_ann import engine as engine  # isort: skip

from tinygrad_ann import data as data
from tinygrad_ann import nn as nn
from tinygrad_ann import optim as optim
from tinygrad_ann.analysis import *  # noqa: F403
from tinygrad_ann.analysis.diagnosis import diagnose as diagnose
from tinygrad_ann.calculus import *  # noqa: F403
from tinygrad_ann.compiler import compile as compile
from tinygrad_ann.engine.custom import primitive as primitive
from tinygrad_ann.engine.mode import no_grad as no_grad
from tinygrad_ann.engine.random import manual_seed as manual_seed
from tinygrad_ann.engine.tensor import Tensor as Tensor
from tinygrad_ann.ops import *  # noqa: F403
from tinygrad_ann.training import *  # noqa: F403

__version__ = "0.2.0"
