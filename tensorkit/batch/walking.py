"""Listing the files under a folder, through symbolic links but never round a loop."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tensorkit.system.partials import PARTIAL_SUFFIX


class AlreadyFollowedError(OSError):
    """A link to a folder was met for the second time, by way of another link."""


class _Folder(NamedTuple):
    path: str
    name: str  # under the output
    real: str
    above: tuple[str, ...] = ()  # the real folders whose links led here


def walk(top: str, output: str) -> Iterator[tuple[str, str, OSError | None]]:
    """Each file's path and its name under the output, or a folder that is not listed and why.

    Each link is followed once, by the path with the fewest links. Folders that all link to each other
    would otherwise be walked in every order. The job's own output is left out.
    """
    if not os.path.isdir(top):
        yield top, os.path.basename(top), None
        return
    output = os.path.realpath(output)
    folders = [_Folder(top, "", os.path.realpath(top))]
    output_holds_input = is_inside(folders[0].real, output)
    links: deque[tuple[str, _Folder]] = deque()  # where each link really is, and where it leads
    followed: set[str] = set()
    while folders or links:
        if not folders:
            place, folder = links.popleft()
            if place in followed:
                yield folder.path, folder.name, AlreadyFollowedError()
                continue
            followed.add(place)
        else:
            folder = folders.pop()
        inner: list[str] = []
        try:
            with os.scandir(folder.path) as entries:
                for entry in entries:
                    if not _is_folder(entry):
                        yield entry.path, os.path.join(folder.name, entry.name), None
                    elif not entry.name.endswith(PARTIAL_SUFFIX):
                        inner.append(entry.name)
        except OSError as error:
            yield folder.path, folder.name, error
        for name in sorted(inner):  # so that the path taken to a link does not depend on the disk
            path, place = os.path.join(folder.path, name), os.path.join(folder.real, name)
            real, above = os.path.realpath(path), (*folder.above, folder.real)
            is_output = real == output or (is_inside(real, output) and not output_holds_input)
            if is_output or any(is_inside(earlier, real) for earlier in above):
                continue
            if real == place:  # unlike islink, this also tells a Windows junction
                folders.append(_Folder(path, os.path.join(folder.name, name), real, folder.above))
            else:
                links.append((place, _Folder(path, os.path.join(folder.name, name), real, above)))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link to itself
        return entry.is_dir()
    return False


def is_inside(path: str, folder: str) -> bool:
    """For real paths. A folder is inside itself."""
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(folder, "")))
