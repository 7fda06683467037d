"""Argument checks shared by the plans. Their messages get the op's name from `named_errors`.

The engine caches plans by equality, where 2 == 2.0 and 1 == True. So values that compare equal
must be treated alike here. Only the sign of an attr that is zero tells two calls apart.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from tensorkit.core import context
from tensorkit.core.plan import Shape, Spec
from tensorkit.system.extension import native

Option = TypeVar("Option", bound=str)

MAX_RANK = 32  # NumPy 1's limit
PUBLIC_ERRORS = (ValueError, TypeError, IndexError, MemoryError)


class UnknownValueError(TypeError):
    """Something asked for a value that changes from one call of a compiled function to the next."""


def _name_error(op: str, error: BaseException | None, traceback: TracebackType | None) -> None:
    if not isinstance(error, PUBLIC_ERRORS):
        return
    # The outermost name wins: it is the op that the user called.
    cause = vars(error).get("_cause") or str(error)
    if type(error).__str__ is BaseException.__str__ and error.args in ((), (str(error),)):
        error.args = (f"{op}: {cause}",)
        vars(error)["_cause"] = cause
        error.__suppress_context__ = True
    elif type(error).__module__.partition(".")[0] in ("builtins", "numpy"):
        # These make their messages from fields, such as the shape that could not be allocated.
        named = next(base for base in PUBLIC_ERRORS if isinstance(error, base))(f"{op}: {cause}")
        vars(named)["_cause"] = cause
        raise named.with_traceback(traceback) from None
    elif "_cause" not in vars(error):  # the caller may catch it by its class and read its fields
        vars(error)["_cause"] = cause
        error.add_note(f"raised in {op}")


class named_errors:  # noqa: N801  (used as a statement, like contextlib's classes)
    """Start the message of any error of a block with the name of the op. The error keeps its class."""

    __slots__ = ("op",)

    def __init__(self, op: str) -> None:
        self.op = op

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _name_error(self.op, error, traceback)


if native and not TYPE_CHECKING:
    native.start_errors(_name_error)
    named_errors = native.NamedErrors


def integer(value: Any, name: str, least: int | None = None, most: int | None = None) -> int:
    try:
        whole = int(value)
        exact = not isinstance(value, str | bytes) and whole == value
    except UnknownValueError:
        raise
    except (TypeError, ValueError, OverflowError):
        exact = False
    if not exact:
        kind = ValueError if isinstance(value, float) else TypeError
        raise kind(f"{name} must be an integer, got {value!r}")
    if least is not None and whole < least:
        raise ValueError(f"{name} must be at least {least}, got {whole}")
    if most is not None and whole > most:
        raise ValueError(f"{name} must be at most {most}, got {whole}")
    return whole


def integers(
    values: Any, name: str, count: int | None = None, least: int | None = None, most: int | None = None
) -> tuple[int, ...]:
    """A sequence of integers. A lone integer stands for `count` of them."""
    if hasattr(values, "tolist"):
        values = values.tolist()
    if not isinstance(values, tuple | list | range):
        return (integer(values, name, least, most),) * (1 if count is None else count)
    if count is not None and len(values) != count:
        raise ValueError(f"{name} must have {count} entries, got {values!r}")
    return tuple(integer(value, name, least, most) for value in values)


def not_followed(value: Any, name: str) -> None:
    """Refuse a tensor as an option while its gradient is being taken, which would come out as zero."""
    if isinstance(value, list | tuple):
        for item in value:
            not_followed(item, name)
    elif getattr(value, "_id", 0) and context.is_guarded(value):
        raise TypeError(f"{name} has no gradient: pass a number, or tk.stop_gradient of the tensor")


def number(value: Any, name: str) -> float:
    not_followed(value, name)
    try:
        if not isinstance(value, str | bytes):
            return float(value)
    except UnknownValueError:
        raise
    except (TypeError, OverflowError):
        pass
    raise TypeError(f"{name} must be a real number, got {value!r}")


def flag(value: Any, name: str) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def choice(value: Any, name: str, options: Sequence[Option]) -> Option:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")
    return next(option for option in options if option == value)


def rank(spec: Spec, name: str, *ranks: int) -> None:
    if spec.ndim not in ranks:
        raise ValueError(f"{name} must have rank {' or '.join(map(str, ranks))}, got shape {spec.shape}")


def shape_is(spec: Spec, name: str, shape: Shape) -> None:
    if spec.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {spec.shape}")


def real(spec: Spec, name: str) -> None:
    if spec.dtype.kind == "c":
        raise TypeError(f"{name} must be real, got {spec.dtype}")


def floating(spec: Spec, name: str) -> None:
    if spec.dtype.kind != "f":
        raise TypeError(f"{name} must have a float dtype, got {spec.dtype}")


def resolve_shape(shape: Any, old: Shape) -> Shape:
    """A new shape for the elements of `old`, with its -1 worked out."""
    sizes, size = integers(shape, "shape", least=-1), math.prod(old)
    known = math.prod(n for n in sizes if n != -1)
    new = tuple(size // known if n == -1 and known else n for n in sizes)
    if sizes.count(-1) > 1 or -1 in new or math.prod(new) != size:
        raise ValueError(f"shape {sizes} cannot hold the {size} elements of shape {old}")
    return new
