"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TypeAlias

from tensorkit.system.partials import PARTIAL_SUFFIX, partial_name

__all__ = ["PARTIAL_SUFFIX", "PathLike", "atomic_file", "write_errors"]

PathLike: TypeAlias = "str | os.PathLike[str]"

_NO_ROOM = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EFBIG: "the file would pass the size limit of this disk or process",
}


@contextmanager
def write_errors(path: PathLike) -> Iterator[None]:
    """Make a block's system errors name `path`, not a temporary file, and put a full disk in plain words."""
    try:
        yield
    except OSError as error:
        named = error.filename if isinstance(error.filename, str) else PARTIAL_SUFFIX
        if error.errno is None or PARTIAL_SUFFIX not in named:  # it names a file that the caller knows
            raise
        cause = _NO_ROOM.get(error.errno, error.strerror)
        raise OSError(error.errno, cause, os.fspath(path)) from None


@contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the name `path` only once the block has ended without an error.

    As with `open`, a new file's permissions follow the umask, an old one's are kept, and a symbolic
    link is followed. On Linux the file has no name until then, so a killed process leaves nothing.
    Elsewhere it may leave a hidden file that ends in `PARTIAL_SUFFIX`.
    """
    with write_errors(path):
        old = _writable_status(path)
        if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must not be replaced
            with open(path, "wb") as stream:
                yield stream
            return
        target = os.path.realpath(path)
        partial = partial_name(target)
        nameless = _open_nameless(os.path.dirname(target))
        try:
            with nameless or open(partial, "x+b") as file:
                if old and not nameless:  # a private file's new contents are private from the start
                    _keep_mode(partial, old)
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave the name with no data behind it
                if nameless:
                    if not old and _link(nameless, target):
                        return
                    if not _link(nameless, partial):
                        _copy(nameless, partial)
            if old:
                _keep_mode(partial, old)
            os.replace(partial, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(partial)
            raise


def _keep_mode(path: str, old: os.stat_result) -> None:
    with suppress(OSError):  # not every file system has permissions
        os.chmod(path, stat.S_IMODE(old.st_mode))


def _writable_status(path: PathLike) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


def _open_nameless(folder: str) -> BinaryIO | None:
    flag = getattr(os, "O_TMPFILE", 0)
    try:
        return open(os.open(folder, flag | os.O_RDWR, 0o666), "r+b") if flag else None
    except OSError:
        return None


def _link(file: BinaryIO, name: str) -> bool:
    try:
        # Python calls linkat, which alone can follow this link, only when given a descriptor.
        # The path is absolute, so the descriptor itself is not used.
        os.link(f"/proc/self/fd/{file.fileno()}", name, src_dir_fd=file.fileno())
    except OSError:  # no /proc, no hard links, or the name was taken meanwhile
        return False
    return True


def _copy(file: BinaryIO, name: str) -> None:
    import shutil

    file.seek(0)
    with open(name, "xb") as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        os.fsync(copy.fileno())
