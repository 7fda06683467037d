"""Reading HEIC and AVIF."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from other_formats import cropped_avif, heic
from pictures import SRGB, XMP, camera_exif, encoded, opened, smooth
from PIL import Image, ImageCms, ImageOps

import tensorkit as tk
from tensorkit.io import ImageError, profiles

pytest.importorskip("pillow_heif")
PHOTO = smooth(32, 48)
WRITERS = {
    "avif": lambda pixels, **options: encoded(pixels, "avif", quality=95, speed=10, **options),
    "heic": heic,
}
both = pytest.mark.parametrize("format", WRITERS)


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (path := tmp_path / "image").write_bytes(data)
        read.notes = []
        (page,) = tk.io.read_pages(path, warn=read.notes.append, **options)
        assert page.metadata == tk.io.read_metadata(path)
        assert page.metadata.format == tk.io.detect_format(path)
        return page

    return read


def assert_like(actual, expected, levels=3):
    assert actual.shape == expected.shape
    assert np.abs(actual / np.iinfo(actual.dtype).max * 255 - expected).mean() < levels


@both
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(read, tmp_path, format, orientation):
    exif, xmp = camera_exif(orientation), XMP.replace(b'"6"', b'"%d"' % orientation)
    page = read(WRITERS[format](PHOTO, exif=exif, xmp=xmp, icc_profile=SRGB))
    assert_like(
        page.pixels,
        np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(PHOTO, "png", exif=exif))))),
    )
    tk.io.write_pages(tmp_path / "a.jpg", [page])
    out = opened(tmp_path / "a.jpg")
    assert out.getexif().get(274, 1) == 1 and out.getexif().get_ifd(0x8825)[1] == "N"
    assert out.info["icc_profile"] == SRGB and out.info["xmp"] == XMP.replace(b'"6"', b'"1"')


def test_an_exif_orientation_without_its_box_is_not_applied(read):
    data = heic(PHOTO, exif=camera_exif(1))
    entry = struct.pack("<HHI", 274, 3, 1)
    assert entry + b"\1" in data
    page = read(data.replace(entry + b"\1", entry + b"\6"))
    assert page.pixels.shape == PHOTO.shape and entry not in page.metadata.exif


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("bits", [8, 10, 12])
def test_avif_depths_and_channels(read, channels, bits):
    source = smooth(16, 24, channels) / 255
    source[0] = 1
    samples = np.rint(source * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)
    pixels, metadata = read(imagecodecs.avif_encode(samples.squeeze(), 100, bitspersample=bits, speed=10))
    assert pixels.dtype == samples.dtype and metadata.alpha == (channels in (2, 4))
    assert_allclose(pixels / np.iinfo(pixels.dtype).max, source, atol=2 / 2**bits)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_heic_depths_and_channels(read, channels, dtype):
    source = smooth(33, 47, channels)
    pixels, metadata = read(heic(source.astype(dtype) * (np.iinfo(dtype).max // 255)))
    assert pixels.dtype == dtype and metadata.alpha == (channels == 4)
    assert_like(pixels, source)


def test_premultiplied_heic_is_made_straight(read):
    pixels, _ = read(heic(np.full((16, 16, 4), (100, 50, 25, 128), np.uint8), premultiplied=True))
    assert_allclose(pixels[8, 8], (199, 100, 50, 128), atol=3)


def test_a_grid_with_a_thumbnail_is_one_image(read):
    source = smooth(100, 150)
    data = heic(source, tile_size=64, thumbnails=[32])
    assert b"grid" in data and b"thmb" in data
    assert_like(read(data).pixels, source)
    assert not read.notes


@pytest.mark.filterwarnings("ignore:.*several images")
def test_the_main_image_of_several_is_read_with_a_note(read):
    assert_like(read(heic(smooth(16, 16), PHOTO, primary_index=1)).pixels, PHOTO)
    assert read.notes == ["it holds several images, and only the main one is read"]


@pytest.mark.filterwarnings("ignore:.*depth maps")
def test_an_auxiliary_image_that_is_not_alpha_is_noted(read):
    data = WRITERS["avif"](smooth(16, 16, 4)).replace(b"auxiliary:alpha", b"auxiliary:depth")
    assert read(data).pixels.shape == (16, 16, 3) and "depth maps" in read.notes[0]


def test_an_avif_is_cropped_before_it_is_turned(read):
    whole, part = (
        cropped_avif(PHOTO, *box, exif=camera_exif(8)) for box in [(48, 32, 0, 0), (20, 10, -4, 1)]
    )
    assert_array_equal(read(part).pixels, read(whole).pixels[18:38, 12:22])


def test_sonys_wrong_range_is_overruled_by_the_stream(read):
    (exif := Image.Exif())[271] = "SONY"
    data = heic(PHOTO, exif=exif.tobytes(), color_primaries=1, transfer_characteristics=13, full_range_flag=1)
    flag = data.index(b"nclx") + 10
    assert data[flag] == 0x80
    assert_like(read(data[:flag] + b"\0" + data[flag + 1 :]).pixels, PHOTO)


@pytest.mark.filterwarnings("ignore:.*large previews")
def test_an_exif_with_a_large_preview_still_fits_a_jpeg(read, tmp_path):
    page = read(heic(PHOTO, exif=camera_exif(1) + b"\xff\xd8" * 90_000))
    tk.io.write_pages(tmp_path / "a.jpg", [page])
    assert (
        opened(tmp_path / "a.jpg").getexif().get_ifd(0x8825)[2] == (1, 2, 3) and "previews" in read.notes[0]
    )


def as_srgb(color, profile):
    image = Image.new("RGB", (1, 1), color)
    return ImageCms.profileToProfile(image, io.BytesIO(profile), io.BytesIO(SRGB)).getpixel((0, 0))


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "shown"),
    [
        (12, 13, (234, 51, 35), (255, 0, 0)),  # sRGB's red in Display P3
        (1, 8, (55, 55, 55), (128, 128, 128)),
        (9, 16, (106, 106, 106), (120, 120, 120)),  # 38 nits, of a white of 203
        (9, 18, (97, 97, 97), (100, 100, 100)),  # 26 nits
    ],
)
def test_nclx_color_becomes_a_profile(read, primaries, transfer, stored, shown):
    profile = read(
        heic(PHOTO, color_primaries=primaries, transfer_characteristics=transfer)
    ).metadata.icc_profile
    assert_allclose(as_srgb(stored, profile), shown, atol=4)
    assert (b"cicp" in profile) == (transfer in (16, 18))


def test_srgb_needs_no_profile_and_an_unknown_space_gets_a_note():
    notes = []
    assert profiles.of_code_points(1, 13, False, notes.append) is None and not notes
    assert profiles.of_code_points(10, 13, False, notes.append) is None and "unknown" in notes[0]


@both
def test_the_limit_is_checked_from_the_header(read, format, monkeypatch):
    monkeypatch.setattr(f"tensorkit.io.heif._{format.title()}.decode", None)
    with pytest.raises(ImageError, match="48x32 pixels is past the limit"):
        read(WRITERS[format](PHOTO), max_pixels=1000)


@both
def test_every_truncation_is_refused_and_a_trailer_is_not(read, format):
    data = WRITERS[format](PHOTO, exif=camera_exif(1))
    for length in range(16, len(data), 7):
        with pytest.raises(ImageError, match="truncated"):
            read(data[:length])
    assert_like(read(data + b"\0\0\1\0SEFH, as Samsung appends").pixels, PHOTO)


@pytest.mark.parametrize("brand", [b"avis", b"msf1"])
def test_a_sequence_is_refused(read, brand):
    frames = [Image.fromarray(PHOTO + n) for n in range(3)]
    data = encoded(frames[0], "avif", save_all=True, append_images=frames[1:], speed=10)
    if brand == b"msf1":
        data = data[:48].replace(b"avis", brand).replace(b"avif", b"heic") + data[48:]
    with pytest.raises(ImageError, match="animation of 3 frames"):
        read(data)
