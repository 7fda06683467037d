"""Every kernel that only moves elements, and differences."""

from __future__ import annotations

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Plan, Shape
from tensorkit.geometry.axes import Along
from tensorkit.geometry.layout import COPY_KERNELS, FILL, Copies, Walk


def _view(array: Array, shape: Shape, walk: Walk) -> Array:
    size = array.itemsize
    return np.ndarray(shape, array.dtype, array, walk.offset * size, [step * size for step in walk.strides])


@kernel(*COPY_KERNELS)
def _copies(plan: Plan[Copies], *arrays: Array) -> Array:
    out = np.empty(plan.shape, plan.dtype)
    for source, shape, read, write in plan.geometry.copies:
        values = plan.geometry.constant if source == FILL else _view(arrays[source], shape, read)
        _view(out, shape, write)[...] = values
    return out


@kernel("Difference")
def _difference(plan: Plan[Along], x: Array) -> Array:
    return np.diff(x.reshape(plan.geometry), axis=1)
