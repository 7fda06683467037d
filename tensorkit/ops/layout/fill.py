"""Tensors in which every element has the same value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import DType, DTypeLike, as_dtype, constant, refuse_masked
from tensorkit.core.plan import Plan, Shape
from tensorkit.core.registry import plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.geometry.layout import FILL, Copies, View, copy
from tensorkit.ops.elementwise.cast import converted


def _placed(x: Tensor, device: str | None) -> Tensor:
    return x if device is None else x.to(device)


@with_shortcuts
def zeros(shape: int | Sequence[int], dtype: DTypeLike = "float32", *, device: str | None = None) -> Tensor:
    """A tensor of zeros.

    Args:
        shape: The size of each axis, or one integer for a vector.
        dtype: The result's dtype.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of `shape` and `dtype`.

    >>> tk.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    with checks.named_errors("zeros"):
        return _placed(run_kernel("Fill", {}, {"shape": shape, "value": 0, "dtype": dtype}), device)


@with_shortcuts
def ones(shape: int | Sequence[int], dtype: DTypeLike = "float32", *, device: str | None = None) -> Tensor:
    """A tensor of ones.

    Args:
        shape: The size of each axis, or one integer for a vector.
        dtype: The result's dtype.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of `shape` and `dtype`.

    >>> tk.ones(2, "int32").tolist()
    [1, 1]
    """
    with checks.named_errors("ones"):
        return _placed(run_kernel("Fill", {}, {"shape": shape, "value": 1, "dtype": dtype}), device)


@with_shortcuts
def fill(
    shape: int | Sequence[int],
    value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A tensor in which every element is `value`.

    Args:
        shape: The size of each axis, or one integer for a vector.
        value: A number, or a tensor of shape (), which has a gradient.
        dtype: The result's dtype, or None for the one that `tk.tensor(value)` would have.
        device: "cpu" or "opencl", or None for the chosen backend's.

    Returns:
        A tensor of `shape` and `dtype`.

    Raises:
        ValueError: If `dtype` is an integer one that cannot hold the number exactly.

    >>> tk.fill((1, 2), 7).tolist()
    [[7, 7]]
    """
    with checks.named_errors("fill"):
        if dtype is None or isinstance(value, Tensor):
            one = as_tensor(value, "fill")
            one = one if dtype is None else converted(one, as_dtype(dtype))
        else:
            refuse_masked(value)
            one = wrap(constant(freeze(value), as_dtype(dtype), "value"))
        checks.rank(one._spec, "value", 0)
        return _placed(run_kernel("BroadcastTo", {"x": _placed(one, device)}, {"shape": shape}), device)


@with_shortcuts
def zeros_like(x: TensorLike) -> Tensor:
    """Zeros with the shape and dtype of `x`, on its device.

    Args:
        x: A tensor whose values are not read.

    Returns:
        A tensor of the shape and dtype of `x`. No gradient passes through.

    >>> tk.zeros_like([1, 2]).tolist()
    [0, 0]
    """
    return run_kernel("ZerosLike", {"x": x})


@with_shortcuts
def ones_like(x: TensorLike) -> Tensor:
    """Ones with the shape and dtype of `x`, on its device.

    Args:
        x: A tensor whose values are not read.

    Returns:
        A tensor of the shape and dtype of `x`. No gradient passes through.

    >>> tk.ones_like([1.5, 2.5]).tolist()
    [1.0, 1.0]
    """
    return run_kernel("OnesLike", {"x": x})


def _filled(shape: Shape, value: Any, dtype: DType) -> Plan[Copies]:
    return Plan(shape, dtype, Copies(copy(FILL, shape), constant(value, dtype, "value"), View(())))


@plan("Fill", "fill", ())
def _plan_fill(shape: Any, value: Any, dtype: DTypeLike = "float32") -> Plan[Copies]:
    return _filled(checks.integers(shape, "shape", least=0), value, as_dtype(dtype))


plan("ZerosLike", "zeros_like", "x", shape_only="x")(lambda x: _filled(x.shape, 0, x.dtype))


plan("OnesLike", "ones_like", "x", shape_only="x")(lambda x: _filled(x.shape, 1, x.dtype))
