"""The output of a volume job: its format, the order of its axes, and what it cannot hold."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.planning import nearest_existing
from tensorkit.batch.stores import axes, tiff_output, units, zarr_output
from tensorkit.batch.stores.axes import Axis, Channel, Description
from tensorkit.batch.stores.source import Source
from tensorkit.batch.walking import is_inside
from tensorkit.core.dtypes import Array, DType

Item = TypeVar("Item")
Format: TypeAlias = Literal["npy", "zarr", "ome-zarr", tiff_output.Flavor]

BIGTIFF_ENDINGS = (".btf", ".tf8")
_ENDINGS: dict[str, Format] = {
    ".npy": "npy",
    ".ome.zarr": "ome-zarr",
    ".zarr": "zarr",
    **dict.fromkeys((".ome.tif", ".ome.tiff", *BIGTIFF_ENDINGS), "ome-tiff"),
    **dict.fromkeys((".tif", ".tiff"), "imagej"),
}
_RGB = (Channel("red", "FF0000"), Channel("green", "00FF00"), Channel("blue", "0000FF"))


class Target(NamedTuple):
    path: str
    format: Format
    order: tuple[int, ...]  # for each written axis, its place among those that steps see
    shape: tuple[int, ...]
    dtype: DType
    description: Description  # with notes of what is not kept

    def arranged(self, seen: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(seen[at] for at in self.order)

    def arranged_block(self, block: Array) -> Array:
        """The axes that are not written have one value."""
        dropped = [at for at in range(block.ndim) if at not in self.order]
        arranged: Array = block.transpose(*dropped, *self.order)[(0,) * len(dropped)]
        return arranged


def format_of(path: str) -> Format | None:
    name = os.path.normpath(path).lower()
    return next((format for ending, format in _ENDINGS.items() if name.endswith(ending)), None)


def check_output(input: str, output: str) -> None:
    source, target = os.path.realpath(input), os.path.realpath(output)
    exists = os.path.exists(target)
    if (
        (exists and os.path.samefile(source, target))
        or is_inside(target, source)
        or is_inside(source, target)
    ):
        raise UsageError(f"the output {shown(output)} would overwrite the input {shown(input)}")
    if not (format := format_of(output)):
        raise UsageError(
            f"the output must end in .npy, .zarr, .ome.zarr, .tif or .ome.tif, got {shown(output)}"
        )
    if not os.path.isdir(folder := nearest_existing(os.path.dirname(target))):
        raise UsageError(f"{shown(folder)} must be a folder for the output, and is a file")
    if os.path.islink(target):
        raise UsageError(f"the output {shown(output)} is a loop of symbolic links")
    if format in ("zarr", "ome-zarr"):
        zarr_output.check_replaceable(output)
    elif exists and not os.path.isfile(target):
        kind = "a .npy array" if format == "npy" else "a TIFF"
        raise UsageError(f"{shown(output)} exists and is not {kind}, so it is not replaced")
    elif format != "npy":
        tiff_output.check_replaceable(output)


def plan_target(
    path: str, source: Source, shape: tuple[int, ...], dtype: DType, seen: Sequence[Axis], has_levels: bool
) -> Target:
    """For a result of this shape and these axes, in the order that steps see them."""
    format, stated = format_of(path), source.store.description
    assert format  # `check_output` has passed
    if format == "zarr" and (has_levels or stated.is_image):
        format = "ome-zarr"
    if has_levels and format != "ome-zarr":
        raise ValueError(
            f"levels are written as OME-Zarr, so the output must end in .zarr, got {shown(path)}"
        )
    order = source.as_stored(range(len(shape)))
    if format in ("npy", "zarr"):
        kept = tuple(seen[at] for at in order)
        description = Description(kept, notes=tuple(_lost_in_array(format, kept, stated.channels)))
        return Target(path, format, order, tuple(shape[at] for at in order), dtype, description)
    letters = _letters(source, shape, format)
    notes = [
        f"the axis {seen[at].name!r} is written as {letter}"
        for at, letter in letters.items()
        if seen[at].name and seen[at].letter not in (letter, "s")
    ]
    ranks = "tczyx" if format == "ome-zarr" else "tzcyxs"
    order = tuple(sorted(letters, key=lambda at: ranks.index(letters[at])))
    kept = tuple(seen[at]._replace(name=letters[at], kind=Axis.named(letters[at]).kind) for at in order)
    channels = stated.channels
    if format == "ome-zarr" and [shape[at] for at in order if seen[at].letter == "s"] == [3]:
        channels = channels or _RGB
    if dtype.kind == "b":
        dtype = np.dtype(np.uint8)
        notes.append("booleans are written as uint8, 0 and 1")
    description = Description(kept, channels, is_image=True, notes=tuple(notes))
    target = Target(path, format, order, tuple(shape[at] for at in order), dtype, description)
    return target if format == "ome-zarr" else _as_tiff(target)


def _letters(source: Source, shape: tuple[int, ...], format: Format) -> dict[int, str]:
    """Which of t, c, z, y, x and s each axis is, by its place among those that steps see."""
    seen = source.axes
    spatial = range(min(source.lacking, 1), 3)
    letters = dict(zip(spatial, axes.spatial_letters([seen[at] for at in spatial]), strict=True))
    for at, axis in list(enumerate(seen))[3:]:
        is_color = format != "ome-zarr" and axis.letter == "s" and shape[at] in (3, 4)
        letter = "s" if is_color else "t" if axis.kind == "time" else "c"
        is_taken = letter in letters.values() or axis.kind in ("other", "space")
        if is_taken and shape[at] > 1:
            raise ValueError(
                f"its axes are {axes.listed(source.store.description.axes)}, and the output holds only time, "
                "channels, z, y and x: rename them with --axes, or write .npy"
            )
        if not is_taken:
            letters[at] = letter
    return letters


def _lost_in_array(format: Format, kept: Sequence[Axis], channels: Sequence[Channel]) -> Iterator[str]:
    lost = {
        f"axis names ({axes.listed(kept)})": format == "npy" and any(axis.name for axis in kept),
        "voxel size": any(axis.step for axis in kept if axis.kind != "time"),
        "time step": any(axis.step for axis in kept if axis.kind == "time"),
        "channel names": any(channel.name for channel in channels),
    }
    if words := ", ".join(what for what, is_lost in lost.items() if is_lost):
        holder = "a .npy file" if format == "npy" else "a bare Zarr array"
        yield f"{holder} does not keep the {words}: .ome.zarr and .ome.tif do"


def _as_tiff(target: Target) -> Target:
    """In the first kind of TIFF, from the one that its name asks for, that holds it."""
    format, description, dtype = target.format, target.description, target.dtype
    notes, kept = list(description.notes), []
    for axis in description.axes:
        is_time = axis.kind == "time"
        if axis.step and not (units.is_time(axis.unit) if is_time else units.is_length(axis.unit or "meter")):
            what = "time step" if is_time else f"voxel size along {axis.name}"
            notes.append(f"the {what} is left out, as a TIFF does not know its unit ({axis.unit or 'none'})")
            axis = Axis(axis.name, axis.kind)
        kept.append(axis)
    description = description._replace(axes=tuple(kept))
    if "s" in (names := [axis.name for axis in kept]) and "c" not in names:
        description = description._replace(channels=())
    if dtype.name not in tiff_output.OME_DTYPES:
        if ".ome." in os.path.basename(target.path).lower():
            raise ValueError(f"OME-TIFF cannot hold {dtype.name}: write .ome.zarr, or a plain .tif")
        format = "plain-tiff"
        notes.append(f"ImageJ and OME-TIFF cannot hold {dtype.name}, so only tifffile will see its metadata")
    elif format == "imagej" and (obstacle := tiff_output.imagej_obstacle(target.shape, dtype, description)):
        format = "ome-tiff"
        notes.append(f"an ImageJ stack cannot hold {obstacle}, so it is written as OME-TIFF")
    return target._replace(format=format, description=description._replace(notes=tuple(notes)))
