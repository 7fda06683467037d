"""How a Tensor meets NumPy's functions, DLPack, pickle and copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np

from tensorkit.core.checks import integers, named_errors
from tensorkit.core.dtypes import Array, as_dtype
from tensorkit.core.plan import HOST
from tensorkit.core.tensor import (
    Tensor,
    is_sequence,
    is_traced,
    leaves,
    move,
    sharing,
    would_lose_gradient,
    wrap,
)

DLPACK_CPU = (1, 0)
_PICKLE_VERSION = 1
_ndarray = np.ndarray  # a look-up in that module shows on small arrays
# Their results do not depend on their first argument's values, so that has no gradient to lose.
_SHAPE_ONLY = ("empty_like", "full_like", "ones_like", "zeros_like")
# These look at dtypes alone, which a traced tensor has too.
_DTYPE_ONLY = ("can_cast", "common_type", "iscomplexobj", "isrealobj", "result_type")
# These return nothing, and write their result into their first argument.
_IN_PLACE = ("at", "copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask")


def from_dlpack(x: Any) -> Tensor:
    """A tensor that shares the host memory of a PyTorch, JAX, NumPy or other DLPack array.

    As with `from_numpy`, the dtype is kept, later edits show in the tensor, and an array that is not
    C-contiguous is copied.

    Args:
        x: An object with a `__dlpack__` method, whose values are in host memory.

    Returns:
        A host tensor of the shape and dtype of `x`.

    Raises:
        ValueError: If `x` is on a GPU, or has a dtype that NumPy lacks.

    >>> tk.from_dlpack(np.arange(3.0))
    Tensor([0., 1., 2.], dtype=float64)
    """
    with named_errors("from_dlpack"):
        if isinstance(x, _ndarray):  # NumPy 1 cannot export a read-only array
            return sharing(x)
        if isinstance(x, Tensor):
            return x._keep()
        if not hasattr(x, "__dlpack__"):
            raise TypeError(f"x must have a __dlpack__ method, got {type(x).__name__}")
        try:
            return sharing(np.from_dlpack(x))
        except (BufferError, RuntimeError) as error:
            raise ValueError(f"x must be in host memory, with a dtype that NumPy has: {error}") from None


def to_dlpack(
    x: Tensor, stream: Any, max_version: tuple[int, int] | None, dl_device: Any, copy: bool | None
) -> Any:
    if dl_device is not None and tuple(dl_device) != DLPACK_CPU:
        raise BufferError(f"a tensor can only be exported to the host, not to DLPack device {dl_device}")
    values: Array = move(x._read(), x._spec, HOST)
    # DLPack can say "read-only" from version 1, which NumPy speaks from 2.1.
    versioned = max_version is not None and max_version[0] >= 1 and _numpy_marks_read_only()
    if copy is False and (x.device != HOST or not (versioned or values.flags.writeable)):
        raise BufferError("this tensor cannot be exported without a copy")
    if copy or not (versioned or values.flags.writeable):
        values = values.copy()
    elif versioned:
        values = values.view()
        values.flags.writeable = False
    if versioned:
        return values.__dlpack__(stream=stream, max_version=max_version)
    return values.__dlpack__(stream=stream)


def _numpy_marks_read_only() -> bool:
    return tuple(map(int, np.__version__.split(".")[:2])) >= (2, 1)


def stays_in_tensors(values: Any, has_gradient: bool = True) -> bool:
    """Whether a NumPy call on these arguments must be done with our ops, and not on their arrays.

    `has_gradient` is False for a result that cannot carry one, such as indices or a shape.
    """
    return (has_gradient and would_lose_gradient(values)) or is_traced(values)


class NotServedError(Exception):
    """Our ops cannot do a NumPy call. If an argument is the cause, the message is "with" and that."""


def call_numpy(function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any], cause: str) -> Any:
    """Call a NumPy function with arrays in place of tensors. It must not drop a gradient unseen."""
    if name in _DTYPE_ONLY:
        args = [np.empty(0, x.dtype) if isinstance(x, Tensor) and is_traced(x) else x for x in args]
    read = [args[1:], kwargs.get("fill_value")] if name in _SHAPE_ONLY else [args, list(kwargs.values())]
    followed = would_lose_gradient(read)
    written = [args[:1] if name.rpartition(".")[2] in _IN_PLACE else (), kwargs.get("out")]
    if not (followed and _has_floats(written)):
        result = function(*_as_arrays(args), **{key: _as_arrays(value) for key, value in kwargs.items()})
        if not (followed and _has_floats(result)):
            return result
    if cause:
        raise TypeError(f"numpy.{name} would lose the gradient {cause}: pass x.numpy() if that is meant")
    raise TypeError(
        f"numpy.{name} would lose the gradient: use a tensorkit op, or pass x.numpy() if that is meant"
    )


def _as_arrays(value: Any) -> Any:
    if is_sequence(value) and any(isinstance(leaf, Tensor) for leaf in leaves(value)):
        items = [_as_arrays(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value.numpy() if isinstance(value, Tensor) else value


def _has_floats(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_has_floats, result))
    if isinstance(result, np.ndarray | np.generic):
        return result.dtype.kind in "fc"
    return isinstance(result, float | complex)


def pickled(x: Tensor, protocol: SupportsIndex) -> tuple[Any, ...]:
    """What `__reduce_ex__` gives: only built-in types, and a function named from the package's top."""
    values = x.numpy().astype(x.dtype.newbyteorder("<"), copy=False)
    if int(protocol) >= 5:
        from pickle import PickleBuffer

        data: Any = PickleBuffer(values.reshape(-1).view(np.uint8).data)
    else:
        data = values.tobytes()
    return _restore_tensor, (_PICKLE_VERSION, x.dtype.name, x.shape, x.device, data)


def _restore_tensor(version: int, *fields: Any) -> Tensor:
    """Stored pickles call this as `tensorkit._restore_tensor`, so that name stays for good."""
    with named_errors("unpickling a tensor"):
        if version != _PICKLE_VERSION:
            raise ValueError(f"format {version} is newer than this release reads: upgrade tensorkit")
        name, shape, device, data = fields
        dtype = as_dtype(name)
        values = np.frombuffer(data, dtype.newbyteorder("<")).reshape(integers(shape, "shape", least=0))
        # Only bytes are sure not to change: an out-of-band buffer is still its sender's.
        x = wrap(values.astype(dtype, copy=not (isinstance(data, bytes) and values.flags.aligned)))
    try:
        return x.to(device)
    except ValueError:  # this machine or process has no such device, and the values are what matters
        return x


_restore_tensor.__module__ = "tensorkit"


def copied(x: Tensor, deep: bool) -> Tensor:
    """The same values and gradient. Only host memory can be shared with an array, and so need a copy."""
    twin = Tensor(x._data.copy() if deep and isinstance(x._data, np.ndarray) else x._data, x._spec)
    twin._id = x._id
    return twin
