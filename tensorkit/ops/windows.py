"""The options that pooling, dilation and convolution share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same"] | int | Sequence[Sequence[int]]
Rounding: TypeAlias = Literal["floor", "round", "ceil"]


def channels_last(op: str, data_format: str, expected: str) -> None:
    if data_format != expected:
        raise ValueError(
            f"{op}: data_format must be {expected!r}, got {data_format!r}: transpose the input first"
        )
