"""The forms of the products, convolutions and scans that a GPU uses, on whichever device there is."""

import functools
import itertools

import numpy as np
import pytest
from support import TARGETS, cases, check_kernel, results_on

import tensorkit as tk
from tensorkit.backends.opencl import matmul, sliding

pytestmark = [
    pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out"),
    pytest.mark.usefixtures("launched"),
]


def with_gradients(rng, f, *shapes):
    """On whole numbers, which float32 sums exactly in any order."""
    inputs = [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]
    with tk.use_backend("numpy"):
        dy = rng.integers(-3, 4, f(*inputs).shape).astype("float32")
    return lambda: [f(*inputs), *tk.grads(f)(inputs, dy)]


PRODUCTS = {
    "image": (lambda x, w: tk.conv2d(x, w, 1, "same"), (2, 9, 8, 20), (3, 2, 20, 36)),
    "strided": (lambda x, w: tk.conv2d(x, w, 2, "same"), (2, 13, 11, 36), (3, 3, 36, 40)),
    "volume": (lambda x, w: tk.conv3d(x, w, 1, "same"), (1, 3, 4, 6, 32), (2, 1, 2, 32, 36)),
    "slices": (lambda x, w: tk.conv3d(x, w, 1, "same"), (2, 3, 4, 3, 32), (1, 1, 2, 32, 36)),
    "matrix": (tk.matmul, (132, 36), (36, 140)),
    "stack": (lambda a, b: tk.matmul(a, b, True, True), (2, 44, 52), (2, 48, 44)),
}
TILES = [matmul._SMALL_TILE, *matmul._LARGE_TILES]


@cases(("name", "tile"), *list(itertools.product(PRODUCTS, TILES))[::-1])
def test_products_in_each_tile(rng, monkeypatch, launched, name, tile):
    monkeypatch.setattr(matmul, "_choose_tile", lambda *sizes: tile)
    check_kernel("opencl", with_gradients(rng, *PRODUCTS[name]), rtol=0, atol=0)
    assert "gemm.tiled" in launched


@cases(
    ("taps", "stride", "pad", "channels"),
    (3, 1, "same", 8),
    (3, 2, "valid", 8),
    (5, 1, "valid", 8),
    (5, 2, "same", 8),
    (5, 1, "same", 3),
    (3, 2, "same", 5),
    (7, 1, "same", 4),
)
def test_sliding_depthwise(rng, monkeypatch, launched, taps, stride, pad, channels):
    monkeypatch.setattr(sliding, "ITEMS_PER_UNIT", 0)
    shapes = (2, 13, 11, channels), (taps, taps, channels, 1), channels
    x, w, bias = (rng.integers(-3, 4, shape).astype("float32") for shape in shapes)

    def layer(x):
        return tk.relu(tk.depthwise_conv2d(x, w, stride, pad) + bias)

    check_kernel("opencl", lambda: [layer(tk.tensor(x)), tk.compile(layer)(x)], rtol=0, atol=0)
    for shape in [x.shape, (1, 3 * stride + taps, 70 * stride, 4)]:
        f = with_gradients(
            rng, lambda x, w: tk.depthwise_conv2d(x, w, stride, pad), shape, (taps, taps, shape[3], 1)
        )
        check_kernel("opencl", f, rtol=0, atol=0)
    assert {"sliding.forward", "sliding.filter_gradient"} <= launched
    assert {name for name in launched if name.startswith("depthwise")} == (
        {"depthwise.input_gradient"} if stride > 1 else set()
    )


@pytest.mark.variants
@pytest.mark.parametrize("shape", [(2, 13, 11, 1), (2, 1, 13, 11, 1)])
def test_a_grey_convolution_slides(rng, monkeypatch, launched, shape):
    monkeypatch.setattr(sliding, "ITEMS_PER_UNIT", 0)
    conv, taps = (tk.conv2d, (5, 5)) if len(shape) == 4 else (tk.conv3d, (1, 5, 5))
    f = with_gradients(rng, lambda x, w: conv(x, w, 1, "same"), shape, (*taps, 1, 1))
    check_kernel("opencl", f, rtol=0, atol=0)
    assert {"sliding.forward", "sliding.filter_gradient"} <= launched


THIN = {
    "to RGB": (lambda x, w: tk.conv2d(x, w, 1, "same"), (2, 9, 8, 20), (3, 2, 20, 3)),
    "from RGB": (lambda x, w: tk.conv2d(x, w, 2, "same"), (2, 11, 9, 3), (5, 3, 3, 24)),
    "volume": (lambda x, w: tk.conv3d(x, w, 1, "same"), (1, 3, 4, 5, 8), (2, 3, 2, 8, 4)),
    "vector": (tk.matmul, (7, 2100), (2100, 1)),
    "stack": (lambda a, b: tk.matmul(a, b, False, True), (3, 70, 36), (3, 2, 36)),
}


@cases("name", *((name,) for name in THIN))
def test_products_with_few_columns(name, launched, rng):
    check_kernel("opencl", with_gradients(rng, *THIN[name]), rtol=0, atol=0)
    assert "thin.thin" in launched


@pytest.mark.variants
@pytest.mark.parametrize(
    ("channels", "filters", "kernel"), [(8, 3, "thin.thin"), (1, 1, "depthwise.forward")]
)
def test_narrow_convolutions_with_an_epilogue(channels, filters, kernel, launched, rng):
    shapes = (2, 7, 9, channels), (3, 3, channels, filters), (filters,), (2, 7, 9, filters)
    arrays = [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]

    def layer(x, w, bias, residual):
        return tk.relu(tk.conv2d(x, w, 1, "same") + bias + residual)

    (got,) = results_on("opencl", lambda: tk.compile(layer)(*map(tk.tensor, arrays)))
    (want,) = results_on("numpy", lambda: layer(*arrays))
    np.testing.assert_array_equal(got, want)
    assert launched == {kernel}


@cases(("exclusive", "reverse"), (False, False), (True, False), (False, True), (True, True))
def test_scans_along_the_last_axis(exclusive, reverse, launched, rng):
    for shape in [(131, 11), (3, 1300)]:
        whole, signs = rng.integers(-9, 9, shape, "int32"), rng.choice(np.float32([-1, 1]), shape)
        for scan, x in [(tk.cumsum, whole), (tk.cumsum, whole.astype("float32")), (tk.cumprod, signs)]:
            check_kernel("opencl", functools.partial(scan, x, 1, exclusive, reverse), rtol=0, atol=0)
    assert "scan.rows" in launched
