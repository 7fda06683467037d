"""A result that fits its dtype never overflows or underflows on the way."""

import math
import operator
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import check_gradients

import tensorkit as tk

INF = math.inf
SCALES = [
    *(("float16", scale) for scale in (2.0**-13, 1, 2.0**12)),
    *(("float32", scale) for scale in (2.0**-120, 2.0**-70, 1, 2.0**70, 2.0**124)),
    *(("float64", scale) for scale in (2.0**-1000, 2.0**1020)),
]
TOLERANCE = {"float16": 2e-3, "float32": 2e-6, "float64": 1e-14}
ROW = np.array([3.0, -4.0, 0.0, 7.0, 6.5])


def half(values):
    return tk.tensor(values, dtype="float16")


def p_norm(p):
    def reference(v):
        size = np.sum(np.abs(v) ** p) ** (1 / p)
        return size, np.sign(v) * np.abs(np.where(v, v, 1) / size) ** (p - 1)

    return lambda x: tk.norm(x, p, -1), reference


# Each is proportional to its input, so the value and the gradient at a scale of 1 give those at any.
SIZES = {
    "euclidean": (lambda x: tk.euclidean_norm(x, -1), p_norm(2)[1]),
    **{f"ord={p}": p_norm(p) for p in (1.5, 2, 3, 20, 300)},
    "std": (lambda x: x.std(-1), lambda v: (v.std(), (v - v.mean()) / v.std() / v.size)),
}


@pytest.mark.parametrize("name", SIZES)
def test_norms_and_deviations_at_every_scale(backend, name):
    f, reference = SIZES[name]
    size, slope = reference(ROW)
    for dtype, scale in SCALES:
        # The second row is ordinary, and must not suffer from the first.
        x = tk.tensor([ROW * scale, ROW, 0 * ROW], dtype=dtype)
        value, gradient = tk.value_and_grad(f)(x, tk.fill(3, 1000.0, dtype))
        assert value.dtype == dtype
        assert_allclose(value, [size * scale, size, 0], rtol=TOLERANCE[dtype], err_msg=f"{dtype} {scale}")
        want = 1000 * np.array([slope, slope, 0 * slope])
        assert_allclose(gradient, want, atol=10_000 * TOLERANCE[dtype], err_msg=f"{dtype} {scale}")


@pytest.mark.parametrize(
    "f", [SIZES[name][0] for name in ("euclidean", "ord=3", "std")] + [lambda x: x.var(-1)]
)
def test_the_scaled_forms_have_higher_gradients(f, rng):
    # One tiny row sends all rows through the scaling.
    check_gradients(
        lambda x: f(tk.pad(x, [(0, 1), (0, 0)], 1e-300))[:2], [rng.uniform(5, 9, (2, 4))], order=3
    )


def test_variance(backend):
    outlier = np.r_[1e20, np.zeros(9999)]
    value, gradient = tk.value_and_grad(lambda x: x.var())(outlier)
    assert_allclose([value.item(), gradient[0].item()], [outlier.var(), 2 * (1e20 - 1e16) / 1e4], rtol=1e-5)
    assert_allclose(tk.moments(outlier).variance, outlier.var(), rtol=1e-5)
    assert tk.tensor([3e38, 3e38]).std().item() == 0
    assert tk.tensor([2.0**100, 2.0**100 + 2.0**78]).std().item() == 2.0**77
    assert half([0, 600]).std().item() == 300
    assert tk.moments([10**9 + 1, 10**9 + 3]).variance.item() == 1


def test_norms_of_integers_and_complex_numbers(backend):
    lowest = -(2**31)
    assert tk.norm([lowest, 3], -INF).item() == 3
    assert tk.norm([[lowest + 1, lowest + 1], [3, 4]], -INF, (0, 1)).item() == 7
    assert tk.norm(np.int16([-32768, 3]), INF).item() == 32768
    assert_allclose(tk.norm(np.full(100, 2**62)), 10 * 2.0**62, rtol=1e-6)
    assert_allclose(tk.norm([3e30j, 4e30]), 5e30, rtol=1e-6)
    assert_allclose(tk.mean(np.full(5, 2**62)), 2.0**62)
    assert_allclose(tk.mean(np.full(5, lowest, np.int32)), lowest)
    assert tk.squared_difference(np.uint8([3]), np.uint8([14])).item() == 121


@pytest.mark.parametrize("size", [2.0**-140, 2.0**-80, 2.0**80, 1.5 * 2.0**127])
def test_complex_quotients(size):
    z = tk.tensor([size + size * 1j])
    assert (z / z.conj()).item() == 1j
    assert_allclose(tk.abs(z / 2), size / 2**0.5, rtol=2e-3 if size < 1e-38 else 1e-6)


@pytest.mark.parametrize("beta", [0.5, 0.75])
def test_local_response_normalization(backend, beta):
    for dtype, scale in [("float16", 2.0**12), ("float32", 2.0**100), ("float64", 2.0**600)]:
        row = [3 * scale, 4 * scale, 0, 0, 1, 2]
        exact = [Decimal(v) for v in row]
        sums = [sum(v * v for v in exact[max(i - 1, 0) : i + 2]) for i in range(len(row))]
        want = [float(v / (1 + 2 * s) ** Decimal(beta)) for v, s in zip(exact, sums, strict=True)]
        got = tk.local_response_normalization(tk.tensor([[row]], dtype=dtype), 1, 1, 2, beta)
        assert_allclose(got[0, 0], want, rtol=2 * TOLERANCE[dtype])
    assert_allclose(tk.local_response_normalization([[[3e-30, 4e-30]]], 1, 0)[0, 0], [0.6, 0.8], rtol=1e-5)


@pytest.mark.parametrize(("dtype", "big"), [("float32", 1e22), ("float32", 1e30), ("float64", 1e200)])
def test_products(backend, dtype, big):
    for row in (
        [big] * 40 + [1 / big] * 40,
        [1 / big, 1 / big, 3, big, big],
        [big, big, 0],
        [big, 1 / big] * 600,
    ):
        x = tk.tensor(row, dtype=dtype)
        want = float(math.prod(map(Decimal, x.tolist())))
        assert_allclose([tk.prod(x).item(), tk.cumprod(x)[-1].item()], want, rtol=1e-4)
        assert_allclose(tk.prod(tk.stack([x, x], 1), 0), [want, want], rtol=1e-4)
    assert tk.prod(tk.tensor([big, -big], dtype=dtype)).item() == -INF


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(1500, 5, 1), (200, 5, 3), (2, 5, 1100)])
def test_one_short_product_that_leaves_the_range_among_many(backend, shape, reverse):
    for line in (
        [2.0**600, 2.0**600, 3, 2.0**-600, 2.0**-600],
        [2.0**-530, 1.1 * 2.0**-530, 1, 2.0**530, 2.0**530],
    ):
        x = np.full(shape, 2.0)
        x[-1, :, -1] = line[::-1] if reverse else line
        want = np.full((shape[0], shape[2]), 32.0)
        want[-1, -1] = float(math.prod(map(Decimal, line)))
        got = tk.cumprod(tk.from_numpy(x), 1, reverse=reverse)[:, 0 if reverse else -1]
        assert_allclose(got, want, rtol=1e-14)


def test_gradient_of_a_product(backend):
    assert_allclose(tk.grad(tk.prod)([1e30, 1e30, 2, 1e-30, 1e-30]), [2e-30, 2e-30, 1, 2e30, 2e30], rtol=1e-5)
    last = tk.grad(lambda x: tk.cumprod(x)[-1])([1e-30, 1e-30, 2, 1e30, 1e30])
    assert_allclose(last, [2e30, 2e30, 1, 2e-30, 2e-30], rtol=1e-5)
    assert tk.grad(tk.prod)(half([512, 512, 1, 2**-9, 2**-9]))[2].item() == 1


def test_python_numbers_beyond_the_dtype(backend):
    x = half([2**-7])
    for y, want in [
        (x * 65536, 512),
        (65536.0 * x, 512),
        (half([1024]) / 2**20, 2**-10),
        (2**17 / half([256]), 512),
        (half([1024]) * 2.0**-30, 2**-20),
        (half([60000]) - 70000, -10000),
        (tk.minimum(x, 1e10), 2**-7),
        (tk.leaky_relu(-x, 65536), -512),
        (tk.grad(lambda x: x * 2**20)(x, x), 2**13),
        (x * tk.tensor([2**17]), 1024),
        (tk.matmul(x, tk.tensor([2**17])), 1024),
    ]:
        assert (y.dtype, y.item()) == ("float16", want)
    for y, want in [(tk.tensor([2.0**-100]) * 2.0**200, 2.0**100), (tk.tensor([2**30]) / 2**150, 2.0**-120)]:
        assert (y.dtype, y.item()) == ("float32", want)
    assert [(half([INF]) > 1e10).item(), (half([0]) < 1e-10).item(), (half([1e-7]) == 1e-7).item()] == [
        True
    ] * 3


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64"])
def test_integers_compare_exactly_with_any_python_number(backend, dtype):
    lowest, highest = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    row = [lowest, lowest + 1, 0, 1, highest - 1, highest]
    x = tk.tensor(np.array(row, dtype))
    numbers = [
        0.5,
        1 + 1e-12,
        -1e-60,
        2**31 - 1.5,
        2.0**31 - 1,
        2.0**63,
        highest + 1,
        lowest - 1,
        10**400,
        INF,
    ]
    for number in [*numbers, math.nan]:
        for op in (operator.lt, operator.ge, operator.eq):
            assert op(x, number).tolist() == [op(v, number) for v in row], (op, number)


def test_bounds_beyond_an_integer_dtype(backend):
    x = tk.tensor([0, 200], dtype="uint8")
    for y in (
        x.clip(None, 300),
        x.clip(-5),
        x.clip(-(10**400), 10**400),
        x.clip(x, 300),
        tk.minimum(2**70, x),
    ):
        assert (y.dtype, y.tolist()) == ("uint8", [0, 200])
    with pytest.raises(ValueError, match="does not fit uint8"):
        x.clip(300)
    with pytest.raises(ValueError, match="do not fit uint8"):
        tk.tensor_scatter_update(x, [0], [300])


@pytest.mark.slow
def test_long_rows_of_float16(backend):
    count = 70_000
    zeros, ones = tk.zeros(count, "float16"), tk.ones(count, "float16")
    assert_allclose(tk.logsumexp(zeros), math.log(count), rtol=1e-3)
    assert_allclose(tk.grad(tk.log_softmax)(zeros), 0, atol=0.02)
    for f in (tk.logsumexp, tk.max, tk.mean, lambda x: tk.losses.absolute_difference(x, -ones)):
        assert_allclose(tk.grad(f)(zeros, 1024.0), 1024 / count, rtol=2e-3)
    assert tk.grad(lambda w: w * (ones / 64))(half(1)).item() == np.float16(count / 64)
    assert tk.grad(lambda w: tk.add_n([w] * 2100))(half(1)).item() == 2100
    assert tk.grad(lambda w: tk.gather(w, np.zeros(4096, np.int32)))(half([1])).item() == 4096


def test_steps_of_float16_formulas(backend):
    big, small = half([512]), half([2**-9])
    for y, want in [
        (tk.add_n([half([60000]), half([60000]), half([-60000])]), 60000),
        (tk.einsum("i,i,i->", big, big, small), 512),
        (tk.einsum("bi,bi->b", half([[512, 512]]), half([[512, -511]])), 512),
        (tk.batch_norm(half([60000]), half([-60000]), half([16]), variance_epsilon=0), 30000),
        (tk.losses.mean_squared_error(half([512] + [0] * 7), half([0] * 8)), 32768),
        (tk.losses.huber_loss(half([512] + [0] * 7), half([0] * 8), delta=1000), 16384),
        (tk.losses.absolute_difference(half([60000, 0]), half([-60000, 0])), 60000),
        (tk.losses.hinge_loss(half([1, 1]), half([-60000, -60000]), half([4, 4]), "mean"), 60000),
        (tk.losses.softmax_cross_entropy(half([[0, 1], [1, 0]]), half([[60000, -60000]] * 2)), 60000),
        (tk.grad(tk.atan)(big, big), 2**-9),
        (tk.grad(tk.reciprocal)(small, small), -512),
        (tk.grad(lambda b: big / b)(half([2]), big / 2), -32768),
        (tk.grad(lambda x: x**3)(big / 16, small), 6),
        (tk.grad(lambda x: tk.tile(x, (2, 2)))(half([[0]]), [[4e4, -4e4], [4e4, -4e4]]), 0),
    ]:
        assert (y.dtype, y.item()) == ("float16", want)


def test_losses_and_slopes_of_large_float32(backend):
    assert_allclose(tk.losses.huber_loss([0] * 4, [3e19, 0, 0, 0], delta=1e30), 1.125e38, rtol=1e-6)
    errors = np.r_[1e20, np.zeros(9999)]
    value, gradient = tk.value_and_grad(lambda x: tk.losses.mean_squared_error(0 * errors, x))(errors)
    assert_allclose([value.item(), gradient[0].item()], [1e36, 2e16], rtol=1e-5)
    for size in (1e-30, 1e30):
        assert_allclose(tk.losses.compute_weighted_loss([size], [size], "mean"), size, rtol=1e-6)
        assert_allclose(tk.grads(tk.atan2)([3 * size, 4 * size]), [0.16 / size, -0.12 / size], rtol=1e-5)
    assert_allclose(tk.grad(tk.reciprocal)(1e-30, 1e-30), -1e30, rtol=1e-5)
    loss = tk.losses.mean_squared_error([2**24 + 1], [2**24], [1.0])
    assert (loss.dtype, loss.item()) == ("float32", 1)


def test_ranges_that_span_the_dtype():
    assert tk.linspace(-1e308, 1e308, 3, dtype="float64").tolist() == [-1e308, 0, 1e308]
    assert tk.range(-1e308, 1.5e308, 1e308, "float64").tolist() == [-1e308, 0, 1e308]
    assert tk.range(-(2**63), 2**63 - 1, 2**63 - 1).tolist() == [-(2**63), -1, 2**63 - 2]


def test_long_sums_in_gradients(backend):
    count = 1 << 20
    tenths = tk.fill(count, 0.1)
    for f in (
        lambda x: x + tenths,
        lambda x: tk.tile(x, [count]),
        lambda x: tk.gather(x, np.zeros(count, np.int32)),
        lambda x: tk.cumsum(tk.pad(x, [(0, count - 1)])),
    ):
        assert_allclose(tk.grad(f)([1.0], tenths), count * 0.1, rtol=2e-6)
