"""Choosing a backend, and asking what the library is using."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tensorkit.core import context, registry
from tensorkit.core.checks import named_errors
from tensorkit.core.plan import HOST
from tensorkit.core.tensor import Tensor
from tensorkit.system.version import __version__


def _check(op: str, name: str) -> None:
    if name != "auto":
        with named_errors(op):
            registry.available_backend(name)


def set_backend(name: str) -> None:
    """Choose `"auto"`, `"cpu"`, `"opencl"` or `"numpy"` for every thread.

    Raises ValueError, with the reason and the remedy, if that backend cannot run here.
    """
    _check("set_backend", name)
    context.default_backend = name


def get_backend() -> str:
    """The backend chosen for this thread or task."""
    return context.chosen_backend()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Choose a backend for a block, in this thread or task alone.

    >>> with tk.use_backend("numpy"):
    ...     tk.get_backend()
    'numpy'
    """
    _check("use_backend", name)
    with context.opened(backend=name):
        yield


def synchronize() -> None:
    """Wait until every kernel launched on a device has finished."""
    for backend in registry.loaded_backends():
        backend.synchronize()


def memory() -> dict[str, int]:
    """Count what is alive: `tensors`, their `host_bytes` and `device_bytes`, and `pooled_bytes`.

    Memory that tensors share counts once. Pooled memory is free and kept for reuse. Ops keep no
    books, so this walks the Python heap: it is for finding leaks, not for a hot loop.
    """
    alive = [
        x for x in gc.get_objects() if issubclass(type(x), Tensor) and getattr(x, "_data", None) is not None
    ]
    host = {x._data.__array_interface__["data"][0]: x._spec.nbytes for x in alive if x.device == HOST}
    device = {id(x._data): x._spec.nbytes for x in alive if x.device != HOST}
    return {
        "tensors": len(alive),
        "host_bytes": sum(host.values()),
        "device_bytes": sum(device.values()),
        "pooled_bytes": sum(backend.pooled_bytes() for backend in registry.loaded_backends()),
    }


def empty_cache() -> None:
    """Give back the free memory that is pooled for reuse, on the host and on devices."""
    registry.calls.clear()
    for backend in registry.loaded_backends():
        backend.empty_pool()


def show_config() -> None:
    """Print the versions, and for each backend what it runs on or why it cannot run."""
    print(f"tensorkit {__version__}, Python {sys.version.split()[0]}, NumPy {np.__version__}, {sys.platform}")
    print(f"chosen backend: {get_backend()}")
    for name in registry.backend_names():
        backend = registry.backend(name)
        reason = backend.why_unavailable()
        print(f"{name}: {f'not available: {reason}' if reason else 'available'}")
        for fact, value in ({} if reason else backend.describe()).items():
            print(f"  {fact}: {value}")
