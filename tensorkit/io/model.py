"""What every image format reads into and writes from."""

from __future__ import annotations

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

Format: TypeAlias = Literal["jpeg", "png", "tiff", "webp"]
Color: TypeAlias = Literal["gray", "rgb", "cmyk"]
Subsampling: TypeAlias = Literal["444", "422", "420"]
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
        format: The source file's format: "jpeg", "png", "tiff" or "webp".
        lossless: Whether a WebP is written without loss when no quality is given. False from a JPEG
            or a lossy WebP.
        subsampling: A color JPEG's chroma subsampling: "444", "422" or "420". None writes "420".
    """

    color: Color | None = None
    alpha: bool | None = None
    icc_profile: bytes | None = field(default=None, repr=False)
    exif: bytes | None = field(default=None, repr=False)
    xmp: bytes | None = field(default=None, repr=False)
    dpi: tuple[float, float] | None = None
    format: Format | None = None
    lossless: bool = True
    subsampling: Subsampling | None = None
    _native: tuple[Native, ...] = field(default=(), repr=False)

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
        if isinstance(error, OSError) and error.errno is not None:
            raise
        cause = str(error) if isinstance(error, RefusedError) else f"{doing}: {error or type(error).__name__}"
        raise ImageError(op, os.fspath(path), cause) from error


class RefusedError(ValueError):
    """A cause that is already in words for the user."""


def truncated() -> RefusedError:
    return RefusedError("the file is truncated")
