"""The buffers that a scatter adds to (see opencl/warp/accumulate.cl)."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import launch
from tensorkit.backends.opencl.shared.windows import NO_GATE, Gate
from tensorkit.core.dtypes import FLOAT32, INT32
from tensorkit.core.plan import Shape, Spec, ceil_div, spec_of
from tensorkit.core.steps import Program

LONG_SUM = 4096  # the most additions to one pixel that go without compensation
_DOUBLE_SUMS_SM = 60  # from this NVIDIA generation on, an Accumulator of accumulator.cl is one double
_RESIDENT_ITEMS = 2048  # that a compute unit holds at once


def spec_of_sums(shape: Shape, compensated: bool) -> Spec:
    floats = 2 if device.current().nvidia_sm >= _DOUBLE_SUMS_SM else 4
    return spec_of((*shape, floats) if compensated else shape, FLOAT32)


def scatter_kernel(file: str, compensated: bool) -> str:
    """Both are in one program, so that a larger shape builds nothing."""
    return f"{file}.scatter_compensated" if compensated else f"{file}.scatter"


def gated_launch(
    name: str, output: Spec, inputs: list[Spec], gate: Gate, *, items: int, **params: Any
) -> Program:
    """Bind a kernel that loops over its items. With a gate, its `counts` are one more input."""
    if gate == NO_GATE:
        params["counts"] = np.zeros(1, INT32)
    else:
        inputs = [*inputs, spec_of((gate.at + 1,), INT32)]
    if gate.wanted:  # which is rare, and a GPU takes time to start even items that do nothing
        items = min(items, device.current().compute_units * _RESIDENT_ITEMS)
    return launch(name, output, inputs, items=items, gate=gate._asdict(), **params)


def clear(output: Spec, gate: Gate = NO_GATE) -> Program:
    """Bind the zeroing of a buffer of 32-bit values."""
    count = ceil_div(output.size, 4)
    return gated_launch("warp/sums.clear", output, [], gate, items=count, count=count)


def collect(shape: Shape, gate: Gate = NO_GATE) -> Program:
    """Bind the reading of compensated sums as floats."""
    dx, sums = spec_of(shape, FLOAT32), spec_of_sums(shape, compensated=True)
    return gated_launch("warp/sums.collect", dx, [sums], gate, items=dx.size, count=dx.size)
