"""The formulas of geometry/op_table.py, which the host computes in one pass over memory.

Each gives the bits that its steps give one by one, with float16 widened first, but for the order of a
closing sum. The steps do run one by one under a gradient, in a trace and on a device, each of which has its
own way with them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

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


class Formula:
    """A formula of tensors and then of numbers, which is not computed yet. Its own dtype is never float16."""

    __slots__ = ("_name", "_numbers", "_xs")

    def __init__(self, name: str, *xs: Tensor, numbers: tuple[float, ...] = ()) -> None:
        self._name, self._xs, self._numbers = name, xs, numbers

    @property
    def size(self) -> int:
        return math.prod(broadcast_shape(*(x.shape for x in self._xs)))

    def values(self, dtype: DType | None = None) -> Tensor:
        return self._computed(None, dtype)

    def reduced(self, reduction: Literal["Sum", "Mean"]) -> Tensor:
        """Over all its values, which the host then does not store."""
        return self._computed(reduction, None)

    def _computed(self, reduction: str | None, dtype: DType | None) -> Tensor:
        xs, wide = self._xs, working(self._xs[0].dtype)
        result = wide if dtype is None else dtype
        has_kernel = wide.kind == result.kind == "f" and all(working(x.dtype) is wide and x.size for x in xs)
        if has_kernel and takes_one_pass(*xs):
            attrs = {"name": self._name, "numbers": self._numbers, "reduction": reduction, "dtype": result}
            return run_kernel("Formula", dict(zip("abc", xs, strict=False)), attrs)
        return _by_steps(xs, self._name, self._numbers, reduction, dtype)


def _by_steps(
    xs: Iterable[Tensor], name: str, numbers: tuple[float, ...], reduction: str | None, dtype: DType | None
) -> Tensor:
    y = _STEPS[name](*map(widened, xs), *numbers)
    y = run_kernel(reduction, {"x": y}) if reduction else y
    return y if dtype is None else converted(y, dtype)


@plan("Formula", "formula", ANY_INPUT)
def _plan(*xs: Spec, name: Any, numbers: Any, reduction: Any, dtype: Any) -> Plan[NamedMap]:
    formula, result = FORMULAS[checks.choice(name, "name", tuple(FORMULAS))], as_dtype(dtype)
    if (len(xs), len(numbers)) != (formula.inputs, formula.numbers):
        raise ValueError(f"{name} takes {formula.inputs} inputs and {formula.numbers} numbers")
    wide = working(xs[0].dtype)
    if not wide.kind == result.kind == "f" or any(working(x.dtype) is not wide for x in xs):
        raise TypeError("the inputs and the result must be floats, and all inputs or none float64")
    if reduction is not None and (reduction not in ("Sum", "Mean") or result is not wide):
        raise ValueError(
            f"reduction must be None, or 'Sum' or 'Mean' in {wide}, got {reduction!r} in {result}"
        )
    constants = tuple(constant(number, wide, "each number") for number in numbers)
    shape = broadcast_shape(*(x.shape for x in xs))
    sizes, strides = merge_axes(shape, *(broadcast_strides(x.shape, len(shape)) for x in xs))
    g = NamedMap(name, Map(sizes, strides, wide, constants), reduction)
    return Plan(() if reduction else shape, result, g, math.prod(shape))


@gradient("Formula", ANY_INPUT, ANY_INPUT)
def _gradient(dy: Tensor, call: Saved) -> Tensor:
    (label,) = call.wanted
    _, pullback = vjp(
        lambda x: _by_steps({**call.inputs, label: x}.values(), **call.attrs), call.inputs[label]
    )
    dx: Tensor = pullback(dy)
    return dx
