"""The table from NumPy's functions to those that serve them, and how a call's arguments get there.

A function in the table has NumPy's parameter names, but only those that it honours. It raises
`NotServedError` for a value that it does not.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import checks, dtypes
from tensorkit.core.dtypes import FLOAT64, DType
from tensorkit.core.interop import NotServedError, stays_in_tensors
from tensorkit.core.registry import Function
from tensorkit.core.tensor import Tensor, as_tensor, is_sequence, leaves
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.layout.rearrange import stack

# The values with which an option asks for nothing. Tensors are row-major, so "A" and "K" mean "C".
_IDLE: dict[str, tuple[Any, ...]] = {
    "casting": ("same_kind",),
    "copy": (None, True),
    "device": (None,),
    "mode": ("raise",),
    "order": (None, "A", "C", "K"),
    "out": (None,),
    "subok": (False, True),
    "where": (True,),
}
_NOT_GIVEN = vars(np)["_NoValue"]


class Entry(NamedTuple):
    name: str
    serve: Callable[..., Any]
    positional: str | None
    has_gradient: bool


TABLE: dict[Callable[..., Any], Entry] = {}


def serves(
    names: str, positional: str | None = None, has_gradient: bool = True
) -> Callable[[Function], Function]:
    """Enter a function for some of NumPy's. Those that this release of NumPy lacks are skipped.

    `positional` names the parameters of a function that NumPy wrote in C, and may have no signature for.
    """

    def enter(serve: Function) -> Function:
        for name in names.split():
            space, _, last = name.rpartition(".")
            if function := getattr(getattr(np, space) if space else np, last, None):
                TABLE[function] = Entry(name, serve, positional, has_gradient)
        return serve

    return enter


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    entry = TABLE.get(function)
    if entry is None or not stays_in_tensors([args, list(kwargs.values())], entry.has_gradient):
        raise NotServedError
    with checks.named_errors(f"numpy.{entry.name}"):
        honoured, takes_any_number = _parameters(entry.serve)
        if takes_any_number:
            return entry.serve(*args, **options_for(honoured, kwargs))
        # NumPy has checked the call against its own signature by now.
        names = entry.positional.split() if entry.positional else _parameters(function)[0]
        return entry.serve(**options_for(honoured, dict(zip(names, args, strict=False)) | kwargs))


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    parameters = inspect.signature(function).parameters
    return tuple(parameters), any(p.kind is p.VAR_POSITIONAL for p in parameters.values())


def options_for(honoured: Collection[str], given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that a function takes. Any other must be one that changes nothing."""
    for name, value in given.items():
        is_idle = isinstance(value, str | bool | None) and value in _IDLE.get(name, ())
        if not (name in honoured or is_idle or value is _NOT_GIVEN):
            raise NotServedError(f"with this {name}=")
    return {name: value for name, value in given.items() if name in honoured and value is not _NOT_GIVEN}


def tensors(*values: Any) -> list[Tensor]:
    """Array arguments as tensors. Nested sequences keep their gradients, and numbers take a float's dtype."""
    found = [x.dtype for x in leaves(values) if isinstance(x, Tensor)]
    keep_float64, widest = any(dtype is FLOAT64 for dtype in found), dtypes.promote(dtypes.BOOL, *found)

    def one(value: Any) -> Tensor:
        if is_sequence(value) and any(isinstance(leaf, Tensor) for leaf in leaves(value)):
            return stack([one(item) for item in value])
        x = as_tensor(value, "an argument", keep_float64)._keep()
        return converted(x, widest) if type(value) in (int, float) and widest.kind == "f" else x

    return [one(value) for value in values]


def tensor(value: Any, dtype: Any = None) -> Tensor:
    """One array argument, in the dtype that a `dtype=` option asks for."""
    (x,) = tensors(value)
    return x if dtype is None else converted(x, result_dtype(dtype, x))


def operands(*values: Any) -> list[Any]:
    """`tensors`, but Python numbers stay, for ops that take them beside any dtype."""
    arrays = iter(tensors(*(value for value in values if type(value) not in (int, float))))
    return [value if type(value) in (int, float) else next(arrays) for value in values]


def result_dtype(dtype: Any, *inputs: Tensor) -> DType:
    """A `dtype=` option. One that ends the gradient, as an integer dtype does, is left to NumPy."""
    asked = np.dtype(dtype)
    if asked not in dtypes.SUPPORTED or not stays_in_tensors(inputs, dtypes.is_differentiable(asked)):
        raise NotServedError(f"with dtype={asked}")
    return dtypes.as_dtype(asked)
