"""The Tensor's operators, and the NumPy ufuncs that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tensorkit.core import dtypes
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL
from tensorkit.core.registry import Function
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise import arithmetic, logic, unary
from tensorkit.ops.elementwise.operands import operands
from tensorkit.ops.indexing import index
from tensorkit.ops.layout.slicing import rows
from tensorkit.ops.matmul import matmul
from tensorkit.ops.numpy_calls import call_function, call_ufunc
from tensorkit.ops.shape import clone

# Anything else gets to try its own reflected operator.
_OPERANDS = (float, int, Tensor, np.ndarray, np.generic, complex, list, tuple, range)
_NOT_IMPLEMENTED: Tensor = NotImplemented  # Python then asks the other operand

Binary = Callable[[Any, TensorLike], Tensor]


def attach(name: str, kind: Callable[[Any], Any] = lambda method: method) -> Callable[[Function], Function]:
    """Make a function a member of Tensor: a plain method, or what `kind` makes of it."""

    def register(function: Function) -> Function:
        function.__name__, function.__qualname__ = name, f"Tensor.{name}"
        setattr(Tensor, name, kind(function))
        return function

    return register


def _kernel(name: str) -> Binary:
    """An operator that goes straight to its kernel: on small tensors each Python frame shows."""

    def operator(self: Tensor, other: TensorLike, /) -> Tensor:
        if type(other) is not Tensor:
            if not isinstance(other, _OPERANDS):
                return _NOT_IMPLEMENTED
            self, other = operands(name, self, other)
        return run_kernel(name, {"a": self, "b": other})

    return operator


def _forward(op: Binary) -> Binary:
    def operator(self: Tensor, other: TensorLike, /) -> Tensor:
        return op(self, other) if isinstance(other, _OPERANDS) else _NOT_IMPLEMENTED

    return operator


def _reflected(op: Binary) -> Binary:
    def operator(self: Tensor, other: TensorLike, /) -> Tensor:
        return op(other, self) if isinstance(other, _OPERANDS) else _NOT_IMPLEMENTED

    return operator


def _bitwise(symbol: str, kernel: str, on_bools: Binary | None) -> Binary:
    def op(a: TensorLike, b: TensorLike) -> Tensor:
        with named_errors(f"operator {symbol}"):
            a, b = operands("BitwiseAnd", a, b)
            dtype = dtypes.promote(a.dtype, b.dtype)
            if dtype is BOOL and on_bools:
                return on_bools(a, b)
            if dtype.kind not in "iu":
                raise TypeError(f"the operands must have integer dtypes, got {a.dtype} and {b.dtype}")
            return run_kernel(kernel, {"a": a, "b": b})

    return op


_or = _bitwise("|", "BitwiseOr", logic.logical_or)
_xor = _bitwise("^", "BitwiseXor", logic.logical_xor)
_left_shift = _bitwise("<<", "LeftShift", None)
_right_shift = _bitwise(">>", "RightShift", None)


def _invert(x: Tensor) -> Tensor:
    if x.dtype is BOOL:
        return logic.logical_not(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"operator ~: the operand must have an integer dtype or be bool, got {x.dtype}")
    return (np.iinfo(x.dtype).max if x.dtype.kind == "u" else -1) - x


_UNARY_NAMES = (
    "ceil cos cosh exp expm1 floor isfinite isinf isnan log log1p sign sin sinh sqrt square tan tanh"
)
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(logic if name.startswith("is") else unary, name) for name in _UNARY_NAMES.split()},
    **{"arc" + name: getattr(unary, "a" + name) for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: getattr(logic, name) for name in ("equal", "greater", "greater_equal", "less", "less_equal")},
    "absolute": unary.abs,
    "add": arithmetic.add,
    "arctan2": arithmetic.atan2,
    "bitwise_and": arithmetic.bitwise_and,
    "bitwise_or": _or,
    "bitwise_xor": _xor,
    "conjugate": unary.conj,
    "divide": arithmetic.div,
    "floor_divide": arithmetic.floor_div,
    "invert": _invert,
    "left_shift": _left_shift,
    "matmul": matmul,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "multiply": arithmetic.mul,
    "negative": unary.neg,
    "not_equal": logic.not_equal,
    "power": arithmetic.pow,
    "remainder": arithmetic.mod,
    "right_shift": _right_shift,
    "rint": unary.round,
    "subtract": arithmetic.sub,
}


_BINARY_OPERATORS = {
    "__add__": _kernel("Add"),
    "__sub__": _kernel("Sub"),
    "__mul__": _kernel("Multiply"),
    "__truediv__": _kernel("RealDiv"),
    "__floordiv__": _kernel("FloorDiv"),
    "__mod__": _kernel("Mod"),
    "__pow__": _kernel("Pow"),
    "__and__": _kernel("BitwiseAnd"),
    "__or__": _forward(_or),
    "__xor__": _forward(_xor),
    "__lshift__": _forward(_left_shift),
    "__rshift__": _forward(_right_shift),
    "__matmul__": _forward(matmul),
    "__radd__": _reflected(arithmetic.add),
    "__rsub__": _reflected(arithmetic.sub),
    "__rmul__": _reflected(arithmetic.mul),
    "__rtruediv__": _reflected(arithmetic.div),
    "__rfloordiv__": _reflected(arithmetic.floor_div),
    "__rmod__": _reflected(arithmetic.mod),
    "__rpow__": _reflected(arithmetic.pow),
    "__rand__": _reflected(arithmetic.bitwise_and),
    "__ror__": _reflected(_or),
    "__rxor__": _reflected(_xor),
    "__rlshift__": _reflected(_left_shift),
    "__rrshift__": _reflected(_right_shift),
    "__rmatmul__": _reflected(matmul),
    "__eq__": _kernel("Equal"),
    "__ne__": _kernel("NotEqual"),
    "__lt__": _kernel("Less"),
    "__le__": _kernel("LessEqual"),
    "__gt__": _kernel("Greater"),
    "__ge__": _kernel("GreaterEqual"),
}
for _name, _operator in _BINARY_OPERATORS.items():
    attach(_name, with_shortcuts)(_operator)
# Attaching `__eq__` keeps the hash by identity, so variables can be the keys of a dict.


@attach("__divmod__")
def _divmod(self: Tensor, other: TensorLike) -> tuple[Tensor, Tensor]:
    return self // other, self % other


@attach("__rdivmod__")
def _rdivmod(self: Tensor, other: TensorLike) -> tuple[Tensor, Tensor]:
    return arithmetic.floor_div(other, self), arithmetic.mod(other, self)


@attach("__neg__", with_shortcuts)
def _neg(self: Tensor) -> Tensor:
    return unary.neg(self)


@attach("__pos__", with_shortcuts)
def _pos(self: Tensor) -> Tensor:
    return clone(self)


@attach("__abs__", with_shortcuts)
def _abs(self: Tensor) -> Tensor:
    return unary.abs(self)


@attach("__invert__", with_shortcuts)
def _inverted(self: Tensor) -> Tensor:
    return _invert(self)


@attach("__getitem__", partial(with_shortcuts, counts_masks=True))
def _getitem(self: Tensor, key: Any) -> Tensor:
    return index(self, key)


@attach("__setitem__")
def _setitem(self: Tensor, key: Any, value: Any) -> NoReturn:
    raise TypeError("tensors never change: make a new one with tk.where or tk.tensor_scatter_update")


@attach("__iter__")
def _iter(self: Tensor) -> Iterator[Tensor]:
    if not self.ndim:
        raise TypeError("iter: a tensor of shape () has no rows")
    return rows(self._keep())


@attach("__contains__")
def _contains(self: Tensor, value: Any) -> bool:
    return isinstance(value, _OPERANDS) and bool((self == value).any())


@attach("__array_ufunc__")
def _array_ufunc(self: Tensor, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    # `ndarray + tensor` comes here too, and so stays on the tape.
    name = ufunc.__name__
    if method == "at" and isinstance(inputs[0], Tensor):  # NumPy 1 would write to a read-only array
        raise ValueError(f"numpy.{name}.at cannot change a tensor, which is read-only")
    op = _UFUNCS.get(name)
    if op and method == "__call__" and not options and all(isinstance(x, _OPERANDS) for x in inputs):
        return op(*inputs)
    return call_ufunc(ufunc, method, inputs, options, op)


@attach("__array_function__")
def _array_function(self: Tensor, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return call_function(function, args, kwargs)
