"""Convolutions and products with an epilogue, against the eager ops of the same target."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import running_on

import tensorkit as tk
from tensorkit.core import registry
from tensorkit.geometry.epilogue import CONVOLUTION

SPECIAL = np.float32([0, -0.0, 1, -3, -1e30, 1e30, np.inf, -np.inf, np.nan])


def widened(r, like):
    return tk.pad(r, [(0, 0)] * (r.ndim - 1) + [(0, like.shape[-1] - r.shape[-1])])


# Each takes the sums, a bias, a residual, a residual of fewer columns, and slopes.
ENDINGS = {
    "Add, Relu": lambda y, b, r, n, s: tk.relu(y + b + r),
    "Add, Relu6": lambda y, b, r, n, s: r + tk.relu6(b + y),
    "Add, PadV2, Prelu": lambda y, b, r, n, s: tk.prelu(widened(n, y) + (y + b), s),
    "LeakyRelu": lambda y, b, r, n, s: tk.leaky_relu(y, -0.25),
    "ClipByValue, PadV2, Add": lambda y, b, r, n, s: tk.clip_by_value(y, -0.0, 5) + widened(n, y),
    "Add, Relu6, Multiply": lambda y, b, r, n, s: (z := y + b) * tk.relu6(z + 3) * (1 / 6),
}


@pytest.fixture
def target(target):
    with running_on(target):
        backend = registry.backend(target.partition("-")[0])
    if (CONVOLUTION, backend.name) not in registry.binders:
        pytest.skip("the backend has no epilogues")
    return target


def whole_numbers(rng, shape):
    """Small enough that float32 sums them exactly in any order."""
    return rng.integers(-3, 4, shape).astype("float32")


def spiced(rng, shape):
    return np.where(rng.random(shape) < 0.2, rng.choice(SPECIAL, shape), whole_numbers(rng, shape))


def assert_same_bits(got, want):
    assert_array_equal(got, want)
    assert_array_equal(np.signbit(got)[want == 0], np.signbit(want)[want == 0])


def check(target, kernel, op, x_shape, w_shape, endings=ENDINGS, fixed=(False, True)):
    rng = np.random.default_rng(0)
    with running_on(target):
        x, w = (tk.tensor(whole_numbers(rng, shape)) for shape in (x_shape, w_shape))
        *rows, columns = op(x, w).shape
        shapes = [columns], [*rows, columns], [*rows, columns // 2 + 1], [columns]
        others = [tk.tensor(spiced(rng, shape)) for shape in shapes]
        for names in endings:
            want = ENDINGS[names](op(x, w), *others).numpy()
            for is_fixed in fixed:
                fast = tk.compile(
                    lambda x, v, *others, f=ENDINGS[names], own=is_fixed: f(op(x, w if own else v), *others)
                )
                assert_same_bits(fast(x, w, *others).numpy(), want)
                with tk.profile() as profile:
                    fast(x, w, *others)
                ((name, backend),) = [(record.name, record.backend) for record in profile.kernels]
                assert backend == target.partition("-")[0]
                assert name == f"Fused({kernel}, {names})"


def conv(strides=1, pad="same", dilations=1):
    return lambda x, w: tk.conv2d(x, w, strides, pad, dilations=dilations)


def depthwise(strides=1, pad="same", dilations=1):
    return lambda x, w: tk.depthwise_conv2d(x, w, strides, pad, dilations=dilations)


def product(transpose_a=False, transpose_b=False):
    return lambda a, b: tk.matmul(a, b, transpose_a, transpose_b)


DEPTHWISE = "DepthwiseConv2dNative"
CASES = {
    "pointwise": ("Conv2D", conv(), (2, 5, 7, 9), (1, 1, 9, 83)),
    "first layer": ("Conv2D", conv(2), (1, 17, 30, 3), (3, 3, 3, 24)),
    "deep": ("Conv2D", conv(), (1, 17, 16, 90), (3, 3, 90, 20)),
    "few filters": ("Conv2D", conv(), (1, 6, 7, 64), (3, 3, 64, 2)),
    "split": ("Conv2D", conv(), (1, 3, 5, 300), (3, 3, 300, 77)),
    "dots": ("Conv2D", conv(), (2, 9, 11, 7), (3, 3, 7, 3)),
    "winograd": ("Conv2D", conv(), (2, 11, 13, 19), (3, 3, 19, 53)),
    "whole image": ("Conv2D", conv(1, "valid"), (1, 3, 3, 8), (3, 3, 8, 21)),
    "sequence": ("Conv1D", lambda x, w: tk.conv1d(x, w, 2, "same"), (2, 21, 5), (3, 5, 18)),
    "volume": ("Conv3D", lambda x, w: tk.conv3d(x, w, 1, "same"), (3, 4, 5, 2), (2, 3, 2, 2, 7)),
    "depthwise": (DEPTHWISE, depthwise(), (2, 5, 19, 37), (3, 3, 37, 1)),
    "depthwise of few channels": (DEPTHWISE, depthwise(), (1, 3, 83, 3), (3, 3, 3, 1)),
    "depthwise with a multiplier": (DEPTHWISE, depthwise(2), (1, 6, 9, 5), (2, 4, 5, 3)),
    "stack": ("BatchMatMul", product(), (3, 1, 14, 9), (2, 9, 21)),
    "transposed": ("BatchMatMul", product(True, True), (2, 300, 15), (2, 19, 300)),
    "small": ("BatchMatMul", product(), (5, 3, 4), (5, 4, 6)),
    "small, turned": ("BatchMatMul", product(False, True), (5, 1, 4), (5, 6, 4)),
    "vector": ("BatchMatMul", product(), (2, 1, 30), (2, 30, 2100)),
    "vector, split": ("BatchMatMul", product(), (1, 2048), (2048, 70)),
    "row, turned": ("BatchMatMul", product(False, True), (2, 1, 40), (2, 23, 40)),
    "column, turned": ("BatchMatMul", product(True), (2, 40, 23), (2, 40, 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kernel_ends_as_the_eager_ops_do(target, case):
    check(target, *CASES[case], list(ENDINGS)[2:3] if target == "opencl" else ENDINGS)


@pytest.mark.parametrize("case", ["first layer", "depthwise", "stack"])
def test_the_reference_ends_as_the_eager_ops_do(case):
    endings = [
        names for names in ENDINGS if "Relu6" not in names and "Clip" not in names
    ]  # NumPy's own -0 varies
    check("numpy", *CASES[case], endings)


def test_every_tail_width(target):
    for columns in [5, 16] if target == "opencl" else [*range(1, 34), 47, 48, 49, 63, 64, 65, 80, 97]:
        names, rows = [list(ENDINGS)[columns % 3]], 7 + columns % 11
        check(target, "Conv2D", conv(), (1, 2, rows, 5), (1, 1, 5, columns), names)
        check(target, DEPTHWISE, depthwise(), (1, 2, rows, columns), (3, 3, columns, 1), names, [True])


@pytest.mark.parametrize(
    ("op", "x", "w"),
    [
        (conv(), (1, 40, 41, 30), (3, 3, 30, 70)),
        (conv(), (1, 7, 7, 700), (1, 1, 700, 330)),
        (depthwise(2), (1, 90, 90, 40), (5, 5, 40, 1)),
        (product(), (1, 4096), (4096, 300)),
    ],
)
def test_the_thread_count_changes_no_bit(rng, op, x, w):
    x, w = (tk.tensor(rng.standard_normal(shape, "float32")) for shape in (x, w))
    before, results = tk.get_num_threads(), set()
    with tk.use_backend("cpu"):
        r = tk.tensor(rng.standard_normal(op(x, w).shape, "float32"))
        try:
            for threads in (1, 2, 3, 7):
                tk.set_num_threads(threads)
                for fast in (
                    tk.compile(lambda x, _: tk.relu(op(x, w) + r)),
                    tk.compile(lambda x, w: tk.relu(op(x, w) + r)),
                ):
                    results.add((fast.__wrapped__.__code__, fast(x, w).numpy().tobytes()))
        finally:
            tk.set_num_threads(before)
    assert len(results) == 2


def compiled_like_reference(target, f, x):
    """The kernels of `f` compiled, whose result must be that of the NumPy kernels."""
    with running_on(target):
        fast, on_target = tk.compile(f), tk.tensor(x)
        got = fast(on_target).numpy()
        with tk.profile() as profile:
            fast(on_target)
    with running_on("numpy"):
        assert_array_equal(got, f(tk.tensor(x)).numpy())
    assert {record.backend for record in profile.kernels} == {target.partition("-")[0]}
    return [record.name for record in profile.kernels]


@pytest.fixture
def cpu(target):
    if target == "opencl":
        pytest.skip("only the C kernels treat constant weights apart")
    return target


def test_any_convolution_with_constant_weights_is_exact(cpu, rng):
    for _ in range(150):
        taps, strides, dilations = (
            rng.choice(choices, 2).tolist() for choices in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2])
        )
        if rng.random() < 0.3:
            taps, strides, dilations = [3, 3], 1, 1
        channels, filters = rng.choice([1, 2, 3, 4, 8, 16, 21, 50], 2)
        x = whole_numbers(
            rng, (rng.integers(1, 3), rng.integers(9, 16), rng.choice([9, 14, 23, 210]), channels)
        )
        w, pad = (
            whole_numbers(rng, (*taps, channels, filters)),
            [(0, 0), *rng.integers(0, 4, (2, 2)).tolist(), (0, 0)],
        )
        op = conv(strides, [pad, "same", "valid"][rng.integers(3)], dilations)
        compiled_like_reference(cpu, lambda x, op=op, w=w: op(x, w), x)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
def test_sliding_windows_at_every_width_and_padding(cpu, rng, taps, stride):
    for width in range(1, 36, 2):
        channels, left, top = rng.choice([8, 11, 16, 24, 35]), *rng.integers(0, 10, 2).tolist()
        x, w = whole_numbers(rng, (2, 4, width, channels)), whole_numbers(rng, (3, taps, channels, 1))
        op = depthwise(stride, [(0, 0), (top, 4), (left, max(taps - width, left // 2)), (0, 0)])
        compiled_like_reference(cpu, lambda x, op=op, w=w: op(x, w), x)


@pytest.mark.parametrize(
    ("shape", "middle", "taps", "stride", "has_first", "has_last"),
    [
        ((2, 9, 13, 24), 24, 3, 1, False, True),
        ((1, 21, 20, 8), 8, 5, 2, False, True),
        ((2, 45, 43, 5), 70, 3, 1, True, True),
        ((1, 47, 50, 7), 60, 5, 2, True, True),
        ((1, 47, 50, 7), 60, 3, 3, True, False),
    ],
)
def test_pointwise_and_depthwise_layers_share_a_kernel(
    cpu, rng, shape, middle, taps, stride, has_first, has_last
):
    x = whole_numbers(rng, shape)
    shapes = (1, 1, shape[-1], middle), (taps, 3, middle, 1), (1, 1, middle, shape[-1]), middle, middle
    first, filter, last, bias, slopes = (whole_numbers(rng, shape) for shape in shapes)

    def block(x):
        y = tk.leaky_relu(conv()(x, first) + bias, 0.5) if has_first else x
        y = tk.prelu(depthwise((stride, 1))(y, filter) + slopes, bias)
        y = conv()(y, last) + bias[: shape[-1]] if has_last else y
        return tk.relu(y + x) if stride == 1 else y

    (name,) = compiled_like_reference(cpu, block, x)
    assert "Conv2D" in name
    assert DEPTHWISE in name


def test_winograd_tiles_keep_infinities_and_nan_to_their_windows(cpu, rng):
    x, w = whole_numbers(rng, (1, 15, 17, 16)), whole_numbers(rng, (3, 3, 16, 20))
    x[0, 2, 3, 0], x[0, 7, 8, 5], x[0, 8, 9, 5], x[0, 14, 0, 15] = np.inf, -np.inf, np.inf, np.nan
    compiled_like_reference(cpu, lambda x: conv()(x, w), x)


def test_winograd_is_as_accurate_as_the_plain_sum(cpu, rng):
    x, w = rng.random((1, 20, 20, 64), "float32"), rng.standard_normal((3, 3, 64, 32), "float32")
    exact = conv()(tk.from_numpy(x.astype("float64")), tk.from_numpy(w.astype("float64"))).numpy()
    with running_on(cpu):
        plain, fast = conv()(x, w).numpy(), tk.compile(lambda x: conv()(x, w))(x).numpy()
    assert not np.array_equal(plain, fast)
    assert np.abs(fast - exact).max() <= 2 * np.abs(plain - exact).max()
