"""Pooling and resizing volumes that are larger than memory."""

from __future__ import annotations

import errno
import math
import os
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

import tensorkit as tk
from tensorkit.batch import blocks, stores, workers
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.outcomes import UsageError, shown, usage_errors
from tensorkit.batch.stages import Box, Stage, Windowed
from tensorkit.batch.volume_steps import AvgPool, MaxPool, Resize3d, VolumeStep
from tensorkit.batch.walking import is_inside
from tensorkit.core import checks
from tensorkit.core.dtypes import Array, DType
from tensorkit.core.plan import ceil_div
from tensorkit.system.atomic import PathLike

_CHUNK_BYTES = 4 << 20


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
            `[depth, height, width, channels]`.
        output: A path that ends in .npy or .zarr. An array that is already there is replaced.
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
        ValueError: The input is damaged.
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
    source = stores.open_source(input)
    to_zarr = _check_output(input, output)
    with usage_errors(shown(input)):
        pipeline = _pipeline(source, steps)
    jobs, sides = _share_memory(pipeline, budget, 1 if scheduler is not None else jobs)
    shape = (*pipeline.size, *source.shape[3:])
    total = math.prod(ceil_div(n, side) for n, side in zip(pipeline.size, sides, strict=True))
    boxes = blocks.all_boxes(pipeline.size, sides, source.fortran)
    with ExitStack() as stack:
        if scheduler is None:
            results = workers.on_threads(_Task(pipeline), boxes, min(jobs, total), spare=0)
        else:
            client = stack.enter_context(workers.cluster(scheduler))
            results = workers.on_cluster(_Task(pipeline), boxes, client, "volume")
        stack.enter_context(stores.few_chunks_at_once(to_zarr or bool(source.chunks)))
        os.makedirs(os.path.dirname(output.rstrip("/" + os.sep)) or ".", exist_ok=True)
        if to_zarr:
            chunks = _chunks(shape, sides, pipeline.dtype)
            write = stack.enter_context(stores.zarr_writer(output, shape, pipeline.dtype, chunks, source))
        else:
            _check_room(output, math.prod(shape) * pipeline.dtype.itemsize)
            write = stack.enter_context(stores.npy_writer(output, shape, pipeline.dtype, source.fortran))
        done = 0
        # Only this process writes, so a worker that dies or runs twice cannot spoil the output.
        for box, block in stack.enter_context(closing(results)):
            if isinstance(block, workers.Lost):
                raise OSError(f"a block of {input} is lost: {block.cause}")
            write(box, block)
            del block
            done += 1  # noqa: SIM113  (enumerate would hold on to the block)
            if progress:
                progress(done, total)
    return shape


class _Task:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def __call__(self, box: Box) -> Array:
        tk.empty_cache()  # buffers of other blocks' sizes would pile up outside the budget
        try:
            return self.pipeline(box)
        except OSError as error:  # or the writer would put the output's name to it
            raise OSError(f"{self.pipeline.source.path}: {error.strerror or error}") from error


def _bytes(size: int | str) -> int:
    if not isinstance(size, str):
        return checks.integer(size, "max_memory", 1)
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", size.strip().lower())):
        raise ValueError(f"max_memory must be a size such as 256M or 2G, got {size!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))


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
    if exists and not (os.path.isfile(target) if extension == ".npy" else stores.is_replaceable(target)):
        raise UsageError(f"{shown(output)} exists and is not a {extension} array, so it is not replaced")
    return extension == ".zarr"


def _pipeline(source: stores.Source, steps: Sequence[VolumeStep]) -> Pipeline:
    if len(source.shape) not in (3, 4) or min(source.shape) < 1:
        raise ValueError(f"a volume must be DHW or DHWC and not empty, got shape {source.shape}")
    sides, working = source.shape[:3], blocks.working_dtype(source.dtype)
    stages: list[Stage] = []
    dtype, lean = working, True
    for step in steps:
        if not isinstance(step, AvgPool | MaxPool | Resize3d):
            raise TypeError(f"each step must be an AvgPool, MaxPool or Resize3d, got {step!r}")
        stage = step._stage(sides)
        dtype, in_c = _try_out(stage, dtype)
        _warn_of_remainder(stage, sides)
        stages.append(stage)
        sides, lean = stage.size, lean and in_c
    return Pipeline(
        source, tuple(stages), source.dtype.newbyteorder("=") if dtype == working else dtype, lean
    )


def _try_out(stage: Stage, dtype: DType) -> tuple[DType, bool]:
    """The dtype that a stage gives, and whether it has a C kernel, from computing its first voxel."""
    voxel = (range(1),) * 3
    shape = [len(stage.needs(axis, range(1))) for axis in range(3)]
    if math.prod(shape) > 2**24:
        raise ValueError(f"one voxel of the result would read {'x'.join(map(str, shape))}: use two steps")
    with tk.profile() as profile:
        result = stage.compute(tk.from_numpy(np.zeros((*shape, 1), dtype)), voxel)
    return result.dtype, all(kernel.backend == "cpu" for kernel in profile.kernels)


def _warn_of_remainder(stage: Stage, sides: tuple[int, ...]) -> None:
    if isinstance(stage, Windowed):
        left = [n - stage.needs(axis, range(stage.size[axis])).stop for axis, n in enumerate(sides)]
        if any(left):
            names = [
                f"{n} of the {name}" for n, name in zip(left, ("depth", "height", "width"), strict=True) if n
            ]
            message = f"the last {' and '.join(names)} fill no window and are left out: pad 'same' keeps them"
            warnings.warn(message, stacklevel=4)


def _share_memory(pipeline: Pipeline, budget: int, jobs: int) -> tuple[int, tuple[int, ...]]:
    """How many blocks to work on at once, and their sides. Fewer at once is better than tiny ones."""
    jobs = max(min(jobs, budget // max(4 * pipeline.memory((1, 1, 1)), 1 << 20)), 1)
    if sides := blocks.block_sides(pipeline, budget // jobs):
        return jobs, sides
    least = ceil_div(pipeline.memory((1, 1, 1)), 1024)
    hint = ", as a Zarr array is decoded in whole chunks" if pipeline.source.chunks else ""
    amount = f"{least}K" if least < 1024 else f"{ceil_div(least, 1024)}M"
    raise UsageError(f"max_memory must be at least {amount} for this job{hint}")


def _chunks(shape: tuple[int, ...], sides: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    """Chunks of a few megabytes, as near to cubes as they can be while no two blocks share one."""
    chunks = list(sides)
    while math.prod((*chunks, *shape[3:])) * dtype.itemsize > _CHUNK_BYTES:
        free = [
            axis
            for axis in range(3)
            if chunks[axis] > 1 and (sides[axis] == shape[axis] or chunks[axis] % 2 == 0)
        ]
        if not free:
            break
        longest = max(free, key=chunks.__getitem__)
        chunks[longest] = ceil_div(chunks[longest], 2)
    return (*chunks, *shape[3:])


def _check_room(output: str, needed: int) -> None:
    usage = shutil.disk_usage(os.path.dirname(os.path.realpath(output)))
    if usage.total and needed > usage.free:  # some file systems report no size at all
        words = f"the disk is too full: the result needs {needed:,} bytes, and {usage.free:,} are free"
        raise OSError(errno.ENOSPC, words, output)
