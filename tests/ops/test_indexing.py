"""`x[key]` against NumPy."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy import s_
from numpy.testing import assert_array_equal

import tensorkit as tk

A = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
KEYS = [
    *(
        (),
        1,
        -2,
        s_[...],
        s_[None],
        s_[:],
        s_[5:],
        s_[1, 2, 3],
        s_[..., ::-2],
        s_[:, None, -9:9],
        np.uint8(1),
    ),
    *(
        [],
        [1, 0, -1],
        range(2),
        s_[:, [2, 0]],
        s_[[0, 1], [[0], [2]]],
        s_[[0, 1], :, [1, 2]],
        s_[0, :, [1, 2]],
    ),
    *(s_[:, [0], ..., [1]], s_[:, [0], None, [1]], s_[::-1, 1, np.uint8([3, 0])], s_[:, np.array(1)]),
    *(A > 7, A[..., 0] > 7, s_[..., [True, False, True, True]], s_[[True, False], :, [1, 2]], A > 99),
    *(True, False, s_[:, True], s_[True, 0, [1, 2]], s_[:, np.zeros((0, 2), int)]),
]


def check(a, key):
    assert_array_equal(tk.tensor(a)[key].numpy(), a[key], strict=True)


def test_keys(backend):
    for key in KEYS:
        check(A, key)


def test_gradients_count_each_use():
    for key in KEYS:
        dy = np.arange(A[key].size, dtype=np.float32).reshape(A[key].shape)
        want = np.bincount(A[key].astype(int).ravel(), dy.ravel(), A.size).reshape(A.shape)
        assert_array_equal(tk.grad(lambda x, key=key: x[key])(A, dy), want)


def test_tensors_as_indices(backend):
    x = tk.tensor(A)
    assert_array_equal(x[x > 20], [21, 22, 23])
    assert_array_equal(x[tk.tensor(1), tk.tensor([-1, 0]), tk.tensor(1) :], A[1, [-1, 0], 1:])
    assert_array_equal(A[tk.tensor([1])], A[[1]])


bounds = st.none() | st.integers(-5, 5)
entries = st.one_of(
    st.sampled_from([None, ..., True, False]),
    st.integers(-3, 3),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3])),
    st.lists(st.integers(-2, 2), min_size=1, max_size=2),
    st.lists(st.booleans(), min_size=2, max_size=3),
    st.just([[0], [-1]]),
)


@settings(max_examples=300)
@example((3,), (False, 3))
@given(st.sampled_from([(), (3,), (2, 3), (3, 2, 3, 2)]), st.lists(entries, max_size=4).map(tuple))
def test_any_key_gives_numpys_result_or_error(shape, key):
    a = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    try:
        want = a[key]
    except IndexError:
        with pytest.raises(IndexError, match=r"^indexing: "):
            tk.tensor(a)[key]
    else:
        assert_array_equal(tk.tensor(a)[key].numpy(), want, strict=True)


@pytest.mark.parametrize("key", [2, [2], [-3], 1.0, [0.5], "a", 2**70, [2**70], s_[0, 0, 0, 0], A[0] > 1])
def test_bad_keys(key):
    with pytest.raises(IndexError, match=r"^indexing: "):
        tk.tensor(A)[key]


def test_bad_slices():
    with pytest.raises(ValueError, match=r"^indexing: "):
        tk.tensor(A)[::0]
    with pytest.raises(TypeError, match=r"^indexing: "):
        tk.tensor(A)[0.5:]


def test_editing_an_index_later_leaves_the_gradient():
    index = np.array([0], np.int32)

    def f(x):
        y = x[index]
        index[0] = 1
        return y

    assert tk.grad(f)([1.0, 2.0]).tolist() == [1, 0]
