"""A compiled function: its cache of traces, and the way of one call."""

from __future__ import annotations

import functools
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.core import context, registry, tracing, trees
from tensorkit.core.call_cache import bytes_in
from tensorkit.core.interop import copied
from tensorkit.core.tensor import Borrowed, Tensor, as_tensor, new_tensor, shares_an_array, wrap
from tensorkit.core.tracing import Changes, Symbol
from tensorkit.graph import nodes as kinds
from tensorkit.graph.arguments import Arguments, as_given, has_state, is_array, state_key, take_apart
from tensorkit.graph.failures import DeviceFailedError
from tensorkit.graph.interpret import Schedule
from tensorkit.graph.nodes import Node
from tensorkit.graph.replay import Replay
from tensorkit.graph.results import maker_of
from tensorkit.graph.simplify import simplify
from tensorkit.graph.trace import Trace

MAX_TRACES = 32
MAX_BYTES = 256 << 20  # of constants and tables, beyond those of the newest trace
# A thread waits this long for another's trace, and then makes its own: the other may be waiting for it.
_WAIT_SECONDS = 10

_clock = itertools.count()


class _Variant:
    """The function as traced for one key: its shapes, dtypes, devices and other arguments."""

    def __init__(self, f: Callable[..., Any], arguments: Arguments) -> None:
        trace = Trace()

        def traced() -> list[Tensor]:
            tensors: list[Tensor] = []
            self._make_result = maker_of(_call_traced(f, arguments, trace), tensors)
            return tensors

        self._graph, _, _ = trace.run(traced)
        # A replay would not change an object among the arguments as the function has.
        self.is_reusable = trace.is_reusable and not (arguments.kept and arguments.have_changed())
        self._kept = arguments.kept
        self._captured = self._graph.captured()
        self._host_nodes = self._graph.of_kind(kinds.HOST_VALUE)
        self._specs = [node.spec for node in self._graph.results]
        self._assigned = self._graph.assigned()
        constants = [node.payload for node in self._graph.of_kind(kinds.CONSTANT)]
        self.sizes = {id(x._data): x.nbytes for x in constants}
        self.sizes[id(self)] = 512 * len(self._graph.nodes) + bytes_in(
            [node.payload.call.program for node in self._graph.of_kind(kinds.KERNEL)], set()
        )
        self._schedule: Schedule | None = None
        self._replay: Replay | None = None
        self.used = next(_clock)

    def __call__(self, tensors: list[Tensor]) -> Any:
        changes = Changes()
        arrays = [node.payload(changes) for node in self._host_nodes] if self._host_nodes else []
        sources = tensors + self._captured
        results = None
        if not (context.tapes and any(tape.follows(x) for tape in context.tapes.copy() for x in sources)):
            results = self._replayed(sources, arrays, changes)
        if results is None:
            schedule = self._schedule = self._schedule or Schedule.of(self._graph)
            values: dict[Node, Any] = dict(zip(self._graph.inputs, tensors, strict=True))
            values |= {n: wrap(a) for n, a in zip(self._host_nodes, arrays, strict=True) if a is not None}
            results = schedule.run(values, changes)
            if editable := _editable(sources):
                results = [copied(y, deep=True) if _memory_of(y._data) in editable else y for y in results]
                for variable in self._assigned:
                    if _memory_of(buffer := changes.read(variable, "_data")) in editable:
                        changes.write(variable, "_data", buffer.copy())
        if changes:
            changes.commit()
        return self._make_result(iter(results))

    def _replayed(self, sources: list[Tensor], arrays: list[Any], changes: Changes) -> list[Tensor] | None:
        """The results, or None if a device failed."""
        try:
            replay = self._replay or self._make_replay()
            buffers = replay([x._data for x in sources] + arrays)
        except DeviceFailedError:
            return None
        if replay.may_alias and (editable := _editable(sources)):
            for at in replay.may_alias:
                if _memory_of(buffers[at]) in editable:
                    buffers[at] = buffers[at].copy()
        if self._assigned:  # these tests show on tiny tensors
            for variable, buffer in zip(self._assigned, buffers[len(self._specs) :], strict=True):
                changes.write(variable, "_data", buffer)
        return list(map(new_tensor, buffers, self._specs))

    def _make_replay(self) -> Replay:
        self._replay = Replay(simplify(self._graph), [*self._specs, *(x._spec for x in self._assigned)])
        packed = [task.fusion.program.constants for task in self._replay.tasks if task.fusion]
        self.sizes = self.sizes | {id(self._replay): bytes_in(packed, set(self.sizes))}
        return self._replay


def _editable(sources: list[Tensor]) -> set[int]:
    """The memory that the caller may go on to edit, and which no result may therefore share."""
    return {_memory_of(x._data) for x in sources if type(x) is Borrowed or shares_an_array(x)}


def _memory_of(buffer: Any) -> int:
    while isinstance(buffer, np.ndarray) and isinstance(buffer.base, np.ndarray):
        buffer = buffer.base
    return id(buffer)


def _call_traced(f: Callable[..., Any], arguments: Arguments, trace: Trace) -> Any:
    leaves = arguments.leaves.copy()
    for at, x in arguments.tensors.items():
        given = trace.input(x._spec)
        leaves[at] = given if isinstance(leaves[at], Tensor) else as_given(given)
    args, kwargs = arguments.structure.unflatten(leaves)
    states = arguments.random_states()
    result = f(*args, **kwargs)
    if states != arguments.random_states():
        raise TypeError(
            "tk.compile cannot repeat a draw from a generator among the arguments: "
            "give a NumPy Generator to tk.random as `seed`, or pass the numbers"
        )
    after, structure = trees.flatten((args, kwargs))
    if structure != arguments.structure or any(a is not b for a, b in zip(after, leaves, strict=True)):
        raise TypeError(
            "tk.compile cannot repeat a change to a dict or a list among the arguments: "
            "copy it and return the copy, or assign to a tk.Variable"
        )
    return result


class Compiled:
    """What `tk.compile` returns."""

    _keeps_own_state = True  # see graph/arguments.py

    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._callee = f if has_state(f) else None
        self._traces: dict[Any, _Variant] = {}
        self._newest: _Variant | None = None
        self._lock = threading.RLock()
        registry.compiled.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments, is_plain = None, not kwargs
        for x in args:
            is_plain = is_plain and type(x) is Tensor
        if is_plain:
            tensors = list(args)
            key = (context.chosen_backend(), *[x._spec for x in args])
            if self._callee is not None:
                key += (state_key(self._callee),)
        else:
            arguments = take_apart(args, kwargs, self._callee)
            tensors = list(arguments.tensors.values())
            key = (context.chosen_backend(), arguments.key)
        if tracing.traces and tracing.recorder(x._data for x in tensors):
            return self._inlined(args, kwargs)
        for at, x in enumerate(tensors):
            if isinstance(x._data, Symbol):  # left over from a trace
                tensors[at] = Tensor(x._data.read(), x._spec)
        traced = self._traces.get(key)
        if traced is None or traced is not self._newest:
            traced = self._find(key, traced, lambda: arguments or take_apart(args, kwargs, self._callee))
        return traced(tensors)

    def _inlined(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        leaves = [as_given(as_tensor(x, "compile", True)._keep()) if is_array(x) else x for x in leaves]
        args, kwargs = structure.unflatten(leaves)
        return self._f(*args, **kwargs)

    def _find(self, key: Any, traced: _Variant | None, arguments: Callable[[], Arguments]) -> _Variant:
        if traced is None:
            lock = self._lock
            is_locked = lock.acquire(timeout=_WAIT_SECONDS)
            try:
                traced = self._traces.get(key)
                if traced is None:
                    traced = _Variant(self._f, arguments())
                    if not traced.is_reusable:
                        return traced
                    self._make_room(traced)
                    self._traces[key] = traced
            finally:
                if is_locked:
                    lock.release()
        self._newest = traced
        traced.used = next(_clock)
        return traced

    def _make_room(self, newest: _Variant) -> None:
        """Forget the traces that have gone unused the longest."""
        counted, total = set(newest.sizes), 0
        by_use = sorted(self._traces.copy().items(), key=lambda item: -item[1].used)
        for count, (key, traced) in enumerate(by_use, 2):
            total += sum(size for buffer, size in traced.sizes.items() if buffer not in counted)
            counted.update(traced.sizes)
            if count > MAX_TRACES or total > MAX_BYTES:
                self._traces.pop(key, None)

    def _forget(self) -> None:
        self._traces.clear()
        self._newest = None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name where it decorates a function, as a function is pickled. No trace is stored."""
        name = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (sys.modules["tensorkit"].compile, (self._f,))

    def __repr__(self) -> str:
        return f"tk.compile({self._f!r})"


def _after_fork() -> None:
    """The threads that were tracing are gone."""
    tracing.traces.intersection_update([tracing.current.get()])
    for function in list(registry.compiled):
        function._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
