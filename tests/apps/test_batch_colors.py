"""Steps that change a page's channels, and stripping its metadata."""

import io
import pickle
import struct

import numpy as np
import pytest
import scipy.ndimage
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from pictures import SRGB, XMP, camera_exif, command, encoded, noise, opened, pixels, smooth
from PIL import Image, ImageCms, PngImagePlugin
from skimage.filters import threshold_otsu

import tensorkit as tk
from tensorkit.batch import Grey, Median, Strip, Threshold, UsageError, process_images
from tensorkit.batch.spelling import SpellingError
from tensorkit.batch.steps import apply_steps
from tensorkit.cli import values
from tensorkit.io import Metadata, Page, profiles

LINEAR = profiles.of_code_points(12, 8, False, print)


def applied(array, *steps, color="rgb", alpha=False, warn=print, **metadata):
    return apply_steps(Page(array, Metadata(color=color, alpha=alpha, **metadata)), steps, None, warn)


def shown(page):
    """The first pixel as a viewer that honours profiles shows it."""
    image = Image.fromarray(page.pixels.squeeze(2) if page.metadata.color == "gray" else page.pixels)
    profile = io.BytesIO(page.metadata.icc_profile)
    return ImageCms.profileToProfile(image, profile, io.BytesIO(SRGB), outputMode="RGB").getpixel((0, 0))


@pytest.mark.parametrize("step", [Grey(), lambda x: x[..., 1], lambda x: x[..., 1:2]])
def test_greys_look_the_same_after_a_change_of_channels_and_back(step):
    grey = applied(np.uint8([[[55, 55, 55]]]), step, icc_profile=LINEAR)
    assert grey.pixels.tolist() == [[[55]]] and grey.metadata.icc_profile[16:20] == b"GRAY"
    back = apply_steps(grey, [lambda x: np.tile(x, 3)], None)
    assert back.metadata.color == "rgb"
    assert_allclose([shown(grey), shown(back)], 128, atol=1)
    assert applied(np.uint8([[[55, 55, 55]]]), step, icc_profile=SRGB).metadata.icc_profile is None


def test_grey_keeps_alpha_depth_and_bands():
    page = applied(np.uint16([[[0, 10000, 0, 500, 7]]]), Grey(), alpha=True)
    assert page.pixels.tolist() == [[[5871, 500, 7]]] and page.metadata.alpha_channel == 1
    bands = noise((2, 2, 3))
    assert_array_equal(applied(bands, Grey(), color="gray").pixels, bands)


def test_cmyk_becomes_grey_and_its_metadata_says_so():
    xmp = b'<rdf:Description photoshop:ColorMode="4" photoshop:ICCProfile="SWOP" dc:title="T"/>'
    page = applied(
        np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255], [255, 0, 255, 0]]]), Grey(), color="cmyk", xmp=xmp
    )
    assert page.pixels.tolist() == [[[255], [0], [150]]] and page.metadata.color == "gray"
    assert page.metadata.xmp == b'<rdf:Description dc:title="T"/>'


def with_alpha(x):
    return np.dstack([x, np.full(x.shape[:2], 51, x.dtype)])


@pytest.mark.parametrize(
    ("before", "color", "alpha", "steps", "after", "meaning"),
    [
        ([10, 20, 30], "rgb", False, [with_alpha, Median(1)], [10, 20, 30, 51], ("rgb", True)),
        ([10], "gray", False, [with_alpha], [10, 51], ("gray", True)),
        ([10, 20, 30, 51], "rgb", True, [lambda x: x[..., 2:]], [30, 51], ("gray", True)),
        ([10, 20, 30, 51], "rgb", True, [lambda x: x[..., :3]], [2, 4, 6], ("rgb", False)),
        ([10, 20, 30, 51], "rgb", True, [lambda x: x[..., 3]], [51], ("gray", False)),
        ([10, 51], "gray", True, [lambda x: x.numpy()[..., [0, 0, 0, 1]]], [10, 10, 10, 51], ("rgb", True)),
        ([10, 20, 30, 0], "cmyk", False, [lambda x: x[..., :3]], [245, 235, 225], ("rgb", False)),
        ([10, 20, 30, 0], "cmyk", False, [with_alpha], [10, 20, 30, 0, 51], ("cmyk", True)),
        ([1, 2, 3, 4, 5], "gray", False, [lambda x: x[..., :4]], [1, 2, 3, 4], ("gray", False)),
        ([1, 2, 3, 4, 5], "gray", False, [lambda x: x[..., 2:]], [3, 4, 5], ("rgb", False)),
        ([1, 2, 3], "rgb", False, [lambda x: np.tile(x, 2)], [1, 2, 3] * 2, ("rgb", False)),
        ([9, 9, 9], "rgb", False, [lambda x: x / 255, Grey(), lambda x: x * 255], [9], ("gray", False)),
    ],
)
def test_a_users_step_may_change_the_channels(tmp_path, before, color, alpha, steps, after, meaning):
    tk.io.write_image(tmp_path / "a.tif", np.uint8([[before]]), metadata=Metadata(color=color, alpha=alpha))
    assert not process_images(tmp_path / "a.tif", tmp_path / "out", steps).failed
    (page,) = tk.io.read_pages(tmp_path / "out/a.tif")
    assert page.pixels.tolist() == [[after]] and (page.metadata.color, page.metadata.alpha) == meaning


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_thresholds_at_every_depth(dtype):
    white = 1 if dtype[0] == "f" else np.iinfo(dtype).max
    image = (np.array([[[0.1], [0.2], [0.45], [0.55], [0.9]]]) * white).astype(dtype)
    for step, dark in [(Threshold(fraction=0.5), 3), (Threshold(image[0, 1, 0].item()), 2), (Threshold(), 2)]:
        out = applied(image, step, color="gray").pixels
        assert out.dtype == dtype and out.ravel().tolist() == pytest.approx(
            [0] * dark + [white] * (5 - dark), rel=1e-15
        )


def test_a_threshold_knows_a_12_bit_files_white():
    out = applied(np.uint16([[[2000], [2100]]]), Threshold(fraction=0.5), color="gray", _bits=12)
    assert out.pixels.ravel().tolist() == [0, 4095]


def test_otsu_matches_scikit_image_and_ignores_what_is_transparent():
    grey = noise((20, 20), np.uint16) // 4 + 40000
    alpha = np.where(np.arange(20) < 10, 65535, 0).astype(np.uint16) + np.zeros_like(grey)
    out = applied(np.dstack([grey, alpha]), Threshold(), color="gray", alpha=True).pixels
    assert_array_equal(out[:, :10, 0] > 0, grey[:, :10] > threshold_otsu(grey[:, :10]))
    assert_array_equal(out[..., 1], alpha)


def test_a_level_for_another_depth_gets_a_note():
    applied(smooth(4, 4), Threshold(30000), warn=(notes := []).append)
    assert notes == ["the threshold leaves it all black: its scale runs from 0 to 255"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Threshold(1, fraction=0.5),
        lambda: Threshold(fraction=50),
        lambda: Threshold(np.nan),
        lambda: Median(4),
    ],
)
def test_wrong_arguments_are_refused_at_once(make):
    with pytest.raises(UsageError):
        make()


def test_spellings():
    assert [values.threshold(text)[:2] for text in ("Otsu", "128", "-500", "12,5 %", "50%%", "30 000")] == [
        (None, None),
        (128, None),
        (-500, None),
        (None, 0.125),
        (None, 0.5),
        (30000, None),
    ]
    assert "50%" in values.threshold("0.5")[2]
    for text in ("150%", "30,000", "30.000", "half", ""):
        with pytest.raises(SpellingError):
            values.threshold(text)


@pytest.mark.parametrize("flag", ["--grey", "--gray"])
def test_the_flags_apply_in_order(tmp_path, flag):
    (tmp_path / "a.png").write_bytes(encoded(image := noise((9, 11, 3)), "png"))
    words = flag, "--median", "5x3", "--threshold", "50", "%", "--strip"
    assert command("batch", str(tmp_path / "a.png"), "-o", str(tmp_path / "out"), *words) == 0
    grey = tk.image.rgb_to_grayscale(image).numpy()[..., 0]
    assert_array_equal(
        pixels(tmp_path / "out/a.png"),
        255 * (scipy.ndimage.median_filter(grey, (3, 5), mode="nearest") > 127),
    )


def test_the_steps_go_to_a_cluster():
    steps = [Grey(), Median(5), Threshold(fraction=0.3), Strip()]
    assert pickle.loads(pickle.dumps(steps)) == steps


def private(format):
    """A turned photo, with "Owner" in every place that the format has."""
    image, xmp = smooth(16, 24), XMP.replace(b'"T"', b'"Owner"')
    options = {"exif": camera_exif(6), "xmp": xmp, "icc_profile": LINEAR, "dpi": (300, 150)}
    if format == "tiff":
        tags = [
            (274, 3, 1, 6),
            (700, 1, len(xmp), xmp),
            *((tag, 7, 5, b"Owner") for tag in (33723, 34377, 65000)),
        ]
        options = {"iccprofile": LINEAR, "description": "Owner", "software": "Owner", "extratags": tags}
        tifffile.imwrite(out := io.BytesIO(), image, metadata=None, **options)
        return out.getvalue()
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Owner")
    text.add_itxt("XML:com.adobe.xmp", xmp)
    text.add(b"prVt", b"Owner")
    iptc = b"Photoshop 3.0\08BIM\4\4\0\0\0\0\0\6Owner!"
    extra = b"".join(struct.pack(">BBH", 255, marker, len(iptc) + 2) + iptc for marker in (0xED, 0xEB))
    return encoded(image, format, pnginfo=text, comment="Owner", extra=extra, lossless=True, **options)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff", "webp", "avif"])
@pytest.mark.parametrize("target", tk.io.FORMATS)
def test_strip_leaves_only_the_look(tmp_path, format, target):
    (tmp_path / "a").write_bytes(private(format) + b"Owner")
    for folder, steps in {"kept": [], "stripped": [Strip()]}.items():
        assert process_images(tmp_path / "a", tmp_path / folder, steps, format=target).written == 1
    kept, stripped = (next((tmp_path / folder).iterdir()) for folder in ("kept", "stripped"))
    assert b"Owner" in kept.read_bytes() and b"Owner" not in stripped.read_bytes()
    assert_array_equal(pixels(stripped), pixels(kept))
    out = opened(stripped)
    assert out.size == (16, 24) and out.info["icc_profile"] == LINEAR
    assert not {274, 0x8769, 0x8825} & out.getexif().keys()


def test_strip_keeps_a_pngs_gamma(tmp_path):
    (text := PngImagePlugin.PngInfo()).add(b"gAMA", struct.pack(">I", 100000))
    (tmp_path / "a.png").write_bytes(encoded(smooth(4, 4), "png", pnginfo=text))
    process_images(tmp_path / "a.png", tmp_path / "out", [Strip()])
    assert opened(tmp_path / "out/a.png").info["gamma"] == 1


def test_adobe_rgb_that_only_the_exif_names_outlasts_a_strip():
    exif = Image.Exif()
    exif[0x8769] = {40961: 0xFFFF, 40965: {1: "R03"}}
    page = applied(np.uint8([[[219, 0, 0]]]), Strip(), exif=exif.tobytes()[6:])
    assert page.metadata.exif is None
    assert_allclose(shown(page), (255, 0, 0), atol=2)
