"""Reductions. `axis` is one axis, several, or None for all; `keepdims` leaves them with size 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensorkit.core import checks, dtypes
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.axes import Reduction, one_axis, some_axes
from tensorkit.ops.arguments import widened
from tensorkit.ops.elementwise.arithmetic import add, div, mul_no_nan
from tensorkit.ops.elementwise.logic import equal, truth, where
from tensorkit.ops.shape import reshape

Axes: TypeAlias = int | Sequence[int] | None


@with_shortcuts
def sum(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Add the elements along some axes.

    Floats are added in blocks, which keeps long sums accurate. No elements give 0.

    Args:
        x: A tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes. Bools give int32, integers below 32 bits give int64, and other
        dtypes stay.

    >>> tk.sum([[1, 2], [3, 4]], axis=0).tolist()
    [4, 6]
    """
    return run_kernel("Sum", {"x": x}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def mean(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Average the elements along some axes.

    No elements give NaN.

    Args:
        x: A tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, in the dtype of `x`. Integers and bools give float32.

    >>> tk.mean([[1, 2], [3, 4]]).item()
    2.5
    """
    return run_kernel("Mean", {"x": x}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
@reads_values
def prod(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Multiply the elements along some axes.

    No elements give 1. The gradient is right at zeros too.

    Args:
        x: A tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes. Bools give int32, integers below 32 bits give int64, and other
        dtypes stay.

    >>> tk.prod([[1, 2], [3, 4]], axis=1).tolist()
    [2, 12]
    """
    return run_kernel("Prod", {"x": x}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def max(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element along some axes, or NaN if there is one.

    Ties share the gradient equally.

    Args:
        x: A real tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, in the dtype of `x`.

    Raises:
        ValueError: If there are no elements to choose from.

    >>> tk.max([[1, 5], [3, 4]], axis=1).tolist()
    [5, 4]
    """
    return run_kernel("Max", {"x": x}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def min(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element along some axes, or NaN if there is one.

    Ties share the gradient equally.

    Args:
        x: A real tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, in the dtype of `x`.

    Raises:
        ValueError: If there are no elements to choose from.

    >>> tk.min([[1, 5], [3, 4]], axis=1).tolist()
    [1, 3]
    """
    return run_kernel("Min", {"x": x}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def all(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element along some axes is true.

    No elements give True.

    Args:
        x: A bool tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A bool tensor without the reduced axes.

    >>> tk.all([[True, False], [True, True]], axis=1).tolist()
    [False, True]
    """
    return run_kernel("All", {"x": truth(x, "all")}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def any(x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element along some axes is true.

    No elements give False.

    Args:
        x: A bool tensor of any shape.
        axis: The axis or axes to reduce, or None for all. Negative axes count from the end.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A bool tensor without the reduced axes.

    >>> tk.any([[True, False], [False, False]], axis=1).tolist()
    [True, False]
    """
    return run_kernel("Any", {"x": truth(x, "any")}, {"axis": axis, "keepdims": keepdims})


@with_shortcuts
def argmax(x: TensorLike, axis: int | None = None) -> Tensor:
    """The index of the first largest element, or of the first NaN.

    Args:
        x: A real tensor of any shape.
        axis: The axis to search along, or None for an index into the flattened tensor.

    Returns:
        An int32 tensor without that axis, or int64 if it has 2^31 elements or more.

    Raises:
        ValueError: If there are no elements to choose from.

    >>> tk.argmax([[1, 5], [4, 4]], axis=1).tolist()
    [1, 0]
    """
    return run_kernel("ArgMax", {"x": x}, {"axis": axis})


@with_shortcuts
def argmin(x: TensorLike, axis: int | None = None) -> Tensor:
    """The index of the first smallest element, or of the first NaN.

    Args:
        x: A real tensor of any shape.
        axis: The axis to search along, or None for an index into the flattened tensor.

    Returns:
        An int32 tensor without that axis, or int64 if it has 2^31 elements or more.

    Raises:
        ValueError: If there are no elements to choose from.

    >>> tk.argmin([[3, 5], [1, 4]]).item()
    2
    """
    return run_kernel("ArgMin", {"x": x}, {"axis": axis})


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`, as its gradient must."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(sum(x, tuple(axis for axis, n in enumerate(padded) if n != x.shape[axis])), shape)


def _ordered(x: Spec, count: int) -> DType:
    checks.real(x, "x")
    if count == 0:
        raise ValueError(f"there are no values to choose from in shape {x.shape}")
    return x.dtype


def _logical(x: Spec, count: int) -> DType:
    if x.dtype is not BOOL:
        raise TypeError(f"x must be bool, got {x.dtype}")
    return BOOL


def _wide_float(x: Spec, count: int) -> DType:
    if x.dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"x must be float32 or float64, got {x.dtype}")
    return x.dtype


def _declare(name: str, result: Callable[[Spec, int], DType], op: str | None = None) -> None:
    @plan(name, op or name.lower(), "x")
    def reduction(x: Spec, axis: Any = None, keepdims: Any = False) -> Plan[Reduction]:
        geometry, keep = Reduction.of(x.shape, some_axes(axis, x.ndim)), checks.flag(keepdims, "keepdims")
        axes = geometry.axes
        shape = tuple(1 if at in axes else n for at, n in enumerate(x.shape) if keep or at not in axes)
        return Plan(shape, result(x, geometry.size), geometry, x.size)


_declare("Sum", lambda x, count: dtypes.summed(x.dtype, count))
_declare("Prod", lambda x, count: dtypes.summed(x.dtype, count))
_declare("Mean", lambda x, count: dtypes.floating(x.dtype))
_declare("SumOfSquares", _wide_float, "euclidean_norm")
_declare("Max", _ordered)
_declare("Min", _ordered)
_declare("All", _logical)
_declare("Any", _logical)


@plan("ArgMax", "argmax", "x")
@plan("ArgMin", "argmin", "x")
def _plan_position(x: Spec, axis: Any = None) -> Plan[Reduction]:
    geometry = Reduction.of(x.shape, tuple(range(x.ndim)) if axis is None else (one_axis(axis, x.ndim),))
    _ordered(x, geometry.size)
    shape = tuple(n for at, n in enumerate(x.shape) if at not in geometry.axes)
    return Plan(shape, INT32 if geometry.size < 2**31 else INT64, geometry, x.size)


def kept(y: Tensor, call: Saved) -> Tensor:
    """A reduction's result, or its gradient, with the reduced axes put back at size 1."""
    axes = call.plan.geometry.axes
    return reshape(y, tuple(1 if at in axes else n for at, n in enumerate(call.x.shape)))


@gradient("Sum", "x")
def _sum_gradient(dy: Tensor, call: Saved) -> Tensor:
    return run_kernel("BroadcastTo", {"x": kept(dy, call)}, {"shape": call.x.shape})


@gradient("SumOfSquares", "x", "x")
def _squares_gradient(dy: Tensor, call: Saved) -> Tensor:
    return mul_no_nan(kept(dy, call), add(call.x, call.x))


@gradient("Mean", "x")
def _mean_gradient(dy: Tensor, call: Saved) -> Tensor:
    count = call.plan.geometry.size
    return _sum_gradient(div(widened(dy), count or 1), call)


@gradient("Max", "x", ("x", "out"))
@gradient("Min", "x", ("x", "out"))
def _extreme_gradient(dy: Tensor, call: Saved) -> Tensor:
    is_extreme = equal(call.x, kept(call.out, call))
    return where(is_extreme, div(kept(dy, call), sum(is_extreme, call.plan.geometry.axes, True)), 0)
