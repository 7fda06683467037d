"""Loading the C extension.

This happens at import, since threadpoolctl can only limit an OpenMP runtime that is already loaded.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from typing import Any


def affinity() -> set[int] | None:
    """The cores that this thread may run on, where the system tells them."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None


def _load() -> tuple[Any, str | None]:
    cores = affinity()
    try:
        return importlib.import_module("tensorkit._native"), None
    except ImportError as error:
        return None, (
            f"the C extension did not load ({error}). Reinstall tensorkit; "
            "in a source checkout, build it in place with `pip install -e .`"
        )
    finally:
        # Under OMP_PROC_BIND, libgomp pins the thread that loads it, and all that thread's children.
        if cores and affinity() != cores:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(0, cores)


native, failure = _load()
