"""The median filter against SciPy, by sorting networks and by histograms."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from support import ALL_TARGETS, check_kernel, results_on, signed_noise

import tensorkit as tk
from tensorkit.geometry.median import network
from tensorkit.image import median_filter

CHECKOUT = Path(__file__).parents[2]
DTYPES = ["float32", "uint8", "uint16", "int16"]
# OpenCL builds a program for each dtype.
in_every_dtype = pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param(target, dtype, marks=[pytest.mark.slow] * (target == "opencl" and "16" in dtype))
        for target in ALL_TARGETS
        for dtype in DTYPES
    ],
)
everywhere = pytest.mark.parametrize("target", ALL_TARGETS)


def by_sorting(x, size):
    """For NHWC. SciPy's own result with a NaN is not defined."""
    edges = [(0, 0), *((side // 2,) * 2 for side in size), (0, 0)]
    return np.median(sliding_window_view(np.pad(x, edges, "edge"), size, (1, 2)), (-2, -1)).astype(x.dtype)


def check(target, x, size):
    (got,) = results_on(target, lambda: median_filter(x, size))
    np.testing.assert_array_equal(got, by_sorting(x, size), strict=True, err_msg=f"{x.shape} {size}")


@pytest.mark.parametrize(
    ("rows", "columns", "windows"), [(3, 3, 4), (5, 3, 2), (1, 7, 2), (7, 1, 8), (3, 5, 3)]
)
def test_a_network_is_right_for_all_zeros_and_ones(rows, columns, windows):
    """By the zero-one principle, that makes it right for all values."""
    net = network(rows, columns, windows)
    cases = np.arange(min(1 << net.inputs, 1 << 18)) * (1 if net.inputs <= 18 else 2654435761)
    values = {i: (cases >> i & 1).astype(bool) for i in range(net.inputs)}
    for low, high, a, b in net.exchanges:
        values[low], values[high] = values[a] & values[b], values[a] | values[b]
    for window, median in enumerate(net.medians):
        ones = sum(values[i].astype(np.int8) for i in range(window * columns, (window + rows) * columns))
        np.testing.assert_array_equal(values[median], ones > rows * columns // 2)


@pytest.mark.skipif(not (CHECKOUT / "src_c").is_dir(), reason="needs the sources")
def test_the_built_in_networks_are_current():
    tool = runpy.run_path(str(CHECKOUT / "tools" / "median_networks.py"))
    assert tool["HEADER"].read_text(encoding="utf-8") == tool["text"]()


@in_every_dtype
def test_matches_scipy(target, dtype, rng):
    x = signed_noise(rng, (2, 11, 13, 3), dtype)
    for size in [(1, 1), (3, 3), (5, 5), (7, 7), (1, 5), (9, 1), (3, 11), (19, 21)]:
        (got,) = results_on(target, lambda size=size: median_filter(x, size))
        np.testing.assert_array_equal(
            got, ndimage.median_filter(x, (1, *size, 1), mode="nearest"), strict=True
        )


@pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target.startswith("cpu")])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tail_width(target, dtype, rng):
    vector = 64 // np.dtype(dtype).itemsize
    for width in [*range(1, vector + 2), *range(4 * vector - 1, 4 * vector + 2)]:
        side = (3, 5, 7, 9)[width % 4] if width < 2 * vector else 9
        check(target, signed_noise(rng, (1, 1 + width % 5, width, 1), dtype), (side, side))


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_across_strips_and_tiles(target, dtype, rng):
    check(target, signed_noise(rng, (1, 5, 1500, 3), dtype), (3, 3))
    check(target, signed_noise(rng, (1, 3, 9, 700), dtype), (3, 5))
    check(target, signed_noise(rng, (1, 1, 2, 3000), dtype), (9, 11))
    x = signed_noise(rng, (30, 40) if target == "opencl" else (270, 300), dtype)  # which has no tiles
    (got,) = results_on(target, lambda: median_filter(x, 25))
    windows = sliding_window_view(np.pad(x, 12, "edge"), (25, 25))
    for picked in (np.s_[::89, :], np.s_[:, ::99]):
        np.testing.assert_array_equal(got[picked], np.median(windows[picked], (-2, -1)))


@everywhere
@pytest.mark.parametrize("size", [(3, 3), (5, 5), (7, 3), (25, 25)])
def test_nan_stays_in_its_windows(target, size, rng):
    x = signed_noise(rng, (1, 31, 45, 1), "float32")
    x[rng.random(x.shape) < 0.3] = np.inf
    x[rng.random(x.shape) < 0.3] = -np.inf
    x[0, 0, 0], x[0, 29, 30] = np.nan, -np.nan
    check(target, x, size)


@everywhere
@pytest.mark.parametrize("size", [3, 7, 25])
def test_the_sign_of_zero_does_not_depend_on_the_order(target, size, rng):
    zeros = rng.choice(np.float32([0.0, -0.0]), (9, 20))
    assert not np.signbit(results_on(target, lambda: median_filter(zeros, size))).any()


@pytest.mark.parametrize("dtype", ["float32", "uint8", "float64"])
def test_a_window_far_larger_than_the_image(backend, dtype, rng):
    x = rng.integers(0, 200, (1, 3, 4, 1)).astype(dtype)
    np.testing.assert_array_equal(median_filter(x, (41, 61)), by_sorting(x, (41, 61)))
    np.testing.assert_array_equal(median_filter(x[:, :1], (32767, 32767)), by_sorting(x[:, :1], (1, 32767)))


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float16", "float64"])
def test_other_dtypes(backend, dtype, rng):
    x = rng.integers(0, 2 if dtype == "bool" else 99, (1, 6, 7, 2)).astype(dtype)
    got = median_filter(tk.from_numpy(x), 3).numpy()
    np.testing.assert_array_equal(got, by_sorting(x, (3, 3)), strict=True)


@pytest.mark.parametrize("size", [(3, 5), pytest.param((17, 17), marks=pytest.mark.slow)])
def test_gradient(target, size, rng):
    x, dy = (
        rng.integers(0, 30, (2, 11, 19, 2)).astype(np.float32),
        signed_noise(rng, (2, 11, 19, 2), "float32"),
    )
    x[1, 0, 3, 1] = np.nan
    check_kernel(target, lambda: tk.grad(lambda x: median_filter(x, size))(x, dy))


def test_empty_images_and_errors():
    assert median_filter(np.zeros((0, 4)), 3).shape == (0, 4)
    assert tk.grad(lambda x: median_filter(x, 3))(np.zeros((2, 0, 3))).shape == (2, 0, 3)
    for size in (2, (3, 4), 0, -3, (3, 3, 3), 32769, 2.5):
        with pytest.raises(ValueError, match=r"^median_filter: size must"):
            median_filter(np.zeros((4, 4)), size)
    with pytest.raises(ValueError, match=r"^median_filter: images must have rank"):
        median_filter(np.zeros(4), 3)
