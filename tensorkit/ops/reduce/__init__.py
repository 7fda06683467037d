"""Reductions, scans and softmax."""

from tensorkit.ops.reduce.reductions import all, any, argmax, argmin, max, mean, min, prod, sum

# Stored pickles look for these here.
__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "sum"]
