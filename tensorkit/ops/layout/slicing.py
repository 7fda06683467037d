"""Ops that take a regular part of a tensor."""

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import constant
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Piece, Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.geometry.axes import one_axis
from tensorkit.geometry.layout import FILL, Copies, Source, View, Walk, copy, shifted, strides_of
from tensorkit.ops.arguments import viewed
from tensorkit.ops.layout.pieces import joined

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
GROUP, _STRETCH = 64, 64**2  # parts
_SMALL_PART = 1 << 18  # bytes, which take about as long to copy as a slice takes to plan


@with_shortcuts
def slice(x: TensorLike, begin: int | Sequence[int], size: int | Sequence[int] | None = None) -> Tensor:
    """Copy the block of shape `size` that starts at `begin`.

    Axes that `begin` or `size` leave out are taken whole.

    Args:
        x: A tensor of any shape.
        begin: The first index on each of the leading axes, 0 or more.
        size: The block's size on each of the leading axes. -1 reaches to the end, as None does on all.

    Returns:
        A tensor of the rank and dtype of `x`.

    Raises:
        ValueError: If the block does not lie inside `x`.

    >>> tk.slice([[1, 2, 3], [4, 5, 6]], (0, 1), (-1, 2)).tolist()
    [[2, 3], [5, 6]]
    """
    return run_kernel("Slice", {"x": x}, {"begin": begin, "size": size})


def along(x: Tensor, axis: int, start: int, size: int) -> Tensor:
    """`slice` on one axis, counted from the front."""
    return slice(x, (*(0,) * axis, start), (*(-1,) * axis, size))


def parts(x: Tensor, axis: int, sizes: Sequence[int], first: int = 0) -> Iterator[Tensor]:
    """Consecutive slices along an axis, from index `first` on.

    Each offset needs a plan of its own, and thousands would flush the call cache. So many small parts are
    cut from groups, whose offsets repeat.
    """
    if len(sizes) > GROUP and x.nbytes * sum(sizes) <= x.shape[axis] * len(sizes) * _SMALL_PART:
        groups = [sizes[at : at + GROUP] for at in range(0, len(sizes), GROUP)]
        for block, group in zip(parts(x, axis, [sum(group) for group in groups], first), groups, strict=True):
            yield from parts(block, axis, group)
    else:
        for start, size in zip(itertools.accumulate(sizes, initial=first), sizes, strict=False):
            yield along(x, axis, start, size)


def rows(x: Tensor, axis: int = 0) -> Iterator[Tensor]:
    """`unstack`, one slice at a time."""
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    total, size = x.shape[axis], 1
    if axis < len(shape) and x.size:  # merged with the next axis, the slices need no reshaping
        x, size = viewed(x, (*shape[:axis], total * shape[axis], *shape[axis + 1 :])), shape[axis]
    for start in range(0, total, _STRETCH):  # so that the first row of a long tensor comes at once
        for part in parts(x, axis, [size] * min(_STRETCH, total - start), start * size):
            yield viewed(part, shape)


def _block(shape: Shape, begin: Any, size: Any) -> tuple[Shape, Shape]:
    starts = checks.integers(begin, "begin", least=0)
    sizes = () if size is None else checks.integers(size, "size", least=-1)
    if max(len(starts), len(sizes)) > len(shape):
        raise ValueError(f"begin {begin} and size {size} have too many entries for shape {shape}")
    starts += (0,) * (len(shape) - len(starts))
    sizes += (-1,) * (len(shape) - len(sizes))
    if any(start + max(n, 0) > whole for start, n, whole in zip(starts, sizes, shape, strict=True)):
        raise ValueError(f"a block of size {sizes} at {starts} does not lie inside shape {shape}")
    return starts, tuple(w - start if n < 0 else n for start, n, w in zip(starts, sizes, shape, strict=True))


@plan("Slice", "slice", "x")
def _plan_slice(x: Spec, begin: Any, size: Any = None) -> Plan[Copies]:
    (starts, shape), strides = _block(x.shape, begin, size), strides_of(x.shape)
    copies = copy(0, shape, Walk(sum(map(operator.mul, starts, strides)), strides))
    return Plan(shape, x.dtype, Copies(copies, view=View(shifted(starts))))


@gradient("Slice", "x")
@gradient("StridedSlice", "x")
def _slice_gradient(dy: Tensor, call: Saved) -> Piece | None:
    return Piece(dy, call, _join) if dy.size else None


def _join(pieces: list[Piece]) -> Tensor:
    return joined(pieces, _padded)


def _padded(dy: Tensor, call: Saved) -> Tensor:
    """One slice's gradient, at the size of the whole."""
    if "end" in call.attrs:
        return run_kernel("StridedSliceGrad", {"dy": dy, "x": call.x}, call.attrs)
    starts, _ = _block(call.x.shape, call.attrs["begin"], call.attrs.get("size"))
    paddings = tuple((s, w - s - n) for s, n, w in zip(starts, dy.shape, call.x.shape, strict=True))
    return run_kernel("PadV2", {"x": dy}, {"paddings": paddings})


@with_shortcuts
def strided_slice(
    x: TensorLike,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """`x[begin[0]:end[0]:strides[0], ...]`, as TensorFlow spells it.

    Bit `i` of a mask changes entry `i` of that index.

    Args:
        x: A tensor of any shape.
        begin: The start of each entry. Negative ones count from the end.
        end: The stop of each entry, which is left out.
        strides: The step of each entry, which must not be 0, or None for all 1.
        begin_mask: The entries whose start is left open.
        end_mask: The entries whose stop is left open.
        ellipsis_mask: The entry, if any, that is `...`.
        new_axis_mask: The entries that are `None`, and so add an axis of size 1.
        shrink_axis_mask: The entries that are the single index `begin[i]`, and so drop their axis.

    Returns:
        A copy in the dtype of `x`, with the shape that NumPy gives for that index.

    Raises:
        IndexError: If a single index is out of range, or there are too many entries.

    >>> tk.strided_slice([1, 2, 3, 4, 5], [0], [5], [2]).tolist()
    [1, 3, 5]
    """
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    attrs = {"begin": begin, "end": end, "strides": strides, **dict(zip(_MASKS, masks, strict=True))}
    return run_kernel("StridedSlice", {"x": x}, attrs)


def sliced(x: Tensor, key: Sequence[Any]) -> Tensor:
    """`x[key]` for NumPy's basic indices: integers, slices, None and Ellipsis."""
    begin, end, strides, masks = [0] * len(key), [0] * len(key), [1] * len(key), [0] * len(_MASKS)
    for i, entry in enumerate(key):
        if isinstance(entry, builtins.slice):
            for mask, bounds, bound in ((0, begin, entry.start), (1, end, entry.stop)):
                if bound is None:
                    masks[mask] |= 1 << i
                else:
                    bounds[i] = operator.index(bound)
            strides[i] = 1 if entry.step is None else operator.index(entry.step)
        elif entry is Ellipsis or entry is None:
            masks[2 if entry is Ellipsis else 3] |= 1 << i
        else:
            begin[i] = operator.index(entry)
            masks[4] |= 1 << i
    return strided_slice(x, tuple(begin), tuple(end), tuple(strides), *masks)


def _key(begin: Any, end: Any, strides: Any = None, **masks: Any) -> list[Any]:
    """The Python index that the attrs of a strided slice stand for."""
    starts = checks.integers(begin, "begin")
    stops = checks.integers(end, "end", len(starts))
    steps = checks.integers(1 if strides is None else strides, "strides", len(starts))
    bits = [checks.integer(masks.pop(name, 0), name, 0) for name in _MASKS]
    if masks:
        raise TypeError(f"there is no attr {next(iter(masks))!r}")
    if 0 in steps:
        raise ValueError("a stride must not be 0")
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        no_begin, no_end, ellipsis, new_axis, shrink = (mask >> i & 1 for mask in bits)
        span = builtins.slice(None if no_begin else start, None if no_end else stop, step)
        key.append(Ellipsis if ellipsis else None if new_axis else start if shrink else span)
    return key


def _view(shape: Shape, key: list[Any]) -> tuple[Shape, Walk, list[Source]]:
    used = sum(entry is not None and entry is not Ellipsis for entry in key)
    if key.count(Ellipsis) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > len(shape):
        raise IndexError(f"{used} indices are too many for shape {shape}")
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    axes = zip(shape, strides_of(shape), strict=True)
    offset, sizes, strides, sources = 0, list[int](), [], []
    for entry in (*key[:at], *[builtins.slice(None)] * (len(shape) - used), *key[at + 1 :]):
        size, stride = (1, 0) if entry is None else next(axes)
        if isinstance(entry, int):
            if not -size <= entry < size:
                raise IndexError(f"index {entry} is out of range for an axis of size {size}")
            offset += entry % size * stride
            sources.append(Source(None, entry % size, 0))
        else:
            taken = range(size) if entry is None else range(size)[entry]
            offset += taken.start * stride
            sources += [] if entry is None else [Source(len(sizes), taken.start, taken.step)]
            sizes.append(len(taken))
            strides.append(taken.step * stride)
    return tuple(sizes), Walk(offset, tuple(strides)), sources


def _put_back(shape: Shape, sources: list[Source]) -> View | None:
    """The view that puts a slice of `shape` where it came from, unless it has gaps."""
    inverse, window = [Source(None, 0, 0)] * len(shape), []
    for at, (axis, start, step) in enumerate(sources):
        last = start if axis is None else start + step * (shape[axis] - 1)
        window.append((min(start, last), max(start, last) + 1))
        if axis is not None and last != start:
            if abs(step) != 1:
                return None
            inverse[axis] = Source(at, -start * step, step)
    return View(tuple(inverse), tuple(window))


@plan("StridedSlice", "strided_slice", "x")
def _plan_strided(x: Spec, begin: Any, end: Any, **attrs: Any) -> Plan[Copies]:
    shape, walk, sources = _view(x.shape, _key(begin, end, **attrs))
    return Plan(shape, x.dtype, Copies(copy(0, shape, walk), view=View(tuple(sources))))


@plan("StridedSliceGrad", "strided_slice", ("dy", "x"), shape_only="x")
def _plan_strided_gradient(dy: Spec, x: Spec, begin: Any, end: Any, **attrs: Any) -> Plan[Copies]:
    shape, walk, sources = _view(x.shape, _key(begin, end, **attrs))
    checks.shape_is(dy, "dy", shape)
    copies = (*(copy(FILL, x.shape) if dy.size < x.size else ()), *copy(0, shape, write=walk))
    return Plan(x.shape, dy.dtype, Copies(copies, constant(0, dy.dtype, "zero"), _put_back(shape, sources)))


gradient("StridedSliceGrad", "dy")(lambda ddx, call: run_kernel("StridedSlice", {"x": ddx}, call.attrs))


@with_shortcuts
def split(x: TensorLike, num_or_size_splits: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cut `x` into parts along an axis.

    Args:
        x: A tensor of rank 1 or more.
        num_or_size_splits: A number of equal parts, or the size of each part, of which one may be -1 for
            the rest.
        axis: The axis to cut.

    Returns:
        A list of tensors of the rank and dtype of `x`.

    >>> [part.tolist() for part in tk.split([1, 2, 3, 4], (1, -1))]
    [[1], [2, 3, 4]]
    """
    x = as_tensor(x, "split")
    with checks.named_errors("split"):
        at = one_axis(axis, x.ndim)
        whole, given = x.shape[at], checks.integers(num_or_size_splits, "num_or_size_splits", least=-1)
        if isinstance(num_or_size_splits, Sequence) or getattr(num_or_size_splits, "shape", None):
            sizes = [whole - sum(given) - 1 if n == -1 else n for n in given]
            if given.count(-1) > 1 or min(sizes, default=0) < 0 or sum(sizes) != whole:
                raise ValueError(f"sizes {given} do not add up to an axis of size {whole}")
        elif given[0] < 1 or whole % given[0]:
            raise ValueError(f"an axis of size {whole} does not split into {given[0]} equal parts")
        else:
            sizes = [whole // given[0]] * given[0]
        return list(parts(x, at, sizes))


@with_shortcuts
def unstack(x: TensorLike, axis: int = 0) -> list[Tensor]:
    """The slices of `x` along an axis, each without that axis.

    Args:
        x: A tensor of rank 1 or more.
        axis: The axis to take apart.

    Returns:
        A list of `x.shape[axis]` tensors in the dtype of `x`.

    >>> [row.tolist() for row in tk.unstack([[1, 2], [3, 4]], 1)]
    [[1, 3], [2, 4]]
    """
    x = as_tensor(x, "unstack")
    with checks.named_errors("unstack"):
        return list(rows(x, one_axis(axis, x.ndim)))
