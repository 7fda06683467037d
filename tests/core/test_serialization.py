import json
import os
import pickle
import struct
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tensorkit as tk
from tensorkit.core.dtypes import SUPPORTED

# As format 1 writes it. Every later release must open these bytes.
STORED = (
    b"\xa0\x00\x00\x00\x00\x00\x00\x00"
    + b'{"__metadata__":{"tensorkit_format":"1"},"steps":{"dtype":"I64","shape":[],"data_offsets":[0,8]},'
    b'"w":{"dtype":"F32","shape":[1,2],"data_offsets":[8,16]}}'.ljust(160)
    + b"\x07\x00\x00\x00\x00\x00\x00\x00\x00\x00\xc0\x3f\x00\x00\x00\xc0"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.safetensors"


def handmade(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_stored_bytes_still_open(path):
    path.write_bytes(STORED)
    loaded = tk.load_tensors(path)
    assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
        "steps": ("int64", 7),
        "w": ("float32", [[1.5, -2.0]]),
    }


def test_every_dtype_and_shape_comes_back(backend, path, rng):
    arrays = {str(dtype): rng.uniform(0, 9, (3, 2)).astype(dtype).T for dtype in SUPPORTED}
    arrays |= {
        "scalar": np.float64(0.1),
        "flag": np.True_,
        "empty": np.zeros((0, 3), "uint8"),
        'a "b"\n/ü': np.array([1], ">i4"),
    }
    tk.save_tensors(path, {**arrays, "variable": tk.Variable([1.0])})
    loaded = tk.load_tensors(path)
    assert loaded.pop("variable").device == ("opencl" if backend == "opencl" else "cpu")
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        assert (loaded[name].dtype.name, loaded[name].tolist()) == (array.dtype.name, array.tolist())


def test_no_tensors_is_a_file_too(path):
    tk.save_tensors(path, {})
    assert tk.load_tensors(path) == {}


def test_files_pass_to_and_from_other_programs(path):
    tk.save_tensors(path, {"w": [1.0, 2.0]})
    with safetensors.safe_open(path, "np") as stored:
        assert (stored.metadata(), stored.get_tensor("w").tolist()) == ({"tensorkit_format": "1"}, [1, 2])
    safetensors.numpy.save_file({"w": np.arange(3, dtype="int16")}, path)
    assert tk.load_tensors(path)["w"].tolist() == [0, 1, 2]


def test_loaded_tensors_do_not_depend_on_the_file(path):
    path.write_bytes(STORED)
    loaded = tk.load_tensors(path)
    with open(path, "r+b") as file:
        file.write(bytes(len(STORED)))
    assert loaded["w"].tolist() == [[1.5, -2.0]]


def test_a_file_cut_off_anywhere_is_refused(path):
    for length in range(len(STORED)):
        path.write_bytes(STORED[:length])
        with pytest.raises(ValueError, match=r"^load_tensors: '.*safetensors' is cut off or damaged"):
            tk.load_tensors(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps({"w": [1.0] * 9}), "is not a safetensors file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "is not a safetensors file"),
        (STORED.replace(b'format":"1"', b'format":"2"'), "has format '2'.*upgrade tensorkit"),
        (STORED.replace(b"[1,2]", b"[9,2]"), "is cut off or damaged"),
        (
            handmade({"w": {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]}}, bytes(2)),
            "'w' in .* has dtype BF16",
        ),
    ],
    ids=["pickle", "png", "newer", "wrong shape", "bfloat16"],
)
def test_a_foreign_file_is_refused(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"^load_tensors: .*{cause}"):
        tk.load_tensors(path)


def test_any_byte_is_a_proper_bool(path):
    path.write_bytes(handmade({"b": {"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]}}, b"\x00\x07"))
    assert tk.load_tensors(path)["b"].numpy().tobytes() == b"\x00\x01"


def test_a_missing_file_and_a_folder(path):
    with pytest.raises(FileNotFoundError):
        tk.load_tensors(path)
    with pytest.raises(ValueError, match="is not a regular file"):
        tk.load_tensors(path.parent)


@pytest.mark.parametrize(
    "tensors", [[1.0], {1: 1.0}, {"__metadata__": 1.0}, {"a": 1.0, "b": "text"}, {"\ud800": 1.0}]
)
def test_bad_input_leaves_the_old_file(path, tensors):
    path.write_bytes(STORED)
    with pytest.raises((TypeError, ValueError), match=r"^save_tensors: "):
        tk.save_tensors(path, tensors)
    assert path.read_bytes() == STORED


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(STORED)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="the disk is full"):
        tk.save_tensors(path, {"w": 1.0})
    assert (path.read_bytes(), list(path.parent.iterdir())) == (STORED, [path])


def test_a_missing_extra_gives_the_command(path, monkeypatch):
    for module in ("safetensors", "safetensors.numpy"):
        monkeypatch.setitem(sys.modules, module, None)
    for call in (lambda: tk.save_tensors(path, {}), lambda: tk.load_tensors(path)):
        with pytest.raises(ImportError, match=r"(?s)_tensors: needs safetensors.*pip install .*safetensors"):
            call()
