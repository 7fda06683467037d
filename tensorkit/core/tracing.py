"""What the engine and the ops know of `tk.compile`, whose recorder is in graph/trace.py.

While a function is traced, its tensors hold a `Symbol` in place of a buffer, and no kernel runs on them.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from tensorkit.core.checks import UnknownValueError
from tensorkit.core.plan import Spec

Function = TypeVar("Function", bound=Callable[..., Any])


class Symbol:
    """Stands for the buffer of a traced tensor."""

    __slots__ = ()

    @property
    def recorder(self) -> Recorder | None:
        """The trace that made it, while that is open."""
        raise NotImplementedError

    def read(self) -> Any:
        """The buffer, if it is the same at every call. Otherwise this raises."""
        raise NotImplementedError

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self.read()  # or else a NumPy kernel would make an array of this object


class Changes(dict[tuple[int, str], tuple[Any, str, Any]]):
    """New values for attributes, which are all stored at once or not at all."""

    def read(self, owner: Any, name: str) -> Any:
        change = self.get((id(owner), name))
        return change[2] if change else getattr(owner, name)

    def write(self, owner: Any, name: str, value: Any) -> None:
        self[id(owner), name] = owner, name, value

    def commit(self) -> None:
        """One call into C, which neither an error nor Ctrl-C can cut short."""
        list(itertools.starmap(object.__setattr__, self.values()))


class Recorder(Protocol):
    """An open trace. Its `x` and results are tensors, which this module is beneath."""

    def record(
        self, call: Any, inputs: Mapping[str, Any], buffers: Sequence[Any], attrs: Mapping[str, Any] | None
    ) -> tuple[Symbol | None, Sequence[Any]]:
        """A kernel's result and what it read. None means that it is constant, and is to run now."""

    def varies(self, x: Any) -> bool:
        """Whether a tensor's values may differ at another call."""

    def symbol(self, x: Any) -> Symbol: ...

    def moved(self, x: Any, device: str) -> Symbol: ...

    def stopped(self, x: Any) -> Symbol: ...

    def with_rule(
        self, op: str, is_users: bool, xs: Sequence[Any], value: Any, rule: Callable[..., Any]
    ) -> Symbol:
        """The result of a `custom_grad` function."""

    def copied(self, x: Any, shape: Any, dtype: Any, device: str | None) -> Any:
        """`tk.tensor` of a tensor that varies."""

    def assign(self, variable: Any, x: Any) -> None: ...

    def each_call(self, function: Callable[[Changes], Any], spec: Spec | None = None) -> Any:
        """Have every call start by running `function`, in order. With a spec, its array becomes a tensor."""

    def draws_from(self, generator: Any) -> Callable[[], Any]:
        """Note a caller's random generator. Gives the way to reach it."""

    def eagerly(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """See `reads_values`."""


# Any that are open in the process, so that an op outside them all has one thing to test.
traces: set[Recorder] = set()
current: ContextVar[Recorder | None] = ContextVar("tensorkit_trace", default=None)


def recorder(buffers: Iterable[Any] = ()) -> Recorder | None:
    """The trace that this thread is in, or that a traced tensor was handed over from."""
    if not traces:
        return None
    for buffer in buffers:
        if isinstance(buffer, Symbol) and (found := buffer.recorder):
            return found
    found = current.get()
    return found if found in traces else None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Run kernels on this thread, though it is in the middle of a trace."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def tracing_of(x: Any) -> Recorder | None:
    """The open trace in which a tensor has no fixed values, if there is one."""
    found = recorder((x._data,))
    return found if found and found.varies(x) else None


def refuse_to_read(what: str, remedy: str) -> None:
    """Call this before giving out state that a trace would freeze."""
    if recorder():
        raise UnknownValueError(f"{what} changes between calls, so tk.compile cannot read it: {remedy}")


def reads_values(function: Function) -> Function:
    """Mark a function that looks at its tensors' values, though its results' shapes do not depend on them.

    A compiled function calls it as it is, each time. Tensors must reach it as arguments, not in a closure.
    """

    @functools.wraps(function)
    def traceable(*args: Any, **kwargs: Any) -> Any:
        if traces and (found := recorder(getattr(x, "_data", None) for x in args)):
            return found.eagerly(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, traceable)
