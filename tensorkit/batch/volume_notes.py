"""What a volume job warns of: things that it can do, but that may not be what was meant."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tensorkit.batch import axes
from tensorkit.batch.blocks import Pipeline
from tensorkit.batch.stages import Windowed
from tensorkit.batch.zarr_input import Zarr

_MOST_LIKELY_CHANNELS = 4
_LEAST_LIKELY_WIDTH = 8
_SPACING = re.compile("resolution|spacing|voxel.?size|pixel.?size|element.?size|transform", re.IGNORECASE)


def notes(pipeline: Pipeline, to_zarr: bool) -> Iterator[str]:
    source, stages = pipeline.source, pipeline.stages
    yield from _remainders(pipeline)
    is_unnamed = len(source.shape) == 4 and not any(source.names)
    if (
        stages
        and is_unnamed
        and source.shape[0] <= _MOST_LIKELY_CHANNELS < _LEAST_LIKELY_WIDTH <= source.shape[3]
    ):
        yield (
            f"the shape {source.shape} is taken as depth, height, width and channels: "
            "if channels come first, move them last, or name the axes in a Zarr array"
        )
    factors = [round(side / out, 1) for side, out in zip(source.shape, pipeline.size, strict=False)]
    if axes.is_width_first(source.names) and factors[0] != factors[2]:
        yield "the axes are stored as x, y, z, and windows and sizes apply in that order"
    if to_zarr and isinstance(source.store, Zarr) and pipeline.size != source.shape[:3]:
        for name in filter(_SPACING.search, source.store.attributes):
            yield f"the attribute {name!r} is copied as it is, though the size of a voxel changes"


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
