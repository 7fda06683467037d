import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import check_gradients, check_kernel, random_array, results_on
from windows import windows

import tensorkit as tk

DTYPES = ["float32", "uint8", "uint16"]
seeds = st.integers(0, 1000)


def filter_shape(window):
    return (*window[1], window[0][-1])


@given(windows(2, longest=90), st.sampled_from(DTYPES), st.booleans())
def test_any_filter_matches_the_reference(target, window, dtype, float_filter):
    rng = np.random.default_rng(0)
    x, filter = (
        random_array(rng, window[0], dtype),
        random_array(rng, filter_shape(window), "float32" if float_filter else dtype),
    )
    filter = filter if filter.dtype == "float32" else filter // 8
    check_kernel(target, lambda: tk.dilation2d(x, filter, *window[2:]), ["Dilation2D"], rtol=0, atol=0)


@given(windows(2, longest=90, most_taps=20), st.sampled_from(DTYPES), st.sampled_from([0, 3]))
def test_flat_rectangles_match_the_reference(target, window, dtype, level):
    x, filter = (
        random_array(np.random.default_rng(0), window[0], dtype),
        np.full(filter_shape(window), level, dtype),
    )
    check_kernel(target, lambda: tk.dilation2d(x, filter, *window[2:]), rtol=0, atol=0)


@given(windows(2, longest=90, most_taps=12), st.sampled_from(DTYPES), seeds)
def test_flat_outlines_match_the_reference(target, window, dtype, seed):
    rng = np.random.default_rng(seed)
    x, outline = random_array(rng, window[0], dtype), rng.random((*window[1], 1)) < 0.8
    filter = np.broadcast_to(np.where(outline, 0.5, -np.inf), filter_shape(window))
    check_kernel(target, lambda: tk.dilation2d(x, filter, *window[2:]), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [3, 7, 21])
def test_flat_rectangles_match_scipy(target, rng, dtype, size):
    x = random_array(rng, (300, 131, 3), dtype)
    (got,) = results_on(target, lambda: tk.dilation2d(x, np.zeros((size, size, 3), dtype), 1, "same"))
    np.testing.assert_array_equal(got, ndimage.maximum_filter(x, (size, size, 1), mode="nearest"))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 1), ("float32", 3), ("uint8", 1), ("uint8", 3)])
def test_every_width_across_the_vector_length(target, rng, flat, dtype, channels):
    filter = random_array(rng, (2, 3, channels), dtype) * (not flat)
    for width in [*range(1, 35), 63, 64, 65, 129, 170]:
        x = random_array(rng, (3, width, channels), dtype)
        check_kernel(target, lambda x=x: tk.dilation2d(x, filter, 1, "same"), rtol=0, atol=0)


@given(windows(2, longest=90), st.sampled_from(["finite", "flat", "holes", "wild"]), st.booleans(), seeds)
def test_values_and_gradients_with_ties_and_special_values(target, window, kind, special, seed):
    rng = np.random.default_rng(seed)
    x, filter = (
        random_array(rng, window[0]).round(1),
        random_array(rng, filter_shape(window)).round(1) * (kind != "flat"),
    )
    if special:
        x = np.where(rng.random(x.shape) < 0.05, rng.choice([np.nan, np.inf, -np.inf], x.shape), x)
    if kind in ("holes", "wild"):
        odd = rng.choice([-np.inf] if kind == "holes" else [np.nan, np.inf, -np.inf], filter.shape)
        filter = np.where(rng.random(filter.shape) < 0.2, odd, filter)
    dy = random_array(rng, tk.dilation2d(x, filter, *window[2:]).shape)

    def everything():
        y, gradients = tk.value_and_grads(lambda x, k: tk.dilation2d(x, k, *window[2:]))([x, filter], dy)
        return [y, *gradients]

    check_kernel(target, everything, atol=1e-4)


def test_the_gradients_are_the_adjoint(backend, rng):
    x, filter, dy = (random_array(rng, shape) for shape in [(2, 9, 30, 3), (17, 17, 3), (2, 5, 15, 3)])
    y, (dx, dfilter) = tk.value_and_grads(lambda x, k: tk.dilation2d(x, k, 2, "same"))([x, filter], dy)
    assert np.vdot(y.numpy(), dy) == pytest.approx(
        np.vdot(x, dx.numpy()) + np.vdot(filter, dfilter.numpy()), abs=1e-3
    )


@pytest.mark.parametrize("options", [(1, "same"), ((2, 1), "valid", (1, 2)), (2, 2)])
def test_gradients_match_finite_differences(rng, options):
    check_gradients(
        lambda x, k: tk.dilation2d(x, k, *options), [rng.random((2, 5, 6, 3)), rng.random((3, 3, 3))], order=3
    )


def test_tensorflow_js_gradient_kernels_answer_by_name(backend, rng):
    x, filter, dy = (random_array(rng, shape) for shape in [(1, 4, 5, 2), (2, 2, 2), (1, 4, 5, 2)])
    expected = tk.grads(lambda x, k: tk.dilation2d(x, k, 1, "same"))([x, filter], dy)
    for name, want in zip(["Dilation2DBackpropInput", "Dilation2DBackpropFilter"], expected, strict=True):
        got = tk.engine.run_kernel(name, {"x": x, "filter": filter, "dy": dy}, {"strides": 1, "pad": "same"})
        assert got.tolist() == want.tolist()


def test_an_edited_filter_is_seen(backend):
    x, filter = np.float32([[[1], [2]]]), np.zeros((1, 2, 1), "float32")
    assert tk.dilation2d(x, filter, 1, "valid").item() == 2
    filter[0, 0] = 5
    assert tk.dilation2d(x, filter, 1, "valid").item() == 6


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_signed_integers_keep_their_dtype_and_saturate(dtype):
    limits = np.iinfo(dtype)
    y = tk.dilation2d(
        np.array([[[limits.max - 1, limits.min + 1]]], dtype), np.array([[[5, -5]]], dtype), 1, "same"
    )
    assert (y.dtype, y.tolist()) == (dtype, [[[limits.max, limits.min]]])


def test_a_filter_with_other_channels_is_refused():
    with pytest.raises(ValueError, match=r"^dilation2d: filter must have the 3 channels of x"):
        tk.dilation2d(np.ones((4, 4, 3)), np.ones((2, 2, 1)), 1, "same")


@pytest.mark.parametrize("name", ["x", "filter"])
@pytest.mark.parametrize("other", ["uint8", "int32", "float32"])
def test_a_complex_input_is_refused_by_name(name, other):
    inputs = {"x": np.ones((2, 2, 1), other), "filter": np.ones((1, 1, 1), other)}
    with pytest.raises(TypeError, match=rf"^dilation2d: {name} must be real"):
        tk.dilation2d(**{**inputs, name: inputs[name] * 1j}, strides=1, pad="same")


@pytest.mark.parametrize(("channels", "width"), [(1, 2100), (3, 830), (5, 300), (32, 75), (1, 131), (3, 140)])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((3, 3), (1, "same")),
        ((5, 4), (1, "valid")),
        ((1, 2), (1, 2)),
        ((4, 3), ((1, 2), "same")),
        ((2, 3), ((2, 1), "same", 2)),
    ],
    ids=str,
)
def test_rows_of_several_strips(target, rng, channels, width, size, options):
    x, filter = random_array(rng, (2, 13, width, channels)), random_array(rng, (*size, channels))
    x[0, 6, width // 2], x[1, 3, -1], x[1, 7:, :9] = np.nan, np.inf, -np.inf
    dy = rng.integers(-9, 9, tk.dilation2d(x, filter, *options).shape).astype("float32")  # its sums are exact
    dy[0, 1, 20, 0] = np.inf

    def all_three():
        y, gradients = tk.value_and_grads(lambda x, k: tk.dilation2d(x, k, *options))([x, filter], dy)
        return [y, *gradients]

    check_kernel(target, all_three, rtol=0, atol=0)
