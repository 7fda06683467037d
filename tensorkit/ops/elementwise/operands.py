"""What all elementwise ops share: Python numbers as weak operands, and one plan for the table's rows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import checks, dtypes, registry
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, COMPLEX64, FLOAT32, FLOAT64, INT32, DType
from tensorkit.core.plan import HOST, Plan, Spec
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, has_float64, wrap
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import broadcast_shape, broadcast_strides, merge_axes
from tensorkit.geometry.op_table import ROWS, Row

NUMBER = (float, int, complex)
_MAX_NUMBERS = 512
_FLOAT32_HALVES = 2**23  # below this, float32 holds every half
# Marks a Python number that the other operand's dtype cannot hold, as in `float16 * 65536`. The call
# computes in float64, but its result has the dtype that any other number would give.
_WIDE_NUMBER = Spec((), FLOAT64, HOST)
_numbers: dict[tuple[Any, ...], Tensor] = {}


def binary(name: str, a: TensorLike, b: TensorLike) -> Tensor:
    """Run a kernel whose inputs are `a` and `b`."""
    if type(a) is not Tensor or type(b) is not Tensor:
        a, b = operands(name, a, b)
    return run_kernel(name, {"a": a, "b": b})


def operands(name: str, a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    """Two arguments of a kernel as tensors. A Python number takes the other's dtype where it can."""
    op = ROWS[name].op
    if isinstance(b, NUMBER):
        if not isinstance(a, NUMBER):  # or else neither has a dtype to lend
            a = as_tensor(a, op)
            return a, _weak(name, b, a._spec.dtype)
    elif isinstance(a, NUMBER):
        b = as_tensor(b, op)
        return _weak(name, a, b._spec.dtype), b
    if type(a) is Tensor:
        return a, as_tensor(b, op, a._spec.dtype is FLOAT64)
    keep_float64 = has_float64((a, b))
    return as_tensor(a, op, keep_float64), as_tensor(b, op, keep_float64)


def _weak(name: str, number: complex, beside: DType) -> Tensor:
    # Equal numbers may differ in the sign of a zero, and a NaN equals no key.
    is_plain = number and number == number and type(number) in (int, float)
    key = (name, number if is_plain else repr(number), type(number), beside)
    found = _numbers.get(key)
    if found is None:
        with checks.named_errors(ROWS[name].op):
            found = _number_operand(name, number, beside)
        if len(_numbers) >= _MAX_NUMBERS:
            _numbers.clear()
        _numbers[key] = found
    return found


def _number_operand(name: str, number: complex, beside: DType) -> Tensor:
    row, dtype = ROWS[name], dtypes.weak_dtype(number, beside)
    if row.rule == "float":
        dtype = dtypes.floating(dtype)
    if isinstance(number, int | float):
        if row.rule == "test" and beside.kind in "biu":
            return _compared_with_integers(number, beside)
        if dtype.kind in "iu" and name == "Minimum":  # a bound beyond the dtype's range never acts
            number = min(number, np.iinfo(dtype).max)
        elif dtype.kind in "iu" and name == "Maximum":
            number = max(number, np.iinfo(dtype).min)
        elif dtype.kind in "fc" and dtype is not FLOAT64 and _is_out_of_range(number, dtype, row):
            return Tensor(dtypes.constant(number, FLOAT64, "the operand"), _WIDE_NUMBER)
    return wrap(dtypes.constant(number, dtype, "the operand"))


def _is_out_of_range(number: float, dtype: DType, row: Row) -> bool:
    """Whether a number would overflow in `dtype`, or lose digits as a subnormal."""
    if row.rule in ("select", "pair"):  # the number is the result, and has to be rounded anyway
        return False
    limits = np.finfo(dtype)
    # A tensor made from a subnormal number must still equal it.
    least = float(limits.smallest_subnormal) / 2 if row.rule == "test" else float(limits.tiny)
    return 0 < abs(number) < least or float(limits.max) < abs(number) < math.inf


def _compared_with_integers(number: float, beside: DType) -> Tensor:
    """An operand that compares with every integer as `number` does, in as narrow a dtype as will do."""
    if not -(2**63) <= number < 2**63:
        return wrap(
            np.array(math.nan if number != number else math.inf if number > 0 else -math.inf, FLOAT32)
        )
    whole = math.floor(number)
    if whole != number:
        return wrap(np.array(whole + 0.5, FLOAT32 if abs(whole) < _FLOAT32_HALVES else FLOAT64))
    lowest, highest = (0, 1) if beside is BOOL else (np.iinfo(beside).min, np.iinfo(beside).max)
    return wrap(np.array(whole, beside if lowest <= whole <= highest else dtypes.weak_dtype(whole, BOOL)))


def _dtypes(row: Row, specs: tuple[Spec, ...]) -> tuple[DType, DType]:
    """The dtype that a row computes in, and that of its result."""
    for name, spec in zip(row.inputs, specs, strict=True):
        if (row.rule == "logic" or name == "condition") and spec.dtype is not BOOL:
            raise TypeError(f"{name} must be bool, got {spec.dtype}")
        if row.rule == "bits" and spec.dtype.kind not in "biu":
            raise TypeError(f"{name} must have an integer dtype or be bool, got {spec.dtype}")
        if not row.takes_complex:
            checks.real(spec, name)
    dtype = dtypes.promote(*[spec.dtype for spec in specs if spec is not _WIDE_NUMBER] or [FLOAT64])
    if row.rule == "integers" and dtype.kind not in "iu":
        raise TypeError(f"the operands must have integer dtypes, got {specs[0].dtype} and {specs[1].dtype}")
    if _WIDE_NUMBER in specs:
        dtype = dtypes.floating(dtype)
    if row.rule == "float":
        dtype = dtypes.floating(dtype)
    elif row.rule == "number" and dtype is BOOL:
        dtype = INT32
    elif row.rule == "test":
        return dtype, BOOL
    elif row.rule == "pair":
        return FLOAT32, COMPLEX64
    elif row.rule == "part" and dtype is COMPLEX64:
        return dtype, FLOAT32
    return dtype, dtype


def _constants(row: Row, attrs: dict[str, Any], dtype: DType) -> tuple[DType, list[Any]]:
    """The attrs' values, and a dtype that holds them: an integer one stays only for whole numbers."""
    values = [attrs.pop(name, default) for name, default in row.attrs]
    if attrs:
        raise TypeError(f"there is no attr {next(iter(attrs))!r}")
    for (name, _), value in zip(row.attrs, values, strict=True):
        if not isinstance(value, int):  # which may be too large for a float
            checks.number(value, name)
    if row.op == "clip_by_value":
        low, high = values
        if not low <= high:
            raise ValueError(f"min must not be above max, got {low} and {high}")
        if dtype.kind in "iu":  # a bound beyond the dtype's range never acts
            values = [max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)]
    if dtype.kind in "iu" and any(value % 1 != 0 for value in values):
        dtype = FLOAT32
    return dtype, values


def _plan(row: Row, /, *specs: Spec, **attrs: Any) -> Plan[Map]:
    dtype, result = _dtypes(row, specs)
    values: list[Any] = []
    if attrs or row.attrs:
        dtype, values = _constants(row, attrs, dtype)
        result = dtype
    # Bounds are rounded as the result is, but a slope may lie beyond float16.
    held = dtypes.working(dtype) if row.rule == "float" else dtype
    constants = [dtypes.constant(v, held, name) for (name, _), v in zip(row.attrs, values, strict=True)]
    dtype = FLOAT64 if _WIDE_NUMBER in specs and dtype is not COMPLEX64 else dtypes.working(dtype)
    shape = broadcast_shape(*(spec.shape for spec in specs))
    sizes, strides = merge_axes(shape, *(broadcast_strides(spec.shape, len(shape)) for spec in specs))
    return Plan(shape, result, Map(sizes, strides, dtype, tuple(constants)), math.prod(shape))


for _name, _row in ROWS.items():
    registry.plan(_name, _row.op, _row.inputs)(partial(_plan, _row))
