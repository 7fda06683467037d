"""Reading BMP and GIF."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from other_formats import bmp, gif_with
from pictures import SRGB, XMP, encoded, noise
from PIL import Image

import tensorkit as tk
from tensorkit.io import ImageError

BLACK, WHITE, RED, BLUE = [0, 0, 0], [255, 255, 255], [255, 0, 0], [0, 0, 255]
COLORS = {"palette": [RED, BLUE]}
# Each is red and blue, above blue and blue.
BMPS = {
    "1 bit": bmp(2, 2, 1, b"\xc0\0\0\0\x40\0\0\0", **COLORS),
    "4 bits": bmp(2, 2, 4, b"\x11\0\0\0\x01\0\0\0", **COLORS),
    "top-down": bmp(2, -2, 8, b"\0\1\0\0\1\1\0\0", **COLORS),
    "last row unpadded": bmp(2, 2, 8, b"\1\1\0\0\0\1", **COLORS),
    "OS/2 1": bmp(2, 2, 8, b"\1\1\0\0\0\1\0\0", size=12, **COLORS),
    "OS/2 2": bmp(2, 2, 8, b"\1\1\0\0\0\1\0\0", size=64, **COLORS),
    "OS/2 2, short": bmp(2, 2, 8, b"\1\1\0\0\0\1\0\0", size=16, **COLORS),
    "RLE8": bmp(2, 2, 8, b"\2\1\0\0\1\0\1\1\0\1", compression=1, **COLORS),
    "RLE4": bmp(2, 2, 4, b"\2\x11\0\0\2\x01\0\0\0\1", compression=2, **COLORS),
    "555": bmp(2, 2, 16, struct.pack("<4H", 31, 31, 0x7C00, 31)),
    "565": bmp(2, 2, 16, struct.pack("<4H", 31, 31, 0xF800, 31), compression=3, masks=(0xF800, 0x7E0, 31)),
    "24 bits": bmp(2, 2, 24, bytes([*RED, *RED, 0, 0, *BLUE, *RED, 0, 0])),
    "32 bits": bmp(2, 2, 32, struct.pack("<4I", 255, 255, 255 << 16, 255)),
}


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (path := tmp_path / "image").write_bytes(data)
        read.notes = []
        (page,) = tk.io.read_pages(path, warn=read.notes.append, **options)
        return page

    return read


@pytest.mark.parametrize("name", BMPS)
def test_kinds_of_bmp(read, name):
    assert read(BMPS[name]).pixels.tolist() == [[RED, BLUE], [BLUE, BLUE]] and not read.notes
    with pytest.raises(ImageError, match="truncated"):
        read(BMPS[name][:-5])


def test_run_lengths_may_end_early(read):
    data = bmp(3, 300, 8, b"\1\1\0\1", compression=1, **COLORS)
    assert read(data).pixels.reshape(-1, 3).tolist() == [RED] * 897 + [BLUE, RED, RED]


@pytest.mark.parametrize(("bits", "rows"), [(1, b"\x40\0\0\0"), (4, b"\x01\0\0\0"), (8, b"\0\1\0\0")])
def test_a_grey_palette_gives_grey_at_any_depth(read, bits, rows):
    assert read(bmp(2, 1, bits, rows, palette=[BLACK, WHITE])).pixels.tolist() == [[[0], [255]]]
    assert read(bmp(2, 1, bits, rows, palette=[WHITE, BLACK])).pixels.tolist() == [[[255], [0]]]


def test_bmp_alpha_and_depth_come_from_the_masks(read):
    def pixel(word, *masks):
        return read(bmp(1, 1, 32, struct.pack("<I", word), size=108, compression=3, masks=masks)).pixels[0, 0]

    assert pixel(0x80010203, 0xFF0000, 0xFF00, 0xFF, 0xFF000000).tolist() == [1, 2, 3, 128]
    assert pixel(0x00010203, 0xFF0000, 0xFF00, 0xFF, 0xFF000000).tolist() == [1, 2, 3, 255]
    assert pixel(0x3FF00001, 0x3FF00000, 0xFFC00, 0x3FF, 0).tolist() == [65535, 0, 64]
    assert read(encoded(noise((2, 2, 4)), "bmp")).pixels.shape == (2, 2, 3) and "fourth byte" in read.notes[0]


def test_bmp_metadata(read):
    metadata = read(bmp(1, 1, 24, bytes(4), size=124, profile=SRGB)).metadata
    assert metadata.icc_profile == SRGB and metadata.dpi == pytest.approx((300, 150), abs=0.1)


def test_text_that_starts_like_a_bmp_is_not_one(tmp_path):
    (tmp_path / "cars.txt").write_text("BMW, Fiat, Renault and Volvo")
    assert tk.io.detect_format(tmp_path / "cars.txt") is None


@pytest.mark.parametrize("interlace", [False, True])
@pytest.mark.parametrize("options", [{}, {"transparency": 3}])
def test_gif_matches_its_source(read, interlace, options):
    image = Image.fromarray(noise((19, 21, 3))).quantize(40)
    image.info.update(options)
    pixels, metadata = read(gif_with(image, interlace=interlace, profile=SRGB, xmp=XMP, **options))
    assert_array_equal(pixels, image.convert("RGBA" if options else "RGB"))
    assert (metadata.icc_profile, metadata.xmp, metadata.alpha) == (SRGB, XMP, bool(options))


def test_what_a_frame_leaves_of_the_screen_is_transparent(read):
    data = encoded(np.uint8([[9]]), "gif")
    data = data[:6] + struct.pack("<HH", 3, 1) + data[10:].replace(b",\0\0\0\0", b",\1\0\0\0")
    assert read(data).pixels.tolist() == [[[0, 0], [9, 255], [0, 0]]]


def test_a_gif_that_is_cut_short_or_animated_is_never_silent(read):
    frames = [Image.fromarray(noise((8, 8), seed=n) // 64) for n in range(3)]
    data = encoded(frames[0], "gif", save_all=True, append_images=frames[1:])
    with pytest.raises(ImageError, match="animation of 3 frames"):
        read(data)
    for length in range(6, len(data)):
        try:
            read(data[:length])
        except ImageError as error:
            assert "truncated" in error.cause or "animation" in error.cause
        else:
            assert "start of an animation" in read.notes[0]


def test_an_apng_of_one_frame_beside_its_still_image_gets_a_note(read):
    still, frame = (Image.fromarray(noise((4, 4), seed=n)) for n in range(2))
    assert_array_equal(
        read(encoded(still, "png", save_all=True, default_image=True, append_images=[frame])).pixels[..., 0],
        still,
    )
    assert "animation" in read.notes[0]


def test_the_limit_is_checked_from_the_header(read):
    gif = encoded(np.uint8([[9]]), "gif")
    for data in (gif[:6] + b"\xff" * 4 + gif[10:], bmp(65535, 65535, 8, b"\0\1", compression=1, **COLORS)):
        with pytest.raises(ImageError, match="65535x65535 pixels is past the limit"):
            read(data)
