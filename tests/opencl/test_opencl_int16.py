"""int16 images on OpenCL: negative values, signed padding values, rounding and saturation."""

import numpy as np
import pytest
from support import TARGETS, check_kernel, results_on

import tensorkit as tk
from tensorkit.backends.opencl.runtime import device
from tensorkit.core import registry

pytestmark = pytest.mark.skipif("opencl" not in TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")

LOWEST, HIGHEST = -32768, 32767
WARP = np.float32([0.9, 0.2, -2.3, -0.15, 0.8, 1.5, 2e-3, -3e-3])
FILTER = np.int16([[-9000, 20000, 5], [0, -32768, 300]])[..., None]


def warp(x, interpolation="bilinear", dtype="int16"):
    return tk.image.transform(x, WARP, interpolation, "constant", -1000, dtype=dtype)


def resize(x, dtype):
    return tk.image.resize_bilinear(x, (23, 9), False, True, dtype=dtype)


def filter_gradient(x):
    return tk.grad(lambda filter: tk.dilation2d(x, filter, 1, "same"))(FILTER.astype(np.float32))


# Each call, with how far it may be from the reference.
CALLS = {
    "resize": (lambda x: resize(x, "int16"), 1),
    "erode": (lambda x: tk.image.erode(x, (3, 4)), 0),
    "resize to float32": (lambda x: resize(x, "float32"), 0.1),
    "resize to uint16": (lambda x: resize(x, "uint16"), 1),
    "resize from uint16": (lambda x: resize(x.view(np.uint16), "int16"), 1),
    "resize from uint8": (lambda x: resize(x.astype(np.uint8), "int16"), 1),
    "overshoot": (lambda x: tk.image.resize(x, (45, 31), "bicubic"), 1),
    "blur": (lambda x: tk.image.gaussian_blur(x, 1.5), 1),
    "warp": (warp, 1),
    "nearest warp": (lambda x: warp(x, "nearest"), 0),
    "warp to uint8": (lambda x: warp(x // 100, dtype="uint8"), 1),
    "dilate": (lambda x: tk.image.dilate(x, (9, 8)), 0),
    "dilate by a disk": (lambda x: tk.image.dilate(x, tk.image.disk(2)), 0),
    "erode by a disk": (lambda x: tk.image.erode(x, tk.image.disk(2)), 0),
    "dilation": (lambda x: tk.dilation2d(x, FILTER, 1, "same"), 0),
    "flat dilation": (lambda x: tk.dilation2d(x, np.full((7, 7, 1), -20000, np.int16), 1, "same"), 0),
    "dilation's argmax": (filter_gradient, 0),
    "max pool": (lambda x: tk.max_pool(x, 3, 2, "same"), 0),
    "empty window": (lambda x: tk.max_pool(x, 2, 1, ((0, 0), (3, 0), (0, 3), (0, 0))), 0),
    "average pool": (lambda x: tk.avg_pool(x, 3, 1, "same"), 0.02),
}
QUICK = ("resize", "erode")


@pytest.fixture(params=["general", pytest.param("specialised", marks=pytest.mark.variants)])
def _form(request, monkeypatch):
    monkeypatch.setattr(device.current(), "specialises", request.param == "specialised")
    registry.calls.clear()
    yield
    registry.calls.clear()


@pytest.mark.usefixtures("_form")
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.variants) for name in CALLS]
)
def test_matches_the_reference(rng, name):
    call, tolerance = CALLS[name]
    for low, high in [(LOWEST, HIGHEST), (LOWEST, -1), (1, HIGHEST)]:
        x = rng.integers(low, high, (2, 19, 12, 1), np.int16, endpoint=True)
        x[0, 3:6, 3:6], x[0, 6:9, 3:6] = low, high
        check_kernel("opencl", lambda x=x: call(x), rtol=0, atol=tolerance)


@pytest.mark.usefixtures("_form")
def test_halves_round_to_even_on_both_sides_of_zero():
    x = np.int16([LOWEST, LOWEST + 1, -3, -2, -1, 0, 1, 2, HIGHEST - 1, HIGHEST]).reshape(1, 1, -1, 1)
    (got,) = results_on("opencl", lambda: tk.image.resize_bilinear(x, (1, 19), True, dtype="int16"))
    np.testing.assert_array_equal(got.ravel()[1::2], np.rint((x.ravel()[1:] + 0.0 + x.ravel()[:-1]) / 2))
