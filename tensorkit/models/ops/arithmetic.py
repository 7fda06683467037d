"""Elementwise ops, reductions, products and norms."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.dtypes import INT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.models.attributes import FLOAT, Type
from tensorkit.models.definitions import Int, Ints, op, require
from tensorkit.models.folding import normalization
from tensorkit.models.network import Traits
from tensorkit.ops import contraction, norms, spectral
from tensorkit.ops.elementwise import activation, arithmetic, logic, unary
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.matmul import matmul
from tensorkit.ops.reduce import reductions, scan, softmax
from tensorkit.ops.shape import reshape

Binary = Callable[[Tensor, Tensor], Tensor]


def softsign(x: Tensor) -> Tensor:
    return x / (unary.abs(x) + 1)


def _truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    return unary.sign(a) * unary.sign(b) * arithmetic.floor_div(unary.abs(a), unary.abs(b))


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    return _truncated_quotient(a, b) if a.dtype.kind == b.dtype.kind == "i" else a / b


def _truncated_remainder(a: Tensor, b: Tensor) -> Tensor:
    return unary.sign(a) * arithmetic.mod(unary.abs(a), unary.abs(b))


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    name.capitalize(): getattr(unary, name)
    for names in (
        (
            "abs",
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atanh",
            "ceil",
            "conj",
            "cos",
            "cosh",
            "erf",
            "exp",
        ),
        (
            "expm1",
            "floor",
            "imag",
            "log",
            "log1p",
            "neg",
            "real",
            "reciprocal",
            "round",
            "rsqrt",
            "sign",
            "sin",
        ),
        ("sinh", "sqrt", "square", "tan", "tanh"),
    )
    for name in names
} | {
    "ComplexAbs": unary.abs,
    "Elu": activation.elu,
    "FFT": spectral.fft,
    "IFFT": spectral.ifft,
    "Inv": unary.reciprocal,
    "IsFinite": logic.isfinite,
    "IsInf": logic.isinf,
    "IsNan": logic.isnan,
    "LogSoftmax": softmax.log_softmax,
    "LogicalNot": logic.logical_not,
    "Relu": activation.relu,
    "Relu6": activation.relu6,
    "Rint": unary.round,
    "Selu": activation.selu,
    "Sigmoid": activation.sigmoid,
    "Softmax": softmax.softmax,
    "Softplus": activation.softplus,
    "Softsign": softsign,
    "StopGradient": stop_gradient,
}
_BINARY: dict[str, Binary] = {
    "Atan2": arithmetic.atan2,
    "BitwiseAnd": arithmetic.bitwise_and,
    "Complex": arithmetic.complex,
    "Div": _quotient,
    "DivNoNan": arithmetic.div_no_nan,
    "FloorDiv": arithmetic.floor_div,
    "FloorMod": arithmetic.mod,
    "Greater": logic.greater,
    "GreaterEqual": logic.greater_equal,
    "Less": logic.less,
    "LessEqual": logic.less_equal,
    "LogicalAnd": logic.logical_and,
    "LogicalOr": logic.logical_or,
    "Maximum": arithmetic.maximum,
    "Minimum": arithmetic.minimum,
    "Mod": _truncated_remainder,
    "MulNoNan": lambda a, b: logic.where(logic.equal(b, 0), 0, a * b),
    "Pow": arithmetic.pow,
    "Prelu": activation.prelu,
    "RealDiv": _quotient,
    "SquaredDifference": arithmetic.squared_difference,
    "TruncateDiv": _truncated_quotient,
    "TruncateMod": _truncated_remainder,
}


def _define_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @op(name)
    def run(x: Tensor) -> Tensor:
        return function(x)


def _define_binary(name: str, function: Binary, **traits: Any) -> None:
    @op(name, **traits)
    def run(x: Tensor, y: Tensor) -> Tensor:
        return function(x, y)


def _define_equality(name: str, function: Binary, if_incompatible: bool) -> None:
    @op(name)
    def run(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
        sizes = zip(x.shape[::-1], y.shape[::-1], strict=False)
        if incompatible_shape_error or all(m == n or 1 in (m, n) for m, n in sizes):
            return function(x, y)
        return cast(if_incompatible, bool)


def _define_reduction(name: str, function: Callable[..., Tensor]) -> None:
    @op(name)
    def run(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
        if not axes:
            return x
        if x.size == 0 and name in ("Max", "Min"):  # which start from the lowest or the highest value
            extreme = np.iinfo(INT32).max if x.dtype.kind == "i" else np.inf
            start = extreme if name == "Min" else -extreme - 1
            return cast(reductions.sum(x, axes, keep_dims), x.dtype) + start
        return cast(function(x, axes, keep_dims), x.dtype)


def _mean(x: Tensor, axes: list[int], keep_dims: bool) -> Tensor:
    if x.dtype.kind != "i":
        return reductions.mean(x, axes, keep_dims)
    total = reductions.sum(x, axes, keep_dims)
    return _truncated_quotient(total, cast(max(x.size // max(total.size, 1), 1), total.dtype))


def _shifted(rank: int, shift: Array) -> tuple[Array, Array]:
    return np.ones_like(shift), shift


for _name, _unary in _UNARY.items():
    _define_unary(_name, _unary)
for _name, _binary in _BINARY.items():
    _define_binary(_name, _binary)
_define_binary("Add", arithmetic.add, affine=_shifted, commutes=True)
_define_binary("AddV2", arithmetic.add, affine=_shifted, commutes=True)
_define_binary("Sub", arithmetic.sub, affine=lambda rank, shift: _shifted(rank, -shift))
_define_binary("Mul", arithmetic.mul, affine=lambda rank, scale: (scale, np.zeros_like(scale)), commutes=True)
_define_equality("Equal", logic.equal, False)
_define_equality("NotEqual", logic.not_equal, True)
for _name in ("Sum", "Prod", "Max", "Min", "All", "Any"):
    _define_reduction(_name, getattr(reductions, _name.lower()))
_define_reduction("Mean", _mean)
_define_reduction("EuclideanNorm", norms.euclidean_norm)


@op("AddN", unused=("N",))
def add_n(first: Tensor, *others: Tensor) -> Tensor:
    return arithmetic.add_n([first, *others])


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return activation.leaky_relu(x, alpha)


@op("ClipByValue")
def clip_by_value(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return arithmetic.maximum(arithmetic.minimum(x, high), low)


def _check_cast(attributes: dict[str, Any]) -> Traits:
    narrows = attributes["DstT"].name in ("DT_HALF", "DT_BFLOAT16")
    require(not (narrows and attributes["Truncate"]), attributes, "DstT", "Truncate")
    return Traits(makes_floats=attributes["DstT"].dtype.kind == "f")


@op("Cast", check=_check_cast)
def cast_to(x: Tensor, *, DstT: Type, SrcT: Type = FLOAT, Truncate: bool = False) -> Tensor:  # noqa: N803
    if x.dtype.kind == "c" and DstT.dtype.kind != "c":
        x = unary.real(x)
    y = cast(x, DstT.dtype)
    if DstT.declared == DstT.dtype:
        return y
    limits = np.iinfo(DstT.declared)  # a narrow integer wraps around, and is then held as an int32
    return arithmetic.mod(y - limits.min, limits.max - limits.min + 1) + limits.min


@op("Select")
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if condition.ndim == 1 and a.ndim > 1:  # it picks rows
        condition = reshape(condition, (condition.size, *[1] * (a.ndim - 1)))
    return logic.where(condition, a, b)


@op("SelectV2")
def select_broadcasting(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return logic.where(condition, a, b)


@op("ArgMax")
def argmax(x: Tensor, axis: Int) -> Tensor:
    return reductions.argmax(x, axis)


@op("ArgMin")
def argmin(x: Tensor, axis: Int) -> Tensor:
    return reductions.argmin(x, axis)


@op("Cumsum")
def cumsum(x: Tensor, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return cast(scan.cumsum(x, axis, exclusive, reverse), x.dtype)


@op("Cumprod")
def cumprod(x: Tensor, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    return cast(scan.cumprod(x, axis, exclusive, reverse), x.dtype)


def _check_matmul(attributes: dict[str, Any]) -> Traits:
    return Traits(is_heavy=True, filter_axes=0 if attributes["transpose_b"] else 1, rank=2)


_PRECISION_HINTS = ("grad_a", "grad_b", "grad_x", "grad_y")


@op("MatMul", check=_check_matmul, unused=_PRECISION_HINTS)
def matrix_product(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"a and b must be matrices, got shapes {a.shape} and {b.shape}")
    return cast(matmul(a, b, transpose_a, transpose_b), a.dtype)


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", is_heavy=True, unused=_PRECISION_HINTS)
def batch_product(a: Tensor, b: Tensor, *, adj_x: bool = False, adj_y: bool = False) -> Tensor:
    if a.ndim < 2 or b.ndim < 2:
        raise ValueError(f"a and b must have rank 2 or more, got shapes {a.shape} and {b.shape}")
    a, b = (
        unary.conj(x) if adjoint and x.dtype.kind == "c" else x for x, adjoint in ((a, adj_x), (b, adj_y))
    )
    return cast(matmul(a, b, adj_x, adj_y), a.dtype)


@op("Einsum", is_heavy=True, unused=("N",))
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    return cast(contraction.einsum(equation, first, *others), first.dtype)


def per_channel(values: Tensor, x: Tensor, data_format: str) -> Tensor:
    """A vector, shaped to broadcast along the channels of `x`."""
    is_first = data_format.startswith("NC")
    if x.ndim < 2 or values.shape != (x.shape[1 if is_first else -1],):
        raise ValueError(f"expected a value for each channel of shape {x.shape}, got shape {values.shape}")
    return reshape(values, (values.size, *[1] * (x.ndim - 2))) if is_first else values


def _check_bias(attributes: dict[str, Any]) -> Traits:
    return Traits(affine=_shifted if attributes["data_format"] == "NHWC" else None)


@op("BiasAdd", "BiasAddV1", check=_check_bias)
def bias_add(x: Tensor, bias: Tensor, *, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Tensor:
    return x + per_channel(bias, x, data_format)


def _check_norm(attributes: dict[str, Any]) -> Traits:
    require(not attributes["is_training"], attributes, "is_training")
    if attributes["data_format"].startswith("NC"):
        return Traits()
    return Traits(affine=lambda rank, *operands: normalization(*operands, epsilon=attributes["epsilon"]))


@op(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    check=_check_norm,
    unused=("exponential_avg_factor",),
)
def batch_norm(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-4,
    data_format: Literal["NHWC", "NCHW", "NDHWC", "NCDHW"] = "NHWC",
    is_training: bool = True,
) -> Tensor:
    # The statistics are not trained by gradients, which could make a variance negative.
    factor = scale * unary.rsqrt(stop_gradient(variance) + epsilon)
    shift = offset - stop_gradient(mean) * factor
    return x * per_channel(factor, x, data_format) + per_channel(shift, x, data_format)


@op("LRN")
def local_response_normalization(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1, alpha: float = 1, beta: float = 0.5
) -> Tensor:
    return norms.local_response_normalization(x, depth_radius, bias, alpha, beta)


def _only(length: list[int]) -> int:
    if len(length) != 1:
        raise ValueError(f"fft_length must hold one size, got {length}")
    return length[0]


@op("RFFT")
def rfft(x: Tensor, length: Ints) -> Tensor:
    return spectral.rfft(x, _only(length))


@op("IRFFT")
def irfft(x: Tensor, length: Ints) -> Tensor:
    return spectral.irfft(x, _only(length))
