"""Bands, dot products of rows and thin bases in C, against NumPy."""

# ruff: noqa: B023

import numpy as np
import pytest
from support import check_kernel, running_on
from untuned import INTEGERS, equal, noise, on_each_isa, run

import tensorkit as tk

pytestmark = on_each_isa


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_bands(target, rng, dtype):
    for shape in [(1, 1), (2, 5, 3), (2, 3, 5), (3, 30000, 2), (300, 300)]:
        x = noise(rng, shape, dtype)
        x.flat[::7] = 9 if dtype == "uint8" else np.nan
        for k in (-(10**30), -2, 0, 1, 10**30):
            near = max(min(k, 10**6), -(10**6))
            equal(run(target, "BandPart", lambda x: tk.tril(x, k), x), np.tril(x, near))
            equal(run(target, "BandPart", lambda x: tk.triu(x, k), x), np.triu(x, near))
        equal(run(target, "BandPart", lambda x: tk.linalg.band_part(x, 1, 0), x), np.triu(np.tril(x), -1))


@pytest.mark.parametrize("dtype", [*INTEGERS, "float64"])
def test_row_dots(target, rng, dtype):
    for size in (*range(1, 19), 63, 64, 65, 130, 3000):
        a, b = noise(rng, (2, 3, size), dtype)
        a[0] = b[0] = np.nan if dtype == "float64" else max(np.iinfo(dtype).min, np.iinfo(dtype).max, key=abs)
        got = run(target, "RowDots", lambda a, b: tk.einsum("ij,ij->i", a, b), a, b)
        assert got.dtype == (dtype if a.itemsize >= 4 else "int64")
        want = np.einsum("ij,ij->i", a, b, dtype=got.dtype)
        equal(got, want) if dtype in INTEGERS else np.testing.assert_allclose(got, want, atol=1e-12)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_matrices_times_a_vector(target, rng, dtype):
    for size in (*range(1, 35), 79, 80, 700):
        a, b = noise(rng, (2, 3, size), dtype), noise(rng, size, dtype)
        a[0] = b[::2] = max(np.iinfo(dtype).min, np.iinfo(dtype).max, key=abs)
        want = np.matmul(a, b, dtype=dtype if a.itemsize >= 4 else "int64")
        equal(run(target, "RowDots", tk.matmul, a, b), want, strict=True)


@pytest.mark.parametrize("size", [256, 271, (1 << 21) + 300])
def test_long_int16_dot_products_are_exact(target, rng, size):
    low, high = np.full((2, size), [[-32768], [32767]], "int16")
    for a, b in [(low, low), (low, high), (high, high), noise(rng, (2, size), "int16")]:
        equal(run(target, "RowDots", tk.dot, a, b), np.matmul(a, b, dtype="int64"), strict=True)


def test_float64_matrices_times_a_vector(target, rng):
    for size in (*range(1, 35), 3000):
        a, b = rng.normal(size=(2, 3, size)), rng.normal(size=size)
        a[0, 1, -1] = np.nan
        np.testing.assert_allclose(run(target, "RowDots", tk.matmul, a, b), a @ b, atol=1e-12)


@pytest.mark.parametrize(("dtype", "kernel"), [("float16", "RowDots"), ("float32", "BatchMatMul")])
def test_dot_products_of_floats(target, rng, dtype, kernel):
    for size in (*range(1, 35), *range(257, 323), 4097, 300001):
        a, b = rng.integers(-9, 10, (2, size)).astype(dtype)  # whose sums are exact
        equal(run(target, kernel, tk.dot, a, b), (a.astype("d") @ b.astype("d")).astype(dtype), strict=True)
        a[-1] = np.nan
        assert np.isnan(run(target, kernel, tk.dot, a, b))


def test_short_rows_times_a_vector(target, rng):
    for rows, depth in [*((257 + n, 1 + n % 9) for n in range(36)), (40001, 4)]:
        a, b = (rng.integers(1, 10, shape).astype("float32") for shape in ((rows, depth), (depth, 1)))
        a[5, -1], a[-1, 0] = np.inf, np.nan
        want = (a * b.T).sum(1, keepdims=True)
        equal(run(target, "BatchMatMul", tk.matmul, a, b), want)
        with running_on(target):
            equal(tk.compile(lambda a, b: tk.relu(a @ b - 20.0))(a, b).numpy(), np.maximum(want - 20, 0))


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1), ("float64", 1), ("float64", 1e-300), ("float64", 1e300)]
)
def test_thin_bases(target, rng, dtype, scale):
    for rows, columns in [*((n, 3) for n in range(1, 19)), (3, 50), (32, 32), (500, 4)]:
        x = (rng.normal(size=(2, rows, columns)) * scale).astype(dtype)
        if rows == 7:
            x[1, :, 2] = x[1, :, 0]
        for full in {False, rows <= 32}:
            basis = lambda: tk.linalg.qr(tk.from_numpy(x), full).q  # noqa: E731
            check_kernel(target, basis, ["QRBasis"], atol=1e-6 if dtype == "float32" else 1e-12, rtol=0)
