"""The projective warp and its two gradients."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tensorkit.backends.numpy.backend import kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT64, Array, saturate
from tensorkit.core.plan import Plan
from tensorkit.geometry.warp import Located, Warp, locate, taps


def _locate(plan: Plan[Warp], transforms: Array) -> Located:
    wide = FLOAT64 in (plan.dtype, *(spec.dtype for spec in plan.inputs))
    return locate(plan.geometry, transforms.astype(FLOAT64 if wide else FLOAT32))


def _weights(warp: Warp, at: Located) -> Iterator[Array]:
    """The weight of each of `taps`."""
    if warp.interpolation == "nearest":
        yield np.ones((*at.k.shape, 1))
        return
    fx, fy = at.x.fraction.astype(FLOAT64)[..., None], at.y.fraction.astype(FLOAT64)[..., None]
    yield from ((1 - fy) * (1 - fx), (1 - fy) * fx, fy * (1 - fx), fy * fx)


def _values(warp: Warp, at: Located, image: Array) -> Iterator[Array]:
    pixels = image.reshape(-1, warp.channels)
    for index, inside in taps(warp, at):
        yield np.where(inside[..., None], pixels[index].astype(FLOAT64), warp.fill_value)


@kernel("Transform")
def _transform(plan: Plan[Warp], image: Array, transforms: Array) -> Array:
    warp, at = plan.geometry, _locate(plan, transforms)
    terms = zip(_weights(warp, at), _values(warp, at, image), strict=True)
    out = saturate(np.asarray(sum(np.where(w == 0, 0, w * value) for w, value in terms)), plan.dtype)
    return _copy_whole_pixels(out, warp, at, image) if plan.dtype is INT64 else out


def _copy_whole_pixels(out: Array, warp: Warp, at: Located, image: Array) -> Array:
    """Set again each result that is one pixel or the fill value: float64 does not hold every int64."""
    (index, inside), weight = next(taps(warp, at)), next(_weights(warp, at))
    pixels = saturate(image.reshape(-1, warp.channels)[index], INT64)
    fill = saturate(np.array(warp.fill_value), INT64)
    return np.where(weight == 1, np.where(inside[..., None], pixels, fill), out)


@kernel("TransformImageGrad")
def _image_gradient(plan: Plan[Warp], dy: Array, transforms: Array) -> Array:
    warp, at = plan.geometry, _locate(plan, transforms)
    dy = dy.reshape(warp.batch, warp.out_height, warp.out_width, warp.channels)
    dx = np.zeros((warp.batch * warp.height * warp.width, warp.channels))
    for weight, (index, inside) in zip(_weights(warp, at), taps(warp, at), strict=True):
        used = inside & (weight[..., 0] != 0)
        np.add.at(dx, index[used], (weight * dy)[used])
    return dx


def _finite_or_first(first: Array, second: Array, fraction: Array) -> Array:
    """The second tap. If it has weight 0 and is not finite, the first stands in, and the slope is 0."""
    return np.where((fraction == 0) & ~np.isfinite(second), first, second)


@kernel("TransformMatrixGrad")
def _matrix_gradient(plan: Plan[Warp], dy: Array, image: Array, transforms: Array) -> Array:
    warp = plan.geometry
    if dy.size == 0:
        return np.zeros(plan.shape)
    at = _locate(plan, transforms)
    dy = dy.reshape(warp.batch, warp.out_height, warp.out_width, warp.channels)
    v00, v01, v10, v11 = _values(warp, at, image)
    fx, fy = at.x.fraction[..., None], at.y.fraction[..., None]
    v01, v11 = _finite_or_first(v00, v01, fx), _finite_or_first(v10, v11, fx)
    v10, v11 = _finite_or_first(v00, v10, fy), _finite_or_first(v01, v11, fy)
    along_x = (dy * ((1 - fy) * (v01 - v00) + fy * (v11 - v10))).sum(-1, where=dy != 0)
    along_y = (dy * ((1 - fx) * (v10 - v00) + fx * (v11 - v01))).sum(-1, where=dy != 0)
    gx = np.where(at.live & (at.x.slope != 0), along_x * at.x.slope / at.k, 0)
    gy = np.where(at.live & (at.y.slope != 0), along_y * at.y.slope / at.k, 0)
    gk = -(gx * at.x.raw + gy * at.y.raw)
    x, y = np.arange(warp.out_width), np.arange(warp.out_height)[:, None]
    rows = np.stack(
        [term.sum((1, 2)) for term in (gx * x, gx * y, gx, gy * x, gy * y, gy, gk * x, gk * y)], 1
    )
    return rows.sum(0) if warp.matrices == 1 else rows
