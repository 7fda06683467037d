"""Elementwise ops, casts, reductions and scans in each real dtype, against NumPy and SciPy."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from support import ALL_TARGETS, TARGETS, check_kernel, results_on

import tensorkit as tk
from tensorkit.geometry.op_table import ROWS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
in_c = pytest.mark.parametrize("isa", [target for target in TARGETS if target != "opencl"])
anywhere = pytest.mark.parametrize("place", ALL_TARGETS)
INTEGERS = ["uint8", "uint16", "int16", "int32", "int64"]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
# (outer, size, inner) on both sides of each choice that the kernels make.
LINES = [
    *((19, size, 1) for size in (1, 2, 4, 17, 32, 33, 65, 129, 700)),
    *((5, 9, inner) for inner in (2, 4, 5, 8, 33, 300)),
    *((2, 300, inner) for inner in (2, 3, 12, 67, 260)),
    *((1, 70001, 1), (1, 9001, 3), (700, 3, 3), (2, 19, 1030)),
]


def exact(x):
    return tk.tensor(x, dtype=x.dtype)


def run(name, *arrays):
    return tk.engine.run_kernel(name, dict(zip(ROWS[name].inputs, map(exact, arrays), strict=False)))


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 255, 2**30, 2**31, 2**53 + 1, high - 1, high]
        return np.array([v for v in (*values, *(-v for v in values), low) if low <= v <= high], dtype)
    info = np.finfo(dtype)
    values = [0, 0.5, 0.9, 1, 2, 2.5, 3, 255.9, 256, 32767.5, 65535.9, 709.5, 745, 2.0**31, 2.0**63, np.inf]
    values = np.array([*values, info.max, info.tiny, info.smallest_subnormal, np.nan]).astype(dtype)
    return np.concatenate([values, -values])


@in_c
def test_float64_rows_are_good_to_a_few_units_in_the_last_place(isa, rng):
    scales = np.repeat([1e-200, 1e-9, 0.5, 1, 4, 30, 700, 1e5, 1e9, 1e200], 200)
    a, b = (
        np.r_[rng.permutation(rng.uniform(-1, 1, scales.size) * scales), ends]
        for ends in pairs(extremes("float64"))
    )
    for name, row in ROWS.items():
        if row.floats and name not in ("Real", "Imag", "Conj", "Select", "NormalCdf", "Gelu"):
            atol = 3e-16 if name == "Logaddexp" else 1e-320  # its two terms cancel where it is near 0
            check_kernel(isa, lambda name=name: run(name, a, b), rtol=1e-15, atol=atol)


@in_c
def test_the_float64_normal_distribution_keeps_its_digits_in_the_tail(isa):
    x = np.arange(-37 * 16, 9 * 16) / 16  # whose squares are exact
    wanted = np.where(x < 0, special.erfcx(-x / np.sqrt(2)) * np.exp(-x * x / 2) / 2, special.ndtr(x))
    got = results_on(isa, lambda: [run("NormalCdf", x), tk.gelu(exact(x))])
    assert_allclose(got, [wanted, x * wanted], 2e-15)
    ends = exact(np.array([-np.inf, -50, 0, 50, np.inf, np.nan]))
    assert_array_equal(results_on(isa, lambda: tk.gelu(ends))[0], [0, 0, 0, 50, np.inf, np.nan])


@in_c
def test_a_float64_power_keeps_its_digits_up_to_the_ends_of_the_range(isa, rng):
    base = np.r_[np.exp(rng.uniform(-700, 700, 3000)), rng.uniform(0.5, 2, 3000)]
    exponent = rng.uniform(-707, 707, base.size) / np.log(base)
    wanted = [float(u) ** float(v) for u, v in zip(base, exponent, strict=True)]
    assert_allclose(results_on(isa, lambda: run("Pow", base, exponent))[0], wanted, 7e-16)


@anywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_each_power_of_the_base_is_exact(place, dtype):
    if place == "opencl" and dtype == "float64":
        pytest.skip("it has no such kernels")
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant * (place != "opencl"), info.maxexp)
    tens = np.arange(np.ceil(np.log10(info.tiny)), np.log10(info.max)).astype(int)
    of_two, of_ten = np.ldexp(1.0, twos).astype(dtype), np.array([float(f"1e{k}") for k in tens], dtype)
    got = results_on(place, lambda: [tk.log2(exact(of_two)), tk.log10(exact(of_ten))])
    assert [y.tolist() for y in got] == [twos.tolist(), tens.tolist()]


@in_c
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floor_division_beside_whole_quotients(isa, dtype, rng):
    b = rng.normal(size=999).astype(dtype)
    near = b * rng.integers(-(2 ** rng.integers(1, 20, b.size)), 99).astype(dtype)
    a, b = np.r_[near, np.nextafter(near, 0), np.nextafter(near, 2 * near), b * 0], np.tile(b, 4)
    got = results_on(isa, lambda: [run("FloorDiv", a, b), run("Mod", a, b)])
    assert_array_equal(got, np.divmod(a, b))
    assert_array_equal(np.signbit(got), np.signbit(np.divmod(a, b)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_rows_on_pairs_and_beside_one_number(target, dtype):
    values = extremes(dtype)
    names = [name for name, row in ROWS.items() if row.integers and row.rule not in ("logic", "select")]
    skipped = ("IsNan", "IsInf", "IsFinite", "Floor", "Ceil", "Round", "Real", "Imag", "Conj")

    def everything():
        results = [run(name, *pairs(values)) for name in names if name not in skipped]
        by_number = itertools.product(("FloorDiv", "Pow", "LeftShift", "RightShift"), values[:, None])
        return results + [run(name, values, number) for name, number in by_number]

    for got, wanted in zip(results_on(target, everything), results_on("numpy", everything), strict=True):
        assert_array_equal(got, wanted, strict=True)


@in_c
def test_each_byte_by_each_divisor(isa):
    levels = np.arange(256, dtype="uint8")
    got = results_on(isa, lambda: [tk.floor_div(levels, k) for k in range(256)])
    assert_array_equal(got, levels // levels[:, None])


def test_shifts_by_hand(backend):
    a, b = np.int16([3, -3, -3, -3, 3]), np.int16([14, 1, 16, -1, 99])
    assert run("LeftShift", a, b).tolist() == [-16384, -6, 0, 0, 0]
    assert run("RightShift", a, b).tolist() == [0, -2, -1, 0, 0]
    with pytest.raises(TypeError, match="bitwise_or: the operands must have integer dtypes"):
        run("BitwiseOr", a > 0, b > 0)


@in_c
@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_at_every_tail(isa, source):
    for n in (*range(1, 35), 1061):
        x = exact(np.resize(np.roll(extremes(source), n), n))

        def casts(x=x):
            return [tk.cast(x, dtype) for dtype in DTYPES if dtype != source]

        for got, wanted in zip(results_on(isa, casts), results_on("numpy", casts), strict=True):
            assert_array_equal(got, wanted, strict=True)


@in_c
def test_the_sign_of_every_float16(isa):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    got = results_on(isa, lambda: [tk.neg(x), tk.abs(x)])
    assert [y.tobytes() for y in got] == [(-x).tobytes(), abs(x).tobytes()]


@in_c
def test_complex_numbers_from_their_parts(isa):
    for n in (*range(1, 35), 1061):
        real, imag = np.resize(extremes("float32"), (2, n)), np.arange(n, dtype="int16")
        (got,) = results_on(isa, lambda real=real, imag=imag: tk.complex(real, imag))
        assert_array_equal([got.real, got.imag], np.broadcast_arrays(real, imag))


@in_c
def test_float64_rounds_to_float16_once(isa):
    halves = np.arange(0x7C01, dtype="uint16").view("float16").astype("float64").clip(0, 65536)
    ties = (halves[1:] + halves[:-1]) / 2
    x = np.r_[ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)]
    assert_array_equal(results_on(isa, lambda: tk.cast(exact(x), "float16"))[0], x.astype("float16"))


@in_c
@pytest.mark.parametrize("first", ["int64", "float64", "float16"])
def test_broadcasting_beside_every_dtype(isa, first, rng):
    shapes = [((700, 3), (3,)), ((700, 3), (700, 1)), ((2, 1100), (2, 1)), ((5, 1), (1100,)), ((37,), ())]
    for second, (left, right) in itertools.product(DTYPES, shapes):
        a, b = (exact(np.array(rng.integers(0, 99, s), d)) for s, d in ((left, first), (right, second)))
        check_kernel(isa, lambda a=a, b=b: [a - b, b < a, tk.where(a > 50, a, b)], rtol=0, atol=0)


def lines_of(dtype, shape, rng):
    if dtype in INTEGERS:
        return rng.choice(np.r_[extremes(dtype), rng.integers(0, 99, 999).astype(dtype)], shape)
    x = (rng.integers(-99, 99, shape) / 64).astype(dtype)  # whose sums are exact
    x.flat[rng.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    return x


@in_c
@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "float64"])
def test_reductions_along_every_kind_of_line(isa, dtype, rng):
    names = ["sum", "max", "min", *(["prod", "cumsum", "cumprod"] if dtype in INTEGERS else ["cumsum"])]
    for shape, name in itertools.product(LINES, names):
        x = lines_of(dtype, shape, rng)
        x = x | 1 if "prod" in name else x  # or else it would wrap to 0
        (got,) = results_on(isa, lambda name=name, x=x: getattr(tk, name)(exact(x), 1))
        wanted = getattr(np, name)(x.astype("int64" if dtype in INTEGERS else "float64"), 1)
        assert_array_equal(got, wanted.astype(got.dtype), f"{name} {shape}")


@in_c
@pytest.mark.parametrize("dtype", [*INTEGERS, "float64"])
def test_the_position_of_the_extreme_of_short_lines(isa, dtype, rng):
    for shape in [(999, 1, 1), (999, 4, 1), (99, 32, 1), (99, 5, 3), (3, 256, 4)]:
        x = rng.choice(extremes(dtype), shape)
        got = results_on(isa, lambda x=x: [tk.argmax(exact(x), 1), tk.argmin(exact(x), 1)])
        assert_array_equal(got, [x.argmax(1), x.argmin(1)])


@in_c
def test_the_first_extreme_of_a_long_column_wins(isa, rng):
    for choices, inner in itertools.product(([-np.inf], [0, 1], [np.inf, np.nan]), (2, 3, 20)):
        x = np.float32(np.where(rng.random((1001, inner)) < 0.99, choices[0], choices[-1]))
        got = results_on(isa, lambda x=x: [tk.argmax(x, 0), tk.argmin(-x, 0)], ["ArgMax", "ArgMin"])
        assert_array_equal(got, [x.argmax(0)] * 2)


@in_c
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_whose_parts_leave_the_range(isa, dtype, rng):
    for shape, reach in itertools.product(LINES, (1, np.finfo(dtype).maxexp // 3)):
        heights = rng.integers(-reach, reach + 1, shape)
        # The exponents cancel, but in any order. Powers of two keep every product exact.
        exponents = rng.permuted(np.diff(heights, axis=1, prepend=0), axis=1)
        signs = rng.choice([-1.0, 1.0], shape)
        signs.flat[rng.integers(signs.size, size=4)] = 0, 3, np.inf, np.nan
        x = exact(np.ldexp(signs, exponents).astype(dtype))
        got = results_on(isa, lambda x=x: [tk.prod(x, 1), tk.cumprod(x, 1)])
        wanted = np.ldexp(signs.cumprod(1), exponents.cumsum(1)).astype(dtype)
        assert_array_equal(got[0], wanted[:, -1], str(shape))
        assert_array_equal(got[1], wanted, str(shape))


@in_c
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_of_squares_and_softmax_along_every_kind_of_line(isa, dtype, rng):
    for shape in LINES:
        x = rng.normal(0, 3, shape).astype(dtype)
        names, wide = ("euclidean_norm", "softmax", "log_softmax"), x.astype("float64")
        got = results_on(isa, lambda x=x, names=names: [getattr(tk, name)(exact(x), 1) for name in names])
        tolerance = 64 * np.finfo(dtype).eps
        assert_allclose(got[0], np.linalg.norm(wide, axis=1), tolerance)
        assert_allclose(got[1], special.softmax(wide, 1), tolerance)
        assert_allclose(got[2], special.log_softmax(wide, 1), tolerance, tolerance)


@in_c
@pytest.mark.parametrize("shape", [(300_000, 1), (100_000, 3), (5000, 70)])
def test_a_long_float64_sum_does_not_drift(isa, shape):
    (got,) = results_on(isa, lambda: tk.sum(exact(np.full(shape, 0.1)), 0))
    assert_allclose(got, float(Fraction(0.1) * shape[0]), 2e-15)


@in_c
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float64"])
def test_scans_in_each_direction(isa, dtype, rng):
    for shape, exclusive, reverse in itertools.product(
        [(3, 7, 1), (3, 7, 3), (2, 7, 531)], *[(False, True)] * 2
    ):
        x, options = exact(rng.integers(1, 9, shape).astype(dtype)), (1, exclusive, reverse)
        check_kernel(isa, lambda x=x, o=options: [tk.cumsum(x, *o), tk.cumprod(x, *o)], rtol=0, atol=0)
