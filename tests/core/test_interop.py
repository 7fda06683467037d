"""Tensors in NumPy's functions, DLPack, pickle, copy and a type checker."""

import collections
import copy
import os
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk
from tensorkit.core import dtypes
from tensorkit.ops import operators

A = np.float32([[0.5, 2], [3, 0.25]])


def test_asarray_is_a_read_only_view_and_array_a_copy():
    x = tk.tensor(A)
    assert np.shares_memory(np.asarray(x), x.numpy())
    assert not np.asarray(x).flags.writeable
    np.array(x)[:] = 0
    assert_array_equal(x, A)
    assert np.asarray(x, np.float64).dtype == np.float64
    assert np.array([x[0, 0], x[1, 0]]).tolist() == [0.5, 3]


@pytest.mark.parametrize("name", operators._UFUNCS)
def test_ufuncs_that_we_have_give_tensors(name):
    ufunc = getattr(np, name)
    a = np.int32([[1, 2], [3, 4]]) if "f" not in "".join(ufunc.types) else A
    arrays = [a, a.T.copy()][: ufunc.nin]
    got = ufunc(*arrays[:-1], tk.tensor(arrays[-1]))
    assert isinstance(got, tk.Tensor)
    with np.errstate(all="ignore"):
        assert_allclose(got, ufunc(*arrays), rtol=1e-5)


def test_ufuncs_carry_the_gradient():
    assert_allclose(tk.grad(np.sin)(A), np.cos(A), rtol=1e-6)


def test_other_numpy_functions_see_an_array(backend):
    x = tk.tensor(A)
    for f in (np.sum, np.mean, np.median, np.cbrt, np.add.reduce, np.linalg.inv, np.argsort, np.zeros_like):
        assert type(f(x)) is type(f(A))
        assert_array_equal(f(x), f(A))
    assert_array_equal(np.concatenate([x, A]), np.concatenate([A, A]))
    assert np.allclose(x, A)
    assert np.shape(x) == (2, 2)
    total = np.ones((2, 2), np.float32)
    total += x
    assert_array_equal(total, A + 1, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        np.add(A, A, out=x)
    with pytest.raises(ValueError, match="read-only"):
        np.add.at(x, [0], 1)
    assert_array_equal(x, A)
    with pytest.raises(AssertionError):
        assert_allclose(x, A + 1)


def test_numpy_functions_never_drop_a_gradient_unseen():
    for f in (np.median, np.cbrt, lambda x: np.block([x, x])):
        with pytest.raises(TypeError, match="would lose the gradient"):
            tk.grad(lambda x, f=f: x * f(x))(A)
    assert_array_equal(tk.grad(lambda x: x * np.argmax(x) + np.ones_like(x))(A), np.full((2, 2), 2))
    assert_array_equal(tk.grad(lambda x: x * np.max(x.numpy()))(A), np.full((2, 2), 3))


class Foreign:
    """Another library's array, known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED, ids=str)
def test_dlpack_shares_memory_both_ways(dtype):
    a = A.astype(dtype)
    for other in (tk.from_dlpack(Foreign(a)).numpy(), np.from_dlpack(tk.from_numpy(a))):
        assert_array_equal(other, a, strict=True)
        assert np.shares_memory(other, a)
        assert not other.flags.writeable


def test_dlpack_edges(backend):
    assert_array_equal(np.from_dlpack(tk.tensor(A)), A)
    assert_array_equal(tk.from_dlpack(Foreign(A.T)), A.T)
    frozen = tk.from_numpy(tk.tensor(A).numpy())
    assert "dltensor" in repr(frozen.__dlpack__())
    with pytest.raises(BufferError):
        frozen.__dlpack__(copy=False)
    with pytest.raises(BufferError):
        frozen.__dlpack__(dl_device=(2, 0))
    with pytest.raises(TypeError, match=r"^from_dlpack: "):
        tk.from_dlpack([1])


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_keeps_values_dtype_and_device(protocol, backend):
    for dtype in dtypes.SUPPORTED:
        for a in (A, A[0, 0], A[:0]):
            x = tk.tensor(a, dtype=dtype)
            y = pickle.loads(pickle.dumps(x, protocol))
            assert (type(y), y.device) == (tk.Tensor, x.device)
            assert_array_equal(y.numpy(), x.numpy(), strict=True)


def test_stored_pickles_open():
    stored = (
        b"\x80\x04\x8c\ttensorkit\x8c\x0f_restore_tensor\x93(K\x01\x8c\x06uint16K\x01K\x02\x86"
        b"\x8c\x03cpuC\x04\x01\x00\x02\x01tR."
    )
    assert repr(pickle.loads(stored)) == "Tensor([[  1, 258]], dtype=uint16)"
    assert pickle.loads(stored.replace(b"cpu", b"tpu")).device == "cpu"
    with pytest.raises(ValueError, match="upgrade tensorkit"):
        pickle.loads(stored.replace(b"(K\x01", b"(K\x02"))
    with pytest.raises(ValueError, match="unpickling a tensor"):
        pickle.loads(stored.replace(b"K\x02\x86", b"K\x09\x86"))
    written = pickle.dumps(tk.tensor([[1, 258]], dtype="uint16"), 4)
    assert stored[2:] in pickletools.optimize(written)


def test_out_of_band_buffers_are_not_kept():
    buffers = []
    stored = pickle.dumps(tk.tensor(A), 5, buffer_callback=buffers.append)
    received = bytearray(buffers[0])
    x = pickle.loads(stored, buffers=[received])
    received[:] = bytes(len(received))
    assert_array_equal(x, A)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_keep_the_gradient(duplicate, backend):
    assert_array_equal(tk.grad(lambda x: x * duplicate(x))(tk.tensor(A)), 2 * A)


def test_a_deep_copy_leaves_a_shared_array():
    a = A.copy()
    x = copy.deepcopy(tk.from_numpy(a))
    a[:] = 0
    assert_array_equal(x, A)


USER_PROGRAM = """
from typing import assert_type
import tensorkit as tk

x = tk.tensor([[1.0, 2.0]])
assert_type(-x + 1 - 2 * x / x @ x.T, tk.Tensor)
assert_type((x > 0) & (x == 1) | ~(1 <= x), tk.Tensor)
assert_type(x[0, ::2].reshape(-1, 1).sum(axis=0).astype("int32"), tk.Tensor)
assert_type([row.max() for row in x], list[tk.Tensor])
assert_type(tk.Variable(x) * 2, tk.Tensor)
assert_type(tk.topk(x).indices, tk.Tensor)
assert_type(tk.losses.huber_loss(x, tk.random.normal(x.shape)), tk.Tensor)
assert_type(tk.linalg.gram_schmidt(x), tk.Tensor)
assert_type(tk.linalg.gram_schmidt([x[0]]), list[tk.Tensor])
x.no_such_method()  # type: ignore[attr-defined]
x.sum(axis="rows")  # type: ignore[arg-type]
x + None  # type: ignore
tk.norm(x, keepdim=True)  # type: ignore[call-arg]
"""


@pytest.mark.slow
def test_mypy_sees_every_name(tmp_path):
    pytest.importorskip("mypy")
    members = [f"x.{name}" for name in vars(tk.Tensor) if name not in ("__init__", "__weakref__")]
    names = [f"tk.{name}" for name in tk.__all__]
    (tmp_path / "user.py").write_text("\n".join([USER_PROGRAM, *members, *names]))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(Path(tk.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Rows:
    """A sequence that has only the old protocol."""

    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):
        return self.rows[at]


@pytest.mark.parametrize("sequence", [list, tuple, collections.deque, collections.UserList, Rows])
def test_any_sequence_of_tensors_works_and_never_loses_a_gradient(sequence):
    assert np.concatenate(sequence([tk.ones(1), tk.ones(2)])).tolist() == [1, 1, 1]
    for f in (np.concatenate, np.stack):
        assert tk.grad(lambda x, f=f: f(sequence([x, x])))([1.0]).tolist() == [2]
    for f in (lambda xs: np.choose([0], xs), tk.sum, tk.tensor, tk.Variable, lambda xs: tk.mul(2.0, [xs])):
        with pytest.raises(TypeError, match=r"would lose the(ir)? gradient"):
            tk.grad(lambda x, f=f: x + f(sequence([x, x])))([1.0])


def test_options_of_numpy_functions_are_no_sequences_of_tensors():
    assert np.sum(tk.ones((2, 2)), (0, 1), dtype=np.dtype("float64")).dtype == np.float64
    assert np.einsum("ii", tk.ones((2, 2))) == 2


def test_nested_lists_of_followed_tensors_stack():
    def entries(t):
        return tk.concat([tk.stack([[t * 2, 0.0], [1, t * t]]), [[t, 5]]])

    assert entries(tk.tensor(3.0)).tolist() == [[6, 0], [1, 9], [3, 5]]
    assert tk.grad(entries)(3.0).item() == 9
    assert tk.grad(lambda t: tk.scalar(t, "float64") * 2)(3.0).item() == 2


def test_writing_a_followed_tensor_into_an_array_is_refused():
    for write in (np.copyto, lambda a, x: np.put(a, [0], x), lambda a, x: np.add.at(a, [0], x)):
        with pytest.raises(TypeError, match="would lose the gradient"):
            tk.grad(lambda x, write=write: write(np.zeros(1), x) or x)([1.0])


def test_masked_values_are_no_data():
    masked, x = np.ma.masked_array([1, 0], [False, True]), tk.ones(2)
    for use in (
        *(tk.tensor, tk.from_numpy, tk.from_dlpack, tk.mean, tk.Variable(x).assign),
        *(lambda m: x + m, lambda m: x[m], lambda m: tk.sum([m, m])),
        *(lambda m: tk.fill(1, m[1], "float32"), lambda m: tk.tensor([m[0], m[1]])),
    ):
        with pytest.raises(TypeError, match="filled"):
            use(masked)
    assert (masked * x).tolist() == [1, None]
    with pytest.raises(TypeError, match="would lose the gradient"):
        tk.grad(lambda x: x + (masked * x).sum())(x)
    assert tk.grad(lambda x: x * np.ma.masked_array([2.0, 3.0]))(x).tolist() == [2, 3]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((3, 4, 3), "uint8"), ((3, 4), "uint8"), ((3, 4), "uint16"), ((3, 4), "float32")]
)
def test_pillow_takes_a_tensor(backend, shape, dtype):
    pixels = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    assert_array_equal(pytest.importorskip("PIL.Image").fromarray(tk.tensor(pixels)), pixels, strict=True)


def test_a_view_of_a_variable_outlives_an_assignment():
    w = tk.Variable(np.ones(100_000, np.float32))
    view = np.asarray(w)
    for value in range(2, 5):
        w.assign(tk.fill(w.shape, float(value)))
    assert not view.flags.writeable
    assert (view == 1).all()
