"""Reading boxes of a TIFF stack, in bounded memory. tifffile finds the planes and decodes their parts."""

from __future__ import annotations

import itertools
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorkit.batch.outcomes import shown
from tensorkit.batch.stages import Box, slices, tiles
from tensorkit.batch.stores import tiff_metadata
from tensorkit.batch.stores.axes import Axis, Description
from tensorkit.batch.stores.errors import damage
from tensorkit.batch.stores.npy import Npy
from tensorkit.batch.workers import SharedSetting
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.io import exif
from tensorkit.io.tiff_pages import BLACK_IS_ZERO, JPEG, OLD_JPEG, PALETTE, RGB, YCBCR, check_tags
from tensorkit.system.extras import require

_UNNAMED = "IQ"  # tifffile's codes for a sequence of pages, and for an axis of no known kind
_COPIES_OF_A_SEGMENT = 3  # stored, decoded, and in this machine's byte order
_DESCRIPTION = 270
_DAMAGED = "the TIFF is damaged or not supported"

_silence = SharedSetting()


class Tiff(NamedTuple):
    """A stack whose planes are compressed, tiled or scattered. Any other is an `Npy`."""

    path: str
    shape: tuple[int, ...]
    dtype: DType
    description: Description
    chunks: tuple[int, ...]  # a strip or a tile
    files: tuple[str, ...]  # an OME-TIFF may span several
    directories: Array  # for each page, on the axes before a page's own: its file and its offset
    page_shape: tuple[int, ...]  # separate samples, depth, height, width and interleaved samples
    segment_bytes: int

    def read(self, box: Box) -> Array:
        outer = self.directories.ndim - 1
        inner = iter(part for part, n in zip(box[outer:], self.shape[outer:], strict=True) if n > 1)
        page_box = tuple(next(inner) if n > 1 else range(1) for n in self.page_shape)
        places = self.directories[slices(box[:outer])].reshape(-1, 2).tolist()
        block = np.empty((len(places), *map(len, page_box)), self.dtype)
        with damage(self.path, _DAMAGED), _quiet():
            by_file = itertools.groupby(zip(places, block, strict=True), lambda pair: pair[0][0])
            for file, pages in by_file:
                with _open_bare(self.files[file]) as tiff:
                    for (_, offset), out in pages:
                        tiff.filehandle.seek(offset)
                        self._read_page(library().TiffPage(tiff, index=1), page_box, out)
        return block.reshape(tuple(map(len, box)))

    def _read_page(self, page: Any, box: Box, out: Array) -> None:
        check_tags(page)
        if (page.shaped, page.dtype) != (self.page_shape, self.dtype):
            raise ValueError("its pages differ in size or type")
        file = page.parent.filehandle
        if _is_raw(page):
            out[...] = _raw(page, page.shaped, page.dataoffsets[0]).read(box)
            return
        sides = _segment_sides(page)
        # Memory was planned from the first pages' tags, and a codec allocates whatever is claimed.
        if math.prod(sides) * self.dtype.itemsize > max(self.segment_bytes, page.nbytes):
            raise ValueError("a page claims larger tiles than the others")
        counts = list(map(ceil_div, page.shaped, sides))
        if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(counts):
            raise ValueError("a page lacks some of its strips or tiles")
        for piece in tiles(box, sides):
            cell = [part.start // side for part, side in zip(piece, sides, strict=True)]
            index = int(np.ravel_multi_index(cell, counts))
            offset, length = page.dataoffsets[index], page.databytecounts[index]
            if not (offset and length):  # a sparse file leaves out what is empty
                out[slices(piece, box)] = page.nodata
                continue
            if offset + length > file.size and not page.parent.is_lsm:  # LSM states the decoded length
                raise ValueError("the file is truncated")
            file.seek(offset)
            stored = file.read(min(length, file.size - offset))
            decoded = page.decode(stored, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
            within = tuple(range(at * side, (at + 1) * side) for at, side in zip(cell, sides, strict=True))
            part = decoded[None][slices(piece, within)]
            if part.shape != tuple(map(len, piece)):
                raise ValueError("a strip or tile is smaller than its place")
            out[slices(piece, box)] = part
            del stored, decoded, part  # before the next ones are made

    def scratch_bytes(self, block_bytes: int) -> int:
        """The most memory that `read` takes beside a block of this size."""
        page_bytes = math.prod(self.page_shape) * self.dtype.itemsize
        return max(_COPIES_OF_A_SEGMENT * self.segment_bytes, min(block_bytes, page_bytes))


def library() -> Any:
    return require("tifffile", "process_volume", "batch")


@contextmanager
def _without_log() -> Iterator[None]:
    def drop(record: logging.LogRecord) -> bool:
        return False

    (logger := logging.getLogger("tifffile")).addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def _quiet() -> Any:
    """tifffile logs damage and goes on, with fewer planes or with zeros. Here it is checked for instead."""
    return _silence.held(_without_log)


def _open_bare(path: str) -> Any:
    """Without the walk over every page that some makers' files set off."""
    tiff = library().TiffFile(path, is_lsm=False, is_scanimage=False, is_ndpi=False)
    tiff.is_lsm = tiff.pages.first.is_lsm
    return tiff


def software(path: str) -> str:
    """The program that wrote a TIFF, or "" for any other file."""
    try:
        with damage(path, _DAMAGED), _quiet(), _open_bare(path) as tiff:
            return str(tiff.pages.first.software)
    except ValueError:
        return ""


def _dtype(page: Any) -> DType:
    """NumPy has two types for 64-bit integers, and Zarr does not know tifffile's."""
    return np.dtype(str(page.dtype.str))


def _is_raw(page: Any) -> bool:
    """Whether a page's values lie in the file as they would in memory."""
    is_whole = page.bitspersample == 8 * page.dtype.itemsize and all(page.dataoffsets)
    return bool(is_whole and page.is_final and not page.is_tiled)


def _raw(page: Any, shape: tuple[int, ...], start: int) -> Npy:
    file, dtype = page.parent.filehandle, _dtype(page).newbyteorder(page.parent.byteorder)
    if not isinstance(start, int | np.integer) or start < 0:  # it may come from a page that was not checked
        raise ValueError("the offset of its pixels is not a whole number")
    if file.size < (whole := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(f"the file is truncated: it has {file.size:,} of {whole:,} bytes")
    return Npy(file.path, shape, dtype, False, start)


def _segment_sides(page: Any) -> tuple[int, ...]:
    _, _, height, width, samples = page.shaped
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, samples
    return 1, 1, min(page.rowsperstrip or height, height), width, samples


def open_tiff(path: str) -> Tiff | Npy:
    tifffile = library()
    with damage(path, _DAMAGED):
        is_whole = _has_every_directory(path)
    with damage(path, _DAMAGED), _quiet(), tifffile.TiffFile(os.path.abspath(path)) as tiff:
        if tiff.pages:
            check_tags(tiff.pages.first)
        if not tiff.series:
            raise ValueError("it has no pages")
        series = max(tiff.series, key=lambda series: series.size)  # the first of equals
        page, shape, codes = series.keyframe, tuple(map(int, series.shape)), series.axes
        check_tags(page)
        if page.dtype is None or not math.prod(shape):
            raise ValueError("it has no pixels, or none of a known type")
        if tiff.is_imagej and series.kind not in ("imagej", "ome", "shaped", "mmstack"):
            raise ValueError("the file is truncated: it lacks planes that its ImageJ header counts")
        if tiff.is_ome and series.kind in ("generic", "uniform") and "BinaryOnly" not in tiff.ome_metadata:
            raise ValueError("its OME-XML is damaged, or does not fit its pages")
        pages, others = series, len(tiff.series) - 1
        if others and _is_page_by_page(tiff):
            pages = [each for each in tiff.pages if _is_alike(each.aspage(), page)]
            others = len(tiff.pages) - len(pages)
            if len(pages) > 1:
                shape, codes = (len(pages), *page.shape), "I" + page.axes
        description = tiff_metadata.described(tiff, series, _axes(codes, shape), shape)
        description = description._replace(notes=tuple(_notes(tiff, series, others)))
        is_one_run = pages is series and _is_raw(page) and not series.is_multifile and series.dataoffset
        if not is_whole and (not is_one_run or series.kind in ("generic", "uniform")):
            raise ValueError("the file is truncated: its last page links to one that is missing")
        if is_one_run:
            return _raw(page, shape, series.dataoffset)._replace(description=description)
        return _paged(tiff, pages, page, shape, description)


def _is_page_by_page(tiff: Any) -> bool:
    """Whether the series only come of how each page was saved, and are one stack."""
    return all(
        series.kind == "generic" or (series.kind == "shaped" and series.size == series.keyframe.size)
        for series in tiff.series
    )


def _is_alike(page: Any, other: Any) -> bool:
    return bool((page.shaped, page.dtype) == (other.shaped, other.dtype))


def _has_every_directory(path: str) -> bool:
    """tifffile takes a link that leads out of the file for the end, and may follow a loop for ever."""
    with open(path, "rb") as file:
        raw = exif.Directories(file)
        for tag, entry in raw.listed(raw.first):
            # OME-XML comes last in a file. Without it the stack would seem plain, with channels as depth.
            if tag == _DESCRIPTION and entry.data_at + entry.size > raw.size:
                raise ValueError("the file is truncated: its description is cut short")
        at, seen = raw.first, set()
        while at:
            if at in seen:
                raise ValueError("its pages link to each other in a loop")
            seen.add(at)
            try:
                at = 0 if raw.link(at) == raw.size else raw.next(at)  # the last link may be omitted
            except ValueError:
                return False
    return True


def _axes(codes: str, shape: Sequence[int]) -> list[Axis]:
    """A plain stack of pages is depth. Of several axes that have no names, none is guessed."""
    names = library().TIFF.AXES_NAMES
    sides = list(zip(codes, shape, strict=True))
    is_depth = sum(code in _UNNAMED and n > 1 for code, n in sides) == 1 and "Z" not in codes
    axes = []
    for code, n in sides:
        if code in _UNNAMED and n == 1:
            axes.append(Axis("other", "other"))
        elif code in _UNNAMED:
            axes.append(Axis.named("z") if is_depth else Axis())
        elif code in "TZCYXS":
            axes.append(Axis.named(code.lower()))
        else:
            axes.append(Axis(names.get(code, code), "channel" if code == "E" else "other"))
    return axes


def _notes(tiff: Any, series: Any, others: int) -> Iterator[str]:
    page = series.keyframe
    if others:
        yield f"it holds {others + 1} images, and only the first of the largest is read"
    if tiff.is_ome and series.kind in ("generic", "uniform"):
        yield "its OME-XML is in another file, so it is read as a plain stack"
    if tiff.is_imagej and "cf" in tiff.imagej_metadata:
        yield "its values are read as stored, and ImageJ's calibration of them is left out"
    if page.photometric == PALETTE:
        yield "its values are read as stored, and their color table is left out"
    elif page.photometric not in (BLACK_IS_ZERO, RGB) and not (
        page.photometric == YCBCR and page.compression in (OLD_JPEG, *JPEG)
    ):
        model = getattr(page.photometric, "name", page.photometric)
        if "PhotometricInterpretation" in page.tags and page.dtype.kind != "b":
            yield f"its values are read as stored, and their color model ({model}) is left out"


def _paged(
    tiff: Any, pages: Sequence[Any], first: Any, shape: tuple[int, ...], description: Description
) -> Tiff:
    within = [n for n in first.shaped if n > 1]
    splits = (at for at in range(len(shape) + 1) if [n for n in shape[at:] if n > 1] == within)
    if (outer := next(splits, None)) is None:
        raise ValueError(f"its pages of {first.shape} do not fit its shape {shape}")
    if len(pages) != math.prod(shape[:outer]):
        raise ValueError(f"the file is truncated: it has {len(pages)} of {math.prod(shape[:outer])} planes")
    if tiff.is_lsm and tiff.filehandle.size >= 2**32:
        raise ValueError("it is an LSM file of over 4 GB")
    files: dict[str, int] = {}
    directories = np.empty((len(pages), 2), np.int64)
    layouts = {id(first): first}
    for at, page in enumerate(pages):
        if page is None or not page.offset:
            raise ValueError(f"plane {at} is missing: is it in another file than {shown(tiff.filename)}?")
        directories[at] = files.setdefault(page.parent.filehandle.path, len(files)), page.offset
        layouts[id(page.keyframe)] = page.keyframe
    coded = [_segment_sides(page) for page in layouts.values() if not _is_raw(page)]
    sides = max(coded, key=math.prod, default=(1, 1, 1, 1, first.shaped[-1]))
    if min(sides) < 1:
        raise ValueError("its tiles are empty")
    inner = iter(side for side, n in zip(sides, first.shaped, strict=True) if n > 1)
    chunks = (*(1,) * outer, *(next(inner) if n > 1 else 1 for n in shape[outer:]))
    directories = directories.reshape(*shape[:outer], 2)
    layout = chunks, tuple(files), directories, first.shaped, math.prod(sides) * first.dtype.itemsize
    return Tiff(tiff.filehandle.path, shape, _dtype(first), description, *layout)
