"""Handing to NumPy the rare values on which a C kernel's method would give another answer than NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkit.core import registry
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import AnyPlan
from tensorkit.core.steps import Program


def unless(doubt: Callable[..., Any], name: str, plan: AnyPlan, program: Program) -> Program:
    """A program whose result NumPy works out again if `doubt(result, *inputs)`."""
    quick = program.runner()

    def run(*inputs: Array) -> Any:
        out = quick(*inputs)
        if not doubt(out, *inputs):
            return out
        registry.backend("numpy")  # which registers its kernels
        reference = registry.binders[name, "numpy"](plan)
        assert reference
        return reference.runner()(*inputs)

    return registry.python_program(name, plan, run, program)
