"""Sizes that are refused before any memory is asked for."""

from __future__ import annotations

import functools
import math
import os
import sys
from contextvars import ContextVar

from tensorkit.core.checks import MAX_RANK
from tensorkit.core.plan import Shape, Spec
from tensorkit.system import cgroups

# Lowered while a model runs, whose file may ask for any shape.
max_elements: ContextVar[float] = ContextVar("tensorkit_max_elements", default=math.inf)


@functools.cache
def host_memory() -> int:
    """The most bytes that this process can hold: the machine's memory, or its container's quota."""
    return min(_physical_memory(), cgroups.memory_quota() or sys.maxsize, sys.maxsize)


def _physical_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its size and the load, then the total
        return int(status[1]) if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else sys.maxsize
    try:
        pages = os.sysconf("SC_PHYS_PAGES")
        return pages * os.sysconf("SC_PAGE_SIZE") if pages > 0 else sys.maxsize
    except (AttributeError, ValueError, OSError):
        return sys.maxsize


def check_elements(shape: Shape, count: int) -> None:
    if count > max_elements.get():
        raise ValueError(f"shape {shape} is past the limit of {max_elements.get():,} elements")


def check_output(spec: Spec) -> None:
    count = spec.size or math.prod(n for n in spec.shape if n)
    check_elements(spec.shape, count)
    if spec.ndim > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} axes, got {spec.ndim}")
    # Allocation is lazy, so without this an impossible output would end in a killed process.
    if spec.nbytes > host_memory():
        raise MemoryError(
            f"a {spec.dtype} result of shape {spec.shape} needs {spec.nbytes:,} bytes, "
            f"and this machine has {host_memory():,}"
        )
    if count * spec.dtype.itemsize > sys.maxsize:
        raise ValueError(f"shape {spec.shape} is too large, even for an empty tensor")
