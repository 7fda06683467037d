"""Warping one image file onto another."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

import tensorkit as tk
from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.steps import apply_steps
from tensorkit.core.dtypes import Array
from tensorkit.io import MAX_PIXELS, ImageError, Page, format_for_name, read_pages, write_pages
from tensorkit.io.color import full_scale
from tensorkit.system.atomic import PathLike

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def align_images(
    moving: PathLike,
    fixed: PathLike,
    output: PathLike,
    *,
    model: str = "homography",
    quality: int | None = None,
    allow_loss: bool = False,
    max_pixels: int | None = MAX_PIXELS,
) -> tk.image.Registration:
    """Warp the image file `moving` onto `fixed` and write it to `output`, in the size of `fixed`.

    It gives what `image.register` found. If that did not converge, nothing is written. The output
    keeps the depth, channels and metadata of `moving`. The options are those of `register` and `tk.io`.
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
    found = tk.image.register(_brightness(page), _brightness(reference), model=model)
    if found.converged:
        size = reference.pixels.shape[:2]

        def warp(image: tk.Tensor) -> tk.Tensor:
            return tk.image.transform(
                image, found.transform, "bilinear", output_shape=size, dtype=image.dtype
            )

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
    values = pixels / np.float32(full_scale(pixels.dtype))
    if metadata.color == "cmyk":
        light = (1 - values[..., :3]) @ _LUMA * (1 - values[..., 3])
    else:
        light = values[..., :3] @ _LUMA if metadata.color == "rgb" else values[..., 0]
    if at := metadata.alpha_channel:
        light = light * values[..., at]
    return np.ascontiguousarray(light, np.float32)
