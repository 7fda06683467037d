"""Gathers, scatters and segment sums, on every target, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from numbered import DTYPES, SHAPES, assert_same, numbered
from support import check_gradients, check_kernel, results_on

import tensorkit as tk


@settings(max_examples=20)
@given(SHAPES, DTYPES, st.sampled_from(["int32", "int64", "uint8"]), st.data())
def test_gather_and_its_gradient(target, shape, dtype, index_dtype, data):
    rng, x = np.random.default_rng(0), numbered(shape, dtype)
    axis = data.draw(st.integers(0, len(shape) - 1))
    shared = data.draw(st.integers(0, axis))
    picks = data.draw(array_shapes(min_dims=0, max_dims=2, max_side=4))
    indices = rng.integers(0, shape[axis], shape[:shared] + picks).astype(index_dtype)
    batches = [x[at].take(indices[at], axis - shared) for at in np.ndindex(shape[:shared])]
    want = np.reshape(batches, shape[:axis] + picks + shape[axis + 1 :])
    assert_same(target, lambda: tk.gather(x, indices, axis, shared), want)
    backward = tk.grad(lambda t: tk.gather(t, indices, axis, shared))
    check_kernel(target, lambda: backward(numbered(shape), numbered(want.shape)), ["GatherV2Grad"])


@pytest.mark.parametrize(("count", "segments", "width"), [(300, 7, 600), (100000, 3, 1), (40000, 30000, 2)])
def test_segment_sums(target, rng, count, segments, width):
    x, ids = np.full((count, width), 0.1, np.float32), rng.integers(-1, segments, count, np.int32)
    (got,) = results_on(target, lambda: tk.unsorted_segment_sum(x, ids, segments))
    want = np.bincount(ids + 1, minlength=segments + 1)[1:, None] * x[0].astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=1e-6)


def test_many_indices_are_checked_too(backend):
    indices = np.arange(20000, dtype=np.int32) % 3
    assert tk.gather_nd([5, 6, 7], indices[:, None]).tolist() == (indices + 5).tolist()
    indices[12345] = 3
    for call in (lambda: tk.gather([5, 6, 7], indices), lambda: tk.gather_nd([5, 6, 7], indices[:, None])):
        with pytest.raises(IndexError, match="index 3 is out of range"):
            call()


def test_scatters(backend):
    assert tk.scatter_nd([[1, 0], [1, 0]], np.uint8([3, 4]), (2, 2)).tolist() == [[0, 0], [7, 0]]
    assert tk.tensor_scatter_update([0.0, 0, 0], [1, 1, 0], [5, 6, 7]).tolist() == [7, 6, 0]
    assert tk.gather_nd([[1, 2], [3, 4]], [[[1], [0]]]).tolist() == [[[3, 4], [1, 2]]]
    assert tk.one_hot(np.uint8([1, 9]), 2, 0.5, -1, "float32").tolist() == [[-1, 0.5], [-1, -1]]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_the_last_update_of_a_row_is_found_in_c(dtype, rng):
    inputs = {"indices": rng.integers(0, 200, 300).astype(dtype)}
    check_kernel("cpu", lambda: tk.engine.run_kernel("ScatterSources", inputs, {"size": 200}), atol=0)
    with tk.use_backend("cpu"), pytest.raises(IndexError, match="out of range"):
        tk.engine.run_kernel("ScatterSources", inputs, {"size": 100})


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.parametrize("computed", [False, True])
def test_an_index_out_of_range_is_named(backend, bad, computed):
    def indices(values):
        return tk.reverse(values, ()) if computed else values  # then only a device knows the values

    x = tk.ones((3, 3))
    for name, call in {
        "gather": lambda: tk.gather(x, indices([0, bad])),
        "gather_nd": lambda: tk.gather_nd(x, indices([[1, bad]])),
        "scatter_nd": lambda: tk.scatter_nd(indices([[1, bad]]), [1.0], (3, 3)),
        "tensor_scatter_update": lambda: tk.tensor_scatter_update(x, indices([[1, bad]]), [1.0]),
    }.items():
        with pytest.raises(IndexError, match=f"^{name}: index {bad} is out of range for an axis of size 3"):
            call()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.gather([1], [0.0]), TypeError, "gather: indices must have an integer dtype"),
        (lambda: tk.unsorted_segment_sum([1.0], [2], 2), IndexError, "unsorted_segment_sum: index 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: tk.gather(x, [[3, 3], [0, 1]], 2, 1),
        lambda x: tk.gather_nd(x, [[1, 2], [1, 2], [0, 0]]),
        lambda x: tk.scatter_nd([[3], [3]], x, (5, 3, 4)),
        lambda x: tk.tensor_scatter_update(x, [[1], [1]], tk.square(x)),
        lambda x: tk.unsorted_segment_sum(x, [[0, 2, -1], [2, 2, 0]], 4),
    ],
)
def test_gradients_to_second_order(f, rng):
    check_gradients(f, [rng.standard_normal((2, 3, 4))], order=2)


def test_no_indices_gather_nothing(backend):
    assert tk.gather([1.0, 2.0], []).shape == (0,)


def test_empty_indices_may_be_a_list_but_not_complex():
    assert tk.unsorted_segment_sum([], [], 2).tolist() == [0, 0]
    with pytest.raises(TypeError, match="segment_ids must have an integer dtype, got complex64"):
        tk.unsorted_segment_sum([], np.zeros(0, "complex64"), 2)
