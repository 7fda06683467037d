"""Finding the motion between two images or two volumes, and applying it, whatever the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorkit import image
from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor

Model: TypeAlias = Literal["translation", "rigid", "similarity", "affine", "homography", "dense"]
Loss: TypeAlias = Literal["ncc", "mse", "mi"]
Motion: TypeAlias = "image.Registration | image.DenseRegistration"


class Side(NamedTuple):
    """What is compared of one input."""

    brightness: Array  # HW or DHW
    mask: Array | None
    spacing: Sequence[float] | None = None  # of a volume


def find(moving: Side, fixed: Side, model: Model, loss: Loss) -> Motion:
    options: dict[str, Any] = {"loss": loss, "moving_mask": moving.mask, "fixed_mask": fixed.mask}
    if is_volume := fixed.brightness.ndim == 3:
        options |= {"moving_spacing": moving.spacing, "fixed_spacing": fixed.spacing}
    if model == "dense":
        dense = image.register_dense3d if is_volume else image.register_dense
        found = dense(moving.brightness, fixed.brightness, **options)
        if not found.converged:  # they may be further apart than a deformation reaches
            start = find(moving, fixed, "similarity", loss)[0]
            found = dense(moving.brightness, fixed.brightness, initial=start, **options)
        return found
    options["model"] = model
    return (image.register3d if is_volume else image.register)(moving.brightness, fixed.brightness, **options)


def warped(x: Tensor, found: Motion, size: tuple[int, ...]) -> Tensor:
    """`x`, which has channels last, on the fixed grid of this size and in its own dtype."""
    if isinstance(found, image.DenseRegistration):
        return image.sample(x, found.positions)
    if len(size) == 3:
        return image.transform3d(x, found.transform, output_shape=size)
    return image.transform(x, found.transform, "bilinear", output_shape=size, dtype=x.dtype)
