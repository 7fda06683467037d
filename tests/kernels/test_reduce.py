"""Reductions, running sums and softmax on every target, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import check_gradients, random_array, results_on

import tensorkit as tk

# (outer, size, inner) on both sides of each choice that a backend makes.
LINES = [
    *((37, size, 1) for size in (1, 3, 16, 17, 33, 64, 129, 1000)),
    *((5, 9, inner) for inner in (2, 3, 4, 8, 17, 300)),
    *((2, 700, inner) for inner in (2, 3, 12, 33, 67)),
    (1, 70001, 1),
    (1, 40001, 3),
    (2, 5000, 1),
    (2, 259, 2052),
]


@st.composite
def shapes_and_axes(draw):
    shape = tuple(draw(st.lists(st.integers(1, 7), max_size=5)))
    return shape, tuple(
        axis - len(shape) * draw(st.booleans()) for axis in range(len(shape)) if draw(st.booleans())
    )


@settings(max_examples=20)
@given(shapes_and_axes(), st.booleans(), st.sampled_from(["float32", "uint8", "int32"]))
def test_any_axes(target, case, keepdims, dtype):
    shape, axes = case
    x = (np.random.default_rng(0).random(shape) * np.float32(200)).astype(dtype)
    names = ("sum", "mean", "max", "min")
    got = results_on(target, lambda: [getattr(tk, name)(x, axes, keepdims) for name in names])
    for name, values in zip(names, got, strict=True):
        want = getattr(np, name)(x.astype(np.float64), axes, keepdims=keepdims)
        assert values.shape == want.shape
        np.testing.assert_allclose(values, want, rtol=1e-6, err_msg=name)


def test_floats_along_every_kind_of_line(target, rng):
    for shape in LINES:
        x = np.round(random_array(rng, shape), 2)  # with ties
        x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
        near_one = 1 + x / np.float32(shape[1])
        for name in ("sum", "mean", "max", "min", "argmax", "argmin", "prod", "cumsum", "cumprod"):
            values = near_one if "prod" in name else x
            (got,) = results_on(target, lambda name=name, values=values: getattr(tk, name)(values, 1))
            with np.errstate(invalid="ignore"):
                want = getattr(np, name)(values.astype(np.float64), 1)
            exact = name[-3:] in ("max", "min")
            np.testing.assert_allclose(
                got, want, 0 if exact else 1e-3, 0 if exact else 1e-4, err_msg=f"{name} {shape}"
            )


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32"])
def test_integers_along_every_kind_of_line(target, rng, dtype):
    for shape in LINES:
        x = random_array(rng, shape, dtype) - np.array(2**30 if dtype == "int32" else 0, dtype)
        total, mean, high, low = results_on(
            target, lambda x=x: [f(x, 1) for f in (tk.sum, tk.mean, tk.max, tk.min)]
        )
        assert (total.dtype, high.dtype) == ("int32" if dtype == "int32" else "int64", dtype)
        np.testing.assert_array_equal(total, x.sum(1, total.dtype))
        np.testing.assert_allclose(mean, x.mean(1), rtol=1e-6)
        np.testing.assert_array_equal([high, low], [x.max(1), x.min(1)])


def test_bools_along_every_kind_of_line(target, rng):
    for shape in LINES:
        rare = rng.random(shape) < 0.7 / shape[1]
        loose = (rare * np.uint8(255)).view(bool)  # as Pillow stores them
        got = results_on(target, lambda a=loose, b=~rare: [tk.any(a, 1), tk.all(b, 1), tk.sum(a, 1)])
        np.testing.assert_array_equal(got, [rare.any(1), ~rare.any(1), rare.sum(1)])


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((256,) * 3, None), *(pytest.param(s, 0, marks=pytest.mark.slow) for s in ((2**22, 3), (2**16, 200)))],
)
def test_the_mean_of_many_tenths(backend, shape, axis):
    np.testing.assert_allclose(tk.mean(tk.fill(shape, 0.1), axis).numpy(), 0.1, rtol=1e-6)


def test_sums_of_small_integers_never_wrap(backend):
    white = tk.fill((3000, 3000), 255, "uint8")
    assert tk.sum(white).item() == 255 * 3000**2 > 2**31
    assert set(tk.sum(white, 0).tolist()) == {255 * 3000}
    assert tk.cumsum(np.uint8([200, 200])).tolist() == [200, 400]
    assert tk.prod(np.uint8([200, 200])).item() == 40000


def test_the_first_nan_and_the_first_of_equals_win(backend):
    x = np.full((3, 5000), -np.inf, np.float32)
    x[1, [2500, 4500]], x[2, [10, 3000, 4999]] = 1, (np.inf, np.nan, np.nan)
    assert tk.argmax(x, 1).tolist() == tk.argmax(x.T, 0).tolist() == [0, 2500, 3000]
    assert tk.argmin(-x, 1).tolist() == [0, 2500, 3000]
    np.testing.assert_array_equal(tk.max(x, 1).numpy(), [-np.inf, 1, np.nan])


def test_the_thread_count_changes_no_bit(rng):
    x, before = random_array(rng, (3, 70001, 5)), tk.get_num_threads()
    ids = rng.integers(0, 50, x.shape[:2], np.int32)
    calls = [lambda: tk.sum(x), lambda: tk.exp(x * 100), lambda: tk.unsorted_segment_sum(x, ids, 50)]
    calls += [lambda f=f, axis=axis: f(x, axis) for f in (tk.mean, tk.softmax) for axis in range(3)]
    results = []
    try:
        for count in (1, 2, 3):
            tk.set_num_threads(count)
            results.append([y.tobytes() for y in results_on("cpu", lambda: [call() for call in calls])])
    finally:
        tk.set_num_threads(before)
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_running_sums(backend, exclusive, reverse):
    want = [[[1, 3, 7], [7, 6, 4]], [[0, 1, 3], [6, 4, 0]]][exclusive][reverse]
    assert tk.cumsum([1.0, 2.0, 4.0], 0, exclusive, reverse).tolist() == want
    assert tk.cumsum([[1, 1], [2, 2], [4, 4]], 0, exclusive, reverse).tolist() == [[n, n] for n in want]
    assert tk.cumprod([[2.0, 2], [4, 4], [16, 16]], 0, exclusive, reverse).tolist() == [
        [2**n] * 2 for n in want
    ]


@pytest.mark.parametrize("shapes", [LINES, pytest.param([(3200, 1001, 1)], marks=pytest.mark.slow)])
def test_softmax_along_every_kind_of_line(target, rng, shapes):
    for shape in shapes:
        x = random_array(rng, shape) * 10 + 1000
        x.flat[rng.integers(x.size, size=3)] = np.nan, -np.inf, 0
        plain, logarithm = results_on(target, lambda x=x: [tk.softmax(x, 1), tk.log_softmax(x, 1)])
        with np.errstate(all="ignore"):
            want = special.log_softmax(x[::-17].astype(np.float64), 1)
        np.testing.assert_allclose(plain[::-17], np.exp(want), rtol=3e-6, atol=1e-30, err_msg=str(shape))
        np.testing.assert_allclose(logarithm[::-17], want, rtol=1e-6, atol=1e-6, err_msg=str(shape))


def test_logsumexp_at_the_ends_of_the_range(backend):
    x = [[-np.inf, -np.inf], [np.inf, 1], [1e4, -np.inf], [np.nan, 1]]
    np.testing.assert_array_equal(tk.logsumexp(x, 1).numpy(), [-np.inf, np.inf, 1e4, np.nan])


def test_empty_axes(backend):
    x = tk.zeros((2, 0))
    assert [f(x, 1).tolist() for f in (tk.sum, tk.prod, tk.logsumexp)] == [[0, 0], [1, 1], [-np.inf] * 2]
    assert np.isnan(tk.mean(x).item())
    assert tk.max(x, 0).shape == (0,)
    for f in (tk.sum, tk.mean, tk.prod, tk.cumprod, tk.softmax):
        assert tk.grad(lambda x, f=f: f(x, 1))(x).shape == (2, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.sum([1], 1), ValueError, "sum: axis 1 is out of range for rank 1"),
        (lambda: tk.mean([[1]], (0, -2)), ValueError, "mean: axis .* names an axis twice"),
        (lambda: tk.argmax(tk.zeros((2, 0)), 1), ValueError, "argmax: there are no values"),
        (lambda: tk.max([1j]), TypeError, "max: x must be real"),
        (lambda: tk.all(tk.ones(2)), TypeError, "all: x must be bool"),
        (lambda: tk.logsumexp([1.0], 3), ValueError, "logsumexp: axis 3"),
        (lambda: tk.softmax(1.0), ValueError, "softmax: axis -1 is out of range for rank 0"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "max", "min", "logsumexp", "softmax", "log_softmax"])
def test_gradients_to_second_order(name, rng):
    x = rng.standard_normal((2, 3, 4))
    x[0, 1, 2] = 0  # a product's gradient must not divide
    for axis in (1, -1) if "softmax" in name else (None, 1, (2, 0)):
        check_gradients(lambda x, axis=axis: getattr(tk, name)(x, axis), [x], order=2, tolerance=1e-5)


@pytest.mark.parametrize("op", [tk.cumsum, tk.cumprod])
@pytest.mark.parametrize("flags", [(False, False), (False, True), (True, False), (True, True)])
def test_running_gradients_to_second_order(op, flags, rng):
    x = rng.standard_normal((2, 5, 3))
    x[0, 2] = 0
    check_gradients(lambda x: op(x, 1, *flags), [x], order=2, tolerance=1e-5)


def test_ties_share_the_gradient(backend):
    assert tk.grad(tk.max)([2.0, 1.0, 2.0]).tolist() == [0.5, 0, 0.5]
