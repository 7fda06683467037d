"""TIFF, through tifffile. Pages are decoded and written one at a time."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io import exif
from tensorkit.io.color import full_scale, to_depth
from tensorkit.io.model import (
    COLOR_CHANNELS,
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

_WHITE_IS_ZERO, _PALETTE, _YCBCR = 0, 3, 6
_COLORS: dict[int, Color] = {
    _WHITE_IS_ZERO: "gray",
    1: "gray",
    2: "rgb",
    _PALETTE: "rgb",
    5: "cmyk",
    _YCBCR: "rgb",
}
_JPEG_COMPRESSIONS = (6, 7)
_PREMULTIPLIED, _STRAIGHT = 1, 2
_DESCRIPTION, _XMP, _ICC = 270, 700, 34675
_DESCRIPTIVE = frozenset(
    (269, _DESCRIPTION, 271, 272, 285, 297, 305, 306, 315, 316, 18246, 18249, 33432, *range(40091, 40096))
)
_SUBDIRECTORIES = (exif.EXIF, exif.GPS)
_EXIF_TAGS = _DESCRIPTIVE | {exif.ORIENTATION, *_SUBDIRECTORIES}
_NATIVE = {33723: "the IPTC data", 34377: "the Photoshop data"}
# How the pixels were stored, which the new file says for itself.
_LAYOUT = frozenset(
    {*range(254, 267), 273, *range(277, 285), 292, 293, 296, 317, *range(320, 329), 332, 334, 336}
    | {*range(338, 342), 347, *range(512, 533), 32997, 32998}
)
_CLASSIC_LIMIT = 3_500_000_000  # of pixel bytes, leaving room under 4 GiB for what does not compress


def read(file: BinaryIO, warn: Warn) -> list[Stored]:
    directories = _checked_chain(file)
    file.seek(0)
    # The flags keep tifffile from treating these makers' pages as bare frames with no tags.
    tiff = library("tifffile").TiffFile(file, name="image.tif", is_lsm=False, is_scanimage=False)
    if len(tiff.pages) != len(directories):
        raise ValueError(f"only {len(tiff.pages)} of its {len(directories)} pages can be found")
    description = tiff.pages.first.description
    planes = (tiff.imagej_metadata or {}).get("images", 1)
    if planes > len(directories) or tiff.is_stk or (tiff.is_shaped and '"truncated": true' in description):
        raise RefusedError("it is a stack whose planes are not stored as pages, which is not supported")
    raw = exif.Directories(file)
    return [_stored(tiff.pages[i], raw, warn) for i in range(len(directories))]


def _checked_chain(file: BinaryIO) -> set[int]:
    """Where the pages are. tifffile takes a broken link for the last page, and only logs it."""
    found: set[int] = set()
    try:
        raw = exif.Directories(file)
        at = raw.first
        while at and at not in found:
            found.add(at)
            at = raw.next(at)
    except ValueError:
        raise truncated() from None
    if not found:
        raise RefusedError("it has no pages")
    return found


def _stored(page: Any, raw: exif.Directories, warn: Warn) -> Stored:
    color = _COLORS.get(page.photometric)
    if color is None or (page.photometric == _YCBCR and page.compression not in _JPEG_COMPRESSIONS):
        raise RefusedError(
            f"the {getattr(page.photometric, 'name', page.photometric)} color space is not supported"
        )
    if page.imagedepth != 1 or page.dtype is None or page.dtype.kind not in "buif":
        raise RefusedError("it has 3-D pages or a kind of sample that is not supported")
    channels = page.samplesperpixel + 2 * (page.photometric == _PALETTE)
    if channels < COLOR_CHANNELS[color]:
        raise ValueError(f"it has {channels} channels for {color} color")
    parts = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(parts) < math.prod(page.chunked) or any(at + length > raw.size for at, length in parts):
        raise truncated()
    tags = raw.tree(page.offset, _EXIF_TAGS | {_XMP, _ICC, *_NATIVE})
    # These descriptions give the old pixels' sizes, which would mislead whatever reads the new file.
    if page.is_ome or page.is_imagej or page.is_shaped:
        tags.pop(_DESCRIPTION, None)
        if not page.is_shaped:
            warn(f"the {'OME' if page.is_ome else 'ImageJ'} description of axes and units is left out")
    known = _LAYOUT | _EXIF_TAGS | {_XMP, _ICC, *_NATIVE}
    if unknown := [tag.name for tag in page.tags if tag.code not in known]:
        warn(f"these TIFF tags are left out: {', '.join(unknown)}")
    values = {tag: value for tag, value in tags.items() if isinstance(value, exif.Value)}
    alpha = channels > COLOR_CHANNELS[color] and page.extrasamples[:1] in ((_PREMULTIPLIED,), (_STRAIGHT,))
    metadata = Metadata(
        color=color,
        alpha=alpha,
        icc_profile=values[_ICC].data if _ICC in values else None,
        exif=exif.block_of({tag: value for tag, value in tags.items() if tag in _EXIF_TAGS}),
        xmp=values[_XMP].data if _XMP in values else None,
        dpi=_dpi(page),
        format="tiff",
        _native=tuple(Native(label, tag, values[tag]) for tag, label in _NATIVE.items() if tag in values),
    )
    return Stored(page.imagelength, page.imagewidth, channels, metadata, partial(_decode, page, metadata))


def _dpi(page: Any) -> tuple[float, float] | None:
    scale = {2: 1.0, 3: 2.54}.get(page.tags.valueof(296, 2))
    with suppress(TypeError, ValueError, ZeroDivisionError):
        (a, b), (c, d) = page.tags.valueof(282), page.tags.valueof(283)
        if scale and a and c:
            return scale * a / b, scale * c / d
    return None


def _decode(page: Any, metadata: Metadata) -> Array:
    try:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [planes, height, width, samples]
    except (ImportError, NotImplementedError, ValueError) as error:
        if isinstance(error, ValueError) and "COMPRESSION" not in str(error):
            raise
        raise RefusedError(f"the installed codecs cannot decode it: {error}") from error
    pixels: Array = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if page.photometric == _PALETTE:
        colors = _palette(page.colormap)[pixels[..., 0].astype(np.intp)]
        return np.concatenate([colors, to_depth(_widened(pixels[..., 1:], page), colors.dtype)], axis=2)
    pixels = _widened(pixels, page)
    if page.photometric == _WHITE_IS_ZERO:
        pixels[..., 0] = 1 - pixels[..., 0] if pixels.dtype.kind == "f" else ~pixels[..., 0]
    if (at := metadata.alpha_channel) and page.extrasamples[0] == _PREMULTIPLIED:
        cover = pixels[..., at : at + 1] / full_scale(pixels.dtype)
        straight = pixels[..., :at] / np.where(cover > 0, cover, 1)
        integers = pixels.dtype.kind != "f"
        pixels[..., :at] = np.minimum(np.rint(straight), full_scale(pixels.dtype)) if integers else straight
    return pixels


def _widened(pixels: Array, page: Any) -> Array:
    """Samples of 1 to 7 bits, stretched to 8. Those of 9 to 15 are measurements, and keep their values."""
    top = 2 ** np.array(page.bitspersample) - 1  # one for each channel in RGB565
    if pixels.dtype.kind not in "bu" or top.min() >= 255 or top.ndim:
        return pixels
    widened: Array = np.rint(np.arange(top + 1) * (255 / top)).astype(np.uint8)[pixels.view(np.uint8)]
    return widened


def _palette(colormap: Array) -> Array:
    """[entries, 3]. A TIFF palette always has 16 bits, but most hold 8, in one of three ways."""
    colors = colormap.T
    if colors.max() < 256:
        return colors.astype(np.uint8)
    return (colors >> 8).astype(np.uint8) if not (colors % 257).any() or not (colors % 256).any() else colors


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
        writer.write(
            pixels[..., 0] if pixels.shape[2] == 1 else pixels,
            photometric={"gray": "minisblack", "rgb": "rgb", "cmyk": "separated"}[metadata.color or ""],
            planarconfig="contig" if pixels.shape[2] > 1 else None,
            extrasamples=[_STRAIGHT if metadata.alpha and not i else 0 for i in range(extra)] or None,
            compression="adobe_deflate",
            compressionargs={"level": 1},
            predictor=pixels.dtype.kind in "ui" and pixels.itemsize <= 2,
            resolution=metadata.dpi,
            resolutionunit="inch" if metadata.dpi else None,
            extratags=list(_extra_tags(trees[-1], writer.tiff.is_bigtiff)),
            software=False,
            metadata=None,
            maxworkers=1,
        )
    assert writer is not None
    writer.close()
    _attach_subdirectories(file, trees)


def _tree(metadata: Metadata) -> exif.Tree:
    tree: exif.Tree = {native.key: native.data for native in metadata._native}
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
