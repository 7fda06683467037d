"""Separable filters."""

from tensorkit.backends.opencl.resample import separable as separable
