"""Named tensors in safetensors files."""

from __future__ import annotations

import math
import os
import stat
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorkit.core import trees
from tensorkit.core.checks import MAX_RANK, named_errors
from tensorkit.core.dtypes import BOOL, Array, to_array
from tensorkit.core.tensor import Tensor, TensorLike, default_device, wrap
from tensorkit.system import extras
from tensorkit.system.atomic import PathLike, atomic_file

_VERSION_KEY, _VERSION = "tensorkit_format", "1"
_DTYPES = ("BOOL", "U8", "U16", "I16", "I32", "I64", "F16", "F32", "F64", "C64")
_WIDEST_ITEM = 8  # bytes
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer: fetch its data with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as PyTorch's checkpoints and NumPy's .npz are",
    b"\x93NUMPY": "a .npy file: read it with numpy.load",
    b"{": "JSON: if it is a sharded model's index, load each file that it names",
    b"<": "a web page, as a failed download leaves",
}


def save_tensors(path: PathLike, tensors: Mapping[str, Any]) -> None:
    """Write named tensors to a safetensors file.

    The write is atomic, so a crash never costs the file that it replaces. Needs the `safetensors` extra.

    Args:
        path: The file to write.
        tensors: Tensors, variables, arrays or numbers of any shape, by name. Dtypes are kept,
            float64 included. Dicts, lists and tuples of them may nest, and give dotted names such as
            "layers.0.bias". A list that holds nothing but numbers is one tensor.

    Raises:
        ValueError: Two tensors would have the same name.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.safetensors")
    ...     tk.save_tensors(path, {"bias": tk.tensor([1.0, 2.0])})
    ...     tk.load_tensors(path)["bias"].tolist()
    [1.0, 2.0]
    """
    library = extras.require("safetensors.numpy", "save_tensors", "safetensors")
    with named_errors("save_tensors"):
        _check_path(path)
        if not isinstance(tensors, Mapping):
            raise TypeError(f"tensors must be a dict with names as its keys, got {type(tensors).__name__}")
        for name in tensors:
            if not isinstance(name, str):
                raise TypeError(f"names must be strings, got {name!r}")
        named = trees.by_name(dict(tensors), trees.is_array_like)
        arrays = {name: _to_store(name, values) for name, values in named.items()}
    data = library.save(arrays, metadata={_VERSION_KEY: _VERSION})
    with atomic_file(path) as file:
        file.write(data)


def load_tensors(path: PathLike, *, device: str | None = None) -> dict[str, Tensor]:
    """Read a safetensors file, whichever program wrote it.

    Nothing in a file is ever executed. Needs the `safetensors` extra.

    Args:
        path: The file to read.
        device: Where to put the tensors. The default is the chosen backend's device.

    Returns:
        The tensors by name, with their stored shapes and dtypes, float64 included. A dtype that
        tensors lack is widened exactly: bfloat16 and float8 to float32, int8 to int16, and uint32
        and uint64 to int64.

    Raises:
        ValueError: The file is cut off, damaged or of another kind.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.safetensors")
    ...     tk.save_tensors(path, {"scale": 2.0})
    ...     w = tk.Variable(tk.load_tensors(path)["scale"])
    >>> w.item()
    2.0
    """
    library = extras.require("safetensors", "load_tensors", "safetensors")
    with named_errors("load_tensors"):
        _check_path(path)
        name = os.fsdecode(path)
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError(f"{name!r} is not a regular file")
        with open(path, "rb") as file:  # also gives Python's own error for a file that cannot be read
            start = file.read(32)
        try:
            with library.safe_open(name, framework="np") as stored:
                arrays = _read(library, stored, name)
        except library.SafetensorError as error:
            # The format is the header's length in 8 bytes, and then the header as a JSON object.
            cause = "is cut off or damaged" if start[8:9] in (b"{", b"") else "is not a safetensors file"
            for mark, kind in _OTHER_FILES.items():
                if start.startswith(mark) and start[8:9] != b"{" and len(start) > 8:
                    cause += f", but {kind}"
            raise ValueError(f"{name!r} {cause} ({error})") from None
        return {key: wrap(array).to(device or default_device()) for key, array in arrays.items()}


def _check_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"the first argument must be a path, got {type(path).__name__}")


def _to_store(name: str, values: TensorLike) -> Array:
    if name == "__metadata__":
        raise ValueError("the format keeps the name '__metadata__' for itself")
    name.encode()  # a lone surrogate has no UTF-8
    try:
        return to_array(values, getattr(values, "dtype", None))  # a float64 array must lose no digits
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{name!r}: {error}") from None


def _read(library: Any, stored: Any, name: str) -> dict[str, Array]:
    version = (stored.metadata() or {}).get(_VERSION_KEY, _VERSION)
    if version != _VERSION:
        raise ValueError(
            f"{name!r} has format {version!r}, which this release cannot read: upgrade tensorkit"
        )
    dtypes = {key: stored.get_slice(key).get_dtype() for key in stored.keys()}  # noqa: SIM118  (no dict)
    for key, dtype in dtypes.items():
        if dtype not in _DTYPES and dtype not in _WIDENED:
            known = ", ".join((*_DTYPES, *_WIDENED))
            raise ValueError(f"{key!r} in {name!r} has dtype {dtype}, and only {known} are read")
        shape = stored.get_slice(key).get_shape()
        # The library checks a shape against the data, which an empty tensor has none of.
        if len(shape) > MAX_RANK or math.prod(n for n in shape if n) * _WIDEST_ITEM > sys.maxsize:
            raise ValueError(f"{key!r} in {name!r} has the shape {shape}, which no tensor can have")
    arrays = _read_widened(library, name) if _WIDENED.keys() & dtypes.values() else {}
    for key in dtypes.keys() - arrays.keys():
        array = stored.get_tensor(key)
        # The kernels take a bool to be 0 or 1, and a file may hold any byte.
        arrays[key] = to_array(array.view(np.uint8) != 0 if array.dtype == BOOL else array, array.dtype)
    return {key: arrays[key] for key in dtypes}


def _read_widened(library: Any, name: str) -> dict[str, Array]:
    """The tensors whose dtypes we lack. NumPy lacks most of them too, so they come as bytes."""
    with open(name, "rb") as file:
        entries = library.deserialize(file.read())
    arrays = {}
    while entries:  # each one's bytes are freed as it is converted
        key, entry = entries.pop()
        if entry["dtype"] in _WIDENED:
            stored, widen = _WIDENED[entry["dtype"]]
            values = widen(np.frombuffer(entry["data"], stored))
            if entry["dtype"] == "U64" and (values < 0).any():
                raise ValueError(f"{key!r} in {name!r} has uint64 values that int64 cannot hold")
            arrays[key] = to_array(values.reshape(entry["shape"]), values.dtype)
    return arrays


def _from_float8_e4m3(bits: Array) -> Array:
    """Four bits of exponent with a bias of 7 and three of mantissa. It has no infinity, and one NaN."""
    exponent, mantissa = np.divmod(np.arange(128), 8)
    sizes = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    sizes[-1] = np.nan
    values: Array = np.concatenate([sizes, -sizes]).astype(np.float32)[bits]
    return values


def _from_upper_bits(bits: Array, whole: str) -> Array:
    """bfloat16 is the upper half of a float32, and float8 E5M2 that of a float16."""
    shifted = bits.astype(f"u{2 * bits.itemsize}")
    shifted <<= 8 * bits.itemsize
    return shifted.view(whole).astype(np.float32, copy=False)


# How each dtype that tensors lack is stored, and its exact conversion to one that they have.
_WIDENED: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "BF16": ("<u2", lambda bits: _from_upper_bits(bits, "float32")),
    "F8_E5M2": ("u1", lambda bits: _from_upper_bits(bits, "float16")),
    "F8_E4M3": ("u1", _from_float8_e4m3),
    "I8": ("i1", lambda values: values.astype(np.int16)),
    "U32": ("<u4", lambda values: values.astype(np.int64)),
    "U64": ("<u8", lambda values: values.astype(np.int64)),
}
