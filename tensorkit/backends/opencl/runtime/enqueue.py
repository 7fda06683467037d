"""Putting a kernel on the queue.

pyopencl asks for an event with every launch. On NVIDIA that takes the host and the card some 1.5 us each,
so the extension calls OpenCL itself and asks for none.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.system.extension import native

Enqueue = Callable[[tuple[Buffer, ...]], None]


def entry_points(cl: Any) -> tuple[int | None, ...]:
    """The addresses of two functions in the loader that pyopencl is linked to, or none."""
    if not native or sys.platform != "linux":
        return ()
    module = ctypes.CDLL(sys.modules[cl.Kernel.__module__].__file__)  # a look-up also searches what it links
    try:
        functions = module.clSetKernelArg, module.clEnqueueNDRangeKernel
    except AttributeError:  # the loader was linked statically
        return ()
    return tuple(ctypes.cast(function, ctypes.c_void_p).value for function in functions)


def enqueuer(gpu: Any, kernel: Any, items: tuple[int, ...], group: tuple[int, ...]) -> Enqueue:
    """A function that launches a pyopencl.Kernel on its first arguments. Call it under `queue_lock`."""
    plainly = functools.partial(_through_pyopencl, gpu, kernel, items, group)
    if not gpu.entry_points:
        return plainly
    addresses = (*gpu.entry_points, gpu.queue.int_ptr, kernel.int_ptr)
    directly: Enqueue = native.Enqueue(addresses, items, group, plainly).run
    return directly


def _through_pyopencl(
    gpu: Any, kernel: Any, items: tuple[int, ...], group: tuple[int, ...], buffers: tuple[Buffer, ...]
) -> None:
    for index, buffer in enumerate(buffers):
        kernel.set_arg(index, buffer.memory)
    gpu.cl.enqueue_nd_range_kernel(gpu.queue, kernel, items, group)
