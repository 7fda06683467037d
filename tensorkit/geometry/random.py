"""Categorical distributions."""

from __future__ import annotations

from typing import NamedTuple, NoReturn


class Classes(NamedTuple):
    """Rows of weights, one for each of `size` classes."""

    rows: int
    size: int

    def refuse(self) -> NoReturn:
        raise ValueError("each row must give finite chances that are not negative and not all 0")
