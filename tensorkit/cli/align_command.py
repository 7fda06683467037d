"""`tensorkit align`: warping one file onto another."""

from __future__ import annotations

import argparse

from tensorkit import batch
from tensorkit.batch.outcomes import shown
from tensorkit.cli import paths
from tensorkit.cli.options import (
    add_file_options,
    one_of,
)
from tensorkit.cli.terminal import Terminal

ABOUT = "warp one image onto another"
USAGE = "MOVING FIXED -o OUT"
EXAMPLES = """examples:
  tensorkit align moving.jpg fixed.jpg -o aligned.png
  tensorkit align today.tif baseline.tif -o aligned.tif --model rigid"""
NUMERIC_FLAGS = {"--quality", "--max-pixels"}


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("moving", metavar="MOVING", help="the image to warp")
    add("fixed", metavar="FIXED", help="the image to match")
    add("-o", "--output", required=True, metavar="OUT", help="the file to write")
    models = one_of("translation", "rigid", "affine", "homography")
    add("--model", **models, default="homography", help="the kind of warp (default homography)")
    add_file_options(add)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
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
