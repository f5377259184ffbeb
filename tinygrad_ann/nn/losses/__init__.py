"""Measure how wrong a prediction is.

Every loss is called as `loss(prediction, target, reduction="mean")`. A reduction of "sum" adds
the samples' losses up, and "none" keeps them apart. No loss broadcasts its prediction against its
target, and each computes in the prediction's dtype.
"""
