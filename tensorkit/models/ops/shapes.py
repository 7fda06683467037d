"""Ops that measure, make, reshape, join and pad tensors."""

import math
from typing import Annotated, Any, Literal

import numpy as np

from tensorkit.core.dtypes import FLOAT32, INT32
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.models import limits
from tensorkit.models.convolving import in_layout
from tensorkit.models.definitions import Int, Ints, Number, Pairs, op
from tensorkit.ops import creation, shape
from tensorkit.ops.elementwise.logic import where
from tensorkit.ops.gather import one_hot
from tensorkit.ops.layout import blocks, fill, rearrange

Layout = Literal["NHWC", "NCHW"]
Scalar = Annotated[Any, Tensor.item]  # an int or a float, as the tensor's dtype says


def integers(values: Any) -> Tensor:
    return wrap(np.array(values, INT32))


@op("Shape", reads_shapes=True)
def shape_of(x: Tensor) -> Tensor:
    return integers(x.shape)


@op("ShapeN", reads_shapes=True, unused=("N",))
def shapes_of(*xs: Tensor) -> list[Tensor]:
    return [integers(x.shape) for x in xs]


@op("Size", reads_shapes=True)
def size_of(x: Tensor) -> Tensor:
    return integers(x.size)


@op("Rank", reads_shapes=True)
def rank_of(x: Tensor) -> Tensor:
    return integers(x.ndim)


@op("ZerosLike", reads_shapes=True)
def zeros_like(x: Tensor) -> Tensor:
    return fill.zeros(x.shape, x.dtype)


@op("OnesLike", reads_shapes=True)
def ones_like(x: Tensor) -> Tensor:
    return fill.ones(x.shape, x.dtype)


@op("BroadcastArgs")
def broadcast_args(a: Ints, b: Ints) -> Tensor:
    return creation.broadcast_args(a, b)


@op("EnsureShape")
def ensure_shape(x: Tensor, *, shape: tuple[int | None, ...] | None) -> Tensor:
    return x if shape is None else creation.ensure_shape(x, shape)


@op("Fill")
def filled(sizes: Ints, value: Tensor) -> Tensor:
    return fill.fill(sizes, value)


@op("Range")
def arange(start: Scalar, limit: Scalar, delta: Scalar) -> Tensor:
    if delta == 0 or not math.isfinite(limit - start + delta) or (limit - start) * delta < 0:
        raise ValueError(f"steps of {delta} do not lead from {start} to {limit}")
    dtype = INT32 if all(isinstance(n, int) for n in (start, limit, delta)) else FLOAT32
    with np.errstate(all="ignore"):  # the count is rounded as TensorFlow's is
        count = (
            -((start - limit) // delta)
            if dtype is INT32
            else math.ceil(np.float32(limit - start) / np.float32(delta))
        )
    limits.check_shape([count])
    return wrap(np.arange(count, dtype=dtype) * dtype.type(delta) + dtype.type(start))


@op("LinSpace")
def linspace(start: Number, stop: Number, count: Int) -> Tensor:
    limits.check_shape([count])
    return creation.linspace(start, stop, count)


@op("OneHot")
def indicators(indices: Tensor, depth: Int, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    if not -1 <= axis <= indices.ndim:
        raise ValueError(f"axis must be from -1 to {indices.ndim}, got {axis}")
    y = where(one_hot(indices, depth, True, False, bool), on, off)
    axes = list(range(indices.ndim))
    return y if axis == -1 else rearrange.transpose(y, [*axes[:axis], indices.ndim, *axes[axis:]])


@op("Reshape")
def reshape(x: Tensor, sizes: Ints) -> Tensor:
    if (
        x.size == 0 and -1 in sizes and 0 in sizes
    ):  # TensorFlow infers the size from the axes that are not empty
        known = math.prod(n for n in sizes if n > 0)
        sizes = [math.prod(n for n in x.shape if n) // known if n == -1 else n for n in sizes]
    return shape.reshape(x, sizes)


@op("ExpandDims")
def expand_dims(x: Tensor, axis: Int) -> Tensor:
    return shape.expand_dims(x, axis)


@op("Squeeze")
def squeeze(x: Tensor, *, squeeze_dims: list[int] | None = None) -> Tensor:
    return shape.squeeze(x, squeeze_dims or None)


@op("Transpose")
def transpose(x: Tensor, order: Ints) -> Tensor:
    return rearrange.transpose(x, order)


@op("BroadcastTo")
def broadcast_to(x: Tensor, sizes: Ints) -> Tensor:
    return rearrange.broadcast_to(x, sizes)


@op("Tile")
def tile(x: Tensor, multiples: Ints) -> Tensor:
    if len(multiples) != x.ndim:
        raise ValueError(f"expected a multiple for each axis of shape {x.shape}, got {multiples}")
    return rearrange.tile(x, multiples)


@op("ReverseV2")
def reverse(x: Tensor, axes: Ints) -> Tensor:
    return rearrange.reverse(x, axes) if axes else x


@op("Concat", unused=("N",))
@op("ConcatV2", unused=("N",), reads_last=True)
def concat(axis: Int, first: Tensor, *others: Tensor) -> Tensor:
    return rearrange.concat([first, *others], axis)


@op("Pack", unused=("N",))
def stack(first: Tensor, *others: Tensor, axis: int = 0) -> Tensor:
    return rearrange.stack([first, *others], axis)


@op("Pad")
def pad(x: Tensor, paddings: Pairs) -> Tensor:
    return rearrange.pad(x, paddings)


@op("PadV2")
def pad_with(x: Tensor, paddings: Pairs, value: Number) -> Tensor:
    return rearrange.pad(x, paddings, value)


@op("MirrorPad")
def mirror_pad(x: Tensor, paddings: Pairs, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Tensor:
    return rearrange.mirror_pad(x, paddings, "reflect" if mode == "REFLECT" else "symmetric")


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, block_size: int, data_format: Layout = "NHWC") -> Tensor:
    return blocks.depth_to_space(x, block_size, data_format)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, block_size: int, data_format: Layout = "NHWC") -> Tensor:
    def run(x: Tensor) -> Tensor:
        batch, height, width, channels = x.shape
        if block_size < 2 or height % block_size or width % block_size:
            raise ValueError(f"blocks of size {block_size} do not tile an image of {height} by {width}")
        rows, columns = height // block_size, width // block_size
        tiles = shape.reshape(x, (batch, rows, block_size, columns, block_size, channels))
        moved = rearrange.transpose(tiles, (0, 1, 3, 2, 4, 5))
        return shape.reshape(moved, (batch, rows, columns, block_size**2 * channels))

    return in_layout(run, x, 2, data_format == "NCHW")


@op("SpaceToBatchND")
def space_to_batch(x: Tensor, block: Ints, paddings: Pairs) -> Tensor:
    return blocks.space_to_batch_nd(x, block, paddings)


@op("BatchToSpaceND")
def batch_to_space(x: Tensor, block: Ints, crops: Pairs) -> Tensor:
    return blocks.batch_to_space_nd(x, block, crops)
