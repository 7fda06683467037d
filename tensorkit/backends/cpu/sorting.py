"""Sorting, the indices of the largest elements, distinct elements and binary search."""

from __future__ import annotations

from tensorkit.backends.cpu.boundary import constant, launch
from tensorkit.backends.cpu.doubts import unless
from tensorkit.core.dtypes import INT32
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Program

# NumPy's vectorised sort wins on longer rows, and can also order 4-byte values beside their places.
_LONGEST_SORTED = 16
_MOST_CHECKED = 64  # elements whose order is checked, for each value that is searched for


def _first_in_order(plan: Plan[None], values: bool = False, descending: bool = False) -> Program:
    (x,) = plan.inputs
    return launch(
        "sort_rows",
        plan,
        {"x": x},
        rows=x.size // x.shape[-1],
        size=x.shape[-1],
        kept=plan.shape[-1],
        dtype=x.dtype,
        bytes=x.dtype.itemsize,
        out_bytes=plan.dtype.itemsize,
        values=values,
        descending=descending,
    )


@binder("cpu", "Sort")
def _sort(plan: Plan[None]) -> Program | None:
    return _first_in_order(plan, values=True) if plan.shape[-1] <= _LONGEST_SORTED else None


@binder("cpu", "ArgSort")
def _argsort(plan: Plan[None]) -> Program | None:
    is_quicker = plan.inputs[0].dtype.itemsize != 4 or plan.shape[-1] <= constant("MOST_INSERTED")
    return _first_in_order(plan) if is_quicker and plan.dtype is INT32 else None


@binder("cpu", "TopKIndices")
def _top_k(plan: Plan[None]) -> Program | None:
    if plan.dtype is not INT32 or plan.shape[-1] > constant("MOST_INSERTED"):
        return None
    return _first_in_order(plan, descending=True)


@binder("cpu", "NumberDistinct")
def _distinct(plan: Plan[None]) -> Program | None:
    (x,) = plan.inputs
    if plan.dtype is not INT32:
        return None
    return launch("number_distinct", plan, {"x": x}, size=x.size, dtype=x.dtype, bytes=x.dtype.itemsize)


@binder("cpu", "SearchSorted")
def _search(plan: Plan[str]) -> Program | None:
    sequence, values = plan.inputs
    if plan.dtype is not INT32 or sequence.dtype is not values.dtype:
        return None
    if sequence.size > _MOST_CHECKED * (values.size + 16):
        return None
    rows = sequence.size // sequence.shape[-1]
    program = launch(
        "search_sorted",
        plan,
        {"sequence": sequence, "values": values},
        rows=rows,
        size=sequence.shape[-1],
        count=values.size // rows,
        dtype=values.dtype,
        bytes=values.dtype.itemsize,
        right=plan.geometry == "right",
    )
    return unless(lambda places, *_: places.item(0) < 0, "SearchSorted", plan, program)
