"""Which backend runs a planned call, and how its inputs get there."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import registry
from tensorkit.core.accelerator import accelerator
from tensorkit.core.plan import HOST, AnyPlan, Spec, spec_of
from tensorkit.core.registry import Backend, Kernel
from tensorkit.core.steps import Program, Run
from tensorkit.core.tensor import move

# The host finishes a cheaper call within a GPU's latency, so such a call never imports the accelerator.
_LEAST_OFFLOADED_COST = 5_000_000

_warned = False


class Call(NamedTuple):
    """A kernel call with everything settled but the data."""

    run: Run  # takes every input's buffer, in the order that the caller gave them
    output: Spec
    backend: Backend | None  # None when there is nothing to compute
    kernel: Kernel
    plan: AnyPlan
    program: Program | None = None  # what `run` runs, once the buffers that it reads are on its device
    # Given what `run` raised, the call to make instead, or None to let the error through.
    fallback: Callable[[Exception], Call | None] | None = None


class _DeclinedError(MemoryError):
    """Hands a call that was meant for a GPU back to the host, as a full device does."""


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

    first = _by_location(plan)
    if first.device == HOST:
        call = _first_able(first, kernel, plan, positions)
        return _offloaded(call, positions) if plan.cost >= _LEAST_OFFLOADED_COST else call

    @functools.cache
    def on_host() -> Call:
        return _first_able(_host_backend(), kernel, plan, positions)

    try:
        call = _first_able(first, kernel, plan, positions)
    except MemoryError:
        return on_host()
    return (
        call._replace(fallback=lambda error: on_host() if isinstance(error, MemoryError) else None)
        if call.backend is first
        else call
    )


def _first_able(first: Backend, kernel: Kernel, plan: AnyPlan, positions: list[int]) -> Call:
    """Bind to `first`, or to the first of its fallbacks that has the kernel."""
    specs = _read(kernel, plan)
    has_empty_input = any(spec.size == 0 for spec in plan.inputs)
    for backend in itertools.chain([first], map(registry.backend, first.fallbacks)):
        if backend.why_unavailable() or (has_empty_input and not backend._takes_empty_inputs):
            continue
        if program := registry.bind(kernel.name, backend.name, plan):
            run = _gathering(program.runner(), specs, positions, len(plan.inputs), backend.device)
            return Call(run, spec_of(plan.shape, plan.dtype, backend.device), backend, kernel, plan, program)
    raise TypeError(f"no backend has a {kernel.name} kernel for {[str(spec.dtype) for spec in specs]}")


def _read(kernel: Kernel, plan: AnyPlan) -> list[Spec]:
    """The inputs whose values the kernel reads."""
    names = kernel.inputs * len(plan.inputs) if registry.ANY_INPUT in kernel.inputs else kernel.inputs
    return [spec for name, spec in zip(names, plan.inputs, strict=True) if name not in kernel.shape_only]


def _by_location(plan: AnyPlan) -> Backend:
    """The backend of the inputs' device. Without the C kernels, the accelerator takes host data too."""
    for spec in plan.inputs:
        if spec.device != HOST:
            return registry.device_owner(spec.device)
    if reason := registry.backend("cpu").why_unavailable():
        _warn_once(reason)
        if not accelerator().why_unavailable():
            return accelerator()
    return _host_backend()


def _host_backend() -> Backend:
    return registry.backend("numpy" if registry.backend("cpu").why_unavailable() else "cpu")


def _offloaded(call: Call, positions: list[int]) -> Call:
    """A host call by way of a GPU, if that wins with both transfers counted. Its result comes back."""
    kernel, plan = call.kernel, call.plan
    gpu, specs = accelerator(), _read(kernel, plan)
    worthwhile = gpu.offload_test(kernel.name, plan, specs)
    if worthwhile is None or any(spec.size == 0 for spec in plan.inputs):
        return call
    bound = functools.cache(lambda: registry.bind(kernel.name, gpu.name, plan))

    def run(*buffers: Any) -> Any:
        arrays = [move(buffers[i], spec, HOST) for i, spec in zip(positions, specs, strict=True)]
        there = worthwhile(*arrays) and bound()
        if not there:
            raise _DeclinedError
        return gpu.download(there.runner()(*map(gpu.upload, arrays)), call.output)

    return call._replace(
        run=run,
        backend=gpu,
        fallback=lambda error: call if isinstance(error, MemoryError) else None,
    )


def _warn_once(reason: str) -> None:
    global _warned
    if not _warned:
        _warned = True
        warnings.warn(f"tensorkit runs without its C kernels: {reason}", RuntimeWarning, stacklevel=2)


def _view(kernel: Kernel, plan: AnyPlan) -> Call:
    device, shape = plan.inputs[0].device, plan.shape
    reshape: Any = np.ndarray.reshape if device == HOST else registry.device_owner(device).reshape
    return Call(lambda buffer: reshape(buffer, shape), spec_of(shape, plan.dtype, device), None, kernel, plan)


def _gathering(run: Run, specs: list[Spec], positions: list[int], count: int, device: str) -> Run:
    """Wrap `run` so that it gets just the buffers that it reads, in its order and on its device."""
    if positions == list(range(count)) and all(spec.device == device for spec in specs):
        return run
    wanted = list(zip(positions, specs, strict=True))
    return lambda *buffers: run(*[move(buffers[i], spec, device) for i, spec in wanted])
