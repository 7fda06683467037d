"""The attributes of a graph's nodes: protocol buffers, written as JSON."""

from __future__ import annotations

import binascii
import contextlib
from typing import Any, NamedTuple

import numpy as np

from tensorkit.core.dtypes import BOOL, COMPLEX64, FLOAT32, INT32, DType
from tensorkit.models.definitions import UnsupportedError
from tensorkit.models.fields import expect, field, items, show, sizes

_NUMBERED = {1: "FLOAT", 2: "DOUBLE", 3: "INT32", 4: "UINT8", 5: "INT16", 6: "INT8", 7: "STRING"}
_NUMBERED |= {8: "COMPLEX64", 9: "INT64", 10: "BOOL", 17: "UINT16", 19: "HALF", 20: "RESOURCE", 21: "VARIANT"}
# As in TensorFlow.js, all floats are float32 and all integers int32.
_DTYPES = dict.fromkeys(["DT_FLOAT", "DT_DOUBLE", "DT_HALF", "DT_BFLOAT16"], FLOAT32)
_DTYPES |= dict.fromkeys(["DT_INT32", "DT_INT64", "DT_UINT8", "DT_INT8", "DT_INT16", "DT_UINT16"], INT32)
_DTYPES |= {"DT_BOOL": BOOL, "DT_COMPLEX64": COMPLEX64}
_NARROW = {"DT_UINT8": "uint8", "DT_INT8": "int8", "DT_INT16": "int16", "DT_UINT16": "uint16"}


class Type(NamedTuple):
    name: str

    @property
    def is_numeric(self) -> bool:
        return self.name in _DTYPES

    @property
    def dtype(self) -> DType:
        """The one that we compute in."""
        if self.name not in _DTYPES:
            raise UnsupportedError(f"the type {show(self.name)}")
        return _DTYPES[self.name]

    @property
    def declared(self) -> DType:
        return np.dtype(_NARROW.get(self.name, self.dtype))


FLOAT = Type("DT_FLOAT")


class FunctionName(NamedTuple):
    name: str


def integer(value: Any) -> int:
    with contextlib.suppress(ValueError):
        if type(value) in (str, int) and -(2**63) <= (number := int(value)) < 2**63:
            return number
    raise ValueError(f"expected a 64-bit integer, got {show(value)}")


def _number(value: Any) -> float:
    with contextlib.suppress(ValueError, OverflowError):
        if type(value) in (str, int, float):  # "Infinity" and "NaN" are strings
            return float(value)
    raise ValueError(f"expected a number, got {show(value)}")


def _text(value: Any) -> str:
    with contextlib.suppress(ValueError, TypeError):
        # The oldest converters wrote the bytes as a list of numbers.
        data = bytes(value) if type(value) is list else binascii.a2b_base64(value)
        return data.decode(errors="replace")
    raise ValueError(f"expected a string in base64, got {show(value)}")


def type_of(value: Any) -> Type:
    return Type(f"DT_{_NUMBERED.get(value, value)}" if type(value) is int else expect(value, str, "type"))


def shape_of(value: Any) -> tuple[int | None, ...] | None:
    if expect(value, dict, "shape").get("unknownRank"):
        return None
    return sizes([integer(dim.get("size", 0)) for dim in items(value, "dim", dict)], "shape")


_DECODERS: dict[str, Any] = {
    "i": integer,
    "f": _number,
    "b": lambda value: expect(value, bool, "b"),
    "s": _text,
    "type": type_of,
    "shape": shape_of,
    "func": lambda value: FunctionName(field(expect(value, dict, "func"), "name", str)),
    "tensor": lambda value: expect(value, dict, "tensor"),
}


def _decoded(attribute: Any) -> Any:
    for kind, value in expect(attribute, dict, "an attribute").items():
        if kind == "list":
            lists = expect(value, dict, "list")
            return [
                _DECODERS[key](item) for key in lists if key in _DECODERS for item in field(lists, key, list)
            ]
        if kind in _DECODERS:
            return _DECODERS[kind](value)
    raise ValueError(f"an attribute has no value of a known kind: {show(attribute)}")


def decode(node: dict[str, Any]) -> dict[str, Any]:
    """Those that start with an underscore are notes for TensorFlow's own passes."""
    return {key: _decoded(value) for key, value in field(node, "attr", dict, {}).items() if key[:1] != "_"}


def is_type(value: Any) -> bool:
    return type(value) is Type or (type(value) is list and bool(value) and type(value[0]) is Type)


def plain(value: Any) -> Any:
    """An attribute as a user's op sees it."""
    if type(value) is list:
        return list(map(plain, value))
    if type(value) is Type:
        return value.dtype if value.is_numeric else value.name
    return value.name if type(value) is FunctionName else value
