"""Integer results of the image ops are the float results, rounded to the nearest and saturated.

Comparisons of backends allow integers to differ by 1, which cannot tell rounding from truncation.
"""

import functools
import inspect
import itertools

import numpy as np
import pytest
from support import ALL_TARGETS, BACKENDS, results_on, running_on

import tensorkit as tk
from tensorkit import image

TOLERANCE = 0.53  # half a step, and float32's error at 65535
MAX_BIAS = 0.02  # unbiased errors of a few thousand values average about 0.005
TUNED = ["uint8", "uint16"]
UNTUNED = ["int16", "int32", "int64"]  # these may run on NumPy
SHAPE = (2, 40, 70, 3)  # rows long enough for the vector loops, with a tail
# Flat filters have kernels of their own, which add the level last.
FILTERS = [np.arange(27).reshape(3, 3, 3), np.full((3, 3, 3), 9), np.full((7, 6, 3), 200)]
WARP = np.float32([0.93, 0.21, -3.3, -0.17, 1.07, 4.1, 0.0011, -0.0007])
# Fractions of a power of two, so that every backend reads at exactly the same positions.
POSITIONS = np.float32(np.random.default_rng(1).integers(-3000, (74_000, 44_000), (2, 40, 70, 2)) / 1024)
WARP_3D = np.float32([[953, 215, 51, -3379], [-173, 1095, 31, 4199], [3, -5, 921, 205]]) / 1024


def resize_bilinear(size, **options):
    return lambda x: image.resize_bilinear(x, size, dtype=x.dtype, **options)


def transform(*options):
    return lambda x: image.transform(x, WARP, *options, dtype=x.dtype)


def grey_morphology(op, filter):
    return lambda x: op(x, filter.astype(x.dtype), 1, "same")


def call(op, *arguments, **options):
    return lambda x: op(x, *arguments, **options)


# For each op, the kernel that must run on the target, and the calls that reach its separate loops.
BLENDING = {
    "resize_bilinear": (
        "ResizeBilinear",
        resize_bilinear((53, 97)),
        resize_bilinear((37, 17), align_corners=True),
        resize_bilinear((20, 35), half_pixel_centers=True),
    ),
    "resize": (
        "Resample",
        call(image.resize, (23, 41)),
        call(image.resize, (20, 35)),
        call(image.resize, (20, 35), "area"),
        call(image.resize, (27, 31), "area"),
        call(image.resize, (53, 97), "bicubic"),  # overshoots, and so saturates
        call(image.resize, (29, 37), "bicubic"),
    ),
    "resize3d": ("Resample", call(image.resize3d, (3, 31, 83))),
    "gaussian_blur": (
        "GaussianBlur",
        call(image.gaussian_blur, 0.8, radius=2),
        call(image.gaussian_blur, 2.5, radius=9),
        call(image.gaussian_blur, (0, 1.5), radius=(0, 4)),
    ),
    "gaussian_blur3d": ("GaussianBlur3D", call(image.gaussian_blur3d, 0.8, radius=2)),
    "box_blur": ("BoxBlur", call(image.box_blur, 3), call(image.box_blur, (6, 21))),
    "sample": (
        "Sample",
        call(image.sample, POSITIONS, "linear", "constant", 7.3),
        call(image.sample, POSITIONS, "cubic", "reflect"),
    ),
    "transform3d": ("Sample", call(image.transform3d, WARP_3D, "linear", "reflect")),
    "transform": (
        "Transform",
        transform("bilinear", "constant", 7.3),
        transform("bilinear", "reflect"),
        transform("nearest", "constant", 7.9),
    ),
    "rotate": ("Transform", call(image.rotate, 17, fill_mode="nearest")),
    "rgb_to_grayscale": ("RgbToGrayscale", image.rgb_to_grayscale),
    "dilation2d": ("Dilation2D", *(grey_morphology(tk.dilation2d, filter) for filter in FILTERS)),
    "erosion2d": ("Dilation2D", *(grey_morphology(tk.erosion2d, filter) for filter in FILTERS)),
}
# These only choose among the input's values, so their integer results are exact.
COPYING = {
    "resize_nearest_neighbor": ("ResizeNearestNeighbor", call(image.resize_nearest_neighbor, (53, 31))),
    "rotate_with_offset": ("Transform", call(image.rotate_with_offset, 0.3, 7)),
    "flip_left_right": ("Reverse", image.flip_left_right),
    "grayscale_to_rgb": ("BroadcastTo", lambda x: image.grayscale_to_rgb(x[..., :1])),
    **{
        name: ("FlatMorphology", call(getattr(image, name), 3))
        for name in ("dilate", "erode", "opening", "closing")
    },
    **{
        name: ("FlatMorphology", call(getattr(image, name), 3))
        for name in ("dilate3d", "erode3d", "opening3d", "closing3d")
    },
    "median_filter": ("MedianFilter", call(image.median_filter, 3)),
}
# These give floats, indices or a mask, whatever the input's dtype.
NO_INTEGER_PIXELS = """
    compose_matrices crop_and_resize disk homography_matrix invert_matrix matrix_from_3x3 matrix_to_3x3
    non_max_suppression non_max_suppression_padded non_max_suppression_with_score register rotation_matrix
    scale_matrix shift_matrix threshold ball distance_transform distance_transform3d grid label label3d ssim
    register3d register_dense register_dense3d
    """.split()  # noqa: SIM905
CASES = BLENDING | COPYING


@functools.cache
def pixels(dtype):
    """Noise over the dtype's range, up to 16 bits, with a patch of each extreme."""
    low, high = max(np.iinfo(dtype).min, -(2**15)), min(np.iinfo(dtype).max, 2**16 - 1)
    x = np.random.default_rng(0).integers(low, high, SHAPE, dtype, endpoint=True)
    x[:, 8:20, 8:20], x[:, 8:20, 20:32] = low, high
    return x


@functools.cache
def float_result(f, dtype):
    with running_on("numpy"):
        return f(pixels(dtype).astype(np.float32)).numpy().astype(np.float64)


def assert_rounded(got, exact, note):
    limits = np.iinfo(got.dtype)
    error = got - np.clip(exact, limits.min, limits.max)
    assert np.abs(error).max() <= TOLERANCE, note
    # Equal values, such as a fill, share one error, which says nothing of a bias.
    values, counts = np.unique(exact, return_counts=True)
    varied = np.isin(exact, values[counts < exact.size / 100])
    assert abs(error[varied].sum()) <= MAX_BIAS * exact.size, (note, error[varied].mean())


def test_every_image_op_is_listed():
    ops = {name for name in image.__all__ if inspect.isfunction(getattr(image, name))}
    assert ops - set(CASES) == set(NO_INTEGER_PIXELS)


# OpenCL builds each program again for each dtype.
TUNED_ON_TARGETS = [
    pytest.param(dtype, target, marks=[pytest.mark.slow] * (target == "opencl" and dtype != "uint8"))
    for dtype, target in itertools.product(TUNED, ALL_TARGETS)
]


@pytest.mark.parametrize(("dtype", "target"), [*TUNED_ON_TARGETS, *itertools.product(UNTUNED, BACKENDS)])
@pytest.mark.parametrize("name", CASES)
def test_integer_results_are_the_rounded_float_ones(name, dtype, target):
    kernel, *calls = CASES[name]
    backend = target.partition("-")[0]
    for index, f in enumerate(calls):
        with running_on(target), tk.profile() as profile:
            got = f(pixels(dtype)).numpy()
        places = {record.backend for record in profile.kernels if record.name == kernel}
        fallbacks = [{"cpu"}, {"numpy"}] if backend == "opencl" else [{"numpy"}]
        assert places == {backend} or (places in fallbacks and dtype in UNTUNED), profile.kernels
        assert got.dtype == dtype
        if name in COPYING:
            np.testing.assert_array_equal(got, float_result(f, dtype))
        else:
            assert_rounded(got, float_result(f, dtype), f"call {index}")


@pytest.mark.parametrize(
    "target",  # OpenCL builds a program for each pair of dtypes
    [pytest.param(t, marks=[pytest.mark.slow] * (t == "opencl")) for t in ALL_TARGETS],
)
@pytest.mark.parametrize(
    ("source", "dtype"), [("float32", "uint8"), ("float32", "uint16"), ("uint16", "uint8")]
)
def test_a_result_in_a_narrower_dtype_rounds_and_saturates(source, dtype, target):
    top = np.iinfo(dtype).max
    x = np.random.default_rng(0).uniform(-0.3 * top * (source == "float32"), 1.3 * top, SHAPE).astype(source)
    for f in (
        functools.partial(image.resize_bilinear, x, (53, 97)),
        functools.partial(image.transform, x, WARP, "bilinear", "reflect"),
    ):
        (got,), (exact,) = results_on(target, functools.partial(f, dtype=dtype)), results_on("numpy", f)
        assert got.dtype == dtype
        assert_rounded(got, exact.astype(np.float64), f.func.__name__)


@pytest.mark.parametrize(("dtype", "target"), TUNED_ON_TARGETS)
@pytest.mark.parametrize("name", ["resize_bilinear", "resize", "resize3d", "gaussian_blur", "rotate"])
def test_white_stays_white(name, dtype, target):
    """Weights that sum to a little over or under 1 must neither wrap nor darken the largest value."""
    kernel, *calls = CASES[name]
    white = np.full(SHAPE, np.iinfo(dtype).max, dtype)
    for got in results_on(target, lambda: [f(white) for f in calls], [kernel]):
        assert got.min() == white.max()


@pytest.mark.parametrize("wrong", [np.floor, lambda x: np.floor(x + 0.475)], ids=["truncated", "biased"])
def test_a_wrong_rounding_fails(wrong, rng):
    exact = rng.uniform(0, 255, 100_000)
    assert_rounded(np.rint(exact).astype(np.uint8), exact, "")
    with pytest.raises(AssertionError):
        assert_rounded(wrong(exact).astype(np.uint8), exact, "")
