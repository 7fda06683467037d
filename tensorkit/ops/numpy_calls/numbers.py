"""NumPy's reductions, scans, elementwise functions and Fourier transforms."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import COMPLEX64, FLOAT32, FLOAT64, floating, promote
from tensorkit.core.interop import NotServedError
from tensorkit.core.tensor import Tensor, leaves
from tensorkit.geometry.axes import one_axis, some_axes
from tensorkit.geometry.layout import broadcast_shape
from tensorkit.ops import creation, diagonals, norms, sorting, spectral
from tensorkit.ops.arguments import inexact, widened
from tensorkit.ops.arranging import flat_unless, moveaxis, moved, permuted, roll, with_rank
from tensorkit.ops.elementwise import arithmetic, formulas, unary
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, isnan, where
from tensorkit.ops.gather import unsorted_segment_sum
from tensorkit.ops.layout.rearrange import broadcast_to, pad
from tensorkit.ops.layout.slicing import along
from tensorkit.ops.numpy_calls.table import operands, result_dtype, serves, tensor, tensors
from tensorkit.ops.reduce import reductions, scan
from tensorkit.ops.shape import reshape

Op = Callable[..., Tensor]


def reduced(
    reduction: Op,
    join: Op,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: Any = False,
    initial: Any = None,
) -> Tensor:
    """A reduction that starts from `initial`, which `join` takes in."""
    x = tensor(a, dtype)
    if not x.ndim and axis in (0, -1):  # NumPy lets these stand for no axis
        axis = None
    if initial is None:
        return reduction(x, axis, keepdims)
    start = tensors(x, initial)[1]
    checks.rank(start._spec, "initial", 0)
    if x.size:
        y = reduction(widened(x), axis, keepdims)
        y = join(y, converted(start, y.dtype))
    else:
        y = broadcast_to(converted(start, x.dtype), reductions.sum(x, axis, keepdims).shape)
    return converted(y, x.dtype) if x.dtype.kind == "f" else y


serves("sum")(partial(reduced, reductions.sum, arithmetic.add))
serves("prod")(partial(reduced, reductions.prod, arithmetic.mul))
serves("max amax")(partial(reduced, reductions.max, maximum))
serves("min amin")(partial(reduced, reductions.min, minimum))
serves("mean")(lambda a, axis=None, dtype=None, keepdims=False: tensor(a, dtype).mean(axis, keepdims))
serves("ptp")(lambda a, axis=None, keepdims=False: a.max(axis, keepdims) - a.min(axis, keepdims))
serves("cumsum")(
    lambda a, axis=None, dtype=None: scan.cumsum(*flat_unless(with_rank(tensor(a, dtype), 1), axis))
)
serves("cumprod")(
    lambda a, axis=None, dtype=None: scan.cumprod(*flat_unless(with_rank(tensor(a, dtype), 1), axis))
)
serves("linalg.trace")(lambda x, offset=0, dtype=None: diagonals.trace(tensor(x, dtype), offset, -2, -1))
serves("all", has_gradient=False)(lambda a, axis=None, keepdims=False: (a != 0).all(axis, keepdims))
serves("any", has_gradient=False)(lambda a, axis=None, keepdims=False: (a != 0).any(axis, keepdims))
serves("count_nonzero", has_gradient=False)(lambda a, axis=None, keepdims=False: (a != 0).sum(axis, keepdims))
serves("isclose", has_gradient=False)(formulas.isclose)
serves("nan_to_num")(formulas.nan_to_num)
serves("real")(lambda val: unary.real(val))
serves("imag")(lambda val: unary.imag(val))


@serves("trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tensor:
    return diagonals.trace(tensor(a, dtype), offset, axis1, axis2)


def _position(find: Op, a: Any, axis: Any = None, keepdims: Any = False) -> Tensor:
    x = tensor(a)
    found, axes = find(x, axis), some_axes(axis, x.ndim)
    return reshape(found, [1 if at in axes else n for at, n in enumerate(x.shape)]) if keepdims else found


serves("argmax", has_gradient=False)(partial(_position, reductions.argmax))
serves("argmin", has_gradient=False)(partial(_position, reductions.argmin))


@serves("searchsorted", has_gradient=False)
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Tensor:
    checks.rank(tensor(a)._spec, "a", 1)
    return sorting.searchsorted(a, v, side)


@serves("nansum")
def _nansum(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Tensor:
    x = tensor(a, dtype)
    return where(isnan(x), 0, x).sum(axis, keepdims)


@serves("nanmean")
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False) -> Tensor:
    x = inexact(tensor(a, dtype))
    return converted(_nansum(widened(x), axis, None, keepdims) / (~isnan(x)).sum(axis, keepdims), x.dtype)


def _spread(
    root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
) -> Tensor:
    if correction is not None and ddof != 0:
        raise ValueError("give ddof or correction, not both")
    x, lost = tensor(a, dtype), checks.number(ddof if correction is None else correction, "ddof")
    y = x.std(axis, keepdims) if root else x.var(axis, keepdims)
    if not lost:
        return y
    count = math.prod(x.shape[at] for at in some_axes(axis, x.ndim))
    return y * (count / (count - lost) if count > lost else math.inf) ** (0.5 if root else 1)


serves("var")(partial(_spread, False))
serves("std")(partial(_spread, True))


@serves("average")
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, keepdims: Any = False
) -> Any:
    x, w = tensors(a, 1 if weights is None else weights)
    axes = some_axes(axis, x.ndim)
    if weights is not None and w.shape != x.shape:
        if axis is None or w.shape != tuple(x.shape[at] for at in axes):
            raise ValueError(f"weights of shape {w.shape} do not fit shape {x.shape} along axis {axis}")
        w = moveaxis(with_rank(w, x.ndim), range(-len(axes), 0), axes)
    dtype = floating(promote(x.dtype, w.dtype))
    x, w = (widened(converted(part, dtype)) for part in (x, w))
    total = broadcast_to(w, x.shape).sum(axes, keepdims)
    y = converted((x * w).sum(axes, keepdims) / total, dtype)
    return (y, converted(total, dtype)) if returned else y


@serves("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Tensor:
    x = inexact(tensor(x))
    axes = some_axes(axis, x.ndim)
    if ord is None and axis is None:
        return norms.euclidean_norm(x, None, keepdims)
    if len(axes) not in (1, 2):
        raise ValueError(f"a norm is over one axis or two, got {len(axes)}")
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return norms.euclidean_norm(x, axes, keepdims)
    if len(axes) == 1:
        return _vector_norm(x, axes, keepdims, ord)
    if ord in (2, -2, "nuc"):
        raise NotServedError(f"with ord={ord!r}, which needs singular values")
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"there is no matrix norm of order {ord!r}")
    sums = abs(x).sum(axes[0] if ord in (1, -1) else axes[1], True)
    return (reductions.max if ord > 0 else reductions.min)(sums, axes, keepdims)


@serves("linalg.vector_norm")
def _vector_norm(x: Any, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Tensor:
    x, power = inexact(tensor(x)), checks.number(ord, "ord")
    axes = some_axes(axis, x.ndim)
    kept = [at for at in range(x.ndim) if at not in axes]
    rows = reshape(
        permuted(x, [*kept, *axes]), (*(x.shape[at] for at in kept), math.prod(x.shape[at] for at in axes))
    )
    if power == 0:
        y = converted((rows != 0).sum(-1), FLOAT32 if x.dtype is COMPLEX64 else x.dtype)
    elif -math.inf < power < 0:
        y = 1 / norms.norm(1 / abs(rows), -power, -1)
    else:
        y = norms.norm(rows, power, -1)
    return reshape(y, [1 if at in axes else n for at, n in enumerate(x.shape)]) if keepdims else y


serves("linalg.matrix_norm")(lambda x, keepdims=False, ord="fro": _norm(x, ord, (-2, -1), keepdims))


@serves("bincount", "x weights minlength")
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    if weights is None:
        raise NotServedError
    ids, w = tensor(x), inexact(tensor(weights))
    checks.shape_is(w._spec, "weights", ids.shape)
    # The result's size depends on the values, which NumPy also checks.
    return unsorted_segment_sum(w, ids, len(np.bincount(ids.numpy(), minlength=minlength)))


@serves("where", "condition x y")
def _where(condition: Any, x: Any = None, y: Any = None) -> Tensor:
    if x is None or y is None:
        raise NotServedError
    has_tensors = any(isinstance(leaf, Tensor) for leaf in leaves(condition))
    # Narrowing float64 values could turn a true one into 0.
    mask = tensor(condition if has_tensors else np.asanyarray(condition) != 0)
    return where(mask if mask.dtype.kind == "b" else mask != 0, *operands(x, y))


@serves("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Tensor:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("give a_min and a_max, or min and max")
    # Unlike `clip_by_value`, NumPy takes NaN, and bounds in the wrong order.
    steps = [(maximum, a_min), (maximum, min), (minimum, a_max), (minimum, max)]
    steps = [(op, bound) for op, bound in steps if bound is not None]
    x, *bounds = operands(a, *(bound for _, bound in steps))
    for (op, _), bound in zip(steps, bounds, strict=True):
        x = op(x, bound)
    return tensor(x)


@serves("round around")
def _round(a: Any, decimals: Any = 0) -> Tensor:
    x, places = tensor(a), checks.integer(decimals, "decimals", -308, 308)
    if x.dtype is COMPLEX64:
        return arithmetic.complex(_round(x.real, places), _round(x.imag, places))
    if not places or (places > 0 and x.dtype.kind != "f"):
        return unary.round(x)
    wide, factor = widened(x) if x.dtype.kind == "f" else converted(x, FLOAT64), 10.0 ** abs(places)
    y = unary.round(wide * factor) / factor if places > 0 else unary.round(wide / factor) * factor
    return converted(where(isfinite(y), y, unary.round(wide)), x.dtype)  # a huge value has no fraction


@serves("angle")
def _angle(z: Any, deg: Any = False) -> Tensor:
    radians = arithmetic.atan2(unary.imag(z), unary.real(z))
    return radians * (180 / math.pi) if deg else radians


@serves("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    low, high = (inexact(end) for end in tensors(start, stop))
    count, shape = checks.integer(num, "num", 0), broadcast_shape(low.shape, high.shape)
    span, steps = high - low, count - 1 if endpoint else count
    dtype = span.dtype if dtype is None else result_dtype(dtype, span)
    fractions = creation.range(count, dtype=FLOAT64, device=span.device) / max(steps, 1)
    if span.dtype is not FLOAT64 and dtype is not FLOAT64:
        fractions = converted(fractions, FLOAT32)
    fractions = reshape(fractions, (count, *[1] * len(shape)))
    y = moveaxis(converted(low * (1 - fractions) + high * fractions, dtype), 0, axis)
    return (y, span / steps if steps > 0 else math.nan) if retstep else y


def _fourier(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Tensor:
    x = tensor(a)
    if x.dtype is FLOAT64:
        raise NotServedError("in float64, since tensors have no complex128")
    at = one_axis(axis, x.ndim)
    size = x.shape[at]
    length = checks.integer((2 * size - 2 if name == "irfft" else size) if n is None else n, "n", 1)
    x = moved(x, at, x.ndim - 1)
    if name in ("rfft", "irfft"):
        y = getattr(spectral, name)(x, length)
    elif length > size:
        y = getattr(spectral, name)(pad(x, [*[(0, 0)] * (x.ndim - 1), (0, length - size)]))
    else:
        y = getattr(spectral, name)(x if length == size else along(x, x.ndim - 1, 0, length))
    power = {"backward": 0, "ortho": 0.5, "forward": 1}[
        checks.choice("backward" if norm is None else norm, "norm", ("backward", "ortho", "forward"))
    ]
    return moved(y * length ** (power if name[0] == "i" else -power) if power else y, x.ndim - 1, at)


def _fourier_over(name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Tensor:
    """A transform over several axes. Only the last is the real one, which comes first on the way there."""
    x = tensor(a)
    axes = checks.integers(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes, "axes")
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise ValueError(f"s and axes must have as many entries, got {s} and {axes}")
    lengths = [x.shape[one_axis(at, x.ndim)] if n == -1 else n for n, at in zip(lengths, axes, strict=True)]
    for i in range(len(axes)) if name == "irfft" else reversed(range(len(axes))):
        x = _fourier(name if i == len(axes) - 1 else name.replace("r", ""), x, lengths[i], axes[i], norm)
    return x


for _name in ("fft", "ifft", "rfft", "irfft"):
    serves(f"fft.{_name}")(partial(_fourier, _name))
    serves(f"fft.{_name}n")(partial(_fourier_over, _name))
    serves(f"fft.{_name}2")(partial(_fourier_over, _name, axes=(-2, -1)))


def _shifted(sign: int, x: Any, axes: Any = None) -> Tensor:
    x = tensor(x)
    axes = checks.integers(range(x.ndim) if axes is None else axes, "axes")
    return roll(x, [sign * (x.shape[one_axis(at, x.ndim)] // 2) for at in axes], axes)


serves("fft.fftshift")(partial(_shifted, 1))
serves("fft.ifftshift")(partial(_shifted, -1))
