"""A median filter's window, and the sorting network that finds the medians of a column of windows.

Windows that lie one below another share most of their rows. So each row is sorted once, the rows that all
the windows share are merged once, and the windows are then split in halves that add their own rows. At each
stage the values that are too low or too high to be a median are dropped. This is the idea of Adams, "Fast
median filters using separable sorting networks" (2021), along one axis.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tensorkit.geometry.window import UNIT_AXIS, Axis, Window

MAX_SIZE = 32767  # so that the taps of a window can be counted in an int32


class Median(NamedTuple):
    """Images, and the odd `rows` and `columns` of the window."""

    batch: int
    height: int
    width: int
    channels: int
    rows: int
    columns: int

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def window(self) -> Window:
        """The window without the taps that never land inside the image."""
        axes = []
        for side, taps in ((self.height, self.rows), (self.width, self.columns)):
            reach = min(taps // 2, max(side - 1, 0))
            axes.append(Axis(side, side, 2 * reach + 1, 1, 1, reach))
        return Window(self.batch, UNIT_AXIS, axes[0], axes[1], self.channels, 2, True)


class Exchange(NamedTuple):
    """The values `low` and `high` are the lesser and the greater of `a` and `b`. None is not needed."""

    low: int | None
    high: int | None
    a: int
    b: int


class Network(NamedTuple):
    """Values are numbered. The first `inputs` are the pixels under the windows, row by row."""

    inputs: int
    exchanges: tuple[Exchange, ...]
    medians: tuple[int, ...]  # from the top window down

    def steps(self, columns: int) -> list[str]:
        """The network as calls of four macros, which C and OpenCL define. A pixel is read when first used."""
        steps, read = [], set()

        def use(value: int) -> str:
            if value < self.inputs and value not in read:
                read.add(value)
                steps.append(f"READ(v{value}, {value // columns}, {value % columns})")
            return f"v{value}"

        for low, high, a, b in self.exchanges:
            operands = f"{use(a)}, {use(b)}"
            for macro, value in (("LOW", low), ("HIGH", high)):
                if value is not None:
                    steps.append(f"{macro}(v{value}, {operands})")
        for window, value in enumerate(self.medians):
            steps.append(f"WRITE({window}, {use(value)})")
        return steps


class _Builder:
    def __init__(self, rows: int, columns: int, windows: int) -> None:
        self.rows, self.columns = rows, columns
        self.inputs = (rows + windows - 1) * columns
        self.made: dict[tuple[int, int], int] = {}  # the lesser of each pair; the greater is the next value

    def exchange(self, a: int, b: int) -> list[int]:
        low = self.made.setdefault((min(a, b), max(a, b)), self.inputs + 2 * len(self.made))
        return [low, low + 1]

    def merge(self, a: list[int], b: list[int]) -> list[int]:
        """Batcher's odd-even merge of two sorted lists of any lengths."""
        if not a or not b:
            return a + b
        if len(a) == len(b) == 1:
            return self.exchange(a[0], b[0])
        evens, odds = self.merge(a[::2], b[::2]), self.merge(a[1::2], b[1::2])
        pairs = min(len(odds), len(evens) - 1)
        middle = [value for i in range(pairs) for value in self.exchange(odds[i], evens[i + 1])]
        return [evens[0], *middle, *odds[pairs:], *evens[pairs + 1 :]]

    def sort(self, values: list[int]) -> list[int]:
        half = len(values) // 2
        return self.merge(self.sort(values[:half]), self.sort(values[half:])) if half else values

    def sorted_rows(self, rows: list[int]) -> list[int]:
        half = len(rows) // 2
        if half:
            return self.merge(self.sorted_rows(rows[:half]), self.sorted_rows(rows[half:]))
        return self.sort([row * self.columns + column for row in rows for column in range(self.columns)])

    def select(self, a: list[int], b: list[int], rank: int) -> int:
        """One rank of two sorted lists: the least maximum of any `rank + 1` values from their starts."""
        best = None
        for taken in range(max(rank + 1 - len(b), 0), min(rank + 1, len(a)) + 1):
            ends = a[:taken][-1:] + b[: rank + 1 - taken][-1:]
            end = self.exchange(*ends)[1] if len(ends) == 2 else ends[0]
            best = end if best is None else self.exchange(best, end)[0]
        assert best is not None
        return best

    def medians(self, first: int, count: int, merged: range, candidates: list[int]) -> list[int]:
        """For `count` windows from `first` on, given what is left of the rows that are `merged`."""
        shared = range(first + count - 1, first + self.rows)
        added = self.sorted_rows([row for row in shared if row not in merged])
        if count == 1:
            return [self.select(candidates, added, (len(candidates) + len(added)) // 2)]
        candidates = self.merge(candidates, added)
        unseen = (self.rows - len(shared)) * self.columns
        dropped = max((len(candidates) - unseen - 1) // 2, 0)  # from each end
        candidates = candidates[dropped : len(candidates) - dropped]
        half = count // 2
        upper = self.medians(first, half, shared, candidates)
        return upper + self.medians(first + half, count - half, shared, candidates)


@functools.lru_cache(maxsize=8)
def network(rows: int, columns: int, windows: int) -> Network:
    """The network for `windows` windows of `rows` by `columns`, each a row below the one before."""
    builder = _Builder(rows, columns, windows)
    medians = builder.medians(0, windows, range(0), [])
    needed, exchanges = set(medians), []
    for (a, b), low in reversed(builder.made.items()):
        if low in needed or low + 1 in needed:
            exchanges.append(
                Exchange(low if low in needed else None, low + 1 if low + 1 in needed else None, a, b)
            )
            needed.update((a, b))
    return Network(builder.inputs, tuple(reversed(exchanges)), tuple(medians))
