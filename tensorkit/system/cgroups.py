"""The CPU and memory quotas that Linux containers set, in control groups of version 1 or 2."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator

_MAX_DIGITS = 20


def cpu_quota(proc: str = "/proc/self") -> int | None:
    """How many cores' worth of time this process may use, rounded up. None if there is no quota."""
    quotas = []
    for folder in _folders("cpu", proc):
        words = _read(folder, "cpu.max").split() or [
            _read(folder, "cpu.cfs_quota_us"),
            _read(folder, "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and all(_positive(word) for word in words):
            quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def memory_quota(proc: str = "/proc/self") -> int | None:
    """How many bytes this process may use. None, or a huge number, if there is no quota."""
    texts = (
        _read(folder, "memory.max") or _read(folder, "memory.limit_in_bytes")
        for folder in _folders("memory", proc)
    )
    return min((int(text) for text in texts if _positive(text)), default=None)


def _positive(text: str) -> bool:
    """Whether `text` is a count of up to 64 bits, and not "max", -1 or junk."""
    return text.isdecimal() and len(text) <= _MAX_DIGITS and int(text) > 0


def _folders(controller: str, proc: str) -> Iterator[str]:
    """The folder of this process's group and those of its ancestors, whose quotas bind it too."""
    groups = {}  # by controller, which is "" in version 2
    for line in _read(proc, "cgroup").split("\n"):
        names, _, path = line.partition(":")[2].partition(":")
        groups.update(dict.fromkeys(names.split(","), path))
    for line in _read(proc, "mountinfo").split("\n"):
        mount, _, kind = line.partition(" - ")
        if kind.startswith("cgroup2 "):
            group = groups.get("")
        elif kind.startswith("cgroup ") and controller in kind.split()[-1].split(","):
            group = groups.get(controller)
        else:
            continue
        paths = [_unescaped(path) for path in mount.split(" ")[3:5]]
        if len(paths) < 2 or not all(path and "\0" not in path for path in (*paths, group or "/")):
            continue
        root, top = paths
        # A container often sees its own group mounted as the top, under a name from the host.
        below = os.path.relpath(group or root, root).split(os.sep)
        parts = [] if below[0] in (".", "..") else below
        for depth in range(len(parts) + 1):
            yield os.path.join(top, *parts[:depth])


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path) if "\\" in path else path


def _read(folder: str, name: str) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return os.fsdecode(file.read()).strip()
    except (OSError, ValueError):  # the latter for a name that cannot be a path
        return ""
