"""Where a mask is true. The size of that depends on its values, so no plan can describe it."""

from __future__ import annotations

import numpy as np

from tensorkit.core.dtypes import BOOL, INT32, INT64, Array
from tensorkit.core.plan import spec_of
from tensorkit.core.rehearsal import Blank, computed
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.system.extension import native


def true_places(mask: Tensor) -> Tensor:
    """Their indices in the flattened mask, on the host.

    An op that `counts_masks` keeps its shortcut, if the mask is one of its arguments.
    """
    find, data = native.true_places if native and mask.dtype is BOOL else _flat_nonzero, mask._data
    if type(data) is Blank and data.slot in data.rehearsal.true_counts:
        return computed(find, spec_of((data.rehearsal.true_counts[data.slot],), INT64), mask)
    return wrap(find(mask.numpy()))


def true_coordinates(mask: Tensor) -> Tensor:
    """A row for each, on the host."""
    fits = mask.size < 2**31 or max(mask.shape) < 2**31
    if native and fits:
        return wrap(native.true_coordinates(mask.numpy()))
    return wrap(np.argwhere(mask.numpy()).astype(INT32 if fits else INT64, order="C"))


def _flat_nonzero(values: Array) -> Array:
    return np.flatnonzero(values).astype(INT64, copy=False)
