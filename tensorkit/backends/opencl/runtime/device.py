"""The one OpenCL device of this process: its queue, its memory and its limits."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import threading
from collections import OrderedDict
from typing import Any

from tensorkit.backends.opencl.runtime import drivers, enqueue
from tensorkit.backends.opencl.runtime.drivers import Found, UnavailableError
from tensorkit.backends.opencl.runtime.locking import close_at_exit, slow_call, wait_for
from tensorkit.backends.opencl.runtime.memory import Pool
from tensorkit.backends.opencl.runtime.transfer import Transfers
from tensorkit.core import registry
from tensorkit.system import forking


class Device:
    """An open device. Binders may read its limits to choose between kernels."""

    def __init__(self, cl: Any, found: Found) -> None:
        handle = found.handle
        self.cl = cl  # the pyopencl module
        self.found = found
        self.is_gpu = found.kind == "gpu"
        # Kernels are specialised by channel count and window size only where that pays for the builds.
        self.specialises = self.is_gpu
        self.on_host = drivers.shares_host_memory(found)
        self.compute_units: int = handle.max_compute_units
        self.max_group: int = handle.max_work_group_size
        self.extensions = frozenset(handle.extensions.split())
        self.divides_exactly = bool(
            handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        )
        self.nvidia_sm = 0
        if found.platform == drivers.NVIDIA and "cl_nv_device_attribute_query" in self.extensions:
            self.nvidia_sm = 10 * handle.compute_capability_major_nv + handle.compute_capability_minor_nv
        # A driver may hold commands back until a flush, as Rusticl does. These two start at once.
        self.needs_flush = found.platform not in (drivers.NVIDIA, drivers.POCL)
        # Only on those two are launches without events tested.
        self.entry_points = () if self.needs_flush else enqueue.entry_points(cl)
        self.context = cl.Context([handle])
        self.queue = cl.CommandQueue(self.context)
        self.pool = Pool(cl, self.queue, found.name, self.on_host)
        self.transfers = Transfers(cl, self.queue, self.pool)
        self.programs: OrderedDict[Any, Any] = OrderedDict()  # see programs.py


opened: Device | None = None
_failure: str | None = None
_lock = threading.Lock()


def current() -> Device:
    """The device, opened on first use. Raises ValueError if there is none."""
    if opened is None:
        if reason := why_unavailable():
            raise ValueError(f"backend 'opencl' is not available: {reason}")
        assert opened is not None
    return opened


def was_tried() -> bool:
    """Whether `why_unavailable` would answer without loading a driver."""
    return opened is not None or _failure is not None or forking.driver_is_lost


def why_unavailable() -> str | None:
    global opened, _failure
    if forking.driver_is_lost:
        return drivers.FORKED
    if opened is None and _failure is None:
        with _lock:
            if opened is None and _failure is None:
                try:
                    close_at_exit(_finish)
                    opened = slow_call(_open)
                except UnavailableError as error:
                    _failure = str(error)
                except Exception as error:  # a broken driver must not take the C kernels with it
                    advice = drivers.cache_advice() or "Check the driver with `clinfo`"
                    _failure = f"OpenCL did not start ({type(error).__name__}: {error}). {advice}"
    return _failure


def _open() -> Device:
    cl = drivers.load_pyopencl()
    found = drivers.choose(drivers.find())
    drivers.check_linker(cl, found)
    # Every kernel needs these, and importing the second opens pyopencl's cache folder.
    importlib.import_module("pyopencl.tools")
    importlib.import_module("pyopencl.invoker")
    return Device(cl, found)


def _finish() -> None:
    """A driver that is unloaded while it builds or runs a kernel can crash the process."""
    if opened is not None:
        with contextlib.suppress(Exception):
            wait_for(opened.cl, opened.queue)


def _abandon() -> None:
    """In a forked child, keep the device's objects for ever: even freeing them calls the driver."""
    global opened
    if _lock.locked():  # the thread that was opening the device is gone
        forking.driver_is_lost = True
    if opened is not None:
        blocks = opened.pool.abandon(drivers.FORKED)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object((opened, blocks, registry.calls.copy())))
        registry.calls.clear()
        opened = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
