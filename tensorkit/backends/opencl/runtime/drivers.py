"""Finding the OpenCL devices, and choosing the one to use."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
from typing import Any, NamedTuple

from tensorkit.core.accelerator import DeviceKind
from tensorkit.system import forking

FORKED = (
    "this process was forked after OpenCL was loaded, and drivers do not survive a fork. "
    "Start workers with multiprocessing's 'spawn' or 'forkserver' method"
)
# Platforms, by name.
NVIDIA = "NVIDIA CUDA"
POCL = "Portable Computing Language"
_ON_DIRECT3D = "OpenCLOn12"  # Microsoft's layer over the graphics driver of every GPU
_GENERIC = ("rusticl", POCL, _ON_DIRECT3D)  # they can offer hardware that its vendor's driver offers too

_DIRECT3D_SOFTWARE = "Microsoft Basic Render Driver"  # a device that runs on the CPU, whatever it claims
_POCL_TOO_OLD = (
    "This PoCL is older than the CPU, and cannot compile for it. "
    "Install your distribution's (`apt install pocl-opencl-icd`) or conda-forge's"
)
_MAX_INDEX = 99  # a larger number in TENSORKIT_OPENCL_DEVICE is part of a name, as in "4090"
_TRIAL_SECONDS = 120
_TRIAL = """
import sys, pyopencl as cl
context = cl.Context(cl.get_platforms()[int(sys.argv[1])].get_devices()[:1])
queue, out = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
cl.Program(context, "kernel void k(global int *x) { *x = 1; }").build().k(queue, (1,), None, out).wait()
"""


class UnavailableError(Exception):
    """OpenCL cannot run here. The message gives the reason and the remedy."""


class Found(NamedTuple):
    handle: Any  # a pyopencl.Device
    name: str
    kind: DeviceKind
    platform: str
    memory: int


def load_pyopencl() -> Any:
    if forking.driver_is_lost:
        raise UnavailableError(FORKED)
    try:
        return importlib.import_module("pyopencl")
    except Exception as error:  # a frozen app that lost the package's data fails in other ways too
        raise UnavailableError(
            f"pyopencl did not load ({type(error).__name__}: {error}). "
            f"{cache_advice() or 'Reinstall it with `pip install --force-reinstall pyopencl`'}"
        ) from None


def cache_advice() -> str:
    """What to do if the folder where drivers keep built programs cannot be written."""
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    existing = os.path.abspath(folder)
    while not os.path.lexists(existing) and existing != os.path.dirname(existing):
        existing = os.path.dirname(existing)
    usable = os.path.isdir(existing) and os.access(existing, os.W_OK) and not existing.startswith("/proc")
    if usable or os.name == "nt":
        return ""
    return f"The cache folder {folder} cannot be written: set XDG_CACHE_HOME to one that can"


def find() -> list[Found]:
    """The usable devices, best first. One that several drivers offer is listed once."""
    cl = load_pyopencl()
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    if not platforms:
        raise UnavailableError(
            "no OpenCL driver is installed. Install your GPU's driver, "
            "or `pip install 'pyopencl[pocl]'` for one that runs on the CPU"
        )
    found: list[Found] = []
    advice = cache_advice() or "Check the driver with `clinfo`"
    for platform in sorted(platforms, key=lambda each: (each.name in _GENERIC, each.name == _ON_DIRECT3D)):
        offered = _devices_of(cl, platform)
        if any(map(_has_no_target, offered)):
            offered, advice = [device for device in offered if not _has_no_target(device)], _POCL_TOO_OLD
        # Within one driver, equal names are separate cards.
        found += [device for device in offered if not any(_is_same(device, other) for other in found)]
    if not found:
        names = ", ".join(dict.fromkeys(platform.name for platform in platforms))
        raise UnavailableError(f"the OpenCL drivers ({names}) offer no usable device. {advice}")
    return sorted(found, key=_rank)


def _has_no_target(device: Found) -> bool:
    """PoCL lists an x86 CPU that its LLVM does not know as "generic", and then fails every build."""
    version: str = device.handle.version
    return device.platform == POCL and "x86_64" in version and version.endswith("-generic")


def _is_same(device: Found, earlier: Found) -> bool:
    """Whether a device is one that another driver has offered."""
    if device.kind != earlier.kind:
        return False
    if device.kind == "cpu" or device.name == earlier.name:  # a machine has one CPU by any name
        return True
    # Direct3D has its own name for a card: "AMD Radeon RX 7800 XT" is "gfx1101" to AMD's driver.
    return device.platform == _ON_DIRECT3D and device.handle.vendor_id == earlier.handle.vendor_id


def _rank(device: Found) -> tuple[int, bool, int]:
    """A GPU with memory of its own comes first."""
    order = ("gpu", "accelerator", "cpu").index(device.kind)
    return order, shares_host_memory(device), -device.memory


def shares_host_memory(device: Found) -> bool:
    try:
        return bool(device.handle.host_unified_memory)
    except Exception:  # OpenCL 2.0 deprecated the query
        return device.kind == "cpu"


def _devices_of(cl: Any, platform: Any) -> list[Found]:
    try:
        return [
            Found(device, device.name.strip(), _kind(cl, device), platform.name, device.global_mem_size)
            for device in platform.get_devices()
            if device.available
            and device.compiler_available
            and device.endian_little == (sys.byteorder == "little")
            and not device.version.startswith(("OpenCL 1.0", "OpenCL 1.1"))
        ]
    except cl.Error:
        return []


def _kind(cl: Any, device: Any) -> DeviceKind:
    # The CPU is tested first, since a simulator claims every type.
    if device.type & cl.device_type.CPU or device.name.strip() == _DIRECT3D_SOFTWARE:
        return "cpu"
    return "gpu" if device.type & cl.device_type.GPU else "accelerator"


def choose(found: list[Found]) -> Found:
    """The best device, or the one that TENSORKIT_OPENCL_DEVICE gives by index, kind or name."""
    wanted = os.environ.get("TENSORKIT_OPENCL_DEVICE", "").strip().lower()
    for index, device in enumerate(found):
        if wanted.isdecimal() and int(wanted) <= _MAX_INDEX:
            matches = int(wanted) == index
        elif wanted in ("gpu", "accelerator", "cpu"):
            matches = wanted == device.kind
        else:
            matches = wanted in f"{device.name} {device.platform}".lower()
        if matches:
            return device
    names = ", ".join(f"{index} ({device.name})" for index, device in enumerate(found))
    raise UnavailableError(
        f"TENSORKIT_OPENCL_DEVICE is {wanted!r}, but the devices are {names}. {cache_advice()}".rstrip(". ")
    )


def check_linker(cl: Any, device: Found) -> None:
    """PoCL links each kernel with the system's tools, and aborts the process if they are missing."""
    if device.platform != POCL or device.kind != "cpu" or sys.platform != "linux":
        return
    if shutil.which("ld") and shutil.which("gcc"):
        return
    if not getattr(sys, "frozen", False):
        index = cl.get_platforms().index(device.handle.platform)
        environment = {**os.environ, "POCL_KERNEL_CACHE": "0", "PYOPENCL_NO_CACHE": "1"}
        command = [sys.executable, "-c", _TRIAL, str(index)]
        if not subprocess.run(
            command, capture_output=True, env=environment, timeout=_TRIAL_SECONDS
        ).returncode:
            return
    raise UnavailableError("PoCL cannot link kernels here. Install binutils and gcc")
