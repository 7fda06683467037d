"""Reading and writing boxes of .npy files.

Nothing is memory-mapped: mapped pages count as the process's memory, and a full disk under a map
is a crash rather than an error.
"""

from __future__ import annotations

import io
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from tensorkit.batch.stages import Box, Write
from tensorkit.batch.stores.axes import Description
from tensorkit.core.dtypes import Array, DType
from tensorkit.system.atomic import atomic_file

_MAX_HEADER_BYTES = 1 << 16  # NumPy would read as much as a damaged header claims


class Npy(NamedTuple):
    """An array that lies in a file as it would in memory. Most uncompressed TIFF stacks do too."""

    path: str
    shape: tuple[int, ...]
    dtype: DType
    fortran: bool
    start: int  # of the data
    description: Description = Description(())

    def runs(self, box: Box) -> tuple[Iterator[int], int]:
        """Where in the file a box's contiguous runs start, and the bytes in each."""
        shape, parts = (self.shape[::-1], box[::-1]) if self.fortran else (self.shape, box)
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        cut = max((axis for axis, part in enumerate(parts) if len(part) < shape[axis]), default=0)
        first = self.start + parts[cut].start * strides[cut]
        steps = [[i * stride for i in part] for part, stride in zip(parts[:cut], strides, strict=False)]
        return (first + sum(step) for step in itertools.product(*steps)), len(parts[cut]) * strides[cut]

    def read(self, box: Box) -> Array:
        block = np.empty(tuple(map(len, box)), self.dtype, order="F" if self.fortran else "C")
        starts, length = self.runs(box)
        with open(self.path, "rb") as file:
            for start, run in zip(starts, _rows(block.T if self.fortran else block, length), strict=True):
                file.seek(start)
                if file.readinto(run.data) != length:
                    raise ValueError(f"{self.path}: the file is truncated")
        return block

    def write(self, file: BinaryIO, box: Box, block: Array) -> None:
        starts, length = self.runs(box)
        stored = np.ascontiguousarray(block.T if self.fortran else block, self.dtype)
        for start, run in zip(starts, _rows(stored, length), strict=True):
            file.seek(start)
            file.write(run.data)


def _rows(contiguous: Array, length: int) -> Array:
    return contiguous.reshape(-1).view(np.uint8).reshape(-1, length)


def open_npy(path: str) -> Npy:
    with open(path, "rb") as file:
        head = io.BytesIO(file.read(_MAX_HEADER_BYTES))
        try:
            old = np.lib.format.read_magic(head) == (1, 0)
            header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = header(head)
        except Exception as error:  # the header is Python text, and fails in many ways
            raise ValueError(f"{path}: it is not a .npy file, or its header is damaged") from error
        start, size = head.tell(), file.seek(0, io.SEEK_END)
        if dtype.kind in "buif" and min(shape, default=0) > 0:
            if size < (whole := start + math.prod(shape) * dtype.itemsize):
                raise ValueError(f"{path}: the file is truncated: it has {size:,} of {whole:,} bytes")
            file.seek(whole)
            if file.read(np.lib.format.MAGIC_LEN).startswith(np.lib.format.MAGIC_PREFIX):
                warnings.warn(f"{path} holds several arrays, and only the first is read", stacklevel=4)
    unnamed = Description.of_names([None] * len(shape))
    return Npy(os.path.abspath(path), tuple(map(int, shape)), dtype, fortran, start, unnamed)


@contextmanager
def npy_writer(path: str, shape: tuple[int, ...], dtype: DType, fortran: bool) -> Iterator[Write]:
    with atomic_file(path) as file:
        header = {"descr": dtype.str, "fortran_order": fortran, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield partial(Npy(path, shape, dtype, fortran, file.tell()).write, file)
