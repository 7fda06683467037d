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
from tensorkit.io import FORMATS, detect_format, format_for_name
from tensorkit.io.formats import NOT_AN_IMAGE, READ_ONLY_EXTENSIONS
from tensorkit.io.model import Format
from tensorkit.system.partials import PARTIAL_SUFFIX, remove_abandoned

_EXTENSIONS = {"jpeg": ".jpg", "png": ".png", "tiff": ".tif", "webp": ".webp"}
# Many raw files start as a TIFF does, with a thumbnail for a first page.
_RAW = re.compile(r"\.(3fr|arw|cr2|cr3|dng|erf|iiq|nef|nrw|orf|pef|raf|rw2|sr2|srw)")
_OTHER_IMAGES = re.compile(r"\.(exr|jp2|jxl|pbm|pgm|ppm|psd|tga)")


class File(NamedTuple):
    source: str
    target: str
    format: Format  # of the output
    failure: str = ""  # why its folder could not be made
    is_optional: bool = False  # found in a folder, and in a format that is only read
    note: str = ""  # on its output's name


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
                "CREATE TABLE files "
                "(input, source, identity, target, real, folded, status, format, words, spare, optional)"
            )
            for number, path in enumerate(inputs):
                for source, name, error in walk(path, output):
                    self._add(number, source, name, error, is_named=source == path)
            self._db.execute("CREATE INDEX by_identity ON files (identity)")
            self._db.execute("CREATE INDEX by_name ON files (folded)")
            self._drop_repeats()
            self._use_spare_names()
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
        query = "SELECT source, target, format, optional, words FROM files WHERE status = ''"
        prepare = functools.lru_cache(1024)(self._prepare_folder)
        for source, target, format, optional, note in self._db.execute(f"{query} ORDER BY input, source"):
            path = os.fsdecode(target)
            yield File(
                os.fsdecode(source), path, format, prepare(os.path.dirname(path)), bool(optional), note
            )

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

    def _add(self, number: int, source: str, name: str, error: OSError | None, *, is_named: bool) -> None:
        identity = format = spare = None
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
        is_read_only = format is not None and format not in FORMATS
        if format and is_read_only and not self._format:
            words = f"{format.upper()} cannot be written: choose a format (--format) to convert it to"
            status, words = ("failed", words) if is_named else ("passed over", f"passed over, as {words}")
            format = None
        place: tuple[bytes | str | None, ...] = None, None, None, status
        if format:
            format = self._format or format
            place = self._place(_renamed(name, format, is_read_only) if self._format else name)
            spare = os.fsencode(name + _EXTENSIONS[format]) if is_read_only else None
        row = (
            number,
            os.fsencode(source),
            identity,
            *place,
            format,
            words,
            spare,
            is_read_only and not is_named,
        )
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _place(self, name: str) -> tuple[bytes | str, ...]:
        """The target, real, folded and status of a file with this name under the output."""
        path = os.path.join(self._output, name)
        status = "skipped" if self._skip_existing and os.path.exists(path) else ""
        return *map(os.fsencode, (path, self._real(path), _folded(self._real(path)))), status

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

    def _use_spare_names(self) -> None:
        """Phones save a.heic beside a.jpg. The one that cannot keep its format gives way, as a.heic.jpg."""
        self._db.execute(
            "CREATE TABLE crowded AS SELECT rowid AS id, spare FROM files a WHERE spare NOT NULL AND EXISTS "
            "(SELECT 1 FROM files b WHERE b.folded = a.folded AND b.rowid != a.rowid)"
        )
        change = "UPDATE files SET target = ?, real = ?, folded = ?, status = ?, words = ? WHERE rowid = ?"
        note = "its output keeps the old extension before the new one, as another input has the same stem"
        for row, spare in self._db.execute("SELECT id, spare FROM crowded"):
            self._db.execute(change, [*self._place(os.fsdecode(spare)), note, row])

    def _check_clashes(self) -> None:
        """A file whose spare name is taken too fails alone. Any other clash stops the job."""
        query = (
            "SELECT a.source, b.source, a.target, a.real = b.real, "
            "CASE WHEN b.spare NOT NULL THEN b.rowid WHEN a.spare NOT NULL THEN a.rowid END "
            "FROM files a JOIN files b ON a.folded = b.folded AND a.rowid < b.rowid"
        )
        same_here = functools.cache(_same_on_disk)
        losers = {}
        for one, other, target, same, loser in self._db.execute(query):
            if same or same_here(nearest_existing(self._output)):
                first, second = sorted((_name(one), _name(other)))
                clash = f"{first} and {second} would both be written to {_name(target)}"
                if loser is None:
                    raise UsageError(clash)
                losers[loser] = clash
        change = "UPDATE files SET real = NULL, status = 'failed', words = ? WHERE rowid = ?"
        self._db.executemany(change, ((clash, row) for row, clash in losers.items()))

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
        return None, "failed", NOT_AN_IMAGE if found.st_size else "the file is empty"
    if extension in READ_ONLY_EXTENSIONS:  # reading it will say what is wrong
        return READ_ONLY_EXTENSIONS[extension], "", ""
    other = _RAW.fullmatch(extension) or _OTHER_IMAGES.fullmatch(extension)
    return None, "passed over", f"passed over, as {extension} images are not supported" if other else ""


def _identity(path: str, found: os.stat_result) -> bytes:
    """Equal for every name of one file. Some network drives number no files."""
    return (
        f"{found.st_dev}:{found.st_ino}".encode()
        if found.st_ino
        else os.fsencode(_folded(os.path.realpath(path)))
    )


def _renamed(name: str, format: str, is_read_only: bool) -> str:
    if format_for_name(name) == format:
        return name
    stem, extension = os.path.splitext(name)
    is_known = format_for_name(name) or (is_read_only and extension.lower() in READ_ONLY_EXTENSIONS)
    return (stem if is_known else name) + _EXTENSIONS[format]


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
