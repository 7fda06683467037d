"""Image files as registration sees them."""

from __future__ import annotations

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.geometry.color import LUMA
from tensorkit.io import ImageError, Page, read_pages
from tensorkit.io.color import coverage_channel, white

_LUMA = LUMA.astype(np.float32)


def only_page(path: str, max_pixels: int | None) -> Page:
    pages = read_pages(path, max_pixels=max_pixels)
    first = next(pages)
    if next(pages, None) is not None:
        raise ImageError("align_images", path, "it has several pages, and only single images are aligned")
    return first


def brightness(page: Page) -> Array:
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


def read_mask(path: str, max_pixels: int | None) -> Array:
    """HW, and true where the image is neither black nor transparent."""
    mask: Array = brightness(only_page(path, max_pixels)) != 0
    return mask
