"""Axis arguments, and tensors seen as (outer, size, inner) around the axes that an op works along."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tensorkit.core import checks
from tensorkit.core.plan import Shape


def one_axis(axis: Any, rank: int, name: str = "axis") -> int:
    """An axis counted from the front."""
    found = checks.integer(axis, name)
    if not -rank <= found < rank:
        raise ValueError(f"{name} {found} is out of range for rank {rank}")
    return found % rank


def some_axes(axis: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    """One axis, several, or all for None."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple(one_axis(each, rank, name) for each in checks.integers(axis, name))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name} {axis} names an axis twice")
    return axes


class Along(NamedTuple):
    outer: int
    size: int
    inner: int

    @classmethod
    def of(cls, shape: Shape, axis: int) -> Along:
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


class Reduction(NamedTuple):
    axes: tuple[int, ...]
    size: int  # how many values make one result
    passes: tuple[Along, ...]  # each removes a run of neighbouring axes from what the last one left

    @classmethod
    def of(cls, shape: Shape, axes: tuple[int, ...]) -> Reduction:
        runs: list[tuple[int, bool]] = []
        for axis, size in enumerate(shape):
            if runs and runs[-1][1] == (axis in axes):
                runs[-1] = (runs[-1][0] * size, axis in axes)
            elif size != 1:
                runs.append((size, axis in axes))
        passes = []
        while any(reduced for _, reduced in runs):
            longest = max(range(len(runs)), key=lambda i: runs[i][::-1])  # it leaves the least to do
            passes.append(Along.of(tuple(size for size, _ in runs), longest))
            del runs[longest]
        count = math.prod(shape[axis] for axis in axes)
        return cls(axes, count, tuple(passes) or (Along(1, 1, math.prod(shape)),))


class Scan(NamedTuple):
    along: Along
    exclusive: bool
    reverse: bool


class Lookup(NamedTuple):
    """Pairs a table (batch, outer, size, inner) with its rows (batch, outer, picks, inner).

    Indices of shape (batch, picks) say which row of the table each one is.
    """

    batch: int
    outer: int
    size: int
    picks: int
    inner: int
    skips_negative: bool = False  # a negative index then stands for no row, and is no error

    def check(self, lowest: int, highest: int) -> None:
        """Refuse indices that span this range."""
        if highest >= self.size or (lowest < 0 and not self.skips_negative):
            index = highest if highest >= self.size else lowest
            raise IndexError(f"index {index} is out of range for an axis of size {self.size}")


class Standardising(NamedTuple):
    """Layer normalisation of contiguous rows."""

    size: int
    epsilon: float
