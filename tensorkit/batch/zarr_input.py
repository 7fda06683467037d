"""Reading boxes of a Zarr array, in bounded memory."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box, slices, tiles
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

_concurrency = SharedSetting()


class Zarr(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...]  # the unit of decoding: the inner ones, if it is sharded
    shards: tuple[int, ...] | None
    version: int
    attributes: dict[str, Any]
    names: tuple[str | None, ...] | None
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
            _damage(self.path, "a chunk is damaged"),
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


@contextmanager
def _damage(path: str, cause: str) -> Iterator[None]:
    """Name the array in errors, of which each codec and each field of the metadata has its own kind."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise
        detail = f"it lacks {error}" if type(error) is KeyError else str(error) or type(error).__name__
        raise ValueError(f"{path}: {cause}: {detail}") from error


def open_node(path: str) -> Any:
    """The array or group at `path`."""
    zarr = library()
    with _damage(path, "its Zarr metadata is damaged or not supported"):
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
    node = open_node(path)
    if is_group(node):
        inner = [name for name in sorted(os.listdir(path)) if is_zarr(os.path.join(path, name))]
        listed = ", ".join(shown(os.path.join(path, name)) for name in inner[:5]) or "none at its top"
        raise UsageError(f"{shown(path)} is a Zarr group, as OME-Zarr is: name an array in it ({listed})")
    with _damage(path, "its Zarr metadata is damaged or not supported"):
        shape, chunks, shards = (_sides(sides) for sides in (node.shape, node.chunks, node.shards or ()))
        if len(chunks) != len(shape) or min((*chunks, *shards), default=1) < 1:
            raise ValueError(f"chunks of {chunks} do not fit the shape {shape}")
        if any(getattr(codec, "codec_id", "") == "pickle" for codec in (*node.filters, *node.compressors)):
            raise ValueError("the pickle codec would run code from the file")
        version, attributes = node.metadata.zarr_format, dict(node.attrs)
        names = _axis_names(path, node)
        described = shape, node.dtype, chunks, shards or None, version, attributes, names, node.fill_value
        return Zarr(os.path.abspath(path), *described)


def _sides(sides: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(int, sides))


def _axis_names(path: str, array: Any) -> tuple[str | None, ...] | None:
    """From the array's metadata, from xarray's attribute, or from the OME-Zarr group that holds it."""
    names = getattr(array.metadata, "dimension_names", None)
    if not any(names or ()):
        names = array.attrs.get(NAMES_ATTRIBUTE) or _ome_axes(path, array.ndim) or names
    if names is None:
        return None
    if len(names) != array.ndim or not all(name is None or isinstance(name, str) for name in names):
        raise ValueError(f"{names!r} are not the names of {array.ndim} axes")
    return tuple(names)


def _ome_axes(path: str, rank: int) -> list[str] | None:
    parent, name = os.path.split(os.path.abspath(path))
    # A group of another kind, or a damaged one, says nothing about this array.
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
        attributes = _json(parent, "zarr.json").get("attributes") or _json(parent, ".zattrs")
        for image in attributes.get("ome", attributes)["multiscales"]:
            if any(dataset["path"] == name for dataset in image["datasets"]):
                axes = image.get("axes", "tczyx")  # fixed before version 0.3, and bare names in it
                names = [axis if isinstance(axis, str) else axis["name"] for axis in axes]
                return names if len(names) == rank else None
    return None
