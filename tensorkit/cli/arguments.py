"""The command line as a whole. Each command's own options are in its module."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from tensorkit.batch.outcomes import shown
from tensorkit.cli import align_command, batch_command, info_command, volume_command, words
from tensorkit.system.version import __version__

COMMANDS = {"batch": batch_command, "volume": volume_command, "align": align_command, "info": info_command}

_EXAMPLES = """examples:
  tensorkit batch photos -o small --resize 50% --rotate 7 --dilate 3
  tensorkit volume in.npy out.npy --avg-pool 2 --max-memory 256M
  tensorkit align moving.jpg fixed.jpg -o aligned.png
  tensorkit info

`tensorkit COMMAND --help` lists a command's options."""

_NUMERIC_FLAGS = {flag for command in COMMANDS.values() for flag in command.NUMERIC_FLAGS}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        flags = self._option_string_actions
        typed = sys.argv[1:] if args is None else args
        return super().parse_known_args(
            words.respelled(typed, flags, _NUMERIC_FLAGS & flags.keys()), namespace
        )

    def error(self, message: str) -> NoReturn:
        _refuse(self.prog, message)


def _refuse(command: str, message: str) -> NoReturn:
    print(f"{command}: error: {shown(message)}\nSee `{command} --help`.", file=sys.stderr)
    sys.exit(2)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="tensorkit", description="Batch jobs on images and volumes.", epilog=_EXAMPLES)
    top.add_argument("--version", action="version", version=f"tensorkit {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        about, usage = command.ABOUT, f"%(prog)s {command.USAGE} [options]"
        sentence = f"{about[0].upper()}{about[1:]}."
        command.add_arguments(
            commands.add_parser(name, help=about, description=sentence, usage=usage, epilog=command.EXAMPLES)
        )
    return top


def parse(top: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """The options in `argv`. `notes` gathers what there is to say about their spelling."""
    meant = words.unquoted(argv)
    notes = [] if meant == list(argv) else [f"the quotes are read as: {shlex.join(meant)}"]
    if meant:
        meant[0] = meant[0].lower()  # the command's name
    args, unknown = top.parse_known_args(meant, argparse.Namespace(notes=notes))
    if unknown:  # argparse would point to the top's help, which lists no command's options
        _refuse(
            " ".join(filter(None, [top.prog, args.command])), f"unrecognized arguments: {' '.join(unknown)}"
        )
    return args
