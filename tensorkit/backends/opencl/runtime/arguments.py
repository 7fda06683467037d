"""Checking a kernel's arguments against its declaration, and packing them as the device lays them out."""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorkit.backends.opencl.runtime import programs
from tensorkit.core.dtypes import DType
from tensorkit.core.plan import ceil_div, round_up

_SCALARS: dict[str, DType] = {
    "char": np.dtype("int8"),
    "uchar": np.dtype("uint8"),
    "short": np.dtype("int16"),
    "ushort": np.dtype("uint16"),
    "int": np.dtype("int32"),
    "uint": np.dtype("uint32"),
    "long": np.dtype("int64"),
    "ulong": np.dtype("uint64"),
    "half": np.dtype("float16"),
    "float": np.dtype("float32"),
    "double": np.dtype("float64"),
}
_TYPE_NAMES: dict[DType, str] = {dtype: name for name, dtype in _SCALARS.items()}
_TYPE_NAMES |= {np.dtype("bool"): "uchar", np.dtype("complex64"): "float2"}


class Parameter(NamedTuple):
    """Of a kernel, or a field of a struct."""

    name: str
    type: str  # of a pointer, what it points to
    is_pointer: bool


@functools.cache
def _code(file: str) -> str:
    return re.sub(r"(?s)/\*.*?\*/", " ", programs.source("shared/common") + programs.source(file))


@functools.cache
def parameters(file: str, kernel: str) -> list[Parameter]:
    declared = re.search(rf"\bvoid\s+{kernel}\s*\(([^)]*)\)", _code(file))
    if declared is None:
        raise LookupError(f"{file}.cl has no kernel {kernel}")
    found = []
    for part in declared[1].split(","):
        *_, kind, name = (word for word in re.findall(r"\w+", part) if word != "restrict")
        found.append(Parameter(name, kind, "*" in part))
    return found


@functools.cache
def _fields(file: str, struct: str) -> list[Parameter] | None:
    declared = re.search(rf"typedef struct \{{([^}}]*)\}} {struct};", _code(file))
    if declared is None:
        return None
    lines = [re.findall(r"\w+", line) for line in declared[1].split(";")[:-1]]
    return [Parameter(name, kind, False) for kind, *names in lines for name in names]


def macro(value: Any) -> str:
    """The text of a define. A dtype becomes its OpenCL type: bool is `uchar` and complex64 `float2`."""
    if isinstance(value, np.dtype):
        return _TYPE_NAMES[value]
    return str(int(value) if isinstance(value, int) else value)


def _scalar_and_lanes(kind: str) -> tuple[str, int]:
    scalar = kind.rstrip("0123456789")
    return scalar, int(kind[len(scalar) :] or 1)


def check_pointer(label: str, kind: str, dtype: DType) -> None:
    """Refuse a buffer whose elements are not those that the kernel declares. `void` takes any."""
    if kind != "void" and _scalar_and_lanes(kind)[0] != _scalar_and_lanes(_TYPE_NAMES.get(dtype, "void"))[0]:
        raise TypeError(f"{label} points to {kind}, got a buffer of {dtype}")


def pack(file: str, macros: Mapping[str, str], label: str, kind: str, value: Any) -> tuple[bytes, int]:
    """The bytes of a scalar, a vector (from a sequence) or a struct (from a mapping), and their alignment."""
    kind = macros.get(kind, kind)
    fields = _fields(file, kind)
    if fields is None:
        data = divisor_bytes(_integer(label, value)) if kind == "Divisor" else _numbers(label, kind, value)
        return data, len(data)
    names = [field.name for field in fields]
    if not isinstance(value, Mapping) or set(value) != set(names):
        raise TypeError(f"{label} has the fields {names}, got {value!r}")
    data, widest = b"", 1
    for field in fields:
        member, alignment = pack(file, macros, f"{label}.{field.name}", field.type, value[field.name])
        data = data.ljust(round_up(len(data), alignment), b"\0") + member
        widest = max(widest, alignment)
    return data.ljust(round_up(len(data), widest), b"\0"), widest


def _integer(label: str, value: Any) -> int:
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise TypeError(f"{label} must be an integer, got {value!r}") from None


def _numbers(label: str, kind: str, value: Any) -> bytes:
    scalar, lanes = _scalar_and_lanes(kind)
    dtype, values = _SCALARS[scalar], [value] if lanes == 1 else list(value)
    if len(values) != lanes:
        raise TypeError(f"{label} is a {kind}, got {value!r}")
    values += [0] * (lanes == 3)  # three lanes take the room of four
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(values, np.float64).astype(dtype).tobytes()
    integers, limits = [_integer(label, each) for each in values], np.iinfo(dtype)
    if min(integers) < limits.min or max(integers) > limits.max:
        raise ValueError(f"{value} is too large for the OpenCL backend, which holds it as {kind}")
    return np.array(integers, dtype).tobytes()


def divisor_bytes(value: int) -> bytes:
    """The `Divisor` of common.cl: for n below 2**31, `n // value == (2 * n * magic >> 32) >> shift`."""
    shift = (value - 1).bit_length()
    magic = ceil_div(1 << 31 + shift, value)
    return np.array([value & 0xFFFFFFFF, magic & 0xFFFFFFFF, shift, value >> 32], np.uint32).tobytes()
