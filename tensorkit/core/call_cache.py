"""The cache of planned and bound calls: what tells two calls apart, and how much it may hold."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorkit.core import registry
from tensorkit.core.plan import Spec
from tensorkit.core.selection import Call
from tensorkit.core.steps import Branch, Program, Step

MAX_CALLS = 2048
MAX_BYTES = 64 << 20

Key = tuple[Any, ...]

_held_bytes = 0


def exact(value: Any) -> Any:
    """An attr in a form whose `==` tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(exact, value)
    if isinstance(value, float | complex):
        return type(value), value, math.copysign(1, value.real), math.copysign(1, value.imag)
    return type(value), value


def ambiguous(attrs: Mapping[str, Any], kernel: registry.Kernel) -> tuple[tuple[str, Any], ...]:
    """The attrs for which an equal value could give another result.

    The built-in plans treat equal numbers alike, but for the sign of zero. Nothing is known of others.
    """
    if kernel.name in registry.user_kernels:
        return tuple(attrs.items())
    numbers = [(label, value) for label, value in attrs.items() if isinstance(value, int | float | complex)]
    return tuple((label, value) for label, value in numbers if value == 0 or isinstance(value, complex))


def store(key: Key, call: Call) -> None:
    """Keep a call, unless it alone would overfill the cache."""
    global _held_bytes
    size = bytes_in((key, call.plan.geometry, call.program), set())
    if call.fallback:
        size *= 2  # it binds the plan a second time, for another backend
    calls = registry.calls
    if size > MAX_BYTES:
        calls.epoch = object()  # so that no shortcut keeps it either
        return
    if not calls or len(calls) >= MAX_CALLS or _held_bytes + size > MAX_BYTES:
        calls.clear()
        _held_bytes = 0
    _held_bytes += size
    calls[key] = call


def bytes_in(value: Any, seen: set[int]) -> int:
    """About how much memory a key, a geometry or a program keeps alive, on the host and on a device."""
    if value is None or isinstance(value, int | float | str | Spec):
        return 32
    if id(value) in seen:
        return 0
    seen.add(id(value))
    if isinstance(value, np.ndarray):
        return bytes_in(value.base, seen) if isinstance(value.base, np.ndarray) else value.nbytes
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, Branch):
        return value.nbytes
    if isinstance(value, Program):
        value = [*(step.launch for step in value.steps if isinstance(step, Step)), *value.constants.values()]
    elif isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, tuple | list):  # a launch has tables, and a device's buffer a capacity
        value, own = getattr(value, "tables", ()), getattr(value, "capacity", 0)
        return int(own) + sum(bytes_in(table, seen) for table in value)
    return sum(bytes_in(item, seen) for item in value)
