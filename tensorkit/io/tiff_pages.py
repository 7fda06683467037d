"""Finding a TIFF's pages among its directories, and mending the tags that writers omit or get wrong."""

from __future__ import annotations

import bisect
import json
import math
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np

from tensorkit.core.plan import ceil_div
from tensorkit.io import exif
from tensorkit.io.model import RefusedError, Warn, library, truncated

WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, MASK, SEPARATED, YCBCR, CIELAB, ICCLAB = 0, 1, 2, 3, 4, 5, 6, 8, 9
UNCOMPRESSED, OLD_JPEG = 1, 6
FAX = (2, 3, 4, 32771)
JPEG = (7, 33007, 34892)
_INTERLEAVED, PLANAR = 1, 2

_CAMERA_RAW = (32803, 34892)
_PHOTOMETRIC, _STRIP_BYTES, _TILE_BYTES, _SUB_IFDS, _JPEG_BYTES, _STK_PLANES = 262, 279, 325, 330, 514, 33629
_INTEGERS = (
    "imagewidth",
    "imagelength",
    "imagedepth",
    "tilewidth",
    "tilelength",
    "tiledepth",
    "rowsperstrip",
    "samplesperpixel",
    "photometric",
    "compression",
    "planarconfig",
    "subfiletype",
)
_INTEGER_LISTS = ("dataoffsets", "databytecounts", "extrasamples", "subifds")
_REDUCED_BIT, _MASK_BIT = 1, 4
_FACTORS = {256: "imagewidth", 257: "imagelength", 277: "samplesperpixel", 32997: "imagedepth"}
_WHOLE_TYPES = (3, 4, 8, 9, 13, 16, 17, 18)
_MOST_SHARED = 2**26  # bytes of tags' values beyond a few times the file's size


class _Bounded:
    """A file for tifffile, whose reads allocate no more than the file holds, whatever a tag asks for."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._size = file, size

    def read(self, count: int = -1) -> bytes:
        return self._file.read(min(count, self._size))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Screen:
    """Checks each directory before tifffile computes with its tags and loads their values."""

    def __init__(self, raw: exif.Directories) -> None:
        self._raw = raw
        self._room = 8 * raw.size + _MOST_SHARED

    def check(self, directory: int) -> None:
        for tag, entry in self._raw.listed(directory):
            if entry.data_at + entry.size > self._raw.size:
                continue  # tifffile skips it
            # It multiplies these, and a text or a list times a number is that many copies.
            if tag in _FACTORS and (entry.length != 1 or entry.type not in _WHOLE_TYPES):
                raise ValueError(f"its {_FACTORS[tag]} tag is not one whole number")
            self._room -= entry.size
            if self._room < 0:
                raise ValueError("its tags share their values, which add up to far more than the file")


def find(file: BinaryIO, raw: exif.Directories, warn: Warn) -> list[tuple[Any, int]]:
    """Each full-size image as a tifffile page, with the directory that holds its metadata."""
    chain = _chain(raw)
    screen, tifffile = _Screen(raw), library("tifffile")
    screen.check(raw.first)
    file.seek(0)
    # The flags keep tifffile from treating these makers' pages as bare frames with no tags.
    flags = {"is_lsm": False, "is_scanimage": False, "is_ndpi": False}
    tiff = tifffile.TiffFile(_Bounded(file, raw.size), name="image.tif", **flags)
    tiff.is_lsm = tiff.pages.first.is_lsm

    def page_at(offset: int, index: int) -> Any:
        screen.check(offset)
        tiff.filehandle.seek(offset)
        return _checked(tifffile.TiffPage(tiff, index))

    found = []
    seen = set(chain)
    for index, offset in enumerate(chain):
        page = page_at(offset, index)
        if index and not page.tags:  # an empty directory closes some files
            continue
        found.append((page, offset))
        if _SUB_IFDS in page.tags and not _is_reduced(page):
            warn("the images in sub-directories, such as pyramid levels, are left out")
        elif _SUB_IFDS in page.tags:  # cameras put a preview first, and the image under it
            for child in set(page.subifds) - seen:
                seen.add(child)
                found.append((page_at(child, index), offset))
    if any(page.photometric in _CAMERA_RAW for page, _ in found) or tiff.pages.first.is_dng:
        raise RefusedError("it is a camera raw file, which is not supported")
    images = [(page, at) for page, at in found if not _is_mask(page)] or found
    if len(images) < len(found):
        warn("the transparency mask is left out")
    # Some writers flag the only image as reduced, so a flag counts only beside a larger image.
    largest = max(_area(page) for page, _ in images)
    is_slide = tiff.pages.first.is_svs  # its pyramid levels have no flag
    pages = [(p, at) for p, at in images if _area(p) == largest or not (is_slide or _is_reduced(p))]
    if len(pages) < len(images):
        warn("thumbnails and pyramid levels are left out")
    for page, _ in pages:
        _mend(page, raw.size)
    return pages


def _chain(raw: exif.Directories) -> list[int]:
    """The directories' offsets. tifffile takes a broken link for the last page, and only logs it."""
    found: dict[int, None] = {}
    at = raw.first
    total = 0
    while at and at not in found:
        found[at] = None
        try:
            link = raw.link(at)
            total += link - at
            at = 0 if link == raw.size else raw.next(at)  # the last link may be omitted
        except ValueError:
            raise truncated() from None
        if total > raw.size:
            raise ValueError("its directories overlap")
    if not found:
        raise RefusedError("it has no pages")
    return list(found)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return () if value is None else (value,) if isinstance(value, int | float | str) else tuple(value)


def check_tags(page: Any) -> None:
    """tifffile passes on a tag's value whatever its type and count."""
    for name in _INTEGERS:
        if not isinstance(value := getattr(page, name), int) or value < 0:
            raise ValueError(f"its {name} tag is not one whole number")
    bits = page.bitspersample
    if not all(isinstance(n, int) and n > 0 for n in (bits if isinstance(bits, tuple) else (bits,))):
        raise ValueError("its bits per sample are not whole numbers")
    for name in _INTEGER_LISTS:
        if not all(isinstance(n, int | np.integer) and n >= 0 for n in _as_tuple(getattr(page, name))):
            raise ValueError(f"its {name} tag does not hold whole numbers")
    if not isinstance(page.jpegtables, bytes | None):
        raise ValueError("its JPEG tables are not bytes")


def _checked(page: Any) -> Any:
    check_tags(page)
    for name in _INTEGER_LISTS:
        setattr(page, name, tuple(map(int, _as_tuple(getattr(page, name)))))
    return page


def _area(page: Any) -> int:
    return int(page.imagelength) * int(page.imagewidth)


def _is_reduced(page: Any) -> bool:
    return bool(page.subfiletype & _REDUCED_BIT)


def _is_mask(page: Any) -> bool:
    return bool(page.subfiletype & _MASK_BIT or page.photometric == MASK)


def _mend(page: Any, file_size: int) -> None:
    sizes = (page.imagelength, page.imagewidth, page.imagedepth, page.samplesperpixel)
    if not all(sizes) or (page.is_tiled and not page.tilelength * page.tiledepth):
        raise ValueError("it has no pixels")
    samples = page.samplesperpixel
    if samples > 1 and page.planarconfig not in (_INTERLEAVED, PLANAR):
        raise ValueError("its planar configuration is unknown")
    if _PHOTOMETRIC not in page.tags and page.compression != OLD_JPEG and page.compression not in FAX:
        color = YCBCR if page.compression in JPEG else RGB
        page.photometric = (
            color if samples in (3, 4) else PALETTE if page.colormap is not None else BLACK_IS_ZERO
        )
    fewest = {RGB: 3, YCBCR: 3, CIELAB: 3, ICCLAB: 3, SEPARATED: 4}.get(page.photometric, 1)
    if page.photometric == SEPARATED and samples == 1:
        page.photometric = WHITE_IS_ZERO  # one plate of ink
    elif (
        samples < fewest
        or page.photometric == MASK
        or (page.photometric == PALETTE and page.colormap is None)
    ):
        page.photometric = BLACK_IS_ZERO
    if not page.is_tiled:
        planes = samples if page.planarconfig == PLANAR else 1
        if not page.rowsperstrip or len(page.dataoffsets) == planes:
            page.rowsperstrip = page.imagelength
    _mend_byte_counts(page, file_size)


def _mend_byte_counts(page: Any, file_size: int) -> None:
    offsets = page.dataoffsets
    if not offsets:
        raise ValueError("it does not say where its pixels are")
    if len(offsets) < math.prod(page.chunked):
        raise truncated()
    is_counted = any(tag in page.tags for tag in (_STRIP_BYTES, _TILE_BYTES, _JPEG_BYTES))
    counts = page.databytecounts if is_counted and len(page.databytecounts) >= len(offsets) else ()
    starts = [*sorted(offsets), file_size]
    is_plain = page.compression == UNCOMPRESSED and not page.is_tiled and page.photometric != YCBCR
    mended = []
    for i, offset in enumerate(offsets):
        count = counts[i] if counts else 0
        if not offset:  # a sparse file has no data for an empty block
            count = 0
        elif offset >= file_size:
            raise truncated()
        elif is_plain:
            stated, count = count, _strip_bytes(page, i)
            # A wrong count is common, but the pixels must have room where they are said to be.
            if stated < count and ((stated and len(offsets) > 1) or offset < page.offset < offset + count):
                raise ValueError("a strip is too short for its rows")
        elif not count or (page.parent.is_lsm and page.compression != UNCOMPRESSED):
            # LSM files count the bytes before compression.
            count = starts[bisect.bisect_right(starts, offset, hi=len(offsets))] - offset
        if offset + count > file_size:
            raise truncated()
        mended.append(count)
    page.databytecounts = tuple(mended)


def _strip_bytes(page: Any, index: int) -> int:
    bits = page.bitspersample
    pixel_bits = sum(bits) if isinstance(bits, tuple) else bits * page.shaped[-1]
    top = index % ceil_div(page.imagelength, page.rowsperstrip) * page.rowsperstrip
    return int(min(page.rowsperstrip, page.imagelength - top) * ceil_div(page.imagewidth * pixel_bits, 8))


def plane_count(page: Any, page_count: int, file_size: int, warn: Warn) -> int:
    """How many planes follow one directory. MetaMorph stores stacks so, and ImageJ those above 4 GB."""
    count = 1
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        if page.is_stk:
            count = page.tags[_STK_PLANES].count if _STK_PLANES in page.tags else 1
        elif page.is_imagej and page.index == 0:
            count = int(page.parent.imagej_metadata.get("images", 1))
        elif (shaped := shaped_description(page)).get("truncated"):
            count = math.prod(map(int, shaped["shape"])) // page.size
    if count <= 1 or (page.is_imagej and count <= page_count):
        return 1
    if page.is_contiguous and (page_count == 1 or page.is_shaped):
        start = page.dataoffsets[0]
        # An editor that saves one plane of a stack keeps its tags, and puts nothing else after the plane.
        if not (start < page.offset < start + 2 * page.nbytes or file_size <= start + page.nbytes + 1):
            if start + count * page.nbytes > file_size:
                raise truncated()
            return count
    elif page.is_stk and page_count == 1:
        raise RefusedError("it is a compressed MetaMorph stack, which is not supported")
    if count > page_count:
        warn(f"its description counts {count} planes, but it holds {page_count}")
    return 1


def shaped_description(page: Any) -> dict[str, Any]:
    """What tifffile wrote of an array's shape and axes, if anything."""
    with suppress(ValueError, RecursionError):
        if page.is_shaped:
            return dict(json.loads(page.shaped_description))
    return {}
