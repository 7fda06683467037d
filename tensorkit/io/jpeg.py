"""JPEG. libjpeg-turbo does the pixels; the segments around them hold the metadata."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tensorkit.core.dtypes import UINT8, Array
from tensorkit.core.plan import round_up
from tensorkit.io import exif, jpeg_stream
from tensorkit.io.jpeg_stream import APP0, APP1, APP2, APP13, COMMENT, JFIF, Frame
from tensorkit.io.model import (
    EXTENDED_XMP,
    PHOTOSHOP,
    Color,
    Dpi,
    Metadata,
    Native,
    Page,
    RefusedError,
    Stored,
    Subsampling,
    Warn,
    library,
)
from tensorkit.system.extension import native

MAX_SIDE = 65500
DEFAULT_QUALITY = 95

_EXIF, _ICC, _PHOTOSHOP = b"Exif\0\0", b"ICC_PROFILE\0", b"Photoshop 3.0\0"
_XMP, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_COLORS: dict[int, Color] = {1: "gray", 3: "rgb", 4: "cmyk"}
_SEGMENT_BYTES = 65533
MAX_EXIF, MAX_XMP = _SEGMENT_BYTES - len(_EXIF), _SEGMENT_BYTES - len(_XMP)
_ICC_PIECE = _SEGMENT_BYTES - len(_ICC) - 2
MAX_ICC = 255 * _ICC_PIECE

_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    head = jpeg_stream.header(data)

    def bodies(marker: int, start: bytes = b"") -> list[bytes]:
        return [body[len(start) :] for m, _, body in head if m == marker and body.startswith(start)]

    frame = jpeg_stream.frame_of(data, head)
    if frame.channels not in _COLORS:
        raise RefusedError(f"a JPEG with {frame.channels} channels is not supported")
    if bodies(APP2, b"MPF\0"):
        warn("only the main image is read, not the previews, gain maps or other views stored after it")
    others = [
        *(Native("the comment", COMMENT, body) for body in bodies(COMMENT)),
        *(Native(EXTENDED_XMP, APP1, _MORE_XMP + body) for body in bodies(APP1, _MORE_XMP)),
    ]
    if resources := b"".join(bodies(APP13, _PHOTOSHOP)):
        others.append(Native("the IPTC data", PHOTOSHOP, resources))
    metadata = Metadata(
        color=_COLORS[frame.channels],
        alpha=False,
        icc_profile=_profile(bodies(APP2, _ICC), warn),
        exif=_exif([body[1:] for body in bodies(APP1, _EXIF[:-1])]),  # the prefix's last byte varies
        xmp=next(iter(bodies(APP1, _XMP)), None),
        dpi=next(filter(None, map(_dpi, bodies(APP0, JFIF))), None),
        format="jpeg",
        lossless=False,
        subsampling=_subsampling(frame) if frame.channels == 3 else None,
        _native=tuple(others),
    )
    return [Stored(frame.height, frame.width, frame.channels, metadata, lambda: _decode(data, frame, warn))]


def _profile(pieces: list[bytes], warn: Warn) -> bytes | None:
    """Each piece starts with its number and the count of pieces. Of a repeated number the first counts."""
    numbered = {piece[:1]: piece[2:] for piece in reversed(pieces)}
    for parts in ([numbered[number] for number in sorted(numbered)], [piece[2:] for piece in pieces]):
        profile = b"".join(parts)  # the second try is for writers that give every piece one number
        if len(profile) >= int.from_bytes(profile[:4], "big"):
            return profile or None
    warn("the incomplete ICC profile is left out")
    return None


def _exif(pieces: list[bytes]) -> bytes | None:
    """The first block, with the segments that continue it. One with a TIFF header is another block."""
    parts: list[bytes] = []
    for piece in map(exif.bare, pieces):
        if piece.startswith((b"II*\0", b"MM\0*")) and parts:
            break
        if parts or piece.startswith((b"II", b"MM")):
            parts.append(piece)
    return b"".join(parts) or None


def _dpi(jfif: bytes) -> Dpi | None:
    unit, across, down = struct.unpack_from(">BHH", jfif.ljust(7, b"\0"), 2)
    return exif.in_dpi(across, down, unit + 1) if unit in (1, 2) else None  # TIFF's units count from 1


def _subsampling(frame: Frame) -> Subsampling:
    luma, chroma = frame.components[1], frame.components[4]
    return "444" if luma == chroma else "420" if luma == 0x22 and chroma == 0x11 else "422"


def _buffer(size: int) -> Array | None:
    """Pooled memory, which spares the system clearing fresh pages for every photo.

    Sizes are rounded up to a few classes, so that photos of about one size can share.
    """
    step = 1 << max(size.bit_length() - 2, 0)
    size = round_up(size, step)
    buffer: Array | None = native.allocate((size,), UINT8, size) if native else None
    return buffer


def _decode(data: bytes, frame: Frame, warn: Warn) -> Array:
    def strict(stream: bytes) -> Array:
        # simplejpeg reports damaged data, where imagecodecs and Pillow fill in grey.
        buffer = _buffer(frame.height * frame.width * frame.channels)
        pixels: Array = library("simplejpeg").decode_jpeg(stream, _SPACES[frame.channels], buffer=buffer)
        return pixels

    def lenient(stream: bytes) -> Array:
        pixels: Array = library("imagecodecs").jpeg8_decode(stream)
        return pixels

    pixels = jpeg_stream.decoded(data, frame, strict, lenient, warn)
    if frame.bits not in (8, 16):
        top = np.iinfo(pixels.dtype).max
        pixels = np.rint(np.minimum(pixels * (top / (2**frame.bits - 1)), top)).astype(pixels.dtype)
    return ~pixels if frame.channels == 4 else pixels  # JPEG stores ink inverted, as Photoshop does


def check(data: bytes, frame: Frame) -> None:
    """Raise ValueError for damage inside a stream, by decoding it at the smallest scale."""

    def strict(stream: bytes) -> Array:
        space = _SPACES[frame.channels]
        pixels: Array = library("simplejpeg").decode_jpeg(stream, space, min_height=1, min_width=1)
        return pixels

    if frame.channels in _SPACES and frame.marker in jpeg_stream.SCALABLE:
        jpeg_stream.decoded(data, frame, strict, lambda stream: np.empty(0), lambda note: None)


def encode(page: Page, quality: int | None) -> Iterator[bytes]:
    pixels, metadata = page
    space, stored = {"gray": ("GRAYSCALE",) * 2, "rgb": ("RGB", "YCbCr"), "cmyk": ("CMYK",) * 2}[
        metadata.color or ""
    ]
    data = library("imagecodecs").jpeg8_encode(
        ~pixels if space == "CMYK" else pixels,
        quality or DEFAULT_QUALITY,
        colorspace=space,
        outcolorspace=stored,
        subsampling=(metadata.subsampling or "420") if space == "RGB" else None,
    )
    yield data[:2]
    for marker, body in _metadata_segments(metadata):
        yield jpeg_stream.packed(marker, body)
    yield data[next(at for marker, at, _ in jpeg_stream.header(data) if marker != APP0) :]


def _metadata_segments(metadata: Metadata) -> Iterator[tuple[int, bytes]]:
    if metadata.dpi or metadata.color != "cmyk":
        density = [min(max(round(n), 1), 65535) for n in metadata.dpi or (1, 1)]
        yield APP0, JFIF + struct.pack(">BBBHHH", 1, 1, bool(metadata.dpi), *density, 0)
    yield from _split(APP1, _EXIF, metadata.exif or b"")
    if metadata.xmp:
        yield APP1, _XMP + metadata.xmp
    profile = metadata.icc_profile or b""
    starts = range(0, len(profile), _ICC_PIECE)
    for number, start in enumerate(starts, 1):
        yield APP2, _ICC + bytes([number, len(starts)]) + profile[start : start + _ICC_PIECE]
    for other in metadata._native:
        if other.key == PHOTOSHOP:
            yield from _split(APP13, _PHOTOSHOP, other.data)
        else:
            yield other.key, other.data


def _split(marker: int, prefix: bytes, data: bytes) -> Iterator[tuple[int, bytes]]:
    size = _SEGMENT_BYTES - len(prefix)
    return ((marker, prefix + data[start : start + size]) for start in range(0, len(data), size))
