"""Running a command, and turning how it ends into words and an exit status."""

from __future__ import annotations

import argparse
import gc
import io
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import tensorkit as tk
from tensorkit import batch
from tensorkit.batch.outcomes import cause_of, shown, usage_errors
from tensorkit.cli.arguments import parser
from tensorkit.cli.terminal import Terminal
from tensorkit.system import extras

_NAMED_PER_NOTE = 3  # a note that is true of every photo from one phone would bury the rest


class _Stopped(KeyboardInterrupt):
    """Its argument is the signal."""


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
    args = top.parse_args(argv)
    if args.command is None:
        top.print_help(sys.stderr)
        return 2
    units = {"batch": "file", "volume": "block"}
    terminal = Terminal(units.get(args.command, ""), getattr(args, "quiet", True))
    run = {"batch": _batch, "volume": _volume, "align": _align, "info": _info}[args.command]
    try:
        with closing(terminal), _stopping_cleanly(), _plain_warnings(terminal):
            status = run(args, terminal)
            print(end="", flush=True)
            return status
    except KeyboardInterrupt as stop:
        left = " Every file written is whole: add --skip-existing to go on from here."
        terminal.say(f"tensorkit {args.command}: stopped.{left if args.command == 'batch' else ''}")
        return 128 + int(stop.args[0] if isinstance(stop, _Stopped) else signal.SIGINT)
    except BrokenPipeError:  # as in `tensorkit info | head -1`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError, MemoryError, ImportError) as error:
        words = str(error) if isinstance(error, ImportError) else shown(cause_of(error))
        print(f"tensorkit {args.command}: error: {words}", file=sys.stderr)
        return 2 if isinstance(error, batch.UsageError) else 1


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """The first signal lets the files under way finish. A second one ends the process at once."""
    in_charge = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if in_charge and signal.getsignal(n) != signal.SIG_IGN
    ]

    def stop(number: int, frame: object) -> None:
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)
        raise _Stopped(number)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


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


def _steps(args: argparse.Namespace) -> list[Any]:
    with usage_errors():
        return [make(args) for make in args.steps]


def _batch(args: argparse.Namespace, terminal: Terminal) -> int:
    started, report, settled = time.perf_counter(), batch.Report(), 0

    def progress(outcome: batch.Outcome, so_far: batch.Report) -> None:
        nonlocal report, settled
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
    try:
        batch.process_images(args.inputs, args.output, _steps(args), progress=progress, **options)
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
    shape = batch.process_volume(args.input, args.output, _steps(args), progress=terminal.advance, **options)
    terminal.close()
    if not args.quiet:
        sides = "x".join(map(str, shape))
        print(f"{shown(args.output)} written, {sides}, in {time.perf_counter() - started:.1f} s")
    return 0


def _align(args: argparse.Namespace, terminal: Terminal) -> int:
    options = {name: getattr(args, name) for name in ("model", "quality", "allow_loss", "max_pixels")}
    found = batch.align_images(args.moving, args.fixed, args.output, **options)
    if not found.converged:
        raise ValueError(
            f"{args.moving} could not be aligned with {args.fixed}, so nothing is written: {found.message}"
        )
    print(f"{shown(args.output)} written")
    print("transform:", *(f"{number:.7g}" for number in found.transform.numpy().ravel()))
    return 0


def _info(args: argparse.Namespace, terminal: Terminal) -> int:
    from importlib import metadata

    tk.show_config()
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
