"""Reading and writing boxes of .npy files and Zarr arrays.

Nothing is memory-mapped: mapped pages count as the process's memory, and a full disk under a map
is a crash rather than an error.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box, slices
from tensorkit.core.dtypes import Array, DType
from tensorkit.system.atomic import PARTIAL_SUFFIX, atomic_file, write_errors
from tensorkit.system.extras import require

Write: TypeAlias = Callable[[Box, Array], None]

CHUNKS_AT_ONCE = 2  # that Zarr may decode or encode for one block
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


class Npy(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: DType
    fortran: bool
    start: int  # of the data
    chunks: None = None

    def runs(self, box: Box) -> tuple[Iterator[int], int]:
        """Where in the file a box's unbroken runs start, and the bytes in each."""
        parts = [*box, *map(range, self.shape[3:])]
        shape = self.shape[::-1] if self.fortran else self.shape
        parts = parts[::-1] if self.fortran else parts
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        cut = max((axis for axis, part in enumerate(parts) if len(part) < shape[axis]), default=0)
        first = self.start + parts[cut].start * strides[cut]
        steps = [[i * stride for i in part] for part, stride in zip(parts[:cut], strides, strict=False)]
        return (first + sum(step) for step in itertools.product(*steps)), len(parts[cut]) * strides[cut]

    def read(self, box: Box) -> Array:
        block = np.empty((*map(len, box), *self.shape[3:]), self.dtype, order="F" if self.fortran else "C")
        starts, length = self.runs(box)
        with open(self.path, "rb") as file:
            for start, run in zip(starts, _rows(block.T if self.fortran else block, length), strict=True):
                file.seek(start)
                if file.readinto(run.data) != length:
                    raise ValueError(f"{self.path}: the file is truncated")
        return block


class Zarr(NamedTuple):
    path: str
    shape: tuple[int, ...]
    dtype: DType
    chunks: tuple[int, ...]
    version: int
    attributes: dict[str, Any]
    names: tuple[str | None, ...] | None
    fortran: bool = False

    def read(self, box: Box) -> Array:
        try:
            block: Array = _open_zarr(self.path)[slices(box)]
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each compressor has its own
            raise ValueError(f"{self.path}: a chunk is damaged: {error}") from error
        return block


Source: TypeAlias = Npy | Zarr


def _rows(contiguous: Array, length: int) -> Array:
    return contiguous.reshape(-1).view(np.uint8).reshape(-1, length)


def _zarr() -> Any:
    return require("zarr", "process_volume", "batch")


def _open_zarr(path: str) -> Any:
    # A LocalStore, as a plain string could be taken for a URL.
    return _zarr().open(_zarr().storage.LocalStore(path, read_only=True), mode="r")


@contextmanager
def few_chunks_at_once(used: bool) -> Iterator[None]:
    if used:
        with _zarr().config.set({"async.concurrency": CHUNKS_AT_ONCE}):
            yield
    else:
        yield


def is_zarr(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, mark)) for mark in _ZARR_MARKS)


def is_replaceable(path: str) -> bool:
    """Whether a folder is empty or one Zarr array. A group may hold any amount of other data."""
    if not os.path.isdir(path):
        return False
    return not os.listdir(path) or (is_zarr(path) and not hasattr(_open_zarr(path), "array_keys"))


def open_source(path: str) -> Source:
    """Read a volume's header. What the path holds decides its kind, and not its name."""
    if not os.path.exists(path):
        raise UsageError(f"{shown(path)}: no such file or folder")
    if not os.path.isdir(path):
        return _npy_source(path)
    if not is_zarr(path):
        raise UsageError(f"{shown(path)} is a folder, and not a Zarr array")
    array = _open_zarr(os.path.abspath(path))
    if hasattr(array, "array_keys"):
        inner = ", ".join(shown(os.path.join(path, key)) for key in sorted(array.array_keys())[:5])
        raise UsageError(f"{shown(path)} is a Zarr group: name an array in it ({inner or 'none at its top'})")
    details = array.metadata.zarr_format, dict(array.attrs), getattr(array.metadata, "dimension_names", None)
    return Zarr(os.path.abspath(path), array.shape, array.dtype, array.chunks, *details)


def _npy_source(path: str) -> Npy:
    with open(path, "rb") as file:
        try:
            old = np.lib.format.read_magic(file) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = header(file)
        except Exception as error:  # the header is Python text, and fails in many ways
            raise ValueError(f"{path}: it is not a .npy file, or its header is damaged") from error
        start, size = file.tell(), file.seek(0, io.SEEK_END)
    if dtype.kind in "buif" and size < (whole := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(f"{path}: the file is truncated: it has {size:,} of {whole:,} bytes")
    return Npy(os.path.abspath(path), shape, dtype, fortran, start)


@contextmanager
def npy_writer(path: str, shape: tuple[int, ...], dtype: DType, fortran: bool) -> Iterator[Write]:
    with atomic_file(path) as file:
        header = {"descr": dtype.str, "fortran_order": fortran, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        layout = Npy(path, shape, dtype, fortran, file.tell())

        def write(box: Box, block: Array) -> None:
            starts, length = layout.runs(box)
            stored = np.ascontiguousarray(block.T if fortran else block)
            for start, run in zip(starts, _rows(stored, length), strict=True):
                file.seek(start)
                file.write(run.data)

        yield write


@contextmanager
def zarr_writer(
    path: str, shape: tuple[int, ...], dtype: DType, chunks: tuple[int, ...], like: Source
) -> Iterator[Write]:
    """The array is built in a hidden folder, which takes the name `path` once it is whole."""
    folder, name = os.path.split(os.path.realpath(path))
    prefix = f".{zlib.crc32(os.fsencode(name)):08x}-"

    def fresh_name() -> str:
        return os.path.join(folder, f"{prefix}{os.urandom(8).hex()}{PARTIAL_SUFFIX}")

    partial, target = fresh_name(), os.path.join(folder, name)
    kept = {}
    if isinstance(like, Zarr):
        kept = {"zarr_format": like.version, "attributes": like.attributes, "dimension_names": like.names}
    with write_errors(path):
        for entry in os.listdir(folder):  # what a killed job for this same output left
            if entry.startswith(prefix) and entry.endswith(PARTIAL_SUFFIX):
                os.rename(os.path.join(folder, entry), doomed := fresh_name())
                shutil.rmtree(doomed, ignore_errors=True)
        try:
            store = _zarr().storage.LocalStore(partial)
            array = _zarr().create_array(store, shape=shape, dtype=dtype, chunks=chunks, fill_value=0, **kept)
            yield lambda box, block: array.__setitem__(slices(box), block)
            if not is_zarr(partial):
                raise OSError(f"{path}: another job began to write it")
            _replace_folder(partial, target, fresh_name())
        finally:
            shutil.rmtree(partial, ignore_errors=True)


def _replace_folder(new: str, target: str, aside: str) -> None:
    if not os.path.exists(target):
        os.rename(new, target)
        return
    os.rename(target, aside)
    try:
        os.rename(new, target)
    except BaseException:
        os.rename(aside, target)
        raise
    shutil.rmtree(aside, ignore_errors=True)
