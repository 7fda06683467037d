"""Copies between the host and the device."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime.memory import Buffer, Pool, queue_lock, wait_for
from tensorkit.core import threads
from tensorkit.core.dtypes import Array

MIRRORED_BYTES = 1 << 16  # an upload up to this size keeps its host copy
_SHARED_BYTES = 1 << 10  # and up to this size, equal values share one buffer
_MAX_SHARED = 1024
STAGE_BYTES = 2 << 20  # a copy larger than this goes in pieces
_RING_STAGES = 3
_SLOT_BYTES = 4096  # the least that an upload takes of a stage, which bounds the events kept
_MAX_COPIERS = 8  # one core copies at a fraction of the bus's speed
_PIECES_PER_COPIER = 3  # enough to pay for starting a thread


class _Stage:
    """A piece of pinned memory, which the device reads and writes at the full speed of its bus."""

    def __init__(self, cl: Any, queue: Any) -> None:
        flags, access = cl.mem_flags, cl.map_flags.READ | cl.map_flags.WRITE
        self.memory = cl.Buffer(queue.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, STAGE_BYTES)
        self.bytes: Array = cl.enqueue_map_buffer(queue, self.memory, access, 0, (STAGE_BYTES,), np.uint8)[0]
        # pyopencl waits when the event of an unfinished copy is dropped, so these are kept.
        self.copies: list[Any] = []

    def wait(self) -> None:
        if self.copies:
            self.copies[-1].wait()
            self.copies.clear()


Piece = tuple[int, Array]  # an offset in the device's buffer, and the host's bytes for it


class Transfers:
    def __init__(self, cl: Any, queue: Any, pool: Pool) -> None:
        self._cl, self._queue, self._pool = cl, queue, pool
        self._idle_queue = cl.CommandQueue(queue.context)  # mapping a stage waits for its queue
        self._shared: dict[bytes, Buffer] = {}
        self._ring: deque[_Stage] = deque()  # small uploads fill these in turn
        self._filled = 0  # bytes of the first
        self._stages: list[_Stage] = []
        self._stage_lock = threading.Lock()

    def upload(self, array: Array) -> Buffer:
        """This waits only if megabytes of earlier uploads are still queued."""
        if array.nbytes > _SHARED_BYTES:
            return self._upload(array)
        data = array.tobytes()
        shared = self._shared.get(data)
        if shared is None:
            if len(self._shared) >= _MAX_SHARED:
                self.forget()
            shared = self._shared[data] = self._upload(array)
        return shared

    def download(self, buffer: Buffer, out: Array) -> None:
        if out.nbytes > STAGE_BYTES:
            self._in_pieces(self._receive, buffer, out)
            return
        wait_for(self._cl, self._queue)  # so that the read holds the lock only briefly
        with queue_lock:
            self._cl.enqueue_copy(self._queue, out.reshape(-1).view(np.uint8), buffer.memory)

    def forget(self) -> None:
        """Let go of the shared small values."""
        self._shared = {}

    def _upload(self, array: Array) -> Buffer:
        values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        buffer = self._pool.take(self._pool.capacity_for(values.size))
        if values.size <= MIRRORED_BYTES:
            buffer.mirror = values.tobytes()
        if values.size > STAGE_BYTES:
            self._in_pieces(self._send, buffer, values)
        elif values.size:
            with queue_lock:
                if not self._ring:
                    self._ring.extend(self._new_stages(_RING_STAGES))
                if self._filled + values.size > STAGE_BYTES:
                    self._ring[1].wait()
                    self._ring.rotate(-1)
                    self._filled = 0
                pinned = self._ring[0].bytes[self._filled : self._filled + values.size]
                self._filled += values.size + _SLOT_BYTES - 1 & -_SLOT_BYTES
                pinned[:] = values
                self._ring[0].copies.append(self._copy(buffer.memory, pinned))
        return buffer

    def _new_stages(self, count: int) -> list[_Stage]:
        with queue_lock:
            return [_Stage(self._cl, self._idle_queue) for _ in range(count)]

    def _copy(self, target: Any, source: Any, **offset: int) -> Any:
        with queue_lock:
            event = self._cl.enqueue_copy(self._queue, target, source, is_blocking=False, **offset)
            self._queue.flush()
        return event

    def _send(self, buffer: Buffer, pieces: Iterator[Piece], stages: list[_Stage]) -> None:
        for (offset, part), stage in zip(pieces, itertools.cycle(stages)):
            stage.wait()
            stage.bytes[: part.size] = part
            stage.copies.append(self._copy(buffer.memory, stage.bytes[: part.size], dst_offset=offset))

    def _receive(self, buffer: Buffer, pieces: Iterator[Piece], stages: list[_Stage]) -> None:
        filling = None  # the device fills one stage while the host drains the other
        for (offset, part), stage in zip(pieces, itertools.cycle(stages)):
            stage.wait()
            stage.copies.append(self._copy(stage.bytes[: part.size], buffer.memory, src_offset=offset))
            if filling:
                _drain(*filling)
            filling = stage, part
        if filling:
            _drain(*filling)

    def _in_pieces(
        self, move: Callable[[Buffer, Iterator[Piece], list[_Stage]], None], buffer: Buffer, array: Array
    ) -> None:
        """Share the pieces of an array out to some threads, each with two stages."""
        values = array.reshape(-1).view(np.uint8)
        starts = range(0, values.size, STAGE_BYTES)
        pieces = iter([(start, values[start : start + STAGE_BYTES]) for start in starts])
        count = copiers(values.size)
        errors: list[Exception] = []

        def work(index: int) -> None:
            try:
                move(buffer, pieces, self._stages[2 * index : 2 * index + 2])
            except Exception as error:
                errors.append(error)

        with self._stage_lock:
            self._stages += self._new_stages(2 * count - len(self._stages))
            helpers = []
            try:
                with contextlib.suppress(RuntimeError):  # no thread to be had: fewer do the work
                    for index in range(1, count):
                        helper = threading.Thread(target=work, args=(index,))
                        helper.start()
                        helpers.append(helper)
                work(0)
            finally:
                for helper in helpers:
                    helper.join()
        if errors:
            raise errors[0]


def copiers(nbytes: int) -> int:
    """How many threads copy that much."""
    return max(min(threads.get_num_threads(), _MAX_COPIERS, nbytes // (STAGE_BYTES * _PIECES_PER_COPIER)), 1)


def _drain(stage: _Stage, part: Array) -> None:
    stage.wait()
    part[:] = stage.bytes[: part.size]
