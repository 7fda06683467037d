"""How threads share the driver, and how they are kept out of it when the interpreter exits.

pyopencl releases the GIL around driver calls. Python ends a daemon thread that asks for the GIL during
finalization by unwinding its stack, and inside pyopencl that aborts the process. So every such call
either holds `queue_lock` or goes through `slow_call`, and `close_at_exit` waits for both kinds.
"""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

# Held for every command that is put on the queue, since a kernel's arguments are shared state.
queue_lock = threading.RLock()
_slow_calls: set[threading.Lock] = set()  # each is held until its call returns


def slow_call(function: Callable[..., Result], *arguments: Any) -> Result:
    """Wait or build while other threads go on launching. `function` must not take `queue_lock`."""
    running = threading.Lock()
    try:
        with running:
            with queue_lock:
                _slow_calls.add(running)
            return function(*arguments)
    finally:
        _slow_calls.discard(running)


def wait_for(cl: Any, queue: Any) -> None:
    """Wait for what is queued now.

    Not with `queue.finish()`: NVIDIA's driver crashes if another thread allocates during that.
    """
    with queue_lock:
        marker = cl.enqueue_marker(queue)
        queue.flush()
    slow_call(marker.wait)


def close_at_exit(finish: Callable[[], None]) -> None:
    """At exit, leave the driver to the exiting thread alone, and then call `finish`."""
    atexit.register(_Closer(finish))


class _Closer:
    """Acts when atexit drops it, which is after the last handler: a handler may wait for a thread's ops."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish
        self._process = os.getpid()
        self._is_exiting = False

    def __call__(self) -> None:
        # In a forked child the locks may belong to threads that are gone.
        self._is_exiting = os.getpid() == self._process

    def __del__(self) -> None:
        if self._is_exiting and not sys.is_finalizing():
            queue_lock.acquire()  # for good: other threads stop at their next command
            for running in list(_slow_calls):
                with running:
                    pass
            self._finish()
