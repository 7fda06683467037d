# Written by tools/tensor_stub.py: the members that ops/methods.py and ops/operators.py attach to Tensor.
# ruff: noqa
# fmt: off
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from tensorkit.core.dtypes import Array, DTypeLike

Tensor = TypeVar("Tensor")
Like: TypeAlias = Tensor | Array | np.generic | complex | Sequence[Any]
Axes: TypeAlias = int | Sequence[int] | None

class Members(Generic[Tensor]):
    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
    def __abs__(self) -> Tensor: ...
    def __add__(self, other: Like[Tensor], /) -> Tensor: ...
    def __and__(self, other: Like[Tensor], /) -> Tensor: ...
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any: ...
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any: ...
    def __contains__(self, value: Any) -> bool: ...
    def __copy__(self) -> Tensor: ...
    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor: ...
    def __divmod__(self, other: Like[Tensor]) -> tuple[Tensor, Tensor]: ...
    def __dlpack__(self, *, stream: Any = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __eq__(self, other: Like[Tensor], /) -> Tensor: ...  # type: ignore[override]
    def __floordiv__(self, other: Like[Tensor], /) -> Tensor: ...
    def __ge__(self, other: Like[Tensor], /) -> Tensor: ...
    def __getitem__(self, key: Any) -> Tensor: ...
    def __gt__(self, other: Like[Tensor], /) -> Tensor: ...
    def __invert__(self) -> Tensor: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __le__(self, other: Like[Tensor], /) -> Tensor: ...
    def __lshift__(self, other: Like[Tensor], /) -> Tensor: ...
    def __lt__(self, other: Like[Tensor], /) -> Tensor: ...
    def __matmul__(self, other: Like[Tensor], /) -> Tensor: ...
    def __mod__(self, other: Like[Tensor], /) -> Tensor: ...
    def __mul__(self, other: Like[Tensor], /) -> Tensor: ...
    def __ne__(self, other: Like[Tensor], /) -> Tensor: ...  # type: ignore[override]
    def __neg__(self) -> Tensor: ...
    def __or__(self, other: Like[Tensor], /) -> Tensor: ...
    def __pos__(self) -> Tensor: ...
    def __pow__(self, other: Like[Tensor], /) -> Tensor: ...
    def __radd__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rand__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rdivmod__(self, other: Like[Tensor]) -> tuple[Tensor, Tensor]: ...
    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]: ...
    def __rfloordiv__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rlshift__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rmatmul__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rmod__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rmul__(self, other: Like[Tensor], /) -> Tensor: ...
    def __ror__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rpow__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rrshift__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rshift__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rsub__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rtruediv__(self, other: Like[Tensor], /) -> Tensor: ...
    def __rxor__(self, other: Like[Tensor], /) -> Tensor: ...
    def __setitem__(self, key: Any, value: Any) -> NoReturn: ...
    def __sub__(self, other: Like[Tensor], /) -> Tensor: ...
    def __truediv__(self, other: Like[Tensor], /) -> Tensor: ...
    def __xor__(self, other: Like[Tensor], /) -> Tensor: ...
    def abs(self) -> Tensor:
        """See `tk.abs`."""
    def all(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Whether all elements are true over some axes: see `tk.all`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def any(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """Whether any element is true over some axes: see `tk.any`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def argmax(self, axis: int | None = None) -> Tensor:
        """The index of the first maximum: see `tk.argmax`.

        Args:
            axis: The axis to search along, or None for the flattened tensor.

        Returns:
            Indices, without that axis.
        """
    def argmin(self, axis: int | None = None) -> Tensor:
        """The index of the first minimum: see `tk.argmin`.

        Args:
            axis: The axis to search along, or None for the flattened tensor.

        Returns:
            Indices, without that axis.
        """
    def astype(self, dtype: DTypeLike) -> Tensor:
        """Convert to another dtype: see `tk.cast`.

        Args:
            dtype: The new dtype.

        Returns:
            A tensor of the same shape.
        """
    def clip(self, min: Like[Tensor] | None = None, max: Like[Tensor] | None = None) -> Tensor:
        """Limit the values to a range: see `tk.clip_by_value`.

        Args:
            min: The lower bound, or None for none.
            max: The upper bound, or None for none.

        Returns:
            A tensor of the same shape.
        """
    def conj(self) -> Tensor:
        """The complex conjugate."""
    def cumprod(self, axis: int = 0) -> Tensor:
        """The running product: see `tk.cumprod`.

        Args:
            axis: The axis to run along.

        Returns:
            A tensor of the same shape.
        """
    def cumsum(self, axis: int = 0) -> Tensor:
        """The running sum: see `tk.cumsum`.

        Args:
            axis: The axis to run along.

        Returns:
            A tensor of the same shape.
        """
    def exp(self) -> Tensor:
        """See `tk.exp`."""
    def flatten(self) -> Tensor:
        """The elements along one axis."""
    @property
    def imag(self) -> Tensor:
        """The imaginary part."""
    def log(self) -> Tensor:
        """See `tk.log`."""
    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
    def max(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The maximum over some axes: see `tk.max`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The mean over some axes: see `tk.mean`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def min(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The minimum over some axes: see `tk.min`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def prod(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The product over some axes: see `tk.prod`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    @property
    def real(self) -> Tensor:
        """The real part."""
    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements under another shape: see `tk.reshape`.

        Args:
            *shape: The sizes, as one sequence or as separate arguments. One may be -1.

        Returns:
            A tensor that shares this one's memory.
        """
    def round(self) -> Tensor:
        """See `tk.round`."""
    def sqrt(self) -> Tensor:
        """See `tk.sqrt`."""
    def squeeze(self, axis: Axes = None) -> Tensor:
        """Remove axes of size 1: see `tk.squeeze`.

        Args:
            axis: The axes to remove, or None for all of size 1.

        Returns:
            A tensor that shares this one's memory.
        """
    def std(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The population standard deviation: the square root of `var`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The sum over some axes: see `tk.sum`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
    def transpose(self, *perm: int | Sequence[int]) -> Tensor:
        """Reorder the axes: see `tk.transpose`.

        Args:
            *perm: The new order, as one sequence or as separate arguments. None given reverses the axes.

        Returns:
            A tensor whose axis `i` is this one's axis `perm[i]`.
        """
    def var(self, axis: Axes = None, keepdims: bool = False) -> Tensor:
        """The population variance over some axes: see `tk.moments`.

        Args:
            axis: One axis or several to reduce, or None for all.
            keepdims: Whether the reduced axes stay, with size 1.

        Returns:
            A tensor without the reduced axes, unless `keepdims`.
        """
