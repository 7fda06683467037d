"""BMP. Pillow decodes palette indices and their run lengths, and imagecodecs colors under any bit masks.

Each gets the pixels under a new header of one kind, as neither reads every kind that Windows and OS/2 wrote.
"""

from __future__ import annotations

import io
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import ceil_div
from tensorkit.io import color, exif
from tensorkit.io.model import Metadata, RefusedError, Stored, Warn, library, truncated

_FILE_HEADER, _CORE_HEADER, _INFO_HEADER, _V4_HEADER, _V5_HEADER = 14, 12, 40, 108, 124
_OS2_HEADERS = (16, 64)
HEADER_SIZES = (_CORE_HEADER, _INFO_HEADER, 52, 56, _V4_HEADER, _V5_HEADER, *_OS2_HEADERS)

_PLAIN, _RLE8, _RLE4, _MASKS, _ALPHA_MASKS = 0, 1, 2, 3, 6
_DEPTHS = {_PLAIN: (1, 4, 8, 16, 24, 32), _RLE8: (8,), _RLE4: (4,), _MASKS: (16, 32), _ALPHA_MASKS: (16, 32)}
_PLAIN_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 32: (0xFF0000, 0xFF00, 0xFF)}
_END_OF_ROW, _END_OF_IMAGE, _SKIP_255_ROWS = b"\0\0", b"\0\1", b"\0\2\0\xff"
_CENTIMETRE = 3  # as a TIFF unit


class _Layout(NamedTuple):
    width: int
    height: int  # negative if the top row is first
    bits: int
    compression: int

    def file(self, rows: bytes, masks: tuple[int, ...] = (0, 0, 0, 0), palette: bytes = b"") -> bytes:
        start = _FILE_HEADER + _V4_HEADER + len(palette)
        head = struct.pack("<2sI4xI", b"BM", (start + len(rows)) % 2**32, start)
        info = struct.pack("<IiiHHI20x4I", _V4_HEADER, *self[:2], 1, *self[2:], *masks)
        return b"".join([head, info.ljust(_V4_HEADER, b"\0"), palette, rows])


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    start, size = struct.unpack_from("<II", data, 10)
    end = _FILE_HEADER + size
    if len(data) <= max(start, end):
        raise truncated()
    header = data[_FILE_HEADER:end].ljust(_V5_HEADER, b"\0")
    if size == _CORE_HEADER:
        layout = _Layout(*struct.unpack_from("<HH2xHI", header, 4))  # the padding gives no compression
    else:
        layout = _Layout(*struct.unpack_from("<ii2xHI", header, 4))
    width, height, bits, compression = layout._replace(height=abs(layout.height))
    if bits not in _DEPTHS.get(compression, ()):
        raise RefusedError(f"a BMP of {bits} bits with compression {compression} is not supported")
    if width < 0:
        raise ValueError("its width is negative")
    length, across, down, used = struct.unpack_from("<IiiI", header, 20)
    is_embedded, profile_at, profile_size = header[56:60] == b"DEBM", *struct.unpack_from("<II", header, 112)
    profile = data[_FILE_HEADER + profile_at :][:profile_size] if is_embedded else b""
    if is_embedded and len(profile) < profile_size:
        raise truncated()
    entry = 3 if size == _CORE_HEADER else 4
    masks = _masks(data, size, layout)
    palette_end = end + entry * min(used or 256, 2**bits) if bits <= 8 else end
    if start <= end:  # some writers leave the palette out of the offset, or give none
        start = palette_end + (size == _INFO_HEADER) * {_MASKS: 12, _ALPHA_MASKS: 16}.get(compression, 0)
    rows = _rows(data[start:], layout, length)
    table = color.palette(data[end : min(palette_end, start)], entry, may_be_gray=not profile)[:, ::-1]
    channels = table.shape[1] if bits <= 8 else 3 + bool(masks[3])
    metadata = Metadata(
        color="gray" if channels == 1 else "rgb",
        alpha=channels == 4,
        icc_profile=profile or None,
        dpi=exif.in_dpi(across / 100, down / 100, _CENTIMETRE),
        format="bmp",
    )

    def decode() -> Array:
        pixels: Array = table[_indices(rows, layout)] if bits <= 8 else _colors(rows, layout, masks, warn)
        return pixels

    return [Stored(height, width, channels, metadata, decode)]


def _masks(data: bytes, size: int, layout: _Layout) -> tuple[int, ...]:
    """Of red, green, blue and alpha. They follow the common header, whether or not its size counts them."""
    at = _FILE_HEADER + _INFO_HEADER
    *colors, alpha = struct.unpack("<4I", data[at : at + 16].ljust(16, b"\0"))
    has_alpha = layout.compression == _ALPHA_MASKS or (size >= 56 and size not in _OS2_HEADERS)
    if layout.compression == _PLAIN:
        colors = list(_PLAIN_MASKS.get(layout.bits, (0, 0, 0)))
        has_alpha &= layout.bits == 32 and alpha == 0xFF000000
    return (*colors, alpha if has_alpha else 0)


def _rows(rest: bytes, layout: _Layout, length: int) -> bytes:
    if layout.compression in (_RLE8, _RLE4):
        return rest[: length or None]
    row = layout.width * layout.bits
    size = 4 * ceil_div(row, 32) * abs(layout.height)
    if len(rest) < size - (-ceil_div(row, 8) % 4):  # the last row may lack its padding
        raise truncated()
    return rest[:size].ljust(size, b"\0")


def _indices(rows: bytes, layout: _Layout) -> Array:
    if layout.compression != _PLAIN and rows.endswith(_END_OF_IMAGE):
        # The end may come early, which leaves the rest in the first color. Pillow takes that for damage.
        rows = rows[:-2] + _END_OF_ROW + _SKIP_255_ROWS * ceil_div(abs(layout.height), 255) + b"\1\0" * 2
    # With a grey palette Pillow would ignore the depth. Opening it by the class leaves the pixel limit to us.
    stream = layout.file(rows, palette=b"\1\0\0\0" * 2**layout.bits)
    try:
        return np.asarray(library("PIL.BmpImagePlugin").BmpImageFile(io.BytesIO(stream)))
    except ValueError as error:
        raise RefusedError("the file is truncated, or its run lengths are damaged") from error


def _colors(rows: bytes, layout: _Layout, masks: tuple[int, ...], warn: Warn) -> Array:
    stream = layout._replace(compression=_PLAIN if layout.bits == 24 else _MASKS).file(rows, masks)
    pixels: Array = library("imagecodecs").bmp_decode(stream)
    if masks[3] and not pixels[..., 3].any():  # declared and never filled in
        pixels[..., 3] = 255
    if (layout.bits, layout.compression, masks[3]) == (32, _PLAIN, 0) and len(set(rows[3::4])) > 1:
        warn(
            "each pixel's fourth byte is left out: it is marked unused, but may be meant as alpha"
        )
    return pixels
