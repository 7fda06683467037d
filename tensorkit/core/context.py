"""What is in force for a call: the chosen backend, the open profiles and the recording tapes."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class _Block(NamedTuple):
    """An open `use_backend` or `profile`."""

    backend: str | None
    profile: Any


class State:
    """One context's settings. It is never changed in place, so threads and tasks can share it."""

    __slots__ = ("backend", "blocks", "profiles")

    def __init__(self, blocks: tuple[_Block, ...]) -> None:
        self.blocks = blocks
        # None leaves the choice to `default_backend`.
        self.backend = next((block.backend for block in reversed(blocks) if block.backend), None)
        self.profiles = tuple(block.profile for block in blocks if block.profile is not None)


PLAIN = State(())
current: ContextVar[State] = ContextVar("tensorkit", default=PLAIN)
default_backend = os.environ.get("TENSORKIT_BACKEND") or "auto"

# The open tapes belong to the process and not to a context, since a function under `grad` may hand its
# tensors to other threads. Walk a copy: another thread may open or close one at any time.
tapes: set[Any] = set()


def chosen_backend() -> str:
    return current.get().backend or default_backend


@contextmanager
def opened(*, backend: str | None = None, profile: Any = None) -> Iterator[None]:
    """Choose a backend or open a profile for a block.

    Generators let blocks end in any order, so each takes out itself alone and restores nothing.
    """
    block = _Block(backend, profile)
    try:
        current.set(State((*current.get().blocks, block)))
        yield
    finally:
        current.set(State(tuple(other for other in current.get().blocks if other is not block)))


def is_guarded(x: Any) -> bool:
    """Whether to refuse to use a tensor's bare values, because its gradient is being taken."""
    return any(tape.guards(x) for tape in tapes.copy())


def _after_fork() -> None:
    """The threads that would have closed the other tapes are gone."""
    tapes.difference_update([tape for tape in tapes if tape.thread != threading.get_ident()])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
