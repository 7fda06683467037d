"""The ops that are made of other ops, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk
from tensorkit.core import dtypes

NAN, INF = np.nan, np.inf
REAL = [dtype for dtype in dtypes.SUPPORTED if dtype.kind != "c"]


def lists(parts):
    return [part.tolist() for part in parts]


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_long_ranges(dtype):
    for ends in [(16384,), (-7, 50_000, 3), (99_999, -1, -1), (5, 5 + 3 * 8192)]:
        assert_array_equal(tk.range(*ends, dtype=dtype).numpy(), np.arange(*ends).astype(dtype), strict=True)


def test_range():
    for ends in [
        (5,),
        (2, 11, 3),
        (5, -4, -2),
        (3, 3),
        (5, 2),
        (0.0, 1.0, 0.3),
        (2**40, 2**40 + 2),
        (0, 1, 2**62),
    ]:
        assert_allclose(tk.range(*ends), np.arange(*ends), rtol=1e-7)
    assert [tk.range(*ends).dtype for ends in [(3,), (3.0,), (2**31, 2**31 + 1)]] == [
        "int32",
        "float32",
        "int64",
    ]
    assert tk.range(250, 256, dtype="uint8").tolist()[-1] == 255
    assert tk.range(tk.tensor(2), np.int64(4)).tolist() == [2, 3]


def test_made_tensors_are_on_the_chosen_device(backend):
    made = [tk.range(3), tk.linspace(0, 1, 3), tk.eye(2), tk.scalar(1), tk.random.normal([2])]
    assert {x.device for x in made} == {tk.tensor(0).device}


def test_diag_puts_zeros_beside_infinities():
    assert_array_equal(tk.diag([INF, NAN]), [[INF, 0], [0, NAN]])
    assert tk.diag(np.zeros((0, 2))).shape == (0, 2, 0, 2)


def test_grids_and_shapes():
    for indexing in ("xy", "ij"):
        assert_array_equal(
            tk.meshgrid([1, 2, 3], [4, 5], indexing), np.meshgrid([1, 2, 3], [4, 5], indexing=indexing)
        )
    assert tk.broadcast_args([1, 0], [5, 3, 1]).tolist() == [5, 3, 0]
    assert tk.broadcast_args([], []).dtype == np.int32
    assert tk.eye(2, 3, [4, 0]).shape == (4, 0, 2, 3)


@given(
    arrays("float32", (3, 12), elements=st.sampled_from([0, -0.0, 1, 2, 3, INF, -INF])),
    st.integers(0, 12),
    st.booleans(),
)
def test_topk_prefers_nan_and_then_the_lower_index(a, k, with_nan):
    a[0, 5:7] = NAN if with_nan else 0
    order = np.array(
        [sorted(range(12), key=lambda i, row=row: -np.nan_to_num(row[i], nan=9, posinf=8)) for row in a]
    )
    values, indices = tk.topk(a, k)
    assert_array_equal(indices, order[:, :k])
    assert_array_equal(values, np.take_along_axis(a, order[:, :k], 1))


@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_ordering_ops_take_every_dtype(dtype):
    a = tk.tensor([0, 1, 0, 1, 1, 0, 0, 0, 0], dtype=dtype)
    assert lists(tk.topk(a, 2)) == [[1, 1], [1, 3]]
    assert lists(tk.unique(a)) == [[0, 1], a.tolist()]
    assert lists(tk.setdiff1d(a, a[:1])) == [[1, 1, 1], [1, 3, 4]]
    assert tk.searchsorted(np.sort(a), a[:2], "right").tolist() == [6, 9]
    assert tk.topk(a).values.dtype == tk.unique(a).values.dtype == tk.boolean_mask(a, a).dtype == dtype


def test_sets_treat_nans_and_zeros_as_equal():
    rows = np.float32([[NAN, 0], [1, 2], [-NAN, -0.0]])
    assert tk.unique(rows).indices.tolist() == tk.unique(rows.T, -1).indices.tolist() == [0, 1, 0]
    assert tk.unique(rows[:, 0]).indices.tolist() == tk.unique(rows[:, 1]).indices.tolist() == [0, 1, 0]
    assert tk.setdiff1d([NAN, 1, 0], [NAN, -0.0]).indices.tolist() == [1]
    assert lists(tk.unique([])) == [[], []]
    assert tk.unique(np.zeros((3, 0))).values.shape == (1, 0)


def test_searchsorted():
    assert tk.searchsorted([1, 2, 3], [[1.5], [NAN]]).tolist() == [[1], [3]]
    assert tk.searchsorted([1, 2, 3], 2).tolist() == 1
    assert tk.upper_bound([[1, 2], [5, 6]], [[2], [2]]).tolist() == [[2], [0]]
    assert tk.lower_bound([], [4]).tolist() == [0]
    assert tk.in_top_k([[1, 2, 2]] * 2, [1, 2]).tolist() == [True, False]


def test_counting(rng):
    x, weights = rng.integers(0, 9, (3, 50)), rng.random((3, 50), np.float32)
    assert_array_equal(tk.bincount(x, None, 7), np.bincount(x.ravel())[:7])
    want = [np.bincount(*row, 12) for row in zip(x, weights, strict=True)]
    assert_allclose(tk.dense_bincount(x, weights, 12), want, rtol=1e-6)
    assert_array_equal(tk.dense_bincount(x, weights * 0, 12, True), np.sign(want))
    assert tk.bincount([], None, 2).tolist() == tk.bincount([5], [], 2).tolist() == [0, 0]
    assert tk.confusion_matrix(np.uint8([199]), np.uint8([198]), 200)[199, 198] == 1


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji,jj->ij", [(2, 3, 2), (3, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("...ij,...jk->...ik", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...,j...", [(2, 3), (4, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ab, cd, bc, dE -> Ea", [(2, 3), (4, 5), (3, 4), (5, 2)]),
        ("i,i,i->", [(3,)] * 3),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("ii->i", [(0, 0)]),
        (",i", [(), (2,)]),
    ],
)
def test_einsum(equation, shapes, rng):
    for dtype in ("float32", "int32"):
        xs = [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
        assert_array_equal(tk.einsum(equation, *xs).numpy(), np.einsum(equation, *xs), strict=True)


def test_einsum_widens_small_integers_and_avoids_large_intermediates():
    x = np.uint8([200, 200])
    assert tk.einsum("i,i", x, x).item() == tk.dot(x, x).item() == 80000
    with tk.profile() as p:
        tk.einsum("ab,cd,bc->ad", *[tk.ones((9, 9))] * 3)
    assert max(np.prod(record.shape) for record in p.kernels) == 81


def test_einsum_widens_the_products_of_float16():
    a, b = np.float16([300, 300, 2]), np.float16([300, -300, 3])
    assert_array_equal(tk.einsum("i,i", a, b).numpy(), np.float16(6), strict=True)


def test_norms(rng):
    a = rng.standard_normal((3, 4, 5), np.float32)
    for order, axis in [
        *itertools.product((1, 2, 3, 0.5, INF, -INF), [-1]),
        *itertools.product((1, INF, -INF, "fro"), [(0, 2), (2, 1)]),
    ]:
        for keep in (False, True):
            assert_allclose(
                tk.norm(a, order, axis, keep).numpy(), np.linalg.norm(a, order, axis, keep), rtol=1e-5
            )
    assert tk.norm(np.uint8([120, 160])).item() == 200
    assert tk.norm(np.float16([300, 400])).item() == 500
    assert tk.norm([3j, 4]).item() == 5
    assert tk.norm(np.int16([-32768]), 1).item() == 32768
    assert np.isnan(tk.norm([NAN, 1]).item())
    assert tk.grad(tk.norm)([0.0, 0.0]).tolist() == tk.grad(tk.Tensor.std)([3.0, 3.0]).tolist() == [0, 0]


def test_moments_keep_their_digits_beside_a_large_mean():
    assert lists(tk.moments(np.float32([1e6 - 1, 1e6 + 1]))) == [1e6, 1]


def test_local_response_normalization(rng):
    a = rng.standard_normal((2, 3, 4, 7), np.float32)
    for radius in (0, 2, 10**9):
        sums = np.stack([(a[..., max(c - radius, 0) : c + radius + 1] ** 2).sum(-1) for c in range(7)], -1)
        assert_allclose(
            tk.local_response_normalization(a, radius, 2, 0.3, 0.75), a / (2 + 0.3 * sums) ** 0.75, rtol=1e-5
        )


def test_moving_average_keeps_the_digits_of_its_decay():
    assert_allclose(tk.moving_average([0.0], [1.0], 0.99999, zero_debias=False), [1e-5], rtol=1e-6)
    assert_allclose(tk.moving_average([0.0], [3.0], 0.99999, tk.tensor(1)), [3], rtol=1e-6)


def test_blocks_invert_each_other(rng):
    a, margins = rng.random((2, 5, 4, 3), np.float32), [[1, 0], [2, 2]]
    batches = tk.space_to_batch_nd(a, (3, 2), margins)
    assert_array_equal(batches[2:4], np.pad(a, [(0, 0), *margins, (0, 0)])[:, 0::3, 1::2])
    assert_array_equal(tk.batch_to_space_nd(batches, (3, 2), margins), a)
    deep = rng.random((2, 3, 4, 8), np.float32)
    first = tk.depth_to_space(deep.transpose(0, 3, 1, 2), 2, "NCHW")
    assert_array_equal(first.transpose(0, 2, 3, 1), tk.depth_to_space(deep, 2))
    assert_array_equal(tk.depth_to_space(deep, 2)[:, 1::2, ::2], deep[..., 4:6])


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_max_pool_with_argmax_points_at_the_maxima(dtype, backend, rng):
    a = rng.permutation(210).reshape(2, 5, 7, 3).astype(dtype)
    result, indexes = tk.max_pool_with_argmax(a, (3, 2), (2, 1), "same", True)
    assert_array_equal(a.ravel()[indexes], result)
    assert_array_equal(tk.max_pool_with_argmax(a, (3, 2), (2, 1), "same").indexes, indexes % 105)


def test_max_pool_with_argmax_without_a_winner():
    a = np.full((1, 1, 2, 1), -INF, np.float32)
    assert tk.max_pool_with_argmax(
        a, (1, 2), 1, [[0, 0], [0, 0], [2, 0], [0, 0]]
    ).indexes.flatten().tolist() == [-1, 0, 0]


def test_dilated_pool_leaves_padding_out(backend):
    row = np.float32([1, 2, 6]).reshape(1, 3, 1)
    assert tk.pool(row, (1, 3), "avg", "same", (1, 2)).flatten().tolist() == [3.5, 2, 3.5]
    assert tk.pool(-row, (1, 3), "max", "same", (1, 2)).flatten().tolist() == [-1, -2, -1]


def householder(a):
    """QR by the documented rule, one reflection at a time."""
    q, r = np.eye(len(a)), a.astype(float)
    for j in range(min(a.shape)):
        v = np.r_[np.zeros(j), r[j:, j]]
        v[j] += np.linalg.norm(v) * (1 if v[j] > 0 else -1)
        mirror = np.eye(len(a)) - 2 * np.outer(v, v) / (v @ v)
        q, r = q @ mirror, mirror @ r
    return q, r


def test_qr_signs(rng):
    special = [np.eye(3), [[0, 1], [2, 3], [1, 1]], [[-2, 1, 4], [0, 0, 1], [0, 3, 5]]]
    for a in [
        *map(np.float32, special),
        *(rng.standard_normal(shape, np.float32) for shape in [(5, 3), (3, 5), (1, 1)]),
    ]:
        q, r = householder(a)
        for got, want in zip(
            [*tk.linalg.qr(a, True), *tk.linalg.qr(a)],
            [q, r, q[:, : min(a.shape)], r[: min(a.shape)]],
            strict=True,
        ):
            assert_allclose(got, want, atol=1e-5)


def test_qr_of_singular_and_empty_matrices():
    for a in (np.zeros((3, 2)), np.ones((2, 3, 3)), np.zeros((3, 0)), np.zeros((0, 2, 2))):
        q, r = tk.linalg.qr(a, True)
        assert_allclose(q @ r, a, atol=1e-6)
        assert_allclose(q.mT @ q, np.broadcast_to(np.eye(q.shape[-1]), q.shape), atol=1e-6)


def test_band_part_zeroes_infinities():
    assert tk.linalg.band_part(np.full((2, 2), INF), 0, 0).tolist() == [[INF, 0], [0, INF]]


def test_transforms(backend, rng):
    a = rng.standard_normal((2, 7), np.float32)
    assert_allclose(tk.spectral.fft(a + 1j), np.fft.fft(a + 1j), atol=1e-5)
    assert_allclose(tk.spectral.ifft(a), np.fft.ifft(a), atol=1e-5)
    for length in (1, 4, 7, 12):
        assert_allclose(tk.spectral.rfft(a, length), np.fft.rfft(a, length), atol=1e-5)
        assert_allclose(tk.spectral.irfft(a * 1j + 1, length), np.fft.irfft(a * 1j + 1, length), atol=1e-5)


def test_signals(rng):
    a = rng.standard_normal((2, 20), np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(a, 6, -1)[:, ::4]
    assert_allclose(
        tk.signal.stft(a, 6, 4), np.fft.rfft(frames * scipy.signal.get_window("hann", 6), 8), atol=1e-5
    )
    assert_allclose(tk.signal.hamming_window(7), np.hamming(7), atol=1e-7)
    assert tk.signal.hann_window(1).tolist() == [1]
    assert tk.signal.stft(a, 21, 1).shape == (2, 0, 17)


@given(st.integers(0, 13), st.integers(1, 9), st.sampled_from([1, 2, 3, 4, 6, 12, 10**20]), st.booleans())
def test_frames(size, length, step, pad_end):
    padded = [*range(size), *[-1] * (length - 1) * pad_end]
    want = [padded[start : start + length] for start in range(0, len(padded) - length + 1, step)]
    assert tk.signal.frame(tk.range(size), length, step, pad_end, -1).tolist() == want


M = np.ones((2, 3), np.float32)
IMAGES = np.ones((1, 4, 4, 3), np.float32)


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        (tk.range, (0, INF), ValueError),
        (tk.range, (0, 300, 1, "uint8"), ValueError),
        (tk.range, (0, 1e30), MemoryError),
        (tk.range, ("3",), TypeError),
        (tk.linspace, (0, 1, 2.5), ValueError),
        (tk.eye, (10**7,), MemoryError),
        (tk.cast, (M, None), TypeError),
        (tk.scalar, ([1],), ValueError),
        (tk.broadcast_args, ([2], [3]), ValueError),
        (tk.ensure_shape, (M, [2, 4]), ValueError),
        (tk.topk, (M, 4), ValueError),
        (tk.topk, (M * 1j,), TypeError),
        (tk.lower_bound, (M, [1.0]), ValueError),
        (tk.unique, (M, 2), ValueError),
        (tk.boolean_mask, (M, [True] * 3), ValueError),
        (tk.bincount, ([-1], None, 3), ValueError),
        (tk.bincount, ([1], None, 10**15), MemoryError),
        (tk.confusion_matrix, ([2], [0], 2), ValueError),
        (tk.dot, (M, M), ValueError),
        (tk.einsum, ("ij,ij->ik", M, M), ValueError),
        (tk.einsum, ("ii", M), ValueError),
        (tk.einsum, ("i", M), ValueError),
        (tk.einsum, ("...j->j", M), ValueError),
        (tk.einsum, ("i1", M), ValueError),
        (tk.norm, (M, 2, (0, 1)), ValueError),
        (tk.norm, (M, 0), ValueError),
        (tk.moments, (M, 2), ValueError),
        (tk.batch_norm, (M, [0, 0], [1, 1]), ValueError),
        (tk.pool, (IMAGES, 2, "sum", "same"), ValueError),
        (tk.pool, (IMAGES, 9, "max", "valid"), ValueError),
        (tk.batch_to_space_nd, (M, [2], [[4, 4]]), ValueError),
        (tk.basic_lstm_cell, (1, M, M, M, M, M), ValueError),
        (tk.linalg.qr, (M * 1j,), TypeError),
        (tk.spectral.fft, ([],), ValueError),
        (tk.spectral.rfft, (M * 1j,), TypeError),
        (tk.signal.frame, (M, 10**15, 1, True), MemoryError),
        (tk.signal.stft, (M, 2, 0), ValueError),
        (tk.losses.huber_loss, (M, M[0]), ValueError),
        (tk.losses.log_loss, (M, M, [1, 2]), ValueError),
        (tk.losses.hinge_loss, (M, M, None, "avg"), ValueError),
        (tk.image.crop_and_resize, (IMAGES, [[0, 0, 1, 1]], [1], (2, 2)), IndexError),
        (tk.image.crop_and_resize, (IMAGES, [[0, 0, 1, 1]], [0], (10**7, 10**7)), MemoryError),
        (tk.image.non_max_suppression_padded, (M, [1, 2], 3), ValueError),
        (tk.image.rotate_with_offset, (IMAGES, NAN), ValueError),
        (tk.image.threshold, (IMAGES, "mean"), ValueError),
        (tk.random.uniform, ([2], 1, 0), ValueError),
        (tk.random.normal, ([2], 0, 1, "int32"), TypeError),
        (tk.random.normal, ([10**8] * 2,), MemoryError),
        (tk.random.integers, ([2], 0, 257, "uint8"), ValueError),
        (tk.random.multinomial, ([-INF, -INF], 1), ValueError),
        (tk.random.dropout, (M, 1), ValueError),
        (tk.random.dropout, (M, 0.5, [2, 2]), ValueError),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_errors_name_the_op_that_was_called(op, arguments, error):
    with pytest.raises(error, match=rf"^{op.__name__}: (?!\w+: )"):
        op(*arguments)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: tk.leaky_relu(M, a),
        lambda a: tk.pad(M, [[1, 0], [0, 0]], a),
        lambda a: tk.range(a, 5),
        lambda a: tk.losses.huber_loss(M, 3 * M, delta=a),
        lambda a: tk.random.normal([2], a, seed=0),
        lambda a: tk.image.transform(IMAGES, [1, 0, 1, 0, 1, 0, 0, 0], fill_value=a),
        lambda a: tk.image.rotate_with_offset(IMAGES, 1, a),
        lambda a: tk.image.gaussian_blur(IMAGES, (1, a)),
    ],
)
def test_an_option_never_loses_a_gradient_unseen(f):
    with pytest.raises(TypeError, match=r"^\w+: \w+ has no gradient"):
        tk.grad(f)(0.5)
    assert tk.grad(lambda a: f(tk.stop_gradient(a)))(0.5).item() == 0
