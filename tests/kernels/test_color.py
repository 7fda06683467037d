"""The grey conversion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ALL_TARGETS, results_on

import tensorkit as tk

WEIGHTS = np.array([19591, 38473, 7472]) / 65536

# Each dtype is another OpenCL program to build.
slow_on_opencl = pytest.mark.parametrize(
    "target", [pytest.param(name, marks=[pytest.mark.slow] * (name == "opencl")) for name in ALL_TARGETS]
)


def grey(target, x):
    return results_on(target, lambda: tk.image.rgb_to_grayscale(x), ["RgbToGrayscale"])[0][..., 0]


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32"])
def test_every_tail_width(target, dtype):
    rng = np.random.default_rng(0)
    for pixels in [*range(1, 72), 4096, 4099, 200_003]:
        x = rng.integers(-(2**15), 2**15, (pixels, 3)).astype(dtype)
        out = grey(target, x)
        assert out.dtype == dtype
        if dtype == "float32":
            assert_allclose(out, x @ WEIGHTS, atol=5e-3)
        else:
            assert_array_equal(out, np.rint(x @ WEIGHTS))


@pytest.mark.parametrize("target", [name for name in ALL_TARGETS if name != "opencl"])
def test_int32_is_exact_over_its_range(target, rng):
    x = rng.integers(-(2**31), 2**31, (300_001, 3), "int32")
    x[:2] = [[-(2**31)], [2**31 - 1]]
    assert (x @ WEIGHTS % 1 == 0.5).any()
    assert_array_equal(grey(target, x), np.rint(x @ WEIGHTS))


@slow_on_opencl
def test_halves_round_to_even_and_grey_stays(target):
    red, green, blue = (np.arange(256, dtype=np.uint16) * np.uint16(weight * 65536) for weight in WEIGHTS)
    halves = np.argwhere(red[:, None, None] + green[:, None] + blue[:64] == 32768)  # the sum wraps
    assert len(halves) > 20
    for dtype in ("uint8", "int16"):
        assert_array_equal(grey(target, halves.astype(dtype)), np.rint(halves @ WEIGHTS))
    for dtype in ("uint8", "uint16", "int16"):
        levels = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)
        assert_array_equal(grey(target, levels[:, None].repeat(3, 1)), levels)


@pytest.mark.parametrize("target", ALL_TARGETS)
def test_nan_stays_in_its_pixel(target):
    x = np.ones((200, 3), np.float32)
    x[70, 0] = np.nan
    assert_array_equal(grey(target, x), np.where(np.arange(200) == 70, np.nan, 1))


@slow_on_opencl
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_threshold_compares_the_unrounded_grey(target, dtype):
    x = np.random.default_rng(0).integers(-20, 20, (9, 33, 3)).astype(dtype)
    (out,) = results_on(target, lambda: tk.image.threshold(x, thresh_value=10.2 / 255), ["RgbToGrayscale"])
    assert_array_equal(out[..., 0], 255 * (x @ WEIGHTS > 10.2))


def test_other_dtypes_and_empty_images():
    assert tk.image.rgb_to_grayscale([[True, False, False], [False, True, False]]).tolist() == [
        [False],
        [True],
    ]
    assert tk.image.rgb_to_grayscale(np.int32([[2**31 - 1] * 3])).tolist() == [[2**31 - 1]]
    assert tk.image.rgb_to_grayscale(np.zeros((0, 5, 3), np.uint8)).shape == (0, 5, 1)
