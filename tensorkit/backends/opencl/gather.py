"""Reading and adding at indices.

An index out of range must raise, so the host looks at the indices. That costs nothing for a small
upload, which keeps its host copy, and waits for the device if they were computed there.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.backend import BACKEND
from tensorkit.backends.opencl.reduce import reduction
from tensorkit.backends.opencl.runtime import device
from tensorkit.backends.opencl.runtime.launch import binder, launch
from tensorkit.backends.opencl.runtime.memory import Buffer, queue_lock
from tensorkit.backends.opencl.runtime.transfer import MIRRORED_BYTES
from tensorkit.backends.opencl.shared.elements import TYPE_CODES, TYPE_DEFINES, widest_unit
from tensorkit.core.dtypes import FLOAT32, INT64, Array
from tensorkit.core.plan import AnyPlan, Plan, Shape, Spec, spec_of
from tensorkit.core.steps import Builder, Program, single
from tensorkit.geometry.axes import Lookup, Reduction

_BLOCK = 1024  # sorted picks that one item adds up
_MOST_PICKS_WITHOUT_BLOCKS = 8 * _BLOCK


def _launch(kernel: str, plan: AnyPlan | Spec, *arguments: Any, count: int, **params: Any) -> Program:
    return launch(
        f"gather/gather.{kernel}",
        plan,
        *arguments,
        items=count,
        defines={**TYPE_DEFINES, "BLOCK": _BLOCK},
        count=count,
        **params,
    )


def _is_small(spec: Spec) -> bool:
    """Whether reading all of it costs no more than reading its minimum and maximum."""
    return spec.nbytes <= MIRRORED_BYTES


def _reduce_all(name: str, spec: Spec) -> Program:
    return reduction(name, spec, spec_of((), spec.dtype), Reduction.of((spec.size,), (0,)))


def _check_indices(g: Lookup, spec: Spec, *buffers: Buffer) -> None:
    """The buffers hold all the indices, or their minimum and their maximum."""
    for buffer in buffers:
        values = BACKEND.download(buffer, spec)
        g.check(int(values.min()), int(values.max()))


def _check_coordinates(sizes: Shape, spec: Spec, coordinates: Buffer) -> None:
    columns = BACKEND.download(coordinates, spec).reshape(-1, len(sizes)).T
    for size, column in zip(sizes, columns, strict=True):
        Lookup(1, 1, size, len(column), 1).check(int(column.min()), int(column.max()))


def _check_flat_index(sizes: Shape, spec: Spec, scalar: Spec, coordinates: Buffer, lowest: Buffer) -> None:
    if BACKEND.download(lowest, scalar) < 0:
        _check_coordinates(sizes, spec, coordinates)


class SortIndices(NamedTuple):
    """A launch that visits the host: it checks the indices, and gives the `keys` of `add_rows`."""

    lookup: Lookup
    indices: Spec

    @property
    def output(self) -> Spec:
        return spec_of(self.indices.shape, INT64)

    def __call__(self, *inputs: Buffer) -> Buffer:
        g = self.lookup
        values = BACKEND.download(inputs[0], self.indices).reshape(g.batch, g.picks).astype(INT64)
        g.check(int(values.min()), int(values.max()))
        return BACKEND.upload(np.sort(np.maximum(values, -1) * g.picks + np.arange(g.picks)))

    def into(self, out: Buffer, /, *inputs: Buffer) -> None:
        keys, gpu = self(*inputs), device.current()
        with queue_lock:
            gpu.cl.enqueue_copy(gpu.queue, out.memory, keys.memory, byte_count=self.output.nbytes)


@binder("GatherV2")
def _gather(plan: Plan[Lookup]) -> Program:
    g, indices = plan.geometry, plan.inputs[1]
    unit = widest_unit(g.inner * plan.dtype.itemsize)
    inner = g.inner * plan.dtype.itemsize // unit
    sizes = {"outer": g.outer, "size": g.size, "picks": g.picks, "inner": inner, "bytes": unit}
    count = g.batch * g.outer * g.picks * inner
    rows = _launch("gather", plan, plan.inputs, count=count, type=TYPE_CODES[indices.dtype], **sizes)

    build = Builder(2)
    x, picks = build.inputs
    if _is_small(indices):
        build.check(partial(_check_indices, g, indices), picks)
    else:
        extremes = [build.add(_reduce_all(name, indices), picks) for name in ("Max", "Min")]
        build.check(partial(_check_indices, g, spec_of((), indices.dtype)), *extremes)
    return build.program(build.add(rows, x, picks))


@binder("GatherV2Grad", "UnsortedSegmentSum")
def _add(plan: Plan[Lookup]) -> Program | None:
    g, (x, indices) = plan.geometry, plan.inputs[:2]
    if x.dtype not in TYPE_CODES:
        return None
    sizes = {"outer": g.outer, "picks": g.picks, "inner": g.inner, "type": TYPE_CODES[x.dtype]}
    sort = SortIndices(g, indices)
    build = Builder(2)
    rows, picks = build.inputs
    keys = build.add(single(sort, 1), picks)

    blocks = g.picks // _BLOCK if g.picks > _MOST_PICKS_WITHOUT_BLOCKS else 0
    sums = spec_of((g.batch, g.outer, blocks, g.inner), FLOAT32 if x.dtype is FLOAT32 else INT64)
    block_sums = rows  # any buffer serves where none is read
    if blocks:
        add_blocks = _launch("add_blocks", sums, (x, sort.output), count=sums.size, blocks=blocks, **sizes)
        block_sums = build.add(add_blocks, rows, keys)
    sizes |= {"size": g.size, "blocks": blocks, "out_type": TYPE_CODES[plan.dtype]}
    add_rows = _launch("add_rows", plan, (x, sort.output, sums), count=math.prod(plan.shape), **sizes)
    return build.program(build.add(add_rows, rows, keys, block_sums))


@binder("FlatIndex")
def _flat_index(plan: Plan[Shape]) -> Program:
    (indices,), sizes = plan.inputs, plan.geometry
    types = {"type": TYPE_CODES[indices.dtype], "out_type": TYPE_CODES[plan.dtype]}
    params = {"sizes": np.array(sizes, INT64), "depth": len(sizes), **types}
    flatten = _launch("flat_index", plan, plan.inputs, count=math.prod(plan.shape), **params)

    build = Builder(1)
    (coordinates,) = build.inputs
    flat = build.add(flatten, coordinates)
    if _is_small(indices):
        build.check(partial(_check_coordinates, sizes, indices), coordinates)
    else:
        lowest = _reduce_all("Min", flatten.output)
        check = partial(_check_flat_index, sizes, indices, lowest.output)
        build.check(check, coordinates, build.add(lowest, flat))
    return build.program(flat)


@binder("OneHot")
def _one_hot(plan: Plan[tuple[Array, Array]]) -> Program:
    on, off = plan.geometry
    params = {"depth": plan.shape[-1], "bytes": plan.dtype.itemsize, "type": TYPE_CODES[plan.inputs[0].dtype]}
    return _launch(
        "one_hot", plan, plan.inputs, values=np.stack([off, on]), count=math.prod(plan.shape), **params
    )
