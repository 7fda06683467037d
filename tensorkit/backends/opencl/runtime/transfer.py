"""Copies between the host and the device."""

from __future__ import annotations

import _thread
import contextlib
import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime.locking import queue_lock, slow_call, wait_for
from tensorkit.backends.opencl.runtime.memory import Buffer, Pool
from tensorkit.core import threads
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import round_up

MIRRORED_BYTES = 1 << 16  # an upload up to this size keeps its host copy
_SHARED_BYTES = 1 << 10  # and up to this size, equal values share one buffer
_MAX_SHARED = 1024  # such buffers, which is a megabyte on the device
STAGE_BYTES = 2 << 20  # a copy larger than this goes in pieces
_RING_STAGES = 3  # that smaller uploads fill in turn
_SLOT_BYTES = 4096  # the least that an upload takes of a stage, which bounds the events kept
_MAX_COPIERS = 8  # one core copies at a fraction of the bus's speed
_PIECES_PER_COPIER = 3  # enough to pay for starting a thread


class _Stage:
    """A staging buffer in pinned memory, which the device reads and writes at the full speed of its bus."""

    def __init__(self, cl: Any, queue: Any) -> None:
        flags, access = cl.mem_flags, cl.map_flags.READ | cl.map_flags.WRITE
        self.memory = cl.Buffer(queue.context, flags.READ_WRITE | flags.ALLOC_HOST_PTR, STAGE_BYTES)
        self.bytes: Array = cl.enqueue_map_buffer(queue, self.memory, access, 0, (STAGE_BYTES,), np.uint8)[0]
        # pyopencl waits when the event of an unfinished copy is dropped, so these are kept.
        self.copies: list[Any] = []

    def wait(self) -> None:
        copies, self.copies = self.copies, []  # so that a failed copy raises only once
        if copies:
            slow_call(copies[-1].wait)


Piece = tuple[int, Array]  # an offset in the device's buffer, and the host's bytes for it


class Transfers:
    def __init__(self, cl: Any, queue: Any, pool: Pool) -> None:
        self._cl, self._queue, self._pool = cl, queue, pool
        self._idle_queue = cl.CommandQueue(queue.context)  # mapping a stage waits for its queue
        self._shared: dict[bytes, Buffer] = {}
        self._ring: deque[_Stage] = deque()  # small uploads fill these in turn
        self._filled = 0  # bytes of the first
        # Two stages for each thread of a large copy. It takes them out, since an interrupted copy's
        # threads may still be at work when the next copy starts.
        self._pairs: deque[list[_Stage]] = deque(maxlen=_MAX_COPIERS)
        self._large_copy = threading.Lock()

    def upload(self, array: Array) -> Buffer:
        """This waits only if megabytes of earlier uploads are still queued."""
        if array.nbytes > _SHARED_BYTES:
            return self._upload(array)
        data = array.tobytes()
        shared = self._shared.get(data)
        if shared is None:
            if len(self._shared) >= _MAX_SHARED:
                self._shared = {}
            shared = self._shared[data] = self._upload(array)
        return shared

    def download(self, buffer: Buffer, out: Array) -> None:
        if out.nbytes > STAGE_BYTES:
            self._in_pieces(self._receive, buffer, out)
            return
        wait_for(self._cl, self._queue)  # so that the read holds the lock only briefly
        with queue_lock:
            self._cl.enqueue_copy(self._queue, out.reshape(-1).view(np.uint8), buffer.memory)

    def release(self) -> None:
        """Free the shared small values and the pinned memory."""
        self._shared = {}
        with queue_lock:
            stages = list(self._ring)
            self._ring.clear()
        with contextlib.suppress(IndexError):  # other threads take pairs too
            while True:
                stages += self._pairs.pop()
        if stages:
            while stages:
                stages.pop().wait()
            wait_for(self._cl, self._idle_queue)  # where pyopencl has queued their unmapping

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
                self._filled += round_up(values.size, _SLOT_BYTES)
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
        outcomes: SimpleQueue[Exception | None] = SimpleQueue()

        def work() -> None:
            try:
                stages = self._take_pair()
                move(buffer, pieces, stages)
                self._pairs.append(stages)
            except Exception as error:
                outcomes.put(error)
            else:
                outcomes.put(None)

        with self._large_copy:
            count = 1
            with contextlib.suppress(RuntimeError):  # no thread to be had: fewer do the work
                while count < copiers(values.size) and not sys.is_finalizing():
                    # Freeing a threading.Thread runs Python code, which would swallow a KeyboardInterrupt.
                    _thread.start_new_thread(work, ())
                    count += 1
            work()
            errors = [outcomes.get() for _ in range(count)]
        for error in errors:
            if error is not None:
                raise error

    def _take_pair(self) -> list[_Stage]:
        try:
            return self._pairs.pop()
        except IndexError:
            return self._new_stages(2)


def copiers(nbytes: int) -> int:
    """How many threads copy that much."""
    return max(min(threads.get_num_threads(), _MAX_COPIERS, nbytes // (STAGE_BYTES * _PIECES_PER_COPIER)), 1)


def _drain(stage: _Stage, part: Array) -> None:
    stage.wait()
    part[:] = stage.bytes[: part.size]
