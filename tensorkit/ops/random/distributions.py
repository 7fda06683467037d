"""Floats and integers from the common distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkit.core import checks, limits, variates
from tensorkit.core.dtypes import FLOAT16, Array, DType, DTypeLike, as_dtype, quietly, working
from tensorkit.core.plan import Spec, spec_of
from tensorkit.core.tensor import Tensor
from tensorkit.core.variates import Draw
from tensorkit.ops.arguments import composed
from tensorkit.ops.random.remembering import remembered
from tensorkit.ops.random.stream import Seed, drawn


def _result(shape: Any, dtype: DTypeLike, kinds: str = "f") -> Spec:
    spec = spec_of(checks.integers(shape, "shape", least=0), as_dtype(dtype))
    if spec.dtype.kind not in kinds:
        raise TypeError(
            f"dtype must be {'a float' if kinds == 'f' else 'an integer'} dtype, got {spec.dtype}"
        )
    limits.check_output(spec)
    return spec


def _within(value: Any, name: str, dtype: DType) -> float:
    number = checks.number(value, name)
    if not abs(number) <= float(np.finfo(dtype).max):
        raise ValueError(f"{name} must be a finite {dtype}, got {value!r}")
    return number


@composed
def uniform(
    shape: int | Sequence[int],
    minval: float = 0,
    maxval: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw floats from the uniform distribution on `[minval, maxval)`.

    Args:
        shape: The result's shape, or one size for a vector.
        minval: The lowest value.
        maxval: The bound that all values are below, unless it equals `minval`.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> x = tk.random.uniform([100], 2, 3, seed=0)
    >>> bool(x.min() >= 2), bool(x.max() < 3)
    (True, True)
    """
    return drawn(*uniform_draw(shape, minval, maxval, dtype), seed, device)


@remembered
def uniform_draw(shape: Any, minval: Any, maxval: Any, dtype: Any) -> tuple[Draw, Spec]:
    spec = _result(shape, dtype)
    dtype = spec.dtype
    low, high = (dtype.type(_within(*end, dtype)) for end in ((minval, "minval"), (maxval, "maxval")))
    if low > high:
        raise ValueError(f"minval must not be above maxval, got {minval!r} and {maxval!r}")
    shares = variates.uniform(spec_of(spec.shape, working(dtype)))
    is_unit = (low, high) == (0, 1)
    if is_unit and dtype is not FLOAT16:
        return shares, spec
    least, most = (np.array(end, working(dtype)) for end in (low, np.nextafter(high, low)))

    def draw(generator: np.random.Generator) -> Array:
        values = shares(generator)
        if not is_unit:  # weighing the ends cannot overflow as their difference can
            values = np.asarray((1 - values) * float(low) + values * float(high))
            np.maximum(values, least, out=values)
        # Rounding may have reached maxval, or would in float16.
        np.minimum(values, most, out=values)
        return values.astype(dtype, copy=False)

    return draw, spec


@composed
def normal(
    shape: int | Sequence[int],
    mean: float = 0,
    stddev: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw floats from a normal distribution.

    Args:
        shape: The result's shape, or one size for a vector.
        mean: The distribution's mean.
        stddev: Its standard deviation, 0 or more.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> round(tk.random.normal([10000], mean=5, seed=0).mean().item(), 1)
    5.0
    """
    return drawn(*_normal(shape, mean, stddev, dtype), seed, device)


@remembered
def _normal(shape: Any, mean: Any, stddev: Any, dtype: Any) -> tuple[Draw, Spec]:
    spec = _result(shape, dtype)
    return _scaled(variates.normal(spec_of(spec.shape, working(spec.dtype))), mean, stddev, spec.dtype), spec


@composed
def truncated_normal(
    shape: int | Sequence[int],
    mean: float = 0,
    stddev: float = 1,
    dtype: DTypeLike = "float32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw normal floats, and draw again each that is more than two `stddev` from the mean.

    Args:
        shape: The result's shape, or one size for a vector.
        mean: The distribution's mean.
        stddev: Its standard deviation before the truncation, 0 or more.
        dtype: "float16", "float32" or "float64".
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> bool(abs(tk.random.truncated_normal([1000], seed=0)).max() <= 2)
    True
    """
    spec = _result(shape, dtype)
    first = variates.normal(spec_of((spec.size,), working(spec.dtype)))

    def draw(generator: np.random.Generator) -> Array:
        values = first(generator)
        far = np.flatnonzero(np.abs(values) > 2)
        while far.size:
            values[far] = generator.standard_normal(far.size, values.dtype)
            far = far[np.abs(values[far]) > 2]
        return values.reshape(spec.shape)

    return drawn(_scaled(draw, mean, stddev, spec.dtype), spec, seed, device)


def _scaled(standard: Draw, mean: Any, stddev: Any, dtype: DType) -> Draw:
    if (spread := _within(stddev, "stddev", dtype)) < 0:
        raise ValueError(f"stddev must not be negative, got {stddev!r}")
    centre = _within(mean, "mean", dtype)
    is_standard = (centre, spread) == (0, 1)
    if is_standard and dtype is not FLOAT16:
        return standard

    def moved(values: Array) -> Array:
        if not is_standard:
            values *= spread
            values += centre
        return values.astype(dtype, copy=False)

    return lambda generator: quietly(moved, standard(generator))


@composed
def integers(
    shape: int | Sequence[int],
    minval: int,
    maxval: int,
    dtype: DTypeLike = "int32",
    seed: Seed = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Draw integers from the uniform distribution on `[minval, maxval)`.

    Args:
        shape: The result's shape, or one size for a vector.
        minval: The lowest value.
        maxval: One more than the highest value.
        dtype: An integer dtype that holds that range.
        seed: An integer, which always gives the same values, a NumPy `Generator` to draw from, or None
            for the stream that `set_seed` controls.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of that shape and dtype.

    >>> sorted(set(tk.random.integers([100], 1, 4, seed=0).tolist()))
    [1, 2, 3]
    """
    return drawn(*_integers(shape, minval, maxval, dtype), seed, device)


@remembered
def _integers(shape: Any, minval: Any, maxval: Any, dtype: Any) -> tuple[Draw, Spec]:
    spec = _result(shape, dtype, "iu")
    bounds = np.iinfo(spec.dtype)
    low = checks.integer(minval, "minval", bounds.min, bounds.max)
    high = checks.integer(maxval, "maxval", low + 1, bounds.max + 1)
    return variates.integers(spec, low, high), spec
