"""Trying one start after another, and choosing among the warps that they lead to."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.registration import frames, starts, verdict
from tensorkit.registration.descent import CONVERGED, Descent, Task
from tensorkit.registration.overlap import Overlap, SearchError
from tensorkit.registration.pyramid import Level

_SURE_SCORE = 0.9  # no other start is tried after one that scores this
_GOOD_SCORE = 0.7  # nor, after this, zooms, or turns that the model does not promise
_PERFECT_SCORE = 0.998  # higher scores differ only by interpolation
_CLEARLY = 1.05  # times the evidence of an earlier start: a later one needs more to displace it
_SHIFTED_SIDE = {2: 90, 3: 24}  # of the level on which shifts are searched
_MOST_SHIFTED_PIXELS = 1 << 23  # of the larger image, on that level
_LEAST_SHIFTED_PIXELS = 1500  # of a narrow overlap, on that level
_ROUGHNESS = 0.15  # of the image's side: how far off `initial` may be
_MOST_TURNED_RATIO = 10  # of the images' sizes, for the models that promise no search of rotations
_CANDIDATES = {2: 3, 3: 6}
_RIVAL_HEIGHT = 0.6  # of the highest peak: a lower one is no rival
_OTHER_WARP = 2.0  # pixels of the judged level

Start = tuple[Array, int]  # a warp, and the coarsest level that would not lose it


def _is_other(found: Descent, warp: Array) -> bool:
    return found.seen is None or found.seen.distance(found.warp, warp) > _OTHER_WARP


def _evidence(found: Descent) -> float:
    """Fisher's z of the score. A small overlap can score well by leaving out all that differs."""
    return math.atanh(min(found.score, _PERFECT_SCORE)) * math.sqrt(found.share)


def _is_better(found: Descent, other: Descent) -> bool:
    if other.margin < 0 or found.margin < 0:
        return found.margin > other.margin
    return _evidence(found) > _CLEARLY * _evidence(other)


def _fits_as_well(found: Descent, best: Descent) -> bool:
    is_as_close = 1 - found.score < 1.2 * (1 - best.score) + 0.005 and found.share > best.share / 2
    return found.margin >= 0 and (not _is_better(best, found) or (is_as_close and best.score > _SURE_SCORE))


def _shifted_level(levels: list[Level]) -> int:
    """The coarsest on which the smaller image has enough detail, short of one that is too costly."""
    for at, (level, finer) in enumerate(itertools.pairwise(levels)):
        if level.side >= _SHIFTED_SIDE[level.rank] or max(x.grey.size for x in finer) > _MOST_SHIFTED_PIXELS:
            return at
    return len(levels) - 1


class Search:
    """Descends from groups of starts, the cheapest first, until one matches well enough."""

    def __init__(self, task: Task) -> None:
        self._task, self._levels, self._rank = task, task.levels, task.levels[0].rank
        self._is_signed = verdict.keeps_signs(task.loss)
        self._found: list[Descent] = []
        self._shifted = _shifted_level(task.levels)

    @property
    def _best(self) -> Descent:
        """Among equals, the one from the earliest start."""
        best = self._found[0]
        for found in self._found[1:]:
            best = found if _is_better(found, best) else best
        return best

    def _has_reached(self, score: float) -> bool:
        """An overlap of under half the image must score higher."""
        best = self._best
        return best.margin >= 0 and 1 - best.score <= (1 - score) * min(2 * best.share, 1)

    def _try(self, candidates: list[Start]) -> None:
        for warp, first in candidates:
            if all(x.margin < 0 or _is_other(x, warp) for x in self._found):
                self._found.append(Descent(self._task, warp).approach(first))

    def _shifts(self, warp: Array, at: int, radius: float = math.inf) -> list[Start]:
        peaks = starts.shifts(self._levels[at], [warp], self._is_signed, _CANDIDATES[self._rank], radius)
        first = max(at - 1, 0) if radius == math.inf else at
        return [(warp, first) for height, warp in peaks if height > _RIVAL_HEIGHT * peaks[0][0]]

    def _near(self, initial: Array) -> Iterator[list[Start]]:
        yield [(initial, 0)]
        at = self._level_for_overlap(initial)
        yield self._shifts(initial, at, _ROUGHNESS * self._levels[at].side)

    def _level_for_overlap(self, warp: Array) -> int:
        """A narrow overlap needs a finer level than others for a search of shifts."""
        chosen = self._shifted
        for at in range(self._shifted, len(self._levels)):
            with contextlib.suppress(SearchError):  # too narrow for this level
                area, chosen = Overlap(self._levels[at], warp).area, at
                if verdict.information(area, self._rank) >= _LEAST_SHIFTED_PIXELS:
                    break
        return chosen

    def _anywhere(self) -> Iterator[list[Start]]:
        model, (moving, fixed), rank = self._task.model, self._levels[-1], self._rank
        identity = np.eye(rank + 1)
        yield [(identity if rank == 2 else starts.about(np.eye(rank), fixed.centre, moving.centre), 0)]
        yield self._shifts(identity, self._shifted)
        sizes = sorted([moving.grey.size, fixed.grey.size])
        is_promised = model in ("rigid", "similarity")
        is_cheap = model != "translation" and sizes[1] < _MOST_TURNED_RATIO * sizes[0]
        if is_promised or (is_cheap and not self._has_reached(_GOOD_SCORE)):
            yield self._turns([1.0])
            if model != "rigid" and not self._has_reached(_GOOD_SCORE):
                yield self._turns(starts.ZOOMS[rank])

    def _turns(self, zooms: list[float]) -> list[Start]:
        return [
            (warp, 0) for warp in starts.turns(self._levels, zooms, self._is_signed, _CANDIDATES[self._rank])
        ]

    def _has_twin(self) -> bool:
        """Whether another warp fits as well. The one nearest to no motion is excused its turned twins."""
        best = self._best
        twins = [x for x in self._found if _is_other(best, x.warp) and _fits_as_well(x, best)]
        if best is self._found[0]:
            linear = best.warp[:-1, :-1]
            twins = [x for x in twins if np.abs(x.warp[:-1, :-1] - linear).max() < 0.1]
        return bool(twins)

    def run(self, initial: Array | None) -> tuple[Descent, str]:
        """The best descent, and `CONVERGED` or why it cannot be believed."""
        for candidates in self._anywhere() if initial is None else self._near(initial):
            self._try(candidates)
            if self._has_reached(_SURE_SCORE):
                break
        if initial is None and self._best.margin >= 0:  # a pattern that repeats matches in many places
            self._try(self._shifts(self._best.warp, self._shifted, self._levels[self._shifted].side / 4))
        best = self._best
        has_twin = initial is None and self._has_twin()
        try:
            best.finish()
            frames.check(self._task, best)
        except SearchError as error:
            return best, str(error)
        if has_twin:
            return best, "the images match in more than one place: pass a rough `initial`"
        return best, CONVERGED
