"""Fused kernels, one value after another."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import Plan
from tensorkit.core.registry import binder
from tensorkit.core.steps import Function, Program, single
from tensorkit.geometry.fused import Apply, Constant, Fused, Load, Reduce, whole_window
from tensorkit.geometry.op_table import ROWS

_REDUCTIONS: dict[str, Any] = {"Sum": partial(np.sum, dtype=np.float64), "Max": np.max, "Min": np.min}


@binder("numpy", "Fused")
def _bind(plan: Plan[Fused]) -> Program:
    g = plan.geometry
    last_use = {arg: at for at, v in enumerate(g.values) if isinstance(v, Apply | Reduce) for arg in v.args}
    for store in g.stores:
        last_use.pop(store.value, None)
    run = partial(_run, g, last_use, len(plan.inputs))
    return single(Function(run, g.stores[0].spec), len(plan.inputs) + len(g.stores) - 1)


def _run(g: Fused, last_use: dict[int, int], input_count: int, *arrays: Array) -> Array:
    values: dict[int, Array] = {}
    outputs = [np.empty(g.stores[0].spec.shape, g.stores[0].spec.dtype), *arrays[input_count:]]
    with np.errstate(all="ignore"):
        for at, value in enumerate(g.values):
            if isinstance(value, Constant):
                values[at] = np.full((1,) * len(g.shape), value.value, FLOAT32)
            elif isinstance(value, Load):
                values[at] = _load(g, value, arrays)
            else:
                args = [values[arg] for arg in value.args]
                result = _reduce(g, value.op, *args) if isinstance(value, Reduce) else _apply(value.op, *args)
                values[at] = np.asarray(result, FLOAT32)
                for arg in set(value.args):
                    if last_use.get(arg) == at:
                        del values[arg]
        for store, out in zip(g.stores, outputs, strict=True):
            shape = _of_rows(g) if store.per_row else g.shape
            out.reshape(shape)[...] = values[store.value]
    return outputs[0]


def _of_rows(g: Fused) -> tuple[int, ...]:
    return (*g.shape[: -g.row_axes], *(1,) * (g.row_axes - 1), g.parts or 1)


def _load(g: Fused, load: Load, arrays: tuple[Array, ...]) -> Array:
    flat = np.ones(1, FLOAT32) if load.source is None else arrays[load.source].reshape(-1)
    # An axis that is only broadcast stays at size 1.
    plain = [
        not stride and span == whole
        for stride, span, whole in zip(load.strides, load.window, whole_window(g.shape), strict=True)
    ]
    sizes = [
        1 if is_plain else end - begin for is_plain, (begin, end) in zip(plain, load.window, strict=True)
    ]
    start = load.offset + sum(
        stride * begin for stride, (begin, _) in zip(load.strides, load.window, strict=True)
    )
    strides = [stride * flat.itemsize for stride in load.strides]
    inside: Array = np.ndarray(sizes, flat.dtype, flat, start * flat.itemsize, strides)  # checks its bounds
    margins = [(begin, size - end) for size, (begin, end) in zip(g.shape, load.window, strict=True)]
    return (np.pad(inside, margins) if np.any(margins) else inside).astype(FLOAT32, copy=False)


def _apply(op: str, *args: Array) -> Any:
    if op == "Truncate":
        return np.trunc(np.clip(np.nan_to_num(args[0]), *args[1:])) + 0  # which turns -0 into 0
    return ROWS[op].numpy(*args)


def _reduce(g: Fused, op: str, x: Array) -> Array:
    rows = np.broadcast_to(x, g.shape).reshape(-1, g.row_length)
    parts = [_REDUCTIONS[op](part, axis=1) for part in np.array_split(rows, g.parts or 1, axis=1)]
    return np.stack(parts, 1).reshape(_of_rows(g))
