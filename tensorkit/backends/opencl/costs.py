"""Whether host data should make the trip to a GPU and back.

The constants come from `benchmarks/auto.py`; docs/devices.md names the machine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorkit.backends.opencl.morphology.dilation import is_flat
from tensorkit.backends.opencl.runtime import device, transfer
from tensorkit.core import registry, threads
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import AnyPlan, Spec

_TRIP_SECONDS = 1.5e-4  # an upload, a launch and a read-back of nothing
_COPY_RATE = 6.2e9  # bytes a second that one thread moves to or from the device
_BUS_RATE = 12e9  # and that any number of them do
_CORE_RATE = 2.1e10  # units of a plan's cost that one core does in a second
# By a part of the kernel's name. Pools are separable, so they cost far less than their taps.
_CORE_RATES = {"Transform": 9e9, "MatMul": 8e10, "Conv2D": 8e10, "Pool": math.inf}
_UNIT_RATE = 7e10  # and that one compute unit of a GPU does
_SHARED_UNIT_RATE = 5e9  # for a GPU inside the processor, whose units are far smaller. Not measured.
_MARGIN = 0.95  # the GPU must be ahead by this, since the host's time is the surer estimate
START_SECONDS = 1.0  # to load a driver and build a first program

_forgone = 0.0  # the seconds that a GPU would have saved so far


def _seconds_saved(name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> float:
    """By running there. Until the device is open, it is taken to be endlessly fast."""
    moved = [*(spec.nbytes for spec in inputs), math.prod(plan.shape) * plan.dtype.itemsize]
    rate = next((rate for part, rate in _CORE_RATES.items() if part in name), _CORE_RATE)
    on_host = plan.cost / rate / threads.get_num_threads() ** 0.92
    there = _TRIP_SECONDS + sum(n / min(_COPY_RATE * transfer.copiers(n) ** 0.4, _BUS_RATE) for n in moved)
    if gpu := device.opened:
        there += plan.cost / (gpu.compute_units * (_SHARED_UNIT_RATE if gpu.on_host else _UNIT_RATE))
    return float(on_host * _MARGIN - there)


def _has_gpu() -> bool:
    return not device.why_unavailable() and device.current().is_gpu


def offload_test(name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> Callable[..., bool] | None:
    """None if this call is better on the host. Otherwise a last check, to make on its arrays."""
    saved = _seconds_saved(name, plan, inputs)
    if saved <= 0 or (name, "opencl") not in registry.binders or (device.was_tried() and not _has_gpu()):
        return None
    is_open = device.opened is not None

    def worthwhile(*arrays: Array) -> bool:
        global _forgone
        if name == "Dilation2D" and is_flat(arrays[1].tobytes(), arrays[1].dtype):
            return False  # the plan's cost counts every tap, and a flat filter skips most
        if is_open:
            return True
        # Starting a driver only pays once it would have saved as much as it takes.
        _forgone += saved
        if _forgone >= START_SECONDS or device.was_tried():
            device.why_unavailable()
            registry.calls.clear()  # they were chosen without knowing the device
        return False

    return worthwhile
