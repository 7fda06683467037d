"""Listing the OpenCL devices, and getting one ready."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core import checks
from tensorkit.core.accelerator import DeviceKind, accelerator
from tensorkit.core.dtypes import DTypeLike, as_dtype
from tensorkit.core.runtime import use_backend
from tensorkit.system import forking  # noqa: F401  (its hook must see a fork that precedes any use of OpenCL)

_MAX_CHANNELS = 2**20


class DeviceInfo(NamedTuple):
    """An OpenCL device, as `tk.devices` lists it.

    Attributes:
        name: The driver's name for it.
        kind: "gpu", "accelerator" or "cpu".
        platform: The name of its OpenCL platform, which is the driver.
        memory: Its global memory, in bytes.
        selected: Whether the "opencl" backend uses this one.
    """

    name: str
    kind: DeviceKind
    platform: str
    memory: int
    selected: bool


def devices() -> list[DeviceInfo]:
    """List the OpenCL devices.

    This loads the drivers. `TENSORKIT_OPENCL_DEVICE` selects a device by its index here, its kind
    or a part of its name.

    Returns:
        Each device once, the best first. With no usable driver the list is empty.

    >>> all(device.kind in ("gpu", "accelerator", "cpu") for device in tk.devices())
    True
    """
    return [DeviceInfo(*facts) for facts in accelerator().devices()]


def warm_up(channels: int = 3, dtype: DTypeLike = "float32") -> bool:
    """Start OpenCL, and build the resize and warp programs for one kind of image.

    It also checks the device with a few known answers. All that can take seconds, so an application
    may call this early, from any thread. From then on `"auto"` uses a GPU wherever it wins. Any
    other op is built by running it once, at any size.

    Args:
        channels: The images' channel count.
        dtype: The images' dtype.

    Returns:
        True if OpenCL is ready. False if there is no device or it is full, and also, with one
        RuntimeWarning, if its driver fails or gives a wrong answer.

    >>> backend = "opencl" if tk.warm_up() else "cpu"
    """
    from tensorkit.image import resize_bilinear, transform  # here, to keep the package's import quick

    with checks.named_errors("warm_up"):
        image = np.zeros((2, 2, checks.integer(channels, "channels", 1, _MAX_CHANNELS)), as_dtype(dtype))
        gpu = accelerator()
        if gpu.why_unavailable() or not gpu.is_trusted():
            return False
        try:
            with use_backend(gpu.name):
                for result in dict.fromkeys([np.dtype("float32"), image.dtype]):
                    resize_bilinear(image, (3, 3), dtype=result)
                    for interpolation in ("nearest", "bilinear"):
                        transform(image, np.zeros(8, np.float32), interpolation, dtype=result)
                gpu.synchronize()
        except Exception as error:
            if not (gpu.is_driver_failure(error) or isinstance(error, MemoryError)):
                raise
            gpu.note_error(error)
            return False
    return True
