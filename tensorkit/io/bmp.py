"""BMP. Pillow decodes palette indices and their run lengths. Other pixels are stored as plain numbers."""

from __future__ import annotations

import io
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.core.plan import ceil_div
from tensorkit.io import color, exif
from tensorkit.io.model import Metadata, RefusedError, Stored, Warn, library, truncated

_FILE_HEADER, _CORE_HEADER, _INFO_HEADER, _V5_HEADER = 14, 12, 40, 124
_OS2_HEADERS = (16, 64)
HEADER_SIZES = (_CORE_HEADER, _INFO_HEADER, 52, 56, 108, _V5_HEADER, *_OS2_HEADERS)

_PLAIN, _RLE8, _RLE4, _MASKS, _ALPHA_MASKS = 0, 1, 2, 3, 6
_DEPTHS = {_PLAIN: (1, 4, 8, 16, 24, 32), _RLE8: (8,), _RLE4: (4,), _MASKS: (16, 32), _ALPHA_MASKS: (16, 32)}
_PLAIN_MASKS = {16: (0x7C00, 0x3E0, 0x1F), 32: (0xFF0000, 0xFF00, 0xFF)}
_END_OF_ROW, _END_OF_IMAGE, _SKIP_255_ROWS = b"\0\0", b"\0\1", b"\0\2\0\xff"
_MOST_SKIPPED_ROWS = 2**20
_CENTIMETRE = 3  # as a TIFF unit


class _Layout(NamedTuple):
    width: int
    height: int  # negative if the top row is first
    bits: int
    compression: int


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
    if layout.compression not in (_MASKS, _ALPHA_MASKS):
        colors = list(_PLAIN_MASKS.get(layout.bits, (0, 0, 0)))
        has_alpha &= layout.bits == 32 and alpha == 0xFF000000
    return (*colors, alpha if has_alpha else 0)


def _rows(rest: bytes, layout: _Layout, length: int) -> bytes:
    if layout.compression in (_RLE8, _RLE4):
        runs = rest[: length or None]
        if len(runs) < length or not runs.endswith(_END_OF_IMAGE):
            return runs
        # The end may come early, which leaves the rest in the first color. Pillow takes that for damage.
        skips = ceil_div(min(abs(layout.height), _MOST_SKIPPED_ROWS), 255)
        return runs[:-2] + _END_OF_ROW + _SKIP_255_ROWS * skips
    row = layout.width * layout.bits
    size = 4 * ceil_div(row, 32) * abs(layout.height)
    if len(rest) < size - (-ceil_div(row, 8) % 4):  # the last row may lack its padding
        raise truncated()
    return rest[:size].ljust(size, b"\0")


def _indices(rows: bytes, layout: _Layout) -> Array:
    """Pillow gets them under a new header, as it does not read every kind that Windows and OS/2 wrote."""
    # With a grey palette Pillow would ignore the depth. Opening it by the class leaves the pixel limit to us.
    palette = b"\1\0\0\0" * 2**layout.bits
    start = _FILE_HEADER + _INFO_HEADER + len(palette)
    header = struct.pack("<2s8xIIiiHHI20x", b"BM", start, _INFO_HEADER, *layout[:2], 1, *layout[2:])
    stream = b"".join([header, palette, rows])
    try:
        return np.asarray(library("PIL.BmpImagePlugin").BmpImageFile(io.BytesIO(stream)))
    except ValueError as error:
        raise RefusedError("the file is truncated, or its run lengths are damaged") from error


def _colors(rows: bytes, layout: _Layout, masks: tuple[int, ...], warn: Warn) -> Array:
    height = abs(layout.height)
    table = np.frombuffer(rows, np.uint8).reshape(height, -1)[:: -1 if layout.height > 0 else 1]
    samples = table[:, : layout.width * layout.bits // 8].reshape(height, layout.width, -1)
    if layout.bits == 24:
        return samples[..., ::-1].copy()
    words = samples.view(f"<u{layout.bits // 8}")[..., 0]
    dtype = np.uint8 if max(mask.bit_count() for mask in masks) <= 8 else np.uint16
    pixels = np.zeros((height, layout.width, 3 + bool(masks[3])), dtype)
    for channel, mask in enumerate(masks):
        if mask:
            lowest = mask & -mask
            if mask >> layout.bits or (mask + lowest) & mask or mask // lowest >= 2**16:
                raise ValueError("its bit masks are invalid")
            shades = np.rint(np.linspace(0, np.iinfo(dtype).max, mask // lowest + 1)).astype(dtype)
            pixels[..., channel] = shades[(words & mask) // lowest]
    if masks[3] and not pixels[..., 3].any():  # declared and never filled in
        pixels[..., 3] = np.iinfo(dtype).max
    if (layout.bits, layout.compression, masks[3]) == (32, _PLAIN, 0) and len(set(rows[3::4])) > 1:
        warn("each pixel's fourth byte is left out: it is marked unused, but may be meant as alpha")
    return pixels
