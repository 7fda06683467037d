"""Binding a plan to a kernel in opencl/.

Given opencl/scale.cl, which like every program is built after common.cl:

    kernel void scale(global float *out, global const T *x, index_t count, float factor) {
        const index_t i = get_global_id(0);
        if (i < count)
            out[i] = x[i] * factor;
    }

a binder is:

    @binder("opencl", "Scale")
    def _scale(plan: Plan[float]) -> Run:
        (x,) = plan.inputs
        return launch(
            "scale.scale", plan, plan.inputs,
            items=x.size, defines={"T": x.dtype}, count=x.size, factor=plan.geometry,
        )

For several passes, bind each to the `spec_of` its result and compose them, as in
`lambda x: second(first(x))`. A temporary returns to the pool when Python drops it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorkit.backends.opencl.runtime import device, programs
from tensorkit.backends.opencl.runtime.memory import Buffer, is_out_of_memory, queue_lock
from tensorkit.core.dtypes import FLOAT32, UINT8, UINT16, Array
from tensorkit.core.plan import AnyPlan, Spec

PIXEL_DTYPES = (FLOAT32, UINT8, UINT16)
GROUP = 256  # the usual work-group size, which nearly every device allows
WIDE_BYTES = 2**31 - 2**24  # from here on `index_t` is `long`; the margin is for rounded-up ranges

_SCALARS = {
    "char": "int8",
    "uchar": "uint8",
    "short": "int16",
    "ushort": "uint16",
    "int": "int32",
    "uint": "uint32",
    "long": "int64",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
}
_C_TYPES = {np.dtype(dtype): name for name, dtype in _SCALARS.items()}
_C_TYPES |= {np.dtype("bool"): "uchar", np.dtype("complex64"): "float2"}


class Launch:
    """A kernel with all but its buffers settled. Any thread may call it, and it never waits."""

    __slots__ = ("_capacity", "_constants", "_enqueue", "_gpu", "_group", "_items", "_kernel", "_tables")

    def __init__(
        self,
        kernel: programs.Kernel,
        nbytes: int,
        tables: list[Buffer],
        constants: list[tuple[int, Any]],
        items: tuple[int, ...],
        group: tuple[int, ...],
    ) -> None:
        self._gpu = device.current()
        self._enqueue = self._gpu.cl.enqueue_nd_range_kernel
        self._capacity = self._gpu.pool.capacity_for(nbytes)
        self._kernel, self._tables, self._constants = kernel, tables, constants
        self._items, self._group = items, group

    def __call__(self, *inputs: Buffer) -> Buffer:
        """Run on the inputs, and give the new output."""
        out = self._gpu.pool.take(self._capacity)
        self.into(out, *inputs)
        return out

    def into(self, *buffers: Buffer) -> None:
        """Run on an output that an earlier pass of the same op made, and then the inputs."""
        kernel, gpu = self._kernel, self._gpu
        handle = kernel.handle
        try:
            with queue_lock:
                if kernel.owner is not self._constants:
                    kernel.owner = None
                    # set_arg finds out that a value is bytes by catching C++ exceptions, at 14 us each.
                    set_bytes = getattr(handle, "_set_arg_buf", handle.set_arg)
                    for index, value in self._constants:
                        (set_bytes if type(value) is bytes else handle.set_arg)(index, value)
                    kernel.owner = self._constants
                for index, buffer in enumerate(buffers):
                    handle.set_arg(index, buffer.memory)
                self._enqueue(gpu.queue, handle, self._items, self._group)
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
    tables: Sequence[Array] = (),
    /,
    *,
    items: int | Sequence[int],
    group: int | Sequence[int] | None = None,
    defines: Mapping[str, Any] | None = None,
    **params: Any,
) -> Launch:
    """Bind the kernel "file.kernel". Calling the result with the buffers of `inputs` gives the output.

    The kernel's pointers are the output, the inputs and the tables, in that order. Its other
    parameters come from `params` by name, converted to the types that it declares: scalars, vectors
    (from sequences), `index_t`, `Divisor`, or a type in `defines`.

    `items` is rounded up to whole groups, so the kernel must guard its tail. `group` defaults to
    256 along the first axis, or what the device allows. A kernel that depends on its group size
    should get it from `group_size()`, as a define and as `group`.

    A dtype in `defines` becomes its OpenCL type (bool is `uchar` and complex64 `float2`). Each new
    set of defines builds a program, which can take a second: sizes belong in `params`.
    """
    gpu = device.current()
    file, _, function = name.partition(".")
    nbytes = math.prod(output.shape) * output.dtype.itemsize
    largest = max(nbytes, *(spec.nbytes for spec in inputs), 0)
    gpu.pool.check_size(largest)
    items = (items,) if isinstance(items, int) else tuple(items)
    macros = {key: _macro(value) for key, value in (defines or {}).items()}
    macros["index_t"] = "long" if max(largest, math.prod(items)) >= WIDE_BYTES else "int"
    kernel = programs.kernel(gpu, file, function, tuple(sorted(macros.items())))

    declared = programs.parameters(file, function)
    pointers = 1 + len(inputs) + len(tables)
    if [label for _, label in declared[pointers:]] != [label for kind, label in declared if kind != "*"] or {
        label for _, label in declared[pointers:]
    } != set(params):
        raise RuntimeError(f"{name} takes {declared}, got {pointers} buffers and {list(params)}")
    uploaded = [gpu.transfers.upload(table) for table in tables]
    values = [table.memory for table in uploaded]
    values += [_argument(macros.get(kind, kind), params[label]) for kind, label in declared[pointers:]]

    if group is None:
        group = (min(GROUP, kernel.max_group), *[1] * (len(items) - 1))
    group = (group,) if isinstance(group, int) else tuple(group)
    items = tuple(max(-(-count // size), 1) * size for count, size in zip(items, group, strict=True))
    return Launch(kernel, nbytes, uploaded, list(enumerate(values, 1 + len(inputs))), items, group)


def group_size(wanted: int = GROUP) -> int:
    """The largest power of two up to `wanted` that the device allows in a work-group."""
    return 1 << min(wanted, device.current().max_group).bit_length() - 1


def allocate(nbytes: int) -> Buffer:
    """A buffer that is not cleared, for `Launch.into` or as a kernel's second output."""
    pool = device.current().pool
    return pool.take(pool.capacity_for(nbytes))


def _macro(value: Any) -> str:
    if isinstance(value, np.dtype):
        return _C_TYPES[value]
    return str(int(value) if isinstance(value, bool) else value)


def _argument(kind: str, value: Any) -> bytes:
    if kind == "Divisor":
        return divisor_bytes(int(value))
    scalar, lanes = re.findall(r"^(\D+)(\d*)$", kind)[0]
    dtype = np.dtype(_SCALARS[scalar])
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            array = np.array(value, np.float64).astype(dtype)
    else:
        array = np.array(value).astype(dtype)
        if not np.array_equal(array, value):
            raise ValueError(f"{value} is too large for the OpenCL backend, which holds it as {kind}")
    padded = np.zeros(4 if lanes == "3" else int(lanes or 1), dtype)
    padded[: array.size] = array
    return padded.tobytes()


def divisor_bytes(value: int) -> bytes:
    """The `Divisor` of common.cl: for n below 2**31, `n // value == (2 * n * magic >> 32) >> shift`."""
    shift = (value - 1).bit_length()
    magic = -(-(1 << 31 + shift) // value)
    return np.array([value & 0xFFFFFFFF, magic & 0xFFFFFFFF, shift, value >> 32], np.uint32).tobytes()
