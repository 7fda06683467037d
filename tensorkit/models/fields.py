"""Reading JSON that may hold anything, and errors that say where."""

from __future__ import annotations

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Any, TypeVar

from tensorkit.core.checks import MAX_RANK, UnknownValueError

T = TypeVar("T")

_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}
_KINDS = (UnknownValueError, TypeError, IndexError, MemoryError)
ERRORS = (ValueError, TypeError, IndexError, MemoryError, ArithmeticError, RecursionError)

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 240, 3
show = _brief.repr  # short, and with control characters escaped


def expect(value: Any, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} must be {_NAMES[kind]}, got {show(value)}")
    return value


def field(owner: dict[str, Any], key: str, kind: type[T], default: T | None = None) -> T:
    """A member of an object. Without a default it must be there."""
    value = owner.get(key)
    return default if value is None and default is not None else expect(value, kind, key)


def items(owner: dict[str, Any], key: str, kind: type[T], *, required: bool = False) -> list[T]:
    values = field(owner, key, list, None if required else [])
    for value in values:
        if type(value) is not kind:
            expect(value, kind, f"each item of {key}")
    return values


def sizes(values: Any, what: str) -> tuple[int | None, ...]:
    """A shape, in which null and -1 stand for an unknown size."""
    if len(expect(values, list, what)) > MAX_RANK:
        raise ValueError(f"{what} has more axes than the limit of {MAX_RANK}")
    if not all(n is None or (type(n) is int and -1 <= n < 2**31) for n in values):
        raise ValueError(f"{what} must hold sizes from 0 to the limit of {2**31 - 1:,}, got {show(values)}")
    return tuple(None if n == -1 else n for n in values)


def located(error: Exception, place: str) -> Exception:
    """The same kind of error, with a place before its text."""
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), ValueError)
    return kind(f"{place}: {str(error) or type(error).__name__}")


@contextlib.contextmanager
def inside(place: str) -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise located(error, place).with_traceback(error.__traceback__) from error.__cause__
