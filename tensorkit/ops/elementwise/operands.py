"""What all elementwise ops share: Python numbers as weak operands, and one plan for the table's rows."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import checks, dtypes, registry
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, COMPLEX64, FLOAT32, INT32, INT64, DType
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.geometry.elementwise import Map
from tensorkit.geometry.layout import broadcast_shape, broadcast_strides, merge_axes
from tensorkit.geometry.op_table import ROWS, Row

NUMBER = (float, int, complex)
_MAX_NUMBERS = 512
_numbers: dict[tuple[Any, ...], Tensor] = {}


def binary(name: str, a: TensorLike, b: TensorLike) -> Tensor:
    """Run a kernel whose inputs are `a` and `b`."""
    if type(a) is not Tensor or type(b) is not Tensor:
        a, b = operands(name, a, b)
    return run_kernel(name, {"a": a, "b": b})


def operands(name: str, a: TensorLike, b: TensorLike) -> tuple[Tensor, Tensor]:
    """Two arguments of a kernel as tensors. A Python number takes the other's dtype where it can."""
    op = ROWS[name].op
    both = isinstance(a, NUMBER) and isinstance(b, NUMBER)  # then neither has a dtype to lend
    if isinstance(b, NUMBER) and not both:
        a = as_tensor(a, op)
        return a, _weak(name, b, a._spec.dtype)
    b = as_tensor(b, op)
    if isinstance(a, NUMBER) and not both:
        return _weak(name, a, b._spec.dtype), b
    return as_tensor(a, op), b


def _weak(name: str, number: complex, beside: DType) -> Tensor:
    key = (name, number, type(number), beside, number == 0 and str(number))  # 0.0 == -0.0
    found = _numbers.get(key)
    if found is None:
        row, dtype = ROWS[name], dtypes.weak_dtype(number, beside)
        if row.rule == "float":
            dtype = dtypes.floating(dtype)
        elif row.rule == "test" and dtype.kind in "iu" and isinstance(number, int):
            # The result is bool whatever the operands are, so `uint8 < 300` can have its answer.
            limits = np.iinfo(dtype)
            dtype = dtype if limits.min <= number <= limits.max else INT64
        with checks.named_errors(row.op):
            found = wrap(dtypes.constant(number, dtype, "the operand"))
        if len(_numbers) >= _MAX_NUMBERS:
            _numbers.clear()
        _numbers[key] = found
    return found


def _dtypes(row: Row, specs: tuple[Spec, ...]) -> tuple[DType, DType]:
    """The dtype that a row computes in, and that of its result."""
    for name, spec in zip(row.inputs, specs, strict=True):
        if (row.rule == "logic" or name == "condition") and spec.dtype is not BOOL:
            raise TypeError(f"{name} must be bool, got {spec.dtype}")
        if row.rule == "bits" and spec.dtype.kind not in "biu":
            raise TypeError(f"{name} must have an integer dtype or be bool, got {spec.dtype}")
        if not row.takes_complex:
            checks.real(spec, name)
    dtype = dtypes.promote(*(spec.dtype for spec in specs))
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
        checks.number(value, name)
    if row.op == "clip_by_value":
        low, high = values
        if not low <= high:
            raise ValueError(f"min must not be above max, got {low} and {high}")
        if dtype.kind in "iu":  # a bound beyond the dtype's range never acts
            values = [max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)]
    if dtype.kind in "iu" and any(value % 1 != 0 for value in values):
        dtype = FLOAT32
    return dtype, [value + 0 for value in values]  # -0.0 and 0.0 share a plan


def _plan(row: Row, /, *specs: Spec, **attrs: Any) -> Plan[Map]:
    dtype, result = _dtypes(row, specs)
    values: list[Any] = []
    if attrs or row.attrs:
        dtype, values = _constants(row, attrs, dtype)
        result = dtype
    constants = [dtypes.constant(v, dtype, name) for (name, _), v in zip(row.attrs, values, strict=True)]
    shape = broadcast_shape(*(spec.shape for spec in specs))
    sizes, strides = merge_axes(shape, *(broadcast_strides(spec.shape, len(shape)) for spec in specs))
    return Plan(shape, result, Map(sizes, strides, dtype, tuple(constants)), math.prod(shape))


for _name, _row in ROWS.items():
    registry.plan(_name, _row.op, _row.inputs)(partial(_plan, _row))
