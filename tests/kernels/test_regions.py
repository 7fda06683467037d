"""Labelling and the distance transform against SciPy."""

import numpy as np
import pytest
from scipy import ndimage
from support import ALL_TARGETS, results_on

import tensorkit as tk
from tensorkit import image

on_the_host = pytest.mark.parametrize("target", [target for target in ALL_TARGETS if target != "opencl"])


def check_labels(target, mask, connectivity):
    op = image.label if mask.ndim == 2 else image.label3d
    labels, count = results_on(target, lambda: op(mask, connectivity), ["Label", "LabelCount"])
    want, wanted = ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, connectivity))
    np.testing.assert_array_equal(labels, want.astype(np.int32), strict=True)
    assert (count.shape, count.dtype, count) == ((), np.int32, wanted)


def check_distances(target, mask, spacing=None):
    op = image.distance_transform if mask.ndim == 2 else image.distance_transform3d
    (got,) = results_on(target, lambda: op(mask, spacing), ["DistanceTransform"])
    want = ndimage.distance_transform_edt(mask, spacing) if not mask.all() else np.full(mask.shape, np.inf)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, want.astype(np.float32), rtol=0 if spacing is None else 3e-7)


@on_the_host
def test_labels_at_every_width(target, rng):
    for width in [*range(1, 35), 63, 64, 65, 127, 128, 129, 200]:
        for connectivity in (1, 2):
            check_labels(target, rng.random((7, width)) < rng.choice([0.2, 0.5, 0.6, 0.97]), connectivity)


@on_the_host
@pytest.mark.parametrize("connectivity", [1, 2, 3])
def test_labels_of_volumes(target, connectivity, rng):
    for shape in [(1, 1, 1), (5, 1, 9), (1, 6, 7), (6, 7, 1), (9, 10, 70)]:
        for share in (0.1, 0.3, 1):
            check_labels(target, rng.random(shape) < share, connectivity)


@on_the_host
def test_distances_at_every_width(target, rng):
    for width in range(1, 35):
        check_distances(target, rng.random((1 + width % 11, width)) < 0.9)


@on_the_host
@pytest.mark.parametrize("share", [0.5, 0.99, 0.9997])
def test_distances_near_and_far(target, share, rng):
    for shape, spacings in [
        ((70, 210), [None, 0.3, (0.7, 1.9), (30, 0.1), (1e-20, 1e20)]),
        ((9, 60, 50), [None, (2.5, 0.7, 0.6), (0.01, 1, 100), (1e25, 1e-25, 1)]),
        ((1, 9000), [None]),
        ((9000, 1), [None]),
        ((40, 1, 90), [(3, 2, 1)]),
        ((1, 40, 90), [(3, 2, 1)]),
    ]:
        mask = rng.random(shape) < share
        for spacing in spacings:
            check_distances(target, mask, spacing)


@on_the_host
@pytest.mark.parametrize("rank", [2, 3])
def test_each_image_and_channel_stands_alone(target, rank, rng):
    masks = rng.random((2, *(4, 6, 21)[-rank:], 3)) < 0.5
    masks[0, ..., 1], masks[1, ..., 0] = True, False
    ops = (
        (image.label, image.distance_transform) if rank == 2 else (image.label3d, image.distance_transform3d)
    )
    labels, counts, distances = results_on(
        target, lambda: [*ops[0](masks), ops[1](masks)], ["Label", "DistanceTransform"]
    )
    assert counts.shape == (2, 3)
    assert ops[0](masks[0])[1].tolist() == counts[0].tolist()
    for n, c in np.ndindex(2, 3):
        mask = masks[n, ..., c]
        want, count = ndimage.label(mask)
        np.testing.assert_array_equal(labels[n, ..., c], want)
        assert counts[n, c] == count
        far = np.inf if mask.all() else ndimage.distance_transform_edt(mask).astype(np.float32)
        np.testing.assert_array_equal(distances[n, ..., c], far)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_thread_count(threads, rng):
    before = tk.get_num_threads()
    tk.set_num_threads(threads)
    try:
        for shape, share in [((701, 530), 0.55), ((37, 90, 101), 0.25)]:
            mask = rng.random(shape) < share
            check_labels("cpu", mask, 1)
            check_labels("cpu", mask, len(shape))
            check_distances("cpu", ~mask)
    finally:
        tk.set_num_threads(before)


def test_every_value_but_zero_is_foreground(backend):
    for values in (
        np.float32([0.5, np.nan]),
        np.float64([1e-300, -1]),
        np.int16([256, -1]),
        np.uint8([2, 255]),
    ):
        mask = np.stack([values, 0 * np.ones_like(values), values])
        assert image.label(mask)[0].tolist() == [[1, 1], [0, 0], [2, 2]]
        assert image.distance_transform(mask).tolist() == [[1, 1], [0, 0], [1, 1]]


@pytest.mark.skipif("opencl" not in ALL_TARGETS, reason="TENSORKIT_TEST_TARGETS leaves OpenCL out")
def test_results_combine_with_a_mask_on_a_device():
    mask = tk.tensor([[1.0, 0.0, 1.0, 1.0]], device="opencl")
    assert (image.distance_transform(mask) * mask).tolist() == [[1, 0, 1, 2]]
    assert (tk.cast(image.label(mask)[0], "float32") * mask).tolist() == [[1, 0, 2, 2]]


def test_empty_masks_and_errors():
    labels, count = image.label(np.zeros((2, 0, 5, 3)))
    assert (labels.shape, count.dtype, count.tolist()) == ((2, 0, 5, 3), np.int32, [[0] * 3] * 2)
    assert image.distance_transform3d(np.zeros((3, 0, 2))).shape == (3, 0, 2)
    with pytest.raises(ValueError, match=r"^label: connectivity must be 1 \(4 neighbours\) or 2"):
        image.label([[1]], 8)
    with pytest.raises(ValueError, match=r"^label3d: mask must have rank 3"):
        image.label3d([[1]])
    with pytest.raises(TypeError, match=r"^distance_transform: mask must be real"):
        image.distance_transform([[1j]])
    for spacing in (0, -1, np.nan, np.inf, (1, 2, 3)):
        with pytest.raises(ValueError, match=r"^distance_transform: spacing must"):
            image.distance_transform([[1]], spacing)
