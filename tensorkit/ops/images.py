"""What the image toolkit's ops share: inputs that come with or without a channel axis."""

from __future__ import annotations

from collections.abc import Callable

from tensorkit.core import checks
from tensorkit.core.plan import Shape, Spec, spec_of
from tensorkit.core.tensor import Borrowed, Tensor
from tensorkit.ops.shape import reshape


def split_axes(x: Spec, rank: int, name: str) -> tuple[Shape, Shape, Shape]:
    """The batch axis, the `rank` spatial axes and the channel axis. The first and last may be ()."""
    checks.rank(x, name, rank, rank + 1, rank + 2)
    checks.real(x, name)
    first = int(x.ndim == rank + 2)
    return x.shape[:first], x.shape[first : first + rank], x.shape[first + rank :]


def viewed(x: Tensor, shape: Shape) -> Tensor:
    """`reshape` for use inside an op: a borrowed array stays borrowed, and so is not copied."""
    if x.shape == shape:
        return x
    if isinstance(x, Borrowed):
        return Borrowed(x._data.reshape(shape), spec_of(shape, x.dtype))
    return reshape(x, shape)


def with_channels(op: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Apply an op for HWC and NHWC images to HW as well."""
    if images.ndim != 2:
        checks.rank(images._spec, "images", 2, 3, 4)
        return op(images)
    out = op(viewed(images, (*images.shape, 1)))
    return reshape(out, out.shape[:-1])
