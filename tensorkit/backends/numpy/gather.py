"""Reading and adding at indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.backends.numpy.reduce import wide
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan, Shape
from tensorkit.geometry.axes import Lookup


def _checked(g: Lookup, indices: Array) -> Array:
    if indices.size:
        g.check(int(indices.min()), int(indices.max()))
    return indices.astype(np.intp).reshape(g.batch, g.picks)


@kernel("GatherV2")
def _gather(plan: Plan[Lookup], x: Array, indices: Array) -> Any:
    g = plan.geometry
    table, picks = x.reshape(g.batch, g.outer, g.size, g.inner), _checked(g, indices)
    if g.batch == 1:
        return table.take(picks[0], 2)
    return np.take_along_axis(table, picks[:, None, :, None], 2)


@kernel("GatherV2Grad", "UnsortedSegmentSum")
def _scatter_add(plan: Plan[Lookup], x: Array, indices: Array) -> Array:
    g = plan.geometry
    rows, picks = x.reshape(g.batch, g.outer, g.picks, g.inner), _checked(g, indices)
    table = np.zeros((g.batch * g.outer * g.size + 1) * g.inner, wide(plan.dtype))
    # `add.at` is quick only along one axis and in one dtype. A place past the end takes what is left out.
    lines = np.arange(g.batch * g.outer).reshape(g.batch, g.outer, 1) * g.size + picks[:, None]
    places = np.where(picks[:, None] < 0, g.batch * g.outer * g.size, lines)[..., None] * g.inner + np.arange(
        g.inner
    )
    np.add.at(table, places.reshape(-1), rows.reshape(-1).astype(table.dtype, copy=False))
    return table[: len(table) - g.inner]


@kernel("FlatIndex")
def _flat_index(plan: Plan[Shape], indices: Array) -> Array:
    flat = np.zeros(plan.shape, np.int64)
    for axis, size in enumerate(plan.geometry):
        column = indices[..., axis]
        flat = flat * size + _checked(Lookup(1, 1, size, column.size, 1), column).reshape(plan.shape)
    return flat


@kernel("ScatterSources")
def _sources(plan: Plan[Lookup], indices: Array) -> Array:
    g = plan.geometry
    sources = np.arange(g.size, dtype=plan.dtype)
    np.maximum.at(sources, _checked(g, indices)[0], np.arange(g.size, g.size + g.picks, dtype=plan.dtype))
    return sources


@kernel("OneHot")
def _one_hot(plan: Plan[tuple[Array, Array]], indices: Array) -> Array:
    return np.where(indices[..., None] == np.arange(plan.shape[-1]), *plan.geometry)
