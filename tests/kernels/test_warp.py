import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import check_gradients, check_kernel, random_array, results_on

import tensorkit as tk

FILL_MODES = ["constant", "reflect", "wrap", "nearest"]
INTERPOLATIONS = ["nearest", "bilinear"]
DTYPES = ["float32", "uint8", "uint16", "int16"]
TOP = {"float32": 1, "uint8": 255, "uint16": 65535, "int16": 32767}
IDENTITY = np.array([1, 0, 0, 0, 1, 0, 0, 0], "float32")

shapes = st.tuples(
    st.integers(1, 2), st.integers(1, 20), st.integers(1, 40), st.sampled_from([1, 2, 3, 4, 5, 17])
)
sizes = st.tuples(st.integers(1, 40), st.integers(1, 150))
options = st.tuples(
    st.sampled_from(INTERPOLATIONS), st.sampled_from(FILL_MODES), st.sampled_from([0, 7]), sizes
)
seeds = st.integers(0, 1000)


def random_matrices(rng, count):
    """Mostly projective; some are affine, and some read whole pixels."""
    matrices = IDENTITY * rng.choice([0.2, 1]) + rng.normal(size=(count, 8)) * [
        0.3,
        0.3,
        3,
        0.3,
        0.3,
        3,
        2e-3,
        2e-3,
    ]
    matrices[:, 6:] *= rng.random() < 0.7
    return (matrices.round() if rng.random() < 0.15 else matrices).astype("float32")


@given(shapes, options, st.sampled_from(DTYPES), st.sampled_from(DTYPES), seeds)
def test_matches_the_reference(target, shape, options, dtype, out_dtype, seed):
    rng = np.random.default_rng(seed)
    x, matrices = random_array(rng, shape, dtype), random_matrices(rng, rng.choice([1, shape[0]]))
    tolerance = 3e-6 * TOP[dtype] if out_dtype == "float32" else 1
    check_kernel(target, lambda: tk.image.transform(x, matrices, *options, dtype=out_dtype), atol=tolerance)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("dtype", "channels"), [("float32", 1), ("float32", 3), ("uint8", 1), ("uint8", 3)])
def test_every_width_across_the_vector_length(target, rng, interpolation, dtype, channels):
    for width in [*range(1, 35), 128, 131]:
        x, matrix = (
            random_array(rng, (6, width, channels), dtype),
            IDENTITY + np.float32([0, 0.1, 0.3, 0.02, 0, 0, 0, 0]),
        )
        tolerance = 1 if dtype == "uint8" and interpolation == "bilinear" else 1e-5
        check_kernel(
            target, lambda x=x, m=matrix: tk.image.transform(x, m, interpolation, dtype=dtype), atol=tolerance
        )


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
def test_bytes_are_the_rounded_float_result(target, rng, channels):
    x, matrix = (
        random_array(rng, (60, 200, channels), "uint8"),
        np.float32([0.9, 0.1, 2, -0.1, 0.9, 9, 1e-4, 0]),
    )
    (exact,) = results_on("numpy", lambda: tk.image.transform(x, matrix, "bilinear"))
    (got,) = results_on(target, lambda: tk.image.transform(x, matrix, "bilinear", dtype="uint8"))
    assert np.abs(got - exact).max() <= 0.53


@given(shapes, options, seeds)
def test_gradients_match_the_reference_and_the_adjoint(target, shape, options, seed):
    rng = np.random.default_rng(seed)
    x, matrices = random_array(rng, shape), random_matrices(rng, rng.choice([1, shape[0]]))
    dy = random_array(rng, (shape[0], *options[3], shape[3]))

    def gradients():
        return tk.grads(lambda x, m: tk.image.transform(x, m, *options))([x, matrices], dy)

    kernels = ["TransformImageGrad", *["TransformMatrixGrad"] * (options[0] == "bilinear")]
    (dx, dm), (want_dx, want_dm) = (
        results_on(target, gradients, kernels),
        results_on("numpy", gradients, kernels),
    )
    np.testing.assert_allclose(dx, want_dx, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(dm, want_dm, rtol=1e-3, atol=1e-4 * np.abs(want_dm).max())
    (y,) = results_on(target, lambda: tk.image.transform(x, matrices, *options[:2], 0, options[3]))
    assert np.vdot(y.astype(float), dy) == pytest.approx(np.vdot(x.astype(float), dx), abs=1e-2)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_the_matrix_gradient_reads_integers(target, rng, dtype, channels):
    x, matrix = random_array(rng, (20, 33, channels), dtype), np.float32([0.9, 0.1, 2, -0.1, 0.9, 3, 1e-3, 0])
    gradient = tk.grad(lambda m: tk.image.transform(x, m, "bilinear"))
    check_kernel(target, lambda: gradient(matrix), ["TransformMatrixGrad"], rtol=1e-3)


@pytest.mark.parametrize("fill_mode", FILL_MODES)
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize("matrices", [1, 2])
def test_gradients_match_finite_differences(rng, interpolation, fill_mode, matrices):
    matrix = IDENTITY + rng.normal(size=(matrices, 8)) * [0.3, 0.3, 2, 0.3, 0.3, 2, 0.01, 0.01]
    check_gradients(
        lambda x, m: tk.image.transform(x, m, interpolation, fill_mode, 0.5, (6, 7)),
        [rng.random((2, 4, 5, 3)), matrix],
        order=2,
        step=1e-7,
        tolerance=1e-5,
    )


@pytest.mark.parametrize("channels", [1, 3, 9])
def test_infinities_stay_where_they_are(target, rng, channels):
    x = random_array(rng, (9, 150, channels))
    x[rng.random(x.shape) < 0.1] = np.inf
    np.testing.assert_array_equal(
        results_on(target, lambda: tk.image.transform(x, IDENTITY, "bilinear"))[0], x
    )


def test_integer_matrices_and_a_missing_batch_axis_are_taken():
    assert tk.image.transform([[[1], [2]]], [1, 0, 1, 0, 1, 0, 0, 0], fill_value=9).tolist() == [[[2], [9]]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"transforms": np.ones((3, 8))}, ValueError, r"transforms must have shape \(2, 8\)"),
        ({"transforms": np.eye(3)}, ValueError, "transforms must have shape"),
        ({"interpolation": "area"}, ValueError, "interpolation must be one of"),
        ({"fill_value": "0"}, TypeError, "fill_value must be a real number"),
        ({"output_shape": (0, 3)}, ValueError, "output_shape must be at least 1"),
        ({"output_shape": (1, 2**23 + 1)}, ValueError, "output_shape must be at most"),
        ({"dtype": "bool"}, TypeError, "dtype must be an integer or float"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=f"^transform: {message}"):
        tk.image.transform(**{"image": np.ones((2, 3, 3, 1)), "transforms": IDENTITY, **changes})


def turn(degrees, scale, tilt, height, width):
    c, s = scale * np.cos(np.radians(degrees)), scale * np.sin(np.radians(degrees))
    x, y = width / 2, height / 2
    return np.float32([c, -s, x - c * x + s * y, s, c, y - s * x - c * y, tilt / width, -tilt / height])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(
    "fill", [("constant", 0), ("constant", 7), ("constant", 0.5), ("reflect", 0), ("wrap", 0)], ids=str
)
def test_grey_tiles_at_any_angle(target, rng, dtype, interpolation, fill):
    """Among them are tiles inside, across an edge and outside, and some whose taps are too far apart."""
    turns = [(0, 1, 0), (90, 1, 0), (45, 1.37, 0), (200, 0.4, 0), (-10, 1, 0.1), (130, 1.3, 0.6), (0, 1.9, 2)]
    matrices = np.stack([turn(*options, 150, 210) for options in turns])
    x = random_array(rng, (len(turns), 150, 210, 1), dtype)
    if dtype == "float32":
        x[:, 70, 100], x[:, 0, 3], x[:, -1, -1] = np.inf, np.nan, -np.inf
    tolerance = 0 if interpolation == "nearest" else 1 if dtype == "uint8" else 1e-5
    for size in [(171, 259), (33, 9)]:
        check_kernel(
            target,
            lambda size=size: tk.image.transform(x, matrices, interpolation, *fill, size, dtype=dtype),
            atol=tolerance,
        )


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_grey_bytes_are_the_rounded_float_result_under_any_signs(target, rng, interpolation):
    """The signs say which pixel of a 2x2 block reads furthest up, and which furthest left."""
    matrices = np.float32(
        [
            [1.2 * a, 0.7 * b, 70.3 - 42 * a - 24 * b, 0.6 * c, 1.3 * d, 70.1 - 21 * c - 45 * d, 0, 0]
            for a, b, c, d in itertools.product([-1, 1], repeat=4)
        ]
        + [[1, 0, shift, 0, 1, shift, 0, 0] for shift in (-1e-6, 1 - 1e-5, -20.5)]  # at a pixel's edge
    )
    x = 255 * rng.integers(0, 2, (len(matrices), 140, 140, 1), "uint8")
    warp = functools.partial(tk.image.transform, x, matrices, interpolation, output_shape=(70, 130))
    (exact,), (got,) = results_on("numpy", warp), results_on(target, lambda: warp(dtype="uint8"))
    assert np.abs(got - exact).max() <= 0.53
