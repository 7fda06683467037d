"""A fused kernel: a list of float32 values, each known at every element of one domain.

Bools are 0 and 1 in it, and integers of up to 16 bits the floats that equal them. Its program takes the
buffers that it loads and then all outputs but the first, which the caller allocates.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from tensorkit.core.dtypes import BOOL, FLOAT32, INT16, INT32, UINT8, UINT16
from tensorkit.core.plan import Shape, Spec

COMPUTED_DTYPES = (FLOAT32, BOOL, UINT8, UINT16, INT16)
LOADED_DTYPES = (*COMPUTED_DTYPES, INT32)

MAX_BUFFERS = 23  # inputs and outputs together
MAX_LOADS = 48
MAX_ROW = 4096  # the longest row whose reduction the same kernel can go on to use
_PART, _MOST_PARTS = 8192, 1024

Window: TypeAlias = tuple[tuple[int, int], ...]  # a [begin, end) for each axis


class Load(NamedTuple):
    """The element at `offset + sum(index * strides)` of an input, or 0 outside the window.

    Only the elements inside it are known to exist. With no source, they are all 1.
    """

    source: int | None
    offset: int
    strides: Shape
    window: Window


class Constant(NamedTuple):
    value: float


class Apply(NamedTuple):
    """A row of op_table.py on earlier values, with its attrs as further ones.

    There is also "Truncate" (x, low, high), the cast to an integer dtype with that range.
    """

    op: str
    args: tuple[int, ...]


class Reduce(NamedTuple):
    """The "Sum", "Max" or "Min" of an earlier value over each row. NaN propagates."""

    op: str
    args: tuple[int]


Value: TypeAlias = Load | Constant | Apply | Reduce


class Store(NamedTuple):
    """A contiguous output. It has an element for each of the domain's, or for each row, or each part."""

    value: int
    spec: Spec
    per_row: bool


class Fused(NamedTuple):
    """The last `row_axes` of the domain make a row, and at least one axis comes before them.

    Rows longer than MAX_ROW are cut into `parts`, in any way that depends on the shape alone. A reduction
    then gives a result for each part, which is stored and not used. Otherwise `parts` is 0.
    """

    shape: Shape
    row_axes: int
    parts: int
    values: tuple[Value, ...]
    stores: tuple[Store, ...]

    @property
    def row_length(self) -> int:
        return math.prod(self.shape[len(self.shape) - self.row_axes :])

    def rowwise(self) -> list[bool]:
        """For each value, whether it is the same all along a row."""
        first, found = len(self.shape) - self.row_axes, list[bool]()
        whole = whole_window(self.shape)[first:]
        for value in self.values:
            if isinstance(value, Load):
                found.append(not any(value.strides[first:]) and value.window[first:] == whole)
            else:
                found.append(not isinstance(value, Apply) or all(found[arg] for arg in value.args))
        return found


def whole_window(shape: Shape) -> Window:
    return tuple((0, size) for size in shape)


def count_parts(rows: int, length: int) -> int:
    """Into how many parts to cut each row, so that a device or many threads have enough of them."""
    return 0 if length <= MAX_ROW else max(min(length // _PART, _MOST_PARTS // rows), 1)


def merged(g: Fused) -> Fused:
    """The same kernel over as few axes as its loads allow."""
    loads = [value for value in g.values if isinstance(value, Load)]
    first = len(g.shape) - g.row_axes
    sizes: list[int] = [] if first else [1]
    columns = [[(0, 0, 1)] * len(sizes) for _ in loads]  # each load's stride, begin and end along each axis
    leading = len(sizes)
    for axis, size in enumerate(g.shape):
        joins = axis not in (0, first) and all(
            load.window[axis] == (0, size) and column[-1][0] == load.strides[axis] * size
            for load, column in zip(loads, columns, strict=True)
        )
        sizes.append(sizes.pop() * size if joins else size)
        for load, column in zip(loads, columns, strict=True):
            begin, end = [size * edge for edge in column.pop()[1:]] if joins else load.window[axis]
            column.append((load.strides[axis], begin, end))
        leading = len(sizes) if axis < first else leading
    walks = iter(columns)

    def reshaped(load: Load) -> Load:
        column = next(walks)
        return load._replace(strides=tuple(a[0] for a in column), window=tuple(a[1:] for a in column))

    values = tuple(reshaped(value) if isinstance(value, Load) else value for value in g.values)
    return g._replace(shape=tuple(sizes), row_axes=len(sizes) - leading, values=values)
