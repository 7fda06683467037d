"""Views: the same memory under another shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.geometry.axes import one_axis, some_axes


@with_shortcuts
def reshape(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """The same elements, in row-major order, under another shape.

    Args:
        x: A tensor of any shape and dtype.
        shape: The new sizes. One may be -1, and is then worked out from the others.

    Returns:
        A tensor of `shape` and the dtype of `x`, which shares a tensor's memory.

    >>> tk.reshape([1, 2, 3, 4], (2, -1)).tolist()
    [[1, 2], [3, 4]]
    """
    return run_kernel("Reshape", {"x": x}, {"shape": shape})


@plan("Reshape", "reshape", "x", is_view=True)
def _plan_reshape(x: Spec, shape: Any) -> Plan[None]:
    return Plan(checks.resolve_shape(shape, x.shape), x.dtype, None)


@with_shortcuts
def expand_dims(x: TensorLike, axis: int = 0) -> Tensor:
    """Insert an axis of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: Where the new axis is in the result. -1 puts it last.

    Returns:
        A tensor of one rank more, in the dtype of `x`, which shares a tensor's memory.

    >>> tk.expand_dims([1, 2, 3], -1).shape
    (3, 1)
    """
    return run_kernel("ExpandDims", {"x": x}, {"axis": axis})


@plan("ExpandDims", "expand_dims", "x", is_view=True)
def _plan_expand_dims(x: Spec, axis: Any = 0) -> Plan[None]:
    at = one_axis(axis, x.ndim + 1)
    return Plan((*x.shape[:at], 1, *x.shape[at:]), x.dtype, None)


@with_shortcuts
def squeeze(x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Remove axes of size 1.

    Args:
        x: A tensor of any shape and dtype.
        axis: The axis or axes to remove, which must have size 1. None or () removes all such axes.

    Returns:
        A tensor without those axes, in the dtype of `x`, which shares a tensor's memory.

    >>> tk.squeeze(tk.zeros((1, 3, 1))).shape
    (3,)
    """
    return run_kernel("Squeeze", {"x": x}, {"axis": axis})


@plan("Squeeze", "squeeze", "x", is_view=True)
def _plan_squeeze(x: Spec, axis: Any = None) -> Plan[None]:
    named = () if axis is None else some_axes(axis, x.ndim)
    if any(x.shape[at] != 1 for at in named):
        raise ValueError(f"axis {axis} of shape {x.shape} must have size 1")
    shape = tuple(n for at, n in enumerate(x.shape) if (at not in named if named else n != 1))
    return Plan(shape, x.dtype, None)


@with_shortcuts
def clone(x: TensorLike) -> Tensor:
    """A new tensor with the same values.

    Tensors never change, so the two share their memory. The gradient passes through.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A tensor of the shape and dtype of `x`.

    >>> tk.clone([1, 2]).tolist()
    [1, 2]
    """
    return run_kernel("Identity", {"x": x})


@plan("Identity", "clone", "x", is_view=True)
def _plan_identity(x: Spec) -> Plan[None]:
    return Plan(x.shape, x.dtype, None)


@gradient("ExpandDims", "x")
@gradient("Squeeze", "x")
@gradient("Reshape", "x")
def _reshape_gradient(dy: Tensor, call: Saved) -> Tensor:
    return reshape(dy, call.x.shape)


@gradient("Identity", "x")
def _same_gradient(dy: Tensor, call: Saved) -> Tensor:
    return dy
