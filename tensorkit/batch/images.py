"""The same steps on many image files."""

from __future__ import annotations

import errno
import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass
from typing import Any

from tensorkit.batch import workers
from tensorkit.batch.outcomes import Outcome, Report, cause_of, usage_errors
from tensorkit.batch.planning import File, Plan
from tensorkit.batch.steps import Step, apply_steps
from tensorkit.core import checks
from tensorkit.core.runtime import forget_plans, loose_pool_fit
from tensorkit.io import FORMATS, MAX_PIXELS, Page, read_pages, write_pages
from tensorkit.io.model import AnimationError, Format, Warn
from tensorkit.io.reading import warn_once
from tensorkit.system import extras
from tensorkit.system.atomic import PathLike, atomic_file

_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_FILES_PER_CLEARING = 128
_SOME_FORMATS_CODECS = ("pillow_heif", "PIL")  # without which the rest of a job can go on

# Without a loose fit, most photos would get fresh pages, which the system has to clear.
_pool_fit = workers.SharedSetting()


def process_images(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    steps: Sequence[Step] = (),
    *,
    format: Format | None = None,
    quality: int | None = None,
    allow_loss: bool = False,
    skip_existing: bool = False,
    max_pixels: int | None = MAX_PIXELS,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: Callable[[Outcome, Report], None] | None = None,
) -> Report:
    """Apply the same steps to every image in some files and folders.

    A bad file is listed in the report, and the rest go on.

    Args:
        inputs: Files and folders, or one of either. Folders are walked.
        output: The folder for the results, which mirrors the inputs' trees.
        steps: Applied in order. Each is one of this module's, such as `Resize`, or any function from an
            HWC tensor to an image. If it changes the number of channels, 1 to 4 are grey, grey and alpha,
            RGB and RGBA.
        format: "jpeg", "png", "tiff" or "webp". With None each file keeps its format. HEIC, AVIF, BMP
            and GIF cannot, and are then passed over in a folder and fail if they are named.
        quality: From 1 to 100, for JPEG and WebP, as in `io.write_image`.
        allow_loss: Whether to convert what the format cannot hold, as in `io.write_image`.
        skip_existing: Whether to skip the inputs whose outputs exist.
        max_pixels: The most pixels that a page or a step's result may have, or None for no limit.
        jobs: How many files are worked on at once. None gives one for each core.
        scheduler: A Dask scheduler's address or a `Client`, to run on a cluster.
        progress: Called with each file's `Outcome` and the `Report` so far.

    Returns:
        A `Report` of the counts, the failures and the notes.

    Raises:
        UsageError: Before any work, if an option is wrong, or the job would overwrite an input or write
            two inputs to one output.
        OSError: The disk is full.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.io.write_image(f"{folder}/a.png", np.zeros((4, 6), np.uint8))
    ...     print(tk.batch.process_images(folder, f"{folder}/small", [tk.batch.Resize(0.5)]))
    ...     tk.io.read_image(f"{folder}/small/a.png").shape
    1 written, 0 failed
    (2, 3, 1)
    """
    jobs = workers.job_count(jobs, scheduler)
    with usage_errors("process_images"):
        paths = [
            os.fsdecode(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
        ]
        output = os.fsdecode(output)
        recipe = _Recipe(
            _checked_steps(steps),
            None if quality is None else checks.integer(quality, "quality", 1, 100),
            allow_loss,
            None if max_pixels is None else checks.integer(max_pixels, "max_pixels", 1),
            os.getcwd() if scheduler is not None else "",
            nullcontext() if scheduler is not None else threading.Semaphore(jobs),
        )
        if format is not None:
            checks.choice(format, "format", FORMATS)
    if scheduler is None:
        extras.require("imagecodecs", "process_images", "batch")
    with ExitStack() as stack:
        plan = stack.enter_context(closing(Plan(paths, output, format, skip_existing)))
        files = plan.files()
        if scheduler is None:
            results = workers.on_threads(recipe, files, min(jobs, plan.to_do) or 1, spare=(jobs + 1) // 2)
        else:
            results = workers.on_cluster(
                recipe, files, stack.enter_context(workers.cluster(scheduler)), "image"
            )
        stack.enter_context(closing(results))
        report = Report(plan.total)
        for outcome in _outcomes(plan, results):
            report._add(outcome)
            if progress:
                progress(outcome, report)
        return report


def _checked_steps(steps: Sequence[Step]) -> tuple[Step, ...]:
    if callable(steps) and not isinstance(steps, Iterable):
        raise TypeError(f"steps must be a list, such as [Resize(0.5)], got {steps!r}")
    if not all(map(callable, steps := tuple(steps))):
        raise TypeError(f"each step must be a function of an image, such as Resize(0.5), got {steps!r}")
    for step in steps:
        if isinstance(step, type) and step.__module__.startswith("tensorkit.batch"):
            raise TypeError(f"the step {step.__name__} is a class: write {step.__name__}(...)")
    return steps


def _outcomes(plan: Plan, results: Iterator[tuple[File, Outcome | workers.Lost]]) -> Iterator[Outcome]:
    yield from plan.settled()
    for file, result in results:
        if isinstance(result, workers.Lost):
            result = Outcome(file.source, file.target, "failed", result.cause)
        yield result


@dataclass(frozen=True)
class _Recipe:
    """All that a worker needs to know besides the file."""

    steps: tuple[Step, ...]
    quality: int | None
    allow_loss: bool
    max_pixels: int | None
    folder: str  # that relative paths start from
    core: AbstractContextManager[object]  # held while computing, and not while the disk takes the file

    def __call__(self, file: File) -> Outcome:
        if file.failure:
            return Outcome(file.source, file.target, "failed", file.failure)
        source, target = (os.path.join(self.folder, path) for path in (file.source, file.target))
        notes = [file.note] if file.note else []
        try:
            read = read_pages(source, max_pixels=self.max_pixels, warn=notes.append)
            pages = _Processed(read, self, warn_once(source, notes.append))
            options: dict[str, Any] = {"quality": self.quality, "allow_loss": self.allow_loss}
            with _pool_fit.held(loose_pool_fit), atomic_file(target) as stream, self.core:
                write_pages(stream, pages, format=file.format, warn=notes.append, **options)
        except ImportError as error:
            if error.name not in _SOME_FORMATS_CODECS:
                raise
            return _unread(file, " ".join(["it", *str(error).split()[1:]]))  # less the function's name
        except Exception as error:
            if isinstance(error, OSError) and error.errno in _DISK_FULL:
                raise
            if isinstance(error.__cause__, AnimationError) and file.is_optional:
                return _unread(file, "it is an animation, which is not supported")
            return Outcome(file.source, file.target, "failed", cause_of(error, source))
        finally:
            _trim_caches()
        return Outcome(file.source, file.target, "written", notes=tuple(notes))


def _unread(file: File, cause: str) -> Outcome:
    if file.is_optional:
        return Outcome(file.source, None, "passed over", notes=(f"passed over, as {cause}",))
    return Outcome(file.source, file.target, "failed", cause)


class _Processed(Iterator[Page]):
    """Like `map`, but it passes on how many pages are left."""

    def __init__(self, pages: Iterator[Page], recipe: _Recipe, warn: Warn) -> None:
        self._pages, self._recipe, self._warn = pages, recipe, warn

    def __next__(self) -> Page:
        return apply_steps(next(self._pages), self._recipe.steps, self._recipe.max_pixels, self._warn)

    def __length_hint__(self) -> int:
        return operator.length_hint(self._pages)


_files_done = itertools.count(1)


def _trim_caches() -> None:
    """The engine keeps tables for each size that it has met, and every photo may have its own."""
    if next(_files_done) % _FILES_PER_CLEARING == 0:
        forget_plans()
