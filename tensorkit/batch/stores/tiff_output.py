"""Writing a TIFF stack. tifffile lays out an uncompressed file, and the blocks fill it in any order."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, TypeAlias

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Write
from tensorkit.batch.stores import tiff_input, tiff_metadata
from tensorkit.batch.stores.axes import Description
from tensorkit.batch.stores.npy import Npy
from tensorkit.core.dtypes import DType
from tensorkit.system.atomic import atomic_file

Flavor: TypeAlias = Literal["imagej", "ome-tiff", "plain-tiff"]

OME_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
_IMAGEJ_DTYPES = ("uint8", "uint16", "int16", "float32")
_SOFTWARE = "tensorkit volume"
_CLASSIC_BYTES = 2**32 - 2**25  # what 32-bit offsets reach, less room for the metadata
_BYTES_PER_PAGE = 1024  # at most, of its directory and its share of the OME-XML
_IMAGEJ_PLANE_BYTES = 2**31
_MAX_SIDE = 2**32 - 1
_STRIP_BYTES = 1 << 20
_RATIONAL_STEPS = 1e-4, 1e4  # the voxel sizes that ImageJ's resolution tags hold well


def check_replaceable(path: str) -> None:
    """A stack from a microscope may be the only copy, so only our own is written over."""
    if os.path.isfile(path) and os.path.getsize(path) and tiff_input.software(path) != _SOFTWARE:
        raise UsageError(
            f"{shown(path)} exists and is not a stack that tensorkit wrote, so it is not replaced"
        )


def imagej_obstacle(shape: tuple[int, ...], dtype: DType, description: Description) -> str | None:
    """What of this volume an ImageJ stack cannot hold."""
    sides = {axis.name: n for axis, n in zip(description.axes, shape, strict=True)}
    least, most = _RATIONAL_STEPS
    if dtype.name not in _IMAGEJ_DTYPES:
        return dtype.name
    if "s" in sides and (dtype.name, sides["s"]) != ("uint8", 3):
        return f"{sides['s']} samples of {dtype.name} a pixel"
    if sides["y"] * sides["x"] * sides.get("s", 1) * dtype.itemsize >= _IMAGEJ_PLANE_BYTES:
        return "a plane of 2 GB"
    if any(axis.name in ("y", "x") and not least <= (axis.step or 1) <= most for axis in description.axes):
        return "this voxel size"
    return None


@contextmanager
def tiff_writer(
    path: str, flavor: Flavor, shape: tuple[int, ...], dtype: DType, description: Description, is_big: bool
) -> Iterator[Write]:
    """The axes are named by their letters, and end in y, x and perhaps s."""
    tifffile = tiff_input.library()
    sides = {str(axis.name): n for axis, n in zip(description.axes, shape, strict=True)}
    if max(shape) > _MAX_SIDE:
        raise UsageError(f"{shown(path)}: a TIFF's sides are below 2^32, got {shape}")
    row_bytes = sides["x"] * sides.get("s", 1) * dtype.itemsize
    pages = math.prod(n for name, n in sides.items() if name in "tzc")
    is_large = pages * (sides["y"] * row_bytes + _BYTES_PER_PAGE) > _CLASSIC_BYTES
    options: dict[str, Any]
    if flavor == "imagej":  # past 4 GB, ImageJ writes only the first directory
        kind, options = (
            {"imagej": True},
            {**tiff_metadata.for_imagej(description, shape), "truncate": is_large},
        )
    else:
        kind = {"ome": flavor == "ome-tiff", "bigtiff": is_big or is_large}
        options = tiff_metadata.for_ome(description, shape, has_planes=kind["ome"])
        options["rowsperstrip"] = max(_STRIP_BYTES // row_bytes, 1)
    options["metadata"]["axes"] = "".join(sides).upper()
    options["photometric"] = "rgb" if "s" in sides else "minisblack"
    with atomic_file(path) as file:
        with tifffile.TiffWriter(tifffile.FileHandle(file, "wb", name="stack.tif"), **kind) as writer:
            start, _ = writer.write(
                shape=shape, dtype=dtype, software=_SOFTWARE, returnoffset=True, **options
            )
        yield partial(Npy(path, shape, dtype, False, start).write, file)
        check_replaceable(path)  # it may have changed since the job began
