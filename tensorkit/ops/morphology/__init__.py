"""Sliding maxima and minima: dilation, erosion, and their gradients."""
