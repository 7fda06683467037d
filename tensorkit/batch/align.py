"""Warping one image or volume file onto another."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, get_args

from tensorkit.batch import motions
from tensorkit.batch.align_volumes import Input, align_volumes, check_mask, is_volume
from tensorkit.batch.brightness import brightness, only_page, read_mask
from tensorkit.batch.motions import Loss, Model, Motion, Side
from tensorkit.batch.outcomes import UsageError, shown, usage_errors
from tensorkit.batch.steps import apply_steps
from tensorkit.batch.stores.source import located
from tensorkit.batch.stores.target import check_output
from tensorkit.core import checks
from tensorkit.io import MAX_PIXELS, Page, format_for_name, write_pages
from tensorkit.system.atomic import PathLike


class _Default(str):
    """Tells an argument that was left out from the same word, given."""


_DEFAULT_MODEL: Any = _Default("homography")


def align_images(
    moving: PathLike,
    fixed: PathLike,
    output: PathLike,
    *,
    model: Model = _DEFAULT_MODEL,
    quality: int | None = None,
    allow_loss: bool = False,
    max_pixels: int | None = MAX_PIXELS,
    loss: Loss = "ncc",
    moving_mask: PathLike | None = None,
    fixed_mask: PathLike | None = None,
    moving_axes: str | None = None,
    fixed_axes: str | None = None,
    moving_voxel_size: str | float | Sequence[float] | None = None,
    fixed_voxel_size: str | float | Sequence[float] | None = None,
) -> Motion:
    """Register one image or volume file to another by brightness, and write it warped onto the other's grid.

    The output keeps the dtype and channels of `moving`, which share one motion, with the dpi or the voxel
    size of `fixed`. An image keeps its metadata too. If the search does not converge, nothing is written.

    Args:
        moving: The file to warp: an image, or a volume that `process_volume` reads and that fits in memory.
        fixed: The file to align it to.
        output: The file to write. Its extension gives the format, for a volume as in `process_volume`.
        model: The kind of motion, as in `image.register`, or "dense", for a smooth deformation. Volumes
            have no "homography", and their default is "rigid".
        quality: From 1 to 100, for JPEG and WebP, as in `io.write_image`.
        allow_loss: Whether to convert what an image's format cannot hold, as in `io.write_image`.
        max_pixels: The most pixels that an image may have, or None for no limit.
        loss: "ncc", "mse", or "mi" for two modalities, as in `image.register`.
        moving_mask: A file of the size of `moving`, which is not 0 for the pixels to compare.
        fixed_mask: The same, for `fixed`.
        moving_axes: A volume's axes in their stored order, such as "czyx", in place of the file's own names.
        fixed_axes: The same, for `fixed`.
        moving_voxel_size: A volume's voxel size, in place of the file's own: numbers with depth first, or
            text with a unit, such as "2x0.5x0.5um".
        fixed_voxel_size: The same, for `fixed`.

    Returns:
        What `image.register`, `register3d`, `register_dense` or `register_dense3d` found.

    Raises:
        UsageError: An input is missing, `output` is an input or has an unknown extension, or the inputs do
            not go together or do not fit in memory.
        ImageError: An image cannot be read or written, or has several pages.
        ValueError: A volume is damaged.

    >>> import tempfile
    >>> y, x = np.mgrid[:48, :48]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     a, b, out = (f"{folder}/{name}.tif" for name in ("a", "b", "out"))
    ...     for path, at in ((a, 26), (b, 24)):
    ...         tk.io.write_image(path, np.float32(np.exp(-((x - at) ** 2 + (y - 24) ** 2) / 60)))
    ...     found = tk.batch.align_images(a, b, out, model="translation")
    >>> round(float(found.transform[2]))
    2
    """
    with usage_errors():
        checks.choice(str(model), "model", get_args(Model))
        checks.choice(loss, "loss", get_args(Loss))
    output = os.fsdecode(output)
    inputs = (
        Input(
            "moving",
            _found(moving),
            None if moving_mask is None else _found(moving_mask),
            moving_axes,
            moving_voxel_size,
        ),
        Input(
            "fixed",
            _found(fixed),
            None if fixed_mask is None else _found(fixed_mask),
            fixed_axes,
            fixed_voxel_size,
        ),
    )
    paths = [path for each in inputs for path in (each.path, each.mask) if path]
    if any(is_volume(each.path) for each in inputs):
        output = output.rstrip("/" + os.sep) or output
        for path in paths:
            check_output(path, output)
        return align_volumes(*inputs, output, None if model is _DEFAULT_MODEL else model, loss)
    for path in paths:
        if os.path.exists(output) and os.path.samefile(path, output):
            raise UsageError(f"the output {shown(output)} would overwrite the input {shown(path)}")
    if not format_for_name(output):
        raise UsageError(f"the output must end in .jpg, .png, .tif or .webp, got {shown(output)}")
    if any(each.axes is not None or each.voxel_size is not None for each in inputs):
        warnings.warn("axes and voxel sizes are for volumes, and do nothing for images", stacklevel=2)
    page, reference = pages = [only_page(each.path, max_pixels) for each in inputs]
    sides = [_side(each, own, max_pixels) for each, own in zip(inputs, pages, strict=True)]
    found = motions.find(sides[0], sides[1], "homography" if model is _DEFAULT_MODEL else model, loss)
    if found.converged:
        size = reference.pixels.shape[:2]
        pixels, metadata = apply_steps(page, [lambda image: motions.warped(image, found, size)], max_pixels)
        os.makedirs(os.path.dirname(output) or ".", exist_ok=True)
        # The pixels are now on the grid of `fixed`, so its resolution is theirs.
        aligned = Page(pixels, replace(metadata, dpi=reference.metadata.dpi or metadata.dpi))
        write_pages(output, [aligned], quality=quality, allow_loss=allow_loss)
    return found


def _found(path: PathLike) -> str:
    path = located(os.fsdecode(path))
    if not os.path.isfile(path) and not os.path.isdir(path):  # a pipe could be read only once
        raise UsageError(f"{shown(path)} is not a regular file")
    return path


def _side(given: Input, page: Page, max_pixels: int | None) -> Side:
    mask = None
    if given.mask:
        mask = read_mask(given.mask, max_pixels)
        check_mask(given, mask.shape, page.pixels.shape[:2])
    return Side(brightness(page), mask)
