"""`x[key]` by NumPy's rules: a strided slice for the basic indices, then one gather for the arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkit.core import limits, tracing
from tensorkit.core.checks import PUBLIC_ERRORS, named_errors
from tensorkit.core.dtypes import BOOL, INT16, INT32, INT64, SUPPORTED, Array, refuse_masked
from tensorkit.core.masks import true_places
from tensorkit.core.plan import spec_of
from tensorkit.core.tensor import Borrowed, Tensor, as_tensor, is_readable, is_sequence, is_traced
from tensorkit.ops.arguments import as_indices, viewed
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.rearrange import transpose
from tensorkit.ops.layout.slicing import sliced
from tensorkit.ops.shape import reshape

_ALL = slice(None)
_INDEX_DTYPES = frozenset(dtype for dtype in SUPPORTED if dtype.kind in "biu")


def index(x: Tensor, key: Any) -> Tensor:
    if (type(key) in (Tensor, Borrowed, np.ndarray)) and (found := _by_one_array(x, key)) is not None:
        return found
    with named_errors("indexing"):
        parts = key if isinstance(key, tuple) else (key,)
        if tracing.traces and any(is_traced(part) and not _is_mask(part) for part in parts):
            return _by_traced_integers(
                x, tuple(np.asarray(part) if _is_mask(part) else part for part in parts)
            )
        entries = [_entry(entry) for entry in parts]
        if any(isinstance(entry, np.ndarray) for entry in entries):
            return _with_arrays(x, entries)
        return _sliced(x, entries)


def _by_one_array(x: Tensor, key: Tensor | Array) -> Tensor | None:
    """The keys that need no arithmetic: a mask, or indices that are not negative. None for the rest."""
    if not (key.ndim and x.ndim and x.size and key.dtype in _INDEX_DTYPES):
        return None
    picks = as_tensor(key, "indexing")
    if not is_readable(picks) or not is_readable(x):
        return None
    if picks.dtype is BOOL:
        if picks.shape != x.shape[: picks.ndim]:
            return None
        x, picks = viewed(x, (picks.size, *x.shape[picks.ndim :])), true_places(picks)
    try:
        return gather(x, converted(picks, INT32) if picks.dtype is INT16 else picks)
    except PUBLIC_ERRORS:
        return None


def _is_mask(entry: Any) -> bool:
    if isinstance(entry, list | tuple):
        return bool(entry) and all(isinstance(item, bool) or _is_mask(item) for item in entry)
    return isinstance(entry, Tensor) and entry.dtype.kind == "b"


@tracing.reads_values
def _by_traced_integers(x: Tensor, key: tuple[Any, ...]) -> Tensor:
    return index(
        x, tuple(np.asarray(part) if is_sequence(part) or isinstance(part, Tensor) else part for part in key)
    )


def _entry(entry: Any) -> Any:
    """One index as None, Ellipsis, a slice, an int, or an array of integers or bools."""
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return entry
    refuse_masked(entry)
    array = np.asarray(entry)
    if not array.size and isinstance(entry, list | tuple | range):
        return array.astype(INT64)
    if array.dtype.kind not in "biu":
        got = f"{type(entry).__name__} of {array.dtype}" if array.ndim else repr(entry)
        raise IndexError(f"an index must be an integer, a slice, None, ..., or integers or bools, got {got}")
    return array if array.ndim or array.dtype.kind == "b" else int(array)


def _sliced(x: Tensor, entries: list[Any]) -> Tensor:
    whole = len(entries) <= x.ndim and all(entry == _ALL for entry in entries)
    return x._keep() if whole else sliced(x, entries)


def _axes_taken(entry: Any) -> int:
    if isinstance(entry, np.ndarray) and entry.dtype.kind == "b":
        return entry.ndim
    return entry is not None and entry is not Ellipsis


def _with_arrays(x: Tensor, entries: list[Any]) -> Tensor:
    if sum(entry is Ellipsis for entry in entries) > 1:
        raise IndexError("an index can have only one ellipsis")
    spare = x.ndim - sum(map(_axes_taken, entries))
    if spare < 0:
        raise IndexError(f"{x.ndim - spare} indices are too many for shape {x.shape}")
    basic: list[Any] = []  # one entry for each axis of the sliced tensor
    picks: dict[int, Array] = {}  # the indices into some of those axes
    for entry in entries:
        if entry is Ellipsis:
            basic += [_ALL] * spare
        elif entry is None or isinstance(entry, slice):
            basic.append(entry)
        else:
            source = len(basic) - basic.count(None)
            for new, pick in _picks(np.asarray(entry), x.shape[source:]):
                picks[len(basic)] = pick
                basic.append(new)
    y, axes = _sliced(x, basic), list(picks)
    flat = _flat_indices(list(picks.values()), [y.shape[axis] for axis in axes])
    rest = [axis for axis in range(y.ndim) if axis not in picks]
    # The picked axes stay in place if their indices stand side by side, and go first otherwise.
    places = [i for i, entry in enumerate(entries) if isinstance(entry, int | np.ndarray)]
    at = axes[0] if places[-1] - places[0] < len(places) else 0
    order = [*rest[:at], *axes, *rest[at:]]
    size, sizes = math.prod(y.shape[axis] for axis in axes), [y.shape[axis] for axis in rest]
    y = y if order == sorted(order) else transpose(y, order)
    return gather(reshape(y, (*sizes[:at], size, *sizes[at:])), as_indices(flat, size), at)


def _picks(entry: Array, sizes: tuple[int, ...]) -> list[tuple[slice | None, Array]]:
    """For each axis that an entry indexes: the basic index that keeps or adds it, and the places in it."""
    if entry.dtype.kind != "b":
        return [(_ALL, entry)]
    if not entry.ndim:
        return [(None, np.flatnonzero(entry))]
    if entry.shape != sizes[: entry.ndim]:
        raise IndexError(f"a mask of shape {entry.shape} does not match axes of sizes {sizes[: entry.ndim]}")
    return [(_ALL, places) for places in entry.nonzero()]


def _flat_indices(picks: list[Array], sizes: list[int]) -> Array:
    try:
        shape = np.broadcast_shapes(*(pick.shape for pick in picks))
    except ValueError:
        raise IndexError(f"indices of shapes {[pick.shape for pick in picks]} do not broadcast") from None
    limits.check_output(spec_of(shape, INT64))
    flat = np.zeros(shape, INT64)
    for pick, size in zip(picks, sizes, strict=True):
        if pick.ndim and not flat.size:  # NumPy checks a lone integer even where nothing is picked
            continue
        for end in (int(pick.min()), int(pick.max())):
            if not -size <= end < size:
                raise IndexError(f"index {end} is out of range for an axis of size {size}")
        places = pick.astype(INT64)
        flat = flat * size + np.where(places < 0, places + size, places)
    return flat
