"""Convolutions as TensorFlow and Keras define them: with groups, channels first, or a dilated transpose."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorkit.core.tensor import Tensor
from tensorkit.models import limits
from tensorkit.ops import conv
from tensorkit.ops.layout.rearrange import concat, pad, transpose
from tensorkit.ops.layout.slicing import split
from tensorkit.ops.shape import expand_dims, reshape

Sizes = Sequence[int]


def in_layout(function: Callable[[Tensor], Tensor], x: Tensor, rank: int, channels_first: bool) -> Tensor:
    """Apply a function that wants the channels last, after a batch axis and `rank` spatial ones."""
    if x.ndim != rank + 2:
        raise ValueError(f"the input must have rank {rank + 2}, got shape {x.shape}")
    if not channels_first:
        return function(x)
    y = function(transpose(x, (0, *range(2, x.ndim), 1)))
    return transpose(y, (0, y.ndim - 1, *range(1, y.ndim - 1)))


def _as_images(function: Callable[..., Tensor], x: Tensor, filter: Tensor, *options: Any) -> Tensor:
    """A 1-D convolution as a 2-D one. Each option is a padding's name or has a size for the one axis."""
    wide = [option if isinstance(option, str) else (1, *option) for option in options]
    y = function(expand_dims(x, 1), expand_dims(filter, 0), *wide)
    return reshape(y, (y.shape[0], *y.shape[2:]))


def _check_filter(x: Tensor, filter: Tensor) -> None:
    if filter.ndim != x.ndim:
        raise ValueError(f"the filter must have rank {x.ndim}, got shape {filter.shape}")


def grouped(x: Tensor, filter: Tensor, strides: Sizes, padding: Any, dilations: Sizes) -> Tensor:
    """The input has as many groups as it has times the filter's input channels."""
    _check_filter(x, filter)
    if x.ndim == 3:
        return _as_images(grouped, x, filter, strides, padding, dilations)
    *taps, per_group, outputs = filter.shape
    groups, left_over = divmod(x.shape[-1], per_group or 1)
    if groups < 2 or left_over or outputs % groups:
        function = conv.conv2d if x.ndim == 4 else conv.conv3d
        return function(x, filter, strides, padding, dilations=dilations)
    if per_group == 1 and x.ndim == 4:
        return depthwise(x, reshape(filter, (*taps, groups, outputs // groups)), strides, padding, dilations)
    limits.count_steps(limits.check_items(groups))
    pairs = zip(split(x, groups, -1), split(filter, groups, -1), strict=True)
    return concat([grouped(part, weights, strides, padding, dilations) for part, weights in pairs], -1)


def depthwise(x: Tensor, filter: Tensor, strides: Sizes, padding: Any, dilations: Sizes) -> Tensor:
    _check_filter(x, filter)
    if x.ndim == 3:
        return _as_images(depthwise, x, filter, strides, padding, dilations)
    return conv.depthwise_conv2d(x, filter, strides, padding, dilations=dilations)


def _dilated(filter: Tensor, dilations: Sizes) -> Tensor:
    """With zeros between its taps."""
    for axis, gap in enumerate(dilations):
        if gap > 1:
            taps, shape = filter.shape[axis], filter.shape
            paddings = [(0, (gap - 1) * (at == axis + 1)) for at in range(filter.ndim + 1)]
            spread = pad(expand_dims(filter, axis + 1), paddings)
            spread = reshape(spread, (*shape[:axis], taps * gap, *shape[axis + 1 :]))
            filter = spread[(slice(None),) * axis + (slice((taps - 1) * gap + 1),)]
    return filter


def transposed(
    x: Tensor, filter: Tensor, shape: Sizes, strides: Sizes, padding: Any, dilations: Sizes
) -> Tensor:
    _check_filter(x, filter)
    if x.ndim == 3:
        wide = (shape[0], 1, *shape[1:])
        return _as_images(
            lambda x, w, *rest: transposed(x, w, wide, *rest), x, filter, strides, padding, dilations
        )
    function = conv.conv2d_transpose if x.ndim == 4 else conv.conv3d_transpose
    return function(x, _dilated(filter, dilations), shape, strides, padding)
