"""The device check: a few small calls whose results "auto" compares before it trusts a driver.

Each stands for something that a driver has got wrong with no error, or that the specification leaves open.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.runtime import device
from tensorkit.core import registry
from tensorkit.core.dtypes import Array
from tensorkit.core.plan import spec_of

_TOLERANCE = 1e-4  # far above rounding, for values of about 1


class _Case(NamedTuple):
    kernel: str
    inputs: tuple[Array, ...]
    attrs: dict[str, Any]
    answer: Array


def _values(*shape: int) -> Array:
    """Numbers from -1 to 1 that all differ, so that a wrong index shows."""
    return np.sin(np.arange(1, 1 + np.prod(shape))).reshape(shape).astype(np.float32)


def _cases() -> Iterator[_Case]:
    height, width, channels = 6, 10, 3
    image = _values(1, height, width, channels)

    # Structs that pass by value to inlined functions: Mesa 25.0 dropped stores to them.
    blocks = image.reshape(1, height // 2, 2, width // 2, 2, channels)
    yield _Case("AvgPool", (image,), {"filter_size": 2, "strides": 2, "pad": "valid"}, blocks.mean((2, 4)))

    # Division, which may be inexact, finds the period of a position that lies far outside.
    shift = 2 * width + 3
    padded = np.pad(image, [(0, 0), (0, 0), (shift, 0), (0, 0)], "symmetric")
    yield _Case(
        "Transform",
        (image, np.array([[1, 0, 0.5 - shift, 0, 1, 0, 0, 0]], np.float32)),
        {"interpolation": "bilinear", "fill_mode": "reflect"},
        (padded[:, :, :width] + padded[:, :, 1 : width + 1]) / 2,
    )

    # Unrolled loops over arrays in private memory.
    filter = _values(channels, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
    inputs = image, filter.transpose(1, 2, 0)
    yield _Case("Dilation2D", inputs, {"strides": 1, "pad": "valid"}, (windows + filter).max((4, 5)))

    # Local memory and barriers, with tiles that are partly outside the matrices.
    a, b = _values(37, 21), _values(21, 35)
    yield _Case("BatchMatMul", (a, b), {}, (a[:, :, None] * b).sum(1))

    # Built-in functions: PoCL 3.0's sine of a vector is wrong in every lane when one lane is huge.
    angles = np.tile(np.array([1e-3, 0.1, 1, 1e7], np.float32), 16)
    yield _Case("Sin", (angles,), {}, np.sin(angles.astype(np.float64)))


def first_fault() -> str | None:
    """What the device got wrong, or None. A driver's own errors are raised."""
    registry.declare_all()
    transfers = device.current().transfers
    for name, inputs, attrs, answer in _cases():
        if registry.is_replaced(name, "opencl"):
            continue  # a user's kernel says nothing of the driver
        specs = tuple(spec_of(array.shape, array.dtype) for array in inputs)
        program = registry.bind(
            name, "opencl", registry.kernels[name].plan(*specs, **attrs)._replace(inputs=specs)
        )
        assert program is not None
        result = np.empty(answer.shape, np.float32)
        transfers.download(program.runner()(*map(transfers.upload, inputs)), result)
        with np.errstate(all="ignore"):
            if not np.allclose(result, answer, rtol=0, atol=_TOLERANCE):
                return f"its {name} kernel gave a wrong result in the device check"
    return None
