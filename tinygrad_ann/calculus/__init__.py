"""Derivatives of functions: gradients, Jacobians and Hessians, to any order."""
