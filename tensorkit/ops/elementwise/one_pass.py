"""The formulas of geometry/op_table.py, which the host computes in one pass over memory.

Each gives the bits that its steps give one by one, with float16 widened first. They do run one by one under a
gradient, in a trace and on a device, each of which has its own way with them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorkit.core import checks
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import DType, as_dtype, constant, working
from tensorkit.core.jacobians import vjp
from tensorkit.core.plan import Plan, Spec
from tensorkit.core.registry import ANY_INPUT, gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, is_followed
from tensorkit.geometry.elementwise import Map, NamedMap
from tensorkit.geometry.layout import broadcast_shape, broadcast_strides, merge_axes
from tensorkit.geometry.op_table import FORMULAS
from tensorkit.ops.arguments import stays_on_host, widened
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.operands import binary


def huber_factors(a: Tensor, b: Tensor, delta: float) -> tuple[Tensor, Tensor]:
    """The Huber loss of `a - b` is their product."""
    error = a - b
    slope = run_kernel("ClipByValue", {"x": error}, {"clip_value_min": -delta, "clip_value_max": delta})
    return slope, error - 0.5 * slope


_STEPS: dict[str, Callable[..., Tensor]] = {
    "product": lambda a, b: a * b,
    "weighted": lambda a, b: binary("MulNoNan", a, b),
    "absolute_error": lambda a, b: abs(a - b),
    "squared_error": lambda a, b: binary("SquaredDifference", a, b),
    "huber": lambda a, b, delta: binary("Multiply", *huber_factors(a, b, delta)),
    "sum_of_three": lambda a, b, c: a + b + c,
    "scaled_difference": lambda a, b, c: (a - b) * c,
    "lerp": lambda a, b, c: a + (b - a) * c,
}


def takes_one_pass(*xs: Tensor) -> bool:
    return stays_on_host(*xs) and not is_followed(xs)


def in_one_pass(
    name: str, *xs: Tensor, numbers: tuple[float, ...] = (), dtype: DType | None = None
) -> Tensor:
    """A formula of tensors and then of `numbers`. Unless `dtype` says so, the result is not float16."""
    wide = working(xs[0].dtype)
    dtype_is_float = dtype is None or dtype.kind == "f"
    if (
        wide.kind == "f"
        and dtype_is_float
        and all(working(x.dtype) is wide for x in xs)
        and takes_one_pass(*xs)
    ):
        attrs = {"name": name, "numbers": numbers, "dtype": wide if dtype is None else dtype}
        return run_kernel("Formula", dict(zip("abc", xs, strict=False)), attrs)
    y = _STEPS[name](*map(widened, xs), *numbers)
    return y if dtype is None else converted(y, dtype)


@plan("Formula", "formula", ANY_INPUT)
def _plan(*xs: Spec, name: Any, numbers: Any, dtype: Any) -> Plan[NamedMap]:
    formula, result = FORMULAS[checks.choice(name, "name", tuple(FORMULAS))], as_dtype(dtype)
    if (len(xs), len(numbers)) != (formula.inputs, formula.numbers):
        raise ValueError(f"{name} takes {formula.inputs} inputs and {formula.numbers} numbers")
    wide = working(xs[0].dtype)
    if not wide.kind == result.kind == "f" or any(working(x.dtype) is not wide for x in xs):
        raise TypeError("the inputs and the result must be floats, and all inputs or none float64")
    constants = tuple(constant(number, wide, "each number") for number in numbers)
    shape = broadcast_shape(*(x.shape for x in xs))
    sizes, strides = merge_axes(shape, *(broadcast_strides(x.shape, len(shape)) for x in xs))
    return Plan(shape, result, NamedMap(name, Map(sizes, strides, wide, constants)), math.prod(shape))


@gradient("Formula", ANY_INPUT, ANY_INPUT)
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    def of_one(x: Tensor) -> Tensor:
        xs = {**call.inputs, call.wanted[0]: x}.values()
        return converted(_STEPS[call.attrs["name"]](*map(widened, xs), *call.attrs["numbers"]), dy.dtype)

    dx: Tensor = vjp(of_one, call.inputs[call.wanted[0]])[1](dy)
    return dx
