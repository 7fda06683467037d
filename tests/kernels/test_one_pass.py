"""The formulas and the layer normalisation that the host does in one pass, and float16 in registers."""

# ruff: noqa: B023

import numpy as np
import pytest
from support import results_on
from untuned import equal, on_each_isa, run

import tensorkit as tk

pytestmark = on_each_isa
FLOATS = ["float16", "float32", "float64"]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 6e-8, 65504, -65504]


def draw(rng, shape, dtype):
    x = rng.normal(size=shape) * 3
    return np.where(rng.random(shape) < 0.1, rng.choice(SPECIAL, shape), x).astype(dtype)


def wide(x):
    return x.astype("float32") if x.dtype == "float16" else x


def huber(a, b):
    error = b - a
    slope = np.clip(error, -1.5, 1.5)
    return slope * (error - slope / 2)


def weighted(a, b):
    return np.where((a == 0) | (b == 0), 0, a * b)


LOSSES = [
    (lambda a, b, how: tk.losses.absolute_difference(a, b, None, how), lambda a, b: abs(a - b)),
    (lambda a, b, how: tk.losses.mean_squared_error(a, b, None, how), lambda a, b: (a - b) ** 2),
    (lambda a, b, how: tk.losses.huber_loss(a, b, None, 1.5, how), huber),
    (tk.losses.compute_weighted_loss, weighted),
]


@pytest.mark.parametrize("dtype", FLOATS)
@np.errstate(all="ignore")
def test_formulas_round_as_their_steps_do(target, rng, dtype):
    for shape in [*((n,) for n in range(1, 35)), (3, 1100), (700, 3), (70000,)]:
        a, b, c = draw(rng, (3, *shape), dtype)
        x, y, z = wide(a), wide(b), wide(c)
        for op, want in [
            (lambda a, b, c: tk.add_n([a, b, c]), x + y + z),
            (lambda a, b, c: tk.add_n([a, b, c, b, a, a]), x + y + z + y + x + x),
            (lambda a, b, c: tk.moving_average(a, b, 0.75, None, False), x + (y - x) / 4),
            (lambda a, b, c: tk.moving_average(a, b, c, None, False), x + (y - x) * (1 - z)),
            (lambda a, b, c: tk.batch_norm(a, b[-1], 16.0, variance_epsilon=0), (x - y[-1]) / 4),
            (lambda a, b, c: tk.batch_norm(a, b, 4.0, c, variance_epsilon=0), (x - y) / 2 + z),
            *((lambda a, b, c, op=op: op(a, b, "none"), formula(x, y)) for op, formula in LOSSES),
        ]:
            equal(run(target, "Formula", op, a, b, c), want.astype(dtype), strict=True)


def test_a_float32_factor_is_broadcast_against_float16(target, rng):
    x, mean = rng.normal(size=(2, 50, 40, 3)).astype("float16")
    for shape in [(3,), (40, 1), (50, 1, 1)]:
        variance = (4.0 ** rng.integers(-3, 3, shape)).astype("float16")
        got = run(target, "Formula", lambda *xs: tk.batch_norm(*xs, variance_epsilon=0), x, mean, variance)
        equal(got, ((wide(x) - mean) / np.sqrt(variance)).astype("float16"), strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_closing_sums(target, rng, dtype):
    for shape in [(), *((n,) for n in range(1, 35)), (5, 1025), (70001,)]:
        # Eighths make every term exact, and the sums all but exact.
        a, b = (np.array(x / 8, dtype) for x in rng.integers(1, 9, (2, *shape)))
        for op, formula in LOSSES:
            terms = formula(a.astype("d"), b.astype("d"))
            for how, want in [("sum", terms.sum()), ("sum_by_nonzero_weights", terms.mean())]:
                got = run(target, "Formula", lambda a, b: op(a, b, how), a, b)
                np.testing.assert_allclose(got, want, rtol=2 * np.finfo(dtype).eps)
        a.flat[-1] = np.nan
        assert np.isnan(run(target, "Formula", tk.losses.absolute_difference, a, b))
    rows, weights = np.ones((300, 7), dtype), np.arange(7, dtype=dtype)
    assert (
        run(target, "Formula", lambda a, b: tk.losses.compute_weighted_loss(a, b, "sum"), rows, weights)
        == 6300
    )


@np.errstate(all="ignore")
def test_cheap_rows_on_every_float16(target, rng):
    every = np.arange(1 << 16, dtype="uint16").view("float16")
    for x in (every, *(rng.choice(every, n) for n in range(1, 35))):
        y = rng.permutation(x)
        for kernel, op in [
            ("Reciprocal", lambda a, b: tk.reciprocal(a)),
            ("Selu", lambda a, b: tk.selu(a)),
            ("Sqrt", lambda a, b: tk.sqrt(a)),
            ("Add", tk.add),
            ("RealDiv", tk.div),
            ("Multiply", lambda a, b: a * b[0]),
        ]:
            want = run(target, kernel, op, wide(x), wide(y)).astype("float16")
            equal(run(target, kernel, op, x, y), want, strict=True)
        equal(run(target, "Difference", tk.diff, np.tile(x, 20)), np.diff(np.tile(x, 20)))


def standardised(x, epsilon):
    x = x.astype(np.longdouble)
    x = x - x.mean(-1, keepdims=True)
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + epsilon)


@pytest.mark.parametrize("dtype", FLOATS)
def test_layer_norm_of_rows(target, rng, dtype):
    info = np.finfo(dtype)
    close = {"rtol": 4 * float(info.eps), "atol": 4 * float(info.eps)}
    for size in (*range(16, 50), 129, 700, 9001):
        x = rng.integers(-64, 64, (3, size)).astype(dtype)
        np.testing.assert_allclose(
            run(target, "Standardise", tk.layer_norm, x), standardised(x, 1e-5), **close
        )
        for moved in (x * 2.0 ** (info.maxexp - 7), x * info.smallest_subnormal, x + 2.0 ** (info.nmant - 1)):
            for backend in (target, "numpy"):
                got = run(backend, "Standardise", lambda x: tk.layer_norm(x, epsilon=0), moved)
                np.testing.assert_allclose(got, standardised(x, 0), **close)
        x = np.full((5, size), 0.1, dtype)
        x[1, -1], x[2, 0], x[3, size // 2], x[4] = np.nan, np.inf, -np.inf, np.inf
        got = run(target, "Standardise", lambda x: tk.layer_norm(x, epsilon=0), x)
        assert not got[0].any() and np.isnan(got[1:]).all()


def test_layer_norm_over_several_axes_with_a_scale_and_an_offset(target, rng):
    x, (scale, offset) = (
        rng.normal(size=(3, 5, 7)).astype("float16"),
        rng.normal(size=(2, 7)).astype("float32"),
    )
    (got,) = results_on(target, lambda: tk.layer_norm(x, scale, offset, (2, 1)), ["Standardise"])
    want = standardised(x.reshape(3, -1), 1e-5).reshape(x.shape) * scale + offset
    np.testing.assert_allclose(got, want, atol=1e-6)
