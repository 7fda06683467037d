"""What a volume job warns of: things that it can do, but that may not be what was meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.stages import Windowed
from tensorkit.batch.stores.target import Target
from tensorkit.batch.stores.zarr_input import Zarr

_MOST_LIKELY_CHANNELS = 4
_LEAST_LIKELY_WIDTH = 8
_SPACING = re.compile("resolution|spacing|voxel.?size|pixel.?size|element.?size|transform", re.IGNORECASE)


def notes(pipeline: Pipeline, target: Target, zarr_format: int | None = None) -> Iterator[str]:
    source, stages = pipeline.source, pipeline.stages
    yield from source.store.description.notes
    yield from target.description.notes
    yield from _remainders(pipeline)
    is_unnamed = len(source.shape) == 4 and not any(axis.name for axis in source.axes)
    if (
        (stages or target.description.is_image)
        and is_unnamed
        and source.shape[0] <= _MOST_LIKELY_CHANNELS < _LEAST_LIKELY_WIDTH <= source.shape[3]
    ):
        yield (
            f"the shape {source.shape} is taken as depth, height, width and channels: "
            "if channels come first, name the axes with --axes"
        )
    factors = [round(side / out, 1) for side, out in zip(source.shape, pipeline.size, strict=False)]
    if [axis.letter for axis in source.axes[:3]] == ["x", "y", "z"] and factors[0] != factors[2]:
        yield "the axes are stored as x, y, z, and windows and sizes apply in that order"
    if target.format == "zarr" and isinstance(source.store, Zarr) and pipeline.size != source.shape[:3]:
        for name in filter(_SPACING.search, source.store.attributes):
            yield f"the attribute {name!r} is copied as it is, though the size of a voxel changes"
    if target.description.is_image and source.dtype.kind != pipeline.dtype.kind == "f":
        yield f"pooled means are {pipeline.dtype}: resizing keeps {source.dtype.name}"
    if zarr_format and target.format not in ("zarr", "ome-zarr"):
        yield "--zarr-format does nothing without a .zarr output"


def _remainders(pipeline: Pipeline) -> Iterator[str]:
    sides = pipeline.source.shape[:3]
    for stage in pipeline.stages:
        if isinstance(stage, Windowed):
            left = [n - stage.needs(axis, range(stage.size[axis])).stop for axis, n in enumerate(sides)]
            parts = [
                f"{n} of the {name}" for n, name in zip(left, ("depth", "height", "width"), strict=True) if n
            ]
            if parts:
                yield f"the last {' and '.join(parts)} fill no window and are left out: pad 'same' keeps them"
        sides = stage.size
