"""Small calls have ways of their own, which must give what the general ones do."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, check_kernel, results_on

import tensorkit as tk
from tensorkit.backends.numpy import resample, windows


def same(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.numpy().flags.c_contiguous
    assert_array_equal(got, want)


def extreme(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        values = rng.choice([0, 1, -2, 2.5, np.inf, -np.inf, np.nan], shape, p=[0.22] * 4 + [0.04] * 3)
    else:
        values = rng.choice(np.array([0, 1, 2, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), shape)
    return tk.from_numpy(values.astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int16", "int32", "int64"])
def test_tables_of_reads_agree_with_loops(dtype, rng, monkeypatch):
    def results(x, filter, strides, pad, dilations):
        windows.small_reads.cache_clear()
        return [
            tk.dilation2d(x, filter, strides, pad, dilations),
            *tk.max_pool_with_argmax(x, filter.shape[:2], strides, pad),
            tk.image.median_filter(x, [side | 1 for side in filter.shape[:2]]),
            tk.image.gaussian_blur(x, 1, radius=filter.shape[0]),
        ]

    for pad in ["same", "valid", 1, 3] * 8:
        shape = (rng.integers(1, 3), *rng.integers(5, 7, 2), rng.integers(1, 3))
        x, filter = extreme(rng, shape, dtype), extreme(rng, (*rng.integers(1, 4, 2), shape[3]), dtype)
        steps = rng.integers(1, 3, 2).tolist()
        options = (steps, pad, 1) if rng.random() < 0.5 else (1, pad, steps)
        with tk.use_backend("numpy"):
            quick = results(x, filter, *options)
            with monkeypatch.context() as patch:
                patch.setattr(windows, "_MOST_READS", 0)
                patch.setattr(resample, "_FEW_TERMS", 0)
                general = results(x, filter, *options)
            windows.small_reads.cache_clear()
        for got, want in zip(quick, general, strict=True):
            same(got, want)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float64", "int64", "complex64"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_masks(dtype, rank, share, rng):
    values = rng.integers(0, 9, (3, 4, 2)).astype(dtype)
    flags = rng.random(values.shape[:rank]) < share
    x, mask = tk.from_numpy(values), tk.tensor(flags)
    for got in (x[mask], tk.boolean_mask(x, mask)):
        same(got, values[flags])
        assert not np.shares_memory(got.numpy(), values)


def test_a_mask_keeps_its_gradient_and_its_errors():
    x, mask = tk.tensor([1.0, 2.0, 3.0]), tk.tensor([True, False, True])
    assert tk.grad(lambda x: x[mask] * tk.boolean_mask(x, mask))(x).tolist() == [2, 0, 6]
    with pytest.raises(IndexError, match="indexing: a mask of shape"):
        x[mask[:2]]
    with pytest.raises(ValueError, match="boolean_mask: a mask of shape"):
        tk.boolean_mask(x, mask[:2])


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0, 2)])
def test_parts_of_complex_numbers(shape, rng):
    z = np.array(rng.normal(size=shape) + 1j * rng.normal(size=shape), np.complex64)
    for op, want in ((tk.real, z.real), (tk.imag, z.imag), (tk.conj, np.conj(z))):
        same(op(z), want)
        assert not np.shares_memory(op(z).numpy(), z)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_matrix_is_as_a_batch_of_one(dtype, rng):
    a, b = (tk.tensor(rng.normal(size=8), dtype=dtype) for _ in range(2))
    same(tk.image.invert_matrix(a), tk.image.invert_matrix(a[None])[0])
    same(tk.image.compose_matrices(a, b, a), tk.image.compose_matrices(a[None], b, a)[0])
    same(tk.image.compose_matrices(a), a)
    assert tk.image.compose_matrices().tolist() == [1, 0, 0, 0, 1, 0, 0, 0]
    assert_allclose(tk.image.compose_matrices(a, tk.image.invert_matrix(a)), np.eye(3).flat[:8], atol=1e-4)
    assert tk.image.scale_matrix(1e-300 * np.ones(2)).tolist()[0] == np.inf
    with pytest.raises(ValueError, match="must be finite"):
        tk.image.invert_matrix(a / 0)


in_c = pytest.mark.parametrize("isa", [target for target in TARGETS if target != "opencl"])


@in_c
@pytest.mark.parametrize(("strides", "dilations"), [(1, 1), (2, 1), (3, 1), (1, 2)])
@pytest.mark.parametrize("pad", ["same", "valid"])
@pytest.mark.parametrize(
    ("op", "shape", "taps"),
    [
        (tk.conv1d, (2, 9, 3), (3, 3, 2)),
        (tk.conv2d, (2, 6, 7, 3), (2, 3, 3, 4)),
        (tk.depthwise_conv2d, (2, 6, 7, 3), (3, 2, 3, 2)),
        (tk.conv3d, (1, 4, 5, 6, 2), (2, 3, 2, 2, 3)),
    ],
)
def test_small_float64_convolutions(isa, op, shape, taps, pad, strides, dilations, rng):
    x, filter = (tk.from_numpy(rng.normal(size=size)) for size in (shape, taps))
    spread = {"dilation" if op is tk.conv1d else "dilations": dilations}

    def f(x):
        return op(x, filter, strides, pad, **spread)

    dy = tk.from_numpy(rng.normal(size=f(x).shape))
    check_kernel(isa, lambda: [f(x), tk.grad(f)(x, dy)], rtol=1e-13, atol=1e-13)


@in_c
@pytest.mark.parametrize("transposed", [False, True])
def test_small_float64_products(isa, transposed, rng):
    for rows, depth, columns in [(1, 1, 1), (4, 4, 1), (1, 5, 3), (3, 7, 9)]:
        a, b = rng.normal(size=(rows, depth)), rng.normal(size=(depth, columns))
        a[0, 0] = np.inf
        product = partial(
            tk.matmul, tk.from_numpy(a), tk.from_numpy(b.T if transposed else b), False, transposed
        )
        assert_allclose(results_on(isa, product)[0], np.einsum("ik,kj", a, b), rtol=1e-13)


@in_c
@pytest.mark.parametrize("dtype", ["float64", "int32", "int64"])
@pytest.mark.parametrize("options", [(1, "same"), (2, "valid"), (1, "same", 2), (1, "same", 20)])
def test_small_wide_dilations(isa, dtype, options, rng):
    odd = [np.inf, -np.inf, np.nan] if dtype == "float64" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    pool = np.array([*odd, *range(-9, 9)], dtype)
    for _ in range(8):
        x, filter = (tk.from_numpy(rng.choice(pool, shape)) for shape in ((2, 5, 6, 3), (2, 2, 3)))
        dilate = partial(tk.dilation2d, x, filter, *options)
        assert_array_equal(results_on(isa, dilate)[0], results_on("numpy", dilate)[0], strict=True)


@in_c
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_float16_warps_by_a_float64_matrix(isa, interpolation, rng):
    x, matrix = (
        rng.random((1, 9, 7, 2)).astype("float16"),
        tk.from_numpy(np.array([0.9, -0.3, 1, 0.3, 0.9, 0, 0, 0])),
    )
    warp = partial(tk.image.transform, x, matrix, interpolation, fill_value=0.1, dtype="float16")
    check_kernel(isa, warp, rtol=0, atol=0)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_where_a_mask_is_true(share, rng):
    for shape in [(), (0,), (3, 0), *((size,) for size in range(1, 26)), (7, 1, 9), (2, 3, 4, 50)]:
        mask = np.asarray(rng.random(shape) < share)
        assert_array_equal(tk.where(mask).numpy(), np.argwhere(mask).astype("int32"), strict=True)
        values = rng.random(shape, np.float32)
        assert_array_equal(tk.tensor(values)[tk.tensor(mask)].numpy(), values[mask], strict=True)
