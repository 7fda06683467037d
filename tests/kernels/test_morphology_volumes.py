"""Flat morphology of volumes against SciPy."""

import numpy as np
import pytest
import skimage.morphology
from scipy import ndimage
from support import ALL_TARGETS, check_kernel, results_on, signed_noise

import tensorkit as tk
from tensorkit import image

DTYPES = ["float32", "uint8", "uint16", "int16"]
LOPSIDED = np.random.default_rng(3).random((2, 3, 8)) < 0.6
FOOTPRINTS = [
    image.ball(2),
    LOPSIDED,
    np.ones((3, 3, 3), bool),
    np.ones((8, 2, 7), bool),
    image.ball(7)[:, 4:],
]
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


def check(target, x, footprint):
    """For NDHWC."""
    limits = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    got = results_on(target, lambda: [image.dilate3d(x, footprint), image.erode3d(x, footprint)])
    options = {"footprint": footprint[None, ..., None], "mode": "constant"}
    has_nan = ndimage.maximum_filter(np.isnan(x), **options) if np.isnan(x).any() else False
    for result, oracle, limit in zip(
        got, (ndimage.maximum_filter, ndimage.minimum_filter), limits, strict=True
    ):
        assert result.dtype == x.dtype
        np.testing.assert_array_equal(result, np.where(has_nan, np.nan, oracle(x, cval=limit, **options)))


@in_every_dtype
def test_matches_scipy(target, dtype, rng):
    x = signed_noise(rng, (2, 5, 6, 9, 3), dtype)
    for footprint in FOOTPRINTS[: 2 if target == "opencl" and dtype != "float32" else None]:
        check(target, x, footprint)


@pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target.startswith("cpu")])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tail_width(target, dtype, rng):
    for width in range(1, 64 // np.dtype(dtype).itemsize + 9):
        check(target, signed_noise(rng, (1, 3, 3, width, 1), dtype), FOOTPRINTS[width % 2])


@everywhere
def test_nan_stays_in_its_windows(target, rng):
    x = signed_noise(rng, (1, 7, 41, 37, 1), "float32")
    x[rng.random(x.shape) < 0.003] = np.nan
    for footprint in FOOTPRINTS[:3]:
        check(target, x, footprint)


@pytest.mark.parametrize("footprint", [LOPSIDED, (2, 3, 4)], ids=["lopsided", "box"])
def test_opening_and_closing_shift_nothing(backend, footprint, rng):
    x = signed_noise(rng, (6, 7, 15), "float32")
    for op, sign in ((image.opening3d, 1), (image.closing3d, -1)):
        once = op(x, footprint).numpy()
        assert (sign * once <= sign * x).all()
        assert (once != x).any()
        np.testing.assert_array_equal(op(once, footprint), once)


@pytest.mark.parametrize("dtype", ["bool", "int32", "float64"])
def test_other_dtypes(backend, dtype, rng):
    mask = rng.random((5, 6, 7)) < 0.8
    got = image.erode3d(tk.from_numpy(mask.astype(dtype)), image.ball(1)).numpy()
    want = ndimage.binary_erosion(mask, image.ball(1), border_value=1)
    np.testing.assert_array_equal(got, want.astype(dtype), strict=True)


@pytest.mark.parametrize("footprint", [LOPSIDED, (2, 3, 4)], ids=["lopsided", "box"])
def test_gradient(target, footprint, rng):
    x, dy = rng.integers(0, 9, (4, 5, 19, 2)).astype(np.float32), signed_noise(rng, (4, 5, 19, 2), "float32")
    check_kernel(target, lambda: tk.grad(lambda x: image.erode3d(x, footprint))(x, dy))


def test_ball():
    for radius in range(4):
        np.testing.assert_array_equal(image.ball(radius), skimage.morphology.ball(radius, bool), strict=True)
    assert image.ball(1.5).sum() == 19


def test_extreme_shapes_and_errors(backend):
    assert image.dilate3d(np.zeros((2, 0, 3)), image.ball(1)).shape == (2, 0, 3)
    assert image.dilate3d([[[1.0]], [[2.0]]], 10**9).tolist() == [[[2]], [[2]]]
    with pytest.raises(TypeError, match=r"^dilate3d: footprint must be a size or a 3-D"):
        image.dilate3d(np.zeros((3, 3, 3)), image.disk(1))
    with pytest.raises(ValueError, match=r"^opening3d: volumes must have rank 3"):
        image.opening3d(np.zeros((3, 3)), 3)
    with pytest.raises(ValueError, match=r"^ball: radius"):
        image.ball(-1)


def test_the_gradient_of_a_footprint_that_covers_the_volume(backend, rng):
    x = rng.permutation(3 * 4 * 5).reshape(3, 4, 5).astype(np.float32)
    footprint = np.ones((5, 7, 9), bool)
    footprint[0, 0, 0] = False
    x[1, 2, 3] = 99
    got = tk.grad(lambda x: image.dilate3d(x, footprint))(x)
    np.testing.assert_array_equal(got, x.size * (x == 99))
