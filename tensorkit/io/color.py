"""Changing a page's depth or color space."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorkit.core.dtypes import Array, DType, saturate
from tensorkit.io import profiles, updating
from tensorkit.io.model import COLOR_CHANNELS, Metadata, Page, RefusedError, library

_RELATIVE_COLORIMETRIC, _BLACK_POINT_COMPENSATION = 1, 0x2000
_ALPHA_OVERSHOOT = 0.25  # sharp filters ring past 0 and 1
_D50 = np.array([0.96422, 1, 0.82521], np.float32)
_XYZ_TO_SRGB = np.array(
    [
        [3.1338561, -1.6168667, -0.4906146],
        [-0.9787684, 1.9161415, 0.033454],
        [0.0719453, -0.2289914, 1.4052427],
    ],
    np.float32,
)


def full_scale(dtype: DType) -> float:
    """The value of white, of full ink and of an opaque alpha."""
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def white(page: Page) -> float:
    """`full_scale`, but for samples that have fewer bits than their dtype too."""
    pixels, metadata = page
    return (
        2.0**metadata._bits - 1 if metadata._bits and pixels.dtype.kind == "u" else full_scale(pixels.dtype)
    )


def stretched(page: Page) -> Page:
    """The page with its white at the dtype's full scale."""
    pixels, metadata = page
    if metadata._bits:
        pixels = saturate(pixels * (full_scale(pixels.dtype) / white(page)), pixels.dtype)
    return Page(pixels, replace(metadata, _bits=None))


def coverage_channel(page: Page) -> int | None:
    """The alpha channel's index, unless its values show that it is a band of data.

    Writers call any fourth channel alpha by default, such as a satellite's infrared.
    """
    pixels, metadata = page
    at = metadata.alpha_channel
    if at is None or pixels.dtype.kind == "u":
        return at
    alpha, top = pixels[..., at], full_scale(pixels.dtype)
    slack = _ALPHA_OVERSHOOT if pixels.dtype.kind == "f" else 0
    return at if float(alpha.min()) >= -slack and float(alpha.max()) <= top + slack else None


def unpremultiply(pixels: Array, at: int, white: float) -> None:
    """Divide the colors by the alpha in channel `at`, in place."""
    cover = pixels[..., at : at + 1] / white
    with np.errstate(all="ignore"):
        straight = pixels[..., :at] / np.where(cover > 0, cover, 1)
        pixels[..., :at] = straight if pixels.dtype.kind == "f" else np.minimum(np.rint(straight), white)


def palette(entries: bytes, entry_bytes: int, *, may_be_gray: bool) -> Array:
    """[256, 3] from the first three bytes of each entry, or [256, 1] if all are grey. The rest are black."""
    table = np.frombuffer(entries.ljust(256 * entry_bytes, b"\0"), np.uint8).reshape(256, -1)[:, :3]
    return table[:, :1] if may_be_gray and (table == table[:, :1]).all() else table


def lab_to_rgb(lab: Array, *, is_signed: bool) -> Array:
    """TIFF's 8- or 16-bit CIE L*a*b*, under D50, as sRGB of the same dtype."""
    top, middle = full_scale(lab.dtype), 1 << (8 * lab.itemsize - 1)
    chroma = ((lab[..., 1:] ^ middle if is_signed else lab[..., 1:]) - np.float32(middle)) * (128 / middle)
    y = (lab[..., 0] * np.float32(100 / top) + 16) / 116
    roots = np.stack([y + chroma[..., 0] / 500, y, y - chroma[..., 1] / 200], axis=2)
    xyz = np.where(roots > 6 / 29, roots**3, 3 * (6 / 29) ** 2 * (roots - 4 / 29)) * _D50
    linear = np.clip(xyz @ _XYZ_TO_SRGB.T, 0, 1)
    encoded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    return saturate(encoded * top, lab.dtype)


def to_depth(pixels: Array, dtype: DType) -> Array:
    """The same shades in another unsigned dtype."""
    if pixels.dtype == dtype:
        return pixels
    if pixels.dtype.kind == "f":  # or large values would overflow when scaled
        pixels = np.clip(pixels, 0, 1).astype(np.promote_types(pixels.dtype, np.float32), copy=False)
    return saturate(pixels * np.float32(full_scale(dtype) / full_scale(pixels.dtype)), dtype)


def _has_own_profile(metadata: Metadata) -> bool:
    return (metadata.icc_profile or b"")[16:20] == profiles.SPACES[metadata.color or ""]


def rgb_metadata(metadata: Metadata) -> Metadata:
    """What `to_rgb` makes of a grey or CMYK page's metadata."""
    profile = metadata.icc_profile
    if _has_own_profile(metadata):
        profile = profiles.srgb()
    elif profile and (metadata.color == "cmyk" or profile[16:20] != b"RGB "):
        profile = None
    return replace(updating.recolored(metadata, "rgb", profile), _bits=None)


def to_rgb(page: Page) -> Page:
    """A grey or CMYK page as sRGB, through its ICC profile if it has one."""
    pixels, metadata = stretched(page)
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
            profiles.srgb(),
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
    paper = 0 if metadata.color == "cmyk" else top
    mixed = saturate(pixels[..., :at] * cover + paper * (1 - cover), pixels.dtype)
    return Page(mixed, replace(metadata, alpha=False))
