"""Standard draws from a NumPy Generator. The extension gives the same values as its methods, in less time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias, cast

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import Spec
from tensorkit.system.extension import native

Draw: TypeAlias = Callable[["np.random.Generator"], Array]

_LAYERS, _POSITIONS = 256, 2**23
_TAIL = 3.6541528853610088  # where it must start for that many layers to have one area


def uniform(spec: Spec) -> Draw:
    """float32 or float64 on [0, 1)."""
    if native:
        return cast(Draw, native.Draw(spec))
    return lambda generator: generator.random(spec.shape, spec.dtype)


def normal(spec: Spec) -> Draw:
    """float32 or float64, with mean 0 and variance 1."""
    # Off x86, NumPy may have been built to fuse a multiply with an add, and so to reject other samples.
    if native and spec.dtype is FLOAT32 and "sse2" in native.ISAS:
        return cast(Draw, native.Draw(spec, _ziggurat()))
    return lambda generator: generator.standard_normal(spec.shape, spec.dtype)


def integers(spec: Spec, low: int, high: int) -> Draw:
    """On [low, high), which the dtype must hold."""
    if native and 1 < high - low <= 2**32:
        return cast(Draw, native.Draw(spec, None, low, high - low))
    return lambda generator: generator.integers(low, high, spec.shape, spec.dtype)


@functools.cache
def _ziggurat() -> bytes:
    """The layers of src_c/runtime/draws.h: the lowest, which has the tail, and then the rest from the top."""

    def density(x: float) -> float:
        return math.exp(-x * x / 2)

    area = _TAIL * density(_TAIL) + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    ends = [_TAIL]
    while len(ends) < _LAYERS - 1:
        ends.insert(0, math.sqrt(-2 * math.log(area / ends[0] + density(ends[0]))))
    widths = np.array([area / density(_TAIL), *ends])
    inside = np.rint(np.array([_TAIL, 0, *ends[:-1]]) / widths * _POSITIONS)
    return np.stack([widths / _POSITIONS, inside, [1, *map(density, ends)]], 1).astype(FLOAT32).tobytes()
