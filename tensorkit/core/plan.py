"""What is known about a kernel call before any data is touched."""

from __future__ import annotations

import math
from typing import Any, Generic, NamedTuple, TypeVar

from tensorkit.core.dtypes import Array, DType, as_dtype

HOST = "cpu"
_MAX_SPECS = 4096

Shape = tuple[int, ...]
Geometry = TypeVar("Geometry")
Count = TypeVar("Count", int, "Array")


def ceil_div(a: Count, b: int) -> Count:
    """`a / b` rounded up, for an integer or an array of them."""
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


class Spec:
    """A tensor's shape, dtype and device.

    `spec_of` shares them and they hash by identity, which makes the engine's cache cheap to ask.
    """

    __slots__ = ("device", "dtype", "nbytes", "ndim", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType, device: str) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.ndim = len(shape)
        self.size = math.prod(shape)
        self.nbytes: int = self.size * dtype.itemsize

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype}, {self.device!r})"


_specs: dict[tuple[Shape, DType, str], Spec] = {}


def spec_of(shape: Shape, dtype: DType, device: str = HOST) -> Spec:
    key = (shape, dtype, device)
    spec = _specs.get(key)
    if spec is None:
        if len(_specs) >= _MAX_SPECS:
            _specs.clear()  # an equal spec made later only costs one more planning
        spec = _specs[key] = Spec(shape, as_dtype(dtype), device)
    return spec


class Plan(NamedTuple, Generic[Geometry]):
    """A checked kernel call: its result's shape and dtype, and what a backend needs to compute it.

    A kernel's plan function returns one: see `register_kernel`. Backends trust it, so it is what
    keeps them inside their buffers. Planning must allocate nothing large, since an output that
    cannot fit in memory is only refused afterwards.

    Attributes:
        shape: The result's shape.
        dtype: The result's NumPy dtype.
        geometry: Any value that the kernel needs, such as its checked options.
        cost: A rough count of arithmetic operations, without those that move data.
        inputs: The `shape`, `dtype` and `device` of each input, in the kernel's order. `run_kernel`
            fills it in.
    """

    shape: Shape
    dtype: DType
    geometry: Geometry
    cost: int = 0
    inputs: tuple[Spec, ...] = ()


AnyPlan = Plan[Any]
