"""Device buffers, and the pool that they return to.

All work goes through one in-order queue. So a buffer can be reused as soon as Python lets go of
it: whatever was launched on it earlier will have run before whatever is launched on it next.
"""

from __future__ import annotations

import gc
import threading
from typing import Any

_HOST_POOL_LIMIT = 256 << 20

# Held for every command that is put on the queue, since a kernel's arguments are shared state.
queue_lock = threading.RLock()


def wait_for(cl: Any, queue: Any) -> None:
    """Wait for what is queued now, while other threads go on launching.

    Not with `queue.finish()`: NVIDIA's driver crashes if another thread allocates during that.
    """
    with queue_lock:
        marker = cl.enqueue_marker(queue)
    marker.wait()


class Buffer:
    """A tensor's memory on the device. It is written once, by the launch or upload that made it.

    Its `capacity` is a multiple of 16 bytes, so an aligned vector that starts inside it can be read.
    """

    __slots__ = ("capacity", "memory", "mirror", "pool")

    def __init__(self, memory: Any, capacity: int, pool: Pool) -> None:
        self.memory = memory  # a pyopencl.Buffer
        self.capacity = capacity
        self.pool = pool
        self.mirror: bytes | None = None  # the host's copy, if this was a small upload

    def __del__(self) -> None:
        # This runs on any thread and between any two statements, so it takes no lock.
        pool, capacity = self.pool, self.capacity
        pool.used -= capacity
        if capacity <= pool.limit:
            if pool.idle + capacity > pool.limit:
                pool.empty()
            pool.free.setdefault(capacity, []).append(self.memory)
            pool.idle += capacity


class Pool:
    """Free buffers by capacity, up to `limit` bytes."""

    def __init__(self, cl: Any, queue: Any, name: str, on_host: bool) -> None:
        self.name = name
        self.total: int = queue.device.global_mem_size
        self.largest: int = queue.device.max_mem_alloc_size
        self.limit: float = min(self.total // 4, _HOST_POOL_LIMIT if on_host else self.total)
        self.used = 0
        self.idle = 0
        self.free: dict[int, list[Any]] = {}
        self.lost: str | None = None  # why the driver must not be called any more
        # Slack at a buffer's end would hide overruns from a simulator that looks for them.
        self._exact = name.startswith("Oclgrind")
        self._error = cl.Error
        # A plain allocation is lazy, and would only fail at some later launch.
        self._allocate = cl.tools.ImmediateAllocator(queue)

    def capacity_for(self, nbytes: int) -> int:
        """Round up by at most an eighth, so that similar sizes share buffers."""
        least = max(nbytes + 15 & -16, 16)
        step = 16 if self._exact else max(1 << nbytes.bit_length() >> 4, 256)
        rounded = -(-least // step) * step
        return rounded if rounded <= self.largest else least

    def take(self, capacity: int) -> Buffer:
        """A buffer that is not cleared. `capacity` comes from `capacity_for`."""
        if self.lost:
            raise ValueError(self.lost)
        try:
            memory = self.free[capacity].pop()
            self.idle -= capacity
        except LookupError:
            memory = self._fresh(capacity)
        self.used += capacity
        return Buffer(memory, capacity, self)

    def empty(self) -> None:
        if not self.lost:
            self.free, self.idle = {}, 0

    def check_size(self, nbytes: int) -> None:
        if nbytes > self.largest:
            raise MemoryError(
                f"a tensor of {nbytes:,} bytes does not fit one buffer of {self.name}, "
                f"which holds at most {self.largest:,}"
            )

    def full(self, nbytes: int) -> MemoryError:
        return MemoryError(
            f"{self.name} has no room for {nbytes:,} bytes: "
            f"this process holds {self.used:,} of its {self.total:,}"
        )

    def _fresh(self, capacity: int) -> Any:
        self.check_size(capacity)
        for make_room in (None, self.empty, self._collect):
            if make_room:
                make_room()
            # A driver on the host would promise more than there is, so the books are checked first.
            if self.used + self.idle + capacity <= self.total:
                try:
                    with queue_lock:
                        return self._allocate(capacity)
                except self._error as error:
                    if not is_out_of_memory(error):
                        raise
        raise self.full(capacity)

    def _collect(self) -> None:
        gc.collect()
        self.empty()


def is_out_of_memory(error: Any) -> bool:
    """MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_RESOURCES or OUT_OF_HOST_MEMORY."""
    return error.code in (-4, -5, -6)
