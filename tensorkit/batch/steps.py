"""The steps of an image job, and applying them to a page."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorkit.batch.outcomes import usage_errors
from tensorkit.core import checks
from tensorkit.core.dtypes import SUPPORTED, Array, DType
from tensorkit.core.tensor import Tensor, TensorLike, from_numpy
from tensorkit.image import closing, dilate, erode, gaussian_blur, opening, resize, rotate
from tensorkit.io import Metadata, Page, color, updating
from tensorkit.io.model import is_past_limit

Step: TypeAlias = Callable[[Tensor], TensorLike]

_ROUNDING_SLACK = 1e-6  # as in image.rotate, so that a right angle adds no pixel


def positive(value: Any, name: str) -> float:
    if not 0 < (number := checks.number(value, name)) < math.inf:
        raise ValueError(f"{name} must be above 0, got {value!r}")
    return number


def scaled(side: int, scale: float) -> int:
    return max(round(min(side * scale, sys.maxsize)), 1)


def _validate(step: Step) -> None:
    """Let the op check its own arguments now, rather than fail on every file."""
    with usage_errors():
        step(from_numpy(np.zeros((1, 1, 1), np.float32)))


@dataclass(frozen=True)
class Resize:
    """A step that resizes with `image.resize`, antialiased.

    Give `scale`, or `fit`, or one or both of `width` and `height`.

    Args:
        scale: The factor for both sides, above 0.
        width: The new width in pixels. Alone, it keeps the proportions.
        height: The new height in pixels. Alone, it keeps the proportions.
        fit: The length to shrink the longer side to. Smaller images keep their size.
        method: The filter: "nearest", "bilinear", "bicubic" or "area".

    >>> tk.batch.Resize(width=3)(np.zeros((4, 6))).shape
    (2, 3)
    """

    scale: float | None = None
    _: KW_ONLY
    width: int | None = None
    height: int | None = None
    fit: int | None = None
    method: Literal["nearest", "bilinear", "bicubic", "area"] = "bilinear"

    def __post_init__(self) -> None:
        with usage_errors("resize"):
            sides = {"width": self.width, "height": self.height, "fit": self.fit}
            ways = (self.scale, self.fit, self.width if self.height is None else self.height)
            if sum(way is not None for way in ways) != 1:
                raise ValueError("give either scale, or width and height or one of them, or fit")
            if self.scale is not None:
                positive(self.scale, "scale")
            for name, side in sides.items():
                if side is not None:
                    checks.integer(side, name, 1)
        _validate(lambda x: resize(x, (1, 1), self.method))

    def _size(self, height: int, width: int) -> tuple[int, int]:
        if self.width and self.height:
            return self.height, self.width
        if self.fit:
            scale = min(self.fit / max(height, width), 1)
        else:
            scale = self.scale or (self.width or 0) / width or (self.height or 0) / height
        return scaled(height, scale), scaled(width, scale)

    def __call__(self, image: Tensor) -> Tensor:
        """Resize one HW or HWC image."""
        return resize(image, self._size(*image.shape[:2]), self.method)


@dataclass(frozen=True)
class Rotate:
    """A step that rotates with `image.rotate`. New corners are black, or transparent if there is alpha.

    Args:
        degrees: The angle, anticlockwise.
        expand: Whether the result grows to hold the whole picture. Otherwise the size stays.
        interpolation: "bilinear", or "nearest", which makes no new values and so suits labels.

    >>> tk.batch.Rotate(90, expand=True)(np.uint8([[1, 2]])).tolist()
    [[2], [1]]
    """

    degrees: float
    _: KW_ONLY
    expand: bool = False
    interpolation: Literal["nearest", "bilinear"] = "bilinear"

    def __post_init__(self) -> None:
        _validate(self)

    def _angle(self) -> float:
        return float(np.asarray(self.degrees).item())

    def _size(self, height: int, width: int) -> tuple[int, int]:
        """The result's size, known before any memory is taken for it."""
        if not self.expand:
            return height, width
        angle = math.radians(self._angle() % 360)
        cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
        down, across = height * cos + width * sin, width * cos + height * sin
        return math.ceil(down - _ROUNDING_SLACK), math.ceil(across - _ROUNDING_SLACK)

    def __call__(self, image: Tensor) -> Tensor:
        return rotate(image, self.degrees, expand=self.expand, interpolation=self.interpolation)


@dataclass(frozen=True)
class Blur:
    """A step that blurs with `image.gaussian_blur`.

    Args:
        sigma: The Gaussian's standard deviation, in pixels.

    >>> tk.batch.Blur(1.0)(np.uint8([[0, 0, 0, 100, 0, 0, 0]])).tolist()[0][2:5]
    [24, 40, 24]
    """

    sigma: float

    def __post_init__(self) -> None:
        _validate(self)

    def __call__(self, image: Tensor) -> Tensor:
        return gaussian_blur(image, self.sigma)


@dataclass(frozen=True)
class _Morphology:
    footprint: Any

    def __post_init__(self) -> None:
        _validate(self)

    def __call__(self, image: Tensor) -> Tensor:
        raise NotImplementedError


class Dilate(_Morphology):
    """A step that applies `image.dilate`: bright areas grow.

    Args:
        footprint: A square's side, a (height, width), or a 2-D boolean array.

    >>> tk.batch.Dilate(3)(np.uint8([[0, 0, 9, 0, 0]])).tolist()
    [[0, 9, 9, 9, 0]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        return dilate(image, self.footprint)


class Erode(_Morphology):
    """A step that applies `image.erode`: dark areas grow.

    Args:
        footprint: A square's side, a (height, width), or a 2-D boolean array.

    >>> tk.batch.Erode(3)(np.uint8([[9, 9, 0, 9, 9]])).tolist()
    [[9, 0, 0, 0, 9]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        return erode(image, self.footprint)


class Opening(_Morphology):
    """A step that applies `image.opening`: small bright details go.

    Args:
        footprint: A square's side, a (height, width), or a 2-D boolean array.

    >>> tk.batch.Opening(3)(np.uint8([[0, 0, 9, 0, 0]])).tolist()
    [[0, 0, 0, 0, 0]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        return opening(image, self.footprint)


class Closing(_Morphology):
    """A step that applies `image.closing`: small dark details go.

    Args:
        footprint: A square's side, a (height, width), or a 2-D boolean array.

    >>> tk.batch.Closing(3)(np.uint8([[9, 9, 0, 9, 9]])).tolist()
    [[9, 9, 9, 9, 9]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        return closing(image, self.footprint)


_BUILT_IN = (Resize, Rotate, Blur, _Morphology)


def apply_steps(page: Page, steps: Sequence[Step], max_pixels: int | None) -> Page:
    """Run the steps on a page. They get CMYK inverted, and color premultiplied by any alpha, in floats."""
    if not steps:
        return page
    pixels, metadata = page
    at, ink, white = color.coverage_channel(page), metadata.color == "cmyk", color.white(page)
    if ink:
        pixels = _ink_inverted(pixels, white)
    if at:
        working = _premultiplied(pixels, at, white)
    else:
        working = pixels if pixels.dtype in SUPPORTED else pixels.astype(np.float64)
    image = from_numpy(working)
    channels = pixels.shape[2]
    for step in steps:
        if isinstance(step, Resize | Rotate):
            _check_result(*step._size(*image.shape[:2]), channels, max_pixels, step)
        result = step(image)
        image = result if isinstance(result, Tensor) else from_numpy(np.asarray(result))
        if image.shape[2:] != pixels.shape[2:]:
            raise ValueError(f"a step must give an HWC image of {channels} channels, got {image.shape}")
        _check_result(image.shape[0], image.shape[1], channels, max_pixels, step)
        metadata = _metadata_after(step, metadata)
    out = _rounded(_straight(image.numpy(), at, white) if at else image.numpy(), pixels.dtype)
    if metadata._bits and (ink or all(isinstance(step, _BUILT_IN) for step in steps)):
        out = np.minimum(out, int(white))  # bicubic overshoots
    return Page(_ink_inverted(out, white) if ink else out, metadata)


def _check_result(height: int, width: int, channels: int, max_pixels: int | None, step: Step) -> None:
    if is_past_limit(height, width, channels, max_pixels):
        verb = "resized" if isinstance(step, Resize) else "expanded"
        raise ValueError(f"{verb} to {width}x{height}, it would pass the limit of {max_pixels:,} pixels")


def _metadata_after(step: Step, metadata: Metadata) -> Metadata:
    if isinstance(step, Rotate) and step._angle() % 180 == 90 and metadata.dpi:
        metadata = replace(metadata, dpi=(metadata.dpi[1], metadata.dpi[0]))
    # A resize shows in the size, which the writer compares.
    return metadata if isinstance(step, Resize | Blur | _Morphology) else updating.moved(metadata)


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
