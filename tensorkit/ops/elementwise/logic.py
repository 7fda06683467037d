"""Comparisons, logic and choosing by a condition."""

from __future__ import annotations

from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import BOOL
from tensorkit.core.masks import true_coordinates
from tensorkit.core.shortcuts import with_shortcuts
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, wrap
from tensorkit.ops.elementwise.operands import binary, operands


def truth(x: TensorLike, op: str) -> Tensor:
    """An argument that must be bool. Python numbers and lists have no dtype, so they count as Python's do."""
    given = as_tensor(x, op, keep_float64=True)
    return wrap(given.numpy().astype(BOOL)) if isinstance(x, int | float | list | tuple) else given


@with_shortcuts
def equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a == b` element by element.

    NaN equals nothing, not even itself.

    Args:
        a: A tensor of any shape, or a number.
        b: A tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.equal([1, 2, 3], 2).tolist()
    [False, True, False]
    """
    return binary("Equal", a, b)


@with_shortcuts
def not_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a != b` element by element.

    NaN equals nothing, not even itself.

    Args:
        a: A tensor of any shape, or a number.
        b: A tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.not_equal([1, 2, 3], 2).tolist()
    [True, False, True]
    """
    return binary("NotEqual", a, b)


@with_shortcuts
def less(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a < b` element by element.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.less([1, 2, 3], 2).tolist()
    [True, False, False]
    """
    return binary("Less", a, b)


@with_shortcuts
def less_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a <= b` element by element.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.less_equal([1, 2, 3], 2).tolist()
    [True, True, False]
    """
    return binary("LessEqual", a, b)


@with_shortcuts
def greater(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a > b` element by element.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.greater([1, 2, 3], 2).tolist()
    [False, False, True]
    """
    return binary("Greater", a, b)


@with_shortcuts
def greater_equal(a: TensorLike, b: TensorLike) -> Tensor:
    """Test `a >= b` element by element.

    Args:
        a: A real tensor of any shape, or a number.
        b: A real tensor that broadcasts against `a`, or a number.

    Returns:
        A bool tensor of the broadcast shape.

    >>> tk.greater_equal([1, 2, 3], 2).tolist()
    [False, True, True]
    """
    return binary("GreaterEqual", a, b)


@with_shortcuts
def isnan(x: TensorLike) -> Tensor:
    """Whether each element is NaN.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A bool tensor of the shape of `x`.

    >>> tk.isnan([1.0, np.inf, np.nan]).tolist()
    [False, False, True]
    """
    return run_kernel("IsNan", {"x": x})


@with_shortcuts
def isinf(x: TensorLike) -> Tensor:
    """Whether each element is infinite.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A bool tensor of the shape of `x`.

    >>> tk.isinf([1.0, np.inf, np.nan]).tolist()
    [False, True, False]
    """
    return run_kernel("IsInf", {"x": x})


@with_shortcuts
def isfinite(x: TensorLike) -> Tensor:
    """Whether each element is neither infinite nor NaN.

    Args:
        x: A tensor of any shape and dtype.

    Returns:
        A bool tensor of the shape of `x`.

    >>> tk.isfinite([1.0, np.inf, np.nan]).tolist()
    [True, False, False]
    """
    return run_kernel("IsFinite", {"x": x})


@with_shortcuts
def logical_and(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether both of two bools are true.

    Args:
        a: A bool tensor of any shape. Python numbers and lists count as true where they are not 0.
        b: Bools that broadcast against `a`.

    Returns:
        A bool tensor of the broadcast shape.

    Raises:
        TypeError: If a tensor or an array is not bool.

    >>> tk.logical_and([True, False], True).tolist()
    [True, False]
    """
    return binary("LogicalAnd", truth(a, "logical_and"), truth(b, "logical_and"))


@with_shortcuts
def logical_or(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether either of two bools is true.

    Args:
        a: A bool tensor of any shape. Python numbers and lists count as true where they are not 0.
        b: Bools that broadcast against `a`.

    Returns:
        A bool tensor of the broadcast shape.

    Raises:
        TypeError: If a tensor or an array is not bool.

    >>> tk.logical_or([True, False], False).tolist()
    [True, False]
    """
    return binary("LogicalOr", truth(a, "logical_or"), truth(b, "logical_or"))


@with_shortcuts
def logical_xor(a: TensorLike, b: TensorLike) -> Tensor:
    """Whether exactly one of two bools is true.

    Args:
        a: A bool tensor of any shape. Python numbers and lists count as true where they are not 0.
        b: Bools that broadcast against `a`.

    Returns:
        A bool tensor of the broadcast shape.

    Raises:
        TypeError: If a tensor or an array is not bool.

    >>> tk.logical_xor([True, False], True).tolist()
    [False, True]
    """
    return binary("LogicalXor", truth(a, "logical_xor"), truth(b, "logical_xor"))


@with_shortcuts
def logical_not(x: TensorLike) -> Tensor:
    """The opposite of each bool.

    Args:
        x: A bool tensor of any shape. Python numbers and lists count as true where they are not 0.

    Returns:
        A bool tensor of the shape of `x`.

    Raises:
        TypeError: If a tensor or an array is not bool.

    >>> tk.logical_not([True, False]).tolist()
    [False, True]
    """
    return run_kernel("LogicalNot", {"x": truth(x, "logical_not")})


@with_shortcuts
def where(condition: TensorLike, a: TensorLike | None = None, b: TensorLike | None = None) -> Tensor:
    """Choose `a` where `condition` is true and `b` elsewhere, or list the true elements.

    Args:
        condition: A bool tensor of any shape.
        a: The values for true, which broadcast against the others, or a number. Give both `a` and `b` or
            neither.
        b: The values for false, likewise.

    Returns:
        A tensor of the broadcast shape, in the promoted dtype of `a` and `b`. With the condition alone,
        int32 `[count, condition.ndim]`: the coordinates of each true element, in row-major order.

    >>> tk.where([True, False], [1, 2], 0).tolist()
    [1, 0]
    >>> tk.where([[False, True], [True, False]]).tolist()
    [[0, 1], [1, 0]]
    """
    mask = truth(condition, "where")
    if a is not None and b is not None:
        a, b = operands("Select", a, b)
        return run_kernel("Select", {"condition": mask, "t": a, "e": b})
    if a is not None or b is not None:
        raise TypeError("where: give both a and b, or neither")
    if mask.dtype is not BOOL:
        raise TypeError(f"where: condition must be bool, got {mask.dtype}")
    return true_coordinates(mask).to(mask.device)
