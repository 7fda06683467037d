"""Moving blocks of pixels between the spatial axes and the batch or the channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from tensorkit.core import checks
from tensorkit.core.plan import Shape
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.arguments import composed, operand
from tensorkit.ops.layout import slicing
from tensorkit.ops.layout.rearrange import pad, transpose
from tensorkit.ops.shape import reshape


def _blocks_and_margins(x: Tensor, block_shape: Any, margins: Any, name: str) -> tuple[Shape, list[Shape]]:
    blocks = checks.integers(block_shape, "block_shape", least=1)
    if x.ndim <= len(blocks):
        raise ValueError(
            f"x must have a batch axis and one for each of the blocks {blocks}, got shape {x.shape}"
        )
    pairs = margins.tolist() if hasattr(margins, "tolist") else margins
    if not isinstance(pairs, list | tuple) or len(pairs) != len(blocks):
        raise ValueError(
            f"{name} must have a [before, after] pair for each of the blocks {blocks}, got {pairs!r}"
        )
    return blocks, [checks.integers(pair, name, 2, least=0) for pair in pairs]


@composed
def space_to_batch_nd(x: TensorLike, block_shape: Sequence[int], paddings: Sequence[Sequence[int]]) -> Tensor:
    """Pad the spatial axes with zeros, then give each place in a block a batch of its own.

    Args:
        x: A tensor `[batch, *spatial, *rest]`.
        block_shape: The block's size along each spatial axis.
        paddings: A (before, after) pair for each spatial axis. The padded sizes must be multiples of the
            block's.

    Returns:
        A tensor `[batch * prod(block_shape), *(padded / block_shape), *rest]` in the dtype of `x`.

    >>> tk.space_to_batch_nd([[1, 2, 3]], [2], [[0, 1]]).tolist()
    [[1, 3], [2, 0]]
    """
    x = operand(x, "x")
    blocks, pairs = _blocks_and_margins(x, block_shape, paddings, "paddings")
    count, batch, rest = len(blocks), x.shape[0], x.shape[1 + len(blocks) :]
    x = pad(x, [(0, 0), *pairs, *[(0, 0)] * len(rest)])
    sizes = x.shape[1 : 1 + count]
    if any(size % block for size, block in zip(sizes, blocks, strict=True)):
        raise ValueError(f"the padded sizes {sizes} must be multiples of block_shape {blocks}")
    outer = [size // block for size, block in zip(sizes, blocks, strict=True)]
    split = reshape(
        x, (batch, *(n for pair in zip(outer, blocks, strict=True) for n in pair), math.prod(rest))
    )
    moved = transpose(split, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return reshape(moved, (batch * math.prod(blocks), *outer, *rest))


@composed
def batch_to_space_nd(x: TensorLike, block_shape: Sequence[int], crops: Sequence[Sequence[int]]) -> Tensor:
    """The inverse of `space_to_batch_nd`: interleave the batches as blocks, then crop.

    Args:
        x: A tensor `[batch * prod(block_shape), *spatial, *rest]`.
        block_shape: The block's size along each spatial axis.
        crops: A (before, after) pair for each spatial axis: how much to remove at its ends.

    Returns:
        A tensor `[batch, *(spatial * block_shape - crops), *rest]` in the dtype of `x`.

    >>> tk.batch_to_space_nd([[1, 3], [2, 0]], [2], [[0, 1]]).tolist()
    [[1, 2, 3]]
    """
    x = operand(x, "x")
    blocks, pairs = _blocks_and_margins(x, block_shape, crops, "crops")
    count, outer, rest = len(blocks), x.shape[1 : 1 + len(blocks)], x.shape[1 + len(blocks) :]
    batch, left_over = divmod(x.shape[0], math.prod(blocks))
    if left_over:
        raise ValueError(
            f"the batch of {x.shape[0]} must be a multiple of the product of block_shape {blocks}"
        )
    sizes = [size * block for size, block in zip(outer, blocks, strict=True)]
    kept = [size - sum(pair) for size, pair in zip(sizes, pairs, strict=True)]
    if min(kept, default=0) < 0:
        raise ValueError(f"crops {pairs} take more than the sizes {sizes}")
    split = reshape(x, (*blocks, batch, *outer, math.prod(rest)))
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1]
    whole = reshape(transpose(split, order), (batch, *sizes, *rest))
    return slicing.slice(
        whole, [0, *(before for before, _ in pairs), *[0] * len(rest)], [batch, *kept, *rest]
    )


@composed
def depth_to_space(x: TensorLike, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Tensor:
    """Spread each pixel's channels over a square block of pixels (a pixel shuffle).

    Args:
        x: A batch of images, whose channels are a multiple of `block_size ** 2`.
        block_size: The side of the block, 2 or more.
        data_format: "NHWC" or "NCHW", for `x` and the result.

    Returns:
        Images in the dtype of `x`, `block_size` times as high and as wide, with
        `channels / block_size ** 2` channels.

    >>> tk.depth_to_space([[[[1, 2, 3, 4]]]], 2).tolist()
    [[[[1], [2]], [[3], [4]]]]
    """
    x = operand(x, "x", 4)
    block = checks.integer(block_size, "block_size", 2)
    last = checks.choice(data_format, "data_format", ("NHWC", "NCHW")) == "NHWC"
    batch, height, width, channels = x.shape if last else (x.shape[axis] for axis in (0, 2, 3, 1))
    depth, left_over = divmod(channels, block**2)
    if left_over:
        raise ValueError(f"the {channels} channels must be a multiple of block_size squared, {block**2}")
    if last:
        moved = transpose(reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
        return reshape(moved, (batch, height * block, width * block, depth))
    moved = transpose(reshape(x, (batch, block, block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(moved, (batch, depth, height * block, width * block))
