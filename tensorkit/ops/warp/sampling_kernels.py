"""The three kernels under `sample`, `transform3d` and `transform`'s cubic taps, and their gradient rules.

The `derivative` attr picks the weight polynomial of each axis, so the kernels differentiate to each other
at every order.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.autodiff import grad, grads
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, names_float64, promote
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.geometry.sampling import INTERPOLATIONS, SYNONYMS, TRANSFORM_FILL_MODES, Sampling, project
from tensorkit.geometry.warp import MAX_SIDE
from tensorkit.ops.arguments import split_axes
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, where
from tensorkit.ops.layout.rearrange import stack
from tensorkit.ops.layout.slicing import unstack
from tensorkit.ops.resize import interpolated_dtype
from tensorkit.ops.shape import reshape

_MAPPINGS = ("positions", "transforms", "matrices")  # the coordinates, named as each op's argument is
_IMAGE_NAMES = {"positions": "x", "transforms": "image", "matrices": "volumes"}
_MAX_DERIVATIVE = 64


def exact_number(value: Any, name: str) -> float:
    """`checks.number`, except that an int64 label which no float holds stays an integer."""
    number = checks.number(value, name)
    limits = np.iinfo(INT64)
    is_label = isinstance(value, int) and value != number and limits.min <= value <= limits.max
    return value if is_label else number


def _three(sides: Shape) -> tuple[int, int, int]:
    *leading, height, width = (1, 1, *sides)
    return math.prod(leading), height, width


def _field_layout(positions: Shape, batch: Shape, output_shape: Any) -> tuple[Shape, int, int]:
    """The result's spatial shape, the number of maps, and the entries of a matrix."""
    if output_shape is not None:
        raise ValueError("positions leave no choice of output_shape")
    if batch and (len(positions) < 2 or positions[0] not in (1, *batch)):
        raise ValueError(
            f"x has a batch axis, so the first axis of positions must be {batch[0]} or 1, got {positions}"
        )
    return positions[len(batch) : -1], positions[0] if batch else 1, 0


def _matrix_layout(matrices: Shape, batch: Shape, sides: Shape, output_shape: Any) -> tuple[Shape, int, int]:
    rank, count = len(sides), math.prod(batch)
    if rank == 2 and matrices not in ((8,), (1, 8), (count, 8)):
        raise ValueError(f"transforms must have shape ({count}, 8) or be one row of 8, got {matrices}")
    if rank == 3 and (matrices[-2:] not in ((3, 4), (4, 4)) or matrices[:-2] not in ((), (1,), (count,))):
        raise ValueError(f"matrices must be 3x4 or 4x4, alone or in a batch of {count}, got shape {matrices}")
    if output_shape is not None:
        if not isinstance(output_shape, tuple):
            raise TypeError(f"output_shape must be {rank} sizes, got {output_shape!r}")
        sides = checks.integers(output_shape, "output_shape", rank, 1, MAX_SIDE)
    return sides, math.prod(matrices[: 1 - rank]), math.prod(matrices[1 - rank :])


def _resolve(
    image: Spec,
    coordinates: Spec,
    mapping: Any = "positions",
    interpolation: Any = "linear",
    fill_mode: Any = "constant",
    fill_value: Any = 0,
    output_shape: Any = None,
    derivative: Any = None,
) -> tuple[Shape, Sampling]:
    name = _IMAGE_NAMES[checks.choice(mapping, "mapping", _MAPPINGS)]
    checks.floating(coordinates, mapping)
    is_field = mapping == "positions"
    if is_field and coordinates.shape[-1:] not in ((2,), (3,)):
        raise ValueError(f"the last axis of positions must have size 2 or 3, got shape {coordinates.shape}")
    rank = coordinates.shape[-1] if is_field else 2 if mapping == "transforms" else 3
    batch, sides, channels = split_axes(image, rank, name)
    checks.integers(sides, f"the sides of {name}", rank, 1, MAX_SIDE)
    out_sides, maps, entries = (
        _field_layout(coordinates.shape, batch, output_shape)
        if is_field
        else _matrix_layout(coordinates.shape, batch, sides, output_shape)
    )
    interpolation = checks.choice(interpolation, "interpolation", INTERPOLATIONS)
    geometry = Sampling(
        rank,
        math.prod(batch),
        _three(sides),
        math.prod(channels),
        _three(out_sides),
        maps,
        entries,
        SYNONYMS.get(interpolation, interpolation),
        checks.choice(fill_mode, "fill_mode", TRANSFORM_FILL_MODES),
        exact_number(fill_value, "fill_value"),
        checks.integers(0 if derivative is None else derivative, "derivative", rank, 0, _MAX_DERIVATIVE),
    )
    if entries and any(geometry.derivative):
        raise ValueError("only positions take a derivative")
    return (*batch, *out_sides, *channels), geometry


def _cost(g: Sampling) -> int:
    return int(g.batch * g.points * (10 * g.rank + 2 * g.taps**g.rank * g.channels))


@plan("Sample", "sample", ("image", "coordinates"))
def _plan(image: Spec, coordinates: Spec, dtype: Any = None, **options: Any) -> Plan[Sampling]:
    shape, g = _resolve(image, coordinates, **options)
    result = image.dtype if dtype is None else interpolated_dtype(image, "image", dtype)
    if result is BOOL and g.interpolation != "nearest":
        raise TypeError('values of dtype bool cannot be blended: pass interpolation="nearest" or a dtype')
    return Plan(shape, result, g, _cost(g))


def _resolve_gradient(dy: Spec, image: Spec, coordinates: Spec, options: dict[str, Any]) -> Sampling:
    shape, g = _resolve(image, coordinates, **options)
    checks.shape_is(dy, "dy", shape)
    checks.floating(dy, "dy")
    return g


@plan("SampleImageGrad", "sample", ("dy", "image", "coordinates"), shape_only="image")
def _plan_image_gradient(dy: Spec, image: Spec, coordinates: Spec, **options: Any) -> Plan[Sampling]:
    g = _resolve_gradient(dy, image, coordinates, options)
    return Plan(image.shape, promote(dy.dtype, image.dtype), g, 2 * _cost(g))


@plan("SampleCoordinatesGrad", "sample", ("dy", "image", "coordinates"))
def _plan_coordinates_gradient(dy: Spec, image: Spec, coordinates: Spec, **options: Any) -> Plan[Sampling]:
    g = _resolve_gradient(dy, image, coordinates, options)
    if g.interpolation == "nearest":
        raise ValueError("the gradient of the coordinates needs interpolation: under nearest it is zero")
    return Plan(coordinates.shape, promote(dy.dtype, coordinates.dtype), g, 2 * _cost(g))


def transform_by_sampling(image: TensorLike, transforms: Tensor, attrs: dict[str, Any]) -> Tensor:
    """`transform`, for the options that the "Transform" kernel leaves out."""
    image = as_tensor(image, "transform", transforms.dtype is FLOAT64 or names_float64(attrs["dtype"]))
    with checks.named_errors("transform"):
        checks.rank(image._spec, "image", 3, 4)
        checks.real(transforms._spec, "transforms")
        wide = attrs["dtype"] is None and transforms.dtype is FLOAT64
        dtype = interpolated_dtype(image._spec, "image", FLOAT64 if wide else attrs["dtype"])
        attrs = {**attrs, "mapping": "transforms", "dtype": dtype}
        return run_kernel("Sample", {"image": image, "coordinates": transforms}, attrs)


def _run(kernel: str, call: Saved, changed: dict[str, Any], **inputs: Tensor) -> Tensor:
    """Run a kernel of the family with the options of `call`, and by default with its coordinates."""
    options = {name: value for name, value in call.attrs.items() if name != "dtype"}
    if "dy" in inputs:  # the gradients may not fit float16
        inputs["dy"] = converted(inputs["dy"], promote(inputs["dy"].dtype, FLOAT32))
    return run_kernel(kernel, {"coordinates": call.coordinates, **inputs}, {**options, **changed})


_NO_FILL = {"fill_value": 0}  # the image's gradient is the adjoint of sampling with nothing outside the image


@gradient("Sample", "image", save="coordinates")
def _image_gradient(dy: Tensor, call: Saved) -> Tensor:
    return _run("SampleImageGrad", call, {}, dy=dy, image=call.image)


@gradient("Sample", "coordinates", save=("image", "coordinates"))
def _coordinates_gradient(dy: Tensor, call: Saved) -> Tensor | None:
    if call.plan.geometry.interpolation == "nearest":
        return None
    return _run("SampleCoordinatesGrad", call, {}, dy=dy, image=call.image)


@gradient("SampleImageGrad", "dy", save="coordinates")
def _sample_again(ddx: Tensor, call: Saved) -> Tensor:
    return _run("Sample", call, _NO_FILL, image=ddx)


@gradient("SampleImageGrad", "coordinates", save=("dy", "coordinates"))
def _coordinates_of_image_gradient(ddx: Tensor, call: Saved) -> Tensor | None:
    if call.plan.geometry.interpolation == "nearest":
        return None
    return _run("SampleCoordinatesGrad", call, _NO_FILL, dy=call.dy, image=ddx)


@gradient("SampleCoordinatesGrad", ("dy", "image", "coordinates"), save=("dy", "image", "coordinates"))
def _of_coordinates_gradient(ddc: Tensor, call: Saved) -> Sequence[Tensor | None]:
    g: Sampling = call.plan.geometry
    if g.entries:
        return _of_matrix_gradient(ddc, call)
    has_channels = call.image.ndim > g.rank
    terms: dict[str, list[Tensor]] = {"dy": [], "image": [], "coordinates": []}
    for axis, factor in enumerate(unstack(ddc, -1)):
        factor = reshape(factor, (*factor.shape, 1)) if has_channels else factor
        further = {"derivative": tuple(n + (i == axis) for i, n in enumerate(g.derivative))}
        if "dy" in call.wanted:
            slope = _run("Sample", call, {**further, "dtype": ddc.dtype}, image=call.image)
            terms["dy"].append(slope * factor)
        for name, kernel in (("image", "SampleImageGrad"), ("coordinates", "SampleCoordinatesGrad")):
            if name in call.wanted:
                terms[name].append(_run(kernel, call, further, dy=call.dy * factor, image=call.image))
    return [functools.reduce(operator.add, parts) if parts else None for parts in terms.values()]


def _of_matrix_gradient(ddm: Tensor, call: Saved) -> list[Tensor]:
    """From the second order on, a matrix is differentiated through the field of its positions."""
    as_field = {"mapping": "positions", "output_shape": None}

    def matrix_gradient(dy: Tensor, image: Tensor, matrices: Tensor) -> Tensor:
        def warped(m: Tensor) -> Tensor:
            field = _field(call.plan.geometry, m)
            return reshape(_run("Sample", call, as_field, image=image, coordinates=field), dy.shape)

        return grad(warped)(matrices, dy)

    inputs = [converted(x, ddm.dtype) for x in (call.dy, call.image, call.coordinates)]
    return grads(matrix_gradient)(inputs, ddm)


def _field(g: Sampling, matrices: Tensor) -> Tensor:
    """`[maps, *out_sides, rank]`: the very positions that the kernels work out."""
    entries = unstack(reshape(matrices, (g.maps, 1, 1, 1, g.entries)), -1)
    pixel = [wrap(i) for i in np.indices(g.out_sides, matrices.dtype, sparse=True)[::-1][: g.rank]]
    position, k = project(entries, pixel)
    if k is None:
        return stack(position, -1)
    live = functools.reduce(operator.and_, [isfinite(c / k) for c in position])
    k = where(live, k, 1)  # or a dead position would make the whole gradient NaN
    return stack([where(live, where(live, c, 0) / k, math.nan) for c in position], -1)
