"""The OpenCL backend's implementation of `Backend`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkit.backends.opencl import costs, known_answers
from tensorkit.backends.opencl.runtime import device, drivers
from tensorkit.backends.opencl.runtime.launch import allocate
from tensorkit.backends.opencl.runtime.locking import slow_call, wait_for
from tensorkit.backends.opencl.runtime.memory import MEM_OBJECT_ALLOCATION_FAILURE, Buffer, is_out_of_memory
from tensorkit.core import context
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

    def _allocate(self, spec: Spec) -> Buffer:
        return allocate(spec.nbytes)

    def synchronize(self) -> None:
        if gpu := device.opened:
            with self._reporting():
                wait_for(gpu.cl, gpu.queue)

    def pooled_bytes(self) -> int:
        return device.opened.pool.idle if device.opened else 0

    def empty_pool(self) -> None:
        if gpu := device.opened:
            gpu.pool.empty()
            with self._reporting():
                gpu.transfers.release()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Raise a block's errors only to someone who chose this backend."""
        try:
            yield
        except Exception as error:
            if context.chosen_backend() == self.name:
                raise
            self.note_error(error)

    def describe(self) -> dict[str, Any]:
        gpu = device.current()
        found = gpu.found
        return {
            "device": f"{found.name} ({found.kind}, {gpu.compute_units} compute units)",
            "driver": f"{found.platform} {found.handle.driver_version}, pyopencl {gpu.cl.VERSION_TEXT}",
            "memory": f"{gpu.pool.total:,} bytes, at most {gpu.pool.largest:,} in one tensor",
        } | ({"auto": self.failures[0]} if self.failures else {})

    offload_test = staticmethod(costs.offload_test)
    check = staticmethod(known_answers.first_fault)

    def is_driver_failure(self, error: Exception) -> bool:
        if isinstance(error, MemoryError):
            # Buffers are allocated before a launch or a copy. So when one of those runs out of resources,
            # the kernel is too large for the driver, or an earlier one crashed.
            code = getattr(error.__cause__, "code", MEM_OBJECT_ALLOCATION_FAILURE)
            return code != MEM_OBJECT_ALLOCATION_FAILURE
        return super().is_driver_failure(error)

    def devices(self) -> list[DeviceFields]:
        chosen = None if device.why_unavailable() else device.current().found
        try:
            drivers.load_pyopencl()  # raises in a forked child, before any lock is taken
            return [(*found[1:], found == chosen) for found in slow_call(drivers.find)]
        except drivers.UnavailableError:
            return []


BACKEND = OpenCLBackend()
