"""Pooling and resizing volumes that are larger than memory."""

from __future__ import annotations

import errno
import math
import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from typing import Any

import numpy as np

from tensorkit.batch import axes, blocks, stores, volume_notes, workers, zarr_output
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.npy import npy_writer
from tensorkit.batch.outcomes import UsageError, shown, usage_errors
from tensorkit.batch.planning import nearest_existing
from tensorkit.batch.snapshots import Snapshot
from tensorkit.batch.spelling import memory_size
from tensorkit.batch.stages import Box, Stage
from tensorkit.batch.volume_steps import AvgPool, MaxPool, Resize3d, VolumeStep
from tensorkit.batch.walking import is_inside
from tensorkit.batch.zarr_input import Zarr
from tensorkit.core import checks
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.core.runtime import empty_cache
from tensorkit.core.tensor import from_numpy
from tensorkit.profiler import profile
from tensorkit.system.atomic import PathLike
from tensorkit.system.partials import remove_abandoned

_CHUNK_BYTES = 4 << 20
_MAX_INPUTS_PER_VOXEL = 2**24
_LEAST_BYTES_PER_JOB = 1 << 20
# A Zarr result is taken to compress as its input did, down to this share, and is refused only if it
# would still fill the free space many times over.
_BEST_COMPRESSION = 0.01
_ESTIMATE_MARGIN = 10


def process_volume(
    input: PathLike,
    output: PathLike,
    steps: Sequence[VolumeStep] = (),
    *,
    max_memory: int | str = "1G",
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Callable[[int, int], None] | None = None,
) -> tuple[int, ...]:
    """Pool or resize a volume on disk, one block at a time.

    The result has the bits that the ops give on the whole array, and appears whole or not at all.

    Args:
        input: A .npy file or a Zarr array, of shape `[depth, height, width]` or
            `[depth, height, width, channels]`. A Zarr array that names its axes may have channels
            and time anywhere: steps leave those axes alone, and the result keeps their places.
        output: A path that ends in .npy or .zarr. An array that is already there is replaced, unless
            its folder holds other files too.
        steps: `AvgPool`, `MaxPool` and `Resize3d` steps, applied in order. With none, it converts.
        max_memory: The most data held at once, in bytes or as in "256M": by the whole job, or on a
            cluster by each task.
        jobs: How many blocks to work on at once. The default is one for each core.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to run on a cluster.
        progress: Called after each block with the number of blocks done and their total.

    Returns:
        The shape of the result.

    Raises:
        UsageError: The job cannot be done as asked. Nothing has been written.
        ValueError: The input is damaged, or changed during the job.
        OSError: The output cannot be written, or the disk has no room for it.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/in.npy", np.ones((8, 6, 4), np.float32))
    ...     tk.batch.process_volume(f"{folder}/in.npy", f"{folder}/out.npy", [tk.batch.AvgPool(2)])
    (4, 3, 2)
    """
    with usage_errors():
        input, output, budget = os.fsdecode(input), os.fsdecode(output), _bytes(max_memory)
    jobs = workers.job_count(jobs, scheduler)
    input, output = stores.located(input), output.rstrip("/" + os.sep) or output
    snapshot = Snapshot(input)
    source = stores.open_source(input)
    to_zarr = _check_output(input, output)
    with usage_errors(shown(input)):
        pipeline = _pipeline(source, steps)
    for note in volume_notes.notes(pipeline, to_zarr):
        warnings.warn(note, stacklevel=2)
    jobs, sides = _share_memory(pipeline, budget, 1 if scheduler is not None else jobs)
    shape, sides = (*pipeline.size, *source.shape[3:]), (*sides, *source.channel_sides)
    snapshot.add_chunks()
    compression = snapshot.stored_bytes / (math.prod(source.shape) * source.dtype.itemsize)
    _check_room(output, math.prod(shape) * pipeline.dtype.itemsize, compression if to_zarr else None)
    total = math.prod(map(ceil_div, shape, sides))
    boxes = blocks.all_boxes(shape, sides, source.fortran)
    with ExitStack() as stack:
        if scheduler is None:
            results = workers.on_threads(_Task(pipeline), boxes, min(jobs, total), spare=0)
        else:
            client = stack.enter_context(workers.cluster(scheduler))
            results = workers.on_cluster(_Task(pipeline), boxes, client, "volume")
        write = stack.enter_context(_writer(output, to_zarr, pipeline, shape, sides))
        stored_order, done = source.as_stored(range(len(shape))), 0
        try:
            # Only this process writes, so a worker that dies or runs twice cannot spoil the output.
            for box, block in stack.enter_context(closing(results)):
                if isinstance(block, workers.Lost):
                    raise OSError(f"a block of {input} is lost: {block.cause}")
                snapshot.check()
                write(source.as_stored(box), block.transpose(stored_order))
                del block
                done += 1  # enumerate would hold on to the block
                if progress:
                    progress(done, total)
        except (OSError, ValueError):
            snapshot.check()  # which would be the true cause
            raise
        snapshot.check(chunks_too=True)
    return source.as_stored(shape)


class _Task:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def __call__(self, box: Box) -> Array:
        empty_cache()  # buffers of other blocks' sizes would pile up outside the budget
        try:
            return self.pipeline(box)
        except OSError as error:  # or the writer would put the output's name to it
            raise OSError(f"{self.pipeline.source.store.path}: {error.strerror or error}") from error


def _bytes(size: int | str) -> int:
    if not isinstance(size, str):
        return checks.integer(size, "max_memory", 1)
    with usage_errors("max_memory"):
        return memory_size(size)


def _check_output(input: str, output: str) -> bool:
    """Whether the output is a Zarr array."""
    source, target = os.path.realpath(input), os.path.realpath(output)
    exists = os.path.exists(target)
    if (
        (exists and os.path.samefile(source, target))
        or is_inside(target, source)
        or is_inside(source, target)
    ):
        raise UsageError(f"the output {shown(output)} would overwrite the input {shown(input)}")
    extension = os.path.splitext(os.path.normpath(output))[1].lower()
    if extension not in (".npy", ".zarr"):
        raise UsageError(f"the output must end in .npy or .zarr, got {shown(output)}")
    if not os.path.isdir(folder := nearest_existing(os.path.dirname(target))):
        raise UsageError(f"{shown(folder)} must be a folder for the output, and is a file")
    if os.path.islink(target):
        raise UsageError(f"the output {shown(output)} is a loop of symbolic links")
    if extension == ".zarr":
        zarr_output.check_replaceable(output)
    elif exists and not os.path.isfile(target):
        raise UsageError(f"{shown(output)} exists and is not a .npy array, so it is not replaced")
    return extension == ".zarr"


def _writer(
    output: str, to_zarr: bool, pipeline: Pipeline, shape: tuple[int, ...], sides: tuple[int, ...]
) -> AbstractContextManager[Callable[[Box, Array], None]]:
    source, dtype = pipeline.source, pipeline.dtype
    os.makedirs(os.path.dirname(output) or os.curdir, exist_ok=True)
    remove_abandoned(os.path.dirname(os.path.realpath(output)))
    if not to_zarr:
        return npy_writer(output, source.as_stored(shape), dtype, source.fortran)
    chunks = source.as_stored(_chunks(shape, sides, dtype))
    like = source.store if isinstance(source.store, Zarr) else None
    return zarr_output.zarr_writer(output, source.as_stored(shape), dtype, chunks, like)


def _pipeline(source: stores.Source, steps: Sequence[VolumeStep]) -> Pipeline:
    sides, working = source.shape[:3], blocks.working_dtype(source.dtype)
    stages: list[Stage] = []
    dtype, all_in_c = working, True
    for step in steps:
        if not isinstance(step, AvgPool | MaxPool | Resize3d):
            raise TypeError(f"each step must be an AvgPool, MaxPool or Resize3d, got {step!r}")
        _check_unmixed(step, source.names[:3], sides)
        stage = step._stage(sides)
        dtype, in_c = _try_out(stage, dtype)
        stages.append(stage)
        sides, all_in_c = stage.size, all_in_c and in_c
    result = source.dtype.newbyteorder("=") if dtype == working else dtype
    return Pipeline(source, tuple(stages), result, all_in_c)


def _check_unmixed(step: VolumeStep, names: Sequence[str | None], sides: tuple[int, ...]) -> None:
    """An array with fewer than three spatial axes has channels or time among those that steps see."""
    for axis, name in enumerate(names):
        if axes.is_separate(name) and step._mixes(axis, sides):
            window = "x".join("1" if axes.is_separate(other) else "2" for other in names)
            raise ValueError(
                f"its axes are {', '.join(map(str, names))}, and the step would mix values along {name!r}: "
                f"leave that axis as it is, with a window such as {window} or a size that keeps it"
            )


def _try_out(stage: Stage, dtype: DType) -> tuple[DType, bool]:
    """The dtype that a stage gives, and whether it has a C kernel, from computing its first voxel."""
    voxel = (range(1),) * 3
    shape = [len(stage.needs(axis, range(1))) for axis in range(3)]
    if math.prod(shape) > _MAX_INPUTS_PER_VOXEL:
        raise ValueError(f"one voxel of the result would read {'x'.join(map(str, shape))}: use two steps")
    with profile() as recorded:
        result = stage.compute(from_numpy(np.zeros((*shape, 1), dtype)), voxel)
    return result.dtype, all(kernel.backend == "cpu" for kernel in recorded.kernels)


def _share_memory(pipeline: Pipeline, budget: int, jobs: int) -> tuple[int, tuple[int, ...]]:
    """How many blocks to work on at once, and their sides. Fewer at once is better than tiny ones."""
    jobs = max(min(jobs, budget // max(4 * pipeline.memory((1, 1, 1)), _LEAST_BYTES_PER_JOB)), 1)
    if sides := blocks.block_sides(pipeline, budget // jobs):
        return jobs, sides
    least = ceil_div(pipeline.memory((1, 1, 1)), 1024)
    hint = ", as a Zarr array is decoded in whole chunks" if pipeline.source.chunks else ""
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


def _check_room(output: str, size: int, compression: float | None) -> None:
    """Refuse a result of `size` bytes that cannot fit. `compression` is the input's, for a Zarr result."""
    usage = shutil.disk_usage(nearest_existing(os.path.dirname(os.path.realpath(output))))
    if not usage.total:  # some file systems report no size at all
        return
    likely = size if compression is None else size * min(max(compression, _BEST_COMPRESSION), 1)
    words = (
        f"needs {size:,} bytes{'' if compression is None else ' uncompressed'}, and {usage.free:,} are free"
    )
    if likely > usage.free * (1 if compression is None else _ESTIMATE_MARGIN):
        raise OSError(errno.ENOSPC, f"the disk is too full: the result {words}", output)
    if likely > usage.free:
        warnings.warn(f"the result may not fit on the disk: it {words}", stacklevel=3)
