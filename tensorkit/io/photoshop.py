"""Photoshop's image resources, which hold the IPTC data in a JPEG and much else in a TIFF."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_RESOLUTION = 1005
_COPIES = (1033, 1036, 1058, 1059, 1060)  # thumbnails, and second copies of the EXIF and XMP
_POSITIONS = frozenset({1032, 1050, *range(2000, 3000)})  # guides, slices and paths
_CHANNELS = (1006, 1007, 1039, 1045, 1053, 1077)  # the ICC profile, and extra channels' names and colors
_FIXED_POINT_ONE = 1 << 16


def _resources(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each resource's number, its header up to the length, and its body, as far as they are whole."""
    at = 0
    while data.startswith(b"8BIM", at) and at + 12 <= len(data):
        name_bytes = (data[at + 6] + 2) & ~1  # with its length byte, padded to an even size
        start = at + 6 + name_bytes + 4
        length = int.from_bytes(data[start - 4 : start], "big")
        if start + length > len(data):
            return
        yield int.from_bytes(data[at + 4 : at + 6], "big"), data[at : start - 4], data[start : start + length]
        at = start + length + length % 2


def has_paths(data: bytes) -> bool:
    return any(number >= 2000 and number in _POSITIONS for number, _, _ in _resources(data))


def _packed(header: bytes, body: bytes) -> bytes:
    return header + struct.pack(">I", len(body)) + body + bytes(len(body) % 2)


def without_channels(data: bytes) -> bytes:
    return b"".join(_packed(*parts) for number, *parts in _resources(data) if number not in _CHANNELS)


def updated(data: bytes, dpi: tuple[float, float] | None, moved: bool) -> bytes:
    """The resources less thumbnails, with `dpi` if it is given, and less positions if the pixels moved."""
    parts = []
    for number, header, body in _resources(data):
        if number in _COPIES or (moved and number in _POSITIONS):
            continue
        if number == _RESOLUTION and dpi and len(body) == 16:
            # Always per inch: the units that follow each number are only for display.
            across, down = (struct.pack(">I", round(min(n * _FIXED_POINT_ONE, 2**31 - 1))) for n in dpi)
            body = across + body[4:8] + down + body[12:]
        parts.append(_packed(header, body))
    return b"".join(parts)
