"""Warping one image file onto another."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Literal

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.steps import apply_steps
from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor
from tensorkit.image import Registration, register, transform
from tensorkit.io import MAX_PIXELS, ImageError, Page, format_for_name, read_pages, write_pages
from tensorkit.io.color import coverage_channel, white
from tensorkit.system.atomic import PathLike

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def align_images(
    moving: PathLike,
    fixed: PathLike,
    output: PathLike,
    *,
    model: Literal["translation", "rigid", "affine", "homography"] = "homography",
    quality: int | None = None,
    allow_loss: bool = False,
    max_pixels: int | None = MAX_PIXELS,
) -> Registration:
    """Register one image file to another by brightness, and write it warped into the other's size.

    The output keeps the depth, channels and metadata of `moving`, with the dpi of `fixed`. If the
    search does not converge, nothing is written.

    Args:
        moving: The image file to warp.
        fixed: The image file to align it to.
        output: The file to write. Its extension gives the format.
        model: The kind of motion, as in `image.register`.
        quality: From 1 to 100, for JPEG and WebP, as in `io.write_image`.
        allow_loss: Whether to convert what the format cannot hold, as in `io.write_image`.
        max_pixels: The most pixels that an input or the output may have, or None for no limit.

    Returns:
        The `Registration` that `image.register` found.

    Raises:
        UsageError: An input is missing, or `output` is an input or has no image extension.
        ImageError: A file cannot be read or written, or has several pages.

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
    moving, fixed, output = map(os.fsdecode, (moving, fixed, output))
    for path in (moving, fixed):
        if not os.path.isfile(path):
            raise UsageError(f"{shown(path)}: no such file")
        if os.path.exists(output) and os.path.samefile(path, output):
            raise UsageError(f"the output {shown(output)} would overwrite the input {shown(path)}")
    if not format_for_name(output):
        raise UsageError(f"the output must end in .jpg, .png, .tif or .webp, got {shown(output)}")
    page, reference = _only_page(moving, max_pixels), _only_page(fixed, max_pixels)
    found = register(_brightness(page), _brightness(reference), model=model)
    if found.converged:
        size = reference.pixels.shape[:2]

        def warp(image: Tensor) -> Tensor:
            return transform(image, found.transform, "bilinear", output_shape=size, dtype=image.dtype)

        pixels, metadata = apply_steps(page, [warp], max_pixels)
        os.makedirs(os.path.dirname(output) or ".", exist_ok=True)
        # The pixels are now on the grid of `fixed`, so its resolution is theirs.
        aligned = Page(pixels, replace(metadata, dpi=reference.metadata.dpi or metadata.dpi))
        write_pages(output, [aligned], quality=quality, allow_loss=allow_loss)
    return found


def _only_page(path: str, max_pixels: int | None) -> Page:
    pages = read_pages(path, max_pixels=max_pixels)
    first = next(pages)
    if next(pages, None) is not None:
        raise ImageError("align_images", path, "it has several pages, and only single images are aligned")
    return first


def _brightness(page: Page) -> Array:
    """HW float32, on one scale for every depth. What is transparent is black."""
    pixels, metadata = page
    values = pixels / np.float32(white(page))
    if metadata.color == "cmyk":
        light = (1 - values[..., :3]) @ _LUMA * (1 - values[..., 3])
    else:
        light = values[..., :3] @ _LUMA if metadata.color == "rgb" else values[..., 0]
    if at := coverage_channel(page):
        light = light * values[..., at]
    return np.ascontiguousarray(light, np.float32)
