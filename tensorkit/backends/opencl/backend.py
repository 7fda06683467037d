"""The OpenCL backend, as the engine sees it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.backends.opencl import costs
from tensorkit.backends.opencl.runtime import device, drivers
from tensorkit.backends.opencl.runtime.memory import Buffer, is_out_of_memory, wait_for
from tensorkit.core.accelerator import Accelerator, DeviceFields
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Spec
from tensorkit.core.registry import note_transfer
from tensorkit.system.extension import native


class OpenCLBackend(Accelerator):
    name = "opencl"
    device = "opencl"

    def why_unavailable(self) -> str | None:
        return device.why_unavailable()

    def upload(self, array: Array) -> Buffer:
        gpu = device.current()
        note_transfer("upload", array.nbytes)
        try:
            return gpu.transfers.upload(array)
        except gpu.cl.Error as error:
            if is_out_of_memory(error):
                raise gpu.pool.full(array.nbytes) from error
            raise

    def download(self, buffer: Buffer, spec: Spec) -> Array:
        note_transfer("download", spec.nbytes)
        if buffer.mirror is not None:
            return np.frombuffer(buffer.mirror, spec.dtype, spec.size).reshape(spec.shape).copy()
        gpu = device.current()
        # The C extension's pool has memory whose pages are already mapped.
        out: Array = (
            native.allocate(spec.shape, spec.dtype, spec.nbytes)
            if native
            else np.empty(spec.shape, spec.dtype)
        )
        try:
            if out.size:
                gpu.transfers.download(buffer, out)
        except gpu.cl.Error as error:
            if is_out_of_memory(error):
                raise gpu.pool.full(spec.nbytes) from error
            raise
        return out

    def synchronize(self) -> None:
        if device.opened:
            wait_for(device.opened.cl, device.opened.queue)

    def pooled_bytes(self) -> int:
        return device.opened.pool.idle if device.opened else 0

    def empty_pool(self) -> None:
        if device.opened:
            device.opened.transfers.forget()
            device.opened.pool.empty()

    def describe(self) -> dict[str, Any]:
        gpu = device.current()
        found = gpu.found
        return {
            "device": f"{found.name} ({found.kind}, {gpu.compute_units} compute units)",
            "driver": f"{found.platform} {found.handle.driver_version}, pyopencl {gpu.cl.VERSION_TEXT}",
            "memory": f"{gpu.pool.total:,} bytes, at most {gpu.pool.largest:,} in one tensor",
        }

    offload_test = staticmethod(costs.offload_test)

    def devices(self) -> list[DeviceFields]:
        chosen = None if device.why_unavailable() else device.current().found
        try:
            return [(*found[1:], found == chosen) for found in drivers.find()]
        except drivers.UnavailableError:
            return []


BACKEND = OpenCLBackend()
