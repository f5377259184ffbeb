"""Derivatives of functions: gradients, Jacobians and Hessians, to any order."""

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

__all__ = ["grad", "gradcheck", "gradients", "hessian", "jacobian", "jvp", "value_and_grad", "vjp"]
