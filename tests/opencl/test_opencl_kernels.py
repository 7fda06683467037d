"""The forms of the image kernels that a GPU uses, on whichever device there is.

PoCL takes about a second to build each form, so only one case of each family is among the `slow`
tests. `.ci/oclgrind` runs them all.
"""

import functools

import numpy as np
import pytest
from support import TARGETS, cases, check_kernel, random_array, results_on

import tensorkit as tk
from tensorkit.backends.opencl.morphology import rectangle
from tensorkit.backends.opencl.runtime import launch
from tensorkit.backends.opencl.warp import sums
from tensorkit.geometry import window
from tensorkit.geometry.warp import FILL_MODES

pytestmark = [
    pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out"),
    pytest.mark.usefixtures("launched"),
]

TOP = {"float32": 1, "uint8": 255, "uint16": 65535}


def spoiled(rng, x, share=0.004):
    """With some NaN and infinities, if it is float."""
    if x.dtype.kind == "f":
        chosen = rng.random(x.shape) < share
        x[chosen] = rng.choice([np.nan, np.inf, -np.inf], chosen.sum())
    return x


def tolerance(dtype, out_dtype):
    return 3e-6 * TOP[dtype] if out_dtype == "float32" else 1


PIXELS = [
    ("uint8", "uint8", 3),
    ("float32", "float32", 1),
    ("float32", "float32", 3),
    ("float32", "uint8", 4),
    ("float32", "float32", 8),
    ("uint8", "float32", 1),
    ("uint8", "uint16", 5),
    ("uint16", "uint16", 2),
    ("uint16", "uint8", 12),
]


@cases(("dtype", "out_dtype", "channels"), *PIXELS)
def test_resize(rng, dtype, out_dtype, channels):
    for shape, size in [
        ((2, 9, 14), (6, 9)),
        ((1, 3, 5), (11, 17)),
        ((1, 4, 6), (4, 6)),
        ((1, 1, 2), (2, 3)),
    ]:
        x = spoiled(rng, random_array(rng, (*shape, channels), dtype), 0.02)
        check_kernel(
            "opencl",
            lambda x=x, size=size: tk.image.resize_bilinear(x, size, False, True, dtype=out_dtype),
            atol=tolerance(dtype, out_dtype),
        )


@pytest.mark.variants
def test_a_column_of_bytes_has_no_second_tap(rng):
    x = random_array(rng, (16, 1, 1), "uint8")
    check_kernel("opencl", lambda: tk.image.resize_bilinear(x, (21, 3)), atol=1e-3)


@cases(("resize", "channels"), ("bilinear", 3), ("bilinear", 8), ("nearest_neighbor", 1))
def test_resize_gradient(rng, resize, channels):
    f = getattr(tk.image, f"resize_{resize}")
    for shape, size in [((2, 5, 7), (12, 17)), ((1, 13, 21), (3, 4)), ((1, 2, 3), (45, 31))]:
        x = random_array(rng, (*shape, channels))
        dy = spoiled(rng, random_array(rng, (shape[0], *size, channels)))
        gradient = tk.grad(lambda x, size=size: f(x, size, False, True))
        check_kernel("opencl", lambda g=gradient, x=x, dy=dy: g(x, dy), atol=1e-4)


@pytest.mark.variants
def test_a_long_run_of_the_resize_gradient_does_not_drift(launched):
    dy = np.full((1, 20000, 1, 1), 0.1, "float32")
    inputs = {"dy": dy, "images": np.zeros((1, 1, 1, 1))}
    check_kernel("opencl", lambda: tk.engine.run_kernel("ResizeBilinearGrad", inputs), rtol=1e-6)
    assert launched == {"band.resample"}


MATRICES = np.float32([[0.9, 0.2, -2.3, -0.15, 0.8, 1.5, 2e-3, -3e-3], [0.7, 0.1, 0.4, 0, 0.6, 1.25, 0, 0]])


@cases(
    ("interpolation", "dtype", "out_dtype", "channels"),
    *(("bilinear", *pixel) for pixel in PIXELS),
    ("nearest", "float32", "float32", 1),
    ("nearest", "uint8", "uint8", 3),
    ("nearest", "uint16", "float32", 68),
)
def test_warp(rng, interpolation, dtype, out_dtype, channels):
    x = spoiled(rng, random_array(rng, (2, 19, 13, channels), dtype))
    for fill_mode in FILL_MODES:
        check_kernel(
            "opencl",
            lambda mode=fill_mode: tk.image.transform(
                x, MATRICES, interpolation, mode, 7, (21, 18), dtype=out_dtype
            ),
            atol=tolerance(dtype, out_dtype),
        )


@cases(("dtype", "channels"), ("uint8", 3), ("uint8", 1), ("uint8", 4), ("float32", 3), ("float32", 1))
def test_warp_of_tiles_inside_across_and_beyond_the_edge(rng, dtype, channels):
    x = random_array(rng, (4, 30, 141, channels), dtype)
    matrices = [[0.97, 0.1, -9, -0.1, 0.97, 6, 1e-4, -2e-4], [1, 0, 0.5, 0, 1, 0, 0, 0]]
    matrices += [[1, 0, -1e-9, 0, 1, -1e-9, 0, 0], [0.4, 0, 120, 0, 0.5, 20.25, 0, 0]]
    for fill_mode, fill in [
        ("constant", 7),
        ("constant", np.nan if dtype == "float32" else 255),
        ("wrap", 0),
    ]:

        def warp(dtype, mode=fill_mode, fill=fill):
            return tk.image.transform(x, np.float32(matrices), "bilinear", mode, fill, (35, 150), dtype=dtype)

        (got,), (exact,) = (
            results_on("opencl", lambda: warp(dtype)),
            results_on("numpy", lambda: warp("float32")),
        )
        np.testing.assert_allclose(got, exact, rtol=0, atol=0.515 if dtype == "uint8" else 3e-6)
        if dtype == "uint8":  # half a pixel along gives exact ties
            np.testing.assert_array_equal(got[1], exact[1].round())


@cases(("dtype", "channels"), ("uint8", 3), ("float32", 3), ("uint16", 1), ("float32", 8))
def test_resize_by_every_ratio_of_heights(rng, launched, dtype, channels):
    x = spoiled(rng, random_array(rng, (2, 37, 29, channels), dtype))
    for height, width in [
        (1, 8),
        (5, 20),
        (18, 33),
        (36, 64),
        (37, 29),
        (38, 12),
        (74, 58),
        (111, 7),
        (400, 3),
    ]:
        for flags in [(height % 2 == 1, False), (False, True)]:

            def resize(dtype, size=(height, width), flags=flags):
                return tk.image.resize_bilinear(x, size, *flags, dtype=dtype)

            (got,) = results_on("opencl", lambda: resize(dtype))
            (exact,) = results_on("numpy", lambda: resize("float64"))
            np.testing.assert_allclose(
                got, exact, rtol=0, atol=1e-6 * TOP[dtype] + 0.5 * (dtype != "float32")
            )
    assert launched >= {"bilinear.shrink", "bilinear.enlarge"}


@pytest.mark.variants
@pytest.mark.parametrize("fill_mode", FILL_MODES)
def test_warp_with_extreme_matrices(rng, fill_mode):
    values = np.float32([0, 0, 1, 1, -1, 0.5, 1e-30, 1e30, -3e38, 3e38, np.inf, np.nan])
    x, matrices = random_array(rng, (40, 5, 6, 1)), rng.choice(values, (40, 8))
    check_kernel("opencl", lambda: tk.image.transform(x, matrices, "bilinear", fill_mode, 7))


@cases(
    ("interpolation", "channels"),
    ("bilinear", 3),
    ("bilinear", 1),
    ("bilinear", 2),
    ("bilinear", 8),
    ("nearest", 2),
)
def test_warp_gradients(rng, interpolation, channels):
    x, dy = random_array(rng, (2, 19, 13, channels)), random_array(rng, (2, 35, 12, channels))
    for fill_mode, matrices in zip(FILL_MODES, [MATRICES, MATRICES[0]] * 2, strict=True):
        f = tk.grads(lambda x, m, mode=fill_mode: tk.image.transform(x, m, interpolation, mode, 2, (35, 12)))
        kernels = ["TransformImageGrad", *["TransformMatrixGrad"] * (interpolation == "bilinear")]
        check_kernel("opencl", lambda f=f, m=matrices: f([x, m], dy), kernels, rtol=2e-3, atol=1e-3)


def mild_matrices(rng, count):
    """Turns, mirrors, shears, zooms of up to 3 either way, and some perspective."""
    angle, zoom = rng.uniform(0, 7, count), 3 ** rng.uniform(-1, 1, count)
    c, s, mirror = zoom * np.cos(angle), zoom * np.sin(angle), rng.choice([-1, 1], count)
    shear, (across, down) = rng.uniform(-0.4, 0.4, count), rng.uniform(-2e-3, 2e-3, (2, count)) * zoom
    a0, a1, b0, b1 = c * mirror, shear * c - s, s * mirror, shear * s + c
    rows = [a0, a1, 20 - 18 * a0 - 14 * a1, b0, b1, 11 - 18 * b0 - 14 * b1, across / 3, down / 3]
    whole_pixels = [[1, 0, 0, 0, 1, 0, 0, 0], [0, 1, -3, -1, 0, 20, 0, 0], [0.5, 0, 0, 0, 2, 0, 0, 0]]
    return np.concatenate([np.stack(rows, 1), whole_pixels]).astype("float32")


@cases(("channels", "shared"), (3, False), (1, True), (2, False), (5, False), (8, True))
def test_the_gathered_image_gradient_of_a_warp(rng, monkeypatch, channels, shared):
    monkeypatch.setattr(sums, "gated_launch", functools.partial(never_opened, sums.gated_launch))
    matrices = mild_matrices(rng, 13)
    x, dy = random_array(rng, (16, 23, 41, channels)), spoiled(rng, random_array(rng, (16, 29, 37, channels)))
    f = tk.grad(
        lambda x: tk.image.transform(
            x, matrices[0] if shared else matrices, "bilinear", "constant", 2, (29, 37)
        )
    )
    check_kernel("opencl", lambda: f(x, dy), ["TransformImageGrad"], rtol=2e-5, atol=2e-5)


def never_opened(gated_launch, name, output, inputs, gate, **params):
    assert gate.wanted
    return gated_launch(name, output, inputs, gate._replace(wanted=2), **params)


@pytest.mark.variants
@pytest.mark.parametrize(
    "wild",
    [
        [0, 0, 3, 0, 0, 4, 0, 0],
        [0.01, 0, 3, 0, 0.01, 4, 0, 0],
        [1, 1, 0, 1, 1.001, 0, 0, 0],
        [1, 0, 0, 0, 1, 0, 0, 0.1],
        [1, 0, 0, 0, 1, 0, -0.06, 0],
        [1, 0, np.nan, 0, 1, 0, 0, 0],
        [1e30, 0, 0, 0, 1e-30, 0, 0, 0],
    ],
    ids=["singular", "magnifying", "thin", "horizon in the input", "horizon in the output", "NaN", "extreme"],
)
def test_one_wild_matrix_turns_the_image_gradient_to_a_scatter(rng, wild):
    out_side = 30 if wild[0] else 70  # the larger has its sums compensated
    matrices, size = np.float32([*mild_matrices(rng, 1), wild]), (out_side, out_side)
    x, dy = random_array(rng, (5, 23, 41, 3)), random_array(rng, (5, *size, 3))
    f = tk.grad(lambda x: tk.image.transform(x, tk.tensor(matrices) * 1, "bilinear", output_shape=size))
    check_kernel("opencl", lambda: f(x, dy), ["TransformImageGrad"], rtol=1e-4, atol=1e-4)


WIDE_PAD = ((0, 0), (0, 4), (4, 1), (2, 5), (0, 0))


@cases(
    ("kernel", "shape", "size", "strides", "pad"),
    ("box_quads.box", (2, 12, 5, 8, 1), 3, 1, "same"),
    ("box_quads.box", (1, 3, 4, 4, 3), (1, 2, 2), 1, "same"),
    ("box_quads.box", (1, 3, 4, 8, 1), (2, 1, 5), 1, "valid"),
    ("box.box", (2, 12, 6, 7, 1), 3, 1, "same"),
    ("box.box", (1, 3, 5, 4, 8), (2, 3, 2), 1, WIDE_PAD),
    ("box.box", (2, 1, 9, 8, 3), (1, 5, 4), 1, "valid"),
    ("average.walk", (2, 4, 7, 6, 8), 2, 2, "valid"),
    ("average.walk", (1, 5, 9, 7, 3), 3, (2, 1, 2), WIDE_PAD),
    ("average.walk", (1, 10, 11, 12, 2), 9, 1, "same"),
)
def test_average_pool(rng, launched, kernel, shape, size, strides, pad):
    def pool(x):
        return tk.avg_pool3d(x, size, strides, pad)

    x = random_array(rng, shape)
    dy = random_array(rng, results_on("numpy", lambda: pool(x))[0].shape)
    for share in (0, 0.004):
        x, dy = spoiled(rng, x, share), spoiled(rng, dy, share)
        check_kernel("opencl", lambda x=x, dy=dy: tk.value_and_grad(pool)(x, dy))
    assert launched == {kernel}


@cases(
    ("dtype", "channels", "size", "strides", "dilations"),
    ("float32", 8, (3, 3), 1, 1),
    ("float32", 3, (5, 5), 1, 1),
    ("float32", 1, (11, 5), 1, (1, 2)),
    ("float32", 5, (2, 3), 1, (3, 1)),
    ("float32", 4, (3, 3), (2, 3), 2),
    ("float32", 1, (17, 16), 1, 1),
    ("uint8", 3, (3, 2), 1, 1),
    ("uint16", 4, (2, 2), 1, 1),
)
def test_dilation_and_its_gradients(rng, dtype, channels, size, strides, dilations):
    def dilate(x, filter):
        return tk.dilation2d(x, filter, strides, "same", dilations)

    x, filter = random_array(rng, (2, 27, 13, channels), dtype), random_array(rng, (*size, channels), dtype)
    if dtype != "float32":
        check_kernel("opencl", lambda: dilate(x, filter // 4), atol=0)
        return
    x, filter = x.round(1), filter.round(0)  # many ties
    filter[rng.random(filter.shape) < 0.2] = -np.inf
    dy = random_array(rng, results_on("numpy", lambda: dilate(x, filter))[0].shape)
    for image_share, filter_share in [(0, 0), (0.004, 0), (0, 0.1)]:
        inputs = [spoiled(rng, x, image_share), spoiled(rng, filter, filter_share)]
        check_kernel("opencl", lambda inputs=inputs: dilate(*inputs), rtol=0, atol=0)
        check_kernel("opencl", lambda inputs=inputs: tk.grads(dilate)(inputs, dy), atol=1e-4)


@cases(("dtype", "channels"), ("uint8", 1), ("float32", 1), ("float32", 3), ("uint16", 2), ("uint8", 7))
def test_flat_dilation(rng, launched, dtype, channels):
    for shape, size, pad, offset in [
        ((1, 19, 260 // channels), (15, 15), "same", 0),
        ((2, 11, 23), (3, 8), "valid", 3),
        ((1, 35, 12), (9, 2), ((0, 0), (8, 3), (1, 1), (0, 0)), 0),
        ((1, 3, 4), (21, 21), "same", 1),
        ((1, 30, 270 // channels), (12, 17), "same", 0),
    ]:
        x = spoiled(rng, random_array(rng, (*shape, channels), dtype), 0.0005)
        filter = np.full((*size, channels), offset, dtype)
        check_kernel("opencl", lambda x=x, f=filter, pad=pad: tk.dilation2d(x, f, 1, pad), rtol=0, atol=0)
    assert launched == {"rectangle.flat"}


@cases(("dtype", "channels", "strides"), ("float32", 1, 1), ("uint8", 2, 1), ("float32", 20, 2))
def test_a_filter_from_the_device_is_not_read_back(rng, launched, dtype, channels, strides):
    x = random_array(rng, (1, 12, 14, channels), dtype)
    for last in (2, 5):
        filter = np.full((9, 9, channels), 2, dtype)
        filter[-1, -1, -1] = last

        def dilate(filter=filter):
            return tk.dilation2d(x, tk.image.resize_nearest_neighbor(filter, (9, 9)), strides, "same")

        check_kernel("opencl", dilate, rtol=0, atol=0)
    assert "flat_filter.classify" in launched


@pytest.mark.variants
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 1), ("uint8", 3), ("uint16", 20)])
def test_the_minimum_mirrors_the_maximum(rng, dtype, channels):
    def mirrored(x):
        return -x if dtype == "float32" else ~x

    x = spoiled(rng, random_array(rng, (1, 10, 21, channels), dtype))
    on_device = tk.tensor(x, device="opencl")
    run = rectangle.extremum(window.resolve(x.shape, 2, (8, 7), 1, "same"), x.dtype, minimum=True)
    (want,) = results_on("numpy", lambda: tk.max_pool(mirrored(x), (8, 7), 1, "same"))
    np.testing.assert_array_equal(
        tk.Tensor(run.runner()(on_device._data), on_device._spec).numpy(), mirrored(want)
    )


@cases(("channels", "size", "strides"), (4, 2, 2), (3, (1, 3, 3), 1), (1, 3, 2))
def test_max_pool_and_its_gradient(rng, channels, size, strides):
    def pool(x):
        return tk.max_pool3d(x, size, strides, "same")

    x = spoiled(rng, random_array(rng, (2, 3, 9, 7, channels)).round(1))
    dy = random_array(rng, results_on("numpy", lambda: pool(x))[0].shape)
    check_kernel("opencl", lambda: tk.value_and_grad(pool)(x, dy))


@cases(
    ("dtype", "channels", "size"),
    ("float32", 1, 5),
    ("uint8", 3, 3),
    ("int16", 2, (7, 3)),
    ("uint16", 5, (1, 9)),
)
def test_median_networks(rng, launched, dtype, channels, size):
    x = spoiled(rng, random_array(rng, (2, 11, 7, channels), dtype) - np.dtype(dtype).type(99), 0.02)
    check_kernel("opencl", lambda: tk.image.median_filter(x, size), rtol=0, atol=0)
    assert launched == {"network.medians"}


@cases(
    ("dtype", "channels", "footprint"),
    ("float32", 1, tk.image.ball(2)),
    ("uint8", 3, np.random.default_rng(1).random((2, 3, 8)) < 0.5),
    ("int16", 5, (3, 1, 2)),
)
def test_small_footprints_of_volumes(rng, launched, dtype, channels, footprint):
    x = spoiled(rng, random_array(rng, (2, 5, 6, 7, channels), dtype) - np.dtype(dtype).type(99))
    check_kernel("opencl", lambda: tk.image.opening3d(x, footprint), rtol=0, atol=0)
    assert launched == {"small_footprint.extremes"}


@pytest.mark.variants
def test_large_footprints_of_volumes(rng):
    x = spoiled(rng, random_array(rng, (2, 7, 6, 7, 2)))
    for footprint in (tk.image.ball(5), (11, 3, 4)):
        check_kernel("opencl", lambda footprint=footprint: tk.image.erode3d(x, footprint), rtol=0, atol=0)


@pytest.mark.variants
def test_64_bit_offsets(rng, monkeypatch):
    monkeypatch.setattr(launch, "WIDE_BYTES", 0)

    def everything(x, matrices, filter):
        y = tk.image.transform(tk.image.resize_bilinear(x, (9, 12)), matrices, "bilinear")
        y = tk.max_pool(tk.dilation2d(y, filter, 1, "same"), 3, 1, "same")
        return tk.avg_pool(
            tk.avg_pool(tk.image.resize_nearest_neighbor(y, (7, 7)), 3, 1, "same"), 2, 2, "same"
        )

    inputs = [random_array(rng, (2, 6, 7, 3)), MATRICES, random_array(rng, (2, 2, 3))]
    dy = random_array(rng, (2, 4, 4, 3))
    check_kernel(
        "opencl", lambda: [everything(*inputs), *tk.grads(everything)(inputs, dy)], rtol=1e-3, atol=1e-3
    )


@cases(
    ("dtype", "shape", "sigma"),
    ("int16", (2, 11, 21, 300, 1), (0.5, 1, 0.7)),
    ("float32", (1, 3, 30, 19, 3), (1, 0.5, 0.5)),
    ("uint8", (2, 1, 2, 1, 2), (0, 1, 2)),
)
def test_short_blurs(launched, dtype, shape, sigma):
    rng = np.random.default_rng(0)
    x = spoiled(rng, (rng.uniform(-1, 1, shape) * 30_000).astype(int).astype(dtype), 0.001)
    check_kernel("opencl", lambda: tk.image.gaussian_blur3d(x, sigma), atol=0.02 if dtype == "float32" else 1)
    assert launched == {"blur.blur_images", *["blur.blur_axis"] * (sigma[0] > 0)}
