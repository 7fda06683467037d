"""The cost model that decides whether host data is worth copying to a GPU and back.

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

_LATENCY_SECONDS = 1.5e-4  # of an upload, a launch and a download of no bytes
_COPY_RATE = 6.2e9  # bytes a second that one thread copies to or from the device
_COPY_SCALING = 0.4  # n threads copy n ** this times as fast
_BUS_RATE = 12e9  # bytes a second, the limit for any number of threads

# The other rates are in units of `Plan.cost` a second.
_CORE_RATE = 2.1e10  # of one CPU core, for a kernel that is not in CORE_RATES
_WARP_RATE = 9e9
_MATMUL_RATE = 8e10
_POOL_RATE = math.inf  # the C pools are separable, so they do far less than their plans count
CORE_RATES = {
    "Transform": _WARP_RATE,
    "TransformImageGrad": _WARP_RATE,
    "TransformMatrixGrad": _WARP_RATE,
    "BatchMatMul": _MATMUL_RATE,
    "Conv2D": _MATMUL_RATE,
    "Conv2DBackpropInput": _MATMUL_RATE,
    "Conv2DBackpropFilter": _MATMUL_RATE,
    "AvgPool": _POOL_RATE,
    "AvgPoolGrad": _POOL_RATE,
    "AvgPool3D": _POOL_RATE,
    "AvgPool3DGrad": _POOL_RATE,
    "MaxPool": _POOL_RATE,
    "MaxPool3D": _POOL_RATE,
    "MaxPoolWinners": _POOL_RATE,
}
_CORE_SCALING = 0.92  # n cores compute n ** this times as fast
_DISCRETE_UNIT_RATE = 7e10  # of one compute unit of a discrete GPU
_INTEGRATED_UNIT_RATE = 5e9  # of an integrated GPU's, which is far smaller. Not measured.

_MARGIN = 0.95  # the GPU must beat this share of the host's time, which is the surer estimate
START_SECONDS = 1.0  # to load a driver and build a first program

_missed_seconds = 0.0  # what a GPU would have saved so far, had its driver been loaded


def _copy_seconds(nbytes: int) -> float:
    return float(nbytes / min(_COPY_RATE * transfer.copiers(nbytes) ** _COPY_SCALING, _BUS_RATE))


def _seconds_saved(name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> float:
    """By offloading. Until the device is open, only the copies count against it."""
    copied = [*(spec.nbytes for spec in inputs), math.prod(plan.shape) * plan.dtype.itemsize]
    on_host = plan.cost / CORE_RATES.get(name, _CORE_RATE) / threads.get_num_threads() ** _CORE_SCALING
    offloaded = _LATENCY_SECONDS + sum(map(_copy_seconds, copied))
    if gpu := device.opened:
        unit_rate = _INTEGRATED_UNIT_RATE if gpu.on_host else _DISCRETE_UNIT_RATE
        offloaded += plan.cost / (gpu.compute_units * unit_rate)
    return float(on_host * _MARGIN - offloaded)


def _has_gpu() -> bool:
    return not device.why_unavailable() and device.current().is_gpu


def offload_test(name: str, plan: AnyPlan, inputs: Sequence[Spec]) -> Callable[..., bool] | None:
    """See `Accelerator.offload_test`."""
    saved = _seconds_saved(name, plan, inputs)
    if saved <= 0 or (name, "opencl") not in registry.binders or (device.was_tried() and not _has_gpu()):
        return None
    is_open = device.opened is not None

    def worthwhile(*arrays: Array) -> bool:
        global _missed_seconds
        if name == "Dilation2D" and is_flat(arrays[1].tobytes(), arrays[1].dtype):
            return False  # the plan's cost counts every tap, and a flat filter skips most
        if is_open:
            return True
        # Starting a driver only pays once it would have saved as much as it takes.
        _missed_seconds += saved
        if _missed_seconds >= START_SECONDS or device.was_tried():
            device.why_unavailable()
            registry.calls.clear()  # they were chosen without knowing the device
        return False

    return worthwhile
