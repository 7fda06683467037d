"""OME-Zarr images and their pyramids."""

import itertools
import os
import subprocess
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from pictures import command, noise, tree

from tensorkit.batch import AvgPool, MaxPool, Resize3d, UsageError, process_volume

pytestmark = pytest.mark.filterwarnings("ignore:.* does not keep the", "ignore:pooled means")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ome_of(path):
    attributes = dict(zarr.open_group(path, mode="r").attrs)
    return attributes.get("ome", attributes)


def moves(path, kind):
    levels = ome_of(path)["multiscales"][0]["datasets"]
    return [move[kind] for level in levels for move in level["coordinateTransformations"] if kind in move]


def make_image(path, values, version, **more):
    """As another program writes one, with the axes t, c, z, y and x."""
    image = {"datasets": [{"path": "s0"}]}
    if version >= "0.3":
        image["axes"] = list("tczyx")
    if version >= "0.4":
        kinds = [("time", "second"), ("channel", None), *[("space", "nanometer")] * 3]
        image["axes"] = [{"name": n, "type": k, "unit": u} for n, (k, u) in zip("tczyx", kinds, strict=True)]
        image["coordinateTransformations"] = [{"type": "scale", "scale": [5, 1, 2, 1, 1]}]
        image["datasets"][0]["coordinateTransformations"] = [
            {"type": "scale", "scale": [1, 1, 20, 8, 8]},
            {"type": "translation", "translation": [0, 0, 50, 0, -16]},
        ]
    ome = {"multiscales": [image], **more}
    attributes, format = ({"ome": {"version": version, **ome}}, 3) if version == "0.5" else (ome, 2)
    zarr.create_group(path, zarr_format=format, attributes=attributes).create_array("s0", data=values)


@pytest.mark.parametrize("version", ["0.1", "0.3", "0.4", "0.5"])
def test_an_image_of_each_version(version):
    channels = [{"label": "a", "color": "00ff00", "window": {"start": 3, "end": 9}}, {"label": "b"}]
    make_image("in.zarr", values := noise((2, 2, 4, 6, 8), "u2"), version, omero={"channels": channels})
    process_volume("in.zarr", "out.zarr", [MaxPool(2)])
    expected = values.reshape(2, 2, 2, 2, 3, 2, 4, 2).max((3, 5, 7))
    assert_array_equal(zarr.open_array("out.zarr/0")[...], expected, strict=True)
    ome = ome_of("out.zarr")
    assert ome.get("version", ome["multiscales"][0].get("version")) == max(version, "0.4")
    first, second = ome["omero"]["channels"]
    assert (first["label"], first["color"], first["window"]["end"]) == ("a", "00FF00", 9)
    assert (second["window"]["start"], second["window"]["end"]) == (
        expected[:, 1].min(),
        expected[:, 1].max(),
    )
    if version >= "0.4":
        assert moves("out.zarr", "scale") == [[5, 1, 80, 16, 16]]
        assert moves("out.zarr", "translation") == [[0, 0, 120, 4, -12]]
        units = [axis.get("unit") for axis in ome["multiscales"][0]["axes"]]
        assert units == ["second", None, *["nanometer"] * 3]


@pytest.mark.parametrize(
    "step", [AvgPool(3, strides=2, pad="same"), AvgPool((1, 2, 3)), Resize3d(size=(5, 8, 20))], ids=repr
)
def test_the_scale_and_origin_give_each_voxel_its_place(step):
    """Each channel holds one of a voxel's coordinates, and a mean of those is the mean's coordinate."""
    places = np.indices((12, 12, 12)) * np.reshape([40, 8, 8], (3, 1, 1, 1)) + np.reshape(
        [100, 0, -16], (3, 1, 1, 1)
    )
    make_image("in.zarr", places[None].astype("f8"), "0.5")
    process_volume("in.zarr", "out.zarr", [step], levels=2)
    for level, scale, origin in zip(
        "01", moves("out.zarr", "scale"), moves("out.zarr", "translation"), strict=True
    ):
        expected = np.add(scale, origin)[2:]
        np.testing.assert_allclose(zarr.open_array(f"out.zarr/{level}")[0, :, 1, 1, 1], expected)


def test_the_bioformats2raw_layout_and_a_single_slice():
    zarr.create_group("in.zarr", zarr_format=2, attributes={"bioformats2raw.layout": 3}).create_group("OME")
    for series in "01":
        make_image(f"in.zarr/{series}", noise((1, 2, 1, 8, 8), "u1"), "0.4")
    with pytest.warns(UserWarning, match="holds 2 images"):
        assert process_volume("in.zarr", "out.zarr", [MaxPool(2), Resize3d(3)]) == (1, 2, 1, 12, 12)
    assert moves("out.zarr", "scale")[0][2] == 40


def rounded_means(values, factors):
    result = np.empty(
        [-(-n // factor) for n, factor in zip(values.shape, factors, strict=True)], values.dtype
    )
    for index in np.ndindex(result.shape):
        part = values[tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, factors, strict=True))]
        mean = sum(map(Fraction, part.ravel().tolist())) / part.size
        result[index] = mean if values.dtype.kind == "f" else round(mean)
    return result


@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "i4", "u4", "i8", "f2", "f4"])
def test_each_level_is_the_rounded_mean_of_the_one_before(dtype):
    native, rng = np.dtype(dtype).newbyteorder("="), np.random.default_rng(0)
    least, most = (0, 32) if native.kind == "f" else (np.iinfo(native).min, np.iinfo(native).max)
    values = rng.integers(least, most, (3, 7, 10), endpoint=True).astype(native)
    np.save("in.npy", values.astype(dtype))
    process_volume("in.npy", "out.zarr", voxel_size=(2, 1, 1), levels=3)
    for level, factors in enumerate([(1, 1, 1), (1, 2, 2), (2, 2, 2)]):
        values = rounded_means(values, factors)
        assert_array_equal(zarr.open_array(f"out.zarr/{level}")[...], values, strict=True)


@pytest.mark.parametrize(
    ("size", "depths"),
    [
        (None, [8, 4, 2, 1]),
        ("1.2x1x1", [8, 4, 2, 1]),
        ("2um x 500nm x 500nm", [8, 8, 8, 4]),
        ("9x1x1", [8] * 4),
    ],
)
def test_z_is_halved_where_the_voxel_size_suits(size, depths):
    np.save("in.npy", noise((8, 16, 16), "u1"))
    process_volume("in.npy", "out.zarr", voxel_size=size, levels=4)
    shapes = [zarr.open_array(f"out.zarr/{level}").shape for level in range(4)]
    assert shapes == [(depth, 16 >> level, 16 >> level) for level, depth in enumerate(depths)]
    scales = moves("out.zarr", "scale")
    assert [scale[0] / scales[0][0] for scale in scales] == [8 / depth for depth in depths]


@pytest.mark.parametrize(
    ("names", "order"), [("tzcyx", "C"), ("xyzc", "F"), ("yxt", "C"), ("cxy", "F"), ("yx", "C")]
)
def test_axes_are_put_in_order_whatever_the_blocks(names, order):
    sides = {"t": 2, "c": 3, "z": 4, "y": 10, "x": 18}
    np.save("in.npy", values := np.asarray(noise([sides[name] for name in names], "u2"), order=order))
    words = ["--axes", names, "--levels", "2", "--zarr-format", "2", "--max-memory", "60K", "-j", "1"]
    assert command("volume", "in.npy", "out.zarr", *words) == 0
    written = [axis["name"] for axis in ome_of("out.zarr")["multiscales"][0]["axes"]]
    assert written == [name for name in "tczyx" if name in names]
    expected = values.transpose([*map(names.index, written)])
    assert_array_equal(zarr.open_array("out.zarr/0")[...], expected)
    assert_array_equal(
        zarr.open_array("out.zarr/1")[...], rounded_means(expected, [1 + (n in "zyx") for n in written])
    )
    process_volume("in.npy", "out.npy", axes=names, max_memory="2K")
    assert_array_equal(np.load("out.npy"), values)


def test_a_plain_zarr_name_is_a_bare_array_only_for_a_bare_input():
    make_image("image.zarr", noise((1, 1, 2, 4, 4), "u1"), "0.4")
    np.save("in.npy", noise((2, 4, 4), "u1"))
    tifffile.imwrite("in.tif", noise((4, 4, 3), "u1"))
    for source, output in itertools.product(
        ["in.npy", "image.zarr/s0", "image.zarr", "in.tif"], ["a", "b.ome"]
    ):
        process_volume(source, f"{output}.zarr")
        is_bare = output == "a" and source in ("in.npy", "image.zarr/s0")
        assert isinstance(zarr.open(f"{output}.zarr", mode="r"), zarr.Array) == is_bare
    assert [channel["color"] for channel in ome_of("a.zarr")["omero"]["channels"]] == [
        "FF0000",
        "00FF00",
        "0000FF",
    ]
    with pytest.warns(UserWarning, match="does not keep the voxel size, time step"):
        process_volume("image.zarr/s0", "a.zarr")


@pytest.mark.parametrize("change", ["labels/zarr.json", "1/notes.txt", "attribute", "foreign"])
def test_an_image_that_is_not_wholly_ours_is_not_replaced(tmp_path, change):
    np.save("in.npy", noise((2, 4, 4), "u1"))
    if change == "foreign":
        make_image("out.zarr", noise((1, 1, 2, 4, 4), "u1"), "0.5")
    else:
        process_volume("in.npy", "out.zarr", levels=3)
        process_volume("in.npy", "out.zarr", levels=2)
        assert sorted(os.listdir("out.zarr")) == ["0", "1", "zarr.json"]
    if change == "attribute":
        zarr.open_group("out.zarr").attrs["patient"] = 7
    elif "/" in change:
        Path("out.zarr", change).parent.mkdir(exist_ok=True)
        Path("out.zarr", change).write_text("mine")
    before = tree(tmp_path)
    with pytest.raises(UsageError, match="is not replaced"):
        process_volume("in.npy", "out.zarr", levels=2, progress=pytest.fail)
    assert tree(tmp_path) == before


def test_a_level_outside_the_image_is_refused():
    zarr.create_array("other", data=noise((1, 1, 2, 2, 2)))
    zarr.create_group("in.zarr", attributes={"multiscales": [{"datasets": [{"path": "../other"}]}]})
    with pytest.raises(ValueError, match="an array outside it"):
        process_volume("in.zarr", "out.npy")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u2", "i4"])
def test_every_level_stays_within_the_budget(dtype):
    tifffile.imwrite("in.tif", noise((1200, 1800), "u2").astype(dtype))
    process_volume("in.tif", "out.zarr", levels=2)  # loads the modules, which are not data
    tracemalloc.start()
    try:
        process_volume("in.tif", "out.zarr", levels=3, max_memory="4M", jobs=1)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has nameless files")
@pytest.mark.parametrize(("output", "levels"), [("out.zarr", 2), ("out.ome.tif", None)])
def test_a_job_killed_at_its_last_block_leaves_no_image(output, levels):
    np.save("in.npy", noise((8, 8, 8), "u1"))
    script = (
        "import os, tensorkit as tk\n"
        "def die(done, total): done == total and os.kill(os.getpid(), 9)\n"
        f"tk.batch.process_volume('in.npy', {output!r}, levels={levels}, progress=die)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert [name for name in os.listdir() if not name.startswith(".")] == ["in.npy"]
    assert not list(Path().glob(".*/zarr.json"))
    process_volume("in.npy", output, levels=levels)
    assert sorted(os.listdir()) == ["in.npy", output]
