"""The options that pooling, dilation and convolution share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[Sequence[int]]


def channels_last(op: str, data_format: str, expected: str) -> None:
    if data_format != expected:
        raise ValueError(
            f"{op}: data_format must be {expected!r}, got {data_format!r}: transpose the input first"
        )
