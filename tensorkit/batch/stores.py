"""The input of a volume job: what kind of store it is, and the order of its axes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tensorkit.batch import axes, zarr_input
from tensorkit.batch.npy import Npy, open_npy
from tensorkit.batch.outcomes import UsageError, shown
from tensorkit.batch.stages import Box
from tensorkit.batch.zarr_input import Zarr
from tensorkit.core.dtypes import Array, DType
from tensorkit.io import format_for_name
from tensorkit.io.formats import format_of_bytes

Item = TypeVar("Item")

_SUPPORTED = "volumes are read from .npy files and Zarr arrays"
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, as .npz and zipped Zarr are: unzip it, and name an array in it",
    b"\x1f\x8b": "compressed with gzip: decompress it first",
    b"\x89HDF": f"an HDF5 or netCDF file, and {_SUPPORTED}",
    b"version https://git-lfs": "a Git LFS pointer: fetch its data with `git lfs pull`",
}
_MAX_SIDE = 2**40


class Source(NamedTuple):
    """A store, seen with its three spatial axes first."""

    store: Npy | Zarr
    order: tuple[int, ...]  # the stored axis of each of these

    @property
    def dtype(self) -> DType:
        return self.store.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._as_seen(self.store.shape)

    @property
    def fortran(self) -> bool:
        return isinstance(self.store, Npy) and self.store.fortran

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return self._as_seen(self.store.chunks) if isinstance(self.store, Zarr) else None

    @property
    def names(self) -> tuple[str | None, ...]:
        return self._as_seen(_names(self.store))

    @property
    def channel_sides(self) -> tuple[int, ...]:
        """How much of each other axis a block holds: a chunk of time points, or all trailing channels."""
        if not self.chunks or self.order == (0, 1, 2, 3):
            return self.shape[3:]
        return tuple(map(min, self.chunks[3:], self.shape[3:]))

    def _as_seen(self, stored: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(stored[axis] for axis in self.order)

    def as_stored(self, seen: Sequence[Item]) -> tuple[Item, ...]:
        """One item for each axis, in the store's order."""
        return tuple(seen[self.order.index(axis)] for axis in range(len(seen)))

    def read(self, box: Box) -> Array:
        if isinstance(self.store, Npy):
            return self.store.read(box)
        return self.store.read(self.as_stored(box), self.order)

    def scratch_bytes(self, block_bytes: int) -> int:
        return self.store.scratch_bytes(block_bytes) if isinstance(self.store, Zarr) else 0


def _names(store: Npy | Zarr) -> tuple[str | None, ...]:
    return (isinstance(store, Zarr) and store.names) or (None,) * len(store.shape)


def located(path: str) -> str:
    """The store that `path` means. A file dialog can only pick a Zarr array's metadata file."""
    if not os.path.exists(path):
        raise UsageError(f"{shown(path)}: no such file or folder")
    folder, name = os.path.split(path)
    return (folder or os.curdir) if name in zarr_input.METADATA_FILES else path


def open_source(path: str) -> Source:
    """Read a volume's header. What the path holds decides its kind, and not its name."""
    store = _open_folder(path) if os.path.isdir(path) else _open_file(path)
    try:
        if not all(0 < side <= _MAX_SIDE for side in store.shape):
            raise ValueError("a volume must be DHW or DHWC and not empty, with sides of up to 2^40")
        return Source(store, axes.spatial_first(_names(store)))
    except ValueError as error:
        raise UsageError(f"{shown(path)}: {error}, got shape {store.shape}") from None


def _open_folder(path: str) -> Zarr:
    if zarr_input.is_zarr(path):
        return zarr_input.open_zarr(path)
    if any(map(format_for_name, os.listdir(path))):
        raise UsageError(f"{shown(path)} is a folder of images, such as TIFF slices, and {_SUPPORTED}")
    raise UsageError(f"{shown(path)} is a folder, and not a Zarr array")


def _open_file(path: str) -> Npy:
    if not os.path.isfile(path):  # a pipe cannot be read out of order, and might never end
        raise UsageError(f"{shown(path)} is not a regular file")
    with open(path, "rb") as file:
        head = file.read(max(map(len, _OTHER_FILES)))
    if format := format_of_bytes(head):
        raise UsageError(f"{shown(path)} is a {format.upper()} image or stack, and {_SUPPORTED}")
    for start, kind in _OTHER_FILES.items():
        if head.startswith(start):
            raise UsageError(f"{shown(path)} is {kind}")
    return open_npy(path)
