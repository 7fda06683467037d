"""What every image format reads into and writes from."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorkit.core.dtypes import Array
from tensorkit.system.atomic import PathLike
from tensorkit.system.extras import require

MAX_PIXELS = 250_000_000  # of one page, unless the caller says otherwise

COLOR_CHANNELS = {"gray": 1, "rgb": 3, "cmyk": 4}

# `Native` metadata that more than one module looks for.
PHOTOSHOP = "Photoshop resources"  # a key
WHITE_IS_ZERO_DISPLAY = "white is zero"  # a key
EXTENDED_XMP = "the extended XMP"  # a label

Format: TypeAlias = Literal["jpeg", "png", "tiff", "webp"]
ReadFormat: TypeAlias = Literal["jpeg", "png", "tiff", "webp", "avif", "bmp", "gif", "heic"]
Color: TypeAlias = Literal["gray", "rgb", "cmyk"]
Subsampling: TypeAlias = Literal["444", "422", "420"]
Dpi: TypeAlias = tuple[float, float]
Warn: TypeAlias = Callable[[str], None]


class ImageError(ValueError):
    """A file that cannot be read or written as asked. It is a ValueError.

    Args:
        op: The function that raised it.
        path: The file's name, kept as the attribute `path`.
        cause: The reason without the file's name, kept as the attribute `cause`.
    """

    def __init__(self, op: str, path: str, cause: str) -> None:
        super().__init__(op, path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.args[0]}: {self.path}: {self.cause}"


class Native(NamedTuple):
    """Metadata in a form that only its own format can hold."""

    label: str  # what to call it when it is left out, or "" if that loses nothing
    key: Any  # the format's marker, chunk name or tag
    data: Any


class Source(NamedTuple):
    """What the embedded metadata describes, so that a writer can tell what has changed since."""

    size: tuple[int, int] | None  # (height, width), or None once the pixels have moved
    dpi: Dpi | None


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a file says about one image besides its pixels.

    The channels are those of `color`, then alpha if `alpha`, then any others. `format`, `lossless` and
    `subsampling` tell how the file was stored, so that it can be written the same way.

    Attributes:
        color: "gray", "rgb" or "cmyk". With None, 3 or 4 channels are RGB and any other count is grey.
        alpha: Whether the channel after the colors is straight alpha. With None, it is if it is the last.
        icc_profile: The ICC profile's bytes.
        exif: The EXIF block, from its TIFF header on.
        xmp: The XMP packet's bytes.
        dpi: Dots per inch, (horizontal, vertical).
        format: The source file's format: "jpeg", "png", "tiff", "webp", "avif", "bmp", "gif" or "heic".
        lossless: Whether a WebP is written without loss when no quality is given. False from a JPEG,
            a HEIC, an AVIF or a lossy WebP.
        subsampling: A color JPEG's chroma subsampling: "444", "422" or "420". None writes "420".
    """

    color: Color | None = None
    alpha: bool | None = None
    icc_profile: bytes | None = field(default=None, repr=False)
    exif: bytes | None = field(default=None, repr=False)
    xmp: bytes | None = field(default=None, repr=False)
    dpi: tuple[float, float] | None = None
    format: ReadFormat | None = None
    lossless: bool = True
    subsampling: Subsampling | None = None
    _native: tuple[Native, ...] = field(default=(), repr=False)
    _source: Source | None = field(default=None, repr=False, compare=False)
    _bits: int | None = field(default=None, repr=False)  # of unsigned samples that do not fill their dtype

    @property
    def alpha_channel(self) -> int | None:
        """The index of the alpha channel, if there is one."""
        return COLOR_CHANNELS[self.color] if self.alpha and self.color else None


class Page(NamedTuple):
    """One image of a file, with its metadata.

    Attributes:
        pixels: A `[height, width, channels]` NumPy array.
        metadata: What the channels are, and all else that is known about the image.
    """

    pixels: Array
    metadata: Metadata


class Stored(NamedTuple):
    """A page of which only the header has been read."""

    height: int
    width: int
    channels: int
    metadata: Metadata
    decode: Callable[[], Array]
    block: tuple[int, int] | None = None  # (height, width) of a tile or volume that is decoded at once
    turned: int = 0  # an orientation that `decode` has applied, and that overrules the EXIF's


def library(name: str) -> Any:
    return require(name, "tensorkit.io", "batch")


@contextmanager
def file_errors(op: str, path: PathLike, doing: str) -> Iterator[None]:
    """Name the file in a block's errors. Codecs raise all kinds of them for damaged data."""
    try:
        yield
    except (ImageError, ImportError, MemoryError):
        raise
    except Exception as error:
        # A seek to an impossible offset gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        # The words of a failed look-up or unpacking inside a library mean nothing to a user.
        detail = str(error) if isinstance(error, ValueError | RuntimeError) else ""
        cause = (
            detail if isinstance(error, RefusedError) else f"{doing}: {detail or 'its structure is invalid'}"
        )
        raise ImageError(op, os.fspath(path), cause) from error


class RefusedError(ValueError):
    """A cause that is already in words for the user."""


class AnimationError(RefusedError):
    """Reading it would keep one frame of several."""

    def __init__(self, frames: int) -> None:
        super().__init__(frames)

    def __str__(self) -> str:
        count = f" of {self.args[0]} frames" if self.args[0] else ""
        return f"it is an animation{count}, which is not supported"


def is_past_limit(height: int, width: int, channels: int, max_pixels: int | None) -> bool:
    """Above four channels each counts as a quarter of a pixel, or thousands would get round the limit."""
    return max_pixels is not None and height * width * max(channels, 4) > 4 * max_pixels


def truncated() -> RefusedError:
    return RefusedError("the file is truncated")
