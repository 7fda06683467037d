"""The headline ops past 2**31 elements, where a 32-bit offset would wrap. The largest needs 10 GB.

The inputs are zeros but for their last rows, and untouched zeros take no memory.
"""

import numpy as np
import pytest
from support import BACKENDS, random_array, results_on

import tensorkit as tk

pytestmark = [pytest.mark.huge, pytest.mark.parametrize("name", [b for b in BACKENDS if b != "numpy"])]

IMAGES = (3, 30000, 25000, 1)
VOLUME = (1, 1302, 1300, 1300, 1)


def ending_in(tail, shape):
    array = np.zeros(shape, tail.dtype)
    array.reshape(-1)[-tail.size :] = tail.ravel()
    return tk.from_numpy(array)


def check_end(name, op, x, tail, count, atol=0):
    """The last `count` rows of `op(x)` are those of `op` of the end of `x` alone."""
    try:
        (got,) = results_on(name, lambda: op(x))
    except MemoryError as error:
        if name != "opencl":
            raise
        pytest.skip(str(error))
    (want,) = results_on("numpy", lambda: op(tk.from_numpy(tail)))
    assert max(x.size, got.size) > 2**31
    assert want[-1, -count:].any()
    np.testing.assert_allclose(got[-1, -count:].astype(float), want[-1, -count:], rtol=1e-5, atol=atol)
    assert not got[0, :count].any()


def test_resize_bilinear(name, rng):
    def op(x):
        return tk.image.resize_bilinear(x, (x.shape[1], 25001), half_pixel_centers=True, dtype="uint8")

    tail = random_array(rng, (1, 8, *IMAGES[2:]), "uint8")
    check_end(name, op, ending_in(tail, IMAGES), tail, 4, atol=1)


def test_resize_bilinear_gradient(name, rng):
    def op(dy):
        images = tk.from_numpy(np.zeros((dy.shape[0], 2 * dy.shape[1], 25000, 1), "float32"))
        attrs = {"size": dy.shape[1:3], "align_corners": False, "half_pixel_centers": True}
        return tk.engine.run_kernel("ResizeBilinearGrad", {"dy": dy, "images": images}, attrs)

    tail = random_array(rng, (1, 8, 12500, 1))
    check_end(name, op, ending_in(tail, (3, 15000, 12500, 1)), tail, 4, atol=1e-6)


def test_transform(name, rng):
    def op(x):
        return tk.image.transform(x, [1, 0, 0.5, 0, 1, -1, 0, 0], "bilinear", "nearest", dtype="uint8")

    tail = random_array(rng, (1, 8, 47000, 1), "uint8")
    check_end(name, op, ending_in(tail, (1, 47000, 47000, 1)), tail, 4, atol=1)  # all in one image


def test_transform3d(name, rng):
    def op(x):
        return tk.image.transform3d(
            x, [[1, 0, 0, 0.5], [0, 1, 0, -0.25], [0, 0, 1, -0.5]], "linear", "nearest"
        )

    tail = random_array(rng, (1, 4, *VOLUME[2:]), "uint8")
    check_end(name, op, ending_in(tail, VOLUME), tail, 2, atol=1)


def test_dilation2d(name, rng):
    bumps = np.uint8([[0, 1, 0], [1, 2, 1], [0, 1, 0]])[..., None]
    tail = random_array(rng, (1, 8, *IMAGES[2:]), "uint8")
    x = ending_in(tail, IMAGES)
    check_end(name, lambda x: tk.dilation2d(x, bumps * 0, 1, "same"), x, tail, 4)
    (got,) = results_on(name, lambda: tk.dilation2d(x, bumps, 1, "same"))
    (want,) = results_on("numpy", lambda: tk.dilation2d(tail, bumps, 1, "same"))
    np.testing.assert_array_equal(got[-1, -4:], want[-1, -4:])


def test_avg_pool3d(name, rng):
    tail = random_array(rng, (1, 4, *VOLUME[2:]))
    check_end(name, lambda x: tk.avg_pool3d(x, 2, 2, "valid"), ending_in(tail, VOLUME), tail, 2, atol=1e-6)


def test_avg_pool3d_grad(name, rng):
    def op(dy):
        x = tk.from_numpy(np.zeros((1, 2 * dy.shape[1], *VOLUME[2:]), "float32"))
        return tk.avg_pool3d_grad(dy, x, 2, 2, "valid")

    tail = random_array(rng, (1, 2, 650, 650, 1))
    check_end(name, op, ending_in(tail, (1, 651, 650, 650, 1)), tail, 2, atol=1e-6)
