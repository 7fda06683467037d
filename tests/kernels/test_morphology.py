"""dilate, erode, opening, closing and erosion2d."""

import itertools

import numpy as np
import pytest
import skimage.data
import skimage.morphology
from scipy import ndimage
from support import TARGETS, check_gradients, check_kernel, random_array, results_on, running_on

import tensorkit as tk

OPS = [tk.image.dilate, tk.image.erode, tk.image.opening, tk.image.closing]
LOPSIDED = np.array([[1, 1, 0, 1], [0, 0, 0, 1], [1, 0, 0, 0]], bool)
FOOTPRINTS = [1, 3, (2, 5), (4, 1), (21, 18), tk.image.disk(2), tk.image.disk(15), LOPSIDED]


def scipy_filter(x, footprint, minimum):
    mask = footprint if np.ndim(footprint) == 2 else np.ones(np.broadcast_to(footprint, 2), bool)
    mask = mask.reshape(mask.shape + (1,) * (x.ndim - 2))
    f, loser = (ndimage.minimum_filter, np.inf) if minimum else (ndimage.maximum_filter, -np.inf)
    out = f(x.astype(np.float64), footprint=mask, mode="constant", cval=loser)
    if x.dtype.kind != "f":
        out = out.clip(*((0, 1) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)))
    return out.astype(x.dtype)


@pytest.fixture(scope="module")
def photo_cases():
    colour, grey = skimage.data.astronaut()[100:147, 200:253], skimage.data.camera()[90:161, 200:293]
    images = [colour, colour / np.float32(255) - 1, grey.astype(np.uint16) * 257, grey > 100]
    return [
        (x, footprint, [scipy_filter(x, footprint, minimum) for minimum in (False, True)])
        for x in images
        for footprint in FOOTPRINTS
    ]


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] if case == ("opencl", "uint16") else [])
        for case in itertools.product(TARGETS, ["float32", "uint8", "uint16", "bool"])
    ],
)
def test_filters_equal_scipy_on_photos(target, dtype, photo_cases):
    cases = [case for case in photo_cases if case[0].dtype == dtype]
    assert cases
    for x, footprint, wanted in cases:
        results = results_on(target, lambda x=x, f=footprint: [op(x, f) for op in OPS[:2]])
        for got, want in zip(results, wanted, strict=True):
            assert got.dtype == want.dtype
            assert got.tobytes() == want.tobytes()


def test_the_reference_equals_scipy_on_photos(photo_cases):
    with running_on("numpy"):
        for x, footprint, wanted in photo_cases:
            for op, want in zip(OPS, wanted, strict=False):
                np.testing.assert_array_equal(op(x, footprint).numpy(), want, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_random_footprints_also_larger_than_the_image(backend, rng, dtype):
    for _ in range(25):
        x = random_array(rng, tuple(rng.integers(1, [9, 40, 4])), dtype)
        mask = rng.random(rng.integers(1, 24, 2)) < rng.choice([0.02, 0.5, 0.95, 1])
        mask.flat[rng.integers(mask.size)] = True
        np.testing.assert_array_equal(tk.image.dilate(x, mask).numpy(), scipy_filter(x, mask, False))
        np.testing.assert_array_equal(tk.image.erode(x, mask).numpy(), scipy_filter(x, mask, True))


def test_a_vast_rectangle_costs_nothing_more(backend, rng):
    x = random_array(rng, (5, 7))
    np.testing.assert_array_equal(tk.image.dilate(x, 10**12).numpy(), np.full_like(x, x.max()))


@pytest.mark.parametrize("footprint", [(2, 4), 3, tk.image.disk(3), LOPSIDED])
def test_opening_and_closing_are_true_ones(backend, rng, footprint):
    x = random_array(rng, (31, 37), "uint8")
    mask = footprint if np.ndim(footprint) == 2 else np.ones(np.broadcast_to(footprint, 2), bool)
    opened, closed = tk.image.opening(x, footprint).numpy(), tk.image.closing(x, footprint).numpy()
    assert (opened <= x).all()
    assert (closed >= x).all()
    np.testing.assert_array_equal(tk.image.opening(opened, footprint).numpy(), opened)
    np.testing.assert_array_equal(255 - tk.image.opening(255 - x, footprint).numpy(), closed)
    inner = np.s_[6:-6, 6:-6]  # SciPy lets the outside take part
    np.testing.assert_array_equal(opened[inner], ndimage.grey_opening(x, footprint=mask)[inner])


@pytest.mark.parametrize("op", OPS[:2])
@pytest.mark.parametrize("footprint", [3, tk.image.disk(4)])
def test_nan_wins(backend, op, footprint):
    x = np.zeros((11, 11), np.float32)
    x[5, 5] = np.nan
    assert np.isnan(op(x, footprint).numpy()).sum() == (9 if np.isscalar(footprint) else footprint.sum())


def test_a_tie_gives_the_gradient_to_the_first_pixel(backend):
    for op in OPS[:2]:
        for footprint in (3, tk.image.disk(1)):
            assert tk.grad(lambda x, op=op, f=footprint: op(x, f))([[5.0, 5, 5]]).tolist() == [[2, 1, 0]]


@pytest.mark.parametrize("op", OPS)
def test_gradients_pass_finite_differences(rng, op):
    with running_on("numpy"):
        for footprint in [
            3,
            (2, 4),
            (1, 30),
            tk.image.disk(2),
            LOPSIDED | LOPSIDED[::-1, ::-1] | np.eye(3, 4, 1, bool),
        ]:
            for shape in [(6, 7), (2, 5, 8, 3)]:
                check_gradients(lambda x, f=footprint: op(x, f), [rng.random(shape)], order=2)


@pytest.mark.parametrize("footprint", [(4, 7), tk.image.disk(3)])
def test_gradient_kernels_match_the_reference(target, rng, footprint):
    x, dy = (random_array(rng, (2, 19, 23, 3)).round(1) for _ in range(2))
    kernels = [
        "FlatMorphology",
        "WindowScatter",
        "Dilation2DWinners" if np.ndim(footprint) == 2 else "MaxPoolWinners",
    ]
    check_kernel(target, lambda: tk.grad(lambda x: tk.image.opening(x, footprint))(x, dy), kernels)


def test_layouts_agree(backend, rng):
    x = random_array(rng, (6, 7), "uint8")
    for op in OPS:
        plain = op(x, LOPSIDED).numpy()
        np.testing.assert_array_equal(op(x[..., None], LOPSIDED.astype(np.uint8)).numpy(), plain[..., None])
        np.testing.assert_array_equal(op(x[None, ..., None], LOPSIDED.tolist()).numpy()[0, ..., 0], plain)
        assert op(np.zeros((0, 6, 7, 3)), 3).shape == (0, 6, 7, 3)
        assert op(np.zeros((0, 7)), LOPSIDED).shape == (0, 7)


def test_disk_is_scikit_images():
    for radius in (0, 1, 4, 15):
        np.testing.assert_array_equal(tk.image.disk(radius), skimage.morphology.disk(radius, bool))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int32"])
def test_erosion2d_equals_scipy(backend, rng, dtype):
    x, filter = rng.integers(0, 256, (9, 11)).astype(dtype), rng.integers(0, 40, (3, 5)).astype(dtype)
    want = ndimage.grey_erosion(x.astype(float), structure=filter[::-1, ::-1], mode="constant", cval=np.inf)
    got = tk.erosion2d(x, filter, 1, "same").numpy()
    np.testing.assert_array_equal(got, (want.clip(0) if dtype[0] == "u" else want).astype(dtype), strict=True)


def test_erosion2d_is_the_dual_of_dilation2d(target, rng):
    x, filter = random_array(rng, (2, 9, 11, 3)), random_array(rng, (2, 3, 3))
    (got,) = results_on(target, lambda: tk.erosion2d(x, filter, (2, 1), "valid", (1, 2)), ["Dilation2D"])
    np.testing.assert_array_equal(
        got, -tk.dilation2d(-x, filter[::-1, ::-1], (2, 1), "valid", (1, 2)).numpy()
    )


def test_erosion2d_gradients_pass_finite_differences(rng):
    with running_on("numpy"):
        arrays = [rng.random((2, 6, 7, 3)), rng.random((2, 3, 3))]
        check_gradients(lambda x, filter: tk.erosion2d(x, filter, (1, 2), "same"), arrays, order=2)


GREY = np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tk.image.dilate(GREY, 0), ValueError, "dilate: the footprint's size must be at least 1"),
        (lambda: tk.image.erode(GREY, 2.5), ValueError, "erode: the footprint's size must be an integer"),
        (lambda: tk.image.opening(GREY, (1, 2, 3)), ValueError, "opening: .* must have 2 entries"),
        (lambda: tk.image.closing(GREY, GREY), ValueError, "closing: footprint must have a true entry"),
        (lambda: tk.image.dilate(GREY, GREY + 2), ValueError, "dilate: footprint must hold only 0 and 1"),
        (lambda: tk.image.dilate(GREY, "disk"), TypeError, "dilate: footprint must be a size or"),
        (lambda: tk.image.dilate(GREY, [True, True]), TypeError, "dilate: footprint must be a size or"),
        (lambda: tk.image.erode(GREY[0], 3), ValueError, "erode: images must have rank"),
        (lambda: tk.image.disk(-1), ValueError, "disk: radius must be from 0 to 4096"),
        (
            lambda: tk.erosion2d(GREY[..., None], GREY, 1, "same"),
            ValueError,
            "erosion2d: filter must have rank 3",
        ),
        (lambda: tk.erosion2d(GREY > 0, GREY > 0, 1, "same"), TypeError, "erosion2d: .* both be bool"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("width", [1, 31, 32, 45])
def test_int16_runs_in_c(target, width, rng):
    if target == "opencl":
        pytest.skip("this is for the C kernels' keys")
    x = rng.integers(-(2**15), 2**15, (2, 9, width, 1), np.int16)
    uneven = rng.integers(-(2**15), 2**15, (3, 2, 1), np.int16)
    filters = [uneven, *(np.full((3, 7, 1), level, np.int16) for level in (0, 20000, -20000, -(2**15)))]
    for op in (tk.image.dilate, tk.image.erode):
        for footprint in (3, 5, (7, 9), tk.image.disk(2)):
            check_kernel(target, lambda op=op, footprint=footprint: op(x, footprint))
    for pad in ("same", 4):
        for filter in filters:
            check_kernel(target, lambda pad=pad, filter=filter: tk.dilation2d(x, filter, 1, pad))
        for size, stride in ((3, 1), (2, 2), (7, 2)):
            window = (size, stride, pad)
            check_kernel(target, lambda window=window: tk.max_pool(x, *window))
            check_kernel(target, lambda window=window: tk.avg_pool(x, *window), atol=0.01)
    check_kernel(target, lambda: tk.max_pool3d(x, 3, 1, "same"))
    check_kernel(target, lambda: tk.dilation2d(x, np.zeros((3, 3, 1), np.float32), 1, "same"))
