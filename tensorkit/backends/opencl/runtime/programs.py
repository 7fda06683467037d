"""Building the programs in opencl/, on first use and once for each set of defines."""

from __future__ import annotations

import functools
import re
import threading
import warnings
from pathlib import Path
from typing import Any

from tensorkit.backends.opencl.runtime.device import Device

_HERE = Path(__file__).parents[1]
# A wheel holds the sources in the backend's folder, and a checkout at its top level.
FOLDER = _HERE / "kernels" if (_HERE / "kernels").is_dir() else _HERE.parents[2] / "opencl"

Defines = tuple[tuple[str, str], ...]

_lock = threading.Lock()


class Kernel:
    """A built kernel. Its arguments are shared state: hold `queue_lock` to set and use them."""

    __slots__ = ("handle", "max_group", "name", "owner")

    def __init__(self, gpu: Device, program: Any, file: str, name: str) -> None:
        self.name = f"{file}.{name}"
        self.handle = gpu.cl.Kernel(program, name)
        self.max_group: int = self.handle.get_work_group_info(
            gpu.cl.kernel_work_group_info.WORK_GROUP_SIZE, gpu.found.handle
        )
        self.owner: object = None  # the constant arguments that it now holds


@functools.cache
def source(file: str) -> str:
    """A file's text with its includes in place, since drivers disagree on include paths."""
    text = (FOLDER / f"{file}.cl").read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "([\w/]+)\.cl"$', lambda match: source(match[1]), text)


def kernel(gpu: Device, file: str, name: str, defines: Defines) -> Kernel:
    found: Kernel | None = gpu.kernels.get((file, name, defines))
    if found is None:
        with _lock:
            if (file, defines) not in gpu.programs:
                gpu.programs[file, defines] = _build(gpu, file, defines)
            found = gpu.kernels[file, name, defines] = Kernel(gpu, gpu.programs[file, defines], file, name)
    return found


def _build(gpu: Device, file: str, defines: Defines) -> Any:
    options = ["-cl-std=CL1.2", "-w"]
    if gpu.divides_exactly:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    lines = [f"#define {name} {value}" for name, value in (("NVIDIA_SM", gpu.nvidia_sm), *defines)]
    text = "\n".join([*lines, source("shared/common"), "#line 1", source(file)])
    with warnings.catch_warnings():  # some drivers chatter about every build, even under -w
        warnings.simplefilter("ignore", gpu.cl.CompilerWarning)
        return gpu.cl.Program(gpu.context, text).build(options)
