import dataclasses
import io
import struct
import subprocess
import sys
import warnings
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from pictures import (
    LINEAR_GRAY,
    PRESS,
    SRGB,
    XMP,
    assert_near,
    camera_exif,
    encoded,
    noise,
    opened,
    pixels,
    smooth,
    through_press,
    tiff_bytes,
)
from PIL import Image, ImageOps, PngImagePlugin

import tensorkit as tk
from tensorkit.io import ImageError, Metadata, read_image, read_metadata, read_pages, write_image, write_pages

FORMATS = ["jpeg", "png", "tiff", "webp"]


@pytest.fixture
def stored(tmp_path):
    """Puts bytes in a file whose name says nothing."""

    def store(data):
        (tmp_path / "in").write_bytes(data)
        return tmp_path / "in"

    return store


def test_importing_tensorkit_loads_no_file_code():
    script = (
        "import sys, tensorkit as tk; names = lambda: {m.partition('.')[0] for m in sys.modules}\n"
        "assert not {'tensorkit.io', 'tensorkit.batch', 'tensorkit.cli'} & set(sys.modules)\n"
        "tk.io.read_image, tk.batch.process_images\n"
        "assert not {'imagecodecs', 'tifffile', 'simplejpeg', 'zarr', 'dask', 'tqdm'} & names()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("extension", "dtype", "channels"),
    [("png", dtype, channels) for dtype in ("u1", "u2") for channels in (1, 2, 3, 4)]
    + [("tif", dtype, channels) for dtype in ("u1", "u2", "f4") for channels in (1, 2, 3, 4, 6)]
    + [("tif", dtype, 1) for dtype in ("i2", "i4", "f2", "f8")]
    + [("webp", "u1", 3), ("webp", "u1", 4)],
)
def test_lossless_round_trips(tmp_path, extension, dtype, channels):
    path = tmp_path / f"a.{extension}"
    for image in (
        noise((5, 7, channels), dtype),
        noise((3, 1, channels), dtype),
        noise((1, 4, channels), dtype),
    ):
        write_image(path, image)
        assert read_image(path).dtype == image.dtype
        assert_array_equal(read_image(path), image)
        assert_array_equal(imagecodecs.imread(path).reshape(image.shape), image)


def test_any_layout_of_array_is_written(tmp_path):
    image = noise((4, 6, 3), np.uint16)
    for view in (image[::-1, :, ::-1], image.astype(">u2"), np.asfortranarray(image), tk.tensor(image)):
        write_image(tmp_path / "a.png", view)
        assert_array_equal(read_image(tmp_path / "a.png"), view)
    write_image(tmp_path / "a.png", np.array([[True, False]]))
    assert pixels(tmp_path / "a.png").tolist() == [[255, 0]]


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}])
def test_jpeg_pixels_are_pillows_and_subsampling_is_kept(stored, tmp_path, options):
    path = stored(encoded(smooth(33, 47), "jpeg", **options))
    assert_array_equal(read_image(path), pixels(path))
    write_image(tmp_path / "a.jpg", read_image(path), metadata=read_metadata(path))
    assert opened(tmp_path / "a.jpg").layer == opened(path).layer
    assert_near(pixels(tmp_path / "a.jpg"), pixels(path), 6)


def test_a_12_bit_jpeg_fills_16(stored):
    data = imagecodecs.jpeg8_encode(np.full((8, 8), 4095, np.uint16), 100, bitspersample=12)
    assert read_image(stored(data)).numpy().min() == 65535


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_and_its_tag_removed(stored, tmp_path, format, orientation):
    exif = camera_exif(orientation, "<>"[orientation % 2])
    plain = pixels(stored(encoded(noise((2, 4, 3)), format)))
    reference = Image.fromarray(plain)
    reference.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(reference))
    path = stored(encoded(noise((2, 4, 3)), format, exif=exif))
    assert expected.shape == ((4, 2, 3) if orientation >= 5 else (2, 4, 3))
    assert_array_equal(read_image(path), expected)
    write_pages(tmp_path / "out", read_pages(path), format=format)
    assert 274 not in opened(tmp_path / "out").getexif()
    assert pixels(tmp_path / "out").shape == expected.shape


@pytest.mark.parametrize("source", FORMATS)
@pytest.mark.parametrize("target", FORMATS)
def test_metadata_goes_from_any_format_to_any(stored, tmp_path, source, target):
    profile = SRGB + bytes(70000)  # more than one JPEG segment
    options = {"icc_profile": profile, "exif": camera_exif(6, ">"), "xmp": XMP, "dpi": (300, 150)}
    if source == "png":
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    if source == "tiff":
        (tags := Image.Exif()).load(options.pop("exif"))
        options["tiffinfo"] = {**tags, 700: XMP, 34665: tags.get_ifd(34665), 34853: tags.get_ifd(34853)}
    notes = []
    write_pages(
        tmp_path / "out",
        read_pages(stored(encoded(smooth(2, 4), source, **options))),
        format=target,
        warn=notes.append,
    )
    image = opened(tmp_path / "out")
    exif = image.getexif()
    assert image.format.lower() == target
    assert image.info["icc_profile"] == profile
    assert image.info["xmp"] == XMP.replace(b'"6"', b'"1"')
    assert (exif[271], exif[33432], exif.get(274, 1)) == ("Maker", "Owner", 1)
    assert exif.get_ifd(0x8769) == {36867: "2020:01:02 03:04:05", 33434: 0.25, 40962: 2, 40963: 4}
    assert exif.get_ifd(0x8825) == {1: "N", 2: (1, 2, 3)}
    assert notes == (["the dpi cannot be carried over to WebP"] if target == "webp" != source else [])
    if "webp" not in (source, target):
        assert image.info["dpi"] == pytest.approx((150, 300), abs=0.02)


def test_the_thumbnail_of_the_old_pixels_goes(stored, tmp_path):
    thumbnail = encoded(noise((8, 8)), "jpeg")
    first = struct.pack("<HHHI4sI", 1, 271, 2, 2, b"M", 26)
    second = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(thumbnail), 0)
    path = stored(encoded(smooth(8, 8), "jpeg", exif=b"Exif\0\0II*\0\x08\0\0\0" + first + second + thumbnail))
    write_pages(tmp_path / "a.jpg", read_pages(path))
    assert thumbnail in path.read_bytes()
    assert thumbnail not in (tmp_path / "a.jpg").read_bytes()
    assert dict(opened(tmp_path / "a.jpg").getexif()) == {271: "M"}


def test_text_stays_in_its_format_and_is_reported_in_another(stored, tmp_path):
    (info := PngImagePlugin.PngInfo()).add_text("Title", "Caf\xe9")
    info.add(b"gAMA", struct.pack(">I", 100000))
    path = stored(encoded(smooth(4, 4), "png", pnginfo=info))
    write_pages(tmp_path / "a.png", read_pages(path))
    assert opened(tmp_path / "a.png").info == {"Title": "Caf\xe9", "gamma": 1.0}
    notes = []
    write_pages(tmp_path / "a.jpg", read_pages(path), warn=notes.append)
    assert sorted(notes) == [f"the {what} cannot be carried over to JPEG" for what in ("gAMA chunk", "text")]
    write_pages(tmp_path / "b.jpg", read_pages(stored(encoded(smooth(4, 4), "jpeg", comment="hi"))))
    assert opened(tmp_path / "b.jpg").info["comment"] == b"hi"


def test_what_is_not_carried_over_is_reported(stored):
    second = Image.fromarray(smooth(4, 4))
    cases = {
        "only the main image": encoded(smooth(8, 8), "mpo", save_all=True, append_images=[second]),
        "ImageJ description": tiff_bytes(noise((2, 5, 6)), imagej=True),
        "ModelPixelScale": tiff_bytes(noise((5, 6)), extratags=[(33550, "d", 3, (1, 1, 0))]),
    }
    for words, data in cases.items():
        with pytest.warns(UserWarning, match=words):
            assert list(read_pages(stored(data)))


@pytest.mark.parametrize("format", ["png", "tiff"])
def test_palettes_and_one_bit_images_are_expanded(stored, format):
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([200, 10, 20, 5, 100, 7])
    assert read_image(stored(encoded(image, format))).tolist() == [[[200, 10, 20], [5, 100, 7]]]
    assert read_image(stored(encoded(np.array([[True, False]]), format))).tolist() == [[[255], [0]]]


def test_png_transparency_becomes_alpha(stored):
    image = Image.fromarray(np.uint8([[0, 1]]))
    assert read_image(stored(encoded(image, "png", transparency=1))).tolist() == [[[0, 255], [1, 0]]]
    image.putpalette([200, 10, 20, 5, 100, 7])
    path = stored(encoded(image, "png", transparency=bytes([255, 9])))
    assert read_image(path).tolist() == [[[200, 10, 20, 255], [5, 100, 7, 9]]]
    assert read_metadata(path).alpha


def test_kinds_of_tiff(stored):
    def read(array, **options):
        return read_image(stored(tiff_bytes(array, metadata=None, **options)))

    rgb = noise((20, 40, 3), np.uint16)
    assert_array_equal(read(rgb.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), rgb)
    assert_array_equal(read(rgb, tile=(16, 16), compression="lzw", byteorder=">", bigtiff=True), rgb)
    assert_near(read(smooth(32, 32), compression="jpeg"), smooth(32, 32), 8)
    assert read(np.uint8([[0, 200]]), photometric="miniswhite").tolist() == [[[255], [55]]]
    assert read(np.array([[True, False]]), photometric="miniswhite").tolist() == [[[0], [255]]]
    assert read(np.uint32([[2**32 - 1]])).tolist() == [[[2**32 - 1]]]
    assert read(np.uint64([[2**63 - 1]])).tolist() == [[[2**63 - 1]]]
    with pytest.raises(ImageError, match="do not fit"):
        read(np.uint64([[2**63]]))
    premultiplied = np.uint8([[[51, 0, 10, 51], [0, 0, 0, 0]]])
    straight = read(premultiplied, photometric="rgb", extrasamples=["assocalpha"])
    assert straight.tolist() == [[[255, 0, 50, 51], [0, 0, 0, 0]]]
    assert_array_equal(read(premultiplied, photometric="rgb", extrasamples=["unspecified"]), premultiplied)
    with pytest.raises(ImageError, match="ITULAB color space"):
        read(rgb, photometric="itulab")


@pytest.mark.skipif(np.__version__ < "2", reason="needs an imagecodecs that needs NumPy 2")
def test_packed_tiff(stored):
    fax = noise((9, 21)) > 127
    assert_array_equal(read_image(stored(encoded(fax, "tiff", compression="group4"))), 255 * fax[..., None])
    assert read_image(stored(tiff_bytes(np.uint8([[15, 1]]), bitspersample=4))).tolist() == [[[255], [17]]]


@pytest.mark.parametrize("format", ["jpeg", "tiff"])
def test_cmyk_stays_cmyk_or_is_converted_with_its_profile(stored, tmp_path, format):
    ink = Image.frombytes("CMYK", (24, 16), smooth(16, 24, 4).tobytes())
    path = stored(encoded(ink, format, icc_profile=PRESS))
    write_pages(tmp_path / "same", read_pages(path), format=format)
    same = opened(tmp_path / "same")
    assert (same.mode, same.info["icc_profile"]) == ("CMYK", PRESS)
    assert_near(same, opened(path), 3)
    write_pages(tmp_path / "a.png", read_pages(path))
    for converted in (read_image(path), pixels(tmp_path / "a.png")):
        assert_near(converted, through_press(opened(path)), 2)
    assert opened(tmp_path / "a.png").info["icc_profile"][16:20] == b"RGB "
    assert opened(tmp_path / "a.png").info["icc_profile"] == read_metadata(path).icc_profile
    path = stored(encoded(ink, format))
    assert_near(read_image(path), opened(path).convert("RGB"), 1)


def test_grey_becomes_rgb_through_its_profile(tmp_path):
    write_image(tmp_path / "a.webp", np.uint8([[0, 128]]), metadata=Metadata(icc_profile=LINEAR_GRAY))
    assert_near(pixels(tmp_path / "a.webp"), [[[0] * 3, [188] * 3]], 1)
    assert opened(tmp_path / "a.webp").info["icc_profile"][16:20] == b"RGB "


@pytest.mark.parametrize("big", [False, True])
def test_pages_are_never_cut_to_the_first(tmp_path, monkeypatch, big):
    monkeypatch.setattr("tensorkit.io.tiff._CLASSIC_LIMIT", 0 if big else 10**9)
    images = [noise((3 + i, 4, 1 + i % 4), ["u1", "u2"][i % 2], i) for i in range(5)]
    metadata = Metadata(exif=camera_exif(1))
    write_pages(path := tmp_path / "a.tif", [tk.io.Page(image, metadata) for image in images])
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_bigtiff == big
        for page, ours, image in zip(tiff.pages, read_pages(path), images, strict=True):
            assert_array_equal(np.atleast_3d(page.asarray()), image)
            assert_array_equal(ours.pixels, image)
            assert page.tags["GPSTag"].value["GPSLatitudeRef"] == "N"
            assert b"2020:01:02" in ours.metadata.exif
    assert_array_equal(read_image(path, page=3), images[3])
    with pytest.raises(ImageError, match="has 5 pages"):
        read_image(path)
    with pytest.raises(ImageError, match="page must be at most 4"):
        read_image(path, page=5)
    with pytest.raises(ImageError, match="PNG cannot hold 5 pages"):
        write_pages(tmp_path / "a.png", read_pages(path))


@pytest.mark.parametrize("format", ["png", "webp"])
def test_animations_are_refused(stored, format):
    more = [Image.fromarray(noise((4, 4, 3), seed=i)) for i in (1, 2)]
    with pytest.raises(ImageError, match="animation of 3 frames"):
        read_image(stored(encoded(noise((4, 4, 3)), format, save_all=True, append_images=more)))


def samples():
    image, options = noise((24, 24, 3)), {"exif": camera_exif(6)}
    more = {"save_all": True, "append_images": [Image.fromarray(image)] * 2}
    yield from (encoded(image, format, **options) for format in FORMATS)
    yield encoded(image, "jpeg", progressive=True)
    yield encoded(image, "tiff", **more)
    yield tiff_bytes(np.stack([image] * 3))


@pytest.mark.filterwarnings("ignore:.*no end marker")
def test_a_file_cut_anywhere_is_an_error(stored):
    for data in samples():
        for length in range(0, len(data) - 40, len(data) // 23):
            with pytest.raises(ImageError):
                list(read_pages(stored(data[:length])))


def test_changed_bytes_give_an_image_or_an_image_error(stored, tmp_path, rng):
    outcomes = set()
    for data in samples():
        for _ in range(25):
            changed = np.frombuffer(data, np.uint8).copy()
            changed[rng.integers(4, 400, 3)] = rng.integers(0, 256, 3)
            try:
                with warnings.catch_warnings(action="ignore"):
                    write_pages(tmp_path / "a.tif", read_pages(stored(changed.tobytes()), max_pixels=10**6))
                outcomes.add("read")
            except ImageError:
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_damage_inside_a_jpeg_is_an_error_and_padding_is_not(stored):
    data = encoded(noise((64, 64, 3)), "jpeg")
    with pytest.raises(ImageError, match="damaged: Corrupt JPEG data"):
        read_image(stored(data[:1500] + data[2500:]))
    padded = data[:20] + b"pad" + data[20:]
    with pytest.warns(UserWarning, match="extraneous bytes"):
        assert_array_equal(read_image(stored(padded)), pixels(io.BytesIO(data)))
    with pytest.raises(ImageError, match="truncated"):
        list(read_pages(stored(padded[:2000]), warn=print))


@pytest.mark.parametrize("format", FORMATS)
def test_the_pixel_limit(stored, format):
    path = stored(encoded(smooth(10, 20), format))
    assert read_image(path, max_pixels=200).shape == (10, 20, 3)
    with pytest.raises(ImageError, match="20x10 pixels is past the limit of 199"):
        read_image(path, max_pixels=199)


def test_a_huge_image_is_refused_from_its_header(stored):
    data = encoded(noise((2, 2)), "png")
    header = b"IHDR" + struct.pack(">II", 900_000, 900_000) + data[24:29]
    with pytest.raises(ImageError, match="past the limit of 250,000,000"):
        read_image(stored(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]))


@pytest.mark.parametrize(
    ("name", "image", "words", "result"),
    [
        ("a.jpg", np.uint8([[[0, 0, 0, 128]]]), "transparency", [[[127] * 3]]),
        ("a.jpg", np.uint16([[25700]]), "a uint16 image", [[[100]]]),
        ("a.webp", np.uint16([[[0, 1000, 65535]]]), "a uint16 image", [[[0, 4, 255]]]),
        ("a.png", np.float32([[0.5, 2]]), "a float32 image", [[[32768], [65535]]]),
    ],
)
def test_a_loss_needs_consent(tmp_path, name, image, words, result):
    with pytest.raises(ImageError, match=f"cannot hold {words}"):
        write_image(tmp_path / name, image)
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match=words):
        write_image(tmp_path / name, image, allow_loss=True)
    assert read_image(tmp_path / name).tolist() == result


@pytest.mark.parametrize(
    ("name", "image", "options", "words"),
    [
        ("a.gif", noise((2, 2)), {}, "must end in"),
        ("a.png", noise((1, 2, 2, 3)), {}, "HW or HWC"),
        ("a.png", noise((0, 2)), {}, "not empty"),
        ("a.png", noise((2, 2, 5)), {}, "only TIFF"),
        ("a.png", [[1, 2]], {}, "only TIFF can hold int"),
        ("a.tif", np.ones((2, 2), "c8"), {}, "real numbers"),
        ("a.webp", noise((1, 16384)), {}, "at most 16383"),
        ("a.jpg", noise((2, 2)), {"quality": 0}, "quality"),
        ("a.jpg", noise((2, 2)), {"metadata": Metadata(color="rgb")}, "1 channels"),
        ("a.jpg", noise((2, 2)), {"metadata": Metadata(xmp=bytes(70000))}, "xmp of more than"),
        ("a.jpg", noise((2, 2)), {"metadata": Metadata(dpi=(0, 1))}, "dpi"),
    ],
)
def test_bad_arguments(tmp_path, name, image, options, words):
    with pytest.raises(ValueError, match=f"^write_image: .*{words}"):
        write_image(tmp_path / name, image, **options)
    assert not list(tmp_path.iterdir())


def test_alpha_added_to_a_photo_is_alpha(stored, tmp_path):
    metadata = dataclasses.replace(read_metadata(stored(encoded(smooth(4, 4), "jpeg"))), dpi=(9, 9))
    write_image(tmp_path / "a.tif", noise((4, 4, 4)), metadata=metadata)
    assert opened(tmp_path / "a.tif").mode == "RGBA"


def test_what_is_no_path_is_refused_in_words(tmp_path):
    image = noise((4, 4, 3))
    for source, words in ((encoded(image, "png"), "a file's contents"), (io.BytesIO(), "BytesIO")):
        with pytest.raises(TypeError, match=f"read_image: path must be the name of a file, got {words}"):
            read_image(source)
    with pytest.raises(
        TypeError, match="write_image: the first argument must be the file's path, got ndarray"
    ):
        write_image(image, tmp_path / "a.png")


def test_an_image_with_its_channels_first_is_told_so(tmp_path):
    with pytest.raises(ImageError, match=r"transpose it by \(1, 2, 0\)"):
        write_image(tmp_path / "a.png", noise((3, 16, 16)))


def test_floats_that_run_to_255_do_not_turn_white_unannounced(tmp_path):
    shades, path = np.float32([[0, 128, 255, np.nan]]), tmp_path / "a.png"
    with pytest.raises(ImageError, match="values up to 255: round and cast it to uint8"):
        write_image(path, shades)
    with pytest.warns(UserWarning, match="clipped at 1"):
        write_image(path, shades, allow_loss=True)
    with pytest.raises(ImageError, match="a float32 image: choose another format"):
        write_image(path, shades / 250)
