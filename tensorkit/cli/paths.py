"""Expanding what a Windows shell leaves to the program: `~`, variables and wildcards.

A name that exists as it was typed always wins.
"""

from __future__ import annotations

import fnmatch
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import PurePath

from tensorkit.batch.outcomes import UsageError, shown

_VARIABLE = re.compile(r"%([\w()]+)%|\$(?:env:)?(\w+)|\$\{(?:env:)?(\w+)\}", re.IGNORECASE)
_ALTERNATIVES = re.compile(r"([^{}]*)\{([^{},]*,[^{}]*)\}([^{}]*)")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]{1,15}://")
_PASTED = "\r\n\u200e\u202a\u202c\ufeff"  # from a CRLF script, or a path copied from a dialog
_MAX_PATTERN_LENGTH = 4096


def expanded(path: str) -> str:
    """`path` with a leading `~` or environment variable filled in."""
    if "\0" in path:
        raise UsageError(f"{shown(path)}: a path cannot hold a NUL character")
    if os.path.lexists(path):
        return path
    path = path.strip(_PASTED)
    if _URL.match(path):
        raise UsageError(f"{shown(path)} is a URL: only files and folders on a disk are supported")
    first = re.split(r"[/\\]", path, maxsplit=1)[0]
    if os.path.lexists(first):
        return path
    if first.startswith("~"):
        return os.path.expanduser(path)
    if (match := _VARIABLE.fullmatch(first)) and (value := os.environ.get(match[match.lastindex or 0])):
        return value + path[len(first) :]
    return path


def output(path: str) -> str:
    path = expanded(path)
    if "*" in path and not os.path.lexists(path):
        raise UsageError(f"the output cannot have a wildcard, got {shown(path)}")
    return path


def matches(pattern: str, excluded: str | None = None) -> list[str]:
    """The paths that `pattern` stands for, sorted. A wildcard never matches inside the folder `excluded`."""
    pattern = expanded(pattern)
    if os.path.lexists(pattern) or not re.search(r"[*?\[{]", pattern):
        return [pattern]
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise UsageError(f"a pattern has at most {_MAX_PATTERN_LENGTH} characters, got {len(pattern):,}")
    excluded = excluded and os.path.realpath(excluded)
    found, parts = [""], PurePath(pattern).parts
    for number, part in enumerate(parts, 1):
        is_last = number == len(parts)
        paths = [path for folder in found for path in _step(folder, part, is_last, excluded)]
        if not is_last:  # each folder once, or links and ".." would multiply the ways to it
            paths = list({os.path.realpath(path): path for path in sorted(paths, reverse=True)}.values())
        found = paths
    if not found:
        raise UsageError(f"{shown(pattern)}: no such file or folder, and none matches it as a pattern")
    return sorted(found)


def only_match(pattern: str) -> str:
    first, *others = matches(pattern)
    if others:
        raise UsageError(
            f"{shown(pattern)} matches {len(others) + 1:,} names, such as {shown(first)} and "
            f"{shown(others[0])}, and this command takes one"
        )
    return first


def _step(folder: str, part: str, is_last: bool, excluded: str | None) -> Iterator[str]:
    """What one component of a pattern matches in `folder`."""
    if os.path.lexists(literal := os.path.join(folder, part)):
        yield literal
    elif part == "**" and not is_last:
        waiting = [folder]
        while waiting:
            yield (here := waiting.pop())
            waiting += [path for path in _entries(here, "*", False, excluded) if not os.path.islink(path)]
    else:
        yield from _entries(folder, part, is_last, excluded)


def _entries(folder: str, part: str, with_files: bool, excluded: str | None) -> Iterator[str]:
    for name in _matching(folder, part):
        path = os.path.join(folder, name)
        is_wanted = os.path.realpath(path) != excluded if os.path.isdir(path) else with_files
        if is_wanted:
            yield path


def _matching(folder: str, part: str) -> list[str]:
    names: list[str] = []
    if os.path.isdir(folder or os.curdir):
        try:
            names = [name for name in os.listdir(folder or os.curdir) if name[0] != "." or part[0] == "."]
        except OSError as error:
            warnings.warn(f"{shown(folder)} is not searched: {error.strerror}", stacklevel=2)
    braces = _ALTERNATIVES.fullmatch(part)
    patterns = [braces[1] + one + braces[3] for one in braces[2].split(",")] if braces else [part]
    # Brackets are plain characters to Windows, as in "scan [2]*.tif". Failing that they are a set.
    for attempt in ([pattern.replace("[", "[[]") for pattern in patterns], patterns):
        if found := {name for pattern in attempt for name in fnmatch.filter(names, pattern)}:
            return sorted(found)
    return []
