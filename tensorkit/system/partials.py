"""Names for outputs that are still being written, and removing those that a killed process left.

A name holds its writer's machine and process id, so that work in progress is never taken for litter.
"""

from __future__ import annotations

import os
import re
import sys
import time
import zlib
from contextlib import suppress

PARTIAL_SUFFIX = ".tensorkit-partial"

_ABANDONED_SECONDS = 24 * 60 * 60  # without a change, where the writer cannot be looked up
_ERROR_INVALID_PARAMETER = 87  # Windows has no process of that id


def partial_name(path: str) -> str:
    """A fresh hidden name beside `path`. It is short, as `path` may be as long as a name can be."""
    name = f".{_machine()}-{os.getpid()}-{os.urandom(6).hex()}{PARTIAL_SUFFIX}"
    return os.path.join(os.path.dirname(path), name)


def remove_abandoned(folder: str) -> None:
    """Remove the partial files and folders in `folder` whose writers are gone."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") and entry.name.endswith(PARTIAL_SUFFIX):
                with suppress(OSError):
                    if not entry.is_symlink() and _is_abandoned(entry):
                        _remove(entry)


def _remove(entry: os.DirEntry[str]) -> None:
    import shutil

    if entry.is_dir():
        # Renamed first: a writer that is alive after all then fails, rather than finish with holes.
        os.rename(entry, doomed := partial_name(entry.path))
        shutil.rmtree(doomed, ignore_errors=True)
    else:
        os.unlink(entry)


def _is_abandoned(entry: os.DirEntry[str]) -> bool:
    if match := re.match(rf"\.{_machine()}-([1-9][0-9]{{0,8}})-", entry.name):
        return not _is_running(int(match[1]))
    return entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS


def _machine() -> str:
    """The same for processes that see the same process ids. Containers may share a host name."""
    if sys.platform == "win32":
        name = os.environ.get("COMPUTERNAME", "")
    else:
        name = os.uname().nodename
        with suppress(OSError):
            name += os.readlink("/proc/self/ns/pid")
    return f"{zlib.crc32(os.fsencode(name)):08x}"


def _is_running(pid: int) -> bool:
    try:
        if sys.platform == "win32":  # where os.kill has no signal that only asks
            import _winapi

            _winapi.CloseHandle(_winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid))
        else:
            os.kill(pid, 0)
    except OSError as error:
        is_unknown = getattr(error, "winerror", 0) == _ERROR_INVALID_PARAMETER
        return not (isinstance(error, ProcessLookupError) or is_unknown)
    return True
