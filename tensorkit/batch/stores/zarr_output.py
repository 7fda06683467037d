"""Writing a Zarr array or group so that it appears whole, and replaces nothing but its like."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from tensorkit.batch import workers
from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box, Write, slices, tiles
from tensorkit.batch.stores import ome_zarr, zarr_input
from tensorkit.batch.stores.zarr_input import Zarr
from tensorkit.core.dtypes import Array
from tensorkit.system.atomic import write_errors
from tensorkit.system.partials import partial_name

Item = TypeVar("Item")

FOLDER_SETTINGS = (".DS_Store", "Thumbs.db", "desktop.ini")  # a file manager's, in any folder that it shows
# With its shuffle, it makes 16-bit images smaller than Zarr's default does, and several times sooner.
_BLOSC = {"cname": "zstd", "clevel": 1}


def check_replaceable(path: str) -> None:
    """Raise unless `path` is free, an empty folder, or just a writable array or an image of our own."""
    if not os.path.exists(path):
        return

    def refused(cause: str) -> UsageError:
        return UsageError(f"{shown(path)} exists and {cause}, so it is not replaced")

    if not os.path.isdir(path):
        raise refused("is not a .zarr array")
    if os.path.ismount(real := os.path.realpath(path)) or real == os.path.realpath(os.curdir):
        raise refused("is a mount point or the current folder")
    rank, levels = 0, []
    if set(os.listdir(path)) - set(FOLDER_SETTINGS):
        try:
            node = zarr_input.open_node(path) if zarr_input.is_zarr(path) else None
            if node is not None and zarr_input.is_group(node):  # a group may hold any amount of other data
                levels = ome_zarr.own_levels(dict(node.attrs))
                node = zarr_input.open_node(os.path.join(path, levels[0])) if levels else None
        except ValueError:
            raise refused("has damaged Zarr metadata") from None
        if node is None or zarr_input.is_group(node):
            raise refused("is not a .zarr array, nor an OME-Zarr image as tensorkit wrote it")
        rank = node.ndim
    if stray := _first_stray_of_image(path, levels, rank) if levels else _first_stray(path, rank):
        raise refused(f"holds {shown(stray)}, which is no part of a Zarr array")


def _first_stray_of_image(path: str, levels: Sequence[str], rank: int) -> str | None:
    _check_writable(path, path)
    for name in os.listdir(path):
        inner = os.path.join(path, name)
        if name in levels and os.path.isdir(inner) and not os.path.islink(inner):
            if stray := _first_stray(inner, rank):
                return f"{name}/{stray}"
        elif name not in (*zarr_input.METADATA_FILES, *FOLDER_SETTINGS) or not os.path.isfile(inner):
            return name
    return None


def _first_stray(path: str, rank: int) -> str | None:
    """A name in the array's folder that is neither metadata nor a chunk. Raises if any is read-only."""
    chunk_file = re.compile(rf"c|(?:c[./])?[0-9]+(?:[./][0-9]+){{{max(rank - 1, 0)}}}")
    chunk_folder = re.compile(r"(?:c|[0-9]+)(?:/[0-9]+)*")
    waiting = [""]
    while waiting:
        _check_writable(folder := os.path.join(path, prefix := waiting.pop()), path)
        with os.scandir(folder) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.is_dir(follow_symlinks=False) and chunk_folder.fullmatch(name):
                    waiting.append(name + "/")
                elif not entry.is_file(follow_symlinks=False):
                    return name
                elif name in zarr_input.METADATA_FILES or chunk_file.fullmatch(name):
                    _check_writable(entry.path, path)
                elif entry.name not in FOLDER_SETTINGS:
                    return name
    return None


def _check_writable(path: str, array: str) -> None:
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is write-protected, so it is not replaced", array)


@contextmanager
def hidden_folder(path: str) -> Iterator[str]:
    """A folder to build an array or a group in, which takes the name `path` once it is whole."""
    target = os.path.realpath(path)
    partial = partial_name(target)
    with write_errors(path):
        try:
            yield partial
            if not zarr_input.is_zarr(partial):
                raise OSError(f"{path}: its hidden folder was removed during the job")
            check_replaceable(path)  # it may have changed since the job began
            _replace_folder(partial, target)
        finally:
            _remove_tree(partial)


def _uninterrupted(call: Callable[[Item], Any], items: Iterable[Item]) -> list[Any]:
    """Zarr works on a thread of its own, and after a Ctrl-C would go on writing in a folder that is being
    removed. `in_parallel` waits for the calls under way.
    """
    with closing(workers.in_parallel(call, items, zarr_input.CHUNKS_AT_ONCE)) as done:
        return [result for _, result in done]


def create_group(folder: str, version: int, attributes: dict[str, Any]) -> None:
    zarr = zarr_input.library()

    def create(store: Any) -> None:
        zarr.create_group(store, zarr_format=version, attributes=attributes)

    _uninterrupted(create, [zarr.storage.LocalStore(folder)])


def create_array(array: Zarr, hidden: str) -> Write:
    """Create `array`, which is the folder `hidden` or lies in it. No two boxes written may share a chunk."""
    zarr = zarr_input.library()

    def create(store: Any) -> Any:
        layout = {"shape": array.shape, "dtype": array.dtype, "chunks": array.chunks}
        return zarr.create_array(store, **layout, **_options(array))

    (created,) = _uninterrupted(create, [zarr.storage.LocalStore(array.path)])

    def write(box: Box, block: Array) -> None:
        def write_chunk(piece: Box) -> None:
            created[slices(piece)] = block[slices(piece, box)]

        _uninterrupted(write_chunk, tiles(box, array.chunks))
        os.utime(hidden)  # tells other machines that the folder is not abandoned

    return write


def _options(array: Zarr) -> dict[str, Any]:
    names = [axis.name for axis in array.description.axes]
    options: dict[str, Any] = {"zarr_format": array.version, "attributes": dict(array.attributes)}
    if any(names) and array.version > 2:
        options["dimension_names"] = names
    if any(names) and (array.version == 2 or zarr_input.NAMES_ATTRIBUTE in array.attributes):
        options["attributes"][zarr_input.NAMES_ATTRIBUTE] = names
    if array.description.is_image and array.version == 2:
        options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}  # as OME-Zarr 0.4 asks
        options["compressors"] = {"id": "blosc", **_BLOSC, "shuffle": 1}
    elif array.description.is_image:
        options["compressors"] = zarr_input.library().codecs.BloscCodec(**_BLOSC, shuffle="shuffle")
    if array.fill_value is None:  # then a chunk that is left out has no defined values
        return {**options, "fill_value": None, "config": {"write_empty_chunks": True}}
    return {**options, "fill_value": np.asarray(array.fill_value).astype(array.dtype)[()]}


def _replace_folder(new: str, target: str) -> None:
    """Wherever it is interrupted, `target` ends up as the old folder or the new one."""
    if not os.path.exists(target):
        os.rename(new, target)
        return
    for name in FOLDER_SETTINGS:
        with suppress(OSError):
            shutil.copy2(os.path.join(target, name), new)
    with suppress(OSError):  # not every file system has permissions
        shutil.copymode(target, new)
    aside = partial_name(target)
    try:
        os.rename(target, aside)
        os.rename(new, target)
    finally:
        if not os.path.exists(new):
            _remove_tree(aside)
        elif os.path.exists(aside):
            os.rename(aside, target)


def _remove_tree(folder: str) -> None:
    try:
        shutil.rmtree(folder, ignore_errors=True)
    except KeyboardInterrupt:
        shutil.rmtree(folder, ignore_errors=True)
        raise
