"""PNG. libpng does the pixels; the chunks around them hold the metadata."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from tensorkit.core.dtypes import Array
from tensorkit.io import exif
from tensorkit.io.model import (
    AnimationError,
    Metadata,
    Native,
    Page,
    RefusedError,
    Stored,
    Warn,
    library,
    truncated,
)

MAX_SIDE = 1_000_000  # libpng's limit

_HEADER_END = 33  # the signature and IHDR
_MAX_INFLATED = 2**26
_INCHES_PER_METRE = 1 / 0.0254
_XMP = b"XML:com.adobe.xmp"
# By text keyword. ImageMagick's raw profiles are a name, a length and hex digits.
_FIELDS = {
    _XMP: "xmp",
    b"Raw profile type xmp": "xmp",
    b"Raw profile type exif": "exif",
    b"Raw profile type APP1": "exif",
}
_THUMBNAIL_TEXT = b"exif:thumbnail:"
_TEXT = (b"tEXt", b"zTXt", b"iTXt")
COLOR_CHUNK_BYTES = {b"gAMA": 4, b"cHRM": 32, b"sRGB": 1, b"cICP": 4, b"mDCV": 24, b"cLLI": 8}
_HEADER_BYTES = 13
_END = b"\0\0\0\0IEND\xaeB`\x82"


def _chunks(data: bytes, warn: Warn) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk's name, and all of it from its length to its checksum. libpng checks the critical ones."""
    at = 8
    while at + 12 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        chunk = memoryview(data)[at : at + length + 12]
        if name == b"IEND":
            return
        if not name.isalpha():
            raise ValueError("a chunk has no valid name")
        if len(chunk) < length + 12:
            raise truncated()
        if _is_for_decoder(name) or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big"):
            yield name, chunk
        else:
            warn(f"the damaged {name.decode()} chunk is left out: its checksum is wrong")
        at += length + 12
    if not _END.startswith(data[at:]):
        raise truncated()
    warn("read despite a flaw: it has no end marker")


def _is_for_decoder(name: bytes) -> bool:
    return name[:1].isupper() or name == b"tRNS"


def _inflated(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    whole = stream.decompress(data, _MAX_INFLATED)
    if not stream.eof:
        raise zlib.error("it is cut short or too large")
    return whole


def _text(name: bytes, rest: bytes) -> bytes:
    """A text chunk's text, from what follows its keyword."""
    if name == b"iTXt":
        text = rest[2:].split(b"\0", 2)[-1]
        return _inflated(text) if rest[:1] == b"\1" else text
    return _inflated(rest[1:]) if name == b"zTXt" else rest


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    whole = list(_chunks(data, warn))
    chunks = [(name, bytes(chunk[8:-4])) for name, chunk in whole if name != b"IDAT"]
    named = dict(reversed(chunks))  # the first of a repeated chunk counts
    if b"CgBI" in named:
        raise RefusedError("it is in Apple's CgBI variant of PNG, which is not supported")
    if len(chunks) == len(whole):
        raise truncated()
    if len(named.get(b"IHDR", b"")) != _HEADER_BYTES:
        raise ValueError("it has no whole header")
    width, height, _, kind = struct.unpack_from(">IIBB", named[b"IHDR"])
    if b"acTL" in named and (frames := sum(name == b"fcTL" for name, _ in chunks)) > 1:
        raise AnimationError(frames)
    if b"acTL" in named and b"fdAT" in named:
        warn("only its still image is read, not the one frame of its animation")
    fields = {"exif": named[b"eXIf"]} if named.get(b"eXIf") else {}
    native = []
    for name, body in chunks:
        keyword, _, rest = body.partition(b"\0")
        field = "icc_profile" if name == b"iCCP" else _FIELDS.get(keyword) if name in _TEXT else None
        if field and field not in fields:
            fields[field] = b""  # one try for each, as each may inflate to many megabytes
            try:
                text = _inflated(rest[1:]) if name == b"iCCP" else _text(name, rest)
                is_hex = name in _TEXT and keyword != _XMP
                fields[field] = bytes.fromhex(b"".join(text.split(None, 2)[2:]).decode()) if is_hex else text
            except (zlib.error, ValueError) as error:
                warn(f"the damaged {name.decode()} chunk is left out: {error}")
        elif name in _TEXT and not field and not keyword.startswith(_THUMBNAIL_TEXT):
            native.append(Native("the text", name, body))
        elif len(body) == COLOR_CHUNK_BYTES.get(name) and body is named[name]:
            native.append(Native("" if b"sRGB" in named else f"the {name.decode()} chunk", name, body))
    across, down, unit = struct.unpack_from(">IIB", named.get(b"pHYs", b"").ljust(9, b"\0"))
    alpha = bool(kind & 4) or b"tRNS" in named
    metadata = Metadata(
        color="rgb" if kind & 2 else "gray",
        alpha=alpha,
        icc_profile=fields.get("icc_profile") or None,
        exif=exif.bare(fields.get("exif", b"")) or None,
        xmp=fields.get("xmp") or None,
        dpi=(across / _INCHES_PER_METRE, down / _INCHES_PER_METRE) if unit == 1 and across and down else None,
        format="png",
        _native=tuple(native),
    )
    # The decoder expands palettes, a transparent colour, and depths below 8 bits.
    channels = (3 if kind & 2 else 1) + alpha

    def decode() -> Array:
        # libpng would print warnings about the other chunks, or refuse the file for them.
        stream = b"".join([data[:8], *(chunk for name, chunk in whole if _is_for_decoder(name)), _END])
        pixels: Array = library("imagecodecs").png_decode(stream)
        return pixels

    return [Stored(height, width, channels, metadata, decode)]


def encode(page: Page, quality: int | None) -> Iterator[bytes]:
    codecs = library("imagecodecs")
    # Run lengths of left differences: six times as fast as zlib's default, and as small on photos.
    data = codecs.png_encode(page.pixels, 1, strategy=zlib.Z_RLE, filter=codecs.PNG.FILTER.SUB)
    yield data[:_HEADER_END]
    for name, body in _metadata_chunks(page.metadata):
        yield struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
    yield data[_HEADER_END:]


def _metadata_chunks(metadata: Metadata) -> Iterator[tuple[bytes, bytes]]:
    if metadata.icc_profile:
        yield b"iCCP", b"ICC profile\0\0" + zlib.compress(metadata.icc_profile)
    if metadata.dpi:
        density = [min(max(round(n * _INCHES_PER_METRE), 1), 2**31 - 1) for n in metadata.dpi]
        yield b"pHYs", struct.pack(">IIB", *density, 1)
    if metadata.exif:
        yield b"eXIf", metadata.exif
    if metadata.xmp:
        yield b"iTXt", _XMP + bytes(5) + metadata.xmp
    for native in metadata._native:
        if not (native.key == b"sRGB" and metadata.icc_profile):  # a file may have only one of the two
            yield native.key, native.data
