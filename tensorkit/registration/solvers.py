"""Balancing a loss's pulls over one overlap, and how far that balance can be trusted."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.registration.losses import Forces
from tensorkit.registration.overlap import Overlap
from tensorkit.registration.pyramid import side_of

_LONGEST_STEP = 2.0  # pixels: about as far as a smoothed image is linear
_FIRST_STEP = 0.5  # for a loss whose scale is unknown
_DAMPING = 1e-4  # holds still a parameter that the image says nothing about
_LEAST_CURVATURE = 0.25  # of the expected one, so that a step is at most four times the last
_OVERSHOOT = 0.5  # of the pull along a step: if it pulls back harder at the end, the step is shortened
_PROBE = 0.4  # pixels
_BLOCKS = {2: 36, 3: 64}


class Balance:
    """The pulls, as a function of a model's parameters."""

    def __init__(self, overlap: Overlap, model: str, forces: Forces) -> None:
        self.overlap, self._model, self._forces = overlap, model, forces
        self._flows, self._corner_flows = overlap.cell_flows(model), overlap.corner_flows(model)
        self.hessian: Array = np.einsum("cip,ciq->pq", self._flows, forces.stiffness @ self._flows)

    def _slopes(self, warp: Array) -> Array:
        """Each cell's share of the loss's gradient."""
        slopes: Array = np.einsum("cip,ci->cp", self._flows, self._forces.pull(warp))
        return slopes

    def _reach(self, step: Array) -> float:
        """How far a step moves the corners, in this level's pixels."""
        return float(np.linalg.norm(self._corner_flows @ step, axis=1).max())

    def steps(self, warp: Array, tolerance: float) -> Iterator[Array]:
        """Better and better warps, until a step is under `tolerance`.

        It is BFGS with Powell's damping, from the Hessian of least squares. Noise makes that one too stiff,
        and its steps would die down far from the answer.
        """
        count = len(self.hessian)
        hessian = self.hessian + np.eye(count) * (_DAMPING * np.trace(self.hessian) / count + 1e-300)
        slope, is_first = self._slopes(warp).sum(0), True
        if not self._forces.is_to_scale and slope.any():
            hessian *= self._reach(np.linalg.solve(hessian, slope)) / _FIRST_STEP
        while True:
            step = -np.linalg.solve(hessian, slope)
            step *= _LONGEST_STEP / max(self._reach(step), _LONGEST_STEP)
            while self._reach(step) >= tolerance:
                new = self._slopes(self.overlap.stepped(warp, self._model, step)).sum(0)
                before, after = slope @ step, new @ step
                if after < -_OVERSHOOT * before:
                    break
                step *= max(before / (before - after), 0.1)
            warp = self.overlap.stepped(warp, self._model, step)
            yield warp
            if not self._reach(step) >= tolerance:
                return
            if is_first:
                hessian *= max((after - before) / (step @ hessian @ step), _LEAST_CURVATURE)
            hessian, slope, is_first = _updated(hessian, step, new - slope), new, False

    def errors(self, warp: Array) -> Array:
        """The corners' error in the fixed world, as `[samples, corners, rank]` whose squares add up.

        It is a jackknife: the balance is found again without each block of the overlap in turn. That counts
        noise and also whatever makes one part of the image disagree with another. The stiffness is measured,
        since the slopes of noise look like detail and hold nothing in place.
        """
        strengths, directions = np.linalg.eigh(self.hessian)
        detail = np.einsum("cii", self._forces.stiffness).sum() / self.overlap.rank
        lengths = _PROBE * np.sqrt(detail / strengths.clip(1e-12 * strengths[-1]))
        lengths = np.minimum(lengths, [_LONGEST_STEP / self._reach(step) for step in directions.T])
        probes = (directions * lengths).T
        warps = [warp, *(self.overlap.stepped(warp, self._model, step) for step in probes)]
        slopes, *probed = (self._in_blocks(self._slopes(each)) for each in warps)
        stiffness = np.stack(probed, -1) - slopes[..., None]
        whole = stiffness.sum(0)
        along = probes @ whole
        if not np.linalg.eigvalsh(along + along.T)[0] > 0:  # the loss is flat or falls in some direction
            return np.full((1, *self._corner_flows.shape[:2]), math.inf)
        remaining = np.linalg.solve(whole, slopes.sum(0))
        without = np.linalg.pinv(whole - stiffness) @ (slopes.sum(0) - slopes)[..., None]
        steps = np.vstack([without[..., 0] - remaining, remaining]) @ probes
        errors: Array = np.einsum("kip,sp->ski", self._corner_flows, steps) * self.overlap.level.fixed.pixel
        return errors

    def _in_blocks(self, slopes: Array) -> Array:
        cells, rank = self.overlap.cells, self.overlap.rank
        side, sums = side_of(cells) / _BLOCKS[rank] ** (1 / rank), slopes.reshape(*cells, -1)
        for axis, n in enumerate(cells):
            count = min(max(round(n / side), 2), n)
            sums = np.add.reduceat(sums, np.arange(count) * n // count, axis)
        return sums.reshape(-1, slopes.shape[1])


def _updated(hessian: Array, step: Array, change: Array) -> Array:
    expected = hessian @ step
    own, found = step @ expected, step @ change
    if found < _LEAST_CURVATURE * own:
        change = expected + (change - expected) * (1 - _LEAST_CURVATURE) * own / (own - found)
    updated: Array = hessian + np.outer(change, change) / (step @ change) - np.outer(expected, expected) / own
    return updated
