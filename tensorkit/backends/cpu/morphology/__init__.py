"""Sliding maxima and minima, and their gradients."""

from tensorkit.backends.cpu.morphology import argmax as argmax
from tensorkit.backends.cpu.morphology import dilation as dilation
from tensorkit.backends.cpu.morphology import flat as flat
