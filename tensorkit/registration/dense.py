"""`register_dense` and `register_dense3d`: the search for a position for every pixel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import FLOAT32
from tensorkit.core.tensor import Tensor, TensorLike
from tensorkit.ops.elementwise.cast import converted
from tensorkit.registration import arguments, pyramid, verdict
from tensorkit.registration.arguments import Batch
from tensorkit.registration.descent import CONVERGED
from tensorkit.registration.flow import Comparison, Stage, Start
from tensorkit.registration.losses import Loss
from tensorkit.registration.overlap import SearchError
from tensorkit.registration.pyramid import Input
from tensorkit.registration.search import Registration

_COARSEST_SIDE = 14  # on which a tenth of the image is a pixel or two
# A field that tears can lay any edge on some other, so it needs a higher score, by the share that is torn.
_COST_OF_TEARS, _SURE_SCORE = 2.5, 0.85
_LEAST_SHARE = 0.02  # of the smaller image or mask, that must be compared
_UNSETTLED = 0.15  # pixels: the mean of the last step, on the level that is judged
_LEAST_SMOOTHNESS, _MOST_SMOOTHNESS = 1e-3, 1e4


class DenseRegistration(NamedTuple):
    """What `register_dense` or `register_dense3d` found. For a batch, each field holds one entry per image.

    Attributes:
        positions: float32 (x, y) or (x, y, z) for each pixel of `fixed`, so that `sample(moving, positions)`
            lies on it. If the search did not converge, they are only a guess.
        converged: Whether the search settled, on a field under which the images match as a whole.
        score: How well their edges agree, from 0 to 1, in detail finer than the field was then fitted to.
            A match needs 0.5, or more for tiny images.
        iterations: The steps taken, over all resolutions.
        message: "converged", or why not.
    """

    positions: Tensor
    converged: Any
    score: Any
    iterations: Any
    message: Any


class _Judgement(NamedTuple):
    """In the order by which the best of several is chosen."""

    is_converged: bool
    score: float
    message: str


def register_dense(
    moving: TensorLike,
    fixed: TensorLike,
    loss: Loss = "ncc",
    *,
    smoothness: float = 1.0,
    initial: TensorLike | Registration | DenseRegistration | None = None,
    max_iterations: int = 10,
    moving_mask: TensorLike | None = None,
    fixed_mask: TensorLike | None = None,
) -> DenseRegistration:
    """Find the smooth deformation that lays `moving` onto `fixed`.

    It reaches displacements of a tenth of the image. No gradient passes through the search.

    Args:
        moving: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`. It is
            at least 32 pixels a side, and finite wherever its mask allows.
        fixed: The same, of any size and dtype. Batches are registered pair by pair, or all with one image.
        loss: "ncc", which ignores local brightness and contrast, "mse", or "mi" for two modalities. Or any
            differentiable `loss(warped, fixed)`, which gets smoothed `[height, width, channels]` float32
            images and returns a scalar.
        smoothness: From 0.001 to 10,000. More suits noisy images, and less fine motion. Its meaning does not
            depend on the images' contrast or the loss's scale.
        initial: Where to start: an `[8]` matrix or `[height, width, 2]` positions, a batch of either, or
            a result that holds them. Only the departure from it is kept smooth. By default each pixel's own
            position.
        max_iterations: The most steps at each resolution.
        moving_mask: `[height, width]`, perhaps with the image's other axes: not 0 for the pixels to use.
        fixed_mask: The same, for `fixed`. The field is filled in smoothly elsewhere.

    Returns:
        A `DenseRegistration`, whose `positions` are `[height, width, 2]` at the size of `fixed`, after a
        batch axis if an input has one.

    >>> scene = tk.image.gaussian_blur(np.random.default_rng(0).random((96, 96)), 2)
    >>> bent = tk.image.grid((96, 96)) + 2 * tk.sin(tk.image.grid((96, 96))[..., ::-1] / 20)
    >>> found = tk.image.register_dense(scene, tk.image.sample(scene, bent, fill_mode="nearest"))
    >>> found.converged, tk.mean(tk.abs(found.positions - bent)).item() < 0.2
    (True, True)
    """
    with named_errors("register_dense"):
        pair = (
            arguments.batch_of("register_dense", "moving", 2, moving, moving_mask, None),
            arguments.batch_of("register_dense", "fixed", 2, fixed, fixed_mask, None),
        )
    return _register("register_dense", *pair, loss, smoothness, initial, max_iterations)


def register_dense3d(
    moving: TensorLike,
    fixed: TensorLike,
    loss: Loss = "ncc",
    *,
    smoothness: float = 1.0,
    moving_spacing: float | Sequence[float] | None = None,
    fixed_spacing: float | Sequence[float] | None = None,
    initial: TensorLike | Registration | DenseRegistration | None = None,
    max_iterations: int = 10,
    moving_mask: TensorLike | None = None,
    fixed_mask: TensorLike | None = None,
) -> DenseRegistration:
    """Find the smooth deformation that lays the volume `moving` onto `fixed`.

    It reaches displacements of a tenth of the volume. No gradient passes through the search.

    Args:
        moving: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first. It is
            at least 8 voxels a side, and finite wherever its mask allows.
        fixed: The same, of any shape and dtype. Batches are registered pair by pair, or all with one volume.
        loss: "ncc", "mse", "mi" or a function, as in `register_dense`.
        smoothness: From 0.001 to 10,000, as in `register_dense`.
        moving_spacing: The size of a voxel: one number, or (depth, height, width). By default 1.
        fixed_spacing: The same for `fixed`, in the same unit.
        initial: Where to start: a `[3, 4]` matrix or `[depth, height, width, 3]` positions, a batch of
            either, or a result that holds them. By default the volumes' first voxels lie on each other.
        max_iterations: The most steps at each resolution.
        moving_mask: `[depth, height, width]`, perhaps with the other axes: not 0 for the voxels to use.
        fixed_mask: The same, for `fixed`. The field is filled in smoothly elsewhere.

    Returns:
        A `DenseRegistration`, whose `positions` are `[depth, height, width, 3]` at the shape of `fixed` and
        in voxels of `moving`, after a batch axis if an input has one.

    >>> scene = tk.image.gaussian_blur3d(np.random.default_rng(0).random((40, 40, 42)), 2)
    >>> found = tk.image.register_dense3d(scene, scene[:, :, 2:])
    >>> found.converged, found.positions.numpy()[20, 20, 20].round().tolist()
    (True, [22.0, 20.0, 20.0])
    """
    with named_errors("register_dense3d"):
        pair = (
            arguments.batch_of("register_dense3d", "moving", 3, moving, moving_mask, moving_spacing),
            arguments.batch_of("register_dense3d", "fixed", 3, fixed, fixed_mask, fixed_spacing),
        )
    return _register("register_dense3d", *pair, loss, smoothness, initial, max_iterations)


def _register(
    caller: str,
    moving: Batch,
    fixed: Batch,
    loss: Loss,
    smoothness: float,
    initial: TensorLike | Registration | DenseRegistration | None,
    limit: int,
) -> DenseRegistration:
    with named_errors(caller):
        arguments.check_loss(loss)
        smoothness = checks.number(smoothness, "smoothness")
        if not _LEAST_SMOOTHNESS <= smoothness <= _MOST_SMOOTHNESS:
            raise ValueError(
                f"smoothness must be from {_LEAST_SMOOTHNESS} to {_MOST_SMOOTHNESS:,.0f}, got {smoothness}"
            )
        limit = checks.integer(limit, "max_iterations", 1)
        if isinstance(initial, (Registration, DenseRegistration)):
            initial = initial[0]
        given = None if initial is None else arguments.unfollowed(initial, caller)
        starts = _starts(given, moving, fixed)
    results = [
        _descend(caller, moving.item(at), fixed.item(at), start, loss, smoothness, limit)
        for at, start in enumerate(starts)
    ]
    if not (moving.has_batch or fixed.has_batch):
        return results[0]
    return DenseRegistration(*arguments.batched(results, (*fixed.pixels.shape[1:-1], len(fixed.spacing))))


def _starts(initial: Tensor | None, moving: Batch, fixed: Batch) -> list[Start]:
    count, rank = arguments.pair_count(moving, fixed), len(fixed.spacing)
    if initial is None or initial.ndim <= rank:
        matrices = arguments.matrices(initial, moving, fixed)
        return [Start(np.eye(rank + 1) if matrix is None else matrix) for matrix in matrices]
    shape = (*fixed.pixels.shape[1:-1], rank)
    if initial.shape not in (shape, (1, *shape), (count, *shape)):
        raise ValueError(
            f"initial must be a matrix, or positions of shape {shape}, got shape {initial.shape}"
        )
    if not np.isfinite(initial.numpy()).all():
        raise ValueError("initial must be finite, but holds inf or NaN")
    fields = converted(initial, FLOAT32).reshape((-1, *shape))
    return [Start.of_field(fields[at % len(fields)], moving.spacing, fixed.to_world) for at in range(count)]


def _descend(
    caller: str, moving: Input, fixed: Input, start: Start, loss: Loss, smoothness: float, limit: int
) -> DenseRegistration:
    with named_errors(caller):
        levels = pyramid.build(moving, fixed, callable(loss), arguments.zoom_of(start.matrix), _COARSEST_SIDE)
    stage, iterations = None, 0
    judgements: list[_Judgement] = []
    try:
        for at, level in enumerate(levels):
            is_first, is_last = at == 0, at == len(levels) - 1
            stage = Stage(level, start, stage, is_coarse=at < len(levels) - 2)
            # A field can be bent to fit anything on its own level. On the next, finer one it cannot pretend.
            is_large = verdict.information(level.fixed.area, level.rank) > verdict.JUDGED_PIXELS
            is_judged = not is_first and (is_last or is_large)
            compared = stage.compared() if is_judged and len(judgements) < 2 else None
            if isinstance(loss, str) and loss == "ncc" and not (is_first or is_last):
                iterations += stage.refine(loss, smoothness, 1, caller)
                stage.spread()
            iterations += stage.refine(loss, smoothness, limit, caller)
            if compared or len(levels) == 1:
                judgements.append(_judgement(compared or stage.compared(), stage, loss, limit))
        is_converged, score, message = max(judgements)
    except SearchError as error:
        is_converged, score, message = False, 0.0, str(error)
    assert stage is not None
    positions = stage.positions(moving.to_world, fixed.to_world, fixed.sides)
    return DenseRegistration(positions, is_converged, score, iterations, message)


def _judgement(compared: Comparison, stage: Stage, loss: Loss, limit: int) -> _Judgement:
    warped, fixed, weights, torn = compared
    score, pixels = verdict.agreement(warped, fixed, weights, verdict.keeps_signs(loss)), float(weights.sum())
    if pixels <= _LEAST_SHARE * min(picture.area for picture in stage.level):
        message = "the images overlap too little"
    elif not verdict.has_edges_each_way(fixed, weights):
        message = "the fixed image has too little detail to fix a motion in every direction"
    elif score < verdict.least_score(pixels, fixed.ndim):
        message = "the images are not alike"
    elif score < min(verdict.LEAST_SCORE + _COST_OF_TEARS * torn, _SURE_SCORE):
        message = "the images are alike only under a torn field: pass an `initial`, or raise `smoothness`"
    elif not stage.last_step < _UNSETTLED:
        message = f"the search had not settled after {limit} iterations"
    else:
        message = CONVERGED
    return _Judgement(message == CONVERGED, score, message)
