"""The NumPy backend, and the wrapper that holds its kernels to their plans."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorkit.core.dtypes import Array, plain_dtype, quietly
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


def _run(function: Callable[..., Any], plan: AnyPlan, *arrays: Array) -> Array:
    for array in arrays:
        if array is None:
            raise ValueError("a gradient read a tensor that it did not declare in `save`")
    out: Array = quietly(function, plan, *arrays)
    if plain_dtype(out) is not plan.dtype:
        out = quietly(np.asarray, out, plan.dtype, "C")
    for array in arrays:
        if out is array or (out.base is not None and np.may_share_memory(out, array)):
            out = out.copy()  # an input may be a borrowed array
    return out if out.shape == plan.shape else out.reshape(plan.shape)
