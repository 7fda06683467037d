"""Finding a job's files and their outputs, and refusing a job that would lose one.

The plan is a temporary SQLite database, which goes to disk as it grows: so a million files take no
more memory than a thousand.
"""

from __future__ import annotations

import errno
import functools
import os
import re
import sqlite3
import stat
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tensorkit.batch.outcomes import Outcome, UsageError, cause_of, shown
from tensorkit.batch.walking import AlreadyFollowedError, is_inside, walk
from tensorkit.io import detect_format, format_for_name
from tensorkit.io.model import Format
from tensorkit.system.partials import PARTIAL_SUFFIX, remove_abandoned

_EXTENSIONS = {"jpeg": ".jpg", "png": ".png", "tiff": ".tif", "webp": ".webp"}
# Many raw files start as a TIFF does, with a thumbnail for a first page.
_RAW = re.compile(r"\.(3fr|arw|cr2|cr3|dng|erf|iiq|nef|nrw|orf|pef|raf|rw2|sr2|srw)")
_OTHER_IMAGES = re.compile(r"\.(avif|bmp|exr|gif|heic|heif|jp2|jxl|pbm|pgm|ppm|psd|tga)")


class File(NamedTuple):
    source: str
    target: str
    format: Format  # of the output
    failure: str = ""  # why its folder could not be made


class Plan:
    """Every file under the inputs, in order: a `File` to work on, or an `Outcome` that is settled."""

    def __init__(self, inputs: Sequence[str], output: str, format: str | None, skip_existing: bool) -> None:
        self._output, self._format, self._skip_existing = output, format, skip_existing
        self._real_folder = functools.lru_cache(64)(os.path.realpath)
        self._check_ends(inputs)
        self._roots = [os.path.realpath(path) for path in inputs if os.path.isdir(path)]
        self._db = sqlite3.connect("")
        try:
            self._db.execute(
                "CREATE TABLE files (input, source, identity, target, real, folded, format, status, words)"
            )
            for number, path in enumerate(inputs):
                for source, name, error in walk(path, output):
                    self._add(number, source, name, error)
            self._db.execute("CREATE INDEX by_identity ON files (identity)")
            self._db.execute("CREATE INDEX by_name ON files (folded)")
            self._drop_repeats()
            self._check_clashes()
            self._check_targets()
            self.total: int = self._db.execute("SELECT count(*) FROM files").fetchone()[0]
            self.to_do: int = self._db.execute("SELECT count(*) FROM files WHERE status = ''").fetchone()[0]
        except sqlite3.Error as error:
            self.close()
            raise OSError(f"the list of files cannot be kept in the temporary folder: {error}") from error
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def settled(self) -> Iterator[Outcome]:
        query = "SELECT source, target, status, words FROM files WHERE status != '' ORDER BY input, source"
        for source, target, status, words in self._db.execute(query):
            cause, notes = (words, ()) if status == "failed" or not words else ("", (words,))
            yield Outcome(os.fsdecode(source), target and os.fsdecode(target), status, cause, notes)

    def files(self) -> Iterator[File]:
        """Their folders are made here, so that a worker that does not share this disk fails to write."""
        query = "SELECT source, target, format FROM files WHERE status = '' ORDER BY input, source"
        prepare = functools.lru_cache(1024)(self._prepare_folder)
        for source, target, format in self._db.execute(query):
            path = os.fsdecode(target)
            yield File(os.fsdecode(source), path, format, prepare(os.path.dirname(path)))

    def _prepare_folder(self, folder: str) -> str:
        """Make a folder for outputs. Gives the cause of a failure that concerns its files alone."""
        os.makedirs(self._output, exist_ok=True)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            return f"its output folder cannot be made: {cause_of(error)}"
        remove_abandoned(folder)
        return ""

    def _check_ends(self, inputs: Sequence[str]) -> None:
        if not inputs:
            raise UsageError("there are no inputs")
        for path in inputs:
            if not os.path.lexists(path):
                raise UsageError(f"{shown(path) or repr(path)}: no such file or folder")
        if not self._output:
            raise UsageError("the output folder has no name")
        if format_for_name(self._output) and not os.path.isdir(self._output):
            raise UsageError(
                f"the output is a folder, in which files keep their names: got {shown(self._output)}"
            )

    def _add(self, number: int, source: str, name: str, error: OSError | None) -> None:
        identity = target = real = folded = format = None
        try:
            if error:
                raise error
            if source.endswith(PARTIAL_SUFFIX):
                return
            found = os.stat(source)
            identity = _identity(source, found)
            format, status, words = _kind(source, found)
        except AlreadyFollowedError:
            status, words = "passed over", "passed over, as this link was already followed by another path"
        except OSError as failure:
            # What cannot be opened might be an image, unless it is a dead link that has no image's name.
            dead = isinstance(failure, FileNotFoundError) and not format_for_name(source)
            status, words = ("passed over", "") if dead else ("failed", cause_of(failure, source))
        if format:
            format = self._format or format
            path = os.path.join(self._output, _renamed(name, format) if self._format else name)
            target, real, folded = map(os.fsencode, (path, self._real(path), _folded(self._real(path))))
            status = "skipped" if self._skip_existing and os.path.exists(path) else ""
        row = number, os.fsencode(source), identity, target, real, folded, format, status, words
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _real(self, path: str) -> str:
        if os.path.islink(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)

    def _drop_repeats(self) -> None:
        """One file that was named twice is no clash."""
        self._db.execute(
            "DELETE FROM files WHERE real NOT NULL AND rowid NOT IN "
            "(SELECT min(rowid) FROM files GROUP BY identity, real)"
        )

    def _check_clashes(self) -> None:
        query = (
            "SELECT a.source, b.source, a.target, a.real = b.real FROM files a JOIN files b "
            "ON a.folded = b.folded AND a.rowid < b.rowid"
        )
        same_here = functools.cache(_same_on_disk)
        for one, other, target, same in self._db.execute(query):
            if same or same_here(nearest_existing(self._output)):
                first, second = sorted((_name(one), _name(other)))
                raise UsageError(f"{first} and {second} would both be written to {_name(target)}")

    def _check_targets(self) -> None:
        check_folder = functools.lru_cache(64)(self._check_folder)
        check_folder(os.path.realpath(self._output))
        for source, target, real in self._db.execute(
            "SELECT source, target, real FROM files WHERE real NOT NULL"
        ):
            path = os.fsdecode(real)
            check_folder(os.path.dirname(path))
            try:
                found = os.stat(path)
            except OSError:
                continue
            query = "SELECT source FROM files WHERE identity = ?"
            if victim := self._db.execute(query, [_identity(path, found)]).fetchone():
                raise UsageError(f"the output {_name(target)} would overwrite the input {_name(victim[0])}")
            if not stat.S_ISREG(found.st_mode):
                raise UsageError(f"the output {_name(target)} of {_name(source)} exists and is not a file")
            if not self._skip_existing and any(is_inside(path, root) for root in self._roots):
                raise UsageError(
                    f"the output {_name(target)} would overwrite a file inside an input folder: "
                    "choose another output folder, or skip existing outputs"
                )

    def _check_folder(self, folder: str) -> None:
        existing = nearest_existing(folder)
        if not os.path.isdir(existing):
            raise UsageError(f"{shown(existing)} must be a folder for the output, and is a file")
        while folder != existing:
            query = "SELECT source FROM files WHERE folded = ? AND real = ?"
            if row := self._db.execute(query, [os.fsencode(_folded(folder)), os.fsencode(folder)]).fetchone():
                raise UsageError(f"{shown(folder)} would be both a folder and the output of {_name(row[0])}")
            folder = os.path.dirname(folder)


def _kind(source: str, found: os.stat_result) -> tuple[str | None, str, str]:
    """A file's format, or else its status and the words that go with that."""
    name = os.path.basename(source)
    extension = os.path.splitext(name)[1].lower()
    if not stat.S_ISREG(found.st_mode):
        return None, "passed over", ""
    if not _RAW.fullmatch(extension) and (format := detect_format(source)):
        return format, "", ""
    if name.startswith("._"):  # what macOS leaves beside each file on a foreign disk
        return None, "passed over", ""
    if format_for_name(name):
        return (
            None,
            "failed",
            "it is not a JPEG, PNG, TIFF or WebP image" if found.st_size else "the file is empty",
        )
    other = _RAW.fullmatch(extension) or _OTHER_IMAGES.fullmatch(extension)
    return None, "passed over", f"passed over, as {extension} images are not supported" if other else ""


def _identity(path: str, found: os.stat_result) -> bytes:
    """Equal for every name of one file. Some network drives number no files."""
    return (
        f"{found.st_dev}:{found.st_ino}".encode()
        if found.st_ino
        else os.fsencode(_folded(os.path.realpath(path)))
    )


def _renamed(name: str, format: str) -> str:
    if format_for_name(name) == format:
        return name
    return (os.path.splitext(name)[0] if format_for_name(name) else name) + _EXTENSIONS[format]


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _same_on_disk(folder: str) -> bool:
    """Whether this disk takes names that differ in case, or in how an accent is encoded, as one."""
    with (
        suppress(OSError),
        tempfile.NamedTemporaryFile(prefix=".a\xe9", suffix=PARTIAL_SUFFIX, dir=folder) as probe,
    ):
        rest = os.path.basename(probe.name)[3:]
        return any(os.path.exists(os.path.join(folder, start + rest)) for start in (".A\xe9", ".ae\u0301"))
    return True


def nearest_existing(path: str) -> str:
    path = os.path.abspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def _name(stored: bytes) -> str:
    return shown(os.fsdecode(stored))
