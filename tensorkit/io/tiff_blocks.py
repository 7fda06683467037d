"""Strips and tiles that are images of their own. Their codecs allocate whatever size each one states."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable
from typing import Any

from tensorkit.io import exif, jpeg, jpeg_stream, webp
from tensorkit.io.tiff_pages import JPEG


def check(page: Any, raw: exif.Directories) -> None:
    """Refuse a block that is far larger than its place, and a JPEG whose holes would be filled with grey."""
    if page.compression not in JPEG and page.compression not in _PIXEL_COUNTS:
        return
    tables = (page.jpegtables or b"").removesuffix(b"\xff\xd9") or b"\xff\xd8"
    place = page.tilelength * page.tilewidth if page.is_tiled else page.imagelength * page.imagewidth
    room = 4 * place + 2**16  # a last strip may be padded
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        if not count:
            continue
        data = raw.read(offset, count)
        if page.compression in JPEG:
            data = tables + data.removeprefix(b"\xff\xd8")
            frame = jpeg_stream.frame_of(data, jpeg_stream.header(data))
            if frame.height * frame.width > room:
                raise ValueError("a JPEG block is larger than its place in the image")
            jpeg.check(data, frame)
        elif _PIXEL_COUNTS[page.compression](data) > room:
            raise ValueError("a block is larger than its place in the image")


def _fields(layout: str, data: bytes, at: int) -> tuple[int, ...]:
    if not 0 <= at <= len(data) - struct.calcsize(layout):
        raise ValueError("a block has no whole header")
    return struct.unpack_from(layout, data, at)


def _png(data: bytes) -> int:
    width, height = _fields(">4xII", data, data.find(b"IHDR"))
    return width * height


def _webp(data: bytes) -> int:
    stored = webp.read(io.BytesIO(data), lambda _: None)[0]
    return stored.height * stored.width


def _jpeg_2000(data: bytes) -> int:
    right, bottom, left, top = _fields(">8x4I", data, data.find(b"\xff\x4f\xff\x51"))
    return (right - left) * (bottom - top)


def _jpeg_xr(data: bytes) -> int:
    at = data.find(b"WMPHOTO\0")
    is_short = _fields("10xB", data, at)[0] & 0x80
    width, height = _fields(">12xHH" if is_short else ">12xII", data, at)
    return (width + 1) * (height + 1)


def _jpeg_xl(data: bytes) -> int:
    start = 0 if data.startswith(b"\xff\x0a") else data.find(b"\xff\x0a", max(data.find(b"jxlc"), 0))
    bits = _fields("<2xQ", data, start)[0] | int.from_bytes(data[start + 10 : start + 11], "little") << 64

    def take(count: int) -> int:
        nonlocal bits
        bits, value = divmod(bits, 1 << count)
        return value

    is_small = take(1)

    def side() -> int:
        return 8 * (take(5) + 1) if is_small else take((9, 13, 18, 30)[take(2)]) + 1

    height = side()
    return height * (height if take(3) else side())  # the fixed aspect ratios are from 1 to 2


_PIXEL_COUNTS: dict[int, Callable[[bytes], int]] = {
    34933: _png,
    50001: _webp,
    **dict.fromkeys((33003, 33004, 33005, 34712), _jpeg_2000),
    **dict.fromkeys((22610, 34934), _jpeg_xr),
    **dict.fromkeys((50002, 52546), _jpeg_xl),
}
