"""`register` and `register3d`: the search for a matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.checks import named_errors
from tensorkit.core.dtypes import FLOAT32, Array
from tensorkit.core.tensor import Tensor, TensorLike, wrap
from tensorkit.registration import arguments, pyramid
from tensorkit.registration.arguments import Batch
from tensorkit.registration.choosing import Search
from tensorkit.registration.descent import CONVERGED, Task
from tensorkit.registration.losses import Loss
from tensorkit.registration.models import MODELS, Model, Model3d


class Registration(NamedTuple):
    """What `register` or `register3d` found. For a batch, each field holds one entry per image.

    Attributes:
        transform: The float32 matrix that warps `moving` onto `fixed`: `[8]` for `transform`, or `[3, 4]`
            for `transform3d`. If the search did not converge, it is only a guess.
        converged: Whether the images match under it, and fix it to within a pixel where they overlap.
        score: How well their edges agree under it, from 0 to 1. A match needs 0.5, or more for tiny images.
        iterations: The steps taken, over all starts and resolutions.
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
    loss: Loss = "ncc",
    *,
    initial: TensorLike | Registration | None = None,
    max_iterations: int = 50,
    moving_mask: TensorLike | None = None,
    fixed_mask: TensorLike | None = None,
) -> Registration:
    """Find the warp that lays `moving` onto `fixed`.

    Check the result's `converged` before using it. No gradient passes through the search.

    Args:
        moving: `[height, width]`, `[height, width, channels]` or `[batch, height, width, channels]`. It is
            at least 32 pixels a side, and finite wherever its mask allows.
        fixed: The same, of any size and dtype. Batches are registered pair by pair, or all with one image.
        model: The family of warps: "translation", "rigid", "similarity", "affine" or "homography".
        loss: "ncc", which ignores brightness and contrast, "mse", or "mi", the mutual information of two
            modalities; all compare the mean of the channels. Or any differentiable `loss(warped, fixed)`,
            which gets smoothed `[height, width, channels]` float32 crops that lie wholly in the overlap,
            and returns a scalar.
        initial: A rough matrix to start from, `[8]` or `[batch, 8]`, or an earlier result. Without one, any
            shift is searched and, as far as the model has them, any rotation and zooms from a half to two.
        max_iterations: The most steps at each resolution.
        moving_mask: `[height, width]`, perhaps with the image's other axes: not 0 for the pixels to use.
        fixed_mask: The same, for `fixed`.

    Returns:
        A `Registration`, whose `transform` is `[8]`, or `[batch, 8]` if an input has a batch axis.

    >>> scene = tk.image.gaussian_blur(np.random.default_rng(0).random((80, 80)), 2)
    >>> found = tk.image.register(scene[:64, :64], scene[2:66, 5:69], "translation")
    >>> found.converged, found.transform.numpy().round(1).tolist()
    (True, [1.0, 0.0, 5.0, 0.0, 1.0, 2.0, 0.0, 0.0])
    """
    with named_errors("register"):
        pair = (
            arguments.batch_of("register", "moving", 2, moving, moving_mask, None),
            arguments.batch_of("register", "fixed", 2, fixed, fixed_mask, None),
        )
    return _register("register", *pair, model, loss, initial, max_iterations)


def register3d(
    moving: TensorLike,
    fixed: TensorLike,
    model: Model3d = "rigid",
    loss: Loss = "ncc",
    *,
    moving_spacing: float | Sequence[float] | None = None,
    fixed_spacing: float | Sequence[float] | None = None,
    initial: TensorLike | Registration | None = None,
    max_iterations: int = 50,
    moving_mask: TensorLike | None = None,
    fixed_mask: TensorLike | None = None,
) -> Registration:
    """Find the warp that lays the volume `moving` onto `fixed`.

    The result is for `transform3d(moving, found.transform, output_shape=fixed.shape[:3])`. Check its
    `converged` first. No gradient passes through the search.

    Args:
        moving: `[depth, height, width]`, then any channel axis; with one, a batch axis may come first. It is
            at least 8 voxels a side, and finite wherever its mask allows.
        fixed: The same, of any shape and dtype. Batches are registered pair by pair, or all with one volume.
        model: "translation", "rigid", "similarity" or "affine", in the units of the spacings.
        loss: "ncc", "mse", "mi" or a function, as in `register`. A function gets
            `[depth, height, width, channels]` crops.
        moving_spacing: The size of a voxel: one number, or (depth, height, width). By default 1.
        fixed_spacing: The same for `fixed`, in the same unit.
        initial: A rough matrix to start from, in voxels as the result is: `[3, 4]` or `[4, 4]`, a batch of
            them, or an earlier result. Without one, the volumes' middles are tried, then any shift, then any
            rotation.
        max_iterations: The most steps at each resolution.
        moving_mask: `[depth, height, width]`, perhaps with the volume's other axes: not 0 for the voxels to
            use.
        fixed_mask: The same, for `fixed`.

    Returns:
        A `Registration`, whose `transform` is `[3, 4]`, or `[batch, 3, 4]` if an input has a batch axis.

    >>> scene = tk.image.gaussian_blur3d(np.random.default_rng(0).random((40, 40, 40)), 2)
    >>> found = tk.image.register3d(scene, scene[4::2], "translation", fixed_spacing=(2, 1, 1))
    >>> found.converged, found.transform.numpy()[2].round().tolist()
    (True, [0.0, 0.0, 2.0, 4.0])
    """
    with named_errors("register3d"):
        pair = (
            arguments.batch_of("register3d", "moving", 3, moving, moving_mask, moving_spacing),
            arguments.batch_of("register3d", "fixed", 3, fixed, fixed_mask, fixed_spacing),
        )
    return _register("register3d", *pair, model, loss, initial, max_iterations)


def _register(
    caller: str,
    moving: Batch,
    fixed: Batch,
    model: str,
    loss: Loss,
    initial: TensorLike | Registration | None,
    limit: int,
) -> Registration:
    rank = len(fixed.spacing)
    with named_errors(caller):
        checks.choice(model, "model", MODELS[rank])
        arguments.check_loss(loss)
        limit = checks.integer(limit, "max_iterations", 1)
        given = initial.transform if isinstance(initial, Registration) else initial
        starts = arguments.matrices(given, moving, fixed)
    results = []
    for at, start in enumerate(starts):
        with named_errors(caller):
            levels = pyramid.build(moving.item(at), fixed.item(at), callable(loss), arguments.zoom_of(start))
        task = Task(levels, model, loss, limit, (1 / moving.spacing, 1 / fixed.spacing))
        found, message = Search(task).run(start)
        matrix = wrap(_numbers(np.linalg.solve(moving.to_world, found.warp @ fixed.to_world)))
        results.append(Registration(matrix, message == CONVERGED, found.score, task.iterations, message))
    if not (moving.has_batch or fixed.has_batch):
        return results[0]
    return Registration(*arguments.batched(results, (8,) if rank == 2 else (3, 4)))


def _numbers(matrix: Array) -> Array:
    with np.errstate(all="ignore"):
        numbers: Array = matrix.ravel()[:8] / matrix[2, 2] if len(matrix) == 3 else matrix[:3]
        return (numbers + 0.0).astype(FLOAT32)
