"""How many threads the C kernels may use."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from tensorkit.core.checks import integer, named_errors
from tensorkit.system import cgroups
from tensorkit.system.extension import affinity, native
from tensorkit.system.version import __version__

MAX_THREADS = 256

_count: int | None = None  # None until it is chosen or first needed
_known_to_threadpoolctl = False


def set_num_threads(n: int) -> None:
    """Set how many threads the C kernels use, for the whole process.

    Results do not depend on it.

    Args:
        n: From 1 to 256, the calling thread included.

    >>> before = tk.get_num_threads()
    >>> tk.set_num_threads(1)
    >>> tk.get_num_threads()
    1
    >>> tk.set_num_threads(before)
    """
    with named_errors("set_num_threads"):
        apply_count(integer(n, "n", 1, MAX_THREADS), chosen=True)


def get_num_threads() -> int:
    """How many threads a C kernel may use if this thread calls it now.

    Returns:
        The count that was set, or else the smallest of the CPU affinity, the container's CPU quota and
        `OMP_NUM_THREADS`. A threadpoolctl limit lowers either.

    >>> tk.get_num_threads() >= 1
    True
    """
    count = settle()
    return native.get_num_threads() if native else count


def settle() -> int:
    """Fix the count if nobody has. Waiting until now lets a worker set its affinity after the import."""
    _tell_threadpoolctl()
    return _count or _apply_environment() or apply_count(_available(), chosen=False)


def apply_count(count: int, chosen: bool) -> int:
    """Only a `chosen` count overrides the threadpoolctl limit that is in force."""
    global _count
    if native:
        native.set_num_threads(count, chosen)
    _count = count
    return count


def _apply_environment() -> int | None:
    text = os.environ.get("TENSORKIT_NUM_THREADS")
    if text and not (text.isdecimal() and 1 <= int(text) <= MAX_THREADS):
        raise ValueError(f"TENSORKIT_NUM_THREADS must be from 1 to {MAX_THREADS}, got {text!r}")
    return apply_count(int(text), chosen=True) if text else None


def _available() -> int:
    cores = len(affinity() or ()) or os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    limits = cores, cgroups.cpu_quota(), outermost.isdecimal() and int(outermost), MAX_THREADS
    return min(limit for limit in limits if limit)


def _tell_threadpoolctl() -> None:
    """A build without OpenMP has no runtime for threadpoolctl to find, so it registers itself.

    It never imports threadpoolctl, as that sets KMP_DUPLICATE_LIB_OK for the whole process.
    """
    global _known_to_threadpoolctl
    threadpoolctl: Any = sys.modules.get("threadpoolctl")
    if _known_to_threadpoolctl or not native or native.HAS_OPENMP or not hasattr(threadpoolctl, "register"):
        return
    _known_to_threadpoolctl = True

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = "openmp"  # so that callers who limit that API alone reach this build too
        internal_api = "tensorkit"
        filename_prefixes = ("_native",)
        check_symbols = ("tensorkit_native",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, count: int) -> None:
            set_num_threads(max(1, min(count, MAX_THREADS)))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)


_tell_threadpoolctl()
# A choice made now cannot be mistaken for one that overrides a later threadpoolctl limit.
with contextlib.suppress(ValueError):  # `settle` raises it again, so that importing never fails
    _apply_environment()
