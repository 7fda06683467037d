"""The Gaussian blur of volumes, and int16 in the resizing and blurring kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from support import ALL_TARGETS, TARGETS, check_kernel, results_on

import tensorkit as tk

every_target = pytest.mark.parametrize("target", ALL_TARGETS)
every_isa = pytest.mark.parametrize("target", [target for target in TARGETS if target.startswith("cpu")])

# Each dtype is another OpenCL program to build.
slow_on_opencl = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name == "opencl")) for name in ALL_TARGETS]
)


def noise(shape, dtype):
    return np.random.default_rng(0).integers(-(2**15), 2**15, shape).astype(dtype)


def blurred(target, x, sigma):
    return results_on(target, lambda: tk.image.gaussian_blur3d(x, sigma), ["GaussianBlur3D"])[0]


def check(target, x, sigma):
    truncate = 3 if x.dtype == np.uint8 else 4
    want = ndimage.gaussian_filter(x.astype(float), sigma, truncate=truncate, axes=(1, 2, 3))
    got = blurred(target, x, sigma)
    assert got.dtype == x.dtype
    assert_allclose(got, want, 0, 0.02 + 0.5 * (x.dtype.kind != "f"), err_msg=f"{x.shape} {sigma}")


@every_isa
@pytest.mark.parametrize("dtype", ["float32", "uint8", "uint16", "int16"])
def test_every_tail_width(target, dtype):
    for width in range(1, 68):
        x = noise((1 + width % 2, 1 + width % 7, 1 + width % 19, width, 3 if width % 4 == 0 else 1), dtype)
        check(target, x, (0.9, 0.6, 1.2))


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_any_sigmas(target, dtype):
    x = noise((2, 9, 30, 37, 1), dtype)
    for sigma in [2, (0, 1, 2), (1.5, 0, 0), (0, 0, 0.7), (20, 1, 50), 0]:
        check(target, x, sigma)


@every_target
def test_nan_reaches_only_its_window(target):
    x, reached = np.ones((13, 22, 70), np.float32), np.zeros((13, 22, 70), bool)
    x[6, 9, 40], reached[4:9, 5:14, 40] = np.nan, True
    assert_array_equal(np.isnan(blurred(target, x, (0.5, 1, 0))), reached)


def test_bad_arguments_and_empty_volumes():
    assert tk.image.gaussian_blur3d(np.zeros((0, 3, 3), np.int16), 1).shape == (0, 3, 3)
    for x, sigma in [([[1.0]], 1), ([[[1.0]]], (1, 2)), ([[[1.0]]], -1), ([[[True]]], 1)]:
        with pytest.raises((ValueError, TypeError), match=r"^gaussian_blur3d: "):
            tk.image.gaussian_blur3d(x, sigma)


@every_isa
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 17])
def test_int16_keeps_its_sign(target, channels):
    x = noise((2, 12, 70, channels), "int16")
    for size in [(6, 35), (20, 99), (5, 9), (13, 41)]:
        for dtype in ("int16", "float32", "uint8"):
            check_kernel(target, lambda: tk.image.resize_bilinear(x, size, dtype=dtype), atol=1)  # noqa: B023
        for method in ("bilinear", "bicubic", "area"):
            check_kernel(target, lambda: tk.image.resize(x, size, method), atol=1)  # noqa: B023
    check_kernel(target, lambda: tk.image.resize_bilinear(x * np.float32(2), (9, 77), dtype="int16"), atol=1)
    check_kernel(target, lambda: tk.image.resize3d(x, (3, 7, 90)), atol=1)
    check_kernel(target, lambda: tk.image.gaussian_blur(x, 1.3), atol=1)
