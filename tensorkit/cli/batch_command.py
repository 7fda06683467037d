"""`tensorkit batch`: steps on folders of images."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkit import batch, io
from tensorkit.cli import paths, signals, values
from tensorkit.cli.options import (
    MakeStep,
    add_file_options,
    add_run_options,
    made_steps,
    noting,
    one_of,
    step_adder,
)
from tensorkit.cli.terminal import Terminal
from tensorkit.image import disk

ABOUT = "apply steps to JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP and GIF files"
USAGE = "IN... -o OUT [steps]"
EXAMPLES = """examples:
  tensorkit batch photos -o small --resize 50% --rotate 7 --dilate 3
  tensorkit batch photos extra.png -o web --fit 1600 --format webp --quality 85
  tensorkit batch scans -o clean --rotate 90 --expand --closing disk:2
  tensorkit batch scans -o text --median 3 --threshold otsu --format png
  tensorkit batch phone -o share --strip --format jpeg
  tensorkit batch photos -o small --resize 800x --skip-existing
  tensorkit batch /data/in -o /data/out --blur 2 --scheduler tcp://head:8786

exit status: 0 if all went well, 1 if a file failed, 2 for a usage error."""
NUMERIC_FLAGS = {
    *("--resize", "--fit", "--rotate", "--blur", "--dilate", "--erode", "--opening", "--closing"),
    *("--median", "--threshold", "--quality", "--max-pixels"),
}

_NAMED_PER_NOTE = 3  # a note that is true of every photo from one phone would bury the rest


def _resize(text: str) -> MakeStep:
    scale, sides, note = values.image_size(text)
    width, height = sides or (None, None)
    return noting(note, lambda args: batch.Resize(scale, width=width, height=height, method=args.method))


def _fit(text: str) -> MakeStep:
    side = values.longer_side(text)
    return lambda args: batch.Resize(fit=side, method=args.method)


def _rotate(text: str) -> MakeStep:
    degrees, note = values.angle(text)

    def make(args: argparse.Namespace) -> batch.Rotate:
        if args.method == "nearest":  # labels must stay labels
            return batch.Rotate(degrees, expand=args.expand, interpolation="nearest")
        return batch.Rotate(degrees, expand=args.expand)

    return noting(note, make)


def _blur(text: str) -> MakeStep:
    sigma = values.sigma(text)
    return lambda args: batch.Blur(sigma)


def _morphology(step: Callable[[Any], Any], text: str) -> MakeStep:
    shape, note = values.footprint(text)
    return noting(note, lambda args: step(shape if isinstance(shape, tuple) else disk(shape)))


def _median(text: str) -> MakeStep:
    size, note = values.odd_window(text)
    return noting(note, lambda args: batch.Median(size))


def _threshold(text: str) -> MakeStep:
    level, fraction, note = values.threshold(text)
    return noting(note, lambda args: batch.Threshold(level, fraction=fraction))


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "inputs", nargs="+", metavar="IN", help="image files, folders to walk, or patterns like *.png"
    )
    command.add_argument("-o", "--output", required=True, metavar="OUT", help="the folder that mirrors them")
    step = step_adder(command)
    step("--resize", "SIZE", _resize, "50%%, 800x600 (width x height), or 800x or x600 in proportion")
    step("--fit", "N", _fit, "shrink the longer side to N pixels, if it is longer")
    step("--rotate", "DEGREES", _rotate, "anticlockwise; the size stays unless --expand is given")
    step("--blur", "SIGMA", _blur, "Gaussian blur, in pixels")
    step("--dilate", "SHAPE", partial(_morphology, batch.Dilate), "grow bright areas: 3, 5x3 or disk:4")
    step("--erode", "SHAPE", partial(_morphology, batch.Erode), "grow dark areas")
    step("--opening", "SHAPE", partial(_morphology, batch.Opening), "remove small bright details")
    step("--closing", "SHAPE", partial(_morphology, batch.Closing), "fill small dark details")
    step("--median", "SIZE", _median, "remove specks and keep edges: an odd size such as 3 or 5x3")
    step(
        "--threshold",
        "LEVEL",
        _threshold,
        "black and white, at a level such as 128, at 50%% of white, or otsu",
    )
    switch = partial(
        command.add_argument_group("steps without a value").add_argument, dest="steps", action="append_const"
    )
    switch("--grey", "--gray", const=lambda args: batch.Grey(), help="make colors grey; transparency stays")
    switch(
        "--strip",
        const=lambda args: batch.Strip(),
        help="drop metadata, GPS included; keep the color profile",
    )
    add = command.add_argument
    add(
        "--method",
        **one_of("nearest", "bilinear", "bicubic", "area"),
        default="bilinear",
        help="of resizing (default bilinear, antialiased); nearest is also used for --rotate",
    )
    add("--expand", action="store_true", help="make rotated images large enough to lose no corner")
    add(
        "--format",
        **one_of(*io.FORMATS),
        help="convert (default: each file keeps its own; HEIC, AVIF, BMP and GIF need this)",
    )
    add_file_options(add)
    add(
        "--skip-existing",
        action="store_true",
        help="leave outputs that exist, to finish a job that was stopped",
    )
    add_run_options(add)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    started, report, settled = time.perf_counter(), batch.Report(), 0

    def progress(outcome: batch.Outcome, so_far: batch.Report) -> None:
        nonlocal report, settled
        signals.check()
        report = so_far
        if outcome.status == "failed":
            terminal.say(f"failed: {outcome.source}: {outcome.cause}")
        for note in outcome.notes:
            if report.notes[note] <= _NAMED_PER_NOTE:
                terminal.say(f"note: {outcome.source}: {note}")
        if outcome.target and outcome.status != "skipped":
            terminal.advance(report.done, report.total, settled)
        else:
            settled += 1

    names = ("format", "quality", "allow_loss", "skip_existing", "max_pixels", "jobs", "scheduler")
    options = {name: getattr(args, name) for name in names}
    steps, output = made_steps(args, terminal), paths.output(args.output)
    inputs = [path for pattern in args.inputs for path in paths.matches(pattern, excluded=output)]
    try:
        batch.process_images(inputs, output, steps, progress=progress, **options)
    finally:
        terminal.close()
        for note, count in report.notes.items():
            if count > _NAMED_PER_NOTE:
                terminal.say(f"note: and for {count - _NAMED_PER_NOTE:,} more: {note}")
    if not args.quiet:
        print(f"{report}, in {time.perf_counter() - started:.1f} s")
    if report.total == report.passed_over and not report.notes:
        terminal.say("note: no images were found")
    return 1 if report.failed else 0
