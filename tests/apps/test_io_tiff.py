"""TIFFs as scanners, microscopes, cameras and GIS tools write them."""

import io
import struct
import tracemalloc
from contextlib import nullcontext

import imagecodecs
import numpy as np
import pytest
import tifffile
from file_fuzzing import bare_tiff
from numpy.testing import assert_allclose, assert_array_equal
from pictures import assert_near, encoded, noise, pixels, processed, read_with_notes, smooth, tiff_bytes
from PIL import Image

from tensorkit.batch import Resize
from tensorkit.io import ImageError, read_pages

RGB = smooth(32, 48)
STACK = noise((5, 6, 8), np.uint16)
packs_bits = pytest.mark.skipif(np.__version__ < "2", reason="needs an imagecodecs that needs NumPy 2")


def several(*pages):
    with tifffile.TiffWriter(buffer := io.BytesIO()) as writer:
        for image, options in pages:
            writer.write(image, metadata=None, **options)
    return buffer.getvalue()


def only_page(folder, data):
    (page,), _ = read_with_notes(folder, data)
    return page.pixels


SMALL = RGB[::4, ::4]
COMPANIONS = {
    "thumbnail after": ([(RGB, {}), (SMALL, {"subfiletype": 1})], "thumbnails"),
    "thumbnail before": ([(SMALL, {"subfiletype": 1}), (RGB, {})], "thumbnails"),
    "mask": ([(RGB, {}), (RGB[..., 0] > 99, {"subfiletype": 4, "photometric": "mask"})], "mask"),
    "pyramid below": ([(RGB, {"subifds": 1}), (SMALL, {"subfiletype": 1})], "sub-directories"),
    "image below its preview": ([(SMALL, {"subifds": 1, "subfiletype": 1}), (RGB, {})], "thumbnails"),
    "slide": ([(RGB, {"description": "Aperio Image Library 48x32"}), (SMALL, {})], "Aperio"),
    "only image, flagged as reduced": ([(RGB, {"subfiletype": 1})], ""),
}


@pytest.mark.parametrize("name", COMPANIONS)
def test_companion_images_are_not_pages(tmp_path, name):
    parts, words = COMPANIONS[name]
    (page,), notes = read_with_notes(tmp_path, several(*parts))
    assert_array_equal(page.pixels, RGB)
    assert words in notes


def test_the_preview_of_a_raw_file_is_not_taken_for_the_photo(tmp_path):
    data = several((SMALL, {"subifds": 1, "subfiletype": 1}), (RGB[..., 0], {"photometric": "cfa"}))
    with pytest.raises(ImageError, match="camera raw"):
        read_with_notes(tmp_path, data)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"truncate": True},
        {"volumetric": True},
        {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"},
        {"truncate": True, "extratags": [(33628, 4, 2, (0, 0)), (33629, 5, 5, (0, 1) * 5)]},
    ],
    ids=["ImageJ", "tifffile", "volume", "tiled volume", "MetaMorph"],
)
def test_planes_under_one_directory_are_pages(tmp_path, options):
    data = tiff_bytes(STACK, **options)
    pages, _ = read_with_notes(tmp_path, data)
    assert_array_equal([page.pixels[..., 0] for page in pages], STACK)
    with pytest.raises(ImageError, match="truncated"):
        read_with_notes(tmp_path, data[:-20])


def test_one_plane_saved_with_its_stacks_description(tmp_path):
    data = tiff_bytes(STACK[0], description="ImageJ=1.53\nimages=5\n", metadata=None)
    (page,), notes = read_with_notes(tmp_path, data)
    assert_array_equal(page.pixels[..., 0], STACK[0])
    assert "counts 5 planes" in notes


def test_lost_axes_are_noted_and_a_users_description_stays(tmp_path):
    for array, options in ((np.stack([STACK] * 2), {}), (STACK, {"metadata": {"axes": "TYX"}})):
        assert "axes" in read_with_notes(tmp_path, tiff_bytes(array, **options))[1]
    path, notes = processed(tmp_path, tiff_bytes(STACK, description="Mine"), Resize(0.5))
    with tifffile.TiffFile(path) as tiff:
        assert (tiff.pages.first.description, tiff.asarray().shape, notes) == ("Mine", (5, 3, 4), "")


@packs_bits
@pytest.mark.parametrize("compression", ["tiff_ccitt", "group3", "group4", "tiff_raw_16"])
@pytest.mark.parametrize("tags", [{}, {266: 2}, {278: 4}, {292: 1}], ids=str)
def test_fax_coding(tmp_path, compression, tags):
    if 292 in tags and compression != "group3":
        tags = {262: 0}
    fax = np.arange(21) % (2 + np.arange(9)[:, None]) == 0
    data = encoded(fax, "tiff", compression=compression, tiffinfo=tags)
    assert_array_equal(only_page(tmp_path, data)[..., 0], 255 * pixels(io.BytesIO(data)))


@packs_bits
def test_group4_with_an_empty_run(tmp_path):
    bits = "0010011010100001101110010111101" + "0001111" + "111" * 6 + "000000000001" * 2
    data = bare_tiff({256: 8, 257: 8, 259: 4, 262: 0}, int(bits, 2).to_bytes(10, "big"))
    assert only_page(tmp_path, data)[..., 0].tolist() == [[255, 255, 0, 0, 0, 255, 255, 255]] * 8
    with pytest.raises(ImageError, match="fax coding breaks off"):
        read_with_notes(tmp_path, bare_tiff({256: 8, 257: 20, 259: 4}, data[8:18]))


@pytest.mark.parametrize("tags", [{}, {279: 0}, {279: 7}, {279: 10**6}, {278: 0}, {278: 2}], ids=str)
@pytest.mark.parametrize("channels", [1, 3])
def test_missing_and_wrong_tags(tmp_path, tags, channels):
    image = noise((6, 8, channels))
    data = bare_tiff({256: 8, 257: 6, 258: 8, 277: channels, **tags}, image.tobytes())
    assert_array_equal(only_page(tmp_path, data), image)
    assert_array_equal(only_page(tmp_path, data[:-4]), image)  # with no link to a next page


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({277: 3, 284: 7}, "planar configuration"),
        ({258: 0}, "bits per sample"),
    ],
)
def test_tags_that_cannot_be_mended(tmp_path, tags, words):
    with pytest.raises(ImageError, match=words):
        read_with_notes(tmp_path, bare_tiff({256: 2, 257: 2, 258: 8, **tags}, bytes(range(12))))


def test_a_palette_that_is_too_short_is_damage(tmp_path):
    data = tiff_bytes(np.uint8([[0, 9]]), colormap=np.zeros((3, 256), np.uint16))
    data = data.replace(struct.pack("<HHI", 320, 3, 768), struct.pack("<HHI", 320, 3, 6))
    with pytest.raises(ImageError, match="palette does not cover"):
        read_with_notes(tmp_path, data)


def test_a_strip_that_would_run_into_the_directory_is_damage(tmp_path):
    with pytest.raises(ImageError, match="too short"):
        read_with_notes(tmp_path, bare_tiff({256: 8, 257: 6, 258: 8}, bytes(20)))


def test_ycbcr_lab_and_old_style_jpeg(tmp_path):
    image = Image.fromarray(RGB)
    for compression in ("raw", "tiff_lzw"):
        assert_near(
            only_page(tmp_path, encoded(image.convert("YCbCr"), "tiff", compression=compression)), RGB, 3
        )
    assert_near(only_page(tmp_path, encoded(image.convert("LAB"), "tiff")), RGB, 4)
    subsampled = bare_tiff({256: 2, 257: 2, 258: 8, 262: 6, 277: 3}, bytes([10, 20, 30, 40, 128, 128]))
    assert only_page(tmp_path, subsampled)[..., 1].tolist() == [[10, 20], [30, 40]]
    data = encoded(RGB, "jpeg")
    scan = data.index(b"\xff\xda")
    tags = {256: 48, 257: 32, 258: 8, 259: 6, 262: 6, 277: 3, 512: 1, 513: 8, 514: scan}
    old = bare_tiff({**tags, 273: 8 + scan, 279: len(data) - scan}, data)
    assert_near(only_page(tmp_path, old), RGB, 10)


def test_a_hole_in_a_jpeg_strip_is_refused(tmp_path):
    data = tiff_bytes(noise((64, 64, 3)), compression="jpeg")
    with pytest.raises(ImageError, match="Corrupt JPEG data"):
        read_with_notes(tmp_path, data[:2000] + b"\xff\xd9" + data[2002:])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_measurements_shown_inverted_keep_their_values_and_their_look(tmp_path, dtype):
    values = np.array([[0, 1000, 4095]], dtype)
    data = tiff_bytes(values, photometric="miniswhite")
    assert_array_equal(only_page(tmp_path, data)[..., 0], values)
    with tifffile.TiffFile(processed(tmp_path, data)[0]) as tiff:
        assert (tiff.pages.first.photometric, tiff.asarray().tolist()) == (0, values.tolist())


@pytest.mark.parametrize("extra", ["unassalpha", "assocalpha"])
@pytest.mark.parametrize("bands", [np.float32([500, 600, 700, 800]), np.int16([5, 6, 7, -8])], ids=str)
def test_a_fourth_band_of_data_is_not_alpha(tmp_path, bands, extra):
    data = tiff_bytes(np.tile(bands, (8, 8, 1)), photometric="rgb", extrasamples=[extra])
    assert_allclose(tifffile.imread(processed(tmp_path, data, Resize(0.5))[0])[0, 0], bands, rtol=1e-5)


@packs_bits
@pytest.mark.parametrize("bits", [2, 4, 10, 12, 14])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_white_stays_white_at_every_depth(tmp_path, bits, photometric):
    top = 2**bits - 1
    edge = np.repeat([[0, top] if photometric == "minisblack" else [top, 0]], 4, axis=1)
    data = tiff_bytes(edge.astype("u2" if bits > 8 else "u1"), bitspersample=bits, photometric=photometric)
    assert only_page(tmp_path, data)[0, [0, -1], 0].tolist() == [0, max(top, 255)]
    with tifffile.TiffFile(processed(tmp_path, data, Resize(2, method="bicubic"))[0]) as tiff:
        assert tiff.asarray()[0, -1] == tiff.asarray().max() == 2**tiff.pages.first.bitspersample - 1
    for format in ("png", "webp"):
        result = pixels(processed(tmp_path, data, format=format, allow_loss=True)[0])
        assert (result.min(), result.max()) == (0, np.iinfo(result.dtype).max)


@packs_bits
def test_twelve_bit_alpha_is_opaque_at_4095(tmp_path):
    data = tiff_bytes(np.uint16([[[0, 0, 0, 4095]]]), bitspersample=12, photometric="rgb")
    assert pixels(processed(tmp_path, data, format="jpeg", allow_loss=True)[0]).tolist() == [[[0, 0, 0]]]


def test_a_huge_tile_counts_against_the_limit(tmp_path):
    tags = {256: 8, 257: 8, 258: 8, 259: 8, 322: 2**16, 323: 2**16}
    with pytest.raises(ImageError, match="65536x65536 pixels is past the limit"):
        read_with_notes(tmp_path, bare_tiff(tags, bytes(8)))


def with_entries(entries, data=bytes(64)):
    """Each is (tag, type, count, value). They come before those of an 8x8 image, and so are what counts."""
    usual = {256: 8, 257: 8, 258: 8, 273: 8, 279: len(data)}
    entries = [*entries, *((tag, 4, 1, value) for tag, value in usual.items())]
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(data))
        + data
        + struct.pack("<H", len(entries))
        + table
        + bytes(4)
    )


def number(tag, value):
    return tag, 4, 1, value


NO_COUNTS = (279, 4, 0, 0)
GREEDY = {
    "a list for the width": ([(256, 3, 2, 1), number(257, 2**24), NO_COUNTS], "imagewidth"),
    "a text for the width": ([(256, 2, 4, 0x414141), number(257, 2**27), NO_COUNTS], "imagewidth"),
    "bytes for the depth": ([(32997, 1, 4, 1), number(257, 2**27), number(278, 1)], "imagedepth"),
    "a list for the samples": ([(277, 3, 2, 1), number(257, 2**24), NO_COUNTS], "samplesperpixel"),
    "a tile of many bands": (
        [number(259, 8), number(277, 200), number(322, 1024), number(323, 1024)],
        "1024x1024 pixels of 200 channels is past the limit",
    ),
    "values that share their bytes": ([(347, 7, 2**16, 8)] * 4000, "share their values"),
    "a long header of a slide, which is ignored": (
        [(271, 2, 2, 65), number(65420, 1), (65426, 4, 2, 8)],
        None,
    ),
}


@pytest.mark.parametrize("name", GREEDY)
def test_tags_cannot_ask_for_much_memory(tmp_path, name):
    entries, words = GREEDY[name]
    (path := tmp_path / "greedy.tif").write_bytes(with_entries(entries, b"\0\0\0\x20" * 2**14))
    tracemalloc.start()
    try:
        with pytest.raises(ImageError, match=words) if words else nullcontext():
            list(read_pages(path, max_pixels=2**20, warn=lambda _: None))
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(512, 512), (256, 256 * 3), (300, 701)], ids=str)
@pytest.mark.parametrize("codec", ["jpeg", "png", "webp", "jpeg2000", "jpegxr", "jpegxl"])
def test_a_block_that_is_an_image_must_fit_its_place(tmp_path, codec, shape):
    image = np.full((*shape, 3), 99, np.uint8)
    assert_near(only_page(tmp_path, tiff_bytes(image, compression=codec, rowsperstrip=200)), image, 2)
    block = bytes(getattr(imagecodecs, codec.replace("2000", "2k") + "_encode")(image))
    entries = [number(259, tifffile.COMPRESSION[codec.upper()]), number(277, 3), number(323, 2**20)]
    with pytest.raises(ImageError, match="block is larger than its place"):
        read_with_notes(tmp_path, with_entries(entries, block))


def test_a_value_too_wide_for_libtiff_is_refused_in_words(tmp_path):
    entries = [(259, 16, 1, 8), number(262, 6), number(277, 3)]
    with pytest.raises(ImageError, match="a tag's value is out of range"):
        read_with_notes(tmp_path, with_entries(entries, struct.pack("<Q", 2**40) + bytes(200)))


@packs_bits
@pytest.mark.parametrize(
    ("bits", "data", "expected"), [(4, b"\xf2", [255, 17]), (12, b"\xff\xf0\x02", [4095, 1])]
)
def test_differences_of_packed_samples_wrap_at_their_depth(tmp_path, bits, data, expected):
    page = only_page(tmp_path, bare_tiff({256: 2, 257: 1, 258: bits, 262: 1, 317: 2}, data))
    assert page.ravel().tolist() == expected


def test_a_block_deeper_than_its_page_is_refused(tmp_path):
    block = bytes(imagecodecs.png_encode(np.full((8, 8), 200, np.uint8)))
    with pytest.raises(ImageError, match="do not fit 4 bits"):
        read_with_notes(tmp_path, bare_tiff({256: 8, 257: 8, 258: 4, 259: 34933}, block))
