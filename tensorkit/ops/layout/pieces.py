"""Joining the gradients of many slices of one tensor, at a cost in proportion to their own sizes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import Spec, spec_of
from tensorkit.core.tape import Piece, Saved, zeros
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.layout import Copy
from tensorkit.ops.arguments import as_indices, widened
from tensorkit.ops.shape import reshape

# Padding and adding a piece is a quick pass over the whole, while a scatter sorts its indices. Padding is
# chosen for a few passes, and for more where they touch only so many elements for each index.
_FREE_PASSES, _ELEMENTS_PER_INDEX = 4, 16


def joined(pieces: list[Piece], padded: Callable[[Tensor, Saved], Tensor]) -> Tensor:
    """The sum of the pieces, each in its place. `padded` gives one of them at the size of the whole."""
    if len(pieces) == 1:
        return padded(pieces[0].values, pieces[0].call)
    whole = pieces[0].call.x._spec
    places: dict[Copy, Piece] = {}
    for piece in pieces:
        (place,) = piece.call.plan.geometry.copies  # the slice's walk over the whole
        if (earlier := places.get(place)) is not None:
            piece = piece._replace(values=_add(reshape(earlier.values, piece.values.shape), piece.values))
        places[place] = piece
    if len({piece.values.dtype for piece in places.values()}) > 1:
        places = {place: piece._replace(values=widened(piece.values)) for place, piece in places.items()}
    values = {place: piece.values for place, piece in places.items()}

    if (side_by_side := _side_by_side(values, whole)) is not None:
        return side_by_side
    run = _common_run(list(places), whole.size)
    indices = sum(each.size for each in values.values()) // run
    if (len(places) - _FREE_PASSES) * whole.size <= _ELEMENTS_PER_INDEX * indices:
        return functools.reduce(_add, (padded(piece.values, piece.call) for piece in places.values()))
    return _scattered(values, whole, run)


def _add(a: Tensor, b: Tensor) -> Tensor:
    return run_kernel("Add", {"a": widened(a), "b": widened(b)})


def _concat(parts: list[Tensor], axis: int) -> Tensor:
    return run_kernel("Concat", {f"x{i}": part for i, part in enumerate(parts)}, {"axis": axis})


def _columns(place: Copy, size: int) -> tuple[int, int, int] | None:
    """For a walk over whole columns of a matrix of `size` elements: its width, the first, and how many."""
    shape, (start, strides) = place.shape, place.read
    if strides[-1] != 1 and shape != (1,):
        shape, strides = (*shape, 1), (*strides, 1)
    if len(shape) == 1:
        return size, start, shape[0]
    if len(shape) == 2 and shape[0] * strides[0] == size and start + shape[1] <= strides[0]:
        return strides[0], start, shape[1]
    return None


def _side_by_side(values: dict[Copy, Tensor], whole: Spec) -> Tensor | None:
    """One concatenation, if the pieces are columns of one matrix and do not overlap."""
    found = {columns: each for place, each in values.items() if (columns := _columns(place, whole.size))}
    if len(found) < len(values) or len({width for width, _, _ in found}) > 1:
        return None
    order = sorted(found)
    width, ends = order[0][0], [0, *(start + count for _, start, count in order)]
    gaps = [start - end for start, end in zip([*(start for _, start, _ in order), width], ends, strict=True)]
    if min(gaps) < 0:
        return None
    rows, like, parts = whole.size // width, found[order[0]], []
    for gap, columns in zip(gaps, [*order, None], strict=True):
        if gap:
            parts.append(zeros(spec_of((rows, gap), like.dtype, like.device)))
        if columns:
            parts.append(reshape(found[columns], (rows, columns[2])))
    return reshape(_concat(parts, 1), whole.shape)


def _common_run(places: list[Copy], size: int) -> int:
    """The most elements in a row that all the walks move as one, aligned."""
    if any(place.read.strides[-1] != 1 for place in places):
        return 1
    return math.gcd(
        size, *(n for _, shape, read, _ in places for n in (shape[-1], read.offset, *read.strides[:-1]))
    )


def _runs_of(place: Copy, run: int) -> Array:
    """The number of each run that a walk visits, in its order."""
    sizes, steps = [*place.shape], [*place.read.strides]
    sizes[-1], steps[-1] = sizes[-1] // run, steps[-1] * run
    at = np.array([place.read.offset // run])
    for size, step in zip(sizes, steps, strict=True):
        at = np.add.outer(at, np.arange(size) * (step // run)).reshape(-1)
    return at


def _scattered(values: dict[Copy, Tensor], whole: Spec, run: int) -> Tensor:
    count = whole.size // run
    ids = as_indices(np.concatenate([_runs_of(place, run) for place in values]), count)
    rows = widened(_concat([reshape(each, (each.size // run, run)) for each in values.values()], 0))
    sums = run_kernel("UnsortedSegmentSum", {"x": rows, "segment_ids": ids}, {"num_segments": count})
    return reshape(sums, whole.shape)
