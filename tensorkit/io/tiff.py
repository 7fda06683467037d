"""TIFF, through tifffile. Pages are decoded and written one at a time."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from tensorkit.core.dtypes import DType
from tensorkit.io import exif, profiles, tiff_pages
from tensorkit.io.model import (
    COLOR_CHANNELS,
    PHOTOSHOP,
    WHITE_IS_ZERO_DISPLAY,
    Color,
    Metadata,
    Native,
    Page,
    RefusedError,
    Stored,
    Warn,
    library,
    truncated,
)
from tensorkit.io.tiff_pages import (
    BLACK_IS_ZERO,
    CIELAB,
    ICCLAB,
    PALETTE,
    PLANAR,
    RGB,
    SEPARATED,
    WHITE_IS_ZERO,
    YCBCR,
)
from tensorkit.io.tiff_pixels import PREMULTIPLIED, Decoder, has_packing_codecs

_COLORS: dict[int, Color] = {
    WHITE_IS_ZERO: "gray",
    BLACK_IS_ZERO: "gray",
    RGB: "rgb",
    PALETTE: "rgb",
    SEPARATED: "cmyk",
    YCBCR: "rgb",
    CIELAB: "rgb",
    ICCLAB: "rgb",
}
_STRAIGHT, _COREL_STRAIGHT = 2, 999
# By tifffile's flag: descriptions that give sizes, axes or scales, which would mislead about new pixels.
_DESCRIBERS = {
    "ome": "OME",
    "imagej": "ImageJ",
    "svs": "Aperio",
    "metaseries": "MetaSeries",
    "scanimage": "ScanImage",
    "scn": "Leica",
    "philips": "Philips",
    "qpi": "PerkinElmer",
}
_DESCRIPTION, _XMP, _ICC = 270, 700, 34675
_DESCRIPTIVE = frozenset(
    (269, _DESCRIPTION, 271, 272, 285, 297, 305, 306, 315, 316, 18246, 18249, 33432, *range(40091, 40096))
)
_SUBDIRECTORIES = (exif.EXIF, exif.GPS)
_EXIF_TAGS = _DESCRIPTIVE | {exif.ORIENTATION, *_SUBDIRECTORIES}
_IPTC, _PHOTOSHOP = 33723, 34377
_KEPT = _EXIF_TAGS | {_XMP, _ICC, _IPTC, _PHOTOSHOP}
# How the pixels were stored, which the new file says for itself.
_LAYOUT = frozenset(
    {*range(254, 267), 273, *range(277, 285), 292, 293, 296, 317, *range(320, 329), 330, 332, 334, 336}
    | {*range(338, 342), 347, *range(512, 533), 32997, 32998}
)
_MAX_PAGES = 1_000_000
_ORDINARY_TILE = 2**22  # pixels of four samples. A larger one counts against the limit even in a small image.
_CLASSIC_LIMIT = 3_500_000_000  # of pixel bytes, leaving room under 4 GiB for what does not compress


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    try:
        raw = exif.Directories(file)
    except ValueError:
        raise truncated() from None
    pages = tiff_pages.find(file, raw, warn)
    decoder = Decoder(raw)
    found: list[Stored] = []
    for page, directory in pages:
        planes = max(page.imagedepth, tiff_pages.plane_count(page, len(pages), raw.size, warn))
        if len(found) + planes > _MAX_PAGES:
            raise RefusedError(f"it has more than {_MAX_PAGES:,} pages")
        channels = page.samplesperpixel + 2 * (page.photometric == PALETTE)
        metadata = _metadata(page, raw, directory, channels, warn)
        rows = max(page.imagedepth, page.tiledepth) * (page.tilelength or 1)
        block = (page.imagedepth * page.imagelength, page.imagewidth)
        ordinary = _ORDINARY_TILE * 4 // max(page.shaped[-1], 4)
        if rows * page.tilewidth > max(block[0] * block[1], ordinary):
            block = rows, page.tilewidth
        for plane in range(planes):
            decode = partial(decoder.decode, page, plane, metadata)
            found.append(Stored(page.imagelength, page.imagewidth, channels, metadata, decode, block))
    return found


def _metadata(page: Any, raw: exif.Directories, directory: int, channels: int, warn: Warn) -> Metadata:
    color = _COLORS.get(page.photometric)
    is_lab = page.photometric in (CIELAB, ICCLAB)
    if page.dtype is None or page.dtype.kind not in "buif":
        raise RefusedError("it has a kind of sample that is not supported")
    if color is None or (is_lab and page.bitspersample not in (8, 16)) or (is_lab and page.dtype.kind != "u"):
        name = getattr(page.photometric, "name", page.photometric)
        raise RefusedError(f"the {name} color space is not supported with {page.dtype} samples")
    tags = raw.tree(directory, _KEPT)
    if _outdates_description(page, warn):
        tags.pop(_DESCRIPTION, None)
    if unknown := [tag.name for tag in page.tags if tag.code not in _LAYOUT and tag.code not in _KEPT]:
        warn(f"these TIFF tags are left out: {', '.join(unknown)}")
    values = {tag: value for tag, value in tags.items() if isinstance(value, exif.Value)}
    profile = values[_ICC].data if _ICC in values else None
    if is_lab:
        warn("its Lab colors are converted to sRGB")
        profile = profiles.srgb()
    native = []
    if _IPTC in values:
        native.append(Native("the IPTC data", _IPTC, values[_IPTC]))
    if _PHOTOSHOP in values:
        native.append(Native("the Photoshop data", PHOTOSHOP, values[_PHOTOSHOP].data))
    if page.photometric == WHITE_IS_ZERO and page.dtype.kind in "if":
        native.append(Native("", WHITE_IS_ZERO_DISPLAY, None))
    bits = page.bitspersample
    is_packed = page.dtype.kind == "u" and isinstance(bits, int) and 8 < bits < 8 * page.dtype.itemsize
    # Old writers leave the fourth channel of RGBA unnamed.
    extra = page.extrasamples or ((_STRAIGHT,) if (page.photometric, channels, bits) == (RGB, 4, 8) else (0,))
    return Metadata(
        color=color,
        alpha=channels > COLOR_CHANNELS[color] and extra[0] in (PREMULTIPLIED, _STRAIGHT, _COREL_STRAIGHT),
        icc_profile=profile,
        exif=exif.block_of({tag: value for tag, value in tags.items() if tag in _EXIF_TAGS}),
        xmp=values[_XMP].data if _XMP in values else None,
        dpi=raw.dpi(page.offset),
        format="tiff",
        _native=tuple(native),
        _bits=bits if is_packed and page.photometric != PALETTE else None,
    )


def _outdates_description(page: Any, warn: Warn) -> bool:
    """Whether the page's first description is a program's account of the stored pixels."""
    maker = next((name for flag, name in _DESCRIBERS.items() if getattr(page, f"is_{flag}")), None)
    if maker:
        warn(f"the {maker} description of axes and units is left out")
    elif shaped := tiff_pages.shaped_description(page):
        shape = shaped.get("shape")
        axes = sum(side != 1 for side in shape) if isinstance(shape, list | tuple) else 0
        is_planar = page.planarconfig == PLANAR and page.samplesperpixel > 1
        if shaped.keys() - {"shape", "truncated"} or axes > sum(n != 1 for n in page.shape) + 1 or is_planar:
            warn("the description of the array's shape and axes is left out: it is read as pages of pixels")
    return bool(maker) or page.description == page.shaped_description


def write(file: BinaryIO, pages: Iterable[Page], count: int) -> None:
    """`count` is how many pages to expect. With the first one's size, it decides on BigTIFF."""
    trees: list[exif.Tree] = []
    writer = None
    for pixels, metadata in pages:
        if writer is None:
            big = pixels.nbytes * count > _CLASSIC_LIMIT
            named = library("tifffile").FileHandle(file, "wb", name="image.tif")
            writer = library("tifffile").TiffWriter(named, bigtiff=big, byteorder="<", ome=False)
        trees.append(_tree(metadata))
        extra = pixels.shape[2] - COLOR_CHANNELS[metadata.color or ""]
        photometric = {"gray": BLACK_IS_ZERO, "rgb": RGB, "cmyk": SEPARATED}[metadata.color or ""]
        is_inverted = any(native.key == WHITE_IS_ZERO_DISPLAY for native in metadata._native)
        if is_inverted and photometric == BLACK_IS_ZERO and pixels.dtype.kind != "u":
            photometric = WHITE_IS_ZERO
        writer.write(
            pixels[..., 0] if pixels.shape[2] == 1 else pixels,
            photometric=photometric,
            planarconfig="contig" if pixels.shape[2] > 1 else None,
            extrasamples=[_STRAIGHT if metadata.alpha and not i else 0 for i in range(extra)] or None,
            resolution=metadata.dpi and tuple(map(exif.rational, metadata.dpi)),
            resolutionunit="inch" if metadata.dpi else None,
            extratags=list(_extra_tags(trees[-1], writer.tiff.is_bigtiff)),
            software=False,
            metadata=None,
            maxworkers=1,
            **_storage(pixels.dtype, metadata._bits),
        )
    assert writer is not None
    writer.close()
    _attach_subdirectories(file, trees)


def _storage(dtype: DType, bits: int | None) -> dict[str, Any]:
    # The depth says what white is. tifffile cannot compress packed samples, and older codecs cannot pack.
    if bits and has_packing_codecs():
        return {"bitspersample": bits}
    predictor = dtype.kind in "ui" and dtype.itemsize <= 2
    return {"compression": "adobe_deflate", "compressionargs": {"level": 1}, "predictor": predictor}


def _tree(metadata: Metadata) -> exif.Tree:
    native = {native.key: native.data for native in metadata._native}
    tree: exif.Tree = {_IPTC: native[_IPTC]} if _IPTC in native else {}
    if resources := native.get(PHOTOSHOP, native.get(_PHOTOSHOP)):
        # A pickle from the first release holds a value under the tag.
        tree[_PHOTOSHOP] = exif.Value(1, len(resources), resources) if PHOTOSHOP in native else resources
    if metadata.exif:
        with suppress(ValueError):
            block = exif.Directories(io.BytesIO(metadata.exif))
            tree.update(block.tree(block.first, _EXIF_TAGS))
    for tag, kind, data in ((_ICC, 7, metadata.icc_profile), (_XMP, 1, metadata.xmp)):
        if data:
            tree[tag] = exif.Value(kind, len(data), data)
    return tree


def _extra_tags(tree: exif.Tree, big: bool) -> Iterator[tuple[int, int, int, Any]]:
    for tag, value in tree.items():
        if isinstance(value, dict):
            # tifffile does not write subdirectories. The unused tag below keeps a place for each.
            yield tag - 1, exif.LONG8 if big else exif.LONG, 1, 0
        elif value.length and value.type in (1, 2, 3, 4, 7, 129):
            yield tag, 2 if value.type == 129 else value.type, value.length, value.data


def _attach_subdirectories(file: BinaryIO, trees: list[exif.Tree]) -> None:
    raw = exif.Directories(file)
    directory = raw.first
    for tree in trees:
        for tag in _SUBDIRECTORIES:
            if isinstance(inner := tree.get(tag), dict):
                end = file.seek(0, io.SEEK_END)
                end += end % 2
                raw.write(end, exif.packed(inner, end, raw.big))
                place = raw.entries(directory)[tag - 1]
                raw.put(place.at, 2, tag)
                raw.put(place.data_at, raw.word, end)
        directory = raw.next(directory)
