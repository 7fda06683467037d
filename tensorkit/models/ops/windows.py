"""Convolutions and pools, and the fused forms that converters write."""

from collections.abc import Callable
from typing import Any, Literal

from tensorkit.core.tensor import Tensor
from tensorkit.models import convolving
from tensorkit.models.definitions import Ints, op, require
from tensorkit.models.network import Traits
from tensorkit.models.ops.arithmetic import batch_norm, bias_add, matrix_product
from tensorkit.ops import pool
from tensorkit.ops.elementwise import activation, gated, unary
from tensorkit.ops.morphology.dilation import dilation2d

Layout = Literal["NHWC", "NCHW"]
Layout3d = Literal["NDHWC", "NCDHW"]
Padding = Literal["SAME", "VALID", "EXPLICIT"]
Implicit = Literal["SAME", "VALID"]
Sizes = list[int] | None

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Relu": activation.relu,
    "Relu6": activation.relu6,
    "Elu": activation.elu,
    "Sigmoid": activation.sigmoid,
    "Tanh": unary.tanh,
    "GeluExact": gated.gelu,
    "GeluApproximate": lambda x: gated.gelu(x, True),
}
_FIRST_STEPS = {"BiasAdd": 1, "FusedBatchNorm": 4, "NoOp": 0}  # and how many inputs each takes
_UNUSED = ("use_cudnn_on_gpu", "num_args", "num_host_args", "TArgs")


def _spatial(values: Sizes, layout: str) -> list[int]:
    """From one value for each axis of the layout. None stands for ones."""
    if values is None:
        return [1] * (len(layout) - 2)
    return values[2:] if layout[1] == "C" else values[1:-1]


def _pad(padding: str, explicit: Sizes, layout: str) -> Any:
    """As our ops take it, with the channels last."""
    if padding != "EXPLICIT":
        return padding.lower()
    pairs = list(zip((explicit or [])[::2], (explicit or [])[1::2], strict=True))
    return [pairs[0], *pairs[2:], pairs[1]] if layout[1] == "C" else pairs


def _check_window(attributes: dict[str, Any]) -> None:
    layout = attributes.get("data_format", "NHWC")
    others = (0, layout.index("C"))
    for key in ("strides", "dilations", "ksize", "rates"):
        if (sizes := attributes.get(key)) is not None:
            is_spatial = len(sizes) == len(layout) and all(sizes[at] == 1 for at in others)
            require(is_spatial and min(sizes) > 0, attributes, key)
    pads = attributes.get("explicit_paddings") or []
    if pads or attributes["padding"] == "EXPLICIT":
        is_whole = attributes["padding"] == "EXPLICIT" and len(pads) == 2 * len(layout) and min(pads) >= 0
        is_spatial = is_whole and not any(pads[2 * at] or pads[2 * at + 1] for at in others)
        require(is_spatial, attributes, "padding", "explicit_paddings")


def _check_fused(attributes: dict[str, Any]) -> bool:
    """Whether the node is no more than a product and a bias."""
    steps: list[str] | None = attributes.get("fused_ops")
    if steps is None:
        return True
    rest = steps[1:] if steps and steps[0] in _FIRST_STEPS else steps
    rest = rest[1:] if rest[:1] == ["Add"] else rest
    is_known = all(step in (*_ACTIVATIONS, "Prelu", "LeakyRelu") for step in rest)
    require(len(rest) <= 1 and is_known, attributes, "fused_ops")
    return steps == ["BiasAdd"]


def _convolution_check(filter_axes: int) -> Callable[[dict[str, Any]], Traits]:
    def check(attributes: dict[str, Any]) -> Traits:
        _check_window(attributes)
        folds = _check_fused(attributes) and attributes["data_format"][-1] == "C"
        return Traits(is_heavy=True, filter_axes=filter_axes * folds, rank=len(attributes["data_format"]))

    return check


def _finish(
    y: Tensor, args: tuple[Tensor, ...], steps: list[str], layout: Any, epsilon: float, alpha: float
) -> Tensor:
    needed = sum(_FIRST_STEPS.get(step, step in ("Add", "Prelu")) for step in steps)
    if len(args) != needed:
        raise ValueError(f"fused_ops {steps} take {needed} more inputs, got {len(args)}")
    rest = iter(args)
    for step in steps:
        if step == "BiasAdd":
            y = bias_add(y, next(rest), data_format=layout)
        elif step == "FusedBatchNorm":
            y = batch_norm(y, *(next(rest) for _ in range(4)), epsilon=epsilon, data_format=layout)
        elif step == "Add":
            y = y + next(rest)
        elif step == "Prelu":
            y = activation.prelu(y, next(rest))
        elif step == "LeakyRelu":
            y = activation.leaky_relu(y, alpha)
        elif step != "NoOp":
            y = _ACTIVATIONS[step](y)
    return y


def _define_convolution(
    name: str, fused_name: str, function: Callable[..., Tensor], filter_axes: int
) -> None:
    @op(name, check=_convolution_check(filter_axes), unused=_UNUSED)
    def plain(
        x: Tensor,
        filter: Tensor,
        *,
        strides: list[int],
        padding: Padding,
        explicit_paddings: Sizes = None,
        data_format: Layout = "NHWC",
        dilations: Sizes = None,
    ) -> Tensor:
        steps, gaps = _spatial(strides, data_format), _spatial(dilations, data_format)
        pad = _pad(padding, explicit_paddings, data_format)
        return convolving.in_layout(
            lambda x: function(x, filter, steps, pad, gaps), x, 2, data_format[1] == "C"
        )

    @op(fused_name, check=_convolution_check(filter_axes), unused=_UNUSED)
    def fused(
        x: Tensor,
        filter: Tensor,
        *args: Tensor,
        strides: list[int],
        padding: Padding,
        fused_ops: list[str],
        explicit_paddings: Sizes = None,
        data_format: Layout = "NHWC",
        filter_format: Literal["HWIO"] = "HWIO",
        dilations: Sizes = None,
        epsilon: float = 1e-4,
        leakyrelu_alpha: float = 0.2,
    ) -> Tensor:
        y = plain(
            x,
            filter,
            strides=strides,
            padding=padding,
            explicit_paddings=explicit_paddings,
            data_format=data_format,
            dilations=dilations,
        )
        return _finish(y, args, fused_ops, data_format, epsilon, leakyrelu_alpha)


_define_convolution("Conv2D", "_FusedConv2D", convolving.grouped, 1)
_define_convolution("DepthwiseConv2dNative", "FusedDepthwiseConv2dNative", convolving.depthwise, 2)


def _check_fused_matmul(attributes: dict[str, Any]) -> Traits:
    folds = _check_fused(attributes) and not attributes["transpose_b"]
    return Traits(is_heavy=True, filter_axes=int(folds), rank=2)


@op("_FusedMatMul", check=_check_fused_matmul, unused=(*_UNUSED, "grad_a", "grad_b"))
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *args: Tensor,
    fused_ops: list[str],
    transpose_a: bool = False,
    transpose_b: bool = False,
    epsilon: float = 1e-4,
    leakyrelu_alpha: float = 0.2,
) -> Tensor:
    y = matrix_product(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _finish(y, args, fused_ops, "NHWC", epsilon, leakyrelu_alpha)


@op("Conv3D", check=_convolution_check(1))
def conv3d(
    x: Tensor,
    filter: Tensor,
    *,
    strides: list[int],
    padding: Implicit,
    data_format: Layout3d = "NDHWC",
    dilations: Sizes = None,
) -> Tensor:
    steps, gaps = _spatial(strides, data_format), _spatial(dilations, data_format)
    return convolving.in_layout(
        lambda x: convolving.grouped(x, filter, steps, padding.lower(), gaps), x, 3, data_format[1] == "C"
    )


def _channels_last(shape: list[int], layout: str) -> list[int]:
    if len(shape) != len(layout):
        raise ValueError(f"the result's shape must have {len(layout)} sizes, got {shape}")
    return [shape[0], *shape[2:], shape[1]] if layout[1] == "C" else shape


@op("Conv2DBackpropInput", check=_check_window, is_heavy=True, unused=_UNUSED)
def conv2d_transpose(
    shape: Ints,
    filter: Tensor,
    x: Tensor,
    *,
    strides: list[int],
    padding: Padding,
    explicit_paddings: Sizes = None,
    data_format: Layout = "NHWC",
    dilations: Sizes = None,
) -> Tensor:
    def run(x: Tensor) -> Tensor:
        is_spatial = len(shape) == 2 and filter.ndim == 4
        whole = [x.shape[0], *shape, filter.shape[2]] if is_spatial else _channels_last(shape, data_format)
        steps, gaps = _spatial(strides, data_format), _spatial(dilations, data_format)
        return convolving.transposed(
            x, filter, whole, steps, _pad(padding, explicit_paddings, data_format), gaps
        )

    return convolving.in_layout(run, x, 2, data_format[1] == "C")


@op("Conv3DBackpropInputV2", check=_check_window, is_heavy=True)
def conv3d_transpose(
    shape: Ints,
    filter: Tensor,
    x: Tensor,
    *,
    strides: list[int],
    padding: Implicit,
    data_format: Layout3d = "NDHWC",
    dilations: Sizes = None,
) -> Tensor:
    options = _channels_last(shape, data_format), _spatial(strides, data_format), padding.lower()
    gaps = _spatial(dilations, data_format)
    return convolving.in_layout(
        lambda x: convolving.transposed(x, filter, *options, gaps), x, 3, data_format[1] == "C"
    )


def _pooled(function: Any, x: Tensor, ksize: list[int], strides: list[int], pad: Any, layout: str) -> Tensor:
    sizes, steps = _spatial(ksize, layout), _spatial(strides, layout)
    return convolving.in_layout(
        lambda x: function(x, sizes, steps, pad), x, len(layout) - 2, layout[1] == "C"
    )


@op("MaxPool", check=_check_window)
def max_pool(
    x: Tensor,
    *,
    ksize: list[int],
    strides: list[int],
    padding: Padding,
    explicit_paddings: Sizes = None,
    data_format: Layout = "NHWC",
) -> Tensor:
    return _pooled(
        pool.max_pool, x, ksize, strides, _pad(padding, explicit_paddings, data_format), data_format
    )


@op("AvgPool", check=_check_window)
def avg_pool(
    x: Tensor, *, ksize: list[int], strides: list[int], padding: Implicit, data_format: Layout = "NHWC"
) -> Tensor:
    return _pooled(pool.avg_pool, x, ksize, strides, padding.lower(), data_format)


def _define_pool3d(name: str, function: Callable[..., Tensor]) -> None:
    @op(name, check=_check_window)
    def run(
        x: Tensor, *, ksize: list[int], strides: list[int], padding: Implicit, data_format: Layout3d = "NDHWC"
    ) -> Tensor:
        return _pooled(function, x, ksize, strides, padding.lower(), data_format)


_define_pool3d("MaxPool3D", pool.max_pool3d)
_define_pool3d("AvgPool3D", pool.avg_pool3d)


@op("Dilation2D", check=_check_window)
def dilation(x: Tensor, filter: Tensor, *, strides: list[int], rates: list[int], padding: Implicit) -> Tensor:
    pad: Any = padding.lower()
    return dilation2d(x, filter, strides[1:3], pad, rates[1:3])
