"""The ops that have NumPy's names and meaning, against NumPy on seeded random calls."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorkit as tk
from tensorkit.core import dtypes

ROUNDS = 120
SPECIAL = [np.nan, np.inf, -np.inf, -0.0]


def values(rng, shape, dtype):
    """Few distinct values, so that there are ties, with the dtype's extremes among them."""
    small = rng.integers(-3, 4, shape)
    if dtype.kind == "b":
        return np.asarray(small > 0)
    extremes = SPECIAL if dtype.kind in "fc" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.where(rng.random(shape) < 0.15, rng.choice(extremes, shape), small).astype(dtype)
    if dtype.kind == "c":
        x.imag = rng.integers(-3, 4, shape)
    return x


def any_shape(rng, least_rank=0):
    return tuple(
        rng.choice([0, 1, 2, 3, 5], rng.integers(least_rank, 5), p=[0.05, 0.2, 0.25, 0.3, 0.2]).tolist()
    )


def an_axis(rng, a):
    """Now and then one that is out of range."""
    return int(rng.integers(-a.ndim, a.ndim)) if a.ndim and rng.random() < 0.95 else a.ndim + 1


def axis_or_none(rng, a):
    return None if rng.random() < 0.25 else an_axis(rng, a)


def axes(rng, a, count=None):
    return tuple(an_axis(rng, a) for _ in range(rng.integers(3) if count is None else count))


def small(rng, shape=()):
    return rng.integers(-6, 7, shape).tolist()


def indices(rng, size, shape):
    dtype = rng.choice(["int8", "int16", "int32", "int64", "uint8", "uint32"])
    return np.asarray(rng.integers(0 if dtype[0] == "u" else -size, max(size, 1), shape), dtype)


def size_along(a, axis):
    return a.size if axis is None else a.shape[axis] if -a.ndim <= axis < a.ndim else 1


def take(rng, a):
    axis = axis_or_none(rng, a)
    # Beside an empty tensor, NumPy checks indices only in part.
    return indices(rng, size_along(a, axis), any_shape(rng)[:2] if a.size else 0), axis


def take_along_axis(rng, a):
    axis = axis_or_none(rng, a)
    shape = [int(rng.choice([1, 4 if n == 1 else n])) for n in a.shape]
    if axis is not None and -a.ndim <= axis < a.ndim:
        shape[axis] = int(rng.integers(5)) if a.shape[axis] else 0
    return indices(rng, size_along(a, axis), min(a.size, 4) if axis is None else shape), axis


def repeat(rng, a):
    axis = axis_or_none(rng, a)
    return rng.integers(0, 4, [(), 1, size_along(a, axis)][rng.integers(3)]), axis


def roll(rng, a):
    return small(rng, [(), 1, 2][rng.integers(3)]), axes(rng, a) if rng.random() < 0.5 else axis_or_none(
        rng, a
    )


def diff(rng, a):
    axis = an_axis(rng, a)
    shape = [2 if at in (axis, axis + a.ndim) else n for at, n in enumerate(a.shape)]
    edges = [values(rng, [(), shape][rng.integers(2)], a.dtype) for _ in range(rng.integers(3))]
    return int(rng.integers(5)), axis, *edges


def moveaxis(rng, a):
    count = rng.integers(3)
    return (axes(rng, a, count), axes(rng, a, count)) if rng.random() < 0.6 else axes(rng, a, 2)


ARGUMENTS = {
    **dict.fromkeys(["sort", "argsort"], lambda rng, a: (axis_or_none(rng, a),)),
    **dict.fromkeys(["diagonal", "trace"], lambda rng, a: (small(rng) // 2, *axes(rng, a, 2))),
    **dict.fromkeys(["tril", "triu"], lambda rng, a: (small(rng),)),
    **dict.fromkeys(["ravel", "nan_to_num"], lambda rng, a: ()),
    **{f.__name__: f for f in (take, take_along_axis, repeat, roll, diff, moveaxis)},
    "flip": lambda rng, a: (axes(rng, a) if rng.random() < 0.5 else axis_or_none(rng, a),),
    "swapaxes": lambda rng, a: axes(rng, a, 2),
    "isclose": lambda rng, a: (values(rng, a.shape[1:], a.dtype), 0.25, 0.5, rng.random() < 0.5),
}


def numpy_result(name, a, arguments):
    if name == "trace" and a.dtype == np.int32:  # sums of int32 stay int32
        return np.trace(a, *arguments, dtype=np.int32)
    if name == "isclose" and a.dtype.kind in "iu":  # NumPy's own differences of integers may wrap
        a, arguments = a.astype(float), (arguments[0].astype(float), *arguments[1:])
    return getattr(np, name)(a, *arguments, **({"kind": "stable"} if "sort" in name else {}))


@pytest.mark.parametrize("name", ARGUMENTS)
def test_random_calls_give_what_numpy_gives(name):
    rng, compared = np.random.default_rng(sum(name.encode())), 0
    # NumPy 1's isclose takes a complex infinity for a NaN.
    is_real = "sort" in name or (name == "isclose" and np.__version__.startswith("1."))
    kinds = [dtype for dtype in dtypes.SUPPORTED if dtype.kind != "c" or not is_real]
    for round_ in range(ROUNDS):
        a = values(rng, any_shape(rng, name == "roll"), kinds[round_ % len(kinds)])
        arguments, x = ARGUMENTS[name](rng, a), tk.from_numpy(a)
        try:
            with np.errstate(all="ignore"):
                want = np.asarray(numpy_result(name, a, arguments))
        except (ValueError, IndexError, TypeError):
            with pytest.raises((ValueError, IndexError), match=f"^{name}: "):
                getattr(tk, name)(x, *arguments)
            continue
        got = getattr(tk, name)(x, *arguments)
        assert type(got) is tk.Tensor
        if name in ("argsort", "trace"):
            want = want.astype(dtypes.INT32 if name == "argsort" else dtypes.summed(a.dtype, 1))
        assert_array_equal(got.numpy(), want, f"{name}{(a, *arguments)}", strict=True)
        compared += 1
    assert compared > ROUNDS // 4


@pytest.mark.parametrize("name", ["hstack", "vstack"])
def test_stacking(name):
    a = np.arange(12, dtype=np.int32)
    for parts in ([a[0], a[1]], [a, a], [a.reshape(3, 4)] * 2, [a.reshape(2, 3, 2)] * 3, [a[:0], a[:0]]):
        assert_array_equal(getattr(tk, name)(parts).numpy(), getattr(np, name)(parts), strict=True)


M = np.float32([[3, -1, 2], [0.5, 4, 4]])
PICKS = np.int32([[-1, 0], [1, 1]])
CALLS = {
    "sort": lambda x: tk.sort(x, 0) + tk.argsort(x),
    "take": lambda x: tk.take(x, tk.tensor(PICKS)) + tk.take_along_axis(x, tk.tensor(PICKS)),
    "layout": lambda x: tk.diff(tk.repeat(tk.roll(tk.flip(tk.moveaxis(x, 0, 1)), 1), 2, 0), prepend=0.5),
    "diagonals": lambda x: tk.tril(x) + tk.triu(x, 2) * tk.trace(x),
    "formulas": lambda x: tk.hypot(x, 2) + tk.logaddexp(x, x[0]) + tk.nan_to_num(tk.log2(x) + tk.log10(x)),
    "networks": lambda x: (
        tk.gelu(x - 3) + tk.gelu(x, True) + tk.silu(x) + tk.layer_norm(x) + tk.isclose(x, 4)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_backend_agrees_and_no_value_is_read(name, backend):
    def run():
        x = tk.tensor(M)
        with mock.patch.object(tk.Tensor, "numpy", side_effect=AssertionError("a value was read")):
            return tk.value_and_grad(lambda x: tk.square(CALLS[name](x)))(x)

    with tk.use_backend("numpy"):
        wanted = run()
    for got, want in zip(run(), wanted, strict=True):
        assert_allclose(got.numpy(), want.numpy(), rtol=2e-5, atol=1e-5, equal_nan=False)


def test_edges_of_diff():
    assert tk.diff(np.uint8([5, 3]), prepend=0).tolist() == [5, -2]
    assert tk.diff(np.float16([1, 3]), append=0.5).dtype == np.float16
    assert tk.diff(np.float16([-6e4, 2e4, 6e4]), 2).item() == -4e4  # though the first difference overflows
    assert tk.diff([1, 2], 10**18).shape == (0,)


def test_isclose_tells_large_integers_apart():
    assert tk.isclose([2**24, 2**24 + 1], 2.0**24 + 1, 0, 0).tolist() == [False, True]


def test_huge_options():
    assert tk.roll([1, 2, 3], 3 * 10**30 + 1).tolist() == [3, 1, 2]
    assert tk.tril(M, 10**30).tolist() == tk.triu(M, -(10**30)).tolist() == M.tolist()
    assert tk.diagonal(M, 10**30).shape == (0,)
    assert tk.tril(tk.zeros((10**12, 0))).shape == (10**12, 0)
    assert tk.take(tk.range(70_000), np.int16([-1])).tolist() == [69_999]
    for repeats in (10**15, [10**15, 1]):
        with pytest.raises(MemoryError, match=r"^repeat: "):
            tk.repeat([1, 2], repeats)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.take(M, [-7]), IndexError, "take: .*-7"),
        (lambda: tk.take(M, np.uint64([2**64 - 1])), IndexError, "take: "),
        (lambda: tk.take(M, [0.5]), TypeError, "take: indices must have an integer dtype"),
        (lambda: tk.take_along_axis(M, [[3], [0]]), IndexError, "take_along_axis: .*3"),
        (lambda: tk.take_along_axis(M, [0]), ValueError, "take_along_axis: indices must have rank 2"),
        (lambda: tk.take_along_axis(M, [[0]] * 3), ValueError, "take_along_axis: .* must broadcast"),
        (lambda: tk.sort([1j]), TypeError, "sort: a must be real"),
        (lambda: tk.roll(M, 0.5), ValueError, "roll: shift must be an integer"),
        (lambda: tk.repeat(M, -1), ValueError, "repeat: repeats must be at least 0"),
        (lambda: tk.repeat(M, [1, 2], 1), ValueError, "repeat: repeats must have 1 or 3 entries"),
        (lambda: tk.moveaxis(M, (0, 1), 0), ValueError, "moveaxis: .* as many axes"),
        (lambda: tk.diff(M, -1), ValueError, "diff: n must be at least 0"),
        (lambda: tk.hstack([]), ValueError, "hstack: tup must not be empty"),
        (lambda: tk.hypot([1j], 1), TypeError, "hypot: x1 must be real"),
        (
            lambda: tk.grad(lambda x: tk.nan_to_num(x, nan=x))(1.0),
            TypeError,
            "nan_to_num: nan has no gradient",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call()


def test_take_along_axis_broadcasts_neither_input():
    table, picks = tk.ones((1, 3000)), tk.zeros((3000, 1), "int32")

    def both():
        return tk.grad(lambda x: tk.take_along_axis(x, picks, 1))(table)

    both()
    tracemalloc.start()
    try:
        assert both()[0, 0].item() == 3000
        assert tracemalloc.get_traced_memory()[1] < 1 << 20  # the broadcast table has 36 MB
    finally:
        tracemalloc.stop()
