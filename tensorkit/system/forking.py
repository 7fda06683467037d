"""Whether this process was forked from one that may have started an OpenCL driver.

A driver's threads do not survive a fork, so any call into it from the child can hang.
"""

from __future__ import annotations

import os
import sys

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, in the flags field of /proc/self/stat


def _is_forked() -> bool:
    try:
        with open("/proc/self/stat", "rb") as stat:
            return bool(int(stat.read().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


def _in_child() -> None:
    global driver_is_lost
    if "pyopencl" in sys.modules:
        driver_is_lost = True


# The hook below misses a fork that came before this import.
driver_is_lost = "pyopencl" in sys.modules and _is_forked()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
