"""Fit a model, predict with it, and save it."""
