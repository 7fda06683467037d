"""Crops, non-maximum suppression and the other small image ops."""

from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import skimage.filters
from numpy.testing import assert_allclose, assert_array_equal
from support import TARGETS, results_on

import tensorkit as tk
from tensorkit import image


@pytest.mark.parametrize(("method", "order"), [("bilinear", 1), ("nearest", 0)])
def test_crop_and_resize(method, order, backend, rng):
    images = rng.integers(0, 256, (2, 7, 9, 3), np.uint8)
    boxes, owners = rng.uniform(-0.3, 1.3, (5, 4)).astype(np.float32), [1, 0, 1, 1, 0]
    crops = image.crop_and_resize(images, boxes, owners, (4, 6), method, -7).numpy()
    for crop, (y1, x1, y2, x2), owner in zip(crops, boxes.astype(float), owners, strict=True):
        at = np.meshgrid(np.linspace(y1, y2, 4) * 6, np.linspace(x1, x2, 6) * 8, range(3), indexing="ij")
        assert_allclose(
            crop, scipy.ndimage.map_coordinates(images[owner], at, float, order, cval=-7), atol=1e-3
        )


def test_crops_of_odd_values():
    row = np.float32([1, np.inf, 3]).reshape(1, 1, 3, 1)
    assert_array_equal(image.crop_and_resize(row, [[0, 0, 1, 1]], [0], (1, 3)), row)
    wild = [[np.nan, 0, 1, 1], [0, -np.inf, 1, 1e30]]
    assert_array_equal(
        image.crop_and_resize(row, wild, [0, 0], (2, 2), extrapolation_value=5), np.full((2, 2, 2, 1), 5)
    )


def overlap(a, b):
    sides = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    return sides.prod() / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - sides.prod())


@pytest.mark.parametrize("sigma", [0, 0.3])
def test_non_max_suppression(sigma, rng):
    corners = rng.random((60, 2), np.float32)
    boxes, scores = np.hstack([corners, corners + 0.4]), rng.random(60, np.float32)
    left, want = {i: score for i, score in enumerate(scores) if score > 0.2}, {}
    while left and len(want) < 15:
        best = max(left, key=left.get)
        want[best] = left.pop(best)
        near = {i: overlap(boxes[i], boxes[best]) for i in left}
        left = {
            i: left[i] * (np.exp(-(near[i] ** 2) / 2 / sigma) if sigma else 1) for i in left if near[i] < 0.4
        }
        left = {i: score for i, score in left.items() if score > 0.2}
    for given in (boxes, boxes[:, [2, 1, 0, 3]]):
        indices, kept = image.non_max_suppression_with_score(given, scores, 15, 0.4, 0.2, sigma)
        assert indices.tolist() == list(want)
        assert_allclose(kept, list(want.values()), rtol=1e-5)


def test_suppression_of_odd_boxes():
    boxes = [[0, 0, 0, 0], [0, 0, 0, 0], [np.nan, 0, 1, 1], [5, 5, 6, 6], [0, 0, 1, 1]]
    assert image.non_max_suppression(boxes, [1, 1, 1, 1, np.nan], 9, 0).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32", "bool"])
def test_rotate_with_offset(dtype, backend, rng):
    a = rng.integers(0, 2 if dtype == "bool" else 2**30, (2, 4, 4, 3)).astype(dtype)
    assert_array_equal(
        image.rotate_with_offset(a, np.pi / 2, center=3 / 8).numpy(), np.rot90(a, 1, (1, 2)), strict=True
    )


def test_rotate_with_offset_fills_each_channel():
    turned = image.rotate_with_offset(np.ones((2, 4, 4), np.uint8), np.pi, (7, 8, 300))
    assert turned[1, 1:].tolist() == [[1] * 4] * 3
    assert turned[0].tolist() == [[7, 8, 255, 255]] * 4


def test_grey_keeps_the_dtype():
    for dtype in ("uint8", "uint16", "float16", "float64"):
        grey = image.rgb_to_grayscale(image.grayscale_to_rgb(tk.tensor([[0], [200]], dtype=dtype)))
        assert grey.dtype == dtype
        assert_allclose(grey, [[0], [200]], rtol=2e-4)


def test_otsu_parts_each_image_by_itself(rng):
    images = np.uint8([rng.binomial(200, 0.1, (20, 30, 1)), rng.integers(0, 256, (20, 30, 1))])
    want = [255 * (one > skimage.filters.threshold_otsu(one)) for one in images]
    assert_array_equal(image.threshold(images, "otsu"), want)
    assert_array_equal(255 - image.threshold(images[0], "otsu", True), want[0])


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("margin", [0, 0.3])
@pytest.mark.parametrize("height", [3, 40])
def test_large_crops_are_as_small_ones(dtype, count, margin, height, rng, monkeypatch):
    values = rng.uniform(0, 255, (2, 7, 9, 3)).astype(dtype)
    if dtype != "uint8":
        values[0, 2, 3], values[1, 5, 1] = np.inf, np.nan
    images, boxes = tk.from_numpy(values), rng.uniform(-margin, 1 + margin, (count, 4)).astype(np.float32)
    dy = rng.normal(size=(count, height, 6, 3))

    def crop(x):
        return image.crop_and_resize(x, boxes, [1, 0, 0, 1][:count], (height, 6), extrapolation_value=-7)

    def results():
        tk.empty_cache()
        return crop(images), tk.grad(crop)(tk.cast(images, "float32"), dy)

    monkeypatch.setattr(tk.ops.boxes, "_KERNEL_DTYPES", ())
    want, want_gradient = results()
    monkeypatch.setattr(tk.ops.boxes, "_MANY_SAMPLES", 0)
    got, gradient = results()
    assert got.dtype == want.dtype
    assert_array_equal(got, want)
    assert_allclose(gradient, want_gradient, atol=1e-4)


@pytest.mark.parametrize("target", ["numpy", *(target for target in TARGETS if target != "opencl")])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_the_crop_kernel_has_the_bits_of_the_composition(target, dtype, method, rng, monkeypatch):
    boxes = np.float32([[0, 0, 1, 1], [0.9, 1.2, -0.1, 0.3], [0.2, 0.1, 0.4, 0.5], [np.nan, 0, 1, np.inf]])
    for channels, size in [*((1, (3, width)) for width in range(1, 18)), (3, (130, 400)), (1030, (2, 3))]:
        values = rng.uniform(0, 255, (2, 5, 9, channels)).astype(dtype)
        if dtype != "uint8":
            values[0, 2, 4], values[1, 4, 1] = np.inf, np.nan
        crop = partial(image.crop_and_resize, tk.from_numpy(values), boxes, [0, 1, 1, 0], size, method, -7)
        (got,) = results_on(target, crop, ["SampleCrops"])
        with monkeypatch.context() as patch, tk.profile():
            patch.setattr(tk.ops.boxes, "_KERNEL_DTYPES", ())
            assert_array_equal(got, crop().numpy(), strict=True)
