"""SSIM, against scikit-image's."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import structural_similarity

import tensorkit as tk


def pair(span, offset, dtype):
    rng = np.random.default_rng(0)
    a = ndimage.gaussian_filter(rng.random((2, 40, 33, 3)), (0, 2, 2, 0))
    a[:, :15] = 0.9  # a flat part has the least variance to lose
    b = a + rng.normal(0, 0.02, a.shape)
    return ((x * span + offset).astype(dtype) for x in (a, b))


def expected(a, b, span):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    return structural_similarity(a.astype(float), b.astype(float), data_range=span, **options)


@pytest.mark.parametrize(
    ("span", "offset", "dtype"),
    [
        (1, 0, "float32"),
        (1, 10_000, "float32"),
        (1e30, 0, "float32"),
        (1e-30, 0, "float32"),
        (255, 0, "uint8"),
        (65_535, 0, "uint16"),
        (200, 60_000, "uint16"),
        (4000, -1024, "int16"),
        (100, 2**17, "int32"),
        (1000, 0, "float16"),
    ],
)
def test_agrees_with_scikit_image(backend, span, offset, dtype):
    a, b = pair(span, offset, dtype)
    out = tk.image.ssim(a, b, span)
    assert (out.shape, out.dtype) == ((2,), np.float32)
    np.testing.assert_allclose(out, [expected(*images, span) for images in zip(a, b, strict=True)], atol=1e-5)
    assert tk.image.ssim(a, a, span).tolist() == [1, 1]


def test_shapes_float64_and_nan():
    a, b = pair(1, 0, "float64")
    one = tk.image.ssim(tk.from_numpy(a[0]), b[0], 1)
    assert (one.shape, one.dtype) == ((), np.float64)
    assert one.item() == pytest.approx(expected(a[0], b[0], 1), abs=1e-12)
    assert tk.image.ssim(a[0, :11, :11, 0], b[0, :11, :11, 0], 1).shape == ()
    assert tk.image.ssim(a[:0], b[:0], 1).shape == (0,)
    assert tk.image.ssim(a > 0.5, a > 0.5, 1).tolist() == [1, 1]
    a[0, 3, 3] = np.nan
    assert np.isnan(tk.image.ssim(a, b, 1).numpy()).tolist() == [True, False]


@pytest.mark.parametrize(
    ("a", "b", "span"),
    [((10, 20), (10, 20), 1), ((11, 11), (11, 12), 1), ((11, 11), (11, 11), 0), ((99,), (99,), 1)],
)
def test_bad_arguments(a, b, span):
    with pytest.raises(ValueError, match=r"^ssim: "):
        tk.image.ssim(np.zeros(a), np.zeros(b), span)
