"""The table of elementwise kernels, which the plans and all backends are made from.

A row's `floats` and `integers` are OpenCL C expressions in the operands a, b and c. They serve
scalars and vectors alike: `T` is the operands' type, and a test gives any non-zero value for true.
The C backend finds its version in src_c/kernels/elementwise/ by the row's name.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array, DType

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Row(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    rule: str  # how the dtypes follow from the inputs': see ops/elementwise/operands.py
    numpy: Callable[..., Any]
    floats: str | None = None
    integers: str | None = None
    takes_complex: bool = False
    attrs: tuple[tuple[str, float], ...] = ()  # numbers that become constants, with their defaults
    cost: int = 1  # per element, in additions. A dear row is worth a thread sooner


class Formula(NamedTuple):
    """Rows on floats that the host runs as one: see ops/elementwise/one_pass.py."""

    numpy: Callable[..., Any]
    inputs: int
    numbers: int = 0


def _huber(a: Array, b: Array, c: Array) -> Any:
    slope = np.clip(a - b, -c, c)
    return slope * (a - b - slope / 2)


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    # A negative power of an integer drops its fraction, as a cast would.
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


def _whole(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda a: function(a) if a.dtype.kind == "f" else a


def _zero_for_nan(values: Array, *weights: Array) -> Any:
    """`values`, but 0 where a weight is 0. Only a NaN needs replacing, and most results have none."""
    if np.isnan(values).any():
        for weight in weights:
            values = np.where(weight == 0, 0, values)
    return values


def _sigmoid(a: Array) -> Any:
    small = np.exp(-np.abs(a))
    return np.where(a < 0, small, 1) / (1 + small)


def _normal_cdf(a: Array) -> Any:
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(a.astype(np.float64) * -math.sqrt(0.5)), np.float64) / 2


def _gated(gate: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda a: np.where(a == -np.inf, 0, a) * gate(a)


def _log10(a: Array) -> Any:
    """Exact at each power of 10 that the dtype holds to its full precision, which NumPy does not promise."""
    y, info = np.log10(a), np.finfo(a.dtype)
    exponents = range(math.ceil(math.log10(info.tiny)), math.ceil(math.log10(info.max)))
    whole = np.clip(np.nan_to_num(np.rint(y)), exponents[0], exponents[-1])
    return np.where(_powers_of_ten(exponents, a.dtype)[whole.astype(int) - exponents[0]] == a, whole, y)


@functools.cache
def _powers_of_ten(exponents: range, dtype: DType) -> Array:
    return np.array([float(f"1e{k}") for k in exponents], dtype)


def _log2(a: Array) -> Any:
    fraction, exponent = np.frexp(a)
    return np.where(fraction == 0.5, (exponent - 1).astype(a.dtype), np.log2(a))


def _nan_to_num(a: Array, b: Array, c: Array) -> Any:
    return np.where(np.isnan(a), b, np.where(np.isinf(a), np.where(a > 0, c, -c), a))


def _complex(a: Array, b: Array) -> Array:
    out = np.empty(np.broadcast_shapes(a.shape, b.shape), np.complex64)
    out.real, out.imag = a, b  # a + 1j * b would turn an infinite b into a NaN real part
    return out


DIVISIONS = (
    "RealDiv",
    "Xdivy",
    "DivNoNan",
    "Reciprocal",
)  # slower than an addition, unless memory is the limit
_X, _AB = ("x",), ("a", "b")

# fmt: off
ROWS = {
    "Add": Row("add", _AB, "number", np.add, "a + b", "WRAP(a, +, b)", True),
    "Sub": Row("sub", _AB, "number", np.subtract, "a - b", "WRAP(a, -, b)", True),
    "Multiply": Row("mul", _AB, "same", np.multiply, "a * b", "WRAP(a, *, b)", True),
    "MulNoNan": Row("mul", _AB, "float", lambda a, b: _zero_for_nan(a * b, a, b),
                    "a == 0 || b == 0 ? (T)0 : a * b", None, True),
    "Xdivy": Row("div", _AB, "float", lambda a, b: _zero_for_nan(a / b, a),
                 "a == 0 ? (T)0 : a / b", None, True),
    "RealDiv": Row("div", _AB, "float", np.divide, "a / b", None, True),
    "DivNoNan": Row("div_no_nan", _AB, "float", lambda a, b: np.where(b == 0, 0, a / b),
                    "b == 0 ? (T)0 : a / b", None, True),
    "FloorDiv": Row("floor_div", _AB, "number", np.floor_divide, "floor_div(a, b)", "floor_div(a, b)",
                    cost=4),
    "Mod": Row("mod", _AB, "number", np.mod, "floor_mod(a, b)", "floor_mod(a, b)", cost=4),
    "Pow": Row("pow", _AB, "number", _power, "b == 2 ? a * a : pow(a, b)", "power(a, b)", True, cost=4),
    "SquaredDifference": Row("squared_difference", _AB, "number", lambda a, b: np.square(a - b),
                             "(a - b) * (a - b)", "WRAP(WRAP(a, -, b), *, WRAP(a, -, b))"),
    "Maximum": Row("maximum", _AB, "same", np.maximum, "a > b || a != a ? a : b", "max(a, b)"),
    "Minimum": Row("minimum", _AB, "same", np.minimum, "a < b || a != a ? a : b", "min(a, b)"),
    "Atan2": Row("atan2", _AB, "float", np.arctan2, "atan2(a, b)", cost=4),
    "BitwiseAnd": Row("bitwise_and", _AB, "bits", np.bitwise_and, None, "a & b"),
    "BitwiseOr": Row("bitwise_or", _AB, "integers", np.bitwise_or, None, "a | b"),
    "BitwiseXor": Row("bitwise_xor", _AB, "integers", np.bitwise_xor, None, "a ^ b"),
    "LeftShift": Row("left_shift", _AB, "integers", np.left_shift, None,
                     "b < 0 || b > 63 ? (T)0 : WRAP(a, <<, b)"),
    "RightShift": Row("right_shift", _AB, "integers", lambda a, b: np.where(b < 0, 0, a >> b), None,
                      "b < 0 ? (T)0 : a >> min(b, (T)63)"),
    "Hypot": Row("hypot", ("x1", "x2"), "float", np.hypot, "hypot(a, b)", cost=4),
    "Logaddexp": Row("logaddexp", ("x1", "x2"), "float", np.logaddexp, "logaddexp(a, b)", cost=4),

    "Equal": Row("equal", _AB, "test", np.equal, "a == b", "a == b", True),
    "NotEqual": Row("not_equal", _AB, "test", np.not_equal, "a != b", "a != b", True),
    "Less": Row("less", _AB, "test", np.less, "a < b", "a < b"),
    "LessEqual": Row("less_equal", _AB, "test", np.less_equal, "a <= b", "a <= b"),
    "Greater": Row("greater", _AB, "test", np.greater, "a > b", "a > b"),
    "GreaterEqual": Row("greater_equal", _AB, "test", np.greater_equal, "a >= b", "a >= b"),
    "IsNan": Row("isnan", _X, "test", np.isnan, "a != a", "(T)0", True),
    "IsInf": Row("isinf", _X, "test", np.isinf, "fabs(a) == INFINITY", "(T)0", True, cost=4),
    "IsFinite": Row("isfinite", _X, "test", np.isfinite, "fabs(a) < INFINITY", "(T)1", True, cost=4),
    "LogicalAnd": Row("logical_and", _AB, "logic", np.logical_and, None, "a && b"),
    "LogicalOr": Row("logical_or", _AB, "logic", np.logical_or, None, "a || b"),
    "LogicalXor": Row("logical_xor", _AB, "logic", np.logical_xor, None, "(a == 0) != (b == 0)"),
    "LogicalNot": Row("logical_not", _X, "logic", np.logical_not, None, "a == 0"),
    "Select": Row("where", ("condition", "t", "e"), "select", lambda a, b, c: np.where(a != 0, b, c),
                  "a != 0 ? b : c", "a != 0 ? b : c", True),

    "Neg": Row("neg", _X, "number", np.negative, "-a", "WRAP((T)0, -, a)", True),
    "Abs": Row("abs", _X, "part", np.abs, "fabs(a)", "a < 0 ? WRAP((T)0, -, a) : a", True, cost=4),
    "Sign": Row("sign", _X, "number", lambda a: (a > 0).astype(a.dtype) - (a < 0),
                "a > 0 ? (T)1 : a < 0 ? (T)-1 : (T)0", "clamp(a, (T)-1, (T)1)"),
    "Square": Row("square", _X, "number", np.square, "a * a", "WRAP(a, *, a)", True),
    "Floor": Row("floor", _X, "same", _whole(np.floor), "floor(a)", "a", cost=4),
    "Ceil": Row("ceil", _X, "same", _whole(np.ceil), "ceil(a)", "a", cost=4),
    "Round": Row("round", _X, "same", _whole(np.rint), "rint(a)", "a", cost=4),
    "Reciprocal": Row("reciprocal", _X, "float", np.reciprocal, "1 / a", None, True),
    "Sqrt": Row("sqrt", _X, "float", np.sqrt, "sqrt(a)", None, True, cost=4),
    "Rsqrt": Row("rsqrt", _X, "float", lambda a: 1 / np.sqrt(a), "1 / sqrt(a)", None, True, cost=4),
    "Exp": Row("exp", _X, "float", np.exp, "exp(a)", None, True, cost=4),
    "Expm1": Row("expm1", _X, "float", np.expm1, "expm1(a)", None, True, cost=4),
    "Log": Row("log", _X, "float", np.log, "log(a)", None, True, cost=4),
    "Log1p": Row("log1p", _X, "float", np.log1p, "log1p(a)", None, True, cost=4),
    "Log2": Row("log2", _X, "float", _log2, "exact_log2(a)", cost=4),
    "Log10": Row("log10", _X, "float", _log10, "exact_log10(a)", cost=4),
    "Sin": Row("sin", _X, "float", np.sin, "sin(a)", None, True, cost=4),
    "Cos": Row("cos", _X, "float", np.cos, "cos(a)", None, True, cost=4),
    "Tan": Row("tan", _X, "float", np.tan, "tan(a)", None, True, cost=4),
    "Asin": Row("asin", _X, "float", np.arcsin, "asin(a)", cost=4),
    "Acos": Row("acos", _X, "float", np.arccos, "acos(a)", cost=4),
    "Atan": Row("atan", _X, "float", np.arctan, "atan(a)", cost=4),
    "Sinh": Row("sinh", _X, "float", np.sinh, "sinh(a)", None, True, cost=4),
    "Cosh": Row("cosh", _X, "float", np.cosh, "cosh(a)", None, True, cost=4),
    "Tanh": Row("tanh", _X, "float", np.tanh, "tanh(a)", None, True, cost=4),
    "Asinh": Row("asinh", _X, "float", np.arcsinh, "asinh(a)", cost=4),
    "Acosh": Row("acosh", _X, "float", np.arccosh, "acosh(a)", cost=4),
    "Atanh": Row("atanh", _X, "float", np.arctanh, "atanh(a)", cost=4),
    "Erf": Row("erf", _X, "float", np.frompyfunc(math.erf, 1, 1), "erf(a)", cost=4),
    "NormalCdf": Row("gelu", _X, "float", _normal_cdf, "normal_cdf(a)", cost=4),
    "NanToNum": Row("nan_to_num", _X, "float", _nan_to_num,
                    "a != a ? b : a == INFINITY ? c : a == -INFINITY ? -c : a",
                    attrs=(("nan", 0), ("posinf", math.inf))),

    "Relu": Row("relu", _X, "number", lambda a: np.maximum(a, 0), "a < 0 ? (T)0 : a", "max(a, (T)0)"),
    "Relu6": Row("relu6", _X, "number", lambda a: np.clip(a, 0, 6),
                 "a < 0 ? (T)0 : a > 6 ? (T)6 : a", "clamp(a, (T)0, (T)6)"),
    "LeakyRelu": Row("leaky_relu", _X, "float", lambda a, b: np.where(a < 0, a * b, a),
                     "a < 0 ? a * b : a", attrs=(("alpha", 0.2),)),
    "Prelu": Row("prelu", ("x", "alpha"), "float", lambda a, b: np.where(a < 0, a * b, a),
                 "a < 0 ? a * b : a"),
    "Elu": Row("elu", _X, "float", lambda a: np.where(a < 0, np.expm1(a), a), "a < 0 ? expm1(a) : a", cost=4),
    "Selu": Row("selu", _X, "float", lambda a: SELU_SCALE * np.where(a < 0, SELU_ALPHA * np.expm1(a), a),
                f"{SELU_SCALE}f * (a < 0 ? {SELU_ALPHA}f * expm1(a) : a)", cost=4),
    "Sigmoid": Row("sigmoid", _X, "float", _sigmoid, "sigmoid(a)", cost=4),
    "Silu": Row("silu", _X, "float", _gated(_sigmoid), "gated(a, sigmoid(a))", cost=4),
    "Gelu": Row("gelu", _X, "float", _gated(_normal_cdf), "gated(a, normal_cdf(a))", cost=4),
    "Softplus": Row("softplus", _X, "float", lambda a: np.logaddexp(a, 0), "softplus(a)", cost=4),
    "LogSigmoid": Row("log_sigmoid", _X, "float", lambda a: -np.logaddexp(-a, 0), "-softplus(-a)", cost=4),
    "Step": Row("step", _X, "number", lambda a, b: np.where(a > 0, 1, np.where(a != a, a, b)),
                "a > 0 ? (T)1 : a != a ? a : b", "a > 0 ? (T)1 : b", attrs=(("alpha", 0),)),
    "ClipByValue": Row("clip_by_value", _X, "number", np.clip, "a < b ? b : a > c ? c : a", "clamp(a, b, c)",
                       attrs=(("clip_value_min", -math.inf), ("clip_value_max", math.inf))),
    "ReluGrad": Row("relu", ("dy", "x"), "float", lambda a, b: np.where(b > 0, a, 0), "b > 0 ? a : (T)0"),
    "SigmoidGrad": Row("sigmoid", ("dy", "y"), "float", lambda a, b: _zero_for_nan(a * b * (1 - b), a),
                       "a == 0 ? (T)0 : a * b * (1 - b)"),
    "TanhGrad": Row("tanh", ("dy", "y"), "float", lambda a, b: _zero_for_nan(a * (1 - b * b), a),
                    "a == 0 ? (T)0 : a * (1 - b * b)", None, True),

    "Complex": Row("complex", ("real", "imag"), "pair", _complex),
    "Real": Row("real", ("input",), "part", np.real, "a", "a", True),
    "Imag": Row("imag", ("input",), "part", np.imag, "(T)0", "(T)0", True),
    "Conj": Row("conj", _X, "same", np.conj, "a", "a", True),
}
# fmt: on

# Those that are a single row differ from it in giving float32 for float16.
FORMULAS = {
    "product": Formula(np.multiply, 2),
    "weighted": Formula(ROWS["MulNoNan"].numpy, 2),
    "absolute_error": Formula(lambda a, b: np.abs(a - b), 2),
    "squared_error": Formula(ROWS["SquaredDifference"].numpy, 2),
    "huber": Formula(_huber, 2, 1),
    "sum_of_three": Formula(lambda a, b, c: a + b + c, 3),
    "scaled_difference": Formula(lambda a, b, c: (a - b) * c, 3),
    "lerp": Formula(lambda a, b, c: a + (b - a) * c, 3),
}
