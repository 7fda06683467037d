"""Checking the arguments of a draw only once: that takes ten times as long as a small draw."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tensorkit.core.dtypes import SUPPORTED

Prepared = TypeVar("Prepared")

_PLAIN = frozenset([int, str, *map(type, SUPPORTED)])


def remembered(prepare: Callable[..., Prepared]) -> Callable[..., Prepared]:
    """Cache a function of a shape and options, for the calls that have no shortcut."""
    cached = functools.lru_cache(256, typed=True)(prepare)

    def prepared(shape: Any, *options: Any) -> Prepared:
        for value in (*shape, *options) if type(shape) is tuple else (shape, *options):
            kind = type(value)
            if not (kind in _PLAIN or (kind is float and value)):
                return prepare(shape, *options)  # it may change, or be one of two equal zeros
        return cached(shape, *options)

    return prepared
