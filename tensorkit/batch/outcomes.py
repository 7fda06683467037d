"""What a job tells its caller."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tensorkit.io import ImageError

Status: TypeAlias = Literal["written", "skipped", "passed over", "failed"]


class UsageError(ValueError):
    """The job cannot be done as asked. It is raised before anything is written."""


@contextmanager
def usage_errors(op: str = "") -> Iterator[None]:
    """Re-raise a TypeError or ValueError as a `UsageError`."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise UsageError(f"{op}: {error}" if op else str(error)) from None


class Outcome(NamedTuple):
    """What became of one file of an image job.

    Attributes:
        source: The input's path.
        target: The output's path, or None if the file has none.
        status: "written", "skipped" (its output existed), "passed over" (not an image, or of a kind that
            a note names) or "failed".
        cause: Why it failed, or "".
        notes: Remarks for the user, such as metadata that was left out.
    """

    source: str
    target: str | None
    status: Status
    cause: str = ""
    notes: tuple[str, ...] = ()


@dataclass
class Report:
    """The totals of an image job. Only failures are kept one by one, so it stays small.

    Attributes:
        total: How many files the job found.
        written: How many outputs it wrote.
        skipped: How many files it left because their outputs existed.
        passed_over: How many files are not images, or are of a kind that a note names.
        failed: The `Outcome` of each file that failed.
        notes: Each note, with the number of files that it applies to.
    """

    total: int = 0
    written: int = 0
    skipped: int = 0
    passed_over: int = 0
    failed: list[Outcome] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)

    @property
    def done(self) -> int:
        """How many of the files have an outcome so far."""
        return self.written + self.skipped + self.passed_over + len(self.failed)

    def _add(self, outcome: Outcome) -> None:
        self.written += outcome.status == "written"
        self.skipped += outcome.status == "skipped"
        self.passed_over += outcome.status == "passed over"
        self.notes.update(outcome.notes)
        if outcome.status == "failed":
            self.failed.append(outcome)

    def __str__(self) -> str:
        counts = {"skipped": self.skipped, "passed over (not images)": self.passed_over}
        others = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        return f"{self.written:,} written{others}, {len(self.failed):,} failed"


def shown(text: str) -> str:
    """`text` as one printable line: control characters and undecodable bytes become escapes."""
    return "".join(c if c.isprintable() or c in "\xa0\u202f\u3000" else _escaped(c) for c in text)


def _escaped(character: str) -> str:
    undecoded = ord(character) - 0xDC00
    return f"\\x{undecoded:02x}" if 0x80 <= undecoded <= 0xFF else ascii(character)[1:-1]


def cause_of(error: BaseException, subject: str | None = None) -> str:
    """An error's message, without the name of the file `subject`, which the caller prints."""
    if isinstance(error, ImageError):
        return error.cause if subject else f"{error.path}: {error.cause}"
    if isinstance(error, OSError) and error.strerror:
        named = error.filename is not None and error.filename != subject
        return f"{error.filename}: {error.strerror}" if named else error.strerror
    if isinstance(error, MemoryError):
        return f"not enough memory: {error}".removesuffix(": ")
    plain = isinstance(error, ValueError | TypeError | OSError | ImportError)
    return str(error) if plain else f"{type(error).__name__}: {error}"
