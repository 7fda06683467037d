"""Windowed ops on Dask arrays."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorkit.batch.stages import Haloed, Resized, Stage, Windowed, spatial
from tensorkit.core import checks
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import ceil_div
from tensorkit.core.runtime import get_backend, use_backend
from tensorkit.core.tensor import Tensor, tensor
from tensorkit.system.extras import require

# The ops by name, and how many spatial axes each has.
_STRIDED = {
    **dict.fromkeys(("avg_pool", "max_pool", "dilation2d", "erosion2d", "conv2d", "depthwise_conv2d"), 2),
    **dict.fromkeys(("avg_pool3d", "max_pool3d", "conv3d"), 3),
}
_PASSES = {"dilate": 1, "erode": 1, "opening": 2, "closing": 2}
_PASSES |= {f"{name}3d": passes for name, passes in _PASSES.items()}
_OTHERS = ("gaussian_blur", "gaussian_blur3d", "box_blur", "median_filter", "resize3d")
_RANKS = {**_STRIDED, **{name: 3 if name.endswith("3d") else 2 for name in (*_PASSES, *_OTHERS)}}


def map_windowed(op: Callable[..., Tensor], x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Apply a windowed op to a Dask array, lazily, with the overlap that each chunk needs.

    Any chunks, strides and padding work. Convolutions equal the op on the whole array to rounding,
    and the other ops bit for bit.

    Args:
        op: `avg_pool`, `max_pool`, `avg_pool3d`, `max_pool3d`, `dilation2d`, `erosion2d`, `conv2d`,
            `depthwise_conv2d` or `conv3d`; or from `tk.image`, `dilate`, `erode`, `opening`, `closing`,
            `gaussian_blur` or their `3d` forms, `box_blur`, `median_filter` or `resize3d`.
        x: A Dask array: HW, HWC or NHWC for a 2-D op, and DHW, DHWC or NDHWC for a 3-D one.
        *args: The op's arguments after its first.
        **kwargs: The op's keyword arguments.

    Returns:
        A Dask array with the shape and dtype of `op(x, *args, **kwargs)`. If `x` has no channel
        axis, a result of one channel has none either.

    >>> import dask.array as da
    >>> x = da.ones((8, 8, 8), chunks=3, dtype="float32")
    >>> tk.batch.map_windowed(tk.avg_pool3d, x, 3, 2, "same").compute().shape
    (4, 4, 4)
    """
    da = require("dask.array", "map_windowed", "batch")
    with checks.named_errors("map_windowed"):
        name = getattr(op, "__name__", "")
        if name not in _RANKS or not getattr(op, "__module__", "").startswith("tensorkit.ops."):
            raise ValueError(f"op must be one of {', '.join(_RANKS)}, got {op!r}")
        if not isinstance(x, da.Array):
            raise TypeError(f"x must be a Dask array, got {type(x).__name__}")
        rank = _RANKS[name]
        if not rank <= x.ndim <= rank + 2 or not all(n > 0 for n in x.shape):
            raise ValueError(f"x must have rank {rank} to {rank + 2} and known sides above 0, got {x.shape}")
        bound = inspect.signature(op).bind(x, *args, **kwargs)
        bound.apply_defaults()
        for key, value in bound.arguments.items():
            checks.not_followed(value, key)  # a Dask array carries no gradient
        options = {key: _plain(value) for key, value in list(bound.arguments.items())[1:]}
        bare, first = x.ndim == rank, int(x.ndim == rank + 2)
        x = (x[..., None] if bare else x).rechunk({-1: -1})
        stage = _stage(name, op, x.shape[first:-1], options)
        voxel = [len(stage.needs(axis, range(1))) for axis in range(rank)]
        sample = stage.compute(np.zeros((*voxel, x.shape[-1]), x.dtype), (range(1),) * rank)
    cuts = [_cuts(chunks, out) for chunks, out in zip(x.chunks[first:-1], stage.size, strict=True)]
    for axis, parts in enumerate(cuts):
        x = _overlapped(da, x, first + axis, [stage.needs(axis, part) for part in parts])
    chunks = (*x.chunks[:first], *(tuple(map(len, parts)) for parts in cuts), sample.shape[-1:])
    meta = np.empty((0,) * x.ndim, sample.dtype)
    result = da.map_blocks(_Chunk(stage, cuts, first), x, chunks=chunks, meta=meta, token=name)
    return result[..., 0] if bare and sample.shape[-1] == 1 else result


def _plain(value: Any) -> Any:
    """A filter as a copy that later edits cannot reach, and that can go to another process."""
    return np.array(value) if isinstance(value, Tensor | np.ndarray) else copy.deepcopy(value)


def _stage(name: str, op: Callable[..., Tensor], sides: tuple[int, ...], options: dict[str, Any]) -> Stage:
    if name == "resize3d":
        size = checks.integers(options["size"], "size", 3, 1)
        return Resized(sides, size, options["method"], options["antialias"])
    rank, whole = len(sides), partial(op, **options)
    if name.startswith("gaussian_blur"):
        whole(np.zeros((1,) * rank, np.float32))  # checks the numbers that the radius comes from
        reach = 4 * np.asarray(options["sigma"]) + 1 if options["radius"] is None else options["radius"]
        return Haloed(sides, tuple(int(n) for n in np.broadcast_to(reach, rank)), whole)
    if name in ("box_blur", "median_filter"):
        taps = checks.integers(options["size"], "size", rank, 1)
        # The box blur adds floats in blocks of its size, counted from the first pixel.
        return Haloed(sides, tuple(n // 2 for n in taps), whole, taps if name == "box_blur" else ())
    if name in _PASSES:
        footprint = np.asarray(options["footprint"])
        taps = footprint.shape if footprint.ndim == rank else checks.integers(footprint, "footprint", rank, 1)
        return Haloed(sides, tuple(_PASSES[name] * (n // 2) for n in taps), whole)
    taps = options["filter_size"] if "filter_size" in options else np.shape(options["filter"])[: len(sides)]
    if name == "erosion2d" and np.ndim(options["filter"]) == 2:
        options["filter"] = np.asarray(tensor(options["filter"]))[..., None]
    pad, rounding = options.pop("pad"), options.pop("dim_rounding_mode", None)
    dilations = options.get("dilations", 1)
    return Windowed.resolve(partial(op, **options), sides, taps, options["strides"], pad, dilations, rounding)


def _cuts(chunks: Sequence[int], out: int) -> list[range]:
    """The chunks of a result's axis: in proportion to the input's, and even, as Zarr wants them."""
    step = ceil_div(max(chunks) * out, sum(chunks))
    return [range(start, min(start + step, out)) for start in range(0, out, step)]


def _overlapped(da: Any, x: Any, axis: int, parts: Sequence[range]) -> Any:
    """`x` with each of `parts` as one chunk. Dask drops empty chunks, so those get a value to ignore."""
    last = x.shape[axis] - 1
    kept = [slice(min(part.start, last), max(part.stop, min(part.start, last) + 1)) for part in parts]
    return da.concatenate([x[(slice(None),) * axis + (part,)].rechunk({axis: -1}) for part in kept], axis)


class _Chunk:
    def __init__(self, stage: Stage, cuts: list[list[range]], first: int) -> None:
        self.stage, self.cuts, self.first, self.backend = stage, cuts, first, get_backend()

    def __call__(self, block: Array, block_id: Sequence[int] = ()) -> Array:
        box = tuple(parts[i] for parts, i in zip(self.cuts, block_id[self.first :], strict=False))
        needed = [range(len(self.stage.needs(axis, part))) for axis, part in enumerate(box)]
        with use_backend(self.backend):
            result = self.stage.compute(spatial(block, needed), box)
        return result.copy()  # Dask's users expect a writable array
