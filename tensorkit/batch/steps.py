"""The steps of an image job, and applying them to a page."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from tensorkit.batch.color_steps import Grey, Strip, Threshold
from tensorkit.batch.outcomes import usage_errors
from tensorkit.batch.working import WorkingPage, tensor_of
from tensorkit.core import checks
from tensorkit.core.tensor import Tensor, TensorLike, from_numpy
from tensorkit.image import (
    closing,
    dilate,
    erode,
    gaussian_blur,
    median_filter,
    opening,
    resize,
    rotate,
)
from tensorkit.io import Metadata, Page, color, updating
from tensorkit.io.model import Warn, is_past_limit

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


@dataclass(frozen=True)
class Median:
    """A step that applies `image.median_filter`: specks go, and edges stay sharp.

    Args:
        size: The window's side, or (height, width). Each is odd.

    >>> tk.batch.Median(3)(np.uint8([[1, 1, 9, 1, 5, 5]])).tolist()
    [[1, 1, 1, 5, 5, 5]]
    """

    size: int | tuple[int, int] = 3

    def __post_init__(self) -> None:
        _validate(self)

    def __call__(self, image: Tensor) -> Tensor:
        return median_filter(image, self.size)


# Steps that leave each pixel where it is, or whose moving of it shows in the size, which the writer compares.
_STATIONARY = (Resize, Blur, _Morphology, Median)


def apply_steps(
    page: Page, steps: Sequence[Step], max_pixels: int | None, warn: Warn = lambda note: None
) -> Page:
    """Run the steps on a page. They get CMYK inverted, and color premultiplied by any alpha, in floats."""
    if any(isinstance(step, Strip) for step in steps):
        page = Page(page.pixels, updating.stripped(page.metadata))
    if not (steps := [step for step in steps if not isinstance(step, Strip)]):
        return page
    work = WorkingPage(page)
    for step in steps:
        if not isinstance(step, Grey | Threshold):
            _apply(step, work, max_pixels)
            continue
        if work.metadata.color == "cmyk":
            work = WorkingPage(color.to_rgb(work.page()))
        if work.metadata.color == "rgb":
            work.set_grey(Grey()(work.image))
        if isinstance(step, Threshold):
            work = WorkingPage(step._on_page(work.page(), warn))
    return work.page()


def _apply(step: Step, work: WorkingPage, max_pixels: int | None) -> None:
    height, width, channels = work.image.shape
    if isinstance(step, Resize | Rotate):
        _check_result(*step._size(height, width), channels, max_pixels, step)
    if (result := step(work.image)) is None:
        raise ValueError("a step must return an image, got None")
    image = tensor_of(result)
    if image.ndim not in (2, 3) or not image.size:
        raise ValueError(f"a step must give an HW or HWC image that is not empty, got shape {image.shape}")
    image = image if image.ndim == 3 else image[..., None]
    _check_result(image.shape[0], image.shape[1], image.shape[2], max_pixels, step)
    work.set_image(image)
    work.metadata = _metadata_after(step, work.metadata)
    work.may_pass_white |= not isinstance(step, (Rotate, *_STATIONARY))


def _check_result(height: int, width: int, channels: int, max_pixels: int | None, step: Step) -> None:
    if is_past_limit(height, width, channels, max_pixels):
        verb = "resized" if isinstance(step, Resize) else "expanded"
        raise ValueError(f"{verb} to {width}x{height}, it would pass the limit of {max_pixels:,} pixels")


def _metadata_after(step: Step, metadata: Metadata) -> Metadata:
    if isinstance(step, Rotate) and step._angle() % 180 == 90 and metadata.dpi:
        metadata = replace(metadata, dpi=(metadata.dpi[1], metadata.dpi[0]))
    return metadata if isinstance(step, _STATIONARY) else updating.moved(metadata)
