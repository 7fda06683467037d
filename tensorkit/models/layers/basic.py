"""Dense layers, activations, norms, merges, and layers that only move values."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dtypes import FLOAT32, INT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.axes import some_axes
from tensorkit.models.definitions import layer, require
from tensorkit.models.folding import normalization
from tensorkit.models.layers.activations import ACTIVATIONS, check_activations
from tensorkit.models.network import Traits
from tensorkit.ops.elementwise import activation as activations
from tensorkit.ops.elementwise import arithmetic, logic, unary
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.gather import gather
from tensorkit.ops.layer_norm import layer_norm
from tensorkit.ops.layout.rearrange import concat, tile, transpose
from tensorkit.ops.matmul import matmul
from tensorkit.ops.reduce import reductions, softmax
from tensorkit.ops.shape import expand_dims, reshape

Layout = Literal["channels_last", "channels_first", None]
Axes = int | list[int]


def check_shape(weight: Tensor, name: str, *shape: int) -> None:
    if weight.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {weight.shape}")


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    check_shape(bias, "bias", y.shape[-1])
    return y + bias


@layer("Dense", check=check_activations, is_heavy=True)
def dense(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    units: int,
    activation: str | None = None,
    use_bias: bool = True,
) -> Tensor:
    check_shape(kernel, "kernel", *x.shape[-1:], units)
    return ACTIVATIONS[activation](biased(matmul(x, kernel), bias))


@layer("Embedding", unused=("input_length",))
def embedding(
    x: Tensor, embeddings: Tensor, *, input_dim: int, output_dim: int, mask_zero: Literal[False, None] = False
) -> Tensor:
    check_shape(embeddings, "embeddings", input_dim, output_dim)
    return gather(embeddings, cast(x, INT32))


@layer("Activation", check=check_activations)
def activate(x: Tensor, *, activation: str | None) -> Tensor:
    return ACTIVATIONS[activation](x)


@layer("ReLU")
def relu(
    x: Tensor, *, max_value: float | None = None, negative_slope: float = 0, threshold: float = 0
) -> Tensor:
    if threshold:
        y = logic.where(x > threshold, x, (x - threshold) * negative_slope if negative_slope else 0)
    elif negative_slope:
        y = activations.leaky_relu(x, negative_slope)
    elif max_value == 6:
        return activations.relu6(x)
    else:
        y = activations.relu(x)
    return y if max_value is None else arithmetic.minimum(y, max_value)


@layer("LeakyReLU")
def leaky_relu(x: Tensor, *, alpha: float = 0.3, negative_slope: float | None = None) -> Tensor:
    return activations.leaky_relu(x, alpha if negative_slope is None else negative_slope)


@layer("PReLU", unused=("shared_axes",))  # the weight's shape says which they are
def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    return activations.prelu(x, alpha)


@layer("ELU")
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return activations.elu(x) if alpha == 1 else logic.where(x > 0, x, activations.elu(x) * alpha)


@layer("ThresholdedReLU")
def thresholded_relu(x: Tensor, *, theta: float = 1) -> Tensor:
    return logic.where(x > theta, x, 0)


@layer("Softmax")
def softmax_layer(x: Tensor, *, axis: Axes = -1) -> Tensor:
    axes = some_axes(axis, x.ndim)
    return softmax.softmax(x, axes[0]) if len(axes) == 1 else unary.exp(x - softmax.logsumexp(x, axes, True))


@layer(
    "Dropout",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
    "Identity",
    *(f"SpatialDropout{n}D" for n in (1, 2, 3)),
    unused=("rate", "noise_shape", "stddev", "l1", "l2", "data_format"),
)
def identity(x: Tensor) -> Tensor:
    return x


@layer("Rescaling")
def rescaling(x: Tensor, *, scale: float | list[float], offset: float | list[float] = 0) -> Tensor:
    return cast(x, FLOAT32) * scale + offset


def _along(weight: Tensor, x: Tensor, axis: Axes) -> Tensor:
    """A weight with a value for each position along the axes, shaped to broadcast against `x`."""
    axes = some_axes(axis, x.ndim) if axis != [] else ()
    shape = [n if at in axes else 1 for at, n in enumerate(x.shape)][min(axes, default=0) :]
    if weight.size != math.prod(shape):
        raise ValueError(f"a weight of shape {weight.shape} does not match axis {axis} of shape {x.shape}")
    return reshape(weight, shape)


def _check_batch_norm(config: dict[str, Any]) -> Traits:
    def affine(rank: int, mean: Array, variance: Array, *others: Array) -> tuple[Array, Array] | None:
        if config["axis"] not in (-1, rank - 1, [-1], [rank - 1]):
            return None
        gamma = others[0] if config["scale"] else np.ones_like(mean)
        beta = others[-1] if config["center"] else np.zeros_like(mean)
        return normalization(gamma, beta, mean, variance, epsilon=config["epsilon"])

    return Traits(affine=affine)


@layer(
    "BatchNormalization",
    "BatchNormalizationV1",
    "SyncBatchNormalization",
    check=_check_batch_norm,
    unused=("momentum", "synchronized", "fused", "renorm", "renorm_clipping", "renorm_momentum"),
)
def batch_norm(
    x: Tensor,
    moving_mean: Tensor,
    moving_variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Tensor:
    # The statistics are not trained by gradients, which could make a variance negative.
    factor = unary.rsqrt(_along(stop_gradient(moving_variance), x, axis) + epsilon)
    factor = factor if gamma is None else factor * _along(gamma, x, axis)
    shift = -_along(stop_gradient(moving_mean), x, axis) * factor
    return x * factor + (shift if beta is None else shift + _along(beta, x, axis))


@layer("Normalization")
def standardize(
    x: Tensor, mean: Tensor, variance: Tensor, *, axis: Axes | None = -1, invert: bool = False
) -> Tensor:
    mean, variance = (_along(stop_gradient(w), x, [] if axis is None else axis) for w in (mean, variance))
    deviation = arithmetic.maximum(unary.sqrt(variance), 1e-7)
    return x * deviation + mean if invert else (x - mean) / deviation


@layer("LayerNormalization")
def layer_normalization(
    x: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    axis: Axes = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: Literal[False] = False,
) -> Tensor:
    y = layer_norm(x, axis=axis, epsilon=epsilon)
    y = y if gamma is None else y * _along(gamma, x, axis)
    return y if beta is None else y + _along(beta, x, axis)


def _aligned(xs: tuple[Tensor, ...]) -> list[Tensor]:
    """Keras gives an input of lower rank new axes after its batch axis."""
    rank = max(x.ndim for x in xs)
    return [reshape(x, (*x.shape[:1], *[1] * (rank - x.ndim), *x.shape[1:])) for x in xs]


def _define_merge(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @layer(name)
    def run(*xs: Tensor) -> Tensor:
        return functools.reduce(function, _aligned(xs))


_define_merge("Add", arithmetic.add)
_define_merge("Multiply", arithmetic.mul)
_define_merge("Maximum", arithmetic.maximum)
_define_merge("Minimum", arithmetic.minimum)


@layer("Subtract")
def subtract(*xs: Tensor) -> Tensor:
    if len(xs) != 2:
        raise ValueError(f"it takes 2 inputs, got {len(xs)}")
    return arithmetic.sub(*_aligned(xs))


@layer("Average")
def average(*xs: Tensor) -> Tensor:
    return functools.reduce(arithmetic.add, _aligned(xs)) / len(xs)


@layer("Concatenate")
def concatenate(*xs: Tensor, axis: int = -1) -> Tensor:
    return concat(xs, axis)


@layer("UnitNormalization")
def unit_normalization(x: Tensor, *, axis: Axes = -1) -> Tensor:
    return x * unary.rsqrt(arithmetic.maximum(reductions.sum(x * x, axis, True), 1e-24))


@layer("Flatten")
def flatten(x: Tensor, *, data_format: Layout = None) -> Tensor:
    if data_format == "channels_first" and x.ndim > 2:
        x = transpose(x, (0, *range(2, x.ndim), 1))
    return reshape(x, (*x.shape[:1], math.prod(x.shape[1:])))


@layer("Reshape")
def reshape_layer(x: Tensor, *, target_shape: list[int | None]) -> Tensor:
    sizes = [-1 if n is None else n for n in target_shape]
    if sizes.count(-1) == 1:  # from one sample, so that an empty batch works too
        sizes[sizes.index(-1)] = math.prod(x.shape[1:]) // (-math.prod(sizes) or 1)
    return reshape(x, (*x.shape[:1], *sizes))


def _check_permute(config: dict[str, Any]) -> None:
    require(sorted(config["dims"]) == list(range(1, len(config["dims"]) + 1)), config, "dims")


@layer("Permute", check=_check_permute)
def permute(x: Tensor, *, dims: list[int]) -> Tensor:
    return transpose(x, (0, *dims))


@layer("RepeatVector")
def repeat_vector(x: Tensor, *, n: int) -> Tensor:
    return tile(expand_dims(x, 1), (1, n, 1))
