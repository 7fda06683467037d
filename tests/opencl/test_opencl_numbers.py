"""Long sums, extreme values, and what the OpenCL specification leaves to a driver."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, check_kernel, random_array, results_on

import tensorkit as tk
from tensorkit.backends.opencl.runtime import device, programs
from tensorkit.backends.opencl.warp import projective
from tensorkit.core import registry
from tensorkit.geometry.op_table import ROWS
from tensorkit.geometry.warp import FILL_MODES, Warp, locate, taps

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

TENTH = float(np.float32(0.1))


def on_device(f, kernels=None):
    return results_on("opencl", f, kernels)[0]


@pytest.mark.parametrize(
    ("matrix", "fill_mode", "pixel", "readers"),
    [
        ([1, 0, 0, 0, 1, 0, 0, 0], "nearest", (3, 3), 997**2),
        ([0, 0, 1, 0, 0, 2, 0, 0], "constant", (2, 1), 1000**2),
        ([1, 0, 0, 0, 1, 0, 0, 0], "reflect", (1, 1), 250**2),
    ],
)
def test_the_image_gradient_of_a_warp_where_many_pixels_read_one(matrix, fill_mode, pixel, readers):
    spread = tk.grad(lambda x: tk.image.transform(x, matrix, "bilinear", fill_mode, 0, (1000, 1000)))
    x, dy = np.ones((4, 4, 1), "float32"), np.full((1000, 1000, 1), TENTH, "float32")
    assert on_device(lambda: spread(x, dy), ["TransformImageGrad"])[pixel] == pytest.approx(
        readers * TENTH, rel=1e-6
    )


@pytest.mark.parametrize("fill_mode", FILL_MODES)
def test_the_estimate_of_a_pixel_s_readers_is_not_far_too_low(rng, fill_mode):
    g = Warp(1, 12, 9, 1, 90, 110, 1, "bilinear", fill_mode, 0)
    for _ in range(40):
        matrix = rng.standard_normal(8) * [1, 1, 30, 1, 1, 30, 1e-3, 1e-3] * 10 ** rng.uniform(-3, 0, 8)
        read = np.concatenate([index[inside] for index, inside in taps(g, locate(g, matrix))])
        assert np.bincount(read, minlength=1).max() <= 16 * projective.most_readers(g, matrix.tolist())
    full_hd = g._replace(height=1080, width=1920, out_height=1080, out_width=1920)
    assert projective.most_readers(full_hd, [1, 0.01, 2, -0.01, 1, 3, 1e-6, 0]) < 1000


def test_the_matrix_gradient_ignores_a_nan_that_has_no_weight(rng):
    x, dy = random_array(rng, (8, 8, 1)), random_array(rng, (8, 8, 1))
    dy[2:7, 2:7] = 0
    matrix, holed = np.float32([1, 0, 0.25, 0, 1, 0.5, 0, 0]), x.copy()
    holed[4, 4] = np.nan

    def gradient(image):
        return on_device(lambda: tk.grad(lambda m: tk.image.transform(image, m, "bilinear"))(matrix, dy))

    assert np.isfinite(gradient(x)).all()
    assert_array_equal(gradient(holed), gradient(x))


@pytest.mark.parametrize("depthwise", [False, True])
def test_a_filter_s_gradient_over_many_pixels(depthwise):
    convolve = tk.depthwise_conv2d if depthwise else tk.conv2d
    x, dy = np.ones((1, 1000, 1000, 1), "float32"), np.full((1, 1000, 1000, 1), TENTH, "float32")
    gradient = tk.grad(lambda w: convolve(x, w, 1, "same"))
    assert_allclose(on_device(lambda: gradient(np.ones((1, 1, 1, 1), "float32"), dy)), 1e6 * TENTH, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("specialises", [False, True])
def test_the_gradient_of_a_maximum_that_many_windows_share(specialises, monkeypatch):
    monkeypatch.setattr(device.current(), "specialises", specialises)
    x = np.zeros((1, 1, 5000, 1), "float32")
    x[0, 0, 2500] = 1
    gradient = tk.grad(lambda x: tk.max_pool(x, (1, 5001), 1, "same"))
    got = on_device(lambda: gradient(x, np.full(x.shape, TENTH, "float32")), ["WindowScatter"])
    assert got[0, 0, 2500, 0] == pytest.approx(5000 * TENTH, rel=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_segments_of_many_rows(rng, dtype):
    ids = rng.choice([-1, 0, 2, 3], 30000, p=[0.2, 0.01, 0.6, 0.19]).astype(np.int32)
    x = rng.integers(-9, 9, (30000, 3)).astype(dtype)
    want = [x[ids == segment].sum(0) for segment in range(5)]
    assert_array_equal(on_device(lambda: tk.unsorted_segment_sum(x, ids, 5)), want)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
def test_long_scans(rng, exclusive, reverse):
    for shape in [(2, 1025, 3), (1, 300001, 1)]:
        whole, signs = rng.integers(-9, 9, shape, np.int32), rng.choice(np.int32([-1, 1, 3]), shape)
        for scan, x in [(tk.cumsum, whole), (tk.cumsum, whole.astype("float32")), (tk.cumprod, signs)]:
            check_kernel("opencl", lambda f=scan, x=x: f(x, 1, exclusive, reverse), rtol=0, atol=0)
    tenths = on_device(lambda: tk.cumsum(np.full(10**6, TENTH, "float32"), 0, exclusive, reverse))
    assert_allclose(np.sort(tenths), (np.arange(10**6) + (not exclusive)) * TENTH, rtol=1e-6)


def test_a_product_that_fits_does_not_overflow_on_the_way():
    x = np.tile(np.float32([2.0**100, 2.0**-100]), 20000)
    assert on_device(lambda: tk.prod(x)) == 1
    x = np.repeat(np.float32([2.0**-100, 2.0**100]), 2000)
    assert_array_equal(
        on_device(lambda: tk.cumprod(x))[[0, 1, 2000, -2, -1]], [2.0**-100, 0, 0, 2.0**-100, 1]
    )
    special = np.float32(
        [[0, 3e38, 3e38], [-np.inf, 1e-30, 1e-30], [np.inf, 0, 1], [3e38, -3e38, 1], [3, -5, 7]]
    )
    assert_array_equal(on_device(lambda: tk.prod(special, 1)), [0, -np.inf, np.nan, -np.inf, -105])


def test_the_mean_of_large_integers():
    assert on_device(lambda: tk.mean(np.full(50000, 2**31 - 1, np.int32))) == pytest.approx(2**31, rel=1e-6)


def test_no_function_depends_on_a_neighbouring_value():
    values = np.float32([1e-3, 1e-8, 0.1, -0.7, 1.5, 3, 20])
    rows = [row for row in ROWS.values() if row.floats and row.inputs == ("x",) and row.rule == "float"]
    assert len(rows) > 20
    for row in rows:
        f = getattr(tk, row.op)
        alone = on_device(lambda f=f: f(values.repeat(4)))[::4]
        for neighbour in (1e7, -3e38, 1e-40, np.inf, np.nan):
            x = np.stack([values, *[np.full_like(values, neighbour)] * 3], 1)
            assert_allclose(on_device(lambda f=f, x=x: f(x))[:, 0], alone, rtol=1e-6, err_msg=row.op)


@pytest.mark.parametrize("sigma", [0.8, 3.0])
def test_a_blur_of_a_chunk_has_the_bits_of_the_whole(rng, sigma):
    x, halo = random_array(rng, (66, 66, 1)), math.ceil(4 * sigma)
    whole = on_device(lambda: tk.image.gaussian_blur(x, sigma))
    for top, left, bottom, right in [(64, 17, 66, 34), (21, 64, 35, 66), (64, 64, 66, 66), (30, 31, 33, 40)]:
        chunk = x[top - halo : bottom + halo, left - halo : right + halo]
        part = on_device(lambda chunk=chunk: tk.image.gaussian_blur(chunk, sigma))[halo:, halo:]
        assert_array_equal(part[: bottom - top, : right - left], whole[top:bottom, left:right])


@pytest.mark.slow
def test_fill_modes_on_a_device_whose_division_is_loose(rng, monkeypatch):
    gpu, source = device.current(), programs.source
    exact, loose = "estimate = a / b;", "estimate = a / b * (1 - 0x1p-23f);"
    assert exact in source("shared/common")
    monkeypatch.setattr(programs, "source", lambda file: source(file).replace(exact, loose))
    monkeypatch.setattr(gpu, "divides_exactly", False)
    monkeypatch.setattr(gpu, "programs", type(gpu.programs)())
    registry.calls.clear()
    x, shift = random_array(rng, (7, 4, 1)), [1, 0, -60, 0, 1, -60, 0, 0]
    try:
        for mode in ("wrap", "reflect"):
            check_kernel("opencl", lambda m=mode: tk.image.transform(x, shift, "bilinear", m, 0, (120, 120)))
    finally:
        registry.calls.clear()


@pytest.mark.parametrize("width", [65_535, 65_537])
def test_resize_of_bytes_by_fractions_of_about_16_bits(rng, width):
    x = random_array(rng, (3, 1024, 3), "uint8")
    got = on_device(lambda: tk.image.resize_bilinear(x, (2, width), dtype="uint8"))
    (exact,) = results_on("numpy", lambda: tk.image.resize_bilinear(x, (2, width), dtype="float64"))
    assert np.abs(got - exact).max() <= 0.5 + 255e-6
