"""Convolutions and products with an epilogue: the plain kernel, and then each step."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tensorkit.core import registry
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.plan import Plan, spec_of
from tensorkit.core.registry import binder
from tensorkit.core.steps import Function, Program, Run, single
from tensorkit.geometry.epilogue import CONVOLUTION, PRODUCT, Activation, Epilogue, Finished


def _bind(plain: str, plan: Plan[Finished[Any]]) -> Program | None:
    g = plan.geometry
    program = registry.binders[plain, "numpy"](plan._replace(geometry=g.work, inputs=plan.inputs[:2]))
    assert program is not None
    run = partial(_run, program.runner(), g.epilogue)
    return single(Function(run, spec_of(plan.shape, FLOAT32)), len(plan.inputs))


binder("numpy", CONVOLUTION)(partial(_bind, "Conv2D"))
binder("numpy", PRODUCT)(partial(_bind, "BatchMatMul"))


def _run(sums: Run, epilogue: Epilogue, a: Array, b: Array, *others: Array) -> Array:
    out: Array = sums(a, b)
    y = out.reshape(-1, out.shape[-1])
    given = {name: array.reshape(-1) for name, array in zip(epilogue.inputs, others, strict=True)}
    residual: Array | None = given.get("residual")
    if residual is not None:
        residual = residual.reshape(len(y), -1)
        if missing := y.shape[1] - epilogue.residual_columns:
            residual = np.pad(residual, [(0, 0), (0, missing)])
    with np.errstate(all="ignore"):
        if epilogue.has_bias:
            y += given["bias"]
        if residual is not None and not epilogue.residual_is_last:
            y += residual
        if epilogue.activation:
            y[...] = _activated(y, epilogue.activation, given.get("slopes"))
        if residual is not None and epilogue.residual_is_last:
            y += residual
    return out


def _activated(y: Array, activation: Activation, slopes: Array | None) -> Any:
    low, high, shift, scale = np.array(activation[1:], FLOAT32)
    if activation.kind in ("leaky", "prelu"):
        return np.where(y < 0, y * (scale if slopes is None else slopes), y)
    if activation.kind == "hard_swish":
        return y * np.clip(y + shift, low, high) * scale
    return np.where(y < low, low, np.where(y > high, high, y))
