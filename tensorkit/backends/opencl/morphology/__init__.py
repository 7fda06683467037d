"""Sliding maxima and minima, and their gradients."""

from tensorkit.backends.opencl.morphology import argmax as argmax
from tensorkit.backends.opencl.morphology import dilation as dilation
from tensorkit.backends.opencl.morphology import flat as flat
