"""Reading boxes of a Zarr array, in bounded memory."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box, slices, tiles
from tensorkit.batch.stores import ome_zarr
from tensorkit.batch.stores.axes import Description
from tensorkit.batch.stores.errors import damage
from tensorkit.batch.workers import SharedSetting
from tensorkit.core.dtypes import Array, DType
from tensorkit.system.extras import install_command, require

METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs")
NAMES_ATTRIBUTE = "_ARRAY_DIMENSIONS"  # where xarray names the axes in version 2
CHUNKS_AT_ONCE = 2  # that are decoded or encoded for one block

_COPIES_OF_A_CHUNK = 3  # stored, decoded, and one between two codecs
_BOOKKEEPING_BYTES = 4096  # Zarr's objects for each chunk of one read
_READS_PER_BLOCK = 4
_SMALL_READ_BYTES = 64 << 10
_INDEX_BYTES = 16  # for each chunk of a shard
_DAMAGED = "its Zarr metadata is damaged or not supported"

_concurrency = SharedSetting()


class Zarr(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: DType
    description: Description
    chunks: tuple[int, ...]  # the unit of decoding: the inner ones, if it is sharded
    shards: tuple[int, ...] | None
    version: int
    attributes: dict[str, Any]
    fill_value: Any

    def read(self, box: Box, order: Sequence[int]) -> Array:
        """The box, with its axes in `order`.

        It is read in pieces: Zarr holds all the chunks that one read needs of a shard at once.
        """
        block = np.empty([len(box[axis]) for axis in order], self.dtype)
        as_stored = block.transpose(np.argsort(order))
        array = open_node(self.path)
        buffer_type = library().core.buffer.default_buffer_prototype().nd_buffer
        with (
            _concurrency.held(lambda: library().config.set({"async.concurrency": CHUNKS_AT_ONCE})),
            damage(self.path, "a chunk is damaged"),
        ):
            for piece in tiles(box, self._piece_sides(box, block.nbytes)):
                out = buffer_type.from_numpy_array(as_stored[slices(piece, box)])
                array.get_basic_selection(slices(piece), out=out)
        return block

    def scratch_bytes(self, block_bytes: int) -> int:
        """The most memory that `read` takes beside a block of this size."""
        chunk = math.prod(self.chunks) * self.dtype.itemsize
        total = _COPIES_OF_A_CHUNK * CHUNKS_AT_ONCE * chunk
        if self.shards:  # a piece as stored and as decoded, and the shard's index
            index = _INDEX_BYTES * math.prod(self.shards) // math.prod(self.chunks)
            return total + 2 * (block_bytes // _READS_PER_BLOCK + CHUNKS_AT_ONCE * index)
        return total + block_bytes // _READS_PER_BLOCK

    def _piece_sides(self, box: Box, block_bytes: int) -> list[int]:
        """Whole chunks: as many as make up a share of the block, and at least one."""
        cost = _BOOKKEEPING_BYTES + (math.prod(self.chunks) * self.dtype.itemsize if self.shards else 0)
        left, sides = max(block_bytes // _READS_PER_BLOCK, _SMALL_READ_BYTES) // cost, []
        for part, chunk in zip(box[::-1], self.chunks[::-1], strict=True):
            touched = (part.stop - 1) // chunk - part.start // chunk + 1
            count = max(min(touched, left), 1)
            sides.append(part.stop if count == touched else count * chunk)
            left //= count
        return sides[::-1]


def library() -> Any:
    zarr = require("zarr", "process_volume", "batch")
    if not hasattr(zarr, "create_array"):  # or its errors would be blamed on the array
        command = install_command("zarr>=3")
        raise ImportError(
            f"process_volume: needs zarr 3, not {zarr.__version__}. Install it with:\n    {command}"
        )
    return zarr


def is_zarr(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in METADATA_FILES)


def is_group(node: Any) -> bool:
    return hasattr(node, "array_keys")


def open_node(path: str) -> Any:
    """The array or group at `path`."""
    zarr = library()
    with damage(path, _DAMAGED):
        # A LocalStore, as a plain string could be taken for a URL.
        store = zarr.storage.LocalStore(os.path.abspath(path), read_only=True)
        document = _json(path, "zarr.json")
        if document.get("node_type") == "group" or not (document or _has(path, ".zarray")):
            return zarr.open_group(store, mode="r")
        return zarr.open_array(store, mode="r")


def _has(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name))


def _json(folder: str, name: str) -> Any:
    if not _has(folder, name):
        return {}
    with open(os.path.join(folder, name), "rb") as file:
        return json.load(file)


def open_zarr(path: str) -> Zarr:
    """An array, or the largest level of an OME-Zarr image."""
    node = open_node(path)
    if not is_group(node):
        return _array(path, node)
    inner = [name for name in sorted(os.listdir(path)) if is_zarr(os.path.join(path, name))]
    with damage(path, _DAMAGED):
        ome = ome_zarr.metadata(attributes := dict(node.attrs))
        is_series = "bioformats2raw.layout" in ome and "plate" not in ome and "0" in inner
        levels = ome_zarr.level_paths(attributes) if "multiscales" in ome else None
    if levels:
        if not is_zarr(first := os.path.join(path, levels[0])):
            raise ValueError(f"{path}: its largest level, {shown(levels[0])}, is missing")
        array = _array(first, open_node(first))
        with damage(path, _DAMAGED):
            description = ome_zarr.description(attributes, levels[0], array.shape)
        others = [name for name in inner if name not in {level.partition("/")[0] for level in levels}]
        notes = [f"only the image is read, and not its {shown(', '.join(others))}"] if others else []
        return array._replace(
            description=description._replace(is_image=True, notes=(*description.notes, *notes))
        )
    if is_series and not os.path.islink(first := os.path.join(path, "0")):
        array = open_zarr(first)
        if (count := sum(map(str.isdecimal, inner))) > 1:
            note = f"it holds {count} images, and only the first is read: name another as {shown(path)}/1"
            return array._replace(
                description=array.description._replace(notes=(*array.description.notes, note))
            )
        return array
    listed = ", ".join(shown(os.path.join(path, name)) for name in inner[:5]) or "none at its top"
    raise UsageError(
        f"{shown(path)} is a Zarr group, not one image: name an array in it, or an image ({listed})"
    )


def _array(path: str, node: Any) -> Zarr:
    with damage(path, _DAMAGED):
        shape, chunks, shards = (_sides(sides) for sides in (node.shape, node.chunks, node.shards or ()))
        if len(chunks) != len(shape) or min((*chunks, *shards), default=1) < 1:
            raise ValueError(f"chunks of {chunks} do not fit the shape {shape}")
        if any(getattr(codec, "codec_id", "") == "pickle" for codec in (*node.filters, *node.compressors)):
            raise ValueError("the pickle codec would run code from the file")
        stored = shards or None, node.metadata.zarr_format, dict(node.attrs), node.fill_value
        return Zarr(os.path.abspath(path), shape, node.dtype, _description(path, node), chunks, *stored)


def _sides(sides: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, sides))


def _description(path: str, array: Any) -> Description:
    """From the array's metadata, from xarray's attribute, or from the OME-Zarr group that holds it."""
    names = getattr(array.metadata, "dimension_names", None)
    if not any(names or ()):
        names = array.attrs.get(NAMES_ATTRIBUTE)
    level = _as_level(path, array.shape)
    if level and (not names or list(names) == [axis.name for axis in level.axes]):
        return level
    names = names or (None,) * array.ndim
    if len(names) != array.ndim or not all(name is None or isinstance(name, str) for name in names):
        raise ValueError(f"{names!r} are not the names of {array.ndim} axes")
    return Description.of_names(names)


def _as_level(path: str, shape: tuple[int, ...]) -> Description | None:
    parent, name = os.path.split(os.path.abspath(path))
    # A group of another kind, or a damaged one, says nothing about this array.
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        attributes = _json(parent, "zarr.json").get("attributes") or _json(parent, ".zattrs")
        return ome_zarr.description(attributes, name, shape)
    return None
