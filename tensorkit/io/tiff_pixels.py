"""Decoding a TIFF page into grey, RGB or CMYK samples."""

from __future__ import annotations

import copy
import struct
from typing import Any

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.io import color, exif, tiff_blocks
from tensorkit.io.model import Metadata, Page, RefusedError, library
from tensorkit.io.tiff_pages import (
    BLACK_IS_ZERO,
    CIELAB,
    FAX,
    ICCLAB,
    JPEG,
    OLD_JPEG,
    PALETTE,
    PLANAR,
    WHITE_IS_ZERO,
    YCBCR,
)

PREMULTIPLIED = 1

_FIRST_PACKING_CODECS = "2026.3"
_THUNDERSCAN = 32809
_DIFFERENCES = 2  # a predictor
_CLASSIC_BYTES = 4_000_000_000  # libtiff gets 32-bit offsets, and a new directory after the file's end
# Fill order, fax options, predictor, JPEG tables, old-style JPEG, and YCbCr coefficients and ranges.
_CODEC_TAGS = frozenset({266, 292, 293, 317, 347, *range(512, 522), *range(529, 533)})


def has_packing_codecs() -> bool:
    """Whether imagecodecs handles samples that are not whole bytes, in libtiff and when writing."""
    return bool(library("imagecodecs").__version__ >= _FIRST_PACKING_CODECS)


class Decoder:
    """Decodes the pages of one file, with tifffile where it can and with libtiff elsewhere."""

    def __init__(self, raw: exif.Directories) -> None:
        self._raw = raw
        self._contents = bytearray()  # for libtiff, read on first use
        self._volume: tuple[Any, Array] | None = None

    def decode(self, page: Any, plane: int, metadata: Metadata) -> Array:
        """[height, width, channels] of one plane of a page."""
        is_converted = page.photometric == YCBCR and (
            page.compression not in JPEG or page.planarconfig == PLANAR
        )
        if is_converted or page.compression in (*FAX, OLD_JPEG, _THUNDERSCAN):
            pixels = self._with_libtiff(page)
        else:
            pixels = self._with_tifffile(page, plane)
        return _interpreted(pixels, page, metadata)

    def _with_tifffile(self, page: Any, plane: int) -> Array:
        if self._volume and self._volume[0] is page:
            planes = self._volume[1]
        else:
            if page.compression not in library("tifffile").TIFF.DECOMPRESSORS:
                name = getattr(page.compression, "name", page.compression)
                raise RefusedError(f"the installed codecs cannot decode its compression, {name}")
            tiff_blocks.check(page, self._raw)
            if page.imagedepth == 1 and plane:
                page = copy.copy(page)
                page.dataoffsets = tuple(offset + plane * page.nbytes for offset in page.dataoffsets)
                plane = 0
            try:
                planes = page.asarray(squeeze=False, maxworkers=1)  # [planes, depth, height, width, samples]
            except (ImportError, NotImplementedError) as error:
                raise RefusedError(f"the installed codecs cannot decode it: {error}") from error
            bits = page.bitspersample
            is_packed = planes.dtype.kind == "u" and isinstance(bits, int) and bits < 8 * planes.itemsize
            if is_packed and page.predictor == _DIFFERENCES:
                planes &= 2**bits - 1  # tifffile's sums wrap at the dtype's depth
            self._volume = (page, planes) if page.imagedepth > 1 else None
        return np.moveaxis(planes[:, plane], 0, 2).reshape(page.imagelength, page.imagewidth, -1)

    def _with_libtiff(self, page: Any) -> Array:
        """libtiff gets the file with one new directory, so that it sees only tags that were checked."""
        as_rgb = page.photometric == YCBCR or page.compression == OLD_JPEG
        if page.imagedepth > 1 or (page.bitspersample != 8 if as_rgb else page.samplesperpixel != 1):
            raise RefusedError("its compression or color space is not supported with samples of this kind")
        if page.compression in FAX and page.bitspersample != 1:
            raise ValueError("it is fax-coded but not black and white")
        if not as_rgb and not has_packing_codecs():
            raise RefusedError(f"its compression needs imagecodecs {_FIRST_PACKING_CODECS} or later")
        numbers = {
            256: [page.imagewidth],
            257: [page.imagelength],
            258: [page.bitspersample],
            259: [page.compression],
            262: [page.photometric if page.samplesperpixel > 1 else BLACK_IS_ZERO],
            277: [page.samplesperpixel],
            284: [page.planarconfig],
        }
        if page.is_tiled:
            numbers |= {322: [page.tilewidth], 323: [page.tilelength]}
            numbers |= {324: page.dataoffsets, 325: page.databytecounts}
        else:
            numbers |= {273: page.dataoffsets, 278: [page.rowsperstrip], 279: page.databytecounts}
        if self._raw.size >= _CLASSIC_BYTES:
            raise RefusedError("its compression or color space is not supported in a file of 4 GB")
        if any(value >= 2**32 for values in numbers.values() for value in values):
            raise ValueError("a tag's value is out of range")
        tree = self._raw.tree(page.offset, _CODEC_TAGS)
        for tag, values in numbers.items():
            tree[tag] = exif.Value(exif.LONG, len(values), struct.pack(f"<{len(values)}I", *values))
        contents = self._contents
        if not contents:
            contents += self._raw.read(0, self._raw.size)
        end = self._raw.size + self._raw.size % 2
        contents[self._raw.size :] = bytes(end - self._raw.size) + exif.packed(tree, end)
        contents[:8] = b"II*\0" + struct.pack("<I", end)
        shape = (page.imagelength, page.imagewidth, 4) if as_rgb else (page.imagelength, page.imagewidth)
        out = np.zeros(shape, page.dtype)  # libtiff may skip a block that it cannot decode
        try:
            pixels: Array = library("imagecodecs").tiff_decode(contents, asrgb=as_rgb, out=out)
        except RuntimeError as error:
            if page.compression in FAX:  # the codec's own words name an unrelated function
                raise ValueError("its fax coding breaks off before the last row") from error
            raise
        return np.atleast_3d(pixels)[..., : min(page.samplesperpixel, 3)]


def _interpreted(pixels: Array, page: Any, metadata: Metadata) -> Array:
    if page.photometric == PALETTE:
        indices, colormap = pixels[..., 0], page.colormap
        is_table = isinstance(colormap, np.ndarray) and colormap.dtype.kind in "ui"
        if not is_table or indices.dtype.kind not in "bu" or int(indices.max()) >= colormap.size // 3:
            raise ValueError("its palette does not cover its pixels")
        colors = _palette(colormap)[indices.astype(np.intp)]
        return np.concatenate([colors, color.to_depth(_widened(pixels[..., 1:], page), colors.dtype)], axis=2)
    pixels = _widened(pixels, page)
    white = color.white(Page(pixels, metadata))
    if page.photometric in (CIELAB, ICCLAB):
        pixels[..., :3] = color.lab_to_rgb(pixels[..., :3], is_signed=page.photometric == CIELAB)
    # Signed and float samples are measurements, for which the tag only says how to display them.
    if page.photometric == WHITE_IS_ZERO and pixels.dtype.kind == "u":
        pixels[..., 0] = int(white) - pixels[..., 0] if metadata._bits else ~pixels[..., 0]
    if page.extrasamples[:1] == (PREMULTIPLIED,) and (at := color.coverage_channel(Page(pixels, metadata))):
        color.unpremultiply(pixels, at, white)
    return pixels


def _widened(pixels: Array, page: Any) -> Array:
    """Samples of 1 to 7 bits, stretched to 8. Those of 9 to 15 are measurements, and keep their values."""
    bits = page.bitspersample
    if pixels.dtype.kind not in "bu" or isinstance(bits, tuple) or bits >= 8:  # tifffile stretches RGB565
        return pixels
    top = 2**bits - 1
    if pixels.view(np.uint8).max(initial=0) > top:  # a block that is an image has a depth of its own
        raise ValueError(f"its samples do not fit {bits} bits")
    widened: Array = np.rint(np.arange(top + 1) * (255 / top)).astype(np.uint8)[pixels.view(np.uint8)]
    return widened


def _palette(colormap: Array) -> Array:
    """[entries, 3]. A TIFF palette always has 16 bits, but most hold 8, in one of three ways."""
    colors = colormap.reshape(3, -1).T.astype(np.uint16)
    if colors.max() < 256:
        return colors.astype(np.uint8)
    return (colors >> 8).astype(np.uint8) if not (colors % 257).any() or not (colors % 256).any() else colors
