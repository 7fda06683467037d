"""Running a command, and turning how it ends into words and an exit status."""

from __future__ import annotations

import argparse
import gc
import io
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tensorkit import batch
from tensorkit.batch.outcomes import cause_of, shown, usage_errors
from tensorkit.cli import paths, signals
from tensorkit.cli.arguments import parse, parser
from tensorkit.cli.terminal import Terminal
from tensorkit.core.runtime import show_config
from tensorkit.system import extras

_NAMED_PER_NOTE = 3  # a note that is true of every photo from one phone would bury the rest
_STEP_OPTIONS = (
    ("expand", (batch.Rotate,), "--rotate"),
    ("antialias", (batch.Resize3d,), "--resize"),
    ("stride", (batch.AvgPool, batch.MaxPool), "--avg-pool or --max-pool"),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `tensorkit` command.

    Args:
        argv: The arguments after the program's name. The default is the process's own.

    Returns:
        The exit status: 0 for success, 1 for a failure, 2 for a usage error, or 128 plus the number
        of the signal that stopped it.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if argv is None:  # the process is ours, and need not search its modules for garbage, now or at exit
        gc.freeze()
    top = parser()
    args = parse(top, sys.argv[1:] if argv is None else argv)
    if args.command is None:
        top.print_help(sys.stderr)
        return 2
    units = {"batch": "file", "volume": "block"}
    terminal = Terminal(units.get(args.command, ""), getattr(args, "quiet", True))
    run = {"batch": _batch, "volume": _volume, "align": _align, "info": _info}[args.command]
    try:
        with closing(terminal), signals.stopping_cleanly(), _plain_warnings(terminal):
            _say_notes(args, terminal)
            status = run(args, terminal)
            print(end="", flush=True)
            return status
    except KeyboardInterrupt as stop:
        left = " Every file written is whole: add --skip-existing to go on from here."
        terminal.say(f"tensorkit {args.command}: stopped.{left if args.command == 'batch' else ''}")
        return 128 + int(stop.args[0] if isinstance(stop, signals.Stopped) else signal.SIGINT)
    except BrokenPipeError:  # as in `tensorkit info | head -1`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError, MemoryError, ImportError) as error:
        words = str(error) if isinstance(error, ImportError) else shown(cause_of(error))
        print(f"tensorkit {args.command}: error: {words}", file=sys.stderr)
        return 2 if isinstance(error, batch.UsageError) else 1


@contextmanager
def _plain_warnings(terminal: Terminal) -> Iterator[None]:
    """Warnings become notes. The libraries' logs name no file, and what matters in them is raised."""

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        terminal.say(f"note: {message}")

    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        logging.disable(before)


def _say_notes(args: argparse.Namespace, terminal: Terminal) -> None:
    while args.notes:
        terminal.say(f"note: {args.notes.pop(0)}")


def _steps(args: argparse.Namespace, terminal: Terminal) -> list[Any]:
    with usage_errors():
        steps = [make(args) for make in args.steps]
    for option, kinds, needed in _STEP_OPTIONS:
        if getattr(args, option, None) and not any(isinstance(step, kinds) for step in steps):
            args.notes.append(f"--{option} does nothing without {needed}")
    _say_notes(args, terminal)
    return steps


def _batch(args: argparse.Namespace, terminal: Terminal) -> int:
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
    steps, output = _steps(args, terminal), paths.output(args.output)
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
    if report.total == report.passed_over:
        terminal.say("note: no images were found")
    return 1 if report.failed else 0


def _volume(args: argparse.Namespace, terminal: Terminal) -> int:
    started = time.perf_counter()
    options = {name: getattr(args, name) for name in ("max_memory", "jobs", "scheduler")}
    steps, input, output = _steps(args, terminal), paths.only_match(args.input), paths.output(args.output)

    def progress(done: int, total: int) -> None:
        signals.check()
        terminal.advance(done, total)

    shape = batch.process_volume(input, output, steps, progress=progress, **options)
    terminal.close()
    if not args.quiet:
        sides = "x".join(map(str, shape))
        print(f"{shown(output)} written, {sides}, in {time.perf_counter() - started:.1f} s")
    return 0


def _align(args: argparse.Namespace, terminal: Terminal) -> int:
    options = {name: getattr(args, name) for name in ("model", "quality", "allow_loss", "max_pixels")}
    moving, fixed = paths.only_match(args.moving), paths.only_match(args.fixed)
    output = paths.output(args.output)
    found = batch.align_images(moving, fixed, output, **options)
    if not found.converged:
        raise ValueError(
            f"{moving} could not be aligned with {fixed}, so nothing is written: {found.message}"
        )
    print(f"{shown(output)} written")
    print("transform:", *(f"{number:.7g}" for number in found.transform.numpy().ravel()))
    return 0


def _info(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.model is not None:
        from tensorkit.models.loading import describe

        lines, can_run = describe(paths.only_match(args.model))
        print(*lines, sep="\n")
        return 0 if can_run else 1
    from importlib import metadata

    show_config()
    print("batch extra:")
    missing = False
    for requirement in extras.EXTRAS["batch"]:
        package = requirement.partition(">")[0]
        try:
            print(f"  {package}: {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            print(f"  {package}: not installed")
            missing = True
    if missing:
        print(f"  install with: {extras.install_command(*extras.EXTRAS['batch'])}")
    return 0
