"""Derivatives of functions: gradients, Jacobians and Hessians, to any order; and `vmap`."""

from tinygrad_ann.calculus.checking import gradcheck
from tinygrad_ann.calculus.derivatives import (
    grad,
    gradients,
    hessian,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)
from tinygrad_ann.calculus.mapping import vmap
from tinygrad_ann.calculus.trees import ravel_tree

__all__ = [
    "grad",
    "gradcheck",
    "gradients",
    "hessian",
    "jacobian",
    "jvp",
    "value_and_grad",
    "ravel_tree",
    "vjp",
    "vmap",
]
