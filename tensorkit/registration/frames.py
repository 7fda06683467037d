"""Telling a scene from what is fixed to the camera: a black frame, a round aperture, a vignette.

Such a pattern has the strongest edges in both images, in the same place, so a search settles near the
identity with a high score. The faint detail that is left without those edges gives a second opinion.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from tensorkit.core.tensor import Tensor
from tensorkit.ops.shape import expand_dims
from tensorkit.registration import planes, starts, verdict
from tensorkit.registration.descent import Descent, Task
from tensorkit.registration.losses import DETAIL_SIGMA, Loss
from tensorkit.registration.overlap import Overlap, SearchError
from tensorkit.registration.pyramid import Level, Picture

_STRONG = 8  # times the usual energy of the detail in the middle of the picture
_FLAT = 1e-10  # an energy that is only rounding, for a picture that spans about -1 to 1
_STILL = 1.0  # pixels of the judged level: a warp that moves less may be a frame's
_SURE_SCORE = 0.98  # of the faint detail: it agrees too well to prefer another warp
_SHADING_SCORE = 0.25  # of all the detail: below it, nothing but shading matches
_OTHER_WARP = 0.4  # pixels of the finest level
_BETTER = 0.85  # the most that is left of `1 - score` under a warp that fits better
_ADVICE = "leave any frame or vignette out with the masks"


def _middle(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """The central half of each axis, which a frame leaves free."""
    return tuple(slice(n // 4, n - n // 4) for n in shape)


def _local_mean(plane: Tensor) -> Tensor:
    return planes.blurred(plane, [DETAIL_SIGMA] * plane.ndim)


def _detail(picture: Picture) -> Picture:
    grey, usable = picture.grey, picture.usable
    shading = (
        _local_mean(grey) if usable is None else _local_mean(grey * usable) / (_local_mean(usable) + 1e-6)
    )
    return picture._replace(grey=grey - shading if usable is None else (grey - shading) * usable)


def _faint(picture: Picture) -> Picture | None:
    """The detail without its strong edges, or None if the middle of the picture is flat."""
    fine = _detail(picture).grey
    energy = _local_mean(fine * fine)
    centre = energy.numpy()[_middle(energy.shape)].reshape(-1)
    usual = float(np.median(centre[:: 1 + centre.size // 4099]))
    if not usual > _FLAT:
        return None
    excess = energy * (1 / (_STRONG * usual))
    grey = fine * (1 / math.sqrt(usual)) / (1 + excess * excess)
    return picture._replace(pixels=expand_dims(grey, -1), grey=grey, offset=0.0, scale=1.0)


def _faint_level(level: Level) -> Level | None:
    moving, fixed = map(_faint, level)
    return Level(moving, fixed) if moving and fixed else None


def check(task: Task, found: Descent) -> None:
    """Refuse a warp that only the strong edges bear out. One that fits better becomes the guess."""
    judged, warp = task.levels[found.judged], found.warp
    if (faint := _faint_level(judged)) is None:
        return

    def score(level: Level, warp: np.ndarray) -> float:
        return verdict.edge_score(Overlap(level, warp), warp, task.loss)

    seen = Overlap(faint, warp)
    faint_score, is_still = score(faint, warp), seen.distance(warp, np.eye(len(warp))) < _STILL
    if faint_score > _SURE_SCORE and not is_still:
        return
    levels = [faint, *filter(None, map(_faint_level, task.levels[found.judged + 1 :]))]
    loss: Loss = "ncc" if verdict.keeps_signs(task.loss) else "mi"
    again = dataclasses.replace(task, levels=levels, loss=loss)
    for is_shifted in (False, True):
        peaks = starts.shifts(faint, [np.eye(len(warp))], loss == "ncc", 1) if is_shifted else [(0.0, warp)]
        if not peaks:
            continue
        second = Descent(again, peaks[0][1]).approach()
        try:
            second.finish()
        except SearchError:
            continue
        if Overlap(levels[-1], warp).distance(warp, second.warp) < _OTHER_WARP:
            return
        if 1 - score(levels[-1], second.warp) < _BETTER * (1 - score(levels[-1], warp)):
            found.warp = second.warp
            raise SearchError(f"the strong edges and the faint detail move differently: {_ADVICE}")
        return
    if score(Level(*map(_detail, judged)), warp) < _SHADING_SCORE:
        raise SearchError("the images are alike only in their smooth shading")
    whole = Overlap(judged, warp)
    middle_score = verdict.edge_score(whole, warp, task.loss, _middle(whole.sides))
    if is_still and max(faint_score, middle_score) < verdict.least_score(seen.area, seen.rank):
        raise SearchError(f"the images are alike only near their borders: {_ADVICE}")
