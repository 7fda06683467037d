"""Making constant tensors, and changing a shape or a dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import freeze, run_kernel
from tensorkit.core.dtypes import DType, DTypeLike, as_dtype, constant
from tensorkit.core.plan import Plan, Shape, Spec
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.geometry.axes import one_axis, some_axes
from tensorkit.geometry.layout import FILL, Copies, copy
from tensorkit.geometry.op_table import Map


def tensor_list(tensors: Sequence[TensorLike], op: str) -> list[Tensor]:
    """An op's list of tensors."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{op}: tensors must be a list or a tuple, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError(f"{op}: tensors must not be empty")
    return [as_tensor(x, op) for x in tensors]


def reshape(x: TensorLike, shape: int | Sequence[int]) -> Tensor:
    """The same elements under another shape, in which one size may be -1. Nothing is copied.

    >>> tk.reshape([1, 2, 3, 4], (2, -1)).tolist()
    [[1, 2], [3, 4]]
    """
    return run_kernel("Reshape", {"x": x}, {"shape": shape})


@plan("Reshape", "reshape", "x", is_view=True)
def _plan_reshape(x: Spec, shape: Any) -> Plan[None]:
    return Plan(checks.resolve_shape(shape, x.shape), x.dtype, None)


def expand_dims(x: TensorLike, axis: int = 0) -> Tensor:
    """Insert an axis of size 1, which is `axis` in the result.

    >>> tk.expand_dims([1, 2, 3], -1).shape
    (3, 1)
    """
    return run_kernel("ExpandDims", {"x": x}, {"axis": axis})


@plan("ExpandDims", "expand_dims", "x", is_view=True)
def _plan_expand_dims(x: Spec, axis: Any = 0) -> Plan[None]:
    at = one_axis(axis, x.ndim + 1)
    return Plan((*x.shape[:at], 1, *x.shape[at:]), x.dtype, None)


def squeeze(x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Remove axes of size 1: those named, or all of them if none is.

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


def clone(x: TensorLike) -> Tensor:
    """A new tensor with the same values. Tensors never change, so the two share their memory.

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
@gradient("Cast", "x")  # the tape casts every gradient to its input's dtype
def _same_gradient(dy: Tensor, call: Saved) -> Tensor:
    return dy


def cast(x: TensorLike, dtype: DTypeLike) -> Tensor:
    """Convert to another dtype. Floats become integers by dropping their fraction.

    A float beyond an integer dtype's range saturates and NaN gives 0; an integer beyond it wraps.
    A complex number keeps its real part.

    >>> tk.cast([1.7, -1.7], "int32").tolist()
    [1, -1]
    """
    return converted(as_tensor(x, "cast"), dtype)._keep()


def converted(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`cast` for use inside an op: a borrowed array of that dtype stays borrowed."""
    return x if x.dtype is dtype else run_kernel("Cast", {"x": x}, {"dtype": dtype})


@plan("Cast", "cast", "x")
def _plan_cast(x: Spec, dtype: DTypeLike) -> Plan[Map]:
    return Plan(x.shape, as_dtype(dtype), Map((x.size,), ((1,),), x.dtype, ()))


def _placed(x: Tensor, device: str | None) -> Tensor:
    return x if device is None else x.to(device)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = "float32", *, device: str | None = None) -> Tensor:
    """A tensor of zeros.

    >>> tk.zeros((1, 2)).tolist()
    [[0.0, 0.0]]
    """
    with checks.named_errors("zeros"):
        return _placed(run_kernel("Fill", {}, {"shape": shape, "value": 0, "dtype": dtype}), device)


def ones(shape: int | Sequence[int], dtype: DTypeLike = "float32", *, device: str | None = None) -> Tensor:
    """A tensor of ones.

    >>> tk.ones(2, "int32").tolist()
    [1, 1]
    """
    with checks.named_errors("ones"):
        return _placed(run_kernel("Fill", {}, {"shape": shape, "value": 1, "dtype": dtype}), device)


def fill(
    shape: int | Sequence[int],
    value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A tensor in which every element is `value`, a number or a tensor of rank 0.

    Without `dtype` it has the one that `tk.tensor(value)` would.

    >>> tk.fill((1, 2), 7).tolist()
    [[7, 7]]
    """
    with checks.named_errors("fill"):
        if dtype is None or isinstance(value, Tensor):
            one = as_tensor(value, "fill")
            one = one if dtype is None else converted(one, as_dtype(dtype))
        else:
            one = wrap(constant(freeze(value), as_dtype(dtype), "value"))
        checks.rank(one._spec, "value", 0)
        return _placed(run_kernel("BroadcastTo", {"x": _placed(one, device)}, {"shape": shape}), device)


def zeros_like(x: TensorLike) -> Tensor:
    """Zeros with the shape and dtype of `x`, on its device.

    >>> tk.zeros_like([1, 2]).tolist()
    [0, 0]
    """
    return run_kernel("ZerosLike", {"x": x})


def ones_like(x: TensorLike) -> Tensor:
    """Ones with the shape and dtype of `x`, on its device.

    >>> tk.ones_like([1.5, 2.5]).tolist()
    [1.0, 1.0]
    """
    return run_kernel("OnesLike", {"x": x})


def _filled(shape: Shape, value: Any, dtype: DType) -> Plan[Copies]:
    # -0.0 equals 0.0 and so shares its plan.
    return Plan(shape, dtype, Copies(copy(FILL, shape), constant(0 if value == 0 else value, dtype, "value")))


@plan("Fill", "fill", ())
def _plan_fill(shape: Any, value: Any, dtype: DTypeLike = "float32") -> Plan[Copies]:
    return _filled(checks.integers(shape, "shape", least=0), value, as_dtype(dtype))


plan("ZerosLike", "zeros_like", "x", shape_only="x")(lambda x: _filled(x.shape, 0, x.dtype))
plan("OnesLike", "ones_like", "x", shape_only="x")(lambda x: _filled(x.shape, 1, x.dtype))
