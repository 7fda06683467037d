"""Telling a scene from what is fixed to the camera: a black frame, a round aperture, a vignette.

Such a pattern has the strongest edges in both images, in the same place, so a search settles near the
identity with a high score. The faint detail that is left without those edges gives a second opinion.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.ops.arguments import viewed
from tensorkit.registration.pyramid import Level, Picture
from tensorkit.registration.solvers import detail, local_mean

_STRONG = 8  # times the usual energy of the detail in the middle of the picture
_FLAT = 1e-10  # an energy that is only rounding, for a picture that spans about -1 to 1
_SAMPLES = 64  # along each side, for the median


def middle(plane: Array) -> Array:
    """The central half of each of the last two axes, which a frame leaves free."""
    height, width = plane.shape[-2:]
    return plane[..., height // 4 : height - height // 4, width // 4 : width - width // 4]


def faint_detail(level: Level) -> Level | None:
    """The level's detail without its strong edges, or None if the middle of a picture is flat."""
    moving, fixed = map(_faint, level)
    return Level(moving, fixed) if moving and fixed else None


def all_detail(level: Level) -> Level:
    """The level without its smooth shading."""
    return Level(*(picture._replace(grey=detail(picture.grey)) for picture in level))


def _faint(picture: Picture) -> Picture | None:
    fine = detail(picture.grey)
    energy = local_mean(fine * fine)
    centre = middle(energy.numpy())
    step = max(min(centre.shape) // _SAMPLES, 1)
    usual = float(np.median(centre[::step, ::step]))
    if not usual > _FLAT:
        return None
    excess = energy * (1 / (_STRONG * usual))
    grey = fine * (1 / math.sqrt(usual)) / (1 + excess * excess)
    return picture._replace(pixels=viewed(grey, (*grey.shape, 1)), grey=grey, offset=0.0, scale=1.0)
