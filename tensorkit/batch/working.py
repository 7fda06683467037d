"""A page between a job's steps, with metadata that is kept true of its channels."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensorkit.core.dtypes import SUPPORTED, Array, DType
from tensorkit.core.tensor import Tensor, TensorLike, from_numpy
from tensorkit.io import Metadata, Page, color, profiles, updating
from tensorkit.io.model import COLOR_CHANNELS, Color


class WorkingPage:
    """Its `image` is in the form that steps take: CMYK inverted, and color premultiplied by any alpha."""

    def __init__(self, page: Page) -> None:
        pixels, self.metadata = page
        self._dtype, self._white = pixels.dtype, color.white(page)
        self._at = color.coverage_channel(page)  # of the alpha that the colors are multiplied by
        self.may_pass_white = False  # a user's step may rescale samples that do not fill their dtype
        if self.metadata.color == "cmyk":
            pixels = _ink_inverted(pixels, self._white)
        self.image = supported(_premultiplied(pixels, self._at, self._white) if self._at else pixels)

    def page(self) -> Page:
        pixels, ink = self.image.numpy(), self.metadata.color == "cmyk"
        pixels = _rounded(_straight(pixels, self._at, self._white) if self._at else pixels, self._dtype)
        if self.metadata._bits and (ink or not self.may_pass_white):
            pixels = np.minimum(pixels, int(self._white))  # bicubic overshoots
        return Page(_ink_inverted(pixels, self._white) if ink else pixels, self.metadata)

    def set_grey(self, image: Tensor) -> None:
        """Take an image in which one channel stands for the colors, and the others are as they were."""
        self.image, self._at, self.metadata = image, self._at and 1, _in_color(self.metadata, "gray")

    def set_image(self, image: Tensor) -> None:
        before, self.image = self.image.shape[2], image
        if image.shape[2] != before:
            self._rename_channels(before)

    def _rename_channels(self, before: int) -> None:
        """Say what the channels are, after a step that changed their number."""
        old, count = self.metadata.color or "gray", self.image.shape[2]
        has_bands = before > COLOR_CHANNELS[old] + bool(self._at)
        new: Color = "gray" if count < 3 else "rgb"
        if count > 4 or (count == 4 and (old == "cmyk" or has_bands)):
            new = old
        extra = count - COLOR_CHANNELS[new]
        # A choice among bands of data has no alpha, unless the page had one.
        alpha = (extra == 1 and not has_bands) or (extra > 0 and new == old and bool(self._at))
        self.metadata = replace(_in_color(self.metadata, new), alpha=alpha)
        if self._at or not alpha:
            self._at = self.metadata.alpha_channel
            return
        pixels = self.image.numpy()  # its alpha is new, so its colors are straight
        self._at = color.coverage_channel(Page(_rounded(pixels, self._dtype), self.metadata))
        if self._at:
            self.image = from_numpy(_premultiplied(pixels, self._at, self._white))


def _in_color(metadata: Metadata, new: Color) -> Metadata:
    if new == metadata.color:
        return metadata
    profile = updating.profile_of(metadata)
    return updating.recolored(metadata, new, profile and profiles.recast(bytes(profile), new))


def tensor_of(image: TensorLike) -> Tensor:
    return image if isinstance(image, Tensor) else from_numpy(np.asarray(image))


def supported(pixels: Array) -> Tensor:
    return from_numpy(pixels if pixels.dtype in SUPPORTED else pixels.astype(np.float64))


def _ink_inverted(pixels: Array, white: float) -> Array:
    is_exact = pixels.dtype.kind == "f" or (pixels.dtype.kind == "u" and pixels.itemsize < 8)
    out = int(white) - pixels if is_exact else ~pixels
    out[..., 4:] = pixels[..., 4:]
    return out


def _premultiplied(pixels: Array, at: int, white: float) -> Array:
    out = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    cover = out[..., at] / white
    for channel in range(at):  # NumPy is slow at broadcasting along a short last axis
        out[..., channel] *= cover
    return out


def _straight(pixels: Array, at: int, white: float) -> Array:
    out = pixels.astype(np.promote_types(pixels.dtype, np.float32))
    alpha = out[..., at]
    gain = white / np.where(alpha > 1e-12, alpha, np.inf)
    for channel in range(at):
        out[..., channel] *= gain
    np.clip(alpha, 0, white, out=alpha)
    return out


def _rounded(pixels: Array, dtype: DType) -> Array:
    if pixels.dtype == dtype or dtype.kind == "f":
        return pixels.astype(dtype, copy=False)
    whole: Array = np.rint(pixels, dtype=np.promote_types(pixels.dtype, np.promote_types(dtype, np.float32)))
    limits = np.iinfo(dtype)
    top = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return np.fmin(np.fmax(whole, limits.min, out=whole), top, out=whole).astype(dtype)
