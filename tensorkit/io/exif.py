"""EXIF, and the TIFF directories that it is made of.

A block from a camera is edited in place and never laid out again: makers' notes hold offsets of
their own, which would then point at the wrong bytes.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io.model import Dpi

ORIENTATION, EXIF, GPS, INTEROPERABILITY = 274, 34665, 34853, 40965
SHORT, LONG, RATIONAL, LONG8 = 3, 4, 5, 16
FIRST_TRANSPOSED = 5  # orientations from here on swap the axes
INCH = 2

_WIDTHS, _HEIGHTS = (256, 40962), (257, 40963)
_THUMBNAIL_PARTS = ((513, 514), (273, 279))  # the tags of its offset and length, as a JPEG or as a strip
_X_RESOLUTION, _Y_RESOLUTION, _RESOLUTION_UNIT = 282, 283, 296
_UNITS_PER_INCH = {INCH: 1.0, 3: 2.54, 4: 25.4, 5: 25400.0}  # then cm, mm and micrometres
_POSITIONS = (37396, 41486, 41487, 41492)  # the subject's area and location, and the focal plane's resolution
_CHANNELS = (258, 262, 277, 318, 319, 530)  # bits, photometric, samples, white, primaries and subsampling
_COLOR_SPACE, _UNCALIBRATED, _INTEROPERABILITY_INDEX = 40961, 0xFFFF, 1
_MAKE = 271
_BIGTIFF_VERSION = 43
_MAX_LONG = 2**32 - 1
_FLOATS = {11: "<f", 12: "<d"}

# By type: the bytes in a value, and in each of the numbers that make it up.
_SIZES = {
    **dict.fromkeys((1, 2, 6, 7, 129), (1, 1)),
    **dict.fromkeys((3, 8), (2, 2)),
    **dict.fromkeys((4, 9, 11, 13), (4, 4)),
    **dict.fromkeys((5, 10), (8, 4)),
    **dict.fromkeys((12, 16, 17, 18), (8, 8)),
}


class Value(NamedTuple):
    type: int
    length: int  # in values of that type
    data: bytes  # little-endian


Tree: TypeAlias = "dict[int, Value | Tree]"


class Entry(NamedTuple):
    type: int
    length: int
    at: int  # where the entry is
    data_at: int

    @property
    def size(self) -> int:
        """Of its data, in bytes."""
        return self.length * _SIZES[self.type][0]


class Directories:
    """A TIFF file or an EXIF block. Whatever points outside it raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)
        if (mark := self.read(0, 2)) not in (b"II", b"MM"):
            raise ValueError("no TIFF header")
        self.order = "<" if mark == b"II" else ">"
        self.big = self.number(2, 2) == _BIGTIFF_VERSION
        self.word, self.count_size = (8, 8) if self.big else (4, 2)
        self.entry_size = 4 + 2 * self.word
        self.first = self.number(self.word, self.word)

    def read(self, at: int, length: int) -> bytes:
        if at + length > self.size:
            raise ValueError("a directory points past the end")
        self.file.seek(at)
        return self.file.read(length)

    def number(self, at: int, length: int) -> int:
        return int.from_bytes(self.read(at, length), "little" if self.order == "<" else "big")

    def put(self, at: int, length: int, number: int) -> None:
        self.write(at, number.to_bytes(length, "little" if self.order == "<" else "big"))

    def write(self, at: int, data: bytes) -> None:
        self.file.seek(at)
        self.file.write(data)

    def link(self, directory: int) -> int:
        """Where a directory keeps the offset of the next one."""
        return directory + self.count_size + self.number(directory, self.count_size) * self.entry_size

    def next(self, directory: int) -> int:
        return self.number(self.link(directory), self.word)

    def entries(self, directory: int) -> dict[int, Entry]:
        """By tag. The first of a repeated tag counts."""
        found: dict[int, Entry] = {}
        for tag, entry in self.listed(directory):
            found.setdefault(tag, entry)
        return found

    def listed(self, directory: int) -> Iterator[tuple[int, Entry]]:
        """Every entry of a known type, with its tag. A table that is cut short gives what is there."""
        if directory < 2 * self.word:
            raise ValueError("a directory overlaps the header")
        start = directory + self.count_size
        count = min(self.number(directory, self.count_size), (self.size - start) // self.entry_size)
        table = self.read(start, count * self.entry_size)
        layout = self.order + ("HHQQ" if self.big else "HHII")
        for i, (tag, kind, length, offset) in enumerate(struct.iter_unpack(layout, table)):
            if kind in _SIZES:
                at = start + i * self.entry_size
                inline = length * _SIZES[kind][0] <= self.word
                yield tag, Entry(kind, length, at, at + 4 + self.word if inline else offset)

    def integer(self, entry: Entry) -> int:
        return self.number(entry.data_at, _SIZES[entry.type][1])

    def real(self, entry: Entry) -> float:
        if entry.type in _FLOATS:
            return float(struct.unpack(_FLOATS[entry.type], self.value(entry._replace(length=1)).data)[0])
        is_ratio = _SIZES[entry.type] == _SIZES[RATIONAL]
        return self.integer(entry) / (self.number(entry.data_at + 4, 4) if is_ratio else 1)

    def dpi(self, directory: int) -> Dpi | None:
        with suppress(ValueError, KeyError, ZeroDivisionError):
            entries = self.entries(directory)
            across = self.real(entries[_X_RESOLUTION])
            down = self.real(entries[_Y_RESOLUTION]) if _Y_RESOLUTION in entries else across
            unit = self.integer(entries[_RESOLUTION_UNIT]) if _RESOLUTION_UNIT in entries else INCH
            return in_dpi(across, down, unit)
        return None

    def remove(self, directory: int, tags: tuple[int, ...]) -> None:
        """Close up a directory over every entry with one of the tags."""
        start, size = directory + self.count_size, self.entry_size
        link = min(self.link(directory), self.size - (self.size - start) % size)
        places = range(start, link, size)
        kept = [self.read(at, size) for at in places if self.number(at, 2) not in tags]
        if len(kept) < len(places):
            rest = self.read(link, min(self.word, self.size - link))
            self.write(start, b"".join(kept) + rest + bytes((len(places) - len(kept)) * size))
            self.put(directory, self.count_size, len(kept))

    def value(self, entry: Entry) -> Value:
        size, unit = _SIZES[entry.type]
        numbers = np.frombuffer(self.read(entry.data_at, entry.length * size), f"{self.order}u{unit}")
        return Value(entry.type, entry.length, numbers.astype(f"<u{unit}").tobytes())

    def tree(self, directory: int, wanted: frozenset[int] | None = None, depth: int = 0) -> Tree:
        """A directory's values and those of the directories under it, less any that are damaged."""
        found: Tree = {}
        room = self.size  # entries can share their data, and so add up to far more than the file
        for tag, entry in self.entries(directory).items():
            if wanted is None or tag in wanted:
                with suppress(ValueError):
                    if tag not in (EXIF, GPS, INTEROPERABILITY):
                        if entry.size <= room:
                            found[tag], room = self.value(entry), room - entry.size
                    elif depth < 2:
                        found[tag] = self.tree(self.integer(entry), depth=depth + 1)
        return found


def packed(tree: Tree, at: int, big: bool = False) -> bytes:
    """A little-endian directory and its data, for the even offset `at` of a file."""
    word, layout = (8, "<HHQ8s") if big else (4, "<HHI4s")
    table = len(tree).to_bytes(8 if big else 2, "little")
    start = at + len(table) + len(tree) * struct.calcsize(layout) + word
    heap = bytearray()
    for tag, value in sorted(tree.items()):
        offset = (start + len(heap)).to_bytes(word, "little")
        if isinstance(value, dict):
            table += struct.pack(layout, tag, LONG8 if big else LONG, 1, offset)
            heap += packed(value, start + len(heap), big)
        elif len(value.data) <= word:
            table += struct.pack(layout, tag, *value)
        else:
            table += struct.pack(layout, tag, value.type, value.length, offset)
            heap += value.data + bytes(len(value.data) % 2)
    return table + bytes(word) + bytes(heap)


def block_of(tree: Tree) -> bytes | None:
    return b"II*\0\x08\0\0\0" + packed(tree, 8) if tree else None


def bare(exif: bytes) -> bytes:
    """The block from its TIFF header on. Some writers repeat JPEG's prefix, or use it in other formats."""
    start = 0
    while exif.startswith(b"Exif\0", start):
        start += 6
    return exif[start:]


def in_dpi(across: float, down: float, unit: int) -> Dpi | None:
    scale = _UNITS_PER_INCH.get(unit, 0)
    dpi = across * scale, down * scale
    return dpi if all(0 < n < math.inf for n in dpi) else None


def rational(number: float) -> tuple[int, int]:
    """The nearest positive ratio of two LONGs."""
    number = min(max(float(number), 1 / _MAX_LONG), _MAX_LONG)
    return Fraction(number).limit_denominator(max(int(_MAX_LONG / (number + 1)), 1)).as_integer_ratio()


def dpi_of_block(exif: bytes | None) -> Dpi | None:
    with suppress(ValueError):
        block = Directories(io.BytesIO(exif or b""))
        return block.dpi(block.first)
    return None


def with_dpi(exif: bytes, dpi: Dpi) -> bytes:
    """The block with new values in those resolution tags that it has."""
    buffer = io.BytesIO(exif)
    with suppress(ValueError):
        block = Directories(buffer)
        if block.big or block.dpi(block.first) == dpi:
            return exif
        entries = block.entries(block.first)
        end = block.size + block.size % 2  # new values go there, as the two tags may share their old one
        for tag, number in zip((_X_RESOLUTION, _Y_RESOLUTION), dpi, strict=True):
            if tag in entries:
                block.write(entries[tag].at + 2, struct.pack(block.order + "HII", RATIONAL, 1, end))
                block.write(end, struct.pack(block.order + "II", *rational(number)))
                end += 8
        if unit := entries.get(_RESOLUTION_UNIT):
            block.write(unit.at + 2, struct.pack(block.order + "HIH2x", SHORT, 1, INCH))
    return buffer.getvalue()


def without_positions(exif: bytes) -> bytes:
    buffer = io.BytesIO(exif)
    with suppress(ValueError, KeyError):
        block = Directories(buffer)
        block.remove(block.integer(block.entries(block.first)[EXIF]), _POSITIONS)
    return buffer.getvalue()


def without_channels(exif: bytes) -> bytes:
    buffer = io.BytesIO(exif)
    with suppress(ValueError):
        block = Directories(buffer)
        block.remove(block.first, _CHANNELS)
    return buffer.getvalue()


def without_previews(exif: bytes) -> bytes:
    """The block up to the end of the main image's directories and their values."""

    def end(directory: int, depth: int) -> int:
        entries = block.entries(directory)
        below = [entries[tag] for tag in (EXIF, GPS, INTEROPERABILITY) if tag in entries and depth < 2]
        ends = [entry.data_at + entry.size for entry in entries.values()]
        return max(
            [block.link(directory) + block.word, *ends, *(end(block.integer(e), depth + 1) for e in below)]
        )

    buffer = io.BytesIO(exif)
    with suppress(ValueError):
        block = Directories(buffer)
        if (size := end(block.first, 0)) < block.size:
            block.put(block.link(block.first), block.word, 0)
            return buffer.getvalue()[:size]
    return exif


def maker(exif: bytes | None) -> bytes:
    with suppress(ValueError, KeyError):
        block = Directories(io.BytesIO(exif or b""))
        return block.value(block.entries(block.first)[_MAKE]).data.rstrip(b"\0 ")
    return b""


def is_adobe_rgb(exif: bytes | None) -> bool:
    """Whether the block marks a DCF option file."""
    with suppress(ValueError, KeyError):
        block = Directories(io.BytesIO(exif or b""))
        inner = block.entries(block.integer(block.entries(block.first)[EXIF]))
        index = block.entries(block.integer(inner[INTEROPERABILITY]))[_INTEROPERABILITY_INDEX]
        return block.integer(inner[_COLOR_SPACE]) == _UNCALIBRATED and block.read(index.data_at, 3) == b"R03"
    return False


def without_orientation(exif: bytes | None) -> tuple[bytes | None, int]:
    """The block less its orientation tag, and that tag's value: 0 if it has none, and 1 if it is invalid."""
    buffer = io.BytesIO(exif or b"")
    with suppress(ValueError):
        block = Directories(buffer)
        if entry := block.entries(block.first).get(ORIENTATION):
            orientation = block.integer(entry)
            block.remove(block.first, (ORIENTATION,))
            return buffer.getvalue(), orientation if 1 <= orientation <= 8 else 1
    return exif, 0


def upright(pixels: Array, orientation: int) -> Array:
    """The pixels as a viewer shows them."""
    if orientation >= FIRST_TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation == 1:
        return pixels
    # NumPy copies whole pixels several times as fast as it does their channels one by one.
    whole = np.dtype((np.void, pixels.shape[2] * pixels.itemsize))
    if pixels.strides[2] != pixels.itemsize:
        return np.ascontiguousarray(pixels)
    return np.ascontiguousarray(pixels.view(whole)).view(pixels.dtype)


def for_new_pixels(exif: bytes, height: int, width: int) -> bytes:
    """The block with the image's new size, and without the thumbnail, which shows the old pixels."""
    buffer = io.BytesIO(exif)
    with suppress(ValueError):
        block = Directories(buffer)
        top = block.entries(block.first)
        inner = {}
        with suppress(ValueError, KeyError):
            inner = block.entries(block.integer(top[EXIF]))
        for tag, entry in (*top.items(), *inner.items()):
            if tag in _WIDTHS + _HEIGHTS and entry.length == 1 and entry.type in (SHORT, LONG):
                size = width if tag in _WIDTHS else height
                short = entry.type == SHORT and size < 2**16
                block.put(entry.at + 2, 2, SHORT if short else LONG)
                block.put(entry.data_at, 2 if short else 4, size)
        _drop_thumbnail(block)
    return buffer.getvalue()


def _drop_thumbnail(block: Directories) -> None:
    if second := block.next(block.first):
        block.put(block.link(block.first), block.word, 0)
        entries = block.entries(second)
        for offset_tag, length_tag in _THUMBNAIL_PARTS:
            if second == block.first or offset_tag not in entries or length_tag not in entries:
                continue
            start = block.integer(entries[offset_tag])
            old = block.read(start, max(min(block.integer(entries[length_tag]), block.size - start), 0))
            # A wrong offset must not wipe other data.
            if old.startswith(b"\xff\xd8") or (start > second and start + len(old) == block.size):
                block.write(start, bytes(len(old)))
                if start + len(old) >= block.size - 1:
                    block.file.truncate(start)
                return
