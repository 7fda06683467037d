"""Importing optional packages."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

# What each extra of pyproject.toml installs. The remedy names these packages and never this
# project, whose name on PyPI belongs to somebody else.
EXTRAS: dict[str, tuple[str, ...]] = {
    "safetensors": ("safetensors>=0.7",),
    "einops": ("einops>=0.7",),
    "heic": ("pillow-heif>=1.9",),
    "batch": ("dask", "distributed", "imagecodecs", "pillow", "simplejpeg", "tifffile", "tqdm", "zarr>=3"),
}


def install_command(*packages: str) -> str:
    """The shell command that installs `packages` for the running interpreter."""
    import shlex
    import subprocess

    python = "python" if getattr(sys, "frozen", False) else sys.executable or "python"
    words = [python, "-m", "pip", "install", *packages]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def require(module: str, feature: str, extra: str | None = None) -> Any:
    """Import `module`, or raise ImportError with the command that installs it.

    `feature` starts the message: the function that the user called. The command installs all of
    `extra`, or else the package that has the module's name.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        missing = isinstance(error, ModuleNotFoundError) and error.name == package
        state = "is not installed" if missing else f"cannot be imported ({error})"
        what = f"the {extra} extra" if extra else "it"
        command = install_command(*EXTRAS.get(extra or "", (package,)))
        raise ImportError(
            f"{feature}: needs {package}, which {state}. Install {what} with:\n    {command}", name=package
        ) from error
