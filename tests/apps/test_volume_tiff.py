"""TIFF stacks at both ends of a volume job."""

import itertools
import os
import struct
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from pictures import command, noise, tree
from PIL import Image

import tensorkit as tk
from tensorkit.batch import AvgPool, Blur, MaxPool, Resize3d, UsageError, process_volume

pytestmark = pytest.mark.filterwarnings("ignore:.* does not keep the", "ignore:pooled means")
GRAY = {"photometric": "minisblack"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def halved(values, names):
    for axis, name in enumerate(names):
        if name in "ZYX":
            values = np.maximum(*(values.take(range(i, values.shape[axis], 2), axis) for i in (0, 1)))
    return values


def ome_pixels(path):
    with tifffile.TiffFile(path) as tiff:
        return ElementTree.fromstring(tiff.ome_metadata).find("{*}Image/{*}Pixels")


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("TYX", {"imagej": True, "compression": "zlib", "rowsperstrip": 7}),
        ("ZYXS", {"imagej": True}),
        ("CTZYX", {"ome": True, "bigtiff": True, "tile": (16, 16), "compression": "lzw", "predictor": True}),
        ("CYX", {"ome": True, "byteorder": ">", "compression": "zstd"}),
        ("ZSYX", {"ome": True, "planarconfig": "separate", "compression": "packbits"}),
        ("TYXS", {"ome": True, "tile": (32, 16)}),
        ("ZYX", {"volumetric": True, "tile": (3, 16, 16), "compression": "zlib"}),
        ("YX", {"rowsperstrip": 3}),
        ("YXS", {"compression": "png"}),
    ],
)
def test_each_layout_is_read_in_blocks(names, options):
    sides = {"T": 2, "C": 2, "S": 3, "Z": 4, "Y": 36, "X": 40}
    values = noise([sides[name] for name in names], "u1" if "S" in names else "u2")
    photometric = "rgb" if "S" in names else "minisblack"
    tifffile.imwrite("in.tif", values, photometric=photometric, metadata={"axes": names}, **options)
    process_volume("in.tif", "out.npy", [MaxPool(2)], max_memory="20K")
    assert_array_equal(np.load("out.npy"), halved(values, names), strict=True)
    for output in ("out.tif", "out.ome.tif"):
        process_volume("in.tif", output, max_memory="30K")
        with tifffile.TiffFile(output) as tiff:
            (series,) = tiff.series
            assert series.kind == ("ome" if "ome" in output else "imagej")
            assert_array_equal(
                series.asarray(), values.transpose([*map(names.index, series.axes)]), strict=True
            )


@pytest.mark.parametrize("writer", ["pillow", "pillow-lzw", "appended", "mixed", "jpeg", "bits"])
def test_plain_pages_are_depth(writer):
    values = noise((4, 16, 24), "u1")
    if writer.startswith("pillow"):
        first, *rest = map(Image.fromarray, values)
        first.save(
            "in.tif", save_all=True, append_images=rest, compression="tiff_lzw" if "lzw" in writer else None
        )
    elif writer == "jpeg":
        tifffile.imwrite("in.tif", noise((4, 16, 24, 3), "u1"), compression="jpeg", metadata=None)
        values = tifffile.imread("in.tif")
    elif writer == "bits":
        tifffile.imwrite("in.tif", values := values > 99, **GRAY)
    else:
        for at, page in enumerate(values):
            options = {"metadata": None, "compression": [None, "zlib"][at % 2]} if writer == "mixed" else {}
            tifffile.imwrite("in.tif", page, append=True, **options)
    process_volume("in.tif", "out.npy", [MaxPool(2)])
    assert_array_equal(np.load("out.npy"), halved(values, "ZYX"), strict=True)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_unnamed_axes_of_one_value_need_no_names(compression):
    tifffile.imwrite("in.tif", values := noise((1, 6, 8, 8, 1), "u2"), compression=compression, **GRAY)
    process_volume("in.tif", "out.npy", [MaxPool(2)])
    assert_array_equal(np.load("out.npy"), halved(values, "QZYXQ"), strict=True)
    assert process_volume("in.tif", "out.zarr") == (6, 8, 8)


def test_imagej_metadata_follows_a_change_of_scale():
    stated = {
        "axes": "TZCYX",
        "unit": "\\u00B5m",
        "spacing": 2,
        "finterval": 1.5,
        "tunit": "min",
        "xorigin": -8,
    }
    stated["Labels"] = ["DAPI", 'a<b> & "\u03b2"'] * 8
    tifffile.imwrite("in.tif", noise((2, 4, 2, 8, 12), "u2"), imagej=True, resolution=(4, 2), metadata=stated)
    process_volume("in.tif", "out.ome.tif", [Resize3d(size=(2, 8, 4))])
    pixels = ome_pixels("out.ome.tif")
    found = [pixels.get(f"PhysicalSize{key}") for key in ("Z", "Y", "X", "XUnit")]
    assert found == ["4.0", "0.5", "0.75", "\xb5m"]
    assert (pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit")) == ("1.5", "min")
    assert [channel.get("Name") for channel in pixels.iterfind("{*}Channel")] == stated["Labels"][:2]
    planes = [(p.get("PositionX"), p.get("PositionZ")) for p in pixels.iterfind("{*}Plane")]
    assert planes[:3] == [("2.25", "1.0"), ("2.25", "1.0"), ("2.25", "5.0")]
    process_volume("out.ome.tif", "back.tif")
    with tifffile.TiffFile("back.tif") as tiff:
        expected = {"unit": "micron", "spacing": 4, "finterval": 1.5, "tunit": "min", "xorigin": -3}
        assert {key: tiff.imagej_metadata[key] for key in expected} == expected
        assert tiff.imagej_metadata["Labels"] == stated["Labels"][:8]
        assert tiff.pages.first.resolution == pytest.approx((4 / 3, 2))


def test_channel_colors_and_mixed_units_go_round():
    stated = {"axes": "ZCYX", "PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm", "PhysicalSizeZ": 0.3}
    stated["Channel"] = {"Name": ["a", "b"], "Color": [-16776961, 16711935]}
    tifffile.imwrite("0.ome.tif", noise((2, 2, 8, 8), "u2"), metadata=stated)
    names = ["0.ome.tif", "1.tif", "2.zarr", "3.ome.tif"]
    for source, output in itertools.pairwise(names):
        process_volume(source, output)
    pixels = ome_pixels("3.ome.tif")
    assert [int(channel.get("Color")) for channel in pixels.iterfind("{*}Channel")] == [-16776961, 16711935]
    found = [pixels.get(f"PhysicalSize{key}") for key in ("X", "XUnit", "Y", "Z", "ZUnit")]
    assert found == ["80.0", "nm", None, "0.3", "\xb5m"]


def test_axes_override_the_file():
    tifffile.imwrite("in.tif", values := noise((3, 8, 8), "f4"), photometric="rgb", planarconfig="separate")
    process_volume("in.tif", "out.tif", [Blur(1)], axes="T, Y, X")
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.series[0].axes == "TYX"
        blurred = tk.image.gaussian_blur(values[..., None], 1).numpy()[..., 0]
        np.testing.assert_allclose(tiff.asarray(), blurred, rtol=1e-5, atol=1e-6)
    tifffile.imwrite("in.tif", values := noise((2, 6, 8, 8), "u1"))
    with pytest.raises(UsageError, match="name them with --axes"):
        process_volume("in.tif", "out.npy")
    process_volume("in.tif", "out.npy", [MaxPool(2)], axes="CZYX")
    assert_array_equal(np.load("out.npy"), halved(values, "CZYX"))


@pytest.mark.parametrize(
    ("dtype", "kind", "note"),
    [("i4", "ome", "written as OME-TIFF"), ("u8", "shaped", "only tifffile"), ("?", "imagej", "as uint8")],
)
def test_a_dtype_that_imagej_lacks(dtype, kind, note):
    np.save("in.npy", values := noise((2, 5, 6), "u1").astype(dtype))
    with pytest.warns(UserWarning, match=note):
        process_volume("in.npy", "out.tif", voxel_size="2 x 0,5 x 500 nm")
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].kind, tiff.series[0].dtype) == (kind, "u1" if dtype == "?" else dtype)
        assert_array_equal(tiff.asarray(), values)
    process_volume("out.tif", "out.zarr")
    (level,) = zarr.open_group("out.zarr").attrs["ome"]["multiscales"][0]["datasets"]
    assert level["coordinateTransformations"][0]["scale"] == [2, 0.5, 500]


@pytest.mark.parametrize("output", ["out.tif", "out.ome.tif"])
def test_past_what_32_bits_reach(monkeypatch, output):
    monkeypatch.setattr("tensorkit.batch.stores.tiff_output._CLASSIC_BYTES", 100)
    np.save("in.npy", values := noise((5, 6, 7), "u2"))
    process_volume("in.npy", output)
    with tifffile.TiffFile(output) as tiff:
        assert (len(tiff.pages), tiff.is_bigtiff) == ((5, True) if "ome" in output else (1, False))
        assert_array_equal(tiff.asarray(), values)


@pytest.mark.parametrize("options", [{}, {"tile": (64, 64), "compression": "zlib"}, {"compression": "zlib"}])
def test_one_large_plane_stays_within_the_budget(options):
    tifffile.imwrite("in.tif", noise((1000, 1500), "u2"), rowsperstrip=1000, **options)
    process_volume("in.tif", "out.tif", [AvgPool(2)])  # loads the modules, which are not data
    tracemalloc.start()
    try:
        if list(options) == ["compression"]:
            with pytest.raises(UsageError, match=r"at least 9M .* whole strips"):
                process_volume("in.tif", "out.tif", [AvgPool(2)], max_memory="1M")
        else:
            process_volume("in.tif", "out.tif", [AvgPool(2)], max_memory="1M")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("share", [0.3, 0.6, 0.93])
@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "truncate": True},
        {"imagej": True, "compression": "zlib"},
        {"ome": True},
        {"metadata": None},
    ],
)
def test_a_truncated_stack_is_not_read_as_a_shorter_one(options, share):
    tifffile.imwrite("in.tif", noise((6, 16, 16), "u2"), **options)
    os.truncate("in.tif", int(share * os.path.getsize("in.tif")))
    with pytest.raises(ValueError, match=r"in\.tif: the TIFF is damaged"):
        process_volume("in.tif", "out.npy")
    assert os.listdir() == ["in.tif"]


@pytest.mark.parametrize("stored", [("f", 11, 4.5), ("i", 9, -464)], ids=["fraction", "negative"])
@pytest.mark.parametrize("tag", ["StripOffsets", "StripByteCounts", "RowsPerStrip"])
@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {"compression": "zlib"}])
def test_a_layout_that_is_not_whole_numbers_is_refused(options, tag, stored):
    tifffile.imwrite("in.tif", noise((6, 16, 16), "u2"), byteorder="<", **GRAY, **options)
    with tifffile.TiffFile("in.tif") as tiff:
        entry = tiff.pages.first.tags[tag].offset
    code, kind, value = stored
    with open("in.tif", "r+b") as file:
        file.seek(entry + 2)
        file.write(struct.pack(f"<HI{code}", kind, 1, value))
    with pytest.raises(ValueError, match=r"in\.tif: the TIFF is damaged.*whole number"):
        process_volume("in.tif", "out.npy")
    assert os.listdir() == ["in.tif"]


def test_a_later_page_cannot_claim_tiles_beyond_the_planned_memory():
    options = {"ome": True, "tile": (16, 16), "compression": "zlib", "byteorder": "<"}
    tifffile.imwrite("in.tif", noise((6, 16, 16), "u2"), **GRAY, **options)
    with tifffile.TiffFile("in.tif", mode="r+b", is_ome=False) as tiff:
        tiff.pages[3].aspage().tags["TileLength"].overwrite(2**20)
    with pytest.raises(ValueError, match=r"in\.tif: the TIFF is damaged.*larger tiles"):
        process_volume("in.tif", "out.npy")


def test_an_ome_tiff_in_several_files():
    values = noise((2, 4, 8, 8), "u2")
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="4">'
        f'<UUID FileName="{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in (0, 1)
    )
    for c in (0, 1):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{c}"><Image>'
            '<Pixels DimensionOrder="XYZCT" Type="uint16" '
            f'SizeX="8" SizeY="8" SizeZ="4" SizeC="2" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{c}.ome.tif", values[c], description=xml, metadata=None, **GRAY)
    process_volume("1.ome.tif", "out.npy")
    assert_array_equal(np.load("out.npy"), values)
    os.remove("0.ome.tif")
    with pytest.raises(ValueError, match="plane 0 is missing"):
        process_volume("1.ome.tif", "out.npy")


def test_other_images_in_the_file_are_noted():
    with tifffile.TiffWriter("in.ome.tif") as writer:
        writer.write(noise((8, 8), "u1"), metadata={"PhysicalSizeX": 9})
        writer.write(values := noise((2, 8, 8), "u1"), metadata={"axes": "ZYX", "PhysicalSizeX": 2})
    with pytest.warns(UserWarning, match="holds 2 images"):
        process_volume("in.ome.tif", "out.ome.tif")
    assert_array_equal(tifffile.imread("out.ome.tif"), values)
    assert ome_pixels("out.ome.tif").get("PhysicalSizeX") == "2.0"


@pytest.mark.parametrize("is_tiff", [True, False])
def test_only_our_own_stack_is_replaced(tmp_path, capsys, is_tiff):
    np.save("in.npy", noise((2, 8, 8), "u1"))
    assert command("volume", "in.npy", "ours.tif") == command("volume", "in.npy", "ours.tif") == 0
    if is_tiff:
        tifffile.imwrite("raw.tif", noise((2, 8, 8), "u1"))
    else:
        Path("raw.tif").write_text("notes")
    before = tree(tmp_path)
    assert command("volume", "ours.tif", "raw.tif") == 2
    assert "so it is not replaced" in capsys.readouterr().err and tree(tmp_path) == before


def test_a_stack_whose_first_plane_has_a_float_for_its_offset_is_refused():
    """That plane is the second page, and tifffile takes the layout from the first."""
    ome = (
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Image ID="Image:0">'
        '<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="8" SizeY="8" SizeZ="2" SizeC="1" '
        'SizeT="1"><TiffData IFD="1" FirstZ="0" PlaneCount="1"/><TiffData IFD="0" FirstZ="1" PlaneCount="1"/>'
        "</Pixels></Image></OME>"
    )
    planes = noise((2, 8, 8))
    tifffile.imwrite("in.tif", planes, description=ome, metadata=None, byteorder="<", **GRAY)
    with tifffile.TiffFile("in.tif") as tiff:
        tags = [page.aspage().tags["StripOffsets"] for page in tiff.pages]
        (first, (start,)), (second, (middle,)) = [(tag.offset, tag.value) for tag in tags]

    def point(entry, offset):
        layout, kind = ("<HHIf", 11) if isinstance(offset, float) else ("<HHII", 4)
        with open("in.tif", "r+b") as file:
            file.seek(entry)
            file.write(struct.pack(layout, tags[0].code, kind, 1, offset))

    point(first, middle)
    point(second, start)
    process_volume("in.tif", "out.npy")
    assert_array_equal(np.load("out.npy"), planes)
    point(second, float(start))
    with pytest.raises(ValueError, match="the offset of its pixels is not a whole number"):
        process_volume("in.tif", "other.npy")
