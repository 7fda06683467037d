"""Shortcuts: a repeated call of a public op goes from its arguments straight to its launches.

A call's key holds the op, the chosen backend, the tensors' specs, and the exact type and value of every other
argument. Once a key has come a few times, the op is rehearsed on tensors that have no values, and
the calls that the dispatcher binds for it are kept as one program. An op that asks for a value gets no
shortcut. pyx/shortcut.pxi takes them, but only while there is no tape, trace or profile to see a kernel.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tensorkit.core import context, registry, tracing
from tensorkit.core.checks import PUBLIC_ERRORS
from tensorkit.core.dtypes import BOOL, KEPT
from tensorkit.core.plan import HOST, spec_of
from tensorkit.core.registry import Function
from tensorkit.core.rehearsal import MAX_CONSTANT_BYTES, NoShortcutError, Rehearsal
from tensorkit.core.tensor import Borrowed, Tensor
from tensorkit.system.extension import native

MAX_KEYS = 4096
MAX_STEPS = 1 << 15  # of all shortcuts, at some 300 bytes each
CALLS_BEFORE = 3  # a rehearsal costs about as much as these, and many keys never come again
# These leave a call to its op. Any other error, such as a signal handler's, is the caller's to see.
_FAULTS = (NoShortcutError, *PUBLIC_ERRORS)

# By key: the calls so far, then a shortcut, or None if there can be none.
_table = registry.calls.shortcuts
_held_steps = 0


def with_shortcuts(function: Function, counts_masks: bool = False) -> Function:
    """An op whose result depends on its arguments alone, or on `rehearsal.computed` too.

    With `counts_masks` the key also counts the true elements of each bool operand after the first, for
    `masks.true_places`.
    """
    if not native:
        return function
    return cast(Function, functools.update_wrapper(native.Op(function, counts_masks), function))


def _note_call(op: Any, key: bytes, values: list[Any], labels: tuple[str, ...], out: Any) -> None:
    """Count a call that has just given `out`."""
    global _held_steps
    if not _table or len(_table) >= MAX_KEYS or _held_steps >= MAX_STEPS:
        _table.clear()
        _held_steps = 0
    count = _table.get(key, 0)
    if type(count) is int and count + 1 < CALLS_BEFORE:
        _table[key] = count + 1
        return
    epoch = registry.calls.epoch
    try:
        values = _mapped(values, lambda x: x)  # lists of our own, which no other thread can change
        if op._key(values, labels) != key:
            return
        shortcut = _rehearsed(op, values, labels, out)
        _held_steps += len(shortcut)
    except _FAULTS:
        shortcut = None
    _table[key] = shortcut
    if registry.calls.epoch is not epoch:  # its calls may have been dropped
        _table.pop(key, None)


def _mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """Nested arguments with `function` applied to each tensor and array, in the order of the key."""
    if type(value) in (list, tuple):
        return type(value)([_mapped(item, function) for item in value])
    if type(value) is slice:
        return slice(*_mapped((value.start, value.stop, value.step), function))
    return function(value) if isinstance(value, Tensor | np.ndarray) else value


def _rehearsed(op: Any, values: list[Any], labels: tuple[str, ...], out: Any) -> Any:
    given: list[Any] = []
    _mapped(values, given.append)
    is_large_constant = not given and sum(x.nbytes for x in _tensors(out)) > MAX_CONSTANT_BYTES
    if is_large_constant or context.chosen_backend() not in ("auto", "cpu", "numpy"):
        raise NoShortcutError
    with Rehearsal(len(given), _true_counts(given) if op.counts_masks else {}) as rehearsal:
        operands: list[Tensor] = []

        def blank(x: Any) -> Tensor:
            if type(x) is Tensor and x.device == HOST:
                operands.append(Tensor(rehearsal.blank(len(operands), x._spec), x._spec))
            elif type(x) is np.ndarray and x.dtype in KEPT:
                spec = spec_of(x.shape, x.dtype)
                operands.append(Borrowed(rehearsal.blank(len(operands), spec), spec))
            else:
                raise NoShortcutError
            return operands[-1]

        args = _mapped(values, blank)
        count = len(args) - len(labels)
        result = op.__wrapped__(*args[:count], **dict(zip(labels, args[count:], strict=True)))
        tensors = _tensors(result)
        if type(result) is not type(out) or _forms(tensors) != _forms(_tensors(out)):
            raise NoShortcutError
        places = {id(x): slot for slot, x in enumerate(operands)}
        results = [
            (places[id(x)], None) if id(x) in places else (rehearsal.result(x), x._spec) for x in tensors
        ]
        schedule = rehearsal.schedule([slot for slot, _ in results])
    pack = None if type(result) is Tensor else getattr(type(result), "_make", type(result))
    kept = op, _mapped(values, lambda x: getattr(x, "_spec", None))
    return native.Shortcut(schedule, results, pack, kept)


def _true_counts(operands: Sequence[Any]) -> dict[int, int]:
    masks = {slot: x for slot, x in enumerate(operands) if slot and x.dtype == BOOL}
    return {slot: int(np.count_nonzero(np.asarray(x))) for slot, x in masks.items()}


def _tensors(result: Any) -> Sequence[Tensor]:
    tensors = result if isinstance(result, list | tuple) else [result]
    if not tensors or any(type(x) is not Tensor or x.device != HOST for x in tensors):
        raise NoShortcutError
    return tensors


def _forms(tensors: Sequence[Tensor]) -> list[Any]:
    return [(x.shape, x.dtype) for x in tensors]


if native:
    native.start_shortcuts(context, tracing.traces, _table, _note_call, _FAULTS)
