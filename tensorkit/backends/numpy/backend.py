"""The NumPy backend, and the wrapper that holds its kernels to their plans."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import AnyPlan
from tensorkit.core.registry import Backend, Function, binder, python_program
from tensorkit.core.steps import Program


class NumpyBackend(Backend):
    name = "numpy"
    fallbacks = ()


BACKEND = NumpyBackend()


def kernel(*names: str) -> Callable[[Function], Function]:
    """Declare `function(plan, *arrays)`. Its result is given the plan's shape and dtype."""

    def register(function: Function) -> Function:
        for name in names:
            binder("numpy", name)(partial(_bind, name, function))
        return function

    return register


def _bind(name: str, function: Callable[..., Any], plan: AnyPlan) -> Program:
    return python_program(name, plan, partial(_run, function, plan))


def _with_errstate(function: Callable[..., Any], *args: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args)


def _quiet_context() -> Context | None:
    """Where NumPy ignores all errors. NumPy 1 keeps that setting by thread, and so has no such context."""
    with np.errstate(all="ignore"):
        quiet = copy_context()
    with np.errstate(all="warn"):
        return quiet if quiet.run(np.geterr)["over"] == "ignore" else None


_QUIET = Context().run(_quiet_context)  # entering a copy takes a tenth of the time of `errstate`


def _run(function: Callable[..., Any], plan: AnyPlan, *arrays: Array) -> Array:
    for array in arrays:
        if array is None:
            raise ValueError("a gradient read a tensor that it did not declare in `save`")
    quietly = _with_errstate if _QUIET is None else _QUIET.copy().run  # inf and NaN are values here
    out: Array = quietly(np.asarray, quietly(function, plan, *arrays), plan.dtype, "C")
    for array in arrays:
        if out is array or (out.base is not None and np.may_share_memory(out, array)):
            out = out.copy()  # an input may be a borrowed array
    return out if out.shape == plan.shape else out.reshape(plan.shape)
