"""HEIC and AVIF. libheif and libavif do the pixels; the boxes around them hold the metadata."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io import color, exif, profiles
from tensorkit.io.boxes import Container, Fields, Item
from tensorkit.io.jpeg import MAX_EXIF
from tensorkit.io.model import Metadata, Page, RefusedError, Stored, Warn, library
from tensorkit.system.extras import require

_CODED = {b"av01": "avif", b"hvc1": "heic"}
_DERIVED = (b"grid", b"iden", b"iovl")
_MOST_DERIVATIONS = 8
_ALPHA = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_XMP = b"application/rdf+xml"
_HIGH_DEPTH, _TWELVE_BITS, _MONOCHROME = 0x40, 0x20, 0x10  # in the third byte of av1C


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    data = file.read()
    container = Container(data)
    main = container.items[container.primary]
    coded_id = _first_coded(container)
    coded = container.items[coded_id]
    _note_others(container, warn)
    block = _exif(_description(container, b"Exif", b"", len(data)))
    if block and len(block) > MAX_EXIF and (trimmed := exif.without_previews(block)) != block:
        block = trimmed  # Xiaomi's would not fit a JPEG
        warn("the large previews at the end of its EXIF are left out")
    if coded.kind == b"av01":
        image: _Avif | _Heic = _Avif(data, main, coded, _has_alpha(container, {container.primary, coded_id}))
    else:
        image = _Heic(_without_nclx(data, coded) if exif.maker(block) == b"SONY" else data)
    is_gray = image.channels < 3
    metadata = Metadata(
        color="gray" if is_gray else "rgb",
        alpha=image.channels in (2, 4),
        icc_profile=_profile(main if main.get(b"colr") else coded, is_gray, warn),
        exif=block,
        xmp=_description(container, b"mime", _XMP, len(data)).rstrip(b"\0") or None,
        format="avif" if coded.kind == b"av01" else "heic",
        lossless=False,
    )

    def decode() -> Array:
        pixels = image.decode()
        if pixels.shape[:2] != image.size or (pixels.shape[2] < 3) != is_gray:
            raise ValueError("its pixels do not match its header")
        return color.stretched(Page(pixels, Metadata(_bits=image.bits if image.bits > 8 else None))).pixels

    # A crop or a grid can make a small image of large ones.
    largest = max(map(_coded_size, container.items.values()), key=lambda size: size[0] * size[1])
    return [
        Stored(image.size[0], image.size[1], image.channels, metadata, decode, largest, _orientation(main))
    ]


class _Avif:
    """libavif leaves cropping and turning to its caller."""

    def __init__(self, data: bytes, main: Item, coded: Item, alpha: bool) -> None:
        if not (configuration := coded.get(b"av1C")):
            raise ValueError("its image has no av1C box")
        flags = configuration.take(3)[2]
        self._data, self._main = data, main
        self.bits = (12 if flags & _TWELVE_BITS else 10) if flags & _HIGH_DEPTH else 8
        self.channels = (1 if flags & _MONOCHROME else 3) + alpha
        if max(size := _coded_size(main)) >= 2**31:
            raise ValueError("its size is out of range")
        self.size = _transformed(np.broadcast_to(False, size), main).shape

    def decode(self) -> Array:
        pixels = np.atleast_3d(library("imagecodecs").avif_decode(self._data, numthreads=1))
        if pixels.ndim != 3 or (pixels.itemsize > 1) != (self.bits > 8):
            raise ValueError("its pixels do not match its header")
        return np.ascontiguousarray(_transformed(pixels, self._main))


class _Heic:
    """libheif crops and turns the image itself."""

    def __init__(self, data: bytes) -> None:
        codec = require("pillow_heif", "tensorkit.io", "heic")
        file = _in_words(lambda: codec.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False))
        if not len(file):
            raise ValueError("its image cannot be opened")
        self._image = file[file.primary_index]
        self.bits: int = self._image.info["bit_depth"]
        self.channels = len(self._image.mode.partition(";")[0])  # a letter for each
        self.size: tuple[int, ...] = self._image.size[::-1]

    def decode(self) -> Array:
        _in_words(self._image.load)
        pixels = np.atleast_3d(np.array(self._image))
        if self._image.premultiplied_alpha:
            color.unpremultiply(pixels, self.channels - 1, 2**self.bits - 1)
        return pixels


def _without_nclx(data: bytes, coded: Item) -> bytes:
    """Sony's cameras mark full-range samples as limited here. Without it libheif goes by the stream."""
    box = coded.get(b"colr")
    if box is None or bytes(box.rest[:4]) != b"nclx":
        return data
    return data.replace(b"colr" + box.rest, b"free" + box.rest)


def _in_words(call: Callable[[], Any]) -> Any:
    """pillow-heif gives libheif's reasons in several kinds of error, and over several lines."""
    try:
        return call()
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise ValueError(" ".join(str(error).split())) from error


def _first_coded(container: Container) -> int:
    """The main image, or the first tile that it is made of."""
    number = container.primary
    for _ in range(_MOST_DERIVATIONS):
        item = container.items[number]
        if item.kind in _CODED:
            return number
        if item.kind and item.kind not in (*_DERIVED, b"tmap"):
            raise RefusedError(f"its image is coded as {item.kind.decode('latin-1')!a}, not as HEVC or AV1")
        number = (item.references.get(b"dimg") or [number])[0]
    raise ValueError("it has no main image")


def _is_alpha(item: Item) -> bool:
    purpose = item.get(b"auxC")
    return purpose is not None and bytes(purpose.rest[4:64]).partition(b"\0")[0] in _ALPHA


def _has_alpha(container: Container, images: set[int]) -> bool:
    items = container.items.values()
    return any(_is_alpha(item) and images & set(item.references.get(b"auxl", ())) for item in items)


def _note_others(container: Container, warn: Warn) -> None:
    items = container.items
    parts = {number for item in items.values() for number in item.references.get(b"dimg", ())}
    for number, item in items.items():
        if number == container.primary or item.kind not in (*_CODED, *_DERIVED, b"tmap") or _is_alpha(item):
            continue
        if item.kind == b"tmap" or b"auxl" in item.references:
            warn("only the main image is read, not the depth maps, gain maps or mattes stored with it")
        elif not (number in parts or item.is_hidden or b"thmb" in item.references):
            warn("it holds several images, and only the main one is read")
    if container.has_video:
        warn("only the still image is read, not the video stored after it")


def _description(container: Container, kind: bytes, content_type: bytes, most: int) -> bytes:
    """The main image's metadata of one kind. A gain map or a matte has XMP of its own."""
    for item in container.items.values():
        is_main = container.primary in item.references.get(b"cdsc", [container.primary])
        if is_main and item.kind == kind and (kind != b"mime" or item.content_type == content_type):
            if sum(map(len, item.extents)) > most:
                raise ValueError("its metadata is larger than the file")
            return b"".join(item.extents)
    return b""


def _exif(data: bytes) -> bytes | None:
    """The item starts with the offset of the TIFF header, which some writers get wrong or leave out."""
    blocks = map(exif.bare, (data[4 + int.from_bytes(data[:4], "big") :], data[4:], data))
    return next((block for block in blocks if block.startswith((b"II*\0", b"MM\0*"))), None)


def _profile(item: Item, is_gray: bool, warn: Warn) -> bytes | None:
    colors = {bytes(body[:4]): body[4:] for name, body in item.properties if name == b"colr"}
    if profile := bytes(colors.get(b"prof") or colors.get(b"rICC") or b""):
        return profiles.recast(profile, "gray" if is_gray else "rgb")
    if b"nclx" not in colors:
        return None
    codes = Fields(colors[b"nclx"])
    return profiles.of_code_points(codes.number(2), codes.number(2), is_gray, warn)


def _coded_size(item: Item) -> tuple[int, int]:
    if not (fields := item.get(b"ispe")):
        return 0, 0
    _, width, height = (fields.number(4) for _ in range(3))
    return height, width


def _transformed(pixels: Array, item: Item, *, crop: bool = True) -> Array:
    for name, body in item.properties:
        if name == b"clap" and crop:
            pixels = _cropped(pixels, Fields(body))
        elif name == b"irot":
            pixels = np.rot90(pixels, Fields(body).number(1) & 3)
        elif name == b"imir":
            pixels = np.flip(pixels, Fields(body).number(1) & 1)
    return pixels


def _cropped(pixels: Array, fields: Fields) -> Array:
    """The clean aperture is four ratios: a size, and its centre's offset from the image's."""
    ratios = [(fields.number(4, signed=True), fields.number(4)) for _ in range(4)]
    if all(below for _, below in ratios):
        width, height, across, down = (above / below for above, below in ratios)
        top, left = int((pixels.shape[0] - height) / 2 + down), int((pixels.shape[1] - width) / 2 + across)
        if min(top, left) >= 0 and min(height, width) >= 1:
            return pixels[top : top + round(height), left : left + round(width)]
    raise ValueError("its crop is not inside its image")


def _orientation(item: Item) -> int:
    """The EXIF orientation that has the same effect as the item's turns and flips."""
    probe = np.arange(6, dtype=np.uint8).reshape(2, 3, 1)
    turned = _transformed(probe, item, crop=False)
    return next(number for number in range(1, 9) if np.array_equal(exif.upright(probe, number), turned))
