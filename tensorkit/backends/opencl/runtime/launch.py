"""Binding a plan to a kernel in opencl/.

Given opencl/layout/scale.cl, which like every program is built after common.cl:

    kernel void scale(global float *out, global const T *x, index_t count, float factor) {
        const index_t i = get_global_id(0);
        if (i < count)
            out[i] = x[i] * factor;
    }

a binder is:

    @binder("Scale")
    def _scale(plan: Plan[float]) -> Program:
        (x,) = plan.inputs
        return launch(
            "layout/scale.scale", plan, plan.inputs,
            items=x.size, defines={"T": x.dtype}, count=x.size, factor=plan.geometry,
        )

For several passes, bind each to the `spec_of` its result and join them with `chain` or a `Builder`,
from tensorkit.core.steps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from tensorkit.backends.opencl.runtime import arguments, device, programs
from tensorkit.backends.opencl.runtime.enqueue import enqueuer
from tensorkit.backends.opencl.runtime.memory import Buffer, is_out_of_memory, queue_lock
from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT32, INT16, UINT8, UINT16
from tensorkit.core.plan import AnyPlan, Spec, round_up, spec_of
from tensorkit.core.steps import Program, single

Bound = TypeVar("Bound", bound=Program | None)
Binder = TypeVar("Binder", bound=Callable[..., Program | None])

IMAGE_DTYPES = (FLOAT32, UINT8, UINT16, INT16)
GROUP = 256  # the usual work-group size, which nearly every device allows
WIDE_BYTES = 2**31 - 2**24  # from here on `index_t` is `long`; the margin is for rounded-up ranges

_MESA_PLATFORMS = ("rusticl", "OpenCLOn12")  # which share one compiler
_SMALLEST_GROUP = 8  # that every kernel works with

_group_limit = ContextVar("group_limit", default=GROUP)


class GroupTooLargeError(RuntimeError):
    """A kernel, as this driver built it, cannot run in work-groups of the size that was asked for."""


class Launch:
    """A kernel with all but its buffers settled. Any thread may call it, and it never waits."""

    __slots__ = ("_capacity", "_constants", "_enqueue", "_gpu", "_kernel", "_token", "output", "tables")

    def __init__(
        self,
        kernel: programs.Kernel,
        output: Spec,
        tables: list[Buffer],
        constants: list[tuple[int, Any]],
        items: tuple[int, ...],
        group: tuple[int, ...],
    ) -> None:
        self._gpu = device.current()
        self._enqueue = enqueuer(self._gpu, kernel.handle, items, group)
        self._capacity = self._gpu.pool.capacity_for(output.nbytes)
        self.output = output
        self._token = object()
        self._kernel, self.tables, self._constants = kernel, tables, constants

    def __call__(self, *inputs: Buffer) -> Buffer:
        """Run on the inputs, and give the new output."""
        out = self._gpu.pool.take(self._capacity)
        self.into(out, *inputs)
        return out

    def into(self, *buffers: Buffer) -> None:
        """Run on a given output, and then the inputs."""
        kernel, gpu = self._kernel, self._gpu
        try:
            with queue_lock:
                if kernel.owner is not self._token:
                    kernel.owner, handle = None, kernel.handle
                    # set_arg finds out that a value is bytes by catching C++ exceptions, at 14 us each.
                    set_bytes = getattr(handle, "_set_arg_buf", handle.set_arg)
                    for index, value in self._constants:
                        (set_bytes if type(value) is bytes else handle.set_arg)(index, value)
                    kernel.owner = self._token
                self._enqueue(buffers)
                if gpu.needs_flush:
                    gpu.queue.flush()
        except gpu.cl.Error as error:
            if is_out_of_memory(error):
                raise gpu.pool.full(self._capacity) from error
            raise
        except AttributeError:
            if None in buffers:
                raise ValueError("a gradient read a tensor that it did not declare in `save`") from None
            raise


def launch(
    name: str,
    output: AnyPlan | Spec,
    inputs: Sequence[Spec],
    /,
    *,
    items: int | Sequence[int],
    group: int | Sequence[int] | None = None,
    defines: Mapping[str, Any] | None = None,
    **params: Any,
) -> Program:
    """Bind the kernel "family/file.kernel", as a program that takes the buffers of `inputs`.

    The kernel's first pointers are the output and the inputs. Every other parameter comes from `params`
    by name: a table from an array, a struct from a mapping, a vector from a sequence, and a scalar,
    an `index_t` or a `Divisor` from a number. All are checked against the types that it declares.

    `items` is rounded up to whole groups, so the kernel must guard its tail. `group` defaults to
    256 along the first axis, or what the device allows. A kernel that depends on its group size
    should get it from `group_size()`, as a define and as `group`.

    A dtype in `defines` becomes its OpenCL type (bool is `uchar` and complex64 `float2`). Each new
    set of defines builds a program, which can take a second: sizes belong in `params`. The define
    REGISTERS, unless it is 0, is how many NVIDIA's compiler may give an item.
    """
    gpu = device.current()
    file, _, function = name.partition(".")
    result = spec_of(output.shape, output.dtype)
    tables = [value for value in params.values() if isinstance(value, np.ndarray)]
    largest = max([spec.nbytes for spec in (result, *inputs)] + [table.nbytes for table in tables])
    gpu.pool.check_size(largest)
    items = (items,) if isinstance(items, int) else tuple(items)
    macros = macros_for(defines or {}, is_wide(largest, math.prod(items)))
    uploaded, values = _arguments(file, function, macros, [result, *inputs], params)
    kernel = built(name, macros)
    return packed_launch(kernel, result, len(inputs), uploaded, values, items, group)


def is_wide(*sizes: int) -> bool:
    """Whether `index_t` must be `long` for these counts of bytes or items."""
    return max(sizes) >= WIDE_BYTES


def macros_for(defines: Mapping[str, Any], wide: bool) -> dict[str, str]:
    """The text of a kernel's own defines, and of those that common.cl expects."""
    gpu = device.current()
    quirks = {"MESA": gpu.found.platform in _MESA_PLATFORMS, "EXACT_DIVISION": gpu.divides_exactly}
    macros = {key: arguments.macro(value) for key, value in {**quirks, **defines}.items()}
    return macros | {"index_t": "long" if wide else "int"}


def built(name: str, macros: Mapping[str, str]) -> programs.Kernel:
    file, _, function = name.partition(".")
    return programs.kernel(device.current(), file, function, tuple(sorted(macros.items())))


def packed_launch(
    kernel: programs.Kernel,
    result: Spec,
    arity: int,
    tables: list[Buffer],
    values: list[Any],
    items: tuple[int, ...],
    group: int | Sequence[int] | None,
) -> Program:
    """The end of `launch`, for a kernel whose parameters after its buffers are packed and checked already."""
    gpu = device.current()
    if group is None:
        group = (min(GROUP, kernel.max_group), *[1] * (len(items) - 1))
    group = (group,) if isinstance(group, int) else tuple(group)
    if math.prod(group) > kernel.max_group or _local_bytes(kernel) > gpu.found.handle.local_mem_size:
        raise GroupTooLargeError(
            f"{gpu.found.name} cannot run {kernel.name} in work-groups of {math.prod(group)}"
        )
    items = tuple(round_up(max(count, 1), size) for count, size in zip(items, group, strict=True))
    return single(Launch(kernel, result, tables, list(enumerate(values, 1 + arity)), items, group), arity)


def _arguments(
    file: str, function: str, macros: Mapping[str, str], buffers: list[Spec], params: Mapping[str, Any]
) -> tuple[list[Buffer], list[Any]]:
    """The tables on the device, and the value of each parameter that follows `buffers`."""
    declared = arguments.parameters(file, function)
    pointers, named = declared[: len(buffers)], declared[len(buffers) :]
    if sum(each.is_pointer for each in pointers) < len(buffers) or {each.name for each in named} != set(
        params
    ):
        names = [each.name for each in declared]
        raise TypeError(f"{file}.{function} takes {names}, got {len(buffers)} buffers and {list(params)}")
    for (name, kind, _), spec in zip(pointers, buffers, strict=True):
        arguments.check_pointer(f"{file}.{function}: {name}", macros.get(kind, kind), spec.dtype)
    uploaded, values = [], []
    for name, kind, is_pointer in named:
        label, value = f"{file}.{function}: {name}", params[name]
        if not is_pointer:
            values.append(arguments.pack(file, macros, label, kind, value)[0])
            continue
        if not isinstance(value, np.ndarray):
            raise TypeError(f"{label} must be an array, got {value!r}")
        arguments.check_pointer(label, macros.get(kind, kind), value.dtype)
        uploaded.append(device.current().transfers.upload(value))
        values.append(uploaded[-1].memory)
    return uploaded, values


def _local_bytes(kernel: programs.Kernel) -> int:
    gpu = device.current()
    query = gpu.cl.kernel_work_group_info.LOCAL_MEM_SIZE
    return int(kernel.handle.get_work_group_info(query, gpu.found.handle))


def codes(*kinds: type[IntEnum]) -> dict[str, int]:
    """The members of some enums as defines, so that a kernel knows them by the same names."""
    return {member.name: member.value for kind in kinds for member in kind}


def group_size(wanted: int = GROUP) -> int:
    """The largest power of two up to `wanted` that the device, and the kernels being bound, allow."""
    return 1 << min(wanted, device.current().max_group, _group_limit.get()).bit_length() - 1


def fitted(bind: Callable[..., Bound], *args: Any) -> Bound:
    """Call `bind` with ever smaller `group_size()` until its kernels fit.

    A kernel's own limit depends on its registers and local memory, so it is known only once it is built.
    """
    token = _group_limit.set(group_size())
    try:
        while _group_limit.get() > _SMALLEST_GROUP:
            try:
                return bind(*args)
            except GroupTooLargeError:
                _group_limit.set(_group_limit.get() // 2)
        _group_limit.set(_SMALLEST_GROUP)
        return bind(*args)
    finally:
        _group_limit.reset(token)


def binder(*names: str) -> Callable[[Binder], Binder]:
    """Declare the OpenCL version of some kernels. A plan that no work-group size fits is passed on."""

    def register(bind: Binder) -> Binder:
        registry.binder("opencl", *names)(functools.partial(_bind_or_decline, bind))
        return bind

    return register


def _bind_or_decline(bind: Callable[..., Program | None], plan: AnyPlan) -> Program | None:
    if device.current().max_group < _SMALLEST_GROUP:
        return None
    try:
        return fitted(bind, plan)
    except GroupTooLargeError:
        return None


def allocate(nbytes: int) -> Buffer:
    """A buffer that is not cleared, for `Launch.into`."""
    pool = device.current().pool
    return pool.take(pool.capacity_for(nbytes))
