"""Writing image files, and refusing to lose what a format cannot hold."""

from __future__ import annotations

import itertools
import math
import operator
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from tensorkit.core import checks
from tensorkit.core.dtypes import UINT8, UINT16, Array
from tensorkit.core.tensor import TensorLike
from tensorkit.io import color, jpeg, png, tiff, updating, webp
from tensorkit.io.formats import FORMATS, format_for_name
from tensorkit.io.model import (
    COLOR_CHANNELS,
    WHITE_IS_ZERO_DISPLAY,
    Format,
    Metadata,
    Page,
    RefusedError,
    Warn,
    file_errors,
)
from tensorkit.io.reading import warn_once
from tensorkit.system.atomic import PathLike, atomic_file

_NAMES = {"jpeg": "JPEG", "png": "PNG", "tiff": "TIFF", "webp": "WebP"}
_ENCODERS = {"jpeg": jpeg.encode, "png": png.encode, "webp": webp.encode}
_MAX_SIDES = {"jpeg": jpeg.MAX_SIDE, "png": png.MAX_SIDE, "webp": webp.MAX_SIDE}
_MOST_OVERSHOOT = 2  # of a float image whose white is 1, after sharpening or a cubic resize


def write_image(
    path: PathLike,
    image: TensorLike,
    *,
    metadata: Metadata | None = None,
    format: Format | None = None,
    quality: int | None = None,
    allow_loss: bool = False,
) -> None:
    """Write an image file, which appears whole or not at all.

    Args:
        path: The file to write or replace.
        image: `[height, width]` or `[height, width, channels]`. 1 to 4 channels are grey, grey and alpha,
            RGB and RGBA, unless `metadata` says CMYK.
        metadata: What to store beside the pixels, such as the result of `read_metadata`.
        format: "jpeg", "png", "tiff" or "webp". None takes it from the extension.
        quality: From 1 to 100, for JPEG and WebP. With None, JPEG takes 95, and WebP is lossless unless
            the metadata is a lossy file's, which takes 90.
        allow_loss: Whether to convert, with a warning, what the format cannot hold. Alpha is laid on
            white and deeper samples are rounded, with floats running from 0 to 1.

    Raises:
        ImageError: The format cannot hold the image, such as alpha or 16 bits in a JPEG.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/red.webp", np.uint8([[[255, 0, 0, 128]]]))
    ...     tk.io.read_image(f"{folder}/red.webp").tolist()
    [[[255, 0, 0, 128]]]
    """
    pages = [Page(np.asarray(image), Metadata() if metadata is None else metadata)]
    _write("write_image", path, pages, format, quality, allow_loss, None)


def write_pages(
    path: PathLike | BinaryIO,
    pages: Iterable[Page | TensorLike],
    *,
    format: Format | None = None,
    quality: int | None = None,
    allow_loss: bool = False,
    warn: Warn | None = None,
) -> None:
    """Write pages that come one at a time to one file. Only a TIFF can hold more than one.

    Args:
        path: The file to write or replace, or an empty file that is open in binary mode, for reading
            too if the format is TIFF.
        pages: Each is a `Page`, or an image as `write_image` takes it.
        format: "jpeg", "png", "tiff" or "webp". None takes it from the extension.
        quality: From 1 to 100, for JPEG and WebP. With None, JPEG takes 95, and WebP is lossless unless
            the metadata is a lossy file's, which takes 90.
        allow_loss: Whether to convert, with a warning, what the format cannot hold. Alpha is laid on
            white and deeper samples are rounded, with floats running from 0 to 1.
        warn: Called with a sentence on anything that is left out. None uses `warnings.warn`.

    Raises:
        ImageError: There are no pages, or the format cannot hold them.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_pages(f"{folder}/book.tif", [np.uint8([[1]]), np.uint8([[2, 3]])])
    ...     tk.io.read_image(f"{folder}/book.tif", page=1).tolist()
    [[[2], [3]]]
    """
    _write("write_pages", path, pages, format, quality, allow_loss, warn)


def _write(
    op: str,
    path: PathLike | BinaryIO,
    pages: Iterable[Page | TensorLike],
    format: Format | None,
    quality: int | None,
    allow_loss: bool,
    warn: Warn | None,
) -> None:
    opened: AbstractContextManager[BinaryIO]
    if isinstance(path, str | os.PathLike):
        opened = atomic_file(path)
    elif hasattr(path, "write") or hasattr(path, "writelines"):
        opened, path = nullcontext(path), "the file"
    else:
        raise TypeError(f"{op}: the first argument must be the file's path, got {type(path).__name__}")
    with checks.named_errors(op):
        if format is None and (format := format_for_name(path)) is None:
            raise ValueError(f"{path} must end in .jpg, .png, .tif or .webp, unless a format is given")
        checks.choice(format, "format", FORMATS)
        if quality is not None:
            quality = checks.integer(quality, "quality", 1, 100)
    say = warn_once(path, warn)
    source = iter(pages)
    first = next(source, None)
    with file_errors(op, path, f"it cannot be written as {_NAMES[format]}"):
        if first is None:
            raise RefusedError("there are no pages to write")
        count = 1 + operator.length_hint(source)
        if format == "tiff":
            ready = (
                _for_format(_checked(page, say), format, say) for page in itertools.chain([first], source)
            )
            with opened as file:
                tiff.write(file, ready, count)
            return
        if count > 1 or next(source, None) is not None:
            raise RefusedError(f"{_NAMES[format]} cannot hold {count if count > 1 else 'several'} pages")
        page = _for_format(_fitted(_checked(first, say), format, allow_loss, say), format, say)
        parts = list(_ENCODERS[format](page, quality))
        with opened as file:
            file.writelines(parts)


def _checked(page: Page | TensorLike, warn: Warn) -> Page:
    """Contiguous HWC pixels, and metadata that is true of them and says what their channels are."""
    image, metadata = page if isinstance(page, Page) else (page, Metadata())
    pixels: Array = np.asarray(image)
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise RefusedError(f"the image must be HW or HWC and not empty, got shape {pixels.shape}")
    if pixels.dtype.kind not in "buif":
        raise RefusedError(f"the image must hold real numbers, got {pixels.dtype}")
    if not isinstance(metadata, Metadata) or metadata.color not in (None, *COLOR_CHANNELS):
        raise RefusedError(f"metadata must be a Metadata of gray, rgb or cmyk color, got {metadata!r}")
    if metadata.dpi and not (len(metadata.dpi) == 2 and all(0 < n < math.inf for n in metadata.dpi)):
        raise RefusedError(f"dpi must be two positive numbers, got {metadata.dpi!r}")
    if pixels.dtype.kind == "b":
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    # Going through one axis gives an axis of length 1 the stride that the codecs insist on.
    flat = np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "A"]).reshape(-1)
    pixels = flat.reshape(*pixels.shape[:2], -1)
    channels = pixels.shape[2]
    name = metadata.color or ("rgb" if channels in (3, 4) else "gray")
    extra = channels - COLOR_CHANNELS[name]
    if extra < 0 or (name == "gray" and channels == 3 and metadata.format not in (None, "tiff")):
        raise RefusedError(
            f"the metadata is for {name} pixels, and the image has {channels} channels: "
            "pass dataclasses.replace(metadata, color=None, alpha=None, icc_profile=None)"
        )
    # Only a TIFF has channels that are neither color nor alpha.
    guess = metadata.alpha is None or (extra == 1 and metadata.format not in (None, "tiff"))
    alpha = extra == 1 if guess else bool(metadata.alpha) and extra > 0
    bits = metadata._bits
    if bits and not (pixels.dtype.kind == "u" and 4 * pixels.itemsize < bits and int(pixels.max()) < 2**bits):
        bits = None  # the caller has rescaled them
    metadata = replace(metadata, color=name, alpha=alpha, _bits=bits)
    return Page(pixels, updating.for_pixels(metadata, pixels.shape[0], pixels.shape[1], warn))


def _fitted(page: Page, format: Format, allow_loss: bool, warn: Warn) -> Page:
    """The page in a form that JPEG, PNG or WebP can hold."""

    def lose(what: str, remedy: str, advice: str = "choose another format") -> None:
        if not allow_loss:
            raise RefusedError(
                f"{_NAMES[format]} cannot hold {what}: {advice}, or allow_loss (--allow-loss) "
                f"to have it {remedy}"
            )
        warn(f"{_NAMES[format]} cannot hold {what}, so it was {remedy}")

    height, width, channels = page.pixels.shape
    space, dtype = page.metadata.color or "", page.pixels.dtype
    if max(height, width) > _MAX_SIDES[format]:
        raise RefusedError(
            f"{_NAMES[format]} holds at most {_MAX_SIDES[format]} pixels a side, not {width}x{height}"
        )
    if channels > COLOR_CHANNELS[space] + bool(page.metadata.alpha):
        hint = ". If the channels come first, transpose it by (1, 2, 0)" if height <= 4 < channels else ""
        raise RefusedError(f"only TIFF can hold {channels} channels of {space} color and other data{hint}")
    if dtype.kind == "i" or (dtype.kind == "u" and dtype.itemsize > 2):
        raise RefusedError(f"only TIFF can hold {dtype} pixels: the other formats take uint8, or PNG uint16")
    if page.metadata.alpha and color.coverage_channel(page) is None:
        raise RefusedError("only TIFF can hold its last channel, whose values are data and not alpha")
    if page.metadata._bits:
        warn(f"its {page.metadata._bits}-bit samples are stretched to the full range of {_NAMES[format]}")
        page = color.stretched(page)
    if dtype.kind == "f" and any(native.key == WHITE_IS_ZERO_DISPLAY for native in page.metadata._native):
        page = Page(np.concatenate([1 - page.pixels[..., :1], page.pixels[..., 1:]], axis=2), page.metadata)
    if (space == "cmyk" and format != "jpeg") or (space == "gray" and format == "webp"):
        page = color.to_rgb(page)
    if page.metadata.alpha and format == "jpeg":
        if (page.pixels[..., -1] != color.full_scale(dtype)).any():
            lose("transparency", "laid on white")
        page = color.flattened(page)
    deepest = UINT16 if format == "png" else UINT8
    if dtype not in (UINT8, deepest):
        bits = 8 * deepest.itemsize
        if dtype.kind != "f":
            lose(f"a {dtype} image", f"scaled into {bits} bits")
        elif (top := np.fmax.reduce(page.pixels, axis=None)) <= _MOST_OVERSHOOT or np.isnan(top):
            lose(f"a {dtype} image", f"scaled from 0 to 1 into {bits} bits")
        else:  # most likely shades from 0 to 255, which would nearly all turn white
            lose(
                f"a {dtype} image with values up to {top:.4g}",
                f"clipped at 1, which is white, and scaled from 0 to 1 into {bits} bits",
                "round and cast it to uint8 if 255 is white, or choose TIFF",
            )
        page = Page(color.to_depth(page.pixels, deepest), page.metadata)
    if format == "jpeg":
        for field, most in (("exif", jpeg.MAX_EXIF), ("xmp", jpeg.MAX_XMP), ("icc_profile", jpeg.MAX_ICC)):
            is_own = field == "exif" and page.metadata.format == "jpeg"  # it came in several segments
            if len(getattr(page.metadata, field) or b"") > most and not is_own:
                lose(f"{field} of more than {most:,} bytes", "left out")
                page = Page(page.pixels, replace(page.metadata, **{field: None}))  # type: ignore[arg-type]
    return page


def _for_format(page: Page, format: Format, warn: Warn) -> Page:
    """The page with only the metadata that the format has a place for."""
    pixels, metadata = page
    if metadata.format != format:
        for native in metadata._native:
            if native.label:
                warn(f"{native.label} cannot be carried over to {_NAMES[format]}")
        metadata = replace(metadata, _native=())
    if metadata.dpi and format == "webp" and not updating.embedded_dpi(metadata):
        warn("the dpi cannot be carried over to WebP")
    return Page(pixels, metadata)
