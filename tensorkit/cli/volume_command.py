"""`tensorkit volume`: steps on a volume that may be larger than memory."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkit import batch
from tensorkit.batch.outcomes import shown
from tensorkit.cli import paths, signals, values
from tensorkit.cli.options import (
    MakeStep,
    add_run_options,
    made_steps,
    noting,
    one_of,
    option_type,
    step_adder,
)
from tensorkit.cli.terminal import Terminal

ABOUT = "pool, resize, blur or convert a volume larger than memory"
USAGE = "IN OUT [steps]"
EXAMPLES = """examples:
  tensorkit volume in.npy out.npy --avg-pool 2 --max-memory 256M
  tensorkit volume stack.tif stack.ome.zarr --levels 4
  tensorkit volume movie.tif smooth.ome.tif --axes tyx --blur 1.5
  tensorkit volume scan.zarr small.zarr --resize 25% --antialias
  tensorkit volume labels.npy out.zarr --resize 64x256x256 --method nearest
  tensorkit volume /data/in.zarr out.npy --max-pool 1x2x2 --scheduler tcp://head:8786"""
NUMERIC_FLAGS = {"--avg-pool", "--max-pool", "--resize", "--stride", "--max-memory", "--blur", "--voxel-size"}


def _pool(step: Callable[..., Any], text: str) -> MakeStep:
    size = values.window(text)
    return lambda args: step(size, strides=args.stride, pad=args.pad)


def _resize3d(text: str) -> MakeStep:
    scale, sides, note = values.volume_size(text)
    size = [side for side in sides if side] or None
    return noting(
        note, lambda args: batch.Resize3d(scale, size=size, method=args.method, antialias=args.antialias)
    )


def _blur(text: str) -> MakeStep:
    sigma = values.sigmas(text)
    return lambda args: batch.Blur3d(sigma)


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("input", metavar="IN", help="a TIFF stack, an OME-Zarr image, a Zarr array or a .npy file")
    add("output", metavar="OUT", help="a name that ends in .tif, .ome.tif, .ome.zarr, .zarr or .npy")
    step = step_adder(command)
    step("--avg-pool", "WINDOW", partial(_pool, batch.AvgPool), "2, or 1x2x2 (depth x height x width)")
    step("--max-pool", "WINDOW", partial(_pool, batch.MaxPool), "the same, for the maximum")
    step("--resize", "SIZE", _resize3d, "50%%, or 64x256x256")
    step("--blur", "SIGMA", _blur, "a Gaussian's, in voxels: 1.5, or 0.5x2x2")
    add("--stride", type=option_type(values.window), metavar="STEP", help="of pooling (default: the window)")
    add("--pad", **one_of("valid", "same"), default="valid", help="same keeps the edge that fills no window")
    add("--method", **one_of("trilinear", "nearest"), default="trilinear", help="of resizing")
    add("--antialias", action="store_true", help="let every voxel count when resizing shrinks")
    add("--axes", metavar="AXES", help="the input's, in stored order, such as tzcyx (default: the file's)")
    add("--voxel-size", metavar="SIZE", help="the input's, such as 2x0.5x0.5um (default: the file's)")
    add("--levels", type=option_type(values.count), metavar="N", help="write an OME-Zarr pyramid of N levels")
    add(
        "--zarr-format",
        type=option_type(values.count),
        choices=(2, 3),
        help="2 gives OME-Zarr 0.4, and 3 gives 0.5",
    )
    add("--max-memory", default="1G", metavar="SIZE", help="for the data held at once (default 1G)")
    add_run_options(add)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    started = time.perf_counter()
    names = "axes", "voxel_size", "levels", "zarr_format", "max_memory", "jobs", "scheduler"
    options = {name: getattr(args, name) for name in names}
    steps, input, output = made_steps(args, terminal), paths.only_match(args.input), paths.output(args.output)

    def progress(done: int, total: int) -> None:
        signals.check()
        terminal.advance(done, total)

    shape = batch.process_volume(input, output, steps, progress=progress, **options)
    terminal.close()
    if not args.quiet:
        sides = "x".join(map(str, shape))
        print(f"{shown(output)} written, {sides}, in {time.perf_counter() - started:.1f} s")
    return 0
