"""Writing a Zarr array so that it appears whole, and replaces nothing but another array."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import numpy as np

from tensorkit.batch import workers, zarr_input
from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box, slices, tiles
from tensorkit.batch.zarr_input import Zarr
from tensorkit.core.dtypes import Array, DType
from tensorkit.system.atomic import write_errors
from tensorkit.system.partials import partial_name

FOLDER_SETTINGS = (".DS_Store", "Thumbs.db", "desktop.ini")  # a file manager's, in any folder that it shows


def check_replaceable(path: str) -> None:
    """Raise unless `path` is free, an empty folder, or a writable Zarr array with nothing else in it."""
    if not os.path.exists(path):
        return

    def refused(cause: str) -> UsageError:
        return UsageError(f"{shown(path)} exists and {cause}, so it is not replaced")

    if not os.path.isdir(path):
        raise refused("is not a .zarr array")
    if os.path.ismount(real := os.path.realpath(path)) or real == os.path.realpath(os.curdir):
        raise refused("is a mount point or the current folder")
    rank = 0
    if set(os.listdir(path)) - set(FOLDER_SETTINGS):
        try:
            node = zarr_input.open_node(path) if zarr_input.is_zarr(path) else None
        except ValueError:
            raise refused("has damaged Zarr metadata") from None
        if node is None or zarr_input.is_group(node):  # a group may hold any amount of other data
            raise refused("is not a .zarr array")
        rank = node.ndim
    if stray := _first_stray(path, rank):
        raise refused(f"holds {shown(stray)}, which is no part of a Zarr array")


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
def zarr_writer(
    path: str, shape: tuple[int, ...], dtype: DType, chunks: tuple[int, ...], like: Zarr | None
) -> Iterator[Callable[[Box, Array], None]]:
    """The array is built in a hidden folder, which takes the name `path` once it is whole."""
    zarr, target = zarr_input.library(), os.path.realpath(path)
    partial = partial_name(target)

    def create(options: dict[str, Any]) -> Any:
        store = zarr.storage.LocalStore(partial)
        return zarr.create_array(store, shape=shape, dtype=dtype, chunks=chunks, **options)

    def write(box: Box, block: Array) -> None:
        def write_chunk(piece: Box) -> None:
            array[slices(piece)] = block[slices(piece, box)]

        with closing(workers.in_parallel(write_chunk, tiles(box, chunks), zarr_input.CHUNKS_AT_ONCE)) as done:
            for _ in done:
                pass
        os.utime(partial)  # tells other machines that the folder is not abandoned

    with write_errors(path):
        try:
            # Zarr works on a thread of its own, and after a Ctrl-C would go on writing in a folder that
            # is being removed. `in_parallel` waits for the calls under way.
            with closing(workers.in_parallel(create, [_kept(like, dtype)], 1)) as created:
                _, array = next(created)
            yield write
            if not zarr_input.is_zarr(partial):
                raise OSError(f"{path}: its hidden folder was removed during the job")
            check_replaceable(path)  # it may have changed since the job began
            _replace_folder(partial, target)
        finally:
            _remove_tree(partial)


def _kept(like: Zarr | None, dtype: DType) -> dict[str, Any]:
    """The options of `create_array` that a result takes from its input."""
    if like is None:
        return {"fill_value": 0}
    options: dict[str, Any] = {"zarr_format": like.version, "attributes": dict(like.attributes)}
    if like.version > 2:
        options["dimension_names"] = like.names
    elif like.names:
        options["attributes"].setdefault(zarr_input.NAMES_ATTRIBUTE, list(like.names))
    if like.fill_value is None:  # then a chunk that is left out has no defined values
        return {**options, "fill_value": None, "config": {"write_empty_chunks": True}}
    return {**options, "fill_value": np.asarray(like.fill_value).astype(dtype)[()]}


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
