"""NumPy's ways to move axes and elements, made of the layout ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.core import checks, limits
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT16, INT64
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.axes import Along, one_axis, some_axes
from tensorkit.geometry.layout import Copies, Walk, copy
from tensorkit.ops.arguments import (
    as_indices,
    composed,
    like,
    operand,
    stays_on_host,
    tensor_list,
    viewed,
    widened,
)
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.rearrange import broadcast_to, concat, pad, reverse, transpose
from tensorkit.ops.layout.slicing import along
from tensorkit.ops.shape import reshape


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    """`transpose` for use inside an op. It makes no copy if only axes of size 1 change places."""
    long = [axis for axis in order if x.shape[axis] != 1]
    if long == sorted(long):
        return viewed(x, tuple(x.shape[axis] for axis in order))
    return transpose(x, tuple(order))


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """`moveaxis` for use inside an op, with one axis. Both places count from the front."""
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return permuted(x, order)


def flat_unless(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and an axis counted from the front, where NumPy takes None for the flattened tensor."""
    return (viewed(x, (x.size,)), 0) if axis is None else (x, one_axis(axis, x.ndim))


def with_rank(x: Tensor, rank: int) -> Tensor:
    """`x` with leading axes of size 1, as many as it takes to have that rank."""
    return viewed(x, (1,) * (rank - x.ndim) + x.shape)


@composed
def ravel(a: TensorLike) -> Tensor:
    """The elements along one axis, in row-major order.

    Args:
        a: A tensor of any shape and dtype.

    Returns:
        A vector in the dtype of `a`, which shares a tensor's memory.

    >>> tk.ravel([[1, 2], [3, 4]]).tolist()
    [1, 2, 3, 4]
    """
    a = operand(a, "a")
    return reshape(a, a.size)


@composed
def moveaxis(a: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Move axes to new places, and keep the others in their order.

    Args:
        a: A tensor of any shape and dtype.
        source: The axis or axes to move.
        destination: Where each is in the result.

    Returns:
        A tensor of the rank and dtype of `a`.

    >>> tk.moveaxis(tk.zeros((3, 4, 5)), 0, -1).shape
    (4, 5, 3)
    """
    a = operand(a, "a")
    sources = some_axes(checks.integers(source, "source"), a.ndim, "source")
    places = some_axes(checks.integers(destination, "destination"), a.ndim, "destination")
    if len(sources) != len(places):
        raise ValueError(f"source and destination must name as many axes, got {source} and {destination}")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permuted(a, order)._keep()


@composed
def swapaxes(a: TensorLike, axis1: int, axis2: int) -> Tensor:
    """Exchange two axes.

    Args:
        a: A tensor of any shape and dtype.
        axis1: One axis.
        axis2: The other.

    Returns:
        A tensor of the rank and dtype of `a`.

    >>> tk.swapaxes(tk.zeros((3, 4, 5)), 0, -1).shape
    (5, 4, 3)
    """
    a = operand(a, "a")
    first, second = one_axis(axis1, a.ndim, "axis1"), one_axis(axis2, a.ndim, "axis2")
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return permuted(a, order)._keep()


@composed
def flip(m: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverse the order of the elements along some axes: NumPy's name for `reverse`.

    Args:
        m: A tensor of any shape and dtype.
        axis: The axis or axes to flip, or None for all.

    Returns:
        A tensor of the shape and dtype of `m`.

    >>> tk.flip([[1, 2], [3, 4]], 0).tolist()
    [[3, 4], [1, 2]]
    """
    return reverse(m, axis)


@composed
def roll(a: TensorLike, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """Shift the elements along some axes. Those that leave at one end come back at the other.

    Args:
        a: A tensor of any shape and dtype.
        shift: By how many places, toward higher indices: one number, or one for each entry of `axis`.
        axis: The axis or axes, or None to shift the elements in row-major order. The shifts of an axis that
            is named twice add up.

    Returns:
        A tensor of the shape and dtype of `a`.

    >>> tk.roll([1, 2, 3, 4], 1).tolist()
    [4, 1, 2, 3]
    """
    a = operand(a, "a")
    y = viewed(a, (a.size,)) if axis is None else a
    shifts, axes = checks.integers(shift, "shift"), checks.integers(0 if axis is None else axis, "axis")
    count = len(axes) if len(shifts) == 1 else len(shifts)
    if len(axes) not in (1, count):
        raise ValueError(f"shift and axis must have as many entries, or one, got {shift} and {axis}")
    totals = [0] * y.ndim
    for i in range(count):
        totals[one_axis(axes[i % len(axes)], y.ndim)] += shifts[i % len(shifts)]
    for at, (total, size) in enumerate(zip(totals, y.shape, strict=True)):
        if y.size and total % size:
            y = run_kernel("Roll", {"x": y}, {"shift": total % size, "axis": at})
    return viewed(y, a.shape)._keep()


@plan("Roll", "roll", "x")
def _plan_roll(x: Spec, shift: Any, axis: Any) -> Plan[Copies]:
    outer, size, inner = Along.of(x.shape, one_axis(axis, x.ndim))
    whole, head = size * inner, checks.integer(shift, "shift", 0, size) * inner
    copies = copy(0, (outer, head), Walk(whole - head, (whole, 1)), Walk(0, (whole, 1)))
    copies += copy(0, (outer, whole - head), Walk(0, (whole, 1)), Walk(head, (whole, 1)))
    return Plan(x.shape, x.dtype, Copies(copies))


gradient("Roll", "x")(lambda dy, call: roll(dy, -call.attrs["shift"], call.attrs["axis"]))


@composed
def repeat(a: TensorLike, repeats: int | Sequence[int] | Tensor, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis, right after itself.

    Args:
        a: A tensor of any shape and dtype.
        repeats: How many times, 0 or more: one number, or one for each slice. They are read on the host.
        axis: The axis, or None for the flattened tensor.

    Returns:
        A tensor in the dtype of `a`, whose size along `axis` is the sum of the slices' counts.

    >>> tk.repeat([1, 2], 2).tolist(), tk.repeat([1, 2], [3, 1]).tolist()
    ([1, 1, 2, 2], [1, 1, 1, 2])
    """
    a = operand(a, "a")
    a, at = flat_unless(with_rank(a, 1), axis)
    counts = _counts(repeats)
    before, size, after = a.shape[:at], a.shape[at], a.shape[at + 1 :]
    if len(counts) not in (1, size):
        raise ValueError(f"repeats must have 1 or {size} entries, got {len(counts)}")
    shape = (*before, counts[0] * size if len(counts) == 1 else sum(counts), *after)
    limits.check_output(spec_of(shape, a.dtype))
    if not a.size:
        return reshape(a, shape)
    if len(counts) == 1:
        rows = math.prod(before) * size
        return reshape(
            broadcast_to(viewed(a, (rows, 1, a.size // rows)), (rows, counts[0], a.size // rows)), shape
        )
    limits.check_output(spec_of((shape[at],), INT64))
    return gather(a, as_indices(np.repeat(np.arange(size), counts), size), at)


def _counts(repeats: int | Sequence[int] | Tensor) -> Sequence[int]:
    given = np.asarray(repeats)
    if given.ndim == 1 and given.dtype.kind in "iu" and given.size and given.min() >= 0:
        return list(given.tolist())  # checking a long vector entry by entry would take most of the time
    return checks.integers(repeats, "repeats", least=0)


@composed
def hstack(tup: Sequence[TensorLike]) -> Tensor:
    """Join tensors side by side: along axis 1, or end to end if they are vectors or numbers.

    Args:
        tup: A list or tuple of one or more tensors, whose shapes match but for that axis.

    Returns:
        A tensor of rank 1 or more, in the promoted dtype.

    >>> tk.hstack([[[1], [2]], [[3], [4]]]).tolist()
    [[1, 3], [2, 4]]
    """
    xs = _parts(tup, 1)
    return concat(xs, int(xs[0].ndim > 1))


@composed
def vstack(tup: Sequence[TensorLike]) -> Tensor:
    """Join tensors along axis 0. A vector or a number counts as one row.

    Args:
        tup: A list or tuple of one or more tensors, whose shapes match but for that axis.

    Returns:
        A tensor of rank 2 or more, in the promoted dtype.

    >>> tk.vstack([[1, 2], [[3, 4], [5, 6]]]).tolist()
    [[1, 2], [3, 4], [5, 6]]
    """
    return concat(_parts(tup, 2))


def _parts(tup: Sequence[TensorLike], rank: int) -> list[Tensor]:
    if not isinstance(tup, list | tuple):
        raise TypeError(f"tup must be a list or a tuple, got {type(tup).__name__}")
    if not tup:
        raise ValueError("tup must not be empty")
    return [with_rank(x, rank) for x in tensor_list(tup, "tup")]


@composed
def diff(
    a: TensorLike,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """The differences between neighbours along an axis: `a[i + 1] - a[i]`.

    Integers wrap, and bools give whether the neighbours differ.

    Args:
        a: A tensor of rank 1 or more.
        n: How many times to take differences. 0 gives `a` as it is.
        axis: The axis to run along.
        prepend: What is put before `a` first: a number, or a tensor of its shape but for `axis`.
        append: What is put after it, likewise.

    Returns:
        A tensor in the promoted dtype. Its `axis` is shorter by `n` than the joined one, or else empty.

    >>> tk.diff([1, 4, 9, 16]).tolist(), tk.diff([1, 4, 9, 16], 2, prepend=0).tolist()
    ([3, 5, 7], [2, 2, 2])
    """
    a, count = operand(a, "a"), checks.integer(n, "n", 0)
    if not count:
        return a._keep()
    at = one_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        a = concat([*_edge(prepend, "prepend", a, at), a, *_edge(append, "append", a, at)], at)
    size = a.shape[at]
    if count >= size or not a.size:
        return along(a, at, 0, max(size - count, 0))
    y = widened(a) if count > 1 else a
    for _ in range(count):
        y = _differences(y, at)
    return converted(y, FLOAT16) if a.dtype is FLOAT16 else y


def _differences(x: Tensor, axis: int) -> Tensor:
    if x.dtype.kind in "iuf" and stays_on_host(x):
        return run_kernel("Difference", {"x": x}, {"axis": axis})
    later, earlier = (along(x, axis, start, x.shape[axis] - 1) for start in (1, 0))
    return later != earlier if x.dtype is BOOL else later - earlier


@plan("Difference", "diff", "x")
def _plan_difference(x: Spec, axis: Any) -> Plan[Along]:
    at = one_axis(axis, x.ndim)
    if x.dtype.kind not in "iuf" or not x.shape[at]:
        raise ValueError(f"x must have real numbers along axis {axis}, got {x.dtype} of shape {x.shape}")
    return Plan((*x.shape[:at], x.shape[at] - 1, *x.shape[at + 1 :]), x.dtype, Along.of(x.shape, at))


@gradient("Difference", "x")
def _difference_gradient(dy: Tensor, call: Saved) -> Tensor:
    at = one_axis(call.attrs["axis"], dy.ndim)
    later, earlier = (
        pad(dy, [ends if axis == at else (0, 0) for axis in range(dy.ndim)]) for ends in ((1, 0), (0, 1))
    )
    return later - earlier


def _edge(values: TensorLike | None, name: str, a: Tensor, axis: int) -> list[Tensor]:
    if values is None:
        return []
    x = like(values, name, a) if isinstance(values, float) and a.dtype.kind == "f" else operand(values, name)
    return [x if x.ndim else broadcast_to(x, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))]
