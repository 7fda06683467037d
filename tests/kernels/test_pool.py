import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_gradients, check_kernel, random_array, results_on, signed_noise
from windows import windows

import tensorkit as tk

DTYPES = ["float32", "uint8", "uint16"]


def pool(name, x, window):
    _, taps, strides, pad, dilations = window
    attrs = {"filter_size": taps, "strides": strides, "pad": pad, "dilations": dilations}
    return tk.engine.run_kernel(name + "3D" * (len(taps) == 3), {"x": x}, attrs)


@given(st.sampled_from(["AvgPool", "MaxPool"]), windows(2) | windows(3), st.sampled_from(DTYPES))
def test_matches_the_reference(target, name, window, dtype):
    x = random_array(np.random.default_rng(0), window[0], dtype)
    check_kernel(target, lambda: pool(name, x, window), atol=1e-6)


@given(st.sampled_from(["AvgPool", "MaxPool"]), windows(2) | windows(3))
def test_the_gradient_is_the_adjoint(target, name, window):
    rng = np.random.default_rng(0)
    x = random_array(rng, window[0]).round(1)  # ties too
    dy = random_array(rng, pool(name, x, window).shape)

    def both():
        return tk.value_and_grad(lambda x: pool(name, x, window))(x, dy)

    check_kernel(target, both)
    y, dx = results_on(target, both)
    assert np.vdot(np.nan_to_num(y, neginf=0), dy) == pytest.approx(np.vdot(x, dx), abs=1e-3)


@pytest.mark.parametrize("op", [tk.avg_pool3d, tk.max_pool3d])
@pytest.mark.parametrize(("channels", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
def test_every_width_across_the_vector_length(target, rng, op, channels, stride):
    for width in [*range(1, 35), 70, 150, 200]:
        x = random_array(rng, (2, 3, width, channels))
        check_kernel(
            target,
            lambda x=x: tk.value_and_grad(lambda x: op(x, 3, stride, "same"))(x, op(x, 3, stride, "same")),
        )


@pytest.mark.parametrize("op", [tk.avg_pool3d, tk.max_pool3d])
@pytest.mark.parametrize("size", [(40, 2, 2), (2, 40, 2), (2, 2, 40), (1, 20, 20)])
@pytest.mark.parametrize("stride", [1, 7])
def test_long_windows(target, rng, op, size, stride):
    x = random_array(rng, (*(n + 5 for n in size), 3))
    dy = random_array(rng, op(x, size, stride, "same").shape)
    check_kernel(target, lambda: tk.value_and_grad(lambda x: op(x, size, stride, "same"))(x, dy), atol=1e-4)


@pytest.mark.parametrize("op", [tk.avg_pool, tk.max_pool])
def test_a_window_far_larger_than_its_input_costs_nothing(backend, op):
    x = np.float32([[[1], [5]]])
    assert op(x, (2**15, 2**15), 1, "same").tolist() == [[[5 if op is tk.max_pool else 3]] * 2]
    assert op(x, 1, 2**30, "same").tolist() == [[[1]]]


@given(windows(2) | windows(3))
def test_nan_wins_every_maximum(target, window):
    rng = np.random.default_rng(0)
    x = rng.choice(
        np.float32([np.nan, -np.nan, np.inf, -np.inf, 1, -2]),
        window[0],
        p=[0.02, 0.02, 0.02, 0.3, 0.32, 0.32],
    )
    dy = random_array(rng, pool("MaxPool", x, window).shape)
    check_kernel(target, lambda: tk.value_and_grad(lambda x: pool("MaxPool", x, window))(x, dy))


@pytest.mark.parametrize("op", [tk.avg_pool, tk.max_pool, tk.avg_pool3d, tk.max_pool3d])
@pytest.mark.parametrize("options", [(2, 1, "same"), (3, 2, 1, "ceil")])
def test_gradients_match_finite_differences(rng, op, options):
    check_gradients(lambda x: op(x, *options), [rng.random((3, 4, 5, 2))], order=3)


def test_the_public_gradient_is_the_tapes(backend, rng):
    x, dy = random_array(rng, (2, 3, 4, 5, 2)), random_array(rng, (2, 2, 2, 3, 2))
    expected = tk.grad(lambda x: tk.avg_pool3d(x, 3, 2, "same"))(x, dy)
    assert tk.avg_pool3d_grad(dy, x, 3, 2, "same").tolist() == expected.tolist()


@pytest.mark.parametrize("taps", [3, 17])
def test_any_winners_are_safe(target, rng, taps):
    x = random_array(rng, (2, 6, 21, 3))
    winners = rng.integers(-300, 300, x.shape).astype("uint8" if taps == 3 else "int32")
    attrs = {"rank": 2, "filter_size": taps, "strides": 1, "pad": "same"}
    for name in ("WindowScatter", "WindowTapSum"):
        check_kernel(
            target, lambda name=name: tk.engine.run_kernel(name, {"dy": x, "winners": winners, "x": x}, attrs)
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, 3), 2, 1, "same"), r"x must have rank 4 or 5, got shape \(2, 3\)"),
        (((2, 2, 2, 1), 0, 1, "same"), "filter_size must be at least 1"),
        (((2, 2, 2, 1), 2, (1, 1), "same"), "strides must have 3 entries"),
        (((2, 2, 2, 1), 2, 1, "SAME"), "pad must be one of 'valid', 'same'"),
        (((2, 2, 2, 1), 2, 1, -1), "pad must be at least 0"),
        (((2, 2, 2, 1), 2, 1, [[1, 0]] * 5), r"pad must be \[0, 0\] for the batch"),
        (((2, 2, 2, 1), 2, 1, "same", "ceil"), "dim_rounding_mode needs a numeric pad"),
        (((2, 2, 2, 1), 2, 1, "same", None, "NCDHW"), "data_format must be 'NDHWC'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=f"^avg_pool3d: {message}"):
        tk.avg_pool3d(np.ones(arguments[0]), *arguments[1:])


def test_the_gradient_kernel_checks_dy():
    with pytest.raises(ValueError, match=r"^avg_pool3d_grad: dy must have shape \(1, 1, 1, 1\)"):
        tk.avg_pool3d_grad(np.ones((2, 2, 2, 1)), np.ones((2, 2, 2, 1)), 2, 2, "valid")


@pytest.mark.parametrize("channels", [2, 5, 8, 15, 16, 17, 40])
@pytest.mark.parametrize(
    "options", [(2, 2, "valid"), (3, 2, "same"), (3, 1, "same"), ((1, 2, 3), 3, 1)], ids=str
)
def test_small_averages_of_features(target, rng, channels, options):
    for width in (3, 9):
        x = random_array(rng, (2, 4, 23, width, channels))
        x[1, 2, 5, 1, -1], x[0, 0, 20, 2, 0] = np.nan, np.inf
        dy = random_array(rng, tk.avg_pool3d(x, *options).shape)
        dy[0, 0, 3, 0, -1] = np.inf
        check_kernel(
            target, lambda x=x, dy=dy: tk.value_and_grad(lambda x: tk.avg_pool3d(x, *options))(x, dy)
        )


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int16"])
@pytest.mark.parametrize(
    ("shape", "size", "strides"),
    [
        ((700, 4, 1), (350, 2), (350, 2)),
        ((700, 3, 2), (700, 3), 1),
        ((4, 700, 1), (2, 350), (2, 350)),
        ((45, 83, 3), (19, 5), (7, 4)),
        ((45, 83, 3), (9, 18), 2),
    ],
    ids=str,
)
def test_large_maxima_with_strides(target, rng, dtype, shape, size, strides):
    x = signed_noise(rng, (2, *shape), dtype)
    if dtype == "float32":
        x[1, -1, -1, -1], x[0, :2] = np.nan, -np.inf
    for pad in ("valid", "same"):
        check_kernel(target, lambda pad=pad: tk.max_pool(x, size, strides, pad), rtol=0, atol=0)
