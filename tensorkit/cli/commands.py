"""Running a command, and turning how it ends into words and an exit status."""

from __future__ import annotations

import gc
import io
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from tensorkit import batch
from tensorkit.batch.outcomes import cause_of, shown
from tensorkit.cli import signals
from tensorkit.cli.arguments import COMMANDS, parse, parser
from tensorkit.cli.options import say_notes
from tensorkit.cli.terminal import Terminal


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
    try:
        with closing(terminal), signals.stopping_cleanly(), _plain_warnings(terminal):
            say_notes(args, terminal)
            status: int = COMMANDS[args.command].run(args, terminal)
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
