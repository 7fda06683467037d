"""Changing a page's depth or color space."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from tensorkit.core.dtypes import Array, DType, saturate
from tensorkit.io.model import COLOR_CHANNELS, Metadata, Page, RefusedError, library

_PROFILE_SPACES = {"gray": b"GRAY", "cmyk": b"CMYK"}
_RELATIVE_COLORIMETRIC, _BLACK_POINT_COMPENSATION = 1, 0x2000


def full_scale(dtype: DType) -> float:
    """The value of white, of full ink and of an opaque alpha."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def to_depth(pixels: Array, dtype: DType) -> Array:
    """The same shades in another unsigned dtype."""
    if pixels.dtype == dtype:
        return pixels
    return saturate(pixels * np.float32(full_scale(dtype) / full_scale(pixels.dtype)), dtype)


@functools.cache
def srgb_profile() -> bytes:
    profile: bytes = library("imagecodecs").cms_profile("srgb")
    # Little CMS stamps it with the time, which would make equal images into different files.
    return profile[:24] + b"\x07\xd0\0\x01\0\x01" + bytes(6) + profile[36:]


def _has_own_profile(metadata: Metadata) -> bool:
    return (metadata.icc_profile or b"")[16:20] == _PROFILE_SPACES[metadata.color or ""]


def rgb_metadata(metadata: Metadata) -> Metadata:
    """What `to_rgb` makes of a grey or CMYK page's metadata."""
    profile = metadata.icc_profile
    if _has_own_profile(metadata):
        profile = srgb_profile()
    elif profile and (metadata.color == "cmyk" or profile[16:20] != b"RGB "):
        profile = None
    return replace(metadata, color="rgb", icc_profile=profile)


def to_rgb(page: Page) -> Page:
    """A grey or CMYK page as sRGB, through its ICC profile if it has one."""
    pixels, metadata = page
    colors, others = np.split(pixels, [COLOR_CHANNELS[metadata.color or ""]], axis=2)
    if _has_own_profile(metadata):
        rgb = _through_profile(colors, metadata)
    elif metadata.color == "gray":
        rgb = np.repeat(colors, 3, axis=2)
    else:
        light = 1 - colors / np.float32(full_scale(pixels.dtype))
        rgb = saturate(light[..., :3] * light[..., 3:] * full_scale(pixels.dtype), pixels.dtype)
    return Page(np.concatenate([rgb, others], axis=2), rgb_metadata(metadata))


def _through_profile(colors: Array, metadata: Metadata) -> Array:
    exact = colors if colors.dtype == np.uint8 else to_depth(colors, np.dtype(np.uint16))
    try:
        rgb: Array = library("imagecodecs").cms_transform(
            np.ascontiguousarray(exact[..., 0] if metadata.color == "gray" else exact),
            metadata.icc_profile,
            srgb_profile(),
            colorspace=metadata.color,
            outcolorspace="rgb",
            intent=_RELATIVE_COLORIMETRIC,
            flags=_BLACK_POINT_COMPENSATION,
        )
    except RuntimeError as error:
        raise RefusedError(f"its ICC profile cannot convert it to RGB: {error}") from error
    return to_depth(rgb, colors.dtype)


def flattened(page: Page) -> Page:
    """A page with alpha, laid on white."""
    pixels, metadata = page
    at, top = COLOR_CHANNELS[metadata.color or ""], np.float32(full_scale(pixels.dtype))
    cover = pixels[..., at : at + 1] / top
    white = 0 if metadata.color == "cmyk" else top
    mixed = saturate(pixels[..., :at] * cover + white * (1 - cover), pixels.dtype)
    return Page(mixed, replace(metadata, alpha=False))
