"""The supported dtypes, how Python values and arrays take one, and how they combine."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tensorkit.system.extension import native

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
DTypeLike: TypeAlias = "str | type | np.dtype[Any]"

BOOL: DType = np.dtype("bool")
UINT8: DType = np.dtype("uint8")
UINT16: DType = np.dtype("uint16")
INT16: DType = np.dtype("int16")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")

SUPPORTED = (BOOL, UINT8, UINT16, INT16, INT32, INT64, FLOAT16, FLOAT32, FLOAT64, COMPLEX64)

# Equal dtypes need not be one object; going through this table lets callers compare with `is`.
_CANONICAL = {dtype: dtype for dtype in SUPPORTED}
NAMED = {dtype.name: dtype for dtype in SUPPORTED}
_NARROWED = {**_CANONICAL, FLOAT64: FLOAT32, np.dtype("complex128"): COMPLEX64}
LEVELS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
KEPT = frozenset(SUPPORTED) - {FLOAT64}  # an array of one of these becomes a tensor as it is


def as_dtype(dtype: DTypeLike) -> DType:
    """The supported dtype that `dtype` names."""
    if type(dtype) is str and dtype in NAMED:
        return NAMED[dtype]
    try:
        # NumPy would take None for float64.
        return _CANONICAL[np.dtype(object if dtype is None else dtype).newbyteorder("=")]
    except (KeyError, TypeError, ValueError, SyntaxError):
        names = ", ".join(map(str, SUPPORTED))
        raise TypeError(f"dtype must be one of {names}, got {dtype!s}") from None


def names_float64(dtype: DTypeLike | None) -> bool:
    """Whether an op's `dtype` option, which has yet to be checked, asks for float64."""
    try:
        return dtype is not None and as_dtype(dtype) is FLOAT64
    except TypeError:
        return False


def is_differentiable(dtype: DType) -> bool:
    return dtype.kind in "fc"


def promote(*dtypes: DType) -> DType:
    """The dtype that mixed operands meet in: the widest of the highest kind.

    The kinds rise from bool through integer and float to complex, so int64 with float32 is float32.
    """
    top = max(LEVELS[dtype.kind] for dtype in dtypes)
    return _CANONICAL[functools.reduce(np.promote_types, [d for d in dtypes if LEVELS[d.kind] == top])]


def weak_dtype(number: complex, beside: DType) -> DType:
    """The dtype of a Python number next to a tensor: the tensor's, unless the number's kind is higher."""
    if isinstance(number, int):
        if beside is not BOOL or isinstance(number, bool):
            return beside
        return INT32 if -(2**31) <= number < 2**31 else INT64
    return floating(beside) if isinstance(number, float) else COMPLEX64


def floating(dtype: DType) -> DType:
    """The dtype of a result that has fractions."""
    return dtype if dtype.kind in "fc" else FLOAT32


def working(dtype: DType) -> DType:
    """The dtype that a formula's steps are done in. float16 overflows at the square of 256."""
    return FLOAT32 if dtype is FLOAT16 else dtype


def sortable(values: Array) -> Array:
    """For NumPy's unstable sorts, which on AVX-512 misplace float16 values among many equal negative ones."""
    return values.astype(FLOAT32) if values.dtype == FLOAT16 else values


def summed(dtype: DType, count: int) -> DType:
    """The dtype of a sum or product of `count` values. Small integers widen, so that sums never wrap."""
    if dtype is BOOL:
        return INT32 if count < 2**31 else INT64
    return INT64 if dtype.kind in "iu" and dtype.itemsize < 4 else dtype


def constant(value: Any, dtype: DType, name: str) -> Array:
    """One number as an array of rank 0. An integer dtype must hold it exactly."""
    if not isinstance(value, int | float | complex):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if isinstance(value, complex) and dtype.kind != "c":
        if value.imag:
            raise TypeError(f"{name} must be real for {dtype}, got {value!r}")
        value = value.real
    if dtype.kind in "iu" and not (np.iinfo(dtype).min <= value <= np.iinfo(dtype).max and value % 1 == 0):
        raise ValueError(f"{name} {value!r} does not fit {dtype}")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise ValueError(f"{name} is too large for {dtype}")
    with np.errstate(over="ignore"):
        return np.array(value, dtype)


def _quiet_context() -> Context | None:
    """Where NumPy ignores all errors. NumPy 1 keeps that setting by thread, and so has no such context."""
    with np.errstate(all="ignore"):
        quiet = copy_context()
    with np.errstate(all="warn"):
        return quiet if quiet.run(np.geterr)["over"] == "ignore" else None


_QUIET = Context().run(_quiet_context)  # entering a copy takes a tenth of the time of `errstate`


def quietly(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function for which inf and NaN are values, and no cause for NumPy's warnings."""
    if _QUIET is not None:
        return _QUIET.copy().run(function, *args)
    with np.errstate(all="ignore"):
        return function(*args)


def refuse_masked(values: Any) -> None:
    """What lies under a mask is no data. This does not import `numpy.ma`, which is slow to load."""
    if isinstance(values, np.ndarray) and type(values) is not np.ndarray:
        mask = getattr(values, "mask", None)
        if isinstance(mask, np.ndarray | np.bool_) and mask.any():
            raise TypeError("a tensor has no mask: pass a.filled(value) or a.compressed() of a masked array")


def plain_dtype(values: Any) -> DType | None:
    """The dtype of a NumPy array, of no subclass, whose memory a kernel could read as it is."""
    if type(values) is np.ndarray and (flags := values.flags).c_contiguous and flags.aligned:
        return values.dtype if values.dtype.isnative else None
    return None


if native and not TYPE_CHECKING:
    plain_dtype = native.plain_dtype


def to_array(values: Any, dtype: DTypeLike | None = None, keep_float64: bool = False) -> Array:
    """`values` as a native, aligned, C-contiguous array. It may share memory with `values`."""
    if (own := plain_dtype(values)) is not None:
        plain: Array = values
        if dtype is own and own in _CANONICAL:
            return plain
        if own in KEPT if dtype is None else type(dtype) is str and NAMED.get(dtype) is own:
            return plain
    array = np.asarray(values)
    if array is not values:
        refuse_masked(values)
    if array.dtype.kind not in "biufc":
        is_path = isinstance(values, str | os.PathLike)
        raise TypeError(
            f"values must be numbers that fit 64 bits, got {type(values).__name__} of {array.dtype}"
            + ". To read an image file, use tk.io.read_image" * is_path
        )
    from_python = not hasattr(values, "dtype") and isinstance(
        values, int | float | complex | list | tuple | range
    )
    if keep_float64 and dtype is None and array.dtype.char == FLOAT64.char:
        dtype = FLOAT64
    target = _default_dtype(array, from_python) if dtype is None else as_dtype(dtype)
    if array.dtype.kind == "c" and target.kind != "c":
        raise TypeError(f"complex values cannot become {target}: take their real part first")
    if from_python and target.kind in "iu" and not _fits(array, target):
        raise ValueError(f"values from {array.min()} to {array.max()} do not fit {target}")
    if array.dtype.kind == "f" and target.kind in "iu" and not _fits(array, target):
        # As `cast` does. What NumPy makes of such floats depends on the processor.
        return np.asarray(saturate(np.trunc(array), target), order="C")
    flags = array.flags
    if array.dtype == target and flags.c_contiguous and flags.aligned:
        return array
    converted: Array = quietly(array.astype, target, "C")
    return converted


def _default_dtype(array: Array, from_python: bool) -> DType:
    if from_python and array.dtype == INT64 and _fits(array, INT32):
        return INT32
    return _NARROWED.get(array.dtype.newbyteorder("=")) or as_dtype(array.dtype)


def _fits(array: Array, dtype: DType) -> bool:
    limits = np.iinfo(dtype)
    return array.size == 0 or bool(limits.min <= array.min().item() and array.max().item() <= limits.max)


def saturate(values: Array, dtype: DType) -> Array:
    """Convert as image results do: integers round half to even and saturate, and NaN gives 0."""
    if dtype.kind not in "iu" or values.dtype == dtype:
        return values.astype(dtype, copy=False)
    limits = np.iinfo(dtype)
    if values.dtype.kind != "f":
        return np.asarray(np.clip(values.astype(INT64), limits.min, limits.max), dtype)
    if dtype.itemsize < 8 and values.ndim:
        rounded = np.rint(values.astype(FLOAT64, copy=False))
        rounded.clip(float(limits.min), float(limits.max), out=rounded)
        rounded[np.isnan(rounded)] = 0
        return np.asarray(rounded, dtype)
    rounded = np.rint(np.nan_to_num(values.astype(FLOAT64)))
    # The largest int64 is no float64, so the top of the range is set apart.
    top = rounded >= float(limits.max)
    return np.where(
        top, dtype.type(limits.max), np.maximum(np.where(top, 0, rounded), limits.min).astype(dtype)
    )
