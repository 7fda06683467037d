"""Which backend runs a planned call, and how its inputs get there."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import registry
from tensorkit.core.accelerator import Accelerator, accelerator
from tensorkit.core.plan import HOST, AnyPlan, Spec, spec_of
from tensorkit.core.registry import Backend, Kernel
from tensorkit.core.steps import Program, Run
from tensorkit.core.tensor import move
from tensorkit.system.extension import native

# The host finishes a cheaper call within a GPU's latency, so such a call never imports the accelerator.
_LEAST_OFFLOADED_COST = 5_000_000

_warned = False


class Call(NamedTuple):
    """A kernel call with everything settled but the data. pyx/lookup.pxi knows the first three by place."""

    run: Run  # takes every input's buffer, in the order that the caller gave them
    output: Spec
    backend: Backend | None  # None when there is nothing to compute
    kernel: Kernel
    plan: AnyPlan
    program: Program | None = None  # what `run` runs, once the buffers that it reads are on its device
    # Given what `run` raised, the call to make instead, or None to let the error through.
    fallback: Callable[[Exception], Call | None] | None = None
    ambiguous: tuple[tuple[str, Any], ...] = ()  # see call_cache.py


class _DeclinedError(ValueError):
    """Hands a call that was meant for a GPU back to the host, with no blame on the driver."""


def select(kernel: Kernel, plan: AnyPlan, positions: list[int], choice: str) -> Call:
    """Bind a plan to a backend. `positions` says where the caller put each input that has values."""
    if kernel.is_view:
        return _view(kernel, plan)
    if 0 in plan.shape:
        return Call(
            lambda *_: np.empty(plan.shape, plan.dtype), spec_of(plan.shape, plan.dtype), None, kernel, plan
        )
    if choice != "auto":
        return _first_able(registry.available_backend(choice), kernel, plan, positions)

    for spec in plan.inputs:
        if spec.device != HOST:
            return _on_device(registry.device_owner(spec.device), kernel, plan, positions)
    call = _first_able(_host_backend(), kernel, plan, positions)
    if reason := registry.backend("cpu").why_unavailable():
        _warn_once(reason)
        # Any device is taken to be faster than NumPy.
        return call if accelerator().why_unavailable() else _offloaded(call, positions, lambda *_: True)
    if plan.cost >= _LEAST_OFFLOADED_COST and (
        worthwhile := accelerator().offload_test(kernel.name, plan, _read(kernel, plan))
    ):
        return _offloaded(call, positions, worthwhile)
    return call


def is_offloaded(call: Call) -> bool:
    """Whether a call takes host data to a device and back."""
    return call.backend is not None and call.backend.device != call.output.device


def settled(call: Call) -> Call:
    """A call that can be kept for good: it stays on the host unless a GPU has already proved itself."""
    if is_offloaded(call) and not accelerator().is_checked and call.fallback:
        return call.fallback(_DeclinedError()) or call
    return call


def _bound(backend: Backend, kernel: Kernel, plan: AnyPlan, positions: list[int]) -> Call | None:
    """The call on one backend, if that can run it."""
    has_empty_input = any(spec.size == 0 for spec in plan.inputs)
    if backend.why_unavailable() or (has_empty_input and not backend._takes_empty_inputs):
        return None
    program = registry.bind(kernel.name, backend.name, plan)
    if program is None:
        return None
    run = _gathering(program.runner(), _read(kernel, plan), positions, len(plan.inputs), backend.device)
    return Call(run, spec_of(plan.shape, plan.dtype, backend.device), backend, kernel, plan, program)


def _first_able(first: Backend, kernel: Kernel, plan: AnyPlan, positions: list[int]) -> Call:
    """Bind to `first`, or to the first of its fallbacks that has the kernel."""
    for backend in itertools.chain([first], map(registry.backend, first.fallbacks)):
        if call := _bound(backend, kernel, plan, positions):
            return call
    dtypes = [str(spec.dtype) for spec in _read(kernel, plan)]
    raise TypeError(f"no backend has a {kernel.name} kernel for {dtypes}")


def _read(kernel: Kernel, plan: AnyPlan) -> list[Spec]:
    """The inputs whose values the kernel reads."""
    names = kernel.inputs * len(plan.inputs) if registry.ANY_INPUT in kernel.inputs else kernel.inputs
    return [spec for name, spec in zip(names, plan.inputs, strict=True) if name not in kernel.shape_only]


def _host_backend() -> Backend:
    return registry.backend("numpy" if registry.backend("cpu").why_unavailable() else "cpu")


def _on_device(owner: Backend, kernel: Kernel, plan: AnyPlan, positions: list[int]) -> Call:
    """Under "auto", a call with an input on a device. If the device cannot run it, the host does."""
    # The errors of a user's backend or kernel are the user's to see.
    gpu = (
        owner
        if isinstance(owner, Accelerator) and not registry.is_replaced(kernel.name, owner.name)
        else None
    )

    @functools.cache
    def on_host() -> Call:
        return _first_able(_host_backend(), kernel, plan, positions)

    def fallback(error: Exception) -> Call | None:
        if gpu:
            gpu.note_error(error)
        return on_host() if gpu or isinstance(error, MemoryError) else None

    if gpu and not gpu.is_trusted():
        return on_host()
    try:
        call = _bound(owner, kernel, plan, positions) if gpu else _first_able(owner, kernel, plan, positions)
    except Exception as error:
        if instead := fallback(error):
            return instead
        raise
    if call is None:
        return on_host()
    return call._replace(fallback=fallback) if call.backend is owner else call


def _offloaded(call: Call, positions: list[int], worthwhile: Callable[..., bool]) -> Call:
    """A host call by way of the accelerator, whenever `worthwhile(*arrays)` is true.

    The result is downloaded within the call. A driver may report a failed kernel only then, and the
    host can still take over while the inputs are at hand.
    """
    kernel, plan, gpu = call.kernel, call.plan, accelerator()
    if gpu.failures or any(spec.size == 0 for spec in plan.inputs):
        return call
    wanted = list(zip(positions, _read(kernel, plan), strict=True))
    bound = functools.cache(lambda: registry.bind(kernel.name, gpu.name, plan))

    def run(*buffers: Any) -> Any:
        arrays = [move(buffers[i], spec, HOST) for i, spec in wanted]
        program = worthwhile(*arrays) and gpu.is_trusted() and bound()
        if not program:
            raise _DeclinedError
        return gpu.download(program.runner()(*map(gpu.upload, arrays)), call.output)

    def fallback(error: Exception) -> Call:
        gpu.note_error(error)
        return call

    return call._replace(run=run, backend=gpu, fallback=fallback)


def _warn_once(reason: str) -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(f"tensorkit runs without its C kernels: {reason}", RuntimeWarning, stacklevel=2)


def _view(kernel: Kernel, plan: AnyPlan) -> Call:
    device, shape = plan.inputs[0].device, plan.shape
    output = spec_of(shape, plan.dtype, device)
    if device == HOST:
        run = native.View(output) if native else lambda buffer: np.ndarray.reshape(buffer, shape)
        return Call(run, output, None, kernel, plan)
    # A device's reshape may never look at the buffer, and `move` refuses what only stands for one.
    reshape = registry.device_owner(device).reshape
    return Call(lambda buffer: reshape(move(buffer, output, device), shape), output, None, kernel, plan)


def _gathering(run: Run, specs: list[Spec], positions: list[int], count: int, device: str) -> Run:
    """Wrap `run` so that it gets just the buffers that it reads, in its order and on its device."""
    if positions == list(range(count)) and all(spec.device == device for spec in specs):
        return run
    wanted = list(zip(positions, specs, strict=True))
    return lambda *buffers: run(*[move(buffers[i], spec, device) for i, spec in wanted])
