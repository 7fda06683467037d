"""The command's options and its help."""

from __future__ import annotations

import argparse
import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

from tensorkit import batch, io
from tensorkit.batch.outcomes import shown
from tensorkit.batch.spelling import SpellingError
from tensorkit.cli import values, words
from tensorkit.image import disk
from tensorkit.system.version import __version__

_EXAMPLES = """examples:
  tensorkit batch photos -o small --resize 50% --rotate 7 --dilate 3
  tensorkit volume in.npy out.npy --avg-pool 2 --max-memory 256M
  tensorkit align moving.jpg fixed.jpg -o aligned.png
  tensorkit info

`tensorkit COMMAND --help` lists a command's options."""

_BATCH_EXAMPLES = """examples:
  tensorkit batch photos -o small --resize 50% --rotate 7 --dilate 3
  tensorkit batch photos extra.png -o web --fit 1600 --format webp --quality 85
  tensorkit batch scans -o clean --rotate 90 --expand --closing disk:2
  tensorkit batch photos -o small --resize 800x --skip-existing
  tensorkit batch /data/in -o /data/out --blur 2 --scheduler tcp://head:8786

exit status: 0 if all went well, 1 if a file failed, 2 for a usage error."""

_VOLUME_EXAMPLES = """examples:
  tensorkit volume in.npy out.npy --avg-pool 2 --max-memory 256M
  tensorkit volume scan.zarr small.zarr --resize 25% --antialias
  tensorkit volume labels.npy out.zarr --resize 64x256x256 --method nearest
  tensorkit volume /data/in.zarr out.npy --max-pool 1x2x2 --scheduler tcp://head:8786"""

_ALIGN_EXAMPLES = """examples:
  tensorkit align moving.jpg fixed.jpg -o aligned.png
  tensorkit align today.tif baseline.tif -o aligned.tif --model rigid"""

_INFO_EXAMPLES = """examples:
  tensorkit info
  tensorkit info movenet/model.json

exit status: 1 if the model is damaged or needs something unsupported."""


_NUMERIC_FLAGS = {
    *("--resize", "--fit", "--rotate", "--blur", "--dilate", "--erode", "--opening", "--closing"),
    *("--avg-pool", "--max-pool", "--stride", "--quality", "--max-pixels", "--max-memory"),
}

Value = TypeVar("Value")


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
        self.exit(2, f"{self.prog}: error: {shown(message)}\nSee `{self.prog} --help`.\n")


def _option_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """`parse` for argparse, which would replace a ValueError's message with its own."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except SpellingError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def _one_of(*options: str) -> dict[str, Any]:
    return {"choices": options, "type": _option_type(partial(values.choice, options))}


# A step's text is read at once. The step is made later, from options that may still be to come.
MakeStep = Callable[[argparse.Namespace], Any]


def _noting(note: str, make: MakeStep) -> MakeStep:
    def make_and_note(args: argparse.Namespace) -> Any:
        if note:
            args.notes.append(note)
        return make(args)

    return make_and_note


def _resize(text: str) -> MakeStep:
    scale, sides, note = values.image_size(text)
    width, height = sides or (None, None)
    return _noting(note, lambda args: batch.Resize(scale, width=width, height=height, method=args.method))


def _fit(text: str) -> MakeStep:
    side = values.longer_side(text)
    return lambda args: batch.Resize(fit=side, method=args.method)


def _rotate(text: str) -> MakeStep:
    degrees, note = values.angle(text)

    def make(args: argparse.Namespace) -> batch.Rotate:
        if args.method == "nearest":  # labels must stay labels
            return batch.Rotate(degrees, expand=args.expand, interpolation="nearest")
        return batch.Rotate(degrees, expand=args.expand)

    return _noting(note, make)


def _blur(text: str) -> MakeStep:
    sigma = values.sigma(text)
    return lambda args: batch.Blur(sigma)


def _morphology(step: Callable[[Any], Any], text: str) -> MakeStep:
    shape, note = values.footprint(text)
    return _noting(note, lambda args: step(shape if isinstance(shape, tuple) else disk(shape)))


def _pool(step: Callable[..., Any], text: str) -> MakeStep:
    size = values.window(text)
    return lambda args: step(size, strides=args.stride, pad=args.pad)


def _resize3d(text: str) -> MakeStep:
    scale, sides, note = values.volume_size(text)
    size = [side for side in sides if side] or None
    return _noting(
        note, lambda args: batch.Resize3d(scale, size=size, method=args.method, antialias=args.antialias)
    )


def _step_adder(
    command: argparse.ArgumentParser,
) -> Callable[[str, str, Callable[[str], MakeStep], str], Any]:
    group = command.add_argument_group("steps, applied in the order given")
    return lambda name, metavar, parse, help: group.add_argument(
        name, metavar=metavar, type=_option_type(parse), help=help, dest="steps", action="append", default=[]
    )


def _add_file_options(add: Callable[..., Any]) -> None:
    add(
        "--quality",
        type=_option_type(values.quality),
        metavar="1-100",
        help="for JPEG (default 95) and WebP (90, or lossless)",
    )
    add("--allow-loss", action="store_true", help="give up transparency or depth that the format cannot hold")
    add(
        "--max-pixels",
        type=_option_type(values.pixel_count),
        default=io.MAX_PIXELS,
        metavar="N",
        help=f"refuse larger images, as inputs or as results (default {io.MAX_PIXELS // 10**6}M)",
    )


def _add_run_options(add: Callable[..., Any]) -> None:
    add(
        "-j",
        "--jobs",
        type=_option_type(values.count),
        metavar="N",
        help="how many to work on at once (default: one per core)",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers see the same files")
    add("-q", "--quiet", action="store_true", help="no progress bar and no summary")


def _add_batch(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "inputs", nargs="+", metavar="IN", help="image files, folders to walk, or patterns like *.png"
    )
    command.add_argument("-o", "--output", required=True, metavar="OUT", help="the folder that mirrors them")
    step = _step_adder(command)
    step("--resize", "SIZE", _resize, "50%%, 800x600 (width x height), or 800x or x600 in proportion")
    step("--fit", "N", _fit, "shrink the longer side to N pixels, if it is longer")
    step("--rotate", "DEGREES", _rotate, "anticlockwise; the size stays unless --expand is given")
    step("--blur", "SIGMA", _blur, "Gaussian blur, in pixels")
    step("--dilate", "SHAPE", partial(_morphology, batch.Dilate), "grow bright areas: 3, 5x3 or disk:4")
    step("--erode", "SHAPE", partial(_morphology, batch.Erode), "grow dark areas")
    step("--opening", "SHAPE", partial(_morphology, batch.Opening), "remove small bright details")
    step("--closing", "SHAPE", partial(_morphology, batch.Closing), "fill small dark details")
    add = command.add_argument
    add(
        "--method",
        **_one_of("nearest", "bilinear", "bicubic", "area"),
        default="bilinear",
        help="of resizing (default bilinear, antialiased); nearest is also used for --rotate",
    )
    add("--expand", action="store_true", help="make rotated images large enough to lose no corner")
    add("--format", **_one_of(*io.FORMATS), help="convert (default: each file keeps its own)")
    _add_file_options(add)
    add(
        "--skip-existing",
        action="store_true",
        help="leave outputs that exist, to finish a job that was stopped",
    )
    _add_run_options(add)


def _add_volume(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="IN", help="a .npy file or Zarr array: depth, height, width and perhaps channels")
    add("output", metavar="OUT", help="a name that ends in .npy or .zarr")
    step = _step_adder(command)
    step("--avg-pool", "WINDOW", partial(_pool, batch.AvgPool), "2, or 1x2x2 (depth x height x width)")
    step("--max-pool", "WINDOW", partial(_pool, batch.MaxPool), "the same, for the maximum")
    step("--resize", "SIZE", _resize3d, "50%%, or 64x256x256")
    add("--stride", type=_option_type(values.window), metavar="STEP", help="of pooling (default: the window)")
    add("--pad", **_one_of("valid", "same"), default="valid", help="same keeps the edge that fills no window")
    add("--method", **_one_of("trilinear", "nearest"), default="trilinear", help="of resizing")
    add("--antialias", action="store_true", help="let every voxel count when resizing shrinks")
    add("--max-memory", default="1G", metavar="SIZE", help="for the data held at once (default 1G)")
    _add_run_options(add)


def _add_align(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("moving", metavar="MOVING", help="the image to warp")
    add("fixed", metavar="FIXED", help="the image to match")
    add("-o", "--output", required=True, metavar="OUT", help="the file to write")
    models = _one_of("translation", "rigid", "affine", "homography")
    add("--model", **models, default="homography", help="the kind of warp (default homography)")
    _add_file_options(add)


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="tensorkit", description="Batch jobs on images and volumes.", epilog=_EXAMPLES)
    top.add_argument("--version", action="version", version=f"tensorkit {__version__}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, add, about, usage, examples in (
        (
            "batch",
            _add_batch,
            "apply steps to JPEG, PNG, TIFF and WebP files",
            "IN... -o OUT [steps]",
            _BATCH_EXAMPLES,
        ),
        (
            "volume",
            _add_volume,
            "pool or resize a volume larger than memory",
            "IN OUT [steps]",
            _VOLUME_EXAMPLES,
        ),
        ("align", _add_align, "warp one image onto another", "MOVING FIXED -o OUT", _ALIGN_EXAMPLES),
    ):
        sentence = f"{about[0].upper()}{about[1:]}."
        add(
            commands.add_parser(
                name, help=about, description=sentence, usage=f"%(prog)s {usage} [options]", epilog=examples
            )
        )
    info = commands.add_parser(
        "info",
        help="show the versions, backends and optional packages, or describe a model",
        epilog=_INFO_EXAMPLES,
    )
    info.add_argument(
        "model", nargs="?", metavar="MODEL", help="a TensorFlow.js model.json, or the folder that holds it"
    )
    return top


def parse(top: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """The options in `argv`. `notes` gathers what there is to say about their spelling."""
    meant = words.unquoted(argv)
    notes = [] if meant == list(argv) else [f"the quotes are read as: {shlex.join(meant)}"]
    if meant:
        meant[0] = meant[0].lower()  # the command's name
    return top.parse_args(meant, argparse.Namespace(notes=notes))
