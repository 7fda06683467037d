"""A long formula of one uint8 tensor is computed only for its 256 levels, and then looked up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import UINT8
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.geometry.fused import Fused, Load, whole_window
from tensorkit.geometry.layout import strides_of

LEVELS = np.arange(256, dtype=UINT8)
_LEVELS = spec_of(LEVELS.shape, UINT8)


class Tabulation(NamedTuple):
    """`table` takes the kernel's inputs and then the levels, and gives [levels, channels]."""

    source: int  # the input whose elements are looked up
    channels: int
    table: Plan[Fused]


def tabulated(g: Fused, inputs: Sequence[Spec], most_channels: int) -> Tabulation | None:
    """The other operands must be the same everywhere, or vary only along a short last axis."""
    if g.row_axes or len(g.stores) > 1 or len(g.shape) > 2:
        return None
    shape = (*LEVELS.shape, *g.shape[1:])
    channels = shape[1] if len(shape) == 2 else 1
    loads = {at: value for at, value in enumerate(g.values) if isinstance(value, Load)}
    varying = [load for load in loads.values() if load.strides[0]]
    if channels > most_channels or len(varying) != 1 or (source := varying[0].source) is None:
        return None
    x, whole = inputs[source], whole_window(g.shape)
    if x.dtype is not UINT8 or x.size != g.stores[0].spec.size:
        return None
    if varying[0] != Load(source, 0, strides_of(g.shape), whole) or any(
        load.window != whole for load in loads.values()
    ):
        return None
    values = list(g.values)
    levels = Load(len(inputs), 0, (1, 0)[: len(shape)], whole)
    for at, load in loads.items():
        values[at] = (levels if load.strides[0] else load)._replace(window=whole_window(shape))
    store = g.stores[0]._replace(spec=spec_of(shape, g.stores[0].spec.dtype))
    formula = Fused(shape, 0, 0, tuple(values), (store,))
    return Tabulation(source, channels, Plan(shape, store.spec.dtype, formula, inputs=(*inputs, _LEVELS)))
