"""An elementwise call, with its broadcasting resolved to strides."""

from __future__ import annotations

from typing import NamedTuple

from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import Shape


class Map(NamedTuple):
    """An elementwise call. Its operands are the inputs and then the constants."""

    shape: Shape  # the output's, with axes merged where every input allows it
    strides: tuple[Shape, ...]  # each input's along that shape, 0 where it is broadcast
    dtype: DType  # what the operands are converted to first
    constants: tuple[Array, ...]


class NamedMap(NamedTuple):
    """A call of one of the FORMULAS in op_table.py."""

    name: str
    map: Map
    reduction: str | None  # "Sum" or "Mean", of all elements
