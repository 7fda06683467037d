"""Reading and adding at indices.

An index out of range must raise, so the host looks at the indices. That costs nothing for a small
upload, which keeps its host copy, and waits for the device if they were computed there.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkit.backends.opencl.backend import BACKEND
from tensorkit.backends.opencl.reduce import reduction
from tensorkit.backends.opencl.runtime.launch import Launch, group_size, launch
from tensorkit.backends.opencl.runtime.memory import Buffer
from tensorkit.backends.opencl.runtime.transfer import MIRRORED_BYTES
from tensorkit.backends.opencl.shared.elements import TYPE_CODES, widest_unit
from tensorkit.core.dtypes import INT64, Array
from tensorkit.core.plan import AnyPlan, Plan, Shape, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Run
from tensorkit.geometry.axes import Lookup, Reduction


def _launch(kernel: str, plan: AnyPlan, *arguments: Any, count: int, **params: Any) -> Launch:
    return launch(
        f"layout/copy.{kernel}",
        plan,
        *arguments,
        items=count,
        defines={"GROUP": group_size()},
        count=count,
        **params,
    )


def _span(spec: Spec) -> Callable[[Buffer], tuple[int, int]]:
    """A way to learn the lowest and the highest of some indices, which brings back little."""
    one, whole = spec_of((), spec.dtype), Reduction.of((spec.size,), (0,))
    searches = [reduction(name, spec, one, whole) for name in ("Min", "Max") if spec.nbytes > MIRRORED_BYTES]

    def span(indices: Buffer) -> tuple[int, int]:
        found = [search(indices) for search in searches]
        values = (
            np.stack([BACKEND.download(f, one) for f in found]) if found else BACKEND.download(indices, spec)
        )
        return int(values.min()), int(values.max())

    return span


@binder("opencl", "GatherV2")
def _gather(plan: Plan[Lookup]) -> Run:
    g, indices = plan.geometry, plan.inputs[1]
    unit, span = widest_unit(g.inner * plan.dtype.itemsize), _span(indices)
    inner = g.inner * plan.dtype.itemsize // unit
    sizes = {"outer": g.outer, "size": g.size, "picks": g.picks, "inner": inner, "bytes": unit}
    count = g.batch * g.outer * g.picks * inner
    rows = _launch("gather", plan, plan.inputs, count=count, type=TYPE_CODES[indices.dtype], **sizes)

    def run(x: Buffer, picks: Buffer) -> Buffer:
        g.check(*span(picks))
        return rows(x, picks)

    return run


@binder("opencl", "GatherV2Grad", "UnsortedSegmentSum")
def _add(plan: Plan[Lookup]) -> Run | None:
    g, (x, indices) = plan.geometry, plan.inputs[:2]
    if x.dtype not in TYPE_CODES:
        return None
    sizes = {"outer": g.outer, "size": g.size, "picks": g.picks, "inner": g.inner}
    inputs, types = (x, spec_of(indices.shape, INT64)), (TYPE_CODES[x.dtype], TYPE_CODES[plan.dtype])
    table = _launch("add_rows", plan, inputs, count=math.prod(plan.shape), types=types, **sizes)

    def run(rows: Buffer, picks: Buffer) -> Buffer:
        # Only the indices visit the host, where sorting them gives each element of the table one writer.
        values = BACKEND.download(picks, indices).reshape(g.batch, g.picks).astype(INT64)
        g.check(int(values.min()), int(values.max()))
        return table(rows, BACKEND.upload(np.sort(np.maximum(values, -1) * g.picks + np.arange(g.picks))))

    return run


@binder("opencl", "FlatIndex")
def _flat_index(plan: Plan[Shape]) -> Run:
    (indices,), sizes = plan.inputs, plan.geometry
    types = (TYPE_CODES[indices.dtype], TYPE_CODES[plan.dtype])
    tables, count = [np.array(sizes, INT64)], math.prod(plan.shape)
    flatten = _launch("flat_index", plan, plan.inputs, tables, count=count, depth=len(sizes), types=types)
    span = _span(spec_of(plan.shape, plan.dtype))

    def run(coordinates: Buffer) -> Buffer:
        flat = flatten(coordinates)
        if coordinates.mirror is not None or span(flat)[0] < 0:
            columns = BACKEND.download(coordinates, indices).reshape(count, -1).T
            for size, column in zip(sizes, columns, strict=True):
                Lookup(1, 1, size, count, 1).check(int(column.min()), int(column.max()))
        return flat

    return run


@binder("opencl", "OneHot")
def _one_hot(plan: Plan[tuple[Array, Array]]) -> Run:
    on, off = plan.geometry
    params = {"depth": plan.shape[-1], "bytes": plan.dtype.itemsize, "type": TYPE_CODES[plan.inputs[0].dtype]}
    return _launch("one_hot", plan, plan.inputs, [np.stack([off, on])], count=math.prod(plan.shape), **params)
