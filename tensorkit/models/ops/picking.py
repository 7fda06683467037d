"""Slices, gathers, scatters and searches."""

from typing import Literal

from tensorkit.core.dtypes import BOOL, INT32
from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.models.definitions import Int, Ints, op
from tensorkit.ops import gather, linalg, sorting
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.layout import slicing
from tensorkit.ops.layout.fill import fill
from tensorkit.ops.layout.rearrange import broadcast_to
from tensorkit.ops.shape import reshape

Policy = Literal["", "DEFAULT", "ERROR"]

_HINTS = ("validate_indices",)  # every index is checked


@op("Slice")
def block(x: Tensor, begin: Ints, size: Ints) -> Tensor:
    return slicing.slice(x, begin, size)


@op("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return slicing.strided_slice(x, begin, end, strides, *(mask & 0xFFFFFFFF for mask in masks))


def _pieces(count: int) -> int:
    limits.count_steps(limits.check_items(count))
    return count


@op("Split")
def split(axis: Int, x: Tensor, *, num_split: int) -> list[Tensor]:
    return slicing.split(x, _pieces(num_split), axis)


@op("SplitV")
def split_unevenly(x: Tensor, sizes: Ints, axis: Int, *, num_split: int) -> list[Tensor]:
    if len(sizes) != _pieces(num_split):
        raise ValueError(f"expected {num_split} sizes, got {len(sizes)}")
    return slicing.split(x, sizes, axis)


@op("Unpack")
def unstack(x: Tensor, *, num: int, axis: int = 0) -> list[Tensor]:
    if not -x.ndim <= axis < x.ndim or x.shape[axis] != _pieces(num):
        raise ValueError(f"axis {axis} of shape {x.shape} must have size {num}")
    return slicing.unstack(x, axis)


@op("Gather", "GatherV2", unused=_HINTS)
def gather_along(x: Tensor, indices: Tensor, axis: Int = 0, *, batch_dims: int = 0) -> Tensor:
    return gather.gather(x, indices, axis, batch_dims)


@op("GatherNd")
def gather_nd(x: Tensor, indices: Tensor, *, bad_indices_policy: Policy = "") -> Tensor:
    return gather.gather_nd(x, indices)


@op("ScatterNd")
def scatter_nd(indices: Tensor, updates: Tensor, shape: Ints, *, bad_indices_policy: Policy = "") -> Tensor:
    return gather.scatter_nd(indices, updates, shape)


@op("TensorScatterUpdate")
def scatter_into(x: Tensor, indices: Tensor, updates: Tensor, *, bad_indices_policy: Policy = "") -> Tensor:
    return gather.tensor_scatter_update(x, indices, updates)


@op("SparseToDense", unused=_HINTS)
def sparse_to_dense(indices: Tensor, shape: Ints, values: Tensor, default: Tensor) -> Tensor:
    rows = indices if indices.ndim == 2 else reshape(indices, (indices.size, 1))
    return gather.tensor_scatter_update(fill(shape, default), rows, broadcast_to(values, rows.shape[:1]))


@op("UnsortedSegmentSum")
def segment_sum(x: Tensor, segments: Tensor, count: Int) -> Tensor:
    return cast(gather.unsorted_segment_sum(x, segments, count), x.dtype)


@op("MatrixBandPart")
def band_part(x: Tensor, lower: Int, upper: Int) -> Tensor:
    return linalg.band_part(x, lower, upper)


@op("TopKV2")
def top_k(x: Tensor, k: Int, *, sorted: bool = True) -> list[Tensor]:
    return list(sorting.topk(x, k, sorted))


@op("Where", is_eager=True)
def positions(condition: Tensor) -> Tensor:
    mask = cast(condition, BOOL)
    limits.check_shape([int(mask.numpy().sum()), mask.ndim])
    return cast(where(mask), INT32)


@op("Unique", is_eager=True)
def unique(x: Tensor) -> list[Tensor]:
    if x.ndim != 1:
        raise ValueError(f"x must have rank 1, got shape {x.shape}")
    return list(sorting.unique(x))
