"""Pooling, resizing, blurring and converting volumes that are larger than memory."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

from tensorkit.batch import blocks, passes, volume_notes, workers
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.outcomes import shown, usage_errors
from tensorkit.batch.spelling import memory_size
from tensorkit.batch.stages import Stage
from tensorkit.batch.steps import Blur
from tensorkit.batch.stores.snapshots import Snapshot
from tensorkit.batch.stores.source import Source, located, open_source
from tensorkit.batch.stores.target import check_output, plan_target
from tensorkit.batch.stores.tiff_input import Tiff
from tensorkit.batch.volume_steps import Blur3d, VolumeStep
from tensorkit.core import checks
from tensorkit.system.atomic import PathLike

_MAX_LEVELS = 41  # which halve the longest side that a volume may have to one voxel


def process_volume(
    input: PathLike,
    output: PathLike,
    steps: Sequence[VolumeStep | Blur] = (),
    *,
    max_memory: int | str = "1G",
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Callable[[int, int], None] | None = None,
    axes: str | None = None,
    voxel_size: str | float | Sequence[float] | None = None,
    levels: int | None = None,
    zarr_format: Literal[2, 3] | None = None,
) -> tuple[int, ...]:
    """Pool, resize, blur or convert a volume on disk, one block at a time.

    Steps act on z, y and x, and never mix times or channels. The result has the bits that the ops give
    on the whole array, and appears whole or not at all. Its voxel size follows any change of scale, and
    what its format cannot keep is named in a warning.

    Args:
        input: A TIFF stack, an OME-Zarr image, a Zarr array or a .npy file. An array that does not name
            its axes is `[depth, height, width]` or `[depth, height, width, channels]`.
        output: A path that ends in .tif (ImageJ), .ome.tif, .ome.zarr, .zarr or .npy. A plain .zarr is a bare
            array if the input is one or is .npy, and there are no `levels`. Otherwise it is OME-Zarr.
            An array that is already there is replaced, unless its folder holds other files too. A TIFF or
            an OME-Zarr image is replaced only if this function wrote it.
        steps: `AvgPool`, `MaxPool`, `Resize3d`, and `Blur3d` or `Blur` steps, applied in order. With none,
            it converts.
        max_memory: The most data held at once, in bytes or as in "256M": by the whole job, or on a
            cluster by each task.
        jobs: How many blocks to work on at once. The default is one for each core.
        scheduler: A Dask scheduler's address or a `distributed.Client`, to run on a cluster.
        progress: Called after each block with the number of blocks done and their total.
        axes: The input's axes in their stored order, such as "tzcyx", in place of the file's own names.
        voxel_size: The input's voxel size, in place of the file's own: numbers with depth first, or text
            with a unit, such as "2x0.5x0.5um".
        levels: Write an OME-Zarr pyramid of this many levels, the full-size one included. Each further
            one halves y and x by the rounded mean, and z too if that leaves the voxels nearer to cubes.
        zarr_format: 2, for OME-Zarr 0.4, or 3, for 0.5. The default is a Zarr input's own, or else 3.

    Returns:
        The shape of the result, or of its largest level.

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
        count = 1 if levels is None else checks.integer(levels, "levels", 1, _MAX_LEVELS)
        version = None if zarr_format is None else checks.integer(zarr_format, "zarr_format", 2, 3)
    jobs = workers.job_count(jobs, scheduler)
    input, output = located(input), output.rstrip("/" + os.sep) or output
    snapshot = Snapshot(input)
    source = open_source(input, axes, voxel_size)
    check_output(input, output)
    with usage_errors(shown(input)):
        pipeline = _pipeline(source, steps)
        target = plan_target(
            output, source, pipeline.shape, pipeline.dtype, pipeline.axes, levels is not None
        )
    for note in volume_notes.notes(pipeline, target, version):
        warnings.warn(note, stacklevel=2)
    planned = passes.plan(pipeline, target, budget, 1 if scheduler is not None else jobs, count, version)
    snapshot.add_chunks(source.store.files if isinstance(source.store, Tiff) else ())
    passes.check_room(planned, snapshot.stored_bytes / (math.prod(source.shape) * source.dtype.itemsize))
    passes.run(planned, snapshot, scheduler, progress)
    return target.shape


def _bytes(size: int | str) -> int:
    if not isinstance(size, str):
        return checks.integer(size, "max_memory", 1)
    with usage_errors("max_memory"):
        return memory_size(size)


def _pipeline(source: Source, steps: Sequence[VolumeStep | Blur]) -> Pipeline:
    sides, working = source.shape[:3], blocks.working_dtype(source.dtype)
    stages: list[Stage] = []
    dtype, all_in_c = working, True
    for step in steps:
        step = Blur3d(step.sigma) if isinstance(step, Blur) else step
        if not isinstance(step, VolumeStep):
            raise TypeError(f"each step must be an AvgPool, MaxPool, Resize3d or Blur3d, got {step!r}")
        stage = step._stage(sides, source)
        dtype, in_c = blocks.try_out(stage, dtype)
        stages.append(stage)
        sides, all_in_c = stage.size, all_in_c and in_c
    result = source.dtype.newbyteorder("=") if dtype == working else dtype
    return Pipeline(source, tuple(stages), result, all_in_c)
