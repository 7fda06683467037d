"""Image ops on awkward numbers: NaN and infinities, long sums, and the ends of each dtype's range."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, results_on, running_on

import tensorkit as tk
from tensorkit import image

INF, NAN = np.inf, np.nan
IDENTITY = np.float32([1, 0, 0, 0, 1, 0, 0, 0])


@pytest.fixture(params=["numpy", *(target for target in TARGETS if target.startswith("cpu"))])
def host(request):
    """Runs the test on NumPy and on each instruction set."""
    with running_on(request.param):
        yield request.param


def weight_matrix(size, out, antialias):
    with running_on("numpy"):
        return image.resize(
            np.eye(size, dtype=np.float32), (out, size), "bicubic", antialias=antialias
        ).numpy()


@pytest.mark.parametrize(
    ("shape", "size", "antialias"),
    [
        ((9, 9, 1), (27, 27), True),
        ((9, 33, 3), (27, 99), False),
        ((27, 90, 1), (9, 30), True),
        ((15, 15, 17), (5, 45), False),
        ((909, 3, 1), (3, 3), True),
    ],
)
def test_a_bicubic_tap_of_weight_0_spreads_no_nan(host, shape, size, antialias):
    down, across = (weight_matrix(n, out, antialias) != 0 for n, out in zip(shape, size, strict=False))
    y, x = shape[0] // 2, shape[1] // 6 * 3 + 1
    pixels = np.ones(shape, np.float32)
    pixels[y, x] = NAN

    def resize(pixels):
        return image.resize(pixels, size, "bicubic", antialias=antialias)

    (got,) = results_on(host, lambda: resize(pixels))
    assert_array_equal(np.isnan(got[..., -1]), np.outer(down[:, y], across[:, x]))
    dy = np.ones(got.shape, np.float32)
    dy[1, 1] = NAN
    assert_array_equal(np.isnan(tk.grad(resize)(pixels, dy).numpy()[..., 0]), np.outer(down[1], across[1]))


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_the_matrix_gradient_leaves_out_nan_that_has_no_weight(host, rng, channels):
    clean = rng.random((6, 40, channels), np.float32)
    holed = clean.copy()
    holed[3, 20] = NAN

    def gradient(pixels, matrix, dy, fill=0.0):
        return tk.grad(lambda m: image.transform(pixels, m, "bilinear", fill_value=fill))(matrix, dy).numpy()

    shift = np.float32([1, 0, 0.25, 0, 1, 0.5, 0, 0])
    dy = np.isfinite(image.transform(holed, shift, "bilinear", fill_value=NAN).numpy()).astype(np.float32)
    assert_allclose(gradient(holed, shift, dy, NAN), gradient(clean, shift, dy), rtol=1e-4)
    # On whole pixels, the slope towards a NaN is 0.
    dy = np.isfinite(holed).astype(np.float32)
    slopes = [np.nansum(np.diff(holed, axis=axis)) for axis in (1, 0)]
    assert_allclose(gradient(holed, IDENTITY, dy, NAN)[[2, 5]], slopes, atol=1e-4)


def test_crops_and_their_gradients_leave_out_nan_that_has_no_weight():
    pixels = np.float32([[1, 2, NAN], [4, 8, INF], [NAN, NAN, NAN]]).reshape(1, 3, 3, 1)

    def crop(pixels, boxes):
        return image.crop_and_resize(pixels, boxes, [0, 0], (2, 2))

    boxes = np.float32([[0, 0, 0.5, 0.5], [-1, 0.75, -2, 0.9]])  # on four pixels, and outside
    assert crop(pixels, boxes).flatten().tolist() == [1, 2, 4, 8, 0, 0, 0, 0]
    assert tk.grads(crop)([pixels, boxes])[1].tolist() == [[2 * (3 + 6), 2 * (1 + 4), 0, 0], [0, 0, 0, 0]]
    dy = np.zeros((2, 2, 2, 1), np.float32)
    dy[0, 0, 0] = INF
    assert tk.grads(crop)([pixels, boxes], dy)[0].flatten().tolist() == [INF, *[0] * 8]


def test_a_box_that_is_not_finite_leaves_the_other_soft_scores_alone():
    boxes = np.float32([[NAN, 0, 1, 1], [0, 0, 1e20, 1e20], [0, 0, 1e20, 4e19]])
    found = image.non_max_suppression_with_score(boxes, [3.0, 2.0, 1.0], 3, soft_nms_sigma=0.5)
    assert_allclose(found.selected_scores, [3, 2, np.exp(-0.16)], rtol=1e-5)
    assert image.non_max_suppression([[0, 0, 1, 1]] * 2, [2**30, 2**30 + 1], 2).tolist() == [1]


@pytest.mark.parametrize("taps", [2, 300])
def test_pixels_of_minus_infinity_tie_like_any_others(backend, taps):
    def gradient(f, value):
        return tk.grad(f)(np.full((2, 2 * taps, 2), value, np.float32)).numpy()

    filter = np.zeros((1, taps, 2), np.float32)
    filter[0, 0, 1] = -INF
    for f in (
        lambda x: tk.max_pool(x, (2, taps), 1, "same"),
        lambda x: tk.max_pool(x, (2, taps), taps, "valid"),
        lambda x: tk.dilation2d(x, filter, 1, "same"),
        lambda x: tk.dilation2d(x, filter, taps, "valid"),
        lambda x: image.dilate(x, image.disk(1)),
        lambda x: image.erode(-x, (2, taps)),
    ):
        assert_array_equal(gradient(f, -INF), gradient(f, 7))


@pytest.mark.parametrize("low", [-(2**63), 2**60])
def test_the_argmax_of_int64_is_exact(low):
    x = np.int64([low, low, low, low + 1]).reshape(1, 1, 4, 1)
    assert tk.max_pool_with_argmax(x, (1, 2), 2, "valid").indexes.flatten().tolist() == [0, 3]


@pytest.mark.parametrize("channels", [1, 3, 9])
@pytest.mark.parametrize(
    ("matrix", "fill_mode"),
    [
        (IDENTITY, "nearest"),
        (IDENTITY, "reflect"),
        (IDENTITY, "wrap"),
        ([0, 0, 1.5, 0, 0, 1, 0, 0], "constant"),
        ([1, 0, 0, 0, 1, 0, 0.5, 0.5], "constant"),
    ],
)
def test_the_image_gradient_is_accurate_where_many_pixels_read_one(host, matrix, fill_mode, channels):
    def warp(x):
        return image.transform(x, matrix, "bilinear", fill_mode, output_shape=(250, 250))

    x, dy = np.ones((4, 4, channels), np.float32), np.full((250, 250, channels), 0.1, np.float32)
    (got,) = results_on(host, lambda: tk.grad(warp)(x, dy), ["TransformImageGrad"])
    (counts,) = results_on("numpy", lambda: tk.grad(warp)(x[..., :1]))
    assert_allclose(got, np.broadcast_to(0.1 * counts, got.shape), rtol=2e-6)


def test_long_sums_of_the_image_gradient_ignore_the_thread_count(rng):
    x, dy = np.ones((9, 9, 1), np.float32), rng.random((300, 300, 1), np.float32)
    f = tk.grad(lambda x: image.transform(x, IDENTITY / 20, "bilinear", "nearest", output_shape=(300, 300)))
    before, results = tk.get_num_threads(), []
    try:
        for threads in (1, 4):
            tk.set_num_threads(threads)
            results += results_on("cpu", lambda: f(x, dy))
    finally:
        tk.set_num_threads(before)
    assert_array_equal(*results)


@pytest.mark.parametrize("sides", [(150, 150), (1, 4000)])
def test_the_gradient_of_a_maximum_that_every_window_shares_is_accurate(host, sides):
    x = np.zeros((*sides, 1), np.float32)
    x[0, 0] = 1
    f = tk.grad(lambda x: tk.max_pool(x, [2 * side - 1 for side in sides], 1, "same"))
    assert f(x, np.full(x.shape, 0.1, np.float32)).numpy()[0, 0, 0] == pytest.approx(0.1 * x.size, rel=5e-6)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_labels_survive_whatever_only_moves_pixels(backend, dtype):
    top = int(np.iinfo(dtype).max)
    labels = np.array([[top, top - 2, 1], [-top, top // 3, 0]], dtype)
    for interpolation in ("nearest", "bilinear"):
        turned = image.rotate(labels, 90, interpolation=interpolation, expand=True)
        assert_array_equal(turned.numpy(), np.rot90(labels), strict=True)
    assert_array_equal(image.resize(labels, (2, 3)).numpy(), labels, strict=True)
    moved = image.transform(labels[..., None], [1, 0, 2, 0, 1, 0, 0, 0], fill_value=top - 4, dtype=dtype)
    assert moved[0, :, 0].tolist() == [1, top - 4, top - 4]


def test_float16_does_not_overflow_on_the_way():
    def half(values, shape):
        return tk.tensor(values, shape, "float16")

    x = half([60000], (1, 1, 1))
    out = tk.separable_conv2d(x, half([4], (1, 1, 1, 1)), half([0.125], (1, 1, 1, 1)), 1, "valid")
    assert (out.dtype, out.item()) == (np.float16, 30000)
    average = tk.moving_average(-x, x, 0.75, zero_debias=False)
    assert (average.dtype, average.item()) == (np.float16, -30000)
    one = np.ones((1, 1, 1), np.float32)
    assert tk.grad(lambda x: image.resize_bilinear(x, (300, 300), dtype="float16"))(one).item() == 90000
    ramp = half([0, 60000] * 2, (2, 2, 1))
    assert (
        tk.grad(lambda m: image.transform(ramp, m, "bilinear", "nearest", dtype="float16"))(IDENTITY)[2]
        == 120000
    )


@pytest.mark.parametrize(
    "dtype", ["uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]
)
def test_white_stays_white_as_grey(backend, dtype):
    for white in [1, 255] if dtype.startswith("float") else [np.iinfo(dtype).max]:
        assert (
            image.rgb_to_grayscale(tk.tensor(np.full((2, 3), white, dtype), dtype=dtype)).tolist()
            == [[white]] * 2
        )


def test_white_stays_white_in_16_bits(host):
    for length in range(90, 1030, 47):
        white = np.full((length, length), 65535, np.uint16)
        assert image.resize(white[:, :70], (1, 70), "area").numpy().min() == 65535
        assert image.resize(white[:1], (1, 1), "area").item() == 65535
    assert image.gaussian_blur(np.full((1, 2100), 65535, np.uint16), 500).numpy().min() == 65535
    corner = image.rotate_with_offset(np.zeros((2, 2, 4), np.uint16), np.pi, (1, 2, 3))[0, 0]
    assert corner.tolist() == [1, 2, 3, 65535]


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("uint16", 250, 0),
        ("int16", 200, -30000),
        ("int64", 1, 2**60),
        ("float32", 1 / 256, 0),
        ("float32", 1e36, 0),
    ],
)
def test_otsu_parts_the_same_pixels_at_any_depth(rng, dtype, scale, offset):
    pixels = rng.binomial(255, rng.choice([0.3, 0.45], (20, 30, 1)))
    want = image.threshold(pixels.astype(np.uint8), "otsu").numpy()
    assert 0.4 < want.mean() / 255 < 0.6
    assert_array_equal(image.threshold((pixels * scale + offset).astype(dtype), "otsu"), want)


def test_otsu_leaves_out_what_is_not_finite():
    pixels = np.float32([0.1, 0.2, 0.8, 0.9, NAN, INF, -INF]).reshape(1, -1, 1)
    assert image.threshold(pixels, "otsu").flatten().tolist() == [0, 0, 255, 255, 0, 255, 0]


def test_otsu_of_8_bit_colours_parts_two_flat_ones_and_otherwise_keeps_a_whole_level():
    ink, paper = [10, 20, 30], [240, 230, 220]  # the ink's luma is 18.15
    assert tk.image.threshold(np.uint8([[ink, ink, paper]]), "otsu").flatten().tolist() == [0, 0, 255]
    greys = [[level] * 3 for level in (2, 6, 10, 14)]
    assert (
        tk.image.threshold(np.uint8([[*greys, ink, paper]]), "otsu").flatten().tolist() == [0] * 4 + [255] * 2
    )
