"""Repairing a command line that a Windows shell split wrongly, or that a word processor restyled.

A word that is the name of an existing file is never changed.
"""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection, Sequence

from tensorkit.batch.spelling import MAX_LENGTH, normalized

_CLOSING_QUOTES = {"'": "'", '"': '"', "\u2018": "\u2019", "\u201c": "\u201d"}
_UNIT = re.compile(
    r"%|px|pixels|mp|megapixels|[kmgt](?:i?b)?|\xb0|deg|degrees|rad|radians|[nu\xb5\u03bcmc]m|microns?"
)


def unquoted(words: Sequence[str]) -> list[str]:
    """The words that were meant, without the quotes that the shell left in them."""
    return _without_backslash_quotes(_without_foreign_quotes(words))


def _without_foreign_quotes(words: Sequence[str]) -> list[str]:
    """cmd.exe knows neither single nor curly quotes: it passes them on, and splits at their spaces."""
    result: list[str] = []
    start, closing = 0, ""
    for word in words:
        if word[:1] in _CLOSING_QUOTES and word.rstrip()[1:] and not os.path.lexists(word):
            start, closing = len(result), _CLOSING_QUOTES[word[0]]
        elif word.startswith("-") and len(word) > 1:
            closing = ""
        result.append(word)
        if closing and word.endswith(closing):
            result[start:] = [" ".join(result[start:])[1:-1]]
            closing = ""
    return result


def _without_backslash_quotes(words: Sequence[str]) -> list[str]:
    r"""On Windows, `"my photos\" -o out` is the one word `my photos" -o out`.

    The backslash escapes the closing quote. Until the next such quote, spaces that should separate
    words are kept and spaces inside quotes separate them.
    """
    result: list[str] = []
    waiting = deque(words)
    while waiting:
        word = waiting.popleft()
        path, quote, rest = word.partition('"')
        swallowed = rest.startswith(" -") or (rest.startswith(" ") and os.path.isdir(path))
        if not (path and quote and (swallowed or not rest)) or os.path.lexists(word):
            result.append(word)
            continue
        while rest and not rest.endswith('"') and waiting and not waiting[0].startswith("-"):
            rest += "\0" + waiting.popleft()  # no argument can hold a NUL
        result += [path, *(part.removesuffix('"').replace("\0", " ") for part in rest.split())]
    return result


def respelled(words: Sequence[str], flags: Collection[str], numeric: Collection[str]) -> list[str]:
    """The words with each of `flags` as the parser spells it, and each numeric value in one piece."""
    result: list[str] = []
    waiting = deque(words)
    while waiting:
        word = waiting.popleft()
        if word == "--":
            return [*result, word, *waiting]
        name, equals, value = word.partition("=")
        flag = _flag(name, flags) if name in flags or not os.path.lexists(word) else None
        if flag in numeric and not equals and waiting and not _flag(waiting[0], flags):
            equals, value = "=", waiting.popleft()  # argparse would take "-7,5" for an option
        while flag in numeric and waiting and _continues(value, waiting[0]):
            value += " " + waiting.popleft()
        result.append(flag + equals + value if flag else word)
    return result


def _flag(word: str, flags: Collection[str]) -> str | None:
    """The flag that `word` stands for, whatever its case and its kind and number of dashes."""
    plain = normalized(word).replace("_", "-") if len(word) <= MAX_LENGTH else ""
    if plain == "/?":
        return "--help"
    name = plain.lstrip("-")
    flag = f"-{name}" if len(name) == 1 else f"--{name}"
    return flag if name != plain and flag in flags else None


def _continues(value: str, word: str) -> bool:
    """Whether `word` is the rest of a value that was typed with spaces, as in 800 x 600 or 2 GB."""
    if max(len(value), len(word)) > MAX_LENGTH or os.path.lexists(word):
        return False
    before, after = normalized(value), normalized(word)
    if re.search(r"(?<!p)x$", before):
        return after[:1].isdecimal()
    return bool(re.fullmatch(r"x\d*", after) or _UNIT.fullmatch(after))
