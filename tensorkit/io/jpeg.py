"""JPEG. libjpeg-turbo does the pixels; the segments around them hold the metadata."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from tensorkit.core.dtypes import UINT8, Array
from tensorkit.core.plan import round_up
from tensorkit.io.model import (
    Color,
    Metadata,
    Native,
    Page,
    RefusedError,
    Stored,
    Subsampling,
    Warn,
    library,
    truncated,
)
from tensorkit.system.extension import native

MAX_SIDE = 65500
DEFAULT_QUALITY = 95

_APP0, _APP1, _APP2, _APP13, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xED, 0xFE, 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_EXIF, _ICC, _JFIF = b"Exif\0\0", b"ICC_PROFILE\0", b"JFIF\0"
_XMP, _MORE_XMP = b"http://ns.adobe.com/xap/1.0/\0", b"http://ns.adobe.com/xmp/extension/\0"
_COLORS: dict[int, Color] = {1: "gray", 3: "rgb", 4: "cmyk"}
_SEGMENT_BYTES = 65533
MAX_EXIF, MAX_XMP = _SEGMENT_BYTES - len(_EXIF), _SEGMENT_BYTES - len(_XMP)
_ICC_PIECE = _SEGMENT_BYTES - len(_ICC) - 2
MAX_ICC = 255 * _ICC_PIECE

# What libjpeg warns of without losing pixels. All else that it warns of is damage.
_HARMLESS = ("extraneous bytes", "unknown JFIF revision", "Invalid SOS", "Unknown Adobe color")


def _segments(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The marker, offset and body of each segment, up to and with the first scan's header."""
    at = 2
    while 0 <= (at := data.find(b"\xff", at)) < len(data) - 3:
        marker = data[at + 1]
        if marker in (0, 1, 0xFF) or 0xD0 <= marker <= 0xD8:  # padding, or a marker with no body
            at += 1
            continue
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if end > len(data):
            break
        yield marker, at, data[at + 4 : end]
        if marker == _SCAN:
            return
        at = end
    raise truncated()


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    segments = list(_segments(data))

    def bodies(marker: int, start: bytes = b"") -> list[bytes]:
        return [body[len(start) :] for m, _, body in segments if m == marker and body.startswith(start)]

    frame = next((body for marker, _, body in segments if marker in _FRAMES), None)
    if frame is None:
        raise ValueError("it has no frame header")
    bits, height, width, channels = struct.unpack_from(">BHHB", frame)
    if channels not in (1, 3, 4):
        raise RefusedError(f"a JPEG with {channels} channels is not supported")
    if bodies(_APP2, b"MPF\0"):
        warn("only the main image is read, not the previews, gain maps or other views stored after it")
    others = [
        *(Native("the comment", _COMMENT, body) for body in bodies(_COMMENT)),
        *(Native("the IPTC data", _APP13, body) for body in bodies(_APP13)),
        *(Native("the extended XMP", _APP1, _MORE_XMP + body) for body in bodies(_APP1, _MORE_XMP)),
    ]
    metadata = Metadata(
        color=_COLORS[channels],
        alpha=False,
        icc_profile=b"".join(piece[2:] for piece in sorted(bodies(_APP2, _ICC))) or None,
        exif=next(iter(bodies(_APP1, _EXIF)), None),
        xmp=next(iter(bodies(_APP1, _XMP)), None),
        dpi=_dpi(next(iter(bodies(_APP0, _JFIF)), b"")),
        format="jpeg",
        lossless=False,
        subsampling=_subsampling(frame) if channels == 3 else None,
        _native=tuple(others),
    )
    scan = segments[-1][1]
    shape = height, width, channels
    return [Stored(*shape, metadata, lambda: _decode(data, scan, bits, shape, warn))]


def _dpi(jfif: bytes) -> tuple[float, float] | None:
    unit, across, down = struct.unpack_from(">BHH", jfif.ljust(7, b"\0"), 2)
    scale = {1: 1.0, 2: 2.54}.get(unit)
    return (across * scale, down * scale) if scale and across and down else None


def _subsampling(frame: bytes) -> Subsampling:
    luma, chroma = frame[7], frame[10]
    return "444" if luma == chroma else "420" if luma == 0x22 and chroma == 0x11 else "422"


def _buffer(size: int) -> Array | None:
    """Pooled memory, which spares the system clearing fresh pages for every photo.

    Sizes are rounded up to a few classes, so that photos of about one size can share.
    """
    step = 1 << max(size.bit_length() - 2, 0)
    size = round_up(size, step)
    buffer: Array | None = native.allocate((size,), UINT8, size) if native else None
    return buffer


def _decode(data: bytes, scan: int, bits: int, shape: tuple[int, int, int], warn: Warn) -> Array:
    channels = shape[2]
    pixels: Array | None = None
    if bits == 8:
        # simplejpeg reports damaged data, where imagecodecs and Pillow fill in grey.
        try:
            space = {1: "GRAY", 3: "RGB", 4: "CMYK"}[channels]
            pixels = library("simplejpeg").decode_jpeg(data, space, buffer=_buffer(math.prod(shape)))
        except ValueError as error:
            if "Premature end of JPEG file" in str(error):
                raise truncated() from error
            if any(words in str(error) for words in _HARMLESS):
                warn(f"read despite a flaw: {error}")
            elif "Corrupt" in str(error) or "Inconsistent progression" in str(error):
                raise
    if pixels is None:  # flawed, deeper than 8 bits, or sampled in a way that TurboJPEG has no name for
        if data.find(b"\xff\xd9", scan) < 0:
            raise truncated()
        pixels = library("imagecodecs").jpeg8_decode(data)
        assert pixels is not None
        if bits not in (8, 16):
            top = np.iinfo(pixels.dtype).max
            pixels = np.rint(pixels * (top / (2**bits - 1))).astype(pixels.dtype)
    return ~pixels if channels == 4 else pixels  # JPEG stores ink inverted, as Photoshop does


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
        yield struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body
    yield data[next(at for marker, at, _ in _segments(data) if marker != _APP0) :]


def _metadata_segments(metadata: Metadata) -> Iterator[tuple[int, bytes]]:
    if metadata.dpi or metadata.color != "cmyk":
        density = [min(max(round(n), 1), 65535) for n in metadata.dpi or (1, 1)]
        yield _APP0, _JFIF + struct.pack(">BBBHHH", 1, 1, bool(metadata.dpi), *density, 0)
    if metadata.exif:
        yield _APP1, _EXIF + metadata.exif
    if metadata.xmp:
        yield _APP1, _XMP + metadata.xmp
    profile = metadata.icc_profile or b""
    starts = range(0, len(profile), _ICC_PIECE)
    for number, start in enumerate(starts, 1):
        yield _APP2, _ICC + bytes([number, len(starts)]) + profile[start : start + _ICC_PIECE]
    for other in metadata._native:
        yield other.key, other.data
