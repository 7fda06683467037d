"""Ops on channels-last images."""

import typing as _typing

from tensorkit.ops.box_blur import box_blur
from tensorkit.ops.boxes import (
    crop_and_resize,
    non_max_suppression,
    non_max_suppression_padded,
    non_max_suppression_with_score,
)
from tensorkit.ops.color import grayscale_to_rgb, rgb_to_grayscale, threshold
from tensorkit.ops.median import median_filter
from tensorkit.ops.morphology.flat import closing, dilate, disk, erode, opening
from tensorkit.ops.morphology.volumes import ball, closing3d, dilate3d, erode3d, opening3d
from tensorkit.ops.regions import distance_transform, distance_transform3d, label, label3d
from tensorkit.ops.resample import gaussian_blur, gaussian_blur3d, resize, resize3d
from tensorkit.ops.resize import resize_bilinear, resize_nearest_neighbor
from tensorkit.ops.similarity import ssim
from tensorkit.ops.warp.matrices import (
    compose_matrices,
    homography_matrix,
    invert_matrix,
    matrix_from_3x3,
    matrix_to_3x3,
    rotate,
    rotation_matrix,
    scale_matrix,
    shift_matrix,
)
from tensorkit.ops.warp.orientation import flip_left_right, rotate_with_offset
from tensorkit.ops.warp.sampling import grid, sample, transform3d
from tensorkit.ops.warp.transform import transform

__all__ = [
    "DenseRegistration",
    "Registration",
    "ball",
    "box_blur",
    "closing",
    "closing3d",
    "compose_matrices",
    "crop_and_resize",
    "dilate",
    "dilate3d",
    "disk",
    "distance_transform",
    "distance_transform3d",
    "erode",
    "erode3d",
    "flip_left_right",
    "gaussian_blur",
    "gaussian_blur3d",
    "grayscale_to_rgb",
    "grid",
    "homography_matrix",
    "invert_matrix",
    "label",
    "label3d",
    "matrix_from_3x3",
    "matrix_to_3x3",
    "median_filter",
    "non_max_suppression",
    "non_max_suppression_padded",
    "non_max_suppression_with_score",
    "opening",
    "opening3d",
    "register",
    "register3d",
    "register_dense",
    "register_dense3d",
    "resize",
    "resize3d",
    "resize_bilinear",
    "resize_nearest_neighbor",
    "rgb_to_grayscale",
    "rotate",
    "rotate_with_offset",
    "rotation_matrix",
    "sample",
    "scale_matrix",
    "shift_matrix",
    "ssim",
    "threshold",
    "transform",
    "transform3d",
]

if _typing.TYPE_CHECKING:
    from tensorkit.registration.dense import DenseRegistration, register_dense, register_dense3d
    from tensorkit.registration.search import Registration, register, register3d
else:

    def __getattr__(name: str) -> object:
        """Registration takes longer to import than all the rest, so it waits until it is used."""
        if name not in __all__:
            raise AttributeError(f"module 'tensorkit.image' has no attribute {name!r}")
        from tensorkit.registration import dense, search

        return getattr(dense if "dense" in name.lower() else search, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
