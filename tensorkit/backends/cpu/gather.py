"""Reading and adding at indices."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorkit.backends.cpu.boundary import launch
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT32, INT64, UINT8, Array, DType
from tensorkit.core.plan import Plan, Shape, Spec, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Builder, Program
from tensorkit.geometry.axes import Lookup


def _range_check(g: Lookup, indices: Spec) -> Callable[[Array], None]:
    sizes = {"count": indices.size, "size": g.size, "index_bytes": indices.dtype.itemsize}
    is_outside = launch(
        "any_outside", spec_of((), BOOL), {"indices": indices}, skipped=g.skips_negative, **sizes
    ).runner()

    def check(picks: Array) -> None:
        if is_outside(picks):
            g.check(int(picks.min()), int(picks.max()))

    return check


def _lookup(kernel: str, plan: Plan[Lookup], dtype: DType, out_dtype: DType) -> Program | None:
    g, (x, indices) = plan.geometry, plan.inputs[:2]
    if indices.dtype is INT16:
        return None
    sizes = {name: getattr(g, name) for name in ("batch", "outer", "size", "picks", "inner")}
    rows = launch(
        kernel,
        plan,
        {"x": x, "indices": indices},
        item_bytes=x.dtype.itemsize,
        index_bytes=indices.dtype.itemsize,
        dtype=dtype,
        out_dtype=out_dtype,
        **sizes,
    )
    build = Builder(2)
    if indices.dtype.kind == "i" or g.size <= np.iinfo(indices.dtype).max:
        build.check(_range_check(g, indices), build.inputs[1])
    return build.program(build.add(rows, *build.inputs))


@binder("cpu", "GatherV2")
def _gather(plan: Plan[Lookup]) -> Program | None:
    return _lookup("gather_rows", plan, UINT8, UINT8)  # it moves bytes


@binder("cpu", "GatherV2Grad", "UnsortedSegmentSum")
def _add(plan: Plan[Lookup]) -> Program | None:
    if plan.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
        return None
    return _lookup("add_rows", plan, plan.inputs[0].dtype, plan.dtype)


@binder("cpu", "ScatterSources")
def _scatter_sources(plan: Plan[Lookup]) -> Program | None:
    g, (indices,) = plan.geometry, plan.inputs
    if indices.dtype is INT16 or plan.dtype is not INT32:
        return None
    sizes = {"size": g.size, "picks": g.picks, "index_bytes": indices.dtype.itemsize}
    build = Builder(1)
    build.check(_range_check(g, indices), *build.inputs)
    return build.program(
        build.add(launch("scatter_sources", plan, {"indices": indices}, **sizes), *build.inputs)
    )


@binder("cpu", "FlatIndex")
def _flat_index(plan: Plan[Shape]) -> Program | None:
    sizes, (indices,) = plan.geometry, plan.inputs
    if indices.dtype is INT16 or 0 in sizes:
        return None
    count = indices.size // len(sizes)
    flatten = launch(
        "flatten_indices",
        plan,
        {"indices": indices},
        {"sizes": np.array(sizes, INT64)},
        count=count,
        rank=len(sizes),
        index_bytes=indices.dtype.itemsize,
        out_dtype=plan.dtype,
    )
    check_flat = _range_check(Lookup(1, 1, math.prod(sizes), count, 1), flatten.output)

    def check(flat: Array, coordinates: Array) -> None:
        try:
            check_flat(flat)
        except IndexError:
            for axis, size in enumerate(sizes):  # to name the coordinate
                column = coordinates[..., axis]
                Lookup(1, 1, size, count, 1).check(int(column.min()), int(column.max()))
            raise

    build = Builder(1)
    flat = build.add(flatten, *build.inputs)
    build.check(check, flat, *build.inputs)
    return build.program(flat)
