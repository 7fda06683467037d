"""Fused kernels. src_c/kernels/fused/interpreter.c explains the tiles and the passes."""

from tensorkit.backends.cpu.fused import tables as tables
