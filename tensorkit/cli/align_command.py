"""`tensorkit align`: warping one image or volume file onto another."""

from __future__ import annotations

import argparse
from typing import get_args

from tensorkit import batch
from tensorkit.batch.motions import Loss, Model
from tensorkit.batch.outcomes import shown
from tensorkit.cli import paths
from tensorkit.cli.options import (
    add_file_options,
    one_of,
)
from tensorkit.cli.terminal import Terminal

ABOUT = "warp one image or volume onto another"
USAGE = "MOVING FIXED -o OUT"
EXAMPLES = """examples:
  tensorkit align moving.jpg fixed.jpg -o aligned.png
  tensorkit align today.tif baseline.tif -o aligned.tif --model rigid --fixed-mask field.png
  tensorkit align confocal.ome.tif atlas.ome.zarr -o aligned.ome.zarr --model affine --loss mi
  tensorkit align after.npy before.npy -o aligned.npy --model dense"""
NUMERIC_FLAGS = {"--quality", "--max-pixels", "--moving-voxel-size", "--fixed-voxel-size"}

_ROLES = "moving", "fixed"


def add_arguments(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("moving", metavar="MOVING", help="the image or volume to warp")
    add("fixed", metavar="FIXED", help="the one to match")
    add("-o", "--output", required=True, metavar="OUT", help="the file to write")
    add(
        "--model", **one_of(*get_args(Model)), help="the kind of warp (default homography; rigid for volumes)"
    )
    add("--loss", **one_of(*get_args(Loss)), default="ncc", help="mi matches two modalities (default ncc)")
    for role in _ROLES:
        name = role.upper()
        add(f"--{role}-mask", metavar="FILE", help=f"not 0 for the parts of {name} to compare")
        add(
            f"--{role}-axes", metavar="AXES", help=f"of the volume {name}, such as czyx (default: the file's)"
        )
        add(f"--{role}-voxel-size", metavar="SIZE", help="such as 2x0.5x0.5um (default: the file's)")
    add_file_options(add)


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    names = ["model", "loss", "quality", "allow_loss", "max_pixels"]
    names += [f"{role}_{name}" for role in _ROLES for name in ("mask", "axes", "voxel_size")]
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    for name in options.keys() & {"moving_mask", "fixed_mask"}:
        options[name] = paths.only_match(options[name])
    moving, fixed = paths.only_match(args.moving), paths.only_match(args.fixed)
    output = paths.output(args.output)
    found = batch.align_images(moving, fixed, output, **options)
    if not found.converged:
        raise ValueError(
            f"{moving} could not be aligned with {fixed}, so nothing is written: {found.message}"
        )
    print(f"{shown(output)} written")
    if (matrix := getattr(found, "transform", None)) is not None:  # a dense field has none
        print("transform:", *(f"{number:.7g}" for number in matrix.numpy().ravel()))
    return 0
