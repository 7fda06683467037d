"""JPEGs with a writer's quirks are read, and those with damage are refused, quirks or not."""

import io
import struct

import numpy as np
import pytest
from file_fuzzing import segment
from numpy.testing import assert_array_equal
from pictures import SRGB, camera_exif, encoded, noise, opened, pixels, processed, read_with_notes

from tensorkit.io import ImageError

PHOTO = noise((16, 16, 3)).repeat(6, 0).repeat(6, 1) // 2 + noise((96, 96, 3)) // 8
PLAIN = encoded(PHOTO, "jpeg", quality=95)
PROGRESSIVE = encoded(PHOTO, "jpeg", quality=95, progressive=True)
RESTARTS = encoded(PHOTO, "jpeg", quality=95, restart_marker_rows=1)
ADOBE = segment(0xEE, b"Adobe" + bytes(6) + b"\7")


def inserted(data, *parts):
    return data[:20] + b"".join(parts) + data[20:]


QUIRKS = {
    "stray bytes": (PLAIN, inserted(PLAIN, b"\0\0")),
    "fill bytes": (PLAIN, inserted(PLAIN, b"\xff\xff\xff")[:-2] + b"\xff\xff\xff\xd9"),
    "empty segment": (PLAIN, inserted(PLAIN, b"\xff\xe5\0\0")),
    "JFIF 3": (PLAIN, PLAIN[:11] + b"\3" + PLAIN[12:]),
    "unknown Adobe transform": (PLAIN, PLAIN[:2] + ADOBE + PLAIN[20:]),
    "bad ICC marker": (PLAIN, inserted(PLAIN, segment(0xE2, b"ICC_PROFILE\0\0\0" + SRGB))),
    "zeros in the scan header": (PLAIN, PLAIN.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0")),
    "padding before the end": (PLAIN, PLAIN[:-2] + bytes(300) + PLAIN[-2:]),
    "three bytes before the end": (PLAIN, PLAIN[:-2] + b"abc" + PLAIN[-2:]),
    "padding before a restart": (RESTARTS, RESTARTS.replace(b"\xff\xd0", bytes(40) + b"\xff\xd0")),
    "second image": (PLAIN, PLAIN + PROGRESSIVE),
    "no end marker": (PLAIN, PLAIN[:-2]),
    "trailer for the end marker": (PLAIN, PLAIN[:-2] + bytes(range(256)) * 2),
    "progressive, stray bytes": (PROGRESSIVE, inserted(PROGRESSIVE, b"pad")),
    "progressive, no end marker": (PROGRESSIVE, PROGRESSIVE[:-2]),
    "height after the scan": (
        PLAIN,
        PLAIN.replace(b"\x08\0\x60\0\x60", b"\x08\0\0\0\x60")[:-2] + segment(0xDC, b"\0\x60") + PLAIN[-2:],
    ),
}


@pytest.mark.parametrize("name", QUIRKS)
def test_a_quirk_is_read_and_hides_no_hole(tmp_path, name):
    clean, odd = QUIRKS[name]
    assert odd != clean
    (page,), _ = read_with_notes(tmp_path, odd)
    assert_array_equal(page.pixels, pixels(io.BytesIO(clean)))
    with pytest.raises(ImageError, match=r"damaged|truncated"):
        read_with_notes(tmp_path, odd[: len(clean) // 2] + b"\xff\xd9")


@pytest.mark.parametrize("data", [PLAIN, PROGRESSIVE, RESTARTS], ids=["plain", "progressive", "restarts"])
def test_damage_inside_is_refused(tmp_path, rng, data):
    accepted = 0
    for start in rng.integers(1000, len(data) - 1000, 40):
        junk = bytes(rng.integers(0, 255, 512).tolist())
        try:
            read_with_notes(tmp_path, data[:start] + junk + data[start + 512 :])
            accepted += 1
        except ImageError:
            pass
    assert accepted <= 3  # JPEG has no checksum, and junk can decode to just the right length


@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
def test_a_download_that_stopped_in_a_file_of_zeros_is_refused(tmp_path, end):
    with pytest.raises(ImageError, match=r"damaged|truncated"):
        read_with_notes(tmp_path, PLAIN[:2000] + bytes(50000) + end)


def test_a_progressive_file_cut_between_scans_is_truncated(tmp_path):
    with pytest.raises(ImageError, match="truncated"):
        read_with_notes(tmp_path, PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xc4")])


def test_thousands_of_scans_are_refused(tmp_path):
    last = PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xda") : -2]
    with pytest.raises(ImageError, match="more than 1,000 scans"):
        read_with_notes(tmp_path, PROGRESSIVE[:-2] + last * 1000 + b"\xff\xd9")


def test_profile_pieces_may_repeat_or_come_in_any_order(tmp_path):
    first, second = (
        segment(0xE2, b"ICC_PROFILE\0" + bytes([n, 2]) + part) for n, part in ((1, SRGB[:99]), (2, SRGB[99:]))
    )
    for parts in ((second, first), (first, second, first, second)):
        (page,), _ = read_with_notes(tmp_path, inserted(PLAIN, *parts))
        assert page.metadata.icc_profile == SRGB
    (page,), notes = read_with_notes(tmp_path, inserted(PLAIN, first))
    assert page.metadata.icc_profile is None and "incomplete ICC profile" in notes


def test_exif_may_repeat_or_span_segments(tmp_path):
    block = camera_exif(3)
    turned = pixels(io.BytesIO(PLAIN))[::-1, ::-1]
    long = block + bytes(70000)
    for bodies in (
        [block, camera_exif(1)],
        [b"Exif\0\0", block],
        [b"Exif\0\0" + block],
        [b"Exif\0\xff" + block[6:]],
        [long[:60], b"Exif\0\0" + long[60:60000], b"Exif\0\0" + long[60000:]],
    ):
        data = inserted(PLAIN, *(segment(0xE1, body) for body in bodies))
        assert_array_equal(read_with_notes(tmp_path, data)[0][0].pixels, turned)
        assert opened(processed(tmp_path, data)[0]).getexif().get_ifd(0x8825)[1] == "N"


def test_a_repeated_orientation_tag_is_applied_once(tmp_path):
    block = b"Exif\0\0II*\0\x08\0\0\0\2\0" + struct.pack("<HHII", 274, 3, 1, 6) * 2 + bytes(4)
    result = opened(processed(tmp_path, encoded(np.zeros((2, 4), np.uint8), "jpeg", exif=block))[0])
    assert result.size == (2, 4) and 274 not in result.getexif()
