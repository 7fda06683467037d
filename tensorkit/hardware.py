"""Listing the OpenCL devices, and getting one ready."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkit.core import checks, registry
from tensorkit.core.dtypes import DTypeLike, as_dtype
from tensorkit.core.runtime import synchronize, use_backend


class DeviceInfo(NamedTuple):
    """An OpenCL device. `kind` is "gpu", "accelerator" or "cpu", and `memory` is in bytes."""

    name: str
    kind: str
    platform: str
    memory: int
    selected: bool  # whether the "opencl" backend uses this one


def devices() -> list[DeviceInfo]:
    """The OpenCL devices, each once and the best first. With no usable driver the list is empty.

    This loads the drivers. `TENSORKIT_OPENCL_DEVICE` selects a device by its index here, its kind
    or a part of its name.

    >>> all(device.kind in ("gpu", "accelerator", "cpu") for device in tk.devices())
    True
    """
    return [DeviceInfo(*facts) for facts in registry.opencl().devices()]


def warm_up(channels: int = 3, dtype: DTypeLike = "float32") -> bool:
    """Start OpenCL, and build the resize and warp programs for such images. Gives False without OpenCL.

    Either can take seconds, so an application may call this early, from any thread. From then on
    `"auto"` uses a GPU wherever it wins. Any other op is built by running it once, at any size.

    >>> backend = "opencl" if tk.warm_up() else "cpu"
    """
    from tensorkit.image import resize_bilinear, transform  # here, to keep the package's import quick

    with checks.named_errors("warm_up"):
        image = np.zeros((2, 2, checks.integer(channels, "channels", 1, 2**20)), as_dtype(dtype))
        if registry.backend("opencl").why_unavailable():
            return False
        with use_backend("opencl"):
            for result in dict.fromkeys([np.dtype("float32"), image.dtype]):
                resize_bilinear(image, (3, 3), dtype=result)
                for interpolation in ("nearest", "bilinear"):
                    transform(image, np.zeros(8, np.float32), interpolation, dtype=result)
    synchronize()
    return True
