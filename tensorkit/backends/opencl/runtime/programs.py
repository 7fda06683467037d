"""Building the programs in opencl/, on first use and once for each set of defines."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from tensorkit.backends.opencl.runtime.device import Device
from tensorkit.backends.opencl.runtime.locking import slow_call

_HERE = Path(__file__).parents[1]
# A wheel holds the sources in the backend's folder, and a checkout at its top level.
FOLDER = _HERE / "kernels" if (_HERE / "kernels").is_dir() else _HERE.parents[2] / "opencl"

Defines = tuple[tuple[str, str], ...]

# A driver does not say how much memory a program takes, so they are counted. The least recently bound go.
MAX_PROGRAMS = 512

_lock = threading.Lock()  # held while building


class Kernel:
    """A built kernel. Its arguments are shared state: hold `queue_lock` to set and use them."""

    __slots__ = ("handle", "max_group", "name", "owner")

    def __init__(self, gpu: Device, program: Any, file: str, name: str) -> None:
        self.name = f"{file}.{name}"
        self.handle = gpu.cl.Kernel(program, name)
        self.max_group: int = self.handle.get_work_group_info(
            gpu.cl.kernel_work_group_info.WORK_GROUP_SIZE, gpu.found.handle
        )
        self.owner: object = (
            None  # a token, which keeps no table alive, of the launch whose constants are set
        )


class _Built(NamedTuple):
    program: Any  # a pyopencl.Program
    kernels: dict[str, Kernel]


@functools.cache
def source(file: str) -> str:
    """A file's text with its includes in place, since drivers disagree on include paths."""
    text = (FOLDER / f"{file}.cl").read_text(encoding="utf-8")
    return re.sub(r'(?m)^#include "([\w/]+)\.cl"$', lambda match: source(match[1]), text)


def kernel(gpu: Device, file: str, name: str, defines: Defines) -> Kernel:
    """A kernel of the program for a file and its defines. Only a build waits for another thread's."""
    key = file, defines
    with contextlib.suppress(KeyError):
        gpu.programs.move_to_end(key)
        found: Kernel = gpu.programs[key].kernels[name]
        return found
    with _lock:
        built: _Built | None = gpu.programs.get(key)
        if built is None:
            built = _Built(slow_call(_build, gpu, file, defines), {})
            while len(gpu.programs) >= MAX_PROGRAMS:
                gpu.programs.popitem(last=False)
            gpu.programs[key] = built
        if name not in built.kernels:
            built.kernels[name] = slow_call(Kernel, gpu, built.program, file, name)
        return built.kernels[name]


def _build(gpu: Device, file: str, defines: Defines) -> Any:
    options = ["-cl-std=CL1.2", "-w"]
    if gpu.divides_exactly:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    if gpu.nvidia_sm and (registers := int(dict(defines).get("REGISTERS", 0))):
        # Its compiler takes the cap as leave to use that many, and so starts more loads at once.
        options.append(f"-cl-nv-maxrregcount={registers}")
    lines = [f"#define {name} {value}" for name, value in (("NVIDIA_SM", gpu.nvidia_sm), *defines)]
    text = "\n".join([*lines, source("shared/common"), "#line 1", source(file)])
    program = gpu.cl.Program(gpu.context, text)
    with warnings.catch_warnings():
        # A query before the build turns off pyopencl's own cache of binaries, where a lock or an empty file
        # left by a killed process stalls or fails every later build.
        warnings.filterwarnings("ignore", "Pre-build attribute access")
        program.get_info(gpu.cl.program_info.NUM_DEVICES)
        warnings.simplefilter("ignore", gpu.cl.CompilerWarning)  # some drivers log every build, even under -w
        return program.build(options)
