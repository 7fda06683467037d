"""Ops that read or write the places that a tensor of indices names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks, dtypes
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, INT32, INT64, Array, DTypeLike
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import composition, gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, has_float64
from tensorkit.geometry.axes import Lookup, one_axis
from tensorkit.ops.elementwise.arithmetic import maximum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import greater_equal, where
from tensorkit.ops.layout.fill import zeros_like
from tensorkit.ops.layout.rearrange import concat
from tensorkit.ops.shape import reshape


def _check_indices(indices: Spec, name: str) -> None:
    is_empty_list = indices.size == 0 and indices.dtype.kind == "f"  # that is how one arrives
    if indices.dtype.kind not in "iu" and not is_empty_list:
        raise TypeError(f"{name} must have an integer dtype, got {indices.dtype}")


@with_shortcuts
def gather(x: TensorLike, indices: TensorLike, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """Take the slices of `x` at `indices` along an axis.

    Args:
        x: A tensor of rank 1 or more.
        indices: Integers of any shape, from 0 to `x.shape[axis] - 1`.
        axis: The axis that the indices point into.
        batch_dims: How many leading axes `x` and `indices` share, at most `axis`. Each batch has its own
            indices.

    Returns:
        A tensor of shape `x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1:]`, in the dtype
        of `x`.

    Raises:
        IndexError: If an index is negative or too large.

    >>> tk.gather([10, 20, 30], [2, 0, 2]).tolist()
    [30, 10, 30]
    >>> tk.gather([[1, 2], [3, 4]], [1, 0], axis=1, batch_dims=1).tolist()
    [2, 3]
    """
    return run_kernel("GatherV2", {"x": x, "indices": indices}, {"axis": axis, "batch_dims": batch_dims})


def _lookup(x: Spec, indices: Spec, axis: Any, batch_dims: Any) -> tuple[Shape, Lookup]:
    _check_indices(indices, "indices")
    at = one_axis(axis, x.ndim)
    shared = checks.integer(batch_dims, "batch_dims", -indices.ndim, indices.ndim)
    shared += indices.ndim if shared < 0 else 0
    if shared > at:
        raise ValueError(f"batch_dims must be at most axis, got {batch_dims} and {axis}")
    if x.shape[:shared] != indices.shape[:shared]:
        raise ValueError(f"the first {shared} axes of shapes {x.shape} and {indices.shape} must match")
    parts = (
        x.shape[:shared],
        x.shape[shared:at],
        x.shape[at : at + 1],
        indices.shape[shared:],
        x.shape[at + 1 :],
    )
    batch, outer, size, picks, inner = map(math.prod, parts)
    return x.shape[:at] + parts[3] + parts[4], Lookup(batch, outer, size, picks, inner)


@plan("GatherV2", "gather", ("x", "indices"))
def _plan_gather(x: Spec, indices: Spec, axis: Any = 0, batch_dims: Any = 0) -> Plan[Lookup]:
    shape, geometry = _lookup(x, indices, axis, batch_dims)
    return Plan(shape, x.dtype, geometry)


@plan("GatherV2Grad", "gather", ("dy", "indices", "x"), shape_only="x")
def _plan_gather_gradient(
    dy: Spec, indices: Spec, x: Spec, axis: Any = 0, batch_dims: Any = 0
) -> Plan[Lookup]:
    shape, geometry = _lookup(x, indices, axis, batch_dims)
    checks.shape_is(dy, "dy", shape)
    return Plan(x.shape, dy.dtype, geometry, dy.size)


@gradient("GatherV2", "x", "indices")
def _gather_gradient(dy: Tensor, call: Saved) -> Tensor:
    return run_kernel("GatherV2Grad", {"dy": dy, "indices": call.indices, "x": call.x}, call.attrs)


gradient("GatherV2Grad", "dy", "indices")(lambda ddx, call: gather(ddx, call.indices, **call.attrs))


@with_shortcuts
def unsorted_segment_sum(x: TensorLike, segment_ids: TensorLike, num_segments: int) -> Tensor:
    """Add up the slices of `x` that have the same id.

    Args:
        x: A tensor of any shape.
        segment_ids: Integers with the shape of the leading axes of `x`. Slices with a negative id are left
            out.
        num_segments: How many sums there are.

    Returns:
        A tensor `[num_segments, *slice]`, in the dtype that `sum` would give. An id that no slice has gives
        zeros.

    Raises:
        IndexError: If an id is `num_segments` or more.

    >>> tk.unsorted_segment_sum([1, 2, 3, 4], [0, 2, 0, -1], 3).tolist()
    [4, 0, 2]
    """
    return run_kernel(
        "UnsortedSegmentSum", {"x": x, "segment_ids": segment_ids}, {"num_segments": num_segments}
    )


@plan("UnsortedSegmentSum", "unsorted_segment_sum", ("x", "segment_ids"))
def _plan_segments(x: Spec, segment_ids: Spec, num_segments: Any) -> Plan[Lookup]:
    _check_indices(segment_ids, "segment_ids")
    if x.shape[: segment_ids.ndim] != segment_ids.shape:
        raise ValueError(f"shape {x.shape} must start with that of segment_ids, {segment_ids.shape}")
    size, rest = checks.integer(num_segments, "num_segments", 0), x.shape[segment_ids.ndim :]
    geometry = Lookup(1, 1, size, segment_ids.size, math.prod(rest), skips_negative=True)
    return Plan((size, *rest), dtypes.summed(x.dtype, segment_ids.size), geometry, x.size)


@gradient("UnsortedSegmentSum", "x", "segment_ids")
def _segments_gradient(dy: Tensor, call: Saved) -> Tensor:
    ids = call.segment_ids
    if dy.size == 0 or ids.size == 0:
        return zeros_like(call.x)
    counted = reshape(greater_equal(ids, 0), ids.shape + (1,) * (dy.ndim - 1))
    return where(counted, gather(dy, maximum(ids, 0)), 0)


@plan("FlatIndex", "gather_nd", "indices")
def _plan_flat_index(indices: Spec, shape: Any) -> Plan[Shape]:
    """Rows of coordinates as positions in a flattened `shape`. The kernel checks their range."""
    _check_indices(indices, "indices")
    sizes = checks.integers(shape, "shape", least=0)
    if indices.shape[-1:] != (len(sizes),) or math.prod(sizes) >= 2**63:
        raise ValueError(f"indices of shape {indices.shape} are no coordinates in shape {sizes}")
    return Plan(indices.shape[:-1], INT32 if math.prod(sizes) < 2**31 else INT64, sizes)


def _places(indices: Tensor, shape: Shape) -> tuple[Tensor, Shape]:
    """Which rows the coordinates name, once `shape` is seen as the second result: (rows, *slice)."""
    if indices.ndim == 0 or indices.shape[-1] > len(shape):
        raise ValueError(f"indices of shape {indices.shape} are no coordinates in shape {shape}")
    depth = indices.shape[-1]
    flat = run_kernel("FlatIndex", {"indices": indices}, {"shape": shape[:depth]})
    return flat, (math.prod(shape[:depth]), *shape[depth:])


def _places_of_updates(indices: Tensor, updates: Tensor, shape: Shape) -> tuple[Tensor, Shape]:
    flat, rows = _places(reshape(indices, (indices.size, 1)) if indices.ndim == 1 else indices, shape)
    checks.shape_is(updates._spec, "updates", flat.shape + rows[1:])
    return flat, rows


@with_shortcuts
def gather_nd(x: TensorLike, indices: TensorLike) -> Tensor:
    """Take the elements or slices of `x` at a list of coordinates.

    Args:
        x: A tensor of any shape.
        indices: Integers `[..., depth]`, each row a position on the first `depth` axes of `x`.

    Returns:
        A tensor of shape `indices.shape[:-1] + x.shape[depth:]`, in the dtype of `x`.

    Raises:
        IndexError: If a coordinate is negative or too large.

    >>> tk.gather_nd([[1, 2], [3, 4]], [[1, 0], [0, 1]]).tolist()
    [3, 2]
    """
    with checks.named_errors("gather_nd"):
        x = as_tensor(x, "gather_nd")
        flat, rows = _places(as_tensor(indices, "gather_nd"), x.shape)
        return gather(reshape(x, rows), flat)


composition("GatherNd")(lambda params, indices: gather_nd(params, indices))


@with_shortcuts
@composition("ScatterNd")
def scatter_nd(indices: TensorLike, updates: TensorLike, shape: Sequence[int]) -> Tensor:
    """Add `updates` into a tensor of zeros, at a list of coordinates.

    Args:
        indices: Integers `[..., depth]`, each row a position on the first `depth` axes. A vector holds
            positions on the first axis.
        updates: An element or a slice for each position, `[..., *shape[depth:]]`. Those for one place are
            added.
        shape: The result's shape.

    Returns:
        A tensor of `shape`, in the dtype of `updates`.

    Raises:
        IndexError: If a coordinate is negative or too large.

    >>> tk.scatter_nd([[0], [2], [2]], [1, 2, 3], (4,)).tolist()
    [1, 0, 5, 0]
    """
    with checks.named_errors("scatter_nd"):
        sizes, updates = checks.integers(shape, "shape", least=0), as_tensor(updates, "scatter_nd")
        flat, rows = _places_of_updates(as_tensor(indices, "scatter_nd"), updates, sizes)
        return reshape(converted(unsorted_segment_sum(updates, flat, rows[0]), updates.dtype), sizes)


@with_shortcuts
@composition("TensorScatterUpdate")
def tensor_scatter_update(tensor: TensorLike, indices: TensorLike, updates: TensorLike) -> Tensor:
    """A copy of `tensor` with new values at a list of coordinates.

    Args:
        tensor: A tensor of any shape.
        indices: Integers `[..., depth]`, as in `scatter_nd`.
        updates: An element or a slice for each position. Of several for one place, the last wins.

    Returns:
        A tensor of the shape and dtype of `tensor`.

    Raises:
        IndexError: If a coordinate is negative or too large.

    >>> tk.tensor_scatter_update([1, 1, 1], [[2], [0]], [5, 7]).tolist()
    [7, 1, 5]
    """
    with checks.named_errors("tensor_scatter_update"):
        is_plain = isinstance(updates, int | list | tuple)
        tensor = as_tensor(tensor, "tensor", has_float64((updates,)))
        indices, updates = (
            as_tensor(indices, "indices"),
            as_tensor(updates, "updates", tensor.dtype is not FLOAT32),
        )
        if is_plain and tensor.dtype.kind in "iu" and updates.dtype.kind == "i":
            dtypes.to_array(updates.tolist(), tensor.dtype)  # refuses Python numbers that would wrap
        flat, rows = _places_of_updates(indices, updates, tensor.shape)
        if dtypes.floating(tensor.dtype) is not tensor.dtype and dtypes.is_differentiable(updates.dtype):
            raise TypeError(f"updates of {updates.dtype} do not fit a tensor of {tensor.dtype}: cast one")
        new = reshape(converted(updates, tensor.dtype), (flat.size, *rows[1:]))
        sources = run_kernel("ScatterSources", {"indices": flat}, {"size": rows[0]})
        return reshape(gather(concat([reshape(tensor, rows), new]), sources), tensor.shape)


@plan("ScatterSources", "tensor_scatter_update", "indices")
def _plan_sources(indices: Spec, size: Any) -> Plan[Lookup]:
    """For each of `size` rows its own number, or `size + k` if `k` is the last place that names it."""
    _check_indices(indices, "indices")
    rows = checks.integer(size, "size", 0)
    return Plan((rows,), INT32 if rows + indices.size < 2**31 else INT64, Lookup(1, 1, rows, indices.size, 1))


@with_shortcuts
def one_hot(
    indices: TensorLike, depth: int, on_value: float = 1, off_value: float = 0, dtype: DTypeLike = "int32"
) -> Tensor:
    """Encode indices as one-hot vectors along a new last axis.

    Args:
        indices: Integers of any shape. One outside the axis, such as -1, gives a row of `off_value`.
        depth: The size of the new axis: the number of classes.
        on_value: The value at each index.
        off_value: The value elsewhere.
        dtype: The result's dtype. An integer one must hold both values exactly.

    Returns:
        A tensor `[*indices.shape, depth]` in `dtype`.

    >>> tk.one_hot([0, 2, -1], 3).tolist()
    [[1, 0, 0], [0, 0, 1], [0, 0, 0]]
    """
    attrs = {
        "depth": depth,
        "on_value": on_value,
        "off_value": off_value,
        "dtype": dtype,
    }
    return run_kernel("OneHot", {"indices": indices}, attrs)


@plan("OneHot", "one_hot", "indices")
def _plan_one_hot(
    indices: Spec, depth: Any, on_value: Any = 1, off_value: Any = 0, dtype: DTypeLike = "int32"
) -> Plan[tuple[Array, Array]]:
    _check_indices(indices, "indices")
    result = dtypes.as_dtype(dtype)
    on = dtypes.constant(on_value, result, "on_value")
    off = dtypes.constant(off_value, result, "off_value")
    return Plan((*indices.shape, checks.integer(depth, "depth", 0)), result, (on, off))
