"""Noticing that a volume changes while a job reads it."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence

from tensorkit.batch.stores import zarr_input
from tensorkit.batch.stores.zarr_output import FOLDER_SETTINGS


class Snapshot:
    """The state of an input's files when a job began, so that no result mixes two versions of it."""

    def __init__(self, path: str) -> None:
        self._name, self._path = path, os.path.abspath(path)
        self._headers = self._stamp_headers()
        self._roots = [self._path]
        self._files: int | None = None
        self.stored_bytes = 0

    def add_chunks(self, files: Sequence[str] = ()) -> None:
        """For a store that has proved to be a volume: any other folder may be huge.

        `files` are those that it spans, if they lie beside it.
        """
        self._roots = list({self._path, *files})
        self._files, self.stored_bytes = self._stamp_files()

    def check(self, chunks_too: bool = False) -> None:
        try:
            is_same = self._stamp_headers() == self._headers
            is_same = is_same and not (chunks_too and self._stamp_files()[0] != self._files)
        except FileNotFoundError:
            is_same = False
        if not is_same:
            raise ValueError(f"{self._name}: it changed during the job, so nothing is written")

    def _stamp_headers(self) -> list[tuple[int, ...]]:
        if not os.path.isdir(self._path):
            return [_stamp(os.stat(self._path))]
        paths = (os.path.join(self._path, name) for name in zarr_input.METADATA_FILES)
        return [_stamp(os.stat(path)) for path in paths if os.path.exists(path)]

    def _stamp_files(self) -> tuple[int, int]:
        """A checksum of every file's stamp, and their total size."""
        checksum = size = 0
        waiting, linked = list(self._roots), set()
        while waiting:
            path = waiting.pop()
            try:
                found = os.stat(path)
            except FileNotFoundError:
                if not os.path.islink(path):
                    raise
                # Zarr would take it for a chunk of fill values.
                raise ValueError(f"{path}: it links to a file that is missing") from None
            if not stat.S_ISDIR(found.st_mode):
                checksum += hash((path, _stamp(found)))
                size += found.st_size
            elif not os.path.islink(path) or os.path.realpath(path) not in linked:
                if os.path.islink(path):
                    linked.add(os.path.realpath(path))
                waiting += [
                    os.path.join(path, name) for name in os.listdir(path) if name not in FOLDER_SETTINGS
                ]
        return checksum, size


def _stamp(found: os.stat_result) -> tuple[int, ...]:
    return found.st_ino, found.st_size, found.st_mtime_ns
