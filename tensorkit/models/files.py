"""Reading a model.json and its weight files, and nothing outside their folder."""

from __future__ import annotations

import json
import math
import os
import stat
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensorkit.core.dtypes import Array
from tensorkit.models import limits
from tensorkit.models.fields import field, inside, items, show, sizes

_STORED = {"float32": "<f4", "int32": "<i4", "bool": "u1", "complex64": "<c8", "string": "S1"}
_QUANTIZED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}


class Entry(NamedTuple):
    """One weight of the manifest."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored: np.dtype[Any]
    affine: tuple[float, float] | None  # the scale and the minimum of quantised integers

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Group = tuple[list[str], list[Entry]]  # file names, and the weights that those hold one after another


def _open(path: Path) -> BinaryIO:
    """A regular file. Opening a pipe would wait for ever, and a device may never end."""
    flags = (
        os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0)
    )
    descriptor = os.open(path, flags)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"{show(path.name)} is not a regular file")
    return os.fdopen(descriptor, "rb")


def read_text(path: Path) -> bytes:
    with _open(_real(path.parent, path, path.name)) as file:
        if (size := os.fstat(file.fileno()).st_size) > limits.MAX_JSON_BYTES:
            raise ValueError(f"its {size:,} bytes are past the limit of {limits.MAX_JSON_BYTES:,}")
        return file.read(size)


def parse(text: bytes) -> dict[str, Any]:
    try:
        document = json.loads(text)  # which finds the encoding, and skips a byte order mark
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    except UnicodeDecodeError:
        raise ValueError(
            "this is not JSON, nor any text. Only a TensorFlow.js model.json is read, "
            "which tensorflowjs_converter makes from a SavedModel or a Keras model"
        ) from None
    except ValueError as error:
        raise ValueError(f"this is not JSON: {error}") from None
    if not isinstance(document, dict) or "modelTopology" not in document:
        raise ValueError("this is no TensorFlow.js model: it has no modelTopology")
    return document


def _within(folder: Path, name: str) -> Path:
    """The real path of a file that the folder holds. Links are followed only as far as it reaches."""
    spelled = PureWindowsPath(name)  # which knows both separators, drives and shares
    if any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
        raise ValueError(f"the file name {show(name)} has control characters")
    if spelled.anchor or ".." in spelled.parts or "://" in name:
        raise ValueError(f"the file {show(name)} is outside the model's folder")
    return _real(folder, folder.joinpath(*spelled.parts), name)


def _real(folder: Path, path: Path, name: str) -> Path:
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(folder)):
        raise ValueError(f"the file {show(name)} is a link that leads outside the model's folder")
    return real


def _entry(spec: dict[str, Any]) -> Entry:
    name = field(spec, "name", str)
    with inside(f"weight {show(name)}"):
        shape = tuple(-1 if n is None else n for n in sizes(spec.get("shape"), "shape"))
        if -1 in shape:
            raise ValueError(f"shape must not hold unknown sizes, got {show(spec['shape'])}")
        if math.prod(n for n in shape if n) > limits.MAX_WEIGHT_BYTES:
            raise ValueError(f"shape {shape} is past the limit of {limits.MAX_WEIGHT_BYTES:,} bytes")
        if (dtype := field(spec, "dtype", str)) not in _STORED:
            raise ValueError(f"dtype {show(dtype)} is not supported")
        if spec.get("quantization") is None:
            kind = np.dtype(_STORED[dtype])
            return Entry(name, shape, kind if dtype == "string" else np.dtype(dtype), kind, None)
        quantization = field(spec, "quantization", dict)
        stored = field(quantization, "dtype", str)
        if stored not in _QUANTIZED or dtype not in (
            "float32",
            "float32" if stored == "float16" else "int32",
        ):
            raise ValueError(f"{dtype} quantised as {show(stored)} is not supported")
        affine: Any = None
        if stored != "float16":
            affine = quantization.get("scale"), quantization.get("min")
            if not all(type(n) in (int, float) and abs(n) < 1e300 for n in affine):
                raise ValueError(f"quantization needs a finite scale and min, got {show(affine)}")
        return Entry(name, shape, np.dtype(dtype), np.dtype(_QUANTIZED[stored]), affine)


def _decoded(entry: Entry, stored: Array) -> Array:
    if entry.affine is None:
        return stored.astype(entry.dtype, copy=False)
    # In float64, as JavaScript does it. A table of the levels spares a large weight a float64 copy.
    count = 1 << 8 * stored.itemsize
    levels = np.arange(count) if stored.size > count else stored
    with np.errstate(all="ignore"):
        values = levels * float(entry.affine[0]) + float(entry.affine[1])
        values = (np.floor(values + 0.5) if entry.dtype.kind == "i" else values).astype(entry.dtype)
    result: Array = values if levels is stored else values[stored]
    return result


def _shard_size(path: Path, name: str) -> int:
    try:
        with _open(path) as file:
            return os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        raise ValueError(f"the weight file {show(name)} is missing") from None
    except OSError as error:
        raise ValueError(f"the weight file {show(name)} cannot be read: {error.strerror}") from None


def _read_group(folder: Path, names: list[str], entries: list[Entry]) -> dict[str, Array]:
    paths = [_within(folder, name) for name in names]
    lengths = list(map(_shard_size, paths, names))
    needed = sum(entry.size * entry.stored.itemsize for entry in entries)
    if sum(lengths) != needed:
        found = ", ".join(f"{show(name)} has {n:,}" for name, n in zip(names[:40], lengths, strict=False))
        cause = "short" if sum(lengths) < needed else "long"
        raise ValueError(f"the weight files are too {cause}: the manifest needs {needed:,} bytes, {found}")
    arrays = [np.empty(entry.size, entry.stored) for entry in entries]
    # Straight into each weight's own aligned array. One may straddle files.
    unfilled = [array.view(np.uint8).data for array in reversed(arrays) if array.size]
    for path, name, left in zip(paths, names, lengths, strict=True):
        with _open(path) as file:
            while left:
                view = unfilled.pop()
                count = min(left, len(view))
                if file.readinto(view[:count]) != count:  # type: ignore[attr-defined]
                    raise ValueError(f"the weight file {show(name)} changed while it was read")
                left -= count
                if count < len(view):
                    unfilled.append(view[count:])
    arrays.reverse()
    return {entry.name: _decoded(entry, arrays.pop()).reshape(entry.shape) for entry in entries}


def manifest(document: dict[str, Any]) -> list[Group]:
    return [
        (items(group, "paths", str, required=True), list(map(_entry, items(group, "weights", dict))))
        for group in items(document, "weightsManifest", dict)
    ]


def read_weights(groups: list[Group], folder: Path) -> dict[str, Array]:
    entries = [entry for _, group in groups for entry in group]
    if (total := sum(entry.size * entry.dtype.itemsize for entry in entries)) > limits.MAX_WEIGHT_BYTES:
        raise ValueError(f"the weights' {total:,} bytes are past the limit of {limits.MAX_WEIGHT_BYTES:,}")
    if sum(len(paths) for paths, _ in groups) > limits.MAX_ITEMS:
        raise ValueError(f"there are more weight files than the limit of {limits.MAX_ITEMS:,}")
    # A file that counted twice would let a small download fill the memory.
    _refuse_twins([str(_within(folder, name)) for paths, _ in groups for name in paths], "weight file")
    _refuse_twins([entry.name for entry in entries], "weight")
    weights: dict[str, Array] = {}
    for paths, group in groups:
        weights |= _read_group(folder, paths, group)
    return weights


def _refuse_twins(names: list[str], what: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"the manifest lists the {what} {show(name)} twice")
        seen.add(name)
