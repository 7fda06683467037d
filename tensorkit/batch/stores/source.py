"""The input of a volume job: what kind of store it is, and the order of its axes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from tensorkit.batch.outcomes import UsageError, shown, usage_errors
from tensorkit.batch.stages import Box, slices
from tensorkit.batch.stores import axes, units, zarr_input
from tensorkit.batch.stores.axes import Axis, Description
from tensorkit.batch.stores.npy import Npy, open_npy
from tensorkit.batch.stores.tiff_input import Tiff, open_tiff
from tensorkit.batch.stores.zarr_input import Zarr
from tensorkit.core import checks
from tensorkit.core.dtypes import Array, DType
from tensorkit.io import format_for_name
from tensorkit.io.formats import HEAD_BYTES, format_of_bytes

Item = TypeVar("Item")

_SUPPORTED = "volumes are read from TIFF stacks, OME-Zarr images, Zarr arrays and .npy files"
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive, as .npz and zipped Zarr are: unzip it, and name an array in it",
    b"\x1f\x8b": "compressed with gzip: decompress it first",
    b"\x89HDF": f"an HDF5 or netCDF file, and {_SUPPORTED}",
    b"version https://git-lfs": "a Git LFS pointer: fetch its data with `git lfs pull`",
}
_MAX_SIDE = 2**40


class Held(NamedTuple):
    """A volume in memory."""

    path: str  # for messages
    values: Array
    description: Description

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def read(self, box: Box) -> Array:
        return self.values[slices(box)].copy()


Store: TypeAlias = Npy | Zarr | Tiff | Held


class Source(NamedTuple):
    """A store, seen with three spatial axes first. Those that it lacks come first of all, with one voxel."""

    store: Store
    order: tuple[int, ...]  # the stored axis of each of these, after those that it lacks
    lacking: int = 0

    @classmethod
    def of(cls, store: Store) -> Source:
        spatial, separate = axes.spatial_first(store.description.axes)
        return cls(store, (*spatial, *separate), 3 - len(spatial))

    @property
    def dtype(self) -> DType:
        return self.store.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._as_seen(self.store.shape, 1)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self._as_seen(self.store.description.axes, Axis(None, "space"))

    @property
    def flat(self) -> tuple[bool, ...]:
        """For each spatial axis, whether steps leave it alone: it is lacking, or an image's only slice."""
        is_slice = self.store.description.is_image and self.shape[0] == 1
        return tuple(at < max(self.lacking, is_slice) for at in range(3))

    @property
    def is_stored_reversed(self) -> bool:
        return isinstance(self.store, Npy) and self.store.fortran

    @property
    def fortran(self) -> bool:
        """Whether `read` gives blocks in Fortran order."""
        return self.is_stored_reversed and self._is_as_stored

    @property
    def _is_as_stored(self) -> bool:
        return not self.lacking and self.order == tuple(range(len(self.order))) and len(self.order) <= 4

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return self._as_seen(self.store.chunks, 1) if isinstance(self.store, Zarr | Tiff) else None

    @property
    def channel_sides(self) -> tuple[int, ...]:
        """How much of each other axis a block holds: a chunk of time points, or all interleaved channels."""
        if self._is_as_stored:
            return self.shape[3:]
        if self.chunks:
            return tuple(map(min, self.chunks[3:], self.shape[3:]))
        spatial, separate = self.order[: 3 - self.lacking], self.order[3 - self.lacking :]
        if self.is_stored_reversed:
            return tuple(self.store.shape[at] if at < min(spatial, default=0) else 1 for at in separate)
        return tuple(self.store.shape[at] if at > max(spatial, default=at) else 1 for at in separate)

    def _as_seen(self, stored: Sequence[Item], lacking: Item) -> tuple[Item, ...]:
        return (*(lacking,) * self.lacking, *(stored[axis] for axis in self.order))

    def as_stored(self, seen: Sequence[Item]) -> tuple[Item, ...]:
        """One item for each stored axis, in the store's order."""
        return tuple(seen[self.lacking + self.order.index(axis)] for axis in range(len(self.order)))

    def read(self, box: Box) -> Array:
        if isinstance(self.store, Zarr):
            block = self.store.read(self.as_stored(box), self.order)
        else:
            block = self.store.read(self.as_stored(box))
            block = block if self.fortran else np.ascontiguousarray(block.transpose(self.order))
        return block[(None,) * self.lacking]

    def scratch_bytes(self, block_bytes: int) -> int:
        total = self.store.scratch_bytes(block_bytes) if isinstance(self.store, Zarr | Tiff) else 0
        if isinstance(self.store, Zarr) or self.fortran:
            return total
        sides = (2, 2, 2, *self.channel_sides)[self.lacking :]
        long = [axis for axis, side in zip(self.order, sides, strict=True) if side > 1]
        return total + block_bytes * (self.is_stored_reversed or long != sorted(long))

    def with_voxel_size(self, size: str | float | Sequence[float]) -> Source:
        """One size for all spatial axes, or one for each, in the order that steps see them."""
        if isinstance(size, str):
            sizes, unit = axes.voxel_size(size)
        else:
            sizes, unit = tuple(checks.number(n, "a voxel size") for n in np.ravel(size).tolist()), None
        count = 3 - self.lacking
        if len(sizes) not in (1, count, 3) or not all((axes.real(n) or 0) > 0 for n in sizes):
            raise ValueError(f"a voxel size must be one number above 0, or {count}, got {size!r}")
        seen = list(self.axes)
        for at, step in enumerate((sizes * 3)[-3:]):
            origin = units.converted(seen[at].origin, seen[at].unit, unit) or 0.0
            seen[at] = seen[at]._replace(step=step, unit=unit, origin=origin)
        description = self.store.description._replace(axes=self.as_stored(seen))
        return self._replace(store=self.store._replace(description=description))


def located(path: str) -> str:
    """The store that `path` means. A file dialog can only pick a Zarr array's metadata file."""
    if not os.path.exists(path):
        raise UsageError(f"{shown(path)}: no such file or folder")
    folder, name = os.path.split(path)
    return (folder or os.curdir) if name in zarr_input.METADATA_FILES else path


def open_source(
    path: str, names: str | None = None, voxel_size: str | float | Sequence[float] | None = None
) -> Source:
    with usage_errors("axes"):
        if not isinstance(names, str | None):
            raise TypeError(f'expected a string such as "tzyx", got {names!r}')
        letters = None if names is None else axes.axis_letters(names)
    source = source_of(path, open_store(path), letters)
    with usage_errors(shown(path)):
        return source if voxel_size is None else source.with_voxel_size(voxel_size)


def open_store(path: str) -> Store:
    """Read a volume's header. What the path holds decides its kind, and not its name."""
    return _open_folder(path) if os.path.isdir(path) else _open_file(path)


def source_of(path: str, store: Store, letters: str | None) -> Source:
    try:
        if not all(0 < side <= _MAX_SIDE for side in store.shape):
            raise ValueError("a volume must be DHW or DHWC and not empty, with sides of up to 2^40")
        if letters:
            store = store._replace(description=store.description.renamed(letters, store.shape))
        if store.description.is_image and any(axis.name is None for axis in store.description.axes):
            raise ValueError(f"its axes are {axes.listed(store.description.axes)}: name them with --axes")
        return Source.of(store)
    except ValueError as error:
        raise UsageError(f"{shown(path)}: {error}, got shape {store.shape}") from None


def _open_folder(path: str) -> Zarr:
    if zarr_input.is_zarr(path):
        return zarr_input.open_zarr(path)
    if any(map(format_for_name, os.listdir(path))):
        raise UsageError(f"{shown(path)} is a folder of images, such as TIFF slices, and {_SUPPORTED}")
    raise UsageError(f"{shown(path)} is a folder, and not a Zarr array")


def _open_file(path: str) -> Npy | Tiff:
    if not os.path.isfile(path):  # a pipe cannot be read out of order, and might never end
        raise UsageError(f"{shown(path)} is not a regular file")
    with open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
    if (format := format_of_bytes(head)) == "tiff":
        return open_tiff(path)
    if format:
        raise UsageError(f"{shown(path)} is a {format.upper()} image, and {_SUPPORTED}")
    for start, kind in _OTHER_FILES.items():
        if head.startswith(start):
            raise UsageError(f"{shown(path)} is {kind}")
    return open_npy(path)
