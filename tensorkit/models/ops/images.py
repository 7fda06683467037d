"""Resizing, cropping, and the suppression of overlapping boxes."""

import math
from typing import Any, Literal

import numpy as np

from tensorkit.core.dtypes import FLOAT32, INT32
from tensorkit.core.tensor import Tensor, wrap
from tensorkit.models import limits
from tensorkit.models.definitions import Int, Ints, Number, op, require
from tensorkit.ops import boxes as boxing
from tensorkit.ops import resize
from tensorkit.ops.elementwise.cast import cast
from tensorkit.ops.layout.rearrange import pad


def _check_resize(attributes: dict[str, Any]) -> None:
    keys = "align_corners", "half_pixel_centers"
    require(not all(attributes[key] for key in keys), attributes, *keys)


@op("ResizeBilinear", check=_check_resize)
def resize_bilinear(
    x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return resize.resize_bilinear(cast(x, FLOAT32), size, align_corners, half_pixel_centers)


@op("ResizeNearestNeighbor", check=_check_resize)
def resize_nearest(
    x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    return resize.resize_nearest_neighbor(x, size, align_corners, half_pixel_centers)


@op("CropAndResize")
def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    size: Ints,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    return boxing.crop_and_resize(image, boxes, box_indices, size, method, extrapolation_value)


def _suppress(
    boxes: Tensor, scores: Tensor, most: int, overlap: float, floor: float, sigma: float
) -> list[Tensor]:
    limits.check_items(min(most, scores.size))
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {overlap}")
    # TensorFlow keeps a box whose overlap equals the threshold, and its soft form has no threshold.
    limit = 1.0 if sigma else min(float(np.nextafter(np.float32(overlap), np.float32(2))), 1.0)
    return list(boxing.non_max_suppression_with_score(boxes, scores, most, limit, floor, sigma))


def _counted(results: list[Tensor], length: int | None) -> list[Tensor]:
    count = results[0].size
    padded = results if length is None else [pad(x, [(0, length - count)]) for x in results]
    return [*padded, wrap(np.array(count, INT32))]


@op("NonMaxSuppression", is_eager=True)
def suppress_v1(boxes: Tensor, scores: Tensor, most: Int, *, iou_threshold: float = 0.5) -> Tensor:
    return _suppress(boxes, scores, most, iou_threshold, -math.inf, 0)[0]


@op("NonMaxSuppressionV2", "NonMaxSuppressionV3", is_eager=True)
def suppress(boxes: Tensor, scores: Tensor, most: Int, overlap: Number, floor: Number = -math.inf) -> Tensor:
    return _suppress(boxes, scores, most, overlap, floor, 0)[0]


@op("NonMaxSuppressionV4", is_eager=True)
def suppress_padded(
    boxes: Tensor,
    scores: Tensor,
    most: Int,
    overlap: Number,
    floor: Number,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    return _counted(
        _suppress(boxes, scores, most, overlap, floor, 0)[:1], most if pad_to_max_output_size else None
    )


@op("NonMaxSuppressionV5", is_eager=True)
def suppress_softly(
    boxes: Tensor,
    scores: Tensor,
    most: Int,
    overlap: Number,
    floor: Number,
    sigma: Number,
    *,
    pad_to_max_output_size: bool = False,
) -> list[Tensor]:
    return _counted(
        _suppress(boxes, scores, most, overlap, floor, sigma), most if pad_to_max_output_size else None
    )
