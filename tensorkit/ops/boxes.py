"""Ops on boxes, each [y1, x1, y2, x2]: cropping to them, and choosing among those that overlap."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorkit.core import checks, limits
from tensorkit.core.autodiff import grads, stop_gradient
from tensorkit.core.dispatch import run_kernel
from tensorkit.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT8, Array, constant
from tensorkit.core.plan import Plan, Spec, spec_of
from tensorkit.core.registry import gradient, plan
from tensorkit.core.tape import Saved
from tensorkit.core.tensor import Tensor, TensorLike, is_followed, wrap
from tensorkit.core.tracing import reads_values
from tensorkit.geometry.resize import Crops
from tensorkit.ops.arguments import as_indices, composed, floats, index_dtype, operand, stays_on_host
from tensorkit.ops.elementwise.arithmetic import maximum, minimum
from tensorkit.ops.elementwise.cast import converted
from tensorkit.ops.elementwise.logic import isfinite, where
from tensorkit.ops.elementwise.unary import exp, floor, square
from tensorkit.ops.gather import gather
from tensorkit.ops.layout.rearrange import concat, pad, transpose
from tensorkit.ops.layout.slicing import split
from tensorkit.ops.reduce import reductions
from tensorkit.ops.shape import expand_dims, reshape

_KERNEL_DTYPES = ((UINT8, FLOAT32), (FLOAT32, FLOAT32), (FLOAT64, FLOAT64))  # of the image and the crops
_MANY_SAMPLES = 1 << 16  # from which it pays to look at their places, at the cost of a shortcut
_PAIRS_AT_ONCE = 1 << 18  # of boxes: bounds the memory of Soft-NMS


class PaddedBoxes(NamedTuple):
    selected_indices: Tensor
    valid_outputs: Tensor


class ScoredBoxes(NamedTuple):
    selected_indices: Tensor
    selected_scores: Tensor


def _boxes(boxes: TensorLike) -> Tensor:
    boxes = floats(boxes, "boxes", 2)
    checks.shape_is(boxes._spec, "boxes", (boxes.shape[0], 4))
    return boxes if boxes.dtype is FLOAT64 else converted(boxes, FLOAT32)


@reads_values
@composed
def crop_and_resize(
    image: TensorLike,
    boxes: TensorLike,
    box_ind: TensorLike,
    crop_size: Sequence[int],
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0,
) -> Tensor:
    """Cut boxes out of a batch of images, and resample each to one size.

    Both `image` and `boxes` have a gradient. A NaN or an infinity reaches only the samples that give it
    weight.

    Args:
        image: `[batch, height, width, channels]`.
        boxes: `[count, 4]`. A box is [y1, x1, y2, x2], where 0 is the first pixel's centre and 1 the last
            one's.
        box_ind: `[count]` integers: the image that each box lies in.
        crop_size: Each crop's (height, width).
        method: "bilinear" or "nearest".
        extrapolation_value: The value of samples outside the image.

    Returns:
        `[count, *crop_size, channels]`. float32, or float64 if `image` or `boxes` is.

    Raises:
        IndexError: If an entry of `box_ind` is outside the batch.

    >>> tk.image.crop_and_resize([[[[0.0], [8.0]]]], [[0, 0, 0, 0.5]], [0], (1, 3)).tolist()
    [[[[0.0], [2.0], [4.0]]]]
    """
    image, boxes = operand(image, "image", 4), _boxes(boxes)
    checks.real(image._spec, "image")
    batch, height, width, channels = image.shape
    checks.integers((height, width), "the height and width of image", 2, least=1)
    out_height, out_width = checks.integers(crop_size, "crop_size", 2, least=1)
    bilinear = checks.choice(method, "method", ("bilinear", "nearest")) == "bilinear"
    fill = checks.number(extrapolation_value, "extrapolation_value")
    dtype = FLOAT64 if FLOAT64 in (image.dtype, boxes.dtype) else FLOAT32
    limits.check_output(spec_of((max(boxes.shape[0], 1), out_height, out_width, max(channels, 1)), dtype))
    indices = wrap(_image_indices(box_ind, boxes.shape[0], batch).astype(INT64))
    y1, x1, y2, x2 = split(converted(boxes, dtype), 4, 1)
    rows, columns = _places(y1, y2, out_height, height), _places(x1, x2, out_width, width)
    if stays_on_host(image, boxes) and not is_followed((image, boxes)):
        if (image.dtype, dtype) not in _KERNEL_DTYPES and image.size <= rows.size * out_width * channels:
            image = converted(image, dtype)
        if (image.dtype, dtype) in _KERNEL_DTYPES:
            inputs = {"image": image, "rows": rows, "columns": columns, "indices": indices}
            return run_kernel("SampleCrops", inputs, {"bilinear": bilinear, "fill": fill})
    return _gathered_crops(image, rows, columns, indices, bilinear, fill)


def _places(low: Tensor, high: Tensor, count: int, size: int) -> Tensor:
    """Where each crop reads one axis, in pixels."""
    steps = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
    return (low + (high - low) * wrap(steps.astype(low.dtype))) * (size - 1)


@plan("SampleCrops", "crop_and_resize", ("image", "rows", "columns", "indices"))
def _plan_crops(
    image: Spec, rows: Spec, columns: Spec, indices: Spec, bilinear: Any, fill: Any
) -> Plan[Crops]:
    """Each crop reads one image at all pairs of its rows and columns. Whatever lies outside is `fill`."""
    for spec, name, rank in ((image, "image", 4), (rows, "rows", 2), (columns, "columns", 2)):
        checks.rank(spec, name, rank)
    if (
        (image.dtype, rows.dtype) not in _KERNEL_DTYPES
        or columns.dtype is not rows.dtype
        or indices.dtype is not INT64
    ):
        got = ", ".join(str(spec.dtype) for spec in (image, rows, columns, indices))
        raise TypeError(f"the image and its places must share a float dtype, and indices be int64, got {got}")
    (count, out_height), out_width = rows.shape, columns.shape[1]
    checks.shape_is(columns, "columns", (count, out_width))
    checks.shape_is(indices, "indices", (count,))
    checks.integers(image.shape[:3], "the batch, height and width of image", least=min(count, 1))
    geometry = Crops(
        checks.flag(bilinear, "bilinear"), constant(checks.number(fill, "fill"), rows.dtype, "fill")
    )
    return Plan((count, out_height, out_width, image.shape[3]), rows.dtype, geometry)


@gradient("SampleCrops", ("image", "rows", "columns"), save=("image", "rows", "columns", "indices"))
def _crops_gradients(dy: Tensor, call: Saved) -> list[Tensor | None]:
    def crops(*xs: Tensor) -> Tensor:
        return _gathered_crops(**{**call.inputs, **call.attrs, **dict(zip(call.wanted, xs, strict=True))})

    found = dict(zip(call.wanted, grads(crops)([call.inputs[name] for name in call.wanted], dy), strict=True))
    return [found.get(name) for name in ("image", "rows", "columns")]


def _gathered_crops(
    image: Tensor, rows: Tensor, columns: Tensor, indices: Tensor, bilinear: bool, fill: float
) -> Tensor:
    """SampleCrops as a composition, for gradients, devices and the other dtypes."""
    (batch, height, width, channels), dtype = image.shape, rows.dtype
    pixels = reshape(image, (batch * height * width, channels))
    indices_dtype = index_dtype(batch * height * width)
    first_rows = reshape(converted(indices, indices_dtype), (indices.size, 1, 1)) * height
    down = _samples(expand_dims(rows, 2), height, bilinear, indices_dtype)
    across = _samples(expand_dims(columns, 1), width, bilinear, indices_dtype)
    inside = expand_dims(down.inside & across.inside, -1)
    needs_slopes = bilinear and is_followed((rows, columns))
    if needs_slopes:  # a sample outside the image reads some pixel, which must not reach the boxes' gradient
        down, across = (axis._replace(fraction=where(inside, axis.fraction, 0)) for axis in (down, across))

    def read(pixels: Tensor, down: _Samples, across: _Samples) -> Tensor:
        starts = [(first_rows + row) * width for row in down.taps]
        lines = [[converted(gather(pixels, start + x), dtype) for x in across.taps] for start in starts]
        return _blend([_blend(line, across.fraction) for line in lines], down.fraction)

    looks = inside.size >= _MANY_SAMPLES and not needs_slopes and stays_on_host(image, rows, columns)
    crops = _from_shared_lines(pixels, first_rows, down, across, width) if looks and bilinear else None
    if crops is None:
        crops = read(pixels, down, across)
    if needs_slopes:
        # A sample on a pixel reads that pixel alone. Its slope is towards the next one, if that is finite.
        values = stop_gradient(crops)
        for axis, ahead in ((down, (down.next(height), across)), (across, (down, across.next(width)))):
            slope = stop_gradient(read(pixels, *ahead)) - values
            crops = crops + where(axis.fraction == 0, axis.fraction, 0) * where(isfinite(slope), slope, 0)
    is_inside = looks and down.inside.numpy().all() and across.inside.numpy().all()
    return crops if is_inside else where(inside, crops, fill)


def _image_indices(box_ind: TensorLike, count: int, batch: int) -> Array:
    given = operand(box_ind, "box_ind")
    checks.shape_is(given._spec, "box_ind", (count,))
    if count and given.dtype.kind not in "iu":
        raise TypeError(f"box_ind must have an integer dtype, got {given.dtype}")
    indices = given.numpy()
    if count and not 0 <= int(indices.min()) <= int(indices.max()) < batch:
        raise IndexError(f"box_ind must be from 0 to {batch - 1}, got {indices.min()} to {indices.max()}")
    return indices


class _Samples(NamedTuple):
    """Where the crops read one axis."""

    inside: Tensor
    taps: list[Tensor]  # the nearest pixel, or the two on either side, which are one if the sample is on it
    fraction: Tensor  # the second tap's weight

    def next(self, size: int) -> _Samples:
        """The pixel after each sample's first."""
        return self._replace(taps=[minimum(self.taps[0] + 1, size - 1)])


def _samples(at: Tensor, size: int, bilinear: bool, indices_dtype: Any) -> _Samples:
    inside = (at >= 0) & (at <= size - 1)
    at = where(inside, at, 0)
    whole = floor(at if bilinear else at + 0.5)
    first = minimum(converted(whole, indices_dtype), size - 1)
    taps = [first, minimum(first + converted(at > whole, indices_dtype), size - 1)] if bilinear else [first]
    return _Samples(inside, taps, expand_dims(at - whole, -1))


def _from_shared_lines(
    pixels: Tensor, first_rows: Tensor, rows: _Samples, columns: _Samples, width: int
) -> Tensor | None:
    """Bilinear crops that blend each row of a box across only once. None if they skip rows."""
    above, below = (row.numpy()[..., 0] for row in rows.taps)
    count, tops = len(above), above.min(1).astype(INT64)
    heights = below.max(1) - tops + 1
    if (total := int(heights.sum())) > above.size:
        return None
    shifts = heights.cumsum() - heights - tops  # from a box's row to its line
    box = np.repeat(np.arange(count), heights)
    row = np.arange(total) + np.repeat(first_rows.numpy().ravel() - shifts, heights)
    starts = wrap((row[:, None] * width).astype(first_rows.dtype))

    def of_lines(x: Tensor) -> Tensor:
        x = reshape(x, (count, *x.shape[2:]))
        return x if count == 1 else gather(x, wrap(box))

    ends = [converted(gather(pixels, starts + of_lines(x)), columns.fraction.dtype) for x in columns.taps]
    across = _blend(ends, of_lines(columns.fraction))
    return _blend([gather(across, wrap(row + shifts[:, None])) for row in (above, below)], rows.fraction)


def _blend(taps: list[Tensor], fraction: Tensor) -> Tensor:
    if len(taps) == 1:
        return taps[0]
    # On a pixel both taps are that pixel. Half of each keeps an infinity, which a weight of 0 would not.
    weight = where(fraction == 0, 0.5, fraction)
    return taps[0] * (1 - weight) + taps[1] * weight


@composed
def non_max_suppression(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
) -> Tensor:
    """Select the best-scoring boxes, without those that overlap a better one.

    Args:
        boxes: `[count, 4]`. A box is [y1, x1, y2, x2], from either diagonal.
        scores: `[count]`. A box whose score is NaN is dropped.
        max_output_size: The most boxes to select.
        iou_threshold: From 0 to 1. A box is dropped if its intersection over union with a selected one
            reaches this.
        score_threshold: A box is dropped if its score is not above this.

    Returns:
        `[selected]` int32 indices into `boxes`, best first.

    >>> boxes = [[0, 0, 1, 1], [0, 0.1, 1, 1.1], [0, 5, 1, 6]]
    >>> tk.image.non_max_suppression(boxes, [0.8, 0.9, 0.3], 10).tolist()
    [1, 2]
    """
    return _select(
        _boxes(boxes), operand(scores, "scores"), max_output_size, iou_threshold, score_threshold, 0
    )


@composed
def non_max_suppression_padded(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    pad_to_max_output_size: bool = False,
) -> PaddedBoxes:
    """`non_max_suppression`, with a result that can have a fixed size.

    Args:
        boxes: `[count, 4]`. A box is [y1, x1, y2, x2], from either diagonal.
        scores: `[count]`. A box whose score is NaN is dropped.
        max_output_size: The most boxes to select.
        iou_threshold: From 0 to 1. A box is dropped if its intersection over union with a selected one
            reaches this.
        score_threshold: A box is dropped if its score is not above this.
        pad_to_max_output_size: Whether to pad the indices with zeros to `max_output_size`.

    Returns:
        The named tuple `(selected_indices, valid_outputs)`: the int32 indices, and an int32 scalar that
        counts those that are not padding.

    >>> found = tk.image.non_max_suppression_padded([[0, 0, 1, 1]], [0.9], 3, pad_to_max_output_size=True)
    >>> found.selected_indices.tolist(), found.valid_outputs.item()
    ([0, 0, 0], 1)
    """
    options = (max_output_size, iou_threshold, score_threshold)
    if checks.flag(pad_to_max_output_size, "pad_to_max_output_size"):
        return _padded(boxes, scores, *options)
    chosen = non_max_suppression(boxes, scores, *options)
    return PaddedBoxes(chosen, wrap(np.array(chosen.size, INT32)))


@reads_values
def _padded(boxes: TensorLike, scores: TensorLike, most: int, overlap: float, floor: float) -> PaddedBoxes:
    chosen = non_max_suppression(boxes, scores, most, overlap, floor)
    return PaddedBoxes(pad(chosen, [[0, most - chosen.size]]), wrap(np.array(chosen.size, INT32)))


@composed
def non_max_suppression_with_score(
    boxes: TensorLike,
    scores: TensorLike,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = -math.inf,
    soft_nms_sigma: float = 0.0,
) -> ScoredBoxes:
    """`non_max_suppression` with the selected boxes' scores, and optionally Soft-NMS.

    Args:
        boxes: `[count, 4]`. A box is [y1, x1, y2, x2], from either diagonal.
        scores: `[count]`. A box whose score is NaN is dropped.
        max_output_size: The most boxes to select.
        iou_threshold: From 0 to 1. A box is dropped if its intersection over union with a selected one
            reaches this.
        score_threshold: A box is dropped if its score is not above this.
        soft_nms_sigma: If above 0, each selected box also scales the scores of the others by `exp(-iou ** 2
            / (2 * soft_nms_sigma))`.

    Returns:
        The named tuple `(selected_indices, selected_scores)`, each `[selected]`: int32 indices, and float
        scores after any scaling.

    >>> tk.image.non_max_suppression_with_score([[0, 0, 1, 1]] * 2, [0.25, 0.5], 2).selected_scores.tolist()
    [0.5]
    """
    boxes, scores = _boxes(boxes), floats(scores, "scores")
    if not (sigma := checks.number(soft_nms_sigma, "soft_nms_sigma")) >= 0:
        raise ValueError(f"soft_nms_sigma must not be negative, got {soft_nms_sigma!r}")
    chosen = _select(boxes, scores, max_output_size, iou_threshold, score_threshold, sigma)
    kept = gather(scores, chosen)
    if sigma and chosen.size:
        kept = kept * converted(exp(_squared_ious(gather(boxes, chosen)) * (-0.5 / sigma)), boxes.dtype)
    return ScoredBoxes(chosen, kept)


def _squared_ious(boxes: Tensor) -> Tensor:
    """For each box, the sum of its squared IoU with those before it. A box that is not finite has none."""
    count = boxes.shape[0]
    is_finite = np.asarray(np.isfinite(boxes.numpy()).all(1, keepdims=True))
    boxes = where(wrap(is_finite), converted(boxes, FLOAT64), 0)
    sides, step, sums = _sides(transpose(boxes), minimum, maximum), max(_PAIRS_AT_ONCE // count, 1), []
    for start in range(0, count, step):
        end = min(start + step, count)
        ious = _iou(
            [side[start:end, None] for side in sides], [side[:end] for side in sides], minimum, maximum
        )
        earlier = wrap(np.tri(end - start, end, start - 1, bool))
        sums.append(reductions.sum(square(where(earlier, ious, 0)), 1))
    return concat(sums)


def _select(
    boxes: Tensor, scores: Tensor, most: Any, iou_threshold: Any, score_threshold: Any, sigma: float
) -> Tensor:
    checks.real(scores._spec, "scores")
    checks.shape_is(scores._spec, "scores", boxes.shape[:1])
    most, floor = (
        checks.integer(most, "max_output_size", 0),
        checks.number(score_threshold, "score_threshold"),
    )
    if not 0 <= (limit := checks.number(iou_threshold, "iou_threshold")) <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold!r}")
    chosen: list[int] = []
    with np.errstate(all="ignore"):
        left = np.flatnonzero(scores.numpy() > floor)
        remaining_scores = scores.numpy()[left]
        sides = np.array(_sides(boxes.numpy()[left].T.astype(FLOAT64), np.minimum, np.maximum))
        while left.size and len(chosen) < most:
            best = remaining_scores.argmax()
            chosen.append(left[best])
            overlaps = np.nan_to_num(_iou(sides[:, best], sides, np.minimum, np.maximum))
            if sigma:
                remaining_scores = remaining_scores * np.exp(overlaps**2 * (-0.5 / sigma))
            stay = ((overlaps < limit) | (overlaps == 0)) & (remaining_scores > floor)
            stay[best] = False
            left, remaining_scores, sides = left[stay], remaining_scores[stay], sides[:, stay]
    return as_indices(np.array(chosen), scores.size)


# The next two serve arrays, to choose the boxes, and tensors, for the gradient of soft scores.
def _sides(corners: Any, minimum: Any, maximum: Any) -> list[Any]:
    """The top, left, bottom and right of boxes whose first axis is y1, x1, y2, x2."""
    y1, x1, y2, x2 = corners
    return [minimum(y1, y2), minimum(x1, x2), maximum(y1, y2), maximum(x1, x2)]


def _iou(a: Any, b: Any, minimum: Any, maximum: Any) -> Any:
    """Intersection over union, which is 0 for boxes without an area."""
    height = maximum(minimum(a[2], b[2]) - maximum(a[0], b[0]), 0)
    width = maximum(minimum(a[3], b[3]) - maximum(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - height * width
    return height * width / (union + (union == 0))
