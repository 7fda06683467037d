"""The steps that need to know what a page's channels and metadata mean."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from tensorkit.batch.outcomes import usage_errors
from tensorkit.batch.working import supported, tensor_of
from tensorkit.core import checks
from tensorkit.core.dtypes import Array
from tensorkit.core.tensor import Tensor, from_numpy
from tensorkit.image import rgb_to_grayscale, threshold
from tensorkit.io import Metadata, Page, color
from tensorkit.io.model import Warn
from tensorkit.ops.layout.rearrange import concat


@dataclass(frozen=True)
class Grey:
    """A step that makes colors grey with `image.rgb_to_grayscale`. Alpha and other bands stay.

    In a job, CMYK is converted through its profile first, and a grey profile replaces an RGB one.

    >>> tk.batch.Grey()(np.uint8([[[0, 100, 0, 7]]])).tolist()
    [[[59, 7]]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        """Convert one HW or HWC image. With three channels or more, the first three are RGB."""
        image = tensor_of(image)
        if image.ndim < 3 or image.shape[2] < 3:
            return image
        if image.shape[2] == 3:
            return rgb_to_grayscale(image)
        return concat([rgb_to_grayscale(image[..., :3]), image[..., 3:]], axis=2)


@dataclass(frozen=True)
class Threshold:
    """A step that makes an image grey, and then white above a level and black elsewhere.

    Give `level` or `fraction`, or neither for Otsu's level of each image. The dtype stays: white is its
    greatest value, or 1 for floats. Alpha stays too, and each other band is parted by itself.

    Args:
        level: The level in the image's own values, such as 128 for 8 bits or 30000 for 16.
        fraction: The level as a share of white, from 0 to 1, which suits any depth.

    >>> tk.batch.Threshold(fraction=0.5)(np.uint16([[200, 40000]])).tolist()
    [[0, 65535]]
    >>> tk.batch.Threshold()(np.uint8([[10, 20, 90]])).tolist()
    [[0, 0, 255]]
    """

    level: float | None = None
    _: KW_ONLY
    fraction: float | None = None

    def __post_init__(self) -> None:
        with usage_errors("threshold"):
            if self.level is not None and self.fraction is not None:
                raise ValueError("give either level or fraction, or neither for Otsu's level")
            if self.level is not None and not math.isfinite(checks.number(self.level, "level")):
                raise ValueError(f"level must be finite, got {self.level!r}")
            if self.fraction is not None and not 0 <= checks.number(self.fraction, "fraction") <= 1:
                raise ValueError(f"fraction must be from 0 to 1, got {self.fraction!r}")

    def __call__(self, image: Tensor) -> Tensor:
        """Part one HW or HWC image. The last of two or four channels is alpha."""
        grey = Grey()(image).numpy()
        pixels = np.atleast_3d(grey)
        page = Page(pixels, Metadata(color="gray", alpha=pixels.shape[2] == 2))
        return from_numpy(self._parted(page).reshape(grey.shape))

    def _on_page(self, page: Page, warn: Warn) -> Page:
        pixels = self._parted(page)
        if pixels[..., 0].min() == pixels[..., 0].max():
            shade = "white" if pixels[0, 0, 0] else "black"
            warn(f"the threshold leaves it all {shade}: its scale runs from 0 to {color.white(page):.0f}")
        # A profile could only make black and white into greys.
        return Page(pixels, replace(page.metadata, icc_profile=None))

    def _parted(self, page: Page) -> Array:
        """The pixels of a grey page, in black and white."""
        pixels, at, white = page.pixels.copy(), color.coverage_channel(page), color.white(page)
        level = self.level if self.fraction is None else self.fraction * white
        top = pixels.dtype.type(int(white) if white < 2**63 else np.iinfo(pixels.dtype).max)
        for channel in set(range(pixels.shape[2])) - {at}:
            values = pixels[..., channel]
            if level is None:
                is_white = _above_otsu(values, values[pixels[..., at] > 0] if at else values)
            else:  # a float image is compared in its own precision, in which 0.1 is not above 0.1
                with np.errstate(over="ignore"):
                    is_white = values > (values.dtype.type if values.dtype.kind == "f" else np.float64)(level)
            pixels[..., channel] = is_white * top
        return pixels


def _above_otsu(values: Array, visible: Array) -> Array:
    """Only what is visible counts towards the level."""
    column = visible.reshape(-1, 1, 1)
    upper = column[threshold(supported(column), "otsu").numpy() > 0] if column.size else column
    return values >= upper.min() if upper.size else np.zeros(values.shape, bool)


@dataclass(frozen=True)
class Strip:
    """A step that drops a file's metadata: EXIF with its GPS position, XMP, IPTC, comments and text.

    What decides how the picture looks stays: its color profile, gamma and dpi. The pixels are already
    upright, and do not change.

    >>> tk.batch.Strip()(np.uint8([[7]])).tolist()
    [[7]]
    """

    def __call__(self, image: Tensor) -> Tensor:
        return tensor_of(image)
