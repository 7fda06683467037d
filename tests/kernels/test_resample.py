"""image.resize, resize3d and gaussian_blur, and the banded kernel under them."""

import itertools

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy import ndimage
from support import TARGETS, check_gradients, check_kernel, random_array, results_on, running_on

import tensorkit as tk
from tensorkit.ops.resample import resize3d_block, resize3d_inputs

FILTERS = [("bilinear", True), ("bicubic", True), ("bicubic", False), ("area", True)]
ODD_SIZES = [(37, 53), (101, 29), (7, 400), (333, 251), (1, 1)]

on_targets_and_dtypes = pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] if case == ("opencl", "uint16") else [])
        for case in itertools.product(TARGETS, ["float32", "uint8", "uint16"])
    ],
)


@pytest.fixture(scope="module")
def photo():
    return skimage.data.chelsea()[20:231, 100:357]


def tolerance(dtype):
    return {"rtol": 1e-5, "atol": 1e-5 if dtype == "float32" else 1}


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_antialiased_resize_matches_pillow(backend, photo, method):
    grey = photo[..., 1].astype(np.float32)
    for size in ODD_SIZES:
        want = Image.fromarray(grey).resize(size[::-1], Image.Resampling[method.upper()])
        np.testing.assert_allclose(tk.image.resize(grey, size, method).numpy(), want, atol=2e-3)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [True, False])
def test_resize_matches_pytorch(backend, photo, method, antialias):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(photo.astype(np.float64)).permute(2, 0, 1)[None]
    for size in ODD_SIZES:
        want = torch.nn.functional.interpolate(x, size, mode=method, antialias=antialias)[0].permute(1, 2, 0)
        got = tk.image.resize(photo.astype(np.float32), size, method, antialias=antialias)
        np.testing.assert_allclose(got.numpy(), want, atol=2e-3)
        rounded = tk.image.resize(photo, size, method, antialias=antialias)
        np.testing.assert_allclose(rounded.numpy(), want.clip(0, 255), atol=0.52)


@pytest.mark.parametrize(("method", "mode"), [("trilinear", "trilinear"), ("nearest", "nearest-exact")])
def test_resize3d_matches_pytorch(backend, photo, method, mode):
    torch = pytest.importorskip("torch")
    volume = np.stack([photo[i : i + 45, 2 * i : 2 * i + 51] for i in range(13)]).astype(np.float32)
    x = torch.from_numpy(volume).double().permute(3, 0, 1, 2)[None]
    for size in [(7, 19, 77), (29, 47, 13), (1, 1, 1)]:
        want = torch.nn.functional.interpolate(x, size, mode=mode)[0].permute(1, 2, 3, 0)
        np.testing.assert_allclose(tk.image.resize3d(volume, size, method).numpy(), want, atol=1e-3)


@pytest.mark.parametrize(("method", "order"), [("trilinear", 1), ("nearest", 0)])
def test_resize3d_matches_scipy(backend, rng, method, order):
    volume = random_array(rng, (9, 11, 13))
    for size in [(5, 19, 7), (21, 3, 29)]:
        zoom = np.divide(size, volume.shape)
        want = ndimage.zoom(volume, zoom, order=order, mode="nearest", grid_mode=True)
        np.testing.assert_allclose(tk.image.resize3d(volume, size, method).numpy(), want, atol=1e-6)


def test_area_is_the_mean_of_what_a_pixel_covers(backend, rng):
    x = random_array(rng, (7, 10))
    for height, width in [(3, 4), (9, 5), (7, 23)]:
        fine = x.repeat(height, 0).repeat(width, 1).reshape(height, 7, width, 10)
        got = tk.image.resize(x, (height, width), "area")
        np.testing.assert_allclose(got.numpy(), fine.mean((1, 3), np.float64), atol=1e-6)


def test_plain_bicubic_repeats_the_edge(backend):
    # Keys's kernel with a = -0.75 weighs the four taps about a midpoint by (-3, 19, 19, -3) / 32.
    got = tk.image.resize([[32.0, 0, 0, 64]], (1, 2), "bicubic", antialias=False)
    assert got.tolist() == [[16, 32]]


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "area"])
def test_plain_filters_match_opencv(photo, method):
    cv2 = pytest.importorskip("cv2")
    flag = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}[method]
    x = photo.astype(np.float32)
    for size in ODD_SIZES[:2]:
        want = cv2.resize(x, size[::-1], interpolation=flag)
        np.testing.assert_allclose(tk.image.resize(x, size, method, antialias=False).numpy(), want, atol=0.01)


def test_shrinking_keeps_thin_lines(backend):
    lines = np.float32([[255, 0, 0, 255, 255, 0, 0, 255]])
    assert tk.image.resize(lines, (1, 2), antialias=False).tolist() == [[0, 0]]
    np.testing.assert_allclose(tk.image.resize(lines, (1, 2)).numpy(), [[118.39, 118.39]], atol=0.01)


def test_integers_round_and_saturate(backend):
    step = np.uint8([[0, 0, 255, 255]])
    exact = tk.image.resize(step.astype(np.float32), (1, 9), "bicubic").numpy()
    assert exact.min() < -1
    assert exact.max() > 256
    np.testing.assert_allclose(
        tk.image.resize(step, (1, 9), "bicubic").numpy(), exact.clip(0, 255), atol=0.501
    )


def test_blur_matches_scipy(backend, photo):
    x = photo[:61, :45].astype(np.float32)
    for sigma in [(1.3, 1.3), (0, 2), (5, 0.4), (30, 50)]:
        want = ndimage.gaussian_filter(x, (*sigma, 0))
        np.testing.assert_allclose(tk.image.gaussian_blur(x, sigma).numpy(), want, atol=1e-3)
    want = ndimage.gaussian_filter(x, 3, radius=(2, 5), axes=(0, 1))
    np.testing.assert_allclose(tk.image.gaussian_blur(x, 3, radius=(2, 5)).numpy(), want, atol=1e-3)
    want = ndimage.gaussian_filter(x, (2, 2, 0), truncate=3)
    np.testing.assert_allclose(tk.image.gaussian_blur(x.astype(np.uint8), 2).numpy(), want, atol=0.55)


@on_targets_and_dtypes
def test_kernels_match_the_reference(target, rng, dtype):
    for case, channels in enumerate([1, 1, 1, 2, 3, 3, 3, 4, 5, 7, 15, 16, 19, 70]):
        height, width, *size = (int(n) for n in rng.integers(1, [40, 700 // channels] * 2))
        x = random_array(rng, (1 + case % 2, height, width, channels), dtype)
        method, antialias = FILTERS[1 + case % 3]
        check_kernel(
            target,
            lambda x=x, size=size, method=method, antialias=antialias: [
                tk.image.resize(x, size, method, antialias=antialias),
                tk.image.resize(x, (size[0], x.shape[2]), method),
                tk.image.gaussian_blur(x, (size[0] / 10, 1.5)),
            ],
            **tolerance(dtype),
        )


@on_targets_and_dtypes
def test_every_short_width(target, rng, dtype):
    for width in [*range(1, 19), 31, 32, 33, 63, 64, 65, 127, 129]:
        x = random_array(rng, (5, width), dtype)
        check_kernel(
            target,
            lambda x=x, width=width: [
                tk.image.resize(x, (3, width + 1), "bicubic"),
                tk.image.gaussian_blur(x, 1),
            ],
            **tolerance(dtype),
        )


@pytest.mark.parametrize("method", ["bilinear", "area"])
def test_halving_uint8_rounds_the_exact_result(target, rng, method):
    for height, width, channels in [
        (1, 32, 1),
        (2, 77, 1),
        (5, 41, 2),
        (4, 11, 3),
        (7, 193, 3),
        (3, 437, 4),
        (3, 1153, 1),
        *itertools.product((1, 3), (1, 2, 15, 16, 17, 33, 64, 65), (1, 2, 3, 4)),
    ]:
        x = random_array(rng, (2, 2 * height, 2 * width, channels), "uint8")
        x[1, :, width:] = 255
        (got,) = results_on(target, lambda x=x, size=(height, width): tk.image.resize(x, size, method))
        exact = tk.image.resize(tk.tensor(x, dtype="float64"), (height, width), method).numpy()
        np.testing.assert_allclose(got, exact, atol=0.5 + 1e-9)
        if method == "area":  # it ties so often that rounding halves up would brighten the image
            np.testing.assert_array_equal(got, np.rint(exact))


def test_blurring_the_largest_floats_does_not_overflow(target):
    x = np.full((9, 70), 3e38, np.float32)
    np.testing.assert_allclose(results_on(target, lambda: tk.image.gaussian_blur(x, 1))[0], x, rtol=1e-6)


@on_targets_and_dtypes
def test_volume_kernels_match_the_reference(target, rng, dtype):
    for shape, size in [
        ((2, 5, 9, 70, 1), (8, 5, 33)),
        ((7, 3, 11, 3), (3, 1, 30)),
        ((4, 5, 6, 17), (9, 7, 4)),
    ]:
        x = random_array(rng, shape, dtype)
        check_kernel(
            target,
            lambda x=x, size=size: [
                tk.image.resize3d(x, size),
                tk.image.resize3d(x, size, antialias=True),
                tk.image.resize3d(x, size, "nearest"),
            ],
            **tolerance(dtype),
        )


@pytest.mark.parametrize("dtype", ["bool", "int16", "int32", "int64"])
def test_nearest_copies_labels_exactly(target, rng, dtype):
    x = rng.integers(0, 2 if dtype == "bool" else np.iinfo(dtype).max, (3, 4, 5)).astype(dtype)
    (got,) = results_on(target, lambda: tk.image.resize3d(x, (6, 8, 10), "nearest"))
    assert got.dtype == dtype
    np.testing.assert_array_equal(got, x.repeat(2, 0).repeat(2, 1).repeat(2, 2))


GRADIENT_OPS = {
    "bilinear": lambda x, size: tk.image.resize_bilinear(x, size),
    "corners": lambda x, size: tk.image.resize_bilinear(x, size, True),
    "nearest": lambda x, size: tk.image.resize(x, size, "nearest"),
    "antialiased": lambda x, size: tk.image.resize(x, size),
    "bicubic": lambda x, size: tk.image.resize(x, size, "bicubic"),
    "plain bicubic": lambda x, size: tk.image.resize(x, size, "bicubic", antialias=False),
    "area": lambda x, size: tk.image.resize(x, size, "area"),
    "trilinear": lambda x, size: tk.image.resize3d(x, (3, *size)),
    "nearest volume": lambda x, size: tk.image.resize3d(x, (5, *size), "nearest"),
    "blur": lambda x, size: tk.image.gaussian_blur(x, (size[0] / 3, 0.8)),
}


@pytest.mark.parametrize("name", GRADIENT_OPS)
def test_gradients_pass_finite_differences(rng, name):
    with running_on("numpy"):
        for size in [(3, 11), (9, 2)]:
            check_gradients(lambda x, size=size: GRADIENT_OPS[name](x, size), [rng.random((2, 5, 7, 3))], 2)


@pytest.mark.parametrize("name", GRADIENT_OPS)
def test_gradient_kernels_match_the_reference(target, rng, name):
    for shape, size in [((2, 9, 40, 3), (20, 97)), ((2, 21, 90, 1), (4, 11)), ((2, 4, 9, 20), (9, 5))]:
        x = random_array(rng, shape)

        def f(x, size=size):
            return GRADIENT_OPS[name](x, size)

        dy = random_array(rng, f(x).shape)
        if name in ("bilinear", "corners", "nearest"):  # where a tap outside a run would show
            dy.flat[[5, dy.size // 2]] = np.inf, np.nan
        kernel = {"bilinear": "ResizeBilinearGrad", "corners": "ResizeBilinearGrad", "blur": "GaussianBlur"}
        kernel |= {"nearest": "ResizeNearestNeighborGrad"}
        if name != "antialiased" or size[0] < shape[1] or size[1] < shape[2]:
            check_kernel(
                target, lambda x=x, dy=dy, f=f: tk.grad(f)(x, dy), [kernel.get(name, "ResampleGrad")]
            )


def test_inf_and_nan_reach_only_the_pixels_that_read_them(backend):
    x = np.ones((40, 90), np.float32)
    x[10, 20], x[30, 70] = np.inf, np.nan
    for method, antialias in FILTERS:
        np.testing.assert_array_equal(tk.image.resize(x, x.shape, method, antialias=antialias).numpy(), x)
    blurred = tk.image.gaussian_blur(x, 1).numpy()
    assert (np.isposinf(blurred).sum(), np.isnan(blurred).sum()) == (81, 81)
    halved = tk.image.resize(x, (20, 45), "area").numpy()
    assert (np.isposinf(halved).sum(), np.isnan(halved).sum()) == (1, 1)


@pytest.mark.parametrize("shape", [(1, 50000), (50000, 1)])
def test_long_runs_keep_their_precision(target, shape):
    x = np.full(shape, 0.1, np.float32)
    (mean,) = results_on(target, lambda: tk.image.resize(x, (1, 1), "area"))
    assert abs(mean.item() - 0.1) < 1e-6


def test_a_row_becomes_a_column_without_filling_the_square(target, rng):
    x = random_array(rng, (1, 100000))
    (got,) = results_on(target, lambda: tk.image.resize(x, (100000, 1), "area"))
    np.testing.assert_allclose(got, np.full((100000, 1), x.mean(dtype=np.float64)), atol=1e-6)


@pytest.mark.parametrize(
    ("method", "antialias"), [("trilinear", False), ("trilinear", True), ("nearest", False)]
)
def test_blocks_equal_the_whole_bit_for_bit(backend, rng, method, antialias):
    for dtype, size in [("float32", (7, 5, 50)), ("uint8", (40, 13, 9)), ("float32", (17, 9, 35))]:
        x = random_array(rng, (17, 9, 35, 2), dtype)
        whole = tk.image.resize3d(x, size, method, antialias=antialias).numpy()
        cuts = [
            [range(i, min(i + step, n)) for i in range(0, n, step)]
            for n, step in zip(size, (6, 7, 31), strict=True)
        ]
        for outputs in itertools.product(*cuts):
            inputs = [
                resize3d_inputs(*axis, method, antialias)
                for axis in zip(x.shape, size, outputs, strict=False)
            ]
            block = resize3d_block(x[np.ix_(*inputs)], x.shape[:3], size, outputs, method, antialias)
            np.testing.assert_array_equal(block.numpy(), whole[np.ix_(*outputs)])


@pytest.mark.parametrize("shape", [(1, 9, 2300, 3), (1, 35, 5000, 1), (1, 3, 150, 24)])
def test_rows_that_take_several_strips(target, rng, shape):
    x = random_array(rng, shape, "uint8")
    sizes = [(5, shape[2] // 9), (shape[1] + 1, shape[2] + 300), (2, shape[2])]
    check_kernel(target, lambda: [tk.image.resize(x, size, "bicubic") for size in sizes], atol=1)
    check_kernel(target, lambda: tk.image.resize(x, sizes[0], "bicubic", antialias=False), atol=1)


def test_the_thread_count_changes_no_bit(rng):
    x, before, results = random_array(rng, (3, 211, 301, 3)), tk.get_num_threads(), []
    try:
        for count in (1, 3):
            tk.set_num_threads(count)
            results += results_on("cpu", lambda: tk.image.resize(tk.image.gaussian_blur(x, 2), (97, 130)))
    finally:
        tk.set_num_threads(before)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float16", "float32"])
def test_layouts_agree_and_the_dtype_stays(backend, rng, dtype):
    x = rng.integers(0, 200, (6, 7)).astype(dtype)
    ops = [lambda x: tk.image.gaussian_blur(x, 1)]
    for method in ("nearest", "bilinear", "bicubic", "area"):
        ops += [
            lambda x, method=method, size=size: tk.image.resize(x, size, method) for size in [(4, 3), (8, 9)]
        ]
    for op in ops:
        plain = op(x).numpy()
        assert (plain.dtype, plain.ndim) == (dtype, 2)
        np.testing.assert_array_equal(op(x[..., None]).numpy(), plain[..., None])
        np.testing.assert_array_equal(op(x[None, ..., None]).numpy(), plain[None, ..., None])
        assert op(np.zeros((0, 6, 7, 3), dtype)).shape == (0, *plain.shape, 3)


GREY = np.zeros((4, 4), np.float32)


def block_of_slices(outputs):
    return resize3d_block(GREY[None], (8, 4, 4), (4, 4, 4), [outputs, range(4), range(4)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.image.resize(GREY, (2, 2), "lanczos"), ValueError, "resize: method must be one of"),
        (lambda: tk.image.resize(GREY, 2), TypeError, r"resize: size must be \(height, width\)"),
        (lambda: tk.image.resize(GREY, (0, 2)), ValueError, "resize: size must be at least 1"),
        (lambda: tk.image.resize(GREY[0], (2, 2)), ValueError, "resize: images must have rank 2 or 3 or 4"),
        (lambda: tk.image.resize(GREY[:0], (2, 2)), ValueError, "resize: .* must be at least 1"),
        (lambda: tk.image.resize(GREY > 0, (8, 8)), TypeError, "resize: images of dtype bool"),
        (lambda: tk.image.resize(GREY, (2**24, 2**24), "area"), MemoryError, "resize: "),
        (lambda: tk.image.resize3d(GREY, (2, 2, 2)), ValueError, "resize3d: volumes must have rank 3"),
        (lambda: tk.image.resize3d(GREY[None], (2, 2)), ValueError, "resize3d: size must have 3 entries"),
        (lambda: block_of_slices(range(2)), ValueError, "must hold slices 0 to 4"),
        (lambda: block_of_slices(range(3, 5)), ValueError, "are no part of"),
        (lambda: tk.image.gaussian_blur(GREY, -1), ValueError, "gaussian_blur: sigma must be"),
        (lambda: tk.image.gaussian_blur(GREY, np.nan), ValueError, "gaussian_blur: sigma must be"),
        (lambda: tk.image.gaussian_blur(GREY, 501), ValueError, "from 0 to 500"),
        (lambda: tk.image.gaussian_blur(GREY, 1, radius=-1), ValueError, "radius must be at least 0"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
