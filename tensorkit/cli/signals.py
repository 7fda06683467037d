"""Stopping a command on Ctrl-C, or when the system asks it to."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # the last is Ctrl-Break on Windows
_state = threading.local()  # a command that runs on another thread gets no signals


class Stopped(KeyboardInterrupt):
    """Its argument is the signal."""


def check() -> None:
    """Raise `Stopped` if a signal came. Python drops the first one if it lands in a finalizer."""
    if number := getattr(_state, "received", 0):
        raise Stopped(number)


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """The first signal lets the files under way finish. A second one ends the process at once."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if is_main and hasattr(signal, name)]
    # None is a handler that was installed from C, and that could not be put back.
    before = {n: handler for n in numbers if (handler := signal.getsignal(n)) not in (signal.SIG_IGN, None)}

    def stop(number: int, frame: object) -> None:
        _state.received = number
        for each in before:
            signal.signal(each, signal.SIG_DFL)
        raise Stopped(number)

    try:
        for number in before:
            signal.signal(number, stop)
        try:
            yield
        except Exception:
            check()  # a library may have wrapped the interrupt in an error of its own
            raise
        check()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _state.received = 0
