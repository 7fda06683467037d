"""The dispatcher: every op's call is planned, bound to a backend, run and recorded here."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorkit.core import call_cache, context, limits, registry, tracing
from tensorkit.core.call_cache import exact
from tensorkit.core.checks import PUBLIC_ERRORS, named_errors, not_followed
from tensorkit.core.dtypes import FLOAT64, INT32, INT64, KEPT, as_dtype
from tensorkit.core.plan import spec_of
from tensorkit.core.rehearsal import recorded, rehearsals
from tensorkit.core.selection import Call, select
from tensorkit.core.tensor import Tensor, as_tensor, has_float64, new_tensor
from tensorkit.core.tracing import Symbol
from tensorkit.system.extension import native

_PLAIN = frozenset([int, bool, str, type(None)])
_ARRAYS = (Tensor, np.ndarray, np.generic)
_SEQUENCES = (list, tuple, range)
_MAPPINGS = (dict, Mapping)  # the first is much the quicker to test
_ndarray = np.ndarray
_calls, _tapes, _traces = registry.calls, context.tapes, tracing.traces
_state = context.current.get
# Without the extension, every call takes the longer way to the cache, through `resolve`.
_find_call: Callable[..., Any] = native.find_call if native else lambda *_: None


def run_kernel(name: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None = None) -> Tensor:
    """Check a call, run it on the selected backend and record it for any gradient being taken.

    Args:
        name: The kernel's name, such as "Add", "ResizeBilinear" or one given to `tk.register_kernel`.
        inputs: Tensors, arrays or lists, by the names of the kernel's inputs.
        attrs: The kernel's options by name: numbers, strings, dtypes or sequences of them.

    Returns:
        The kernel's result, with the shape and dtype that its plan gives.

    Raises:
        ValueError: If there is no such kernel, or its plan refuses the inputs or attrs.

    >>> tk.engine.run_kernel("Add", {"a": [1.0, 2.0], "b": [10.0, 20.0]}).tolist()
    [11.0, 22.0]
    """
    state = _state()
    direct = None if _traces or _tapes or rehearsals or state.profiles else _DIRECT
    found = _find_call(_calls, name, state.backend or context.default_backend, inputs, attrs, direct)
    if type(found) is Tensor:
        return found
    if found is None and (borrowed := _with_arrays_borrowed(name, inputs, attrs)):
        return run_kernel(name, borrowed, attrs)
    if found is None:
        inputs, attrs = _normalise(name, inputs, attrs)
        if name in registry.compositions:
            return _compose(name, inputs, attrs)
        found = resolve(name, inputs, attrs, context.chosen_backend()), [x._data for x in inputs.values()]
    call: Call
    call, buffers = found

    data: Any = recorded(call, inputs, buffers) if rehearsals else None
    if _traces and data is None and (trace := tracing.recorder(buffers)):
        with named_errors(call.kernel.op):
            data, buffers = trace.record(call, inputs, buffers, attrs)
    try:
        if data is not None:
            pass
        elif call.backend is None:
            data = call.run(*[x._keep()._data for x in inputs.values()] if call.kernel.is_view else ())
        elif state.profiles:
            data = _timed(call, buffers, state.profiles)
        else:
            data = call.run(*buffers)
    except Exception as error:
        call, buffers, data = _recovered(call, buffers, error, state.profiles)
    out = new_tensor(data, call.output)
    if _tapes:
        for tape in _tapes.copy():
            tape.record(call, inputs, buffers, attrs, out)
    return out


def _recovered(
    call: Call, buffers: Sequence[Any], error: Exception, profiles: tuple[Any, ...]
) -> tuple[Call, Sequence[Any], Any]:
    """Run a call that failed in another way, or raise its error in the op's name."""
    with named_errors(call.kernel.op):
        if any(isinstance(buffer, Symbol) for buffer in buffers):  # left over from a trace
            buffers = [b.read() if isinstance(b, Symbol) else b for b in buffers]
        elif call.fallback and (instead := call.fallback(error)):
            call = instead
        else:
            raise error
        return (
            call,
            buffers,
            _timed(call, buffers, profiles) if profiles and call.backend else call.run(*buffers),
        )


# What the extension needs to finish a cached call that no trace, tape or profile has to see.
_DIRECT = _recovered, KEPT


def _timed(call: Call, buffers: Sequence[Any], profiles: tuple[Any, ...]) -> Any:
    run = functools.partial(call.run, *buffers)
    return profiles[-1]._time(call.kernel.name, call.backend, call.output.shape, run, profiles)


def _with_arrays_borrowed(name: Any, inputs: Any, attrs: Any) -> dict[str, Any] | None:
    """The inputs with tensors for their NumPy arrays, or None if there are none."""
    if type(inputs) is not dict or type(name) is not str or not (attrs is None or type(attrs) is dict):
        return None
    tensors = None
    for label, x in inputs.items():
        if type(x) is _ndarray and name in registry.kernels:
            tensors = tensors or inputs.copy()
            keep_float64 = x.dtype.char == "d" and _in_float64(inputs, attrs)
            tensors[label] = as_tensor(x, registry.kernels[name].op, keep_float64)
    return tensors


def freeze(value: Any) -> Any:
    """An attr in a form that can be hashed and that cannot change under the tape."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, _ARRAYS):
        value = value.tolist()
    if isinstance(value, _SEQUENCES):
        return tuple(map(freeze, value))
    if isinstance(value, float) and math.isnan(value):
        return math.nan  # NaNs only match as one object
    return value


def _in_float64(inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None) -> bool:
    """Whether float64 values stay as they are: beside a float64 tensor, or on their way to a wide dtype."""
    if attrs and attrs.get("dtype") is not None:
        with contextlib.suppress(TypeError):  # the plan reports it
            dtype = as_dtype(attrs["dtype"])
            if dtype is FLOAT64 or (dtype in (INT32, INT64) and len(inputs) == 1):
                return True
    return has_float64(list(inputs.values()))


def _normalise(name: Any, inputs: Any, attrs: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not isinstance(name, str) or not registry.is_declared(name):
        raise ValueError(f"run_kernel: there is no kernel named {name!r}")
    if not isinstance(inputs, _MAPPINGS) or not (attrs is None or isinstance(attrs, _MAPPINGS)):
        raise TypeError("run_kernel: inputs and attrs must be dicts")
    op = registry.kernels[name].op if name in registry.kernels else name
    keep_float64 = _in_float64(inputs, attrs)
    tensors = {label: as_tensor(x, op, keep_float64) for label, x in inputs.items()}
    if attrs and _tapes:
        with named_errors(op):
            for label, value in attrs.items():
                not_followed(value, label)
    return tensors, {label: freeze(value) for label, value in (attrs or {}).items()}


def _compose(name: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any]) -> Tensor:
    with named_errors(name):
        out: Tensor = registry.compositions[name](**inputs, **attrs)
    return out


def resolve(name: str, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any], choice: str) -> Call:
    """The planned and bound call under a choice of backend. The inputs need no values."""
    parts: list[Any] = [name, choice]
    for label, x in inputs.items():
        parts += (label, x._spec)
    key = (*parts, *attrs.items())
    try:
        call: Call | None = _calls.get(key)
        if call and all(exact(attrs[label]) == exact(value) for label, value in call.ambiguous):
            return call
        # The first of some equal attrs holds the quick key, and the others have exact ones.
        if call:
            key = (*parts, exact(tuple(attrs.items())))
            call = _calls.get(key)
        if call is None:
            kernel = registry.kernels[name]
            call = _plan_and_select(kernel, inputs, attrs, choice)
            if ambiguous := call_cache.ambiguous(attrs, kernel):
                call = call._replace(ambiguous=ambiguous)
            call_cache.store(key, call)
    except PUBLIC_ERRORS:
        with named_errors(registry.kernels[name].op):
            raise
    return call


def _plan_and_select(
    kernel: registry.Kernel, inputs: Mapping[str, Tensor], attrs: Mapping[str, Any], choice: str
) -> Call:
    given = list(inputs)
    names = given if registry.ANY_INPUT in kernel.inputs else list(kernel.inputs)
    if set(given) != set(names):
        raise ValueError(f"kernel {kernel.name} takes the inputs {names}, got {given}")
    specs = tuple(inputs[label]._spec for label in names)
    try:
        plan = kernel.plan(*specs, **attrs)._replace(inputs=specs)
    except TypeError as error:
        # A missing or unknown attr is reported in the kernel's name, not in that of a plan's function.
        function, called, complaint = str(error).partition("() ")
        if called and " " not in function and complaint.startswith(("missing", "got ")):
            raise TypeError(f"kernel {kernel.name} {complaint.replace('positional ', '')}") from None
        raise
    limits.check_output(spec_of(plan.shape, plan.dtype))
    place = {label: i for i, label in enumerate(given)}
    return select(kernel, plan, [place[label] for label in names if label not in kernel.shape_only], choice)
