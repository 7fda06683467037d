"""Choosing a backend, and asking what the library is using."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

import numpy as np

from tensorkit.core import context, registry, tracing
from tensorkit.core.checks import named_errors
from tensorkit.core.plan import HOST
from tensorkit.core.rehearsal import Blank
from tensorkit.core.tensor import Tensor
from tensorkit.system.extension import native
from tensorkit.system.version import __version__

# Editors offer the built-in names, and a registered backend may have any other.
BackendName: TypeAlias = Literal["auto", "cpu", "opencl", "numpy"] | str


def _check(op: str, name: str) -> None:
    if name != "auto":
        with named_errors(op):
            registry.available_backend(name)


def set_backend(name: BackendName) -> None:
    """Choose where kernels run, for every thread.

    Args:
        name: "auto", "cpu" (the C kernels), "opencl", "numpy", or a name given to `tk.register_backend`.

    Raises:
        ValueError: With the reason and the remedy, if that backend cannot run here.

    >>> before = tk.get_backend()
    >>> tk.set_backend("numpy")
    >>> tk.set_backend(before)
    """
    _check("set_backend", name)
    context.default_backend = name


def get_backend() -> str:
    """The backend chosen for this thread or task.

    Returns:
        The name given to the innermost open `use_backend`, or else to `set_backend` or in
        `TENSORKIT_BACKEND`, or else "auto".

    >>> with tk.use_backend("auto"):
    ...     tk.get_backend()
    'auto'
    """
    return context.chosen_backend()


@contextmanager
def use_backend(name: BackendName) -> Iterator[None]:
    """Choose a backend for a `with` block, in this thread or task alone.

    Args:
        name: "auto", "cpu" (the C kernels), "opencl", "numpy", or a name given to `tk.register_backend`.

    Yields:
        Nothing. The choice ends with the block.

    Raises:
        ValueError: With the reason and the remedy, if that backend cannot run here.

    >>> with tk.use_backend("numpy"):
    ...     tk.get_backend()
    'numpy'
    """
    _check("use_backend", name)
    with context.opened(backend=name):
        yield


def synchronize() -> None:
    """Wait until every kernel launched on a device has finished.

    Reading a tensor's values waits by itself, so this is for timing.

    >>> tk.synchronize()
    """
    for backend in registry.loaded_backends():
        backend.synchronize()


def memory() -> dict[str, int]:
    """Count the tensors that are alive, and the memory that they and the pools hold.

    Ops keep no books, so this walks the Python heap: it is for finding leaks, not for a hot loop.

    Returns:
        A dict of `tensors`, their `host_bytes` and `device_bytes`, in which shared memory counts once, and
        `pooled_bytes`, which is free and kept for reuse.

    >>> x = tk.zeros(1000, device="cpu")
    >>> tk.memory()["host_bytes"] >= x.nbytes
    True
    """
    classes = [Tensor]
    for known in classes:
        classes += known.__subclasses__()
    # An instance refers to its class. A list of all objects would also hold the tuples that other threads
    # are building, which then fail to grow.
    found = gc.get_referrers(*classes)
    alive = [x for x in found if issubclass(type(x), Tensor) and getattr(x, "_data", None) is not None]
    alive = [x for x in alive if not isinstance(x._data, tracing.Symbol | Blank)]
    host = {x._data.__array_interface__["data"][0]: x._spec.nbytes for x in alive if x.device == HOST}
    device = {id(x._data): x._spec.nbytes for x in alive if x.device != HOST}
    return {
        "tensors": len(alive),
        "host_bytes": sum(host.values()),
        "device_bytes": sum(device.values()),
        "pooled_bytes": (native.pooled_bytes() if native else 0)
        + sum(backend.pooled_bytes() for backend in registry.loaded_backends()),
    }


def empty_cache() -> None:
    """Give the system back the pooled memory and the cached plans and traces, on the host and on devices.

    >>> tk.empty_cache()
    >>> tk.memory()["pooled_bytes"]
    0
    """
    registry.forget_calls()
    for backend in registry.loaded_backends():
        backend.empty_pool()
    if native:  # the host's pool also holds downloads, and its heap the NumPy backend's results
        native.empty_pool()


def forget_plans() -> None:
    """As `empty_cache`, but the pooled memory stays."""
    registry.forget_calls()


@contextmanager
def loose_pool_fit() -> Iterator[None]:
    """Let a pooled block serve half its size, on all threads, for results of many sizes that soon die."""
    if native:
        native.set_loose_fit(True)
    try:
        yield
    finally:
        if native:
            native.set_loose_fit(False)


def show_config() -> None:
    """Print the versions, and for each backend what it runs on or why it cannot run.

    This loads the OpenCL drivers.

    >>> tk.show_config()  # doctest: +ELLIPSIS
    tensorkit ...
    numpy: available...
    """
    print(f"tensorkit {__version__}, Python {sys.version.split()[0]}, NumPy {np.__version__}, {sys.platform}")
    print(f"chosen backend: {get_backend()}")
    for name in registry.backend_names():
        backend = registry.backend(name)
        reason = backend.why_unavailable()
        print(f"{name}: {f'not available: {reason}' if reason else 'available'}")
        for fact, value in ({} if reason else backend.describe()).items():
            print(f"  {fact}: {value}")
