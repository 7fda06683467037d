import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TARGETS, check_gradients, check_kernel, random_array, results_on

import tensorkit as tk

MODES = [(False, False), (True, False), (False, True)]
CHANNELS = [1, 2, 3, 4, 5, 8, 17]
DTYPES = ["float32", "uint8", "uint16"]
TOP = {"float32": 1, "uint8": 255, "uint16": 65535}

shapes = st.tuples(st.integers(1, 2), st.integers(1, 9), st.integers(1, 40), st.sampled_from(CHANNELS))
sizes = st.tuples(st.integers(1, 12), st.integers(1, 40))


@given(shapes, sizes, st.sampled_from(MODES), st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_bilinear_matches_the_reference(target, shape, size, mode, dtype, out_dtype):
    x = random_array(np.random.default_rng(0), shape, dtype)
    tolerance = 1e-6 * TOP[dtype] if out_dtype == "float32" else 1
    check_kernel(target, lambda: tk.image.resize_bilinear(x, size, *mode, dtype=out_dtype), atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_width_across_the_vector_length(target, rng, dtype, channels):
    for width in range(1, 35):
        x = random_array(rng, (2, (7 * width + 4) // 5, channels), dtype)
        check_kernel(
            target,
            lambda x=x, w=width: tk.image.resize_bilinear(x, (3, w), False, True),
            atol=1e-6 * TOP[dtype],
        )


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("size", [(20, 37), (50, 301), (3, 5)])
def test_integer_results_are_the_rounded_float_ones(target, rng, dtype, size):
    x = random_array(rng, (31, 97, 3), dtype)
    (exact,) = results_on("numpy", lambda: tk.image.resize_bilinear(x, size, dtype="float64"))
    (got,) = results_on(target, lambda: tk.image.resize_bilinear(x, size, dtype=dtype))
    assert np.abs(got - exact).max() <= 0.5 + 1e-6 * TOP[dtype]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_halving_is_the_mean_of_each_block(target, rng, dtype, channels):
    for width in (1, 2, 7, 16, 33, 70):
        x = random_array(rng, (2, 10, 2 * width, channels), dtype)
        mean = x.reshape(2, 5, 2, width, 2, channels).mean((2, 4))
        (got,) = results_on(
            target, lambda x=x, w=width: tk.image.resize_bilinear(x, (5, w), False, True, dtype=dtype)
        )
        np.testing.assert_allclose(got, mean.round() if dtype == "uint8" else mean, atol=1e-6)


@given(shapes, sizes, st.sampled_from(MODES), st.sampled_from(DTYPES))
def test_nearest_matches_the_reference(target, shape, size, mode, dtype):
    x = random_array(np.random.default_rng(0), shape, dtype)
    check_kernel(target, lambda: tk.image.resize_nearest_neighbor(x, size, *mode), rtol=0, atol=0)


RESIZES = [tk.image.resize_bilinear, tk.image.resize_nearest_neighbor]


@given(st.sampled_from(RESIZES), shapes, sizes, st.sampled_from(MODES))
def test_the_gradient_is_the_adjoint(target, resize, shape, size, mode):
    rng = np.random.default_rng(0)
    x, dy = random_array(rng, shape), random_array(rng, (shape[0], *size, shape[3]))

    def both():
        return tk.value_and_grad(lambda x: resize(x, size, *mode))(x, dy)

    check_kernel(target, both, atol=1e-4)
    y, dx = results_on(target, both)
    assert np.vdot(y, dy) == pytest.approx(np.vdot(x, dx), abs=1e-3)


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("mode", MODES)
def test_gradients_match_finite_differences(rng, resize, mode):
    check_gradients(lambda x: resize(x, (7, 3), *mode), [rng.random((2, 4, 5, 3))], order=3)


def test_nearest_has_a_complex_gradient(backend):
    doubled = tk.grad(lambda x: tk.image.resize_nearest_neighbor(x, (1, 4)))
    dx = doubled([[[1j], [2j]]], [[[1], [2j], [3 - 1j], [4]]])
    assert (dx.dtype, dx.tolist()) == ("complex64", [[[1 + 2j], [7 - 1j]]])


def test_the_gradient_kernel_takes_its_size_from_dy():
    inputs = {"dy": np.ones((1, 4, 4, 1), "float32"), "images": np.zeros((1, 2, 2, 1), "uint8")}
    dx = tk.engine.run_kernel("ResizeBilinearGrad", inputs, {"half_pixel_centers": True})
    assert dx.tolist() == [[[[4], [4]], [[4], [4]]]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.ones((2, 2)), (2, 2)), ValueError, r"images must have rank 3 or 4, got shape \(2, 2\)"),
        ((np.ones((2, 2, 1)), (0, 2)), ValueError, "size must be at least 1"),
        ((np.ones((2, 2, 1)), (2, 2.5)), ValueError, "size must be an integer"),
        ((np.ones((2, 2, 1)), (2, 2, 2)), ValueError, "size must have 2 entries"),
        ((np.ones((2, 2, 1)), "22"), TypeError, r"size must be \(height, width\)"),
        ((np.ones((2, 2, 1)), (2, 2), True, True), ValueError, "align_corners and half_pixel_centers"),
        ((np.ones((2, 2, 1), complex), (2, 2)), TypeError, "images must be real"),
        ((np.ones((2, 2, 1)), (2**30, 2**30)), MemoryError, "a float32 result"),
        (("photo.png", (2, 2)), TypeError, "values must be numbers"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=f"^resize_bilinear: {message}"):
        tk.image.resize_bilinear(*arguments)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8])
def test_mild_scales_across_the_vector_length(target, rng, dtype, channels):
    """From taps that all lie within two vectors of the row to some that just do not."""
    for width, scale in itertools.product((3, 16, 33, 101), (0.51, 0.55, 0.63, 0.7, 0.9, 1.3)):
        x = random_array(rng, (2, 7, width, channels), dtype)
        if dtype == "float32":
            x[0, 3, 0], x[1, -1, -1] = np.nan, np.inf
        for size in [(height, round(width * scale)) for height in (4, 9)]:
            check_kernel(
                target,
                lambda x=x, size=size: tk.image.resize_bilinear(x, size, False, True, dtype=dtype),
                atol=1e-5 if dtype == "float32" else 1,
            )


@pytest.mark.parametrize("isa", [target for target in TARGETS if target.startswith("cpu")])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_bytes_blend_exactly_across(isa, channels):
    """Wherever a float32 holds the blend, and so in flat areas and at ties."""
    rng = np.random.default_rng(0)
    for width, out in [(30, 20), (41, 123), (100, 70), (700, 1001), (3000, 2133), (50, 17)]:
        x = rng.integers(0, 256, (2, width, channels), "uint8")
        x[1] = x[1, :1]
        (got,) = results_on(isa, lambda x=x, out=out: tk.image.resize_bilinear(x, (2, out), False, True))
        want = tk.image.resize_bilinear(tk.tensor(x, dtype="float64"), (2, out), False, True).numpy()
        np.testing.assert_allclose(got, want, rtol=0, atol=4e-5)
        np.testing.assert_array_equal(got[1], np.broadcast_to(x[1, :1], got[1].shape))
