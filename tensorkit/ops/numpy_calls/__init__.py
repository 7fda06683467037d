"""NumPy's functions and ufuncs on tensors: as our ops where that keeps a gradient, or else on arrays.

The modules that fill the table are loaded on first use, which keeps the import quick.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkit.core.interop import NotServedError, call_numpy, stays_in_tensors
from tensorkit.core.tensor import Tensor


def call_function(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Answer `__array_function__`."""
    return _call(function, function.__name__, args, kwargs, partial(_function_as_ops, function))


def call_ufunc(
    ufunc: Any,
    method: str,
    inputs: tuple[Any, ...],
    options: dict[str, Any],
    op: Callable[..., Tensor] | None,
) -> Any:
    """Answer `__array_ufunc__`. `op` is the operator that the ufunc stands for, if there is one."""
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    # An input that was passed by name is among the inputs as well.
    options = {key: value for key, value in options.items() if key not in ("array", "indices")}
    return _call(getattr(ufunc, method), name, inputs, options, partial(_ufunc_as_ops, ufunc, method, op))


def _call(
    function: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any], as_ops: Callable[..., Any]
) -> Any:
    cause = ""
    if stays_in_tensors([args, list(kwargs.values())]):
        try:
            return as_ops(args, kwargs)
        except NotServedError as error:
            cause = str(error)
    return call_numpy(function, name, args, kwargs, cause)


def _function_as_ops(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    from tensorkit.ops.numpy_calls import layout, numbers, products, table  # noqa: F401  (these fill it)

    return table.call(function, args, kwargs)


def _ufunc_as_ops(
    ufunc: Any, method: str, op: Callable[..., Tensor] | None, inputs: Any, options: dict[str, Any]
) -> Any:
    from tensorkit.ops.numpy_calls import ufuncs

    return ufuncs.call(ufunc, method, op, inputs, options)
