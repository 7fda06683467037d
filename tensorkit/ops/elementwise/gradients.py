"""The gradients of the elementwise table. Each is made of differentiable ops, so any order follows.

The chain rule's product is `mul_no_nan`, so a result that has no weight sends back 0 even where its
derivative is infinite or NaN. That is what lets `where` and zero weights mask a gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import COMPLEX64, FLOAT16, floating, promote
from tensorkit.core.registry import gradient
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor
from tensorkit.geometry.op_table import ROWS, SELU_ALPHA, SELU_SCALE
from tensorkit.ops.arguments import widened
from tensorkit.ops.elementwise.activation import clip_by_value, sigmoid
from tensorkit.ops.elementwise.arithmetic import (
    add,
    complex,
    div_no_nan,
    floor_div,
    maximum,
    minimum,
    mul,
    mul_no_nan,
    pow,
    sub,
)
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import (
    equal,
    greater,
    greater_equal,
    isfinite,
    isinf,
    less,
    less_equal,
    logical_and,
    where,
)
from tensorkit.ops.elementwise.unary import (
    abs,
    conj,
    cos,
    cosh,
    exp,
    imag,
    log,
    neg,
    real,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
)
from tensorkit.ops.reduce.reductions import sum_to
from tensorkit.ops.reduce.scaling import power_of_two_near

Rule = Callable[[Tensor, Saved], Tensor | None]
# Beyond this a gate is exactly 0 or 1, even in float64. Clipping keeps inf * 0 out of its gradient.
_GATE_REACH = 800


def _rule(name: str, wrt: str, save: str, rule: Rule) -> None:
    """Declare `dy * f'`, and add what all rules need: conjugating `f'` and undoing the broadcast."""

    @gradient(name, wrt, save.split())
    def backward(dy: Tensor, call: Saved) -> Tensor | None:
        if dy.dtype is FLOAT16 and save:
            dy, call = widened(dy), _widened_call(call, save.split())
        conjugates = bool(save) and dy.dtype is COMPLEX64 and name != "Select"
        dx = rule(conj(dy) if conjugates else dy, call)
        if dx is None:
            return None
        return sum_to(conj(dx) if conjugates else dx, call.inputs[wrt].shape)


def _widened_call(call: Saved, names: list[str]) -> Saved:
    """The call with its saved float16 tensors as float32, so that no step of a rule overflows."""
    wide = Saved()
    vars(wide).update(vars(call), **{name: widened(getattr(call, name)) for name in names})
    return wide


def _xdivy(a: Tensor, b: Tensor) -> Tensor:
    """`a / b`, but 0 where `a` is 0."""
    return run_kernel("Xdivy", {"a": a, "b": b})


def _relu_grad(dy: Tensor, x: Tensor) -> Tensor:
    return run_kernel("ReluGrad", {"dy": dy, "x": x})


def _leaky(dy: Tensor, x: Tensor, alpha: Tensor | float) -> Tensor:
    return where(greater(x, 0), dy, mul_no_nan(dy, alpha))


def _elu_slope(x: Tensor, alpha: float) -> Tensor:
    return where(greater(x, 0), 1, mul(exp(minimum(x, 0)), alpha))


def _abs(dy: Tensor, call: Saved) -> Tensor:
    return mul_no_nan(dy, div_no_nan(call.x, call.out) if call.x.dtype is COMPLEX64 else sign(call.x))


def _pow_base(dy: Tensor, call: Saved) -> Tensor:
    # x ** 0 is flat even at 0, where the formula would give 0 * inf.
    flat = logical_and(equal(call.b, 0), equal(call.a, 0))
    return mul_no_nan(dy, mul(call.b, pow(call.a, where(flat, 1, sub(call.b, 1.0)))))


def _pow_exponent(dy: Tensor, call: Saved) -> Tensor:
    base = call.a
    defined = where(equal(base, 0) if base.dtype is COMPLEX64 else less_equal(base, 0), 1, base)
    return mul_no_nan(mul_no_nan(dy, call.out), log(run_kernel("Cast", {"x": defined}, {"dtype": dy.dtype})))


def _clip(dy: Tensor, call: Saved) -> Tensor:
    low, high = (value.item() for value in call.plan.geometry.constants)
    return where(equal(clip_by_value(call.x, low, high), call.x), dy, 0)


def _atan2_slope(u: Tensor, v: Tensor) -> Tensor:
    """`u / (u² + v²)`, without overflow or underflow, and 0 at the origin and at infinity."""
    dtype = floating(promote(u.dtype, v.dtype))
    u, v = converted(u, dtype), converted(v, dtype)
    size = maximum(abs(stop_gradient(u)), abs(stop_gradient(v)))
    is_infinite = isinf(size)
    u, v = (where(is_infinite, 0, div_no_nan(x, size)) for x in (u, v))
    return div_no_nan(div_no_nan(u, add(square(u), square(v))), size)


def _hypot_slope(u: Tensor, v: Tensor) -> Tensor:
    """`u / hypot(u, v)`, without overflow, and 0 at the origin."""
    dtype = floating(promote(u.dtype, v.dtype))
    u, v = converted(u, dtype), converted(v, dtype)
    x, y = stop_gradient(u), stop_gradient(v)
    unit, is_infinite = power_of_two_near(maximum(abs(x), abs(y))), isinf(x) | isinf(y)
    u, v = (where(is_infinite, sign(side) * isinf(side), side / unit) for side in (u, v))
    return div_no_nan(u, sqrt(add(square(u), square(v))))


def _logaddexp_slope(u: Tensor, v: Tensor) -> Tensor:
    dtype = floating(promote(u.dtype, v.dtype))
    u, v = converted(u, dtype), converted(v, dtype)
    lead = where(isinf(u) & (u == v), 0, u - v)  # inf - inf would be NaN
    return where(u == -math.inf, 0, sigmoid(lead))


def _normal_density(x: Tensor) -> Tensor:
    return mul(exp(mul(square(x), -0.5)), 1 / math.sqrt(2 * math.pi))


def _gelu_slope(x: Tensor) -> Tensor:
    x = clip_by_value(x, -_GATE_REACH, _GATE_REACH)
    return add(run_kernel("NormalCdf", {"x": x}), mul(x, _normal_density(x)))


def _silu_slope(x: Tensor) -> Tensor:
    x = clip_by_value(x, -_GATE_REACH, _GATE_REACH)
    gate = sigmoid(x)
    return add(gate, run_kernel("SigmoidGrad", {"dy": x, "y": gate}))


def _one_minus_square(x: Tensor) -> Tensor:
    return mul(sub(1, x), add(1, x))  # keeps its digits near 1


_rule("Add", "a", "", lambda dy, c: dy)
_rule("Add", "b", "", lambda dy, c: dy)
_rule("Sub", "a", "", lambda dy, c: dy)
_rule("Sub", "b", "", lambda dy, c: neg(sum_to(dy, c.b.shape)))
_rule("Multiply", "a", "b", lambda dy, c: mul_no_nan(dy, c.b))
_rule("Multiply", "b", "a", lambda dy, c: mul_no_nan(dy, c.a))
_rule("MulNoNan", "a", "b", lambda dy, c: mul_no_nan(dy, c.b))
_rule("MulNoNan", "b", "a", lambda dy, c: mul_no_nan(dy, c.a))
_rule("Xdivy", "a", "b", lambda dy, c: _xdivy(dy, c.b))
_rule("Xdivy", "b", "b out", lambda dy, c: neg(_xdivy(mul_no_nan(dy, c.out), c.b)))
_rule("RealDiv", "a", "b", lambda dy, c: _xdivy(dy, c.b))
_rule("RealDiv", "b", "b out", lambda dy, c: neg(_xdivy(mul_no_nan(dy, c.out), c.b)))
_rule("DivNoNan", "a", "b", lambda dy, c: where(equal(c.b, 0), 0, _xdivy(dy, c.b)))
_rule("DivNoNan", "b", "b out", lambda dy, c: neg(_xdivy(mul_no_nan(dy, c.out), c.b)))
_rule("Mod", "a", "", lambda dy, c: dy)
_rule("Mod", "b", "a b", lambda dy, c: neg(mul_no_nan(dy, floor_div(c.a, c.b))))
_rule("Pow", "a", "a b", _pow_base)
_rule("Pow", "b", "a out", _pow_exponent)
_rule("SquaredDifference", "a", "a b", lambda dy, c: mul_no_nan(mul_no_nan(dy, 2), sub(c.a, c.b)))
_rule("SquaredDifference", "b", "a b", lambda dy, c: mul_no_nan(mul_no_nan(dy, 2), sub(c.b, c.a)))
_rule("Maximum", "a", "a b", lambda dy, c: where(greater_equal(c.a, c.b), dy, 0))
_rule("Maximum", "b", "a b", lambda dy, c: where(less(c.a, c.b), dy, 0))
_rule("Minimum", "a", "a b", lambda dy, c: where(less_equal(c.a, c.b), dy, 0))
_rule("Minimum", "b", "a b", lambda dy, c: where(greater(c.a, c.b), dy, 0))
_rule("Atan2", "a", "a b", lambda dy, c: mul_no_nan(dy, _atan2_slope(c.b, c.a)))
_rule("Atan2", "b", "a b", lambda dy, c: neg(mul_no_nan(dy, _atan2_slope(c.a, c.b))))
_rule("Hypot", "x1", "x1 x2", lambda dy, c: mul_no_nan(dy, _hypot_slope(c.x1, c.x2)))
_rule("Hypot", "x2", "x1 x2", lambda dy, c: mul_no_nan(dy, _hypot_slope(c.x2, c.x1)))
_rule("Logaddexp", "x1", "x1 x2", lambda dy, c: mul_no_nan(dy, _logaddexp_slope(c.x1, c.x2)))
_rule("Logaddexp", "x2", "x1 x2", lambda dy, c: mul_no_nan(dy, _logaddexp_slope(c.x2, c.x1)))
_rule("Select", "t", "condition", lambda dy, c: where(c.condition, dy, 0))
_rule("Select", "e", "condition", lambda dy, c: where(c.condition, 0, dy))

_rule("Neg", "x", "", lambda dy, c: neg(dy))
_rule("Abs", "x", "x out", _abs)
_rule("Square", "x", "x", lambda dy, c: mul_no_nan(dy, add(c.x, c.x)))
_rule("Reciprocal", "x", "out", lambda dy, c: neg(mul_no_nan(mul_no_nan(dy, c.out), c.out)))
_rule("Sqrt", "x", "out", lambda dy, c: _xdivy(dy, add(c.out, c.out)))
_rule("Rsqrt", "x", "out", lambda dy, c: mul_no_nan(mul_no_nan(mul(dy, -0.5), c.out), square(c.out)))
_rule("Exp", "x", "out", lambda dy, c: mul_no_nan(dy, c.out))
_rule("Expm1", "x", "x", lambda dy, c: mul_no_nan(dy, exp(c.x)))
_rule("Log", "x", "x", lambda dy, c: _xdivy(dy, c.x))
_rule("Log1p", "x", "x", lambda dy, c: _xdivy(dy, add(c.x, 1)))
_rule("Log2", "x", "x", lambda dy, c: _xdivy(mul(dy, 1 / math.log(2)), c.x))
_rule("Log10", "x", "x", lambda dy, c: _xdivy(mul(dy, 1 / math.log(10)), c.x))
_rule("Sin", "x", "x", lambda dy, c: mul_no_nan(dy, cos(c.x)))
_rule("Cos", "x", "x", lambda dy, c: neg(mul_no_nan(dy, sin(c.x))))
_rule("Tan", "x", "out", lambda dy, c: mul_no_nan(dy, add(square(c.out), 1)))
_rule("Asin", "x", "x", lambda dy, c: mul_no_nan(dy, rsqrt(_one_minus_square(c.x))))
_rule("Acos", "x", "x", lambda dy, c: neg(mul_no_nan(dy, rsqrt(_one_minus_square(c.x)))))
_rule("Atan", "x", "x", lambda dy, c: _xdivy(dy, add(square(c.x), 1)))
_rule("Sinh", "x", "x", lambda dy, c: mul_no_nan(dy, cosh(c.x)))
_rule("Cosh", "x", "x", lambda dy, c: mul_no_nan(dy, sinh(c.x)))
_rule("Tanh", "x", "out", lambda dy, c: run_kernel("TanhGrad", {"dy": dy, "y": c.out}))
_rule("Asinh", "x", "out", lambda dy, c: _xdivy(dy, cosh(c.out)))
_rule("Acosh", "x", "out", lambda dy, c: _xdivy(dy, sinh(c.out)))
_rule("Atanh", "x", "x", lambda dy, c: _xdivy(dy, _one_minus_square(c.x)))
_rule(
    "Erf", "x", "x", lambda dy, c: mul_no_nan(mul_no_nan(dy, 2 / math.sqrt(math.pi)), exp(neg(square(c.x))))
)
_rule("NormalCdf", "x", "x", lambda dy, c: mul_no_nan(dy, _normal_density(c.x)))
_rule("NanToNum", "x", "x", lambda dy, c: where(isfinite(c.x), dy, 0))

_rule("Relu", "x", "out", lambda dy, c: _relu_grad(dy, c.out))
_rule("Relu6", "x", "out", lambda dy, c: where(less(c.out, 6), _relu_grad(dy, c.out), 0))
_rule("LeakyRelu", "x", "x", lambda dy, c: _leaky(dy, c.x, c.plan.geometry.constants[0].item()))
_rule("Prelu", "x", "x alpha", lambda dy, c: _leaky(dy, c.x, c.alpha))
_rule("Prelu", "alpha", "x", lambda dy, c: mul_no_nan(dy, minimum(c.x, 0)))
_rule("Elu", "x", "x", lambda dy, c: mul_no_nan(dy, _elu_slope(c.x, 1)))
_rule("Selu", "x", "x", lambda dy, c: mul_no_nan(mul_no_nan(dy, SELU_SCALE), _elu_slope(c.x, SELU_ALPHA)))
_rule("Sigmoid", "x", "out", lambda dy, c: run_kernel("SigmoidGrad", {"dy": dy, "y": c.out}))
_rule("Silu", "x", "x", lambda dy, c: mul_no_nan(dy, _silu_slope(c.x)))
_rule("Gelu", "x", "x", lambda dy, c: mul_no_nan(dy, _gelu_slope(c.x)))
_rule("Softplus", "x", "x", lambda dy, c: mul_no_nan(dy, sigmoid(c.x)))
_rule("LogSigmoid", "x", "x", lambda dy, c: mul_no_nan(dy, sigmoid(neg(c.x))))
_rule("ClipByValue", "x", "x", _clip)
_rule("ReluGrad", "dy", "x", lambda dy, c: _relu_grad(dy, c.x))
_rule("SigmoidGrad", "dy", "y", lambda dy, c: run_kernel("SigmoidGrad", {"dy": dy, "y": c.y}))
_rule("SigmoidGrad", "y", "dy y", lambda dy, c: mul_no_nan(mul_no_nan(dy, c.dy), sub(1, mul(c.y, 2))))
_rule("TanhGrad", "dy", "y", lambda dy, c: run_kernel("TanhGrad", {"dy": dy, "y": c.y}))
_rule("TanhGrad", "y", "dy y", lambda dy, c: mul_no_nan(mul_no_nan(dy, c.dy), mul(c.y, -2)))

_rule("Complex", "real", "", lambda dy, c: real(dy))
_rule("Complex", "imag", "", lambda dy, c: imag(dy))
_rule("Real", "input", "", lambda dy, c: dy)
_rule("Imag", "input", "", lambda dy, c: complex(0, dy) if c.input.dtype is COMPLEX64 else None)
_rule("Conj", "x", "", lambda dy, c: conj(dy))

_rule("ReluGrad", "x", "", lambda dy, c: None)
for _steps in ("Floor", "Ceil", "Round", "Sign", "Step", "FloorDiv"):
    for _input in ROWS[_steps].inputs:
        _rule(_steps, _input, "", lambda dy, c: None)
