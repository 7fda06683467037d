"""The box blur, against sums over explicitly mirrored images."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from support import ALL_TARGETS, results_on

import tensorkit as tk

# Each dtype is another OpenCL program to build.
slow_on_opencl = pytest.mark.parametrize(
    "on", [pytest.param(name, marks=[pytest.mark.slow] * (name == "opencl")) for name in ALL_TARGETS]
)


@pytest.fixture(params=ALL_TARGETS)
def on(request):
    return request.param


def noise(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.uniform(-1, 1, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@functools.cache
def tap_counts(side, window):
    """[output, input]: how often a window holds each pixel."""
    mirrored = np.pad(np.arange(side), (window // 2, window), "symmetric")
    return np.array([np.bincount(mirrored[i : i + window], minlength=side) for i in range(side)])


def exact_means(x, size):
    """Of NHWC images."""
    down, across = (tap_counts(side, window) for side, window in zip(x.shape[1:3], size, strict=True))
    planes = x.transpose(0, 3, 1, 2).astype(float if x.dtype.kind == "f" else np.int64)
    sums, area = (down @ planes @ across.T).transpose(0, 2, 3, 1), size[0] * size[1]
    if x.dtype.kind == "f":
        return sums / area
    halves_up, remainder = np.divmod(2 * sums + area, 2 * area)
    return halves_up - ((remainder == 0) & (halves_up % 2 == 1))


def blurred(on, x, size):
    (out,) = results_on(on, lambda: tk.image.box_blur(x, size), ["BoxBlur"])
    assert (out.shape, out.dtype) == (x.shape, x.dtype)
    return out


def check(on, x, size):
    tolerance = 2e-7 if x.dtype.kind == "f" else 0
    assert_allclose(blurred(on, x, size), exact_means(x, size), 0, tolerance, err_msg=f"{x.shape} {size}")


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_every_tail_width(on, dtype):
    for width in range(1, 68, 1 if on.startswith("cpu") else 11):
        x = noise((2, 9 + width % 3 * 5, width, (1, 3, 1, 2, 17)[width % 5]), dtype, width)
        check(on, x, (1 + width % 4, 1 + width % 23))


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["uint8", "float32", "uint16"])
def test_windows_of_any_size(on, dtype):
    x = noise((1, 37, 70, 1), dtype)
    for size in [
        (1, 1),
        (2, 2),
        (36, 71),
        (101, 101),
        (147, 279),
        (148, 280),
        (400, 200),
        (4097, 3),
        (6, 9001),
    ]:
        check(on, x, size)
    check(on, noise((2, 1, 1, 3), dtype), (2**20, 5))


@slow_on_opencl
@pytest.mark.parametrize(
    "size", [(3, 3), (2, 4), (127, 129), (181, 181), (182, 182), (4096, 300), (30_000, 40_000)]
)
def test_the_largest_values_do_not_overflow(on, size):
    for dtype in ("uint8", "uint16"):
        x = np.iinfo(dtype).max - noise((1, 6, 80, 1), dtype) % 2  # means near a half
        check(on, x, size)


@slow_on_opencl
def test_the_bits_do_not_depend_on_the_threads(on):
    before = tk.get_num_threads()
    try:
        for dtype, size in [("float32", (13, 20)), ("float32", 5), ("uint8", (13, 20))]:
            x = noise((2, 150, 700, 1), dtype)
            tk.set_num_threads(1)
            alone = blurred(on, x, size)
            tk.set_num_threads(7)
            assert_array_equal(blurred(on, x, size), alone)
    finally:
        tk.set_num_threads(before)
    check(on, noise((3, 150, 30, 2), "float32"), (13, 20))


def test_agrees_with_scipy(on):
    x = noise((40, 50), "float32")
    for size in [3, 4, (6, 11)]:
        assert_allclose(blurred(on, x, size), ndimage.uniform_filter(x.astype(float), size), atol=2e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e35])
@pytest.mark.parametrize("width", [9, 21])
def test_a_wild_value_leaves_no_trace_outside_its_window(on, value, width):
    clean = noise((60, 1100), "float32")
    x, reached = clean.copy(), np.zeros(clean.shape, bool)
    x[20, 30], reached[18:24, 30 - width // 2 : 31 + width // 2] = value, True
    out = blurred(on, x, (6, width))
    assert_array_equal(out[~reached], blurred(on, clean, (6, width))[~reached])
    assert_allclose(out[reached], value / (6 * width), 1e-6)


def test_long_sums_are_accurate(on):
    x = np.full((3, 20_000), 1000.1, np.float32)
    assert_allclose(blurred(on, x, (3, 15_001)), x, 2e-7)
    assert_allclose(blurred(on, x.T, (15_001, 2)), x.T, 2e-7)


@slow_on_opencl
@pytest.mark.parametrize("size", [(3, 5), (2, 4), (8, 1), (14, 31)])
def test_the_gradient_is_the_adjoint(on, size):
    x, dy = noise((5, 6), "float32"), noise((5, 6), "float32", 1)
    (dx,) = results_on(on, lambda: tk.grad(lambda x: tk.image.box_blur(x, size))(x, dy), ["BoxBlur"])
    down, across = tap_counts(5, size[0]) / size[0], tap_counts(6, size[1]) / size[1]
    assert_allclose(dx, down.T @ dy @ across, atol=3e-7)


def test_other_dtypes_and_empty_images():
    top = np.iinfo(np.int64).max
    assert tk.image.box_blur(np.int64([[top, top - 3, top]]), (1, 3)).tolist() == [[top - 1] * 3]
    x = noise((1, 5, 6, 2), "int32")
    assert_array_equal(tk.image.box_blur(x, 4), exact_means(x, (4, 4)))
    assert tk.image.box_blur(np.full((4, 4), 60_000, np.float16), 3).tolist() == [[60_000] * 4] * 4
    assert tk.image.box_blur(np.zeros((0, 4), np.uint8), 3).shape == (0, 4)
    assert tk.grad(lambda x: tk.sum(tk.image.box_blur(x, 2)))(np.zeros((0, 4), np.float32)).shape == (0, 4)


@pytest.mark.parametrize(
    ("x", "size"),
    [([[1.0]], 0), ([[1.0]], 2.5), ([[1.0]], (1, 2, 3)), ([[1.0]], 2**21), ([1.0], 3), ([[True]], 3)],
)
def test_bad_arguments(x, size):
    with pytest.raises((ValueError, TypeError), match=r"^box_blur: "):
        tk.image.box_blur(x, size)
