"""The boxes of a HEIF file (ISO/IEC 23008-12), the container of both HEIC and AVIF."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from tensorkit.io.model import AnimationError, RefusedError, truncated

_SEQUENCE_BRANDS = (b"avis", b"msf1", b"hevc", b"hevx")
_IN_FILE, _IN_IDAT = 0, 1  # construction methods: where an item's data is


class Fields:
    """Reads a box's big-endian fields in turn."""

    def __init__(self, data: memoryview) -> None:
        self.rest = data

    def take(self, size: int) -> memoryview:
        if size > len(self.rest):
            raise ValueError("a box is too short for its fields")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def number(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "big", signed=signed)

    def version_and_flags(self) -> tuple[int, int]:
        return self.number(1), self.number(3)


@dataclass
class Item:
    """An image, a tile or a block of metadata."""

    kind: bytes = b""
    is_hidden: bool = False
    content_type: bytes = b""
    properties: list[tuple[bytes, memoryview]] = field(default_factory=list)  # in the order that they apply
    references: dict[bytes, list[int]] = field(default_factory=dict)  # by kind, the items that it points to
    extents: list[memoryview] = field(default_factory=list)

    def get(self, name: bytes) -> Fields | None:
        return next((Fields(body) for kind, body in self.properties if kind == name), None)


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview, bool]]:
    """Each box's name, its body and whether that is whole, up to anything that is not a box."""
    while len(data) >= 8:
        size, start = int.from_bytes(data[:4], "big") or len(data), 8
        if size == 1:
            size, start = int.from_bytes(data[8:16], "big"), 16
        if size < start:
            return
        yield bytes(data[4:8]), data[start:size], size <= len(data)
        data = data[size:]


def _children(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    for name, body, is_whole in _boxes(data):
        if not is_whole:
            raise ValueError("a box is longer than the one that holds it")
        yield name, body


def _descendants(data: memoryview, name: bytes, *deeper: bytes) -> Iterator[memoryview]:
    for kind, body in _children(data):
        if kind == name:
            yield from _descendants(body, *deeper) if deeper else [body]


class Container:
    """A file's items. Making it refuses an animation, and a file that lacks part of an item."""

    def __init__(self, contents: bytes) -> None:
        data = memoryview(contents)
        top: dict[bytes, memoryview] = {}
        for name, body, is_whole in _boxes(data):
            # Phones append data that is no box, so the items' extents tell whether the rest is all there.
            if not is_whole and name in (b"ftyp", b"meta", b"moov"):
                raise truncated()
            top.setdefault(name, body)
        if b"moov" in top:
            _refuse_animation(top[b"moov"])
        elif top[b"ftyp"][:4] in _SEQUENCE_BRANDS:
            raise truncated()
        if b"meta" not in top:
            is_whole = b"moov" in top or b"mini" in top
            raise RefusedError("it has no still image that can be read") if is_whole else truncated()
        self.has_video = b"mpvd" in top
        self.items: dict[int, Item] = defaultdict(Item)
        parts = dict(_children(top[b"meta"][4:]))
        if missing := [name.decode() for name in (b"pitm", b"iinf", b"iloc", b"iprp") if name not in parts]:
            raise ValueError(f"it has no {missing[0]} box")
        fields = Fields(parts[b"pitm"])
        self.primary = fields.number(4 if fields.version_and_flags()[0] else 2)
        self._read_kinds(Fields(parts[b"iinf"]))
        self._read_extents(Fields(parts[b"iloc"]), {_IN_FILE: data, _IN_IDAT: parts.get(b"idat", data[:0])})
        self._read_properties(parts[b"iprp"])
        if b"iref" in parts:
            self._read_references(Fields(parts[b"iref"]))

    def _read_kinds(self, fields: Fields) -> None:
        fields.take(4 if fields.version_and_flags()[0] else 2)
        for entry in map(Fields, _descendants(fields.rest, b"infe")):
            version, flags = entry.version_and_flags()
            if version >= 2:
                item = self.items[entry.number(4 if version > 2 else 2)]
                item.kind, item.is_hidden = bytes(entry.take(6)[2:]), bool(flags & 1)
                item.content_type = bytes(entry.rest).partition(b"\0")[2].rstrip(b"\0")  # and any encoding

    def _read_extents(self, fields: Fields, sources: dict[int, memoryview]) -> None:
        version, _ = fields.version_and_flags()
        offset_size, length_size = divmod(fields.number(1), 16)
        base_size, index_size = divmod(fields.number(1), 16)
        id_size = 4 if version > 1 else 2
        for _ in range(fields.number(id_size)):
            item = self.items[fields.number(id_size)]
            source = sources.get(fields.number(2) & 15 if version else _IN_FILE)
            fields.take(2)
            base, count = fields.number(base_size), fields.number(2)
            if count > 1 and not length_size:
                raise ValueError("an item's parts have no lengths")
            for _ in range(count):
                fields.take(index_size if version else 0)
                start, length = base + fields.number(offset_size), fields.number(length_size)
                if source is not None:
                    if start + length > len(source):
                        raise truncated()
                    item.extents.append(source[start : start + length if length else None])

    def _read_properties(self, box: memoryview) -> None:
        known = [found for inner in _descendants(box, b"ipco") for found in _children(inner)]
        for fields in map(Fields, _descendants(box, b"ipma")):
            version, flags = fields.version_and_flags()
            size, mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)  # the top bit marks an essential one
            for _ in range(fields.number(4)):
                item = self.items[fields.number(4 if version else 2)]
                indices = [fields.number(size) & mask for _ in range(fields.number(1))]
                if max(indices, default=0) > len(known):
                    raise ValueError("an item has a property that is not listed")
                item.properties = [known[index - 1] for index in indices if index]

    def _read_references(self, fields: Fields) -> None:
        size = 4 if fields.version_and_flags()[0] else 2
        for kind, body in _children(fields.rest):
            entry = Fields(body)
            targets = self.items[entry.number(size)].references.setdefault(kind, [])
            targets += [entry.number(size) for _ in range(entry.number(2))]


def _refuse_animation(movie: memoryview) -> None:
    for table in _descendants(movie, b"trak", b"mdia", b"minf", b"stbl"):
        sizes = next((body for name, body in _children(table) if name in (b"stsz", b"stz2")), b"")
        if (frames := int.from_bytes(sizes[8:12], "big")) != 1:  # 0 if they are in fragments
            raise AnimationError(frames)
