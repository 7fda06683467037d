"""Improving a warp over one overlap. Each solver yields better warps, and ends once it has settled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from tensorkit.core.autodiff import value_and_grad
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor
from tensorkit.ops.resample import gaussian_blur
from tensorkit.registration.models import step_derivatives
from tensorkit.registration.overlap import Overlap, SearchError
from tensorkit.registration.terms import GAINS, IMAGE, Terms

Loss = Callable[[Tensor, Tensor], Tensor]
Fit = Callable[[Array], Array]  # from a warp to the step that would best improve it

_LONGEST_STEP = 2.0  # pixels: about as far as a smoothed image is linear
_DETAIL_SIGMA = 3
_DAMPING = 1e-4  # holds still a parameter that the image says nothing about
_ARMIJO = 1e-4  # the share of the predicted decrease that a step must achieve


def _damping(hessian: Array) -> Array:
    damping: Array = np.eye(len(hessian)) * _DAMPING * np.trace(hessian) / len(hessian)
    return damping


def _squared_error(overlap: Overlap, model: str) -> tuple[Fit, Array]:
    terms, (moving, fixed) = Terms(overlap, overlap.fields), overlap.level
    jacobian, hessian = terms.jacobian(model), terms.hessian(model)
    gain, offset = moving.scale / fixed.scale, (moving.offset - fixed.offset) / fixed.scale

    def fit(warp: Array) -> Array:
        error = overlap.moving_grey(warp) * gain + offset - overlap.fields[2]
        return -np.linalg.solve(hessian + _damping(hessian), jacobian @ terms.inner_products(error))

    return fit, hessian


def local_mean(plane: Tensor) -> Tensor:
    return gaussian_blur(plane, _DETAIL_SIGMA, radius=2 * _DETAIL_SIGMA)


def detail(plane: Tensor) -> Tensor:
    return plane - local_mean(plane)


def _weights(overlap: Overlap, warped: Tensor, fixed: Tensor) -> Tensor:
    """Small where the images disagree all around: burnt highlights, or a thing that only one holds."""
    cross, own = (float(overlap.moments(plane * fixed)[0, 0]) for plane in (warped, fixed))
    expected = fixed * (cross / max(own, 1e-30))
    error = warped - expected
    signal, noise = (local_mean(plane * plane) for plane in (expected, error))
    weights = signal / (signal + noise * 4 + 1e-20)
    return weights * weights


def _correlation(overlap: Overlap, warp: Array, model: str, robust: bool) -> tuple[Fit, Array]:
    """Compares what is left after taking away the local mean, under a gain that may vary smoothly."""
    fields = [detail(field) for field in overlap.fields]
    weights = _weights(overlap, detail(overlap.moving_grey(warp)), fields[2]) if robust else None
    terms = Terms(overlap, fields, weights)
    hessian, columns = terms.hessian(model), np.concatenate([terms.jacobian(model), GAINS])
    count, normal = len(hessian), columns @ terms.gram @ columns.T
    normal[:count, :count] += _damping(hessian)
    inverse = np.linalg.pinv(normal, 1e-14, hermitian=True)

    def fit(warp: Array) -> Array:
        sums = terms.inner_products(detail(overlap.moving_grey(warp)))
        if not IMAGE @ sums > 1e-6 * (IMAGE @ terms.gram @ IMAGE):
            raise SearchError("the images are not alike")
        step: Array = (inverse @ columns @ sums)[:count] * (IMAGE @ terms.gram @ IMAGE) / -(IMAGE @ sums)
        return step

    return fit, hessian


def gauss_newton(
    overlap: Overlap, warp: Array, model: str, loss: str, tolerance: float, robust: bool
) -> Iterator[Array]:
    """Least squares, in the inverse compositional form of Baker and Matthews.

    The warped image is fitted as the fixed one plus each parameter's change to it. So the Hessian
    depends on the fixed image alone, and is made once. `robust` needs a warp that is nearly right.
    """
    fit, hessian = (
        _squared_error(overlap, model) if loss == "mse" else _correlation(overlap, warp, model, robust)
    )
    trust, previous = 1.0, np.zeros(len(hessian))
    while True:
        step = fit(warp)
        reach = overlap.reach(model, step)
        # A step that undoes the last one means that the model overshoots.
        undoes = step @ hessian @ previous < 0
        trust, previous = trust / 2 if undoes else min(1.5 * trust, 1), step
        warp = overlap.stepped(warp, model, step * trust * _LONGEST_STEP / max(reach, _LONGEST_STEP))
        yield warp
        if reach < tolerance:
            return


def quasi_newton(overlap: Overlap, warp: Array, model: str, loss: Loss, tolerance: float) -> Iterator[Array]:
    """BFGS with a backtracking line search, on the gradient that the tape gives.

    It starts from the Hessian of least squares, which has the shape of most losses' but not the scale.
    """
    target = overlap.crop(overlap.level.fixed.pixels)

    def measure(numbers: Tensor) -> Tensor:
        value = loss(overlap.sample(overlap.level.moving.pixels, numbers), target)
        if not isinstance(value, Tensor) or value.size != 1 or value.dtype.kind != "f":
            got = (
                f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise TypeError(f"register: loss must return a Tensor that holds one float, got {got}")
        return value

    def evaluate(point: Array) -> tuple[float, Array]:
        matrix = overlap.sampler(overlap.stepped(warp, model, point)).ravel()
        value, slope = value_and_grad(measure)((matrix[:8] / matrix[8]).astype(FLOAT32))
        changes = overlap.sampler(
            warp @ overlap.from_normal @ step_derivatives(model, point) @ overlap.to_normal
        )
        changes = changes.reshape(-1, 9)
        with np.errstate(invalid="ignore"):
            normalised = changes - changes[:, 8:] * matrix / matrix[8]  # the quotient rule
            return value.item(), normalised[:, :8] @ slope.numpy() / matrix[8]

    hessian = Terms(overlap, overlap.fields).hessian(model)
    count = len(hessian)
    inverse, point, scaled = np.linalg.inv(hessian + _damping(hessian)), np.zeros(count), False
    value, slope = evaluate(point)
    while True:
        if not (math.isfinite(value) and (value == 0 or np.isfinite(slope).all())):
            raise SearchError("the loss or its gradient is not finite")
        if not np.isfinite(slope).all() or not slope.any():
            if evaluate(point + 1 / overlap.pixels_per_unit[0])[0] == value:
                raise SearchError("the loss does not depend on the warp")
            return
        step = -inverse @ slope
        reach = overlap.reach(model, step * (1e-6 / np.abs(step).max())) * np.abs(step).max() * 1e6
        length = min(reach, _LONGEST_STEP) if scaled else _LONGEST_STEP / 4
        step *= length / reach
        while length >= tolerance:
            new_value, new_slope = evaluate(point + step)
            if new_value <= value + _ARMIJO * (slope @ step):
                break
            step, length = step / 3, length / 3
        else:
            return
        change = new_slope - slope
        if np.isfinite(change).all() and (curvature := change @ step) > 0:
            if not scaled:
                inverse, scaled = inverse * curvature / (change @ inverse @ change), True
            project = np.eye(count) - np.outer(step, change) / curvature
            inverse = project @ inverse @ project.T + np.outer(step, step) / curvature
        point, value, slope = point + step, new_value, new_slope
        yield overlap.stepped(warp, model, point)
