"""The Tensor's methods that need ops. Importing this module attaches them, as the core names no op.

After a change here, `python tools/tensor_stub.py` declares them for type checkers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from tensorkit.core import checks, interop
from tensorkit.core.dtypes import DTypeLike
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise import activation, unary
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.layout import rearrange
from tensorkit.ops.norms import moments, standard_deviation
from tensorkit.ops.operators import attach
from tensorkit.ops.reduce import reductions, scan
from tensorkit.ops.reduce.reductions import Axes
from tensorkit.ops.shape import clone, reshape, squeeze


def _op_property(function: Callable[[Tensor], Tensor]) -> property:
    return property(with_shortcuts(function))


def _sizes(given: tuple[Any, ...]) -> Any:
    """Both `f(2, 3)` and `f((2, 3))` as one argument."""
    return given[0] if len(given) == 1 else given


@attach("T", _op_property)
def _transposed(self: Tensor) -> Tensor:
    """The axes in reverse order."""
    return rearrange.transpose(self)


@attach("mT", _op_property)
def _matrix_transposed(self: Tensor) -> Tensor:
    """The last two axes swapped."""
    if self.ndim < 2:
        raise ValueError(f"mT: the tensor must have rank 2 or more, got shape {self.shape}")
    return rearrange.transpose(self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))


@attach("real", _op_property)
def _real(self: Tensor) -> Tensor:
    """The real part."""
    return unary.real(self)


@attach("imag", _op_property)
def _imag(self: Tensor) -> Tensor:
    """The imaginary part."""
    return unary.imag(self)


@attach("astype", with_shortcuts)
def _astype(self: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert to another dtype: see `tk.cast`.

    Args:
        dtype: The new dtype.

    Returns:
        A tensor of the same shape.
    """
    return cast(self, dtype)


@attach("reshape", with_shortcuts)
def _reshape(self: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """The same elements under another shape: see `tk.reshape`.

    Args:
        *shape: The sizes, as one sequence or as separate arguments. One may be -1.

    Returns:
        A tensor that shares this one's memory.
    """
    return reshape(self, _sizes(shape))


@attach("flatten", with_shortcuts)
def _flatten(self: Tensor) -> Tensor:
    """The elements along one axis."""
    return reshape(self, self.size)


@attach("squeeze", with_shortcuts)
def _squeeze(self: Tensor, axis: Axes = None) -> Tensor:
    """Remove axes of size 1: see `tk.squeeze`.

    Args:
        axis: The axes to remove, or None for all of size 1.

    Returns:
        A tensor that shares this one's memory.
    """
    return squeeze(self, axis)


@attach("transpose", with_shortcuts)
def _transpose(self: Tensor, *perm: int | Sequence[int]) -> Tensor:
    """Reorder the axes: see `tk.transpose`.

    Args:
        *perm: The new order, as one sequence or as separate arguments. None given reverses the axes.

    Returns:
        A tensor whose axis `i` is this one's axis `perm[i]`.
    """
    return rearrange.transpose(self, _sizes(perm) if perm else None)


@attach("sum", with_shortcuts)
def _sum(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum over some axes: see `tk.sum`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.sum(self, axis, keepdims)


@attach("mean", with_shortcuts)
def _mean(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean over some axes: see `tk.mean`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.mean(self, axis, keepdims)


@attach("var", with_shortcuts)
def _var(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The population variance over some axes: see `tk.moments`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    with checks.named_errors("var"):
        return moments(self, axis, keepdims).variance


@attach("std", with_shortcuts)
def _std(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The population standard deviation: the square root of `var`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    with checks.named_errors("std"):
        return standard_deviation(self, axis, keepdims)


@attach("prod", with_shortcuts)
def _prod(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product over some axes: see `tk.prod`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.prod(self, axis, keepdims)


@attach("max", with_shortcuts)
def _max(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The maximum over some axes: see `tk.max`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.max(self, axis, keepdims)


@attach("min", with_shortcuts)
def _min(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The minimum over some axes: see `tk.min`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.min(self, axis, keepdims)


@attach("all", with_shortcuts)
def _all(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether all elements are true over some axes: see `tk.all`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.all(self, axis, keepdims)


@attach("any", with_shortcuts)
def _any(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether any element is true over some axes: see `tk.any`.

    Args:
        axis: One axis or several to reduce, or None for all.
        keepdims: Whether the reduced axes stay, with size 1.

    Returns:
        A tensor without the reduced axes, unless `keepdims`.
    """
    return reductions.any(self, axis, keepdims)


@attach("argmax", with_shortcuts)
def _argmax(self: Tensor, axis: int | None = None) -> Tensor:
    """The index of the first maximum: see `tk.argmax`.

    Args:
        axis: The axis to search along, or None for the flattened tensor.

    Returns:
        Indices, without that axis.
    """
    return reductions.argmax(self, axis)


@attach("argmin", with_shortcuts)
def _argmin(self: Tensor, axis: int | None = None) -> Tensor:
    """The index of the first minimum: see `tk.argmin`.

    Args:
        axis: The axis to search along, or None for the flattened tensor.

    Returns:
        Indices, without that axis.
    """
    return reductions.argmin(self, axis)


@attach("cumsum", with_shortcuts)
def _cumsum(self: Tensor, axis: int = 0) -> Tensor:
    """The running sum: see `tk.cumsum`.

    Args:
        axis: The axis to run along.

    Returns:
        A tensor of the same shape.
    """
    return scan.cumsum(self, axis)


@attach("cumprod", with_shortcuts)
def _cumprod(self: Tensor, axis: int = 0) -> Tensor:
    """The running product: see `tk.cumprod`.

    Args:
        axis: The axis to run along.

    Returns:
        A tensor of the same shape.
    """
    return scan.cumprod(self, axis)


@attach("clip", with_shortcuts)
def _clip(self: Tensor, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Limit the values to a range: see `tk.clip_by_value`.

    Args:
        min: The lower bound, or None for none.
        max: The upper bound, or None for none.

    Returns:
        A tensor of the same shape.
    """
    with checks.named_errors("clip"):
        if min is not None and max is not None:
            return activation.clip_by_value(self, min, max)
        x = clone(self) if min is None else maximum(self, min)
        return x if max is None else minimum(x, max)


@attach("round", with_shortcuts)
def _round(self: Tensor) -> Tensor:
    """See `tk.round`."""
    return unary.round(self)


@attach("abs", with_shortcuts)
def _abs(self: Tensor) -> Tensor:
    """See `tk.abs`."""
    return unary.abs(self)


@attach("sqrt", with_shortcuts)
def _sqrt(self: Tensor) -> Tensor:
    """See `tk.sqrt`."""
    return unary.sqrt(self)


@attach("exp", with_shortcuts)
def _exp(self: Tensor) -> Tensor:
    """See `tk.exp`."""
    return unary.exp(self)


@attach("log", with_shortcuts)
def _log(self: Tensor) -> Tensor:
    """See `tk.log`."""
    return unary.log(self)


@attach("conj", with_shortcuts)
def _conj(self: Tensor) -> Tensor:
    """The complex conjugate."""
    return unary.conj(self)


@attach("__dlpack__")
def _dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    return interop.to_dlpack(self, stream, max_version, dl_device, copy)


@attach("__dlpack_device__")
def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return interop.DLPACK_CPU  # a device tensor is exported as a copy on the host


@attach("__reduce_ex__")
def _reduce_ex(self: Tensor, protocol: SupportsIndex) -> tuple[Any, ...]:
    return interop.pickled(self, protocol)


@attach("__copy__")
def _copy(self: Tensor) -> Tensor:
    return interop.copied(self, deep=False)


@attach("__deepcopy__")
def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    return interop.copied(self, deep=True)
