"""Resizing with a choice of filter, for images and volumes, and the Gaussian blur."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import UINT8
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor
from tensorkit.geometry.resample import METHODS, UNCHANGED, Filter, Gaussian, Resample, Stretch
from tensorkit.ops.arguments import split_axes, with_channels
from tensorkit.ops.resize import image_size, resize_bilinear, resize_nearest_neighbor

Method: TypeAlias = Literal["nearest", "bilinear", "bicubic", "area", "linear", "cubic"]
Method3d: TypeAlias = Literal["nearest", "trilinear", "linear"]

MAX_SIDE = 2**24  # bounds the tables of weights, which hold a few numbers per pixel of a side
MAX_SIGMA = 500
MAX_RADIUS = 4 * MAX_SIGMA
_UNDERFLOW_SIGMAS = 13  # further out, a Gaussian's weight underflows in float32

# The kernel's method for each public one: plain, then antialiased.
_LINEAR, _CUBIC = ("linear", "antialiased_linear"), ("cubic", "antialiased_cubic")
_METHODS_2D = {
    "nearest": ("nearest", "nearest"),
    "bilinear": _LINEAR,
    "bicubic": _CUBIC,
    "area": ("area", "area"),
    "linear": _LINEAR,
    "cubic": _CUBIC,
}
_METHODS_3D = {"nearest": ("nearest", "nearest"), "trilinear": _LINEAR, "linear": _LINEAR}


@with_shortcuts
def resize(
    images: TensorLike, size: Sequence[int], method: Method = "bilinear", *, antialias: bool = True
) -> Tensor:
    """Resize images with a choice of filter, and half-pixel centres.

    The bilinear and bicubic filters match PyTorch's `interpolate`, with and without `antialias`.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        size: The result's (height, width).
        method: "nearest", "bilinear", "bicubic", or "area", the mean of what an output pixel covers.
            "linear" and "cubic" mean the second and the third, as in `sample`.
            Booleans take "nearest" only.
        antialias: Whether the bilinear and bicubic filters widen as the image shrinks, as in Pillow, so
            that every pixel counts. Without it they are OpenCV's.

    Returns:
        The images at `size`, with the rank and dtype of the input. Integers round and saturate.

    >>> tk.image.resize(np.uint8([[255, 0, 0, 255, 255, 0, 0, 255]]), (1, 2)).tolist()
    [[118, 118]]
    """
    with named_errors("resize"):
        x, chosen = as_tensor(images, "resize"), _method(method, antialias, _METHODS_2D)
        _, (height, width), _ = split_axes(x._spec, 2, "images")
        size = image_size(freeze(size), "size", MAX_SIDE)
        if chosen == "nearest":
            return with_channels(lambda x: resize_nearest_neighbor(x, size, False, True), x)
        if chosen == "linear" or (chosen in _LINEAR and size[0] >= height and size[1] >= width):
            check_blendable(x._spec, "images")
            return with_channels(lambda x: resize_bilinear(x, size, False, True, dtype=x.dtype), x)
        return run_kernel("Resample", {"x": x}, {"size": size, "method": chosen})


@with_shortcuts
def resize3d(
    volumes: TensorLike, size: Sequence[int], method: Method3d = "trilinear", *, antialias: bool = False
) -> Tensor:
    """Resize volumes, with half-pixel centres.

    Args:
        volumes: `[depth, height, width]`, `[depth, height, width, channels]` or a batch of the latter.
        size: The result's (depth, height, width).
        method: "trilinear" or "nearest", which are PyTorch's "trilinear" and "nearest-exact".
            "linear" means the first.
        antialias: Whether the trilinear filter widens as the volume shrinks, as in `resize`.

    Returns:
        The volumes at `size`, with the rank and dtype of the input. Integers round and saturate.

    >>> tk.image.resize3d([[[0.0]], [[4.0]]], (4, 1, 1)).tolist()
    [[[0.0]], [[1.0]], [[3.0]], [[4.0]]]
    """
    with named_errors("resize3d"):
        return run_kernel("Resample", {"x": volumes}, _volume_attrs(size, method, antialias))


def resize3d_inputs(
    depth: int, out_depth: int, outputs: range, method: str = "trilinear", antialias: bool = False
) -> range:
    """The input slices that `resize3d` reads for some output slices, which are in steps of 1."""
    axis = Stretch.whole(_method(method, antialias, _METHODS_3D), depth, out_depth)
    first, end = axis.reads(np.array([outputs[0], outputs[-1]], np.int64))
    return range(int(first[0]), int(end[1]))


def resize3d_block(
    block: TensorLike,
    shape: Sequence[int],
    size: Sequence[int],
    outputs: Sequence[range],
    method: str = "trilinear",
    antialias: bool = False,
) -> Tensor:
    """The part `outputs` of `resize3d` of a volume of `shape`, bit for bit.

    `block` holds what `resize3d_inputs` names along each axis, and `size` is that of the whole result.
    """
    with named_errors("resize3d"):
        cuts = [n for side, part in zip(shape, outputs, strict=True) for n in (side, part.start, part.stop)]
        return run_kernel("Resample", {"x": block}, {**_volume_attrs(size, method, antialias), "slab": cuts})


@with_shortcuts
def gaussian_blur(
    images: TensorLike, sigma: float | Sequence[float], *, radius: int | Sequence[int] | None = None
) -> Tensor:
    """Blur images with a Gaussian filter.

    The image is mirrored about its edge, as in SciPy, which keeps its mean.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        sigma: The standard deviation in pixels, from 0 to 500: one number, or (vertical, horizontal).
        radius: How many pixels the filter reaches to each side, at most 2000: one integer, or (vertical,
            horizontal). By default 4 sigma, or 3 sigma for uint8, as in OpenCV.

    Returns:
        A tensor of the shape and dtype of `images`. Integers round.

    >>> tk.image.gaussian_blur(np.uint8([[0, 0, 0, 100, 0, 0, 0]]), 1).tolist()
    [[0, 5, 24, 40, 24, 5, 0]]
    """
    return run_kernel("GaussianBlur", {"x": images}, {"sigma": sigma, "radius": radius})


@with_shortcuts
def gaussian_blur3d(
    volumes: TensorLike, sigma: float | Sequence[float], *, radius: int | Sequence[int] | None = None
) -> Tensor:
    """Blur volumes with a Gaussian filter.

    The volume is mirrored about its faces, as in SciPy's `gaussian_filter`, which keeps its mean.

    Args:
        volumes: `[depth, height, width]`, `[depth, height, width, channels]` or a batch of the latter.
        sigma: The standard deviation in voxels, from 0 to 500: one number, or (depth, height, width).
        radius: How many voxels the filter reaches to each side, at most 2000: one integer, or one for each
            axis. By default 4 sigma, or 3 sigma for uint8, as in `gaussian_blur`.

    Returns:
        A tensor of the shape and dtype of `volumes`. Integers round, once.

    >>> tk.image.gaussian_blur3d(np.int16([0, 0, 0, -1000, 0, 0, 0]).reshape(7, 1, 1), 1).flatten().tolist()
    [-5, -54, -242, -399, -242, -54, -5]
    """
    return run_kernel("GaussianBlur3D", {"x": volumes}, {"sigma": sigma, "radius": radius})


def _method(method: Any, antialias: Any, methods: dict[str, tuple[str, str]]) -> str:
    return methods[checks.choice(method, "method", tuple(methods))][checks.flag(antialias, "antialias")]


def _volume_attrs(size: Any, method: Any, antialias: Any) -> dict[str, Any]:
    size = freeze(size)
    if not isinstance(size, tuple):
        raise TypeError(f"size must be (depth, height, width), got {size!r}")
    return {"size": checks.integers(size, "size", 3), "method": _method(method, antialias, _METHODS_3D)}


def check_blendable(x: Spec, name: str) -> None:
    if x.dtype.kind == "b":
        raise TypeError(f"{name} of dtype bool cannot be blended: cast them to float32 first")


def _resolve(x: Spec, size: Any, method: Any, slab: Any) -> tuple[Shape, list[Stretch], int, int]:
    """The result's shape, the three axes, the batch and the channels."""
    outs = checks.integers(size, "size", None, 1, MAX_SIDE)
    if len(outs) not in (2, 3):
        raise ValueError(f"size must have 2 or 3 entries, got {size!r}")
    name = "images" if len(outs) == 2 else "volumes"
    batch, sizes, channels = split_axes(x, len(outs), name)
    checks.integers(sizes, f"each spatial axis of {name}", None, 1, MAX_SIDE)
    if checks.choice(method, "method", METHODS) != "nearest":
        check_blendable(x, name)
    axes = [Stretch.whole(method, n, out) for n, out in zip(sizes, outs, strict=True)]
    if slab is not None:
        cuts = checks.integers(slab, "slab", 3 * len(axes), 0, MAX_SIDE)
        axes = [_slab(axis, *cuts[3 * i : 3 * i + 3]) for i, axis in enumerate(axes)]
    shape = (*batch, *(axis.out for axis in axes), *channels)
    return shape, [UNCHANGED, *axes][-3:], math.prod(batch), math.prod(channels)


def _slab(axis: Stretch, depth: int, begin: int, end: int) -> Stretch:
    if not (depth and begin < end <= axis.out):
        raise ValueError(f"slices {begin} to {end} are no part of {depth} slices resized to {axis.out}")
    axis = axis._replace(whole_size=depth, first_output=begin, out=end - begin)
    first, last = axis.reads(np.array([begin, end - 1], np.int64))
    if axis.size != last[1] - first[0]:
        raise ValueError(f"the slab must hold slices {first[0]} to {last[1]}, got {axis.size} slices")
    return axis._replace(first_input=int(first[0]))


@plan("Resample", "resize", "x")
def _plan(x: Spec, size: Any, method: Any, slab: Any = None) -> Plan[Resample]:
    shape, (depth, height, width), batch, channels = _resolve(x, size, method, slab)
    geometry = Resample(batch, depth, height, width, channels)
    return Plan(shape, x.dtype, geometry, geometry.cost)


@plan("ResampleGrad", "resize", ("dy", "x"), shape_only="x")
def _plan_gradient(dy: Spec, x: Spec, size: Any, method: Any, slab: Any = None) -> Plan[Resample]:
    shape, axes, batch, channels = _resolve(x, size, method, slab)
    checks.floating(dy, "dy")
    checks.shape_is(dy, "dy", shape)
    depth, height, width = (axis._replace(adjoint=True) for axis in axes)
    geometry = Resample(batch, depth, height, width, channels)
    return Plan(x.shape, dy.dtype, geometry, geometry.cost)


@gradient("Resample", "x")
def _adjoint(dy: Tensor, call: Saved) -> Tensor:
    return run_kernel("ResampleGrad", {"dy": dy, "x": call.x}, call.attrs)


@gradient("ResampleGrad", "dy")
def _resample_again(ddx: Tensor, call: Saved) -> Tensor:
    return run_kernel("Resample", {"x": ddx}, call.attrs)


def _blur_plan(x: Spec, rank: int, sigma: Any, radius: Any) -> Plan[Resample]:
    name, sides = ("images", "the height and width") if rank == 2 else ("volumes", "each spatial axis")
    batch, sizes, channels = split_axes(x, rank, name)
    check_blendable(x, name)
    checks.integers(sizes, f"{sides} of {name}", rank, 0, MAX_SIDE)
    sigmas = [checks.number(s, "sigma") for s in (sigma if isinstance(sigma, tuple) else (sigma,) * rank)]
    if len(sigmas) != rank or not all(0 <= s <= MAX_SIGMA for s in sigmas):
        count = "two" if rank == 2 else "three"
        raise ValueError(f"sigma must be one or {count} numbers from 0 to {MAX_SIGMA}, got {sigma!r}")
    if radius is None:
        radius = [int((3 if x.dtype is UINT8 else 4) * s + 0.5) for s in sigmas]
    radii = checks.integers(radius, "radius", rank, 0, MAX_RADIUS)
    # A tap of weight 0 must not spread an inf.
    axes: list[Filter] = [
        Gaussian(max(n, 1), s, min(r, int(_UNDERFLOW_SIGMAS * s)))
        for n, s, r in zip(sizes, sigmas, radii, strict=True)
    ]
    depth, height, width = [UNCHANGED, *axes][-3:]
    geometry = Resample(math.prod(batch), depth, height, width, math.prod(channels))
    return Plan(x.shape, x.dtype, geometry, geometry.cost)


@plan("GaussianBlur", "gaussian_blur", "x")
def _plan_blur(x: Spec, sigma: Any, radius: Any = None) -> Plan[Resample]:
    return _blur_plan(x, 2, sigma, radius)


@plan("GaussianBlur3D", "gaussian_blur3d", "x")
def _plan_blur3d(x: Spec, sigma: Any, radius: Any = None) -> Plan[Resample]:
    return _blur_plan(x, 3, sigma, radius)


@gradient("GaussianBlur", "x")
def _blur_again(dy: Tensor, call: Saved) -> Tensor:
    """The blur is its own adjoint."""
    return run_kernel("GaussianBlur", {"x": dy}, call.attrs)


@gradient("GaussianBlur3D", "x")
def _blur3d_again(dy: Tensor, call: Saved) -> Tensor:
    return run_kernel("GaussianBlur3D", {"x": dy}, call.attrs)
