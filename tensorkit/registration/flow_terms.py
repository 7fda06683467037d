"""What each loss asks of a field of displacements, near the present one.

A loss is taken as a sum of squares: a pixel's motion `d` costs `pull . d + d . stiffness . d / 2`. Both are
scaled so that an image with ordinary detail has a stiffness of about 1, whatever the loss and the contrast.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkit.core.tensor import Tensor
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.unary import rsqrt, sqrt
from tensorkit.ops.layout.rearrange import pad
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims
from tensorkit.registration import planes
from tensorkit.registration.information import Information
from tensorkit.registration.losses import Loss, LossFunction, loss_and_slope, neutral
from tensorkit.registration.overlap import SearchError
from tensorkit.registration.planes import Planes, total
from tensorkit.registration.pyramid import Level

_WINDOW_SIGMA = 3.0  # pixels, over which "ncc" finds the brightness and the contrast
_FAINT = 0.02  # of the mean energy of the detail: fainter parts are not amplified
_OUTLIER = 0.5  # a difference of this many local deviations has half the weight
_DETAIL_WEIGHT = 8  # under which such normalised detail has a stiffness of about 1
_CLEAN = 0.2  # pixels squared: the misfit that even clean images are taken to have
_PROBE = 0.5  # pixels
_EDGE_SIGMA = 0.7  # pixels
_COARSE_WEIGHT = 0.25  # of each of the two terms that stand for "mi" on a coarse level


class Terms(NamedTuple):
    pull: Planes  # for x, y and perhaps z
    stiffness: Planes  # the upper triangle, by rows


FindTerms = Callable[[Tensor, Tensor, Tensor], Terms]  # of the warped plane, the fixed one and their weights


def _slopes_of(x: Tensor, rank: int) -> Planes:
    """Central differences along x, y and perhaps z, which are 0 on the border."""
    found = []
    for axis in reversed(range(rank)):
        after, before = (x[(slice(None),) * axis + (part,)] for part in (slice(2, None), slice(-2)))
        found.append(pad(after - before, [(at == axis,) * 2 for at in range(x.ndim)]) * 0.5)
    return found


def _mean(x: Tensor, weights: Tensor) -> Tensor:
    return reductions.sum(x * weights) / maximum(reductions.sum(weights), 1)


def _normalised(x: Tensor, weights: Tensor) -> Tensor:
    """With a local mean of 0 and a local deviation of about 1."""
    sigmas = [_WINDOW_SIGMA] * x.ndim
    shares = 1 / maximum(planes.blurred(weights, sigmas), 1e-3)
    detail = x - planes.blurred(x * weights, sigmas) * shares
    energy = planes.blurred(detail * detail * weights, sigmas) * shares
    return detail * rsqrt(energy + _FAINT * _mean(energy, weights) + 1e-12)


def mismatch(warped: Tensor, fixed: Tensor, weights: Tensor) -> Tensor:
    """The squared difference that "ncc" sees: bounded, and middling where there is nothing to compare."""
    error = _normalised(warped, weights) - _normalised(fixed, weights)
    return minimum(error * error, 2) * weights + (1 - weights) * 0.5


def _squares(error: Tensor, slopes: Sequence[Tensor], weights: Tensor) -> Terms:
    pairs = itertools.combinations_with_replacement(slopes, 2)
    return Terms([weights * error * slope for slope in slopes], [weights * a * b for a, b in pairs])


def _energy(slopes: Sequence[Tensor]) -> Tensor:
    return total([slope * slope for slope in slopes])


def _correlation(warped: Tensor, fixed: Tensor, weights: Tensor) -> Terms:
    warped, fixed = _normalised(warped, weights), _normalised(fixed, weights)
    error, slopes = warped - fixed, _slopes_of((warped + fixed) * 0.5, fixed.ndim)
    misfit = planes.blurred(error * error, [1.0] * fixed.ndim)
    return _squares(error, slopes, weights * _DETAIL_WEIGHT * rsqrt(1 + misfit * (3 / _OUTLIER**2)))


def _from_forces(force: Tensor, slopes: Planes, curvature: Tensor | float, weights: Tensor) -> Terms:
    """From a loss's first and second derivatives by the values. `force` and `slopes` have channels.

    The more that is left unexplained, the less the images count against the smoothness.
    """
    detail = _mean(planes.channel_mean(_energy(slopes)) * curvature, weights)
    misfit = _mean(planes.channel_mean(force * force) / curvature, weights)
    scale = weights / (_CLEAN * detail + misfit + 1e-30)
    pairs = itertools.combinations_with_replacement(slopes, 2)
    return Terms(
        [planes.channel_mean(force * slope) * scale for slope in slopes],
        [planes.channel_mean(a * b) * curvature * scale for a, b in pairs],
    )


def _squared_error(warped: Tensor, fixed: Tensor, weights: Tensor) -> Terms:
    warped, fixed = expand_dims(warped, -1), expand_dims(fixed, -1)
    return _from_forces(warped - fixed, _slopes_of((warped + fixed) * 0.5, weights.ndim), 1.0, weights)


def _mutual_information(warped: Tensor, fixed: Tensor, weights: Tensor) -> Terms:
    force, curvature = Information(fixed, warped, weights).slope_and_curvature(fixed, warped)
    curvature = curvature + 0.1 * _mean(curvature, weights) + 1e-12
    return _from_forces(
        expand_dims(force, -1), _slopes_of(expand_dims(fixed, -1), fixed.ndim), curvature, weights
    )


def _information_and_edges(warped: Tensor, fixed: Tensor, weights: Tensor) -> Terms:
    """On a coarse level, information alone can be gained by tearing the field. Where edges lie holds it."""
    moving_edges, fixed_edges = (
        sqrt(planes.blurred(_energy(_slopes_of(x, x.ndim)), [_EDGE_SIGMA] * x.ndim) + 1e-8)
        for x in (warped, fixed)
    )
    parts = _mutual_information(warped, fixed, weights), _correlation(moving_edges, fixed_edges, weights)
    return Terms(
        *([(a + b) * _COARSE_WEIGHT for a, b in zip(*pair, strict=True)] for pair in zip(*parts, strict=True))
    )


def _callers_loss(loss: LossFunction, caller: str, warped: Tensor, fixed: Tensor, weights: Tensor) -> Terms:
    """Its curvature is found by trial: from how its gradient changes as the image moves a little."""
    rank, hidden, target = weights.ndim, neutral(warped, weights), neutral(fixed, weights)(fixed)
    slopes = _slopes_of(warped, rank)

    def measured(x: Tensor) -> tuple[float, Tensor]:
        return loss_and_slope(lambda a, b: loss(hidden(a), b), x, target, caller)

    _, force = measured(warped)
    unit = reductions.max(abs(force)).item() or 1.0  # whose square may be past float32
    force = force / unit
    changes, sizes = [], []
    for slope in slopes:
        (_, after), (_, before) = (measured(warped + slope * sign) for sign in (_PROBE, -_PROBE))
        changes.append(planes.channel_mean((after - before) / unit * slope))
        sizes.append(planes.channel_mean(slope * slope) * (2 * _PROBE))
    change, size = total(changes), total(sizes)
    pull = [planes.channel_mean(force * slope) for slope in slopes]
    # A loss that is flat or concave here gets the curvature under which it asks for steps of about a pixel.
    usual = max(_mean(change, weights).item(), _mean(_energy(pull), weights).item() ** 0.5 / 2)
    if not usual > 0:
        if _mean(size, weights).item():
            raise SearchError("the loss does not depend on the warp")
        return _squares(weights * 0, pull, weights)
    usual /= _mean(size, weights).item()
    local = planes.blurred(change, [1.5] * rank) / (planes.blurred(size, [1.5] * rank) * usual + 1e-30)
    return _from_forces(force / usual, slopes, minimum(maximum(local, 0.5), 8), weights)


COMPILED = (_correlation, _squared_error)  # the others read values


def terms_of(loss: Loss, level: Level, is_coarse: bool, caller: str) -> tuple[Tensor, Tensor, FindTerms]:
    """The moving and the fixed plane that a loss compares, and its terms for them."""
    moving, fixed = level
    if callable(loss):
        return moving.pixels, fixed.pixels, functools.partial(_callers_loss, loss, caller)
    if loss == "mse":
        gain, offset = moving.scale / fixed.scale, (moving.offset - fixed.offset) / fixed.scale
        return moving.grey * gain + offset, fixed.grey, _squared_error
    if loss == "mi":
        return moving.grey, fixed.grey, _information_and_edges if is_coarse else _mutual_information
    return moving.grey, fixed.grey, _correlation
