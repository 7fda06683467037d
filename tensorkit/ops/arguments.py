"""Turning an op's arguments into checked tensors: numbers, lists, and images with or without channels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from inspect import CO_VARARGS
from typing import Any, cast

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType, constant, working
from tensorkit.core.plan import HOST, Shape, Spec, spec_of
from tensorkit.core.registry import Function
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import (
    Borrowed,
    Tensor,
    TensorLike,
    as_tensor,
    as_tensors,
    default_device,
    has_float64,
    is_readable,
    wrap,
)
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.shape import reshape


def composed(op: Function) -> Function:
    """`composed_impure`, for an op whose result depends on its arguments alone, and so can have shortcuts."""
    return with_shortcuts(composed_impure(op))


def composed_impure(op: Function) -> Function:
    """Mark an op that is made of other ops.

    Every error starts with the name of this op, which the user called, and not of one inside it. If one of
    its `TensorLike` arguments is a float64 tensor, the others arrive as tensors that are not narrowed.
    """
    code, hints = op.__code__, op.__annotations__
    operands = {name for name, hint in hints.items() if str(hint).startswith("TensorLike")}
    positional = code.co_varnames[: code.co_argcount]
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount] if code.co_flags & CO_VARARGS else ""
    has_several = len(operands) > 1 or rest in operands

    def unnarrowed(name: str, value: Any) -> Any:
        is_operand = name in operands and value is not None and not isinstance(value, int)
        return as_tensor(value, name, keep_float64=True) if is_operand else value

    @functools.wraps(op)
    def named(*args: Any, **kwargs: Any) -> Any:
        try:
            if has_several and has_float64((*args, *kwargs.values())):
                args = tuple(map(unnarrowed, itertools.chain(positional, itertools.repeat(rest)), args))
                kwargs = {name: unnarrowed(name, value) for name, value in kwargs.items()}
            return op(*args, **kwargs)
        except checks.PUBLIC_ERRORS:
            with checks.named_errors(op.__name__):
                raise

    return cast(Function, named)


def operand(x: TensorLike, name: str, *ranks: int, least_rank: int = 0) -> Tensor:
    """An argument of a `composed` op as a tensor, which may be borrowed."""
    x = as_tensor(x, name)
    if ranks:
        checks.rank(x._spec, name, *ranks)
    if x.ndim < least_rank:
        raise ValueError(f"{name} must have rank {least_rank} or more, got shape {x.shape}")
    return x


def inexact(x: Tensor) -> Tensor:
    """Integers and booleans as float32, so that no step of a formula wraps."""
    return x if x.dtype.kind in "fc" else converted(x, FLOAT32)


def widened(x: Tensor) -> Tensor:
    """float16 as float32, so that no step of a formula overflows."""
    return converted(x, working(x.dtype))


def floats(x: TensorLike, name: str, *ranks: int, least_rank: int = 0) -> Tensor:
    """`operand`, for a formula on real numbers."""
    x = operand(x, name, *ranks, least_rank=least_rank)
    checks.real(x._spec, name)
    return inexact(x)


def like(x: TensorLike, name: str, other: Tensor) -> Tensor:
    """`floats`, for use beside `other`: it joins it on a device, and a Python number takes its dtype."""
    if isinstance(x, int | float):
        x = wrap(constant(x, other.dtype, name))
    elif other.dtype is FLOAT64:
        x = as_tensor(x, name, keep_float64=True)
        checks.real(x._spec, name)
        x = converted(x, FLOAT64)
    else:
        x = floats(x, name)
    return x if other.device in (HOST, x.device) else x.to(other.device)


def like_widened(x: TensorLike, name: str, other: Tensor) -> Tensor:
    """`like`, beside `widened(other)` without making that. A float16 tensor stays one."""
    is_number = isinstance(x, int | float)
    return like(wrap(constant(x, working(other.dtype), name)) if is_number else x, name, other)


def stays_on_host(*xs: Tensor) -> bool:
    """Whether to use a kernel that only the host has. For a device or a trace, an op is composed."""
    return all(map(is_readable, xs)) and default_device() == HOST


def same_shape(**tensors: Tensor) -> None:
    if len({x.shape for x in tensors.values()}) > 1:
        shapes = " and ".join(str(x.shape) for x in tensors.values())
        raise ValueError(f"{' and '.join(tensors)} must have the same shape, got {shapes}")


def index_dtype(size: int) -> DType:
    """What holds any index into `size` elements."""
    return INT32 if size < 2**31 else INT64


def as_indices(indices: Array, size: int) -> Tensor:
    return wrap(np.array(indices, index_dtype(size), order="C"))


def tensor_list(tensors: Sequence[TensorLike], op: str) -> list[Tensor]:
    """An op's list of tensors."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{op}: tensors must be a list or a tuple, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError(f"{op}: tensors must not be empty")
    return as_tensors(tensors, op)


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
