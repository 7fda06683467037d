"""What is in force for a call: the chosen backend, the recording tapes and the open profiles."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class State:
    """One context's settings. It is never changed in place, so threads and tasks can share it."""

    __slots__ = ("backend", "profiles", "tapes")

    def __init__(self, backend: str | None, tapes: tuple[Any, ...], profiles: tuple[Any, ...]) -> None:
        self.backend = backend  # None leaves the choice to `default_backend`
        self.tapes = tapes
        self.profiles = profiles


current: ContextVar[State] = ContextVar("tensorkit", default=State(None, (), ()))  # noqa: B039
default_backend = os.environ.get("TENSORKIT_BACKEND") or "auto"


def chosen_backend() -> str:
    return current.get().backend or default_backend


@contextmanager
def changed(**fields: Any) -> Iterator[None]:
    """Replace some fields of the state for a block."""
    state = current.get()
    token = current.set(State(**{name: getattr(state, name) for name in State.__slots__} | fields))
    try:
        yield
    finally:
        current.reset(token)


def call_recorded(f: Callable[[], Any], tape: Any) -> Any:
    """Call `f` with one more tape on. Ctrl-C can skip a Python context manager's exit, but not this."""
    state = current.get()
    try:
        current.set(State(state.backend, (*state.tapes, tape), state.profiles))
        return f()
    finally:
        current.set(state)
