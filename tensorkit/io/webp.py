"""WebP. libwebp does the pixels; the chunks around them hold the metadata."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import BinaryIO

from tensorkit.io import exif
from tensorkit.io.model import AnimationError, Metadata, Page, Stored, Warn, library, truncated

MAX_SIDE = 16383
DEFAULT_QUALITY = 90

_HAS_ICC, _HAS_ALPHA, _HAS_EXIF, _HAS_XMP = 0x20, 0x10, 0x08, 0x04
_FRAME_HEADER_BYTES = 16


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at, end = 12, 8 + int.from_bytes(data[4:8], "little")
    if end > len(data):
        raise truncated()
    while at + 8 <= end:
        name, length = struct.unpack_from("<4sI", data, at)
        yield name, data[at + 8 : at + 8 + length]
        at += 8 + length + length % 2


def _size_and_alpha(chunks: dict[bytes, bytes]) -> tuple[int, int, bool]:
    if len(chunks.get(b"VP8L", b"")) >= 5:
        (bits,) = struct.unpack_from("<I", chunks[b"VP8L"], 1)
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1, bool(bits >> 28 & 1)
    if len(chunks.get(b"VP8 ", b"")) < 10:
        raise ValueError("its image has no whole header")
    width, height = struct.unpack_from("<HH", chunks[b"VP8 "], 6)
    return height & 0x3FFF, width & 0x3FFF, b"ALPH" in chunks


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    found = list(_chunks(data))
    chunks = dict(reversed(found))  # libwebp takes the first of a repeated chunk
    if (frames := sum(name == b"ANMF" for name, _ in found)) > 1:
        raise AnimationError(frames)
    if not frames and (b"VP8L" in chunks) == (b"VP8 " in chunks):
        raise ValueError("it does not have exactly one image")
    header = chunks.get(b"VP8X", b"")
    canvas = tuple(int.from_bytes(header[at : at + 3], "little") + 1 for at in (7, 4))
    if frames:
        height, width = canvas
        alpha = bool(int.from_bytes(header[:1], "little") & _HAS_ALPHA)
        lossless = chunks[b"ANMF"].startswith(b"VP8L", _FRAME_HEADER_BYTES)
    else:
        height, width, alpha = _size_and_alpha(chunks)
        lossless = b"VP8L" in chunks
    if header and canvas != (height, width):
        raise ValueError("its canvas and its image differ in size")
    metadata = Metadata(
        color="rgb",
        alpha=alpha,
        icc_profile=chunks.get(b"ICCP"),
        exif=exif.bare(chunks.get(b"EXIF", b"")) or None,
        xmp=chunks.get(b"XMP "),
        format="webp",
        lossless=lossless,
    )
    codecs = library("imagecodecs")
    return [Stored(height, width, 3 + alpha, metadata, lambda: codecs.webp_decode(data, hasalpha=alpha))]


def encode(page: Page, quality: int | None) -> Iterator[bytes]:
    pixels, metadata = page
    lossless = metadata.lossless and quality is None
    level = 25 if lossless else quality or DEFAULT_QUALITY  # with no loss, the level is the effort
    data = library("imagecodecs").webp_encode(pixels, level, lossless=lossless, numthreads=1)
    if not (metadata.icc_profile or metadata.exif or metadata.xmp):
        yield data
        return
    image = {name: body for name, body in _chunks(data) if name != b"VP8X"}
    height, width, alpha = _size_and_alpha(image)
    present = {
        _HAS_ICC: metadata.icc_profile,
        _HAS_ALPHA: alpha,
        _HAS_EXIF: metadata.exif,
        _HAS_XMP: metadata.xmp,
    }
    flags = sum(flag for flag, value in present.items() if value)
    header = struct.pack("<I", flags) + (width - 1).to_bytes(3, "little") + (height - 1).to_bytes(3, "little")
    chunks = {
        b"VP8X": header,
        b"ICCP": metadata.icc_profile,
        **image,
        b"EXIF": metadata.exif,
        b"XMP ": metadata.xmp,
    }
    body = b"".join(
        struct.pack("<4sI", name, len(part)) + part + bytes(len(part) % 2)
        for name, part in chunks.items()
        if part
    )
    yield struct.pack("<4sI4s", b"RIFF", len(body) + 4, b"WEBP")
    yield body
