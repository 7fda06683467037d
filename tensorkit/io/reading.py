"""Reading image files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tensorkit.core import checks
from tensorkit.core.tensor import Tensor, from_numpy
from tensorkit.io import bmp, color, exif, gif, heif, jpeg, png, tiff, updating, webp
from tensorkit.io.formats import HEAD_BYTES, NOT_AN_IMAGE, format_of_bytes
from tensorkit.io.model import (
    MAX_PIXELS,
    Metadata,
    Page,
    RefusedError,
    Stored,
    Warn,
    file_errors,
    is_past_limit,
)
from tensorkit.system.atomic import PathLike

_READERS = {
    "jpeg": jpeg.read,
    "png": png.read,
    "tiff": tiff.read,
    "webp": webp.read,
    "avif": heif.read,
    "bmp": bmp.read,
    "gif": gif.read,
    "heic": heif.read,
}
_DAMAGED = "the file is damaged"
_WIDER = {"int8": np.int16, "uint32": np.int64, "uint64": np.int64}  # dtypes that a tensor lacks


def read_image(path: PathLike, *, page: int | None = None, max_pixels: int | None = MAX_PIXELS) -> Tensor:
    """Read an image file as a tensor, with its orientation applied.

    The channels are grey or RGB, then straight alpha if the file has any transparency, then a TIFF's
    other bands. Palettes are expanded and CMYK becomes sRGB. 1-bit images give 0 and 255.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file. Its contents decide the format.
        page: Which page, from 0, or from the end if negative. A file with several pages needs it.
        max_pixels: The most pixels that a page may have, or None for no limit.

    Returns:
        A `[height, width, channels]` tensor in the file's dtype. int8 gives int16, and uint32 and
        uint64 give int64.

    Raises:
        ImageError: The file is damaged, unsupported or past `max_pixels`, or `page` is missing or wrong.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/ramp.png", np.uint16([[0, 1000, 65535]]))
    ...     tk.io.read_image(f"{folder}/ramp.png").tolist()
    [[[0], [1000], [65535]]]
    """
    with _opened("read_image", path, None) as pages:
        stored = _choose(pages, page)
        _check_size(stored, max_pixels)
        image = _decode(stored)
        pixels = (color.to_rgb(image) if image.metadata.color == "cmyk" else image).pixels
        if pixels.dtype == np.uint64 and int(pixels.max()) > np.iinfo(np.int64).max:
            raise RefusedError("its uint64 values do not fit a tensor's int64: use read_pages")
        return from_numpy(pixels.astype(_WIDER.get(pixels.dtype.name, pixels.dtype), copy=False))


def read_metadata(path: PathLike, *, page: int | None = None) -> Metadata:
    """Read an image file's metadata without decoding its pixels.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file. Its contents decide the format.
        page: Which page, from 0, or from the end if negative. A file with several pages needs it.

    Returns:
        The `Metadata` that goes with what `read_image` gives, ready for `write_image`.

    Raises:
        ImageError: The header is damaged or unsupported, or `page` is missing or wrong.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/dot.tif", np.uint8([[7]]), metadata=tk.io.Metadata(dpi=(300, 300)))
    ...     tk.io.read_metadata(f"{folder}/dot.tif").dpi
    (300.0, 300.0)
    """
    with _opened("read_metadata", path, None) as pages:
        stored = _choose(pages, page)
        metadata, _ = updating.upright(stored)
        return color.rgb_metadata(metadata) if metadata.color == "cmyk" else metadata


def read_pages(
    path: PathLike, *, max_pixels: int | None = MAX_PIXELS, warn: Warn | None = None
) -> Iterator[Page]:
    """Read every page of an image file, decoding one at a time.

    Pages are upright and in their own color space, CMYK included. All headers are checked before the
    first page is decoded.

    Args:
        path: A JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP or GIF file. Its contents decide the format.
        max_pixels: The most pixels that a page may have, or None for no limit.
        warn: Called with a sentence on anything that is left out. None uses `warnings.warn`.

    Returns:
        An iterator of `Page`, each with a `[height, width, channels]` NumPy array in the file's dtype.

    Raises:
        ImageError: While iterating, if the file is damaged, unsupported or past `max_pixels`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_pages(f"{folder}/book.tif", [np.uint8([[1]]), np.uint8([[2, 3]])])
    ...     [page.pixels.shape for page in tk.io.read_pages(f"{folder}/book.tif")]
    [(1, 1, 1), (1, 2, 1)]
    """
    return Pages(path, max_pixels, warn)


class Pages(Iterator[Page]):
    """Once started it knows how many pages are left, which tells a writer how large a file to plan."""

    def __init__(self, path: PathLike, max_pixels: int | None, warn: Warn | None) -> None:
        self._left = [0]
        self._pages = self._read(path, max_pixels, warn, self._left)

    @staticmethod  # a generator that held `self` would be a cycle, and keep the file open
    def _read(path: PathLike, max_pixels: int | None, warn: Warn | None, left: list[int]) -> Iterator[Page]:
        with _opened("read_pages", path, warn) as pages:
            for stored in pages:
                _check_size(stored, max_pixels)
            for done, stored in enumerate(pages, 1):
                left[0] = len(pages) - done
                yield _decode(stored)

    def __next__(self) -> Page:
        return next(self._pages)

    def __length_hint__(self) -> int:
        return self._left[0]


def warn_once(path: PathLike, warn: Warn | None) -> Warn:
    """Pass on each sentence once, however many pages it is true of."""
    said = set()

    def say(sentence: str) -> None:
        if sentence not in said:
            said.add(sentence)
            if warn:
                warn(sentence)
            else:
                warnings.warn(f"{os.fspath(path)}: {sentence}", stacklevel=2)

    return say


def _check_path(op: str, path: object) -> None:
    is_contents = isinstance(path, bytes) and 0 in path  # other bytes are a path, as for `open`
    if is_contents or not isinstance(path, str | bytes | os.PathLike):
        got = "a file's contents" if is_contents else type(path).__name__
        raise TypeError(f"{op}: path must be the name of a file, got {got}")


@contextmanager
def _opened(op: str, path: PathLike, warn: Warn | None) -> Iterator[list[Stored]]:
    _check_path(op, path)
    with open(os.fspath(path), "rb") as file, file_errors(op, path, _DAMAGED):
        head = file.peek(HEAD_BYTES)[:HEAD_BYTES]
        if not (format := format_of_bytes(head)):
            raise RefusedError(NOT_AN_IMAGE if head else "the file is empty")
        yield _READERS[format](file, warn_once(path, warn))


def _choose(pages: list[Stored], page: int | None) -> Stored:
    if page is None and len(pages) > 1:
        raise RefusedError(f"it has {len(pages)} pages: pass `page`, or use read_pages")
    try:
        return pages[checks.integer(page or 0, "page", -len(pages), len(pages) - 1)]
    except (TypeError, ValueError) as error:
        raise RefusedError(str(error)) from None


def _check_size(stored: Stored, max_pixels: int | None) -> None:
    if not stored.height or not stored.width:
        raise ValueError("it has no pixels")
    for height, width in filter(None, [(stored.height, stored.width), stored.block]):
        if is_past_limit(height, width, stored.channels, max_pixels):
            depth = f" of {stored.channels} channels" if stored.channels > 4 else ""
            raise RefusedError(
                f"{width}x{height} pixels{depth} is past the limit of {max_pixels:,}: "
                "raise max_pixels (--max-pixels) to read it"
            )


def _decode(stored: Stored) -> Page:
    pixels = stored.decode()
    pixels = pixels.reshape(stored.height, stored.width, -1)
    metadata, orientation = updating.upright(stored)
    if pixels.shape[2] != stored.channels:  # a PNG's transparency chunk was invalid, and ignored
        metadata = replace(metadata, alpha=pixels.shape[2] in (2, 4))
    return Page(exif.upright(pixels, orientation), metadata)
