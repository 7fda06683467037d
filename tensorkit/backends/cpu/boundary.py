"""Binding a C kernel: every parameter and buffer is checked against its declaration in src_c/boundary.h."""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorkit.backends.cpu import instruction_set
from tensorkit.core.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT32, INT64, UINT8, UINT16, Array, DType
from tensorkit.core.plan import AnyPlan, Spec, spec_of
from tensorkit.core.steps import Program, single
from tensorkit.system.extension import native

IMAGE_DTYPES = (FLOAT32, UINT8, UINT16, INT16)
_LINE, _ALIGNED_TABLES = 64, range(256, 1 << 20)  # bytes

# An array, or records: columns by name, or named tuples. None leaves an optional buffer NULL.
Table: TypeAlias = "Array | Mapping[str, Any] | Sequence[Any] | None"

_SCALARS = {
    "float": FLOAT32,
    "double": FLOAT64,
    "uint8_t": UINT8,
    "uint16_t": UINT16,
    "int16_t": INT16,
    "int32_t": INT32,
    "i64": INT64,
}
_POINTER = re.compile(
    r"(?P<optional>TK_OPTIONAL )?(?:const )?(?:TK_TYPED\((?P<typed>\w+)\)|(?P<type>\w+)) "
    r"\*(?P<name>\w+)(?:\[(?P<count>\w+)\])?(?: TK_LENGTH\((?P<length>[\w *+]+)\))?"
)


class _Buffer(NamedTuple):
    position: int
    type: str | None  # a key of _SCALARS, a record or "void"
    typed: str | None  # or else the parameter that holds its dtype
    length: str | None
    optional: bool


def constant(name: str) -> int:
    """A code or limit of src_c/boundary.h, without its `TK_`."""
    value: int = native.CONSTANTS[f"TK_{name}"]
    return value


def dtype_code(dtype: DType) -> int:
    code: int = native.DTYPE_CODES[_name_of(dtype)]
    return code


def launch(
    name: str,
    output: AnyPlan | Spec,
    inputs: Mapping[str, Spec],
    tables: Mapping[str, Table] | None = None,
    /,
    **params: Any,
) -> Program:
    """Bind the C kernel `name`. The program takes the arrays of `inputs`, in their order here.

    `inputs` and `tables` together name every pointer of the kernel's TK_BUFFERS but its output; an
    array of pointers has the names "x[0]", "x[1]" and so on. `params` are the fields of its
    TK_PARAMS: integers, or dtypes, which go as their codes. Floats travel in a table.
    """
    fields, buffers = _signature(name)
    out, tables = spec_of(output.shape, output.dtype), tables or {}
    try:
        _check_names("parameters", [*params], fields, fields)
        values = [_integer(field, params[field]) for field in fields]
        required = [label for label, buffer in buffers.items() if not buffer.optional]
        given = [*inputs, *(label for label, table in tables.items() if table is not None)]
        _check_names("buffers", ["out", *given], required, [*buffers])
        for label, spec in {"out": out, **inputs}.items():
            _check_buffer(label, buffers[label], spec.dtype, spec.size, params)
        arrays = {
            buffers[label].position: _table(label, buffers[label], table, params)
            for label, table in tables.items()
            if table is not None
        }
    except (TypeError, ValueError) as error:
        raise RuntimeError(f"the C kernel {name} was bound wrongly: {error}") from None
    specs = {buffers[label].position: spec for label, spec in inputs.items()}
    return single(native.Launch(name, instruction_set.isa, values, out, specs, arrays), len(inputs))


@functools.cache
def _name_of(dtype: DType) -> str:
    return dtype.name  # which NumPy works out anew each time


@functools.cache
def _signature(name: str) -> tuple[list[str], dict[str, _Buffer]]:
    params, pointers = native.declarations(name)
    buffers: dict[str, _Buffer] = {}
    for text in pointers.split(";")[:-1]:
        found = _POINTER.fullmatch(text.strip())
        if not found or (not buffers and found["name"] != "out"):
            raise RuntimeError(f"the C kernel {name} declares a buffer that cannot be read: {text!r}")
        labels = [found["name"]]
        if count := found["count"]:
            labels = [f"{labels[0]}[{i}]" for i in range(native.CONSTANTS.get(count) or int(count))]
        for label in labels:
            buffers[label] = _Buffer(
                len(buffers), found["type"], found["typed"], found["length"], bool(found["optional"])
            )
    return params.replace(" ", "").split(","), buffers


def _check_names(kind: str, given: Sequence[str], required: Sequence[str], known: Sequence[str]) -> None:
    names = set(given)
    if len(names) < len(given) or not names.issuperset(required) or not names.issubset(known):
        missing = [name for name in required if name not in names]
        extra = [name for name in given if name not in known or given.count(name) > 1]
        raise ValueError(f"of its {kind}, {missing} are missing and {extra} are unknown or repeated")


def _integer(name: str, value: Any) -> int:
    if isinstance(value, np.dtype):
        return dtype_code(value)
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None


def _check_buffer(name: str, buffer: _Buffer, dtype: DType, size: int, params: Mapping[str, Any]) -> None:
    if buffer.type == "void":
        size *= dtype.itemsize
    else:
        wanted = params[buffer.typed] if buffer.typed else _SCALARS.get(buffer.type or "", buffer.type)
        if dtype != wanted and not (dtype is BOOL and wanted is UINT8):  # a bool is a byte
            raise TypeError(f"{name} must hold {wanted}, got {dtype}")
    _check_length(name, buffer, size, params)


def _check_length(name: str, buffer: _Buffer, size: int, params: Mapping[str, Any]) -> None:
    if buffer.length:
        terms = [term.split(" * ") for term in buffer.length.split(" + ")]
        length = sum(math.prod(int(params.get(factor, factor)) for factor in term) for term in terms)
        if size != length:
            raise ValueError(f"{name} must have the length {buffer.length} = {length}, got {size}")


def _aligned(table: Array) -> Array:
    """On a cache line, if it is long enough to be read by vectors and short enough to stay in a cache."""
    if table.nbytes not in _ALIGNED_TABLES:
        return table
    memory = np.empty(table.nbytes + _LINE, UINT8)
    start = -memory.ctypes.data % _LINE
    aligned: Array = memory[start : start + table.nbytes].view(table.dtype).reshape(table.shape)
    aligned[...] = table
    return aligned


def _table(name: str, buffer: _Buffer, table: Any, params: Mapping[str, Any]) -> Array:
    fields = native.RECORDS.get(buffer.type)
    if fields is None:
        if not isinstance(table, np.ndarray):
            raise TypeError(f"{name} must be an array, got {type(table).__name__}")
        _check_buffer(name, buffer, table.dtype, table.size, params)
        return _aligned(np.require(table, requirements=["C", "A"]))
    if isinstance(table, Mapping):
        _check_names(f"columns of {name}", [*table], fields, fields)
        columns = [table[field] for field in fields]
    elif isinstance(table, Sequence) and all(hasattr(row, "_fields") for row in table):
        for kind in {type(row) for row in table}:
            _check_names(f"columns of {name}", kind._fields, fields, fields)
        columns = [[getattr(row, field) for row in table] for field in fields]
    else:
        raise TypeError(f"{name} must be columns or named tuples with the fields {fields}")
    records = np.array(columns).T
    if records.size and records.dtype.kind not in "biu":
        raise TypeError(f"{name} must hold integers, got {records.dtype}")
    _check_length(name, buffer, len(records), params)
    return np.ascontiguousarray(records, INT64)
