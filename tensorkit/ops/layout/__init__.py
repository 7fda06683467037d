"""Ops that only move elements: each plan is a list of strided copies."""

from tensorkit.ops.layout.rearrange import (
    broadcast_to,
    concat,
    mirror_pad,
    pad,
    reverse,
    stack,
    tile,
    transpose,
)

# Stored pickles look for these here.
__all__ = ["broadcast_to", "concat", "mirror_pad", "pad", "reverse", "stack", "tile", "transpose"]
