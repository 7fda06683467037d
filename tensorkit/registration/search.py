"""`register`: the search for a warp, from coarse to fine."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.autodiff import stop_gradient
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import FLOAT32, FLOAT64, Array, to_array
from tensorkit.core.tensor import Tensor, TensorLike, as_tensor, is_followed, wrap
from tensorkit.ops.arguments import split_axes, viewed
from tensorkit.registration import frames, pyramid, verdict
from tensorkit.registration.models import MODELS, Model, scale_and_shift
from tensorkit.registration.overlap import Overlap, SearchError
from tensorkit.registration.pyramid import Level
from tensorkit.registration.solvers import Loss, gauss_newton, quasi_newton

LOSSES = ("ncc", "mse")
MIN_SIDE = 32

# A level is done when a step moves the corners by fewer of its pixels than this.
_FINE_TOLERANCE = 0.003
_COARSE_TOLERANCE = 0.03
_MOST_DISTORTION = 2  # any two images look alike once one is stretched far enough
_JUDGED_SIDE = 96  # a level this large has detail that cannot agree by chance, and little noise

# For the second opinion of frames.py.
_STILL = 1.0  # pixels of the judged level: a warp that moves less may be a frame's
_SURE_SCORE = 0.98  # of the faint detail: it agrees too well to prefer another warp
_SHADING_SCORE = 0.25  # of all the detail: below it, nothing but shading matches
_OTHER_WARP = 0.4  # pixels of the full image
_BETTER = 0.85  # the most that is left of `1 - score` under a warp that fits better
_TWO_MOTIONS = "the strong edges and the faint detail move differently: crop away any frame or vignette"


class Registration(NamedTuple):
    """What `register` found. For a batch, each field holds one entry per image.

    Attributes:
        transform: The `[8]` float32 matrix for `transform` that warps `moving` onto `fixed`. If the search
            did not converge, it is only a guess.
        converged: Whether the search settled, on a warp under which the images match.
        score: How well their edges agree under it, from 0 to 1. A match needs 0.5, or more for tiny images.
        iterations: The steps taken, over all resolutions.
        message: "converged", or why not.
    """

    transform: Tensor
    converged: Any
    score: Any
    iterations: Any
    message: Any


def register(
    moving: TensorLike,
    fixed: TensorLike,
    model: Model = "homography",
    loss: Literal["ncc", "mse"] | Loss = "ncc",
    *,
    initial: TensorLike | None = None,
    max_iterations: int = 50,
) -> Registration:
    """Find the warp that lays `moving` onto `fixed`.

    Check the result's `converged` before using it. The search is local, and runs from coarse to fine. No
    gradient passes through it.

    Args:
        moving: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`. It is
            finite, and at least 32 pixels a side.
        fixed: The same, of any size and dtype. Batches are registered pair by pair, or all with one image.
        model: The family of warps: "translation", "rigid", "affine" or "homography".
        loss: "ncc", which ignores brightness and contrast, or "mse"; both compare the mean of the channels.
            Or any differentiable `loss(warped, fixed)`, which gets smoothed `[height, width, channels]`
            float32 crops that lie wholly in the overlap, and returns a scalar.
        initial: The matrix to start from, `[8]` or `[batch, 8]`. By default the identity and, if that
            fails, the likeliest shift.
        max_iterations: The most steps at each resolution.

    Returns:
        A `Registration`, whose `transform` is `[8]`, or `[batch, 8]` if an input has a batch axis.

    >>> scene = tk.image.gaussian_blur(np.random.default_rng(0).random((80, 80)), 2)
    >>> found = tk.image.register(scene[:64, :64], scene[2:66, 5:69], "translation")
    >>> found.converged, found.transform.numpy().round(1).tolist()
    (True, [1.0, 0.0, 5.0, 0.0, 1.0, 2.0, 0.0, 0.0])
    """
    with named_errors("register"):
        checks.choice(model, "model", MODELS)
        if not callable(loss) and not (isinstance(loss, str) and loss in LOSSES):
            raise ValueError(f"loss must be 'ncc', 'mse' or a function, got {loss!r}")
        max_iterations = checks.integer(max_iterations, "max_iterations", 1)
        images = [_checked(moving, "moving"), _checked(fixed, "fixed")]
        batches = {x.shape[0] for x in images if x.ndim == 4}
        if len(batches - {1}) > 1:
            raise ValueError(f"moving and fixed must have equal batches, got {[x.shape for x in images]}")
        count = min(batches - {1}, default=1)
        starts = _starts(initial, count)
    results = []
    for i in range(count):
        with named_errors("register"):
            pair = (x if x.ndim == 3 else x[i % x.shape[0]] for x in images)
            levels = pyramid.build(next(pair), next(pair), keep_channels=callable(loss))
        results.append(_best(levels, starts[i], model, loss, max_iterations))
    if not batches:
        return results[0]
    return Registration(
        wrap(np.array([result.transform.numpy() for result in results], FLOAT32).reshape(count, 8)),
        np.array([result.converged for result in results], bool),
        np.array([result.score for result in results], float),
        np.array([result.iterations for result in results], int),
        tuple(result.message for result in results),
    )


def _checked(values: TensorLike, name: str) -> Tensor:
    x = as_tensor(values, "register")
    x = stop_gradient(x) if is_followed(x) else x  # an outer tape need not record the search
    _, sides, _ = split_axes(x._spec, 2, name)
    if min(sides) < MIN_SIDE or x.shape[-1] == 0:
        raise ValueError(
            f"{name} must be at least {MIN_SIDE} pixels a side with a channel, got shape {x.shape}"
        )
    return viewed(x, (*sides, 1)) if x.ndim == 2 else x


def _starts(initial: TensorLike | None, count: int) -> list[Array | None]:
    if initial is None:
        return [None] * count
    numbers = to_array(initial, FLOAT64)
    if numbers.shape not in ((8,), (1, 8), (count, 8)) or not np.isfinite(numbers).all():
        raise ValueError(f"initial must be eight finite numbers, or eight per image, got {numbers.tolist()}")
    return [np.append(row, 1).reshape(3, 3) for row in np.broadcast_to(numbers, (count, 8))]


def _best(levels: list[Level], start: Array | None, model: str, loss: str | Loss, limit: int) -> Registration:
    first = _Search(model, loss, limit, np.eye(3) if start is None else start).run(levels)
    if first.converged or start is not None or first.message == _TWO_MOTIONS:
        return first
    second = _Search(model, loss, limit, _likeliest_shift(_judged(levels))).run(levels)
    best = max(first, second, key=lambda result: (result.converged, result.score))
    return best._replace(iterations=first.iterations + second.iterations)


def _judged(levels: list[Level]) -> Level:
    return next((level for level in levels if level.side >= _JUDGED_SIDE), levels[-1])


def _likeliest_shift(level: Level) -> Array:
    """The peak of the correlation of the two images' slopes, as a warp."""
    moving, fixed = (picture.grey.numpy() for picture in level)
    shape = tuple(np.add(moving.shape, fixed.shape))
    spectrum = sum(
        np.fft.rfft2(a, shape) * np.fft.rfft2(b, shape).conj()
        for a, b in zip(np.gradient(moving), np.gradient(fixed), strict=True)
    )
    peak = np.array(np.unravel_index(np.fft.irfft2(spectrum, shape).argmax(), shape))
    y, x = np.where(peak < moving.shape, peak, peak - shape) * np.diag(level.fixed.to_full)[1::-1]
    return scale_and_shift(1, 1, x, y)


class _Search:
    """One descent through the levels, from one start."""

    def __init__(
        self, model: str, loss: str | Loss, limit: int, start: Array, checks_frames: bool = True
    ) -> None:
        self.model, self.loss, self.limit, self.warp = model, loss, limit, start
        self.checks_frames = checks_frames
        self.start, self.iterations, self.score = start, 0, 0.0

    def run(self, levels: list[Level]) -> Registration:
        try:
            self._descend(levels)
            if self.checks_frames:
                self._check_faint_detail(levels)
            message = "converged"
        except SearchError as error:
            message = str(error)
        with np.errstate(all="ignore"):
            numbers = (self.warp.ravel()[:8] / self.warp[2, 2] + 0.0).astype(FLOAT32)
        return Registration(wrap(numbers), message == "converged", self.score, self.iterations, message)

    def _descend(self, levels: list[Level]) -> None:
        judged = _judged(levels)
        for level in levels:
            last, before = level is levels[-1], self.warp
            try:
                if level is levels[0] and self.model != "translation":
                    # Far from the answer, more parameters would bend the image to fit.
                    self._refine(level, "translation", 10 * _COARSE_TOLERANCE)
                settled = self._refine(level, self.model, _FINE_TOLERANCE if last else _COARSE_TOLERANCE)
            except SearchError:
                if level.side >= judged.side:
                    raise
                self.warp = before
                continue  # fine texture can vanish from a coarse level
            if level is judged or last:
                seen = Overlap(judged, self.warp)
                self.score = verdict.edge_score(seen, self.warp)
                # A hopeless search stops here, before the costly levels.
                if self.score < verdict.least_score(seen) * (1 if last else 0.5):
                    raise SearchError("the images are not alike")
        if not verdict.is_determined(seen, self.model):
            raise SearchError(f"the images have too little detail to fix a warp of model {self.model!r}")
        if not settled:
            raise SearchError(f"the search had not settled after {self.limit} iterations")

    def _check_faint_detail(self, levels: list[Level]) -> None:
        """Refuse a warp that only the strong edges bear out. One that fits better becomes the guess."""
        judged = _judged(levels)
        if (faint := frames.faint_detail(judged)) is None:
            return
        seen = Overlap(faint, self.warp)
        score, still = verdict.edge_score(seen, self.warp), seen.distance(self.warp, np.eye(3)) < _STILL
        if score > _SURE_SCORE and not still:
            return
        finer = [frames.faint_detail(level) for level in levels if level.side > judged.side]
        faint_levels = [faint, *filter(None, finer)]
        for start in (self.warp, _likeliest_shift(faint)):
            second = _Search(self.model, "ncc", self.limit, start, checks_frames=False)
            if not second.run(faint_levels).converged:
                continue
            full = Overlap(faint_levels[-1], self.warp)
            if full.distance(self.warp, second.warp) < _OTHER_WARP:
                return
            theirs = verdict.edge_score(Overlap(faint_levels[-1], second.warp), second.warp)
            if 1 - theirs < _BETTER * (1 - verdict.edge_score(full, self.warp)):
                self.warp = second.warp
                raise SearchError(_TWO_MOTIONS)
            return
        if verdict.edge_score(Overlap(frames.all_detail(judged), self.warp), self.warp) < _SHADING_SCORE:
            raise SearchError("the images are alike only in their smooth shading")
        middle_score = verdict.edge_score(Overlap(judged, self.warp), self.warp, middle_only=True)
        if still and max(score, middle_score) < verdict.least_score(seen):
            raise SearchError("the images are alike only near their borders: crop away any frame or vignette")

    def _refine(self, level: Level, model: str, tolerance: float) -> bool:
        """Improve the warp on one level, and say whether it settled."""
        end = self.iterations + self.limit
        while True:
            overlap = Overlap(level, self.warp)
            for self.warp in self._steps(overlap, model, tolerance):  # noqa: B020
                self.iterations += 1
                if overlap.distortion(self.warp, self.start) > _MOST_DISTORTION:
                    raise SearchError("the search ran away")
                if self.iterations >= end:
                    return False
                if not overlap.holds(self.warp):
                    break
            else:
                return True

    def _steps(self, overlap: Overlap, model: str, tolerance: float) -> Iterator[Array]:
        if isinstance(self.loss, str):
            return gauss_newton(
                overlap, self.warp, model, self.loss, tolerance, overlap.level.side >= _JUDGED_SIDE
            )
        return quasi_newton(overlap, self.warp, model, self.loss, tolerance)
