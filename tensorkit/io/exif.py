"""EXIF, and the TIFF directories that it is made of.

A block from a camera is edited in place and never laid out again: makers' notes hold offsets of
their own, which would then point at the wrong bytes.
"""

from __future__ import annotations

import io
import re
import struct
from contextlib import suppress
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np

from tensorkit.core.dtypes import Array

ORIENTATION, EXIF, GPS, INTEROPERABILITY = 274, 34665, 34853, 40965
SHORT, LONG, LONG8 = 3, 4, 16

_WIDTHS, _HEIGHTS = (256, 40962), (257, 40963)
_THUMBNAIL_START, _THUMBNAIL_LENGTH = 513, 514

# By type: the bytes in a value, and in each of the numbers that make it up.
_SIZES = {
    **dict.fromkeys((1, 2, 6, 7, 129), (1, 1)),
    **dict.fromkeys((3, 8), (2, 2)),
    **dict.fromkeys((4, 9, 11, 13), (4, 4)),
    **dict.fromkeys((5, 10), (8, 4)),
    **dict.fromkeys((12, 16, 17, 18), (8, 8)),
}
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:\s*=\s*["']|>\s*))[2-8]""")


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


class Directories:
    """A TIFF file or an EXIF block. Whatever points outside it raises ValueError."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)
        if (mark := self.read(0, 2)) not in (b"II", b"MM"):
            raise ValueError("no TIFF header")
        self.order = "<" if mark == b"II" else ">"
        self.big = self.number(2, 2) == 43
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
        start = directory + self.count_size
        table = self.read(start, self.link(directory) - start)
        found = {}
        layout = self.order + ("HHQQ" if self.big else "HHII")
        for i, (tag, kind, length, offset) in enumerate(struct.iter_unpack(layout, table)):
            if kind in _SIZES:
                at = start + i * self.entry_size
                inline = length * _SIZES[kind][0] <= self.word
                found[tag] = Entry(kind, length, at, at + 4 + self.word if inline else offset)
        return found

    def integer(self, entry: Entry) -> int:
        return self.number(entry.data_at, _SIZES[entry.type][1])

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
                        if (length := entry.length * _SIZES[entry.type][0]) <= room:
                            found[tag], room = self.value(entry), room - length
                    elif depth < 2:
                        found[tag] = self.tree(self.integer(entry), depth=depth + 1)
        return found


def packed(tree: Tree, at: int, big: bool = False) -> bytes:
    """A little-endian directory and its data, for the even offset `at` of a file."""
    word, layout = (8, "<HHQ8s") if big else (4, "<HHI4s")
    table = len(tree).to_bytes(8 if big else 2, "little")
    start = at + len(table) + len(tree) * struct.calcsize(layout) + word
    heap = b""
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
    return table + bytes(word) + heap


def block_of(tree: Tree) -> bytes | None:
    return b"II*\0\x08\0\0\0" + packed(tree, 8) if tree else None


def without_orientation(exif: bytes | None) -> tuple[bytes | None, int]:
    """The block less its orientation tag, and that tag's value: 1 if it has none that can be read."""
    buffer = io.BytesIO(exif or b"")
    with suppress(ValueError):
        block = Directories(buffer)
        if entry := block.entries(block.first).get(ORIENTATION):
            orientation = block.integer(entry)
            after = entry.at + block.entry_size
            end = min(block.link(block.first) + block.word, block.size)
            block.write(entry.at, block.read(after, end - after) + bytes(block.entry_size))
            block.put(block.first, block.count_size, block.number(block.first, block.count_size) - 1)
            return buffer.getvalue(), orientation if 1 <= orientation <= 8 else 1
    return exif, 1


def upright_xmp(xmp: bytes | None) -> bytes | None:
    return xmp and _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)


def upright(pixels: Array, orientation: int) -> Array:
    """The pixels as a viewer shows them."""
    if orientation >= 5:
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
        with suppress(ValueError):
            _drop_thumbnail(block)
        inner = block.entries(block.integer(top[EXIF])) if EXIF in top else {}
        for tag, entry in (*top.items(), *inner.items()):
            if tag in _WIDTHS + _HEIGHTS and entry.length == 1 and entry.type in (SHORT, LONG):
                size = width if tag in _WIDTHS else height
                short = entry.type == SHORT and size < 2**16
                block.put(entry.at + 2, 2, SHORT if short else LONG)
                block.put(entry.data_at, 2 if short else 4, size)
    return buffer.getvalue()


def _drop_thumbnail(block: Directories) -> None:
    if second := block.next(block.first):
        block.put(block.link(block.first), block.word, 0)
        entries = block.entries(second)
        start, length = (
            block.integer(entries[tag]) if tag in entries else 0
            for tag in (_THUMBNAIL_START, _THUMBNAIL_LENGTH)
        )
        if block.read(start, length).startswith(b"\xff\xd8"):
            block.write(start, bytes(length))
            if start + length >= block.size - 1:
                block.file.truncate(start)
