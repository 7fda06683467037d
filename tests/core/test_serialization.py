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


def test_nested_tensors_get_dotted_names(path):
    w = tk.Variable([1.0, 2.0])
    layers = [{"w": w, "stats": (np.ones(1), tk.zeros(1))}, {3: 7}]
    tk.save_tensors(path, {"layers": layers, "rows": [[1, 2], (3, np.int32(4))], "none": [], "no": {}})
    assert {name: x.tolist() for name, x in tk.load_tensors(path).items()} == {
        "layers.0.w": [1, 2],
        "layers.0.stats.0": [1],
        "layers.0.stats.1": [0],
        "layers.1.3": 7,
        "rows": [[1, 2], [3, 4]],
        "none": [],
    }


def holding_itself():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"a": {"b": 1}, "a.b": 2}, "two entries have the name 'a.b'"),
        ({"a": {0: 1, "0": 2}}, "two entries have the name 'a.0'"),
        ({"a": {(1, 2): 1}}, "the keys of a nested dict must be strings or integers"),
        ({"a": [tk.ones(1), None]}, "'a.1': "),
        ({"a": holding_itself()}, "a dict or a list contains itself"),
    ],
)
def test_nesting_that_a_file_cannot_hold_writes_nothing(path, tensors, cause):
    with pytest.raises((TypeError, ValueError), match=f"^save_tensors: {cause}"):
        tk.save_tensors(path, tensors)
    assert not path.exists()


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
            handmade({"w": {"dtype": "F8_E8M0", "shape": [2], "data_offsets": [0, 2]}}, bytes(2)),
            "'w' in .* has dtype F8_E8M0",
        ),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b'{\n  "metadata": {"total_size": 8}, "weight_map": {}}', "sharded model's index"),
    ],
    ids=["pickle", "png", "newer", "wrong shape", "scales", "pointer", "index"],
)
def test_a_foreign_file_is_refused(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"^load_tensors: .*{cause}"):
        tk.load_tensors(path)


@pytest.mark.parametrize(
    ("stored", "data", "dtype", "expected"),
    [
        ("BF16", "803f 20c0 807f 0100", "float32", [1, -2.5, np.inf, 2.0**-133]),
        ("F8_E5M2", "3c 7b fc 01", "float32", [1, 57344, -np.inf, 2.0**-16]),
        ("F8_E4M3", "38 7e 81 7f", "float32", [1, 448, -(2.0**-9), np.nan]),
        ("I8", "00 7f 80 ff", "int16", [0, 127, -128, -1]),
        ("U32", "ffffffff" * 4, "int64", [2**32 - 1] * 4),
        ("U64", "ffffffffffffff7f" * 4, "int64", [2**63 - 1] * 4),
    ],
)
def test_dtypes_that_tensors_lack_are_widened_exactly(path, stored, data, dtype, expected):
    data = bytes.fromhex(data)
    header = {
        "__metadata__": {"format": "pt"},
        "b": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
        "w": {"dtype": stored, "shape": [2, 2], "data_offsets": [4, 4 + len(data)]},
    }
    path.write_bytes(handmade(header, struct.pack("<f", 0.5) + data))
    loaded = tk.load_tensors(path)
    np.testing.assert_array_equal(loaded["w"].numpy(), np.array(expected, dtype).reshape(2, 2), strict=True)
    assert loaded["b"].item() == 0.5


def test_uint64_that_int64_cannot_hold_is_refused(path):
    safetensors.numpy.save_file({"ids": np.uint64([2**63])}, path)
    with pytest.raises(ValueError, match=r"'ids' in .* int64 cannot hold"):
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
