"""PNG and WebP files with odd, repeated or damaged chunks."""

import struct
import zlib

import pytest
from file_fuzzing import RGB, chunk, png_with
from numpy.testing import assert_array_equal
from pictures import XMP, encoded, noise, opened, processed, read_with_notes

from tensorkit.io import ImageError


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (png_with()[:-12], "no end marker"),
        (png_with() + b"trailer", ""),
        (png_with(chunk(b"tEXt", b"Title\0T")[:-1] + b"?"), "damaged tEXt"),
        (png_with(chunk(b"iCCP", b"p\0\0junk")), "damaged iCCP"),
        (png_with(chunk(b"cHRM", b""), chunk(b"prVt", bytes(9_000_000))), ""),
        (png_with(chunk(b"acTL", struct.pack(">II", 1, 0))), ""),
    ],
    ids=["no end", "trailer", "checksum", "profile", "odd chunks", "one frame"],
)
def test_a_png_with_whole_pixels_is_read(tmp_path, capfd, data, words):
    path, notes = processed(tmp_path, data)
    assert_array_equal(opened(path), RGB)
    assert words in notes and not opened(path).info and not capfd.readouterr().err


def test_imagemagicks_raw_xmp_profile_is_xmp(tmp_path):
    text = zlib.compress(b"\nxmp\n%8d\n%s\n" % (len(XMP), XMP.hex("\n", 36).encode()))
    (page,), _ = read_with_notes(tmp_path, png_with(chunk(b"zTXt", b"Raw profile type xmp\0\0" + text)))
    assert page.metadata.xmp == XMP


def riff(*parts):
    body = b"".join(parts)
    return b"RIFF" + struct.pack("<I", len(body) + 4) + b"WEBP" + body


def test_a_second_header_does_not_get_round_the_limit(tmp_path):
    large, small = noise((40, 40, 3)), noise((2, 2, 3))
    png = encoded(large, "png")
    webps = [encoded(image, "webp", lossless=True)[12:] for image in (large, small)]
    for data in (png[:33] + encoded(small, "png")[8:33] + png[33:], riff(*webps)):
        with pytest.raises(ImageError, match="40x40 pixels is past the limit"):
            read_with_notes(tmp_path, data, max_pixels=100)


def test_a_webp_animation_of_one_frame_is_an_image(tmp_path):
    size = (23).to_bytes(3, "little") + (19).to_bytes(3, "little")
    frame = bytes(6) + size + bytes(4) + encoded(RGB, "webp", lossless=True)[12:]
    parts = {b"VP8X": b"\2\0\0\0" + size, b"ANIM": bytes(6), b"ANMF": frame}
    data = riff(*(name + struct.pack("<I", len(body)) + body for name, body in parts.items()))
    (page,), _ = read_with_notes(tmp_path, data)
    assert_array_equal(page.pixels, RGB)
    assert page.metadata.lossless
