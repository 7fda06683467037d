"""GIF. Pillow does the pixels; the blocks around them hold the palette and the metadata."""

from __future__ import annotations

import io
import struct
from typing import BinaryIO

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io import color
from tensorkit.io.model import AnimationError, Metadata, Native, Stored, Warn, library, truncated

_IMAGE, _EXTENSION, _END = b",", b"!", b";"
_CONTROL, _COMMENT, _ICC, _XMP = b"\xf9", b"\xfe", b"\xff\x0bICCRGBG1012", b"\xff\x0bXMP DataXMP"
_XMP_TRAILER = b"\x01\xff\xfe\xfd"
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_GRAYS = np.arange(256, dtype=np.uint8).repeat(3).tobytes()


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & _HAS_PALETTE else 0


def _pieces(data: bytes, at: int) -> tuple[list[bytes], int]:
    """The sub-blocks from `at` on, and where they end."""
    pieces: list[bytes] = []
    while at < len(data):
        if not (size := data[at]):
            return pieces, at + 1
        pieces.append(data[at + 1 : at + 1 + size])
        at += 1 + size
    raise truncated()


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    if len(data) < 13:
        raise truncated()
    at = 13 + _palette_bytes(data[10])
    frames, frame, colors = 0, b"", data[13:at]
    clear = profile = packet = comment = None
    while (kind := data[at : at + 1]) not in (_END, b""):
        start, at = at + 1, at + 1
        if kind == _IMAGE:
            flags = int.from_bytes(data[start + 8 : start + 9], "big")
            at = _pieces(data, start + 10 + _palette_bytes(flags))[1]
            frames, frame = frames + 1, data[start:at]
        elif kind == _EXTENSION:
            pieces, at = _pieces(data, start + 1)
            if data.startswith(_CONTROL, start) and not frames and pieces and len(pieces[0]) >= 4:
                clear = pieces[0][3] if pieces[0][0] & 1 else None
            elif data.startswith(_ICC, start):
                profile = b"".join(pieces[1:])
            elif data.startswith(_XMP, start):  # plain bytes, with a trailer that leads a reader to their end
                packet = data[start + len(_XMP) : at].partition(_XMP_TRAILER)[0]
            elif data.startswith(_COMMENT, start):
                comment = b"".join(pieces)
        elif kind != b"\0":  # old writers pad between blocks
            raise ValueError("a block is of no known kind")
    if frames > 1:
        raise AnimationError(frames)
    if not frames:
        raise ValueError("it has no image") if kind else truncated()
    if not kind:
        warn("read despite a flaw: it has no end marker, and may be the start of an animation")
    left, top, width, height, flags = struct.unpack_from("<4HB", frame)
    codes_at = 9 + _palette_bytes(flags)
    across, down = struct.unpack_from("<HH", data, 6)
    size = max(down, top + height), max(across, left + width)
    # As in a browser, whatever the frame leaves of the screen is transparent.
    alpha = clear is not None or size != (height, width)
    table = color.palette(frame[9:codes_at] or colors or _GRAYS, 3, may_be_gray=not profile)
    if alpha:
        table = np.column_stack([table, np.where(np.arange(256) == clear, 0, 255).astype(np.uint8)])
    metadata = Metadata(
        color="gray" if table.shape[1] < 3 else "rgb",
        alpha=alpha,
        icc_profile=profile or None,
        xmp=packet or None,
        format="gif",
        _native=(Native("the comment", _COMMENT, comment),) if comment else (),
    )

    def decode() -> Array:
        if not width or not height:
            raise ValueError("it has no pixels")
        # The frame alone, so that the codec gives its indices and draws no background.
        screen = b"GIF89a" + struct.pack("<HH3B", width, height, _HAS_PALETTE | 7, 0, 0) + _GRAYS
        place = struct.pack("<4HB", 0, 0, width, height, flags & _INTERLACED)
        stream = screen + _IMAGE + place + frame[codes_at:] + _END
        try:
            indices = np.asarray(library("PIL.GifImagePlugin").GifImageFile(io.BytesIO(stream)))
        except OSError as error:
            raise ValueError("its compressed pixels break off or are invalid") from error
        margins = (top, size[0] - top - height), (left, size[1] - left - width), (0, 0)
        return np.pad(table[indices], margins)

    return [Stored(*size, table.shape[1], metadata, decode)]
