"""A volume job as passes over the data: one for the result, and one for each further level of a pyramid."""

from __future__ import annotations

import errno
import math
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple

import numpy as np

from tensorkit.batch import blocks, pyramids, workers
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.outcomes import UsageError
from tensorkit.batch.planning import nearest_existing
from tensorkit.batch.stages import Box, Write
from tensorkit.batch.stores import ome_zarr, zarr_input, zarr_output
from tensorkit.batch.stores.axes import real
from tensorkit.batch.stores.npy import npy_writer
from tensorkit.batch.stores.snapshots import Snapshot
from tensorkit.batch.stores.source import Source
from tensorkit.batch.stores.target import BIGTIFF_ENDINGS, Target
from tensorkit.batch.stores.tiff_output import tiff_writer
from tensorkit.batch.stores.zarr_input import Zarr
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.core.runtime import empty_cache
from tensorkit.system.partials import remove_abandoned

_CHUNK_BYTES = 4 << 20
_VOLUME_CHUNK, _PLANE_CHUNK = (16, 256, 256), (1, 1024, 1024)  # of OME-Zarr, which viewers fetch one by one
_CHUNKS_PER_BUDGET = 32  # leaves the next level room to decode them
_LEAST_BYTES_PER_JOB = 1 << 20
# A Zarr result is taken to compress as its input did, down to this share, and is refused only if it
# would still fill the free space many times over.
_BEST_COMPRESSION = 0.01
_ESTIMATE_MARGIN = 10


class Pass(NamedTuple):
    pipeline: Pipeline
    target: Target
    jobs: int  # how many blocks to work on at once
    sides: tuple[int, ...]  # of a block, in the order that steps see
    array: Zarr | None  # what it writes, if that is Zarr, with a path inside the output

    @property
    def block_count(self) -> int:
        return math.prod(map(ceil_div, self.pipeline.shape, self.sides))


def plan(
    pipeline: Pipeline,
    target: Target,
    budget: int,
    jobs: int,
    levels: int = 1,
    zarr_format: int | None = None,
) -> list[Pass]:
    """Every pass, so that one that cannot be done is refused before any work."""
    like = pipeline.source.store if isinstance(pipeline.source.store, Zarr) else None
    version = zarr_format or (like.version if like else 3)
    fill_value = like.fill_value if like else 0
    if fill_value is None and (version > 2 or target.format == "ome-zarr"):
        fill_value = 0
    if target.format != "ome-zarr":
        jobs, sides = _share_memory(pipeline, budget, jobs, (1, 1, 1))
        sides, array = (*sides, *pipeline.source.channel_sides), None
        if target.format == "zarr":
            chunks = target.arranged(_chunks(pipeline.shape, sides, target.dtype))
            stored = None, version, like.attributes if like else {}, fill_value
            array = Zarr("", target.shape, target.dtype, target.description, chunks, *stored)
        return [Pass(pipeline, target, jobs, sides, array)]
    # OME-Zarr gives every axis a scale, which is 1 where none is known.
    axes = tuple(axis._replace(step=axis.step or 1.0) for axis in target.description.axes)
    known = {axis.step is None for axis in target.description.axes if axis.kind == "space"}
    passes = []
    for level in range(levels):
        level_jobs, sides, chunks = _tiled(pipeline, target, budget, jobs)
        description = target.description._replace(axes=axes)
        array = Zarr(
            str(level), target.shape, target.dtype, description, chunks, None, version, {}, fill_value
        )
        passes.append(Pass(pipeline, target, level_jobs, sides, array))
        if level + 1 < levels:
            source = Source.of(array)
            if source.shape[1:3] == (1, 1):
                raise UsageError(f"levels must be at most {level + 1} here: that level is one voxel across")
            pipeline = pyramids.halving(source, may_halve_depth=len(known) == 1)
            target = target._replace(order=source.as_stored(range(len(source.shape))))
            target, axes = (
                target._replace(shape=target.arranged(pipeline.shape)),
                target.arranged(pipeline.axes),
            )
    return passes


def _tiled(
    pipeline: Pipeline, target: Target, budget: int, jobs: int
) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """For a level of OME-Zarr: how many blocks at once, their sides, and the chunks that they are made of."""
    size = pipeline.size
    grain = list(map(min, _PLANE_CHUNK if size[0] == 1 else _VOLUME_CHUNK, size))
    most = min(budget // (jobs * _CHUNKS_PER_BUDGET), _CHUNK_BYTES) // target.dtype.itemsize
    most = max(min(most, math.prod(grain)), 1)
    while math.prod(grain) > most or (max(grain) > 1 and pipeline.memory(grain) > budget // jobs):
        longest = grain.index(max(grain))
        grain[longest] = ceil_div(grain[longest], 2)
    jobs, sides = _share_memory(pipeline, budget, jobs, grain)
    chunks = list(map(min, grain, sides))
    while 2 * math.prod(chunks) <= most:  # thin blocks, as strips give, would make tiny chunks
        if not (free := [at for at in range(3) if 2 * chunks[at] <= sides[at]]):
            break
        chunks[min(free, key=chunks.__getitem__)] *= 2
    sides = tuple(
        side if side == n else side - side % chunk for side, n, chunk in zip(sides, size, chunks, strict=True)
    )
    others = pipeline.source.channel_sides
    return jobs, (*sides, *others), target.arranged((*chunks, *(1,) * len(others)))


def _share_memory(
    pipeline: Pipeline, budget: int, jobs: int, grain: Sequence[int]
) -> tuple[int, tuple[int, ...]]:
    """How many blocks to work on at once, and their sides. Fewer at once is better than tiny ones."""
    jobs = max(min(jobs, budget // max(4 * pipeline.memory((1, 1, 1)), _LEAST_BYTES_PER_JOB)), 1)
    if sides := blocks.block_sides(pipeline, budget // jobs, grain):
        return jobs, sides
    least = ceil_div(pipeline.memory((1, 1, 1)), 1024)
    parts = "a Zarr array is decoded in whole chunks"
    if not isinstance(pipeline.source.store, Zarr):
        parts = "a TIFF is decoded in whole strips or tiles"
    hint = f", as {parts}" if pipeline.source.chunks else ""
    amount = f"{least}K" if least < 1024 else f"{ceil_div(least, 1024)}M"
    unit = f" (a number without a unit is in bytes: did you mean {budget}M?)" if budget <= 4096 else ""
    raise UsageError(f"max_memory must be at least {amount} for this job{hint}{unit}")


def _chunks(shape: tuple[int, ...], sides: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    """Chunks of a few megabytes, as near to cubes as they can be while no two blocks share one."""
    chunks = list(sides)
    while math.prod(chunks) * dtype.itemsize > _CHUNK_BYTES:
        free = [
            axis
            for axis in range(3)
            if chunks[axis] > 1 and (sides[axis] == shape[axis] or chunks[axis] % 2 == 0)
        ]
        if not free:
            break
        longest = max(free, key=chunks.__getitem__)
        chunks[longest] = ceil_div(chunks[longest], 2)
    return tuple(chunks)


def check_room(passes: Sequence[Pass], compression: float) -> None:
    """Refuse a result that cannot fit. `compression` is the input's, and counts for a Zarr result."""
    output, is_zarr = passes[0].target.path, passes[0].array is not None
    size = sum(math.prod(each.target.shape) * each.target.dtype.itemsize for each in passes)
    usage = shutil.disk_usage(nearest_existing(os.path.dirname(os.path.realpath(output))))
    if not usage.total:  # some file systems report no size at all
        return
    likely = size * min(max(compression, _BEST_COMPRESSION), 1) if is_zarr else size
    words = f"needs {size:,} bytes{' uncompressed' * is_zarr}, and {usage.free:,} are free"
    if likely > usage.free * (_ESTIMATE_MARGIN if is_zarr else 1):
        raise OSError(errno.ENOSPC, f"the disk is too full: the result {words}", output)
    if likely > usage.free:
        warnings.warn(f"the result may not fit on the disk: it {words}", stacklevel=3)


def run(
    passes: Sequence[Pass],
    snapshot: Snapshot | None = None,
    scheduler: Any = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write the output, whole or not at all. It fails if the input of `snapshot` changes meanwhile."""
    output, done, total = passes[0].target.path, 0, sum(each.block_count for each in passes)
    check = snapshot.check if snapshot else lambda chunks_too=False: None
    with ExitStack() as stack:
        client = None if scheduler is None else stack.enter_context(workers.cluster(scheduler))
        os.makedirs(os.path.dirname(output) or os.curdir, exist_ok=True)
        remove_abandoned(os.path.dirname(os.path.realpath(output)))
        for each, write in stack.enter_context(_writers(passes)):
            boxes = blocks.all_boxes(each.pipeline.shape, each.sides, each.pipeline.source.fortran)
            if client is None:
                jobs = min(each.jobs, each.block_count)
                results = workers.on_threads(_Task(each.pipeline), boxes, jobs, spare=0)
            else:
                results = workers.on_cluster(_Task(each.pipeline), boxes, client, "volume")
            try:
                # Only this process writes, so a worker that dies or runs twice cannot spoil the output.
                for box, block in stack.enter_context(closing(results)):
                    if isinstance(block, workers.Lost):
                        raise OSError(f"a block of {each.pipeline.source.store.path} is lost: {block.cause}")
                    check()
                    write(each.target.arranged(box), each.target.arranged_block(block))
                    del block
                    done += 1  # enumerate would hold on to the block
                    if progress:
                        progress(done, total)
            except (OSError, ValueError):
                check()  # which would be the true cause
                raise
        check(chunks_too=True)


class _Task:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def __call__(self, box: Box) -> Array:
        empty_cache()  # buffers of other blocks' sizes would pile up outside the budget
        try:
            return self.pipeline(box)
        except OSError as error:  # or the writer would put the output's name to it
            raise OSError(f"{self.pipeline.source.store.path}: {error.strerror or error}") from error


@contextmanager
def _writers(passes: Sequence[Pass]) -> Iterator[list[tuple[Pass, Write]]]:
    """Each pass, and what writes its blocks."""
    first, target = passes[0], passes[0].target
    if target.format == "npy":
        is_fortran = first.pipeline.source.is_stored_reversed
        with npy_writer(target.path, target.shape, target.dtype, is_fortran) as write:
            yield [(first, write)]
    elif target.format == "zarr" or target.format == "ome-zarr":
        with zarr_output.hidden_folder(target.path) as folder:
            arrays = [
                each.array._replace(path=os.path.join(folder, each.array.path))
                for each in passes
                if each.array
            ]
            writes = [zarr_output.create_array(array, folder) for array in arrays]
            if target.format == "zarr":
                yield [(first, writes[0])]
                return
            ranges = _Ranges(target, writes[0])
            later = [_reading(each, array) for each, array in zip(passes[1:], arrays, strict=False)]
            yield [(first, ranges), *zip(later, writes[1:], strict=True)]
            # This comes last, so that not even the hidden folder of a killed job is an image.
            levels, version = [array.description.axes for array in arrays], arrays[0].version
            attributes = ome_zarr.attributes(levels, target.description.channels, ranges.found(), version)
            zarr_output.create_group(folder, version, attributes)
            if not all(zarr_input.is_zarr(array.path) for array in arrays):
                raise OSError(f"{target.path}: its hidden folder was removed during the job")
    else:
        layout = target.format, target.shape, target.dtype, target.description
        with tiff_writer(target.path, *layout, target.path.lower().endswith(BIGTIFF_ENDINGS)) as write:
            yield [(first, write)]


def _reading(level: Pass, array: Zarr) -> Pass:
    return level._replace(pipeline=level.pipeline._replace(source=Source.of(array)))


class _Ranges:
    """Writes blocks, and notes each named channel's least and greatest value, which OME-Zarr must state."""

    def __init__(self, target: Target, write: Write) -> None:
        names = [axis.name for axis in target.description.axes]
        self._write, self._axis = write, names.index("c") if "c" in names else None
        self._least, self._most = np.full((2, len(target.description.channels)), np.nan)

    def __call__(self, box: Box, block: Array) -> None:
        self._write(box, block)
        if len(self._least):
            at = [0] if self._axis is None else box[self._axis]
            others = tuple(axis for axis in range(block.ndim) if axis != self._axis)
            for found, extreme in ((self._least, np.fmin), (self._most, np.fmax)):
                found[at] = extreme(found[at], extreme.reduce(block, others))

    def found(self) -> list[tuple[float, float]]:
        return [
            (real(low) or 0.0, real(high) or 0.0) for low, high in zip(self._least, self._most, strict=True)
        ]
