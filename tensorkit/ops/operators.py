"""The Tensor's operators, and the NumPy ufuncs that stand for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np

from tensorkit.core import context, dtypes, registry
from tensorkit.core.checks import named_errors
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL
from tensorkit.core.interop import call_numpy
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise import arithmetic, logic, unary
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.operands import operands
from tensorkit.ops.indexing import index
from tensorkit.ops.matmul import matmul
from tensorkit.ops.shape import clone

# Anything else gets to try its own reflected operator.
_OPERANDS = (float, int, Tensor, np.ndarray, np.generic, complex, list, tuple, range)

Binary = Callable[[Any, TensorLike], Tensor]


def _kernel(name: str) -> Binary:
    """An operator that runs an elementwise kernel in one Python frame: on small tensors each shows."""
    current, known, new = context.current.get, registry.calls.get, object.__new__

    def operator(a: Any, b: Any) -> Any:
        if type(b) is not Tensor:
            if not isinstance(b, _OPERANDS):
                return NotImplemented
            a, b = operands(name, a, b)
        state = current()
        call = known((name, state.backend or context.default_backend, "a", a._spec, "b", b._spec))
        if call is None or state.tapes or state.profiles:
            return run_kernel(name, {"a": a, "b": b})
        # The engine has resolved this call before, and nothing is recording it.
        out = new(Tensor)
        try:
            out._data = call.run(a._data, b._data)
        except Exception:  # TRANSITION
            return run_kernel(name, {"a": a, "b": b})
        out._spec, out._id = call.output, 0
        return out

    return operator


def _forward(op: Binary) -> Binary:
    return lambda a, b: op(a, b) if isinstance(b, _OPERANDS) else NotImplemented


def _reflected(op: Binary) -> Binary:
    return lambda b, a: op(a, b) if isinstance(a, _OPERANDS) else NotImplemented


def _bitwise(symbol: str, on_integers: Callable[[Tensor, Tensor], Tensor], on_bools: Binary | None) -> Binary:
    def op(a: TensorLike, b: TensorLike) -> Tensor:
        with named_errors(f"operator {symbol}"):
            a, b = operands("BitwiseAnd", a, b)
            dtype = dtypes.promote(a.dtype, b.dtype)
            if dtype is BOOL and on_bools:
                return on_bools(a, b)
            if dtype.kind not in "iu":
                raise TypeError(f"the operands must have integer dtypes, got {a.dtype} and {b.dtype}")
            return on_integers(converted(a, dtype), converted(b, dtype))

    return op


def _shifted_right(a: Tensor, b: Tensor) -> Tensor:
    # In two halves, since 2 ** b itself may not fit the dtype.
    bits = arithmetic.minimum(b, 8 * a.dtype.itemsize)
    return a // 2 ** (bits // 2) // 2 ** (bits - bits // 2)


# Integer arithmetic wraps, which makes these exact.
_or = _bitwise("|", lambda a, b: a + b - (a & b), logic.logical_or)
_xor = _bitwise("^", lambda a, b: a + b - 2 * (a & b), logic.logical_xor)
_left_shift = _bitwise("<<", lambda a, b: a * 2**b, None)
_right_shift = _bitwise(">>", _shifted_right, None)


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


class Operators:
    """Members that `tensorkit.methods` attaches to Tensor. `self` is always one."""

    __add__: ClassVar[Binary] = _kernel("Add")
    __sub__: ClassVar[Binary] = _kernel("Sub")
    __mul__: ClassVar[Binary] = _kernel("Multiply")
    __truediv__: ClassVar[Binary] = _kernel("RealDiv")
    __floordiv__: ClassVar[Binary] = _kernel("FloorDiv")
    __mod__: ClassVar[Binary] = _kernel("Mod")
    __pow__: ClassVar[Binary] = _kernel("Pow")
    __and__: ClassVar[Binary] = _kernel("BitwiseAnd")
    __or__: ClassVar[Binary] = _forward(_or)
    __xor__: ClassVar[Binary] = _forward(_xor)
    __lshift__: ClassVar[Binary] = _forward(_left_shift)
    __rshift__: ClassVar[Binary] = _forward(_right_shift)
    __matmul__: ClassVar[Binary] = _forward(matmul)

    __radd__: ClassVar[Binary] = _reflected(arithmetic.add)
    __rsub__: ClassVar[Binary] = _reflected(arithmetic.sub)
    __rmul__: ClassVar[Binary] = _reflected(arithmetic.mul)
    __rtruediv__: ClassVar[Binary] = _reflected(arithmetic.div)
    __rfloordiv__: ClassVar[Binary] = _reflected(arithmetic.floor_div)
    __rmod__: ClassVar[Binary] = _reflected(arithmetic.mod)
    __rpow__: ClassVar[Binary] = _reflected(arithmetic.pow)
    __rand__: ClassVar[Binary] = _reflected(arithmetic.bitwise_and)
    __ror__: ClassVar[Binary] = _reflected(_or)
    __rxor__: ClassVar[Binary] = _reflected(_xor)
    __rlshift__: ClassVar[Binary] = _reflected(_left_shift)
    __rrshift__: ClassVar[Binary] = _reflected(_right_shift)
    __rmatmul__: ClassVar[Binary] = _reflected(matmul)

    __eq__: ClassVar[Binary] = _kernel("Equal")  # type: ignore[assignment]
    __ne__: ClassVar[Binary] = _kernel("NotEqual")  # type: ignore[assignment]
    __lt__: ClassVar[Binary] = _kernel("Less")
    __le__: ClassVar[Binary] = _kernel("LessEqual")
    __gt__: ClassVar[Binary] = _kernel("Greater")
    __ge__: ClassVar[Binary] = _kernel("GreaterEqual")
    __hash__ = object.__hash__  # by identity, so that variables can be the keys of a dict

    def __divmod__(self: Any, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self: Any, other: TensorLike) -> tuple[Tensor, Tensor]:
        return other // self, other % self

    def __neg__(self: Any) -> Tensor:
        return unary.neg(self)

    def __pos__(self: Any) -> Tensor:
        return clone(self)

    def __abs__(self: Any) -> Tensor:
        return unary.abs(self)

    def __invert__(self: Any) -> Tensor:
        return _invert(self)

    def __getitem__(self: Any, key: Any) -> Tensor:
        return index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("tensors never change: make a new one with tk.where or tk.tensor_scatter_update")

    def __iter__(self: Any) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iter: a tensor of shape () has no rows")
        rows = self._keep()
        return (rows[i] for i in range(len(rows)))

    def __contains__(self: Any, value: Any) -> bool:
        return isinstance(value, _OPERANDS) and bool((self == value).any())

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        # `ndarray + tensor` comes here too, and so stays on the tape.
        name = ufunc.__name__
        if method == "at" and isinstance(inputs[0], Tensor):  # NumPy 1 would write to a read-only array
            raise ValueError(f"numpy.{name}.at cannot change a tensor, which is read-only")
        if method != "__call__":
            return call_numpy(getattr(ufunc, method), f"{name}.{method}", inputs, options)
        if name in _UFUNCS and not options and all(isinstance(x, _OPERANDS) for x in inputs):
            return _UFUNCS[name](*inputs)
        return call_numpy(ufunc, name, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return call_numpy(function, function.__name__, args, kwargs)
