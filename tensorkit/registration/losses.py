"""What each loss asks of the warp, over one overlap.

A loss gives a *pull*: its derivative by the motion of each cell. The search looks for the warp at which the
pulls balance. The built-in losses take their slopes from the fixed image, as in the inverse compositional
method of Baker and Matthews, so that noise in the moving one cannot favour half-pixel positions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from tensorkit.core.autodiff import value_and_grad
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.ops.elementwise.arithmetic import maximum
from tensorkit.ops.elementwise.unary import rsqrt
from tensorkit.ops.layout.rearrange import stack
from tensorkit.ops.matmul import matmul
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims, reshape
from tensorkit.registration import planes
from tensorkit.registration.information import Information
from tensorkit.registration.overlap import Overlap, SearchError

LossName: TypeAlias = Literal["ncc", "mse", "mi"]
LossFunction: TypeAlias = Callable[[Tensor, Tensor], Tensor]
Loss: TypeAlias = LossName | LossFunction
LOSSES: tuple[LossName, ...] = get_args(LossName)

DETAIL_SIGMA = 3  # pixels: what is smoother is lighting
_FAINT = 0.02  # of the mean energy: fainter parts may be nothing but noise
_FLAT = 1e-12  # a mean squared slope that is only rounding


class Forces(NamedTuple):
    pull: Callable[[Array], Array]  # from a warp to `[cells, rank]`
    stiffness: Array  # about the pull's derivative by each cell's motion: `[cells, rank, rank]`
    is_to_scale: bool  # or the stiffness has only its shape


def structure(overlap: Overlap, weighted: Sequence[Tensor], slopes: Sequence[Tensor]) -> Array:
    """Each cell's structure tensor."""
    rows, columns = np.triu_indices(overlap.rank)
    entries = overlap.pooled(
        [weighted[i] * slopes[j] for i, j in zip(rows.tolist(), columns.tolist(), strict=True)]
    )
    tensors = np.empty((len(entries), overlap.rank, overlap.rank))
    tensors[:, rows, columns] = tensors[:, columns, rows] = entries
    return tensors


def _weighted_slopes(overlap: Overlap) -> tuple[list[Tensor], Array]:
    weighted = [slope * overlap.weights for slope in overlap.slopes]
    stiffness = structure(overlap, weighted, overlap.slopes)
    if not np.einsum("cii", stiffness).mean() > _FLAT:
        raise SearchError("the fixed image has no detail")
    return weighted, stiffness


def _squared_error(overlap: Overlap) -> Forces:
    moving, fixed = overlap.level
    weighted, stiffness = _weighted_slopes(overlap)
    target = overlap.fixed(fixed.grey) - (moving.offset - fixed.offset) / fixed.scale

    def pull(warp: Array) -> Array:
        error = overlap.moving(moving.grey, warp) * (moving.scale / fixed.scale) - target
        return overlap.pooled([error * slope for slope in weighted])

    return Forces(pull, stiffness, True)


def _mutual_information(overlap: Overlap) -> Forces:
    moving, target = overlap.level.moving.grey, overlap.fixed(overlap.level.fixed.grey)
    weighted, stiffness = _weighted_slopes(overlap)
    information = Information(target, overlap.moving(moving, overlap.start), overlap.weights)

    def pull(warp: Array) -> Array:
        force = information.slope(target, overlap.moving(moving, warp))
        return overlap.pooled([force * slope for slope in weighted])

    return Forces(pull, stiffness, False)


class _Correlation:
    """Fits the moving image's detail as the fixed one's, times a gain.

    Once the warp is nearly right, the fit also takes in a gain that varies, a curve of tones and a change of
    sharpness, each of which would otherwise move edges. And it weighs down the parts that still differ.
    """

    def __init__(self, overlap: Overlap, is_near: bool) -> None:
        self._overlap, self._weights = overlap, overlap.weights
        self._sigmas = (DETAIL_SIGMA / overlap.strides).clip(1)[::-1]
        self._shares = 1 / maximum(planes.blurred(overlap.weights, self._sigmas), 1e-3)
        grey = overlap.fixed(overlap.level.fixed.grey)
        self._own = self._detail(grey)
        slopes = list(map(self._detail, overlap.slopes))
        warped = self._warped(overlap.start)
        self._weights = overlap.weights * self._levelling(warped) * self._levelling(self._own)
        self._set_terms([self._own])
        if is_near:
            self._weigh(warped)
            self._set_terms([self._own, *self._other_terms(grey)])
            self._weigh(warped)
            self._set_terms(self._terms)
        self._weighted = [slope * self._weights for slope in slopes]
        self.stiffness = structure(overlap, self._weighted, slopes)

    def _local_mean(self, x: Tensor) -> Tensor:
        return planes.blurred(x * self._overlap.weights, self._sigmas) * self._shares

    def _detail(self, x: Tensor) -> Tensor:
        return x - self._local_mean(x)

    def _warped(self, warp: Array) -> Tensor:
        return self._detail(self._overlap.moving(self._overlap.level.moving.grey, warp))

    def _levelling(self, detail: Tensor) -> Tensor:
        """Weights under which a part counts by its area, and not by its contrast."""
        energy = self._local_mean(detail * detail)
        some = energy.numpy()[self._overlap.weights.numpy() > 0][:: 1 + int(self._overlap.count) // 1021]
        usual = max(float(np.median(some)), _FAINT * float(some.mean()), _FLAT)
        return rsqrt(energy * (1 / usual) + 1)

    def _other_terms(self, grey: Tensor) -> list[Tensor]:
        shape = self._overlap.shape
        places = [wrap(u * np.float32(2 / u.size) - 1) for u in planes.coordinates(shape)]
        gains = [self._own * u for u in places]
        tones = [grey * grey, grey * grey * grey]
        curvatures = [before + after - 2 * grey for before, after in self._overlap.neighbours]
        gains += [x * u for x, u in zip(gains, places, strict=True)]
        return [*gains, *map(self._detail, tones + curvatures)]

    def _set_terms(self, terms: list[Tensor]) -> None:
        self._terms, self._basis = terms, reshape(stack(terms), (len(terms), -1))
        self._weighted_basis = self._basis * reshape(self._weights, (1, -1))
        gram = matmul(self._weighted_basis, self._basis, False, True).numpy().astype(float)
        self._energy = gram[0, 0]
        if not self._energy > _FLAT * self._overlap.count:
            raise SearchError("the fixed image has no detail")
        self._inverse = np.linalg.inv(gram + np.diag(np.diag(gram) * 1e-4 + 1e-12 * self._energy))

    def _fit(self, warped: Tensor) -> tuple[Tensor, float]:
        """What the fixed image predicts for `warped`, and the overall gain."""
        sums = matmul(self._weighted_basis, reshape(warped, (-1, 1))).numpy()[:, 0]
        if not (gain := float(sums[0] / self._energy)) > 1e-6:
            raise SearchError("the images are not alike")
        factors = (self._inverse @ sums).astype(FLOAT32)[None]
        return reshape(matmul(factors, self._basis), warped.shape), gain

    def _weigh(self, warped: Tensor) -> None:
        """Little where the images disagree all around: burnt highlights, or a thing that only one holds."""
        expected, _ = self._fit(warped)
        error = warped - expected
        signal, noise = (self._local_mean(x * x) for x in (expected, error))
        agreement = signal / (signal + noise * 4 + 1e-20)
        self._weights = agreement * agreement * self._overlap.weights

    def pull(self, warp: Array) -> Array:
        warped = self._warped(warp)
        expected, gain = self._fit(warped)
        error = warped - expected
        return self._overlap.pooled([error * slope for slope in self._weighted]) / gain


def loss_and_slope(loss: LossFunction, warped: Tensor, fixed: Tensor, caller: str) -> tuple[float, Tensor]:
    """A caller's loss, and its derivative by each value of `warped`."""

    def measure(warped: Tensor) -> Tensor:
        value = loss(warped, fixed)
        if not isinstance(value, Tensor) or value.size != 1 or value.dtype.kind != "f":
            got = (
                f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise TypeError(f"{caller}: loss must return a Tensor that holds one float, got {got}")
        return value

    value, slope = value_and_grad(measure)(warped)
    is_finite = math.isfinite(reductions.sum(slope).item())
    if not math.isfinite(value.item()) or not (is_finite or value.item() == 0):
        raise SearchError("the loss or its gradient is not finite")
    return value.item(), slope if is_finite else warped * 0  # a norm has no gradient at 0


def neutral(x: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """Hides what has no weight behind the mean of the rest of `x`, so that no loss can see it."""
    weights, axes = expand_dims(weights, -1), list(range(weights.ndim))
    if reductions.min(weights).item():
        return lambda x: x
    mean = reductions.sum(x * weights, axes) / maximum(reductions.sum(weights), 1)
    cover = mean * (1 - weights)
    return lambda x: x * weights + cover


def _callers_loss(overlap: Overlap, loss: LossFunction) -> Forces:
    level, rank = overlap.level, overlap.rank
    _, stiffness = _weighted_slopes(overlap)
    target = overlap.fixed(level.fixed.pixels)
    target = neutral(target, overlap.weights)(target)
    hidden = neutral(overlap.moving(level.moving.pixels, overlap.start), overlap.weights)
    to_level = overlap.to_level @ planes.scale_and_shift(1, [-1] * rank)  # with a border, for the slopes

    def measured(warp: Array) -> tuple[float, Array]:
        wide = planes.warped(
            level.moving.pixels, level.local(warp) @ to_level, [n + 2 for n in overlap.shape]
        )

        def crop(shift: Array) -> Tensor:
            return wide[
                tuple(slice(1 + d, 1 + d + n) for d, n in zip(shift.tolist(), overlap.shape, strict=True))
            ]

        caller = "register" if rank == 2 else "register3d"
        value, force = loss_and_slope(
            lambda a, b: loss(hidden(a), b), crop(np.zeros(rank, int)), target, caller
        )
        steps = np.eye(rank, dtype=int)[::-1]
        return value, overlap.pooled([planes.channel_mean(force * (crop(d) - crop(-d))) for d in steps])

    def pull(warp: Array) -> Array:
        value, found = measured(warp)
        if not found.any() and measured(warp @ planes.scale_and_shift(1, level.fixed.pixel))[0] == value:
            raise SearchError("the loss does not depend on the warp")
        return found

    return Forces(pull, stiffness, False)


def forces(overlap: Overlap, loss: Loss, is_near: bool) -> Forces:
    """`is_near` says that the overlap's own warp is nearly right."""
    if callable(loss):
        return _callers_loss(overlap, loss)
    if loss == "ncc":
        correlation = _Correlation(overlap, is_near)
        return Forces(correlation.pull, correlation.stiffness, True)
    return _squared_error(overlap) if loss == "mse" else _mutual_information(overlap)
