import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TARGETS, check_gradients, check_kernel, results_on

import tensorkit as tk
from tensorkit.core import steps
from tensorkit.geometry.conv import FORWARD, TO_FILTER, TO_INPUT

OPS = {
    "conv1d": lambda x, w, strides, pad, dilations: tk.conv1d(x, w, strides, pad, dilation=dilations),
    "conv2d": lambda x, w, strides, pad, dilations: tk.conv2d(x, w, strides, pad, dilations=dilations),
    "conv3d": lambda x, w, strides, pad, dilations: tk.conv3d(x, w, strides, pad, dilations=dilations),
    "depthwise": lambda x, w, strides, pad, dilations: tk.depthwise_conv2d(
        x, w, strides, pad, dilations=dilations
    ),
}
KERNELS = dict(zip(OPS, zip(FORWARD, TO_INPUT, TO_FILTER, strict=True), strict=True))


def whole_numbers(rng, shape):
    """Small enough that float32 sums them exactly in any order."""
    return rng.integers(-3, 4, shape).astype("float32")


def with_gradients(op, x, w, *options):
    """A function that gives the result and both gradients, for a fixed dy."""

    def f(x, w):
        return OPS[op](x, w, *options)

    with tk.use_backend("numpy"):
        dy = whole_numbers(np.random.default_rng(1), f(x, w).shape)
    return lambda: [f(x, w), *tk.grads(f)([x, w], dy)]


def check_exactly(target, op, x_shape, w_shape, *options):
    rng = np.random.default_rng(0)
    f = with_gradients(op, whole_numbers(rng, x_shape), whole_numbers(rng, w_shape), *options)
    check_kernel(target, f, KERNELS[op], rtol=0, atol=0)


@st.composite
def convolutions(draw, rank):
    def each(least, most):
        return [draw(st.integers(least, most)) for _ in range(rank)]

    taps, dilations, strides = each(1, 4 if rank < 3 else 3), each(1, 3), each(1, 4)
    sizes = [*each(1, 7)[1:], draw(st.integers(1, 45 if rank < 3 else 12))]
    channels, filters = (draw(st.sampled_from([1, 2, 3, 5, 8, 17, 36])) for _ in range(2))
    pad = "same"
    if draw(st.booleans()):
        pairs = list(zip(each(0, 5), each(0, 5), strict=True))
        sizes = [
            max(n, (t - 1) * d + 1 - sum(p)) for n, t, d, p in zip(sizes, taps, dilations, pairs, strict=True)
        ]
        pad = [(0, 0), *pairs, (0, 0)]
    return (draw(st.integers(1, 2)), *sizes, channels), (*taps, channels, filters), strides, pad, dilations


@pytest.mark.parametrize(("op", "rank"), [("conv1d", 1), ("conv2d", 2), ("conv3d", 3)])
@settings(max_examples=20)
@given(data=st.data())
def test_any_convolution_and_its_gradients_are_exact(target, op, rank, data):
    check_exactly(target, op, *data.draw(convolutions(rank)))


@given(convolutions(3))
def test_any_convolution_of_a_grey_volume_and_its_gradients_are_exact(target, case):
    x, w, *options = case
    check_exactly(target, "conv3d", (*x[:4], 1), (*w[:3], 1, 1), *options)


@pytest.mark.parametrize(
    ("op", "x", "w", "strides"),
    [
        ("conv2d", (2, 75, 4, 1), (3, 3, 1, 1), 1),
        ("depthwise", (2, 75, 9, 3), (4, 2, 3, 1), 2),
        ("conv3d", (1, 3, 70, 5, 1), (3, 3, 3, 1, 1), 1),
        ("conv2d", (1, 30, 200, 1), (25, 27, 1, 1), 1),
        ("depthwise", (1, 60, 70, 20), (49, 47, 20, 1), 2),
    ],
)
def test_short_rows_and_many_taps_of_one_channel_are_exact(target, op, x, w, strides):
    check_exactly(target, op, x, w, strides, "same", 1)


@pytest.mark.parametrize(
    ("op", "taps"), [("conv3d", (31, 31, 31)), ("conv2d", (171, 171)), ("depthwise", (171, 171))]
)
def test_a_long_grey_filter_does_not_drift(target, op, taps):
    x, w = np.ones((1, *(n + 20 for n in taps), 1), "float32"), np.full((*taps, 1, 1), 0.1, "float32")
    (y,) = results_on(target, lambda: OPS[op](x, w, 1, "valid", 1))
    np.testing.assert_allclose(y, w.sum(dtype="float64"), rtol=2e-5)


@given(convolutions(2), st.sampled_from([1, 1, 1, 2, 9]))
def test_any_depthwise_convolution_and_its_gradients_are_exact(target, case, multiplier):
    x, w, *options = case
    check_exactly(target, "depthwise", x, (*w[:3], multiplier), *options)


@pytest.mark.parametrize(
    ("op", "x", "w", "strides"),
    [
        ("conv2d", (2, 25, 27, 3), (7, 7, 3, 20), 2),
        ("conv2d", (1, 5, 9, 250), (3, 3, 250, 130), 1),
        ("conv2d", (1, 3, 3, 700), (3, 3, 700, 9), 1),
        ("conv2d", (3, 30, 31, 40), (3, 3, 40, 2), 1),
        ("conv2d", (2, 31, 30, 20), (1, 1, 20, 33), 1),
        ("conv2d", (1, 9, 300, 1), (5, 5, 1, 1), 1),
        ("conv2d", (2, 20, 36, 2), (2, 3, 2, 17), (2, 3)),
        ("conv3d", (2, 4, 6, 8, 3), (2, 3, 2, 3, 5), (2, 3, 2)),
        ("conv3d", (2, 5, 6, 150, 1), (3, 3, 3, 1, 1), 1),
        ("conv3d", (2, 9, 7, 21, 1), (4, 2, 3, 1, 1), (2, 1, 3)),
        ("depthwise", (2, 40, 150, 3), (5, 3, 3, 1), 1),
        ("depthwise", (2, 20, 47, 150), (3, 3, 150, 1), 1),
        ("depthwise", (2, 20, 47, 150), (3, 3, 150, 1), 2),
    ],
)
def test_convolutions_larger_than_a_block(target, op, x, w, strides):
    check_exactly(target, op, x, w, strides, "same", 1)


@pytest.fixture
def bound(monkeypatch):
    """The names of the C kernels that ran."""
    names, run = [], steps.Branch.__call__

    def noting(branch, *inputs):
        names.extend(step.launch.name for step in branch.choose(*inputs).steps)
        return run(branch, *inputs)

    monkeypatch.setattr(steps.Branch, "__call__", noting)
    return names


@pytest.mark.parametrize("pad", ["same", "valid", [(0, 0), (2, 0), (1, 2), (0, 0)]])
@pytest.mark.parametrize("cpu", [target for target in TARGETS if target.startswith("cpu")])
def test_winograd_is_exact_for_whole_numbers_forwards_and_backwards(cpu, rng, bound, pad):
    x, w = whole_numbers(rng, (2, 19, 22, 21)), whole_numbers(rng, (3, 3, 21, 35))
    w[w == 0] = 4
    check_kernel(cpu, with_gradients("conv2d", x, w, 1, pad, 1), KERNELS["conv2d"], rtol=0, atol=0)
    assert bound.count("winograd_convolution") == 3  # the gradient runs the forward pass again


def test_nothing_gets_past_a_masked_filters_zeros(target, rng):
    x, w = rng.standard_normal((1, 24, 24, 16), "float32"), rng.standard_normal((3, 3, 16, 16), "float32")
    w[2] = 0
    loud, dy = x.copy(), np.zeros_like(x)
    loud[:, 12:], dy[:, :12] = 1e30, x[:, :12]

    def f(x):
        return tk.conv2d(x, w, 1, "same")

    y, beside_loud, dx = results_on(target, lambda: [f(x), f(loud), tk.grad(f)(x, dy)], ["Conv2D"])
    np.testing.assert_array_equal(y[:, :12], beside_loud[:, :12])
    assert not dx[:, 12:].any()


@pytest.mark.parametrize("op", ["conv2d", "depthwise"])
def test_huge_strides_dilations_and_padding_cost_nothing(target, op):
    huge = 10**6
    check_exactly(target, op, (1, 3, 4, 2), (3, 3, 2, 2), huge, huge, 1)
    check_exactly(target, op, (1, 3, 4, 2), (3, 3, 2, 2), 1, "same", huge)


@pytest.mark.parametrize("op", ["conv2d", "depthwise"])
def test_nan_reaches_only_the_windows_that_hold_it(target, op):
    x = np.zeros((1, 6, 20, 3), "float32")
    x[0, 2, 19] = np.nan
    (y,) = results_on(target, lambda: OPS[op](x, np.ones((3, 3, 3, 1), "float32"), 1, "same", 1))
    want = np.zeros(y.shape, "float32")
    want[0, 1:4, 18:] = np.nan
    np.testing.assert_array_equal(y, want)


@pytest.mark.parametrize(("op", "filters"), [("conv2d", 40), ("depthwise", 1)])
def test_the_thread_count_changes_no_bit(rng, op, filters):
    x, w = (
        rng.standard_normal((4, 40, 40, 80), "float32"),
        rng.standard_normal((3, 3, 80, filters), "float32"),
    )
    f, before, results = with_gradients(op, x, w, 1, "same", 1), tk.get_num_threads(), set()
    try:
        for threads in (1, 2, 3, 7):
            tk.set_num_threads(threads)
            results.add(tuple(y.numpy().tobytes() for y in f()))
    finally:
        tk.set_num_threads(before)
    assert len(results) == 1


def test_the_reference_is_a_correlation(rng):
    x, w = whole_numbers(rng, (5, 6, 7, 2)), whole_numbers(rng, (2, 3, 4, 2, 1))
    (got,) = results_on("numpy", lambda: tk.conv3d(x, w, (1, 2, 3), 1))
    padded = np.pad(x, [(1, 1)] * 3 + [(0, 0)])
    assert np.array_equal(got, scipy.signal.correlate(padded, w[..., 0], "valid", "direct")[:, ::2, ::3])


def test_depthwise_outputs_are_grouped_by_input_channel(backend, rng):
    x, w = whole_numbers(rng, (5, 6, 3)), whole_numbers(rng, (2, 3, 3, 2))
    each = [tk.conv2d(x[..., [c]], w[:, :, [c]], 2, "same").numpy() for c in range(3)]
    assert np.array_equal(tk.depthwise_conv2d(x, w, 2, "same").numpy(), np.concatenate(each, -1))


@pytest.mark.parametrize(
    ("convolve", "transpose", "shape"),
    [(tk.conv2d, tk.conv2d_transpose, (2, 7, 8, 3)), (tk.conv3d, tk.conv3d_transpose, (1, 4, 7, 8, 3))],
)
def test_the_transpose_is_the_adjoint(backend, rng, convolve, transpose, shape):
    x, w = whole_numbers(rng, shape), whole_numbers(rng, (*[3] * (len(shape) - 1), 4))
    y = convolve(x, w, 2, "same").numpy()
    dy = whole_numbers(rng, y.shape)
    assert np.sum(transpose(dy, w, shape, 2, "same").numpy() * x) == np.sum(y * dy)


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda x, w: tk.conv1d(x, w, 2, 1, "NCW", 2, "ceil"), [(2, 3, 8), (3, 3, 2)]),
        (lambda x, w: tk.conv2d(x, w, (2, 1), "same", dilations=(2, 3)), [(2, 6, 5, 2), (3, 2, 2, 3)]),
        (lambda x, w: tk.conv3d(x, w, 2, "same", dilations=2), [(4, 5, 3, 2), (2, 2, 2, 2, 3)]),
        (lambda x, w: tk.depthwise_conv2d(x, w, 2, 1, dilations=2), [(1, 6, 5, 2), (2, 3, 2, 3)]),
        (lambda x, w: tk.conv2d_transpose(x, w, (5, 6, 2), 2, "same"), [(3, 3, 4), (3, 3, 2, 4)]),
        (lambda x, w: tk.conv3d_transpose(x, w, (2, 3, 4, 2), 2, "same"), [(1, 2, 2, 3), (2, 2, 2, 2, 3)]),
        (lambda x, v, w: tk.separable_conv2d(x, v, w, 1, "same"), [(4, 4, 2), (2, 2, 2, 2), (1, 1, 4, 3)]),
    ],
)
def test_gradients_of_higher_orders(rng, f, shapes):
    check_gradients(f, [rng.standard_normal(shape) for shape in shapes], order=5 - len(shapes))


@pytest.mark.parametrize("op", [tk.conv2d, tk.depthwise_conv2d])
def test_channels_first_takes_its_padding_in_its_own_order(rng, op):
    x, w = whole_numbers(rng, (2, 5, 6, 3)), whole_numbers(rng, (2, 2, 3, 4))
    want = op(x, w, 1, [(0, 0), (1, 0), (2, 3), (0, 0)]).numpy()
    got = op(x.transpose(0, 3, 1, 2), w, 1, [(0, 0), (0, 0), (1, 0), (2, 3)], "NCHW").numpy()
    assert np.array_equal(got, want.transpose(0, 3, 1, 2))


def test_integer_images_give_floats(backend):
    y = tk.conv2d(np.full((3, 3, 1), 255, "uint8"), np.full((3, 3, 1, 1), 2, "uint8"), 1, "valid")
    assert (y.dtype, y.item()) == ("float32", 9 * 510)


@pytest.mark.parametrize("op", ["conv2d", "depthwise"])
@pytest.mark.parametrize(
    ("x", "w"), [((0, 4, 4, 2), (3, 3, 2, 5)), ((1, 4, 4, 0), (3, 3, 0, 5)), ((1, 4, 4, 2), (3, 3, 2, 0))]
)
def test_empty_axes_give_zeros(backend, op, x, w):
    y, dx, dw = with_gradients(op, np.ones(x, "float32"), np.ones(w, "float32"), 1, "same", 1)()
    assert (y.shape[:3], dx.shape, dw.shape) == (x[:3], x, w)
    assert not any(part.numpy().any() for part in (y, dx, dw))


X, W = np.ones((1, 4, 4, 2), "float32"), np.ones((3, 3, 2, 5), "float32")
OPTIONS = {"strides": 1, "pad": "same"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tk.conv2d(X[..., :1], W, 1, "same"), "conv2d: x has 1 channels, but a filter .* is for 2"),
        (lambda: tk.conv2d(X, W[0], 1, "same"), "conv2d: filter must have rank 4"),
        (lambda: tk.conv2d(X, W, 0, "same"), "conv2d: strides must be at least 1"),
        (lambda: tk.conv2d(X, W, 1, "same", "HWCN"), "conv2d: data_format must be one of 'NHWC', 'NCHW'"),
        (lambda: tk.conv2d(X[:, :2], W, 1, "valid"), "conv2d: a window of 3 does not fit"),
        (lambda: tk.conv2d(X * 1j, W, 1, "same"), "conv2d: x and filter must be real"),
        (lambda: tk.conv1d(X, W[0], 1, "same"), "conv1d: x must have rank 2 or 3"),
        (
            lambda: tk.conv2d_transpose(X, W, X.shape, 1, "same"),
            r"conv2d_transpose: .*x must have shape \(1, 4, 4, 5\)",
        ),
        (
            lambda: tk.separable_conv2d(X, W, W, 1, "same"),
            "separable_conv2d: pointwise_filter must have shape",
        ),
        (
            lambda: tk.engine.run_kernel("Conv2D", {"x": X.astype("uint8"), "filter": W}, OPTIONS),
            "conv2d: the inputs must share a float dtype",
        ),
        (
            lambda: tk.engine.run_kernel(
                TO_FILTER[1], {"x": X, "dy": X}, {"filter_shape": W.shape, **OPTIONS}
            ),
            "conv2d: dy must have shape",
        ),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=f"^{message}"):
        call()


def test_float16_transposed_convolutions_run_in_c(rng):
    x, w = (whole_numbers(rng, shape).astype("float16") for shape in [(2, 5, 6, 4), (3, 3, 7, 4)])
    check_kernel("cpu", lambda: tk.conv2d_transpose(x, w, (2, 10, 12, 7), 2, "same"), rtol=0, atol=0)
