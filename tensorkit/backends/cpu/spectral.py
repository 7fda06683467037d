"""Fourier transforms of short rows, where NumPy's cost for each row shows."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.backends.cpu.doubts import unless
from tensorkit.core.dtypes import COMPLEX64, FLOAT32, INT64
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program

_LONGEST = 1024
_LONGEST_ALONE = 64  # with too few rows to fill the lanes
_LANES = 8


def _radices(length: int) -> list[int] | None:
    found = []
    for radix in (4, 2, 3, 5, 7, 11, 13):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return found if length == 1 else None


def _transform(name: str, inverse: bool, plan: Plan[None]) -> Program | None:
    (x,) = plan.inputs
    length, rows = max(x.shape[-1], plan.shape[-1]), x.size // x.shape[-1]
    if x.dtype not in (FLOAT32, COMPLEX64) or length > (_LONGEST if rows >= _LANES else _LONGEST_ALONE):
        return None
    if (radices := _radices(length)) is None:
        return None
    turns = np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length).view(float)
    turns[abs(turns) < 1e-12] = 0  # so that quarter turns are exact
    program = launch(
        "fft_rows",
        plan,
        {"x": x},
        {"turns": turns, "radices": np.array(radices, INT64)},
        rows=rows,
        length=length,
        terms=x.shape[-1],
        parts=x.dtype.itemsize // 4,
        out_terms=plan.shape[-1],
        out_parts=plan.dtype.itemsize // 4,
        passes=len(radices),
        inverse=inverse,
    )
    # Which terms an infinity or a NaN reaches depends on the order of the sums.
    return unless(lambda _, x: not np.isfinite(x.reshape(-1).view(FLOAT32)).all(), name, plan, program)


for _name in ("FFT", "RFFT", "IFFT", "IRFFT"):
    binder("cpu", _name)(partial(_transform, _name, _name.startswith("I")))
