"""float16 on the C kernels, and the quick ways that other dtypes take, against NumPy's own answers."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, results_on

import tensorkit as tk

in_c = pytest.mark.parametrize("isa", [target for target in TARGETS if target != "opencl"])
HALVES = np.arange(1 << 16, dtype="uint16").view("float16")


def same_bits(got, wanted):
    assert got.dtype == wanted.dtype
    assert_array_equal(got, wanted)
    assert_array_equal(np.signbit(got)[wanted == 0], np.signbit(wanted)[wanted == 0])


@in_c
def test_every_float16_widens_exactly_and_every_tie_narrows_to_even(isa):
    same_bits(results_on(isa, lambda: tk.cast(HALVES, "float32"))[0], HALVES.astype("float32"))
    finite = np.sort(HALVES[np.isfinite(HALVES)].astype("float32"))
    ties = np.float32([*(finite[1:] + finite[:-1]) / 2, 65520, -65520, 1e-45, 3e38, np.inf, np.nan])
    values = np.concatenate(
        [finite, ties, np.nextafter(ties, np.float32(0)), np.nextafter(ties, 2 * ties[-5])]
    )
    with np.errstate(over="ignore"):
        same_bits(results_on(isa, lambda: tk.cast(values, "float16"))[0], values.astype("float16"))


@in_c
@pytest.mark.parametrize("shape", [(7,), (300, 3), (5, 2100)])
def test_float16_arithmetic_rounds_once(isa, shape, rng):
    x, row = rng.normal(0, 100, shape).astype("float16"), rng.normal(size=shape[-1]).astype("float16")
    levels = rng.integers(0, 256, shape, "uint8")

    def f(xp, x):
        return [x + row, x * x, x / row, x - levels, x * 0.1, x > row, xp.where(x > 0, x, row), -x]

    with np.errstate(over="ignore"):
        for got, wanted in zip(results_on(isa, lambda: f(tk, tk.tensor(x))), f(np, x), strict=True):
            same_bits(got, wanted)


@in_c
@pytest.mark.parametrize(
    "f",
    [
        lambda x: tk.sum(x, 1),
        lambda x: tk.mean(x * 1000),
        lambda x: tk.argmax(x, 2),
        lambda x: tk.softmax(x),
        lambda x: x[0] @ x[0, 0].T,
        lambda x: tk.conv2d(x, tk.reshape(x[0, :3, :12], (3, 3, 4, 4)), 1, "same"),
        lambda x: tk.avg_pool(x, 3, 2, "same"),
        lambda x: tk.max_pool(x, 2, 2, "valid"),
        lambda x: tk.image.resize(x, (7, 9)),
        lambda x: tk.image.gaussian_blur(x, 1.5),
    ],
)
def test_float16_goes_through_the_float32_kernels(isa, f, rng):
    x = tk.tensor(rng.random((2, 20, 30, 4)), dtype="float16")
    (got,), (wanted,) = results_on(isa, lambda: f(x)), results_on("numpy", lambda: f(x))
    assert got.dtype == wanted.dtype
    assert_allclose(got, wanted, 1e-3)


@in_c
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "int32"])
def test_integer_division_is_exact_at_the_ends_of_the_range(isa, dtype, rng):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = [low, low + 1, high, high - 1, high // 2, high // 2 + 1, 0, 1, 2, 3, 7, *(-1, -2, -7) * (low < 0)]
    values = np.array([*ends, *rng.integers(low, high, 200)], dtype)
    got = results_on(isa, lambda: [tk.floor_div(values[:, None], values), tk.mod(values[:, None], values)])
    with np.errstate(all="ignore"):
        assert_array_equal(got, np.divmod(values[:, None], values))


@in_c
def test_a_float_remainder_is_exact_for_any_quotient(isa, rng):
    values = np.float32(
        [0, np.inf, -np.inf, 1, 3, *(rng.normal(size=300) * 2.0 ** rng.integers(-20, 20, 300))]
    )
    with np.errstate(all="ignore"):
        same_bits(results_on(isa, lambda: tk.mod(values[:, None], values))[0], values[:, None] % values)


@in_c
@pytest.mark.parametrize("name", ["sinh", "cosh", "asinh", "acosh", "atanh"])
def test_hyperbolic_functions_over_all_of_float32(isa, name):
    sizes = np.concatenate([np.geomspace(1e-44, 3e38, 4000), np.linspace(0, 90, 9001), [np.inf, np.nan]])
    sizes = np.concatenate([sizes, 1 + np.arange(-300, 300) * 2.0**-23]).astype("float32")
    x = np.concatenate([sizes, -sizes])
    with np.errstate(all="ignore"):
        wanted = getattr(np, re.sub("^a", "arc", name))(x.astype("float64")).astype("float32")
    (got,) = results_on(isa, lambda: getattr(tk, name)(x))
    assert_allclose(got, wanted, 5e-7, 3e-45)
    assert_array_equal(np.signbit(got)[wanted == 0], np.signbit(wanted)[wanted == 0])


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_a_cast_from_float64_saturates_only_out_of_range(dtype):
    high = np.iinfo(dtype).max
    for values, wanted in [
        ([0.9, -0.9, 100.5], [0, 0, 100]),
        ([2.5, high + 1.0], [2, high]),
        ([np.nan, 1.5], [0, 1]),
    ]:
        assert tk.cast(tk.tensor(values, dtype="float64"), dtype).tolist() == wanted


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_long_argsort_is_stable(dtype, rng):
    odd = (
        [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45] if dtype == "float32" else [2**31 - 1, -(2**31)]
    )
    x = rng.choice(np.array([*odd, -3, -1, 1, 2], dtype), (3, 500))
    assert_array_equal(tk.argsort(x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 4, 7, 16])
def test_searching_many_short_rows(side, length, rng):
    choices = np.float32([-np.inf, -1, 0, 1, 2, np.inf, np.nan])
    rows, values = np.sort(rng.choice(choices, (50, length))), rng.choice(choices, (50, 9))
    wanted = [np.searchsorted(row, each, side) for row, each in zip(rows, values, strict=True)]
    assert_array_equal(tk.searchsorted(rows, values, side), wanted)
