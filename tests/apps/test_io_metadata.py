"""Metadata, written by Pillow and read by us, and the other way round."""

import io
import struct

import numpy as np
import pytest
from file_fuzzing import segment
from pictures import SRGB, encoded, opened, processed, smooth
from PIL import Image, PngImagePlugin

from tensorkit.batch import Blur, Resize, Rotate
from tensorkit.io import Metadata, read_metadata, write_image


def with_jfif_density(unit, across, down):
    data = encoded(smooth(4, 6), "jpeg")
    return data[:13] + struct.pack(">BHH", unit, across, down) + data[18:]


@pytest.mark.parametrize(
    ("data", "dpi"),
    [
        (with_jfif_density(1, 300, 150), (300, 150)),
        (with_jfif_density(2, 100, 50), (254, 127)),
        (with_jfif_density(0, 100, 50), None),
        (encoded(smooth(4, 6), "png", dpi=(254, 127)), (254, 127)),
        (encoded(smooth(4, 6), "png"), None),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 300, 283: 150.5, 296: 2}), (300, 150.5)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50, 296: 3}), (254, 127)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50}), (100, 50)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50, 296: 1}), None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_dpi_is_read_in_every_unit(tmp_path, data, dpi):
    (path := tmp_path / "in").write_bytes(data)
    assert opened(path).info.get("dpi") == pytest.approx(dpi)
    assert read_metadata(path).dpi == pytest.approx(dpi)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff"])
def test_pillow_reads_the_dpi_and_profile_that_we_write(tmp_path, format):
    write_image(
        tmp_path / "a", smooth(4, 6), metadata=Metadata(dpi=(254, 127), icc_profile=SRGB), format=format
    )
    info = opened(tmp_path / "a").info
    assert np.float64(info["dpi"]) == pytest.approx([254, 127])
    assert info["icc_profile"] == SRGB


def exif_with(tags, inner=None):
    (exif := Image.Exif()).update(tags)
    if inner:
        exif[0x8769] = inner
    return exif.tobytes()


@pytest.mark.parametrize(("unit", "dpi"), [(2, 200), (3, 508)])
def test_dpi_that_is_only_in_exif(tmp_path, unit, dpi):
    data = encoded(smooth(4, 6), "jpeg", exif=exif_with({282: 200, 283: 200, 296: unit}))
    assert opened(io.BytesIO(data)).info["dpi"] == (dpi, dpi)
    assert opened(processed(tmp_path, data, format="tiff")[0]).info["dpi"] == (dpi, dpi)
    path, notes = processed(tmp_path, data, format="webp")
    assert (read_metadata(path).dpi, notes) == ((dpi, dpi), "")


def resource(number, body):
    return b"8BIM" + struct.pack(">H2xI", number, len(body)) + body


def packet(attributes, elements=""):
    spaces = " ".join(f'xmlns:{name}="{name}"' for name in ("tiff", "exif", "xmp", "mwg-rs", "dc"))
    return f"<x {spaces} {attributes}>{elements}</x>".encode()


@pytest.mark.parametrize(("orientation", "steps"), [(6, []), (1, [Rotate(90, expand=True)])])
def test_size_and_resolution_turn_wherever_they_stand(tmp_path, orientation, steps):
    resources = resource(1005, struct.pack(">IHHIHH", 300 << 16, 1, 1, 150 << 16, 1, 1))
    resources += resource(1036, b"old pixels") + resource(1028, b"\x1c\2\5\0\1T")
    data = encoded(
        smooth(20, 40),
        "jpeg",
        dpi=(300, 150),
        exif=exif_with({274: orientation, 282: 300, 283: 150, 296: 2}, {40962: 40, 40963: 20}),
        xmp=packet(
            'tiff:Orientation="6" tiff:XResolution="300/1" tiff:YResolution="150/1" tiff:ImageWidth="40"',
            "<exif:PixelYDimension>20</exif:PixelYDimension>"
            "<xmp:Thumbnails><a>old pixels</a></xmp:Thumbnails>",
        ),
        extra=segment(0xED, b"Photoshop 3.0\0" + resources),
    )
    path, notes = processed(tmp_path, data, *steps)
    result = opened(path)
    exif, photoshop = result.getexif(), result.info["photoshop"]
    assert (result.size, result.info["dpi"], notes) == ((20, 40), (150, 300), "")
    assert (exif[282], exif[283], exif.get_ifd(0x8769)) == (150, 300, {40962: 20, 40963: 40})
    assert (photoshop[1005]["XResolution"], photoshop[1005]["YResolution"]) == (150, 300)
    assert photoshop.keys() == {1005, 1028}
    assert result.info["xmp"] == packet(
        'tiff:Orientation="1" tiff:XResolution="150/1" tiff:YResolution="300/1" tiff:ImageWidth="20"',
        "<exif:PixelYDimension>40</exif:PixelYDimension>",
    )


def test_a_new_dpi_reaches_the_exif(tmp_path):
    metadata = Metadata(dpi=(600, 600), exif=exif_with({282: 10, 283: 10, 296: 3}))
    write_image(tmp_path / "a.jpg", smooth(4, 6), metadata=metadata)
    assert dict(opened(tmp_path / "a.jpg").getexif()) == {282: 600, 283: 600, 296: 2}


@pytest.mark.parametrize(("step", "stays"), [(Blur(1), True), (Resize(0.5), False), (Rotate(180), False)])
def test_positions_go_when_pixels_move(tmp_path, step, stays):
    xmp = packet('dc:title="T"', "<mwg-rs:Regions><a/></mwg-rs:Regions>")
    data = encoded(smooth(8, 8), "jpeg", exif=exif_with({}, {37396: (4, 4), 36867: "then"}), xmp=xmp)
    path, notes = processed(tmp_path, data, step)
    result = opened(path)
    assert result.getexif().get_ifd(0x8769).keys() == ({36867, 37396} if stays else {36867})
    assert result.info["xmp"] == (xmp if stays else packet('dc:title="T"'))
    assert ("old pixel grid" in notes) != stays


def test_png_text_that_repeats_exif_is_updated(tmp_path):
    (info := PngImagePlugin.PngInfo()).add_text("exif:PixelXDimension", "6")
    path, _ = processed(tmp_path, encoded(smooth(4, 6), "png", pnginfo=info), Resize(0.5))
    assert opened(path).info == {"exif:PixelXDimension": "3"}
