"""Sliding maxima and minima, and their gradients."""

from tensorkit.backends.numpy.morphology import argmax as argmax
from tensorkit.backends.numpy.morphology import dilation as dilation
from tensorkit.backends.numpy.morphology import flat as flat
