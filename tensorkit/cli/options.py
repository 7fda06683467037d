"""What the commands' options have in common."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tensorkit import batch, io
from tensorkit.batch.outcomes import usage_errors
from tensorkit.batch.spelling import SpellingError
from tensorkit.cli import values
from tensorkit.cli.terminal import Terminal

Value = TypeVar("Value")
# A step's text is read at once. The step is made later, from options that may still be to come.
MakeStep = Callable[[argparse.Namespace], Any]

_STEP_OPTIONS = (
    ("expand", (batch.Rotate,), "--rotate"),
    ("antialias", (batch.Resize3d,), "--resize"),
    ("stride", (batch.AvgPool, batch.MaxPool), "--avg-pool or --max-pool"),
)


def option_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """`parse` for argparse, which would replace a ValueError's message with its own."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except SpellingError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def one_of(*options: str) -> dict[str, Any]:
    return {"choices": options, "type": option_type(partial(values.choice, options))}


def noting(note: str, make: MakeStep) -> MakeStep:
    def make_and_note(args: argparse.Namespace) -> Any:
        if note:
            args.notes.append(note)
        return make(args)

    return make_and_note


def step_adder(
    command: argparse.ArgumentParser,
) -> Callable[[str, str, Callable[[str], MakeStep], str], Any]:
    group = command.add_argument_group("steps, applied in the order given")
    return lambda name, metavar, parse, help: group.add_argument(
        name, metavar=metavar, type=option_type(parse), help=help, dest="steps", action="append", default=[]
    )


def add_file_options(add: Callable[..., Any]) -> None:
    add(
        "--quality",
        type=option_type(values.quality),
        metavar="1-100",
        help="for JPEG (default 95) and WebP (90, or lossless)",
    )
    add("--allow-loss", action="store_true", help="give up transparency or depth that the format cannot hold")
    add(
        "--max-pixels",
        type=option_type(values.pixel_count),
        default=io.MAX_PIXELS,
        metavar="N",
        help=f"refuse larger images, as inputs or as results (default {io.MAX_PIXELS // 10**6}M)",
    )


def add_run_options(add: Callable[..., Any]) -> None:
    add(
        "-j",
        "--jobs",
        type=option_type(values.count),
        metavar="N",
        help="how many to work on at once (default: one per core)",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers see the same files")
    add("-q", "--quiet", action="store_true", help="no progress bar and no summary")


def say_notes(args: argparse.Namespace, terminal: Terminal) -> None:
    while args.notes:
        terminal.say(f"note: {args.notes.pop(0)}")


def made_steps(args: argparse.Namespace, terminal: Terminal) -> list[Any]:
    with usage_errors():
        steps = [make(args) for make in args.steps]
    for option, kinds, needed in _STEP_OPTIONS:
        if getattr(args, option, None) and not any(isinstance(step, kinds) for step in steps):
            args.notes.append(f"--{option} does nothing without {needed}")
    say_notes(args, terminal)
    return steps
