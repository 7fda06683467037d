"""Output sizes and which inputs each output reads, on every target, against helpers/oracles.py."""

import ast
import functools
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
from support import ALL_TARGETS, results_on

import tensorkit as tk

everywhere = pytest.mark.parametrize("target", ALL_TARGETS)
ROUNDINGS = [None, "floor", "round", "ceil"]
MODES = ["legacy", "half_pixel_centers", "align_corners"]
CHANNELS = 3


def whole_numbers(shape, seed=0):
    """Small and of both signs, so that float32 sums are exact and a padding of 0 would show in a maximum."""
    return np.random.default_rng(seed).integers(-99, 50, shape).astype(np.float32)


def assert_result(target, f, want, note, kernels=None):
    (got,) = results_on(target, f, kernels)
    assert got.shape == np.shape(want), note
    np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-4, err_msg=str(note))


def along_axes(matrices, x):
    """Apply an [outputs, inputs] matrix to each spatial axis of a batch."""
    for axis, matrix in enumerate(matrices, 1):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def assert_linear_map(target, op, matrices, note):
    """`op` is these matrices, and its gradient is their transposes."""
    matrices = [np.array(matrix, np.float64) for matrix in matrices]
    x = whole_numbers((2, *(matrix.shape[1] for matrix in matrices), CHANNELS))
    y = along_axes(matrices, x)
    assert_result(target, lambda: op(x), y, note)
    dy = whole_numbers(y.shape, 1)
    assert_result(target, lambda: tk.grad(op)(x, dy), along_axes([m.T for m in matrices], dy), note)


def test_the_oracles_import_only_the_standard_library():
    tree = ast.parse(Path(oracles.__file__).read_text(encoding="utf-8"))
    modules = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert modules
    assert modules <= sys.stdlib_module_names - {"importlib"}


def test_the_oracles_give_cases_worked_out_on_paper():
    assert oracles.window_sources(4, 3, 2, 1, "same") == [[0, 1, 2], [2, 3, None]]
    assert oracles.window_sources(3, 2, 2, 1, 0, "round") == [[0, 1], [2, None]]
    assert oracles.window_sources(3, 2, 1, 2, (1, 0)) == [[None, 1], [0, 2]]
    assert [oracles.nearest_sources(4, 2, mode) for mode in MODES] == [[0, 2], [1, 3], [0, 3]]
    assert oracles.linear_weights(2, 4, "half_pixel_centers") == [[1, 0], [0.75, 0.25], [0.25, 0.75], [0, 1]]
    assert [oracles.filled_position(x, 3, "reflect") for x in range(-4, 7)] == [
        2,
        2,
        1,
        0,
        0,
        1,
        2,
        2,
        1,
        0,
        0,
    ]


# Windows


@pytest.mark.parametrize(
    ("pad", "rounding"),
    [("valid", None), ("same", None), (0, None), *itertools.product([1, (0, 3)], ROUNDINGS)],
    ids=str,
)
def test_every_small_window(pad, rounding):
    """The filter sends each tap to a channel of its own, so the result is the list of sources."""
    given = [(0, 0), pad, (0, 0)] if isinstance(pad, tuple) else pad
    for size, taps, stride, dilation in itertools.product((1, 4, 5, 6, 7), (2, 3), (1, 2, 3, 4), (1, 2)):
        x, filter = np.arange(1.0, size + 1)[:, None], np.eye(taps)[:, None]
        call = functools.partial(tk.conv1d, x, filter, stride, given, "NWC", dilation, rounding)
        windows = oracles.window_sources(size, taps, stride, dilation, pad, rounding)
        with tk.use_backend("numpy"):
            if windows:
                got = [[value - 1 if value else None for value in row] for row in call().tolist()]
                assert got == windows, (size, taps, stride, dilation)
            else:
                with pytest.raises(ValueError, match="does not fit"):
                    call()


class Windows:
    """A batch, and what the oracle says that each window of it holds."""

    def __init__(self, sizes, taps, strides, dilations, pad, rounding=None):
        self.taps, self.strides, self.dilations, self.rounding = taps, strides, dilations, rounding
        self.note = (sizes, taps, strides, dilations, pad, rounding)
        self.pad = [(0, 0), *pad, (0, 0)] if isinstance(pad, list) else pad
        pads = pad if isinstance(pad, list) else [pad] * len(sizes)
        axes = zip(sizes, taps, strides, dilations, pads, strict=True)
        self.sources = [oracles.window_sources(*axis, rounding) for axis in axes]
        self.x = whole_numbers((2, *sizes, CHANNELS))

    def reads(self):
        """The indices (output, tap, input) of each read that is not of padding."""
        by_axis = [
            [(o, t, i) for o, window in enumerate(axis) for t, i in enumerate(window) if i is not None]
            for axis in self.sources
        ]
        for read in itertools.product(*by_axis):
            output, tap, source = zip(*read, strict=True)
            yield (slice(None), *output), tap, (slice(None), *source)

    def filled(self, value, channels=CHANNELS):
        return np.full((2, *map(len, self.sources), channels), value, np.float64)

    def maximum(self, filter):
        """The result of a dilation, a `dy`, and the gradient for it. The first tap wins a tie."""
        y, dx = self.filled(-np.inf), np.zeros(self.x.shape)
        for output, tap, source in self.reads():
            y[output] = np.maximum(y[output], self.x[source] + filter[tap])
        dy = whole_numbers(y.shape, 1)
        unclaimed = dy.copy()
        for output, tap, source in self.reads():
            wins = self.x[source] + filter[tap] == y[output]
            dx[source] += wins * unclaimed[output]
            unclaimed[output] *= ~wins
        return y, dy, dx


# With a stride of 2 the first axis has half a window left over. With 4, the second has a quarter or three.
PLAIN = [
    Windows((7, 9), (2, 3), (2, 4), (1, 1), "valid"),
    Windows((7, 9), (2, 3), (2, 4), (1, 1), "same"),
    Windows((6, 19), (4, 2), (1, 1), (1, 1), "same"),
    Windows((6, 7), (3, 3), (2, 1), (1, 1), [(0, 2), (2, 1)]),
]
ROUNDED = [
    Windows((6, width), (3, 4), (2, 4), (1, 1), pad, rounding)
    for rounding in ROUNDINGS[1:]
    for width, pad in [(7, 1), (10, [(2, 0), (0, 1)])]
]
DILATED = [Windows((7, 9), (2, 3), (1, 1), (3, 2), pad) for pad in ("valid", "same", 1, [(0, 2), (3, 1)])]
VOLUMES = [
    Windows((4, 5, 6), (3, 2, 2), (2, 2, 1), (1, 1, 1), pad)
    for pad in ("valid", "same", 1, [(1, 0), (0, 1), (1, 1)])
]
ROUNDED_VOLUMES = [Windows((4, 5, 6), (3, 3, 3), (2, 3, 4), (1, 1, 1), 1, mode) for mode in ROUNDINGS[1:]]
POOLED = PLAIN + ROUNDED + DILATED + VOLUMES + ROUNDED_VOLUMES


def pool(kind, w):
    if w in DILATED:
        return lambda x: tk.pool(x, w.taps, kind, w.pad, w.dilations)
    op = getattr(tk, f"{kind}_pool3d" if len(w.taps) == 3 else f"{kind}_pool")
    return lambda x: op(x, w.taps, w.strides, w.pad, w.rounding)


@everywhere
def test_average_pools(target):
    for w in POOLED:
        matrices = [
            [[(i in window) / max(len(set(window) - {None}), 1) for i in range(size)] for window in axis]
            for axis, size in zip(w.sources, w.x.shape[1:-1], strict=True)
        ]
        assert_linear_map(target, pool("avg", w), matrices, w.note)


@functools.cache
def maximum_case(w, flat):
    filter = whole_numbers((*w.taps, CHANNELS), 2) * (not flat)
    return filter, *w.maximum(filter)


@everywhere
def test_maximum_pools(target):
    for w in POOLED:
        _, y, dy, dx = maximum_case(w, flat=True)
        assert_result(target, functools.partial(pool("max", w), w.x), y, w.note)
        assert_result(target, functools.partial(tk.grad(pool("max", w)), w.x, dy), dx, w.note)


@everywhere
def test_dilation(target):
    for w in PLAIN + DILATED:
        filter, y, dy, dx = maximum_case(w, flat=False)
        op = functools.partial(
            tk.dilation2d, filter=filter, strides=w.strides, pad=w.pad, dilations=w.dilations
        )
        assert_result(target, functools.partial(op, w.x), y, w.note)
        assert_result(target, functools.partial(tk.grad(op), w.x, dy), dx, w.note)


@functools.cache
def convolution_case(w, depthwise):
    """A filter, the result, a `dy`, and the gradients of the input and the filter."""
    filter = whole_numbers((*w.taps, CHANNELS, 2), 2)
    y = w.filled(0, 2 * CHANNELS if depthwise else 2)
    dy, dx, dfilter = whole_numbers(y.shape, 1), np.zeros(w.x.shape), np.zeros(filter.shape)
    for output, tap, source in w.reads():
        products = w.x[source][:, :, None] * filter[tap]
        y[output] += products.reshape(2, -1) if depthwise else products.sum(1)
        upstream = dy[output].reshape(2, -1, 2)
        dx[source] += (upstream * filter[tap]).sum(2)
        dfilter[tap] += (upstream * w.x[source][:, :, None]).sum(0)
    return filter, y, dy, dx, dfilter


@everywhere
@pytest.mark.parametrize("op", [tk.conv2d, tk.depthwise_conv2d, tk.conv3d], ids=lambda op: op.__name__)
def test_convolutions(target, op):
    for w in VOLUMES if op is tk.conv3d else PLAIN + ROUNDED + DILATED:
        filter, y, dy, dx, dfilter = convolution_case(w, op is tk.depthwise_conv2d)
        rounding = {"dim_rounding_mode": w.rounding} if w.rounding else {}
        f = functools.partial(op, strides=w.strides, pad=w.pad, dilations=w.dilations, **rounding)
        assert_result(target, functools.partial(f, w.x, filter), y, w.note)
        gradients = results_on(target, functools.partial(tk.grads(f), [w.x, filter], dy))
        for got, want in zip(gradients, (dx, dfilter), strict=True):
            np.testing.assert_array_equal(got, want, str(w.note))
        if op is not tk.depthwise_conv2d and w not in DILATED:
            transposed = tk.conv2d_transpose if op is tk.conv2d else tk.conv3d_transpose
            call = functools.partial(transposed, dy, filter, dx.shape, w.strides, w.pad, **rounding)
            assert_result(target, call, dx, w.note)


# Resizes

# Each mode has ties here. In floats, the last two put a tie or a whole position on the wrong side.
RESIZES = [((4, 6), (2, 9)), ((2, 4), (3, 7)), ((1, 5), (3, 1)), ((14, 26), (46, 22)), ((2, 30), (49, 29))]


def resizer(op, size, mode):
    return functools.partial(op, size=size, **({} if mode == "legacy" else {mode: True}))


def nearest_matrix(size, out, mode):
    return np.eye(size)[oracles.nearest_sources(size, out, mode)]


@pytest.mark.parametrize("mode", MODES)
def test_every_small_nearest_resize(mode):
    for size, out in itertools.product(range(1, 19), repeat=2):
        with tk.use_backend("numpy"):
            got = resizer(tk.image.resize_nearest_neighbor, (1, out), mode)(np.arange(size).reshape(1, -1, 1))
        assert got.numpy().ravel().tolist() == oracles.nearest_sources(size, out, mode), (size, out)


@everywhere
@pytest.mark.parametrize("mode", MODES)
def test_resizes_in_each_coordinate_mode(target, mode):
    ops = {tk.image.resize_nearest_neighbor: nearest_matrix, tk.image.resize_bilinear: oracles.linear_weights}
    for (op, matrix), (sizes, outs) in itertools.product(ops.items(), RESIZES):
        matrices = [matrix(size, out, mode) for size, out in zip(sizes, outs, strict=True)]
        assert_linear_map(target, resizer(op, outs, mode), matrices, (op.__name__, sizes, outs))


@everywhere
@pytest.mark.parametrize(
    ("op", "method", "matrix"),
    [
        (tk.image.resize, "nearest", functools.partial(nearest_matrix, mode="half_pixel_centers")),
        (tk.image.resize, "bilinear", functools.partial(oracles.linear_weights, mode="half_pixel_centers")),
        (tk.image.resize, "area", oracles.area_weights),
        (tk.image.resize3d, "nearest", functools.partial(nearest_matrix, mode="half_pixel_centers")),
        (
            tk.image.resize3d,
            "trilinear",
            functools.partial(oracles.linear_weights, mode="half_pixel_centers"),
        ),
    ],
    ids=["nearest", "bilinear", "area", "nearest3d", "trilinear"],
)
def test_resizes_by_method(target, op, method, matrix):
    for sizes, outs in RESIZES[:4]:
        if op is tk.image.resize3d:
            sizes, outs = (6, *sizes), (3, *outs)
        resize = functools.partial(op, size=outs, method=method, antialias=False)
        assert_linear_map(target, resize, list(map(matrix, sizes, outs)), (sizes, outs))


@everywhere
def test_a_nearest_crop_takes_the_later_pixel_at_a_tie(target):
    x = whole_numbers((1, 3, 5, CHANNELS))
    want = along_axes([nearest_matrix(3, 5, "align_corners"), nearest_matrix(5, 9, "align_corners")], x)
    crop = functools.partial(tk.image.crop_and_resize, x, [[0, 0, 1, 1]], [0], (5, 9), "nearest")
    assert_result(target, crop, want, "crop", ["GatherV2" if target == "opencl" else "SampleCrops"])


# Warps

FILL_VALUE = 77
OUTPUT_SHAPE = (7, 37)
# Every position is exact in float32, so a tie in the oracle is a tie in the kernel.
WARPS = [
    ((4, 5), (0.5, 0, -7, 0, 1.5, -4.5, 0, 0)),  # several laps outside, in steps of half a pixel
    ((9, 40), (1, 0, 0.5, 0, 1, -0.5, 0, 0)),  # all ties, and mostly inside
    ((6, 7), (-0.25, 0.5, 7.5, 0.25, -1, 2, 0, 0)),
    ((1, 2), (0.25, 0, -4, 0, 0.5, -2, 0, 0)),
    ((5, 6), (0.5, 0, -3, 0.25, 1, -2, 0, -0.5)),  # row 2 is the horizon: see `warp_case`
]


@functools.cache
def warp_case(sizes, matrix, fill_mode, interpolation):
    """The output's shape, and the warp as a matrix whose last column weighs the fill value."""
    shape = (5, OUTPUT_SHAPE[1]) if matrix[7] else OUTPUT_SHAPE  # past row 4 the division is not exact
    weights = np.zeros((*shape, math.prod(sizes) + 1))
    for y, x in np.ndindex(shape):
        position = oracles.warp_position(matrix, x, y)
        if position is None:
            weights[y, x, -1] = 1
            continue
        columns = oracles.warp_taps(position[0], sizes[1], fill_mode, interpolation)
        rows = oracles.warp_taps(position[1], sizes[0], fill_mode, interpolation)
        for (row, down), (column, across) in itertools.product(rows, columns):
            weights[y, x, -1 if None in (row, column) else row * sizes[1] + column] += float(down * across)
    return shape, weights


@everywhere
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
@pytest.mark.parametrize("fill_mode", ["constant", "reflect", "wrap", "nearest"])
def test_warps(target, interpolation, fill_mode):
    for sizes, matrix in WARPS:
        shape, weights = warp_case(sizes, matrix, fill_mode, interpolation)
        x, dy = whole_numbers((*sizes, CHANNELS)), whole_numbers((*shape, CHANNELS), 1)

        def warp(x, matrix=matrix, shape=shape):
            return tk.image.transform(x, np.float32(matrix), interpolation, fill_mode, FILL_VALUE, shape)

        y = weights[..., :-1] @ x.reshape(-1, CHANNELS) + weights[..., -1:] * FILL_VALUE
        assert_result(target, functools.partial(warp, x), y, matrix)
        dx = np.tensordot(weights[..., :-1], dy, ((0, 1), (0, 1))).reshape(x.shape)
        assert_result(target, functools.partial(tk.grad(warp), x, dy), dx, matrix)
