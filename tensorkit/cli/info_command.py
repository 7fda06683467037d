"""`tensorkit info`: describing the installation, or a model."""

from __future__ import annotations

import argparse

from tensorkit.cli import paths
from tensorkit.cli.terminal import Terminal
from tensorkit.core.runtime import show_config
from tensorkit.system import extras

ABOUT = "show the versions, backends and optional packages, or describe a model"
USAGE = "[MODEL]"
EXAMPLES = """examples:
  tensorkit info
  tensorkit info movenet/model.json

exit status: 1 if the model is damaged or needs something unsupported."""
NUMERIC_FLAGS: set[str] = set()


def add_arguments(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "model", nargs="?", metavar="MODEL", help="a TensorFlow.js model.json, or the folder that holds it"
    )


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    if args.model is not None:
        from tensorkit.models.loading import describe

        lines, can_run = describe(paths.only_match(args.model))
        print(*lines, sep="\n")
        return 0 if can_run else 1
    show_config()
    for extra in ("batch", "heic"):
        _show_extra(extra)
    return 0


def _show_extra(extra: str) -> None:
    from importlib import metadata

    print(f"{extra} extra:")
    missing = False
    for requirement in extras.EXTRAS[extra]:
        package = requirement.partition(">")[0]
        try:
            print(f"  {package}: {metadata.version(package)}")
        except metadata.PackageNotFoundError:
            print(f"  {package}: not installed")
            missing = True
    if missing:
        print(f"  install with: {extras.install_command(*extras.EXTRAS[extra])}")
