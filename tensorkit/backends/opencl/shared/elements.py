"""The host's side of opencl/shared/elements.cl."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorkit.backends.opencl.runtime.arguments import divisor_bytes
from tensorkit.core.dtypes import BOOL, FLOAT32, INT16, INT32, INT64, UINT8, UINT16, Array

WIDEST_UNIT = 16  # the bytes of a uint4
_TYPES = {"F32": FLOAT32, "U8": UINT8, "U16": UINT16, "I32": INT32, "BOOL": BOOL, "I16": INT16, "I64": INT64}
TYPE_CODES = {dtype: code for code, dtype in enumerate(_TYPES.values())}
TYPE_DEFINES = {name: TYPE_CODES[dtype] for name, dtype in _TYPES.items()}


def axes_table(shape: Sequence[int], *strides: Sequence[int]) -> Array:
    """What `offsets_of` reads, for up to four tensors' strides along `shape`."""
    table = np.zeros((len(shape) or 1, 6), np.int64)
    for row, axis in enumerate(reversed(range(len(shape)))):
        table[row, :2] = np.frombuffer(divisor_bytes(shape[axis]), np.int64)
        table[row, 2 : 2 + len(strides)] = [steps[axis] for steps in strides]
    return table


def widest_unit(*byte_counts: int) -> int:
    """The largest power of two up to 16 that divides them all."""
    return math.gcd(WIDEST_UNIT, *byte_counts)
