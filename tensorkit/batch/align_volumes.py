"""Warping one volume file onto another. Both are held in memory."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorkit.batch import blocks, motions, passes
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.brightness import read_mask
from tensorkit.batch.motions import Loss, Model, Motion, Side
from tensorkit.batch.outcomes import UsageError, shown, usage_errors
from tensorkit.batch.stores import axes, units
from tensorkit.batch.stores.axes import Axis, Description
from tensorkit.batch.stores.source import Held, Source, open_source, open_store, source_of
from tensorkit.batch.stores.target import plan_target
from tensorkit.batch.stores.tiff_input import open_tiff
from tensorkit.batch.stores.zarr_input import Zarr
from tensorkit.core.dtypes import Array
from tensorkit.core.limits import host_memory
from tensorkit.core.tensor import from_numpy
from tensorkit.io import MAX_PIXELS, detect_format

_WRITING_BYTES = 256 << 20
# What the search takes at most for each voxel of either volume, beside the volumes themselves.
_MATRIX_BYTES, _DENSE_BYTES = 60, 100


class Input(NamedTuple):
    """What the caller says of the moving or the fixed file."""

    role: str
    path: str
    mask: str | None
    axes: str | None
    voxel_size: str | float | Sequence[float] | None


def is_volume(path: str) -> bool:
    """Whether it is a Zarr folder, a .npy file, or a TIFF of several planes."""
    if os.path.isdir(path):
        return True
    if detect_format(path) == "tiff":
        try:
            stack = open_tiff(path)
        except ValueError:  # reading it as an image names the damage, or copes with it
            return False
        sides = zip(stack.description.axes, stack.shape, strict=True)
        return any(n > 1 and axis.name not in ("y", "x", "s") for axis, n in sides)
    with open(path, "rb") as file:
        return file.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX)


def align_volumes(moving: Input, fixed: Input, output: str, model: Model | None, loss: Loss) -> Motion:
    """Those of one slice are registered as images are. Every check comes before any voxel is read."""
    inputs = moving, fixed
    sources = [_opened(each) for each in inputs]
    masks = [_opened_mask(each, source) for each, source in zip(inputs, sources, strict=True)]
    is_flat = sources[1].shape[0] == 1
    if is_flat != (sources[0].shape[0] == 1):
        flat, deep = (fixed, moving) if is_flat else (moving, fixed)
        raise UsageError(f"{shown(deep.path)} is a volume, and {shown(flat.path)} has only one slice")
    if model == "homography" and not is_flat:
        raise UsageError("a homography is for images: the model of volumes is affine at most, or dense")
    model = model or ("homography" if is_flat else "rigid")
    spacings, grid = ([None, None], sources[1].axes[:3]) if is_flat else _spacings(inputs, sources)
    _check_memory(sources[0], sources[1], model)
    size = sources[1].shape[:3]
    result = np.empty((*size, *sources[0].shape[3:]), sources[0].dtype.newbyteorder("="))
    planned = _plan(result, sources[0], grid, output)
    values = _read(sources[0])
    sides = []
    for source, mask, spacing in zip(sources, masks, spacings, strict=True):
        brightness = (values if source is sources[0] else _read(source)).mean(-1, np.float32)
        allowed = None if mask is None else np.asarray(_read(mask).any(-1))
        if is_flat:
            brightness, allowed = brightness[0], None if allowed is None else allowed[0]
        sides.append(Side(brightness, allowed, spacing))
    found = motions.find(sides[0], sides[1], model, loss)
    del sides, brightness, allowed
    if found.converged:
        for channel in range(values.shape[-1]):
            part = np.ascontiguousarray(values[..., channel : channel + 1], _blendable(values))
            moved = motions.warped(from_numpy(part[0] if is_flat else part), found, size[is_flat:])
            result.reshape(*size, -1)[..., channel] = moved.numpy()[..., 0]
        passes.run(planned)
    return found


def _blendable(values: Array) -> np.dtype[np.generic]:
    return np.dtype(np.uint8) if values.dtype.kind == "b" else values.dtype


def _in_zyx(source: Source) -> Source:
    """Two volumes that store their axes in different orders would be mirror images."""
    count = 3 - source.lacking
    letters = axes.spatial_letters(source.axes[source.lacking : 3])
    spatial = [at for _, at in sorted(zip(letters, source.order, strict=False), reverse=True)]
    return source._replace(order=(*spatial, *source.order[count:]))


def _opened(given: Input) -> Source:
    source = open_source(given.path, given.axes, given.voxel_size)
    for axis, count in zip(source.axes[3:], source.shape[3:], strict=True):
        if count > 1 and axis.kind in ("time", "other"):
            raise UsageError(
                f"{shown(given.path)} has {count} values along {axis.name!r}, and one volume is aligned at a "
                f"time: if they are depth or channels, name its axes with --{given.role}-axes"
            )
    with usage_errors(shown(given.path)):
        blocks.working_dtype(source.dtype)
    for note in source.store.description.notes:
        warnings.warn(f"{shown(given.path)}: {note}", stacklevel=4)
    return _in_zyx(source)


def _opened_mask(given: Input, volume: Source) -> Source | None:
    if given.mask is None:
        return None
    store = _picture(given.mask) or open_store(given.mask)
    letters = None
    if not any(axis.name for axis in store.description.axes) and len(store.shape) == 3 - volume.lacking:
        stored = sorted(volume.order[: len(store.shape)])  # a bare mask is laid out as its volume is
        letters = axes.spatial_letters([volume.store.description.axes[at] for at in stored])
    mask = _in_zyx(source_of(given.mask, store, letters))
    check_mask(given, mask.shape[:3], volume.shape[:3])
    return mask


def _picture(path: str) -> Held | None:
    """A mask for one slice may be any image file."""
    if not os.path.isfile(path) or detect_format(path) in (None, "tiff"):
        return None
    return Held(path, read_mask(path, MAX_PIXELS), Description.of_names("yx"))


def check_mask(given: Input, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        sizes = ["x".join(map(str, sides)) for sides in (shape, wanted)]
        raise UsageError(
            f"the mask {shown(given.mask or '')} is {sizes[0]}, and {shown(given.path)} is {sizes[1]}"
        )


def _spacings(
    inputs: Sequence[Input], sources: Sequence[Source]
) -> tuple[list[list[float] | None], Sequence[Axis]]:
    """Both voxel sizes in one unit, and the spatial axes that the result has."""
    grids = [source.axes[:3] for source in sources]
    known = [axes.in_one_unit(grid) is not None for grid in grids]
    if not any(known):
        if any(axis.step for grid in grids for axis in grid):
            warnings.warn(
                "neither file gives a voxel's size along all axes, so voxels are taken as cubes", stacklevel=4
            )
        return [None, None], grids[1]
    if not all(known):
        lacking, other = inputs[known.index(False)], inputs[known.index(True)]
        words = f"{shown(lacking.path)} does not give its voxel size"
        if sources[0].shape[:3] != sources[1].shape[:3]:
            raise UsageError(
                f"{words}, and {shown(other.path)} does: give it with --{lacking.role}-voxel-size"
            )
        warnings.warn(f"{words}, so it is taken as that of {shown(other.path)}", stacklevel=4)
        grids = [grids[known.index(True)]] * 2
    steps = axes.in_one_unit([*grids[0], *grids[1]])
    if steps is None:
        bare = inputs[units.is_length(grids[0][2].unit)]
        raise UsageError(
            f"the voxel sizes are in {' and in '.join(grid[2].unit or 'no unit' for grid in grids)}: "
            f"give one with a unit, as in --{bare.role}-voxel-size 2x0.5x0.5um"
        )
    return [steps[:3], steps[3:]], grids[1]


def _check_memory(moving: Source, fixed: Source, model: Model) -> None:
    voxels = [math.prod(source.shape[:3]) for source in (moving, fixed)]
    voxel_bytes = [math.prod(source.shape[3:]) * source.dtype.itemsize for source in (moving, fixed)]
    needed = sum(voxels) * (voxel_bytes[0] + (_DENSE_BYTES if model == "dense" else _MATRIX_BYTES))
    needed += voxels[1] * voxel_bytes[1]
    if needed > host_memory():
        raise UsageError(
            f"aligning these volumes takes about {needed / 1e9:,.1f} GB of memory, and there is "
            f"{host_memory() / 1e9:,.1f} GB: shrink them, as with `tensorkit volume IN OUT --resize 50%`"
        )


def _plan(result: Array, moving: Source, grid: Sequence[Axis], output: str) -> list[passes.Pass]:
    """For writing `result`, once it is filled, with the axes of `moving` and the voxel size of `grid`."""
    spatial = [
        own._replace(step=its.step, unit=its.unit, origin=its.origin)
        for own, its in zip(moving.axes, grid, strict=False)
    ]
    description = moving.store.description._replace(axes=moving.as_stored([*spatial, *moving.axes[3:]]))
    source = Source.of(
        Held(output, result[(0,) * moving.lacking].transpose(np.argsort(moving.order)), description)
    )
    with usage_errors(shown(output)):
        target = plan_target(output, source, source.shape, source.dtype, source.axes, has_levels=False)
    for note in target.description.notes:
        warnings.warn(note, stacklevel=4)
    version = moving.store.version if isinstance(moving.store, Zarr) else None
    planned = passes.plan(
        Pipeline(source, (), source.dtype, True), target, _WRITING_BYTES, 1, zarr_format=version
    )
    passes.check_room(planned, compression=1)
    return planned


def _read(source: Source) -> Array:
    """DHWC, in a dtype that tensors have."""
    values = blocks.as_working(source.read(tuple(map(range, source.shape))), source.store.path)
    return values.reshape(*source.shape[:3], -1)
