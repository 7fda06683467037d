"""Device buffers, and the pool that they return to.

All work goes through one in-order queue. So a buffer can be reused as soon as Python lets go of
it: whatever was launched on it earlier will have run before whatever is launched on it next.

Freeing a buffer runs no Python code, because Python discards a KeyboardInterrupt that is raised in
`__del__` or in a weak reference's callback. The callbacks here are methods of lists and dicts, which
cannot choose whether to keep a block. So the pool chooses when it allocates: it owns at most `limit`
bytes, idle or in use, and any other block goes back to the driver with its buffer.
"""

from __future__ import annotations

import gc
from typing import Any
from weakref import ref

from tensorkit.backends.opencl.runtime.locking import queue_lock as queue_lock
from tensorkit.core.plan import round_up

_POOL_SHARE = 4  # the pool owns at most a quarter of the device's memory
_HOST_POOL_LIMIT = 256 << 20  # and at most this, if that memory is the host's
_VECTOR_BYTES = 16
_LEAST_STEP = 256  # between two capacities
_STEP_BITS = 4  # a step is at most an eighth of the size

# OpenCL's error codes.
MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY = -4, -5, -6


class _Block:
    """One allocation of the driver's. It exists because a pyopencl.Buffer takes no weak reference."""

    __slots__ = ("__weakref__", "address", "memory")

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.address: int = memory.int_ptr


class Buffer:
    """A tensor's memory on the device. It is written once, by the launch or upload that made it.

    Its `capacity` is a multiple of 16 bytes, so an aligned vector that starts inside it can be read.
    """

    __slots__ = ("__weakref__", "_block", "address", "capacity", "memory", "mirror")

    def __init__(self, block: _Block, capacity: int) -> None:
        self._block = block
        self.memory = block.memory  # a pyopencl.Buffer
        self.address = block.address  # its cl_mem
        self.capacity = capacity
        self.mirror: bytes | None = None  # the host's copy, if this was a small upload


# The pool's blocks of one capacity, each under a reference to its last buffer, and the dead references.
_Bin = tuple[dict[ref[Buffer], _Block], list[ref[Buffer]]]


class Pool:
    """Blocks for reuse, by capacity.

    Reuse takes no lock. A race or an interrupt can only send a block back to the driver early.
    """

    def __init__(self, cl: Any, queue: Any, name: str, on_host: bool) -> None:
        self.name = name
        self.total: int = queue.device.global_mem_size
        self.largest: int = queue.device.max_mem_alloc_size
        self.limit = min(self.total // _POOL_SHARE, _HOST_POOL_LIMIT if on_host else self.total)
        self.lost: str | None = None  # why the driver must not be called any more
        self._bins: dict[int, _Bin] = {}
        self._capacities: dict[ref[_Block], int] = {}  # of every live block
        # Upper bounds on the bytes in those two, so that an allocation need not add them up.
        self._owned = 0
        self._allocated = 0
        # Slack at a buffer's end would hide overruns from a simulator that looks for them.
        self._exact = name.startswith("Oclgrind")
        self._error = cl.Error
        # A plain allocation is lazy, and would only fail at some later launch.
        self._allocate = cl.tools.ImmediateAllocator(queue)

    @property
    def idle(self) -> int:
        """The bytes that wait for reuse."""
        return sum(capacity * len(free) for capacity, (_, free) in self._bins.copy().items())

    @property
    def used(self) -> int:
        """The bytes of the live buffers."""
        return self._count_allocated() - self.idle

    def capacity_for(self, nbytes: int) -> int:
        """Round up by at most an eighth, so that similar sizes share buffers."""
        least = round_up(max(nbytes, 1), _VECTOR_BYTES)
        step = _VECTOR_BYTES if self._exact else max(1 << nbytes.bit_length() >> _STEP_BITS, _LEAST_STEP)
        rounded = round_up(least, step)
        return rounded if rounded <= self.largest else least

    def take(self, capacity: int) -> Buffer:
        """A buffer that is not cleared. `capacity` comes from `capacity_for`."""
        if self.lost:
            raise ValueError(self.lost)
        try:
            blocks, free = self._bins[capacity]
            block = blocks.pop(free.pop())
        except LookupError:
            pass
        else:
            buffer = Buffer(block, capacity)
            blocks[ref(buffer, free.append)] = block
            return buffer
        return self._take_new(capacity)

    def empty(self) -> None:
        """Give the idle blocks back to the driver now, and the others when their buffers are freed."""
        with queue_lock:
            self._bins, self._owned = {}, 0

    def abandon(self, reason: str) -> list[Any]:
        """Refuse all further use. Gives the live blocks, which the caller must keep from being freed."""
        self.lost = reason
        return [block() for block in self._capacities.copy()]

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

    def _take_new(self, capacity: int) -> Buffer:
        self.check_size(capacity)
        with queue_lock:
            is_pooled = capacity <= self.limit
            if is_pooled and self._owned + capacity > self.limit:
                self.empty()
            block = self._new_block(capacity)
            buffer = Buffer(block, capacity)
            if is_pooled:
                self._owned += capacity
                blocks, free = self._bins.setdefault(capacity, ({}, []))
                blocks[ref(buffer, free.append)] = block
        return buffer

    def _new_block(self, capacity: int) -> _Block:
        for make_room in (None, self.empty, gc.collect):
            if make_room:
                make_room()
            # A driver on the host would promise more than there is, so the total is checked first.
            if self._allocated + capacity > self.total:
                self._allocated = self._count_allocated()
            if self._allocated + capacity <= self.total:
                self._allocated += capacity
                try:
                    block = _Block(self._allocate(capacity))
                except self._error as error:
                    if not is_out_of_memory(error):
                        raise
                else:
                    self._capacities[ref(block, self._capacities.pop)] = capacity
                    return block
        raise self.full(capacity)

    def _count_allocated(self) -> int:
        return sum(self._capacities.values())


def is_out_of_memory(error: Any) -> bool:
    """Whether one of pyopencl's errors can mean that the device or the host is full."""
    return error.code in (MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY)
