"""Convolutions, pools, and layers that pad, crop or enlarge, for one to three spatial axes."""

from collections.abc import Callable
from typing import Any, Literal

from tensorkit.core.tensor import Tensor
from tensorkit.models import convolving
from tensorkit.models.convolving import in_layout
from tensorkit.models.definitions import fits, layer, require
from tensorkit.models.layers.activations import ACTIVATIONS, check_activations
from tensorkit.models.layers.basic import Layout, biased, check_shape
from tensorkit.models.network import Traits
from tensorkit.ops import pool
from tensorkit.ops.layout.rearrange import broadcast_to, pad
from tensorkit.ops.reduce import reductions
from tensorkit.ops.resize import resize_bilinear, resize_nearest_neighbor
from tensorkit.ops.shape import expand_dims, reshape, squeeze

Sizes = int | list[int]
Margins = int | list[int | list[int]]
Padding = Literal["valid", "same"]
Causal = Literal["valid", "same", "causal"]

FIRST = "channels_first"


def _each(sizes: Sizes, rank: int) -> list[int]:
    return [sizes] * rank if isinstance(sizes, int) else sizes


def _checker(rank: int, filter_axes: int = 0) -> Callable[[dict[str, Any]], Traits]:
    def check(config: dict[str, Any]) -> Traits:
        check_activations(config)
        for key in ("kernel_size", "strides", "dilation_rate", "pool_size", "size", "output_padding"):
            if config.get(key) is not None:
                sizes = _each(config[key], rank)
                require(len(sizes) == rank and min(sizes) >= (key != "output_padding"), config, key)
        require(config.get("groups", 1) >= 1, config, "groups")
        require(config.get("padding") != "causal" or rank == 1, config, "padding")
        is_linear = config.get("activation") in (None, "linear") and config["data_format"] != FIRST
        return Traits(is_heavy="kernel_size" in config, filter_axes=filter_axes * is_linear, rank=rank + 2)

    return check


def _convolve(
    function: Callable[..., Tensor], x: Tensor, kernel: Tensor, strides: Sizes, padding: str, dilations: Sizes
) -> Tensor:
    steps, gaps = _each(strides, x.ndim - 2), _each(dilations, x.ndim - 2)
    if padding == "causal":
        x, padding = pad(x, [(0, 0), ((kernel.shape[0] - 1) * gaps[0], 0), (0, 0)]), "valid"
    return function(x, kernel, steps, padding, gaps)


def _define_convolutions(rank: int) -> None:
    @layer(f"Conv{rank}D", f"Convolution{rank}D", check=_checker(rank, 1))
    def convolution(
        x: Tensor,
        kernel: Tensor,
        bias: Tensor | None = None,
        *,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Causal = "valid",
        data_format: Layout = None,
        dilation_rate: Sizes = 1,
        groups: int = 1,
        activation: str | None = None,
        use_bias: bool = True,
    ) -> Tensor:
        def run(x: Tensor) -> Tensor:
            check_shape(kernel, "kernel", *_each(kernel_size, rank), x.shape[-1] // groups, filters)
            return biased(_convolve(convolving.grouped, x, kernel, strides, padding, dilation_rate), bias)

        return ACTIVATIONS[activation](in_layout(run, x, rank, data_format == FIRST))

    @layer(f"Conv{rank}DTranspose", check=_checker(rank))
    def transposed(
        x: Tensor,
        kernel: Tensor,
        bias: Tensor | None = None,
        *,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        output_padding: Sizes | None = None,
        data_format: Layout = None,
        dilation_rate: Sizes = 1,
        groups: Literal[1] = 1,
        activation: str | None = None,
        use_bias: bool = True,
    ) -> Tensor:
        def run(x: Tensor) -> Tensor:
            taps, steps, gaps = (_each(sizes, rank) for sizes in (kernel_size, strides, dilation_rate))
            check_shape(kernel, "kernel", *taps, filters, x.shape[-1])
            extras = [None] * rank if output_padding is None else _each(output_padding, rank)
            sizes = map(_enlarged, x.shape[1:-1], taps, steps, gaps, extras, [padding] * rank)
            return biased(
                convolving.transposed(x, kernel, [x.shape[0], *sizes, filters], steps, padding, gaps), bias
            )

        return ACTIVATIONS[activation](in_layout(run, x, rank, data_format == FIRST))


def _enlarged(size: int, taps: int, stride: int, dilation: int, extra: int | None, padding: str) -> int:
    span = (taps - 1) * dilation + 1
    if extra is None:
        return size * stride + (max(span - stride, 0) if padding == "valid" else 0)
    return (size - 1) * stride + span - (span // 2 * 2 if padding == "same" else 0) + extra


def _define_depthwise(rank: int) -> None:
    @layer(f"DepthwiseConv{rank}D", check=_checker(rank, 2), unused=("filters",))
    def depthwise(
        x: Tensor,
        depthwise_kernel: Tensor,
        bias: Tensor | None = None,
        *,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Padding = "valid",
        depth_multiplier: int = 1,
        data_format: Layout = None,
        dilation_rate: Sizes = 1,
        groups: Literal[1] = 1,
        activation: str | None = None,
        use_bias: bool = True,
    ) -> Tensor:
        def run(x: Tensor) -> Tensor:
            check_shape(depthwise_kernel, "kernel", *_each(kernel_size, rank), x.shape[-1], depth_multiplier)
            return biased(
                _convolve(convolving.depthwise, x, depthwise_kernel, strides, padding, dilation_rate), bias
            )

        return ACTIVATIONS[activation](in_layout(run, x, rank, data_format == FIRST))

    @layer(f"SeparableConv{rank}D", check=_checker(rank))
    def separable(
        x: Tensor,
        depthwise_kernel: Tensor,
        pointwise_kernel: Tensor,
        bias: Tensor | None = None,
        *,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Causal = "valid",
        depth_multiplier: int = 1,
        data_format: Layout = None,
        dilation_rate: Sizes = 1,
        groups: Literal[1] = 1,
        activation: str | None = None,
        use_bias: bool = True,
    ) -> Tensor:
        def run(x: Tensor) -> Tensor:
            check_shape(
                depthwise_kernel, "depthwise_kernel", *_each(kernel_size, rank), x.shape[-1], depth_multiplier
            )
            y = _convolve(convolving.depthwise, x, depthwise_kernel, strides, padding, dilation_rate)
            check_shape(pointwise_kernel, "pointwise_kernel", *[1] * rank, y.shape[-1], filters)
            return biased(_convolve(convolving.grouped, y, pointwise_kernel, 1, "valid", 1), bias)

        return ACTIVATIONS[activation](in_layout(run, x, rank, data_format == FIRST))


def _define_pools(
    kind: str, rank: int, function: Callable[..., Tensor], reduce: Callable[..., Tensor]
) -> None:
    @layer(f"{kind}Pooling{rank}D", check=_checker(rank))
    def windows(
        x: Tensor,
        *,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Padding = "valid",
        data_format: Layout = None,
    ) -> Tensor:
        sizes, steps = _each(pool_size, rank), _each(strides or pool_size, rank)

        def run(x: Tensor) -> Tensor:
            if rank == 1:
                return squeeze(function(expand_dims(x, 1), [1, *sizes], [1, *steps], padding), 1)
            return function(x, sizes, steps, padding)

        return in_layout(run, x, rank, data_format == FIRST)

    @layer(f"Global{kind}Pooling{rank}D")
    def whole(x: Tensor, *, data_format: Layout = None, keepdims: bool = False) -> Tensor:
        if x.ndim != rank + 2:
            raise ValueError(f"the input must have rank {rank + 2}, got shape {x.shape}")
        first = 2 if data_format == FIRST else 1
        return reduce(x, tuple(range(first, first + rank)), keepdims)


def _pairs(margins: Any, rank: int) -> list[list[int]]:
    """What goes before and after each axis."""
    if rank == 1 and fits(margins, list[int]) and len(margins) == 2:
        return [margins]
    return [_each(margin, 2) for margin in _each(margins, rank)]


def _define_borders(rank: int) -> None:
    def check(config: dict[str, Any]) -> None:
        key = "padding" if "padding" in config else "cropping"
        pairs = _pairs(config[key], rank)
        require(len(pairs) == rank and all(len(pair) == 2 and min(pair) >= 0 for pair in pairs), config, key)

    def all_axes(x: Tensor, margins: Margins, data_format: str | None) -> list[list[int]]:
        if x.ndim != rank + 2:
            raise ValueError(f"the input must have rank {rank + 2}, got shape {x.shape}")
        pairs = _pairs(margins, rank)
        return [[0, 0], [0, 0], *pairs] if data_format == FIRST else [[0, 0], *pairs, [0, 0]]

    @layer(f"ZeroPadding{rank}D", check=check)
    def padded(x: Tensor, *, padding: Margins = 1, data_format: Layout = None) -> Tensor:
        return pad(x, all_axes(x, padding, data_format))

    @layer(f"Cropping{rank}D", check=check)
    def cropped(x: Tensor, *, cropping: Margins, data_format: Layout = None) -> Tensor:
        return x[tuple(slice(before, -after or None) for before, after in all_axes(x, cropping, data_format))]

    @layer(f"UpSampling{rank}D", check=_checker(rank))
    def enlarged(
        x: Tensor,
        *,
        size: Sizes = 2,
        data_format: Layout = None,
        interpolation: Literal["nearest", "bilinear"] = "nearest",
    ) -> Tensor:
        def run(x: Tensor) -> Tensor:
            pairs = list(zip(x.shape[1:-1], _each(size, rank), strict=True))
            sizes = [n * factor for n, factor in pairs]
            if interpolation == "bilinear":
                return resize_bilinear(x, sizes, half_pixel_centers=True)
            if rank == 2:
                return resize_nearest_neighbor(x, sizes, half_pixel_centers=True)
            batch, channels = x.shape[0], x.shape[-1]
            spread = reshape(x, (batch, *(m for n, _ in pairs for m in (n, 1)), channels))
            repeated = broadcast_to(spread, (batch, *(m for pair in pairs for m in pair), channels))
            return reshape(repeated, (batch, *sizes, channels))

        return in_layout(run, x, rank, data_format == FIRST)


for _rank in (1, 2, 3):
    _define_convolutions(_rank)
    _define_borders(_rank)
    _define_pools("Max", _rank, pool.max_pool3d if _rank == 3 else pool.max_pool, reductions.max)
    _define_pools("Average", _rank, pool.avg_pool3d if _rank == 3 else pool.avg_pool, reductions.mean)
_define_depthwise(1)
_define_depthwise(2)
