"""Kernels that take several passes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorkit.core.registry import Run


def chain(passes: Sequence[Run]) -> Run:
    """Feed each pass the output of the one before."""
    return functools.reduce(lambda first, second: lambda buffer: second(first(buffer)), passes)
