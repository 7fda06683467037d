"""The Tensor's members that need ops. Importing this module attaches them, as the core names no op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsIndex

from tensorkit.core import checks, interop
from tensorkit.core.dtypes import DTypeLike
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise import activation, unary
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.layout import rearrange
from tensorkit.ops.norms import moments, root
from tensorkit.ops.operators import Operators
from tensorkit.ops.reduce import reductions, scan
from tensorkit.ops.reduce.reductions import Axes
from tensorkit.ops.shape import clone, reshape, squeeze


def _sizes(given: tuple[Any, ...]) -> Any:
    """Both `f(2, 3)` and `f((2, 3))` as one argument."""
    return given[0] if len(given) == 1 else given


class Methods(Operators):
    """Members that are attached to Tensor. `self` is always one."""

    @property
    def T(self: Any) -> Tensor:  # noqa: N802
        """The axes in reverse order."""
        return rearrange.transpose(self)

    @property
    def mT(self: Any) -> Tensor:  # noqa: N802
        """The last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT: the tensor must have rank 2 or more, got shape {self.shape}")
        return rearrange.transpose(self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    @property
    def real(self: Any) -> Tensor:
        """The real part."""
        return unary.real(self)

    @property
    def imag(self: Any) -> Tensor:
        """The imaginary part."""
        return unary.imag(self)

    def astype(self: Any, dtype: DTypeLike) -> Tensor:
        """See `tk.cast`."""
        return cast(self, dtype)

    def reshape(self: Any, *shape: int | Sequence[int]) -> Tensor:
        """See `tk.reshape`. The sizes may also be separate arguments."""
        return reshape(self, _sizes(shape))

    def flatten(self: Any) -> Tensor:
        """The elements along one axis."""
        return reshape(self, self.size)

    def squeeze(self: Any, axis: Axes = None) -> Tensor:
        """See `tk.squeeze`."""
        return squeeze(self, axis)

    def transpose(self: Any, *perm: int | Sequence[int]) -> Tensor:
        """See `tk.transpose`. The axes may also be separate arguments."""
        return rearrange.transpose(self, _sizes(perm) if perm else None)

    def sum(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.sum`."""
        return reductions.sum(self, axis, keepdims)

    def mean(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.mean`."""
        return reductions.mean(self, axis, keepdims)

    def var(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The variance that `tk.moments` gives."""
        with checks.named_errors("var"):
            return moments(self, axis, keepdims).variance

    def std(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The square root of `var`."""
        with checks.named_errors("std"):
            return root(self.var(axis, keepdims))

    def prod(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.prod`."""
        return reductions.prod(self, axis, keepdims)

    def max(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.max`."""
        return reductions.max(self, axis, keepdims)

    def min(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.min`."""
        return reductions.min(self, axis, keepdims)

    def all(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.all`."""
        return reductions.all(self, axis, keepdims)

    def any(self: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """See `tk.any`."""
        return reductions.any(self, axis, keepdims)

    def argmax(self: Any, axis: int | None = None) -> Tensor:
        """See `tk.argmax`."""
        return reductions.argmax(self, axis)

    def argmin(self: Any, axis: int | None = None) -> Tensor:
        """See `tk.argmin`."""
        return reductions.argmin(self, axis)

    def cumsum(self: Any, axis: int = 0) -> Tensor:
        """See `tk.cumsum`."""
        return scan.cumsum(self, axis)

    def cumprod(self: Any, axis: int = 0) -> Tensor:
        """See `tk.cumprod`."""
        return scan.cumprod(self, axis)

    def clip(self: Any, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """See `tk.clip_by_value`. Either bound may be left out."""
        with checks.named_errors("clip"):
            if min is not None and max is not None:
                return activation.clip_by_value(self, min, max)
            x = clone(self) if min is None else maximum(self, min)
            return x if max is None else minimum(x, max)

    def round(self: Any) -> Tensor:
        """See `tk.round`."""
        return unary.round(self)

    def abs(self: Any) -> Tensor:
        """See `tk.abs`."""
        return unary.abs(self)

    def sqrt(self: Any) -> Tensor:
        """See `tk.sqrt`."""
        return unary.sqrt(self)

    def exp(self: Any) -> Tensor:
        """See `tk.exp`."""
        return unary.exp(self)

    def log(self: Any) -> Tensor:
        """See `tk.log`."""
        return unary.log(self)

    def conj(self: Any) -> Tensor:
        """The complex conjugate."""
        return unary.conj(self)

    def __dlpack__(
        self: Any,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return interop.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return interop.DLPACK_CPU  # a device tensor is exported as a copy on the host

    def __reduce_ex__(self: Any, protocol: SupportsIndex) -> tuple[Any, ...]:
        return interop.pickled(self, protocol)

    def __copy__(self: Any) -> Tensor:
        return interop.copied(self, deep=False)

    def __deepcopy__(self: Any, memo: dict[int, Any]) -> Tensor:
        return interop.copied(self, deep=True)


for _members in (Operators, Methods):
    for _name, _member in vars(_members).items():
        if callable(_member) or isinstance(_member, property):
            setattr(Tensor, _name, _member)
