"""Running an op on tensors that have no values, to learn its launches: see shortcuts.py."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from tensorkit.core import registry
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import HOST, Shape, Spec, spec_of
from tensorkit.core.selection import Call
from tensorkit.core.steps import Builder, Function, Run, Slot, single
from tensorkit.core.tensor import Tensor, is_readable
from tensorkit.system.extension import native

MAX_CONSTANT_BYTES = 4096  # of one shortcut
_MAX_CALLS = 4096

# Any that are open in the process, so that an op outside them all has one thing to test.
rehearsals: set[Rehearsal] = set()
_current: ContextVar[Rehearsal | None] = ContextVar("tensorkit_rehearsal", default=None)


class NoShortcutError(Exception):
    """A call has to go through its op."""


class Blank:
    """Stands for an array. It has the two methods that ops call on a borrowed one, and refuses all else."""

    __slots__ = ("rehearsal", "slot", "spec")

    def __init__(self, rehearsal: Rehearsal, slot: Slot, spec: Spec) -> None:
        self.rehearsal, self.slot, self.spec = rehearsal, slot, spec

    def copy(self) -> Blank:
        return self.rehearsal.step(np.ndarray.copy, self.spec, self)

    def reshape(self, shape: Shape) -> Blank:
        spec = spec_of(shape, self.spec.dtype)
        return self.rehearsal.step(native.View(spec), spec, self)

    def __getattr__(self, name: str) -> NoReturn:
        self.rehearsal.refuse()

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        self.rehearsal.refuse()


class Rehearsal:
    """Joins the programs of the calls that read a `Blank`. The others run, and give constants."""

    def __init__(self, arity: int, true_counts: Mapping[Slot, int]) -> None:
        self.true_counts = true_counts  # of the masks for which the key holds them
        self._build = Builder(arity)
        self._constant_bytes = self._calls = 0
        self.is_spoiled = False

    def __enter__(self) -> Rehearsal:
        rehearsals.add(self)
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        rehearsals.discard(self)
        _current.reset(self._token)

    def refuse(self) -> NoReturn:
        self.is_spoiled = True  # in case that the op catches the error
        raise NoShortcutError

    def blank(self, slot: Slot, spec: Spec) -> Blank:
        return Blank(self, slot, spec)

    def step(self, function: Run, spec: Spec, *buffers: Any) -> Blank:
        program = single(Function(function, spec), len(buffers))
        return self.blank(self._build.add(program, *map(self._slot, buffers)), spec)

    def record(self, call: Call, inputs: Mapping[str, Tensor]) -> Blank:
        kernel, self._calls = call.kernel, self._calls + 1
        is_on_host = all(spec.device == HOST for spec in (call.output, *call.plan.inputs))
        if call.fallback or not is_on_host or self._calls > _MAX_CALLS or self not in rehearsals:
            self.refuse()
        if kernel.is_view:
            (x,) = inputs.values()
            return self.step(call.run, call.output, x._keep()._data)
        if call.program is None:  # the result is empty
            return self.step(np.ndarray.copy, call.output, call.run())
        names = inputs if registry.ANY_INPUT in kernel.inputs else kernel.inputs
        slots = [self._slot(inputs[name]._data) for name in names if name not in kernel.shape_only]
        return self.blank(self._build.add(call.program, *slots), call.output)

    def require(self, test: Callable[[Array], Any], slot: Slot) -> None:
        def check(values: Array) -> None:
            if not test(values):
                raise NoShortcutError

        self._build.check(check, slot)

    def result(self, x: Tensor) -> Slot:
        """A constant is copied at each call, since DLPack lets the caller write to a result."""
        return self._slot(x._data if type(x._data) is Blank else self.step(np.ndarray.copy, x._spec, x._data))

    def schedule(self, results: Sequence[Slot]) -> Any:
        if self.is_spoiled:
            self.refuse()
        return self._build.schedule(results)

    def _slot(self, buffer: Any) -> Slot:
        if type(buffer) is Blank and buffer.rehearsal is self:
            return buffer.slot
        self._constant_bytes += buffer.nbytes
        if type(buffer) is not np.ndarray or self._constant_bytes > MAX_CONSTANT_BYTES:
            self.refuse()
        return self._build.constant(buffer.copy())


def recorded(call: Call, inputs: Mapping[str, Tensor], buffers: Sequence[Any]) -> Blank | None:
    """The result of a call that belongs to a rehearsal."""
    if call.backend and registry.is_replaced(call.kernel.name, call.backend.name):
        for rehearsal in rehearsals.copy():  # nothing says that a user's kernel gives the same result twice
            rehearsal.is_spoiled = True
    for buffer in buffers:
        if type(buffer) is Blank:
            return buffer.rehearsal.record(call, inputs)
    return None


def surely(test: Callable[[Array], Any], x: Tensor) -> bool:
    """Whether a tensor's values are at hand and pass a test that they usually do.

    Unlike reading them, this leaves the op its shortcut, which makes the test at each call.
    """
    if type(x._data) is Blank:
        x._data.rehearsal.require(test, x._data.slot)
        return True
    return is_readable(x) and bool(test(x._data))


def computed(function: Run, spec: Spec, *xs: Tensor) -> Tensor:
    """A host tensor from a function of some tensors' arrays, which gives a fresh one of that spec.

    No gradient passes through. The op keeps its shortcut, which calls the function each time.
    """
    if rehearsals and (rehearsal := _current.get()) and rehearsal in rehearsals:
        return Tensor(rehearsal.step(function, spec, *(x._data for x in xs)), spec)
    return Tensor(function(*[x.numpy() for x in xs]), spec)
