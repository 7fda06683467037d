"""Warps, sampling at any positions, and their gradients."""

from tensorkit.backends.opencl.warp import projective as projective
from tensorkit.backends.opencl.warp import sampling as sampling
