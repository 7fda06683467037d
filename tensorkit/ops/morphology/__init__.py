"""Sliding maxima and minima: dilation, erosion, and their gradients."""

from tensorkit.ops.morphology.flat import closing, dilate, disk, erode, erosion2d, opening

# Stored pickles look for these here.
__all__ = ["closing", "dilate", "disk", "erode", "erosion2d", "opening"]
