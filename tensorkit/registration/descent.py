"""One descent through the levels, from one start."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.registration import verdict
from tensorkit.registration.losses import Loss, forces
from tensorkit.registration.overlap import Overlap, SearchError
from tensorkit.registration.pyramid import Level
from tensorkit.registration.solvers import Balance

CONVERGED = "converged"
# A level is done when a step moves the corners by fewer of its pixels than this.
_FINE_TOLERANCE, _COARSE_TOLERANCE = 0.003, 0.03
_RENEWED = 2.0  # pixels that a warp moves before its overlap is made anew
_REWEIGHED = 0.25  # and the same, for the weights of a warp that had settled
_MOST_RENEWALS = 5  # on one level. A search that needs more is wandering
_MOST_DISTORTION = 2  # any two images look alike once one is stretched far enough
_LEAST_CONDITION = 1e-5
_MOST_RETRIED_PIXELS = 50 * verdict.JUDGED_PIXELS  # after failing on a larger level, no finer one is tried
# Standard errors at the worst corner, in pixels of the coarser image.
_GOOD_ERROR = 0.05  # no coarser level is asked for a better one
_MOST_ERROR = 0.33  # a third of the pixel that `converged` promises


@dataclass
class Task:
    """What all the descents of one search share, the count of their steps included."""

    levels: list[Level]
    model: str
    loss: Loss
    limit: int  # of the steps on each level
    to_pixels: tuple[Array, Array]  # the moving and the fixed image's pixels in a unit of its world
    iterations: int = 0
    _last: Overlap | None = None

    def overlap(self, level: Level, warp: Array) -> Overlap:
        """The last one is kept, since a descent asks for it twice on reaching a level."""
        if self._last is None or self._last.level is not level or self._last.start is not warp:
            self._last = Overlap(level, warp)
        return self._last


class _Settled(NamedTuple):
    balance: Balance
    warp: Array


class Descent:
    """`approach` goes as far as the level that can judge a match, and `finish` on from there."""

    def __init__(self, task: Task, start: Array) -> None:
        self._task, self._start, self.warp = task, start, start
        self.score, self.least_score, self.error = 0.0, verdict.LEAST_SCORE, math.inf
        self.failure = ""
        self.judged = len(task.levels) - 1
        self.seen: Overlap | None = None
        self._settled: list[_Settled] = []

    @property
    def margin(self) -> float:
        return -1.0 if self.failure else self.score - self.least_score

    @property
    def share(self) -> float:
        """Of the smaller image, that the overlap covers."""
        if self.seen is None:
            return 0.0
        zoom = abs(np.linalg.det(self.seen.level.local(self.warp)[:-1, :-1]))
        moving, fixed = (picture.area for picture in self.seen.level)
        return self.seen.area * min(zoom, 1.0) / min(moving, fixed)

    def approach(self, first: int = 0) -> Descent:
        task, has_refined = self._task, False
        for at, level in list(enumerate(task.levels))[first:]:
            before, is_last = self.warp, level is task.levels[-1]
            try:
                pixels = verdict.information(task.overlap(level, before).area, level.rank)
                if not has_refined and task.model != "translation":
                    # Far from the answer, more parameters would bend the image to fit.
                    self._refine(level, "translation", 10 * _COARSE_TOLERANCE, False)
                is_near = has_refined and pixels > verdict.JUDGED_PIXELS / 4
                balance = self._refine(level, task.model, _COARSE_TOLERANCE, is_near)
                has_refined = True
                if is_last or pixels >= verdict.JUDGED_PIXELS:
                    self.judged = at
                    self._settled = (
                        [_Settled(balance, self.warp)] if balance and is_near and not is_last else []
                    )
                    self._judge()
                    break
            except SearchError as error:
                self.warp = before  # fine texture, or a narrow overlap, can vanish from a coarse level
                is_too_fine = level.side**level.rank > _MOST_RETRIED_PIXELS
                if is_last or is_too_fine or (at > first + 1 and has_refined):
                    self.failure = str(error)
                    break
        return self

    def _judge(self) -> None:
        self.seen = Overlap(self._task.levels[self.judged], self.warp)
        self.score = verdict.edge_score(self.seen, self.warp, self._task.loss)
        self.least_score = verdict.least_score(self.seen.area, self.seen.rank)

    def finish(self) -> None:
        """Raises a SearchError unless the warp can be believed."""
        task = self._task
        if self.failure:
            raise SearchError(self.failure)
        if self.score < self.least_score / 2:  # a hopeless search stops before the costly levels
            raise SearchError("the images are not alike")
        found = self._settled
        cause = vague = f"the images share too little detail to fix a warp of model {task.model!r}"
        for level in task.levels[self.judged + len(found) :]:
            before, end = self.warp, task.iterations + task.limit
            tolerance = _FINE_TOLERANCE if level is task.levels[-1] else _FINE_TOLERANCE * 3
            try:
                if balance := self._refine(level, task.model, tolerance, True):
                    found.append(_Settled(balance, self.warp))
                elif task.iterations >= end:
                    cause = f"the search had not settled after {task.limit} iterations"
            except SearchError as error:
                self.warp, cause = before, str(error)
                break
        # In a blurred and noisy image, a coarser level holds the same detail with less of the noise.
        for settled in reversed(found):
            if (doubt := self._error(settled)) < self.error:
                self.error, self.warp = doubt, settled.warp
            if self.error < _GOOD_ERROR:
                break
        self._judge()
        if self.score < self.least_score:
            raise SearchError("the images are not alike")
        if not found:
            raise SearchError(cause)
        if self.error > _MOST_ERROR:
            amount = f": it is uncertain by about {3 * self.error:.2g} pixels" if self.error < 30 else ""
            raise SearchError(vague + amount)

    def _error(self, settled: _Settled) -> float:
        strengths = np.linalg.eigvalsh(settled.balance.hessian)
        if not strengths[0] > _LEAST_CONDITION * strengths[-1]:  # as in sliding along stripes
            return math.inf
        try:
            errors = settled.balance.errors(settled.warp)
        except SearchError:
            return math.inf
        if not np.isfinite(errors).all():
            return math.inf
        in_worlds = errors @ settled.warp[:-1, :-1].T / settled.warp[-1, -1], errors
        pairs = zip(in_worlds, self._task.to_pixels, strict=True)
        return min(math.sqrt(((x * factor) ** 2).sum((0, 2)).max()) for x, factor in pairs)

    def _refine(self, level: Level, model: str, tolerance: float, is_near: bool) -> Balance | None:
        """Improve the warp on one level. Gives the balance that it settled in, if it did."""
        task = self._task
        end = task.iterations + task.limit
        for turn in range(_MOST_RENEWALS * (1 if is_near else 2)):
            overlap = (
                Overlap(level, self.warp, True) if callable(task.loss) else task.overlap(level, self.warp)
            )
            balance = Balance(overlap, model, forces(overlap, task.loss, is_near))
            for self.warp in balance.steps(self.warp, tolerance):  # noqa: B020
                task.iterations += 1
                if not overlap.distortion(self.warp, self._start) <= _MOST_DISTORTION:
                    raise SearchError("the search ran away")
                if task.iterations >= end:
                    return None
                if overlap.distance(self.warp, overlap.start) > _RENEWED:
                    break
            else:
                if not is_near or turn > 2 or overlap.distance(self.warp, overlap.start) < _REWEIGHED:
                    return balance
        return None
