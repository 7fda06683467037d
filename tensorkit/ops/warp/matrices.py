"""Making and combining the eight numbers that `transform` takes, and rotating images with them.

The eight numbers map a pixel of the *output* to the position that it reads. The helpers are named
for what happens to the picture, which is the inverse of that map.

The formulas work entry by entry, in float64. An entry is a Python number, an array with one value per
image, or a tensor where a gradient is being taken.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from tensorkit.core import checks, context
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, Array, DType, quietly, to_array
from tensorkit.core.plan import Shape, spec_of
from tensorkit.core.rehearsal import computed
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import (
    Tensor,
    TensorLike,
    as_tensor,
    has_float64,
    is_followed,
    refuse_followed_list,
    wrap,
)
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.sampling import INTERPOLATIONS, TRANSFORM_FILL_MODES, Interpolation, TransformFillMode
from tensorkit.ops.arguments import split_axes, with_channels
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.shape import reshape
from tensorkit.ops.warp.transform import transform

Entries = list[Any]  # of a 3x3 matrix, row by row

_DEGENERATE = 1e-10  # a determinant this small beside its own terms is only their rounding
_NUMBERS = frozenset([int, float])
_SIZE_TOLERANCE = 1e-6  # pixels: rounding error must not add a row to an expanded image


@reads_values
def rotation_matrix(degrees: TensorLike, center: TensorLike = (0, 0)) -> Tensor:
    """The `transform` matrix that rotates a picture anticlockwise.

    Like every matrix helper, it takes a leading batch axis on any argument, and is differentiable.

    Args:
        degrees: The angle: a number or `[batch]`.
        center: The point (x, y) that stays in place: `[2]` or `[batch, 2]`.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    >>> tk.image.rotation_matrix(90, center=(1, 1)).tolist()
    [0.0, -1.0, 2.0, 1.0, 0.0, 0.0, 0.0, 0.0]
    """
    with named_errors("rotation_matrix"):
        (angle,), (x, y) = _entries(degrees, "degrees", (), center), _entries(center, "center", (2,), degrees)
        return _packed(_rotation(angle, x, y, x, y), degrees, center)


@reads_values
def scale_matrix(factor: TensorLike, center: TensorLike = (0, 0)) -> Tensor:
    """The `transform` matrix that enlarges a picture.

    Args:
        factor: A number, (x, y), or `[batch, 2]` for a factor per image. A negative factor mirrors.
        center: The point (x, y) that stays in place: `[2]` or `[batch, 2]`.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    Raises:
        ValueError: If a factor is 0.

    >>> tk.image.scale_matrix(2).tolist()
    [0.5, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0, 0.0]
    """
    with named_errors("scale_matrix"):
        is_scalar = as_tensor(factor, "scale_matrix").ndim == 0
        fx, fy = (_entries(factor, "factor", () if is_scalar else (2,), center) * 2)[:2]
        if not (np.all(np.asarray(fx)) and np.all(np.asarray(fy))):
            raise ValueError("factor cannot be 0")
        x, y = _entries(center, "center", (2,), factor)
        return _packed([1 / fx, 0, x - x / fx, 0, 1 / fy, y - y / fy, 0, 0], factor, center)


@reads_values
def shift_matrix(offset: TensorLike) -> Tensor:
    """The `transform` matrix that translates a picture.

    Args:
        offset: (right, down) in pixels: `[2]` or `[batch, 2]`.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    >>> tk.image.shift_matrix((3, 0)).tolist()
    [1.0, 0.0, -3.0, 0.0, 1.0, 0.0, 0.0, 0.0]
    """
    with named_errors("shift_matrix"):
        x, y = _entries(offset, "offset", (2,))
        return _packed([1, 0, -x, 0, 1, -y, 0, 0], offset)


@reads_values
def homography_matrix(source: TensorLike, target: TensorLike) -> Tensor:
    """The `transform` matrix that moves four points of a picture to four others.

    Args:
        source: The points (x, y) in the input: `[4, 2]` or `[batch, 4, 2]`.
        target: Where they land in the output, in the same form.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    Raises:
        ValueError: If three points of `source` or of `target` lie on one line.

    >>> square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    >>> tk.image.homography_matrix(square, 2 * square).tolist()
    [0.5, 0.0, 0.0, 0.0, 0.5, 0.0, 0.0, 0.0]
    """
    with named_errors("homography_matrix"):
        into = _from_basis(_entries(source, "source", (4, 2), target), "source")
        out_of = _from_basis(_entries(target, "target", (4, 2), source), "target")
        return _packed(_normalised(_product(into, _adjugate(out_of))), source, target)


@with_shortcuts
@reads_values
def compose_matrices(*matrices: TensorLike) -> Tensor:
    """The `transform` matrix that applies several warps in turn.

    Args:
        *matrices: The warps in the order that they act on the picture, each `[8]` or `[batch, 8]`.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    >>> tk.image.compose_matrices(tk.image.shift_matrix((3, 0)), tk.image.scale_matrix(2)).tolist()
    [0.5, 0.0, -3.0, 0.0, 0.5, 0.0, 0.0, 0.0]
    """
    with named_errors("compose_matrices"):
        if matrices and not context.tapes and all(map(_is_one_matrix, matrices)):
            spec = spec_of((8,), _result_dtype(matrices))
            return computed(partial(_composed_arrays, spec.dtype), spec, *cast(Sequence[Tensor], matrices))
        factors = [[*_entries(matrix, "each matrix", (8,), *matrices), 1.0] for matrix in matrices]
        total: Entries = factors[0] if factors else [1, 0, 0, 0, 1, 0, 0, 0, 1]
        for factor in factors[1:]:
            total = _product(total, factor)
        return _packed(_normalised(total), *matrices)


def _is_one_matrix(x: Any) -> bool:
    return type(x) is Tensor and x.shape == (8,) and x.dtype.kind == "f"


def _composed_arrays(dtype: DType, *arrays: Array) -> Array:
    total = None
    for array in arrays:
        factor = [*array.tolist(), 1.0]
        if not math.isfinite(sum(factor)):
            _entries(array, "each matrix", (8,))  # which refuses it, unless only the sum has overflowed
        total = _product(total, factor) if total else factor
    return _packed_numbers(_normalised(cast(Entries, total)), dtype)


@reads_values
def invert_matrix(matrix: TensorLike) -> Tensor:
    """The `transform` matrix that undoes a warp.

    Args:
        matrix: `[8]` or `[batch, 8]`.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    Raises:
        ValueError: If the matrix is singular, or its inverse sends the pixel (0, 0) to infinity.

    >>> tk.image.invert_matrix(tk.image.scale_matrix(2)).tolist()
    [2.0, 0.0, 0.0, 0.0, 2.0, 0.0, 0.0, 0.0]
    """
    with named_errors("invert_matrix"):
        entries = [*_entries(matrix, "matrix", (8,)), 1]
        if _is_singular(entries):
            raise ValueError("matrix is singular, so it has no inverse")
        return _packed(_normalised(_adjugate(entries)), matrix)


@reads_values
def matrix_to_3x3(matrix: TensorLike) -> Tensor:
    """A `transform` matrix as a 3x3 one, whose last entry is 1.

    It still maps the output to the input. That is what OpenCV's `warpPerspective` takes with
    `WARP_INVERSE_MAP`, and the inverse of what it takes without.

    Args:
        matrix: `[8]` or `[batch, 8]`.

    Returns:
        `[3, 3]` or `[batch, 3, 3]`. float32, or float64 for a float64 tensor.

    >>> tk.image.matrix_to_3x3([1, 0, 5, 0, 1, 0, 0, 0]).tolist()
    [[1.0, 0.0, 5.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    with named_errors("matrix_to_3x3"):
        flat = _packed([*_entries(matrix, "matrix", (8,)), 1], matrix)
        return reshape(flat, (*flat.shape[:-1], 3, 3))


@reads_values
def matrix_from_3x3(matrix: TensorLike) -> Tensor:
    """The `transform` matrix of a 3x3 or affine 2x3 matrix that maps the output to the input.

    OpenCV's matrices map the other way: pass the result to `invert_matrix`.

    Args:
        matrix: `[3, 3]` or `[2, 3]`, with or without a leading batch axis.

    Returns:
        `[8]`, or `[batch, 8]` if an argument has a batch axis. float32, or float64 if an argument is a
        float64 tensor.

    Raises:
        ValueError: If the last entry of a 3x3 matrix is 0.

    >>> tk.image.matrix_from_3x3([[2, 0, 10], [0, 2, 0], [0, 0, 2]]).tolist()
    [1.0, 0.0, 5.0, 0.0, 1.0, 0.0, 0.0, 0.0]
    """
    with named_errors("matrix_from_3x3"):
        if as_tensor(matrix, "matrix_from_3x3").shape[-2:] == (2, 3):
            return _packed([*_entries(matrix, "matrix", (2, 3)), 0, 0], matrix)
        return _packed(_normalised(_entries(matrix, "matrix", (3, 3))), matrix)


@with_shortcuts
def rotate(
    images: TensorLike,
    degrees: TensorLike,
    *,
    interpolation: Interpolation = "bilinear",
    fill_mode: TransformFillMode = "constant",
    fill_value: float = 0,
    expand: bool = False,
) -> Tensor:
    """Rotate images anticlockwise about their centre.

    Quarter turns only move pixels. Both `images` and `degrees` have a gradient.

    Args:
        images: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`.
        degrees: One angle, or `[batch]`.
        interpolation: "bilinear", "bicubic", or "nearest", which labels and booleans need. The other
            spellings that `sample` takes work too.
        fill_mode: What lies outside the image: "constant" (`fill_value`), "reflect", "nearest" (the edge
            pixel), "periodic", or "wrap", which is TensorFlow's and leaves a seam.
        fill_value: The value outside the image under "constant".
        expand: Whether the result grows to hold the whole picture.

    Returns:
        The images in their own dtype, and in their own shape unless `expand` is set. Integers round and
        saturate.

    >>> tk.image.rotate([[1, 2, 3], [4, 5, 6]], 90, expand=True).tolist()
    [[3, 6], [2, 5], [1, 4]]
    """
    with named_errors("rotate"):
        x = as_tensor(images, "rotate", has_float64((degrees,)))
        batch, (height, width), _ = split_axes(x._spec, 2, "images")
        checks.choice(fill_mode, "fill_mode", TRANSFORM_FILL_MODES)
        if checks.choice(interpolation, "interpolation", INTERPOLATIONS) != "nearest" and x.dtype.kind == "b":
            raise TypeError('images of dtype bool cannot be blended: pass interpolation="nearest"')
        out_height, out_width = height, width
        if checks.flag(expand, "expand"):
            out_height, out_width = _rotated_size(np.asarray(_angle(degrees, batch)), height, width)
        centres = [(n - 1) / 2 for n in (width, height, out_width, out_height)]
        matrix = _turn(degrees, batch, centres, x.dtype is FLOAT64)
        options = (interpolation, fill_mode, fill_value, (out_height, out_width))
        dtype = FLOAT32 if x.dtype.kind == "b" else x.dtype
        return converted(with_channels(lambda x: transform(x, matrix, *options, dtype=dtype), x), x.dtype)


def _angle(degrees: TensorLike, batch: Shape) -> Any:
    (angle,) = _entries(degrees, "degrees", ())
    if getattr(angle, "shape", ()) not in ((), (1,), batch):
        raise ValueError(f"degrees must be one angle or one per image, got shape {angle.shape}")
    return angle


@reads_values
def _turn(degrees: TensorLike, batch: Shape, centres: list[float], in_float64: bool) -> Tensor:
    return _packed(_rotation(_angle(degrees, batch), *centres), _constant(0) if in_float64 else degrees)


def _rotated_size(degrees: Array, height: int, width: int) -> tuple[int, int]:
    cos, sin = np.abs(_cos_and_sin(degrees))
    down, across = (np.max(a * cos + b * sin, initial=1) for a, b in ((height, width), (width, height)))
    return math.ceil(down - _SIZE_TOLERANCE), math.ceil(across - _SIZE_TOLERANCE)


def _cos_and_sin(degrees: Any) -> list[Any]:
    """Exact at right angles, so that a quarter turn only moves pixels."""
    values = np.asarray(degrees)
    radians = np.radians(values % 360)
    plain = [np.where(values % 90 == 0, np.rint(f(radians)), f(radians)) for f in (np.cos, np.sin)]
    if not isinstance(degrees, Tensor):
        return plain
    # The sum formulas about the angle's own value keep that exactness, and carry the gradient.
    rest = (degrees - _constant(values)) * (math.pi / 180)
    c, s = run_kernel("Cos", {"x": rest}), run_kernel("Sin", {"x": rest})
    cos, sin = map(_constant, plain)
    return [cos * c - sin * s, sin * c + cos * s]


def _rotation(degrees: Any, x: Any, y: Any, out_x: Any, out_y: Any) -> Entries:
    """A rotation about (x, y), which lands on (out_x, out_y)."""
    cos, sin = _cos_and_sin(degrees)
    return [cos, -sin, x - cos * out_x + sin * out_y, sin, cos, y - sin * out_x - cos * out_y, 0, 0]


def _product(left: Entries, right: Entries) -> Entries:
    (a, b, c, d, e, f, g, h, i), (r, s, t, u, v, w, x, y, z) = left, right
    return [
        *(a * r + b * u + c * x, a * s + b * v + c * y, a * t + b * w + c * z),
        *(d * r + e * u + f * x, d * s + e * v + f * y, d * t + e * w + f * z),
        *(g * r + h * u + i * x, g * s + h * v + i * y, g * t + h * w + i * z),
    ]


def _adjugate(m: Entries) -> Entries:
    """The inverse times the determinant, a scale that means nothing to a projective map."""
    a, b, c, d, e, f, g, h, i = m
    return [
        *(e * i - f * h, h * c - i * b, b * f - c * e),
        *(f * g - d * i, i * a - g * c, c * d - a * f),
        *(d * h - e * g, g * b - h * a, a * e - b * d),
    ]


def _are_numbers(entries: Sequence[Any]) -> bool:
    return _NUMBERS.issuperset(map(type, entries))


def _is_singular(entries: Entries) -> bool:
    a, b, c, d, e, f, g, h, i = entries if _are_numbers(entries) else map(np.asarray, entries)
    terms = [a * e * i, b * f * g, c * d * h, -c * e * g, -b * d * i, -a * f * h]
    return bool(np.count_nonzero(abs(sum(terms)) <= _DEGENERATE * sum(map(abs, terms))))


def _from_basis(points: Entries, name: str) -> Entries:
    """The map from (1, 0, 0), (0, 1, 0), (0, 0, 1) and (1, 1, 1) to four points."""
    xs, ys = points[0::2], points[1::2]
    for skip in range(4):
        x, y = ([np.asarray(v) for i, v in enumerate(axis) if i != skip] for axis in (xs, ys))
        left, right = (x[1] - x[0]) * (y[2] - y[0]), (x[2] - x[0]) * (y[1] - y[0])
        if np.any(np.abs(left - right) <= _DEGENERATE * (np.abs(left) + np.abs(right))):
            raise ValueError(f"three points of {name} lie on one line")
    first = [*xs[:3], *ys[:3], 1, 1, 1]
    inverse = _adjugate(first)
    scales = [inverse[i] * xs[3] + inverse[i + 1] * ys[3] + inverse[i + 2] for i in (0, 3, 6)]
    return [entry * scales[i % 3] for i, entry in enumerate(first)]


def _normalised(entries: Entries) -> Entries:
    if not (entries[8] if type(entries[8]) is float else np.all(np.asarray(entries[8]))):
        raise ValueError("eight numbers cannot hold this warp: it sends the pixel (0, 0) to infinity")
    return [entry / entries[8] for entry in entries[:8]]


def _constant(values: Any) -> Tensor:
    return wrap(np.array(values, FLOAT64))


def _entries(values: TensorLike, name: str, shape: Shape, *others: TensorLike) -> Entries:
    """The entries of an argument that has `shape`, perhaps after a batch axis.

    They are tensors if it or one of the call's `others` needs a gradient: an array that met a
    tensor in arithmetic would be narrowed to float32.
    """
    if type(values) is Tensor and values.shape == shape and values.dtype.kind == "f" and not context.tapes:
        numbers: Entries = values.numpy().ravel().tolist()
        if math.isfinite(sum(numbers)):
            return numbers
    refuse_followed_list(values)
    array = to_array(values, FLOAT64)
    batch = array.shape[: array.ndim - len(shape)]
    if len(batch) > 1 or (*batch, *shape) != array.shape:
        wanted = f"have shape {shape}" if shape else "be a number"
        raise ValueError(f"{name} must {wanted}, or be a batch of those, got shape {array.shape}")
    if np.count_nonzero(np.isfinite(array)) < array.size:
        raise ValueError(f"{name} must be finite, got {array.tolist()}")
    flat_shape = (*batch, math.prod(shape))
    if not (context.tapes and is_followed((values, *others))):
        return list(array.reshape(flat_shape).T if batch else array.ravel().tolist())
    flat = reshape(converted(values, FLOAT64) if isinstance(values, Tensor) else _constant(array), flat_shape)
    return [flat[..., i] for i in range(flat_shape[-1])]


def _result_dtype(arguments: Sequence[TensorLike]) -> DType:
    return FLOAT64 if any(isinstance(x, Tensor) and x.dtype is FLOAT64 for x in arguments) else FLOAT32


def _packed_numbers(entries: Sequence[float], dtype: DType) -> Array:
    packed: Array = quietly(np.array, [entry + 0.0 for entry in entries], dtype)
    return packed


def _packed(entries: Sequence[Any], *arguments: TensorLike) -> Tensor:
    """The entries side by side: float32, unless one of the arguments is a float64 tensor."""
    dtype = _result_dtype(arguments)
    if _are_numbers(entries):
        return wrap(_packed_numbers(entries, dtype))
    batch = np.broadcast_shapes(*(getattr(entry, "shape", ()) for entry in entries))
    if not any(isinstance(entry, Tensor) for entry in entries):
        packed = np.empty((*batch, len(entries)))
        for i, entry in enumerate(entries):
            packed[..., i] = entry
        with np.errstate(over="ignore"):
            return wrap((packed + 0.0).astype(dtype))  # adding 0 clears the sign of -0
    units = np.eye(len(entries))
    total: Any = _constant(np.zeros((*batch, len(entries))))
    for entry, unit in zip(entries, units, strict=True):
        column = entry if isinstance(entry, Tensor) else _constant(entry)
        total = total + reshape(column, (*column.shape, 1)) * _constant(unit)
    return converted(total, dtype)
